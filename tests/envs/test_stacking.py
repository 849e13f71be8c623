import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.envs import FakeImageEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from sb3_quantum import make_env
from sb3_quantum.envs.stacking import WordStack, speed_up_stacking
from tests.helpers import PONG


def stacked(channels, depth, order):
    def make(seed):
        env = FakeImageEnv(screen_height=9, screen_width=7, n_channels=channels)
        env.observation_space = spaces.Box(0, 255, env.observation_shape, np.uint8, seed=seed)
        env.ep_length = 5 + seed
        return env

    return VecFrameStack(DummyVecEnv([lambda seed=seed: make(seed) for seed in range(3)]), depth, order)


@pytest.mark.parametrize("layout", [(1, 4, None), (1, 3, None), (3, 4, None), (1, 4, "first")], ids=str)
def test_the_stacks_are_those_of_sb3(layout):
    ours = speed_up_stacking(stacked(*layout))
    stock = stacked(*layout)
    assert isinstance(ours.stacked_obs, WordStack) == (layout == (1, 4, None))

    # All are compared at the end, so that a stack which a later step overwrites is noticed.
    steps = [[env.reset(), *(env.step(np.zeros(3, int)) for _ in range(20))] for env in (ours, stock)]
    np.testing.assert_equal(*steps)


def test_our_atari_envs_have_it():
    assert isinstance(make_env(PONG).stacked_obs, WordStack)
