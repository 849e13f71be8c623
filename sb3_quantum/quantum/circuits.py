"""The circuits and observables that the policies are built from."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector, library
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Pauli, PauliList, SparseObservable, SparsePauliOp
from qiskit.quantum_info.operators.base_operator import BaseOperator

from sb3_quantum import checks

Observable: TypeAlias = SparsePauliOp | Pauli | str
Observables: TypeAlias = Sequence[Observable] | Observable

ROTATION_GATES = {"x": library.RXGate, "y": library.RYGate, "z": library.RZGate}
ENTANGLERS = {"cz": library.CZGate, "cx": library.CXGate, "rzz": library.RZZGate}
TOPOLOGIES = ("ring", "line", "full")
MAX_QUBITS = 1_000
MAX_GATES = 200_000


class ParametrizedCircuit(NamedTuple):
    """A circuit with its parameters, in the order of the inputs and of the weights.

    That order can differ from the one of ``circuit.parameters``, which are sorted by name.
    """

    circuit: QuantumCircuit
    input_params: list[Parameter]
    weight_params: list[Parameter]


def layered_circuit(
    n_qubits: int,
    n_layers: int,
    *,
    entangle: bool = True,
    entangler: str = "cz",
    topology: str = "ring",
    rotation_axes: str = "xyz",
    encoding_axis: str = "x",
) -> ParametrizedCircuit:
    """Build the circuit of Freinberger's thesis (TU Wien, 2024), or a variant of it.

    Each layer is Rx Ry Rz by three weights on every qubit, a ring of CZ, and Rx by one input on every qubit.
    One more round of weights closes the circuit. Names may be in any letter case.

    :param n_qubits: the circuit's width, at most 1,000.
    :param n_layers: the number of layers, each of which encodes ``n_qubits`` inputs.
    :param entangle: ``False`` leaves out the entangling gates, as a control.
    :param entangler: ``"cz"``, ``"cx"``, or ``"rzz"``, which takes a weight for each pair.
    :param topology: the pairs that are entangled. ``"line"`` is (0, 1), (1, 2) and so on, ``"ring"`` adds (n - 1, 0),
        and ``"full"`` is every pair. The first qubit of a pair is the control.
    :param rotation_axes: the axes of each qubit's trainable rotations, in the order in which they act.
    :param encoding_axis: the axis of the rotations by the inputs.
    :return: the circuit, its ``n_qubits * n_layers`` inputs in the order (layer, qubit), and its weights in the order
        of their gates: (layer, qubit, axis), with any RZZ's after their layer's rotations.
    :raises ValueError: for an unknown name, a size that is out of range, or a circuit of more than 200,000 gates.
    """
    n_qubits = checks.integer("n_qubits", n_qubits)
    n_layers = checks.integer("n_layers", n_layers)
    entangler = checks.choice("entangler", entangler, ENTANGLERS)
    topology = checks.choice("topology", topology, TOPOLOGIES)
    encoding = ROTATION_GATES[checks.choice("encoding_axis", encoding_axis, ROTATION_GATES)]
    rotations = [ROTATION_GATES[axis] for axis in _axes("rotation_axes", rotation_axes)]
    if n_qubits > MAX_QUBITS:
        raise ValueError(f"n_qubits must be at most {MAX_QUBITS:,}, not {n_qubits:,}")

    pairs = _pairs(n_qubits, topology, directed=entangler == "cx") if entangle else []
    n_rotations = len(rotations) * n_qubits * (n_layers + 1)
    n_gates = n_rotations + (len(pairs) + n_qubits) * n_layers
    if n_gates > MAX_GATES:
        raise ValueError(f"n_qubits={n_qubits} and n_layers={n_layers} make {n_gates:,} gates; the limit is {MAX_GATES:,}")

    inputs = list(ParameterVector("x", n_qubits * n_layers))
    n_entangler_weights = len(pairs) * n_layers if entangler == "rzz" else 0
    weights = list(ParameterVector("w", n_rotations + n_entangler_weights))
    unused_weights = iter(weights)
    circuit = QuantumCircuit(n_qubits)
    for layer in range(n_layers + 1):
        for qubit in range(n_qubits):
            for rotation in rotations:
                circuit.append(rotation(next(unused_weights)), [qubit])
        if layer == n_layers:  # the last round has only the trainable rotations
            break
        for pair in pairs:
            angles = [next(unused_weights)] if entangler == "rzz" else []
            circuit.append(ENTANGLERS[entangler](*angles), pair)
        for qubit in range(n_qubits):
            circuit.append(encoding(inputs[layer * n_qubits + qubit]), [qubit])
    return ParametrizedCircuit(circuit, inputs, weights)


def _axes(name: str, letters: str) -> str:
    """Return ``letters`` in lower case if they are all axes."""
    if not (isinstance(letters, str) and letters and set(letters.lower()) <= set(ROTATION_GATES)):
        raise ValueError(f"{name} must be made of the letters X, Y and Z, not {letters!r}")
    return letters.lower()


def _pairs(n_qubits: int, topology: str, *, directed: bool) -> list[tuple[int, int]]:
    """List the pairs of qubits that a layer entangles. ``directed`` says that the gate tells its two qubits apart."""
    if topology == "full":
        return list(combinations(range(n_qubits), 2))
    pairs = list(pairwise(range(n_qubits)))
    if topology == "ring" and n_qubits > 2:
        # The thesis closes its ring as (0, n - 1). A gate with a direction keeps to that of the ring.
        pairs.append((n_qubits - 1, 0) if directed else (0, n_qubits - 1))
    return pairs


def single_qubit_paulis(n_qubits: int, letters: str = "Z") -> list[SparsePauliOp]:
    """Build the observables that measure each qubit by itself.

    :param n_qubits: the circuit's width.
    :param letters: the Pauli matrices to measure, such as ``"XYZ"``.
    :return: each letter on each qubit, in the order (letter, qubit), qubit 0 first.
    :raises ValueError: for a letter other than X, Y and Z.
    """
    return [
        SparsePauliOp.from_sparse_list([(letter, [qubit], 1.0)], n_qubits)
        for letter in _axes("measure", letters).upper()
        for qubit in range(n_qubits)
    ]


def pauli_sums(observables: Observables | None, circuit: QuantumCircuit) -> list[SparsePauliOp]:
    """Check a user's observables, and convert them to one type.

    :param observables: one or more real Pauli sums. ``None`` means Z on each qubit.
    :param circuit: the circuit that they measure. If it is transpiled, the default observables, and any as narrow as the
        original circuit, follow its layout.
    :return: the observables, simplified and as wide as the circuit.
    :raises ValueError: if there is none, or one is not a real Pauli sum on the circuit's qubits.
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


def restricted_to(observable: SparsePauliOp, qubits: list[int]) -> SparsePauliOp:
    """Keep only ``qubits`` of an observable, which must be the identity on all others."""
    paulis = observable.paulis
    return SparsePauliOp(PauliList.from_symplectic(paulis.z[:, qubits], paulis.x[:, qubits]), observable.coeffs)


def check_parameters(circuit: QuantumCircuit, inputs: Sequence[Parameter], weights: Sequence[Parameter]) -> None:
    """Require every parameter of a circuit to be listed exactly once, as an input or as a weight.

    :param circuit: the circuit.
    :param inputs: the parameters that take the inputs.
    :param weights: the parameters that are trained.
    :raises ValueError: if a parameter is unlisted, is listed twice, or is not in the circuit.
    """
    counts = Counter([*inputs, *weights])
    listed = set(counts)
    present = set(circuit.parameters)
    faults = {
        "are unlisted: add them to input_params or weight_params, or bind them": present - listed,
        "are listed but are not in the circuit": listed - present,
        "are listed more than once": {parameter for parameter, count in counts.items() if count > 1},
    }
    for fault, parameters in faults.items():
        if parameters:
            names = sorted(map(str, parameters))
            shown = names if len(names) <= 8 else [*names[:8], "..."]
            raise ValueError(f"The parameters {', '.join(shown)} {fault}")
