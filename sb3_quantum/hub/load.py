"""``load_agent``: from a name, a folder or the Hugging Face Hub to a model that is ready to play."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import gymnasium as gym
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_quantum import checks
from sb3_quantum.config import names
from sb3_quantum.config.build import origins
from sb3_quantum.config.files import ZOO_ENVS, import_packages, register_env
from sb3_quantum.config.run_config import MAX_ENVS, RunConfig
from sb3_quantum.config.schedules import SCHEDULED, NotRestoredError, read_schedule
from sb3_quantum.dqn.learner import QuantumDQN
from sb3_quantum.envs.normalization import fix_statistics
from sb3_quantum.hub.files import read_agent
from sb3_quantum.hub.rebuild import (
    STATISTICS_PREFIX,
    BuildOptions,
    NeedsCodeError,
    StoredAgent,
    from_policy_state,
    is_quantum_dqn,
    statistics_in,
)
from sb3_quantum.networks.own_circuit import stored_circuit
from sb3_quantum.runs.folder import RunFolder
from sb3_quantum.stored.sources import DESCRIPTION, locate
from sb3_quantum.stored.zips import ModelZip, latest_model
from sb3_quantum.zoo.folders import ZooFolder, zoo_name


def load_agent(
    source: str | Path,
    *,
    revision: str | None = None,
    trust_pickle: bool = False,
    gym_packages: Sequence[str] = (),
    device: str = "auto",
    seed: int | None = None,
    render_mode: str | None = "rgb_array",
    n_envs: int | None = None,
) -> BaseAlgorithm:
    """Load a trained agent together with its env. By default no pickle is run.

    :param source: a shipped agent's name, an exported folder, a run's folder or a zip in it, or a Hub id (``user/name``).
        A run's folder gives its latest model.
    :param revision: for a Hub id, a branch, tag or commit.
    :param trust_pickle: open an SB3 zip as SB3 does, and import what its run names. That can run any code.
    :param gym_packages: modules to import, which register the env or define its wrappers. An agent imports none by itself.
    :param device: the torch device for the networks.
    :param seed: seeds the env and, as in SB3, the global random generators.
    :param render_mode: the env's render mode. As in ``make_env``, several envs do not render by default.
    :param n_envs: the number of envs. By default there is one, and further training is then an error if the agent was
        trained on several envs by one of SB3's own algorithms.
    :return: an SB3 model. Its ``get_env()`` has the preprocessing that the agent was trained with.
    :raises ValueError: if there is no such agent, it is damaged, or it needs code that was not allowed.
    :raises ConnectionError: if the Hub does not serve it, and it is not in the cache.
    """
    packages = [gym_packages] if isinstance(gym_packages, str) else list(gym_packages)
    import_packages(packages)
    path = locate(source, revision, trust_pickle=checks.flag("trust_pickle", trust_pickle))
    env_count = 1 if n_envs is None else checks.integer("n_envs", n_envs, maximum=MAX_ENVS)
    if env_count > 1 and render_mode == "rgb_array":
        render_mode = None  # the threaded emulators cannot render

    options = BuildOptions(device=device, seed=seed, render_mode=render_mode, n_envs=env_count)
    if (path / DESCRIPTION).exists():
        model = _load_exported(path, packages, options)
    else:
        model = _load_run(path, packages, options, trust_pickle=trust_pickle)
    if n_envs is None:
        _guard_rollouts(model, origins[model])
    return model


def load_to_play(source: str | Path, **options: Any) -> BaseAlgorithm:
    """Load an agent without rendering, and without SB3's warning about training with a single env.

    :param source: as for :func:`load_agent`.
    :param options: the other arguments of :func:`load_agent`, except ``render_mode``.
    :return: the model.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You have specified a mini-batch size")
        return load_agent(source, render_mode=None, **options)


def _guard_rollouts(model: BaseAlgorithm, config: RunConfig) -> None:
    """Refuse further training if the agent was trained on several envs and now has one.

    SB3 counts ``n_steps`` and ``train_freq`` for each env, so the agent would silently update after fewer steps.
    """
    # The refusal replaces the buffer's `add`, because `learn` calls that before any update and `save` leaves the buffer out.
    buffer = getattr(model, "rollout_buffer", None) or getattr(model, "replay_buffer", None)
    if config.learner is None and config.n_envs > 1 and buffer is not None:
        buffer.add = partial(_refuse_training, config.n_envs)


def _refuse_training(n_envs: int, *_: object, **__: object) -> NoReturn:
    raise NotRestoredError(
        f"This agent was trained on {n_envs} envs and is loaded with one, so further training would update after fewer "
        f"steps. Use load_agent(..., n_envs={n_envs}), or n_envs=1 if that is what you want."
    )


def _load_exported(folder: Path, packages: Sequence[str], options: BuildOptions) -> BaseAlgorithm:
    try:
        return read_agent(folder).build(options, packages)
    except NeedsCodeError as error:
        raise ValueError(f"{folder} cannot be loaded: {error}. An exported agent imports nothing by itself.") from None


def _load_run(path: Path, packages: Sequence[str], options: BuildOptions, *, trust_pickle: bool) -> BaseAlgorithm:
    agent = _read_run(path)
    # Without trust, the only package that a run may import is the one with RL Zoo's own envs.
    env = agent.config.env
    if env.id not in gym.registry and (trust_pickle or set(env.packages) <= {ZOO_ENVS}):
        register_env(env.id, env.packages)
    if trust_pickle:
        return _load_with_pickle(agent, options)
    try:
        return agent.build(options, packages)
    except NeedsCodeError as error:
        raise ValueError(
            f"{agent.source} is an SB3 zip, and {error}. Opening it as SB3 does runs pickle, which can run any code: "
            "if you trust its author, pass trust_pickle=True (--trust-pickle)."
        ) from None


def _read_run(path: Path) -> StoredAgent:
    """Read the zip at ``path``, or the latest one in that folder, with the config that its run has recorded."""
    folder = path if path.is_dir() else path.parent
    if record := RunFolder(folder).read():
        config = record.config
        config_folder = folder / zoo_name(record.config.env.id)
    elif zoo_run := ZooFolder.read(folder):
        config = zoo_run.config
        config_folder = zoo_run.configs
    else:
        raise ValueError(
            f"{path} is not an agent: there is no {DESCRIPTION}, and no run's record to say what its env is. "
            "Open a bare SB3 zip with its algorithm's load(path, env); it runs pickle, so it has to be trusted."
        )
    file = path if path.is_file() else latest_model(folder)
    if file is None:
        raise ValueError(f"{path} holds no model yet")

    saved = ModelZip(file)
    state = saved.tensors()
    tensors = from_policy_state(state)
    if config.env.normalize is not None:
        statistics = saved.statistics(config_folder)
        tensors |= {STATISTICS_PREFIX + name: th.tensor(array) for name, array in statistics.items()}
    config = replace(config, steps=saved.step, circuit=stored_circuit(state) or config.circuit)
    return StoredAgent(file, config, tensors, saved.attribute("exploration_rate"))


def _load_with_pickle(agent: StoredAgent, options: BuildOptions) -> BaseAlgorithm:
    """Load any Zoo agent through SB3's ``load``, with its optimizer, as ``rl_zoo3.enjoy`` does."""
    config = agent.config
    env = config.env.make(options.seed, n_envs=options.n_envs, render_mode=options.render_mode)
    fix_statistics(env, statistics_in(agent.tensors))
    algorithm = QuantumDQN if is_quantum_dqn(config, options.n_envs) else names.ALGORITHMS[config.algo]
    model = algorithm.load(
        agent.source,
        env=env,
        device=options.device,
        custom_objects=_custom_objects(config, env),
        seed=options.seed,
        tensorboard_log=None,
        verbose=0,
    )
    origins[model] = config
    return model


def _custom_objects(config: RunConfig, env: VecEnv) -> dict[str, object]:
    """The attributes that SB3's ``load`` is to take from us, and not from the zip."""
    # Older agents pickled their spaces with Gym, and their schedules as another Python's bytecode.
    objects: dict[str, object] = {
        "observation_space": env.observation_space,
        "action_space": env.action_space,
        "lr_schedule": None,
        "exploration_schedule": None,
    }
    hyperparams = {**names.hyperparameter_defaults(config.algo), **config.hyperparams}
    objects |= {key: read_schedule(key, hyperparams[key]) for key in SCHEDULED if hyperparams.get(key) is not None}

    # SB3's own replay buffer would need too much memory for a million Atari frames.
    has_buffer = issubclass(names.ALGORITHMS[config.algo], OffPolicyAlgorithm)
    if has_buffer and config.env.is_atari and config.policy not in names.POLICIES:
        objects |= {"buffer_size": 10_000, "optimize_memory_usage": False}
    return objects
