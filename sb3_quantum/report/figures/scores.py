"""Figures of scores: by step, by setting and by noise."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sb3_quantum.report.curves import smoothed, window
from sb3_quantum.report.figures.style import COLOURS, LINE_HEIGHT, MARKERS, FigureStyle, add_legend, steps_axis, wrapped
from sb3_quantum.runs.results import Run

AGENT_COLUMNS = ["agent", "protocol", "epsilon"]  # evaluations that share these differ only in what ran the circuit


def curves(style: FigureStyle, settings: Sequence[Sequence[Run]], table: pd.DataFrame, *, tests: bool = False) -> Figure:
    """Draw the learning curves of some settings on one env.

    :param settings: each setting's seeds.
    :param table: their rows from ``learning_curves``.
    :param tests: whether those are of the periodic tests.
    """
    env = settings[0][0].env
    figure = style.figure()
    axes = figure.add_subplot()
    legend: dict[str, Artist] = {}
    for colour, runs in zip(COLOURS, settings, strict=False):
        curve = table[table["setting"] == runs[0].label]
        if curve.empty:  # it still takes its colour, so that each setting has the same one in every figure
            continue
        seeds = f"{len(runs)}\N{NO-BREAK SPACE}{'seeds' if len(runs) > 1 else 'seed'}"
        name = f"{style.names.setting(env, runs[0].label)} ({seeds})"
        legend[name] = Line2D([], [], color=colour)

        # The band, and a thin line for each seed.
        steps = curve["step"].to_numpy()
        middle = curve[style.statistic]
        if style.statistic == "iqm":
            low = curve["iqm_low"]
            high = curve["iqm_high"]
        else:  # a deviation can reach past every seed, and so past what the env can give
            low = np.maximum(middle - curve["std"], curve["min"])
            high = np.minimum(middle + curve["std"], curve["max"])
        axes.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
        for run in runs:
            scores = smoothed(run, steps, tests=tests)
            axes.plot(steps, scores, ":" if run.faults else "-", color=colour, linewidth=0.4, alpha=0.35)

        # The statistic is dashed, and a solid line covers the dashes wherever all seeds count.
        axes.plot(steps, middle, "--", color=colour, linewidth=0.8, zorder=3)
        all_seeds = middle.where(curve["seeds"] == curve["seeds"].max())
        axes.plot(steps, all_seeds, color=colour, marker="o" if len(steps) < 30 else "", markersize=2.5, zorder=3)
    axes.set(title=style.title(style.names(env)), ylabel="score in tests" if tests else f"score, last {window(env)} episodes")
    axes.set_xlim(left=0)
    steps_axis(axes)
    add_legend(figure, legend)
    return figure


class Bar(NamedTuple):
    """An estimate with its interval, and the ``seeds``' own values, if those are to be shown."""

    value: float
    low: float
    high: float
    seeds: Sequence[float] = ()


def intervals(
    style: FigureStyle, title: str, quantity: str, bars: Mapping[str, Bar], reference: float | None = None
) -> Figure:
    """Draw labelled estimates of a ``quantity`` one below the other, with a vertical line at ``reference``."""
    labels = [wrapped(label, 0.45 * style.width) for label in bars]
    row_height = max(0.2, LINE_HEIGHT * max(label.count("\n") + 1 for label in labels))
    figure = style.figure(0.75 + row_height * len(bars))
    axes = figure.add_subplot()
    for row, bar in enumerate(bars.values()):
        axes.plot([bar.low, bar.high], [row, row], color=COLOURS[0], alpha=0.35, linewidth=7, solid_capstyle="butt")
        axes.plot(bar.seeds, [row] * len(bar.seeds), ".", color="0.25", markersize=2.5)
        axes.plot(bar.value, row, "|", color=COLOURS[0], markersize=9, markeredgewidth=1.5)
    if reference is not None:
        axes.axvline(reference, color="0.4", linestyle="--", linewidth=0.7)
    axes.set_yticks(range(len(bars)), labels)
    axes.set(xlabel=quantity, ylim=(len(bars) - 0.4, -0.6))
    axes.locator_params("x", nbins=5)
    axes.grid(visible=False, axis="y")
    figure.suptitle(style.title(title))
    return figure


def noise_lines(table: pd.DataFrame, against: str) -> list[pd.DataFrame]:
    """Group evaluations into lines, within which they differ only in ``against``, which is ``error_rate`` or ``shots``."""
    fixed = ["channels", "shots"] if against == "error_rate" else ["noise"]
    groups = table.dropna(subset=against).groupby([*AGENT_COLUMNS, *fixed], dropna=False, sort=False)
    return [rows.sort_values(against) for _, rows in groups if rows[against].nunique() > 1]


def noise(style: FigureStyle, table: pd.DataFrame, against: str, lines: Sequence[pd.DataFrame]) -> Figure:
    """Draw the score and the agreement with the ideal circuit, against the error rate or the shots.

    :param table: all evaluations on one env. An agent's ideal score in it is drawn as a dashed line.
    :param against: the column for the horizontal axis.
    :param lines: some of ``noise_lines(table, against)``.
    """
    agreement_axes = None
    if any(rows["agreement"].notna().any() for rows in lines):
        figure, score_axes, agreement_axes = style.two_panels()
        agreement_axes.set_ylabel("ideal actions, %")
    else:  # the actions are continuous
        figure = style.figure()
        score_axes = figure.add_subplot()
    score_axes.set_ylabel("mean score")

    legend: dict[str, Artist] = {}
    ideal_rows = table[table["circuit"] == "ideal"]
    shows_ideal = False
    for colour, marker, rows in zip(COLOURS, MARKERS, lines, strict=False):
        x = rows[against].astype(float)
        (line,) = score_axes.plot(x, rows["score"], color=colour, marker=marker)
        legend[_line_name(style, rows.iloc[0], against)] = line
        score_axes.fill_between(x, rows["low"], rows["high"], color=colour, alpha=0.15, linewidth=0)
        if agreement_axes is not None:
            agreement_axes.plot(x, 100 * rows["agreement"].astype(float), color=colour, marker=marker)

        # Of this agent's ideal scores, take the one with the most episodes.
        ideal = ideal_rows.merge(rows[AGENT_COLUMNS].head(1), on=AGENT_COLUMNS)
        if len(ideal):
            score_axes.axhline(ideal.sort_values("episodes")["score"].iloc[-1], color=colour, linestyle="--", linewidth=0.8)
            shows_ideal = True
    if shows_ideal:
        legend["the ideal circuit"] = Line2D([], [], color="0.3", linestyle="--", linewidth=0.8)

    values = sorted({float(value) for rows in lines for value in rows[against]})
    for axes in figure.axes:
        axes.set(xscale="log", xlabel=against.replace("_", " "))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        if len(values) <= 6:
            axes.set_xticks(values)
    figure.suptitle(style.title(style.names(table["env"].iloc[0])))
    add_legend(figure, legend)
    return figure


def _line_name(style: FigureStyle, row: pd.Series, against: str) -> str:
    """Name a line by what all its evaluations share. ``row`` is any one of them."""
    shots = f"{row['shots']:g} shots" if pd.notna(row["shots"]) else None
    fixed = [row["channels"], shots] if against == "error_rate" else [row["noise"]]
    parts = [style.names(row["agent"]), row["protocol"], *fixed]
    return ", ".join(part for part in parts if isinstance(part, str) and part != "ideal")  # a missing one is None or NaN
