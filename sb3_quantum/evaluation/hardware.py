"""What a backend does to an agent's choices, from one job: a sample of the states of simulated games."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass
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
from sb3_quantum.evaluation.scores import MOST_EPISODES, watch_ideal_games
from sb3_quantum.evaluation.trace import q_values
from sb3_quantum.networks.parts import acting_circuit
from sb3_quantum.quantum.backends.cost import SHOTS_PER_JOB, Cost
from sb3_quantum.quantum.backends.engine import BackendEngine
from sb3_quantum.quantum.backends.jobs import JobQueue
from sb3_quantum.quantum.layer import QuantumLayer, made_ideal, seeded_shots

MOST_STATES = 5_000
RESAMPLES = 2_000


@dataclass(frozen=True)
class Estimate:
    """A mean over the sampled states, with its 95% interval for the mean over all states of the games."""

    mean: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


@dataclass(frozen=True)
class Deviation:
    """How far an agent is from itself on the ideal simulator. What an agent does not have is ``None``.

    :param output_error: the absolute error of the circuit's expectation values.
    :param agreement: how often a discrete action is the same.
    :param action_error: the absolute error of a continuous action.
    :param q_error: the absolute error of the Q-values, in the game's points.
    :param regret: the ideal Q-value of the best action, less that of the action that was chosen.
    """

    output_error: Estimate
    agreement: Estimate | None = None
    action_error: Estimate | None = None
    q_error: Estimate | None = None
    regret: Estimate | None = None


@dataclass(frozen=True)
class BackendComparison:
    """The result of :func:`compare_on_backend`, with all that it was measured under.

    :param scores: those of the games on the ideal simulator.
    :param steps: in all those games together.
    :param states: how many of these were sent.
    :param shots: for each state and basis.
    :param cost: of the job.
    :param shots_only: the control: as many shots of the ideal circuit.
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
    """Play games on the ideal simulator, and run the circuit for a sample of their states on a backend, as one job.

    The model is not changed, and its own noise, shots or backend are not used.

    :param model: one that holds its env, as from ``load_agent``.
    :param backend: as for ``set_backend``.
    :param states: the size of the sample, in which every step is as likely. If the games have fewer, all are sent.
    :param shots: for each state and basis.
    :param episodes: with ``protocol``, ``epsilon`` and ``seed``, the games, as for ``evaluate``.
    :param max_seconds: the budget in billed time. The default is 180, and none on a local simulator.
    :param out: a JSON file for the job's id and then its results. The same call with that file pays for no second job.
    :raises ValueError: if the agent has no circuit, the sample does not fit one job, or ``out`` holds another job.
    :raises BudgetError: before any game, if the job would exceed the budget.
    :raises JobError: if the job gives no result.
    """
    circuit = acting_circuit(model)
    if circuit is None:
        raise ValueError("This agent has no circuit, so there is nothing to run on a backend")
    states = checks.integer("states", states, minimum=2, maximum=MOST_STATES)
    shots = checks.integer("shots", shots, maximum=SHOTS_PER_JOB)
    episodes = checks.integer("episodes", episodes, maximum=MOST_EPISODES)
    player = Player(model, epsilon, seed, protocol)

    queue = JobQueue(backend, shots, max_seconds=max_seconds)
    with th.random.fork_rng(devices=[]):
        layer = QuantumLayer(
            *circuit.parametrized_circuit, circuit.observables, queue, initial_weights=circuit.weight.detach().cpu()
        )
    engine = layer.engine
    assert isinstance(engine, BackendEngine)
    if (cost := engine.cost(states)).jobs > 1:
        raise ValueError(f"These states take {cost.shots:,} shots, and one job has at most {SHOTS_PER_JOB:,}. Ask for less.")
    file = None if out is None else JobFile(Path(out), queue.runner)
    if file is None or not file.is_paid:
        queue.require_budget(cost, f"Running {states:,} states")

    sample = _Sample(states, np.random.default_rng(player.seed))
    scores = watch_ideal_games(player, episodes, sample.offer)
    if len(sample.games) < 2:
        raise ValueError("The games have only one step in all. Play more episodes.")
    ideal = _respond(player, sample.games, circuit)

    with th.no_grad(), seeded_shots(player.seed):
        measured = layer(ideal.inputs) if file is None else file.outputs(layer, queue, ideal.inputs)
    with th.no_grad(), seeded_shots(player.seed):
        layer.set_backend(shots=shots)
        sampled = layer(ideal.inputs)
    comparison = BackendComparison(
        env=player.recipe.id,
        protocol=protocol and protocol.lower(),
        epsilon=player.epsilon,
        seed=player.seed,
        scores=scores,
        steps=sample.seen,
        states=len(sample.games),
        backend=queue.runner.name,
        shots=shots,
        cost=engine.cost(len(sample.games)),
        on_backend=_deviation(player, ideal, _respond(player, sample.games, circuit, measured)),
        shots_only=_deviation(player, ideal, _respond(player, sample.games, circuit, sampled)),
    )
    if file is not None:
        file.update(comparison=asdict(comparison))
    return comparison


class _Sample:
    """A uniform sample of the states that it is offered, without keeping them all (reservoir sampling)."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self.size = size
        self.rng = rng
        self.seen = 0
        self.games: list[Episode] = []

    def offer(self, games: Sequence[Episode]) -> None:
        for game in games:
            self.seen += 1
            place = self.seen - 1 if self.seen <= self.size else int(self.rng.integers(self.seen))
            if place < self.size:
                state = copy.copy(game)
                state.observation = copy.deepcopy(game.observation)
                self.games[place : place + 1] = [state]


@dataclass(frozen=True)
class _Response:
    """What an agent computes, with one row for each state. ``inputs`` and ``outputs`` are its circuit's."""

    inputs: th.Tensor
    outputs: th.Tensor
    actions: np.ndarray
    q: np.ndarray | None


def _respond(player: Player, games: Sequence[Episode], circuit: QuantumLayer, outputs: th.Tensor | None = None) -> _Response:
    """Run the agent's own network, with ``outputs`` in the place of its circuit's ideal ones if they are given."""
    passes: list[tuple[th.Tensor, th.Tensor]] = []

    def replace(_: th.nn.Module, arguments: tuple[th.Tensor], ideal: th.Tensor) -> th.Tensor:
        used = ideal if outputs is None else outputs.to(ideal)
        passes.append((arguments[0].cpu(), used.cpu()))
        return used

    with made_ideal(player.model), circuit.register_forward_hook(replace):
        actions = player.greedy(games)[0]
        q = q_values(player.model, observations(games))
    return _Response(*passes[0], actions, None if q is None else q / player.value_scale)


def _deviation(player: Player, ideal: _Response, other: _Response) -> Deviation:
    def error(first: np.ndarray, second: np.ndarray) -> Estimate:
        return _mean(np.abs(first - second).reshape(len(first), -1).mean(axis=1))

    found = {"output_error": error(ideal.outputs.numpy(), other.outputs.numpy())}
    if isinstance(player.model.action_space, spaces.Box):
        found["action_error"] = error(ideal.actions, other.actions)
    else:
        found["agreement"] = _share((ideal.actions == other.actions).reshape(len(ideal.actions), -1).all(axis=1))
    if ideal.q is not None and other.q is not None:
        found["q_error"] = error(ideal.q, other.q)
        found["regret"] = _mean(ideal.q.max(axis=1) - ideal.q[np.arange(len(ideal.q)), other.actions])
    return Deviation(**found)


def _share(flags: np.ndarray) -> Estimate:
    """With Wilson's interval, which holds near 0 and 1 too."""
    low, high = stats.binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")
    return Estimate(float(flags.mean()), float(low), float(high))


def _mean(values: np.ndarray) -> Estimate:
    """With a percentile bootstrap, as errors are skewed and never negative."""
    low, high = stats.bootstrap([values], np.mean, n_resamples=RESAMPLES, method="percentile", rng=0).confidence_interval
    return Estimate(float(values.mean()), float(low), float(high))
