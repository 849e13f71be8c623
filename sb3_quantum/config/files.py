"""Turn a setting and the user's overrides into a ``RunConfig``.

A setting is a YAML file of hyperparameters in RL Zoo's format. It has one section for each env, or for a family of envs.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_quantum import checks, limits, storage
from sb3_quantum.config import names
from sb3_quantum.config.build import build_circuit
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.config.validate import NESTED, accepted_keys, fits, validated
from sb3_quantum.config.yaml_files import expression_as_data, read_yaml
from sb3_quantum.envs.make import is_atari
from sb3_quantum.envs.recipe import EnvRecipe
from sb3_quantum.networks.designs import LAYOUT_OPTIONS
from sb3_quantum.plain import Options, import_object, thaw

ZOO_ENVS = "rl_zoo3.import_envs"  # registers the envs that Zoo's own files assume
# The `policy_kwargs` of a file that no longer apply once an override gives a circuit or observables.
SUPERSEDED = {"circuit": ("n_qubits", "n_layers", *LAYOUT_OPTIONS), "observables": ("measure",)}
ONLY_BY_NAME = ("trpo", "ddpg")  # never inferred, because they take the policies and most keys of PPO and TD3


def shipped_settings() -> dict[str, Path]:
    """Return the file of each setting that comes with this package, by name."""
    return {path.stem: path for path in sorted(storage.shipped("hyperparams").glob("*.yml"))}


def setting_path(setting: str | Path) -> Path:
    """Find a setting's file.

    :param setting: a path, a shipped name such as ``hybrid_3c``, or an algorithm such as ``ppo`` for RL Zoo's own file.
    :return: the file's path.
    :raises ValueError: if it is none of these.
    """
    if Path(setting).is_file():
        return Path(setting)
    name = str(setting).lower().removesuffix(".yml")
    known = shipped_settings()
    zoo = find_spec("rl_zoo3")  # finds the package without importing it
    if zoo and zoo.origin:
        known |= {algo: Path(zoo.origin).parent / "hyperparams" / f"{algo}.yml" for algo in names.ALGORITHMS}
    if name not in known:
        raise ValueError(f"{str(setting)!r} is neither a file nor a shipped setting. {checks.suggest(Path(name).name, known)}")
    return known[name]


def import_packages(packages: Iterable[str]) -> None:
    """Import the modules that the user has named, so that they register their envs.

    :param packages: the modules' names.
    :raises NotFoundError: if one cannot be imported.
    """
    for package in packages:
        import_object(package)


def load_setting(
    setting: str | Path,
    env_id: str,
    overrides: Options | None = None,
    *,
    algo: str | None = None,
    seed: int = 0,
    steps: int | None = None,
    gym_packages: Sequence[str] = (),
) -> RunConfig:
    """Read and check the experiment that RL Zoo would run from a setting.

    A setting is code: what it names is imported, and a circuit's function is called.

    :param setting: a path or a name, as for :func:`setting_path`.
    :param env_id: the env's id, which also selects the file's section.
    :param overrides: dotted keys and their values, such as ``{"policy_kwargs.n_qubits": 8}``.
    :param algo: RL Zoo's name for the algorithm. It is needed only if the file's policy, name and keys fit several.
    :param seed: the run's seed.
    :param steps: the run's length. The default is the file's ``n_timesteps``.
    :param gym_packages: modules to import, which register the env.
    :return: the experiment, with the user's own circuit built and stored in it.
    :raises ValueError: for any mistake in the file or the overrides.
    """
    path = setting_path(setting)
    overrides = _as_json(overrides or {})
    if steps is not None and "n_timesteps" in overrides:
        raise ValueError("Give the run's length once: --steps, or n_timesteps")
    packages = register_env(env_id, gym_packages)

    # Apply the overrides to the env's section.
    section = _read_section(path, env_id)
    _drop_superseded(section, overrides)
    for key, value in overrides.items():
        _override(section, key.split("."), thaw(value))

    algo = checks.choice("algorithm", algo or _infer_algorithm(section, path.stem), names.ALGORITHMS)
    if isinstance(options := section.get("policy_kwargs"), dict):
        _no_hidden_layers_after_circuit(options, algo)
    if "normalize.gamma" in overrides and "gamma" in section:
        raise ValueError("normalize.gamma would be ignored: as in RL Zoo, the normalisation takes the algorithm's gamma")

    n_timesteps = section.pop("n_timesteps", None)
    config = RunConfig.from_section(
        section,
        algo=algo,
        env_id=env_id,
        packages=packages,
        seed=seed,
        steps=limits.steps("steps (n_timesteps)", n_timesteps if steps is None else steps),
        setting=path.stem,
        overrides={key: value for key, value in overrides.items() if key != "n_timesteps"},
    )
    config = validated(config)
    return replace(config, circuit=build_circuit(config))


def _as_json(data: Options) -> dict[str, Any]:
    """Copy ``data`` through JSON. The copy shares nothing between YAML's aliases, and survives being stored unchanged."""
    return json.loads(json.dumps(thaw(data), default=str))


def register_env(env_id: str, packages: Sequence[str]) -> tuple[str, ...]:
    """Make an env known to Gymnasium: import ``packages``, and then RL Zoo's own envs if it is still unknown.

    :param env_id: the env's id.
    :param packages: the modules that the user has named.
    :return: the modules that were imported.
    :raises ValueError: if a module is missing, or the env is unknown even then.
    """
    import_packages(packages)
    if env_id in gym.registry:
        return tuple(packages)
    import_packages([ZOO_ENVS])
    EnvRecipe(env_id).require_registered()
    return (*packages, ZOO_ENVS)


def _read_section(path: Path, env_id: str) -> dict[str, Any]:
    """Read the section for an env. As in RL Zoo, an env without one of its own gets ``atari`` or ``default``."""
    sections = read_yaml(path)
    name = env_id
    if name not in sections:
        name = "atari" if is_atari(env_id) else "default"
    if not isinstance(sections.get(name), dict):
        raise ValueError(f"{path.name} has no section for {env_id}, only {', '.join(map(str, sections))}")
    return _as_json(sections[name])


def _drop_superseded(section: dict[str, Any], overrides: Options) -> None:
    """Remove the file's options for the built-in circuit or observables, if an override brings others."""
    options = expression_as_data("policy_kwargs", section.get("policy_kwargs"))
    for key, superseded in SUPERSEDED.items():
        if overrides.get(f"policy_kwargs.{key}") is not None and isinstance(options, dict):
            options = {name: value for name, value in options.items() if name not in superseded}
            section["policy_kwargs"] = options


def _no_hidden_layers_after_circuit(options: dict[str, Any], algo: str) -> None:
    """Turn off the MLP that SB3 puts after a features extractor by default. It could learn in the circuit's place."""
    extractor = names.known_class(str(options.get("features_extractor_class")))
    if extractor is names.CLASSES[names.EXTRACTOR] and not options.get("net_arch"):
        options["net_arch"] = names.without_hidden_layers(algo)


def algorithms_named(setting: str) -> list[str]:
    """Return the algorithms that the name of a setting mentions, such as ``["a2c"]`` for ``mlp_a2c``."""
    # `ppo_lstm` must stay one word, and must not count as `ppo`.
    words = re.split(r"[^a-z0-9]+", setting.lower().replace("ppo_lstm", "ppolstm"))
    return [algo for algo in names.ALGORITHMS if algo.replace("_", "") in words]


def _infer_algorithm(section: Options, setting: str) -> str:
    """Find the one algorithm that fits the section's policy, the file's name and the section's keys."""
    policy = section.get("policy")
    if not isinstance(policy, str):
        raise ValueError("The setting must name its `policy`")
    if "." in policy:
        candidates = [algo for algo in names.ALGORITHMS if fits(algo, names.policy_class(algo, policy))]
    else:
        candidates = [algo for algo, algorithm in names.ALGORITHMS.items() if policy in algorithm.policy_aliases]
    if not candidates:
        raise ValueError(f"Unknown policy {policy!r}. {checks.suggest(policy, names.known_policies('dqn'))}")

    # Narrow the candidates down, by the strongest clue first. A clue that would leave none is skipped, so that a misspelt
    # key is later reported as an unknown key.
    clues = (
        lambda algo: algo in algorithms_named(setting),
        lambda algo: algo == "dqn" and names.TAKEOVER in str(section.get("callback")),
        lambda algo: section.keys() <= set(accepted_keys(algo)),
        lambda algo: algo not in ONLY_BY_NAME,
    )
    for clue in clues:
        candidates = [algo for algo in candidates if clue(algo)] or candidates
    if len(candidates) > 1:
        raise ValueError(f"The setting {setting} does not settle its algorithm. Give --algo, one of: {', '.join(candidates)}.")
    return candidates[0]


def _override(section: dict[str, Any], keys: list[str], value: object) -> None:
    """Set one value of ``section`` in place. ``keys`` are the parts of its dotted key."""
    *parents, last = keys

    # An option such as `reward_scale` or `loss` belongs among the arguments of a wrapper or a callback.
    for owner, (component, options) in NESTED.items():
        if keys[0] in options or (keys[0] == owner and parents):
            if last not in options:
                raise ValueError(f"Unknown key {'.'.join(keys)!r}. {checks.suggest(last, options)}")
            _arguments_of(section, owner, component, last)[last] = value
            return

    # Any other key is a path through nested mappings, which are made where they are missing.
    mapping = section
    for key in parents:
        inner = expression_as_data(key, mapping.get(key))
        if inner is None or (key == "normalize" and inner is True):
            inner = {}
        if not isinstance(inner, dict):
            raise ValueError(f"Cannot set {'.'.join(keys)}: {key} is {inner!r} in this setting, not a YAML mapping")
        mapping[key] = inner
        mapping = inner
    mapping[last] = value


def _arguments_of(section: dict[str, Any], owner: str, component: str, option: str) -> dict[str, Any]:
    """Return the arguments of a wrapper or a callback in ``section``, to be changed in place.

    :param owner: the key that lists it, ``env_wrapper`` or ``callback``.
    :param component: its dotted name.
    :param option: the argument that is to be set, for the error message.
    """
    entries = section.get(owner) or []
    if not isinstance(entries, list):
        entries = [entries]
    section[owner] = entries
    for index, entry in enumerate(entries):
        if entry in (component, {component: None}):  # it is listed without arguments
            entry = {component: {}}
            entries[index] = entry
        if isinstance(entry, dict) and isinstance(entry.get(component), dict):
            return entry[component]
    raise ValueError(f"Cannot set {option}: this setting does not use {component}")
