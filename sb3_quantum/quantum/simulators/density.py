"""The noisy simulator: evolve a density matrix, and measure it with readout error and finite shots."""

import numpy as np
import torch as th

from sb3_quantum.quantum.compile.noisy_lowering import NoisyGates, lower_noisy
from sb3_quantum.quantum.constants import Constant
from sb3_quantum.quantum.readout import Readout, matmul_in_float64, with_gradient_of
from sb3_quantum.quantum.simulators.compiled import CompiledProgram
from sb3_quantum.quantum.simulators.measurement import OutcomeMeans, frequencies


class DensityEngine:
    """Maps inputs ``(B, n_inputs)`` and weights to a readout's noisy outputs. It computes on the CPU.

    With ``shots``, each basis is sampled that often. The gradient is that of the mean over infinitely many shots.
    """

    def __init__(self, noisy: NoisyGates, n_weights: int, readout: Readout, shots: int | None) -> None:
        program = lower_noisy(noisy)
        self.compiled = CompiledProgram(program, noisy.angles.n_columns, n_weights)
        self._angles = noisy.angles
        self._readout = readout
        self._shots = shots
        # For each basis: its components among the program's outputs, their map to probabilities, and those to outputs.
        self._bases = [
            (Constant(np.searchsorted(program.components, components)), Constant(probabilities), OutcomeMeans(values))
            for components, probabilities, values in noisy.bases
        ]

    def __call__(self, inputs: th.Tensor, weights: th.Tensor) -> th.Tensor:
        cpu_inputs = inputs.cpu()
        cpu_weights = weights.cpu()
        columns = self._angles.columns(cpu_inputs, cpu_weights)
        components = self.compiled(columns, cpu_weights)  # (B, Pauli components that any basis needs)
        parts = []
        for positions, to_probabilities, means in self._bases:
            own_components = components.index_select(1, positions.like(components))
            probabilities = matmul_in_float64(own_components, to_probabilities)  # (B, outcomes)
            if self._shots is not None:
                probabilities = with_gradient_of(probabilities, frequencies(probabilities, self._shots))
            parts.append(means(probabilities))
        return self._readout.from_expectations(th.stack(parts).sum(0)).to(inputs.device)

    def simulator_on(self, device: th.device, dtype: th.dtype) -> str:
        return "numba with noise" if self._shots is None else "numba with noise and shots"
