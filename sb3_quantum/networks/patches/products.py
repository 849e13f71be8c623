"""Kernels for one convolution on a table of distinct pixels, forward and backward.

Method: a window's output is the sum over its taps of (the tap's pixel) @ (the tap's weights). Each tap multiplies
only the distinct pixels that it meets. All tables are float32, with their columns padded to a multiple of ``SPAN``.
Cost: pairs of a tap and a distinct pixel, times input channels, times filters; twice that backward.

The matrix product is our own, because the products are small, and because BLAS libraries choose their instructions
and their threads by the machine's settings.
"""

import numpy as np

from sb3_quantum.jit import kernel
from sb3_quantum.simd import SPAN, aligned_matrix, load_span, splat_span, store_span

TILE = 4  # rows of a product that are summed together in registers
CHUNK = 32  # pixels that are gathered at a time, so that they stay in the first-level cache


@kernel
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray, add: bool) -> None:
    """``out = left @ right``, or ``+=``. ``left`` has a multiple of ``TILE`` rows, and may be too wide."""
    zero = splat_span(out, 0.0)
    for column in range(0, right.shape[1], SPAN):
        for row in range(0, len(left), TILE):
            sum0 = load_span(out, row, column) if add else zero
            sum1 = load_span(out, row + 1, column) if add else zero
            sum2 = load_span(out, row + 2, column) if add else zero
            sum3 = load_span(out, row + 3, column) if add else zero
            for inner in range(len(right)):
                span = load_span(right, inner, column)
                sum0 = sum0 + splat_span(out, left[row, inner]) * span
                sum1 = sum1 + splat_span(out, left[row + 1, inner]) * span
                sum2 = sum2 + splat_span(out, left[row + 2, inner]) * span
                sum3 = sum3 + splat_span(out, left[row + 3, inner]) * span
            store_span(out, row, column, sum0)
            store_span(out, row + 1, column, sum1)
            store_span(out, row + 2, column, sum2)
            store_span(out, row + 3, column, sum3)


@kernel
def gather(table: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """``out[i] = table[rows[i]]``."""
    for index, row in enumerate(rows):
        for column in range(0, table.shape[1], SPAN):
            store_span(out, index, column, load_span(table, row, column))


@kernel
def _gather_add(table: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """``out[i] += table[rows[i]]``."""
    for index, row in enumerate(rows):
        for column in range(0, table.shape[1], SPAN):
            store_span(out, index, column, load_span(out, index, column) + load_span(table, row, column))


@kernel
def scatter_add(values: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """``out[rows[i]] += values[i]``."""
    for index, row in enumerate(rows):
        for column in range(0, out.shape[1], SPAN):
            store_span(out, row, column, load_span(out, row, column) + load_span(values, index, column))


@kernel
def zeros(rows: int, columns: int, like: np.ndarray) -> np.ndarray:
    """A matrix of zeros that starts on a cache line, with the dtype of ``like``."""
    matrix = aligned_matrix(rows, columns, like)
    matrix.reshape(-1)[:] = 0
    return matrix


@kernel
def _whole_tiles(rows: int) -> int:
    """Round up to a multiple of ``TILE``."""
    return (rows + TILE - 1) // TILE * TILE


@kernel
def forward(
    table: np.ndarray,
    pixels: np.ndarray,
    counts: np.ndarray,
    positions: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    slope: float,
) -> np.ndarray:
    """The activations ``(n_windows, filters)`` of the distinct windows.

    :param table: the layer's distinct input pixels, ``(n_pixels, channels)``.
    :param pixels: with ``counts`` and ``positions``, as ``number_taps`` returns them.
    :param weights: ``(n_taps, channels, filters)``.
    :param bias: ``(filters,)``, without padding.
    :param slope: the leaky ReLU's; 0 for a plain ReLU.
    """
    n_windows = positions.shape[1]
    n_filters = weights.shape[2]
    out = zeros(n_windows, n_filters, table)
    for window in range(n_windows):
        for column in range(len(bias)):
            out[window, column] = bias[column]

    # For each tap, multiply its distinct pixels by its weights, and add each window's product to that window.
    chunk = zeros(CHUNK, table.shape[1], table)
    products = aligned_matrix(_whole_tiles(counts.max()), n_filters, table)
    for tap in range(len(weights)):
        for start in range(0, counts[tap], CHUNK):
            rows = pixels[tap, start : min(start + CHUNK, counts[tap])]
            gather(table, rows, chunk)
            _multiply(chunk[: _whole_tiles(len(rows))], weights[tap], products[start:], False)
        _gather_add(products, positions[tap], out)

    # The leaky ReLU.
    values = out.reshape(-1)
    for index in range(len(values)):
        values[index] *= np.float32(slope) if values[index] < 0 else np.float32(1)
    return out


@kernel
def backward(
    table: np.ndarray,
    pixels: np.ndarray,
    counts: np.ndarray,
    positions: np.ndarray,
    transposed_weights: np.ndarray,
    slope: float,
    out: np.ndarray,
    grad_out: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients of ``table``, of the weights and of the bias. The other arguments are those of :func:`forward`.

    :param transposed_weights: ``(n_taps, filters, channels)``; empty if the gradient of ``table`` is not needed.
    :param out: what :func:`forward` returned.
    :param grad_out: its gradient, which is overwritten.
    """
    n_channels = table.shape[1]
    n_filters = out.shape[1]

    # Back through the activation, whose output has the sign of its input.
    grad_bias = np.zeros(n_filters, np.float32)
    for window in range(len(out)):
        for column in range(n_filters):
            grad_out[window, column] *= np.float32(1) if out[window, column] > 0 else np.float32(slope)
            grad_bias[column] += grad_out[window, column]

    grad_table = zeros(len(table) if len(transposed_weights) else 0, n_channels, table)
    grad_weights = zeros(len(counts) * n_channels, n_filters, table).reshape(-1, n_channels, n_filters)
    grad_products = aligned_matrix(_whole_tiles(counts.max()), n_filters, table)
    chunk = aligned_matrix(CHUNK, n_channels, table)
    for tap in range(len(counts)):
        # A distinct pixel's product gets the gradients of all windows that have it under this tap.
        grad_products[: _whole_tiles(counts[tap])].reshape(-1)[:] = 0
        scatter_add(grad_out, positions[tap], grad_products)
        for start in range(0, counts[tap], CHUNK):
            rows = pixels[tap, start : min(start + CHUNK, counts[tap])]
            gather(table, rows, chunk)
            _multiply(chunk.T, grad_products[start : start + len(rows)], grad_weights[tap], True)
            if len(transposed_weights):
                _multiply(grad_products[start : start + _whole_tiles(len(rows))], transposed_weights[tap], chunk, False)
                scatter_add(chunk, rows, grad_table)
    return grad_table, grad_weights, grad_bias
