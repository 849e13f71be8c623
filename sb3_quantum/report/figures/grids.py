"""Figures of a grid: the score against one key, and a heat map of two."""

import math
from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from sb3_quantum.report.figures.fonts import drawable
from sb3_quantum.report.figures.style import COLOURS, MARKERS, FigureStyle, add_legend
from sb3_quantum.report.grids import Grid
from sb3_quantum.report.text_table import MISSING, number
from sb3_quantum.runs.results import Value

DASHES = ("-", "--", ":", "-.")
LOG_RATIO = 20  # values that span this factor get a logarithmic axis
MARGIN = 0.08  # each side of the values, as a share of their range
TICK_LETTER_WIDTH = 0.065  # inches


def slices(grid: Grid, n_axes: int) -> list[pd.DataFrame]:
    """Split a grid's table into the cells that differ only in the first ``n_axes`` keys.

    :param n_axes: 1 for lines, or 2 for heat maps.
    :return: the rows of each line or map, ordered by series and then by the values of the other keys.
    """
    fixed = ["series", *grid.keys[n_axes:]]
    rows: dict[tuple[Value, ...], list[int]] = {}
    for row, values in enumerate(grid.table[fixed].itertuples(index=False, name=None)):
        rows.setdefault(values, []).append(row)
    series = grid.table["series"].unique().tolist()
    ordered = sorted(rows, key=lambda values: (series.index(values[0]), *map(_sort_key, values[1:])))
    return [grid.table.iloc[rows[values]] for values in ordered]


def _as_number(value: Value) -> float:
    """A value's position on a numeric axis, or NaN. A schedule such as ``lin_1e-3`` stands at its first value."""
    try:
        return float(str(value).removeprefix("lin_"))
    except ValueError:
        return math.nan


def _sort_key(value: Value) -> tuple[bool, float, str]:
    """Numbers come first, by size, and then words, by the alphabet."""
    position = _as_number(value)
    return (True, 0, str(value)) if math.isnan(position) else (False, position, str(value))


def _sorted_values(grid: Grid, key: str) -> list[Value]:
    return sorted(set(grid.table[key].tolist()), key=_sort_key)


def _as_text(value: Value) -> str:
    return f"{value:g}" if isinstance(value, float) else drawable(str(value))


def _slice_name(style: FigureStyle, grid: Grid, cells: pd.DataFrame, n_axes: int) -> str:
    """What tells a line or a heat map from the others."""
    words = [f"{style.names.key(key)} = {_as_text(cells[key].tolist()[0])}" for key in grid.keys[n_axes:]]
    if grid.table["series"].nunique() > 1 or not words:
        words.insert(0, style.names(cells["series"].iloc[0]))
    return ", ".join(words)


def lines(style: FigureStyle, grid: Grid, members: Sequence[pd.DataFrame], title: str, quantity: str) -> Figure:
    """Draw the score against the grid's first key, with its interval.

    :param members: some of ``slices(grid, 1)``, one for each line.
    :param quantity: the label of the vertical axis.
    """
    figure = style.figure()
    axes = figure.add_subplot()
    key, *other_keys = grid.keys
    positions = _set_horizontal_axis(axes, _sorted_values(grid, key))
    is_numeric = _is_numeric(list(positions))

    # Each series has its own marker and dashes. The colour follows the other keys' values, or if those are all the same,
    # the series too.
    series_numbers = _numbered([cells["series"].iloc[0] for cells in members])
    colour_numbers = _numbered([tuple(cells[other_keys].iloc[0]) for cells in members])
    if not any(colour_numbers):
        colour_numbers = series_numbers

    legend: dict[str, Artist] = {}
    for index, cells in enumerate(members):
        colour = COLOURS[colour_numbers[index] % len(COLOURS)]
        marker = MARKERS[series_numbers[index] % len(MARKERS)]
        dashes = DASHES[series_numbers[index] % len(DASHES)] if is_numeric else ""  # nothing lies between two words
        x = np.array([positions[value] for value in cells[key].tolist()])
        order = np.argsort(x)
        score, low, high = (cells[column].to_numpy(float)[order] for column in style.columns)
        (line,) = axes.plot(x[order], score, color=colour, marker=marker, linestyle=dashes)
        bars = axes.vlines(x[order], low, high, color=colour, linewidth=0.8)

        # Move each line a little aside, so that its intervals do not hide the others'.
        shifted = offset_copy(axes.transData, figure, 1.6 * (index - (len(members) - 1) / 2), units="points")
        line.set_transform(shifted)
        bars.set_transform(shifted)
        legend[_slice_name(style, grid, cells, n_axes=1)] = line
    axes.margins(x=MARGIN)
    axes.set(title=style.title(title), xlabel=style.title(style.names.key(key)), ylabel=quantity)
    add_legend(figure, legend)
    return figure


def _numbered(items: Sequence[Hashable]) -> list[int]:
    """Number the distinct items from 0 in the order of their first appearance, and return each item's number."""
    distinct = list(dict.fromkeys(items))
    return [distinct.index(item) for item in items]


def _is_numeric(values: Sequence[Value]) -> bool:
    """Whether each value has a position of its own on a numeric axis."""
    return len({position for position in map(_as_number, values) if math.isfinite(position)}) == len(values)


def _set_horizontal_axis(axes: Axes, values: Sequence[Value]) -> dict[Value, float]:
    """Set the scale and the ticks for sorted ``values``, and return each one's position."""
    is_numeric = _is_numeric(values)
    positions = [_as_number(value) if is_numeric else float(index) for index, value in enumerate(values)]
    is_log = positions[0] > 0 and positions[-1] >= LOG_RATIO * positions[0]
    if is_log:
        axes.set_xscale("log")
        axes.minorticks_off()

    width = axes.figure.bbox.width / axes.figure.dpi - 0.6  # inches, without the labels of the vertical axis
    labelled = values
    if is_numeric:
        labelled = _without_overlaps(values, np.log(positions) if is_log else np.array(positions), width)
    position_of = dict(zip(values, positions, strict=True))
    _set_ticks(axes, [position_of[value] for value in labelled], labelled, width)
    return position_of


def _without_overlaps(values: Sequence[Value], positions: np.ndarray, width: float) -> list[Value]:
    """The values whose labels do not run into the one before. Those of a hyperparameter search can lie anywhere."""
    centres = (positions - positions[0]) / (np.ptp(positions) or 1) * width / (1 + 2 * MARGIN)  # inches
    kept = []
    previous_end = -math.inf
    for value, centre in zip(values, centres, strict=True):
        half_width = TICK_LETTER_WIDTH * (len(_as_text(value)) + 1) / 2
        if centre - half_width >= previous_end:
            kept.append(value)
            previous_end = centre + half_width
    return kept


def _set_ticks(axes: Axes, positions: Sequence[float], values: Sequence[Value], width: float) -> None:
    """Label the horizontal axis, which is ``width`` inches long. Labels that would not fit are slanted."""
    labels = [_as_text(value) for value in values]
    is_crowded = TICK_LETTER_WIDTH * (max(map(len, labels)) + 1) * len(labels) > width
    axes.set_xticks(positions, labels, rotation=40 if is_crowded else 0, ha="right" if is_crowded else "center")


def heat_maps(style: FigureStyle, grid: Grid, members: Sequence[pd.DataFrame], title: str, quantity: str) -> Figure:
    """Draw the score by the grid's first two keys. All maps of a grid have one colour scale, also in other figures.

    :param members: some of ``slices(grid, 2)``, one for each map.
    :param quantity: the label of the colour bar.
    """
    x_key, y_key = grid.keys[:2]
    xs = _sorted_values(grid, x_key)
    ys = _sorted_values(grid, y_key)
    scores = grid.table[style.columns[0]].astype(float)
    colour_scale = Normalize(scores.min(), scores.max())

    # The sizes are in inches, and leave room for the colour bar, the titles and the labels.
    n_columns = 1 if style.is_narrow or len(xs) > 6 else min(len(members), 2)
    n_rows = math.ceil(len(members) / n_columns)
    map_width = (style.width - 0.7) / n_columns - 0.45
    map_height = min(0.42 * len(ys), 4)
    figure = style.figure(0.2 + n_rows * (0.65 + map_height))

    for index, cells in enumerate(members):
        estimates = np.full((len(ys), len(xs), 3), np.nan)  # the score, and the ends of its interval
        for x, y, *estimate in cells[[x_key, y_key, *style.columns]].itertuples(index=False, name=None):
            estimates[ys.index(y), xs.index(x)] = estimate
        axes = figure.add_subplot(n_rows, n_columns, index + 1)
        mesh = axes.pcolormesh(
            range(len(xs)), range(len(ys)), estimates[..., 0], norm=colour_scale, cmap="viridis", edgecolors="white"
        )
        _annotate(axes, estimates, colour_scale, map_width / len(xs))
        _set_ticks(axes, range(len(xs)), xs, map_width)
        axes.set_yticks(range(len(ys)), [_as_text(value) for value in ys])
        axes.set(xlabel=drawable(style.names.key(x_key)), ylabel=drawable(style.names.key(y_key)))
        axes.set_title(style.title(_slice_name(style, grid, cells, n_axes=2), 1 / n_columns))
        axes.grid(visible=False)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.colorbar(mesh, ax=figure.axes, label=quantity, aspect=25 * n_rows)
    figure.suptitle(style.title(title))
    return figure


def _annotate(axes: Axes, estimates: np.ndarray, colour_scale: Normalize, cell_width: float) -> None:
    """Write each cell's score into it, and its interval too, as far as there is room."""
    n_rows, n_columns, _ = estimates.shape
    largest = max(abs(colour_scale.vmin or 0), abs(colour_scale.vmax or 0))
    n_letters = len(number(-largest, largest))  # of the longest number
    if np.nanmin(estimates, initial=0) >= 0:
        n_letters -= 1  # none has a minus sign

    # A letter takes 0.062 inches in a score, and 0.048 in an interval.
    scores_fit = cell_width > 0.062 * n_letters and n_rows <= 25
    intervals_fit = cell_width >= 0.048 * (2 * n_letters + 3) and n_rows <= 12
    if not scores_fit:
        return
    for y, x in np.ndindex(n_rows, n_columns):
        score, low, high = estimates[y, x]
        write = partial(axes.text, ha="center", color="white" if colour_scale(score) < 0.55 else "black")
        if np.isnan(score):
            write(x, y, MISSING, va="center", color="0.5")
        elif np.isnan(low) or not intervals_fit:
            write(x, y, number(score, largest), va="center", fontsize=7)
        else:
            write(x, y, number(score, largest), va="bottom", fontsize=7)
            write(x, y - 0.06, f"[{number(low, largest)}, {number(high, largest)}]", va="top", fontsize=5.5)
