"""Open layers that releases 0.1.0 and 0.2.0 pickled whole, with their engines inside.

Those engines were classes of modules that no longer exist. Stand-ins receive their attributes, and the way that the circuit
ran is read from them. An SB3 zip or an exported agent holds no layer, and needs none of this.
"""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from sb3_quantum.quantum.backends.jobs import JobQueue
from sb3_quantum.quantum.compile.angles import Angles
from sb3_quantum.quantum.compile.bases import NoisyBasis, OutcomeValues
from sb3_quantum.quantum.compile.noisy_lowering import Channel, NoisyGates, VaryingRotation
from sb3_quantum.quantum.execution import Execution
from sb3_quantum.quantum.readout import Expectations


class _Stored:
    """A stand-in for a former class. It keeps what an object was pickled with: attributes, or a named tuple's ``fields``."""

    fields: tuple[Any, ...]

    def __new__(cls, *fields: Any) -> "_Stored":
        stored = super().__new__(cls)
        stored.fields = fields
        return stored


# For each former module of this package, the classes that pickle looks up in it.
FORMER_MODULES: dict[str, dict[str, type]] = {
    "angles": {"Angles": Angles, "DeviceCopies": _Stored},
    "cpu_autograd": {"CpuOperation": _Stored},
    "density": {"DensityEngine": _Stored},
    "density_kernels": {"NoisyProgram": _Stored},
    "device": {"DeviceEngine": _Stored},
    "jobs": {"JobQueue": JobQueue},
    "lowering": {"Program": _Stored},
    "measurement": {"Basis": _Stored, "Measurement": _Stored},
    "simd": {"Lanes": _Stored, "_row_pointer": _Stored},
    "statevector": {"StatevectorEngine": _Stored},
    "torch_ops": {"TorchSimulator": _Stored},
    "triton_kernels": {"TritonSimulator": _Stored},
}
for _name, _classes in FORMER_MODULES.items():
    _module = ModuleType(f"{__package__}.{_name}")
    vars(_module).update(_classes)
    sys.modules[_module.__name__] = _module


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    """Convert the state of a layer that was pickled in format 1 to the present format."""
    engine = state["_neural_network"].engine
    if hasattr(engine, "queue"):
        execution = Execution(engine.queue.runner.shots, queue=engine.queue, gradient=engine.gradient)
    elif hasattr(engine, "measure"):  # shots without noise were simulated in this way too
        execution = Execution(engine.measure.shots, _noisy_gates(engine), noise_label="not recorded")
    else:
        execution = Execution()
    kept = {name: value for name, value in state.items() if name not in ("_neural_network", "_ideal", "observables")}
    return kept | {"_readout": Expectations(state["observables"]), "_execution": execution}


def _noisy_gates(engine: Any) -> NoisyGates:
    """Read the former program back: one step for each rotation, and a sparse matrix for each channel."""
    n_qubits, _, steps, entries, factors, *_ = engine.program.fields
    gates: list[VaryingRotation | Channel] = []
    for mask, rotation, first, end in steps.tolist():
        # Each qubit has two bits of an index. `local` is each entry's (row, column) among this step's qubits alone.
        qubits = [qubit for qubit in range(n_qubits) if mask >> 2 * qubit & 3]
        local = np.sum([(entries[first:end] >> 2 * qubit & 3) << 2 * place for place, qubit in enumerate(qubits)], axis=0)
        if rotation >= 0:
            # Its one entry holds the two components (1, 2, 3 for X, Y, Z) that it turns. The axis is the third.
            gates.append(VaryingRotation(qubits[0], 5 - int(local.sum())))
        else:
            matrix = np.zeros((4 ** len(qubits), 4 ** len(qubits)))
            matrix[local[:, 0], local[:, 1]] = factors[first:end]
            gates.append(Channel(qubits, matrix))

    bases = []
    for components, probabilities, values in (basis.fields for basis in engine.measure.bases):
        n_outputs = values.shape[1]
        # The former table (outcomes, outputs) becomes the first of the three factors, and the others change nothing.
        factored = OutcomeValues(low=values, high=np.ones((1, n_outputs)), coefficients=np.eye(n_outputs))
        bases.append(NoisyBasis(components, probabilities, factored))
    return NoisyGates(n_qubits, gates, engine.angles, bases)
