"""Run an encoder's convolutions by the faster of two methods: on a batch's distinct patches, or densely through torch.

The subpackage ``patches`` has the first method. This module decides when it applies and when it is faster.
"""

from collections.abc import Sequence

import torch as th
from torch import nn

from sb3_quantum.networks.layout import channels_last
from sb3_quantum.networks.patches.operation import (
    Convolution,
    Patches,
    convolve_patches,
    find_patches,
    share_of_distinct_blocks,
)
from sb3_quantum.torch_internals import has_hooks, is_eager

# The patch kernels use one thread. With this share of the dense multiplications, they take as long as torch on one thread.
BREAK_EVEN = 0.65
# Torch's convolutions are assumed to speed up as this power of their threads, given a few samples for each thread.
THREAD_SCALING = 2 / 3
SAMPLES_PER_THREAD = 4
# Finding the patches is slow if few are equal, so a batch's first samples serve as a probe.
PROBE_SIZE = 8
MAX_DISTINCT_BLOCKS = 0.6  # the share of distinct blocks in the probe above which torch is used


class DifferenceConv(nn.Conv2d):
    """A convolution on the differences between successive frames (times 2), and on the last frame.

    It is linear, so the differences are taken of the small weight instead of the large images.
    """

    def frame_weight(self) -> th.Tensor:
        """The weight that gives the same result on the frames themselves."""
        on_differences = self.weight[:, :-1]  # (filters, frames - 1, side, side)
        on_last_frame = self.weight[:, -1:]
        # Difference i adds frame i + 1 and subtracts frame i.
        added = th.cat([th.zeros_like(on_last_frame), on_differences], 1)
        subtracted = th.cat([on_differences, -on_last_frame / 2], 1)
        return 2 * (added - subtracted)

    def forward(self, frames: th.Tensor) -> th.Tensor:
        return nn.functional.conv2d(frames, self.frame_weight(), self.bias, self.stride)


def convolve(layers: Sequence[nn.Module], images: th.Tensor) -> th.Tensor:
    """Apply convolutions and their activations in turn.

    The choice of method depends only on the layers, the images and torch's number of threads, so it is reproducible.

    :param layers: the convolutions and activations.
    :param images: ``(B, C, height, width)``. Bytes are scaled to [0, 1] first.
    :return: the last layer's output.
    """
    images = channels_last(images)
    chain = _as_chain(layers) if _suits_kernels(images) else None
    if chain and _shapes_fit(images, chain):
        patches = _patches_if_faster(images, chain)
        if patches is not None:
            return convolve_patches(images, chain, patches)

    if images.dtype == th.uint8:
        images = images.float().div_(255)
    for layer in layers:
        images = layer(images)
    return images


def run_sequence(sequence: nn.Sequential, images: th.Tensor, start: int = 0, stop: int | None = None) -> th.Tensor:
    """Compute ``sequence(images)``, with the layers ``sequence[start:stop]`` run by :func:`convolve`.

    :param sequence: an encoder's layers.
    :param images: ``(B, C, height, width)``, as bytes or as floats in [0, 1].
    :param start: the index of the first convolution.
    :param stop: the index after the last convolution or activation, or ``None`` for the end.
    :return: the last layer's output.
    """
    if has_hooks(sequence):  # a hook runs only if the module itself is called
        return sequence(images / 255 if images.dtype == th.uint8 else images)
    layers = list(sequence)
    for layer in layers[:start]:
        images = layer(images)
    images = convolve(layers[start:stop], images)
    for layer in layers[stop or len(layers) :]:
        images = layer(images)
    return images


def _patches_if_faster(images: th.Tensor, chain: Sequence[Convolution]) -> Patches | None:
    """The distinct patches, or ``None`` if there are so many that torch is faster."""
    if len(images) > 2 * PROBE_SIZE and share_of_distinct_blocks(images[:PROBE_SIZE], chain) > MAX_DISTINCT_BLOCKS:
        return None
    patches = find_patches(images, chain)
    threads = min(th.get_num_threads(), max(len(images) // SAMPLES_PER_THREAD, 1))
    return patches if patches.share * threads**THREAD_SCALING < BREAK_EVEN else None


def _suits_kernels(images: th.Tensor) -> bool:
    """Whether the patch kernels can take these images."""
    return (
        images.is_cpu
        and is_eager(images)
        and images.dtype in (th.uint8, th.float32)
        and images.numel() > 0
        and not images.requires_grad  # equal pixels would share one gradient
        and not th.is_autocast_enabled("cpu")
    )


def _shapes_fit(images: th.Tensor, chain: Sequence[Convolution]) -> bool:
    """Whether each layer's input has the right channels and is large enough. The kernels do not check that, but torch does."""
    channels = images.shape[1]
    side = min(images.shape[2:])
    for layer in chain:
        filters, in_channels, window, _ = layer.weight.shape
        if channels != in_channels or side < window or layer.bias.shape != (filters,):
            return False
        channels = filters
        side = (side - window) // layer.stride + 1
    return True


def _as_chain(layers: Sequence[nn.Module]) -> list[Convolution] | None:
    """The layers as the patch kernels take them, or ``None`` if the kernels cannot reproduce one of them or its hooks."""
    chain: list[Convolution] = []
    for layer in layers:
        if has_hooks(layer):
            return None
        if type(layer) in (nn.Conv2d, DifferenceConv):
            assert isinstance(layer, nn.Conv2d)
            weight = layer.weight
            bias = layer.bias
            # Pruning and parametrizations replace the parameters by other tensors.
            are_parameters = type(weight) is nn.Parameter and type(bias) is nn.Parameter
            if bias is None or not are_parameters or not weight.dtype == bias.dtype == th.float32:
                return None
            if not _is_square_and_dense(layer):
                return None
            applied = layer.frame_weight() if isinstance(layer, DifferenceConv) else weight
            chain.append(Convolution(applied, bias, layer.stride[0], slope=1.0))
        elif type(layer) in (nn.ReLU, nn.LeakyReLU) and chain and chain[-1].slope == 1:
            # Merge the activation into the convolution before it, which has none yet.
            slope = float(layer.negative_slope) if isinstance(layer, nn.LeakyReLU) else 0.0
            if slope < 0:
                return None
            chain[-1] = chain[-1]._replace(slope=slope)
        else:
            return None

    # The first convolution's window must be made of whole blocks of stride x stride pixels.
    can_fold = bool(chain) and chain[0].weight.shape[-1] % chain[0].stride == 0
    return chain if can_fold else None


def _is_square_and_dense(conv: nn.Conv2d) -> bool:
    is_square = conv.kernel_size[0] == conv.kernel_size[1] and conv.stride[0] == conv.stride[1]
    return is_square and (conv.padding, conv.dilation, conv.groups) == ((0, 0), (1, 1), 1)
