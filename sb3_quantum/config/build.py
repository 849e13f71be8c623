"""Build the model that a ``RunConfig`` describes. It trains to the same weights as the model that RL Zoo builds.

Whatever a config names is imported or evaluated here. Check a config that is not the user's own with ``config.trust`` first.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import ActionNoise, NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import VecEnv

from sb3_quantum import checks
from sb3_quantum.config import names
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.config.schedules import SCHEDULED, read_schedule
from sb3_quantum.devices import fastest_device
from sb3_quantum.dqn.buffers import require_sound_floor
from sb3_quantum.dqn.learner import QuantumDQN
from sb3_quantum.dqn.options import OPTIONS, LearnerOptions
from sb3_quantum.networks.circuit_json import circuit_to_json
from sb3_quantum.networks.designs import START_OPTIONS
from sb3_quantum.networks.extractor import QuantumFeaturesExtractor
from sb3_quantum.networks.own_circuit import read_circuit
from sb3_quantum.networks.policy import DesignedPolicy
from sb3_quantum.plain import Options, import_object, thaw

NOISES: dict[str, Callable[..., ActionNoise]] = {
    "normal": NormalActionNoise,
    "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise,
}
CIRCUIT_OPTIONS = ("circuit", "circuit_kwargs", "input_params", "weight_params")  # the arguments of read_circuit, in order

# The config that each model was built from or loaded with. It is no attribute of the model, because SB3 would save that
# in the zip, where it would go stale.
origins: WeakKeyDictionary[BaseAlgorithm, RunConfig] = WeakKeyDictionary()


def build_model(
    config: RunConfig, env: VecEnv, *, device: str = "auto", restoring: bool = False, **arguments: Any
) -> BaseAlgorithm:
    """Build an untrained model.

    :param config: the experiment. For a user's own circuit, the copy that it has stored is used.
    :param env: the env, as ``config.env.make`` builds it.
    :param device: torch's device, or ``"auto"`` for the fastest one.
    :param restoring: the model is about to get saved weights, so ``init_from`` is not read.
    :param arguments: further arguments of the algorithm, which take precedence over the config's.
    :return: the model.
    :raises ValueError: if the algorithm, the policy and the env do not go together.
    """
    algorithm: Callable[..., BaseAlgorithm] = names.ALGORITHMS[config.algo]
    hyperparams = _resolve_hyperparams(config, env)
    if config.learner is not None:
        algorithm = QuantumDQN
        hyperparams = _with_sb3_defaults(hyperparams | OPTIONS | thaw(config.learner))

    policy = names.policy_class(config.algo, config.policy)
    policy_kwargs = _policy_kwargs_with_stored_circuit(config)
    if restoring:
        policy_kwargs = {key: value for key, value in policy_kwargs.items() if key not in START_OPTIONS}

    arguments = {"seed": config.seed, "device": fastest_device(device, env.observation_space), **hyperparams, **arguments}
    try:
        model = algorithm(policy, env, policy_kwargs=policy_kwargs, **arguments)
    except (AssertionError, NotImplementedError, TypeError) as error:  # how SB3 refuses spaces and arguments
        raise ValueError(f"{config.algo} cannot train {config.policy} on {config.env.id} as set: {error}") from error
    if not restoring and isinstance(model, QuantumDQN) and LearnerOptions.of(model).return_floor:
        require_sound_floor(model)  # `learn` checks this too, but only after its callbacks have made their folders
    origins[model] = config
    return model


def _with_sb3_defaults(hyperparams: dict[str, Any]) -> dict[str, Any]:
    """Fill in what a setting leaves out with ``DQN``'s defaults, as RL Zoo does, and not with ``QuantumDQN``'s."""
    defaults = names.hyperparameter_defaults("dqn")
    if hyperparams.get("exploration_fraction") == defaults.pop("exploration_fraction"):
        del hyperparams["exploration_fraction"]  # QuantumDQN refuses one that exploration_steps would override
    return defaults | hyperparams


def _resolve_hyperparams(config: RunConfig, env: VecEnv) -> dict[str, Any]:
    """Turn a setting's plain values into the objects that the algorithm takes: classes, schedules and action noise."""
    hyperparams = _resolve_classes(thaw(config.hyperparams))
    for key in SCHEDULED:
        if hyperparams.get(key) is not None:
            hyperparams[key] = read_schedule(key, hyperparams[key])
    if isinstance(hyperparams.get("train_freq"), list):
        hyperparams["train_freq"] = tuple(hyperparams["train_freq"])
    if isinstance(hyperparams.get("replay_buffer_kwargs"), str):
        hyperparams["replay_buffer_kwargs"] = _evaluate("replay_buffer_kwargs", hyperparams["replay_buffer_kwargs"])
    noise_type = hyperparams.pop("noise_type", None)
    noise_std = hyperparams.pop("noise_std", None)
    if noise_type is not None:
        hyperparams["action_noise"] = _action_noise(noise_type, noise_std, env)
    return hyperparams


def _action_noise(noise_type: str, std: float, env: VecEnv) -> ActionNoise:
    noise_class = NOISES[checks.choice("noise_type", noise_type, NOISES)]
    shape = env.action_space.shape or ()
    return noise_class(mean=np.zeros(shape), sigma=std * np.ones(shape))


def _policy_kwargs_with_stored_circuit(config: RunConfig) -> dict[str, Any]:
    """Resolve ``policy_kwargs``, and put the stored circuit in the place of the module or file that it came from."""
    options = _resolve_policy_kwargs(config)
    if config.circuit is not None and isinstance(config.policy_kwargs, Mapping):
        design = _design_options(config, options)
        design.pop("circuit_kwargs", None)
        design["circuit"] = thaw(config.circuit)
    return options


def build_circuit(config: RunConfig) -> Options | None:
    """Build the user's own circuit anew, from the module or file that ``policy_kwargs`` names.

    :param config: the experiment. The circuit that it has stored is ignored.
    :return: the circuit in its stored form, or ``None`` if the config names none.
    :raises NotFoundError: if the module or file is missing.
    :raises ValueError: if it gives no valid circuit.
    """
    return circuit_in(config, _resolve_policy_kwargs(config))


def circuit_in(config: RunConfig, policy_kwargs: dict[str, Any]) -> Options | None:
    """Find the user's own circuit among the arguments of a policy.

    :param config: the experiment, which names the policy.
    :param policy_kwargs: the arguments as the policy takes them, with real classes.
    :return: the circuit in its stored form, or ``None`` if there is none.
    :raises ValueError: if the circuit cannot be read.
    """
    design = _design_options(config, policy_kwargs)
    if design.get("circuit") is None:
        return None
    if not isinstance(design.get("circuit_kwargs"), Mapping | None):
        raise ValueError(f"circuit_kwargs must be a mapping, not {design['circuit_kwargs']!r}")
    return circuit_to_json(read_circuit(design["circuit"], *map(design.get, CIRCUIT_OPTIONS[1:])))


def _design_options(config: RunConfig, policy_kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the part of ``policy_kwargs`` that describes one of our networks, not a copy. It is empty for other networks."""
    if policy_kwargs.get("features_extractor_class") is QuantumFeaturesExtractor:
        return policy_kwargs.setdefault("features_extractor_kwargs", {})
    if issubclass(names.policy_class(config.algo, config.policy), DesignedPolicy):
        return policy_kwargs
    return {}


def _resolve_policy_kwargs(config: RunConfig) -> dict[str, Any]:
    """Return ``policy_kwargs`` with real classes. If the setting gives them as Python code, that code is run."""
    if isinstance(config.policy_kwargs, str):
        options = _evaluate("policy_kwargs", config.policy_kwargs)
        if not isinstance(options, dict):
            raise ValueError(f"policy_kwargs must be a mapping, not {config.policy_kwargs!r}")
        return options
    return _resolve_classes(thaw(config.policy_kwargs))


def _resolve_classes(options: dict[str, Any]) -> dict[str, Any]:
    """Replace the names of classes with the classes, in place and at any depth."""
    for key, value in options.items():
        if isinstance(value, dict) and key != "circuit_kwargs":
            _resolve_classes(value)
        elif names.names_a_class(key) and isinstance(value, str):
            options[key] = _resolve_class(key, value)
    return options


def _resolve_class(key: str, name: str) -> Callable[..., object]:
    """Look ``name`` up among the known classes. Failing that, import it, or evaluate it as an expression."""
    if known := names.known_class(name):
        return known
    if re.fullmatch(r"\w+", name):
        short_names = [each for each in names.CLASSES if "." not in each]
        raise ValueError(f"Unknown {key} {name!r}. {checks.suggest(name, short_names)}")
    # `nn` and `th` are RL Zoo's aliases, not modules.
    is_importable = re.fullmatch(r"[\w.:]+", name) and not name.startswith(("nn.", "th."))
    return import_object(name) if is_importable else _evaluate(key, name)


def _evaluate(key: str, code: str) -> Any:
    """Evaluate a setting's Python expression, with the same names in scope as RL Zoo gives it."""
    from rl_zoo3 import exp_manager  # this import patches Gymnasium, so it waits until a setting needs it

    try:
        return eval(code, dict(vars(exp_manager)))
    except Exception as error:  # the user's code can raise anything
        raise ValueError(f"Cannot evaluate {key} {code!r} ({type(error).__name__}: {error})") from error
