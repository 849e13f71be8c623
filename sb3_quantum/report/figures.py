"""Draw the analyses. Matplotlib's object interface only: no window, and no global state."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator
from PIL import Image

from sb3_quantum.report import tables
from sb3_quantum.report.agents import Forecast, Surface
from sb3_quantum.runs.results import Run

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]  # Okabe and Ito's
STYLE: Any = {
    "text.parse_math": False,  # a setting's name may hold a $
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "figure.constrained_layout.use": True,
}


def _short(text: str) -> str:
    return textwrap.fill(text, 38)


def _steps_axis(axes: Any) -> None:
    axes.set_xlabel("agent steps")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def curves(env: str, groups: Mapping[str, Sequence[Run]]) -> Figure:
    figure = Figure(figsize=(10, 4.2))
    axes, lines = figure.add_subplot(), []
    for colour, runs in zip(COLOURS, groups.values(), strict=False):
        curve = tables.learning_curves(runs)
        steps, mean, std = (curve[name].to_numpy(float) for name in ("step", "mean", "std"))
        lines += axes.plot(steps, np.where(curve["seeds"] == curve["seeds"].max(), mean, np.nan), color=colour, linewidth=1.8)
        axes.plot(steps, mean, "--", color=colour, linewidth=1.2)
        axes.fill_between(steps, mean - std, mean + std, color=colour, alpha=0.15, linewidth=0)
        for run in runs:
            axes.plot(steps, tables.smoothed(run, steps), ":" if run.faults else "-", color=colour, linewidth=0.6, alpha=0.4)
    figure.legend(
        lines,
        [_short(f"{name} ({len(runs)})") for name, runs in groups.items()],
        loc="outside right upper",
        title="setting (seeds)",
    )
    axes.set(title=env, ylabel=f"raw score, mean of {tables.window(env)} episodes")
    _steps_axis(axes)
    return figure


def latents(env: str, ranges: Mapping[str, pd.DataFrame]) -> Figure:
    figure = Figure(figsize=(5 * len(ranges), 3.8))
    figure.suptitle(env)
    for axes, (name, table) in zip(figure.subplots(1, len(ranges), squeeze=False)[0], ranges.items(), strict=True):
        axes.axhspan(-np.pi, np.pi, color="#009e73", alpha=0.1, linewidth=0)
        for _, latent in table.groupby("latent"):
            (line,) = axes.plot(latent["step"], latent["median"], linewidth=0.9, marker="." if len(latent) < 3 else "")
            axes.fill_between(latent["step"], latent["min"], latent["max"], color=line.get_color(), alpha=0.06, linewidth=0)
        axes.set(title=_short(name), ylabel="latent (green: within ±π)")
        _steps_axis(axes)
    return figure


def surfaces(env: str, pairs: Mapping[str, Sequence[Surface]]) -> Figure:
    figure, legend = Figure(figsize=(5 * len(pairs), 8.6)), {}
    figure.suptitle(env)
    for column, (name, pair) in enumerate(pairs.items()):
        for row, (reach, surface) in enumerate(zip(("the range seen", "a wide range"), pair, strict=True)):
            axes: Any = figure.add_subplot(2, len(pairs), 1 + row * len(pairs) + column, projection="3d")
            x, y = np.meshgrid(surface.x, surface.y, indexing="ij")
            for index, action in enumerate(surface.actions):
                legend[action] = Patch(color=COLOURS[index % len(COLOURS)])
                axes.plot_surface(x, y, surface.q[..., index], color=legend[action].get_facecolor(), alpha=0.6, linewidth=0)
            axes.set(xlabel=f"feature {surface.features[0]}", ylabel=f"feature {surface.features[1]}")
            axes.set_title(_short(f"{name}: Q over {reach}"))
            axes.set_box_aspect(None, zoom=0.88)
            axes.tick_params(labelsize=8)
            for axis in (axes.xaxis, axes.yaxis, axes.zaxis):
                axis.set_major_locator(MaxNLocator(4))
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=min(len(legend), 6))
    return figure


def forecast(name: str, result: Forecast) -> Figure:
    figure, table = Figure(figsize=(10, 5.4 if result.screens else 3.2)), result.table
    grid = figure.add_gridspec(2 if result.screens else 1, max(len(result.screens), 1))
    axes = figure.add_subplot(grid[0, :])
    axes.plot(table["step"], table["return"], color=COLOURS[1], linewidth=1, label="discounted return received")
    axes.plot(table["step"], table["q"], color=COLOURS[0], linewidth=1, label="predicted Q of the action taken")
    axes.set(title=name, xlabel="step of the episode", ylabel="unscaled reward")
    axes.margins(y=0.15)
    figure.legend(loc="outside upper right", ncols=2)
    for column, (step, screen) in enumerate(result.screens.items()):
        axes.annotate(
            str(column + 1), (step, table["q"][step]), (0, 5), textcoords="offset points", ha="center", weight="bold"
        )
        picture = figure.add_subplot(grid[1, column])
        picture.imshow(Image.open(io.BytesIO(screen)))
        picture.set_title(f"{column + 1}: step {step}", fontsize=9)
        picture.set_axis_off()
    return figure


def noise(table: pd.DataFrame, against: str) -> Figure:
    """Score and agreement against ``error_rate`` or ``shots``, a line for each combination of all else."""
    figure = Figure(figsize=(10, 4.4))
    score, agreement = figure.subplots(1, 2)
    others = ["agent", "protocol", *(["channels", "shots"] if against == "error_rate" else ["noise"])]
    lines, names = [], []
    groups = [(key, rows) for key, rows in table.dropna(subset=against).groupby(others, dropna=False) if len(rows) > 1]
    for index, (key, rows) in enumerate(groups):
        rows, style = (
            rows.sort_values(against),
            {"color": COLOURS[index % 7], "marker": "os^"[index // 7 % 3], "markersize": 4},
        )
        lines += score.plot(rows[against], rows["score"], **style)
        score.fill_between(rows[against], rows["low"], rows["high"], color=style["color"], alpha=0.12, linewidth=0)
        agreement.plot(rows[against], 100 * rows["agreement"].astype(float), **style)
        names.append(", ".join(f"{part:g} shots" if isinstance(part, float) else str(part) for part in key if pd.notna(part)))
    for axes, quantity in ((score, "raw score, with its 95% interval"), (agreement, "actions that are the ideal ones, %")):
        axes.set(xscale="log", xlabel=against.replace("_", " "), ylabel=quantity)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    figure.legend(lines, names, loc="outside lower center", ncols=2)
    return figure
