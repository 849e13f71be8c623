from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from PIL import Image, ImageSequence
from stable_baselines3 import DQN

import sb3_quantum as sq
from sb3_quantum.evaluation import gif
from sb3_quantum.evaluation.trace import trace_episode
from sb3_quantum.report import q_versus_return


def test_a_viewer_sees_each_screen_of_the_game(tmp_path):
    """Frames store only their changes, so an error would leave a trail behind the ball."""
    model = sq.load_agent("hybrid-pong")
    gif.write_gif(model, tmp_path / "pong.gif", steps=40)
    with Image.open(tmp_path / "pong.gif") as file:
        frames = [np.asarray(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(file)]
    assert len(frames) == 40
    for frame, step in zip(frames, trace_episode(model), strict=False):
        assert np.abs(frame[::2, :320:2] - np.asarray(step.image())).max() < 24


class WithoutRenderMode(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return np.zeros(2, np.float32), 1.0, False, False, {}


class WithoutRenderer(WithoutRenderMode):
    def __init__(self, render_mode=None):
        self.render_mode = render_mode


class WithoutPygame(WithoutRenderer):
    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 30}

    def render(self):
        raise gym.error.DependencyNotInstalled("pygame is not installed")


@pytest.mark.filterwarnings("ignore:.*render_mode")
@pytest.mark.parametrize(
    ("env", "reason"), [(WithoutRenderMode, "rgb_array"), (WithoutRenderer, "render_modes"), (WithoutPygame, "pygame")]
)
def test_an_env_that_cannot_render_has_no_gif_but_has_its_returns(env, reason, tmp_path, monkeypatch):
    monkeypatch.setitem(gym.registry, "Blind-v0", EnvSpec("Blind-v0", env, max_episode_steps=3))
    model = DQN("MlpPolicy", gym.make("Blind-v0"), gamma=0.5, buffer_size=10)
    with pytest.raises(ValueError, match=f"Blind-v0 cannot be rendered.*{reason}"):
        gif.write_gif(model, tmp_path / "blind.gif")
    assert not list(tmp_path.iterdir())

    result = q_versus_return(model)
    assert result.table["return"].tolist() == [1.75, 1.5, 1] and result.screens == {}
