"""Read an exported agent's two files, and check that they belong together."""

import hashlib
from pathlib import Path
from typing import NotRequired, TypedDict, cast

import safetensors.torch
import torch as th

from sb3_quantum import storage
from sb3_quantum.plain import Options
from sb3_quantum.stored.sources import DESCRIPTION, WEIGHTS

FORMAT = "sb3-quantum agent"
FORMAT_VERSION = 2
MAX_WEIGHT_BYTES = 2**31


class Description(TypedDict):
    """The content of ``agent.json``. ``docs/formats.md`` describes it."""

    format: str
    format_version: int
    sha256: str  # of the weights' file
    versions: NotRequired[dict[str, str]]  # of the packages that wrote it
    evaluations: NotRequired[list[Options]]  # each has the fields of an `Evaluation`
    agent: Options  # the experiment, as from `RunConfig.to_json`, and its last `exploration_rate`


def read_exported(folder: Path) -> tuple[Description, dict[str, th.Tensor]]:
    """Read an exported agent's description and weights. The experiment in the description is not validated here.

    :param folder: the folder with ``agent.json`` and ``model.safetensors``.
    :return: the description, and the tensors by name.
    :raises ValueError: if a file is damaged, too large, or newer than this release.
    """
    path = folder / DESCRIPTION
    description = storage.read_json(path)
    if description.get("format") != FORMAT:
        raise ValueError(f'{path} is not an sb3-quantum agent: it lacks "format": "{FORMAT}"')
    storage.check_version(path, description.get("format_version"), FORMAT_VERSION)
    if not isinstance(description.get("agent"), dict):
        raise ValueError(f"{path} is damaged: it describes no agent")

    weights_path = folder / WEIGHTS
    if not weights_path.is_file():
        raise ValueError(f"{weights_path} is missing")
    weights = storage.read_at_most(weights_path, MAX_WEIGHT_BYTES)
    if hashlib.sha256(weights).hexdigest() != description.get("sha256"):
        raise ValueError(f"{weights_path} is damaged, or belongs to another agent: its SHA-256 is not that in {DESCRIPTION}")
    try:
        return cast(Description, description), safetensors.torch.load(weights)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{weights_path} is damaged: {error}") from error
