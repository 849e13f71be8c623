"""Play on several cores. The Atari emulator holds the GIL, so the workers are processes and not threads."""

import multiprocessing
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

import torch as th
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

Result = TypeVar("Result")


def available_workers() -> int:
    """The number of processes to play in: as many as torch has threads, or one where forking is not possible."""
    # Only on Linux can a process be forked safely, with its model and its imports. A daemon may have no children.
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    return th.get_num_threads() if can_fork else 1


def in_workers(jobs: Sequence[Iterable[Result]], n_workers: int) -> Iterator[Result]:
    """Run jobs in forked processes.

    Torch's ``DataLoader`` manages the processes: it gives each one thread, and ends them all if one of them or this one dies.

    :param jobs: lazy iterables, such as generators.
    :param n_workers: the number of processes. With one, the jobs run in this process.
    :return: the items of all jobs, in the order in which they arrive.
    :raises ValueError: if a job raises one.
    """
    if n_workers == 1:
        yield from chain.from_iterable(jobs)
        return
    loader = DataLoader(
        _Jobs(jobs),
        batch_size=None,
        num_workers=n_workers,
        collate_fn=_unchanged,  # the default would turn arrays into tensors
        multiprocessing_context="fork",
        in_order=False,
    )
    for result in loader:
        if isinstance(result, ValueError):
            raise result
        yield result


class _Jobs(IterableDataset):
    """A dataset in which each of n workers iterates over every nth job."""

    def __init__(self, jobs: Sequence[Iterable[object]]) -> None:
        self.jobs = jobs

    def __iter__(self) -> Iterator[object]:
        worker = get_worker_info()
        assert worker is not None
        try:
            yield from chain.from_iterable(self.jobs[worker.id :: worker.num_workers])
        except ValueError as error:
            # This is a message for the user. If it were raised here, the loader would add the traceback to its text.
            yield error


def _unchanged(result: Result) -> Result:
    return result
