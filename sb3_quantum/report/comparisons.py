"""Tables with a row for each pair of settings."""

from collections.abc import Iterable, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from sb3_quantum import checks, statistics
from sb3_quantum.report.curves import CURVE_POINTS, score_at, smoothed, without_nan
from sb3_quantum.report.tables import estimate_columns
from sb3_quantum.runs.results import Run, by_setting
from sb3_quantum.runs.sweep import CONTROLS

# The dotted keys that turn a setting into one of its controls, each with the value that does so.
CONTROL_CHANGES = {key: value for control in CONTROLS for key, value in control.items()}
ALL_ENVS = "all in common"


def improvement_table(runs: Iterable[Run], baseline: str | None = None) -> pd.DataFrame:
    """Estimate the probability that a seed of one setting ends with a higher score than a seed of another.

    Both are scored at the last step that all their seeds have reached. Two settings that have several envs in common also
    get a row for all those envs together.

    :param runs: as from :func:`find_runs`.
    :param baseline: the label of the setting to compare all others with. By default every pair is compared.
    :return: a row for each pair and env, with ``env``, ``setting``, ``baseline`` and these columns:

        - ``at_step``: the step at which they were scored;
        - ``probability``, ``probability_low`` and ``probability_high``: the estimate, with its 95% interval;
        - ``p_value``: that of a two-sided Mann-Whitney test;
        - ``fewest_seeds`` and ``too_few_seeds``: for the side that has fewer seeds.
    :raises ValueError: if no run has the label ``baseline``.
    """
    settings: dict[str, dict[str, list[Run]]] = {}  # the seeds by label and env
    for (env, setting), seeds in by_setting(runs).items():
        settings.setdefault(setting, {})[env] = seeds
    if baseline is None:
        pairs = [(later, earlier) for earlier, later in combinations(settings, 2)]
    elif baseline in settings:
        pairs = [(setting, baseline) for setting in settings if setting != baseline]
    else:
        raise ValueError(f"No setting is called {baseline!r}. {checks.suggest(baseline, settings)}")

    rows = []
    for setting, other in pairs:
        names = {"setting": setting, "baseline": other}
        scores_by_env = {}
        baseline_by_env = {}
        for env in sorted(settings[setting].keys() & settings[other].keys()):
            both = [*settings[setting][env], *settings[other][env]]
            step = min(_common_step(both), *(run.length for run in both))
            scores = _scores_after(settings[setting][env], step)
            baseline_scores = _scores_after(settings[other][env], step)
            if scores and baseline_scores:
                scores_by_env[env] = scores
                baseline_by_env[env] = baseline_scores
                probability = _probability_columns(scores, baseline_scores)
                rows.append(
                    {"env": env, **names, "at_step": step, **probability, "p_value": _p_value(scores, baseline_scores)}
                )
        if len(scores_by_env) > 1:
            rows.append({"env": ALL_ENVS, **names, **_probability_columns(scores_by_env, baseline_by_env)})
    table = pd.DataFrame(rows)
    return table.sort_values("env", kind="stable", ignore_index=True) if rows else table


def _common_step(runs: Sequence[Run]) -> int:
    """The last step that all runs have reached, leaving out those that have no episode yet."""
    # A seed that crashed keeps its last score until its planned end, so it does not hold the others back.
    return min((run.length if run.state == "failed" else run.step for run in runs if len(run.episodes)), default=0)


def _scores_after(runs: Sequence[Run], step: int) -> list[float]:
    """The score at ``step`` of each run that has one."""
    # A run that was planned for exactly this length counts with its final score, even if its last rollout went further.
    return without_nan(score_at(run, run.step if run.steps == step else min(run.step, step)) for run in runs)


def _probability_columns(scores: statistics.Scores, baseline: statistics.Scores) -> dict[str, float]:
    estimate = statistics.probability_of_improvement(scores, baseline)
    return {
        **estimate_columns("probability", estimate),
        "fewest_seeds": estimate.seeds,
        "too_few_seeds": estimate.too_few_seeds,
    }


def _p_value(scores: Sequence[float], baseline: Sequence[float]) -> float:
    """If one side wins every pair, the bootstrap interval shrinks to a point, however few the seeds. This test still holds."""
    all_equal = len({*scores, *baseline}) == 1
    return 1.0 if all_equal else float(mannwhitneyu(scores, baseline).pvalue)


def control_table(runs: Iterable[Run]) -> pd.DataFrame:
    """Compare each control with the setting that it was made from, as control minus circuit.

    Both are scored up to the last step that all their seeds have reached.

    :param runs: as from :func:`find_runs`.
    :return: a row for each control and planned length, with ``env``, ``setting``, ``control`` and these columns:

        - ``final_difference``, ``final_low`` and ``final_high``: the difference in the final score, with its 95% interval;
        - ``average_difference``, ``average_low`` and ``average_high``: the difference in the learning curve's mean height,
          which also counts the speed of learning;
        - ``probability``, with its interval: that of a control's seed ending above a circuit's seed;
        - ``at_step``, ``fewest_seeds`` and ``too_few_seeds``, as in :func:`improvement_table`.
    """
    experiments = [_experiment(seeds) for seeds in by_setting(runs).values()]
    circuits = [experiment for experiment in experiments if not experiment.controls]
    controls = [experiment for experiment in experiments if experiment.controls]
    rows = []
    for circuit, control in product(circuits, controls):
        if circuit.base != control.base:
            continue
        first = circuit.runs[0]
        names = {"env": first.env, "setting": first.label, "control": ", ".join(control.controls)}
        for length in sorted({run.steps for run in (*control.runs, *circuit.runs)}):
            control_runs = [run for run in control.runs if run.steps >= length]
            circuit_runs = [run for run in circuit.runs if run.steps >= length]
            if control_runs and circuit_runs:
                rows.append({**names, **_difference_columns(control_runs, circuit_runs)})
    return pd.DataFrame(rows)


class _Experiment(NamedTuple):
    """One setting's seeds, with its configuration split into the controls and the rest."""

    runs: Sequence[Run]
    base: dict[str, object]  # equal for a circuit and its controls
    controls: list[str]  # such as "entangle=False"


def _experiment(runs: Sequence[Run]) -> _Experiment:
    run = runs[0]
    base: dict[str, object] = {"schedule": run.schedule, "continued": bool(run.continues)}
    if run.config is not None:
        base |= run.config.identity()
    options = base.get("policy_kwargs", {})
    if not isinstance(options, dict):  # Zoo also takes them as Python source
        return _Experiment(runs, base, [])
    changes = {key.removeprefix("policy_kwargs."): value for key, value in CONTROL_CHANGES.items()}
    base["policy_kwargs"] = {key: value for key, value in options.items() if key not in changes}
    controls = [f"{key}={value}" for key, value in changes.items() if options.get(key) is value]
    return _Experiment(runs, base, controls)


def _difference_columns(control: Sequence[Run], circuit: Sequence[Run]) -> dict[str, float]:
    end = _common_step([*control, *circuit])
    control_finals, control_averages = _curve_summaries(control, end)
    circuit_finals, circuit_averages = _curve_summaries(circuit, end)
    final = statistics.difference(control_finals, circuit_finals)
    average = statistics.difference(control_averages, circuit_averages)
    return {
        "final_difference": final.value,
        "final_low": final.low,
        "final_high": final.high,
        "average_difference": average.value,
        "average_low": average.low,
        "average_high": average.high,
        "at_step": end,
        **_probability_columns(control_finals, circuit_finals),
    }


def _curve_summaries(runs: Sequence[Run], end: int) -> tuple[list[float], list[float]]:
    """The last value and the mean height of each run's learning curve up to the step ``end``."""
    steps = np.linspace(0, end, CURVE_POINTS)
    finals = []
    averages = []
    for run in runs:
        # Past its last step, a seed that crashed stays at its last score.
        curve = without_nan(smoothed(run, steps.clip(max=run.step)))
        if curve:
            finals.append(curve[-1])
            averages.append(float(np.mean(curve)))
    return finals, averages
