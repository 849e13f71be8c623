import numpy as np
from PIL import Image, ImageSequence

import sb3_quantum as sq
from sb3_quantum.evaluation import gif
from sb3_quantum.evaluation.trace import trace_episode


def test_a_viewer_sees_each_screen_of_the_game(tmp_path):
    """Frames store only their changes, so an error would leave a trail behind the ball."""
    model = sq.load_agent("hybrid-pong")
    gif.write_gif(model, tmp_path / "pong.gif", steps=40)
    with Image.open(tmp_path / "pong.gif") as file:
        frames = [np.asarray(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(file)]
    assert len(frames) == 40
    for frame, moment in zip(frames, trace_episode(model), strict=False):
        assert np.abs(frame[::2, :320:2] - np.asarray(moment.image())).max() < 24
