"""How a state lies in SIMD lanes.

The lowest ``lane_qubits`` bits of a lane's number are the lowest bits of an amplitude's index, and its other bits choose
the sample. The rest of the index is the *row*. So a *tile* is 16 samples side by side, or one sample with 16 amplitudes
in each row, or something between. A state has the real parts of row ``r`` at ``2r``, and the imaginary parts at ``2r + 1``.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, type_callable
from scipy.linalg import hadamard

from sb3_quantum.jit import kernel
from sb3_quantum.simd import LANES, Arguments, Intrinsic, Lanes, load, parity, splat, store, workspace

Packed: TypeAlias = Any  # one number in each lane; it exists only inside kernels
LANE_BITS = LANES.bit_length() - 1
SIGNS = np.vstack([hadamard(LANES), -hadamard(LANES)]).astype(np.float32)


class Tile(NamedTuple):
    """The samples that run together: lane ``l`` belongs to sample ``first + (l >> lane_qubits)``."""

    number: int
    first: int
    lane_qubits: int
    used: int  # lanes that hold a sample. The others' outputs are dropped, and their gradients are 0


@kernel
def make_tile(number: int, lane_qubits: int, batch: int) -> Tile:
    """Describe tile ``number`` of a batch of ``batch`` samples. Only the last tile can have unused lanes."""
    used = min(LANES, (batch << lane_qubits) - number * LANES)
    return Tile(number, number * (LANES >> lane_qubits), lane_qubits, used)


@kernel
def sample_of(tile: Tile, lane: int) -> np.uintp:
    """The index in the batch of a lane's sample."""
    return np.uintp(tile.first + (lane >> tile.lane_qubits))  # Numba would test a signed index for being negative


@kernel
def index_of(tile: Tile, row: int, lane: int) -> int:
    """The index of the amplitude in a row and a lane."""
    return (row << tile.lane_qubits) | (lane & ((1 << tile.lane_qubits) - 1))


@type_callable(operator.neg)
def _type_negation(_context: Context) -> Callable[[types.Type], Lanes | None]:
    return lambda value: value if isinstance(value, Lanes) else None


@lower_builtin(operator.neg, Lanes)
def _lower_negation(_context: BaseContext, builder: ir.IRBuilder, _signature: Signature, args: Arguments) -> ir.Value:
    return builder.fneg(args[0])


def _flipped(builder: ir.IRBuilder, value: ir.Value, mask: int) -> ir.Value:
    """Emit the shuffle that moves lane ``l`` to lane ``l ^ mask``."""
    order = ir.Constant(ir.VectorType(ir.IntType(32), LANES), [lane ^ mask for lane in range(LANES)])
    return builder.shuffle_vector(value, value, order)


@intrinsic
def _flip_lanes(_typing: Context, real: Lanes, imaginary: Lanes, mask: types.Integer) -> Intrinsic:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Arguments) -> ir.Value:
        # LLVM's portable shuffle takes only constants, so each mask gets a branch of its own.
        *values, chosen = args
        start = builder.block
        end = builder.append_basic_block("flipped")
        switch = builder.switch(chosen, end)
        with builder.goto_block(end):
            results = [builder.phi(value.type) for value in values]
        # A mask of 0 goes straight to the end, with the values as they are.
        for value, result in zip(values, results, strict=True):
            result.add_incoming(value, start)
        for case in range(1, LANES):
            branch = builder.append_basic_block("flip")
            switch.add_case(chosen.type(case), branch)
            builder.position_at_end(branch)
            for value, result in zip(values, results, strict=True):
                result.add_incoming(_flipped(builder, value, case), branch)
            builder.branch(end)
        builder.position_at_end(end)
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(real, 2)(real, imaginary, types.intp), generate


@intrinsic
def _sum_lanes(_typing: Context, value: Lanes) -> Intrinsic:
    def generate(_context: BaseContext, builder: ir.IRBuilder, _signature: Signature, args: Arguments) -> ir.Value:
        # A butterfly: after one round for each bit of a lane's number, every lane holds the sum.
        total = args[0]
        for bit in range(LANE_BITS):
            total = builder.fadd(total, _flipped(builder, total, 1 << bit))
        return builder.extract_element(total, ir.IntType(32)(0))

    return value.dtype(value), generate


# The names for kernels, which call the intrinsics with values in place of types.
sum_lanes: Any = _sum_lanes  # sum_lanes(value) is one number
flip_lanes: Any = _flip_lanes  # flip_lanes(real, imaginary, mask) moves lane l of both to lane l ^ mask


@kernel
def load_row(state: np.ndarray, row: int) -> tuple[Packed, Packed]:
    """The real and imaginary parts of a row."""
    return load(state, 2 * row), load(state, 2 * row + 1)


@kernel
def store_row(state: np.ndarray, row: int, real: Packed, imaginary: Packed) -> None:
    store(state, 2 * row, real)
    store(state, 2 * row + 1, imaginary)


@kernel
def load_partners(state: np.ndarray, row: int, mask: tuple[int, int]) -> tuple[Packed, Packed]:
    """For each amplitude ``i`` of a row, amplitude ``i ^ mask``. The mask comes from :func:`split_mask`."""
    row_mask, lane_mask = mask
    real, imaginary = load_row(state, row ^ row_mask)
    return flip_lanes(real, imaginary, lane_mask)


@kernel
def store_partners(state: np.ndarray, row: int, mask: tuple[int, int], real: Packed, imaginary: Packed) -> None:
    """Write the amplitudes that :func:`load_partners` reads."""
    row_mask, lane_mask = mask
    real, imaginary = flip_lanes(real, imaginary, lane_mask)
    store_row(state, row ^ row_mask, real, imaginary)


@kernel
def clear(table: np.ndarray, n_rows: int) -> None:
    """Set the first ``n_rows`` rows to 0."""
    for row in range(n_rows):
        store(table, row, splat(table, 0.0))


@kernel
def split_mask(mask: int, lane_qubits: int) -> tuple[int, int]:
    """A mask of an amplitude's index, as its part in the row and its part in the lane."""
    return mask >> lane_qubits, mask & ((1 << lane_qubits) - 1)


@kernel
def sign_table(like: np.ndarray) -> np.ndarray:
    """The table that :func:`sign` reads: ``(-1)**popcount(lane & mask)`` in row ``mask``, and then the negatives."""
    signs = workspace(2 * LANES, like)
    for mask in range(2 * LANES):
        for lane in range(LANES):
            signs[mask, lane] = SIGNS[mask, lane]
    return signs


@kernel
def sign(signs: np.ndarray, mask: tuple[int, int], row: int) -> Packed:
    """``(-1)**popcount(index & mask)`` for the amplitudes of a row. The mask comes from :func:`split_mask`."""
    row_mask, lane_mask = mask
    return load(signs, LANES * parity(row & row_mask) + lane_mask)
