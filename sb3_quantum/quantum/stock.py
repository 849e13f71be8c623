"""Read a network of qiskit-machine-learning as the arguments of a ``QuantumLayer``."""

from collections.abc import Sequence
from typing import TypedDict

from qiskit import QuantumCircuit
from qiskit.circuit import Barrier, Measure, Parameter
from qiskit.primitives import BaseEstimatorV2, StatevectorEstimator, StatevectorSampler
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN

from sb3_quantum.quantum.backends.runner import shots_for_precision
from sb3_quantum.quantum.circuits import Observables
from sb3_quantum.quantum.qnn import CompiledQNN
from sb3_quantum.quantum.readout import Interpret


class CircuitArguments(TypedDict, total=False):
    """The arguments of ``QuantumLayer`` that say what is computed."""

    circuit: QuantumCircuit
    input_params: Sequence[Parameter] | None
    weight_params: Sequence[Parameter] | None
    observables: Observables
    probabilities: bool | list[int]
    interpret: Interpret | None
    output_shape: tuple[int, ...]


class BackendArguments(TypedDict, total=False):
    """The arguments of ``QuantumLayer`` that say what runs the circuit."""

    backend: BaseEstimatorV2
    shots: int | None


def circuit_arguments(qnn: EstimatorQNN | SamplerQNN) -> CircuitArguments:
    """Read a network's circuit and what it measures.

    :raises ValueError: for another kind of network, or a circuit with a measurement before its end.
    """
    if isinstance(qnn, CompiledQNN) or not isinstance(qnn, EstimatorQNN | SamplerQNN):
        raise ValueError(f"from_qnn takes an EstimatorQNN or a SamplerQNN, not {type(qnn).__name__}")
    arguments = CircuitArguments(circuit=qnn.circuit, input_params=qnn.input_params, weight_params=qnn.weight_params)
    if isinstance(qnn, EstimatorQNN):
        return arguments | {"observables": qnn.observables}
    arguments["output_shape"] = qnn.output_shape
    if not qnn.circuit.clbits:
        return arguments | {"probabilities": True, "interpret": qnn.interpret}

    # The circuit says what it measures, and the network reads the classical bits as a number.
    circuit, qubit_of_bit = _without_final_measurements(qnn.circuit)
    qubits = sorted(set(qubit_of_bit.values()))
    interpret_bits = qnn.interpret or int

    def interpret(outcome: int) -> int | tuple[int, ...]:
        classical_bits = 0
        for bit, qubit in qubit_of_bit.items():
            value = (outcome >> qubits.index(qubit)) & 1
            classical_bits |= value << bit
        return interpret_bits(classical_bits)

    return arguments | {"circuit": circuit, "probabilities": qubits, "interpret": interpret}


def backend_arguments(qnn: EstimatorQNN | SamplerQNN) -> BackendArguments:
    """Read how a network's primitive runs its circuit. A statevector primitive is replaced by the compiled kernels.

    :raises ValueError: for a Sampler whose noise and shots cannot be read.
    """
    primitive = qnn.estimator if isinstance(qnn, EstimatorQNN) else qnn.sampler
    if getattr(primitive, "_exact_mode", False):  # qiskit-machine-learning's own defaults
        return {}
    if isinstance(primitive, StatevectorSampler):
        return {"shots": primitive.default_shots}
    if isinstance(qnn, SamplerQNN):
        raise ValueError(
            f"This SamplerQNN runs on a {type(primitive).__name__}, whose noise and shots cannot be read from it. "
            "Say how to run it: from_qnn(qnn, shots=...), with noise= or backend= as needed, or shots=None for exact values."
        )
    precision = qnn.default_precision
    if precision is None:
        precision = getattr(primitive, "default_precision", 0)
    shots = shots_for_precision(precision)
    if shots is not None:
        shots = max(1, shots)
    return {"shots": shots} if isinstance(primitive, StatevectorEstimator) else {"backend": primitive, "shots": shots}


def _without_final_measurements(circuit: QuantumCircuit) -> tuple[QuantumCircuit, dict[int, int]]:
    """Return the unitary part of a circuit, with no layout, and the qubit that each classical bit is read from."""
    # As in SamplerQNN, a register named "meas" counts alone.
    bits = next((list(register) for register in circuit.cregs if register.name == "meas"), circuit.clbits)
    unitary = QuantumCircuit(circuit.qubits, circuit.clbits, global_phase=circuit.global_phase)
    qubit_of_bit = {}
    measured = set()
    for instruction in circuit.data:
        if isinstance(instruction.operation, Measure):
            measured.add(instruction.qubits[0])
            if instruction.clbits[0] in bits:
                qubit_of_bit[bits.index(instruction.clbits[0])] = circuit.find_bit(instruction.qubits[0]).index
        elif not isinstance(instruction.operation, Barrier):
            if measured.intersection(instruction.qubits):
                raise ValueError(f"The circuit has a {instruction.name!r} after a measurement; only final ones are supported")
            unitary.append(instruction)
    if not qubit_of_bit:
        raise ValueError("The SamplerQNN's circuit has classical bits, but measures nothing into them")
    return unitary, qubit_of_bit
