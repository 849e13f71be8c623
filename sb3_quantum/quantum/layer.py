"""A Qiskit circuit as a torch module."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import torch as th
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN

from sb3_quantum.quantum import released, stock
from sb3_quantum.quantum.backends.jobs import JobQueue
from sb3_quantum.quantum.circuits import Observables, ParametrizedCircuit, check_parameters, pauli_sums
from sb3_quantum.quantum.execution import Backend, Condition, Engine, Execution, checked_shots
from sb3_quantum.quantum.qnn import BroadcastEstimatorQNN, CompiledQNN, as_network
from sb3_quantum.quantum.readout import Expectations, Interpret, Readout, probabilities_of
from sb3_quantum.quantum.simulators.statevector import StatevectorEngine
from sb3_quantum.quantum.weights import InitialWeights, initialize

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

    from sb3_quantum.quantum.compile.noise import Noise

PICKLE_VERSION = 2


class QuantumLayer(TorchConnector):
    """A Qiskit circuit as a torch module, which maps inputs to expectation values or probabilities.

    By default the circuit is simulated exactly by compiled kernels, with gradients from the adjoint method. The layer's
    only parameter is one flat ``weight``, whatever runs the circuit. Its attribute ``parametrized_circuit`` is the named
    tuple ``(circuit, input_params, weight_params)``.

    :param circuit: any unitary circuit, which may begin with ``raw_feature_vector``. It is copied.
    :param input_params: its parameters that take the inputs, in the inputs' order.
    :param weight_params: its other parameters, in the order of ``weight``.
    :param observables: real Pauli sums, as ``SparsePauliOp`` or labels. The default is Z on each qubit, qubit 0 first.
    :param backend: a Qiskit backend or Estimator to run on. :meth:`set_backend` describes this and the next five arguments.
    :param shots: the number of shots for each measurement basis.
    :param noise: the noise of the compiled simulator.
    :param gradient: the gradient method on a backend.
    :param max_shots: the budget in shots on a backend.
    :param max_seconds: the budget in billed time on a backend.
    :param weight_init: how the weights are drawn: ``"small_normal"`` (the default, as in the thesis), ``"uniform"``
        over a full turn, ``"qiskit"`` (from -1 to 1, as ``TorchConnector`` does) or ``"zeros"``.
    :param initial_weights: the weights themselves, in place of a draw.
    :param probabilities: in place of expectation values, return the probability of each outcome of measuring all qubits
        (``True``) or the listed ones. The first qubit is an outcome's lowest bit.
    :param interpret: maps an outcome to an index into ``output_shape``, where its probability is added.
    :param output_shape: the shape of one sample's outputs. It is given together with ``interpret``.
    :raises ValueError: if the circuit cannot be compiled, or an argument is malformed or would be ignored.
    :raises MemoryError: if the circuit's state does not fit in memory.
    """

    _neural_network: CompiledQNN | BroadcastEstimatorQNN

    def __init__(
        self,
        circuit: QuantumCircuit,
        input_params: Sequence[Parameter] | None = None,
        weight_params: Sequence[Parameter] | None = None,
        observables: Observables | None = None,
        backend: Backend | None = None,
        *,
        shots: int | None = None,
        noise: Noise | None = None,
        gradient: str | None = None,
        max_shots: int | None = None,
        max_seconds: float | None = None,
        weight_init: str | None = None,
        initial_weights: InitialWeights | None = None,
        probabilities: bool | Sequence[int] = False,
        interpret: Interpret | None = None,
        output_shape: int | Sequence[int] | None = None,
    ) -> None:
        if not isinstance(circuit, QuantumCircuit) or not circuit.num_qubits:
            raise ValueError(f"circuit must be a QuantumCircuit with at least one qubit, not {type(circuit).__name__}")
        self.parametrized_circuit = ParametrizedCircuit(
            circuit.copy(),
            input_params=[] if input_params is None else list(input_params),
            weight_params=[] if weight_params is None else list(weight_params),
        )
        check_parameters(*self.parametrized_circuit)

        self._readout: Readout
        if probabilities is False:
            if interpret is not None or output_shape is not None:
                raise ValueError("interpret and output_shape would be ignored without probabilities")
            self._readout = Expectations(pauli_sums(observables, circuit))
        elif observables is not None:
            raise ValueError("observables would be ignored: the outputs are probabilities. Give only one of the two.")
        else:
            self._readout = probabilities_of(circuit, probabilities, interpret, output_shape)

        # Choosing the backend builds the network that TorchConnector wraps, so it comes first.
        self._ideal: StatevectorEngine | None = None
        self.set_backend(backend, shots=shots, noise=noise, gradient=gradient, max_shots=max_shots, max_seconds=max_seconds)
        super().__init__(self._neural_network)
        del self._parameters["_weights"]  # TorchConnector's second name for the same parameter
        initialize(self.weight, weight_init, initial_weights)

    @classmethod
    def from_qnn(cls, qnn: EstimatorQNN | SamplerQNN, initial_weights: InitialWeights | None = None, **options: Any) -> Self:
        """Build a layer with the outputs and the initial weights of ``TorchConnector(qnn, initial_weights)``.

        The inputs always get their gradient, whatever ``qnn.input_gradients`` says, and the outputs are never sparse.
        A statevector primitive is replaced by the compiled kernels, with as many shots as it takes or imitates.
        Any other Estimator stays, as the ``backend``.

        :param qnn: an ``EstimatorQNN`` or a ``SamplerQNN`` of qiskit-machine-learning.
        :param initial_weights: the weights. By default they are drawn as ``TorchConnector`` draws them.
        :param options: the arguments of :meth:`set_backend`. If any is given, the network's primitive is ignored;
            ``shots=None`` gives exact values.
        :return: the new layer.
        :raises ValueError: for another kind of network or of Sampler, or a circuit that cannot be compiled.
        """
        circuit_arguments = stock.circuit_arguments(qnn)
        backend_arguments = options or stock.backend_arguments(qnn)
        weight_init = "qiskit" if initial_weights is None else None
        return cls(**circuit_arguments, **backend_arguments, initial_weights=initial_weights, weight_init=weight_init)

    @property
    def weight(self) -> th.Tensor:
        """The circuit's weights, in the order of ``weight_params``."""
        if (weight := self._parameters.get("weight")) is None:  # while TorchConnector registers it
            raise AttributeError("weight")
        return weight

    @property
    def observables(self) -> list[SparsePauliOp]:
        """The observable of each output. The list is empty if the outputs are probabilities."""
        return self._readout.observables if isinstance(self._readout, Expectations) else []

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of one sample's outputs."""
        return self._readout.shape

    @property
    def engine(self) -> Engine:
        """The simulator or backend that runs the circuit now, as a function of inputs and weights."""
        return self._neural_network.engine

    @property
    def ideal(self) -> StatevectorEngine:
        """The exact, noiseless engine, whatever the backend."""
        if self._ideal is None:
            self._ideal = StatevectorEngine(self.parametrized_circuit, self._readout)
        return self._ideal

    @property
    def is_ideal(self) -> bool:
        """Whether the circuit now runs without noise, shots or a backend."""
        return self._execution.is_ideal

    @property
    def is_deterministic(self) -> bool:
        """Whether the same inputs give the same outputs: no shots, and no backend."""
        return self._execution.is_deterministic

    @property
    def condition(self) -> Condition:
        """The backend's name, the noise's rates or name, and the shots with which the circuit now runs."""
        return self._execution.condition

    def simulator_on(self, device: th.device | str) -> str:
        """Choose the kernels that compute the circuit on a device, in the weights' precision, and return their name.

        On a GPU, the first call checks the kernels there against the CPU's. If they fail, it warns and takes the CPU's.

        :param device: the torch device of the inputs.
        :return: ``"numba"``, ``"triton"`` or ``"torch"``; with noise or shots, words such as ``"numba with noise"``;
            on a backend, ``"backend"`` and its name.
        :raises RuntimeError: if the choice is still open while a CUDA graph is being captured.
        """
        device = th.device(device)
        if device.type != "cpu" and device.index is None:
            device = th.empty(0, device=device).device  # "cuda" means the current one
        return self.engine.simulator_on(device, th.promote_types(self.weight.dtype, th.float32))

    def is_capturable_on(self, device: th.device | str) -> bool:
        """Tell whether a CUDA graph can hold the layer. As with any module, run both passes once before the capture.

        :param device: the torch device of the inputs.
        :return: ``True`` if the forward and the backward pass on that device never wait for the host.
        """
        return th.device(device).type == "cuda" and self.simulator_on(device) in ("triton", "torch")

    def set_backend(
        self,
        backend: Backend | None = None,
        *,
        shots: int | None = None,
        noise: Noise | None = None,
        gradient: str | None = None,
        max_shots: int | None = None,
        max_seconds: float | None = None,
    ) -> None:
        """Choose what runs the circuit, and keep the weights. With no arguments, it is the ideal simulator.

        :param backend: an Estimator V2, a ``BackendV2``, ``"aer"``, or the name of a fake backend such as ``"fake_manila"``.
        :param shots: the number of shots for each measurement basis, on ``backend`` or on the compiled simulator.
        :param noise: the noise of the compiled simulator: a dict of rates, an Aer ``NoiseModel``, or a backend or its name.
        :param gradient: the gradient method on ``backend``: ``"parameter_shift"`` (the default) or ``"spsa"``.
        :param max_shots: the most shots that may be sent to ``backend`` in all. The default is 10 million, and no limit
            on a local simulator.
        :param max_seconds: the most time that ``backend`` may bill in all. The default is 180, and no limit on a local
            simulator.
        :raises ValueError: if an argument is malformed or would be ignored. The layer is then unchanged.
        """
        execution = Execution.from_options(
            self.parametrized_circuit, self._readout, backend, shots, noise, gradient, max_shots, max_seconds
        )
        self._set_execution(execution)

    def _set_execution(self, execution: Execution) -> None:
        engine = execution.make_engine(self.parametrized_circuit, self._readout, lambda: self.ideal)
        self._neural_network = as_network(engine, self.parametrized_circuit, self._readout)
        self._execution = execution

    @contextmanager
    def made_ideal(self) -> Iterator[None]:
        """Run on the ideal simulator inside a ``with`` block, and restore the backend, noise and shots after it."""
        execution = self._execution
        network = self._neural_network
        self.set_backend()
        try:
            yield
        finally:
            self._execution = execution
            self._neural_network = network

    def forward(self, input_data: th.Tensor | None = None) -> th.Tensor:
        """Run the circuit for each sample.

        :param input_data: the inputs ``(..., n_inputs)``, or ``None`` if the circuit has none.
        :return: the outputs ``(..., *output_shape)``, on the inputs' device. They have the inputs' dtype, or the weights'
            if the inputs are integers.
        :raises ValueError: if the inputs are complex, or their last axis is not the circuit's number of inputs.
        :raises BudgetError: on a backend, if the pass would exceed the budget.
        :raises JobError: on a backend, if a job gives no result.
        """
        weight = self.weight
        n_inputs = len(self.parametrized_circuit.input_params)
        output_shape = self._readout.shape
        engine = self._neural_network.engine
        inputs = weight.new_zeros(0) if input_data is None else input_data

        # The usual case, a float32 batch with flat outputs, needs no conversion.
        is_batch = inputs.dim() == 2 and inputs.shape[1] == n_inputs and len(output_shape) == 1
        if is_batch and inputs.dtype is weight.dtype is th.float32 and inputs.device == weight.device:
            return engine(inputs, weight)

        if inputs.shape[-1:] != (n_inputs,) or inputs.is_complex():
            raise ValueError(
                f"The circuit takes {n_inputs} real inputs, and got {inputs.dtype} of shape {tuple(inputs.shape)}"
            )
        # Engines take a batch (B, n_inputs) in float32 or float64.
        leading_shape = inputs.shape[:-1]
        dtype = th.promote_types(inputs.dtype, th.float32)
        batch = inputs.reshape(math.prod(leading_shape), n_inputs).to(dtype)
        outputs = engine(batch, weight.to(batch)).reshape(*leading_shape, *output_shape)
        return outputs.to(inputs.dtype if inputs.is_floating_point() else weight.dtype)

    def bind(self, inputs: th.Tensor | np.ndarray) -> QuantumCircuit:
        """Bind the circuit's parameters to one sample's inputs and to the present weights.

        :param inputs: the ``n_inputs`` values of one sample.
        :return: a new circuit that has no parameters.
        :raises ValueError: if the number of inputs is not the circuit's.
        """
        circuit, input_params, weight_params = self.parametrized_circuit
        values = [*inputs.reshape(-1).tolist(), *self.weight.tolist()]
        return circuit.assign_parameters(dict(zip([*input_params, *weight_params], values, strict=True)))

    def extra_repr(self) -> str:
        circuit, inputs, weights = self.parametrized_circuit
        n_outputs = math.prod(self.output_shape)
        return f"qubits={circuit.num_qubits}, inputs={len(inputs)}, weights={len(weights)}, outputs={n_outputs}"

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """A stock ``TorchConnector`` requires the weights under a second name. Safetensors requires that it is a copy."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if not keep_vars:  # tracing and export ask for the parameters themselves
            destination[f"{prefix}_weights"] = self.weight.detach().clone()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        state_dict.pop(f"{prefix}_weights", None)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the engines, so that a pickle does not depend on how this release simulates a circuit."""
        state = {name: value for name, value in super().__getstate__().items() if name not in ("_neural_network", "_ideal")}
        state["model"] = state.pop("parametrized_circuit")  # its key in every version of the format
        return state | {"_pickle_version": PICKLE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state.pop("_pickle_version", 1)
        if version > PICKLE_VERSION:
            raise ValueError(f"This layer was pickled in format {version}, which is newer than this sb3-quantum. Upgrade it.")
        state["parametrized_circuit"] = state.pop("model")
        super().__setstate__(released.migrated(state) if version == 1 else state)
        self._ideal = None
        self._set_execution(self._execution)


def quantum_layers(agent: BaseAlgorithm | th.nn.Module) -> list[QuantumLayer]:
    """Find the quantum layers of an agent.

    :param agent: an SB3 model, or any torch module.
    :return: the layers in the order of ``modules()``, so that a target network's come after the online network's.
    """
    network = cast(th.nn.Module, getattr(agent, "policy", agent))
    return [module for module in network.modules() if isinstance(module, QuantumLayer)]


@contextmanager
def made_ideal(agent: BaseAlgorithm | th.nn.Module) -> Iterator[None]:
    """Run every circuit of an agent on the ideal simulator inside a ``with`` block, so that it spends no shots or billed time.

    :param agent: an SB3 model, or any torch module.
    """
    with ExitStack() as stack:
        for layer in quantum_layers(agent):
            stack.enter_context(layer.made_ideal())
        yield


@contextmanager
def seeded_shots(seed: int) -> Iterator[None]:
    """Make the shots inside a ``with`` block repeatable. They come from torch's CPU generator, which is restored after it.

    :param seed: the generator's seed inside the block.
    """
    with th.random.fork_rng(devices=[]):
        th.default_generator.manual_seed(seed)
        yield


def set_backend(
    agent: BaseAlgorithm | th.nn.Module,
    backend: Backend | None = None,
    *,
    shots: int | None = None,
    noise: Noise | None = None,
    gradient: str | None = None,
    max_shots: int | None = None,
    max_seconds: float | None = None,
) -> None:
    """Choose what runs every circuit of an agent. With no further arguments, it is the ideal simulator.

    :meth:`QuantumLayer.set_backend` lists the values that each option takes. All circuits share one budget. The choice is
    not saved with the model, so neither is any credential.

    :param agent: an SB3 model, or any torch module.
    :param backend: a Qiskit backend or Estimator to run on, or its name.
    :param shots: the number of shots for each measurement basis.
    :param noise: the noise of the compiled simulator.
    :param gradient: the gradient method on a backend.
    :param max_shots: the budget in shots on a backend.
    :param max_seconds: the budget in billed time on a backend.
    :raises ValueError: if the agent has no circuit, or an argument is malformed or would be ignored.
    """
    layers = quantum_layers(agent)
    if not layers:
        raise ValueError("This agent has no circuit, so a backend, shots or noise would change nothing")
    if backend is not None:
        backend = JobQueue(backend, checked_shots(shots), max_shots, max_seconds)  # one queue, and so one budget
    for layer in layers:
        layer.set_backend(backend, shots=shots, noise=noise, gradient=gradient, max_shots=max_shots, max_seconds=max_seconds)
