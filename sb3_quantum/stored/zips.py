"""Read SB3's zips without running their pickles."""

import base64
import io
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch as th

from sb3_quantum.envs.normalization import MOMENTS, running_means
from sb3_quantum.stored.pickles import as_floats, read_inert

CHECKPOINT = "checkpoint.zip"
BEST_MODEL = "best_model.zip"
METRICS = "train_eval_metrics.zip"
NORMALIZER = "vecnormalize.pkl"
HUB_NORMALIZER = "vec_normalize.pkl"  # its name in Zoo's Hub repos
RESUME_STATE = "resume/state.pkl"


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn every way in which a damaged file can fail into one error that names it."""
    try:
        yield
    except (
        zipfile.BadZipFile,
        zlib.error,
        UnpicklingError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        RuntimeError,
    ) as error:
        raise ValueError(f"{path} is damaged, or is not as SB3 writes it ({type(error).__name__}: {error})") from error


class ModelZip:
    """A model that SB3 has saved.

    :param path: the zip.
    :ivar step: the number of steps that the model had trained for.
    :ivar finished: whether those were all the steps that its ``learn`` was asked for.
    :raises ValueError: here and in every method, if the file is damaged.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with _reading(path), zipfile.ZipFile(path) as archive:
            self._data = json.loads(archive.read("data"))
            self.step = int(self._data["num_timesteps"])
            self.finished = self.step >= self._data["_total_timesteps"]

    def attribute(self, name: str) -> Any:
        """Read one of the model's attributes.

        :param name: the attribute's name, such as ``policy_kwargs``.
        :return: its value, with an ``Inert`` for each pickled object in it, or ``None`` if there is no such attribute.
        """
        value = self._data.get(name)
        # SB3 stores what JSON cannot hold as a pickle in base64.
        if not (isinstance(value, dict) and ":serialized:" in value):
            return value
        with _reading(self.path):
            return read_inert(base64.b64decode(value[":serialized:"]))

    def tensors(self) -> dict[str, th.Tensor]:
        """The policy's ``state_dict``, and the model's own variables, such as SAC's ``log_ent_coef``."""
        found: dict[str, th.Tensor] = {}
        with _reading(self.path), zipfile.ZipFile(self.path) as archive:
            for member in ("policy.pth", "pytorch_variables.pth"):
                found |= th.load(io.BytesIO(archive.read(member)), map_location="cpu", weights_only=True) or {}
        return {name: tensor.detach() for name, tensor in found.items() if isinstance(tensor, th.Tensor)}

    def statistics(self, config_folder: Path) -> dict[str, np.ndarray]:
        """Read ``VecNormalize``'s statistics: those saved with this model, or else those of its run.

        :param config_folder: where the run keeps its ``config.yml``, and with it the run's last statistics.
        :return: arrays with names like ``obs.mean``.
        :raises ValueError: if there are none.
        """
        with _reading(self.path), zipfile.ZipFile(self.path) as archive:
            if NORMALIZER in archive.namelist():
                return _statistics(read_inert(archive.read(NORMALIZER)).state)
            if RESUME_STATE in archive.namelist():
                return _statistics(read_inert(archive.read(RESUME_STATE))["normalizer"])
        for file in (config_folder / NORMALIZER, config_folder / HUB_NORMALIZER):
            if file.exists():
                with _reading(file):
                    return _statistics(read_inert(file.read_bytes()).state)
        raise ValueError(
            f"{self.path} was trained on a normalised env, and its statistics, {config_folder / NORMALIZER}, are missing"
        )


def _statistics(attributes: Mapping[str, object]) -> dict[str, np.ndarray]:
    """The arrays among the attributes of an inert ``VecNormalize``."""
    return {
        f"{name}.{moment}": as_floats(running.state[moment])
        for name, running in running_means(attributes).items()
        for moment in MOMENTS
    }


def latest_model(folder: Path) -> Path | None:
    """Find the model of a run that has trained for the most steps. The best model counts only if there is no other.

    :param folder: a run's folder, ours or RL Zoo's, or the download of one of Zoo's Hub repos.
    :return: the zip, or ``None`` if the run has saved no model.
    :raises ValueError: if one of its zips is damaged.
    """
    if (folder / "config.yml").exists():  # a Hub repo has ALGO-ENV.zip
        final_models = sorted(folder.glob("*-*.zip"))
    else:  # a run has ENV.zip beside ENV/config.yml
        final_models = [folder / f"{config.parent.name}.zip" for config in folder.glob("*/config.yml")]
    checkpoints = [folder / CHECKPOINT, *folder.glob("rl_model_*_steps.zip")]
    candidates = [file for file in (*final_models, *checkpoints) if file.exists()]
    if candidates:
        return max(candidates, key=lambda file: ModelZip(file).step)  # a final model wins a tie, as it comes first
    best_model = folder / BEST_MODEL
    return best_model if best_model.exists() else None
