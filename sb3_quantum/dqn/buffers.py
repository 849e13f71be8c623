"""Choose the learner's replay buffer, and refuse one that cannot fit."""

import math

import numpy as np
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecFrameStack, unwrap_vec_wrapper

from sb3_quantum import checks
from sb3_quantum.dqn.replay import FrameReplayBuffer
from sb3_quantum.envs.threaded import has_sticky_actions
from sb3_quantum.quantum.layer import quantum_layers

STOCK_BUFFERS = (None, ReplayBuffer, NStepReplayBuffer)


def stacks_frames(model: DQN) -> bool:
    """Whether the observations are stacks of single-channel frames, so that :class:`FrameReplayBuffer` pays."""
    stack = unwrap_vec_wrapper(model.env, VecFrameStack) if model.env is not None else None
    space = model.observation_space
    if stack is None or not is_image_space(space):
        return False
    return space.shape is not None and space.shape[0] == stack.stacked_obs.n_stack


def check_stock_size(model: DQN) -> None:
    """Apply :func:`require_stock_room` to ``model``, if it uses one of SB3's buffers."""
    if model.replay_buffer_class in STOCK_BUFFERS:
        require_stock_room(model.observation_space, model.buffer_size, model.optimize_memory_usage)


def require_stock_room(space: spaces.Space, buffer_size: int, optimize_memory_usage: bool) -> None:
    """Refuse one of SB3's buffers that is too large. Its memory is allocated lazily, so it would only fail as it fills.

    :param space: the observations.
    :param buffer_size: the number of transitions.
    :param optimize_memory_usage: SB3's option, with which next observations are not stored apart.
    :raises TooLargeError: if the full buffer would not fit into memory.
    """
    copies = 1 if optimize_memory_usage else 2
    size = buffer_size * (copies * _stored_bytes(space) + 20)  # with the action, the reward and two flags
    checks.require_memory(f"A replay buffer of {buffer_size:,} transitions", size, "Lower buffer_size.")


def _stored_bytes(space: spaces.Space) -> int:
    if isinstance(space, spaces.Dict):
        return sum(map(_stored_bytes, space.values()))
    return math.prod(space.shape or ()) * np.dtype(space.dtype).itemsize


def use_frame_buffer(model: DQN) -> None:
    """Put an empty :class:`FrameReplayBuffer` in place, named so that a saved model builds it again."""
    model.replay_buffer_class = FrameReplayBuffer
    model.replay_buffer = FrameReplayBuffer(
        model.buffer_size,
        model.observation_space,
        model.action_space,
        model.device,
        model.n_envs,
        model.optimize_memory_usage,
        **model.replay_buffer_kwargs,
    )


def match_returns(model: DQN) -> None:
    """Give the buffer the model's discount and ``n_steps``, which SB3 does only for a buffer of its own choice.

    :raises ValueError: if the buffer would ignore ``n_steps``, ``priority_exponent`` or ``return_floor``.
    """
    buffer = model.replay_buffer
    for name in ("priority_exponent", "return_floor"):
        if getattr(model, name, 0) and not isinstance(buffer, FrameReplayBuffer):
            raise ValueError(f"{name} would be ignored by a {type(buffer).__name__}: it needs stacked frames")
    if isinstance(buffer, FrameReplayBuffer | NStepReplayBuffer):
        buffer.n_steps = model.n_steps
        buffer.gamma = model.gamma
        if model.replay_buffer_class is type(buffer):
            model.replay_buffer_kwargs = model.replay_buffer_kwargs | {"n_steps": model.n_steps, "gamma": model.gamma}
    elif model.n_steps > 1:
        raise ValueError(f"n_steps={model.n_steps} would be ignored by a {type(buffer).__name__}")


def require_sound_floor(model: DQN) -> None:
    """Check that a return that followed once can be had again, as ``return_floor`` assumes.

    :raises ValueError: with sticky actions, shots, a backend or normalised rewards.
    """
    if getattr(model.get_vec_normalize_env(), "norm_reward", False):
        raise ValueError("return_floor sums the stored rewards, so it cannot go with VecNormalize's norm_reward")
    if model.env is not None and has_sticky_actions(model.env):
        luck = "sticky actions"
    elif not all(layer.is_deterministic for layer in quantum_layers(model)):
        luck = "shots or a backend"
    else:
        return
    raise ValueError(
        f"return_floor cannot go with {luck}: it would take luck for skill. "
        "Turn it off, with `--set return_floor=false` or `model.return_floor = False`."
    )
