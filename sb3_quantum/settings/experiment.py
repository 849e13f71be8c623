"""Build a model from a setting with RL Zoo's own code, and write the files that Zoo's scripts read."""

import argparse
import copy
import io
import shutil
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import yaml
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv

from sb3_quantum import storage
from sb3_quantum.settings.files import algorithm


class Experiment(ExperimentManager):
    """Zoo's manager with hyperparameters from memory. It writes nothing: the caller owns the run's folder."""

    def __init__(self, hyperparams: Mapping[str, Any], env_id: str, seed: int, **options: Any) -> None:
        super().__init__(argparse.Namespace(), algorithm(hyperparams), env_id, "", seed=seed, verbose=0, **options)
        self.given = dict(hyperparams)

    def build(self) -> BaseAlgorithm:
        """The model, with its env; ``callbacks`` then holds the callbacks to train it with."""
        set_random_seed(self.seed)
        with redirect_stdout(io.StringIO()):
            result = self.setup_experiment()
        assert result is not None
        return result[0]

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        self.eval_env_kwargs = self.given.get("env_kwargs", {})  # which Zoo leaves out of evaluations
        return copy.deepcopy(self.given), self.given

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        return super().create_envs(n_envs, eval_env, no_log=True)

    def create_log_folder(self) -> None:
        pass

    def _save_config(self, saved_hyperparams: dict[str, Any]) -> None:
        pass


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
