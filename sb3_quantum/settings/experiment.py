"""Build a model from a setting with RL Zoo's own code.

Importing RL Zoo patches Gymnasium, so ``import sb3_quantum`` must not reach this module.
"""

import argparse
import copy
import io
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv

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
