"""Decide whether a stored config can be built without importing or running anything that it names."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from sb3_quantum.config import names
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.config.schedules import Unrestored, read_schedule
from sb3_quantum.plain import thaw

# The options that name a class which only training needs, each with the option that holds the class's arguments.
TRAINING_CLASSES = {
    "optimizer_class": "optimizer_kwargs",
    "replay_buffer_class": "replay_buffer_kwargs",
    "rollout_buffer_class": "rollout_buffer_kwargs",
}


def without_training_code(config: RunConfig) -> tuple[RunConfig, Unrestored | None]:
    """Drop the code that an agent does not need to play: callbacks, and the user's own optimizer, buffer or action noise.

    :param config: a stored experiment.
    :return: the config without that code, and a learning rate that refuses further training. The second is ``None`` if
        only callbacks were dropped, or nothing was.
    """
    hyperparams = thaw(config.hyperparams)
    policy_kwargs = thaw(config.policy_kwargs)
    dropped = _drop_training_classes(hyperparams)
    if isinstance(policy_kwargs, dict):
        dropped += _drop_training_classes(policy_kwargs)
    if hyperparams.get("noise_type") == "custom":
        dropped.append("an action_noise of its own")
        hyperparams |= {"noise_type": None, "noise_std": None}
    config = replace(config, hyperparams=hyperparams, policy_kwargs=policy_kwargs, callbacks=())
    if not dropped:
        return config, None

    default = names.hyperparameter_defaults(config.algo)["learning_rate"]
    schedule = read_schedule("learning_rate", hyperparams.get("learning_rate", default))
    first_rate = schedule(1.0) if callable(schedule) else schedule
    return config, Unrestored(first_rate, " and ".join(dropped))


def _drop_training_classes(options: dict[str, Any]) -> list[str]:
    """Remove each training class that is unknown, or whose arguments are Python code. Return what was removed, in words."""
    dropped = []
    for class_key, kwargs_key in TRAINING_CLASSES.items():
        name = options.get(class_key)
        is_unknown = name is not None and not names.known_class(str(name))
        if is_unknown or isinstance(options.get(kwargs_key), str):
            options.pop(class_key, None)
            options.pop(kwargs_key, None)
            dropped.append(f"the {class_key} {name}")
    return dropped


def foreign_code(config: RunConfig, packages: Sequence[str] = ()) -> str | None:
    """Find code that building a config would have to import or run.

    :param config: a stored experiment.
    :param packages: modules that the user has chosen to import. The wrappers that they define are allowed.
    :return: a phrase that names the first such code, or ``None`` if the config is safe to build.
    """
    # The network.
    if config.policy not in names.known_policies(config.algo):
        return f"its policy, {config.policy}, is neither this package's nor SB3's"
    if isinstance(config.policy_kwargs, str) or not config.network_is_data:
        return "its policy_kwargs are Python code or objects"
    for key, name in names.class_names({**config.policy_kwargs, **config.hyperparams}):
        if not names.known_class(name):
            return f"its {key}, {name}, is code of its own"
    extractor_kwargs = config.policy_kwargs.get("features_extractor_kwargs")
    for options in (config.policy_kwargs, extractor_kwargs if isinstance(extractor_kwargs, Mapping) else {}):
        if options.get("circuit") is not None and config.circuit is None:
            return "it has not stored its circuit"

    # The env. Gymnasium's adapters for the old Gym hand `env_id` to its `make`, which imports the module in `module:Env`.
    module, colon, _ = str(config.env.kwargs.get("env_id")).partition(":")
    if colon and module not in packages:
        return f"its env would import {module}, which --gym-packages {module} (gym_packages=) would allow"
    for wrapper in (*config.env.wrappers, *config.env.vec_wrappers):
        if wrapper.name not in names.WRAPPERS and not _is_defined_in(wrapper.name, packages):
            package = wrapper.name.rpartition(".")[0]
            return f"its env has the wrapper {wrapper.name}, which --gym-packages {package} (gym_packages=) would allow"
    return None


def packages_needed(config: RunConfig) -> list[str]:
    """Return the modules that a user has to allow, with ``--gym-packages``, for the env of ``config`` to be built."""
    wrappers = (*config.env.wrappers, *config.env.vec_wrappers)
    foreign = [wrapper.name.rpartition(".")[0] for wrapper in wrappers if wrapper.name not in names.WRAPPERS]
    return list(dict.fromkeys([*config.env.packages, *foreign]))


def _is_defined_in(name: str, packages: Sequence[str]) -> bool:
    """Whether one of ``packages`` defines the class or function ``name`` itself, and does not merely import it."""
    module_name, _, attribute = name.rpartition(".")
    found = getattr(sys.modules.get(module_name), attribute, None)
    defining_module = getattr(found, "__module__", None)
    return any(f"{defining_module}.".startswith(f"{package}.") for package in packages)
