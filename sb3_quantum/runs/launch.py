"""Run tasks on this machine, as many at once as it can take. ``slurm.py`` does the same on a cluster."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import psutil
import torch as th

from sb3_quantum import checks
from sb3_quantum.runs.interruption import STOP_SIGNALS, Interrupted, catching_signals
from sb3_quantum.runs.options import RunOptions
from sb3_quantum.runs.task import LOG, Task

RUNS_PER_GPU = 4  # one env leaves a GPU mostly idle
POLL_SECONDS = 0.2

# On Windows, SIGTERM kills at once. Ctrl-Break can be caught, and is sent to a whole group of processes.
if sys.platform == "win32":
    STOP_SIGNAL = signal.CTRL_BREAK_EVENT
    CREATION_FLAGS = subprocess.CREATE_NEW_PROCESS_GROUP
else:
    STOP_SIGNAL = signal.SIGTERM
    CREATION_FLAGS = 0


def cores() -> int:
    """Return the number of CPU cores that this process may use."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def _n_gpus(options: RunOptions) -> int:
    """Return the number of GPUs to spread the tasks over. It is 0 if the user has chosen one particular device."""
    return th.cuda.device_count() if options.device in ("auto", "cuda") else 0


def capacity(memory: int, options: RunOptions) -> int:
    """Work out how many tasks this machine can run at once.

    :param memory: the bytes that each task needs.
    :param options: the tasks' options, of which the device matters.
    :return: as many as the cores, the free memory and the GPUs allow, and at least 1.
    """
    bounds = [cores(), checks.available_memory() // memory]
    if n_gpus := _n_gpus(options):
        bounds.append(n_gpus * RUNS_PER_GPU)
    return max(1, min(bounds))


def _start(command: Sequence[str], folder: Path) -> subprocess.Popen[bytes]:
    """Start a process that logs to ``folder``. It gets a session of its own, so that Ctrl-C reaches only this process."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / LOG).open("ab") as log:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, creationflags=CREATION_FLAGS
        )


def run_locally(
    tasks: Sequence[Task], options: RunOptions, *, at_once: int | None, on_poll: Callable[[int], None]
) -> list[Task]:
    """Run each task as a process, and wait for all of them.

    :param tasks: the tasks, in the order in which to start them.
    :param options: the options for each.
    :param at_once: the most tasks that may run together, or ``None`` for the machine's :func:`capacity`.
    :param on_poll: called several times a second with the number of tasks that have ended.
    :return: the tasks that failed.
    :raises Interrupted: on a signal, once the running tasks have saved and ended.
    """
    n_gpus = _n_gpus(options)
    n_slots = min(len(tasks), at_once or capacity(max(task.memory for task in tasks), options))
    waiting = list(tasks)
    failed = []
    running: dict[int, tuple[subprocess.Popen[bytes], Task]] = {}  # by slot
    with catching_signals() as signals:
        try:
            while (waiting or running) and not signals:
                # Fill the free slots. Each slot has one GPU, and an equal share of the cores.
                for slot in range(n_slots):
                    if waiting and slot not in running:
                        task = waiting.pop(0)
                        slot_options = replace(options, device=f"cuda:{slot % n_gpus}") if n_gpus else options
                        command = task.command(slot_options, cores() // n_slots)
                        running[slot] = (_start(command, task.folder), task)
                time.sleep(POLL_SECONDS)

                # Free the slots of the tasks that have ended.
                for slot, (process, task) in list(running.items()):
                    if process.poll() is not None:
                        del running[slot]
                        if process.returncode != 0:
                            failed.append(task)
                on_poll(len(tasks) - len(waiting) - len(running))
        finally:
            # Ask all tasks to stop before waiting for any, so that they save at the same time.
            for process, _ in running.values():
                process.send_signal(STOP_SIGNAL)
            for process, _ in running.values():
                process.wait()
    if signals:
        unsaved = [task for process, task in running.values() if not _stopped_cleanly(process.returncode)]
        logs = ", ".join(str(task.folder / LOG) for task in unsaved)
        raise Interrupted(signals[0], f"before every run could save: see {logs}" if unsaved else "with every run saved")
    return failed


def _stopped_cleanly(status: int) -> bool:
    """Whether a task that was asked to stop has lost no work, judged by its exit status."""
    has_finished = status == 0
    has_saved = status - 128 in STOP_SIGNALS
    had_not_begun = status == -STOP_SIGNAL  # the signal came before the task had set its handler
    return has_finished or has_saved or had_not_begun
