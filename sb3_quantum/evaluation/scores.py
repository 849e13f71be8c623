"""Score an agent. Its circuit runs as its setting says, or as ``set_backend`` has chosen since."""

import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum import checks
from sb3_quantum.envs.recipe import PROTOCOLS, EnvRecipe, emulators
from sb3_quantum.evaluation.player import MAX_EPISODE_LENGTH, Episode, Player
from sb3_quantum.evaluation.workers import available_workers, in_workers
from sb3_quantum.networks.parts import acting_circuit
from sb3_quantum.quantum.backends.cost import Cost
from sb3_quantum.quantum.backends.engine import BackendEngine
from sb3_quantum.quantum.backends.jobs import BudgetError, JobError
from sb3_quantum.quantum.execution import Condition
from sb3_quantum.quantum.layer import QuantumLayer, made_ideal, quantum_layers, seeded_shots

FILE_NAME = "evaluations.jsonl"
FORMAT_VERSION = 2
EPISODES_AT_ONCE = 16  # the batch that fills one tile of the circuit's kernels
MAX_EPISODES = 1_000_000


@dataclass(frozen=True)
class Evaluation:
    """The result of :func:`evaluate`: the scores, and the conditions under which they were measured.

    :param env: the env's id.
    :param protocol: the Atari protocol, or ``None`` for the env that the agent was trained on.
    :param epsilon: the probability of a random action.
    :param seed: the seed that decided the episodes.
    :param scores: each episode's raw score. If all episodes were identical, there is only one.
    :param steps: the steps of all episodes together.
    :param agreement: the share of the steps in which the greedy action was that of the ideal circuit. It is ``None`` if
        the circuit was ideal or the actions are not discrete.
    :param backend: the name of the backend that ran the circuit, if any.
    :param noise: the error rates, or the name of the noise model, if any.
    :param shots: the shots for each measured basis, or ``None`` for exact expectation values.
    :param emulators: what ran an Atari game: ``"wrappers"`` or ``"threaded"``.
    :param copies: how many episodes were not counted, because they repeated the first step for step.
    """

    env: str
    protocol: str | None
    epsilon: float
    seed: int
    scores: list[float]
    steps: int
    agreement: float | None
    backend: str | None = None
    noise: str | dict[str, float] | None = None
    shots: int | None = None
    emulators: str | None = None
    copies: int = 0

    @property
    def mean(self) -> float:
        """The mean of the scores."""
        return float(np.mean(self.scores))

    @property
    def std(self) -> float:
        """The standard deviation of the scores."""
        return float(np.std(self.scores))

    @property
    def circuit(self) -> str:
        """What ran the circuit, in words, such as ``ideal`` or ``fake_manila, 1000 shots``."""
        return describe_condition(self.backend, self.noise, self.shots)

    def summary(self, sign: str = "+-", digits: int = 1) -> str:
        """Write the mean with its standard deviation.

        :param sign: the text between the two.
        :param digits: the number of decimals.
        :return: text such as ``20.3 +- 0.6``. A single score has no deviation.
        """
        mean = f"{self.mean:.{digits}f}"
        if len(self.scores) > 1:
            return f"{mean} {sign} {self.std:.{digits}f}"
        if self.copies:
            return f"{mean} (all {self.copies + 1} games were the same one)"
        return mean


def default_protocols(env: EnvRecipe) -> list[str | None]:
    """The protocols to score an agent under, unless the user chooses: all on Atari, and elsewhere ``None`` for its own env."""
    return [*PROTOCOLS] if env.is_atari else [None]


def describe_condition(backend: str | None, noise: str | dict[str, float] | None, shots: int | None) -> str:
    """Say in words what ran a circuit. The arguments are those fields of an :class:`Evaluation`."""
    parts = [backend]
    if isinstance(noise, dict):
        parts += [f"{channel} {rate:g}" for channel, rate in noise.items()]
    else:
        parts.append(noise)
    if shots:
        parts.append(f"{shots} shots")
    return ", ".join(filter(None, parts)) or "ideal"


def current_condition(model: BaseAlgorithm) -> Condition:
    """The backend, noise and shots with which a model's circuit now runs. Without a circuit, all three are ``None``."""
    layer = _main_layer(model)
    return Condition(backend=None, noise=None, shots=None) if layer is None else layer.condition


def _main_layer(model: BaseAlgorithm) -> QuantumLayer | None:
    """The circuit that chooses the actions, or else the first one anywhere in the model."""
    return acting_circuit(model) or next(iter(quantum_layers(model)), None)


class _Outcome(NamedTuple):
    """The result of one episode. Outcomes sort by the episode's number."""

    number: int
    score: float
    checksum: int  # of all its observations, actions and rewards
    steps: int
    agreed_steps: int  # those in which the ideal circuit would have chosen the same action
    emulators: str | None


def evaluate(
    model: BaseAlgorithm,
    episodes: int = 10,
    *,
    protocol: str | None = None,
    epsilon: float | None = None,
    seed: int = 0,
    progress: Callable[[int], None] | None = None,
) -> Evaluation:
    """Play whole episodes on fresh copies of the model's env. The model is not changed.

    On Linux, Atari episodes are shared among as many processes as torch has threads, if the model is on the CPU and its
    circuit has no shots and no backend.

    :param model: a model that holds its env, as from ``load_agent``.
    :param episodes: the number of episodes. If nothing is random, so that all are identical, they count as one.
    :param protocol: for Atari, ``"thesis"`` or ``"strict"``. The default is the env that the model was trained on.
    :param epsilon: the probability of a random action. The default is 0.01 on Atari, and 0 elsewhere.
    :param seed: decides the episodes. Those of two seeds are independent.
    :param progress: called after each episode with the number of episodes that have ended.
    :return: the raw scores, with the conditions under which they were measured.
    :raises ValueError: if the env cannot be built again, or an episode does not end.
    :raises BudgetError: if the episodes exceed a backend's budget. They are first played on the ideal simulator, so that
        this is usually known before any job is sent. If it happens later, the error has a note with the scores so far.
    :raises JobError: if a backend's job fails. The error has the same note.
    """
    player = Player(model, epsilon, seed, protocol)
    episodes = checks.integer("episodes", episodes, maximum=MAX_EPISODES)
    is_ideal = all(layer.is_ideal for layer in quantum_layers(model))
    compare_with_ideal = not is_ideal and isinstance(model.action_space, spaces.Discrete)
    n_workers = min(_useful_workers(player), episodes)
    layer = _main_layer(model)
    if layer is not None and isinstance(layer.engine, BackendEngine) and layer.engine.queue.has_budget:
        _require_budget(layer.engine, player, episodes)

    # Each job is a generator, which plays nothing until a worker iterates over it.
    jobs = [_play(batch, player, compare_with_ideal=compare_with_ideal) for batch in _batches(episodes, n_workers)]
    outcomes: list[_Outcome] = []
    try:
        with seeded_shots(player.seed):
            for outcome in in_workers(jobs, n_workers):
                outcomes.append(outcome)
                if progress is not None:
                    progress(len(outcomes))
    except (BudgetError, JobError, KeyboardInterrupt) as error:
        scores = [outcome.score for outcome in outcomes]
        error.add_note(f"{len(scores)} of {episodes} games had ended, the shortest first, with the scores {scores}.")
        raise
    outcomes.sort()
    steps = sum(outcome.steps for outcome in outcomes)
    agreed_steps = sum(outcome.agreed_steps for outcome in outcomes)

    # Repeats are dropped only if all episodes are identical. Those that are equal by chance are independent samples,
    # and leaving some out would bias the mean.
    all_identical = len({outcome.checksum for outcome in outcomes}) == 1
    n_counted = 1 if all_identical else episodes
    return Evaluation(
        env=player.recipe.id,
        protocol=protocol and protocol.lower(),
        epsilon=player.epsilon,
        seed=player.seed,
        scores=[outcome.score for outcome in outcomes[:n_counted]],
        steps=steps,
        agreement=agreed_steps / steps if compare_with_ideal else None,
        emulators=outcomes[0].emulators,
        copies=episodes - n_counted,
        **current_condition(model),
    )


def watch_ideal_episodes(player: Player, episodes: int, watch: Callable[[list[Episode]], None]) -> list[float]:
    """Play the episodes of :func:`evaluate` on the ideal simulator, in this process.

    :param player: the model, with its seed, epsilon and protocol.
    :param episodes: the number of episodes.
    :param watch: called before each step, with the episodes that take it as one batch.
    :return: each episode's score.
    """
    outcomes: list[_Outcome] = []
    with made_ideal(player.model):
        for batch in _batches(episodes, n_workers=1):
            outcomes += _play(batch, player, watch=watch)
    return [outcome.score for outcome in sorted(outcomes)]


def _require_budget(engine: BackendEngine, player: Player, episodes: int) -> None:
    """Refuse episodes that the budget does not cover. Each step is a job, and only playing tells how many there are."""
    costs: list[Cost] = []
    watch_ideal_episodes(player, episodes, lambda batch: costs.append(engine.cost(len(batch))))
    try:
        engine.queue.require_budget(sum(costs, Cost()), "Playing these games, with a job for each step,")
    except BudgetError as error:
        raise BudgetError(f"{error} Nothing was sent. compare_on_backend sends a sample of their states as one job.") from None


def _batches(episodes: int, n_workers: int) -> list[list[int]]:
    """Split the episodes' numbers into batches that are played side by side. Each worker gets equally many batches."""
    batches_per_worker = math.ceil(episodes / (n_workers * EPISODES_AT_ONCE))
    return [batch.tolist() for batch in np.array_split(np.arange(episodes), n_workers * batches_per_worker)]


def _useful_workers(player: Player) -> int:
    """How many processes can share the episodes, with the same result as one."""
    if not player.recipe.is_atari:  # other envs may be too quick to gain, or may not survive a fork
        return 1
    # Shots come from one random generator, and a backend has one budget.
    is_deterministic = all(layer.is_deterministic for layer in quantum_layers(player.model))
    return available_workers() if is_deterministic and player.model.device.type == "cpu" else 1


def _play(
    numbers: list[int],
    player: Player,
    *,
    compare_with_ideal: bool = False,
    watch: Callable[[list[Episode]], None] | None = None,
) -> Iterator[_Outcome]:
    """Play the episodes with these ``numbers`` side by side, and yield each one's outcome when it ends."""
    running = {number: player.new_episode(number) for number in numbers}
    checksums = dict.fromkeys(numbers, 0)
    agreed_steps = dict.fromkeys(numbers, 0)
    for steps in range(1, MAX_EPISODE_LENGTH + 1):
        # One pass through the network serves all episodes that are still running.
        batch = list(running.values())
        if watch is not None:
            watch(batch)
        if compare_with_ideal:
            with made_ideal(player.model):
                ideal_actions, _ = player.greedy(batch)
        actions = player.choose(batch)

        for index, (number, episode) in enumerate(list(running.items())):
            if compare_with_ideal and ideal_actions[index] == actions[index]:
                agreed_steps[number] += 1
            observation = episode.observation
            action, reward, info = player.step(episode, actions[index])

            observed = observation.values() if isinstance(observation, dict) else [observation]
            for array in (*observed, action, reward):
                checksums[number] = zlib.crc32(np.ravel(array, order="K").tobytes(), checksums[number])
            if "episode" in info:  # the monitor's record of a whole episode, with its raw score
                score = float(info["episode"]["r"])
                yield _Outcome(number, score, checksums[number], steps, agreed_steps[number], emulators(episode.env))
                running.pop(number).env.close()
        if not running:
            return
    raise ValueError(f"An episode of {player.recipe.id} has not ended after {MAX_EPISODE_LENGTH} steps")
