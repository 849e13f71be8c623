"""The state in which a circuit with amplitude encoding starts."""

from collections.abc import Sequence

import numpy as np
import torch as th
from qiskit.circuit import Parameter

from sb3_quantum.quantum.compile.angles import Angles
from sb3_quantum.quantum.compile.decompose import Amplitudes
from sb3_quantum.quantum.constants import Constant


class InitialState:
    """Maps inputs and weights to real unit vectors ``(B, 2^n)``. Qubits that no encoding covers are in state 0."""

    def __init__(
        self, encodings: Sequence[Amplitudes], n_qubits: int, inputs: Sequence[Parameter], weights: Sequence[Parameter]
    ) -> None:
        indices = np.arange(1 << n_qubits)
        covered_bits = sum(1 << qubit for encoding in encodings for qubit in encoding.qubits)
        self._others_are_zero = Constant(((indices & ~covered_bits) == 0).astype(float))

        # The state is a product. For each encoding: its values, and which of them each amplitude has as a factor.
        self._factors = []
        for qubits, values in encodings:
            own_index = sum(((indices >> qubit) & 1) << bit for bit, qubit in enumerate(qubits))
            self._factors.append((Angles(values, inputs, weights), Constant(np.asarray(own_index))))

    def __call__(self, inputs: th.Tensor, weights: th.Tensor) -> th.Tensor:
        state = self._others_are_zero.like(inputs)
        for values_of, own_index in self._factors:
            values = values_of(inputs, weights)  # (B, 2^(the encoding's qubits))
            values = values / values.detach().abs().amax(1, keepdim=True)  # so that the squares neither overflow nor vanish
            normalized = values / values.square().sum(1, keepdim=True).sqrt()
            state = state * normalized.index_select(1, own_index.like(inputs))
        return state
