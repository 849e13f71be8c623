"""Tables with a row for each pair of settings."""

from collections.abc import Iterable, Sequence
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from sb3_quantum import checks, statistics
from sb3_quantum.report.curves import CURVE_POINTS, score_at, smoothed, without_nan
from sb3_quantum.report.tables import columns
from sb3_quantum.runs.results import Run, by_setting
from sb3_quantum.runs.sweep import CONTROLS

CONTROL_CHANGES = {key: value for control in CONTROLS for key, value in control.items()}
ALL_ENVS = "all in common"


def improvement_table(runs: Iterable[Run], baseline: str | None = None) -> pd.DataFrame:
    """The probability that a seed of one setting ends with a higher score than a seed of another.

    Both are scored at the last step that all their seeds have reached, ``at_step``. Two settings that have several envs
    in common also get a row for all those together.

    :param baseline: the label of the setting to compare all others with. By default every pair is compared.
    :return: ``env``, ``setting``, ``baseline``, ``probability`` with its ``_low`` and ``_high``, the ``p_value`` of a
        two-sided Mann-Whitney test, and the ``fewest_seeds`` of either.
    :raises ValueError: if no run has the label ``baseline``.
    """
    settings: dict[str, dict[str, list[Run]]] = {}
    for (env, setting), group in by_setting(runs).items():
        settings.setdefault(setting, {})[env] = group
    if baseline is None:
        pairs = [(setting, other) for other, setting in combinations(settings, 2)]
    elif baseline in settings:
        pairs = [(setting, baseline) for setting in settings if setting != baseline]
    else:
        raise ValueError(f"No setting is called {baseline!r}. {checks.suggest(baseline, settings)}")

    rows = []
    for setting, other in pairs:
        names = {"setting": setting, "baseline": other}
        ours = {}
        theirs = {}
        for env in sorted(settings[setting].keys() & settings[other].keys()):
            groups = settings[setting][env], settings[other][env]
            seeds = [*groups[0], *groups[1]]
            length = min(_common_step(seeds), *(run.length for run in seeds))
            first, second = (without_nan(_score_after(run, length) for run in group) for group in groups)
            if first and second:
                ours[env] = first
                theirs[env] = second
                rows.append({"env": env, **names, "at_step": length, **_improvement(first, second)})
        if len(ours) > 1:
            rows.append({"env": ALL_ENVS, **names, **_probability(ours, theirs)})
    table = pd.DataFrame(rows)
    return table.sort_values("env", kind="stable", ignore_index=True) if rows else table


def _common_step(runs: Sequence[Run]) -> int:
    """How far all have come. A seed that crashed keeps its last score, and one that has none yet is left out."""
    return min((run.length if run.state == "failed" else run.step for run in runs if len(run.episodes)), default=0)


def _score_after(run: Run, length: int) -> float:
    """A run of this very length counts with its final score, also if its last rollout took it a little further."""
    return score_at(run, run.step if run.steps == length else min(run.step, length))


def _probability(scores: statistics.Scores, baseline: statistics.Scores) -> dict[str, float]:
    estimate = statistics.probability_of_improvement(scores, baseline)
    return columns("probability", estimate) | {"fewest_seeds": estimate.seeds, "too_few_seeds": estimate.too_few_seeds}


def _improvement(scores: Sequence[float], baseline: Sequence[float]) -> dict[str, float]:
    """If one side wins every pair, the interval shrinks to a point, however few the seeds. The test stays honest."""
    differ = len({*scores, *baseline}) > 1
    return _probability(scores, baseline) | {"p_value": float(mannwhitneyu(scores, baseline).pvalue) if differ else 1.0}


def control_table(runs: Iterable[Run]) -> pd.DataFrame:
    """Each control against the setting that it was made from: control minus circuit, with intervals over seeds.

    As in ``score_table``, each planned length has a row.

    :return: ``final_difference`` in the final score, and ``average_difference`` in the learning curve's mean height,
        which also counts speed; each with ``_low`` and ``_high`` in the place of ``_difference``. ``probability`` is
        that of a control's seed ending above a circuit's.
    """
    groups = by_setting(runs)
    rows = []
    traits = {key: _without_controls(group[0]) for key, group in groups.items()}
    circuits = [key for key, (_, controls) in traits.items() if not controls]
    for (env, setting), other in product(circuits, [key for key, (_, controls) in traits.items() if controls]):
        rest, controls = traits[other]
        if traits[env, setting][0] != rest:
            continue
        sides = groups[other], groups[env, setting]
        for length in sorted({run.steps for side in sides for run in side}):
            control, circuit = ([run for run in side if run.steps >= length] for side in sides)
            if circuit and control:
                rows.append({"env": env, "setting": setting, "control": ", ".join(controls), **_differences(control, circuit)})
    return pd.DataFrame(rows)


def _without_controls(run: Run) -> tuple[dict[str, object], list[str]]:
    """What a run has in common with its circuit or its controls, and the controls that it has."""
    common = {"schedule": run.schedule, "continued": bool(run.continues), **(run.config.identity() if run.config else {})}
    options = common.get("policy_kwargs", {})
    if not isinstance(options, dict):
        return common, []
    changes = {key.removeprefix("policy_kwargs."): value for key, value in CONTROL_CHANGES.items()}
    rest = {key: value for key, value in options.items() if key not in changes}
    return common | {"policy_kwargs": rest}, [f"{key}={value}" for key, value in changes.items() if options.get(key) is value]


def _differences(control: Sequence[Run], circuit: Sequence[Run]) -> dict[str, float]:
    """Compare up to the step that all have come to."""
    end = _common_step([*control, *circuit])
    steps = np.linspace(0, end, CURVE_POINTS)
    # Past its last step, a seed that crashed stays at its last score.
    curves = [
        [curve for run in side if (curve := without_nan(smoothed(run, steps.clip(max=run.step))))]
        for side in (control, circuit)
    ]
    finals = [[curve[-1] for curve in side] for side in curves]
    averages = [[float(np.mean(curve)) for curve in side] for side in curves]
    row: dict[str, float] = {}
    for name, (theirs, ours) in (("final", finals), ("average", averages)):
        estimate = statistics.difference(theirs, ours)
        row |= {f"{name}_difference": estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
    return row | {"at_step": end} | _probability(*finals)
