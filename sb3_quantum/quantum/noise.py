"""Read noise, given as rates, an Aer ``NoiseModel`` or a device, as Pauli transfer matrices."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Gate
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit.exceptions import QiskitError
from qiskit.providers import BackendV2
from qiskit.quantum_info import PTM, SparsePauliOp
from qiskit_aer import noise as aer

from sb3_quantum import checks
from sb3_quantum.quantum.backends import named_backend, transpile_once
from sb3_quantum.quantum.decompose import CZ, ROTATIONS, decompose
from sb3_quantum.quantum.measurement import IDEAL_EFFECTS

RATES = ("depolarizing", "depolarizing_2q", "amplitude_damping", "phase_damping", "readout")
WIDEST_CHANNEL = 3


def rate_model(rates: Mapping[str, Any]) -> aer.NoiseModel:
    """The Aer model in which every Rx, Ry, Rz and CZ is followed by depolarising, amplitude and phase damping.

    ``depolarizing_2q`` is CZ's rate, and defaults to ``depolarizing``. ``readout`` flips each measured bit.
    """
    rate = dict.fromkeys(RATES, 0.0)
    given = {checks.choice("noise rate", key, RATES): checks.number(key, value, maximum=1) for key, value in rates.items()}
    rate |= {"depolarizing_2q": given.get("depolarizing", 0.0)} | given
    damping = aer.amplitude_damping_error(rate["amplitude_damping"]).compose(aer.phase_damping_error(rate["phase_damping"]))
    model, flip = aer.NoiseModel(basis_gates=["rx", "ry", "rz", "cz"]), rate["readout"]
    model.add_all_qubit_quantum_error(aer.depolarizing_error(rate["depolarizing"], 1).compose(damping), ["rx", "ry", "rz"])
    model.add_all_qubit_quantum_error(
        aer.depolarizing_error(rate["depolarizing_2q"], 2).compose(damping.tensor(damping)), "cz"
    )
    model.add_all_qubit_readout_error([[1 - flip, flip], [flip, 1 - flip]])
    return model


class NoisyCircuit:
    """A circuit in the gates that its noise is attached to, and that noise. Untranspiled, it would get none."""

    def __init__(self, circuit: QuantumCircuit, observables: Sequence[SparsePauliOp], noise: Any) -> None:
        noise = named_backend(noise) if isinstance(noise, str) else noise
        if isinstance(noise, Mapping):
            self.model, self.circuit, self.observables = rate_model(noise), _elementary(circuit), list(observables)
        elif isinstance(noise, aer.NoiseModel):
            self.model = noise
            basis = [name for name in noise.basis_gates if name in get_standard_gate_name_mapping()]
            self.circuit, self.observables = transpile_once(circuit, observables, basis_gates=basis, optimization_level=0)
        elif isinstance(noise, BackendV2):
            own = getattr(noise.options, "noise_model", None)
            self.model = own if isinstance(own, aer.NoiseModel) else aer.NoiseModel.from_backend(noise)
            self.circuit, self.observables = transpile_once(circuit, observables, backend=noise)
        else:
            raise ValueError(f"noise must be a dict of rates, an Aer NoiseModel, a device or its name, not {noise!r}")
        self._matrices: dict[int, np.ndarray] = {}
        self._require_expressible(circuit, by_rates=isinstance(noise, Mapping))

    def _require_expressible(self, original: QuantumCircuit, *, by_rates: bool) -> None:
        passes = self.model._custom_noise_passes
        on_delays = all(isinstance(p, aer.RelaxationNoisePass) and [t.__name__ for t in p._ops] == ["Delay"] for p in passes)
        if passes and (not on_delays or "delay" in original.count_ops()):
            raise ValueError("The compiled simulator cannot express noise that a pass adds, as on delays. Use an Aer backend.")
        if any(len(qubits) > 1 for qubits in self.model._local_readout_errors):
            raise ValueError("The compiled simulator cannot express correlated readout error. Use an Aer backend.")
        noisy = set(self.model.noise_instructions) - {"measure"}
        used = {name for item in self.circuit.data for name in (item.name, item.label)}
        if noisy and not by_rates and not noisy & used:
            raise ValueError(
                f"The noise model has errors on {sorted(noisy)}, and the circuit in its basis has none of them "
                f"({sorted(self.circuit.count_ops())}), so it would run without gate noise"
            )

    def error_after(self, gate: Gate, qubits: Sequence[int]) -> np.ndarray | None:
        """The transfer matrix of the error that Aer puts after ``gate`` on these physical qubits."""
        return self._error(gate.label or gate.name, tuple(qubits))

    def effects(self, qubit: int) -> np.ndarray:
        """``IDEAL_EFFECTS`` with this qubit's measurement and readout errors."""
        before = self._error("measure", (qubit,))
        effects = IDEAL_EFFECTS if before is None else IDEAL_EFFECTS @ before
        readout = self.model._local_readout_errors.get((qubit,), self.model._default_readout_error)
        return effects if readout is None else readout.probabilities.T @ effects

    def _error(self, name: str, qubits: tuple[int, ...]) -> np.ndarray | None:
        error = self.model._local_quantum_errors.get(name, {}).get(qubits, self.model._default_quantum_errors.get(name))
        if error is None:
            return None
        if id(error) not in self._matrices:
            try:
                if error.num_qubits != len(qubits) or len(qubits) > WIDEST_CHANNEL:
                    raise QiskitError(f"it acts on {error.num_qubits} qubits")
                self._matrices[id(error)] = PTM(error.to_quantumchannel()).data.real
            except QiskitError as cause:
                raise ValueError(f"The compiled simulator cannot express the error on {name!r}: {cause}") from cause
        return self._matrices[id(error)]


def _elementary(circuit: QuantumCircuit) -> QuantumCircuit:
    result = QuantumCircuit(circuit.num_qubits)
    for gate in decompose(circuit):
        if isinstance(gate, CZ):
            result.cz(*gate)
        else:
            result.append(ROTATIONS[gate.axis](gate.angle), [gate.qubit])
    return result
