"""The noiseless simulators: exact, and with a finite number of shots."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch as th

from sb3_quantum.quantum.circuits import ParametrizedCircuit
from sb3_quantum.quantum.compile.bases import measurement_bases
from sb3_quantum.quantum.compile.decompose import Rotation
from sb3_quantum.quantum.compile.lowering import LoweredCircuit
from sb3_quantum.quantum.compile.programs import Program
from sb3_quantum.quantum.constants import Constant
from sb3_quantum.quantum.readout import Expectations, Probabilities, Readout, with_gradient_of
from sb3_quantum.quantum.simulators.compiled import CompiledProgram
from sb3_quantum.quantum.simulators.measurement import OutcomeMeans, frequencies
from sb3_quantum.torch_internals import is_eager

ToOutputs: TypeAlias = Callable[[th.Tensor], th.Tensor]
SAMPLED_AT_ONCE = 1 << 20  # the probabilities that are held at a time while shots are drawn


class _Circuit:
    """A lowered circuit with one of its programs. It maps inputs and weights to that program's outputs."""

    def __init__(self, lowered: LoweredCircuit, program: Program, n_weights: int) -> None:
        self.lowered = lowered
        self.compiled = CompiledProgram(program, lowered.angles.n_columns, n_weights)

    def __call__(self, inputs: th.Tensor, weights: th.Tensor) -> th.Tensor:
        return self.compiled(self.lowered.columns(inputs, weights), weights)


class _Distribution(_Circuit):
    """Gives the probabilities ``(B, 2^m)`` of the outcomes on ``m`` qubits, after the circuit and a ``basis_change``."""

    def __init__(
        self, parametrized: ParametrizedCircuit, qubits: Sequence[int], basis_change: Sequence[Rotation] = ()
    ) -> None:
        lowered = LoweredCircuit(parametrized, basis_change, measured=qubits)
        program, order = lowered.probabilities(qubits)
        super().__init__(lowered, program, len(parametrized.weight_params))
        self._order = Constant(order)
        n_outcomes = 1 << len(qubits)
        self._shape = (n_outcomes, len(order) // n_outcomes)

    def __call__(self, inputs: th.Tensor, weights: th.Tensor) -> th.Tensor:
        by_amplitude = super().__call__(inputs, weights)  # (B, 2^n)
        by_outcome = by_amplitude.index_select(1, self._order.like(inputs)).unflatten(1, self._shape)  # (B, 2^m, 2^(n - m))
        return by_outcome.sum(2)


class StatevectorEngine:
    """Maps inputs ``(B, n_inputs)`` and weights, flat or ``(B, n_weights)``, to a readout's exact outputs ``(B, n_outputs)``.

    :param parametrized: the circuit and its parameters.
    :param readout: what is measured.
    :raises ValueError: if the circuit cannot be compiled, or its state does not fit in memory.
    """

    def __init__(self, parametrized: ParametrizedCircuit, readout: Readout) -> None:
        self.readout = readout
        self.circuit: _Circuit
        self.to_outputs: ToOutputs
        if isinstance(readout, Probabilities):
            self.circuit = _Distribution(parametrized, readout.qubits)
            self.to_outputs = readout.from_probabilities
        else:
            lowered = LoweredCircuit(parametrized)
            self.circuit = _Circuit(lowered, lowered.expectations(readout.observables), len(parametrized.weight_params))
            self.to_outputs = readout.from_expectations
        self.lowered = self.circuit.lowered
        self.compiled = self.circuit.compiled
        # Usually the program takes the inputs and gives the outputs as they are. Skipping the Python calls around it then
        # saves a noticeable share of a small circuit's time.
        takes_inputs = self.compiled.kernels.n_columns == len(parametrized.input_params)
        self._is_direct = takes_inputs and isinstance(readout, Expectations) and not readout.clamps_outputs

    def __call__(self, inputs: th.Tensor, weights: th.Tensor) -> th.Tensor:
        if self._is_direct:
            return self.compiled(inputs, weights)
        return self.to_outputs(self.circuit(inputs, weights))

    def simulator_on(self, device: th.device, dtype: th.dtype) -> str:
        return self.compiled.kernels.on(device, dtype).name


class ShotsEngine:
    """Samples each basis ``shots`` times on the CPU, so that terms measured together are correlated as on hardware.

    The gradient is that of the mean over infinitely many shots, which ``exact`` gives.
    """

    def __init__(self, parametrized: ParametrizedCircuit, exact: StatevectorEngine, shots: int) -> None:
        self._exact = exact
        self._shots = shots
        self._rows_at_once = max(1, SAMPLED_AT_ONCE >> exact.lowered.n_qubits)
        # For each basis: its distribution, and what its frequencies add to the values that `exact.circuit` gives.
        self._bases: list[tuple[_Circuit, ToOutputs]]
        if isinstance(exact.readout, Expectations):
            self._bases = [
                (_Distribution(parametrized, list(basis.letters), basis.rotations_to_z()), OutcomeMeans(basis.values))
                for basis in measurement_bases(exact.readout.observables)
            ]
        else:  # probabilities have one basis, and its frequencies are their estimates
            self._bases = [(exact.circuit, th.clone)]

    def __call__(self, inputs: th.Tensor, weights: th.Tensor) -> th.Tensor:
        cpu_inputs = inputs.detach().cpu()
        cpu_weights = weights.detach().cpu()
        eager = is_eager(inputs)
        # Chunks bound the memory. A traced graph must fit any batch size, and weights by sample go with the whole batch.
        chunks = cpu_inputs.split(self._rows_at_once) if eager and cpu_weights.dim() == 1 else [cpu_inputs]
        sampled = th.cat([self._sample(chunk, cpu_weights) for chunk in chunks]).to(inputs.device)

        needs_gradient = th.is_grad_enabled() and (inputs.requires_grad or weights.requires_grad)
        if eager and not needs_gradient:
            return sampled
        return with_gradient_of(self._exact(inputs, weights), sampled)

    def _sample(self, inputs: th.Tensor, weights: th.Tensor) -> th.Tensor:
        parts = []
        for distribution, to_values in self._bases:
            probabilities = distribution(inputs, weights)
            parts.append(to_values(frequencies(probabilities, self._shots)))
        return self._exact.to_outputs(th.stack(parts).sum(0))

    def simulator_on(self, device: th.device, dtype: th.dtype) -> str:
        return f"{self._exact.simulator_on(device, dtype)} with shots"
