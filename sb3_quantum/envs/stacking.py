"""Stack four grey frames as SB3's ``VecFrameStack`` does, several times faster."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import StackedObservations, VecEnv, VecFrameStack, unwrap_vec_wrapper

WORD = np.dtype("<u4")  # a pixel's four bytes, with the oldest frame in the lowest
Infos = list[dict[str, Any]]  # one for each env


class WordStack(StackedObservations):
    """Shifts each pixel's four bytes as one word, where SB3 rolls an axis that is only four bytes long."""

    def update(self, observations: np.ndarray, dones: np.ndarray, infos: Infos) -> tuple[np.ndarray, Infos]:
        if np.any(dones):  # SB3 stacks the terminal observation and clears the stack
            return super().update(observations, dones, infos)
        words = self.stacked_obs.view(WORD) >> 8  # (n_envs, height, width, 1), and a new array, as in SB3
        words |= observations.astype(WORD) << 24
        self.stacked_obs = words.view(np.uint8)
        return self.stacked_obs, infos


def speed_up_stacking(venv: VecEnv) -> VecEnv:
    """Give ``venv`` a :class:`WordStack`, if it stacks four single-channel images of bytes, and return it."""
    wrapper = unwrap_vec_wrapper(venv, VecFrameStack)
    if wrapper is not None and type(stack := wrapper.stacked_obs) is StackedObservations:
        frame = stack.observation_space
        is_grey = isinstance(frame, spaces.Box) and frame.dtype == np.uint8 and frame.shape[2:] == (1,)
        if is_grey and stack.n_stack == WORD.itemsize and not stack.channels_first:
            stack.__class__ = WordStack
    return venv
