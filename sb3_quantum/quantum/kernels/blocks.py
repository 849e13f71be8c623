"""Apply a block of a ``Program`` to a state, and undo it while reading its gradients.

A block is one 2x2 matrix. It mixes each amplitude a, at index ``i``, with its partner b, at index ``i ^ x_mask``.
"""

import numpy as np

from sb3_quantum.jit import kernel
from sb3_quantum.quantum.compile import programs  # as a module, so that the kernels' cache follows its constants
from sb3_quantum.quantum.kernels.lanes import Packed, load_partners, load_row, sign, split_mask, store_partners, store_row
from sb3_quantum.quantum.kernels.rotations import component_along, full_angle, rotate
from sb3_quantum.simd import load, splat, store

PARTIAL_SUM = 128  # sums have two levels, or float32 drifts on wide circuits


@kernel
def reached_rows(blocks: np.ndarray, block: int, lane_qubits: int) -> int:
    """The number of rows, from the first, that can differ from 0 after a block."""
    return 1 << max(blocks[block, programs.N_REACHED] - lane_qubits, 0)


@kernel
def _quaternion(trig: np.ndarray, axes: np.ndarray, first: int, end: int) -> tuple[Packed, Packed, Packed, Packed]:
    """Fuse a run of rotations into the matrix ``w - i (x X + y Y + z Z)``."""
    w = splat(trig, 1.0)
    x = y = z = splat(trig, 0.0)
    for gate in range(first, end):
        # Multiply from the left by the quaternion of this rotation, c - i s P.
        c = load(trig, 2 * gate)
        s = load(trig, 2 * gate + 1)
        if axes[gate] == 0:
            w, x, y, z = c * w - s * x, c * x + s * w, c * y - s * z, c * z + s * y
        elif axes[gate] == 1:
            w, x, y, z = c * w - s * y, c * x + s * z, c * y + s * w, c * z - s * x
        else:
            w, x, y, z = c * w - s * z, c * x - s * y, c * y + s * x, c * z + s * w
    return w, x, y, z


@kernel
def _multiply(
    w: Packed, x: Packed, y: Packed, z: Packed, ar: Packed, ai: Packed, br: Packed, bi: Packed
) -> tuple[Packed, Packed, Packed, Packed]:
    """Apply ``w - i (x X + y Y + z Z)`` to the amplitudes (a, b)."""
    return (
        w * ar + z * ai - y * br + x * bi,
        w * ai - z * ar - y * bi - x * br,
        y * ar + x * ai + w * br - z * bi,
        y * ai - x * ar + w * bi + z * br,
    )


@kernel
def _pairing(row_mask: int, n_rows: int) -> tuple[int, int]:
    """The number of pairs (row, row ^ row_mask), and the bit that is 0 in the first row of each.

    With a mask of 0 the partners lie within a row. Each row is then its own pair, which counts its amplitudes twice.
    """
    bit = row_mask
    while bit & (bit - 1):  # keep the highest, so that the first rows are contiguous
        bit &= bit - 1
    n_pairs = n_rows // 2 if bit else n_rows
    return n_pairs, bit


@kernel
def apply_block(
    state: np.ndarray, blocks: np.ndarray, block: int, axes: np.ndarray, trig: np.ndarray, signs: np.ndarray, lane_qubits: int
) -> None:
    """Apply block number ``block`` to ``state`` in place. ``blocks`` and ``axes`` are the program's tables."""
    x_mask = split_mask(blocks[block, programs.X_MASK], lane_qubits)
    z_mask = split_mask(blocks[block, programs.Z_MASK], lane_qubits)
    phase_mask = split_mask(blocks[block, programs.PHASE_MASK], lane_qubits)
    w, x, y, z = _quaternion(trig, axes, blocks[block, programs.FIRST_ROTATION], blocks[block, programs.END_ROTATION])
    n_pairs, bit = _pairing(x_mask[0], reached_rows(blocks, block, lane_qubits))
    for pair in range(n_pairs):
        row = pair + (pair & -bit)  # the pair's number, with a 0 inserted at `bit`
        x_sign = sign(signs, phase_mask, row)
        z_sign = sign(signs, z_mask, row)
        ar, ai = load_row(state, row)
        br, bi = load_partners(state, row, x_mask)
        ar, ai, br, bi = _multiply(w, x * x_sign, y * (x_sign * z_sign), z * z_sign, ar, ai, br, bi)
        store_row(state, row, ar, ai)
        store_partners(state, row, x_mask, br, bi)


@kernel
def undo_block(
    state: np.ndarray,
    adjoint: np.ndarray,
    blocks: np.ndarray,
    block: int,
    axes: np.ndarray,
    trig: np.ndarray,
    signs: np.ndarray,
    lane_qubits: int,
    angle_gradients: np.ndarray,
) -> None:
    """Apply a block's inverse to ``state`` and ``adjoint``, and write its rotations' gradients to ``angle_gradients``."""
    x_mask = split_mask(blocks[block, programs.X_MASK], lane_qubits)
    z_mask = split_mask(blocks[block, programs.Z_MASK], lane_qubits)
    phase_mask = split_mask(blocks[block, programs.PHASE_MASK], lane_qubits)
    first = blocks[block, programs.FIRST_ROTATION]
    end = blocks[block, programs.END_ROTATION]
    w, x, y, z = _quaternion(trig, axes, first, end)
    n_pairs, bit = _pairing(x_mask[0], reached_rows(blocks, block, lane_qubits))

    # Im <adjoint| P |state> for P = X, Y, Z: the gradient of an imagined rotation about that axis, after the block.
    tx = ty = tz = splat(state, 0.0)
    for start in range(0, n_pairs, PARTIAL_SUM):
        part_x = part_y = part_z = splat(state, 0.0)
        for pair in range(start, min(start + PARTIAL_SUM, n_pairs)):
            row = pair + (pair & -bit)
            x_sign = sign(signs, phase_mask, row)
            z_sign = sign(signs, z_mask, row)
            y_sign = x_sign * z_sign
            # The pair is (a, b) in the state, and (c, d) in the adjoint.
            ar, ai = load_row(state, row)
            br, bi = load_partners(state, row, x_mask)
            cr, ci = load_row(adjoint, row)
            dr, di = load_partners(adjoint, row, x_mask)
            part_x = part_x + x_sign * (cr * bi - ci * br + dr * ai - di * ar)
            part_y = part_y + y_sign * (dr * ar + di * ai - cr * br - ci * bi)
            part_z = part_z + z_sign * (cr * ai - ci * ar - dr * bi + di * br)
            # The inverse is the conjugate quaternion.
            ar, ai, br, bi = _multiply(w, -x * x_sign, -y * y_sign, -z * z_sign, ar, ai, br, bi)
            cr, ci, dr, di = _multiply(w, -x * x_sign, -y * y_sign, -z * z_sign, cr, ci, dr, di)
            store_row(state, row, ar, ai)
            store_partners(state, row, x_mask, br, bi)
            store_row(adjoint, row, cr, ci)
            store_partners(adjoint, row, x_mask, dr, di)
        tx = tx + part_x
        ty = ty + part_y
        tz = tz + part_z

    # If the partners lie within a row, each pair was counted twice.
    share = splat(state, 1.0 if bit else 0.5)
    tx = share * tx
    ty = share * ty
    tz = share * tz

    # Rotate that vector back through the run. At each gate, its component along the gate's axis is the gate's gradient.
    for gate in range(end - 1, first - 1, -1):
        store(angle_gradients, gate, component_along(axes[gate], tx, ty, tz))
        cos, sin = full_angle(trig, gate)
        tx, ty, tz = rotate(cos, -sin, axes[gate], tx, ty, tz)
