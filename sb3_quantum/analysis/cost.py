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
    """One run of a transpiled circuit, without its measurements.

    :param qubits: those that gates act on, with any that routing passes through.
    :param depth: counts every gate, also the Rz that many devices apply at no cost.
    :param two_qubit_depth: counts only the two-qubit gates.
    """

    backend: str
    qubits: int
    depth: int
    two_qubit_gates: int
    two_qubit_depth: int


def circuit_cost(layer: QuantumLayer, backend: BackendV2 | str | None = None) -> CircuitCost:
    """Transpile as ``set_backend`` does, at optimisation level 2 with a fixed seed, and count. No job is sent.

    :param backend: a ``BackendV2``, or a fake device's name. The default has Rx, Ry, Rz, and CZ between any two qubits.
    :raises ValueError: if the backend is unknown or too small, or the circuit has amplitude encoding.
    """
    require_layer(layer)
    if not isinstance(backend, BackendV2 | str | None):
        raise ValueError(f"backend must be a BackendV2 or a name, not {type(backend).__name__}")
    device = named_backend(backend) if isinstance(backend, str) else backend
    name = ALL_TO_ALL if device is None else device.name
    target = {"basis_gates": ["rx", "ry", "rz", "cz"]} if device is None else {"backend": device}

    list(decompose(layer.parametrized_circuit.circuit))  # refuses amplitude encoding
    circuit, _ = transpile_once(layer.parametrized_circuit.circuit, [], **target)

    gates = [gate for gate in circuit.data if not gate.is_directive()]
    return CircuitCost(
        backend=name,
        qubits=len({qubit for gate in gates for qubit in gate.qubits}),
        depth=circuit.depth(),
        two_qubit_gates=sum(len(gate.qubits) == 2 for gate in gates),
        two_qubit_depth=circuit.depth(lambda gate: len(gate.qubits) == 2 and not gate.is_directive()),
    )
