"""Submit tasks as Slurm job arrays that requeue themselves at their time limit, and ask which are still queued.

Options go to ``sbatch`` as arguments and never into the script, so a value stays text whatever it holds.
"""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sb3_quantum import checks, limits
from sb3_quantum.runs.options import RunOptions
from sb3_quantum.runs.task import LOG, Task

JOB_ID = ".slurm_job"  # the file in a task's folder that names its job
DEFAULT_MINUTES = 240
DEFAULT_CPUS = 2
MIN_MINUTES = 2  # Slurm may send a signal up to a minute early
MAX_IN_AN_ARRAY = 1_000  # keeps the script well below Slurm's 4 MB
RESERVED = {  # the options of sbatch that a user cannot give, and why
    "array": "there is one element for each task, and --jobs limits how many run at once",
    "signal": "the signal before the time limit is what saves and requeues a run",
    "wrap": "the job has its own script",
    "clusters": "set SLURM_CLUSTERS instead, which the check of the queue follows too",
    "quiet": "the job's id is needed",
    "test-only": "use --dry-run",
}


class SlurmError(OSError):
    """Slurm cannot be reached."""


@dataclass(frozen=True)
class SlurmOptions:
    """What each task asks of Slurm.

    :param minutes: the time limit.
    :param cpus: the number of cores.
    :param sbatch: further options of ``sbatch`` by their long names, which replace the defaults. A flag's value is ``None``.
    """

    minutes: int
    cpus: int
    sbatch: Mapping[str, str | None]

    @classmethod
    def read(cls, minutes: int | None, cpus: int | None, assignments: Iterable[str]) -> Self:
        """Read the command line's options.

        :param minutes: ``--minutes``, if it was given.
        :param cpus: ``--cpus``, if it was given.
        :param assignments: the ``KEY=VALUE`` or the ``FLAG`` of each ``--sbatch``.
        :return: the options, with their defaults.
        :raises ValueError: for an option that is malformed, is given twice, or would break the job.
        """
        sbatch = _parse_sbatch(assignments)

        # The time limit and the cores can be given either way, and our own signal and threads depend on them.
        for key, option, value in (("time", "--minutes", minutes), ("cpus-per-task", "--cpus", cpus)):
            if key in sbatch and value is not None:
                raise ValueError(f"Give {option} or --sbatch {key}, not both")
        if "time" in sbatch:
            minutes = _parse_minutes(sbatch.pop("time") or "")
        elif minutes is None:
            minutes = DEFAULT_MINUTES
        n_cpus = sbatch.pop("cpus-per-task", DEFAULT_CPUS if cpus is None else cpus)
        return cls(
            checks.integer("The time limit in minutes", minutes, MIN_MINUTES, 1e6),
            checks.integer("The number of cores", n_cpus, maximum=limits.MAX_THREADS),
            sbatch,
        )


def _parse_sbatch(assignments: Iterable[str]) -> dict[str, str | None]:
    sbatch: dict[str, str | None] = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        key = key.strip().removeprefix("--").replace("_", "-")
        if not re.fullmatch(r"[a-z][a-z0-9-]+", key):
            raise ValueError(f"--sbatch takes a long option, such as partition=gpu or exclusive, not {assignment!r}")
        # sbatch accepts abbreviations, so expand those of the options that matter here.
        key = next((name for name in (*RESERVED, "time", "cpus-per-task") if name.startswith(key)), key)
        if key in RESERVED:
            raise ValueError(f"--sbatch cannot set {key}: {RESERVED[key]}")
        if key in sbatch:
            raise ValueError(f"--sbatch {key} is given twice")
        sbatch[key] = value if equals else None
    return sbatch


def _parse_minutes(time: str) -> int:
    """Read one of Slurm's times: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. Like Slurm, round up to a minute."""
    if not re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", time):
        raise ValueError(f"--sbatch time must be a time such as 240, 4:00:00 or 1-12, not {time!r}")
    days, _, clock = time.rpartition("-")
    numbers = [int(number) for number in clock.split(":")]
    begins_with_hours = days or len(numbers) == 3
    unit_seconds = (3_600, 60, 1) if begins_with_hours else (60, 1)
    seconds = 86_400 * int(days or 0) + sum(unit * number for unit, number in zip(unit_seconds, numbers, strict=False))
    return (seconds + 59) // 60


def _query(*command: str) -> str:
    """Run one of Slurm's commands, and return its output."""
    # Variables such as SQUEUE_PARTITION would hide jobs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    answer = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment)
    if answer.returncode:
        raise SlurmError(f"Slurm does not answer `{' '.join(command)}`: {answer.stderr.strip()}. Try again later.")
    return answer.stdout


def queued(folders: Iterable[Path]) -> set[Path]:
    """Find the tasks whose job is waiting or running, and which must therefore not be submitted again.

    :param folders: the tasks' folders.
    :return: the folders of those tasks.
    :raises SlurmError: if a folder names a job, and the controller does not answer.
    """
    ids = {folder: (folder / JOB_ID).read_text().strip() for folder in folders if (folder / JOB_ID).exists()}
    if not ids or shutil.which("squeue") is None:
        return set()
    # Without --all, the jobs in hidden partitions are left out.
    in_queue = set(_query("squeue", "--all", "--array", "--noheader", "--format=%i").split())
    return {folder for folder, job_id in ids.items() if job_id in in_queue}


def array_size() -> int:
    """Ask the cluster how large a job array can be.

    :return: the most tasks to put into one array.
    :raises ValueError: if this machine has no Slurm.
    :raises SlurmError: if the controller does not answer.
    """
    if shutil.which("sbatch") is None:
        raise ValueError("There is no sbatch on this machine: run the command on a Slurm login node, or without --slurm")
    bounds = re.findall(r"(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", _query("scontrol", "show", "config"))
    return max(1, min([MAX_IN_AN_ARRAY, *map(int, bounds)]))


def submit(tasks: Sequence[Task], out: Path, options: RunOptions, slurm: SlurmOptions, *, at_once: int | None) -> list[str]:
    """Submit tasks in as many job arrays as it takes, and do not wait for them.

    :param tasks: the tasks. Each one's folder gets a file that names its job.
    :param out: the folder of the sweep or study. Slurm's own messages go to its subfolder ``slurm``.
    :param options: the options for each task.
    :param slurm: what each task asks of Slurm.
    :param at_once: the most tasks that may run together, if there is a limit. Each array then waits for the one before it.
    :return: the arrays' job ids.
    :raises ValueError: if there is no Slurm, or ``sbatch`` refuses an array. The arrays before it stay in the queue.
    :raises SlurmError: if the controller does not answer.
    """
    size = array_size()
    logs = (out / "slurm").resolve()
    logs.mkdir(parents=True, exist_ok=True)
    shared_arguments = _sbatch_arguments(slurm, logs, max(task.memory for task in tasks))
    job_ids: list[str] = []
    for first in range(0, len(tasks), size):
        array = tasks[first : first + size]
        for task in array:
            task.folder.mkdir(parents=True, exist_ok=True)

        throttle = f"%{at_once}" if at_once else ""
        command = ["sbatch", *shared_arguments, f"--array=0-{len(array) - 1}{throttle}"]
        if at_once and job_ids:
            command.append(f"--dependency=afterany:{job_ids[-1]}")
        script = os.fsencode(_script(array, options, slurm.cpus))
        answer = subprocess.run(command, input=script, capture_output=True)

        # With --parsable, sbatch prints ID or ID;CLUSTER.
        printed = re.search(rb"^(\d+)(;.*)?$", answer.stdout, re.MULTILINE)
        if printed is None:
            raise ValueError(
                f"sbatch refused the job, with {first} of {len(tasks)} tasks submitted: "
                f"{answer.stderr.decode(errors='replace').strip()}\nThe same command again submits only the rest."
            )
        job_id = printed[1].decode()
        job_ids.append(job_id)
        for index, task in enumerate(array):
            (task.folder / JOB_ID).write_text(f"{job_id}_{index}")
    return job_ids


def _sbatch_arguments(slurm: SlurmOptions, logs: Path, memory: int) -> list[str]:
    """Return the arguments that all arrays share: our defaults, and then the user's options."""
    defaults = {
        "parsable": None,
        "job-name": "sb3-quantum",
        "nodes": "1",
        "ntasks": "1",
        "cpus-per-task": str(slurm.cpus),
        "mem": f"{memory // 2**20}M",
        "time": str(slurm.minutes),
        "signal": f"B:USR2@{min(120, 20 * slurm.minutes)}",  # seconds before the limit; B sends it to the script itself
        "requeue": None,  # needed where the cluster has JobRequeue=0
        "output": _log_pattern(logs),
        "open-mode": "append",
    }
    # sbatch refuses these pairs together.
    for given, default in (("mem-per-cpu", "mem"), ("mem-per-gpu", "mem"), ("cpus-per-gpu", "cpus-per-task")):
        if given in slurm.sbatch:
            defaults.pop(default, None)
    # The user's options come last, because sbatch takes the later of two options that mean the same.
    options = {key: value for key, value in defaults.items() if key not in slurm.sbatch} | dict(slurm.sbatch)
    return [f"--{key}" if value is None else f"--{key}={value}" for key, value in options.items()]


def _log_pattern(logs: Path) -> str:
    """Return sbatch's ``--output``. Slurm reads ``%`` in it as the start of a pattern, unless the path has a backslash."""
    if "\\" in str(logs):
        return str(logs / "all.log").replace("\\", "\\\\")
    return f"{str(logs).replace('%', '%%')}/%A_%a.log"


def _script(tasks: Sequence[Task], options: RunOptions, cpus: int) -> str:
    """Write an array's script. It picks the task's log and command by the array index, and ``slurm_task.sh`` runs that."""
    cases = []
    for index, task in enumerate(tasks):
        log = shlex.quote(str(task.folder.resolve() / LOG))
        command = shlex.join(task.command(options, cpus))
        cases.append(f"{index}) log={log}; set -- {command};;")
    body = Path(__file__).with_name("slurm_task.sh").read_text()
    return "\n".join(["#!/bin/bash", "case $SLURM_ARRAY_TASK_ID in", *cases, "esac", body])
