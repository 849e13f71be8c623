"""Open SB3 zips: those of our own runs without running their pickles, and any other on the user's word."""

import json
import math
import zipfile
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_quantum.dqn.learner import OPTIONS, STOCK_OPTIONS, QuantumDQN
from sb3_quantum.evaluation.recipe import EnvRecipe
from sb3_quantum.hub.files import load_weights
from sb3_quantum.hub.spec import POLICIES, AgentSpec, hyperparameter_names
from sb3_quantum.networks.optimizer import OPTIMIZERS
from sb3_quantum.settings.files import nested_options, read_yaml


def find_zip(source: Path) -> tuple[Path, Path]:
    """The model at ``source``, and the folder that holds its ``config.yml`` and ``args.yml``."""
    folder = source if source.is_dir() else source.parent
    configs = [file.parent for file in (*folder.glob("config.yml"), *folder.glob("*/config.yml"))]
    if len(configs) != 1 or not (configs[0] / "args.yml").exists():
        raise ValueError(
            f"{source} is not an agent: there is no agent.json, and no run's config.yml and args.yml to say what its env is. "
            "Open a bare SB3 zip with its algorithm's load(path, env); it runs pickle, so it has to be trusted."
        )
    if source.is_file():
        return source, configs[0]
    zips = [file for file in folder.glob("*.zip") if file.name != "train_eval_metrics.zip"]
    final = [file for file in zips if file.stem.endswith(configs[0].name) or configs[0] == folder]
    if not zips:
        raise ValueError(f"{source} holds no model yet")
    return max(final or zips, key=lambda file: file.stat().st_mtime), configs[0]


def untrusted(path: Path, reason: str) -> ValueError:
    return ValueError(
        f"{path} is an SB3 zip, and {reason}. Opening it runs pickle, which can run any code: "
        "if you trust its author, pass trust_pickle=True (--trust-pickle)."
    )


def read_without_pickle(path: Path, configs: Path, **options: Any) -> BaseAlgorithm:
    """Rebuild a model of our own policies from the zip's plain JSON and its tensors."""
    config, arguments = (read_yaml(configs / name, foreign_tags=True) for name in ("config.yml", "args.yml"))
    rules = nested_options(config, "env_wrapper")
    wrappers = config.get("env_wrapper") or []
    n_wrappers = len(wrappers) if isinstance(wrappers, list) else int(wrappers != "sb3_quantum.without_slip")
    usual = (n_wrappers, config.get("frame_stack")) == ((0, None) if rules is None else (1, 4))
    if config.get("policy") not in POLICIES:
        raise untrusted(path, "its policy is not one of this package's")
    if not usual or config.get("normalize") or config.get("vec_env_wrapper") not in (None, "sb3_quantum.threaded_emulators"):
        raise untrusted(path, "its env has wrappers of its own")
    try:
        with zipfile.ZipFile(path) as archive, archive.open("policy.pth") as weights:
            data, tensors = json.loads(archive.read("data")), th.load(weights, map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, RuntimeError, UnpicklingError) as error:
        raise ValueError(f"{path} is corrupt, or is not an SB3 model: {error}") from error

    # SB3 writes a readable copy beside each pickle.
    policy_kwargs = {key: value for key, value in data["policy_kwargs"].items() if not key.startswith((":", "optimizer_"))}
    if any(isinstance(value, str) and key in ("circuit", "observables") for key, value in policy_kwargs.items()):
        raise untrusted(path, "its circuit or observables are pickled")
    policy_kwargs |= _optimizer_options(data["policy_kwargs"])
    algo = arguments["algo"]
    stored = (
        (OPTIONS | STOCK_OPTIONS if algo == "dqn" else {})
        | config
        | {k: v for k, v in data.items() if not isinstance(v, dict)}
    )
    hyperparams = {name: _first_value(stored[name]) for name in hyperparameter_names(algo) if name in stored}
    env_kwargs = arguments.get("env_kwargs") or config.get("env_kwargs") or {}
    env = EnvRecipe(arguments["env"], "none" if rules is None else "thesis", env_kwargs, rules or {})
    spec = AgentSpec(
        algo, config["policy"], policy_kwargs, hyperparams, env, data["num_timesteps"], data.get("exploration_rate")
    )
    model, prefix = spec.build(**options), {"dqn": "q_net.", "qrdqn": "quantile_net."}.get(algo, "")
    load_weights(model, {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)})
    return model


def _optimizer_options(policy_kwargs: dict[str, Any]) -> dict[str, Any]:
    """The optimizer by name, with its options. A class of the user's own cannot be rebuilt, and leaves the default."""
    options = {key: value for key, value in policy_kwargs.items() if key.startswith("optimizer_")}
    if not (written := options.get("optimizer_class", "")).startswith("<class"):
        return options
    names = {str(kind): name for name, kind in OPTIMIZERS.items()}
    return options | {"optimizer_class": names[written]} if written in names else {}


def _first_value(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("lin_"):
        return float(value.removeprefix("lin_"))
    return None if value == math.inf else value


def read_with_pickle(path: Path, configs: Path, *, device: str, seed: int | None, render_mode: str | None) -> BaseAlgorithm:
    """Open any Zoo agent as ``rl_zoo3.enjoy`` does."""
    from rl_zoo3.utils import ALGOS, create_test_env, get_saved_hyperparams  # importing it patches Gymnasium

    arguments = read_yaml(configs / "args.yml", foreign_tags=True)
    config, _ = get_saved_hyperparams(str(configs), test_mode=True)
    env_kwargs = (arguments.get("env_kwargs") or config.get("env_kwargs") or {}) | {"render_mode": render_mode}
    env = create_test_env(
        arguments["env"], 1, str(configs), seed or 0, should_render=False, hyperparams=config, env_kwargs=env_kwargs
    )
    kind = ALGOS[arguments["algo"]]
    env = kind._wrap_env(env)
    # Older agents pickled their spaces with Gym, and their schedules as another Python's bytecode.
    replaced: dict[str, Any] = {"observation_space": env.observation_space, "action_space": env.action_space}
    replaced |= {
        "lr_schedule": None,
        "exploration_schedule": None,
        "learning_rate": _first_value(config.get("learning_rate", 1e-4)),
    }
    replaced |= {"clip_range": _first_value(config["clip_range"])} if "clip_range" in config else {}
    if arguments["algo"] == "dqn":
        kind = QuantumDQN
    if issubclass(kind, OffPolicyAlgorithm) and config.get("policy") not in POLICIES:
        replaced |= {"buffer_size": 10_000, "optimize_memory_usage": False}  # a million frames would not fit
    return kind.load(path, env=env, device=device, custom_objects=replaced, seed=seed, tensorboard_log=None, verbose=0)
