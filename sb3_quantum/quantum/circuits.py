"""The circuits and observables that the policies are built from."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Pauli, SparseObservable, SparsePauliOp
from qiskit.quantum_info.operators.base_operator import BaseOperator

from sb3_quantum import checks

Observable: TypeAlias = SparsePauliOp | Pauli | str
Observables: TypeAlias = Sequence[Observable] | Observable


class ParametrizedCircuit(NamedTuple):
    """A circuit with its parameters in the order that counts (``circuit.parameters`` sorts them by name)."""

    circuit: QuantumCircuit
    input_params: list[Parameter]
    weight_params: list[Parameter]


def layered_circuit(n_qubits: int, n_layers: int, *, entangle: bool = True) -> ParametrizedCircuit:
    """Build the circuit of Freinberger's thesis (TU Wien, 2024).

    Each layer is Rx Ry Rz by three weights on every qubit, a ring of CZ, and Rx by one input on every qubit.
    One more round of weights closes the circuit.

    :param entangle: ``False`` leaves out the CZ gates, as a control.
    :return: the circuit, its ``n_qubits * n_layers`` inputs in the order (layer, qubit), and its
        ``3 * n_qubits * (n_layers + 1)`` weights in the order (layer, qubit, axis).
    """
    n_qubits, n_layers = checks.whole("n_qubits", n_qubits), checks.whole("n_layers", n_layers)
    inputs = list(ParameterVector("x", n_qubits * n_layers))
    weights = list(ParameterVector("w", 3 * n_qubits * (n_layers + 1)))
    ring = [(qubit, qubit + 1) for qubit in range(n_qubits - 1)] + ([(0, n_qubits - 1)] if n_qubits > 2 else [])
    circuit, unused_weights = QuantumCircuit(n_qubits), iter(weights)
    for layer in range(n_layers + 1):
        for qubit in range(n_qubits):
            for rotate in (circuit.rx, circuit.ry, circuit.rz):
                rotate(next(unused_weights), qubit)
        if layer < n_layers:
            for pair in ring if entangle else []:
                circuit.cz(*pair)
            for qubit in range(n_qubits):
                circuit.rx(inputs[layer * n_qubits + qubit], qubit)
    return ParametrizedCircuit(circuit, inputs, weights)


def single_qubit_paulis(n_qubits: int, letters: str = "Z") -> list[SparsePauliOp]:
    """Each of ``letters`` on each qubit, in the order (letter, qubit), qubit 0 first."""
    if not (isinstance(letters, str) and letters and set(letters.upper()) <= set("XYZ")):
        raise ValueError(f"measure must be made of the letters X, Y and Z, not {letters!r}")
    return [
        SparsePauliOp.from_sparse_list([(letter, [qubit], 1.0)], n_qubits)
        for letter in letters.upper()
        for qubit in range(n_qubits)
    ]


def pauli_sums(observables: Observables | None, circuit: QuantumCircuit) -> list[SparsePauliOp]:
    """Check that ``observables`` are real Pauli sums on the qubits of ``circuit``, and return them as such.

    On a transpiled circuit the default observables, and any as narrow as the original circuit, follow its layout.
    """
    layout = circuit.layout
    n_virtual = len(layout.final_index_layout()) if layout else circuit.num_qubits
    if observables is None:
        return [op.apply_layout(layout) for op in single_qubit_paulis(n_virtual)]
    if isinstance(observables, str | BaseOperator | SparseObservable):
        observables = [observables]
    sums = []
    for index, observable in enumerate(observables):
        try:
            convert = SparsePauliOp.from_sparse_observable if isinstance(observable, SparseObservable) else SparsePauliOp
            op = convert(observable).simplify(atol=0)
            coefficients = op.coeffs.astype(complex)
        except (QiskitError, TypeError) as error:
            raise ValueError(f"Observable {index} is not a Pauli sum with numbers as coefficients: {error}") from error
        if op.num_qubits == n_virtual < circuit.num_qubits:
            op = op.apply_layout(layout)
        if op.num_qubits != circuit.num_qubits:
            raise ValueError(f"Observable {index} acts on {op.num_qubits} qubits, but the circuit has {circuit.num_qubits}")
        if not np.isfinite(coefficients).all() or np.abs(coefficients.imag).max() > 1e-10:
            raise ValueError(f"Observable {index} is not Hermitian: its coefficients must be finite and real")
        sums.append(SparsePauliOp(op.paulis, coefficients.real))
    if not sums:
        raise ValueError("observables is empty: give at least one, or None for Z on each qubit")
    return sums


def check_parameters(circuit: QuantumCircuit, inputs: Sequence[Parameter], weights: Sequence[Parameter]) -> None:
    """Require every parameter of ``circuit`` to be listed exactly once, and nothing else."""
    listed, present = [*inputs, *weights], set(circuit.parameters)
    faults = {
        "are unlisted: add them to input_params or weight_params, or bind them": present - set(listed),
        "are listed but are not in the circuit": set(listed) - present,
        "are listed more than once": {p for p in listed if listed.count(p) > 1} if len(set(listed)) < len(listed) else set(),
    }
    for fault, parameters in faults.items():
        if parameters:
            names = sorted(map(str, parameters))
            raise ValueError(f"The parameters {', '.join(names[:8])}{', ...' if names[8:] else ''} {fault}")
