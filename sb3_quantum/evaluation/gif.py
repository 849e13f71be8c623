"""A GIF of an agent, with its Q-values and each qubit's <Z> moving beside the game."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum import checks, storage
from sb3_quantum.evaluation.trace import TracedStep, action_names, trace_episode

HEIGHT = 420
PANEL = 260
MOST_STEPS = 5_000  # a frame takes 0.25 MB until the file is written
BACKGROUND, INK, FAINT, TRACK = "#14171c", "#f0f2f5", "#9aa3b0", "#2a303a"
CHOSEN, OTHER, QUBIT = "#ffb454", "#6b7686", "#5cc8ff"
MILLISECONDS = 50
TITLE_SIZE = 15
COLOURS = 127
CLEAR = COLOURS  # the index after the palette's


def write_gif(model: BaseAlgorithm, path: str | Path, *, steps: int = 600, **options: Any) -> float:
    """Write the first ``steps`` of one game, and return the points won in them. ``options`` are those of ``trace_episode``."""
    if Path(path).suffix.lower() != ".gif":
        raise ValueError(f"{path} must end in .gif")
    steps = int(checks.number("steps", checks.integer("steps", steps), minimum=1, maximum=MOST_STEPS))
    played = list(islice(trace_episode(model, **options), steps))
    names = action_names(model)
    values = [moment.q for moment in played if moment.q is not None] or [np.zeros(1)]
    span = (min(float(np.min(values)), 0.0), max(float(np.max(values)), 1e-9))
    scores = np.cumsum([0.0] + [moment.reward for moment in played])
    sample = range(0, len(played), max(len(played) // 8, 1))
    strip = np.concatenate([np.asarray(_frame(played[i], names, span, i, scores[i])) for i in sample])
    palette = Image.fromarray(strip).quantize(COLOURS, Image.Quantize.MAXCOVERAGE)  # one for all frames
    frames = _only_changes((_frame(moment, names, span, i, scores[i]) for i, moment in enumerate(played)), palette)
    with storage.replacing(Path(path)) as file:
        timing = {"duration": MILLISECONDS, "loop": 0}
        next(frames).save(file, "GIF", save_all=True, append_images=frames, transparency=CLEAR, optimize=False, **timing)
    return float(scores[-1])


def _only_changes(frames: Iterable[Image.Image], palette: Image.Image) -> Iterator[Image.Image]:
    """The frames in ``palette``, clear wherever they repeat the one before. Pillow's ``optimize`` does that slowly."""
    shown = None
    for frame in frames:
        indexed = frame.quantize(palette=palette, dither=Image.Dither.NONE)
        colours = np.asarray(indexed)
        if shown is not None:
            indexed.paste(CLEAR, mask=Image.fromarray(colours == shown))
        shown = colours
        yield indexed


@lru_cache(maxsize=4096)
def _lettering(text: str, size: int, anchor: str) -> tuple[Image.Image, int, int]:
    """A mask of ``text``, and its corner as seen from the anchor. Most texts recur in many frames."""
    font = _font(size)
    left, top, right, bottom = map(int, font.getbbox(text, anchor=anchor))
    mask = Image.new("L", (right - left, bottom - top))
    ImageDraw.Draw(mask).text((-left, -top), text, 255, font, anchor=anchor)
    return mask, left, top


_font = cache(ImageFont.load_default)


def _write(canvas: Image.Image, x: float, y: float, text: str, colour: str, size: int, anchor: str = "la") -> None:
    mask, left, top = _lettering(text, size, anchor)
    canvas.paste(colour, (round(x) + left, round(y) + top), mask)


def _frame(moment: TracedStep, names: Sequence[str], span: tuple[float, float], step: int, score: float) -> Image.Image:
    screen = moment.image()
    screen = screen.resize((screen.width * HEIGHT // screen.height, HEIGHT), Image.Resampling.NEAREST)
    canvas = Image.new("RGB", (screen.width + PANEL, HEIGHT), BACKGROUND)
    canvas.paste(screen)
    groups = []
    if moment.q is not None:
        colours = [CHOSEN if index == moment.action else OTHER for index in range(len(names))]
        groups.append(("Q-values", span, list(zip(names, moment.q, colours, strict=True))))
    if moment.z is not None:
        groups.append(("<Z> of each qubit", (-1.0, 1.0), [(f"qubit {q}", z, QUBIT) for q, z in enumerate(moment.z)]))

    draw = ImageDraw.Draw(canvas)
    left = screen.width + 16
    top = 20
    pitch = min(30, (HEIGHT - 150) // max(sum(len(rows) for _, _, rows in groups), 1))
    small = max(min(13, pitch - 2), 6)
    _write(canvas, left, top, f"step {step}    score {score:g}", INK, TITLE_SIZE)
    top += 16
    for heading, (low, high), rows in groups:
        _write(canvas, left, top + 24, heading, FAINT, TITLE_SIZE)
        top += 52
        for name, value, colour in rows:
            zero, end = (left + 62 + 118 * (float(v) - low) / (high - low) for v in (0, value))
            draw.rectangle((left + 62, top, left + 180, top + 0.6 * pitch), TRACK)
            draw.rectangle((min(zero, end), top, max(zero, end), top + 0.6 * pitch), colour)
            _write(canvas, left, top + 0.3 * pitch, name, CHOSEN if colour == CHOSEN else INK, small, anchor="lm")
            _write(canvas, left + 230, top + 0.3 * pitch, f"{value:+.2f}", INK, small, anchor="rm")
            top += pitch
    return canvas
