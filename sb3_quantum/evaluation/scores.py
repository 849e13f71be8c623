"""Score an agent, on whatever runs its circuit: its setting's choice, or that of ``set_backend``."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum import checks
from sb3_quantum.envs.recipe import emulators
from sb3_quantum.evaluation.player import LONGEST_EPISODE, Episode, Player
from sb3_quantum.evaluation.workers import available_workers, in_workers
from sb3_quantum.networks.parts import acting_circuit
from sb3_quantum.quantum.backends.cost import Cost
from sb3_quantum.quantum.backends.engine import BackendEngine
from sb3_quantum.quantum.backends.jobs import BudgetError, JobError
from sb3_quantum.quantum.layer import made_ideal, quantum_layers, seeded_shots

FILE_NAME = "evaluations.jsonl"
FORMAT_VERSION = 2
GAMES_AT_ONCE = 16  # one tile of the kernels
MOST_EPISODES = 1_000_000


@dataclass(frozen=True)
class Evaluation:
    """Scores, with all that they were measured under.

    :param scores: each game's raw score. If all games were one and the same, there is only one.
    :param steps: in all games together.
    :param agreement: how often the greedy action was the ideal circuit's, if the circuit was not ideal.
    :param backend: with ``noise`` and ``shots``, what ran the circuit.
    :param emulators: what ran an Atari game: ``"wrappers"`` or ``"threaded"``.
    :param copies: how many games were played to no purpose, as they repeated the first move for move.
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
        return float(np.mean(self.scores))

    @property
    def std(self) -> float:
        return float(np.std(self.scores))

    @property
    def circuit(self) -> str:
        """What ran the circuit, in words."""
        return describe(vars(self))

    def summary(self, sign: str = "+-", digits: int = 1) -> str:
        """The mean with its deviation. One game has none."""
        if len(self.scores) > 1:
            return f"{self.mean:.{digits}f} {sign} {self.std:.{digits}f}"
        return f"{self.mean:.{digits}f}" + (f" (all {self.copies + 1} games were the same one)" if self.copies else "")


def describe(condition: Mapping[str, Any]) -> str:
    """Name what ran a circuit, given its ``backend``, ``noise`` and ``shots``."""
    noise = condition["noise"]
    shots = condition["shots"]
    rates = [f"{name} {rate:g}" for name, rate in noise.items()] if isinstance(noise, dict) else [noise]
    return ", ".join(filter(None, [condition["backend"], *rates, shots and f"{shots} shots"])) or "ideal"


class _Outcome(NamedTuple):
    """What one game came to."""

    number: int
    score: float
    digest: int  # a checksum of all that the game showed, and of all that was done in it
    steps: int
    agreed: int  # the steps in which the ideal circuit would have chosen the same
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
    """Play whole games on fresh copies of the model's env, and return their raw scores. The model is not changed.

    On Linux, Atari games are shared among as many processes as torch has threads, if the model is on the CPU and its
    circuit has no shots and no backend.

    :param model: one that holds its env, as from ``load_agent``.
    :param episodes: the number of games. If nothing is left to chance, so that all are the same, they count as one.
    :param protocol: for Atari, ``"thesis"`` or ``"strict"``. The default is the env as the agent knows it.
    :param epsilon: the chance of a random action. The default is 0.01 on Atari, and 0 elsewhere.
    :param seed: decides the games. Those of two seeds are independent.
    :param progress: called after each game with the number of games that have ended.
    :raises ValueError: if the env cannot be built again, or an episode does not end.
    :raises BudgetError: before the first job, if the games would exceed a backend's budget, as long as they are on the
        ideal simulator. If they exceed it later, or a job fails, the error has a note with the scores so far.
    """
    player = Player(model, epsilon, seed, protocol)
    episodes = checks.integer("episodes", episodes, maximum=MOST_EPISODES)
    compare = not all(layer.is_ideal for layer in quantum_layers(model)) and isinstance(model.action_space, spaces.Discrete)
    workers = min(_useful_workers(player), episodes)
    circuit = acting_circuit(model) or next(iter(quantum_layers(model)), None)
    if circuit is not None and isinstance(circuit.engine, BackendEngine) and circuit.engine.queue.has_budget:
        _require_budget(circuit.engine, player, episodes)

    outcomes: list[_Outcome] = []
    try:
        with seeded_shots(player.seed):
            for outcome in in_workers(
                [_play(group, player, compare=compare) for group in _groups(episodes, workers)], workers
            ):
                outcomes.append(outcome)
                if progress is not None:
                    progress(len(outcomes))
    except (BudgetError, JobError, KeyboardInterrupt) as error:
        scores = [outcome.score for outcome in outcomes]
        error.add_note(f"{len(scores)} of {episodes} games had ended, the shortest first, with the scores {scores}.")
        raise
    outcomes.sort()
    steps = sum(outcome.steps for outcome in outcomes)

    # Games that agree only by chance are independent samples, and leaving some out would bias the mean.
    counted = 1 if len({outcome.digest for outcome in outcomes}) == 1 else episodes
    condition: dict[str, Any] = {} if circuit is None else {**circuit.condition}
    return Evaluation(
        env=player.recipe.id,
        protocol=protocol and protocol.lower(),
        epsilon=player.epsilon,
        seed=player.seed,
        scores=[outcome.score for outcome in outcomes[:counted]],
        steps=steps,
        agreement=sum(outcome.agreed for outcome in outcomes) / steps if compare else None,
        emulators=outcomes[0].emulators,
        copies=episodes - counted,
        **condition,
    )


def watch_ideal_games(player: Player, episodes: int, watch: Callable[[list[Episode]], None]) -> list[float]:
    """Play the games of :func:`evaluate` on the ideal simulator, in this process, and return their scores.

    :param watch: called before each step, with the games that take it together.
    """
    with made_ideal(player.model):
        outcomes = [outcome for group in _groups(episodes, 1) for outcome in _play(group, player, watch=watch)]
    return [outcome.score for outcome in sorted(outcomes)]


def _require_budget(engine: BackendEngine, player: Player, episodes: int) -> None:
    """Each step is a job, and only playing tells how many steps there are."""
    costs: list[Cost] = []
    watch_ideal_games(player, episodes, lambda games: costs.append(engine.cost(len(games))))
    try:
        engine.queue.require_budget(sum(costs, Cost()), "Playing these games, with a job for each step,")
    except BudgetError as error:
        raise BudgetError(f"{error} Nothing was sent. compare_on_backend sends a sample of their states as one job.") from None


def _groups(episodes: int, workers: int) -> list[list[int]]:
    """The numbers of the games that are played side by side, in equally many groups for each worker."""
    count = workers * math.ceil(episodes / (workers * GAMES_AT_ONCE))
    return [group.tolist() for group in np.array_split(np.arange(episodes), count)]


def _useful_workers(player: Player) -> int:
    """Shots come from one generator and a backend has one budget. Other envs may be too quick, or not bear a fork."""
    is_plain = player.model.device.type == "cpu" and all(layer.is_deterministic for layer in quantum_layers(player.model))
    return available_workers() if player.recipe.is_atari and is_plain else 1


def _play(
    numbers: list[int], player: Player, *, compare: bool = False, watch: Callable[[list[Episode]], None] | None = None
) -> Iterator[_Outcome]:
    """Play the games with these ``numbers`` side by side. ``compare`` also asks the ideal circuit at each step."""
    games = {number: player.new_episode(number) for number in numbers}
    digests = dict.fromkeys(numbers, 0)
    agreed = dict.fromkeys(numbers, 0)
    for steps in range(1, LONGEST_EPISODE + 1):
        playing = list(games.values())
        if watch is not None:
            watch(playing)
        if compare:
            with made_ideal(player.model):
                ideal = player.greedy(playing)[0]
        actions = player.choose(playing)

        for index, (number, game) in enumerate(list(games.items())):
            agreed[number] += compare and bool(ideal[index] == actions[index])
            seen = game.observation.values() if isinstance(game.observation, dict) else [game.observation]
            taken, reward, info = player.step(game, actions[index])
            for array in (*seen, taken, reward):
                digests[number] = zlib.crc32(np.ravel(array, order="K").tobytes(), digests[number])
            if "episode" in info:
                score = float(info["episode"]["r"])
                yield _Outcome(number, score, digests[number], steps, agreed[number], emulators(game.env))
                games.pop(number).env.close()
        if not games:
            return
    raise ValueError(f"An episode of {player.recipe.id} has not ended after {LONGEST_EPISODE} steps")
