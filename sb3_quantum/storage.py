"""Write files so that a crash or a full disk never destroys the previous version, and read what a crash has left.

A log is a text file that grows by lines. Users may gzip a finished log, so every function here also takes ``NAME.gz``.
"""

import gzip
import json
import os
import re
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BufferedRandom
from pathlib import Path
from typing import Any

from sb3_quantum import checks

REPLACE_ATTEMPTS = 50  # a tenth of a second apart
MAX_JSON_BYTES = 2**27  # the largest circuit takes a third of this
MAX_JSON_VALUES = 5_000_000
# The packages whose versions are recorded with every result.
PACKAGES = (
    "sb3-quantum",
    "stable-baselines3",
    "sb3-contrib",
    "rl-zoo3",
    "torch",
    "qiskit",
    "numba",
    "numpy",
    "ale-py",
    "gymnasium",
)


def versions() -> dict[str, str]:
    """Return the installed version of each of ``PACKAGES``, by name."""
    from importlib.metadata import version  # slow to import

    return {package: version(package) for package in PACKAGES}


@contextmanager
def replacing(path: Path) -> Iterator[BufferedRandom]:
    """Write a file atomically: it replaces the old one only once it is complete and on disk.

    :param path: the file to write. Its folder is made if need be.
    :return: a context manager that gives a temporary binary file. If the block raises, ``path`` stays as it was.
    :raises OSError: if the file cannot be written.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _replace(new: Path, path: Path) -> None:
    """Rename ``new`` to ``path``, with retries: Windows refuses while another process, such as ``status``, reads the file."""
    for _ in range(REPLACE_ATTEMPTS):
        with suppress(PermissionError):
            new.replace(path)
            return
        time.sleep(0.1)
    new.replace(path)


def write_json(path: Path, data: object) -> None:
    """Write standard JSON, atomically.

    :param path: the file to write.
    :param data: anything that ``json`` can write.
    """
    # Standard JSON has no `Infinity`, but its readers take 1e999 for infinity.
    text = re.sub(r"(?<=[ -])Infinity(?=,?\n)", "1e999", json.dumps(data, indent=2))
    with replacing(path) as file:
        file.write(f"{text}\n".encode())


def check_version(what: object, found: object, known: int) -> None:
    """Refuse a stored format that this release cannot read.

    :param what: the file or its name, for the error message.
    :param found: the format version that the file states.
    :param known: the newest version that this release knows.
    :raises ValueError: if ``found`` is not a version, or is newer than ``known``.
    """
    if type(found) is not int or found < 1:
        raise ValueError(f"{what} has no valid format version: it is damaged, or was not written by sb3-quantum")
    if found > known:
        raise ValueError(f"{what} has format version {found}, newer than this release's {known}: upgrade sb3-quantum")


def shipped(folder: str) -> Path:
    """Find a folder of data that comes with the package.

    :param folder: ``"hyperparams"`` or ``"pretrained"``.
    :return: its path, which is inside the package in a wheel, and beside the package in a checkout.
    """
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def read_at_most(path: Path, size: int) -> bytes:
    """Read a file, unless it is too large.

    :param path: the file to read.
    :param size: the most bytes that it may have.
    :return: its content.
    :raises ValueError: if it is larger.
    """
    if path.stat().st_size > size:
        raise ValueError(f"{path} is too large: such a file can have at most {size / 2**20:g} MiB")
    return path.read_bytes()


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object.

    :param path: the file to read.
    :return: the object. Its keys and values are not checked.
    :raises ValueError: if the file holds anything else, or is beyond ``MAX_JSON_BYTES`` or ``MAX_JSON_VALUES``.
    """
    content = read_at_most(path, MAX_JSON_BYTES)
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: it is not JSON ({error})") from error
    if not isinstance(data, dict):
        raise ValueError(f"{path} is damaged: it holds no JSON object")
    checks.require_small(path, data, MAX_JSON_VALUES)
    return data


def read_log(path: Path) -> list[str]:
    """Read the lines of a log.

    :param path: the log. If it is missing, its gzipped form is read.
    :return: the lines with their newlines, which only the last can lack. The list is empty if there is no such log.
    :raises ValueError: if the file is damaged.
    """
    if not path.exists():
        path = gzipped(path)
    if not path.exists():
        return []
    open_file = gzip.open if path.suffix == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig") as file:
            return list(file)
    except (EOFError, gzip.BadGzipFile, zlib.error, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def gzipped(path: Path) -> Path:
    """Return the path that ``gzip`` gives to the file at ``path``."""
    return path.with_name(f"{path.name}.gz")


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """Read a log that has one JSON object on each line.

    :param path: the log.
    :return: the objects. A last line that a killed process left incomplete is dropped.
    :raises ValueError: if any other line is not a JSON object.
    """
    rows = []
    for number, line in enumerate(read_log(path), start=1):
        if not line.strip():
            continue
        try:
            rows.append(dict(json.loads(line)))
        except (ValueError, TypeError) as error:
            if line.endswith("\n"):
                raise ValueError(f"{path} is damaged: line {number} is not a JSON object ({error})") from error
    return rows


def append_json_line(path: Path, row: Mapping[str, object]) -> None:
    """Add one JSON object to a log.

    :param path: the log. It is made if it is missing.
    :param row: the object to add.
    :raises ValueError: if the log has to be rewritten first, and is damaged.
    """
    lines = read_log(path)
    if lines and not (path.exists() and lines[-1].endswith("\n")):
        # The log is gzipped or has lost its last newline, so it cannot be appended to as it is.
        write_json_lines(path, read_json_lines(path))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(f"{json.dumps(row)}\n")


def write_json_lines(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    """Replace the log at ``path`` with one line of JSON for each of ``rows``."""
    write_log(path, (f"{json.dumps(row)}\n" for row in rows))


def write_log(path: Path, lines: Iterable[str]) -> None:
    """Replace a log atomically, and delete its gzipped form.

    :param path: the log.
    :param lines: the new lines, each with its newline.
    """
    with replacing(path) as file:
        file.write("".join(lines).replace("\n", os.linesep).encode())
    gzipped(path).unlink(missing_ok=True)
