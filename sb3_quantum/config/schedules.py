"""Schedules in their written form.

A number is a constant, and ``lin_1e-3`` falls linearly from that value to 0. A stored agent can also have ``custom_1e-3``,
for any other schedule that began at that value.
"""

import math
import operator
from dataclasses import dataclass
from functools import partial

import numpy as np
from stable_baselines3.common.type_aliases import Schedule

from sb3_quantum import checks

SCHEDULED = ("learning_rate", "clip_range", "clip_range_vf", "delta_std")  # the hyperparameters that take a schedule
LINEAR = "lin_"
CUSTOM = "custom_"


class NotRestoredError(ValueError):
    """An agent was trained with something that is code, which loading without pickle cannot bring back."""


@dataclass
class Unrestored:
    """The schedule of an agent that can play, but cannot be trained further as it was. It raises once training begins.

    Saved models refer to this class and its fields by name.

    :param first: the schedule's first value, which SB3 asks for when it builds the optimizer.
    :param missing: what could not be restored, for the error message.
    """

    first: float
    missing: str

    def __call__(self, progress_remaining: float) -> float:
        if progress_remaining < 1:
            raise NotRestoredError(
                f"This agent was trained with {self.missing}, which could not be stored as data, so further training would "
                "be another experiment. Resume its run, load that with trust_pickle=True, or start from it with init_from."
            )
        return self.first


def read_schedule(name: str, value: float | str) -> float | Schedule:
    """Read a schedule's written form.

    :param name: the hyperparameter's name, for the error message.
    :param value: a number, ``lin_FIRST`` or ``custom_FIRST``.
    :return: the number, or a function of the remaining progress, which falls from 1 to 0.
    :raises ValueError: if ``value`` is none of these.
    """
    text = value.lower() if isinstance(value, str) else ""
    if text.startswith(LINEAR):
        first = checks.number(f"The first value of {name} ({value})", text.removeprefix(LINEAR))
        return partial(operator.mul, first)  # first * progress_remaining
    if text.startswith(CUSTOM):
        return Unrestored(checks.number(name, text.removeprefix(CUSTOM)), f"a schedule of its own for {name}")
    return checks.number(name, value)


def write_schedule(schedule: Schedule) -> float | str:
    """Find a schedule's written form, by sampling its values.

    :param schedule: any function of the remaining progress.
    :return: a number if it is constant, ``lin_FIRST`` if it falls linearly to 0, and otherwise ``custom_FIRST``.
    :raises NotRestoredError: if the schedule is :class:`Unrestored`.
    """
    first = float(schedule(1.0))
    samples = {progress: float(schedule(progress)) for progress in np.linspace(1, 0, 1_001).tolist()}
    if all(value == first for value in samples.values()):
        return first
    is_linear = all(math.isclose(value, first * progress, abs_tol=1e-9 * first) for progress, value in samples.items())
    return f"{LINEAR if is_linear else CUSTOM}{first!r}"
