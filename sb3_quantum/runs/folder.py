"""The files of one run. ``docs/formats.md`` describes them."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sb3_quantum import storage
from sb3_quantum.dqn import health

FORMAT_VERSION = 1
RECORD, LOG = "run.json", "train.log"


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.checkpoint, self.best_model = self.path / "checkpoint.zip", self.path / "best_model.zip"
        self.episodes, self.health = self.path / "0.monitor.csv", self.path / health.FILE_NAME

    def read(self) -> dict[str, Any]:
        """The run's record; empty if it has not started."""
        file = self.path / RECORD
        if not file.exists():
            return {}
        try:
            record = dict(json.loads(file.read_bytes()))
        except (ValueError, TypeError) as error:
            raise ValueError(f"{file} is damaged: {error}") from error
        storage.check_version(file, record.get("format_version"), FORMAT_VERSION)
        return record

    def update(self, **fields: Any) -> None:
        storage.write_json(self.path / RECORD, {"format_version": FORMAT_VERSION} | self.read() | fields)

    def state(self) -> str:
        """``pending``, ``running``, ``interrupted``, ``failed`` or ``finished``. A killed run counts as interrupted."""
        state = self.read().get("state", "pending")
        if state == "running":
            if not (self.path / ".lock").exists():
                return "interrupted"
            try:
                with FileLock(self.path / ".lock", timeout=0):
                    return "interrupted"
            except (Timeout, PermissionError):
                pass
        return state

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. The system frees the lock when the process ends, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(timeout=1)  # long enough to outlast a look by state()
        except Timeout:
            raise ValueError(f"Another process is already training in {self.path}") from None
        try:
            yield
        finally:
            lock.release()

    def log_sizes(self) -> dict[str, int]:
        """Put the logs on disk and return their lengths, for a checkpoint."""
        sizes = {}
        for log in (self.episodes, self.health):
            with log.open("ab") as file:
                os.fsync(file.fileno())
                sizes[log.name] = file.tell()
        return sizes

    def rewind_logs(self, sizes: dict[str, int]) -> None:
        """Drop what was logged after a checkpoint: those steps are about to be taken again."""
        for log in (self.episodes, self.health):
            with log.open("ab") as file:
                if file.tell() < sizes.get(log.name, 0):
                    raise ValueError(f"{log} is shorter than at the last checkpoint. Restore it, or train in a new folder.")
                file.truncate(sizes.get(log.name, 0))
