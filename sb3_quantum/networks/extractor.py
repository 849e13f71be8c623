"""The circuit as a features extractor, for any SB3 algorithm."""

from collections.abc import Callable
from typing import Any, Self

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_quantum.networks.designs import QuantumCnnDesign, QuantumMlpDesign


class QuantumFeaturesExtractor(BaseFeaturesExtractor):
    """The circuit's expectation values as features: ``QuantumCnnPolicy`` or ``QuantumMlpPolicy`` without its head.

    Use :meth:`policy_kwargs`: unless it is told not to, SB3 adds hidden layers that could learn in the circuit's place.
    """

    def __init__(self, observation_space: spaces.Space, **options: Any) -> None:
        for name in ("head_lr", "input_lr", "dueling"):
            if name in options:
                raise ValueError(f"{name} would be ignored: a features extractor has no head and no optimizer")
        design = (QuantumCnnDesign if is_image_space(observation_space) else QuantumMlpDesign).from_options(options)
        encoder = design.make_encoder(observation_space)
        trunk = design.make_trunk(encoder, None)
        super().__init__(observation_space, trunk.width)
        self.encoder, self.trunk = encoder, trunk

    @classmethod
    def policy_kwargs(cls, **options: Any) -> dict[str, Any]:
        """The ``policy_kwargs`` that put linear heads directly on this extractor."""
        return {"features_extractor_class": cls, "features_extractor_kwargs": options, "net_arch": []}

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.trunk(self.encoder(observations))

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        """Decline SB3's ``ortho_init``, whose gain would scale up the circuit's angles."""
        return self if getattr(fn, "func", None) is BasePolicy.init_weights else super().apply(fn)
