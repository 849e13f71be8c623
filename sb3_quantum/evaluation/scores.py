"""Score an agent, on the ideal simulator or on whatever ``set_backend`` has chosen."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum import checks
from sb3_quantum.evaluation.recipe import PROTOCOLS, EnvRecipe
from sb3_quantum.quantum.layer import made_ideal, quantum_layers, seeded_shots

FILE_NAME, FORMAT_VERSION = "evaluations.jsonl", 1
ATARI_EPSILON = 0.01
GAMES_AT_ONCE = 16  # one tile of the kernels
LONGEST_EPISODE = 108_000  # steps; for envs without a time limit


@dataclass
class Evaluation:
    """:param agreement: how often the greedy action was the ideal circuit's, if the circuit was not ideal."""

    env: str
    protocol: str | None
    epsilon: float
    seed: int
    scores: list[float]
    steps: int
    agreement: float | None

    @property
    def mean(self) -> float:
        return float(np.mean(self.scores))

    @property
    def std(self) -> float:
        return float(np.std(self.scores))


def describe(condition: Mapping[str, Any]) -> str:
    """Name what ran a circuit, given its ``backend``, ``noise`` and ``shots``."""
    noise, shots = condition["noise"], condition["shots"]
    rates = [f"{name} {rate:g}" for name, rate in noise.items()] if isinstance(noise, dict) else [noise]
    return ", ".join(filter(None, [condition["backend"], *rates, shots and f"{shots} shots"])) or "ideal"


class Player:
    """Epsilon-greedy play with a generator of its own. Epsilon defaults to 0.01 on Atari, and to 0 elsewhere."""

    def __init__(self, model: BaseAlgorithm, epsilon: float | None, seed: int) -> None:
        self.model, self.recipe, self.seed = model, EnvRecipe.of(model), checks.whole("seed", seed, minimum=0)
        default = 0.0 if self.recipe.preprocessing == "none" else ATARI_EPSILON
        self.epsilon = default if epsilon is None else checks.number("epsilon", epsilon, maximum=1)
        if self.epsilon and not isinstance(model.action_space, spaces.Discrete):
            raise ValueError("epsilon would be ignored: the actions are not discrete")

    def greedy(self, observations: Any) -> np.ndarray:
        return self.model.policy.predict(observations, deterministic=True)[0]

    def explore(self, action: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        space = self.model.action_space
        return rng.integers(space.n, size=1) if isinstance(space, spaces.Discrete) and rng.random() < self.epsilon else action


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

    :param protocol: for Atari, ``"thesis"`` or ``"strict"``. The default is the env as the agent knows it.
    :param seed: episode ``i`` is seeded with ``seed + i``.
    """
    player, episodes = Player(model, epsilon, seed), checks.whole("episodes", episodes)
    protocol = None if protocol is None else checks.choice("protocol", protocol, PROTOCOLS)
    noisy = not all(layer.is_ideal for layer in quantum_layers(model))
    scores: dict[int, float] = {}
    steps = agreed = 0
    with seeded_shots(player.seed):
        for first in range(0, episodes, GAMES_AT_ONCE):
            numbers = range(first, min(first + GAMES_AT_ONCE, episodes))
            envs = {i: player.recipe.make(seed + i, protocol=protocol, render_mode=None) for i in numbers}
            rngs = {i: np.random.default_rng(seed + i) for i in numbers}
            observations: dict[int, Any] = {i: env.reset() for i, env in envs.items()}
            for _ in range(LONGEST_EPISODE):
                batch = np.concatenate(list(observations.values()))
                actions = player.greedy(batch)
                if noisy:
                    with made_ideal(model):
                        agreed += int((player.greedy(batch) == actions).reshape(len(batch), -1).all(axis=1).sum())
                steps += len(batch)
                for i, action in zip(list(observations), actions, strict=True):
                    observations[i], _, _, (info,) = envs[i].step(player.explore(action[None], rngs[i]))
                    if "episode" in info:
                        scores[i] = float(info["episode"]["r"])
                        del observations[i]
                        envs[i].close()
                if progress is not None:
                    progress(len(scores))
                if not observations:
                    break
            else:
                raise ValueError(f"An episode of {player.recipe.id} has not ended after {LONGEST_EPISODE} steps")
    agreement = agreed / steps if noisy and isinstance(model.action_space, spaces.Discrete) else None
    return Evaluation(player.recipe.id, protocol, player.epsilon, seed, [scores[i] for i in range(episodes)], steps, agreement)
