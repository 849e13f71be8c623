"""Many products of Z matrices in one pass over the state, by the Walsh-Hadamard transform.

Method: the state is taken in chunks of ``CHUNK`` rows. The transform of a chunk holds its sum under every pattern of signs
that a mask can make, so each mask then costs one look-up a chunk. In the other direction, one entry for each mask becomes
the sum (or, for phases, the product) of all their patterns.
"""

import numpy as np

from sb3_quantum.jit import kernel
from sb3_quantum.quantum.compile.programs import FIRST_ROTATION, Z_MASK
from sb3_quantum.quantum.kernels.blocks import reached_rows
from sb3_quantum.quantum.kernels.lanes import Packed, load_row, sign, split_mask, store_row
from sb3_quantum.simd import load, splat, store

CHUNK = 64


@kernel
def walsh_transform(table: np.ndarray, n_rows: int) -> None:
    """Replace row ``r`` by the sum over ``s`` of ``(-1)**popcount(r & s)`` times row ``s``."""
    bit = 1
    while bit < n_rows:
        for pair in range(n_rows // 2):
            row = pair + (pair & -bit)  # the pair's number, with a 0 inserted at `bit`
            a = load(table, row)
            b = load(table, row + bit)
            store(table, row, a + b)
            store(table, row + bit, a - b)
        bit *= 2


@kernel
def locate_mask(signs: np.ndarray, z_mask: int, lane_qubits: int, start: int, n_rows: int) -> tuple[int, Packed]:
    """Find a mask in the transform of the chunk of ``n_rows`` rows that begins at row ``start``.

    :return: the mask's row there, and the sign from its other bits: those in the lanes, and those above the chunk.
    """
    mask = split_mask(z_mask, lane_qubits)
    return mask[0] & (n_rows - 1), sign(signs, mask, start)


@kernel
def _complex_product(ar: Packed, ai: Packed, br: Packed, bi: Packed) -> tuple[Packed, Packed]:
    return ar * br - ai * bi, ar * bi + ai * br


@kernel
def _fill_phases(
    phases: np.ndarray, layer: np.ndarray, trig: np.ndarray, signs: np.ndarray, lane_qubits: int, start: int, n_rows: int
) -> None:
    """Write the diagonal of a layer on one chunk to ``phases``."""
    # Multiply each rotation's phase, exp(-i angle / 2), into the row of its mask.
    for row in range(n_rows):
        store_row(phases, row, splat(trig, 1.0), splat(trig, 0.0))
    for block in range(len(layer)):
        gate = layer[block, FIRST_ROTATION]
        row, outer_sign = locate_mask(signs, layer[block, Z_MASK], lane_qubits, start, n_rows)
        re, im = load_row(phases, row)
        re, im = _complex_product(re, im, load(trig, 2 * gate), -outer_sign * load(trig, 2 * gate + 1))
        store_row(phases, row, re, im)

    # This is `walsh_transform` with products in place of sums, and conjugates in place of negatives.
    bit = 1
    while bit < n_rows:
        for pair in range(n_rows // 2):
            row = pair + (pair & -bit)
            ar, ai = load_row(phases, row)
            br, bi = load_row(phases, row + bit)
            re, im = _complex_product(ar, ai, br, bi)
            store_row(phases, row, re, im)
            re, im = _complex_product(ar, ai, br, -bi)
            store_row(phases, row + bit, re, im)
        bit *= 2


@kernel
def _multiply_row(state: np.ndarray, row: int, real: Packed, imaginary: Packed) -> None:
    re, im = load_row(state, row)
    re, im = _complex_product(re, im, real, imaginary)
    store_row(state, row, re, im)


@kernel
def apply_layer(
    state: np.ndarray, layer: np.ndarray, trig: np.ndarray, signs: np.ndarray, lane_qubits: int, scratch: np.ndarray
) -> None:
    """Apply a diagonal layer, given as its rows of ``Program.blocks``. ``scratch`` has ``2 * CHUNK`` rows."""
    all_rows = reached_rows(layer, len(layer) - 1, lane_qubits)
    n_rows = min(CHUNK, all_rows)
    for start in range(0, all_rows, n_rows):
        _fill_phases(scratch, layer, trig, signs, lane_qubits, start, n_rows)
        for row in range(n_rows):
            re, im = load_row(scratch, row)
            _multiply_row(state, start + row, re, im)


@kernel
def undo_layer(
    state: np.ndarray,
    adjoint: np.ndarray,
    layer: np.ndarray,
    trig: np.ndarray,
    signs: np.ndarray,
    lane_qubits: int,
    scratch: np.ndarray,
    angle_gradients: np.ndarray,
) -> None:
    """Apply a diagonal layer's inverse to ``state`` and ``adjoint``, and write its gradients to ``angle_gradients``."""
    all_rows = reached_rows(layer, len(layer) - 1, lane_qubits)
    n_rows = min(CHUNK, all_rows)
    for block in range(len(layer)):
        store(angle_gradients, layer[block, FIRST_ROTATION], splat(trig, 0.0))
    for start in range(0, all_rows, n_rows):
        # Each gradient is a signed sum of Im(conj(adjoint) * state), which the layer's phases do not change.
        for row in range(n_rows):
            ar, ai = load_row(state, start + row)
            cr, ci = load_row(adjoint, start + row)
            store(scratch, row, cr * ai - ci * ar)
        walsh_transform(scratch, n_rows)
        for block in range(len(layer)):
            gate = layer[block, FIRST_ROTATION]
            row, outer_sign = locate_mask(signs, layer[block, Z_MASK], lane_qubits, start, n_rows)
            store(angle_gradients, gate, load(angle_gradients, gate) + outer_sign * load(scratch, row))

        # Multiply both states by the conjugate phases.
        _fill_phases(scratch, layer, trig, signs, lane_qubits, start, n_rows)
        for row in range(n_rows):
            re, im = load_row(scratch, row)
            _multiply_row(state, start + row, re, -im)
            _multiply_row(adjoint, start + row, re, -im)
