"""Lower a circuit and its observables to the tables that every statevector kernel runs."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch as th
from qiskit.circuit import ParameterExpression
from qiskit.quantum_info import SparsePauliOp

from sb3_quantum import checks
from sb3_quantum.quantum.circuits import ParametrizedCircuit
from sb3_quantum.quantum.compile.amplitudes import InitialState
from sb3_quantum.quantum.compile.angles import Angles
from sb3_quantum.quantum.compile.decompose import ROTATIONS, Amplitudes, ElementaryGate, Rotation, Z, elementary_gates
from sb3_quantum.quantum.compile.frame import Frame, PauliString
from sb3_quantum.quantum.compile.programs import Program

MIN_IN_DIAGONAL_LAYER = 4  # a layer costs as much as three blocks, however many rotations it has


class Block(NamedTuple):
    """A run of rotations, and what its qubit's X and Z do to the stored state."""

    x: PauliString
    z: PauliString
    rotations: list[Rotation]


class LoweredCircuit:
    """The part of a :class:`Program` that does not depend on what is measured. Qubits that no gate touches are left out.

    :param parametrized: the circuit and its parameters.
    :param basis_change: further rotations after the circuit, which bring a measurement basis to Z.
    :param measured: qubits to keep even if no gate touches them.
    :raises ValueError: if the circuit is not unitary, or its state does not fit in memory.
    """

    def __init__(
        self, parametrized: ParametrizedCircuit, basis_change: Sequence[Rotation] = (), measured: Sequence[int] = ()
    ) -> None:
        circuit, input_params, weight_params = parametrized
        gates = [*elementary_gates(circuit), *basis_change]
        touched = {qubit for gate in gates for qubit in _qubits_of(gate)}
        qubits = sorted(touched | set(measured)) or [0]
        self.n_qubits = len(qubits)
        n_bytes = 16 << self.n_qubits  # a state and its adjoint, in complex64
        checks.require_memory(f"The state of {self.n_qubits} qubits", n_bytes, "Use fewer qubits, or a backend.")

        self.frame = Frame(qubits)
        self.blocks = _Scheduler(self.frame).blocks_of(gates)
        angles = [rotation.angle for block in self.blocks for rotation in block.rotations]
        self.angles = Angles(angles, input_params, weight_params)

        # Renumber the qubits of each amplitude encoding, as the untouched ones are left out.
        encodings = [
            Amplitudes([qubits.index(qubit) for qubit in encoding.qubits], encoding.values) for encoding in _encodings(gates)
        ]
        self.initial_state = InitialState(encodings, self.n_qubits, input_params, weight_params) if encodings else None

    def columns(self, inputs: th.Tensor, weights: th.Tensor) -> th.Tensor:
        """Compute the columns that this circuit's programs take: those of ``Angles``, and then any initial state."""
        columns = self.angles.columns(inputs, weights)
        if self.initial_state is None:
            return columns
        return th.cat([columns, self.initial_state(inputs, weights)], dim=1)

    def expectations(self, observables: Sequence[SparsePauliOp]) -> Program:
        """Build the program that gives the expectation values of real Pauli sums."""
        terms = []
        for output, observable in enumerate(observables):
            for pauli, coefficient in zip(observable.paulis, observable.coeffs.real, strict=True):
                image = self.frame.image(pauli)
                if image is None:
                    continue
                # The phase 1j**power splits into a factor of 1j and a sign.
                is_negative, is_imaginary = divmod(image.power, 2)
                row = (image.x_mask, is_imaginary, image.z_mask, output)
                terms.append((row, -coefficient if is_negative else coefficient))
        if not terms:  # a program without terms would give probabilities
            terms.append(((0, 0, 0, 0), 0.0))
        rows, coefficients = zip(*sorted(terms), strict=True)
        return self._program(len(observables), rows, coefficients)

    def probabilities(self, qubits: Sequence[int]) -> tuple[Program, np.ndarray]:
        """Build the program that gives the probability of each amplitude of the stored state.

        :param qubits: the measured qubits, of which the first is an outcome's lowest bit.
        :return: the program, and the indices that sort its outputs by outcome. Each outcome has equally many amplitudes.
        """
        indices = np.arange(1 << self.n_qubits)
        outcomes = np.zeros_like(indices)
        for bit, qubit in enumerate(qubits):
            # In the frame, a qubit's value is the parity of some bits of the index.
            value = np.bitwise_count(indices & self.frame.z[qubit].z_mask).astype(np.int64) & 1
            outcomes |= value << bit
        return self._program(len(indices), [], []), np.argsort(outcomes, kind="stable")

    def _program(self, n_outputs: int, terms: Sequence[tuple[int, ...]], coefficients: Sequence[float]) -> Program:
        n_amplitudes = 0 if self.initial_state is None else 1 << self.n_qubits
        n_reached = 0 if self.initial_state is None else self.n_qubits
        rows: list[tuple[int, ...]] = []
        axes: list[int] = []
        signs: list[float] = []
        for x, z, rotations in self.blocks:
            n_reached = max(n_reached, x.x_mask.bit_length())
            first = len(axes)
            rows.append((x.x_mask, z.z_mask, x.z_mask, first, first + len(rotations), n_reached))
            axes += [rotation.axis for rotation in rotations]
            # A minus sign on X, and so on Y, goes into the angles.
            signs += [-1.0 if x.power and rotation.axis != Z else 1.0 for rotation in rotations]

        # An initial state takes further columns, which moves the weights' positions up.
        source = self.angles.source
        is_weight = source >= self.angles.n_columns
        return Program(
            n_qubits=self.n_qubits,
            n_outputs=n_outputs,
            n_amplitudes=n_amplitudes,
            blocks=np.array(rows, np.int64).reshape(-1, 6),
            terms=np.array(terms, np.int64).reshape(-1, 4),
            coefficients=np.array(coefficients, float),
            axis=np.array(axes, np.int64),
            source=np.where(is_weight, source + n_amplitudes, source),
            scale=self.angles.scale * signs,
            offset=self.angles.offset * signs,
        )


class _Scheduler:
    """Fuses each qubit's rotations into a block, and holds diagonal blocks back so that they gather into layers."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.runs: dict[int, list[Rotation]] = {qubit: [] for qubit in frame.x}  # since each qubit's last CX or CZ
        self.diagonal: list[Block] = []  # those that are held back
        self.blocks: list[Block] = []

    def blocks_of(self, gates: Iterable[ElementaryGate]) -> list[Block]:
        """Return the blocks in the order in which they are applied. Every CX and CZ goes into the frame."""
        for gate in gates:
            if isinstance(gate, Rotation):
                self.runs[gate.qubit].append(gate)
            elif not isinstance(gate, Amplitudes):
                for qubit in gate:
                    self._end_run(qubit)
                self.frame.absorb(gate)
        for qubit in self.runs:
            self._end_run(qubit)
        self._release_diagonal()
        return self.blocks

    def _end_run(self, qubit: int) -> None:
        block = Block(self.frame.x[qubit], self.frame.z[qubit], self.runs[qubit])
        self.runs[qubit] = []
        if _does_nothing(block.rotations):
            return
        if all(rotation.axis == Z for rotation in block.rotations):
            self.diagonal.append(block)
            return
        # The block may go before the diagonal ones only if it commutes with them all.
        if any((block.x.x_mask & waiting.z.z_mask).bit_count() % 2 for waiting in self.diagonal):
            self._release_diagonal()
        self.blocks.append(block)

    def _release_diagonal(self) -> None:
        if len(self.diagonal) < MIN_IN_DIAGONAL_LAYER:
            self.blocks += self.diagonal
        else:
            # The blocks of a diagonal layer have one rotation each, and the kernels know them by an x_mask of 0.
            self.blocks += [Block(PauliString(), z, [rotation]) for _, z, run in self.diagonal for rotation in run]
        self.diagonal = []


def _does_nothing(run: Sequence[Rotation]) -> bool:
    """Whether a run is empty, or fixed gates that cancel, as the Hadamard gates between two RXX gates do."""
    if any(isinstance(rotation.angle, ParameterExpression) for rotation in run):
        return False
    matrix = np.eye(2)
    for rotation in run:
        matrix = ROTATIONS[rotation.axis](rotation.angle).to_matrix() @ matrix
    return bool(np.abs(matrix - matrix[0, 0] * np.eye(2)).max() < 1e-14)


def _qubits_of(gate: ElementaryGate) -> Sequence[int]:
    if isinstance(gate, Rotation):
        return [gate.qubit]
    return gate.qubits if isinstance(gate, Amplitudes) else gate


def _encodings(gates: Sequence[ElementaryGate]) -> list[Amplitudes]:
    """Return the amplitude encodings. They must come first on their qubits, because later they would be resets."""
    encodings = []
    touched: set[int] = set()
    for gate in gates:
        if isinstance(gate, Amplitudes):
            if touched.intersection(gate.qubits):
                raise ValueError("Amplitude encoding (raw_feature_vector) must come before every other gate on its qubits")
            encodings.append(gate)
        touched.update(_qubits_of(gate))
    return encodings
