"""Run a circuit on any Qiskit Estimator, with gradients from further runs."""

import math
from typing import Any
from uuid import uuid4

import numpy as np
import torch as th
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterExpression, ParameterVector, library

from sb3_quantum.quantum.backends.cost import Cost
from sb3_quantum.quantum.backends.jobs import JobQueue
from sb3_quantum.quantum.backends.runner import transpile_once
from sb3_quantum.quantum.circuits import ParametrizedCircuit
from sb3_quantum.quantum.compile.angles import Angles
from sb3_quantum.quantum.compile.bases import measurement_groups
from sb3_quantum.quantum.compile.decompose import as_instructions, has_parameters
from sb3_quantum.quantum.readout import Readout
from sb3_quantum.torch_internals import break_graph, is_eager

GRADIENTS = ("parameter_shift", "spsa")
SPSA_STEP = 0.1  # radians: large enough to stand out from shot noise
# Each angle of these gates enters the expectation values at one frequency, so two shifts give its exact derivative.
SHIFTABLE = (library.RXGate, library.RYGate, library.RZGate, library.RXXGate, library.RYYGate, library.RZZGate)
ONLY_EAGER = (
    "A circuit on a backend sends jobs, so it cannot be traced, exported, compiled into one graph, vectorised, or run under "
    "torch.func or in forward mode. Use the compiled simulators for that: call set_backend() with no backend."
)


class BackendEngine:
    """Maps inputs ``(B, n_inputs)`` and weights to a readout's outputs on a backend, with one broadcast job for each pass.

    Every gate gets an angle of its own, and torch carries the gradients from there to shared parameters and through
    expressions. A backward pass takes, for each sample, ``2 * angles`` runs by parameter shift, or 2 by SPSA.
    Each further order of derivative multiplies the runs by as much again.

    :param parametrized: the circuit, which is transpiled for the backend here.
    :param readout: what is measured.
    :param queue: sends the jobs, and keeps the budget.
    :param gradient: one of ``GRADIENTS``.
    :raises ValueError: if the circuit cannot be transpiled for the backend.
    """

    def __init__(self, parametrized: ParametrizedCircuit, readout: Readout, queue: JobQueue, gradient: str) -> None:
        self.readout = readout
        self.queue = queue
        self.gradient = gradient
        self.observables = list(readout.observables)
        self.n_bases = len(measurement_groups(self.observables))
        self.circuit, expressions = _with_own_angles(parametrized.circuit)
        self.angles = Angles(expressions, parametrized.input_params, parametrized.weight_params)
        if queue.runner.backend is not None:
            self.circuit, self.observables = transpile_once(self.circuit, self.observables, backend=queue.runner.backend)
        self.circuit.name = f"sb3_quantum_{uuid4().hex}"  # the queue tells the jobs of its circuits apart by name
        # The angles that are left after transpiling, in the order in which an Estimator takes their values.
        self._order = [parameter.index for parameter in self.circuit.parameters]

    def __call__(self, inputs: th.Tensor, weights: th.Tensor) -> th.Tensor:
        break_graph(ONLY_EAGER)
        return th.compiler.disable(self._run)(inputs, weights)

    def _run(self, inputs: th.Tensor, weights: th.Tensor) -> th.Tensor:
        _require_eager(inputs)
        angles = self.angles(inputs, weights)  # (B, n_angles)
        return self.readout.from_expectations(_OnBackend.apply(angles, self))

    def simulator_on(self, device: th.device, dtype: th.dtype) -> str:
        return f"backend {self.queue.runner.name}"

    def cost(self, samples: int) -> Cost:
        """Return the cost of one forward pass on a batch of ``samples`` samples."""
        return self.queue.cost(samples, self.n_bases)

    def values(self, angles: np.ndarray) -> np.ndarray:
        """Map angles ``(..., n_angles)`` to expectation values ``(..., n_observables)``."""
        if not np.isfinite(angles).all():
            raise FloatingPointError("The circuit's angles are not finite, so no job was sent")
        *leading_shape, n_angles = angles.shape
        rows = angles.reshape(math.prod(leading_shape), n_angles)
        values = self.queue.run(self.circuit, self.observables, rows[:, self._order], self.n_bases)
        return values.reshape(*leading_shape, len(self.observables))

    def jacobian(self, angles: th.Tensor) -> th.Tensor:
        """Map angles ``(..., n_angles)`` to the derivatives ``(..., n_angles, n_observables)`` of the expectation values."""
        method = self._spsa if self.gradient == "spsa" else self._parameter_shift
        return method(angles.cpu().double()).to(angles)

    def _parameter_shift(self, angles: th.Tensor) -> th.Tensor:
        """Shift each angle by itself. Apart from shot noise, the result is exact."""
        shifts = np.pi / 2 * th.eye(angles.shape[-1], dtype=angles.dtype, device="cpu")
        return self._difference(angles.unsqueeze(-2), shifts) / 2

    def _spsa(self, angles: th.Tensor) -> th.Tensor:
        """Shift all angles at once, each with a random sign. The result is noisy, and its mean is near the derivatives."""
        signs = 2.0 * th.randint(2, angles.shape, device="cpu") - 1
        difference = self._difference(angles, SPSA_STEP * signs)  # (..., n_observables)
        return signs.unsqueeze(-1) * difference.unsqueeze(-2) / (2 * SPSA_STEP)

    def _difference(self, angles: th.Tensor, shifts: th.Tensor) -> th.Tensor:
        """Return the expectation values at ``angles + shifts`` minus those at ``angles - shifts``, from one call."""
        above, below = _OnBackend.apply(th.stack([angles + shifts, angles - shifts]), self)
        return above - below


class _OnBackend(th.autograd.Function):
    """An engine's expectation values as a function of the angles. Its Jacobian calls it again, so it has every derivative."""

    @staticmethod
    def forward(ctx: Any, angles: th.Tensor, engine: BackendEngine) -> th.Tensor:
        ctx.engine = engine
        ctx.jacobian = None
        ctx.save_for_backward(angles)
        return th.from_numpy(engine.values(angles.detach().cpu().double().numpy())).to(angles)

    @staticmethod
    def backward(ctx: Any, upstream: th.Tensor) -> tuple[th.Tensor, None]:
        _require_eager(upstream)
        # One job serves every backward pass through a retained graph, unless a higher derivative needs its own graph.
        if ctx.jacobian is None or (th.is_grad_enabled() and not ctx.jacobian.requires_grad):
            ctx.jacobian = ctx.engine.jacobian(*ctx.saved_tensors)
        return (ctx.jacobian * upstream.unsqueeze(-2)).sum(-1), None


def _require_eager(tensor: th.Tensor) -> None:
    if not is_eager(tensor):
        raise NotImplementedError(ONLY_EAGER)


def _with_own_angles(circuit: QuantumCircuit) -> tuple[QuantumCircuit, list[ParameterExpression]]:
    """Return the circuit with a fresh parameter in each gate that has any, and the expression that each stands for."""
    gates = list(as_instructions(circuit, keep=lambda op: op.base_class in SHIFTABLE or not has_parameters(op)))
    fresh = ParameterVector("angle", sum(has_parameters(gate) for gate, _ in gates))
    result = circuit.copy_empty_like()
    result.global_phase = 0
    expressions = []
    for gate, qubits in gates:
        if has_parameters(gate):
            expressions.append(gate.params[0])
            result.append(gate.base_class(fresh[len(expressions) - 1]), qubits)
        else:
            result.append(gate, qubits)
    return result, expressions
