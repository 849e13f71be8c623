"""Policies for SB3's ``SAC``.

They take the options of the DQN policies of the same names, and ``critic_arch`` and ``n_critics``.
"""

from collections.abc import Sequence
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.sac.policies import Actor, SACPolicy
from torch import nn

from sb3_quantum.networks.actor_policy import CRITIC_ARCH, DesignedActor, DesignedActorPolicy
from sb3_quantum.networks.designs import Design, QuantumCnnDesign, QuantumMlpDesign, refuse_unsupported
from sb3_quantum.networks.optimizer import OptimizerChoice
from sb3_quantum.networks.trunk import Trunk

__all__ = ["QuantumCnnPolicy", "QuantumMlpPolicy"]


class HybridActor(DesignedActor, Actor):
    """SAC's actor. ``mu`` gives the means, and the linear layer ``log_std`` reads the same expectation values."""

    latent_pi: Trunk
    mu: nn.Module
    log_std: nn.Linear  # type: ignore[assignment]  # SB3 declares the Parameter that gSDE uses

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Box, design: Design) -> None:
        encoder = design.make_encoder(observation_space)
        # Let SB3 build an actor without hidden layers, and then replace its layers.
        Actor.__init__(self, observation_space, action_space, [], encoder, encoder.features_dim)
        self.latent_pi, self.mu = self._make_layers(design)
        self.log_std = nn.Linear(self.latent_pi.width, spaces.flatdim(action_space))

    def heads(self) -> list[nn.Module]:
        return [self.mu, self.log_std]


class DesignedSACPolicy(DesignedActorPolicy, SACPolicy):
    """Base for the policies of this module.

    :param observation_space: the env's observation space.
    :param action_space: its action space.
    :param lr_schedule: the learning rate, as a function of the remaining progress.
    :param use_sde: not supported; must be false.
    :param critic_arch: the widths of each critic's hidden layers.
    :param n_critics: the number of critics.
    :param optimizer_class: the optimizer's class, or its name.
    :param optimizer_kwargs: the optimizer's arguments.
    :param options: the other ``policy_kwargs``, which describe the network. ``docs/policies.md`` lists them.
    :raises ValueError: if an option is unknown, is not valid or would be ignored, or the network does not suit the spaces.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        lr_schedule: Schedule,
        use_sde: bool = False,
        critic_arch: Sequence[int] = CRITIC_ARCH,
        n_critics: int = 2,
        optimizer_class: OptimizerChoice = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        refuse_unsupported(use_sde=use_sde)
        self._set_design(options)
        self._set_critic_options(critic_arch, n_critics)
        net_arch = {"pi": [], "qf": self.critic_arch}
        SACPolicy.__init__(self, observation_space, action_space, lr_schedule, net_arch, n_critics=self.n_critics)
        self._set_optimizers(lr_schedule, optimizer_class, optimizer_kwargs)

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> HybridActor:
        assert isinstance(self.action_space, spaces.Box)
        return HybridActor(self.observation_space, self.action_space, self.design)


class QuantumCnnPolicy(DesignedSACPolicy):
    """The actor is a CNN, a linear layer, a circuit and a linear head. The classical critic has a CNN of its own."""

    design_class = QuantumCnnDesign


class QuantumMlpPolicy(DesignedSACPolicy):
    """The actor's means, before tanh, are the scaled expectation values of a data re-uploading circuit."""

    design_class = QuantumMlpDesign
