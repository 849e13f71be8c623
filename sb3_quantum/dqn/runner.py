"""Run a policy's updates and its choice of actions: as CUDA graphs where those work, and otherwise eagerly."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import obs_as_tensor

from sb3_quantum.devices import to_device
from sb3_quantum.dqn import rule
from sb3_quantum.dqn.batch import Batch
from sb3_quantum.dqn.cuda_graphs import Graphed, GraphError
from sb3_quantum.dqn.frames import Selection
from sb3_quantum.dqn.options import LearnerOptions
from sb3_quantum.networks.soap import Soap
from sb3_quantum.quantum.layer import quantum_layers
from sb3_quantum.torch_internals import held_tensors

HOST = th.device("cpu")
GRAPH_DEVICES = ("cuda",)
TRIAL_RATES = (1e-4, 3e-4, 5e-5, 2e-4)


class Runner:
    """The learner's two calls to its network. If a graph fails its trial, it warns once and stays eager."""

    def __init__(self, model: DQN) -> None:
        self.model = model
        self.failure: str | None = None
        self._circuits = quantum_layers(model)
        self._device = model.policy.device  # with its index, which the model's own may lack
        self._update = Graphed(UpdateWork(model), model.device, _with_trial_rates)
        self._act = Graphed(ActWork(model), model.device)

    def update(self, batch: Batch, options: LearnerOptions) -> tuple[th.Tensor, th.Tensor]:
        """Take one step of the optimizer. The arguments and the results are those of ``rule.update``."""
        model = self.model
        if self._may_graph():
            for state in model.policy.optimizer.state.values():  # a graph can count steps only on its own device
                if "step" in state and not _is_on(state["step"], model.device):
                    state["step"] = th.as_tensor(state["step"], device=model.device)
            groups = model.policy.optimizer.param_groups
            rates = th.tensor([group["lr"] for group in groups], dtype=th.float32)

            # All else that a recording holds fixed.
            settings = [{key: value for key, value in group.items() if key not in ("params", "lr")} for group in groups]
            constants = [options, model.max_grad_norm, settings]
            if isinstance(batch.observations, Selection):  # the graph gathers from the ring, which moves when it grows
                pixels = batch.observations.ring.pixels
                constants += [pixels.data_ptr(), pixels.shape]

            with self._noting_failure():  # after a failure, the eager update below takes its place
                loss, errors = self._update(UpdateInputs(batch, rates), constants)
                return loss.clone(), errors  # the caller keeps the loss beyond the next replay
        return rule.update(model.policy, batch.ready(model.device), options, model.max_grad_norm)

    def greedy(self, observations: np.ndarray | dict[str, np.ndarray]) -> np.ndarray:
        """The best action for each env, from observations as the model's ``VecEnv`` gives them."""
        tensors = obs_as_tensor(observations, HOST)
        if self._update.is_replaying and self._may_graph():  # an update is the harder trial: actions often agree by chance
            with self._noting_failure():
                return self._act(tensors, None).cpu().numpy()
        return ActWork(self.model).eager(tensors).cpu().numpy()

    def path(self) -> str:
        """How updates run now, for the run's record."""
        if self.failure is not None:
            return f"eager, after CUDA graphs failed: {self.failure}"
        return "CUDA graphs" if self._may_graph() else "eager"

    def _may_graph(self) -> bool:
        """Whether the device, the options, the optimizer and the circuits all allow a CUDA graph."""
        model = self.model
        return (
            model.device.type in GRAPH_DEVICES
            and vars(model)["cuda_graphs"]
            and self.failure is None
            and "capturable" in model.policy.optimizer.defaults
            and all(layer.is_capturable_on(self._device) for layer in self._circuits)
        )

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """Turn a ``GraphError`` into a warning, after which no graph is tried again."""
        try:
            yield
        except GraphError as error:
            self.failure = str(error)
            warnings.warn(f"CUDA graphs are off, because {error}. Training goes on without them, unharmed.", stacklevel=2)


def _is_on(value: th.Tensor | int, device: th.device) -> bool:
    return isinstance(value, th.Tensor) and value.is_cpu == (device.type == "cpu")


class UpdateInputs(NamedTuple):
    batch: Batch
    rates: th.Tensor  # a number for each of the optimizer's groups, in a tensor so that schedules reach a graph


def _with_trial_rates(first_inputs: list[UpdateInputs]) -> list[UpdateInputs]:
    """Rates that change, and that move the weights even where a schedule starts at 0."""
    return [
        UpdateInputs(inputs.batch, th.full_like(inputs.rates, rate))
        for inputs, rate in zip(first_inputs, TRIAL_RATES, strict=True)
    ]


class UpdateWork:
    """``rule.update`` as the ``Work`` of a graph."""

    def __init__(self, model: DQN) -> None:
        self.model = model

    def eager(self, inputs: UpdateInputs) -> tuple[th.Tensor, th.Tensor]:
        return self._update_with(inputs.batch, [{"lr": rate} for rate in inputs.rates.tolist()])

    def recordable(self, inputs: UpdateInputs) -> tuple[th.Tensor, th.Tensor]:
        return self._update_with(inputs.batch, [{"lr": rate, "capturable": True} for rate in inputs.rates])

    def needs_host(self) -> bool:
        optimizer = self.model.policy.optimizer
        return isinstance(optimizer, Soap) and optimizer.refreshes_next()

    def weights(self) -> list[th.Tensor]:
        return [weight for group in self.model.policy.optimizer.param_groups for weight in group["params"]]

    def state(self) -> list[th.Tensor]:
        policy = self.model.policy
        tensors = held_tensors(policy)
        for state in policy.optimizer.state.values():
            for value in state.values():
                tensors += value if isinstance(value, list) else [value]
        return [tensor for tensor in tensors if isinstance(tensor, th.Tensor)]

    def _update_with(self, batch: Batch, changes: list[dict[str, object]]) -> tuple[th.Tensor, th.Tensor]:
        """Change the optimizer's groups for this update only, so that saved models keep plain numbers."""
        model = self.model
        groups = model.policy.optimizer.param_groups
        before = [group.copy() for group in groups]
        for group, change in zip(groups, changes, strict=True):
            group.update(change)
        try:
            return rule.update(model.policy, batch.ready(model.device), LearnerOptions.of(model), model.max_grad_norm)
        finally:
            for group, old in zip(groups, before, strict=True):
                group.clear()
                group.update(old)


class ActWork:
    """The choice of greedy actions as the ``Work`` of a graph."""

    def __init__(self, model: DQN) -> None:
        self.model = model

    def eager(self, observations: PyTorchObs) -> th.Tensor:
        device = self.model.device
        return self.recordable(observations if device.type == "cpu" else to_device(observations, device))

    def recordable(self, observations: PyTorchObs) -> th.Tensor:
        with th.no_grad():
            return self.model.policy._predict(observations, deterministic=True)

    def needs_host(self) -> bool:
        return False

    def weights(self) -> list[th.Tensor]:
        return []

    def state(self) -> list[th.Tensor]:
        """Nothing changes, but a graph reads the network at fixed addresses."""
        return held_tensors(self.model.q_net)
