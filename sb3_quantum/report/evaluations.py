"""The scores that ``sb3-quantum evaluate`` has stored: by agent, and for a sweep by setting."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from types import UnionType
from typing import NamedTuple

import numpy as np
import pandas as pd

from sb3_quantum import statistics, storage
from sb3_quantum.evaluation import scores
from sb3_quantum.plain import Options
from sb3_quantum.report.atari import human_normalized, reference_scores
from sb3_quantum.report.grids import Cell, Grid, find_grids
from sb3_quantum.report.tables import score_columns
from sb3_quantum.runs.results import Run, by_setting
from sb3_quantum.stored.sources import DESCRIPTION

# The type of each key of a stored row. Rows of early releases lack the optional ones.
REQUIRED: dict[str, type | UnionType] = {
    "agent": str,
    "env": str,
    "protocol": str | None,
    "backend": str | None,
    "noise": str | dict | None,
    "shots": int | None,
    "agreement": Real | None,
    "scores": list,
}
OPTIONAL: dict[str, type | UnionType] = {"epsilon": Real, "seed": int, "agent_step": int, "copies": int, "weights_crc": int}
BESIDE_AGENT = "beside_agent"  # in a sweep's rows: whether they lie in their own run's folder, and so move with it


class Stored(NamedTuple):
    """One row of an ``evaluations.jsonl``, and the place of the agent that it scored, if that is on this machine."""

    row: Options
    place: Path

    @property
    def is_of_a_sweep(self) -> bool:
        """Whether ``evaluate`` was given a whole sweep, and not just this agent."""
        return BESIDE_AGENT in self.row


def read_evaluations(folders: Iterable[str | Path]) -> list[Stored]:
    """Every row at or below ``folders``, once: the same command again, or a copied file, adds no games.

    :raises ValueError: if a file is damaged, or newer than this release.
    """
    found: dict[tuple[str, Path], Stored] = {}
    for file in sorted({file.resolve() for folder in folders for file in Path(folder).rglob(scores.FILE_NAME)}):
        for row in storage.read_json_lines(file):
            storage.check_version(file, row.get("format_version"), scores.FORMAT_VERSION)
            _require_sound(row, file)
            place = file.parent if row.get(BESIDE_AGENT) else Path(row["agent"]).resolve()
            found[json.dumps(row, sort_keys=True), place] = Stored(row, place)
    return list(found.values())


def exported_evaluations(name: str, folder: Path) -> list[Stored]:
    """The scores that were measured when the agent in ``folder`` was exported; none if it is no export.

    :raises ValueError: if they are damaged.
    """
    file = folder / DESCRIPTION
    found = storage.read_json(file).get("evaluations", []) if file.exists() else []
    if not (isinstance(found, list) and all(isinstance(row, dict) for row in found)):
        raise ValueError(f"{file} is damaged: its evaluations are not a list of objects")
    rows = [{"backend": None, "noise": None, "shots": None, **row, "agent": name} for row in found]
    for row in rows:
        _require_sound(row, file)
    return [Stored(row, folder) for row in rows]


def _require_sound(row: Options, file: Path) -> None:
    if missing := REQUIRED.keys() - row.keys():
        raise ValueError(f"{file} is damaged: an evaluation lacks {', '.join(sorted(missing))}")
    for key, kind in (REQUIRED | OPTIONAL).items():
        if key in row and not isinstance(row[key], kind):
            raise ValueError(f"{file} is damaged: an evaluation's {key} is {row[key]!r:.60}")
    numbers = [*row["scores"], *(row["noise"].values() if isinstance(row["noise"], dict) else ())]
    if not (row["scores"] and all(isinstance(number, Real) and math.isfinite(number) for number in numbers)):
        raise ValueError(f"{file} is damaged: an evaluation has no scores, or a score or a rate that is no number")


def noise_table(folders: Iterable[str | Path]) -> pd.DataFrame:
    """A row for each evaluation under ``folders``: its mean ``score``, with a 95% interval over its episodes.

    ``error_rate`` is the largest of a row's rates, and ``channels`` names them all, with their ratios to it.

    :raises ValueError: if a file is damaged, or newer than this release.
    """
    return agent_table(read_evaluations(folders))


def agent_table(evaluations: Iterable[Stored]) -> pd.DataFrame:
    by_agent: dict[str, dict[str, Options]] = {}
    for row, _ in evaluations:
        by_agent.setdefault(row["agent"], {})[json.dumps(row, sort_keys=True)] = row
    table = []
    for rows in by_agent.values():
        for row in rows.values():
            mean = statistics.mean(row["scores"])
            table.append(
                {"agent": _agent_name(row, list(rows.values())), **_conditions(row), "agreement": row["agreement"]}
                | {"episodes": len(row["scores"]), "score": mean.value, "low": mean.low, "high": mean.high}
                | {"agent_step": row.get("agent_step"), "human_normalized": _normalized(row["env"], mean.value)}
            )
    return pd.DataFrame(table)


def _agent_name(row: Options, same_path: Sequence[Options]) -> str:
    """One path can have been scored at several steps of its run, or at several epsilons. Those are not one agent."""
    name = row["agent"]
    for key, word in (("agent_step", "step"), ("epsilon", "epsilon")):
        if key in row and len({other[key] for other in same_path if key in other}) > 1:
            name += f", {word} {row[key]}"
    return name


def _conditions(row: Options) -> dict[str, object]:
    rates = {name: rate for name, rate in row["noise"].items() if rate} if isinstance(row["noise"], dict) else {}
    top = max(rates.values(), default=np.nan)
    return {key: row.get(key) for key in ("env", "protocol", "epsilon", "emulators", "shots")} | {
        "circuit": scores.describe_condition(row["backend"], row["noise"], row["shots"]),
        "noise": scores.describe_condition(row["backend"], row["noise"], None),
        "error_rate": top,
        "channels": " + ".join(name if rate == top else f"{rate / top:.2g} {name}" for name, rate in rates.items()),
    }


def _normalized(env: str, score: float) -> float:
    return human_normalized(env, score) if reference_scores(env) else np.nan


class Condition(NamedTuple):
    """What evaluations must share to be seeds of one row."""

    protocol: str | None
    circuit: str
    epsilon: float | None

    def __str__(self) -> str:
        epsilon = f"epsilon {self.epsilon:g}" if self.epsilon else None
        return ", ".join(filter(None, [self.protocol, self.circuit, epsilon]))


@dataclass
class _Seeds:
    """The runs of one setting and length, and under one condition the evaluations of each that has any."""

    runs: Sequence[Run]
    suffix: str
    condition: Condition
    evaluations: list[list[Options]] = field(default_factory=list)

    @property
    def steps(self) -> list[int]:
        return [rows[0].get("agent_step", 0) for rows in self.evaluations]

    @property
    def scores(self) -> list[float]:
        return [float(np.mean([score for row in rows for score in row["scores"]])) for rows in self.evaluations]


def rows_by_place(evaluations: Iterable[Stored]) -> dict[Path, list[Options]]:
    rows: dict[Path, list[Options]] = {}
    for row, place in evaluations:
        rows.setdefault(place, []).append(row)
    return rows


def _of_latest_model(run: Run, rows: Sequence[Options]) -> list[Options]:
    """Those of a run's evaluations that still hold: it may since have been extended, or trained anew in its folder."""
    last_step = run.step_saved if run.state == "finished" and run.step_saved else math.inf
    rows = [row for row in rows if run.step_saved <= row.get("agent_step", run.step_saved) <= last_step]
    step = max((row.get("agent_step", 0) for row in rows), default=0)
    rows = [row for row in rows if row.get("agent_step", 0) == step]
    checksums = [row["weights_crc"] for row in rows if "weights_crc" in row]
    return [row for row in rows if "weights_crc" not in row or row["weights_crc"] == checksums[-1]]


def count_outdated(runs: Iterable[Run], evaluations: Iterable[Stored]) -> int:
    """How many evaluations of ``runs`` are not of their latest models."""
    by_place = rows_by_place(evaluations)
    found = ((run, by_place.get(run.path.resolve(), [])) for run in runs)
    return sum(len(rows) - len(_of_latest_model(run, rows)) for run, rows in found)


def _seeds(runs: Iterable[Run], evaluations: Iterable[Stored]) -> Iterator[_Seeds]:
    by_place = rows_by_place(evaluations)
    for group in by_setting(runs).values():
        lengths = sorted({run.steps for run in group})
        for length in lengths:
            members = [run for run in group if run.steps == length]
            suffix = "" if len(lengths) == 1 else f" (at {length:,} steps)"
            found: dict[Condition, _Seeds] = {}
            for run in members:
                for condition, rows in _games(_of_latest_model(run, by_place.get(run.path.resolve(), []))).items():
                    found.setdefault(condition, _Seeds(members, suffix, condition)).evaluations.append(rows)
            yield from found.values()


def _games(rows: Sequence[Options]) -> dict[Condition, list[Options]]:
    """One model's evaluations by condition. Two with one seed share their games, so the longer counts."""
    found: dict[Condition, dict[int | None, Options]] = {}
    for row in rows:
        by_seed = found.setdefault(
            Condition(
                row["protocol"], scores.describe_condition(row["backend"], row["noise"], row["shots"]), row.get("epsilon")
            ),
            {},
        )
        other = by_seed.get(row.get("seed"), row)
        by_seed[row.get("seed")] = max(row, other, key=lambda each: len(each["scores"]))
    return {condition: list(by_seed.values()) for condition, by_seed in found.items()}


def evaluation_table(runs: Iterable[Run], folders: Iterable[str | Path] = ()) -> pd.DataFrame:
    """The evaluations of ``runs``, with a row for each setting and condition. Each seed counts as its mean score.

    Only those of each run's latest model count.

    :param folders: where else to look for evaluations, beside the runs' own folders.
    :return: the conditions as in ``noise_table``; how many ``seeds`` were evaluated, of ``planned_seeds``; and over
        those the mean as ``score``, ``low`` and ``high``, beside ``iqm`` with its interval.
    :raises ValueError: if a file is damaged, or newer than this release.
    """
    runs = list(runs)
    return setting_table(runs, read_evaluations([*folders, *(run.path for run in runs)]))


def setting_table(runs: Iterable[Run], evaluations: Iterable[Stored]) -> pd.DataFrame:
    table = []
    for seeds in _seeds(runs, evaluations):
        rows = [row for rows in seeds.evaluations for row in rows]
        agreements = [row["agreement"] for row in rows if row["agreement"] is not None]
        summary = score_columns("score", seeds.scores)
        table.append(
            {"setting": seeds.runs[0].label + seeds.suffix, **_conditions(rows[0])}
            | {"seeds": len(seeds.evaluations), "planned_seeds": len(seeds.runs)}
            | {"fewest_steps": min(seeds.steps), "most_steps": max(seeds.steps)}
            | {"episodes": sum(len(row["scores"]) for row in rows)}
            | summary
            | {"agreement": np.mean(agreements) if agreements else np.nan}
            | {"human_normalized": _normalized(rows[0]["env"], summary["score"])}
        )
    return pd.DataFrame(table)


def evaluated_grids(runs: Iterable[Run], evaluations: Iterable[Stored]) -> list[tuple[Condition, Grid]]:
    """The grids among ``runs``, with the scores of their evaluations, once for each condition."""
    cells: dict[Condition, list[Cell]] = {}
    for seeds in _seeds(runs, evaluations):
        cells.setdefault(seeds.condition, []).append(Cell(seeds.runs[0], seeds.scores, seeds.steps, seeds.suffix))
    return [(condition, grid) for condition, members in cells.items() for grid in find_grids(members)]
