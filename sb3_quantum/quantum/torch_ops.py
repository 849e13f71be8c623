"""The statevector simulator in plain torch operations, for any device.

Method: all blocks' 2x2 matrices are built at once, then applied one by one. Autograd gives the gradients.
Cost: a few operations per block and per Pauli term. Memory for the gradients: blocks * B * 2^n complex numbers.
"""

import numpy as np
import torch as th

from sb3_quantum.quantum.angles import Angles, DeviceCopies
from sb3_quantum.quantum.lowering import Program

GENERATORS = -1j * np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


class TorchSimulator:
    """Maps columns ``(B, n_columns)`` and weights to expectation values ``(B, n_outputs)``."""

    def __init__(self, program: Program, angles: Angles) -> None:
        self.program, self.angles, self._copies = program, angles, DeviceCopies()
        first, end = program.blocks[:, 2:3], program.blocks[:, 3:4]
        slots = first + np.arange((end - first).max(initial=1))
        self._runs = np.where(slots < end, slots, len(program.axis))  # short runs are padded with a rotation by 0
        self._generators = GENERATORS[np.append(program.axis, 0)]
        self._signs: dict[tuple[int, int], np.ndarray] = {}

    def __call__(self, columns: th.Tensor, weights: th.Tensor) -> th.Tensor:
        program, batch, size = self.program, len(columns), 1 << self.program.n_qubits
        half = th.nn.functional.pad(self.angles(columns, weights) / 2, (0, 1))[..., None, None]
        gates = half.cos() * th.eye(2, device=half.device) + half.sin() * self._copies(self._generators, half)
        matrices, *later = gates[:, self._copies(self._runs, half)].unbind(2)
        for gate in later:
            matrices = (gate.unsqueeze(-1) * matrices.unsqueeze(-3)).sum(-2)

        indices = th.arange(size, device=half.device)
        state = (indices == 0).to(gates.dtype).expand(batch, size)
        for (qubit, mask, _, _), matrix in zip(program.blocks.tolist(), matrices.unbind(1), strict=True):
            if mask:
                state = state * self._sign(mask, 1 << qubit, half)
            pairs = state.reshape(batch, size >> (qubit + 1), 1, 2, 1 << qubit)
            state = (matrix[:, None, :, :, None] * pairs).sum(3).reshape(batch, size)

        outputs = [columns.new_zeros(batch)] * program.n_outputs
        for (output, x_mask, z_mask, imaginary), factor in zip(program.terms.tolist(), program.coefficients, strict=True):
            products = state.conj() * (state[:, indices ^ x_mask] if x_mask else state)
            value = ((-products.imag if imaginary else products.real) * self._sign(z_mask, 0, half)).sum(1)
            outputs[output] = outputs[output] + float(factor) * value
        return th.stack(outputs, dim=1)

    def _sign(self, mask: int, control: int, like: th.Tensor) -> th.Tensor:
        """-1 at the indices that have all bits of ``control`` and an odd number of those of ``mask``, else 1."""
        if (mask, control) not in self._signs:
            indices = np.arange(1 << self.program.n_qubits)
            flipped = (np.bitwise_count(indices & mask) % 2 == 1) & (indices & control == control)
            self._signs[mask, control] = np.where(flipped, -1, 1).astype(np.int8)
        return self._copies(self._signs[mask, control], like)
