"""Tables of the stored evaluations: by agent, and for a sweep by setting."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_quantum import statistics
from sb3_quantum.evaluation.scores import describe_condition
from sb3_quantum.report.atari import human_normalized_or_nan
from sb3_quantum.report.grids import Cell, Grid, find_grids
from sb3_quantum.report.stored_evaluations import EvaluationRow, StoredEvaluation, read_evaluations, rows_by_agent_path
from sb3_quantum.report.tables import cohorts, score_columns
from sb3_quantum.runs.results import Run


class Scenario(NamedTuple):
    """The conditions that evaluations must share to count as seeds of one row.

    :param protocol: the Atari protocol, if any.
    :param circuit: what ran the circuit, in words.
    :param epsilon: the probability of a random action, if it was recorded.
    """

    protocol: str | None
    circuit: str
    epsilon: float | None

    @classmethod
    def of(cls, row: EvaluationRow) -> "Scenario":
        return cls(row["protocol"], describe_condition(row["backend"], row["noise"], row["shots"]), row.get("epsilon"))

    def __str__(self) -> str:
        epsilon = f"epsilon {self.epsilon:g}" if self.epsilon else None
        return ", ".join(filter(None, [self.protocol, self.circuit, epsilon]))


def noise_table(folders: Iterable[str | Path]) -> pd.DataFrame:
    """Make a row for each stored evaluation.

    :param folders: folders with ``evaluations.jsonl`` files at any depth.
    :return: a table with these columns:

        - ``agent``, ``agent_step``, ``env``, ``protocol``, ``epsilon``, ``emulators`` and ``shots``;
        - ``circuit``, which says in words what ran the circuit, and ``noise``, which says the same without the shots;
        - ``error_rate``, the largest of the error rates, and ``channels``, which names all with their ratios to that;
        - ``score``, ``low`` and ``high``: the mean over the ``episodes``, with its 95% interval;
        - ``agreement`` and ``human_normalized``.
    :raises ValueError: if a file is damaged, or newer than this release.
    """
    return agent_table(read_evaluations(folders))


def agent_table(evaluations: Iterable[StoredEvaluation]) -> pd.DataFrame:
    """The table of :func:`noise_table`, for evaluations that have been read already."""
    # By the agent's name, its distinct rows. A copied run has the same rows under another path.
    by_agent: dict[str, dict[str, EvaluationRow]] = {}
    for row, _ in evaluations:
        by_agent.setdefault(row["agent"], {})[json.dumps(row, sort_keys=True)] = row

    table = []
    for rows in by_agent.values():
        for row in rows.values():
            mean = statistics.mean(row["scores"])
            table.append(
                {
                    "agent": _agent_name(row, list(rows.values())),
                    **_condition_columns(row),
                    "agreement": row["agreement"],
                    "episodes": len(row["scores"]),
                    "score": mean.value,
                    "low": mean.low,
                    "high": mean.high,
                    "agent_step": row.get("agent_step"),
                    "human_normalized": human_normalized_or_nan(row["env"], mean.value),
                }
            )
    return pd.DataFrame(table)


def _agent_name(row: EvaluationRow, same_name: Sequence[EvaluationRow]) -> str:
    """The row's agent, with its step or epsilon if the rows of that name differ in those."""
    name = row["agent"]
    for key, word in (("agent_step", "step"), ("epsilon", "epsilon")):
        if key in row and len({other.get(key) for other in same_name if key in other}) > 1:
            name += f", {word} {row.get(key)}"
    return name


def _condition_columns(row: EvaluationRow) -> dict[str, object]:
    noise = row["noise"]
    rates = {channel: rate for channel, rate in noise.items() if rate} if isinstance(noise, dict) else {}
    largest = max(rates.values(), default=np.nan)
    channels = [channel if rate == largest else f"{rate / largest:.2g} {channel}" for channel, rate in rates.items()]
    return {
        "env": row["env"],
        "protocol": row["protocol"],
        "epsilon": row.get("epsilon"),
        "emulators": row.get("emulators"),
        "shots": row["shots"],
        "circuit": Scenario.of(row).circuit,
        "noise": describe_condition(row["backend"], noise, shots=None),
        "error_rate": largest,
        "channels": " + ".join(channels),
    }


def evaluation_table(runs: Iterable[Run], folders: Iterable[str | Path] = ()) -> pd.DataFrame:
    """Make a row of evaluation scores for each setting and condition. Each seed counts with its mean score.

    Only the evaluations of each run's latest model count.

    :param runs: as from :func:`find_runs`.
    :param folders: where else to look for evaluations, beside the runs' own folders.
    :return: a table with ``setting``, the conditions as in :func:`noise_table`, and these columns:

        - ``seeds``: how many of the ``planned_seeds`` were evaluated;
        - ``fewest_steps`` and ``most_steps``: how long their models had trained;
        - ``score``, ``low`` and ``high``: the mean over seeds, with its 95% interval;
        - ``iqm``, ``iqm_low`` and ``iqm_high``: the interquartile mean;
        - ``episodes``, ``too_few_seeds``, ``agreement`` and ``human_normalized``.
    :raises ValueError: if a file is damaged, or newer than this release.
    """
    runs = list(runs)
    return setting_table(runs, read_evaluations([*folders, *(run.path for run in runs)]))


def setting_table(runs: Iterable[Run], evaluations: Iterable[StoredEvaluation]) -> pd.DataFrame:
    """The table of :func:`evaluation_table`, for evaluations that have been read already."""
    table = []
    for setting in _evaluated_settings(runs, evaluations):
        rows = [row for run_rows in setting.rows_by_run for row in run_rows]
        agreements = [row["agreement"] for row in rows if row["agreement"] is not None]
        scores = score_columns("score", setting.scores)
        table.append(
            {
                "setting": setting.runs[0].label + setting.suffix,
                **_condition_columns(rows[0]),
                "seeds": len(setting.rows_by_run),
                "planned_seeds": len(setting.runs),
                "fewest_steps": min(setting.steps),
                "most_steps": max(setting.steps),
                "episodes": sum(len(row["scores"]) for row in rows),
                **scores,
                "agreement": np.mean(agreements) if agreements else np.nan,
                "human_normalized": human_normalized_or_nan(rows[0]["env"], scores["score"]),
            }
        )
    return pd.DataFrame(table)


def evaluated_grids(runs: Iterable[Run], evaluations: Iterable[StoredEvaluation]) -> list[tuple[Scenario, Grid]]:
    """The grids among ``runs``, with the scores of their evaluations, once for each scenario."""
    cells: dict[Scenario, list[Cell]] = {}
    for setting in _evaluated_settings(runs, evaluations):
        cell = Cell(setting.runs[0], setting.scores, setting.steps, setting.suffix)
        cells.setdefault(setting.scenario, []).append(cell)
    return [(scenario, grid) for scenario, members in cells.items() for grid in find_grids(members)]


def count_outdated(runs: Iterable[Run], evaluations: Iterable[StoredEvaluation]) -> int:
    """How many evaluations of ``runs`` are not of their latest models."""
    by_path = rows_by_agent_path(evaluations)
    outdated = 0
    for run in runs:
        rows = by_path.get(run.path.resolve(), [])
        outdated += len(rows) - len(_of_latest_model(run, rows))
    return outdated


@dataclass
class _EvaluatedSetting:
    """The runs of one setting and planned length, and their evaluations in one scenario.

    :param suffix: tells it from the setting's other lengths, as for a ``Cohort``.
    :param rows_by_run: the rows of each run that has any.
    """

    runs: Sequence[Run]
    suffix: str
    scenario: Scenario
    rows_by_run: list[list[EvaluationRow]] = field(default_factory=list)

    @property
    def steps(self) -> list[int]:
        """How long each evaluated run's model had trained."""
        return [rows[0].get("agent_step", 0) for rows in self.rows_by_run]

    @property
    def scores(self) -> list[float]:
        """Each evaluated run's mean over all its episodes."""
        return [float(np.mean([score for row in rows for score in row["scores"]])) for rows in self.rows_by_run]


def _evaluated_settings(runs: Iterable[Run], evaluations: Iterable[StoredEvaluation]) -> Iterator[_EvaluatedSetting]:
    by_path = rows_by_agent_path(evaluations)
    for cohort in cohorts(runs):
        # A run that was planned for longer has no model at this length, so it counts only in its own cohort.
        members = [run for run in cohort.runs if run.steps == cohort.length]
        settings: dict[Scenario, _EvaluatedSetting] = {}
        for run in members:
            current = _of_latest_model(run, by_path.get(run.path.resolve(), []))
            for scenario, rows in _by_scenario(current).items():
                setting = settings.setdefault(scenario, _EvaluatedSetting(members, cohort.suffix, scenario))
                setting.rows_by_run.append(rows)
        yield from settings.values()


def _of_latest_model(run: Run, rows: Sequence[EvaluationRow]) -> list[EvaluationRow]:
    """Those of a run's evaluations that still hold. The run may since have been extended, or trained anew in its folder."""
    # The latest model is at least as far as the run's record. Only in an unfinished run can it be further.
    last_step = run.step_saved if run.state == "finished" and run.step_saved else math.inf
    rows = [row for row in rows if run.step_saved <= row.get("agent_step", run.step_saved) <= last_step]
    latest_step = max((row.get("agent_step", 0) for row in rows), default=0)
    rows = [row for row in rows if row.get("agent_step", 0) == latest_step]

    # A model that was trained anew can have as many steps. The weights of the last row are then the current ones.
    checksums = [row["weights_crc"] for row in rows if "weights_crc" in row]
    return [row for row in rows if "weights_crc" not in row or row["weights_crc"] == checksums[-1]]


def _by_scenario(rows: Sequence[EvaluationRow]) -> dict[Scenario, list[EvaluationRow]]:
    """Group one model's evaluations. Two with the same seed share their first episodes, so only the longer counts."""
    longest: dict[Scenario, dict[int | None, EvaluationRow]] = {}
    for row in rows:
        by_seed = longest.setdefault(Scenario.of(row), {})
        seed = row.get("seed")
        if seed not in by_seed or len(row["scores"]) >= len(by_seed[seed]["scores"]):
            by_seed[seed] = row
    return {scenario: list(by_seed.values()) for scenario, by_seed in longest.items()}
