"""Policies for SB3's ``DQN`` and for ``QuantumDQN``. Their options are listed in ``docs/policies.md``."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork

from sb3_quantum.networks.designs import ClassicalCnnDesign, Design, NatureCnnDesign, QuantumCnnDesign, QuantumMlpDesign
from sb3_quantum.networks.optimizer import OptimizerChoice
from sb3_quantum.networks.policy import Body, DesignedPolicy, DesignedValueNetwork
from sb3_quantum.torch_internals import set_training


class HybridQNetwork(DesignedValueNetwork, QNetwork):
    """The Q-network that a design describes: ``features_extractor``, then ``q_net.trunk`` and ``q_net.head``."""

    q_net: Body

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, design: Design) -> None:
        self.q_net = self._assemble(observation_space, action_space, design, copies=1)


class DesignedDQNPolicy(DesignedPolicy, DQNPolicy):
    """A DQN policy whose networks a design describes.

    :param observation_space: the env's observations.
    :param action_space: the env's actions.
    :param lr_schedule: the learning rate for each share of the run that remains.
    :param optimizer_class: a class, or a name such as ``"soap"``.
    :param optimizer_kwargs: the optimizer's arguments, besides its learning rate.
    :param options: the fields of the subclass's ``design_class``.
    :raises ValueError: if an option is unknown or not valid, or if it would be ignored.
    """

    q_net: HybridQNetwork

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        optimizer_class: OptimizerChoice = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self._set_design(options)
        DQNPolicy.__init__(self, observation_space, action_space, lr_schedule, net_arch=[])
        self._set_optimizer(self.q_net, lr_schedule, optimizer_class, optimizer_kwargs)

    def make_q_net(self) -> HybridQNetwork:
        return HybridQNetwork(self.observation_space, self.action_space, self.design)

    def set_training_mode(self, mode: bool) -> None:
        """As in SB3, which calls this before every rollout and every update, but in a tenth of the time."""
        set_training(self.q_net, mode)
        self.training = mode


class QuantumCnnPolicy(DesignedDQNPolicy):
    """The hybrid network of Freinberger's thesis (TU Wien, 2024; arXiv:2412.08725): CNN, linear, circuit, linear."""

    design_class = QuantumCnnDesign


class ClassicalCnnPolicy(DesignedDQNPolicy):
    """The thesis's classical reference: the same CNN and bottleneck, with 512 ReLUs in the circuit's place."""

    design_class = ClassicalCnnDesign


class NatureCnnPolicy(DesignedDQNPolicy):
    """The network of Mnih et al. (2015), with the thesis's initialisation and ``head_lr``."""

    design_class = NatureCnnDesign


class QuantumMlpPolicy(DesignedDQNPolicy):
    """A circuit with trainable input and output scaling, for ``Box`` and ``Discrete`` observations."""

    design_class = QuantumMlpDesign
