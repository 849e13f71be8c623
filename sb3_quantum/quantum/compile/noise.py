"""Read noise, given as rates, an Aer ``NoiseModel`` or a backend, as Pauli transfer matrices."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Gate, ParameterExpression
from qiskit.circuit.library import CZGate, get_standard_gate_name_mapping
from qiskit.exceptions import QiskitError
from qiskit.providers import BackendV2
from qiskit.quantum_info import PTM, Operator, SparsePauliOp
from qiskit_aer import noise as aer

from sb3_quantum import checks
from sb3_quantum.quantum.backends.runner import named_backend, transpile_once
from sb3_quantum.quantum.circuits import ParametrizedCircuit, restricted_to
from sb3_quantum.quantum.compile.angles import Angles
from sb3_quantum.quantum.compile.bases import IDEAL_EFFECTS, measurement_bases, with_readout_error
from sb3_quantum.quantum.compile.decompose import CZ, ROTATIONS, decompose, decompose_operation, has_parameters
from sb3_quantum.quantum.compile.noisy_lowering import Channel, NoisyGates, VaryingRotation
from sb3_quantum.simd import LANES

Noise: TypeAlias = Mapping[str, float | str] | aer.NoiseModel | BackendV2 | str
RATES = ("depolarizing", "depolarizing_2q", "amplitude_damping", "phase_damping", "readout")
WIDEST_CHANNEL = 3  # qubits


def checked_rates(rates: Mapping[str, float | str]) -> dict[str, float]:
    """Return the rates as floats, under their names in lower case.

    :raises ValueError: for a rate that is unknown, or not between 0 and 1.
    """
    return {checks.choice("noise rate", key, RATES): checks.number(key, value, maximum=1) for key, value in rates.items()}


def describe(noise: Noise) -> dict[str, float] | str:
    """Describe noise as plain data for a record: its rates, or else a name."""
    if isinstance(noise, Mapping):
        return checked_rates(noise)
    if isinstance(noise, BackendV2):
        return noise.name
    return noise if isinstance(noise, str) else "NoiseModel"


def noisy_gates(parametrized: ParametrizedCircuit, observables: Sequence[SparsePauliOp], noise: Noise) -> NoisyGates:
    """Attach noise to a circuit's gates and measurements.

    :param parametrized: the circuit and its parameters.
    :param observables: what is measured.
    :param noise: rates, an Aer ``NoiseModel``, or a backend or its name.
    :return: the circuit with its errors, on the qubits that it touches or measures.
    :raises ValueError: if the noise is malformed or cannot be expressed, or the density matrix does not fit in memory.
    """
    noisy = NoisyCircuit(parametrized.circuit, observables, noise)
    gates = [
        (instruction.operation, [noisy.circuit.find_bit(qubit).index for qubit in instruction.qubits])
        for instruction in noisy.circuit.data
        if instruction.qubits and instruction.name not in ("barrier", "delay")
    ]

    # A transpiled circuit is as wide as its backend. Only the qubits that are touched or measured are simulated.
    touched = {qubit for _, qubits in gates for qubit in qubits}
    is_measured = np.any([(op.paulis.x | op.paulis.z).any(axis=0) for op in noisy.observables], axis=0)
    active = sorted(touched | set(np.flatnonzero(is_measured).tolist())) or [0]
    n_bytes = 8 * 4 * LANES * 4 ** len(active)  # eight states of a tile, in float32
    checks.require_memory(f"The noisy simulation of {len(active)} qubits", n_bytes, "Use fewer qubits, or backend='aer'.")

    reader = _GateReader()
    steps: list[VaryingRotation | Channel] = []
    for gate, physical in gates:
        qubits = [active.index(qubit) for qubit in physical]
        steps += reader.read(gate, qubits)
        if (error := noisy.error_after(gate, physical)) is not None:
            steps.append(Channel(qubits, error))

    ideal_bases = measurement_bases([restricted_to(observable, active) for observable in noisy.observables])
    bases = [with_readout_error(basis, lambda qubit: noisy.effects(active[qubit])) for basis in ideal_bases]
    angles = Angles(reader.angles, parametrized.input_params, parametrized.weight_params)
    return NoisyGates(len(active), steps, angles, bases)


class _GateReader:
    """Turns gates into channels and rotations, and collects the rotations' angles."""

    def __init__(self) -> None:
        self.angles: list[float | ParameterExpression] = []
        self._matrices: dict[bytes, np.ndarray] = {}  # the transfer matrix of each unitary so far

    def read(self, gate: Gate, qubits: Sequence[int]) -> Iterator[VaryingRotation | Channel]:
        """Yield a small fixed gate as one channel, and break any other into rotations and CZ."""
        if len(qubits) <= 2 and not has_parameters(gate):
            unitary = Operator(gate)
            if (key := unitary.data.tobytes()) not in self._matrices:
                self._matrices[key] = PTM(unitary).data.real
            yield Channel(qubits, self._matrices[key])
            return
        for part in decompose_operation(gate, qubits):
            if isinstance(part, CZ):
                yield from self.read(CZGate(), list(part))
            else:
                self.angles.append(part.angle)
                yield VaryingRotation(part.qubit, part.axis)


def rate_model(rates: Mapping[str, float | str]) -> aer.NoiseModel:
    """Build the Aer noise model in which every Rx, Ry, Rz and CZ is followed by depolarising, amplitude and phase damping.

    :param rates: any of ``RATES``, which default to 0. ``depolarizing_2q`` is CZ's rate, and defaults to ``depolarizing``.
        ``readout`` flips each measured bit.
    :return: the noise model.
    :raises ValueError: for a rate that is unknown, or not between 0 and 1.
    """
    given = checked_rates(rates)
    given.setdefault("depolarizing_2q", given.get("depolarizing", 0.0))
    rate = dict.fromkeys(RATES, 0.0) | given

    damping = aer.amplitude_damping_error(rate["amplitude_damping"]).compose(aer.phase_damping_error(rate["phase_damping"]))
    rotation_error = aer.depolarizing_error(rate["depolarizing"], 1).compose(damping)
    cz_error = aer.depolarizing_error(rate["depolarizing_2q"], 2).compose(damping.tensor(damping))
    flip = rate["readout"]

    noise_model = aer.NoiseModel(basis_gates=["rx", "ry", "rz", "cz"])
    noise_model.add_all_qubit_quantum_error(rotation_error, ["rx", "ry", "rz"])
    noise_model.add_all_qubit_quantum_error(cz_error, "cz")
    noise_model.add_all_qubit_readout_error([[1 - flip, flip], [flip, 1 - flip]])
    return noise_model


class NoisyCircuit:
    """A noise model, with a circuit that is rewritten in the gates to which the model attaches its errors.

    Aer has no public way to read those errors, so this class uses the noise model's private attributes.
    """

    def __init__(self, circuit: QuantumCircuit, observables: Sequence[SparsePauliOp], noise: Noise) -> None:
        noise = named_backend(noise) if isinstance(noise, str) else noise
        if isinstance(noise, Mapping):
            self.noise_model = rate_model(noise)
            self.circuit = _elementary(circuit)
            self.observables = list(observables)
        elif isinstance(noise, aer.NoiseModel):
            self.noise_model = noise
            basis = [name for name in noise.basis_gates if name in get_standard_gate_name_mapping()]
            self.circuit, self.observables = transpile_once(circuit, observables, basis_gates=basis, optimization_level=0)
        elif isinstance(noise, BackendV2):
            own = getattr(noise.options, "noise_model", None)
            self.noise_model = own if isinstance(own, aer.NoiseModel) else aer.NoiseModel.from_backend(noise)
            self.circuit, self.observables = transpile_once(circuit, observables, backend=noise)
        else:
            raise ValueError(f"noise must be a dict of rates, an Aer NoiseModel, a backend or its name, not {noise!r}")
        self._matrices: dict[int, np.ndarray] = {}  # the transfer matrix of each error so far, by the error's id
        self._require_expressible(circuit, by_rates=isinstance(noise, Mapping))

    def _require_expressible(self, original: QuantumCircuit, *, by_rates: bool) -> None:
        """Refuse noise that the simulator would otherwise drop in silence."""
        # A backend's noise model has a pass for delays, which is harmless if the circuit has none.
        passes = self.noise_model._custom_noise_passes
        only_on_delays = all(
            isinstance(each, aer.RelaxationNoisePass) and [op.__name__ for op in each._ops] == ["Delay"] for each in passes
        )
        if passes and (not only_on_delays or "delay" in original.count_ops()):
            raise ValueError("The compiled simulator cannot express noise that a pass adds, as on delays. Use an Aer backend.")
        if any(len(qubits) > 1 for qubits in self.noise_model._local_readout_errors):
            raise ValueError("The compiled simulator cannot express correlated readout error. Use an Aer backend.")
        noisy = set(self.noise_model.noise_instructions) - {"measure"}
        used = {name for item in self.circuit.data for name in (item.name, item.label)}
        if noisy and not by_rates and not noisy & used:
            raise ValueError(
                f"The noise model has errors on {sorted(noisy)}, and the circuit in its basis has none of them "
                f"({sorted(self.circuit.count_ops())}), so it would run without gate noise"
            )

    def error_after(self, gate: Gate, qubits: Sequence[int]) -> np.ndarray | None:
        """Return the transfer matrix of the error that Aer puts after ``gate`` on these physical qubits, if there is one."""
        return self._error(gate.label or gate.name, tuple(qubits))

    def effects(self, qubit: int) -> np.ndarray:
        """Return ``IDEAL_EFFECTS`` with this physical qubit's measurement and readout errors."""
        before = self._error("measure", (qubit,))
        effects = IDEAL_EFFECTS if before is None else IDEAL_EFFECTS @ before
        readout = self.noise_model._local_readout_errors.get((qubit,), self.noise_model._default_readout_error)
        return effects if readout is None else readout.probabilities.T @ effects

    def _error(self, name: str, qubits: tuple[int, ...]) -> np.ndarray | None:
        # As in Aer, an error on these very qubits takes the place of the one for all qubits.
        default = self.noise_model._default_quantum_errors.get(name)
        error = self.noise_model._local_quantum_errors.get(name, {}).get(qubits, default)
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
    """Rewrite a circuit in Rx, Ry, Rz and CZ."""
    result = QuantumCircuit(circuit.num_qubits)
    for gate in decompose(circuit):
        if isinstance(gate, CZ):
            result.cz(*gate)
        else:
            result.append(ROTATIONS[gate.axis](gate.angle), [gate.qubit])
    return result
