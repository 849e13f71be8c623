"""Read the scores that ``sb3-quantum evaluate`` and ``export`` have stored."""

import json
import math
from collections.abc import Iterable
from numbers import Real
from pathlib import Path
from types import UnionType
from typing import NamedTuple, NotRequired, TypedDict, cast

from sb3_quantum import storage
from sb3_quantum.evaluation import scores
from sb3_quantum.plain import Options
from sb3_quantum.stored.sources import DESCRIPTION


class EvaluationRow(TypedDict):
    """A stored ``Evaluation``, with the agent that it scored. Older files lack the keys that are not required."""

    agent: str  # as the user named it
    env: str
    protocol: str | None
    backend: str | None
    noise: str | dict[str, float] | None
    shots: int | None
    agreement: float | None
    scores: list[float]
    epsilon: NotRequired[float]
    seed: NotRequired[int]
    copies: NotRequired[int]
    emulators: NotRequired[str | None]
    agent_step: NotRequired[int]  # the steps that the agent had trained for
    # Only the rows of a whole sweep have these two.
    weights_crc: NotRequired[int]
    beside_agent: NotRequired[bool]  # whether the file lies in the scored run's folder, and so moves with it


# What a row from a file is checked against.
REQUIRED_TYPES: dict[str, type | UnionType] = {
    "agent": str,
    "env": str,
    "protocol": str | None,
    "backend": str | None,
    "noise": str | dict | None,
    "shots": int | None,
    "agreement": Real | None,
    "scores": list,
}
OPTIONAL_TYPES: dict[str, type | UnionType] = {
    "epsilon": Real,
    "seed": int,
    "agent_step": int,
    "copies": int,
    "weights_crc": int,
}


class StoredEvaluation(NamedTuple):
    """A row, and the resolved path of the agent that it scored. That agent need not be on this machine."""

    row: EvaluationRow
    agent_path: Path

    @property
    def is_of_a_sweep(self) -> bool:
        """Whether ``evaluate`` was given a whole sweep, and not just this agent."""
        return "beside_agent" in self.row


def read_evaluations(folders: Iterable[str | Path]) -> list[StoredEvaluation]:
    """Read every ``evaluations.jsonl`` at or below some folders.

    :param folders: where to search.
    :return: each row once, because the same command again, or a copied file, adds no new episodes.
    :raises ValueError: if a file is damaged, or newer than this release.
    """
    files = {file.resolve() for folder in folders for file in Path(folder).rglob(scores.FILE_NAME)}
    unique: dict[tuple[str, Path], StoredEvaluation] = {}
    for file in sorted(files):
        for line in storage.read_json_lines(file):
            storage.check_version(file, line.get("format_version"), scores.FORMAT_VERSION)
            row = _checked_row(line, file)
            agent_path = file.parent if row.get("beside_agent") else Path(row["agent"]).resolve()
            unique[json.dumps(row, sort_keys=True), agent_path] = StoredEvaluation(row, agent_path)
    return list(unique.values())


def exported_evaluations(name: str, folder: Path) -> list[StoredEvaluation]:
    """Read the scores that were measured when an agent was exported.

    :param name: what to call the agent in the rows.
    :param folder: the agent's path.
    :return: the evaluations, of which there are none if the path is not an export.
    :raises ValueError: if they are damaged.
    """
    file = folder / DESCRIPTION
    entries = storage.read_json(file).get("evaluations", []) if file.exists() else []
    if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        raise ValueError(f"{file} is damaged: its evaluations are not a list of objects")
    ideal = {"backend": None, "noise": None, "shots": None}  # older exports do not say what ran the circuit
    return [StoredEvaluation(_checked_row({**ideal, **entry, "agent": name}, file), folder) for entry in entries]


def rows_by_agent_path(evaluations: Iterable[StoredEvaluation]) -> dict[Path, list[EvaluationRow]]:
    """Group the rows by the path of the agent that they scored."""
    rows: dict[Path, list[EvaluationRow]] = {}
    for row, agent_path in evaluations:
        rows.setdefault(agent_path, []).append(row)
    return rows


def _checked_row(row: Options, file: Path) -> EvaluationRow:
    if missing := REQUIRED_TYPES.keys() - row.keys():
        raise ValueError(f"{file} is damaged: an evaluation lacks {', '.join(sorted(missing))}")
    for key, expected_type in (REQUIRED_TYPES | OPTIONAL_TYPES).items():
        if key in row and not isinstance(row[key], expected_type):
            raise ValueError(f"{file} is damaged: an evaluation's {key} is {row[key]!r:.60}")
    rates = row["noise"].values() if isinstance(row["noise"], dict) else ()
    are_finite = all(isinstance(number, Real) and math.isfinite(number) for number in (*row["scores"], *rates))
    if not (row["scores"] and are_finite):
        raise ValueError(f"{file} is damaged: an evaluation has no scores, or a score or a rate that is no number")
    return cast(EvaluationRow, row)
