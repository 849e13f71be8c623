"""Policies for sb3-contrib's ``QRDQN``. They take the options of the DQN policies of the same names, and ``n_quantiles``."""

from typing import Any

import torch as th
from gymnasium import spaces
from sb3_contrib.qrdqn.policies import QRDQNPolicy, QuantileNetwork
from stable_baselines3.common.type_aliases import Schedule

from sb3_quantum import checks
from sb3_quantum.limits import MAX_QUANTILES
from sb3_quantum.networks.designs import Design, QuantumCnnDesign, QuantumMlpDesign
from sb3_quantum.networks.optimizer import OptimizerChoice
from sb3_quantum.networks.policy import DesignedPolicy, DesignedValueNetwork

__all__ = ["QuantumCnnPolicy", "QuantumMlpPolicy"]


class HybridQuantileNetwork(DesignedValueNetwork, QuantileNetwork):
    """The network of QR-DQN: ``features_extractor``, ``quantile_net.trunk``, and ``quantile_net.head`` for all quantiles."""

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, design: Design, n_quantiles: int) -> None:
        self.quantile_net = self._assemble(observation_space, action_space, design, copies=n_quantiles)
        self.n_quantiles = n_quantiles

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"n_quantiles": self.n_quantiles}


class DesignedQRDQNPolicy(DesignedPolicy, QRDQNPolicy):
    """Base for the policies of this module.

    :param observation_space: the env's observation space.
    :param action_space: its action space.
    :param lr_schedule: the learning rate, as a function of the remaining progress.
    :param n_quantiles: the number of quantiles of each action's return.
    :param optimizer_class: the optimizer's class, or its name.
    :param optimizer_kwargs: the optimizer's arguments.
    :param options: the other ``policy_kwargs``, which describe the network. ``docs/policies.md`` lists them.
    :raises ValueError: if an option is unknown, is not valid or would be ignored, or the network does not suit the spaces.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        n_quantiles: int = 200,
        optimizer_class: OptimizerChoice = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self._set_design(options)
        n_quantiles = checks.integer("n_quantiles", n_quantiles, maximum=MAX_QUANTILES)
        QRDQNPolicy.__init__(self, observation_space, action_space, lr_schedule, n_quantiles, net_arch=[])
        self._set_optimizer(self.quantile_net, lr_schedule, optimizer_class, optimizer_kwargs)

    def make_quantile_net(self) -> HybridQuantileNetwork:
        return HybridQuantileNetwork(self.observation_space, self.action_space, self.design, self.n_quantiles)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"n_quantiles": self.n_quantiles}


class QuantumCnnPolicy(DesignedQRDQNPolicy):
    """A CNN, a linear layer, a circuit, and a linear head that gives every action's quantiles."""

    design_class = QuantumCnnDesign


class QuantumMlpPolicy(DesignedQRDQNPolicy):
    """A data re-uploading circuit with one observable for each action, scaled separately for each quantile."""

    design_class = QuantumMlpDesign
