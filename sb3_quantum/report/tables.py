"""Tables with a row for each run or each setting. No run is ever left out for having failed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np
import pandas as pd

from sb3_quantum import statistics
from sb3_quantum.config import thesis
from sb3_quantum.config.files import load_setting
from sb3_quantum.report.atari import human_normalized, reference_scores
from sb3_quantum.report.curves import first_step_at, score_at, without_nan
from sb3_quantum.report.sizes import network_size
from sb3_quantum.runs.results import Run, by_setting

COUNTS = {"parameters": "Int64", "circuit_parameters": "Int64"}  # integers, also where some are missing


@dataclass(frozen=True)
class Cohort:
    """The seeds of one setting that were planned for at least ``length`` steps, and are all scored there.

    :param suffix: tells it from the setting's other cohorts, if there are any.
    """

    runs: Sequence[Run]
    length: int
    suffix: str = ""

    @property
    def env(self) -> str:
        return self.runs[0].env

    @property
    def setting(self) -> str:
        return self.runs[0].label + self.suffix

    @property
    def ends(self) -> list[int]:
        """A seed that was planned for more counts as if it had ended at ``length``."""
        return [min(run.step, self.length) if run.steps > self.length else run.step for run in self.runs]

    def final_scores(self, *, tests: bool = False) -> list[float]:
        """Of the seeds that have any."""
        return without_nan(score_at(run, end, tests=tests) for run, end in zip(self.runs, self.ends, strict=True))


def cohorts(runs: Iterable[Run]) -> Iterator[Cohort]:
    """One for each setting, or for each planned length if its seeds differ in that."""
    for group in by_setting(runs).values():
        lengths = sorted({run.steps for run in group})
        for length in lengths:
            suffix = "" if len(lengths) == 1 else f" (at {length:,} steps)"
            yield Cohort([run for run in group if run.steps >= length], length, suffix)


def columns(name: str, estimate: statistics.Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def score_columns(name: str, scores: Sequence[float]) -> dict[str, float]:
    """The mean as ``name``, ``low`` and ``high``, and the interquartile mean as ``iqm``, ``iqm_low`` and ``iqm_high``."""
    mean = statistics.mean(scores)
    iqm = columns("iqm", statistics.interquartile_mean(scores))
    return {name: mean.value, "low": mean.low, "high": mean.high, **iqm, "too_few_seeds": mean.too_few_seeds}


def _with_keys(rows: Sequence[Mapping[str, object]], runs: Sequence[Run]) -> pd.DataFrame:
    """Add each row's parameter counts, and a column for each key that any run sets with ``--set`` or ``--grid``."""
    keys = sorted({key for run in runs for key in run.overrides})
    table = pd.DataFrame(rows)
    sizes = pd.DataFrame([network_size(run.config) for run in runs], columns=list(COUNTS)).astype(COUNTS)
    values = pd.DataFrame([[run.value_of(key) for key in keys] for run in runs], columns=keys, dtype=object)
    return pd.concat([table, sizes, values.rename(columns=lambda key: f"set.{key}" if key in table else key)], axis=1)


def run_table(runs: Iterable[Run]) -> pd.DataFrame:
    """A row for each run: its state, scores, faults, wall time in ``seconds``, parameter counts and changed keys.

    ``final_score`` is the last value of the moving mean, and ``test_score`` that of the last periodic test.
    """
    runs = list(runs)
    rows = [
        {
            "env": run.env,
            "setting": run.label,
            "seed": run.seed,
            "state": run.state,
            "steps": run.step,
            "episodes": len(run.episodes),
            "final_score": score_at(run, run.step),
            "test_score": score_at(run, run.step, tests=True),
            "faults": "; ".join(run.faults),
            "folder": str(run.path),
            "copy_of": str(run.copy_of or ""),
            "seconds": run.seconds,
        }
        for run in runs
    ]
    return _with_keys(rows, runs)


def score_table(runs: Iterable[Run]) -> pd.DataFrame:
    """A row for each setting, or for each planned length if its seeds differ in that.

    :return: beside ``env``, ``setting`` and the counts of seeds and steps:

        - ``final_score``, ``low`` and ``high``: the mean of the seeds' final scores, with its 95% interval;
        - ``iqm``, ``iqm_low`` and ``iqm_high``: their interquartile mean;
        - ``too_few_seeds``: whether fewer than ten seeds have a score;
        - ``human_normalized``: the mean on that scale, for an Atari game;
        - ``test_score``, with its interval: the mean over seeds of the last periodic test;
        - ``thesis``: its figure, with ours at the step that it names (``ours_if_steps``) and at four times that
          (``ours_if_updates``);
        - ``failed_seeds``, the mean wall time in ``seconds``, the parameter counts, and each key that any run changes.
    """
    found = list(cohorts(runs))
    return _with_keys(list(map(_score_row, found)), [cohort.runs[0] for cohort in found])


def _score_row(cohort: Cohort) -> dict[str, object]:
    seeds = cohort.runs
    length = cohort.length
    scores = score_columns("final_score", cohort.final_scores())
    row: dict[str, object] = {
        "env": cohort.env,
        "setting": cohort.setting,
        "seeds": len(seeds),
        "seeds_scored": len(cohort.final_scores()),
        "finished": sum(run.state == "finished" or (run.steps > length and run.step >= length) for run in seeds),
        "fewest_steps": min(cohort.ends),
        "most_steps": max(cohort.ends),
        **scores,
        "human_normalized": human_normalized(cohort.env, scores["final_score"]) if reference_scores(cohort.env) else np.nan,
        **columns("test_score", statistics.mean(cohort.final_scores(tests=True))),
        "failed_seeds": "; ".join(f"seed {run.seed}: {', '.join(run.faults)}" for run in seeds if run.faults),
    }
    row["thesis"], row["thesis_at"] = text, point = _published(seeds[0]) or ("", np.nan)
    for reading, factor in (("steps", 1), ("updates", thesis.STEPS_PER_UPDATE)):
        reached = without_nan(score_at(run, point * factor) for run in seeds) if text else []
        row[f"ours_if_{reading}"] = _mean(reached)
        row[f"seeds_if_{reading}"] = len(reached)
    row["seconds"] = _mean(without_nan(run.seconds for run in seeds if run.steps == length))
    return row


def _mean(values: Sequence[float]) -> float:
    return float(np.mean(values)) if values else np.nan


def _published(run: Run) -> tuple[str, int] | None:
    """The thesis's figure, only if the run really has the thesis's setting of its name."""
    if run.config is None or run.continues or not (figure := thesis.published(run.config.setting, run.env)):
        return None
    original = replace(load_setting(run.config.setting, run.env), n_envs=run.config.n_envs)
    return figure if original.identity() == run.config.identity() else None


def default_threshold(env: str) -> float | None:
    """A human's score in an Atari game, or else the env's ``reward_threshold`` in Gymnasium's registry, if it has one."""
    if scores := reference_scores(env):
        return scores[1]
    return gym.spec(env).reward_threshold if env in gym.registry else None


def threshold_table(runs: Iterable[Run], thresholds: Mapping[str, float] | None = None) -> pd.DataFrame:
    """How many steps each setting takes until its moving mean reaches a score.

    :param thresholds: that score for each env. The default is a human's score in an Atari game, and else Gymnasium's
        ``reward_threshold``. An env with neither has no rows.
    :return: ``steps``, by which half of the seeds had reached it, with ``steps_low`` and ``steps_high``; they are
        infinite if they lie beyond ``most_steps``. ``reached`` counts the seeds that did.
    """
    rows = []
    for (env, setting), group in by_setting(runs).items():
        threshold = (thresholds or {}).get(env, default_threshold(env))
        if threshold is None:
            continue
        firsts = [first_step_at(run, threshold) for run in group]
        most_steps = max(run.step for run in group)
        # A seed that was only stopped might still get there. One that crashed never does.
        ends = [most_steps if run.state == "failed" else run.step for run in group]
        began = [(first, end) for first, end in zip(firsts, ends, strict=True) if end]
        reached = [first is not None for first, _ in began]
        estimate = statistics.steps_to_threshold([end if first is None else first for first, end in began], reached)
        row = {"env": env, "setting": setting, "threshold": threshold, "seeds": len(began), "reached": sum(reached)}
        rows.append(row | columns("steps", estimate) | {"most_steps": most_steps, "too_few_seeds": estimate.too_few_seeds})
    return pd.DataFrame(rows)


def atari_table(runs: Iterable[Run]) -> pd.DataFrame:
    """Each setting's human-normalised final score over all its Atari games, with stratified bootstrap intervals.

    Each game counts equally. Of several planned lengths, the shortest is taken, which has all the seeds.

    :return: ``setting``, ``games``, ``runs``, the ``fewest_seeds`` of any game, and ``iqm`` and ``mean``, each with
        its ``_low`` and ``_high``.
    """
    settings: dict[str, dict[str, list[float]]] = {}
    for cohort in cohorts(runs):
        if reference_scores(cohort.env) and (scores := cohort.final_scores()):
            label = cohort.runs[0].label
            if "(variant " in label:  # each game numbers its variants by itself, so two games' may be unlike
                label += f" on {cohort.env}"
            games = settings.setdefault(label, {})
            games.setdefault(cohort.env, [human_normalized(cohort.env, score) for score in scores])
    rows = []
    for setting, games in settings.items():
        iqm = statistics.interquartile_mean(games)
        row = {"setting": setting, "games": ", ".join(games), "runs": sum(map(len, games.values())), "fewest_seeds": iqm.seeds}
        rows.append(row | columns("iqm", iqm) | columns("mean", statistics.mean(games)) | {"too_few_seeds": iqm.too_few_seeds})
    return pd.DataFrame(rows)
