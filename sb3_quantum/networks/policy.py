"""Base classes that put a design's layers into SB3's policies and Q-networks."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, ClassVar

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel, BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_quantum.envs.wrappers import require_plain
from sb3_quantum.networks.designs import START_OPTIONS, Design
from sb3_quantum.networks.encoders import ImageEncoder
from sb3_quantum.networks.optimizer import OptimizerChoice, make_optimizer, optimizer_type
from sb3_quantum.networks.transfer import is_being_loaded, take_parts
from sb3_quantum.networks.trunk import Trunk
from sb3_quantum.plain import Options


class ReadsBytes(BaseModel):
    """Mixin that passes ``uint8`` images straight to our encoders. SB3 would first convert them to floats, which is slower.

    It comes after SB3's classes among the bases, because actor-critic policies reach this method through ``super()``.
    """

    def extract_features(self, obs: PyTorchObs, features_extractor: Any) -> Any:  # actor-critics widen both types
        if isinstance(features_extractor, ImageEncoder) and isinstance(obs, th.Tensor) and obs.dtype == th.uint8:
            return features_extractor(obs)
        return super().extract_features(obs, features_extractor)


class DesignedPolicy(BasePolicy, ReadsBytes):
    """Base for a policy whose ``policy_kwargs`` are the options of its ``design_class``.

    A subclass's constructor calls ``_set_design``, then the constructor of SB3's policy, and then ``_set_optimizer``.

    :ivar design: the checked options, which build the layers.
    :ivar parts_taken: the names of the parts that were copied from the agent in ``init_from``.
    """

    design_class: ClassVar[type[Design]]
    design: Design
    parts_taken: Sequence[str] = ()

    def _set_design(self, options: Options) -> None:
        """Check and keep the options. SB3's constructor needs them, as it builds the networks."""
        self.options = dict(options)
        self.design = self.design_class.from_options(options)

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        return self.design.make_encoder(self.observation_space)

    def _set_optimizer(
        self,
        network: BaseModel,
        lr_schedule: Schedule,
        optimizer_class: OptimizerChoice,
        optimizer_kwargs: dict[str, Any] | None,
        heads: Sequence[nn.Module] = (),
    ) -> None:
        """Apply ``init_from``, and replace SB3's optimizer by one that has the design's learning rates.

        :param network: the network that the optimizer trains.
        :param lr_schedule: the algorithm's learning rate, as a function of the remaining progress.
        :param optimizer_class: the optimizer's class or name.
        :param optimizer_kwargs: its arguments.
        :param heads: the layers that ``head_lr`` applies to. The default is those named ``head``.
        """
        require_plain(self.action_space)
        if self.design.init_from is not None and not is_being_loaded():
            self.parts_taken = take_parts(self, self.design, self.options)

        assert network.features_extractor is not None
        trunks = [module for module in network.modules() if isinstance(module, Trunk)]
        heads = heads or [module for name, module in network.named_modules() if name.endswith(".head")]
        own_rates = self.design.own_rates(network.features_extractor, trunks, heads)

        self.optimizer_class = optimizer_type(optimizer_class)
        self.optimizer_kwargs = optimizer_kwargs or {}
        self.optimizer = make_optimizer(network, lr_schedule(1), own_rates, self.optimizer_class, self.optimizer_kwargs)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "lr_schedule": self._dummy_schedule,
            "optimizer_class": self.optimizer_class,
            "optimizer_kwargs": self.optimizer_kwargs,
            **{key: value for key, value in self.options.items() if key not in START_OPTIONS},
        }


class Body(nn.Sequential):
    """The layers of a Q-network after its encoder.

    :param trunk: the layers from the features to the circuit's outputs.
    :param head: the layer from those to the Q-values.
    """

    trunk: Trunk
    head: nn.Module

    def __init__(self, trunk: Trunk, head: nn.Module) -> None:
        super().__init__(OrderedDict(trunk=trunk, head=head))


class DesignedValueNetwork(BasePolicy, ReadsBytes):
    """Base for DQN's and QR-DQN's networks: a ``features_extractor``, and then a :class:`Body`."""

    features_extractor: BaseFeaturesExtractor

    def _assemble(self, observation_space: spaces.Space, action_space: spaces.Space, design: Design, copies: int) -> Body:
        """Initialise this network. Call this in place of the constructor of SB3's network, which would build an MLP.

        :param observation_space: the env's observation space.
        :param action_space: its action space.
        :param design: the options that build the layers.
        :param copies: the number of outputs for each action.
        :return: the layers after the encoder, for the caller to keep under the name that SB3 expects.
        :raises ValueError: if the actions are not ``Discrete``, or the design does not suit the spaces.
        """
        if not isinstance(action_space, spaces.Discrete):
            raise ValueError(f"This policy needs a Discrete action space, not {action_space}")
        encoder = design.make_encoder(observation_space)
        BasePolicy.__init__(self, observation_space, action_space, features_extractor=encoder)
        self.design = design
        self.features_dim = encoder.features_dim

        n_actions = int(action_space.n)
        trunk = design.make_trunk(encoder, n_actions)
        head = design.make_head(trunk.width, n_actions, copies)
        return Body(trunk, head)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {"observation_space": self.observation_space, "action_space": self.action_space, "design": self.design}
