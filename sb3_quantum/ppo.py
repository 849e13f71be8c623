"""Actor-critic policies for SB3's ``PPO`` and ``A2C``. They take the options of the DQN policies of the same names."""

from copy import copy
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from sb3_quantum import checks
from sb3_quantum.networks.designs import QuantumCnnDesign, QuantumMlpDesign, refuse_unsupported
from sb3_quantum.networks.optimizer import OptimizerChoice
from sb3_quantum.networks.policy import DesignedPolicy
from sb3_quantum.networks.trunk import Trunk

__all__ = ["QuantumCnnPolicy", "QuantumMlpPolicy"]

ACTOR_GAIN = 0.01  # scales the actor's initial weights, as in SB3, so that the first policy is nearly uniform


class Trunks(nn.Module):
    """The layers between the encoder and the two heads, with the interface of SB3's ``MlpExtractor``.

    :param actor: the actor's trunk.
    :param critic: the critic's trunk, or ``None`` if it shares the actor's.
    """

    def __init__(self, actor: Trunk, critic: Trunk | None = None) -> None:
        super().__init__()
        self.actor = actor
        self.critic = critic
        self.latent_dim_pi = actor.width
        self.latent_dim_vf = (critic or actor).width

    def forward(self, features: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        latent_pi = self.actor(features)
        latent_vf = latent_pi if self.critic is None else self.critic(features)
        return latent_pi, latent_vf

    def forward_actor(self, features: th.Tensor) -> th.Tensor:
        return self.actor(features)

    def forward_critic(self, features: th.Tensor) -> th.Tensor:
        return (self.critic or self.actor)(features)


class DesignedActorCriticPolicy(DesignedPolicy, ActorCriticPolicy):
    """Base for the policies of this module. It adds no MLP after the circuit, and no orthogonal initialisation.

    :param observation_space: the env's observation space.
    :param action_space: its action space.
    :param lr_schedule: the learning rate, as a function of the remaining progress.
    :param use_sde: not supported; must be false.
    :param ortho_init: not supported; must be false.
    :param log_std_init: the initial log standard deviation of continuous actions.
    :param optimizer_class: the optimizer's class, or its name.
    :param optimizer_kwargs: the optimizer's arguments.
    :param options: the other ``policy_kwargs``, which describe the network. ``docs/policies.md`` lists them.
    :raises ValueError: if an option is unknown, is not valid or would be ignored, or the network does not suit the spaces.
    """

    mlp_extractor: Trunks  # type: ignore[assignment]  # SB3 declares its own MlpExtractor
    value_net: nn.Module  # type: ignore[assignment]  # SB3 declares a Linear

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        use_sde: bool = False,
        ortho_init: bool = False,
        log_std_init: float = 0.0,
        optimizer_class: OptimizerChoice = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        refuse_unsupported(use_sde=use_sde, ortho_init=ortho_init)
        if log_std_init and not isinstance(action_space, spaces.Box):
            raise ValueError("log_std_init would be ignored: the actions are not continuous")
        self._set_design(options)
        log_std_init = checks.number("log_std_init", log_std_init, minimum=-20)
        ActorCriticPolicy.__init__(
            self, observation_space, action_space, lr_schedule, net_arch=[], ortho_init=False, log_std_init=log_std_init
        )
        # Replace the linear heads that SB3 has built.
        self.action_net, self.value_net = self._make_heads(spaces.flatdim(action_space))
        self._set_optimizer(self, lr_schedule, optimizer_class, optimizer_kwargs, heads=[self.action_net, self.value_net])

    def _make_heads(self, n_outputs: int) -> tuple[nn.Module, nn.Module]:
        """Build the actor's head, with ``n_outputs`` logits or means, and the critic's head."""
        raise NotImplementedError

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"log_std_init": self.log_std_init}


class QuantumCnnPolicy(DesignedActorCriticPolicy):
    """A CNN, a linear layer and a circuit, which the actor and the critic share. Each has its own linear head."""

    design_class = QuantumCnnDesign
    design: QuantumCnnDesign

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = Trunks(self.design.make_trunk(self.features_extractor, n_outputs=None))

    def _make_heads(self, n_outputs: int) -> tuple[nn.Module, nn.Module]:
        actor = self.design.make_actor_head(self.mlp_extractor.latent_dim_pi, n_outputs)
        actor.get_parameter("weight").data *= ACTOR_GAIN
        critic = self.design.make_head(self.mlp_extractor.latent_dim_vf, n_outputs=1)
        return actor, critic


class QuantumMlpPolicy(DesignedActorCriticPolicy):
    """Two data re-uploading circuits, one for the actor and one for the critic.

    The actor's scaled expectation values are the logits or the means. The critic has one, which is the state's value.
    """

    design_class = QuantumMlpDesign
    design: QuantumMlpDesign

    def _build_mlp_extractor(self) -> None:
        actor = self.design.make_trunk(self.features_extractor, spaces.flatdim(self.action_space))

        # The critic has the same circuit, with one default observable. The copy keeps a user's circuit, which is cached.
        critic_design = copy(self.design)
        critic_design.observables = None
        critic_design.measure = None
        critic = critic_design.make_trunk(self.features_extractor, n_outputs=1)
        self.mlp_extractor = Trunks(actor, critic)

    def _make_heads(self, n_outputs: int) -> tuple[nn.Module, nn.Module]:
        actor = self.design.make_actor_head(self.mlp_extractor.latent_dim_pi, n_outputs)
        critic = self.design.make_head(width=1, n_outputs=1)
        return actor, critic
