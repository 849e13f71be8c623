"""What SAC's and TD3's policies share: an actor with a circuit, and a classical critic."""

from collections.abc import Sequence
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy, ContinuousCritic
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from sb3_quantum import checks
from sb3_quantum.limits import MAX_CRITICS, MAX_HIDDEN_LAYERS, MAX_UNITS
from sb3_quantum.networks.designs import Design
from sb3_quantum.networks.optimizer import OptimizerChoice, make_optimizer
from sb3_quantum.networks.policy import DesignedPolicy
from sb3_quantum.networks.trunk import Trunk

CRITIC_ARCH = (256, 256)


class DesignedActor(BasePolicy):
    """Base for SAC's and TD3's actors: a ``features_extractor``, a trunk, and a head that gives the actions."""

    design: Design

    def _make_layers(self, design: Design) -> tuple[Trunk, nn.Module]:
        """Keep the design, and build the trunk and the head. SB3's constructor must have run."""
        assert self.features_extractor is not None
        self.design = design
        n_actions = spaces.flatdim(self.action_space)
        trunk = design.make_trunk(self.features_extractor, n_actions)
        return trunk, design.make_actor_head(trunk.width, n_actions)

    def heads(self) -> list[nn.Module]:
        """The layers that ``head_lr`` applies to."""
        raise NotImplementedError

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {"observation_space": self.observation_space, "action_space": self.action_space, "design": self.design}


class DesignedActorPolicy(DesignedPolicy):
    """Base for SAC's and TD3's policies. Only the actor has a circuit; the critic is SB3's MLP."""

    actor: Any  # a DesignedActor; SAC's and TD3's policies each declare it as their own Actor class
    critic: ContinuousCritic

    def _set_critic_options(self, critic_arch: Sequence[int], n_critics: int) -> None:
        """Check the critic's options, and keep them as attributes."""
        if not (isinstance(critic_arch, list | tuple) and 0 < len(critic_arch) <= MAX_HIDDEN_LAYERS):
            raise ValueError(
                f"critic_arch must list 1 to {MAX_HIDDEN_LAYERS} hidden layers' widths, not {critic_arch!r:.60}. "
                "Without one the critic is linear in the action, and cannot learn."
            )
        self.critic_arch = [checks.integer("critic_arch", width, maximum=MAX_UNITS) for width in critic_arch]
        self.n_critics = checks.integer("n_critics", n_critics, maximum=MAX_CRITICS)

    def _set_optimizers(
        self, lr_schedule: Schedule, optimizer_class: OptimizerChoice, optimizer_kwargs: dict[str, Any] | None
    ) -> None:
        """Replace SB3's optimizers. The design's learning rates apply to the actor, and ``learning_rate`` to the critic."""
        self._set_optimizer(self.actor, lr_schedule, optimizer_class, optimizer_kwargs, heads=self.actor.heads())
        self.actor.optimizer = self.optimizer
        self.critic.optimizer = make_optimizer(self.critic, lr_schedule(1), {}, self.optimizer_class, self.optimizer_kwargs)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"critic_arch": self.critic_arch, "n_critics": self.n_critics}
