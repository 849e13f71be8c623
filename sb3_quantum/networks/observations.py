"""Choose the encoder for an observation space, and adapt the encoders to ``Dict`` spaces and unusual images."""

import math
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_quantum.envs.wrappers import require_plain
from sb3_quantum.networks.encoders import VectorEncoder

# Builds a CNN for a space of byte images with the shape (channels, height, width).
MakeEncoder: TypeAlias = Callable[[spaces.Box], BaseFeaturesExtractor]

LARGEST_NON_IMAGE = 64  # values; an array with three axes and more values counts as an image


class AnyImageEncoder(BaseFeaturesExtractor):
    """Adapts a CNN to the images that SB3 does not recognise: floats, bits, or a single plane. The values are not scaled.

    As in SB3, the first axis is the channels if it is the shortest, and otherwise the last axis is.

    :param observation_space: the space of the images, with two or three axes.
    :param make_encoder: builds the CNN.
    """

    def __init__(self, observation_space: spaces.Space, make_encoder: MakeEncoder) -> None:
        shape = observation_space.shape or ()
        if len(shape) != 3:
            shape = (1, *shape)  # a single plane is one channel
        channels_last = int(np.argmin(shape)) != 0
        channels_first_shape = (shape[2], *shape[:2]) if channels_last else shape
        inner = make_encoder(spaces.Box(0, 255, channels_first_shape, np.uint8))
        super().__init__(observation_space, inner.features_dim)
        self.inner = inner
        self.shape = shape
        self.channels_last = channels_last

    def forward(self, observations: th.Tensor) -> th.Tensor:
        images = observations.reshape(-1, *self.shape)
        return self.inner(images.permute(0, 3, 1, 2) if self.channels_last else images)


class DictEncoder(BaseFeaturesExtractor):
    """Encodes each part of a ``Dict`` observation, and concatenates the features.

    :param observation_space: the ``Dict`` space.
    :param encoders: the encoder for each key, in the order of the features.
    """

    def __init__(self, observation_space: spaces.Dict, encoders: Mapping[str, BaseFeaturesExtractor]) -> None:
        super().__init__(observation_space, sum(encoder.features_dim for encoder in encoders.values()))
        self.names = list(encoders)
        self.parts = nn.ModuleList(encoders.values())  # not a ModuleDict, which refuses keys with a dot

    def forward(self, observations: Mapping[str, th.Tensor]) -> th.Tensor:
        return th.cat([part(observations[name]) for name, part in zip(self.names, self.parts, strict=True)], dim=1)


def vector_encoder(space: spaces.Space) -> BaseFeaturesExtractor:
    """Build an encoder without weights, which flattens the whole observation into one vector.

    :param space: the observation space.
    :return: the encoder.
    :raises ValueError: if SB3 does not support the space.
    """
    require_plain(space)
    if isinstance(space, spaces.Dict):
        return DictEncoder(space, {name: VectorEncoder(part) for name, part in space.items()})
    return VectorEncoder(space)


def image_encoder(space: spaces.Space, make_encoder: MakeEncoder) -> BaseFeaturesExtractor:
    """Build an encoder with a CNN for each image. The other parts of a ``Dict`` are flattened beside the CNNs' features.

    :param space: the observation space.
    :param make_encoder: builds the CNN for one image.
    :return: the encoder.
    :raises ValueError: if there is no image, or SB3 does not support the space.
    """
    require_plain(space)

    def for_image(image: spaces.Space) -> BaseFeaturesExtractor:
        if isinstance(image, spaces.Box) and is_image_space(image):
            return make_encoder(image)
        return AnyImageEncoder(image, make_encoder)

    if isinstance(space, spaces.Dict) and holds_images(space):
        encoders = {name: for_image(part) if holds_images(part) else VectorEncoder(part) for name, part in space.items()}
        return DictEncoder(space, encoders)
    if len(space.shape or ()) not in (2, 3):
        raise ValueError(
            f"A CNN policy needs an observation space with images, not {space}. Use QuantumMlpPolicy for vectors."
        )
    return for_image(space)


def holds_images(space: spaces.Space) -> bool:
    """Whether ``space`` or a part of it is an image: one that SB3 recognises, or any large array with three axes."""
    if isinstance(space, spaces.Dict):
        return any(map(holds_images, space.values()))
    shape = space.shape or ()
    return is_image_space(space) or (len(shape) == 3 and math.prod(shape) > LARGEST_NON_IMAGE)


def is_discrete(space: spaces.Space) -> bool:
    """Whether the whole observation is discrete, so that no part of it is a ``Box``."""
    parts = space.values() if isinstance(space, spaces.Dict) else [space]
    return not any(isinstance(part, spaces.Box) for part in parts)
