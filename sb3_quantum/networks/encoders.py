"""Encoders: from an observation, as SB3 preprocesses it, to a vector of features."""

import math
from itertools import pairwise

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_quantum.networks.convs import DifferenceConv, run_sequence
from sb3_quantum.networks.layers import glorot
from sb3_quantum.networks.pooling import sum_2x2

MIN_IMAGE_SIDE = 36


class ImageEncoder(BaseFeaturesExtractor):
    """An encoder that takes an image's bytes as they are, besides floats in [0, 1]. Bytes are faster."""


class NatureEncoder(ImageEncoder):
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
        return run_sequence(self.convs, frames).permute(0, 2, 3, 1).flatten(1)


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
        features = run_sequence(self.convs, frames, start=1).permute(0, 2, 3, 1).flatten(1)
        return _normalized(features)


class MotionEncoder(ImageEncoder):
    """Finds what moves, such as a ball near a paddle, wherever on the screen that is. The channels are successive frames.

    After the compact encoder's first steps, it takes the differences between the frames, and the last frame itself.
    A fourth convolution follows the usual three, and each of its filters gives one feature: its largest value.
    In training, a batch is moved by up to ``SHIFT`` pooled pixels each way, so that no exact place is learnt by rote.
    """

    SHIFT = 2
    shift_probability = 1.0  # the chance that a training batch is moved

    def __init__(self, observation_space: spaces.Space, filters: tuple[int, ...] = (16, 32, 32)) -> None:
        channels, height, width = _image_shape(observation_space, MIN_IMAGE_SIDE + 16)  # for the fourth convolution
        super().__init__(observation_space, 2 * filters[2])
        self.foreground = Foreground(channels, height // 2, width // 2)
        self.convs = nn.Sequential(
            glorot(DifferenceConv(channels, filters[0], 4, stride=2)),
            nn.LeakyReLU(0.1, inplace=True),
            glorot(nn.Conv2d(filters[0], filters[1], 4, stride=2)),
            nn.LeakyReLU(0.1, inplace=True),
            glorot(nn.Conv2d(filters[1], filters[2], 3)),
            nn.LeakyReLU(0.1, inplace=True),
            glorot(nn.Conv2d(filters[2], self.features_dim, 3)),
            nn.AdaptiveMaxPool2d(1),
        )

    def forward(self, frames: th.Tensor) -> th.Tensor:
        largest = run_sequence(self.convs, self._pixels(frames), stop=-1)  # (B, 64, 1, 1) by default
        return _normalized(largest.flatten(1))

    def _pixels(self, frames: th.Tensor) -> th.Tensor:
        """The pooled frames without their background. In an update they may also be shifted."""
        pixels = self.foreground(frames)
        if self.training and th.is_grad_enabled():
            return _shift_at_random(pixels, self.SHIFT, self.shift_probability)
        return pixels


class SceneEncoder(MotionEncoder):
    """The motion encoder, with a fifth convolution whose window is the whole screen.

    The motion encoder's features say what moves, but not where. Twice as many more come from the fifth convolution,
    which can relate distant things, such as the ball and a gap in the wall.
    """

    def __init__(self, observation_space: spaces.Space, filters: tuple[int, ...] = (16, 32, 32)) -> None:
        super().__init__(observation_space, filters)
        _, height, width = _image_shape(observation_space)
        channels = self.features_dim
        self.convs.pop(-1)  # the maximum, which forward takes
        window = (_output_side(height) - 2, _output_side(width) - 2)  # the size of the fourth convolution's output
        self.scene = glorot(WholeImageConv(channels, 2 * channels, window))
        self._features_dim = 3 * channels

    def forward(self, frames: th.Tensor) -> th.Tensor:
        maps = run_sequence(self.convs, self._pixels(frames))  # (B, 64, 5, 5) by default
        largest = maps.amax((2, 3))  # (B, 64)
        scene = self.scene(_normalized(nn.functional.leaky_relu(maps, 0.1)))  # (B, 128)
        return th.cat([_normalized(largest), nn.functional.leaky_relu(_normalized(scene), 0.1)], dim=1)


class WholeImageConv(nn.Conv2d):
    """A convolution whose window is its whole input, giving ``(B, filters)``. A CPU is faster at it as a matrix product."""

    def forward(self, images: th.Tensor) -> th.Tensor:
        return nn.functional.linear(images.flatten(1), self.weight.flatten(1), self.bias)


class Foreground(nn.Module):
    """Sum 2x2 pixels, and subtract the mean over all training batches so far.

    SB3 copies buffers named ``running_*`` to the target network with the weights.
    """

    running_mean: th.Tensor
    running_count: th.Tensor
    frozen = False  # keep the mean image as it is

    def __init__(self, channels: int, height: int, width: int) -> None:
        super().__init__()
        self.register_buffer("running_mean", th.zeros(height, width, channels))
        self.register_buffer("running_count", th.zeros(()))

    def forward(self, frames: th.Tensor) -> th.Tensor:
        pixels = sum_2x2(frames)  # (B, height, width, channels), as the mean is laid out
        if self.training and th.is_grad_enabled() and not self.frozen:
            self.running_count += 1
            self.running_mean += (pixels.detach().mean(0) - self.running_mean) / self.running_count
        return (pixels - self.running_mean).permute(0, 3, 1, 2)


class SmallEncoder(ImageEncoder):
    """Three 2x2 ReLU convolutions, for grids and other images that are too small for the strides of the others."""

    def __init__(self, observation_space: spaces.Space, filters: tuple[int, ...] = (16, 32, 32)) -> None:
        channels, height, width = _image_shape(observation_space, smallest=4)
        super().__init__(observation_space, filters[2] * (height - 3) * (width - 3))
        self.convs = nn.Sequential()
        for before, after in pairwise((channels, *filters)):
            self.convs.extend([glorot(nn.Conv2d(before, after, 2)), nn.ReLU(inplace=True)])

    def forward(self, frames: th.Tensor) -> th.Tensor:
        return self.convs(frames / 255 if frames.dtype == th.uint8 else frames).flatten(1)


class VectorEncoder(BaseFeaturesExtractor):
    """No learning: a ``Box`` as it is, and anything discrete as its binary digits times pi."""

    digits: th.Tensor | None
    scale = 1.0

    def __init__(self, observation_space: spaces.Space) -> None:
        digits = None
        if isinstance(observation_space, spaces.Discrete):
            digits = _binary_digits(int(observation_space.n))
        elif isinstance(observation_space, spaces.MultiDiscrete) and observation_space.nvec.ndim == 1:
            digits = th.block_diag(*map(_binary_digits, observation_space.nvec.tolist()))
        elif not isinstance(observation_space, spaces.Box | spaces.MultiBinary):
            raise ValueError(f"The observation space {observation_space} is none that Stable-Baselines3 supports")
        super().__init__(observation_space, spaces.flatdim(observation_space) if digits is None else digits.shape[1])
        self.register_buffer("digits", digits, persistent=False)  # SB3 gives discrete values one-hot
        if isinstance(observation_space, spaces.MultiBinary):
            self.scale = math.pi

    def forward(self, observations: th.Tensor) -> th.Tensor:
        flat = observations.reshape(len(observations), -1)
        if self.digits is not None:
            return flat @ self.digits
        return flat if self.scale == 1 else self.scale * flat


ENCODERS = {
    "nature": NatureEncoder,
    "compact": CompactEncoder,
    "motion": MotionEncoder,
    "scene": SceneEncoder,
    "small": SmallEncoder,
}


def _normalized(values: th.Tensor) -> th.Tensor:
    """Each sample's values with a mean of 0 and a variance of 1."""
    return nn.functional.layer_norm(values, values.shape[1:])


def _binary_digits(n: int) -> th.Tensor:
    """Row ``i`` holds the digits of ``i``, the lowest first, times pi."""
    size = max(1, (n - 1).bit_length())
    return math.pi * ((th.arange(n)[:, None] >> th.arange(size)) & 1)


def _shift_at_random(pixels: th.Tensor, most: int, probability: float) -> th.Tensor:
    """With the given probability, roll a whole batch ``(B, C, height, width)`` by up to ``most`` pixels each way."""
    shift = th.randint(-most, most + 1, (2,), device=pixels.device)
    if probability < 1:
        shift *= th.rand((), device=pixels.device) < probability  # a product, since a CUDA graph cannot branch on a draw
    rows = pixels.permute(0, 2, 3, 1)
    rolled = rows.roll(shift.tolist(), (1, 2)) if rows.is_cpu else _roll_on_device(rows, shift)
    return rolled.permute(0, 3, 1, 2)


def _roll_on_device(rows: th.Tensor, shift: th.Tensor) -> th.Tensor:
    """``rows.roll(shift, (1, 2))`` without reading ``shift`` back, so that a CUDA graph draws a new one at each replay."""
    for axis in (1, 2):
        side = rows.shape[axis]
        rows = rows.index_select(axis, (th.arange(side, device=rows.device) - shift[axis - 1]) % side)
    return rows


def _image_shape(space: spaces.Space, smallest: int = MIN_IMAGE_SIDE) -> tuple[int, ...]:
    """The ``(channels, height, width)`` of ``space``. Any other space, or too small an image, raises a ``ValueError``."""
    shape = space.shape or ()
    if len(shape) != 3 or min(shape[1:]) < smallest:
        remedy = "Use `encoder: small`." if smallest > 4 else "Use QuantumMlpPolicy."
        raise ValueError(
            f"This encoder needs images of shape (channels, height, width), at least {smallest}x{smallest} pixels, "
            f"not {shape}. {remedy}"
        )
    return shape


def _output_side(side: int) -> int:
    """The length of an image's side after the Nature encoder's three convolutions."""
    for window, stride in ((8, 4), (4, 2), (3, 1)):
        side = (side - window) // stride + 1
    return side
