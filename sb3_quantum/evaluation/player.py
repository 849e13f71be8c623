"""Play a model on fresh copies of its env, leaving the model and its own env as they are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_quantum import checks
from sb3_quantum.envs.describe import env_recipe
from sb3_quantum.envs.normalization import fix_statistics, get_statistics

ATARI_EPSILON = 0.01
MAX_EPISODE_LENGTH = 108_000  # steps; for envs without a time limit

Observation: TypeAlias = np.ndarray | dict[str, np.ndarray]  # each array has a batch axis first
HiddenState: TypeAlias = tuple[np.ndarray, ...] | None  # a recurrent policy's, each (layers, batch, width)


@dataclass
class Episode:
    """An episode under way, on an env of its own.

    :param env: a ``VecEnv`` with one env.
    :param rng: draws the random actions.
    :param observation: the latest observation, as a batch of one.
    :param hidden_state: that of a recurrent policy, after its first step.
    """

    env: VecEnv
    rng: np.random.Generator
    observation: Observation
    hidden_state: HiddenState = None


class Player:
    """Plays a model epsilon-greedily, without touching the global random generators.

    :param model: a model that holds its env.
    :param epsilon: the probability of a random action. The default is 0.01 on Atari, and 0 elsewhere.
    :param seed: decides the episodes.
    :param protocol: for Atari, ``"thesis"`` or ``"strict"``. The default is the env that the model was trained on.
    :raises ValueError: if the env cannot be built again, or an argument is out of range or would be ignored.
    """

    def __init__(self, model: BaseAlgorithm, epsilon: float | None = None, seed: int = 0, protocol: str | None = None) -> None:
        self.model = model
        self.recipe = env_recipe(model).under(protocol)
        self.seed = checks.integer("seed", seed, minimum=0, maximum=2**63)  # torch's generator takes 64 bits
        default_epsilon = ATARI_EPSILON if self.recipe.is_atari else 0.0
        self.epsilon = default_epsilon if epsilon is None else checks.number("epsilon", epsilon, maximum=1)
        if self.epsilon and not isinstance(model.action_space, spaces.Discrete):
            raise ValueError("epsilon would be ignored: the actions are not discrete")

    @property
    def reward_scale(self) -> float:
        """The factor by which the env's wrappers multiply its rewards."""
        return float(self.recipe.rules.get("reward_scale", 1.0))

    @property
    def value_scale(self) -> float:
        """The factor by which the model's values exceed unscaled ones: ``reward_scale``, and that of ``VecNormalize``."""
        normalizer = self.model.get_vec_normalize_env()
        if normalizer is None or not normalizer.norm_reward:
            return self.reward_scale
        return self.reward_scale / float(np.sqrt(normalizer.ret_rms.var + normalizer.epsilon))

    def new_episode(self, number: int = 0, render_mode: str | None = None) -> Episode:
        """Start an episode on a new env. It shares no random numbers with an episode of another number or seed.

        :param number: which of this seed's episodes to start.
        :param render_mode: the env's render mode.
        :return: the episode after its reset. The caller closes its env.
        """
        assert self.model.env is not None
        env_rng, action_rng = np.random.default_rng([self.seed, number]).spawn(2)
        env = self.recipe.make(int(env_rng.integers(2**31)), render_mode=render_mode)

        # Observations are normalised as in training, and rewards are not.
        fix_statistics(env, get_statistics(self.model.env))
        if normalizer := unwrap_vec_normalize(env):
            normalizer.norm_reward = False
        return Episode(env, action_rng, cast(Observation, env.reset()))

    def greedy(self, episodes: Sequence[Episode]) -> tuple[np.ndarray, HiddenState]:
        """Compute the greedy actions in one batch, and leave the episodes as they are.

        :param episodes: the episodes to act in.
        :return: an action for each episode, and a recurrent policy's next hidden state.
        """
        hidden_state = next((episode.hidden_state for episode in episodes if episode.hidden_state is not None), None)
        if hidden_state is not None:
            initial = tuple(np.zeros_like(part) for part in hidden_state)  # for an episode at its first step
            by_episode = [episode.hidden_state or initial for episode in episodes]
            hidden_state = tuple(np.concatenate(parts, axis=1) for parts in zip(*by_episode, strict=True))
        episode_starts = np.zeros(len(episodes), bool)
        return self.model.policy.predict(observations(episodes), hidden_state, episode_starts, deterministic=True)

    def choose(self, episodes: Sequence[Episode]) -> np.ndarray:
        """Compute the greedy actions for the next :meth:`step`, and advance each episode's hidden state.

        :param episodes: the episodes to act in.
        :return: an action for each episode.
        """
        actions, hidden_state = self.greedy(episodes)
        if hidden_state is not None:
            for index, episode in enumerate(episodes):
                episode.hidden_state = tuple(part[:, index : index + 1] for part in hidden_state)
        return actions

    def step(self, episode: Episode, action: np.ndarray) -> tuple[np.ndarray, float, dict[str, Any]]:
        """Take one step, with probability epsilon by a random action.

        :param episode: the episode to advance.
        :param action: the greedy action.
        :return: the action that was taken, the reward without ``reward_scale``, and the env's ``info``. That has the key
            ``"episode"`` when the episode has ended.
        """
        space = self.model.action_space
        if isinstance(space, spaces.Discrete) and episode.rng.random() < self.epsilon:
            action = np.asarray(episode.rng.integers(space.n))
        observation, rewards, _, infos = episode.env.step(np.asarray(action)[None])
        episode.observation = cast(Observation, observation)
        return action, float(rewards[0]) / self.reward_scale, infos[0]


def observations(episodes: Sequence[Episode]) -> Observation:
    """The latest observations of ``episodes``, as one batch."""
    latest = [episode.observation for episode in episodes]
    if isinstance(latest[0], dict):
        return {key: np.concatenate([observation[key] for observation in latest]) for key in latest[0]}
    return np.concatenate(cast(list[np.ndarray], latest))
