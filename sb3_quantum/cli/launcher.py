"""Where the tasks of ``sweep`` and ``tune`` run: on this machine, or on Slurm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import typer

from sb3_quantum.cli.display import progress_bar
from sb3_quantum.runs import slurm
from sb3_quantum.runs.options import RunOptions
from sb3_quantum.runs.task import LOG, Task


@dataclass(frozen=True)
class Launcher:
    """Starts tasks where the user has asked for them.

    :param options: the options for each task.
    :param at_once: the most tasks that may run together, if the user has set a limit.
    :param on_slurm: what each task asks of Slurm, or ``None`` to run on this machine.
    """

    options: RunOptions
    at_once: int | None
    on_slurm: slurm.SlurmOptions | None

    @classmethod
    def read(
        cls, options: RunOptions, jobs: int | None, use_slurm: bool, minutes: int | None, cpus: int | None, sbatch: list[str]
    ) -> Self:
        """Make the launcher from ``--jobs``, ``--slurm``, ``--minutes``, ``--cpus`` and ``--sbatch``.

        :raises ValueError: if one of them is not valid, or would be ignored.
        """
        if not use_slurm and (minutes is not None or cpus is not None or sbatch):
            raise ValueError("--minutes, --cpus and --sbatch would be ignored without --slurm")
        return cls(options, jobs, slurm.SlurmOptions.read(minutes, cpus, sbatch) if use_slurm else None)

    def require_ready(self) -> None:
        """Check that the tasks can be launched. Call it before anything is written.

        :raises ValueError: if Slurm is wanted, and this machine has none.
        :raises SlurmError: if its controller does not answer.
        """
        if self.on_slurm is not None:
            slurm.array_size()

    def launch(self, tasks: Sequence[Task], out: Path, unit: str, progress: Callable[[int], tuple[int, int]]) -> list[Task]:
        """Submit the tasks to Slurm, or run them on this machine and wait for them.

        :param tasks: the tasks.
        :param out: the folder of the sweep or study.
        :param unit: what the progress bar counts, such as ``"runs"``.
        :param progress: takes the number of tasks that have ended, and returns how many units are done and their total.
        :return: the tasks that failed. With Slurm there are none yet.
        """
        from sb3_quantum.runs.launch import run_locally

        if not tasks:
            return []
        if self.on_slurm is not None:
            ids = slurm.submit(tasks, out, self.options, self.on_slurm, at_once=self.at_once)
            print(f"Submitted Slurm job {', '.join(ids)}. Follow it with `sb3-quantum status`.")
            return []
        with progress_bar(unit) as show:
            return run_locally(tasks, self.options, at_once=self.at_once, on_poll=lambda ended: show(*progress(ended), ""))


def exit_after(failed: Sequence[Task]) -> None:
    """End the command. If any tasks have ``failed``, name their logs, and exit with status 1."""
    for task in failed:
        typer.echo(f"Failed: see {task.folder / LOG}", err=True)
    raise typer.Exit(1 if failed else 0)
