"""Find the grids among settings: those that differ only in the values of some keys."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from sb3_quantum.report.comparisons import CONTROL_CHANGES
from sb3_quantum.report.tables import cohorts, score_columns
from sb3_quantum.runs.results import Run, shared_changes, shared_keys

# The share of all combinations of its values that a grid must have. The trials of a random search have far less.
MIN_FILLED = 0.5


class Cell(NamedTuple):
    """One setting's scores, one for each seed.

    :param run: any one of its seeds, for the setting's name and keys.
    :param scores: each seed's score.
    :param steps: the step at which each seed was scored.
    :param suffix: tells the cell from others of the same setting, as for a ``Cohort``.
    """

    run: Run
    scores: Sequence[float]
    steps: Sequence[int]
    suffix: str = ""


@dataclass
class Grid:
    """Scores by the values of some keys.

    :param env: the env's id.
    :param keys: the dotted keys that vary, as given to ``--grid``. The one with the most values comes first.
    :param shared: the other changes that all cells have, in words.
    :param table: a row for each cell, as :func:`grid_tables` describes.
    """

    env: str
    keys: tuple[str, ...]
    shared: str
    table: pd.DataFrame


def grid_tables(runs: Iterable[Run]) -> list[Grid]:
    """Find the settings that differ only in the values of some keys, and tabulate their final scores by those values.

    Such settings are a grid if they have at least half of all combinations of their values. A control is not a key: it is
    another series of the same grid.

    :param runs: as from :func:`find_runs`.
    :return: the grids. Each has its ``env``, its dotted ``keys``, the changes that are ``shared`` by all its cells, and a
        ``table`` with a row for each cell. That has a column for each key, and these:

        - ``series``: all else that tells the setting from others, such as a control;
        - ``seeds``, ``too_few_seeds``, ``fewest_steps`` and ``most_steps``;
        - ``score``, ``low`` and ``high``: the mean over seeds, with its 95% interval;
        - ``iqm``, ``iqm_low`` and ``iqm_high``: the interquartile mean.
    """
    return find_grids(Cell(cohort.runs[0], cohort.final_scores(), cohort.ends, cohort.suffix) for cohort in cohorts(runs))


def find_grids(cells: Iterable[Cell]) -> list[Grid]:
    """The grids among ``cells``, which may have the scores of training or of evaluations."""
    # The cells of one sweep come from one setting on one env, and change the same keys.
    sweeps: dict[tuple[str, str, tuple[str, ...]], list[Cell]] = {}
    for cell in cells:
        if cell.run.config is not None:
            keys = tuple(key for key in sorted(cell.run.overrides) if key not in CONTROL_CHANGES)
            sweeps.setdefault((cell.run.env, cell.run.config.setting, keys), []).append(cell)

    # Sweeps that vary the same keys on one env are series of one grid.
    grids: dict[tuple[str, tuple[str, ...]], list[Cell]] = {}
    for (env, _, keys), sweep in sweeps.items():
        if varied := _grid_keys(sweep, keys):
            grids.setdefault((env, varied), []).extend(sweep)
    return [_grid(env, keys, members) for (env, keys), members in grids.items() if any(cell.scores for cell in members)]


def _grid_keys(sweep: Sequence[Cell], keys: Sequence[str]) -> tuple[str, ...]:
    """Those of ``keys`` that vary in a sweep, or none if its points are too sparse to be a grid."""
    n_values = {key: len({cell.run.value_of(key) for cell in sweep}) for key in keys}
    varied = tuple(key for key in keys if n_values[key] > 1)
    points = {tuple(cell.run.value_of(key) for key in varied) for cell in sweep}
    is_filled = len(points) >= MIN_FILLED * math.prod(n_values.values())
    # Two points that differ in two keys fill half of a square, and yet cannot tell the keys' effects apart.
    return varied if is_filled and len(points) > len(varied) else ()


def _grid(env: str, keys: tuple[str, ...], cells: Sequence[Cell]) -> Grid:
    runs = [cell.run for cell in cells]
    hidden = {*keys, *shared_keys(runs)}
    rows = [
        {
            "series": run.label_without(hidden) + suffix,
            **{key: run.value_of(key) for key in keys},
            "seeds": len(scores),
            "fewest_steps": min(steps),
            "most_steps": max(steps),
            **score_columns("score", scores),
        }
        for run, scores, steps, suffix in cells
    ]
    table = pd.DataFrame(rows)
    # The key with the most values comes first, as it makes the best horizontal axis.
    ordered_keys = tuple(sorted(keys, key=lambda key: -table[key].nunique()))
    return Grid(env, ordered_keys, shared_changes(runs), table)
