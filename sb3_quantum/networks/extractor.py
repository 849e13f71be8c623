"""The circuit as a features extractor, for any SB3 algorithm."""

from collections.abc import Callable
from typing import Any, Self

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_quantum.networks.designs import START_OPTIONS, QuantumCnnDesign, QuantumMlpDesign
from sb3_quantum.networks.observations import holds_images


class WithoutHiddenLayers(dict[str, list[int]]):
    """A ``net_arch`` with no hidden layers after the circuit, except in a critic that also takes the action.

    Without hidden layers, the critic of SAC or TD3 would be linear in the action and could not learn.

    One value has to suit every algorithm. The actor-critic algorithms read it as a dict. DQN and QR-DQN expect a list of
    widths, but read only its length if that is 0, so this dict gives its length as 0.
    """

    def __init__(self) -> None:
        super().__init__(pi=[], vf=[], qf=[256, 256])

    def __len__(self) -> int:
        return 0


class QuantumFeaturesExtractor(BaseFeaturesExtractor):
    """The circuit's expectation values as features: ``QuantumCnnPolicy`` or ``QuantumMlpPolicy`` without its head.

    Pass it to an algorithm with :meth:`policy_kwargs`. Otherwise SB3 adds hidden layers after it, which could learn the
    task in the circuit's place.

    :param observation_space: the env's observation space. Images go through a CNN, unless ``projection`` is given.
    :param options: the ``policy_kwargs`` of those policies, except for the learning rates, ``dueling``, ``init_from``,
        ``init_parts`` and the optimizer's options.
    :raises ValueError: if an option is unknown, is not valid, or would be ignored.
    """

    def __init__(self, observation_space: spaces.Space, **options: Any) -> None:
        for name in options:
            if name.endswith("_lr") or name in ("dueling", *START_OPTIONS):
                raise ValueError(
                    f"{name} would be ignored: a features extractor has no head, no optimizer and no start of its own"
                )
        with_cnn = holds_images(observation_space) and "projection" not in options
        design_class = QuantumCnnDesign if with_cnn else QuantumMlpDesign
        design = design_class.from_options(options)
        encoder = design.make_encoder(observation_space)
        trunk = design.make_trunk(encoder, n_outputs=None)
        super().__init__(observation_space, trunk.width)
        self.encoder = encoder
        self.trunk = trunk

    @classmethod
    def policy_kwargs(cls, **options: Any) -> dict[str, Any]:
        """Make the ``policy_kwargs`` that put linear heads directly on this extractor.

        A critic that also takes the action, as in SAC and TD3, keeps two hidden layers of 256 units.

        :param options: the extractor's options, such as ``n_layers``.
        :return: the ``policy_kwargs`` for one of an algorithm's own policies, such as ``"MlpPolicy"``.
        """
        return {"features_extractor_class": cls, "features_extractor_kwargs": options, "net_arch": WithoutHiddenLayers()}

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.trunk(self.encoder(observations))

    def apply(self, fn: Callable[[nn.Module], None]) -> Self:
        """As torch's ``apply``, but skip SB3's orthogonal initialisation, whose gain would scale up the circuit's angles."""
        is_ortho_init = getattr(fn, "func", None) is BasePolicy.init_weights  # SB3 passes it as a functools.partial
        return self if is_ortho_init else super().apply(fn)
