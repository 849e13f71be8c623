"""Learning curves and latent ranges, from the runs' logs. No run is ever left out for having failed."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from sb3_quantum import checks, statistics
from sb3_quantum.config import thesis
from sb3_quantum.runs.results import Run, by_setting

WINDOWS = {thesis.PONG: 10, thesis.BREAKOUT: 250}  # episodes in the moving mean, as in the thesis
OTHER_WINDOW = 20
CURVE_POINTS = 400
CURVE_RESAMPLES = 2_000  # at each point
STATISTICS = ("mean", "iqm")


def window(env: str) -> int:
    """The number of episodes in the moving mean of an env's scores."""
    return WINDOWS.get(env, OTHER_WINDOW)


def smoothed(run: Run, steps: np.ndarray, *, tests: bool = False) -> np.ndarray:
    """Read a run's learning curve, which is the moving mean over the episodes that had ended by each step.

    :param run: the run.
    :param steps: the agent steps at which to read it.
    :param tests: take the score of the latest periodic test in the place of the moving mean.
    :return: a score for each step. It is NaN before the first episode or test, and past the run's last step.
    """
    log = run.tests if tests else run.episodes
    scores = log["score"] if tests else log["score"].rolling(window(run.env), min_periods=1).mean()
    n_logged = np.searchsorted(log["step"], steps, side="right")
    latest = np.append(np.nan, scores)[n_logged]
    return np.where(steps <= run.step, latest, np.nan)


def score_at(run: Run, step: float, *, tests: bool = False) -> float:
    """Read a run's learning curve at one step.

    :param run: the run.
    :param step: the agent step.
    :param tests: as for :func:`smoothed`.
    :return: the score, or NaN if the run has none at that step.
    """
    return float(smoothed(run, np.array([step]), tests=tests)[0])


def without_nan(values: Iterable[float]) -> list[float]:
    """The values that are not NaN, in their order."""
    return [float(value) for value in values if not np.isnan(value)]


def first_step_at(run: Run, threshold: float) -> int | None:
    """The step at which the moving mean first reached ``threshold``, or ``None`` if it never did."""
    means = run.episodes["score"].rolling(window(run.env)).mean()  # over full windows only, so a lucky start does not count
    steps = run.episodes["step"][means >= threshold - 1e-9]  # a rolling sum has rounding errors
    return int(steps.iloc[0]) if len(steps) else None


def learning_curves(
    runs: Iterable[Run], *, statistic: str = "mean", tests: bool = False, until: int | None = None
) -> pd.DataFrame:
    """Compute each setting's score by agent step, over the seeds that had come that far.

    A seed's score is the moving mean over its last training episodes: 10 in Pong, 250 in Breakout, and 20 elsewhere.

    :param runs: as from :func:`find_runs`.
    :param statistic: ``"mean"``, or ``"iqm"`` to add the columns ``iqm``, ``iqm_low`` and ``iqm_high``.
    :param tests: take the periodic tests of ``--eval-every`` or Zoo's ``--eval-freq``, and not the training episodes.
    :param until: the last step to include. By default each curve goes as far as its longest seed.
    :return: a table with the columns ``env``, ``setting``, ``step``, ``mean``, ``std``, ``min``, ``max`` and ``seeds``.
    :raises ValueError: for an unknown ``statistic``.
    """
    with_iqm = checks.choice("statistic", statistic, STATISTICS) == "iqm"
    curves = []
    for (env, setting), seeds in by_setting(runs).items():
        steps = _curve_steps(seeds, tests=tests, until=until)
        scores = pd.DataFrame([smoothed(run, steps, tests=tests) for run in seeds])  # (seeds, steps)
        # pandas skips NaN, so each step's statistics are over the seeds that have a score there.
        curve = pd.DataFrame({"env": env, "setting": setting, "step": steps}).assign(
            mean=scores.mean(),
            std=scores.std(ddof=0),
            min=scores.min(),
            max=scores.max(),
            seeds=scores.count(),
        )
        if with_iqm:
            estimates = [statistics.interquartile_mean(scores[point].dropna(), CURVE_RESAMPLES) for point in scores]
            curve["iqm"] = [estimate.value for estimate in estimates]
            curve["iqm_low"] = [estimate.low for estimate in estimates]
            curve["iqm_high"] = [estimate.high for estimate in estimates]
        curves.append(curve[curve["seeds"] > 0])
    return pd.concat(curves, ignore_index=True) if curves else pd.DataFrame()


def _curve_steps(seeds: Sequence[Run], *, tests: bool, until: int | None) -> np.ndarray:
    """The steps of a setting's curve: those of its tests, or else evenly spaced ones."""
    end = max(run.step for run in seeds)
    end = end if until is None else min(end, until)
    if tests:
        steps = np.unique(np.concatenate([run.tests["step"] for run in seeds]))
        return steps[steps <= end]
    return np.unique(np.linspace(0, end, CURVE_POINTS + 1).astype(int))


def latent_ranges(runs: Iterable[Run]) -> pd.DataFrame:
    """List the range of each latent, which ``QuantumDQN`` records every 10,000 steps over 128 replayed states.

    :param runs: as from :func:`find_runs`. Those of other algorithms have no rows.
    :return: a table with the columns ``env``, ``setting``, ``seed``, ``step``, ``latent``, ``min``, ``median`` and ``max``.
    """
    rows = []
    for run in runs:
        if run.copy_of is not None:
            continue
        for record in run.health:
            quantiles = record.get("latents", [])  # (3, latents): the minima, the medians and the maxima
            for latent, values in enumerate(zip(*quantiles, strict=True)):
                rows.append((run.env, run.label, run.seed, record["step"], latent, *values))
    return pd.DataFrame(rows, columns=["env", "setting", "seed", "step", "latent", "min", "median", "max"])
