"""Save and restore a checkpoint: an SB3 zip, with everything else that the next step depends on added under ``resume/``."""

import pickle
import random
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

import numpy as np
import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd

from sb3_quantum import devices, storage
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.dqn.learner import QuantumDQN
from sb3_quantum.finite import require_finite
from sb3_quantum.networks.parts import ENTROPY_WEIGHT
from sb3_quantum.plain import Options
from sb3_quantum.runs import env_state
from sb3_quantum.stored.zips import RESUME_STATE, ModelZip

FORMAT_VERSION = 1
BUFFER = "resume/replay_buffer.pkl"
# The model's attributes that say how far training has come, and its own NumPy generators. Not every algorithm has each.
PROGRESS = ("num_timesteps", "_n_calls", "_n_updates", "_episode_num", "ep_info_buffer", "exploration_rate", "refill_until")
GENERATORS = ("explore_rng", "replay_rng", "predict_rng")


class ResumeState(TypedDict):
    """What a checkpoint holds beside the model and the replay buffer."""

    format_version: int
    experiment: NotRequired[Options]  # the RunConfig; releases up to 0.2 did not store it
    logs: dict[str, int]  # the size of each log in bytes, by file name
    progress: dict[str, object]  # the attributes in PROGRESS

    # The states of all random generators.
    generators: dict[str, Mapping[str, Any]]
    global_generators: tuple[Any, Any, np.ndarray]  # Python's, NumPy's and torch's
    device_generator: NotRequired[tuple[str, np.ndarray]]  # the type of torch's device, and its generator's state
    action_generator: Mapping[str, Any]

    # The episodes under way. If `env` is None, they start again.
    env: env_state.EnvState | None
    last_obs: Any
    last_episode_starts: np.ndarray | None
    normalizer: NotRequired[dict[str, RunningMeanStd | dict[str, RunningMeanStd]]]  # VecNormalize's statistics

    # Only for QuantumDQN.
    target_cache: NotRequired[dict[str, object] | None]
    faults: NotRequired[list[str]]


def save(model: BaseAlgorithm, config: RunConfig, path: Path, log_sizes: dict[str, int]) -> None:
    """Write a checkpoint, atomically. Call it only between rollouts: within one, the newest transition is not yet stored.

    :param model: the model, which holds its env.
    :param config: its experiment.
    :param path: the file to write.
    :param log_sizes: the sizes of the run's logs, which :func:`restore` returns.
    :raises NonFiniteError: if training has diverged. The last checkpoint then stays.
    """
    require_finite(model)
    with storage.replacing(path) as file:
        model.save(file)
        members = {RESUME_STATE: _capture(model, config, log_sizes), BUFFER: getattr(model, "replay_buffer", None)}
        with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, content in members.items():
                with archive.open(name, "w", force_zip64=True) as member:
                    pickle.dump(content, member, protocol=5)


def _capture(model: BaseAlgorithm, config: RunConfig, log_sizes: dict[str, int]) -> ResumeState:
    assert model.env is not None
    state = ResumeState(
        format_version=FORMAT_VERSION,
        experiment=config.to_json(),
        logs=log_sizes,
        progress={name: getattr(model, name) for name in PROGRESS if hasattr(model, name)},
        generators={name: getattr(model, name).bit_generator.state for name in GENERATORS if hasattr(model, name)},
        global_generators=(random.getstate(), np.random.get_state(), th.get_rng_state().numpy()),
        device_generator=(model.device.type, devices.generator_state(model.device).numpy()),
        action_generator=model.action_space.np_random.bit_generator.state,
        env=env_state.capture(model.env),
        last_obs=model._last_obs,
        last_episode_starts=model._last_episode_starts,
    )
    if normalizer := model.get_vec_normalize_env():
        state["env"] = None  # VecNormalize's own memory of the episodes under way is not saved
        state["normalizer"] = {name: value for name, value in vars(normalizer).items() if name.endswith("_rms")}
    if isinstance(model, QuantumDQN):
        # The cached targets are saved because, computed again in other batches, they could differ in their last bit.
        cache = model.sampler.cache()
        state["target_cache"] = vars(cache) if cache else None
        state["faults"] = model.health.faults
    return state


def restore(model: BaseAlgorithm, config: RunConfig, path: Path) -> dict[str, int]:
    """Put a model into the state that a checkpoint holds. This unpickles the file, so it must be trusted.

    :param model: a freshly built model, whose env has been reset.
    :param config: its experiment.
    :param path: the checkpoint.
    :return: the sizes that the run's logs had when it was saved.
    :raises ValueError: if the file is damaged, or is from another experiment.
    """
    state, buffer = _read(path)
    if "experiment" in state and (changes := config.changes_from(RunConfig.from_json(state["experiment"]))):
        raise ValueError(f"run.json does not describe the run that saved {path}: {'; '.join(changes)}. Restore it.")

    # The weights and the optimizers.
    model.set_parameters(str(path), device=model.device)
    if (entropy_weight := getattr(model, ENTROPY_WEIGHT, None)) is not None:  # set_parameters leaves it out
        entropy_weight.data.copy_(ModelZip(path).tensors()[ENTROPY_WEIGHT])

    # The counters, by which the schedules go.
    vars(model).update(state["progress"])
    model._num_timesteps_at_start = model.num_timesteps
    model._update_current_progress_remaining(model.num_timesteps, model._total_timesteps)

    # The experience so far, and what was derived from it.
    if isinstance(model, OffPolicyAlgorithm):
        assert buffer is not None
        model.replay_buffer = buffer
        buffer.device = model.device
    if isinstance(buffer, HerReplayBuffer):
        assert model.env is not None
        buffer.set_env(model.env)
    if isinstance(model, QuantumDQN):
        model.health.faults = state["faults"]
        if state["target_cache"] and (cache := model.sampler.cache()):
            vars(cache).update(state["target_cache"])
    if normalizer := model.get_vec_normalize_env():
        vars(normalizer).update(state["normalizer"])

    _restore_episodes(model, state)
    _restore_generators(model, state)  # last, since resetting an env may draw from them
    return state["logs"]


def _read(path: Path) -> tuple[ResumeState, ReplayBuffer | None]:
    try:
        with zipfile.ZipFile(path) as archive:
            state = pickle.loads(archive.read(RESUME_STATE))
            storage.check_version(path, state.get("format_version"), FORMAT_VERSION)
            with archive.open(BUFFER) as member:
                return state, pickle.load(member)
    except (zipfile.BadZipFile, zlib.error, KeyError, EOFError, pickle.UnpicklingError) as error:
        raise ValueError(f"{path} is damaged ({error}). Restore it, or train in a new folder.") from error


def _restore_episodes(model: BaseAlgorithm, state: ResumeState) -> None:
    """Continue the episodes that were under way if the env's state was saved, and otherwise start new ones."""
    if state["env"] is None:
        _start_new_episodes(model)
        return
    assert model.env is not None and isinstance(model._last_obs, np.ndarray)
    env_state.restore(model.env, state["env"])
    model._last_obs = np.empty_like(model._last_obs)  # keeps the memory layout, on which the rounding depends
    model._last_obs[...] = state["last_obs"]
    model._last_episode_starts = state["last_episode_starts"]


def _start_new_episodes(model: BaseAlgorithm) -> None:
    # Reset the envs with a seed that the run has not used.
    assert model.env is not None
    model.env.seed((model.seed or 0) + model.num_timesteps)
    model._last_obs = cast(np.ndarray, model.env.reset())
    if normalizer := model.get_vec_normalize_env():
        model._last_original_obs = normalizer.get_original_obs()

    # End the old episodes in the replay buffer, so that no goal and no n-step return reaches across the break.
    buffer = getattr(model, "replay_buffer", None)
    if isinstance(buffer, HerReplayBuffer):
        with warnings.catch_warnings(action="ignore"):  # SB3 warns that an episode is cut short
            buffer.truncate_last_trajectory()
    if isinstance(buffer, NStepReplayBuffer) and buffer.size():
        last = buffer.pos - 1
        buffer.timeouts[last] = np.maximum(buffer.timeouts[last], 1 - buffer.dones[last])  # (n_envs,)


def _restore_generators(model: BaseAlgorithm, state: ResumeState) -> None:
    for name, generator_state in state["generators"].items():
        getattr(model, name).bit_generator.state = generator_state
    model.action_space.np_random.bit_generator.state = state["action_generator"]

    python_state, numpy_state, torch_state = state["global_generators"]
    random.setstate(python_state)
    np.random.set_state(numpy_state)
    th.set_rng_state(th.from_numpy(torch_state))
    if "device_generator" in state:
        device_type, device_state = state["device_generator"]
        if device_type == model.device.type:  # a run may be resumed on another kind of device
            devices.set_generator_state(model.device, th.from_numpy(device_state))
