"""Save and restore Atari games, with all their wrappers, in the middle of an episode."""

import copy
from collections.abc import Mapping
from typing import Any, TypedDict

import gymnasium as gym
import numpy as np
from ale_py import ALEState
from ale_py.env import AtariEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, unwrap_vec_wrapper

from sb3_quantum.envs.protocol import wrappers

# The attributes that each wrapper keeps from one step to the next. With any other wrapper, the state cannot be saved.
WRAPPER_ATTRIBUTES = {
    "AtariProtocol": ("_lives",),
    "MaxAndSkipEnv": ("_obs_buffer",),
    "StickyActionEnv": ("_sticky_action",),
    "Monitor": ("rewards", "needs_reset"),
    **dict.fromkeys(("AtariWrapper", "WarpFrame", "FireResetEnv", "NoopResetEnv", "OrderEnforcing", "PassiveEnvChecker"), ()),
}


class GameState(TypedDict):
    """The state of one game."""

    emulator: ALEState
    generator: Mapping[str, Any]  # the state of the env's `np_random`
    wrappers: list[dict[str, object]]  # for each wrapper, its WRAPPER_ATTRIBUTES


class EnvState(TypedDict):
    """The state of a vectorized env."""

    games: list[GameState]
    stack: np.ndarray | None  # the frames that VecFrameStack holds


def capture(venv: VecEnv) -> EnvState | None:
    """Copy the state of a vectorized env.

    :param venv: any vectorized env.
    :return: its state, or ``None`` unless it is a ``DummyVecEnv`` of Atari games under known wrappers.
    """
    games = _games(venv)
    if not games:
        return None
    stack = unwrap_vec_wrapper(venv, VecFrameStack)
    state = EnvState(games=[_game_state(game) for game in games], stack=stack.stacked_obs.stacked_obs if stack else None)
    return copy.deepcopy(state)


def restore(venv: VecEnv, state: EnvState) -> None:
    """Put a vectorized env into a saved state.

    :param venv: an env that is built like the one that was saved, and has been reset.
    :param state: the result of :func:`capture`.
    """
    for game, saved in zip(_games(venv), state["games"], strict=True):
        game.get_wrapper_attr("restore_state")(saved["emulator"])
        game.np_random.bit_generator.state = saved["generator"]
        for wrapper, attributes in zip(wrappers(game), saved["wrappers"], strict=True):
            vars(wrapper).update(attributes)
    if stack := unwrap_vec_wrapper(venv, VecFrameStack):
        assert state["stack"] is not None
        stack.stacked_obs.stacked_obs = state["stack"]


def _games(venv: VecEnv) -> list[gym.Env]:
    """Return the envs of ``venv``, or none unless the state of each can be saved."""
    games = venv.unwrapped.envs if isinstance(venv.unwrapped, DummyVecEnv) else []
    return games if all(map(_can_be_saved, games)) else []


def _can_be_saved(game: gym.Env) -> bool:
    return isinstance(game.unwrapped, AtariEnv) and all(type(each).__name__ in WRAPPER_ATTRIBUTES for each in wrappers(game))


def _game_state(game: gym.Env) -> GameState:
    attributes = []
    for wrapper in wrappers(game):
        attributes.append({name: getattr(wrapper, name) for name in WRAPPER_ATTRIBUTES[type(wrapper).__name__]})
    return GameState(
        emulator=game.get_wrapper_attr("clone_state")(include_rng=True),
        generator=game.np_random.bit_generator.state,
        wrappers=attributes,
    )
