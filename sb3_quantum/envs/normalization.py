"""The running statistics of ``VecNormalize`` as named arrays. They belong to an agent as its weights do."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

MOMENTS = ("mean", "var", "count")


def running_means(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The ``RunningMeanStd`` objects among a ``VecNormalize``'s attributes: ``ret``, and ``obs`` or each ``obs/KEY``."""
    found = {"ret": attributes["ret_rms"]}
    observed = attributes.get("obs_rms") if attributes.get("norm_obs", True) else None
    if isinstance(observed, dict):
        return found | {f"obs/{key}": value for key, value in observed.items()}
    return found if observed is None else found | {"obs": observed}


def _running_means(venv: VecEnv) -> dict[str, RunningMeanStd]:
    normalizer = unwrap_vec_normalize(venv)
    return {} if normalizer is None else running_means(vars(normalizer))


def get_statistics(venv: VecEnv) -> dict[str, np.ndarray]:
    """Copy the running statistics of an env.

    :param venv: the env.
    :return: arrays named like ``obs.mean``. There are none if the env has no ``VecNormalize``.
    """
    return {
        f"{name}.{moment}": np.array(getattr(running, moment))
        for name, running in _running_means(venv).items()
        for moment in MOMENTS
    }


def fix_statistics(venv: VecEnv, statistics: Mapping[str, np.ndarray]) -> None:
    """Give an env these statistics, and stop it from updating them.

    :param venv: the env. Without a ``VecNormalize`` it is left as it is.
    :param statistics: arrays as :func:`get_statistics` names them.
    :raises ValueError: if one is missing, is not finite or has another shape.
    """
    for name, running in _running_means(venv).items():
        for moment in MOMENTS:
            value = statistics.get(f"{name}.{moment}")
            if value is None or value.shape != np.shape(getattr(running, moment)) or not np.isfinite(value).all():
                raise ValueError(f"The normalisation statistic {name}.{moment} is missing, or does not fit the env")
            setattr(running, moment, value.copy())
    if (normalizer := unwrap_vec_normalize(venv)) is not None:
        normalizer.training = False
