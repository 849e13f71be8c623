"""Read a user's own circuit from any of the forms that ``policy_kwargs.circuit`` takes, and keep it in a ``state_dict``."""

import inspect
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import torch as th
from qiskit import QuantumCircuit, qasm3, qpy
from qiskit.circuit import Parameter

from sb3_quantum.networks.circuit_json import AMPLITUDE_ENCODING, circuit_from_json, in_standard_gates, with_all_parameters
from sb3_quantum.plain import NotFoundError, Options, import_object
from sb3_quantum.quantum.circuits import ParametrizedCircuit

CircuitSource: TypeAlias = QuantumCircuit | ParametrizedCircuit | str | Path | Options
FILE_SUFFIXES = (".qasm", ".qasm3", ".qpy")
FUNCTION_NAME = re.compile(r"[\w.]+:[\w.]+")  # module:function
STATE_KEY = "own_circuit"  # the stored circuit's key in a trunk's state_dict


def read_circuit(
    source: CircuitSource,
    kwargs: Options | None = None,
    input_params: Sequence[Parameter] | None = None,
    weight_params: Sequence[Parameter] | None = None,
) -> ParametrizedCircuit:
    """Read the circuit that the option ``circuit`` gives.

    :param source: ``"module:function"``, an OpenQASM 3 or QPY file, a stored circuit, a ``QuantumCircuit``, or the
        tuple ``(circuit, input_params, weight_params)``.
    :param kwargs: the function's arguments. A file takes ``inputs``, the name of its input parameters.
    :param input_params: the parameters of a ``QuantumCircuit`` that take the inputs.
    :param weight_params: its trainable parameters.
    :return: the circuit in Qiskit's standard gates, with its inputs and weights.
    :raises NotFoundError: if the module, function or file is not there.
    :raises ValueError: if it gives no usable circuit.
    """
    if not isinstance(source, str | Path):
        if kwargs:
            raise ValueError("circuit_kwargs would be ignored unless circuit names a function or a file")
        if isinstance(source, Mapping):
            return _checked(circuit_from_json(source), "The stored circuit")
        if isinstance(source, tuple):
            return _checked(source, "circuit")
        return _checked((source, input_params, weight_params), "circuit")

    if Path(source).suffix.lower() in FILE_SUFFIXES:
        ansatz = _checked(_read_file(Path(source), dict(kwargs or {})), str(source))
    elif FUNCTION_NAME.fullmatch(str(source)):
        ansatz = _checked(_call(str(source), dict(kwargs or {})), f"The result of {source}")
    else:
        raise ValueError(f"circuit must be module:function, or a {', '.join(FILE_SUFFIXES)} file, not {str(source)!r}")
    if ansatz.circuit.layout is not None:
        raise ValueError(f"{source} gives a transpiled circuit. Give it as it was before: a backend transpiles it itself.")
    return ansatz


def _checked(parts: Any, what: str) -> ParametrizedCircuit:
    """Require ``(circuit, inputs, weights)``, and convert it to standard gates. ``what`` names it in the error."""
    match parts:
        case (QuantumCircuit() as circuit, inputs, weights) if inputs is not None and weights is not None and len(inputs):
            return in_standard_gates(ParametrizedCircuit(circuit, list(inputs), list(weights)))
    raise ValueError(f"{what} must be a QuantumCircuit, given with its input_params (at least one) and weight_params")


def _call(name: str, kwargs: Options) -> object:
    """Import and call the user's function. A ``TypeError`` from inside it is passed on as it is."""
    function = import_object(name)
    try:
        inspect.signature(function).bind(**kwargs)
    except TypeError as error:
        raise ValueError(f"circuit_kwargs do not fit {name}: {error}") from error
    return function(**kwargs)


def _read_file(path: Path, kwargs: dict[str, str]) -> ParametrizedCircuit:
    """Read an OpenQASM 3 or QPY file.

    A file does not say which parameters are inputs, so their names decide: ``x``, ``x0``, ``x_0``, ``x[0]`` or ``_x_0_``.
    ``kwargs["inputs"]`` replaces the ``x``.
    """
    prefix = str(kwargs.pop("inputs", "x"))
    if kwargs:
        raise ValueError(f"circuit_kwargs.{next(iter(kwargs))} would be ignored: a circuit file takes only `inputs`")
    if not path.is_file():
        raise NotFoundError(f"There is no circuit file {path.resolve()}")
    try:
        if path.suffix.lower() == ".qpy":
            with path.open("rb") as file:
                (circuit,) = qpy.load(file)
        else:
            circuit = qasm3.loads(path.read_text(encoding="utf-8-sig"))
    except Exception as error:  # Qiskit's readers and their parsers share no base class for their errors
        raise ValueError(f"{path} does not hold one circuit that Qiskit can read ({type(error).__name__}: {error})") from error

    parameters = sorted(circuit.parameters, key=_natural_order)
    input_name = re.compile(rf"_?{re.escape(prefix)}[\d_\[\]]*")
    inputs = [parameter for parameter in parameters if input_name.fullmatch(parameter.name)]
    weights = [parameter for parameter in parameters if not input_name.fullmatch(parameter.name)]
    if not inputs:
        raise ValueError(
            f"{path} has no parameter named {prefix} or {prefix}[i] to take the inputs, only "
            f"{', '.join(map(str, parameters[:8])) or 'none'}. Give their name as circuit_kwargs.inputs."
        )
    return ParametrizedCircuit(circuit, inputs, weights)


def _natural_order(parameter: Parameter) -> list[str | int]:
    """A key that puts ``x_2`` before ``x_10``."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", parameter.name)]


def without_entanglement(ansatz: ParametrizedCircuit) -> ParametrizedCircuit:
    """Apply the control experiment ``entangle: false`` to a user's circuit. Barriers and amplitude encoding stay.

    :param ansatz: a circuit in standard gates.
    :return: a copy without the gates on several qubits, and without the weights that only those gates use.
    """
    circuit = ansatz.circuit.copy_empty_like()
    for instruction in ansatz.circuit.data:
        if len(instruction.qubits) < 2 or instruction.name in ("barrier", AMPLITUDE_ENCODING):
            circuit.append(instruction)

    # The global phase holds any unused parameters, so clear it to see which weights the gates still use.
    circuit.global_phase = 0
    used = set(circuit.parameters)
    weights = [weight for weight in ansatz.weight_params if weight in used]
    return with_all_parameters(circuit, ansatz.input_params, weights)


def to_tensor(stored: Options) -> th.Tensor:
    """Encode a circuit so that it can be saved in a ``state_dict``.

    :param stored: the circuit as JSON data.
    :return: the bytes of its JSON text.
    """
    return th.frombuffer(bytearray(json.dumps(stored).encode()), dtype=th.uint8)


def stored_circuit(tensors: Mapping[str, th.Tensor]) -> Options | None:
    """Find and decode what :func:`to_tensor` made.

    :param tensors: a ``state_dict``.
    :return: its first stored circuit as JSON data, or ``None`` if it has none.
    :raises ValueError: if the entry is not a circuit. That matters, because :func:`read_circuit` would take a string
        for a function to import and call.
    """
    for name, tensor in tensors.items():
        if name.rpartition(".")[2] == STATE_KEY:
            stored = json.loads(tensor.cpu().numpy().tobytes())
            if not (isinstance(stored, dict) and stored.keys() >= {"n_qubits", "inputs", "weights", "gates"}):
                raise ValueError(f"The circuit that is stored with the weights, as {name}, is damaged: {stored!r:.60}")
            return stored
    return None
