"""Measure how a backend changes an agent's choices, with one job on a sample of the states of simulated episodes."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch as th
from gymnasium import spaces
from qiskit.primitives import BaseEstimatorV2
from qiskit.providers import BackendV2
from scipy import stats
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum import checks
from sb3_quantum.evaluation.job_file import JobFile
from sb3_quantum.evaluation.player import Episode, Player, observations
from sb3_quantum.evaluation.scores import MAX_EPISODES, watch_ideal_episodes
from sb3_quantum.evaluation.trace import q_values
from sb3_quantum.networks.parts import acting_circuit
from sb3_quantum.quantum.backends.cost import SHOTS_PER_JOB, Cost
from sb3_quantum.quantum.backends.engine import BackendEngine
from sb3_quantum.quantum.backends.jobs import JobQueue
from sb3_quantum.quantum.layer import QuantumLayer, made_ideal, seeded_shots

MAX_STATES = 5_000
RESAMPLES = 2_000


@dataclass(frozen=True)
class SampleMean:
    """A mean over the sampled states, with a 95% interval for the mean over all states of the episodes.

    A format applies to all three numbers, so ``f"{agreement:.0%}"`` gives text such as ``65% (55% to 74%)``.

    :param mean: the mean over the sample.
    :param low: the lower end of the interval.
    :param high: the upper end of the interval.
    """

    mean: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


@dataclass(frozen=True)
class Deviation:
    """How far an agent is from the same agent on the ideal simulator. What an agent does not have is ``None``.

    :param output_error: the absolute error of the circuit's expectation values.
    :param agreement: the share of the states in which a discrete action is the same.
    :param action_error: the absolute error of a continuous action.
    :param q_error: the absolute error of the Q-values, without the reward's scale.
    :param regret: the ideal Q-value of the best action, minus that of the action that was chosen.
    """

    output_error: SampleMean
    agreement: SampleMean | None = None
    action_error: SampleMean | None = None
    q_error: SampleMean | None = None
    regret: SampleMean | None = None


@dataclass(frozen=True)
class BackendComparison:
    """The result of :func:`compare_on_backend`, with the conditions under which it was measured.

    :param env: the env's id.
    :param protocol: the Atari protocol, or ``None`` for the env that the agent was trained on.
    :param epsilon: the probability of a random action in the episodes.
    :param seed: the seed that decided the episodes and the sample.
    :param scores: the episodes' scores, on the ideal simulator.
    :param steps: the steps of all episodes together.
    :param states: how many of their states were sent to the backend.
    :param backend: the backend's name.
    :param shots: the shots for each state and measured basis.
    :param cost: the size of the job, and an estimate of its billed time.
    :param on_backend: the deviation with the backend's outputs.
    :param shots_only: the control, which is the deviation with equally many shots of the ideal circuit.
    """

    env: str
    protocol: str | None
    epsilon: float
    seed: int
    scores: list[float]
    steps: int
    states: int
    backend: str
    shots: int
    cost: Cost
    on_backend: Deviation
    shots_only: Deviation


def compare_on_backend(
    model: BaseAlgorithm,
    backend: BackendV2 | BaseEstimatorV2 | str,
    *,
    states: int = 100,
    shots: int = 1_000,
    episodes: int = 3,
    protocol: str | None = None,
    epsilon: float | None = None,
    seed: int = 0,
    max_seconds: float | None = None,
    out: str | Path | None = None,
) -> BackendComparison:
    """Play episodes on the ideal simulator, and run the circuit for a sample of their states on a backend, as one job.

    The model is not changed, and its own noise, shots or backend are not used.

    :param model: a model that holds its env, as from ``load_agent``.
    :param backend: an Estimator V2, a ``BackendV2``, ``"aer"``, or the name of a fake backend such as ``"fake_manila"``.
    :param states: the size of the sample, from 2 to 5,000. Every step is equally likely to be in it. If the episodes
        have fewer steps, all are sent.
    :param shots: the shots for each state and measured basis.
    :param episodes: the number of episodes to take the states from.
    :param protocol: the Atari protocol, as for ``evaluate``.
    :param epsilon: the probability of a random action, as for ``evaluate``.
    :param seed: decides the episodes, the sample and any simulated shots.
    :param max_seconds: the budget in billed time. The default is 180 seconds, and no limit on a local simulator.
    :param out: a JSON file for the job's id and then its results. The same call with that file pays for no second job.
    :return: how far the agent deviates from its ideal self on the backend, and with shots alone.
    :raises ValueError: if the agent has no circuit, the sample does not fit one job, or ``out`` holds another job.
    :raises BudgetError: before any episode, if the job would exceed the budget.
    :raises JobError: if the job gives no result.
    """
    agent_layer = acting_circuit(model)
    if agent_layer is None:
        raise ValueError("This agent has no circuit, so there is nothing to run on a backend")
    states = checks.integer("states", states, minimum=2, maximum=MAX_STATES)
    shots = checks.integer("shots", shots, maximum=SHOTS_PER_JOB)
    episodes = checks.integer("episodes", episodes, maximum=MAX_EPISODES)
    player = Player(model, epsilon, seed, protocol)

    # A copy of the agent's circuit runs on the backend. Its cost is checked before any episode is played.
    queue = JobQueue(backend, shots, max_seconds=max_seconds)
    weights = agent_layer.weight.detach().cpu()
    with th.random.fork_rng(devices=[]):
        layer = QuantumLayer(*agent_layer.parametrized_circuit, agent_layer.observables, queue, initial_weights=weights)
    engine = layer.engine
    assert isinstance(engine, BackendEngine)
    cost = engine.cost(states)
    if cost.jobs > 1:
        raise ValueError(f"These states take {cost.shots:,} shots, and one job has at most {SHOTS_PER_JOB:,}. Ask for less.")
    job_file = None if out is None else JobFile(Path(out), queue.runner)
    if job_file is None or not job_file.is_paid:
        queue.require_budget(cost, f"Running {states:,} states")

    reservoir = _Reservoir(states, np.random.default_rng(player.seed))
    scores = watch_ideal_episodes(player, episodes, reservoir.offer)
    sample = reservoir.states
    if len(sample) < 2:
        raise ValueError("The games have only one step in all. Play more episodes.")
    ideal = _forward(player, sample, agent_layer)

    # Run the sample on the backend, and then, as the control, with as many shots of the ideal circuit.
    with th.no_grad(), seeded_shots(player.seed):
        backend_outputs = layer(ideal.inputs) if job_file is None else job_file.outputs(layer, queue, ideal.inputs)
    with th.no_grad(), seeded_shots(player.seed):
        layer.set_backend(shots=shots)
        control_outputs = layer(ideal.inputs)

    comparison = BackendComparison(
        env=player.recipe.id,
        protocol=protocol and protocol.lower(),
        epsilon=player.epsilon,
        seed=player.seed,
        scores=scores,
        steps=reservoir.n_offered,
        states=len(sample),
        backend=queue.runner.name,
        shots=shots,
        cost=engine.cost(len(sample)),
        on_backend=_deviation(player, ideal, _forward(player, sample, agent_layer, backend_outputs)),
        shots_only=_deviation(player, ideal, _forward(player, sample, agent_layer, control_outputs)),
    )
    if job_file is not None:
        job_file.update(comparison=asdict(comparison))
    return comparison


class _Reservoir:
    """A uniform sample of the states that it is offered, without keeping them all (reservoir sampling)."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self.size = size
        self.rng = rng
        self.n_offered = 0
        self.states: list[Episode] = []

    def offer(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            self.n_offered += 1
            if len(self.states) < self.size:
                self.states.append(_snapshot(episode))
                continue
            # The new state replaces an earlier one with probability size / n_offered.
            index = int(self.rng.integers(self.n_offered))
            if index < self.size:
                self.states[index] = _snapshot(episode)


def _snapshot(episode: Episode) -> Episode:
    """A copy whose observation and hidden state stay as they are while the episode goes on."""
    return replace(episode, observation=copy.deepcopy(episode.observation))


@dataclass(frozen=True)
class _ForwardPass:
    """What an agent computes for a sample of states."""

    inputs: th.Tensor  # the circuit's, (states, inputs)
    outputs: th.Tensor  # the circuit's, (states, observables)
    actions: np.ndarray  # (states, ...)
    q: np.ndarray | None  # (states, actions)


def _forward(player: Player, states: Sequence[Episode], layer: QuantumLayer, outputs: th.Tensor | None = None) -> _ForwardPass:
    """Run the agent's own network. If ``outputs`` are given, they take the place of the ideal outputs of its ``layer``."""
    calls: list[tuple[th.Tensor, th.Tensor]] = []

    def substitute_outputs(_: th.nn.Module, arguments: tuple[th.Tensor], ideal: th.Tensor) -> th.Tensor:
        used = ideal if outputs is None else outputs.to(ideal)
        calls.append((arguments[0].cpu(), used.cpu()))
        return used

    with made_ideal(player.model), layer.register_forward_hook(substitute_outputs):
        actions, _ = player.greedy(states)
        q = q_values(player.model, observations(states))
    inputs, used_outputs = calls[0]
    return _ForwardPass(inputs, used_outputs, actions, None if q is None else q / player.value_scale)


def _deviation(player: Player, ideal: _ForwardPass, actual: _ForwardPass) -> Deviation:
    n_states = len(ideal.actions)
    measures = {"output_error": _absolute_error(ideal.outputs.numpy(), actual.outputs.numpy())}
    if isinstance(player.model.action_space, spaces.Box):
        measures["action_error"] = _absolute_error(ideal.actions, actual.actions)
    else:
        # An action with several discrete parts agrees only if all parts do.
        is_same = (ideal.actions == actual.actions).reshape(n_states, -1).all(axis=1)
        measures["agreement"] = _proportion(is_same)
    if ideal.q is not None and actual.q is not None:
        measures["q_error"] = _absolute_error(ideal.q, actual.q)
        q_chosen = ideal.q[np.arange(n_states), actual.actions]
        measures["regret"] = _mean(ideal.q.max(axis=1) - q_chosen)
    return Deviation(**measures)


def _absolute_error(ideal: np.ndarray, actual: np.ndarray) -> SampleMean:
    by_state = np.abs(ideal - actual).reshape(len(ideal), -1).mean(axis=1)
    return _mean(by_state)


def _proportion(flags: np.ndarray) -> SampleMean:
    """The share of true ``flags``, with Wilson's interval, which holds near 0 and 1 too."""
    low, high = stats.binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")
    return SampleMean(float(flags.mean()), float(low), float(high))


def _mean(values: np.ndarray) -> SampleMean:
    """The mean with a percentile bootstrap interval, as errors are skewed and never negative."""
    low, high = stats.bootstrap([values], np.mean, n_resamples=RESAMPLES, method="percentile", rng=0).confidence_interval
    return SampleMean(float(values.mean()), float(low), float(high))
