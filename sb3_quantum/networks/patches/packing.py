"""Lay out weights and pixels as the kernels in ``products`` read them, and take the gradients back."""

from functools import cache

import numpy as np

from sb3_quantum.jit import kernel
from sb3_quantum.networks.patches.products import zeros
from sb3_quantum.simd import SPAN

FLOAT32 = np.zeros(0, np.float32)  # tells `zeros` the precision
FILTERS_AT_ONCE = 8  # more would push each other's rows out of the first-level cache


def padded(array: np.ndarray) -> np.ndarray:
    """A float32 copy of a matrix that starts on a cache line, with columns of zeros up to a multiple of ``SPAN``."""
    rows, columns = array.shape
    matrix = zeros(rows, _whole_spans(columns), FLOAT32)
    matrix[:, :columns] = array
    return matrix


def pack(weight: np.ndarray, fold: int, *, transposed: bool = False) -> np.ndarray:
    """From torch's ``(filters, channels, side, side)`` to ``(n_taps, inputs, filters)``, padded along the last axis.

    :param weight: a convolution's weight.
    :param fold: the side of the blocks that count as one pixel, whose ``inputs`` are in the order (row, column, channel).
    :param transposed: give ``(n_taps, filters, inputs)``.
    """
    filters, channels, side, _ = weight.shape
    n_taps = (side // fold) ** 2
    inputs = fold * fold * channels
    if transposed:
        rows = filters
        columns = _whole_spans(inputs)
        input_step = 1
        filter_step = columns
    else:
        rows = inputs
        columns = _whole_spans(filters)
        input_step = columns
        filter_step = 1

    packed = zeros(n_taps * rows, columns, FLOAT32)
    places = _places(weight.shape, fold, rows * columns, input_step)
    _copy(weight.reshape(filters, -1), packed.reshape(-1), *places, filter_step, False)
    return packed.reshape(n_taps, rows, columns)


def unpack(packed: np.ndarray, shape: tuple[int, ...], fold: int) -> np.ndarray:
    """The inverse of :func:`pack`: from ``(n_taps, inputs, filters)``, with any padding, to torch's ``shape``."""
    weight = np.empty(shape, np.float32)
    _, rows, columns = packed.shape
    places = _places(shape, fold, rows * columns, columns)
    _copy(weight.reshape(len(weight), -1), packed.reshape(-1), *places, 1, True)
    return weight


def _whole_spans(length: int) -> int:
    """Round up to a multiple of ``SPAN``."""
    return (length + SPAN - 1) // SPAN * SPAN


@cache
def _places(shape: tuple[int, ...], fold: int, tap_step: int, input_step: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each number of the first filter lies in torch's layout, and in a flat packed array with these strides."""
    _, channels, side, _ = shape
    channel, row, column = np.indices(shape[1:])
    tap = row // fold * (side // fold) + column // fold
    position = (row % fold * fold + column % fold) * channels + channel
    places = (tap * tap_step + position * input_step).ravel()
    order = places.argsort()  # the packed array is then walked from front to back
    return order.astype(np.uint32), places[order].astype(np.uint32)


@kernel
def _copy(
    weight: np.ndarray, packed: np.ndarray, columns: np.ndarray, places: np.ndarray, filter_step: int, back: bool
) -> None:
    """Copy ``weight`` ``(filters, n)`` to its places in ``packed``, or ``back``. NumPy takes twice as long."""
    for first in range(0, len(weight), FILTERS_AT_ONCE):
        for column, first_place in zip(columns, places):  # noqa: B905  Numba's zip has no `strict`
            for offset in range(min(FILTERS_AT_ONCE, len(weight) - first)):
                row = np.uint64(first + offset)  # unsigned, so that Numba does not look for negative indices
                place = first_place + row * np.uint64(filter_step)
                if back:
                    weight[row, column] = packed[place]
                else:
                    packed[place] = weight[row, column]
