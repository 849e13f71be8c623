"""Check a ``RunConfig`` before anything is built from it."""

import inspect
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy

from sb3_quantum import checks, limits
from sb3_quantum.config import names
from sb3_quantum.config.run_config import ZOO_KEYS, RunConfig
from sb3_quantum.config.schedules import SCHEDULED, read_schedule
from sb3_quantum.dqn.options import OPTIONS, LearnerOptions
from sb3_quantum.envs.make import is_atari
from sb3_quantum.envs.protocol import Rules
from sb3_quantum.envs.recipe import ATARI_PROTOCOL, ATARI_WRAPPER, EnvRecipe
from sb3_quantum.networks.designs import refuse_unsupported
from sb3_quantum.networks.policy import DesignedPolicy
from sb3_quantum.plain import Options, thaw

# The options that a file in RL Zoo's format has to keep among the arguments of a wrapper or a callback.
# Each key of a section maps to the name of that wrapper or callback, and to the names of its options.
NESTED = {
    "env_wrapper": (ATARI_PROTOCOL, tuple(asdict(Rules()))),
    "callback": (names.TAKEOVER, tuple(OPTIONS)),
}
NOISE_KEYS = ("noise_type", "noise_std")  # Zoo's way to give an action_noise
UNSUPPORTED_OPTIONS = ("use_sde", "ortho_init")  # in our policies' signatures only to be refused
TQC_QUANTILES = 25  # the default `n_quantiles` of TQC's policies


def validated(config: RunConfig) -> RunConfig:
    """Check every key and value of a config.

    :param config: the experiment. Its env must be registered. A policy that is not known is imported.
    :return: the config with its numbers in their proper types.
    :raises ValueError: for an unknown key, a value out of range, or parts that do not go together.
    """
    config.env.require_registered()
    policy = names.policy_class(config.algo, config.policy)
    if not fits(config.algo, policy):
        raise ValueError(f"The policy {config.policy} is not for the algorithm {config.algo}")
    if config.learner is not None and config.algo != "dqn":
        raise ValueError(f"{names.TAKEOVER} is for the algorithm dqn, not for {config.algo}")
    if config.seed is not None:
        limits.seed("seed", config.seed)
    _check_keys(config, policy)
    LearnerOptions.checked(OPTIONS | thaw(config.learner or {}))
    config = replace(
        config,
        hyperparams=_checked_hyperparams(config),
        policy_kwargs=_checked_policy_kwargs(config, policy),
        env=_checked_env(config.env),
    )
    _check_combinations(config)
    return config


def fits(algo: str, policy: type[BasePolicy]) -> bool:
    """Whether ``policy`` is of the kind that ``algo`` trains."""
    return issubclass(policy, tuple(names.ALGORITHMS[algo].policy_aliases.values()))


def accepted_keys(algo: str) -> list[str]:
    """Return the keys that a setting's section for ``algo`` can have."""
    keys = [*ZOO_KEYS, "policy", "policy_kwargs", *names.hyperparameter_defaults(algo)]
    if "action_noise" in keys:
        keys.remove("action_noise")
        keys += NOISE_KEYS
    return keys


def _signature_options(policy: type[BasePolicy]) -> list[str]:
    """Return the names in a policy's signature that ``policy_kwargs`` can give."""
    parameters = list(inspect.signature(policy).parameters.values())[2:]  # the algorithm passes the two spaces
    return [each.name for each in parameters if each.kind is not each.VAR_KEYWORD and each.name != "lr_schedule"]


def _is_known(policy: type[BasePolicy], algo: str) -> bool:
    """Whether the policy is SB3's or ours. A user's class may take further options, or mean other things by their names."""
    return policy in names.known_policies(algo).values()


def _check_keys(config: RunConfig, policy: type[BasePolicy]) -> None:
    """Refuse an unknown key among the hyperparameters, the learner's options and ``policy_kwargs``."""
    policy_options = _signature_options(policy)
    refused_by_policy: tuple[str, ...] = ()  # the policy itself gives the better error for these
    if issubclass(policy, DesignedPolicy):
        refused_by_policy = (*UNSUPPORTED_OPTIONS, "net_arch")
        all_options = (*policy.design_class.option_names(), *policy_options)
        policy_options = [name for name in all_options if name not in refused_by_policy]

    accepted = accepted_keys(config.algo)
    for key in config.hyperparams:
        if key not in accepted:
            raise ValueError(_unknown_key_message(key, config.algo, policy_options))

    for key in config.learner or ():
        if key not in OPTIONS:
            raise ValueError(f"{names.TAKEOVER} has no option {key!r}. {checks.suggest(key, OPTIONS)}")

    if _is_known(policy, config.algo) and isinstance(config.policy_kwargs, Mapping):
        for key in config.policy_kwargs:
            if key not in (*policy_options, *refused_by_policy):
                raise ValueError(f"Unknown key 'policy_kwargs.{key}'. {checks.suggest(key, policy_options)}")


def _unknown_key_message(key: str, algo: str, policy_options: list[str]) -> str:
    """Say where a misplaced key belongs, or else which known key it resembles."""
    if key in policy_options:
        return f"Unknown key {key!r}. Did you mean 'policy_kwargs.{key}'?"
    known = accepted_keys(algo)
    for owner, (component, options) in NESTED.items():
        if key in options:
            return f"In a file, {key} belongs under `{owner}`, as an argument of {component}"
        known += options
    known += [f"policy_kwargs.{option}" for option in policy_options]
    return f"Unknown key {key!r} for the algorithm {algo}. {checks.suggest(key, known)}"


def _checked_hyperparams(config: RunConfig) -> dict[str, Any]:
    defaults = names.hyperparameter_defaults(config.algo)
    table = {**limits.HYPERPARAMS, **dict.fromkeys(SCHEDULED, _checked_schedule)}
    if defaults.get("ent_coef") == "auto":
        table["ent_coef"] = limits.learned_ent_coef
    # An argument may be null only if that is its default.
    table = {key: limits.optional(check) if defaults.get(key) is None else check for key, check in table.items()}
    values = limits.checked(thaw(config.hyperparams), table)
    if not isinstance(values.get("replay_buffer_kwargs"), str):  # text is Python, which only running can check
        _check_arguments(values, "replay_buffer", limits.BUFFER)
    return values


def _checked_schedule(name: str, value: float | str) -> float | str:
    """Return a constant as a number, and any other schedule in its written form."""
    schedule = read_schedule(name, value)
    return value if callable(schedule) else schedule


def _checked_policy_kwargs(config: RunConfig, policy: type[BasePolicy]) -> Options | str:
    options = thaw(config.policy_kwargs)
    if isinstance(options, str):  # Python code, which only running can check
        return options

    # One of our policies hands the options that are not in its signature to its design, which checks them.
    if issubclass(policy, DesignedPolicy):
        refuse_unsupported(use_sde=config.hyperparams.get("use_sde") is True)
        in_signature = _signature_options(policy)
        policy.design_class.from_options({key: value for key, value in options.items() if key not in in_signature})

    if _is_known(policy, config.algo):
        options = limits.checked(options, limits.POLICY, "policy_kwargs.")
        arch = options.get("net_arch")
        is_legacy_arch = isinstance(arch, list) and arch and isinstance(arch[0], dict)  # [dict(pi=..., vf=...)]
        if is_legacy_arch and not issubclass(policy, ActorCriticPolicy):
            found = options["net_arch"][0]
            raise ValueError(f"Under {config.algo}, a list in policy_kwargs.net_arch can hold only widths, not {found!r}")
        _check_arguments(options, "optimizer", limits.OPTIMIZER)
        _check_arguments(options, "features_extractor", limits.EXTRACTOR)
    return options


def _check_arguments(options: dict[str, Any], part: str, table: limits.Table) -> None:
    """Check ``options["PART_kwargs"]`` in place, unless ``options["PART_class"]`` is a class of the user's."""
    key = f"{part}_kwargs"
    class_name = options.get(f"{part}_class")
    if options.get(key) is not None and (class_name is None or names.known_class(class_name)):
        options[key] = limits.checked(limits.mapping(key, options[key]), table, f"{key}.")


def _checked_env(env: EnvRecipe) -> EnvRecipe:
    Rules.from_options(dict(env.rules))  # checks the arguments of AtariProtocol
    wrappers = []
    for wrapper in env.wrappers:
        if wrapper.name == ATARI_WRAPPER:
            wrapper = replace(wrapper, kwargs=limits.checked(wrapper.kwargs, limits.ATARI_WRAPPER))
        wrappers.append(wrapper)
    env_table = limits.ATARI_ENV if is_atari(env.id) else limits.ENV
    return replace(
        env,
        kwargs=limits.checked(thaw(env.kwargs), env_table, "env_kwargs."),
        wrappers=tuple(wrappers),
        normalize=None if env.normalize is None else limits.checked(env.normalize, limits.NORMALIZE, "normalize."),
    )


def _check_combinations(config: RunConfig) -> None:
    """Refuse values that are each valid, but do not go together."""
    values = names.hyperparameter_defaults(config.algo) | dict(config.hyperparams)
    if values.get("noise_type") is not None and values.get("noise_std") is None:
        raise ValueError("noise_type needs a noise_std")
    if values.get("noise_std") is not None and values.get("noise_type") is None:
        raise ValueError("noise_std would be ignored without a noise_type")
    if config.algo == "tqc" and isinstance(config.policy_kwargs, Mapping):
        n_quantiles = config.policy_kwargs.get("n_quantiles", TQC_QUANTILES)
        checks.integer("top_quantiles_to_drop_per_net", values["top_quantiles_to_drop_per_net"], 0, n_quantiles - 1)
