"""The layer's engines as qiskit-machine-learning networks, which compute in NumPy and return whole Jacobians."""

from collections.abc import Callable, Sequence

import numpy as np
import torch as th
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.gradients import ParamShiftEstimatorGradient
from qiskit_machine_learning.neural_networks import EstimatorQNN, NeuralNetwork

from sb3_quantum.quantum.circuits import ParametrizedCircuit
from sb3_quantum.quantum.device import DeviceEngine

Engine = Callable[[th.Tensor, th.Tensor], th.Tensor]  # inputs (B, n_inputs), weights -> (B, n_outputs), differentiable


class _OnEngine:
    """The two methods of a ``NeuralNetwork``, from an engine."""

    engine: Engine
    input_gradients: bool

    def _forward(self, input_data: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray:
        return self.engine(*_as_tensors(input_data, weights)).numpy()

    def _backward(self, input_data: np.ndarray | None, weights: np.ndarray | None) -> tuple[np.ndarray | None, np.ndarray]:
        inputs, weight = _as_tensors(input_data, weights)
        rows = [th.autograd.functional.jacobian(lambda x, w: self.engine(x[None], w)[0], (row, weight)) for row in inputs]
        by_input, by_weight = (np.stack(part) for part in zip(*rows, strict=True))
        return by_input if self.input_gradients else None, by_weight


class CompiledQNN(_OnEngine, NeuralNetwork):
    """A ``NeuralNetwork`` on the compiled kernels, with the attributes of an ``EstimatorQNN``."""

    def __init__(self, engine: Engine, model: ParametrizedCircuit, observables: Sequence[SparsePauliOp]) -> None:
        self.engine, self.observables = engine, observables
        self.circuit, self.input_params, self.weight_params = model
        super().__init__(len(self.input_params), len(self.weight_params), False, len(observables), input_gradients=True)


class BroadcastEstimatorQNN(_OnEngine, EstimatorQNN):
    """An ``EstimatorQNN`` that sends each pass as one broadcast job, with its observables laid out for the device."""

    def __init__(self, engine: DeviceEngine, model: ParametrizedCircuit, observables: Sequence[SparsePauliOp]) -> None:
        self.engine, runner = engine, engine.queue.runner
        super().__init__(
            circuit=model.circuit,
            estimator=runner.estimator,
            observables=observables,
            input_params=model.input_params,
            weight_params=model.weight_params,
            gradient=ParamShiftEstimatorGradient(runner.estimator),
            input_gradients=True,
            default_precision=runner.shots**-0.5 if runner.shots else 0.0,
        )


def _as_tensors(input_data: np.ndarray | None, weights: np.ndarray | None) -> tuple[th.Tensor, th.Tensor]:
    """A ``NeuralNetwork`` passes ``None`` for what its circuit does not have."""
    return (
        th.tensor(np.zeros((1, 0)) if input_data is None else input_data),
        th.tensor(np.zeros(0) if weights is None else weights),
    )
