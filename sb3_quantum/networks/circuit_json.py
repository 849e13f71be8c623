"""Store a user's circuit and observables as JSON data, and build them again without running any stored code.

A stored circuit has Qiskit's standard gates. ``docs/formats.md`` describes the format.
"""

import hashlib
import json
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NotRequired, TypeAlias, TypedDict

from qiskit import QuantumCircuit
from qiskit.circuit import Barrier, CircuitInstruction, Delay, Operation, Parameter, ParameterExpression
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.circuit.library.raw_feature_vector import ParameterizedInitialize

from sb3_quantum import checks
from sb3_quantum.plain import Options, thaw
from sb3_quantum.quantum.circuits import MAX_GATES, Observables, ParametrizedCircuit, check_parameters
from sb3_quantum.quantum.compile.decompose import as_instructions, decompose
from sb3_quantum.quantum.compile.formulas import angle_formula

# An angle: a number, [i] for parameter i among the inputs and then the weights, or [function name, *formulas].
StoredFormula: TypeAlias = float | Sequence[Any]
Angle: TypeAlias = float | ParameterExpression

# The functions that a formula can name. Those of one argument are methods of ParameterExpression.
METHODS = {"Abs": "abs", "asin": "arcsin", "acos": "arccos", "atan": "arctan"}
METHODS |= {name: name for name in ("sin", "cos", "tan", "exp", "log", "sign", "conjugate")}
FUNCTIONS: dict[str, Callable[..., Angle]] = {
    "Add": lambda *terms: reduce(operator.add, terms),
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "Pow": operator.pow,
    **{name: operator.methodcaller(method) for name, method in METHODS.items()},
}
GATES = get_standard_gate_name_mapping()
AMPLITUDE_ENCODING = "ParameterizedInitialize"  # the name of the instruction in raw_feature_vector

# Upper limits on a stored circuit, which may come from a stranger.
MAX_QUBITS = 1_000  # a transpiled circuit is as wide as its backend
MAX_PARAMETERS = 100_000
MAX_UNUSED = 1_000  # parameters that no gate has
MAX_TERMS = 1_000_000  # numbers, parameters and functions, in all angles together
MAX_TERMS_IN_AN_ANGLE = 5_000


class StoredGate(TypedDict):
    """One instruction of a stored circuit."""

    gate: str  # Qiskit's name
    qubits: list[int]
    angles: NotRequired[list[StoredFormula]]
    label: NotRequired[str]
    unit: NotRequired[str]  # of a delay's duration


class StoredCircuit(TypedDict):
    """A circuit as this module writes it. What is read from a file has not been checked, so its type is ``Options``."""

    n_qubits: int
    inputs: list[str]  # the parameters' names
    weights: list[str]
    gates: list[StoredGate]


def in_standard_gates(ansatz: ParametrizedCircuit) -> ParametrizedCircuit:
    """Keep Qiskit's standard gates and amplitude encoding, and expand all else into standard gates.

    Policies run a circuit in this form, which is the one that can be stored. So a backend transpiles the same
    gates before and after an export.

    :param ansatz: any circuit, with its inputs and weights.
    :return: an equivalent circuit with the same parameters.
    :raises ValueError: if the circuit is not unitary, or its parameters are not those listed.
    """
    check_parameters(*ansatz)
    circuit = ansatz.circuit.copy_empty_like()
    for instruction in ansatz.circuit.data:
        if instruction.is_standard_gate() or isinstance(instruction.operation, Barrier | Delay | ParameterizedInitialize):
            circuit.append(instruction)
            continue
        alone = ansatz.circuit.copy_empty_like()
        alone.append(instruction)
        list(decompose(alone))  # raises a clear error if our simulators could not run it
        for gate, qubits in as_instructions(alone, lambda _: True):
            circuit.append(gate, qubits)
    return with_all_parameters(circuit, ansatz.input_params, ansatz.weight_params)


def with_all_parameters(circuit: QuantumCircuit, inputs: list[Parameter], weights: list[Parameter]) -> ParametrizedCircuit:
    """Add the parameters that no gate uses to the global phase, so that they are in the circuit but have no effect.

    :param circuit: the circuit, which is changed in place.
    :param inputs: all its input parameters.
    :param weights: all its trainable parameters.
    :return: the circuit with those parameters.
    :raises ValueError: if more than ``MAX_UNUSED`` are unused. Qiskit adds them up in quadratic time.
    """
    present = set(circuit.parameters)
    unused = [parameter for parameter in [*inputs, *weights] if parameter not in present]
    if len(unused) > MAX_UNUSED:
        raise ValueError(f"The circuit has {len(unused):,} parameters that no gate uses; the limit is {MAX_UNUSED:,}")
    for parameter in unused:
        circuit.global_phase += parameter
    return ParametrizedCircuit(circuit, inputs, weights)


def circuit_to_json(ansatz: ParametrizedCircuit) -> StoredCircuit:
    """Convert a circuit to JSON data.

    :param ansatz: a circuit as :func:`in_standard_gates` returns it.
    :return: the stored form.
    :raises ValueError: if an angle is complex, or uses a function that cannot be stored.
    """
    circuit, inputs, weights = ansatz
    position = {parameter.name: index for index, parameter in enumerate([*inputs, *weights])}
    return {
        "n_qubits": circuit.num_qubits,
        "inputs": [parameter.name for parameter in inputs],
        "weights": [parameter.name for parameter in weights],
        "gates": [_gate_to_json(instruction, circuit, position) for instruction in circuit.data],
    }


def _gate_to_json(instruction: CircuitInstruction, circuit: QuantumCircuit, position: Mapping[str, int]) -> StoredGate:
    """``position`` gives each parameter's number, by its name."""
    qubits = [circuit.find_bit(qubit).index for qubit in instruction.qubits]
    gate = StoredGate(gate=instruction.name, qubits=qubits)
    if instruction.params:
        gate["angles"] = []
        for angle in instruction.params:
            formula, names = angle_formula(angle)
            gate["angles"].append(_renumbered(formula, [position[name] for name in names]))
    if instruction.label:
        gate["label"] = instruction.label
    if instruction.name == "delay":
        gate["unit"] = instruction.operation.unit
    return gate


def _renumbered(formula: StoredFormula, positions: Sequence[int]) -> StoredFormula:
    """A formula as nested lists, in which the angle's parameter ``i`` has become the circuit's parameter ``positions[i]``."""
    if not isinstance(formula, list | tuple):
        return formula
    if len(formula) == 1:
        return [positions[formula[0]]]
    return [formula[0], *(_renumbered(argument, positions) for argument in formula[1:])]


def circuit_from_version_1(data: Options) -> StoredCircuit:
    """Convert the circuit of an exported agent of format version 1.

    :param data: that circuit. It has only Rx, Ry, Rz and CZ gates, and its parameters have no names.
    :return: the present stored form.
    :raises ValueError: if the number of inputs or of weights is not valid.
    """
    gates = []
    for old_gate in data["gates"]:
        gate = StoredGate(gate=old_gate["gate"], qubits=old_gate["qubits"])
        if "angle" in old_gate:
            gate["angles"] = [_renumbered(old_gate["angle"], old_gate["of"])]
        gates.append(gate)
    n_inputs = checks.integer("n_inputs", data["n_inputs"], 0, MAX_PARAMETERS)
    n_weights = checks.integer("n_weights", data["n_weights"], 0, MAX_PARAMETERS)
    return {
        "n_qubits": data["n_qubits"],
        "inputs": [f"x[{index}]" for index in range(n_inputs)],
        "weights": [f"w[{index}]" for index in range(n_weights)],
        "gates": gates,
    }


def require_within_limits(data: Options) -> None:
    """Check the size of a stored circuit, without building it.

    :param data: the stored circuit.
    :raises ValueError: if one of its lists is missing, or too long.
    """
    for key, most in (("inputs", MAX_PARAMETERS), ("weights", MAX_PARAMETERS), ("gates", MAX_GATES)):
        if not isinstance(data.get(key), list | tuple):
            raise ValueError(f"The circuit's {key} are missing, or are not a list")
        if len(data[key]) > most:
            raise ValueError(f"The circuit has {len(data[key]):,} {key}; the limit is {most:,}")

    # Malformed gates are skipped here, and refused when the circuit is built.
    angle_lists = (gate.get("angles") for gate in data["gates"] if isinstance(gate, Mapping))
    sizes = [_count_terms(formula) for angles in angle_lists if isinstance(angles, list | tuple) for formula in angles]
    if max(sizes, default=0) > MAX_TERMS_IN_AN_ANGLE or sum(sizes) > MAX_TERMS:
        raise ValueError(
            f"The circuit's angles have {sum(sizes):,} terms, and the longest has {max(sizes):,}; "
            f"the limits are {MAX_TERMS:,} and {MAX_TERMS_IN_AN_ANGLE:,}"
        )


def _count_terms(formula: StoredFormula) -> int:
    return 1 + sum(map(_count_terms, formula[1:])) if isinstance(formula, list | tuple) else 1


def circuit_from_json(data: Options) -> ParametrizedCircuit:
    """Build a stored circuit.

    :param data: the stored circuit.
    :return: the circuit with its inputs and weights.
    :raises ValueError: if ``data`` is not a stored circuit, or is beyond the limits.
    """
    require_within_limits(data)
    try:
        circuit = QuantumCircuit(checks.integer("n_qubits", data["n_qubits"], maximum=MAX_QUBITS))
        inputs = [Parameter(name) for name in data["inputs"]]
        weights = [Parameter(name) for name in data["weights"]]
        parameters = inputs + weights
        for gate in data["gates"]:
            qubits = [checks.integer("A gate's qubit", qubit, 0, circuit.num_qubits - 1) for qubit in gate["qubits"]]
            circuit.append(_operation(gate, parameters), qubits)
    except (LookupError, TypeError, AttributeError, ArithmeticError, QiskitError) as error:
        raise ValueError(f"This is not a stored circuit ({type(error).__name__}: {error})") from error
    return with_all_parameters(circuit, inputs, weights)


def _operation(gate: Options, parameters: Sequence[Parameter]) -> Operation:
    """Build a stored gate."""
    angles = [_expression(formula, parameters) for formula in gate.get("angles", [])]
    if gate["gate"] == "barrier":
        return Barrier(len(gate["qubits"]), label=gate.get("label"))
    if gate["gate"] == AMPLITUDE_ENCODING:
        return ParameterizedInitialize(angles)
    if gate["gate"] == "delay":
        return Delay(angles[0], gate["unit"])
    return GATES[gate["gate"]].base_class(*angles, label=gate.get("label"))


def _expression(formula: Any, parameters: Sequence[ParameterExpression]) -> Angle:
    """Build a stored angle. ``formula`` is whatever the file holds."""
    if not isinstance(formula, list | tuple):
        return float(formula)
    if len(formula) == 1:
        return parameters[checks.integer("An angle's parameter", formula[0], 0, len(parameters) - 1)]
    return FUNCTIONS[formula[0]](*(_expression(argument, parameters) for argument in formula[1:]))


def fingerprint(data: Options | None) -> str | None:
    """Hash a stored circuit, to tell whether two are the same. The names of the parameters do not count.

    :param data: the stored circuit, or ``None``.
    :return: eight hexadecimal digits, or ``None`` for ``None``.
    """
    if data is None:
        return None
    content = [data["n_qubits"], len(data["inputs"]), len(data["weights"]), thaw(data["gates"])]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:8]


def observables_to_json(observables: Sequence[SparsePauliOp]) -> list[dict[str, float]]:
    """Convert observables to JSON data.

    :param observables: Pauli sums with real coefficients.
    :return: a dict from Pauli labels to coefficients for each.
    """
    return [{label: coefficient.real for label, coefficient in op.to_list()} for op in observables]


def observables_from_json(observables: Observables) -> Observables:
    """Build the observables that are given as dicts from Pauli labels to coefficients.

    :param observables: the value of the option ``observables``.
    :return: the same, with a ``SparsePauliOp`` in place of each dict.
    :raises ValueError: if a dict does not hold Pauli labels with coefficients.
    """
    if not isinstance(observables, list | tuple):
        return observables
    try:
        return [SparsePauliOp.from_list(list(op.items())) if isinstance(op, Mapping) else op for op in observables]
    except (QiskitError, TypeError, OverflowError) as error:
        raise ValueError(f"An observable is not made of Pauli labels with coefficients: {error}") from error
