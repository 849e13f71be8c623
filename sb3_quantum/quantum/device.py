"""Run a circuit on any Qiskit Estimator, with gradients from further runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterExpression, ParameterVector, library
from qiskit.quantum_info import SparsePauliOp
from torch.autograd.function import once_differentiable

from sb3_quantum.quantum.angles import Angles
from sb3_quantum.quantum.backends import transpile_once
from sb3_quantum.quantum.circuits import ParametrizedCircuit
from sb3_quantum.quantum.decompose import as_instructions, has_parameters
from sb3_quantum.quantum.jobs import JobQueue
from sb3_quantum.quantum.measurement import measurement_bases

GRADIENTS = ("parameter_shift", "spsa")
SPSA_STEP = 0.1  # radians: large enough to stand out from shot noise
# Each angle of these gates enters the expectation values at one frequency, so two shifts give its exact derivative.
SHIFTABLE = (library.RXGate, library.RYGate, library.RZGate, library.RXXGate, library.RYYGate, library.RZZGate)


class DeviceEngine:
    """Maps inputs ``(B, n_inputs)`` and weights to expectation values, one broadcast job a pass.

    Every gate gets an angle of its own, and torch carries the gradients from there to shared parameters and through
    expressions. A backward pass takes, for each sample, ``2 * angles`` runs by parameter shift, or 2 by SPSA.
    """

    def __init__(
        self, model: ParametrizedCircuit, observables: Sequence[SparsePauliOp], queue: JobQueue, gradient: str
    ) -> None:
        self.queue, self.gradient, self.bases = queue, gradient, len(measurement_bases(observables))
        self.circuit, expressions = _with_own_angles(model.circuit)
        self.angles = Angles(expressions, model.input_params, model.weight_params)
        self.observables = list(observables)
        if (device := queue.runner.device) is not None:
            self.circuit, self.observables = transpile_once(self.circuit, observables, backend=device)
        self._order = [parameter.index for parameter in self.circuit.parameters]

    def __call__(self, inputs: th.Tensor, weights: th.Tensor) -> th.Tensor:
        return _OnDevice.apply(self.angles(self.angles.columns(inputs, weights), weights), self)

    def values(self, angles: np.ndarray) -> np.ndarray:
        """Map angles ``(..., n_angles)`` to expectation values ``(..., n_outputs)``."""
        if not np.isfinite(angles).all():
            raise FloatingPointError("The circuit's angles are not finite, so no job was sent")
        rows = angles.reshape(int(np.prod(angles.shape[:-1])), angles.shape[-1])[:, self._order]
        values = self.queue.run(self.circuit, self.observables, rows, self.bases)
        return values.reshape(*angles.shape[:-1], len(self.observables))

    def jacobian(self, angles: np.ndarray) -> np.ndarray:
        """The derivatives ``(B, n_angles, n_outputs)``; by SPSA, a noisy estimate whose mean is near them."""
        if self.gradient == "spsa":
            signs = th.randint(2, angles.shape).numpy() * 2.0 - 1
            above, below = self.values(np.stack([angles + SPSA_STEP * signs, angles - SPSA_STEP * signs]))
            return signs[:, :, None] * (above - below)[:, None] / (2 * SPSA_STEP)
        shifts = np.pi / 2 * np.eye(angles.shape[1])
        above, below = self.values(np.stack([angles[:, None] + shifts, angles[:, None] - shifts]))
        return (above - below) / 2


class _OnDevice(th.autograd.Function):
    @staticmethod
    def forward(ctx: Any, angles: th.Tensor, engine: DeviceEngine) -> th.Tensor:
        ctx.engine, ctx.angles, ctx.jacobian = engine, angles.detach().cpu().double().numpy(), None
        return th.from_numpy(engine.values(ctx.angles)).to(angles)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: th.Tensor) -> tuple[th.Tensor, None]:
        if ctx.jacobian is None:
            ctx.jacobian = th.from_numpy(ctx.engine.jacobian(ctx.angles)).to(upstream)
        return th.einsum("bao,bo->ba", ctx.jacobian, upstream), None


def _with_own_angles(circuit: QuantumCircuit) -> tuple[QuantumCircuit, list[ParameterExpression]]:
    """The same circuit with a fresh parameter in each gate that has any, and the expression that each stands for."""
    gates = list(as_instructions(circuit, keep=lambda op: op.base_class in SHIFTABLE or not has_parameters(op)))
    fresh = ParameterVector("angle", sum(has_parameters(gate) for gate, _ in gates))
    result = circuit.copy_empty_like()
    result.global_phase, expressions = 0, []
    for gate, qubits in gates:
        if has_parameters(gate):
            expressions.append(gate.params[0])
            result.append(gate.base_class(fresh[len(expressions) - 1]), qubits)
        else:
            result.append(gate, qubits)
    return result, expressions
