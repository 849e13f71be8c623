"""The files and folders that RL Zoo's scripts read."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from sb3_quantum import storage


def zoo_name(env_id: str) -> str:
    """An env id as Zoo puts it into file names."""
    return env_id.replace("/", "-")


def write_zoo_config(folder: Path, hyperparams: Mapping[str, Any], algo: str, env_id: str, seed: int | None) -> None:
    """Write the ``config.yml`` and ``args.yml`` from which Zoo's scripts rebuild the env."""
    arguments = {"algo": algo, "env": env_id, "seed": seed, "env_kwargs": hyperparams.get("env_kwargs")}
    for name, data in (("config.yml", dict(hyperparams)), ("args.yml", arguments)):
        with storage.replacing(folder / name) as file:
            yaml.safe_dump(data, file, encoding="utf-8")


def mirror_for_enjoy(folder: Path, algo: str, files: Mapping[str, Path]) -> None:
    """Copy ``files`` (name: source) to where ``rl_zoo3.enjoy -f folder`` looks."""
    for name, source in files.items():
        with source.open("rb") as original, storage.replacing(folder / algo / name) as file:
            shutil.copyfileobj(original, file)
