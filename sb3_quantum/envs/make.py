"""The whole stack of wrappers in one call."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

import gymnasium as gym
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecTransposeImage

from sb3_quantum import checks
from sb3_quantum.envs.protocol import FRAME_STACK, AtariProtocol
from sb3_quantum.envs.stacking import speed_up_stacking
from sb3_quantum.envs.threaded import threaded_emulators
from sb3_quantum.limits import MAX_ENVS


def make_env(
    env_id: str,
    n_envs: int = 1,
    seed: int | None = None,
    *,
    monitor_dir: str | Path | None = None,
    render_mode: str | None = None,
    threaded: bool = True,
    env_kwargs: dict[str, Any] | None = None,
    **rules: Any,
) -> VecEnv:
    """Build the ``VecEnv`` of the shipped settings, with observations of shape ``(4, 84, 84)``.

    :param env_id: a ``*NoFrameskip-v4`` id.
    :param n_envs: the number of games, up to 1,024.
    :param seed: the first game's seed. The others count up from it.
    :param monitor_dir: where to write each episode's raw score.
    :param render_mode: ``"human"`` or ``"rgb_array"``, which is the default for one env.
    :param threaded: run several envs on the C++ emulators (see :func:`threaded_emulators`).
    :param env_kwargs: arguments for the game itself, such as ``mode``.
    :param rules: ``reward_scale``, ``noop_max``, and the other options of :class:`~sb3_quantum.envs.protocol.Rules`.
    :return: an env for any SB3 algorithm.
    :raises ValueError: for an unknown id or option, or a game that skips frames by itself.
    """
    require_registered(env_id)
    n_envs = checks.integer("n_envs", n_envs, maximum=MAX_ENVS)
    render_mode = render_mode or ("rgb_array" if n_envs == 1 else None)
    venv = make_vec_env(
        env_id,
        n_envs,
        seed,
        monitor_dir=None if monitor_dir is None else str(monitor_dir),
        wrapper_class=AtariProtocol,
        wrapper_kwargs=rules,
        env_kwargs={"render_mode": render_mode, **(env_kwargs or {})},
    )
    stacked = VecFrameStack(threaded_emulators(venv) if threaded else venv, FRAME_STACK)
    return VecTransposeImage(speed_up_stacking(stacked))


def require_registered(env_id: str) -> None:
    """Check that Gymnasium knows an env.

    :param env_id: the env's id.
    :raises ValueError: if it is unknown. That includes ``module:id``, which would make Gymnasium import the module.
    """
    if env_id not in gym.registry:
        by_lower_case = {name.lower(): name for name in gym.registry}
        near = get_close_matches(str(env_id).lower(), by_lower_case, n=1, cutoff=0.4)
        hint = f" Did you mean {by_lower_case[near[0]]!r}?" if near else ""
        raise ValueError(f"Unknown env id {env_id!r}.{hint}")


def is_atari(env_id: str) -> bool:
    """Whether ``env_id`` is registered, and is one of ``ale_py``'s games."""
    return env_id in gym.registry and "AtariEnv" in str(gym.spec(env_id).entry_point)
