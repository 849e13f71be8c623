"""The ``RunConfig`` of a model as it is now, for an export."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.type_aliases import TrainFreq

from sb3_quantum.config import names
from sb3_quantum.config.build import CIRCUIT_OPTIONS, NOISES, origins
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.config.schedules import SCHEDULED, NotRestoredError, write_schedule
from sb3_quantum.dqn.learner import QuantumDQN
from sb3_quantum.dqn.options import OPTIONS, STOCK_OPTIONS
from sb3_quantum.envs.describe import env_recipe
from sb3_quantum.networks.circuit_json import observables_to_json
from sb3_quantum.networks.extractor import WithoutHiddenLayers
from sb3_quantum.networks.parts import acting_circuit, acting_trunk
from sb3_quantum.plain import Options

AUTOMATIC_BUFFERS = ("stable_baselines3.common.buffers", "sb3_contrib.common.recurrent.buffers")  # their modules
NOT_STORED = ("optimize_memory_usage", "cuda_graphs", "action_noise")  # the first two do not change what is learnt


def describe(model: BaseAlgorithm) -> RunConfig:
    """Write ``model`` down as plain data. What was changed after it was built or loaded is as it is now.

    :raises ValueError: if its algorithm is not one of Zoo's, or its env or its options are not plain data.
    """
    kinds = type(model).__mro__
    algo = next((name for kind in kinds for name, known in names.ALGORITHMS.items() if kind is known), None)
    if algo is None:
        raise ValueError(f"{type(model).__name__} is none of {', '.join(names.ALGORITHMS)}, so it cannot be exported")
    origin = origins.get(model)
    trunk = acting_trunk(model)
    config = RunConfig(
        algo=algo,
        env=env_recipe(model),
        policy=names.policy_name(algo, names.full_name(type(model.policy))),
        policy_kwargs=_policy_kwargs(model, algo, origin),
        circuit=None if trunk is None else trunk.own_circuit,
        hyperparams=_hyperparams(model, algo, origin),
        learner=_learner(model, origin),
        n_envs=model.n_envs,
        seed=model.seed,
        steps=model.num_timesteps,
    )
    if origin is not None and origin.steps == model.num_timesteps:  # still the agent that its run made
        config = replace(config, setting=origin.setting, overrides=origin.overrides, seed=origin.seed, n_envs=origin.n_envs)
    try:
        return RunConfig.from_json(json.loads(json.dumps(config.to_json(), default=_plain)))
    except TypeError as error:
        raise ValueError(f"This agent has options that are not plain data, so it cannot be exported: {error}") from error


def _learner(model: BaseAlgorithm, origin: RunConfig | None) -> Options | None:
    """``None`` also for an agent of SB3's own ``DQN`` that was only loaded as a ``QuantumDQN``."""
    if not isinstance(model, QuantumDQN):
        return None
    options = {key: getattr(model, key) for key in OPTIONS if key not in NOT_STORED}
    was_stock = origin is not None and origin.learner is None and origin.steps == model.num_timesteps
    return None if was_stock and options.items() <= (OPTIONS | STOCK_OPTIONS).items() else options


def _plain(value: Any) -> Any:
    if isinstance(value, type):
        return names.class_name(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Path):
        return str(value)
    raise TypeError(f"{value!r:.60}")


def _policy_kwargs(model: BaseAlgorithm, algo: str, origin: RunConfig | None) -> Options | str:
    if origin is not None and origin.network_is_data:
        return origin.policy_kwargs  # a network cannot be changed once it is built
    options = dict(model.policy_kwargs)
    if isinstance(options.get("net_arch"), WithoutHiddenLayers):
        options["net_arch"] = names.without_hidden_layers(algo)
    if "features_extractor_kwargs" in options:
        return options | {"features_extractor_kwargs": _design_as_data(options["features_extractor_kwargs"], model)}
    return _design_as_data(options, model)


def _design_as_data(options: Options, model: BaseAlgorithm) -> dict[str, Any]:
    """Leave out a circuit that was given as objects, which the config stores apart, and write down the observables."""
    named = isinstance(options.get("circuit"), str | Path)
    options = {key: value for key, value in options.items() if named or key not in CIRCUIT_OPTIONS}
    layer = acting_circuit(model)
    if layer is None:
        return options
    # The stored circuit has no layout for the default observables to follow.
    follows_layout = layer.parametrized_circuit.circuit.layout is not None and options.get("measure") is None
    if options.get("observables") is not None or follows_layout:
        options["observables"] = observables_to_json(layer.observables)
    return options


def _hyperparams(model: BaseAlgorithm, algo: str, origin: RunConfig | None) -> dict[str, Any]:
    given = {} if origin is None else origin.hyperparams
    keys = [key for key in names.hyperparameter_defaults(algo) if key in vars(model) and key not in NOT_STORED]
    values: dict[str, Any] = {key: getattr(model, key) for key in keys} | {"learning_rate": model.lr_schedule}
    for key in SCHEDULED:
        if callable(schedule := values.get(key)):
            try:
                values[key] = write_schedule(schedule)
            except NotRestoredError:
                values[key] = given.get(key, schedule(1.0))
    if isinstance(frequency := values.get("train_freq"), TrainFreq):
        count, unit = frequency
        values["train_freq"] = count if unit.value == "step" else [count, unit.value]
    for kind in ("replay", "rollout"):
        if _is_automatic(values.get(f"{kind}_buffer_class"), model):
            values.pop(f"{kind}_buffer_class", None)
            values.pop(f"{kind}_buffer_kwargs", None)
    if getattr(model, "exploration_steps", None) is not None:
        del values["exploration_fraction"]  # it has no effect
    if algo == "a2c" and origin is None:
        values["use_rms_prop"] = False  # RMSprop, if it was used, is among the policy_kwargs
    # What the model keeps no attribute for, or has only a stand-in for, is as it was given.
    return {key: value for key, value in given.items() if key not in NOT_STORED} | values | _action_noise(model)


def _is_automatic(buffer_class: type | None, model: BaseAlgorithm) -> bool:
    """Whether the model would choose this kind of buffer again by itself."""
    if buffer_class is None or buffer_class.__module__ in AUTOMATIC_BUFFERS:
        return True
    return isinstance(model, QuantumDQN) and buffer_class.__module__.startswith("sb3_quantum.")


def _action_noise(model: BaseAlgorithm) -> dict[str, Any]:
    noise = model.action_noise
    noise = noise.base_noise if isinstance(noise, VectorizedActionNoise) else noise
    if noise is None:
        return {}
    for name, kind in NOISES.items():
        if type(noise) is kind:
            sigma = np.asarray(vars(noise)["_sigma"])
            usual = NOISES[name](mean=np.zeros_like(sigma), sigma=np.full_like(sigma, sigma.max()))
            if repr(usual) == repr(noise) and getattr(usual, "_theta", 0) == getattr(noise, "_theta", 0):
                return {"noise_type": name, "noise_std": float(sigma.max())}
    return {"noise_type": "custom", "noise_std": 0.0}
