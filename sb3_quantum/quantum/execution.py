"""How a circuit is run: the options of ``set_backend``, checked, and the engine that they call for."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias, TypedDict

import torch as th
from qiskit.primitives import BaseEstimatorV2
from qiskit.providers import BackendV2

from sb3_quantum import checks
from sb3_quantum.quantum.backends.engine import GRADIENTS, BackendEngine
from sb3_quantum.quantum.backends.jobs import JobQueue
from sb3_quantum.quantum.circuits import ParametrizedCircuit
from sb3_quantum.quantum.compile.decompose import decompose
from sb3_quantum.quantum.compile.noisy_lowering import NoisyGates
from sb3_quantum.quantum.readout import Readout
from sb3_quantum.quantum.simulators.density import DensityEngine
from sb3_quantum.quantum.simulators.statevector import ShotsEngine, StatevectorEngine

if TYPE_CHECKING:
    from sb3_quantum.quantum.compile.noise import Noise

Backend: TypeAlias = BackendV2 | BaseEstimatorV2 | JobQueue | str
MAX_SHOTS = 10**15


class Engine(Protocol):
    """One way to run a circuit: the ideal simulator, a simulator with shots or noise, or a Qiskit backend."""

    def __call__(self, inputs: th.Tensor, weights: th.Tensor) -> th.Tensor:
        """Map inputs ``(B, n_inputs)`` and weights, flat or ``(B, n_weights)``, to ``(B, n_outputs)``, differentiably."""

    def simulator_on(self, device: th.device, dtype: th.dtype) -> str:
        """Choose the kernels for tensors of this device and dtype, and return the name of what will compute."""


class Condition(TypedDict):
    """What runs a circuit, as plain data for a record. On the ideal simulator all three are ``None``."""

    backend: str | None
    noise: dict[str, float] | str | None
    shots: int | None


@dataclass(frozen=True)
class Execution:
    """The checked options of ``set_backend``. With no field set, they mean the ideal simulator.

    A pickled layer holds this, and builds its engine anew from it.

    :param shots: the number of shots for each measurement basis, or ``None`` for exact values.
    :param noisy: the circuit with its errors, if the noisy simulator runs it.
    :param noise_label: the noise's rates or name, for records.
    :param queue: where the jobs go, if a backend runs the circuit.
    :param gradient: the gradient method on a backend.
    """

    shots: int | None = None
    noisy: NoisyGates | None = None
    noise_label: dict[str, float] | str | None = None
    queue: JobQueue | None = None
    gradient: str = GRADIENTS[0]

    @classmethod
    def from_options(
        cls,
        parametrized: ParametrizedCircuit,
        readout: Readout,
        backend: Backend | None,
        shots: int | None,
        noise: Noise | None,
        gradient: str | None,
        max_shots: int | None,
        max_seconds: float | None,
    ) -> Execution:
        """Check the arguments of :meth:`QuantumLayer.set_backend` for a circuit and its readout.

        :raises ValueError: if an option is malformed or would be ignored, or the circuit cannot run that way.
        """
        if backend is not None and noise is not None:
            raise ValueError("noise would be ignored: a backend brings its own. Give only one of the two.")
        if backend is None and (gradient, max_shots, max_seconds) != (None, None, None):
            raise ValueError("gradient, max_shots and max_seconds would be ignored without a backend")
        shots = checked_shots(shots)
        if backend is None and noise is None:
            return cls(shots)

        list(decompose(parametrized.circuit))  # raises if the circuit is not unitary, or has amplitude encoding
        if noise is not None:
            from sb3_quantum.quantum.compile.noise import describe, noisy_gates  # imports Aer, which most runs never need

            return cls(shots, noisy_gates(parametrized, readout.observables, noise), describe(noise))
        gradient = checks.choice("gradient", gradient or GRADIENTS[0], GRADIENTS)
        queue = backend if isinstance(backend, JobQueue) else JobQueue(backend, shots, max_shots, max_seconds)
        return cls(queue.runner.shots, queue=queue, gradient=gradient)

    @property
    def is_deterministic(self) -> bool:
        return self.shots is None and self.queue is None

    @property
    def is_ideal(self) -> bool:
        return self.is_deterministic and self.noisy is None

    @property
    def condition(self) -> Condition:
        backend = None if self.queue is None else self.queue.runner.name
        return {"backend": backend, "noise": copy.copy(self.noise_label), "shots": self.shots}

    def make_engine(
        self, parametrized: ParametrizedCircuit, readout: Readout, ideal: Callable[[], StatevectorEngine]
    ) -> Engine:
        """Build the engine that runs a circuit with these options.

        :param ideal: returns the layer's exact engine. It is called only if that is needed, because a circuit on a backend
            may be too wide to simulate.
        """
        if self.queue is not None:
            return BackendEngine(parametrized, readout, self.queue, self.gradient)
        if self.noisy is not None:
            return DensityEngine(self.noisy, len(parametrized.weight_params), readout, self.shots)
        return ideal() if self.shots is None else ShotsEngine(parametrized, ideal(), self.shots)


def checked_shots(shots: int | None) -> int | None:
    """Return ``shots`` as an int or ``None``, and raise ``ValueError`` if it is not an integer from 1 to ``MAX_SHOTS``."""
    return None if shots is None else checks.integer("shots", shots, maximum=MAX_SHOTS)
