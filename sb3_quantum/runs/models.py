"""Save a run's best and final models."""

import pickle
import zipfile
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum import storage
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.finite import require_finite
from sb3_quantum.stored.zips import BEST_MODEL, NORMALIZER
from sb3_quantum.zoo.folders import mirror_for_enjoy, zoo_name


def save_model(model: BaseAlgorithm, path: Path) -> None:
    """Save a model as an SB3 zip, atomically.

    If the env is normalised, the zip also gets the statistics of this moment, since the weights are valid only with them.

    :param model: a model of any algorithm.
    :param path: the file to write.
    :raises NonFiniteError: if training has diverged. The old file then stays.
    """
    require_finite(model)
    with storage.replacing(path) as file:
        model.save(file)
        if normalizer := model.get_vec_normalize_env():
            with zipfile.ZipFile(file, "a") as archive:
                archive.writestr(NORMALIZER, pickle.dumps(normalizer))


def save_final_model(model: BaseAlgorithm, config: RunConfig, folder: Path) -> None:
    """Save a run's final model as ``ENV.zip``, and copy all that ``rl_zoo3.enjoy -f folder`` reads to where it looks.

    :param model: the trained model.
    :param config: its experiment.
    :param folder: the run's folder.
    :raises NonFiniteError: if training has diverged.
    """
    name = zoo_name(config.env.id)
    save_model(model, folder / f"{name}.zip")
    if normalizer := model.get_vec_normalize_env():
        with storage.replacing(folder / name / NORMALIZER) as file:
            pickle.dump(normalizer, file)
    files = [folder / f"{name}.zip", folder / BEST_MODEL, *(folder / name).iterdir()]
    mirror_for_enjoy(folder, config.algo, {str(file.relative_to(folder)): file for file in files if file.exists()})
