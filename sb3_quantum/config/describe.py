"""Describe a live model as a ``RunConfig``, for an export. This is the inverse of ``config.build``."""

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

# The modules of the buffers that SB3 chooses by itself.
AUTOMATIC_BUFFERS = ("stable_baselines3.common.buffers", "sb3_contrib.common.recurrent.buffers")
# The first two do not change what is learnt. The third is stored as `noise_type` and `noise_std`.
NOT_STORED = ("optimize_memory_usage", "cuda_graphs", "action_noise")


def describe(model: BaseAlgorithm) -> RunConfig:
    """Describe a model as plain data, with any changes that were made to it after it was built or loaded.

    :param model: a model that holds its env.
    :return: the experiment. Its ``steps`` are those that the model has trained for.
    :raises ValueError: if its algorithm is not one of RL Zoo's, or its env or its options are not plain data.
    """
    algo = _algorithm_name(model)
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
    if origin is not None and origin.steps == model.num_timesteps:  # it has not been trained further since its run
        config = replace(config, setting=origin.setting, overrides=origin.overrides, seed=origin.seed, n_envs=origin.n_envs)
    try:
        # The round trip through JSON turns classes, arrays and paths into plain data.
        text = json.dumps(config.to_json(), default=_to_json_value)
        return RunConfig.from_json(json.loads(text))
    except TypeError as error:
        raise ValueError(f"This agent has options that are not plain data, so it cannot be exported: {error}") from error


def _algorithm_name(model: BaseAlgorithm) -> str:
    """Return RL Zoo's name for the model's class, or for its nearest base class that has one."""
    name_of: dict[type, str] = {algorithm: name for name, algorithm in names.ALGORITHMS.items()}
    for base in type(model).__mro__:
        if base in name_of:
            return name_of[base]
    raise ValueError(f"{type(model).__name__} is none of {', '.join(names.ALGORITHMS)}, so it cannot be exported")


def _learner(model: BaseAlgorithm, origin: RunConfig | None) -> Options | None:
    """Return ``QuantumDQN``'s own options, or ``None`` if one of SB3's own classes has trained the model."""
    if not isinstance(model, QuantumDQN):
        return None
    options = {key: getattr(model, key) for key in OPTIONS if key not in NOT_STORED}
    # An agent of SB3's own DQN may only have been loaded as a QuantumDQN.
    trained_by_sb3 = origin is not None and origin.learner is None and origin.steps == model.num_timesteps
    behaves_as_sb3 = options.items() <= (OPTIONS | STOCK_OPTIONS).items()
    return None if trained_by_sb3 and behaves_as_sb3 else options


def _to_json_value(value: object) -> object:
    """Convert a value that ``json`` cannot write, as its ``default`` hook."""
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
    """Make a network's options plain data. A circuit that was given as objects is left out, as the config stores it apart."""
    circuit_is_named = isinstance(options.get("circuit"), str | Path)
    options = {key: value for key, value in options.items() if circuit_is_named or key not in CIRCUIT_OPTIONS}
    layer = acting_circuit(model)
    if layer is None:
        return options
    # The default observables follow a circuit's layout. The stored circuit has none, so they must be stored too.
    follows_layout = layer.parametrized_circuit.circuit.layout is not None and options.get("measure") is None
    if options.get("observables") is not None or follows_layout:
        options["observables"] = observables_to_json(layer.observables)
    return options


def _hyperparams(model: BaseAlgorithm, algo: str, origin: RunConfig | None) -> dict[str, Any]:
    """Read the algorithm's arguments off the model's attributes, in the form in which a setting writes them."""
    given = {} if origin is None else origin.hyperparams
    keys = [key for key in names.hyperparameter_defaults(algo) if key in vars(model) and key not in NOT_STORED]
    values: dict[str, Any] = {key: getattr(model, key) for key in keys}
    values["learning_rate"] = model.lr_schedule

    # Write schedules and the training frequency as plain data.
    for key in SCHEDULED:
        if callable(schedule := values.get(key)):
            try:
                values[key] = write_schedule(schedule)
            except NotRestoredError:
                values[key] = given.get(key, schedule(1.0))
    if isinstance(train_freq := values.get("train_freq"), TrainFreq):
        count, unit = train_freq
        values["train_freq"] = count if unit.value == "step" else [count, unit.value]

    # Leave out what the model has chosen by itself, and what has no effect.
    for buffer in ("replay_buffer", "rollout_buffer"):
        if _is_automatic(values.get(f"{buffer}_class"), model):
            values.pop(f"{buffer}_class", None)
            values.pop(f"{buffer}_kwargs", None)
    if getattr(model, "exploration_steps", None) is not None:
        del values["exploration_fraction"]
    if algo == "a2c" and origin is None:
        values["use_rms_prop"] = False  # RMSprop, if it was used, is among the policy_kwargs

    # An argument for which the model keeps no attribute stays as it was given.
    fallbacks = {key: value for key, value in given.items() if key not in NOT_STORED}
    return fallbacks | values | _action_noise(model)


def _is_automatic(buffer_class: type | None, model: BaseAlgorithm) -> bool:
    """Whether the model would choose this kind of buffer again by itself."""
    if buffer_class is None or buffer_class.__module__ in AUTOMATIC_BUFFERS:
        return True
    return isinstance(model, QuantumDQN) and buffer_class.__module__.startswith("sb3_quantum.")


def _action_noise(model: BaseAlgorithm) -> dict[str, str | float]:
    """Return the model's action noise as RL Zoo's two keys. A noise that they cannot express has the type ``custom``."""
    noise = model.action_noise
    if isinstance(noise, VectorizedActionNoise):
        noise = noise.base_noise
    if noise is None:
        return {}
    for name, noise_class in NOISES.items():
        if type(noise) is noise_class:
            # Compare it with the noise that the two keys would build. The repr shows the mean and sigma, but not theta.
            sigma = np.asarray(vars(noise)["_sigma"])
            rebuilt = NOISES[name](mean=np.zeros_like(sigma), sigma=np.full_like(sigma, sigma.max()))
            if repr(rebuilt) == repr(noise) and getattr(rebuilt, "_theta", 0) == getattr(noise, "_theta", 0):
                return {"noise_type": name, "noise_std": float(sigma.max())}
    return {"noise_type": "custom", "noise_std": 0.0}
