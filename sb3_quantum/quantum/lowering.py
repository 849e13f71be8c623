"""Lower a circuit and its observables to the tables that every statevector kernel runs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp

from sb3_quantum.quantum.angles import Angles
from sb3_quantum.quantum.decompose import CZ, Rotation, decompose


class Program(NamedTuple):
    """A circuit as a list of *blocks*, each one pass over the state, and its observables as Pauli terms.

    A block acts on one qubit: CZ with each qubit in a mask, then a run of rotations, fused into one 2x2 matrix.
    Qubit ``q`` is bit ``q`` of an amplitude's index. A term ``P`` acts as
    ``(P psi)[i] = coefficient * (1j if imaginary else 1) * (-1)**popcount(i & z_mask) * psi[i ^ x_mask]``.
    """

    n_qubits: int
    n_outputs: int
    blocks: np.ndarray  # (n_blocks, 4): qubit, CZ mask, first rotation, last rotation + 1
    axis: np.ndarray  # (n_rotations,): 0, 1, 2 for X, Y, Z
    source: np.ndarray  # (n_rotations,), with scale and offset: see Angles
    scale: np.ndarray
    offset: np.ndarray
    terms: np.ndarray  # (n_terms, 4): output, x_mask, z_mask, imaginary
    coefficients: np.ndarray  # (n_terms,)


def lower(
    circuit: QuantumCircuit, inputs: Sequence[Parameter], weights: Sequence[Parameter], observables: Sequence[SparsePauliOp]
) -> tuple[Program, Angles]:
    """Fuse the gates of ``circuit`` into blocks. A CZ waits for the next block on either of its qubits."""
    n_qubits = circuit.num_qubits
    blocks: list[tuple[int, int, int, int]] = []
    rotations: list[Rotation] = []
    runs: list[list[Rotation]] = [[] for _ in range(n_qubits)]
    waiting = [0] * n_qubits

    def emit(qubit: int) -> None:
        blocks.append((qubit, waiting[qubit], len(rotations), len(rotations) + len(runs[qubit])))
        rotations.extend(runs[qubit])
        runs[qubit], waiting[qubit] = [], 0
        for other in range(n_qubits):
            waiting[other] &= ~(1 << qubit)

    for gate in decompose(circuit):
        if isinstance(gate, CZ):
            for qubit in gate:
                if runs[qubit]:
                    emit(qubit)
            waiting[gate.first] ^= 1 << gate.second
            waiting[gate.second] ^= 1 << gate.first
        else:
            runs[gate.qubit].append(gate)
    for qubit in range(n_qubits):
        if runs[qubit] or waiting[qubit]:
            emit(qubit)

    terms, coefficients = [], []
    bits = 1 << np.arange(n_qubits)
    for output, observable in enumerate(observables):
        for pauli, coefficient in zip(observable.paulis, observable.coeffs.real, strict=True):
            n_y = int(np.sum(pauli.x & pauli.z))
            terms.append((output, bits @ pauli.x, bits @ pauli.z, n_y % 2))
            coefficients.append(coefficient * (1, -1, -1, 1)[n_y % 4])  # each Y brings a factor of -1j

    angles = Angles([rotation.angle for rotation in rotations], inputs, weights)
    program = Program(
        n_qubits,
        len(observables),
        np.array(blocks, dtype=np.int64).reshape(-1, 4),
        np.array([rotation.axis for rotation in rotations], dtype=np.int64),
        angles.source,
        angles.scale,
        angles.offset,
        np.array(terms, dtype=np.int64),
        np.array(coefficients),
    )
    return program, angles
