"""A GIF of an agent, with its Q-values and each qubit's <Z> moving beside the game."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum import checks, storage
from sb3_quantum.evaluation.trace import TracedStep, action_names, trace_episode

MAX_STEPS = 5_000  # a frame takes 0.25 MB until the file is written
FRAME_MILLISECONDS = 50
PALETTE_SIZE = 127
TRANSPARENT = PALETTE_SIZE  # the first index after the palette's colours

# The layout, in pixels. A row of the panel has a name, a bar and a number, at these distances from its left edge.
HEIGHT = 420
PANEL_WIDTH = 260
BAR_LEFT = 62
BAR_WIDTH = 118
NUMBER_RIGHT = 230
TITLE_SIZE = 15

BACKGROUND_COLOUR = "#14171c"
TEXT_COLOUR = "#f0f2f5"
HEADING_COLOUR = "#9aa3b0"
EMPTY_BAR_COLOUR = "#2a303a"
CHOSEN_ACTION_COLOUR = "#ffb454"
OTHER_ACTION_COLOUR = "#6b7686"
QUBIT_COLOUR = "#5cc8ff"


class _Bar(NamedTuple):
    name: str
    value: float
    colour: str


class _Chart(NamedTuple):
    """Bars under one heading, on an axis from ``low`` to ``high``."""

    heading: str
    low: float
    high: float
    bars: list[_Bar]

    def offset(self, value: float) -> float:
        """The distance of ``value`` from the left end of the axis, in pixels."""
        return BAR_WIDTH * (float(value) - self.low) / (self.high - self.low)


def write_gif(
    model: BaseAlgorithm,
    path: str | Path,
    *,
    steps: int = 600,
    seed: int = 0,
    epsilon: float | None = None,
    protocol: str | None = None,
) -> float:
    """Play the beginning of one episode, and write it as a GIF with a frame for each step.

    :param model: a model that holds its env, as from ``load_agent``.
    :param path: the file to write.
    :param steps: the most steps to show, up to 5,000.
    :param seed: decides the episode.
    :param epsilon: the probability of a random action, as for ``evaluate``.
    :param protocol: the Atari protocol, as for ``evaluate``.
    :return: the score of the steps that are shown.
    :raises ValueError: if ``path`` does not end in ``.gif``, an argument is out of range, or the env cannot be rendered.
    """
    if Path(path).suffix.lower() != ".gif":
        raise ValueError(f"{path} must end in .gif")
    steps = int(checks.number("steps", checks.integer("steps", steps), minimum=1, maximum=MAX_STEPS))
    episode = list(islice(trace_episode(model, seed=seed, epsilon=epsilon, protocol=protocol), steps))
    actions = action_names(model)
    scores = np.cumsum([0.0] + [step.reward for step in episode])  # before each step, and after the last

    # All frames have one axis for the Q-values, which includes 0.
    q = [step.q for step in episode if step.q is not None] or [np.zeros(1)]
    q_range = (min(float(np.min(q)), 0.0), max(float(np.max(q)), 1e-9))

    def frame(index: int) -> Image.Image:
        charts = _charts(episode[index], actions, q_range)
        return _draw_frame(episode[index].image(), f"step {index}    score {scores[index]:g}", charts)

    # All frames have one palette, which is fitted to about eight of them.
    sampled = range(0, len(episode), max(len(episode) // 8, 1))
    strip = np.concatenate([np.asarray(frame(index)) for index in sampled])
    palette = Image.fromarray(strip).quantize(PALETTE_SIZE, Image.Quantize.MAXCOVERAGE)

    frames = _only_changes(map(frame, range(len(episode))), palette)
    with storage.replacing(Path(path)) as file:
        next(frames).save(
            file,
            "GIF",
            save_all=True,
            append_images=frames,
            transparency=TRANSPARENT,
            optimize=False,
            duration=FRAME_MILLISECONDS,
            loop=0,
        )
    return float(scores[-1])


def _only_changes(frames: Iterable[Image.Image], palette: Image.Image) -> Iterator[Image.Image]:
    """The frames in ``palette``, transparent wherever they repeat the one before. Pillow's ``optimize`` does that slowly."""
    previous = None
    for frame in frames:
        indexed = frame.quantize(palette=palette, dither=Image.Dither.NONE)
        pixels = np.asarray(indexed)
        if previous is not None:
            indexed.paste(TRANSPARENT, mask=Image.fromarray(pixels == previous))
        previous = pixels
        yield indexed


def _charts(step: TracedStep, actions: Sequence[str], q_range: tuple[float, float]) -> list[_Chart]:
    charts = []
    if step.q is not None:
        bars = [
            _Bar(name, value, CHOSEN_ACTION_COLOUR if index == step.action else OTHER_ACTION_COLOUR)
            for index, (name, value) in enumerate(zip(actions, step.q, strict=True))
        ]
        charts.append(_Chart("Q-values", *q_range, bars))
    if step.z is not None:
        bars = [_Bar(f"qubit {qubit}", value, QUBIT_COLOUR) for qubit, value in enumerate(step.z)]
        charts.append(_Chart("<Z> of each qubit", -1.0, 1.0, bars))
    return charts


def _draw_frame(screen: Image.Image, title: str, charts: Sequence[_Chart]) -> Image.Image:
    """The screen on the left, and on the right a panel with the title and the charts."""
    screen = screen.resize((screen.width * HEIGHT // screen.height, HEIGHT), Image.Resampling.NEAREST)
    canvas = Image.new("RGB", (screen.width + PANEL_WIDTH, HEIGHT), BACKGROUND_COLOUR)
    canvas.paste(screen)
    draw = ImageDraw.Draw(canvas)

    # Rows and their text shrink until all fit.
    n_rows = sum(len(chart.bars) for chart in charts)
    row_height = min(30, (HEIGHT - 150) // max(n_rows, 1))
    font_size = max(min(13, row_height - 2), 6)

    left = screen.width + 16
    bar_left = left + BAR_LEFT
    top = 20
    _write(canvas, left, top, title, TEXT_COLOUR, TITLE_SIZE)
    top += 16
    for chart in charts:
        _write(canvas, left, top + 24, chart.heading, HEADING_COLOUR, TITLE_SIZE)
        top += 52
        for name, value, colour in chart.bars:
            middle = top + 0.3 * row_height
            bottom = top + 0.6 * row_height
            start, end = sorted([chart.offset(0), chart.offset(value)])
            draw.rectangle((bar_left, top, bar_left + BAR_WIDTH, bottom), EMPTY_BAR_COLOUR)
            draw.rectangle((bar_left + start, top, bar_left + end, bottom), colour)
            name_colour = colour if colour == CHOSEN_ACTION_COLOUR else TEXT_COLOUR
            _write(canvas, left, middle, name, name_colour, font_size, anchor="lm")
            _write(canvas, left + NUMBER_RIGHT, middle, f"{value:+.2f}", TEXT_COLOUR, font_size, anchor="rm")
            top += row_height
    return canvas


def _write(canvas: Image.Image, x: float, y: float, text: str, colour: str, size: int, anchor: str = "la") -> None:
    """Write ``text`` at a point. ``anchor`` is Pillow's code for the alignment, such as ``rm`` for right and middle."""
    mask, left, top = _text_mask(text, size, anchor)
    canvas.paste(colour, (round(x) + left, round(y) + top), mask)


@lru_cache(maxsize=4096)
def _text_mask(text: str, size: int, anchor: str) -> tuple[Image.Image, int, int]:
    """A mask of ``text``, and its top left corner as seen from the anchor. Most texts recur in many frames."""
    font = _font(size)
    left, top, right, bottom = map(int, font.getbbox(text, anchor=anchor))
    mask = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(mask).text((-left, -top), text, 255, font, anchor=anchor)
    return mask, left, top


_font = cache(ImageFont.load_default)
