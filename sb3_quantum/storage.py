"""Files: writing so that a crash or a full disk never costs the previous version, and reading what a crash left."""

import gzip
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from io import BufferedRandom
from pathlib import Path
from typing import Any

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
    """What a result was computed with."""
    return {package: version(package) for package in PACKAGES}


@contextmanager
def replacing(path: Path) -> Iterator[BufferedRandom]:
    """Open a file that takes the place of ``path`` only once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, data: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(data, indent=2).encode() + b"\n")


def check_version(what: object, found: Any, known: int) -> None:
    """Refuse a format that this release does not know."""
    if not isinstance(found, int) or found < 1:
        raise ValueError(f"{what} has no valid format version: it is damaged, or was not written by sb3-quantum")
    if found > known:
        raise ValueError(f"{what} has format version {found}, newer than this release's {known}: upgrade sb3-quantum")


def shipped(folder: str) -> Path:
    """Where ``hyperparams`` or ``pretrained`` is: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """The complete lines of a log that may be missing, compressed, or still being written."""
    return [json.loads(line) for line in complete_lines(path) if line.strip()]


def complete_lines(path: Path) -> list[str]:
    """The lines of ``path``, or of ``path.gz``, without a last one that a kill cut short."""
    path = path if path.exists() else path.with_name(f"{path.name}.gz")
    if not path.exists():
        return []
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        return [line for line in file if line.endswith("\n")]
