"""Tables with a row for each run or each setting. No run is ever left out for having failed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np
import pandas as pd

from sb3_quantum import statistics
from sb3_quantum.config import thesis
from sb3_quantum.config.files import load_setting
from sb3_quantum.report.atari import human_normalized, human_normalized_or_nan, reference_scores
from sb3_quantum.report.curves import first_step_at, score_at, without_nan
from sb3_quantum.report.sizes import network_size
from sb3_quantum.runs.results import Run, by_setting

SIZE_DTYPES = {"parameters": "Int64", "circuit_parameters": "Int64"}  # pandas's integers that may be missing


@dataclass(frozen=True)
class Cohort:
    """The seeds of one setting that were planned for at least ``length`` steps, and are all scored there.

    :param runs: the seeds.
    :param length: the planned length, in steps.
    :param suffix: tells it from the setting's other cohorts, such as ``" (at 1,000 steps)"``. It is empty for an only one.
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
        """The step at which each seed is scored. One that was planned for longer counts as if it had ended at ``length``."""
        return [min(run.step, self.length) if run.steps > self.length else run.step for run in self.runs]

    def final_scores(self, *, tests: bool = False) -> list[float]:
        """The score of each seed that has one: its moving mean, or with ``tests`` its last periodic test."""
        return without_nan(score_at(run, end, tests=tests) for run, end in zip(self.runs, self.ends, strict=True))


def cohorts(runs: Iterable[Run]) -> Iterator[Cohort]:
    """Yield a cohort for each setting and each length that any of its seeds was planned for."""
    for group in by_setting(runs).values():
        lengths = sorted({run.steps for run in group})
        for length in lengths:
            suffix = "" if len(lengths) == 1 else f" (at {length:,} steps)"
            yield Cohort([run for run in group if run.steps >= length], length, suffix)


def estimate_columns(name: str, estimate: statistics.Estimate) -> dict[str, float]:
    """The estimate as ``name``, and its interval as ``name_low`` and ``name_high``."""
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def score_columns(name: str, scores: Sequence[float]) -> dict[str, float]:
    """The mean as ``name``, ``low`` and ``high``, and the interquartile mean as ``iqm``, ``iqm_low`` and ``iqm_high``."""
    mean = statistics.mean(scores)
    iqm = estimate_columns("iqm", statistics.interquartile_mean(scores))
    return {name: mean.value, "low": mean.low, "high": mean.high, **iqm, "too_few_seeds": mean.too_few_seeds}


def _with_config_columns(rows: Sequence[Mapping[str, object]], runs: Sequence[Run]) -> pd.DataFrame:
    """Add to each row its run's parameter counts, and the value of each key that any run sets with ``--set`` or ``--grid``."""
    table = pd.DataFrame(rows)
    sizes = pd.DataFrame([network_size(run.config) for run in runs], columns=list(SIZE_DTYPES)).astype(SIZE_DTYPES)
    keys = sorted({key for run in runs for key in run.overrides})
    values = pd.DataFrame([[run.value_of(key) for key in keys] for run in runs], columns=keys, dtype=object)
    values = values.rename(columns=lambda key: f"set.{key}" if key in table else key)  # if the name is taken
    return pd.concat([table, sizes, values], axis=1)


def run_table(runs: Iterable[Run]) -> pd.DataFrame:
    """Make a row for each run.

    :param runs: as from :func:`find_runs`.
    :return: a table with ``env``, ``setting``, ``seed``, ``state``, ``steps``, ``episodes`` and these columns:

        - ``final_score``: the last value of the moving mean;
        - ``test_score``: the score of the last periodic test;
        - ``faults``: what went wrong, with the step at which it was first seen;
        - ``folder``, and ``copy_of`` if the run is a copy of another;
        - ``seconds``: the wall time;
        - ``parameters``, ``circuit_parameters``, and a column for each key that any run changes.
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
    return _with_config_columns(rows, runs)


def score_table(runs: Iterable[Run]) -> pd.DataFrame:
    """Make a row of final scores for each setting, or for each planned length if its seeds differ in that.

    :param runs: as from :func:`find_runs`.
    :return: a table with ``env``, ``setting``, the counts of seeds and steps, and these columns:

        - ``final_score``, ``low`` and ``high``: the mean of the seeds' final scores, with its 95% interval;
        - ``iqm``, ``iqm_low`` and ``iqm_high``: their interquartile mean;
        - ``too_few_seeds``: whether fewer than ten seeds have a score;
        - ``human_normalized``: the mean on that scale, for an Atari game;
        - ``test_score``, with its interval: the mean over seeds of the last periodic test;
        - ``thesis``: the score that the thesis gives at the point ``thesis_at`` of its axis, beside ours if that axis counts
          steps (``ours_if_steps``) and if it counts updates of four steps each (``ours_if_updates``);
        - ``failed_seeds``, the mean wall time in ``seconds``, the parameter counts, and each key that any run changes.
    """
    all_cohorts = list(cohorts(runs))
    return _with_config_columns([_score_row(cohort) for cohort in all_cohorts], [cohort.runs[0] for cohort in all_cohorts])


def _score_row(cohort: Cohort) -> dict[str, object]:
    seeds = cohort.runs
    length = cohort.length
    final_scores = cohort.final_scores()
    scores = score_columns("final_score", final_scores)
    return {
        "env": cohort.env,
        "setting": cohort.setting,
        "seeds": len(seeds),
        "seeds_scored": len(final_scores),
        # A seed that was planned for longer is finished, for this row, once it has passed this length.
        "finished": sum(run.state == "finished" or (run.steps > length and run.step >= length) for run in seeds),
        "fewest_steps": min(cohort.ends),
        "most_steps": max(cohort.ends),
        **scores,
        "human_normalized": human_normalized_or_nan(cohort.env, scores["final_score"]),
        **estimate_columns("test_score", statistics.mean(cohort.final_scores(tests=True))),
        "failed_seeds": "; ".join(f"seed {run.seed}: {', '.join(run.faults)}" for run in seeds if run.faults),
        **_thesis_columns(seeds),
        "seconds": _mean(without_nan(run.seconds for run in seeds if run.steps == length)),
    }


def _thesis_columns(seeds: Sequence[Run]) -> dict[str, object]:
    """The thesis's result, and ours under both readings of its axis, which names steps but may count updates."""
    result, point = _published(seeds[0]) or ("", np.nan)
    columns: dict[str, object] = {"thesis": result, "thesis_at": point}
    for reading, steps_per_unit in (("steps", 1), ("updates", thesis.STEPS_PER_UPDATE)):
        scores = without_nan(score_at(run, point * steps_per_unit) for run in seeds) if result else []
        columns[f"ours_if_{reading}"] = _mean(scores)
        columns[f"seeds_if_{reading}"] = len(scores)
    return columns


def _mean(values: Sequence[float]) -> float:
    return float(np.mean(values)) if values else np.nan


def _published(run: Run) -> tuple[str, int] | None:
    """The thesis's result and the point on its axis, if the run has one of the thesis's settings unchanged."""
    if run.config is None or run.continues:
        return None
    result = thesis.published(run.config.setting, run.env)
    if result is None:
        return None
    original = replace(load_setting(run.config.setting, run.env), n_envs=run.config.n_envs)
    return result if original.identity() == run.config.identity() else None


def default_threshold(env: str) -> float | None:
    """A human's score in an Atari game, or else the env's ``reward_threshold`` in Gymnasium's registry, if it has one."""
    if scores := reference_scores(env):
        _, human = scores
        return human
    return gym.spec(env).reward_threshold if env in gym.registry else None


def threshold_table(runs: Iterable[Run], thresholds: Mapping[str, float] | None = None) -> pd.DataFrame:
    """Estimate how many steps each setting takes until its moving mean reaches a score.

    :param runs: as from :func:`find_runs`.
    :param thresholds: that score for each env. The default is a human's score in an Atari game, and else Gymnasium's
        ``reward_threshold``. An env with neither has no rows.
    :return: a row for each setting, with ``env``, ``setting``, ``threshold``, ``too_few_seeds`` and these columns:

        - ``reached``: how many of the ``seeds`` reached the threshold;
        - ``steps``, ``steps_low`` and ``steps_high``: the step by which half of them had, with its 95% interval. Each is
          infinite if it lies beyond ``most_steps``.
    """
    rows = []
    for (env, setting), seeds in by_setting(runs).items():
        threshold = (thresholds or {}).get(env, default_threshold(env))
        if threshold is None:
            continue
        most_steps = max(run.step for run in seeds)
        steps = []
        reached = []
        for run in seeds:
            # A seed that was only stopped might still get there. One that crashed never does.
            last_step = most_steps if run.state == "failed" else run.step
            if last_step:  # it has begun
                first_step = first_step_at(run, threshold)
                steps.append(last_step if first_step is None else first_step)
                reached.append(first_step is not None)
        estimate = statistics.steps_to_threshold(steps, reached)
        rows.append(
            {
                "env": env,
                "setting": setting,
                "threshold": threshold,
                "seeds": len(steps),
                "reached": sum(reached),
                **estimate_columns("steps", estimate),
                "most_steps": most_steps,
                "too_few_seeds": estimate.too_few_seeds,
            }
        )
    return pd.DataFrame(rows)


def atari_table(runs: Iterable[Run]) -> pd.DataFrame:
    """Estimate each setting's human-normalised final score over all its Atari games.

    Each game counts equally. Of several planned lengths, the shortest is taken, which has all the seeds.
    Games share a row only if their runs have the same values. A setting with several rows names the games in each.

    :param runs: as from :func:`find_runs`. Those on other envs are left out.
    :return: a row for each ``setting``, with its ``games``, the number of ``runs`` and these columns:

        - ``iqm`` and ``mean``, each with a stratified 95% interval as ``_low`` and ``_high``;
        - ``fewest_seeds`` and ``too_few_seeds``: for the game that has the fewest seeds.
    """
    experiments = []  # the distinct ones, whatever their game; a list, because they are not hashable
    settings: dict[tuple[str, int], dict[str, list[float]]] = {}  # the seeds' normalised scores by label, experiment and game
    for cohort in cohorts(runs):
        if reference_scores(cohort.env) and (scores := cohort.final_scores()):
            run = cohort.runs[0]
            experiment = run.config and run.config.identity() | {"env": None}
            if experiment not in experiments:
                experiments.append(experiment)
            games = settings.setdefault((run.label, experiments.index(experiment)), {})
            games.setdefault(cohort.env, [human_normalized(cohort.env, score) for score in scores])

    rows = []
    rows_of_label = Counter(label for label, _ in settings)
    for (label, _), games in settings.items():
        setting = label if rows_of_label[label] == 1 else f"{label} on {', '.join(games)}"
        iqm = statistics.interquartile_mean(games)
        rows.append(
            {
                "setting": setting,
                "games": ", ".join(games),
                "runs": sum(map(len, games.values())),
                "fewest_seeds": iqm.seeds,
                **estimate_columns("iqm", iqm),
                **estimate_columns("mean", statistics.mean(games)),
                "too_few_seeds": iqm.too_few_seeds,
            }
        )
    return pd.DataFrame(rows)
