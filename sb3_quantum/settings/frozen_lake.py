"""FrozenLake without slip in every env that RL Zoo builds."""

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text import FrozenLakeEnv


def without_slip(env: gym.Env) -> gym.Env:
    """An ``env_wrapper`` that changes the lake itself. Zoo's evaluations and videos never get a file's ``env_kwargs``."""
    lake = env.unwrapped
    if not isinstance(lake, FrozenLakeEnv):
        raise ValueError(f"without_slip is for FrozenLake, not {type(lake).__name__}")
    lake.P = FrozenLakeEnv(desc=["".join(row) for row in np.array(lake.desc, str)], is_slippery=False).P
    return env
