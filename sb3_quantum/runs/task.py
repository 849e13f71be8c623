"""A task: one ``sb3-quantum`` process that saves on SIGTERM, and resumes when it is started again."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sb3_quantum.runs.options import RunOptions

LOG = "train.log"


@dataclass(frozen=True)
class Task:
    """A run of a sweep, or a worker of a study.

    :param arguments: the command and its arguments, without those of ``RunOptions``.
    :param folder: the folder for its output, ``train.log``.
    :param memory: the bytes that it needs.
    :param threads: the number of torch's threads, if the run has begun and must keep it.
    """

    arguments: Sequence[str]
    folder: Path
    memory: int
    threads: int | None = None

    def command(self, options: RunOptions, cores: int) -> list[str]:
        """Build the task's command line.

        :param options: the options to pass on.
        :param cores: the cores that the process has to itself, which are the default for torch's threads.
        :return: the program and its arguments.
        """
        options = replace(options, threads=options.threads or self.threads or max(1, cores))
        return [sys.executable, "-m", "sb3_quantum", *self.arguments, *options.arguments()]
