"""Play a model on fresh copies of its env, leaving the model and its own env as they are."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_quantum import checks
from sb3_quantum.envs.describe import env_recipe
from sb3_quantum.envs.normalization import fix_statistics, get_statistics

ATARI_EPSILON = 0.01
LONGEST_EPISODE = 108_000  # steps; for envs without a time limit

Observation: TypeAlias = np.ndarray | dict[str, np.ndarray]  # a batch
Memory: TypeAlias = tuple[np.ndarray, ...] | None  # a recurrent policy's hidden states, each (layers, batch, width)


@dataclass
class Episode:
    """One episode under way, on one env. ``rng`` draws its random actions."""

    env: VecEnv
    rng: np.random.Generator
    observation: Any = field(init=False)
    memory: Memory = None

    def __post_init__(self) -> None:
        self.observation = self.env.reset()


class Player:
    """Epsilon-greedy play with generators of its own.

    :param epsilon: the chance of a random action. It defaults to 0.01 on Atari, and to 0 elsewhere.
    :param protocol: for Atari, ``"thesis"`` or ``"strict"``. The default is the env as the agent knows it.
    """

    def __init__(self, model: BaseAlgorithm, epsilon: float | None = None, seed: int = 0, protocol: str | None = None) -> None:
        self.model = model
        self.recipe = env_recipe(model).under(protocol)
        self.seed = checks.integer("seed", seed, minimum=0, maximum=2**63)  # torch's generator takes 64 bits
        default = ATARI_EPSILON if self.recipe.is_atari else 0.0
        self.epsilon = default if epsilon is None else checks.number("epsilon", epsilon, maximum=1)
        if self.epsilon and not isinstance(model.action_space, spaces.Discrete):
            raise ValueError("epsilon would be ignored: the actions are not discrete")

    @property
    def reward_scale(self) -> float:
        """A game's rewards are its points times this."""
        return float(self.recipe.rules.get("reward_scale", 1.0))

    @property
    def value_scale(self) -> float:
        """The model's values are points times this."""
        normalizer = self.model.get_vec_normalize_env()
        if normalizer is None or not normalizer.norm_reward:
            return self.reward_scale
        return self.reward_scale / float(np.sqrt(normalizer.ret_rms.var + normalizer.epsilon))

    def new_episode(self, number: int = 0, render_mode: str | None = None) -> Episode:
        """Start this seed's game ``number``. It shares no random numbers with any other game, of any seed."""
        assert self.model.env is not None
        for_env, for_actions = np.random.default_rng([self.seed, number]).spawn(2)
        env = self.recipe.make(int(for_env.integers(2**31)), render_mode=render_mode)
        fix_statistics(env, get_statistics(self.model.env))
        if normalizer := unwrap_vec_normalize(env):
            normalizer.norm_reward = False
        return Episode(env, for_actions)

    def greedy(self, games: Sequence[Episode]) -> tuple[np.ndarray, Memory]:
        """The best action in each game, from one batch, and what a recurrent policy would remember next."""
        memory = next((game.memory for game in games if game.memory is not None), None)
        if memory is not None:
            blank = tuple(np.zeros_like(part) for part in memory)  # for a game at its first step
            memories = [game.memory or blank for game in games]
            memory = tuple(np.concatenate(part, axis=1) for part in zip(*memories, strict=True))
        return self.model.policy.predict(observations(games), memory, np.zeros(len(games), bool), deterministic=True)

    def choose(self, games: Sequence[Episode]) -> np.ndarray:
        """``greedy``, for actions that are then taken."""
        actions, memory = self.greedy(games)
        for index, game in enumerate(games):
            game.memory = memory and tuple(part[:, index : index + 1] for part in memory)
        return actions

    def step(self, game: Episode, action: np.ndarray) -> tuple[np.ndarray, float, dict[str, Any]]:
        """Take ``action``, or by chance a random one. Return the one taken, the reward in points, and the step's info."""
        space = self.model.action_space
        if isinstance(space, spaces.Discrete) and game.rng.random() < self.epsilon:
            action = np.asarray(game.rng.integers(space.n))
        game.observation, rewards, _, (info,) = game.env.step(np.asarray(action)[None])
        return action, float(rewards[0]) / self.reward_scale, info


def observations(games: Sequence[Episode]) -> Observation:
    """What the games show now, as one batch."""
    seen = [game.observation for game in games]
    if isinstance(seen[0], dict):
        return {key: np.concatenate([each[key] for each in seen]) for key in seen[0]}
    return np.concatenate(seen)
