"""The statevector simulator for CPUs, with adjoint gradients (Jones and Gacon, arXiv:2009.02823).

Method: each block or diagonal layer is one pass over the state, whose layout ``lanes`` describes. The backward pass
recomputes the final state, applies the observables weighted by the upstream gradient, and undoes the blocks on both
states, reading three numbers per block on the way.

Cost: (blocks + groups of terms) * 2^n per sample forward, about four times that backward.
Memory: two states for each sample of a tile, per thread, whatever the batch and the depth.
"""

import numpy as np

from sb3_quantum.jit import kernel
from sb3_quantum.quantum.compile.programs import X_MASK, Program, Tables
from sb3_quantum.quantum.kernels import outputs
from sb3_quantum.quantum.kernels.blocks import apply_block, undo_block
from sb3_quantum.quantum.kernels.lanes import Tile, clear, index_of, make_tile, sample_of, sign_table
from sb3_quantum.quantum.kernels.rotations import fill_trig, scatter_gradients, shared_trig
from sb3_quantum.quantum.kernels.walsh import CHUNK, apply_layer, undo_layer
from sb3_quantum.simd import workspace


@kernel
def _evolve(
    state: np.ndarray,
    program: Program,
    columns: np.ndarray,
    tile: Tile,
    trig: np.ndarray,
    signs: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Compute a tile's final state in ``state``."""
    # Start from the amplitudes in the last columns, or else from all qubits in 0.
    clear(state, len(state))
    if program.n_amplitudes:
        first_column = columns.shape[1] - program.n_amplitudes
        for row in range(len(state) // 2):
            for lane in range(tile.used):
                state[2 * row, lane] = columns[sample_of(tile, lane), first_column + index_of(tile, row, lane)]
    else:
        for lane in range(0, tile.used, 1 << tile.lane_qubits):
            state[0, lane] = 1.0

    # Apply the blocks. Neighbours without an x_mask form one diagonal layer.
    fill_trig(trig, program, columns, tile)
    blocks = program.blocks
    axes = program.axis
    first = np.intp(0)  # for a literal 0, Numba would compile the callees a second time
    while first < len(blocks):
        end = first + 1
        if blocks[first, X_MASK]:
            apply_block(state, blocks, first, axes, trig, signs, tile.lane_qubits)
        else:
            while end < len(blocks) and not blocks[end, X_MASK]:
                end += 1
            apply_layer(state, blocks[first:end], trig, signs, tile.lane_qubits, scratch)
        first = end


@kernel
def forward(
    first_tile: int, end_tile: int, tables: Tables, lane_qubits: int, columns: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Compute the outputs of the tiles from ``first_tile`` up to ``end_tile``.

    :param tables: a ``Program``, as a plain tuple.
    :param lane_qubits: how many bits of an amplitude's index lie in the lanes.
    :param columns: ``(B, n_columns)``.
    :param weights: ``(n_weights,)``.
    :param out: zeros ``(B, n_outputs)``, which receive the outputs.
    """
    program = Program(*tables)
    trig = shared_trig(program, columns, weights)
    signs = sign_table(columns)
    state = workspace(2 << (program.n_qubits - lane_qubits), columns)
    scratch = workspace(2 * CHUNK, columns)
    sums = workspace(2 * len(program.terms), columns)
    for number in range(first_tile, end_tile):
        tile = make_tile(number, lane_qubits, len(columns))
        _evolve(state, program, columns, tile, trig, signs, scratch)
        if len(program.terms):
            outputs.add_expectations(out, state, program, tile, signs, scratch, sums)
        else:
            outputs.write_probabilities(out, state, tile)


@kernel
def backward(
    first_tile: int,
    end_tile: int,
    tables: Tables,
    lane_qubits: int,
    columns: np.ndarray,
    weights: np.ndarray,
    upstream: np.ndarray,
    grad_columns: np.ndarray,
    grad_weights: np.ndarray,
) -> None:
    """Compute the gradients of ``sum(upstream * out)``. The first six arguments are those of :func:`forward`.

    :param upstream: the gradient ``(B, n_outputs)`` of the outputs.
    :param grad_columns: zeros ``(B, n_columns)``, which receive the gradient of the columns.
    :param grad_weights: zeros ``(n_tiles, n_weights)``, which receive each tile's gradient of the weights.
    """
    program = Program(*tables)
    blocks = program.blocks
    axes = program.axis
    trig = shared_trig(program, columns, weights)
    signs = sign_table(columns)
    state = workspace(2 << (program.n_qubits - lane_qubits), columns)
    adjoint = workspace(len(state), columns)
    scratch = workspace(2 * CHUNK, columns)
    factors = workspace(len(program.terms), columns)
    angle_gradients = workspace(len(axes), columns)
    for number in range(first_tile, end_tile):
        tile = make_tile(number, lane_qubits, len(columns))
        _evolve(state, program, columns, tile, trig, signs, scratch)

        # The adjoint starts as the observables, weighted by the upstream gradient, times the final state.
        clear(adjoint, len(adjoint))
        if len(program.terms):
            outputs.adjoint_of_expectations(adjoint, state, upstream, program, tile, signs, scratch, factors)
        else:
            outputs.adjoint_of_probabilities(adjoint, state, upstream, tile)

        # Undo the blocks on both states, last first, and read each rotation's gradient on the way.
        end = len(blocks)
        while end > 0:
            first = end - 1
            if blocks[first, X_MASK]:
                undo_block(state, adjoint, blocks, first, axes, trig, signs, lane_qubits, angle_gradients)
            else:
                while first > 0 and not blocks[first - 1, X_MASK]:
                    first -= 1
                undo_layer(state, adjoint, blocks[first:end], trig, signs, lane_qubits, scratch, angle_gradients)
            end = first
        scatter_gradients(angle_gradients, program, tile, grad_columns, grad_weights)

        # The outputs are quadratic in a real initial state, so its gradient is twice the real part of the adjoint.
        first_column = columns.shape[1] - program.n_amplitudes
        for row in range(program.n_amplitudes >> lane_qubits):
            for lane in range(tile.used):
                grad_columns[sample_of(tile, lane), first_column + index_of(tile, row, lane)] = 2 * adjoint[2 * row, lane]
