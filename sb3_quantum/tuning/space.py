"""A search space: for each dotted key of a setting, the values that a trial may give it."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, TypeAlias

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from sb3_quantum import checks, limits
from sb3_quantum.config.schedules import LINEAR
from sb3_quantum.config.yaml_files import parse_assignments, split_assignments

LARGEST = 10**15
RANGE_KINDS: limits.Table = {  # the kinds of range, each with the check of its ends
    "float": partial(checks.number, minimum=-LARGEST, maximum=LARGEST),
    "log": partial(checks.number, maximum=LARGEST, positive=True),
    "int": limits.integer(-LARGEST, LARGEST),
}
FLOAT_VALUES = 1_000  # after rounding, a range of floats has at least this many values
MAX_KEYS = 100

Param: TypeAlias = float | int | str  # a value as Optuna holds it; a choice is its JSON text


@dataclass(frozen=True)
class Dimension:
    """The values that one key can take.

    :param text: the range or the choices, as the user wrote them.
    :param distribution: the same for Optuna.
    :param is_schedule: the number is the first value of a schedule that falls linearly to 0.
    """

    text: str = field(compare=False)
    distribution: BaseDistribution
    is_schedule: bool = False

    def __repr__(self) -> str:
        return self.text

    @classmethod
    def read(cls, key: str, text: str) -> Self:
        """Read the values of one key.

        :param key: the dotted key, for error messages.
        :param text: ``float:LOW:HIGH``, ``log:LOW:HIGH``, ``int:LOW:HIGH``, or choices with commas between them.
        :return: the dimension.
        :raises ValueError: if ``text`` is none of these.
        """
        kind, *ends = (part.strip() for part in text.lower().split(":"))
        if kind not in RANGE_KINDS or not ends:
            return cls(text, _choices(key, text))
        if len(ends) != 2:
            raise ValueError(f"The range of {key} must be {kind}:LOW:HIGH, not {text!r}")
        is_schedule = ends[0].startswith(LINEAR)
        if is_schedule != ends[1].startswith(LINEAR):
            raise ValueError(f"In the range of {key}, both ends or neither must begin with {LINEAR}")
        check = RANGE_KINDS[kind]
        low, high = (check(f"An end of the range of {key}", end.removeprefix(LINEAR)) for end in ends)
        if low >= high:
            raise ValueError(f"The range of {key} must rise from its first end to its second, and is {text!r}")
        if kind == "int":
            return cls(text, IntDistribution(low, high), is_schedule)
        return cls(text, FloatDistribution(low, high, log=kind == "log"), is_schedule)

    def size(self) -> int:
        """Return the number of different values. For a range of floats it is a lower bound."""
        match self.distribution:
            case CategoricalDistribution(choices=choices):
                return len(choices)
            case IntDistribution(low=low, high=high):
                return high - low + 1
        return FLOAT_VALUES

    def rounded(self, param: Param) -> Param:
        """Round a float to a thousandth of its range or finer, since its digits become part of a folder's name."""
        span = self.distribution
        if not (isinstance(span, FloatDistribution) and isinstance(param, float)):
            return param
        # On a logarithmic axis, the range is as wide as a linear one with the same spacing at `param`.
        width = param * math.log(span.high / span.low) if span.log else span.high - span.low
        decimals = 3 - math.floor(math.log10(width))
        return min(max(round(param, decimals), span.low), span.high)

    def samples(self) -> list[Param]:
        """Return values that would reveal a mistake: each choice, or both ends of the range and, for floats, one between."""
        match self.distribution:
            case CategoricalDistribution(choices=choices):
                return list(map(str, choices))
            case IntDistribution(low=low, high=high):
                return [low, high]
        span = self.distribution
        assert isinstance(span, FloatDistribution)
        between = span.low + (span.high - span.low) / math.pi  # no integer, so a key that needs one refuses it
        return [span.low, span.high, between]

    def value(self, param: Param) -> Any:
        """Convert a value from the form in which Optuna holds it to the form in which a setting does."""
        if isinstance(param, str):
            return json.loads(param)
        return f"{LINEAR}{param!r}" if self.is_schedule else param


def _choices(key: str, text: str) -> CategoricalDistribution:
    """Read YAML values with commas between them. Optuna cannot hold a list or a mapping, so each becomes JSON text."""
    values = parse_assignments([f"{key}=[{text}]"])[key]
    choices = [json.dumps(value, default=str) for value in values]
    if len(choices) < 2 or len(set(choices)) < len(choices):
        raise ValueError(
            f"The values of {key} must be float:LOW:HIGH, log:LOW:HIGH, int:LOW:HIGH, "
            f"or two or more different choices such as 32,64, not {text!r}"
        )
    return CategoricalDistribution(choices)


Space: TypeAlias = Mapping[str, Dimension]


def read_space(assignments: Iterable[str]) -> Space:
    """Read a search space.

    :param assignments: ``KEY=VALUES`` for each key.
    :return: each key's dimension, sorted by key.
    :raises ValueError: for a malformed range, a key that is given twice, or no key at all.
    """
    space = {}
    for key, text in split_assignments(assignments, "KEY=VALUES, such as gamma=float:0.9:0.999"):
        if key == "n_timesteps":
            raise ValueError("n_timesteps cannot be tuned: trials are compared at one length, which --steps gives")
        space[key] = Dimension.read(key, text)
    if not 0 < len(space) <= MAX_KEYS:
        raise ValueError(f"Give from 1 to {MAX_KEYS} keys to tune, such as --space gamma=float:0.9:0.999")
    return dict(sorted(space.items()))
