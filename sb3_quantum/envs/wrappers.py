"""Wrappers for small envs, which a setting names under ``env_wrapper``."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.toy_text import FrozenLakeEnv

COUNTED = (spaces.Discrete, spaces.MultiDiscrete)


def without_slip(env: gym.Env) -> gym.Env:
    """Make a FrozenLake's ice not slippery. This is a wrapper because RL Zoo's evaluations never get a file's ``env_kwargs``.

    :param env: a FrozenLake, which is changed in place.
    :return: the same env.
    :raises ValueError: for any other env.
    """
    lake = env.unwrapped
    if not isinstance(lake, FrozenLakeEnv):
        raise ValueError(f"without_slip is for FrozenLake, not {type(lake).__name__}")
    arguments: dict[str, Any] = {} if lake.spec is None else lake.spec.kwargs
    arguments["is_slippery"] = False  # in the spec too, so that copies made from it hold
    rows = ["".join(row) for row in np.array(lake.desc, str)]
    others = {key: value for key, value in arguments.items() if key != "desc"}
    lake.P = FrozenLakeEnv(desc=rows, **others).P  # the table of transitions, for the same map
    return env


class PlainSpaces(gym.Wrapper[Any, Any, Any, Any]):
    """Give an env the spaces that SB3 handles. An env that has them already is not changed.

    Discrete observations and actions are counted from 0, whatever their ``start``. A ``Tuple`` of ``Discrete``
    observations, as in Blackjack, becomes a ``MultiDiscrete``. Any other ``Tuple``, and a nested ``Dict``, becomes a
    flat ``Dict`` with keys such as ``"arm/0"``.

    :param env: any Gymnasium env.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        inner = env.observation_space
        self._parts = dict(_leaves(inner, inner))  # by path; that of a space without parts is ""
        plain = {key: _from_zero(space) for key, space in self._parts.items()}
        if not isinstance(inner, spaces.Tuple | spaces.Dict):
            self.observation_space = plain[""]
        elif isinstance(inner, spaces.Tuple) and all(isinstance(part, spaces.Discrete) for part in inner):
            self.observation_space = spaces.MultiDiscrete([int(part.n) for part in inner])
        else:
            self.observation_space = spaces.Dict(list(plain.items()))
        self.action_space = _from_zero(env.action_space)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._convert(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if _is_offset(self.env.action_space):
            action = action + vars(self.env.action_space)["start"]
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._convert(observation), reward, terminated, truncated, info

    def _convert(self, observation: Any) -> Any:
        """The inner env's observation as one of this wrapper's space."""
        parts = dict(_leaves(self.env.observation_space, observation))
        for key, space in self._parts.items():
            if isinstance(space, COUNTED):
                parts[key] = parts[key] - space.start
        if isinstance(self.observation_space, spaces.Dict):
            return parts
        return parts[""] if "" in parts else np.array(list(parts.values()))


def require_plain(*candidates: spaces.Space) -> None:
    """Refuse the spaces that SB3 cannot take or would misread.

    :param candidates: observation and action spaces.
    :raises ValueError: for a ``Tuple``, a nested ``Dict``, or a space with a ``start``, which SB3 ignores.
    """
    for space in candidates:
        parts = space.values() if isinstance(space, spaces.Dict) else [space]
        if any(isinstance(part, spaces.Tuple | spaces.Dict) or _is_offset(part) for part in parts):
            raise ValueError(
                f"Stable-Baselines3 cannot take the space {space}: it has no tuples or nested dicts, and counts from 0. "
                "Wrap the env in sb3_quantum.PlainSpaces (in a setting: `env_wrapper: sb3_quantum.PlainSpaces`)."
            )


def _is_offset(space: spaces.Space) -> bool:
    return isinstance(space, COUNTED) and bool(np.any(space.start))


def _from_zero(space: spaces.Space) -> spaces.Space:
    if not _is_offset(space):
        return space
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(int(space.n))
    return spaces.MultiDiscrete(vars(space)["nvec"])


def _leaves(space: spaces.Space, value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The innermost parts of ``value``, which is nested as ``space`` is, each with its path."""
    if isinstance(space, spaces.Tuple | spaces.Dict):
        keys: list[Any] = list(space.keys() if isinstance(space, spaces.Dict) else range(len(space)))
        for key in keys:
            yield from _leaves(space[key], value[key], f"{path}/{key}" if path else str(key))
    else:
        yield path, value
