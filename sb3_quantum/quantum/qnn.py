"""The layer's engines as qiskit-machine-learning networks, which compute in NumPy and return whole Jacobians."""

import numpy as np
import torch as th
from qiskit_machine_learning.gradients import ParamShiftEstimatorGradient
from qiskit_machine_learning.neural_networks import EstimatorQNN, NeuralNetwork

from sb3_quantum.quantum.backends.engine import BackendEngine
from sb3_quantum.quantum.circuits import ParametrizedCircuit
from sb3_quantum.quantum.execution import Engine
from sb3_quantum.quantum.readout import Expectations, Readout


class _OnEngine:
    """A mixin that implements the forward and backward pass of a ``NeuralNetwork`` with an engine."""

    engine: Engine
    input_gradients: bool
    _output_shape: tuple[int, ...]

    def _forward(self, input_data: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray:
        outputs = self.engine(*_as_tensors(input_data, weights)).numpy()
        return outputs.reshape(len(outputs), *self._output_shape)

    @th.enable_grad()
    def _backward(self, input_data: np.ndarray | None, weights: np.ndarray | None) -> tuple[np.ndarray | None, np.ndarray]:
        # With a copy of the weights for each sample, one backward pass gives an output's gradients for all samples.
        inputs, shared_weights = _as_tensors(input_data, weights)
        leaves = (inputs.requires_grad_(), shared_weights.repeat(len(inputs), 1).requires_grad_())
        outputs = self.engine(*leaves)  # (B, n_outputs)
        gradients = [th.autograd.grad(output, leaves, retain_graph=True) for output in outputs.sum(0)]

        # Each Jacobian has the shape (B, *output_shape, n_inputs or n_weights).
        input_jacobian, weight_jacobian = (
            th.stack(rows, dim=1).unflatten(1, self._output_shape).numpy() for rows in zip(*gradients, strict=True)
        )
        return input_jacobian if self.input_gradients else None, weight_jacobian


class CompiledQNN(_OnEngine, NeuralNetwork):
    """A ``NeuralNetwork`` on any engine, with the attributes of an ``EstimatorQNN``."""

    def __init__(self, engine: Engine, parametrized: ParametrizedCircuit, readout: Readout) -> None:
        self.engine = engine
        self.circuit, self.input_params, self.weight_params = parametrized
        self.observables = readout.observables if isinstance(readout, Expectations) else []
        super().__init__(
            num_inputs=len(self.input_params),
            num_weights=len(self.weight_params),
            sparse=False,
            output_shape=readout.shape,
            input_gradients=True,
        )


@EstimatorQNN.register
class CompiledEstimatorQNN(CompiledQNN):
    """A ``CompiledQNN`` whose outputs are expectation values.

    It is registered as an ``EstimatorQNN``, because Qiskit's ``EffectiveDimension`` reads the outputs of every other
    network as probabilities.
    """


class BroadcastEstimatorQNN(_OnEngine, EstimatorQNN):
    """An ``EstimatorQNN`` that sends each pass as one broadcast job, with its observables laid out for the backend."""

    def __init__(self, engine: BackendEngine, parametrized: ParametrizedCircuit, readout: Expectations) -> None:
        self.engine = engine
        runner = engine.queue.runner
        super().__init__(
            circuit=parametrized.circuit,
            estimator=runner.estimator,
            observables=readout.observables,
            input_params=parametrized.input_params,
            weight_params=parametrized.weight_params,
            gradient=ParamShiftEstimatorGradient(runner.estimator),
            input_gradients=True,
            default_precision=runner.shots**-0.5 if runner.shots else 0.0,
        )


def as_network(engine: Engine, parametrized: ParametrizedCircuit, readout: Readout) -> CompiledQNN | BroadcastEstimatorQNN:
    """Wrap an engine in the network that a layer shows as its ``neural_network``."""
    if not isinstance(readout, Expectations):
        return CompiledQNN(engine, parametrized, readout)
    if isinstance(engine, BackendEngine):
        return BroadcastEstimatorQNN(engine, parametrized, readout)
    return CompiledEstimatorQNN(engine, parametrized, readout)


def _as_tensors(input_data: np.ndarray | None, weights: np.ndarray | None) -> tuple[th.Tensor, th.Tensor]:
    """A ``NeuralNetwork`` passes ``None`` for what its circuit does not have."""
    return (
        th.tensor(np.zeros((1, 0)) if input_data is None else input_data),
        th.tensor(np.zeros(0) if weights is None else weights),
    )
