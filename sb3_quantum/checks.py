"""Checks on users' options, shared by every layer of the package.

A check takes the option's name, for the error message, and its value. It returns the value in its proper type.
"""

import difflib
import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from numbers import Real
from pathlib import Path

import psutil

MAX_DEPTH = 100
# The file that holds a cgroup's memory limit, by controller. Version 2 of cgroups names no controller.
CGROUP_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def number(name: str, value: object, minimum: float = 0.0, maximum: float = math.inf, *, positive: bool = False) -> float:
    """Check that an option is a finite number within bounds.

    :param name: the option's name.
    :param value: a number, or text that holds one: YAML 1.1 reads ``1e-4`` as text. A bool is refused.
    :param minimum: the smallest value allowed.
    :param maximum: the largest value allowed.
    :param positive: refuse 0 too.
    :return: the value as a float.
    :raises ValueError: if it is no such number.
    """
    result = math.nan
    if isinstance(value, Real | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            result = float(value)
    is_in_range = math.isfinite(result) and minimum <= result <= maximum
    if not is_in_range or (positive and result == 0):
        bounds = "above 0" if positive else f"of at least {minimum:,.15g}"
        if maximum < math.inf:
            bounds += f" and at most {maximum:,.15g}"
        raise ValueError(f"{name} must be a number {bounds}, not {value!r:.60}")
    return result


def integer(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> int:
    """Check that an option is an integer within bounds.

    :param name: the option's name.
    :param value: anything that :func:`number` takes, so ``2.5e5`` counts.
    :param minimum: the smallest value allowed.
    :param maximum: the largest value allowed.
    :return: the value as an int.
    :raises ValueError: if it is no such integer.
    """
    result = number(name, value, minimum, maximum)
    if not result.is_integer():
        raise ValueError(f"{name} must be a whole number, not {value!r:.60}")
    return int(result)


def flag(name: str, value: object) -> bool:
    """Check that an option is a bool. Without this check, the text ``"false"`` would switch the option on.

    :param name: the option's name.
    :param value: the option's value.
    :return: the value.
    :raises ValueError: if it is not a bool.
    """
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false, not {value!r:.60}")
    return value


def suggest(word: object, known: Collection[str]) -> str:
    """Write the last sentence of an error message about an unknown word.

    :param word: what the user wrote.
    :param known: the words that are allowed.
    :return: a sentence that names the closest known word, or all of them if none is close.
    """
    closest = difflib.get_close_matches(str(word), list(known), n=1)
    return f"Did you mean {closest[0]!r}?" if closest else f"Known: {', '.join(known)}."


def choice(name: str, value: object, known: Collection[str]) -> str:
    """Check that an option is one of a few words, in any letter case.

    :param name: the option's name.
    :param value: the option's value.
    :param known: the words that are allowed, in lower case.
    :return: the value in lower case.
    :raises ValueError: if it is none of them.
    """
    if not isinstance(value, str) or value.lower() not in known:
        raise ValueError(f"Unknown {name} {value!r:.60}. {suggest(value, known)}")
    return value.lower()


def require_small(what: object, data: object, most_values: int) -> None:
    """Refuse nested data that is too large or too deep to copy. With aliases, even a short YAML file can hold such data.

    :param what: the data's name or file, for the error message.
    :param data: nested lists and mappings.
    :param most_values: the most values that all levels together may hold.
    :raises ValueError: if it holds more, or is nested more than ``MAX_DEPTH`` levels deep.
    """
    # Walk breadth first, and count each level before it is gathered.
    level = [data]
    count = 1
    for _ in range(MAX_DEPTH):
        containers = [each for each in level if isinstance(each, Mapping | list)]
        count += sum(map(len, containers))
        if count > most_values:
            raise ValueError(f"{what} holds more than {most_values:,} values")
        level = []
        for container in containers:
            level += container.values() if isinstance(container, Mapping) else container
        if not level:
            return
    raise ValueError(f"{what} is nested more than {MAX_DEPTH} levels deep")


def available_memory() -> int:
    """Return the bytes that this process can still allocate: the free memory, capped by a Slurm job's or container's limit."""
    in_use = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - in_use for limit in _cgroup_memory_limits())])


def _cgroup_memory_limits() -> Iterator[int]:
    """Yield the memory limit of this process's cgroup, and that of each of its ancestors. Only Linux has cgroups."""
    membership = Path("/proc/self/cgroup")
    if not membership.exists():
        return
    for line in membership.read_text().splitlines():
        _, controller, group = line.split(":", 2)
        if controller not in CGROUP_LIMIT_FILES:
            continue
        for folder in (Path(group), *Path(group).parents):
            file = Path(f"/sys/fs/cgroup/{controller}/{folder}/{CGROUP_LIMIT_FILES[controller]}")
            if file.exists() and (limit := file.read_text().strip()).isdigit():  # "max" means no limit
                yield int(limit)


class TooLargeError(MemoryError, ValueError):
    """The options ask for more memory than there is."""


def require_memory(what: str, size: int, remedy: str, available: int | None = None) -> None:
    """Refuse an allocation that does not fit. The system would grant it lazily, and kill the process hours later.

    :param what: what needs the memory, as the subject of the error message.
    :param size: the bytes that it needs.
    :param remedy: a sentence that tells the user what to change.
    :param available: the bytes that are free. The default is :func:`available_memory`.
    :raises TooLargeError: if ``size`` is more than that.
    """
    available = available_memory() if available is None else available
    if size > available:
        needed = f"{size / 1e9:,.2f} GB" if size < 2**60 else f"2^{size.bit_length() - 1} bytes"
        raise TooLargeError(f"{what} needs {needed} of memory, and {available / 1e9:.2f} GB are available. {remedy}")
