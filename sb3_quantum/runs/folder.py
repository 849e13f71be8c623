"""A run's folder, and its record, ``run.json``. ``docs/formats.md`` describes the files."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, TypedDict, get_args

from sb3_quantum import checks, limits, storage
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.dqn import health
from sb3_quantum.plain import Frozen, Options, thaw
from sb3_quantum.runs.episodes import HEADER_LINES, last_column, monitor_lines
from sb3_quantum.runs.lease import Lease
from sb3_quantum.stored.zips import BEST_MODEL, CHECKPOINT

FORMAT_VERSION = 2
RECORD = "run.json"

State: TypeAlias = Literal["pending", "running", "interrupted", "failed", "finished"]


class BestModel(TypedDict):
    """When ``best_model.zip`` was saved, and its mean training score then."""

    score: float
    step: int


class Start(TypedDict, total=False):
    """One start of a run: the first, or a resumption. It records what, beside the config, decides the numbers computed."""

    from_step: int
    earlier_length: int  # the run's length until this start; format version 1 lacks it
    device: str
    threads: int
    emulators: str | None  # what ran the Atari games
    parts_taken: list[str]  # the parts of the network that `init_from` copied
    python: str
    machine: str
    versions: dict[str, str]
    compute_path: dict[str, str]  # see QuantumDQN.compute_path


# In the checks below, a required key is first set to None, so that it is refused if it is missing.
def _check_best(name: str, value: object) -> Options:
    table: limits.Table = {"score": partial(checks.number, minimum=-math.inf), "step": limits.step}
    return limits.checked(dict.fromkeys(table) | limits.mapping(name, value), table, f"{name}.")


def _check_start(name: str, value: object) -> Options:
    table = {"from_step": limits.step, "earlier_length": limits.step}
    return limits.checked({"from_step": None} | limits.mapping(name, value), table, "starts.")


# The keys of run.json that are not part of the experiment.
PROGRESS: limits.Table = {
    "state": limits.one_of(*get_args(State)),
    "step": limits.step,
    "seconds": checks.number,
    "best": limits.optional(_check_best),
    "error": limits.optional(limits.text),
    "threads": limits.optional(limits.integer(1, limits.MAX_THREADS)),
    "starts": limits.list_of(_check_start),
}


@dataclass(frozen=True)
class RunRecord(Frozen):
    """What ``run.json`` holds: the experiment, and how far it has come.

    :param config: the experiment.
    :param state: the state that was last written. :meth:`RunFolder.state` also notices a process that was killed.
    :param step: the step of the last checkpoint.
    :param seconds: the training time up to that checkpoint.
    :param best: the score and step of the best model, once there is one.
    :param error: why the run has failed, if it has.
    :param threads: the number of torch's threads. The rounding depends on it, so a resumed run keeps it.
    :param starts: each start of the run, in order.
    """

    config: RunConfig
    state: State = "pending"
    step: int = 0
    seconds: float = 0.0
    best: BestModel | None = None
    error: str | None = None
    threads: int | None = None
    starts: Sequence[Start] = ()

    @classmethod
    def from_json(cls, data: Options) -> Self:
        """Read the stored form.

        :param data: the content of ``run.json``.
        :return: the record.
        :raises ValueError: if a key is missing, or its value is not valid.
        """
        progress = {"state": None, "step": None} | {key: data[key] for key in PROGRESS if key in data}
        return cls(RunConfig.from_json(data), **limits.checked(progress, PROGRESS))

    def extensions(self) -> list[tuple[int, int]]:
        """Return the step and the previous length for each time that the run's length was changed after it had begun."""
        starts = [start for start in self.starts if "earlier_length" in start]
        # Start i changed the length from lengths[i] to lengths[i + 1].
        lengths = [*(start["earlier_length"] for start in starts), self.config.steps]
        return [
            (start["from_step"], before)
            for start, (before, after) in zip(starts, pairwise(lengths), strict=True)
            if start["from_step"] and before != after
        ]

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, in which the experiment's keys stand beside the others."""
        progress = {key: thaw(getattr(self, key)) for key in PROGRESS}
        return {"format_version": FORMAT_VERSION, **progress, **self.config.to_json()}


class RunFolder:
    """The files of one run. Making this object reads and writes nothing.

    :param path: the folder, which need not exist yet.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.checkpoint = self.path / CHECKPOINT
        self.best_model = self.path / BEST_MODEL
        self.episodes = self.path / "0.monitor.csv"
        self.health = self.path / health.FILE_NAME

    @cached_property
    def lease(self) -> Lease:
        """The lease that a process must hold to train in this folder."""
        return Lease(self.path)

    def read(self) -> RunRecord | None:
        """Read the run's record.

        :return: the record, or ``None`` if there is none.
        :raises ValueError: if it is damaged, or is newer than this release.
        """
        file = self.path / RECORD
        if not file.exists():
            return None
        data = storage.read_json(file)
        storage.check_version(file, data.get("format_version"), FORMAT_VERSION)
        try:
            return RunRecord.from_json(data)
        except (ValueError, TypeError) as error:
            raise ValueError(f"{file} is damaged: {error}") from error

    def write(self, record: RunRecord) -> None:
        """Replace the run's record, atomically.

        :param record: the new record.
        :raises LostLeaseError: if another process has taken the folder over from this one.
        """
        self.lease.require_not_lost()
        storage.write_json(self.path / RECORD, record.to_json())

    def state(self) -> State:
        """Return the recorded state, except that a run whose process was killed counts as interrupted."""
        record = self.read()
        state = "pending" if record is None else record.state
        return "interrupted" if state == "running" and not self.lease.is_taken() else state

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder if need be, and hold its lease within a ``with`` block.

        :raises BusyError: if another process holds it.
        """
        is_new = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with self.lease.held():
                yield
        finally:
            # A run that was refused leaves no folder behind. `rmdir` removes only an empty one.
            if is_new:
                with suppress(OSError):
                    self.path.rmdir()

    def log_sizes(self) -> dict[str, int]:
        """Flush the logs to disk, and return their sizes in bytes by file name, for a checkpoint to record."""
        sizes = {}
        for log in (self.episodes, self.health):
            with log.open("ab") as file:
                os.fsync(file.fileno())
                sizes[log.name] = file.tell()
        return sizes

    def rewind_logs(self, step: int, sizes: Mapping[str, int]) -> None:
        """Drop what was logged after a checkpoint, since those steps are about to be taken again.

        :param step: the checkpoint's step.
        :param sizes: the sizes that the logs had at the checkpoint.
        :raises ValueError: if a log is damaged, or has lost lines since. Nothing is changed then.
        """
        for log in (self.episodes, self.health):
            # Measure the log as it was written: the user may since have gzipped it, or changed its line ends.
            size = sum(len(line.rstrip("\n").encode()) + len(os.linesep) for line in storage.read_log(log))
            if size < sizes.get(log.name, 0):
                raise ValueError(f"{log} is shorter than at the last checkpoint. Restore it, or train in a new folder.")

        lines = monitor_lines(self.episodes)
        try:
            episodes = [line for line in lines[HEADER_LINES:] if last_column(line) <= step]
        except ValueError as error:
            raise ValueError(f"{self.episodes} is damaged: {error}") from error
        health_rows = [row for row in storage.read_json_lines(self.health) if row.get("step", 0) <= step]
        storage.write_log(self.episodes, lines[:HEADER_LINES] + episodes)
        storage.write_json_lines(self.health, health_rows)
