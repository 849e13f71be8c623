"""Rewrite any unitary Qiskit circuit with a few gates: Rx, Ry, Rz, CZ and CX. Global phases are dropped."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple, TypeAlias

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Barrier, ControlFlowOp, Delay, Gate, Operation, ParameterExpression, Reset, library
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator, SparseObservable, SparsePauliOp
from qiskit.synthesis import OneQubitEulerDecomposer
from qiskit_machine_learning.circuit.library.raw_feature_vector import ParameterizedInitialize

X, Y, Z = range(3)
ROTATIONS = (library.RXGate, library.RYGate, library.RZGate)
AXES = {library.RXGate: X, library.RYGate: Y, library.RZGate: Z, library.PhaseGate: Z}
AMPLITUDES_HAVE_NO_GATES = (
    "Amplitude encoding (raw_feature_vector) has no fixed gates. It runs on the ideal simulator, with or without shots, "
    "but not under noise or on a backend, and cannot be exported."
)


class Rotation(NamedTuple):
    """``exp(-i angle P / 2)`` on one qubit, where ``P`` is the Pauli matrix of ``axis``."""

    qubit: int
    axis: int
    angle: float | ParameterExpression


class CZ(NamedTuple):
    first: int
    second: int


class CX(NamedTuple):
    control: int
    target: int


class Amplitudes(NamedTuple):
    """Amplitude encoding: ``qubits``, which are in state 0, take on the state ``values`` divided by its norm."""

    qubits: Sequence[int]
    values: Sequence[float | ParameterExpression]


ElementaryGate: TypeAlias = Rotation | CZ | CX | Amplitudes


def decompose(circuit: QuantumCircuit) -> Iterator[Rotation | CZ]:
    """Rewrite a circuit in Rx, Ry, Rz and CZ.

    :param circuit: any unitary circuit.
    :return: an iterator over the gates, in the order in which they act.
    :raises ValueError: during the iteration, if the circuit is not unitary or has amplitude encoding.
    """
    return _rotations_and_cz(elementary_gates(circuit))


def decompose_operation(operation: Operation, qubits: Sequence[int]) -> Iterator[Rotation | CZ]:
    """As :func:`decompose`, for one operation on ``qubits``."""
    return _rotations_and_cz(_gates_of(operation, qubits))


def _rotations_and_cz(gates: Iterable[ElementaryGate]) -> Iterator[Rotation | CZ]:
    for gate in gates:
        if isinstance(gate, Amplitudes):
            raise ValueError(AMPLITUDES_HAVE_NO_GATES)
        if isinstance(gate, CX):
            yield Rotation(gate.target, Y, -np.pi / 2)
            yield CZ(*gate)
            yield Rotation(gate.target, Y, np.pi / 2)
        else:
            yield gate


def elementary_gates(circuit: QuantumCircuit, qubits: Sequence[int] | None = None) -> Iterator[ElementaryGate]:
    """Rewrite a circuit in Rx, Ry, Rz, CZ, CX and amplitude encodings.

    :param circuit: any unitary circuit.
    :param qubits: if the circuit is a gate's definition, the qubits of the outer circuit on which that gate acts.
    :return: an iterator over the gates, in the order in which they act.
    :raises ValueError: during the iteration, if the circuit is not unitary.
    """
    position = dict(zip(circuit.qubits, qubits or range(circuit.num_qubits), strict=True))
    for instruction in circuit.data:
        yield from _gates_of(instruction.operation, [position[qubit] for qubit in instruction.qubits])


def _gates_of(operation: Operation, qubits: Sequence[int]) -> Iterator[ElementaryGate]:
    """Yield one operation's elementary gates. Gates are recognized by class, because users may give theirs any name."""
    if isinstance(operation, Barrier | Delay) or not qubits:
        return
    if operation.num_clbits or isinstance(operation, Reset | ControlFlowOp):
        raise ValueError(
            f"The circuit holds a {operation.name!r} instruction. It must be unitary, with no measurements, "
            "resets or control flow: the observables say what is measured."
        )
    if any(isinstance(value, float) and not np.isfinite(value) for value in getattr(operation, "params", ())):
        raise ValueError(f"The circuit has a {operation.name!r} gate whose angle is not finite")
    kind = getattr(operation, "base_class", None)
    if kind in AXES:
        yield Rotation(qubits[0], AXES[kind], operation.params[0])
    elif kind is library.UGate:
        yield from _euler(qubits[0], *operation.params)
    elif kind is library.CZGate and operation.ctrl_state == 1:
        yield CZ(*qubits)
    elif kind is library.CXGate and operation.ctrl_state == 1:
        yield CX(*qubits)
    elif isinstance(operation, ParameterizedInitialize):
        yield Amplitudes(qubits, operation.params)
    elif len(qubits) == 1 and _has_fixed_matrix(operation):
        yield from _euler(qubits[0], *OneQubitEulerDecomposer("U").angles(Operator(operation).data))
    else:
        yield from elementary_gates(_definition(operation), qubits)


def has_parameters(gate: Gate) -> bool:
    """Whether a gate has a free parameter. Qiskit's ``is_parameterized`` says no for every controlled gate."""
    return any(isinstance(value, ParameterExpression) for value in gate.params)


def _has_fixed_matrix(operation: Operation) -> bool:
    return isinstance(operation, Gate) and hasattr(operation, "__array__") and not has_parameters(operation)


def _euler(qubit: int, theta: float, phi: float, lam: float) -> Iterator[Rotation]:
    """Yield ``U(theta, phi, lam)`` as Rz, Ry and Rz, without the rotations by 0."""
    for axis, angle in ((Z, lam), (Y, theta), (Z, phi)):
        if isinstance(angle, ParameterExpression) or angle != 0:
            yield Rotation(qubit, axis, angle)


def _definition(operation: Operation) -> QuantumCircuit:
    """Break an operation into simpler gates: by its own definition, or else by Qiskit's synthesis."""
    if isinstance(operation, ParameterizedInitialize):
        raise ValueError(AMPLITUDES_HAVE_NO_GATES)
    if isinstance(operation, library.PauliEvolutionGate):
        _require_commuting(operation.operator)
    try:
        if (definition := getattr(operation, "definition", None)) is not None:
            return definition
        circuit = QuantumCircuit(operation.num_qubits)
        circuit.append(operation, circuit.qubits)
        circuit = transpile(circuit, basis_gates=["u", "cx"], optimization_level=0, qubits_initially_zero=False)
    except (QiskitError, TypeError) as error:
        raise ValueError(f"Qiskit cannot break the instruction {operation.name!r} into gates: {error}") from error
    if not all(instruction.is_standard_gate() for instruction in circuit.data):
        raise ValueError(f"The instruction {operation.name!r} has no definition in unitary gates")
    return circuit


def _require_commuting(operator: SparsePauliOp | SparseObservable | list[SparsePauliOp]) -> None:
    """Qiskit simulates an evolution gate exactly, but sends a Trotter step to backends. They agree if its terms commute."""
    parts = operator if isinstance(operator, list) else [operator]
    sums = [SparsePauliOp.from_sparse_observable(op) if isinstance(op, SparseObservable) else op for op in parts]
    paulis = [pauli for op in sums for pauli in op.paulis]
    if not all(first.commutes(second) for first, second in combinations(paulis, 2)):
        raise ValueError(
            "A PauliEvolutionGate whose terms do not commute has no exact form in gates. "
            "Call circuit.decompose() first to accept its product formula."
        )


def as_instructions(circuit: QuantumCircuit, keep: Callable[[Gate], bool]) -> Iterator[tuple[Gate, list[int]]]:
    """Rewrite a circuit in Qiskit's standard gates, and break each gate down only as far as needed.

    :param circuit: any unitary circuit. Its barriers and delays are dropped.
    :param keep: says whether a standard gate may stay as it is. Rx, Ry and Rz always do.
    :return: an iterator over the gates, each with the indices of its qubits.
    :raises ValueError: during the iteration, if an operation cannot be broken into gates.
    """
    for instruction in circuit.data:
        operation = instruction.operation
        qubits = [circuit.find_bit(qubit).index for qubit in instruction.qubits]
        if not qubits or isinstance(operation, Barrier | Delay):
            continue
        if instruction.is_standard_gate() and keep(operation):
            yield operation, qubits
        elif getattr(operation, "base_class", None) in (*AXES, library.UGate):
            for rotation in decompose_operation(operation, qubits):
                assert isinstance(rotation, Rotation)
                yield ROTATIONS[rotation.axis](rotation.angle), qubits
        else:
            for gate, inner in as_instructions(_definition(operation), keep):
                yield gate, [qubits[index] for index in inner]
