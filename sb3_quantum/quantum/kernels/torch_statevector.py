"""The statevector simulator in plain torch operations, for any device.

Method: that of the CPU's kernels, on the same Program. All blocks' 2x2 matrices are built at once, then applied one by one.
Cost: about 10 operations per block forward, and 50 backward. Memory: about ten states for each sample, whatever the depth.
"""

import numpy as np
import torch as th

from sb3_quantum.quantum.compile.angles import AffineMap
from sb3_quantum.quantum.compile.programs import END_ROTATION, FIRST_ROTATION, PHASE_MASK, X_MASK, Z_MASK, Program
from sb3_quantum.quantum.constants import Constant

PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


class TorchKernels:
    """A program's values and gradients."""

    name = "torch"

    def __init__(self, program: Program) -> None:
        self._program = program
        self._angles = AffineMap(program.source, program.scale, program.offset)
        # A table of each block's rotations. Short runs are padded with a further rotation, by 0.
        first = program.blocks[:, [FIRST_ROTATION]]
        end = program.blocks[:, [END_ROTATION]]
        slots = first + np.arange((end - first).max(initial=1))
        runs = np.where(slots < end, slots, len(program.axis))
        self._runs = Constant(runs)
        self._unpadded = Constant(np.flatnonzero(slots < end))
        self._generators = Constant(PAULIS[np.append(program.axis, 0)[runs]])  # (blocks, run, 2, 2)
        self._paulis = Constant(PAULIS)
        indices = np.arange(1 << program.n_qubits)
        self._indices = Constant(indices)
        self._signs = Constant(1.0 - 2 * (np.bitwise_count(indices) % 2))

    def values(self, columns: th.Tensor, weights: th.Tensor) -> th.Tensor:
        state = self._evolve(columns, _fuse(self._gates(columns, weights)))
        if not len(self._program.terms):
            return state.real.square() + state.imag.square()
        out = columns.new_zeros(len(columns), self._program.n_outputs)
        for term in range(len(self._program.terms)):
            output, image = self._apply_term(term, state)
            out[:, output] += (state.conj() * image).real.sum(1)
        return out

    def gradients(self, columns: th.Tensor, weights: th.Tensor, upstream: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        program = self._program
        gates = self._gates(columns, weights)
        matrices = _fuse(gates)
        state = self._evolve(columns, matrices)
        adjoint = th.zeros_like(state) if len(program.terms) else upstream * state
        for term in range(len(program.terms)):
            output, image = self._apply_term(term, state)
            adjoint += upstream[:, output, None] * image

        # For each block, Im <adjoint| P |state> for P = X, Y, Z: the gradient of an imagined rotation after it.
        after_blocks = columns.new_zeros(*matrices.shape[:2], 3)
        for block in reversed(range(len(program.blocks))):
            flipped, z_sign = self._x_and_z(block, state)
            across = adjoint.conj() * flipped
            parts = [across.imag, -z_sign * across.real, z_sign * (adjoint.conj() * state).imag]
            after_blocks[:, block] = th.stack([part.sum(1) for part in parts], dim=1)
            inverse = matrices[:, block].mH
            state = _combine(inverse, state, flipped, z_sign)
            adjoint = _combine(inverse, adjoint, *self._x_and_z(block, adjoint))

        # As a matrix, that vector is carried back through the run. Its part along a gate's axis is that gate's gradient.
        carried = (after_blocks[..., None, None] * self._paulis.like(columns)).sum(2)
        by_gate = columns.new_zeros(gates.shape[:3])
        for position in reversed(range(gates.shape[2])):
            by_gate[..., position] = (carried * self._generators.like(columns)[:, position].mT).real.sum((2, 3)) / 2
            carried = _product(_product(gates[:, :, position].mH, carried), gates[:, :, position])
        by_rotation = by_gate.flatten(1).index_select(1, self._unpadded.like(columns))
        grad_columns, grad_weights = self._angles.gradients(columns, weights, by_rotation)
        if program.n_amplitudes:
            grad_columns[:, -program.n_amplitudes :] = 2 * adjoint.real
        return grad_columns, grad_weights

    def _gates(self, columns: th.Tensor, weights: th.Tensor) -> th.Tensor:
        """Every rotation's matrix, ``(B, blocks, run, 2, 2)``."""
        halves = th.nn.functional.pad(self._angles(columns, weights) / 2, (0, 1))[:, self._runs.like(columns), None, None]
        identity = th.eye(2, device=columns.device)
        return halves.cos() * identity - 1j * halves.sin() * self._generators.like(columns)

    def _evolve(self, columns: th.Tensor, matrices: th.Tensor) -> th.Tensor:
        if self._program.n_amplitudes:
            state = columns[:, -self._program.n_amplitudes :].to(matrices.dtype)
        else:
            state = (self._indices.like(columns) == 0).to(matrices.dtype).repeat(len(columns), 1)
        for block in range(matrices.shape[1]):
            state = _combine(matrices[:, block], state, *self._x_and_z(block, state))
        return state

    def _x_and_z(self, block: int, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """A block's X times the state, and the diagonal of its Z."""
        x_mask, z_mask, phase_mask = self._program.blocks[block, [X_MASK, Z_MASK, PHASE_MASK]].tolist()
        return self._sign(phase_mask, state) * self._flip(x_mask, state), self._sign(z_mask, state)

    def _apply_term(self, term: int, state: th.Tensor) -> tuple[int, th.Tensor]:
        """The output that a term belongs to, and the term times the state."""
        x_mask, imaginary, z_mask, output = self._program.terms[term].tolist()
        factor = float(self._program.coefficients[term]) * (1j if imaginary else 1)
        return output, factor * self._sign(z_mask, state) * self._flip(x_mask, state)

    def _flip(self, mask: int, state: th.Tensor) -> th.Tensor:
        return state.index_select(1, self._indices.like(state.real) ^ mask) if mask else state

    def _sign(self, mask: int, state: th.Tensor) -> th.Tensor:
        return self._signs.like(state.real).index_select(0, self._indices.like(state.real) & mask)


def _product(left: th.Tensor, right: th.Tensor) -> th.Tensor:
    """Of 2x2 matrices. ``@`` would round to TF32 where that is switched on."""
    return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2)


def _fuse(gates: th.Tensor) -> th.Tensor:
    """Each block's matrix, ``(B, blocks, 2, 2)``."""
    matrices, *later = gates.unbind(2)
    for gate in later:
        matrices = _product(gate, matrices)
    return matrices


def _combine(matrix: th.Tensor, state: th.Tensor, flipped: th.Tensor, z_sign: th.Tensor) -> th.Tensor:
    """Apply a matrix ``(B, 2, 2)``: its first row where Z is 1, and its second where Z is -1."""
    first_row = z_sign > 0
    own = th.where(first_row, matrix[:, 0, :1], matrix[:, 1, 1:])
    other = th.where(first_row, matrix[:, 0, 1:], matrix[:, 1, :1])
    return own * state + other * flipped
