"""A chain of convolutions on the distinct patches of a batch, as one differentiable torch operation.

The first convolution is *folded*: its input is cut into blocks of stride x stride pixels, and each block counts as
one pixel with more channels. The Nature encoder's 8x8 filters with stride 4 thus become 2x2 filters with stride 1.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch as th
from torch.nn import functional

from sb3_quantum.networks.patches import packing, products
from sb3_quantum.networks.patches.numbering import number_taps, number_windows
from sb3_quantum.torch_internals import is_eager

NO_WEIGHTS = np.zeros((0, 0, 0), np.float32)

# glibc hands large blocks back to the system after every batch, and faults them in again at the next,
# until it has once seen a block of this size freed.
np.empty(32_000_000, np.uint8)


class Convolution(NamedTuple):
    """A square convolution without padding, and the leaky ReLU after it. A slope of 0 is a ReLU, and 1 is none."""

    weight: th.Tensor  # (filters, channels, side, side)
    bias: th.Tensor
    stride: int
    slope: float


class Taps(NamedTuple):
    """The distinct pixels under each tap of one layer, as ``number_taps`` returns them."""

    pixels: np.ndarray  # (n_taps, n_windows): each tap's distinct pixels, in its first `counts[tap]` entries
    counts: np.ndarray  # (n_taps,)
    positions: np.ndarray  # (n_taps, n_windows): where in that list each window's pixel is


class Patches(NamedTuple):
    """The distinct patches of one batch, in every layer."""

    table: np.ndarray  # (n_blocks, channels): the distinct blocks of the input, as padded floats
    taps: list[Taps]
    ids: np.ndarray  # (B, height, width): the last layer's window at each place
    share: float  # the multiplications that are needed, divided by those of the dense convolutions


def share_of_distinct_blocks(images: th.Tensor, chain: Sequence[Convolution]) -> float:
    """Estimate how varied some images are, at less cost than :func:`find_patches`.

    :param images: ``(B, C, height, width)`` in ``channels_last``.
    :param chain: the convolutions. The first one's stride is the side of a block.
    :return: the number of distinct blocks, divided by the number of all blocks.
    """
    blocks, ids, _ = _number_blocks(images, chain[0].stride)
    return len(blocks) / ids.size


def _number_blocks(images: th.Tensor, fold: int) -> tuple[np.ndarray, np.ndarray, tuple[int, int]]:
    """The distinct blocks ``(n_blocks, fold * fold * C)``, each place's block ``(B, n_places)``, and the places' grid."""
    pixels = images.permute(0, 2, 3, 1).numpy()
    batch, height, width, channels = pixels.shape

    # Compare the blocks in the widest words that their rows divide into.
    pixel_bytes = channels * pixels.itemsize
    word_bytes = math.gcd(8, fold * pixel_bytes, width * pixel_bytes)
    words = pixels.reshape(batch, -1).view(f"u{word_bytes}")
    block = (fold, fold * pixel_bytes // word_bytes)
    origins, offsets, grid = _window_places((height, width * pixel_bytes // word_bytes), block, block)
    blocks, ids = number_windows(words, origins, offsets)
    return blocks.view(pixels.dtype), ids, grid


def find_patches(images: th.Tensor, chain: Sequence[Convolution]) -> Patches:
    """Find the distinct patches that each convolution will see. They do not depend on the weights.

    :param images: ``(B, C, height, width)`` in ``channels_last``. Bytes are scaled to [0, 1].
    :param chain: the convolutions.
    :return: the patches, for :func:`convolve_patches`.
    """
    blocks, ids, grid = _number_blocks(images, chain[0].stride)
    table = packing.padded(blocks)
    if blocks.dtype == np.uint8:
        table /= 255

    # Each layer's distinct windows are the next layer's distinct pixels.
    taps = []
    n_pixels = len(table)
    distinct_work = 0
    dense_work = 0
    for layer, layer_fold in zip(chain, _folds(chain), strict=True):
        side = layer.weight.shape[-1] // layer_fold
        stride = layer.stride // layer_fold
        origins, offsets, grid = _window_places(grid, (side, side), (stride, stride))
        windows, ids = number_windows(ids, origins, offsets)
        taps.append(Taps(*number_taps(windows, n_pixels)))
        n_pixels = len(windows)
        distinct_work += layer.weight.numel() // len(offsets) * int(taps[-1].counts.sum())
        dense_work += layer.weight.numel() * ids.size
    return Patches(table, taps, ids.reshape(len(images), *grid), distinct_work / dense_work)


def convolve_patches(images: th.Tensor, chain: Sequence[Convolution], patches: Patches) -> th.Tensor:
    """Apply the convolutions. The result is differentiable in their weights and biases, but not in the images.

    :param images: ``(B, C, height, width)``.
    :param chain: the convolutions.
    :param patches: what :func:`find_patches` returned for both.
    :return: the last layer's activations, ``(B, filters, height, width)``.
    """
    parameters = [tensor for layer in chain for tensor in (layer.weight, layer.bias)]
    if th.is_grad_enabled():
        return _PatchConvolutions.apply(images, chain, patches, *parameters).permute(0, 3, 1, 2)
    return _spread(_activations(chain, patches)[-1], chain, patches).permute(0, 3, 1, 2)


class _PatchConvolutions(th.autograd.Function):
    """The chain as an autograd operation, with the output ``(B, height, width, filters)``."""

    @staticmethod
    def forward(
        ctx: Any, images: th.Tensor, chain: Sequence[Convolution], patches: Patches, *parameters: th.Tensor
    ) -> th.Tensor:
        ctx.save_for_backward(images, *parameters)  # so that torch notices a change in place
        ctx.chain = chain
        ctx.patches = patches
        ctx.tables = _activations(chain, patches)
        return _spread(ctx.tables[-1], chain, patches)

    @staticmethod
    def backward(ctx: Any, upstream: th.Tensor) -> tuple[th.Tensor | None, ...]:
        images, *parameters = ctx.saved_tensors
        if is_eager(upstream) and not th.is_grad_enabled():
            return None, None, None, *_gradients(ctx.chain, ctx.patches, ctx.tables, upstream)

        # Gradients that are to be differentiated or batched come from torch's own convolutions.
        with th.enable_grad():
            outputs = images / 255 if images.dtype == th.uint8 else images
            for layer in ctx.chain:
                outputs = functional.conv2d(outputs, layer.weight, layer.bias, layer.stride)
                outputs = functional.leaky_relu(outputs, layer.slope)
            outputs = outputs.permute(0, 2, 3, 1)
        trainable = [parameter for parameter in parameters if parameter.requires_grad]
        gradients = iter(th.autograd.grad(outputs, trainable, upstream, create_graph=th.is_grad_enabled()))
        return None, None, None, *(next(gradients) if parameter.requires_grad else None for parameter in parameters)


def _activations(chain: Sequence[Convolution], patches: Patches) -> list[np.ndarray]:
    """The forward pass: the table of distinct input blocks, and then each layer's table of distinct activations."""
    tables = [patches.table]
    for layer, fold, taps in zip(chain, _folds(chain), patches.taps, strict=True):
        weights = packing.pack(layer.weight.detach().numpy(), fold)
        bias = layer.bias.detach().numpy()
        tables.append(products.forward(tables[-1], *taps, weights, bias, layer.slope))
    return tables


def _spread(table: np.ndarray, chain: Sequence[Convolution], patches: Patches) -> th.Tensor:
    """Put the last table's rows in their places: ``(B, height, width, filters)``."""
    rows = table[:, : len(chain[-1].bias)]
    return th.from_numpy(rows.take(patches.ids, axis=0))


def _gradients(
    chain: Sequence[Convolution], patches: Patches, tables: list[np.ndarray], upstream: th.Tensor
) -> list[th.Tensor]:
    """The backward pass: the gradients of each layer's weight and bias, in that order."""
    # A row of the last table gets the sum of the gradients of all places where it appears.
    grad_table = products.zeros(*tables[-1].shape, tables[-1])
    by_place = np.ascontiguousarray(upstream.numpy()).reshape(patches.ids.size, -1)
    if by_place.shape[1] < grad_table.shape[1]:
        by_place = packing.padded(by_place)
    products.scatter_add(by_place, patches.ids.ravel(), grad_table)

    gradients: list[np.ndarray] = []
    for index, fold in reversed(list(enumerate(_folds(chain)))):
        weight = chain[index].weight.detach().numpy()
        transposed = packing.pack(weight, fold, transposed=True) if index else NO_WEIGHTS  # the images need no gradient
        grad_table, grad_taps, grad_bias = products.backward(
            tables[index], *patches.taps[index], transposed, chain[index].slope, tables[index + 1], grad_table
        )
        gradients[:0] = [packing.unpack(grad_taps, weight.shape, fold), grad_bias[: len(weight)]]
    return [th.from_numpy(gradient) for gradient in gradients]


def _folds(chain: Sequence[Convolution]) -> list[int]:
    """For each layer, the side of the blocks that count as one pixel."""
    return [chain[0].stride] + [1] * (len(chain) - 1)


@cache
def _window_places(
    grid: tuple[int, int], window: tuple[int, int], stride: tuple[int, int]
) -> tuple[np.ndarray, tuple[np.uint32, ...], tuple[int, int]]:
    """The ``origins`` and ``offsets`` of ``number_windows`` in a flat grid, and the shape that the windows make."""
    places = np.arange(math.prod(grid), dtype=np.uint32).reshape(grid)
    origins = places[: grid[0] - window[0] + 1 : stride[0], : grid[1] - window[1] + 1 : stride[1]]
    offsets = tuple(places[: window[0], : window[1]].flat)
    return origins.ravel(), offsets, (origins.shape[0], origins.shape[1])
