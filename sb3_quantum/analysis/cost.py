"""The size of a circuit after it is transpiled for a backend."""

from dataclasses import dataclass

from qiskit.providers import BackendV2

from sb3_quantum.analysis.samples import require_layer
from sb3_quantum.quantum.backends.runner import named_backend, transpile_once
from sb3_quantum.quantum.compile.decompose import decompose
from sb3_quantum.quantum.layer import QuantumLayer

ALL_TO_ALL = "all-to-all"


@dataclass(frozen=True)
class CircuitCost:
    """The size of a transpiled circuit, without its measurements.

    :param backend: the backend's name, or ``"all-to-all"``.
    :param qubits: the number of qubits that gates act on, including any that routing passes through.
    :param depth: the depth in gates of any kind, including the Rz gates that many backends apply at no cost.
    :param two_qubit_gates: the number of two-qubit gates.
    :param two_qubit_depth: the depth in two-qubit gates alone.
    """

    backend: str
    qubits: int
    depth: int
    two_qubit_gates: int
    two_qubit_depth: int


def circuit_cost(layer: QuantumLayer, backend: BackendV2 | str | None = None) -> CircuitCost:
    """Transpile a circuit for a backend, and count its qubits and gates. No job is sent.

    The transpiler runs as it does for ``set_backend``, at optimisation level 2 with a fixed seed.

    :param layer: the circuit.
    :param backend: a ``BackendV2``, or a fake backend's name. The default has Rx, Ry, Rz, and CZ between any two qubits.
    :return: the counts.
    :raises ValueError: if the backend is unknown or too small, or the circuit has amplitude encoding.
    """
    require_layer(layer)
    if not isinstance(backend, BackendV2 | str | None):
        raise ValueError(f"backend must be a BackendV2 or a name, not {type(backend).__name__}")
    target = named_backend(backend) if isinstance(backend, str) else backend

    logical_circuit = layer.parametrized_circuit.circuit
    list(decompose(logical_circuit))  # raises for amplitude encoding
    if target is None:
        circuit, _ = transpile_once(logical_circuit, [], basis_gates=["rx", "ry", "rz", "cz"])
    else:
        circuit, _ = transpile_once(logical_circuit, [], backend=target)

    gates = [gate for gate in circuit.data if not gate.is_directive()]  # a barrier is not a gate
    return CircuitCost(
        backend=ALL_TO_ALL if target is None else target.name,
        qubits=len({qubit for gate in gates for qubit in gate.qubits}),
        depth=circuit.depth(),
        two_qubit_gates=sum(len(gate.qubits) == 2 for gate in gates),
        two_qubit_depth=circuit.depth(lambda gate: len(gate.qubits) == 2 and not gate.is_directive()),
    )
