"""Encoders: from an observation, as SB3 preprocesses it, to a vector of features."""

import math

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_quantum.networks.layers import glorot

SMALLEST_IMAGE = 36


class NatureEncoder(BaseFeaturesExtractor):
    """The three ReLU convolutions of Mnih et al. (2015): 3136 features for 84x84 frames.

    They run in ``channels_last``, which is much the faster layout on CPUs, and the features come in the order
    (row, column, filter). The parameters keep torch's usual layout, which SB3's helpers and safetensors need.
    """

    def __init__(self, observation_space: spaces.Space, filters: tuple[int, ...] = (32, 64, 64)) -> None:
        channels, height, width = _image_shape(observation_space)
        super().__init__(observation_space, filters[2] * _output_side(height) * _output_side(width))
        self.convs = nn.Sequential(
            *self._first_layer(channels, filters[0]),
            self._activation(),
            glorot(nn.Conv2d(filters[0], filters[1], 4, stride=2)),
            self._activation(),
            glorot(nn.Conv2d(filters[1], filters[2], 3)),
            self._activation(),
        )

    def _first_layer(self, channels: int, filters: int) -> list[nn.Module]:
        return [glorot(nn.Conv2d(channels, filters, 8, stride=4))]

    def _activation(self) -> nn.Module:
        return nn.ReLU(inplace=True)

    def forward(self, frames: th.Tensor) -> th.Tensor:
        return self.convs(frames.contiguous(memory_format=th.channels_last)).permute(0, 2, 3, 1).flatten(1)


class CompactEncoder(NatureEncoder):
    """A fifth of the Nature encoder's arithmetic, made to learn early and not to die.

    It averages 2x2 pixels, subtracts the mean image so that what moves stands out, uses leaky ReLUs, and
    normalises each sample's features.
    """

    def __init__(self, observation_space: spaces.Space, filters: tuple[int, ...] = (16, 32, 32)) -> None:
        super().__init__(observation_space, filters)

    def _first_layer(self, channels: int, filters: int) -> list[nn.Module]:
        _, height, width = _image_shape(self._observation_space)
        return [Foreground(channels, height // 2, width // 2), glorot(nn.Conv2d(channels, filters, 4, stride=2))]

    def _activation(self) -> nn.Module:
        return nn.LeakyReLU(0.1, inplace=True)

    def forward(self, frames: th.Tensor) -> th.Tensor:
        return nn.functional.layer_norm(super().forward(frames), (self.features_dim,))


class Foreground(nn.Module):
    """Sum 2x2 pixels, and subtract the mean over all training batches so far.

    SB3 copies buffers named ``running_*`` to the target network with the weights.
    """

    running_mean: th.Tensor
    running_count: th.Tensor

    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__()
        self.register_buffer("running_mean", th.zeros(height, width, channels))
        self.register_buffer("running_count", th.zeros(()))

    def forward(self, frames: th.Tensor) -> th.Tensor:
        height, width, _ = self.running_mean.shape
        pixels = frames.permute(0, 2, 3, 1)[:, : 2 * height, : 2 * width]
        pixels = pixels[:, ::2] + pixels[:, 1::2]  # several times faster than avg_pool2d with so few channels
        pixels = pixels[:, :, ::2] + pixels[:, :, 1::2]
        if self.training and th.is_grad_enabled():
            self.running_count += 1
            self.running_mean += (pixels.detach().mean(0) - self.running_mean) / self.running_count
        return (pixels - self.running_mean).permute(0, 3, 1, 2)


class VectorEncoder(BaseFeaturesExtractor):
    """No learning: a ``Box`` as it is, and a ``Discrete`` state as its binary digits times pi."""

    digits: th.Tensor | None

    def __init__(self, observation_space: spaces.Space) -> None:
        digits = None
        if isinstance(observation_space, spaces.Discrete):
            size = max(1, (int(observation_space.n) - 1).bit_length())
            digits = math.pi * ((th.arange(int(observation_space.n))[:, None] >> th.arange(size)) & 1)
        elif isinstance(observation_space, spaces.Box) and not is_image_space(observation_space):
            size = math.prod(observation_space.shape)
        else:
            raise ValueError(
                f"QuantumMlpPolicy needs a Box or Discrete observation space that is no image, not {observation_space}. "
                "Use QuantumCnnPolicy for images."
            )
        super().__init__(observation_space, size)
        self.register_buffer("digits", digits, persistent=False)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        flat = observations.reshape(len(observations), -1)
        return flat if self.digits is None else flat @ self.digits


ENCODERS = {"nature": NatureEncoder, "compact": CompactEncoder}


def _image_shape(space: spaces.Space) -> tuple[int, ...]:
    if not (isinstance(space, spaces.Box) and is_image_space(space, check_channels=False)):
        raise ValueError(
            f"A CNN policy needs an observation space of uint8 images in [0, 255], not {space}. "
            "Use sb3_quantum.make_env for Atari, or QuantumMlpPolicy for vectors."
        )
    if min(space.shape[1:]) < SMALLEST_IMAGE:
        raise ValueError(
            f"A CNN policy needs an observation space of shape (channels, height, width), at least "
            f"{SMALLEST_IMAGE}x{SMALLEST_IMAGE} pixels, not {space.shape}"
        )
    return space.shape


def _output_side(side: int) -> int:
    return ((side - 8) // 4 + 1 - 4) // 2 + 1 - 2
