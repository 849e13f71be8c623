"""What runs' logs say step by step. No run is ever left out for having failed."""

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
    return WINDOWS.get(env, OTHER_WINDOW)


def smoothed(run: Run, steps: np.ndarray) -> np.ndarray:
    """The moving mean of the episodes that had ended by each of ``steps``; NaN before the first and past the run's end."""
    means = run.episodes["score"].rolling(window(run.env), min_periods=1).mean()
    return _latest(run.episodes["step"], means, steps, run.step)


def tested(run: Run, steps: np.ndarray) -> np.ndarray:
    """The score of the latest periodic test by each of ``steps``; NaN before the first and past the run's end."""
    return _latest(run.tests["step"], run.tests["score"], steps, run.step)


def _latest(known_steps: pd.Series, values: pd.Series, steps: np.ndarray, end: int) -> np.ndarray:
    latest = np.append(np.nan, values)[np.searchsorted(known_steps, steps, side="right")]
    return np.where(steps <= end, latest, np.nan)


def score_at(run: Run, step: float, *, tests: bool = False) -> float:
    return float((tested if tests else smoothed)(run, np.array([step]))[0])


def without_nan(values: Iterable[float]) -> list[float]:
    return [float(value) for value in values if not np.isnan(value)]


def first_step_at(run: Run, threshold: float) -> int | None:
    """The step at which the moving mean first reached ``threshold``. A lucky start does not count: its window must be full."""
    means = run.episodes["score"].rolling(window(run.env)).mean()
    steps = run.episodes["step"][means >= threshold - 1e-9]  # a rolling sum rounds
    return int(steps.iloc[0]) if len(steps) else None


def learning_curves(
    runs: Iterable[Run], *, statistic: str = "mean", tests: bool = False, until: int | None = None
) -> pd.DataFrame:
    """Each setting's score by agent step, over the seeds that had come that far.

    :param statistic: ``"iqm"`` adds the columns ``iqm``, ``iqm_low`` and ``iqm_high``.
    :param tests: take the periodic tests of ``--eval-every`` or Zoo's ``--eval-freq``, and not the training episodes.
    :param until: the last step, if not each setting's own.
    :return: the columns ``env``, ``setting``, ``step``, ``mean``, ``std``, ``min``, ``max`` and ``seeds``.
    :raises ValueError: for an unknown ``statistic``.
    """
    with_iqm = checks.choice("statistic", statistic, STATISTICS) == "iqm"
    parts = []
    for (env, setting), group in by_setting(runs).items():
        steps = _steps(group, tests=tests, until=until)
        seeds = pd.DataFrame([(tested if tests else smoothed)(run, steps) for run in group])  # (seeds, steps)
        curve = pd.DataFrame({"env": env, "setting": setting, "step": steps})
        curve = curve.assign(mean=seeds.mean(), std=seeds.std(ddof=0), min=seeds.min(), max=seeds.max(), seeds=seeds.count())
        if with_iqm:
            estimates = [statistics.interquartile_mean(seeds[point].dropna(), CURVE_RESAMPLES)[:3] for point in seeds]
            curve[["iqm", "iqm_low", "iqm_high"]] = np.reshape(estimates, (-1, 3))
        parts.append(curve[curve["seeds"] > 0])
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def _steps(seeds: Sequence[Run], *, tests: bool, until: int | None) -> np.ndarray:
    end = max(run.step for run in seeds)
    end = end if until is None else min(end, until)
    if tests:
        steps = np.unique(np.concatenate([run.tests["step"] for run in seeds]))
        return steps[steps <= end]
    return np.unique(np.linspace(0, end, CURVE_POINTS + 1).astype(int))


def latent_ranges(runs: Iterable[Run]) -> pd.DataFrame:
    """Each latent's least, median and greatest value over 128 replayed states, every 10,000 steps."""
    rows = [
        (run.env, run.label, run.seed, row["step"], latent, *values)
        for run in runs
        if run.copy_of is None
        for row in run.health
        for latent, values in enumerate(zip(*row.get("latents", []), strict=True))
    ]
    return pd.DataFrame(rows, columns=["env", "setting", "seed", "step", "latent", "min", "median", "max"])
