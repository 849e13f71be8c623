"""Train one experiment into one folder, or resume it."""

import platform
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_quantum import limits, storage
from sb3_quantum.config.build import build_circuit, build_model, circuit_in
from sb3_quantum.config.files import register_env
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.config.validate import validated
from sb3_quantum.envs.recipe import emulators
from sb3_quantum.plain import Component, NotFoundError
from sb3_quantum.runs.episodes import monitor_files
from sb3_quantum.runs.folder import RunFolder, RunRecord, Start
from sb3_quantum.runs.interruption import Stopped, catching_signals
from sb3_quantum.runs.memory import require_room
from sb3_quantum.runs.models import save_final_model
from sb3_quantum.runs.options import RunOptions
from sb3_quantum.runs.supervisor import Progress, Supervisor

EVALUATION_EPISODES = 5  # in each periodic test


def needs_training(folder: RunFolder, config: RunConfig) -> bool:
    """Compare what a folder holds with the run that is asked for.

    :param folder: the run's folder, which need not exist.
    :param config: the experiment that is asked for, already validated.
    :return: ``False`` if the folder holds that run and it has finished, and ``True`` if there is training left to do.
    :raises ValueError: if the folder holds something else, or its run cannot be resumed.
    """
    earlier = folder.read()
    if earlier is None and (monitor_files(folder.path) or any(folder.path.glob("*.zip"))):
        raise ValueError(f"{folder.path} holds models or logs that are not from `sb3-quantum train`. Choose another folder.")
    if earlier is None or earlier.state == "pending":
        return True
    if changes := _changes(_with_pickled_circuit(earlier.config, config, folder), config):
        raise ValueError(
            f"{folder.path} holds a run with another configuration: {'; '.join(changes)}. "
            "Choose another folder, or go on with that run as it began: `sb3-quantum resume FOLDER`."
        )
    if config.steps < min(earlier.config.steps, earlier.step):
        raise ValueError(f"{folder.path} is already at step {earlier.step}, past the {config.steps} steps asked for")
    is_done = earlier.state == "finished" and config.steps <= earlier.step
    if earlier.step and not is_done and not folder.checkpoint.exists():
        raise ValueError(f"{folder.checkpoint} is missing, so this run cannot go on from step {earlier.step}")
    return not is_done


def _changes(earlier: RunConfig, wanted: RunConfig) -> list[str]:
    """Describe how the experiment that is wanted differs from the recorded one."""
    changes = wanted.changes_from(earlier)
    # An earlier release may have recorded the same value in another form, such as null for infinity. Validating gives it
    # today's form. That imports the policy, so it is done only for the policy that the user has named.
    if changes and earlier.policy == wanted.policy:
        with suppress(ValueError):
            changes = wanted.changes_from(validated(earlier))
    return changes


def _with_pickled_circuit(earlier: RunConfig, wanted: RunConfig, folder: RunFolder) -> RunConfig:
    """Complete a record of format version 1, which has no circuit, with the circuit that its checkpoint has pickled."""
    lacks_circuit = earlier.circuit is None and wanted.circuit is not None and isinstance(earlier.policy_kwargs, str)
    if not lacks_circuit:
        return earlier
    if not folder.checkpoint.exists():  # nothing was saved, so there is no earlier circuit to keep to
        return replace(earlier, circuit=wanted.circuit)
    attributes = load_from_zip_file(folder.checkpoint, device="cpu")[0] or {}
    return replace(earlier, circuit=circuit_in(earlier, attributes["policy_kwargs"]))


def resume(
    out: str | Path,
    options: RunOptions | None = None,
    progress: Progress | None = None,
    *,
    steps: int | None = None,
    gym_packages: Sequence[str] = (),
) -> RunRecord:
    """Continue a run by its own record, whatever has become of its setting's file.

    The modules that the record names are imported. If the module or file of its circuit is gone, the stored circuit is used.

    :param out: the run's folder.
    :param options: how to run it.
    :param progress: as for :func:`train`.
    :param steps: a new length for the run.
    :param gym_packages: modules to import instead of the recorded ones.
    :return: the run's record.
    :raises ValueError: if there is no run, its circuit's source now gives another circuit, or :func:`train` refuses it.
    :raises Interrupted: on SIGTERM or Ctrl-C, after a checkpoint.
    """
    folder = RunFolder(out)
    if (record := folder.read()) is None:
        raise ValueError(f"{folder.path} holds no run of `sb3-quantum train`")
    config = record.config
    packages = register_env(config.env.id, gym_packages or config.env.packages)
    steps = limits.steps("steps", config.steps if steps is None else steps)
    config = validated(replace(config, env=replace(config.env, packages=packages), steps=steps))
    if record.state != "pending":  # a planned run keeps the circuit that its sweep stored, even if the source has changed
        config = _with_checked_circuit(config, folder)
    return train(config, folder.path, options, progress)


def _with_checked_circuit(config: RunConfig, folder: RunFolder) -> RunConfig:
    """Build the run's circuit again from its source, if that is still there, and refuse one that has changed."""
    try:
        rebuilt = replace(config, circuit=build_circuit(config))
    except NotFoundError:
        return config
    if rebuilt.changes_from(_with_pickled_circuit(config, rebuilt, folder)):
        raise ValueError(
            f"The run in {folder.path} began with another circuit than the one that its policy_kwargs give now. "
            "Restore that circuit's module or file, or train in a new folder."
        )
    return rebuilt


def train(
    config: RunConfig, out: str | Path, options: RunOptions | None = None, progress: Progress | None = None
) -> RunRecord:
    """Train a run to its end, from its checkpoint if it has one.

    :param config: the experiment, already validated.
    :param out: the run's folder.
    :param options: how to run it.
    :param progress: called about every 100 steps. It may raise ``Stopped`` to end the run without a checkpoint.
    :return: the run's record.
    :raises ValueError: if the run is refused. The folder is then as it was.
    :raises Interrupted: on SIGTERM or Ctrl-C, after a checkpoint.
    :raises NonFiniteError: if training diverges.
    """
    folder = RunFolder(out)
    options = options or RunOptions()
    if config.algo == "ars":
        raise ValueError("ars does not report its episodes as it trains, so it cannot be trained here. Use rl_zoo3.train.")
    require_device(options.device)
    with folder.locked():
        earlier = folder.read() or RunRecord(config)
        if not needs_training(folder, config):
            print(f"Already finished, at step {earlier.step}")
            return earlier

        th.set_num_threads(options.threads or earlier.threads or th.get_num_threads())
        set_random_seed(config.seed or 0)
        with catching_signals() as signals, closing(config.env.make(config.seed, n_envs=config.n_envs)) as env:
            require_room(config, env.observation_space)
            tensorboard_log = str(folder.path / "tensorboard") if options.tensorboard else None
            model = build_model(
                config, env, device=options.device, restoring=folder.checkpoint.exists(), tensorboard_log=tensorboard_log
            )
            starts = [*earlier.starts, _describe_start(model, env, earlier)]
            record = replace(earlier, config=config, threads=th.get_num_threads(), starts=starts)
            supervisor = Supervisor(folder, record, options.checkpoint_every, progress, signals)
            _learn(model, _callbacks(config, folder, options, earlier.step), supervisor)
    return supervisor.record


def _learn(model: BaseAlgorithm, callbacks: list[BaseCallback], supervisor: Supervisor) -> None:
    """Train the model, and record how the run has ended."""
    config = supervisor.record.config
    try:
        model.learn(config.steps, callback=[*callbacks, supervisor])
        save_final_model(model, config, supervisor.folder.path)
        supervisor.update(state="finished")
    except Exception as error:
        if supervisor.started:  # an earlier error is a refusal, which leaves the folder as it was
            with suppress(OSError):  # the disk may be what has failed
                if isinstance(error, Stopped):
                    supervisor.update(state="interrupted", error=None)
                else:
                    supervisor.update(state="failed", error=str(error))
        raise


def _callbacks(config: RunConfig, folder: RunFolder, options: RunOptions, step: int) -> list[BaseCallback]:
    callbacks = [_build_callback(callback) for callback in config.callbacks]
    if options.eval_every is not None:
        callbacks.append(_eval_callback(config, folder.path / "evaluation", options.eval_every, step))
    return callbacks


def _build_callback(callback: Component) -> BaseCallback:
    try:
        built = callback.build()
    except (TypeError, ValueError) as error:
        raise ValueError(f"Cannot make the callback {callback.name}: {error}") from error
    if not isinstance(built, BaseCallback):
        raise ValueError(f"The callback {callback.name} is not one of SB3's BaseCallback")
    return built


def _eval_callback(config: RunConfig, folder: Path, every: int, step: int) -> EvalCallback:
    """Set up SB3's periodic evaluation as RL Zoo does, with the results that it had logged up to ``step``."""
    env = config.env.make(config.seed)
    if normalizer := unwrap_vec_normalize(env):
        normalizer.training = False
        normalizer.norm_reward = False
    evaluator = EvalCallback(
        env,
        n_eval_episodes=EVALUATION_EPISODES,
        eval_freq=max(every // config.n_envs, 1),
        log_path=str(folder),
        best_model_save_path=str(folder),
        deterministic=not config.env.is_atari,
    )

    # EvalCallback rewrites its file from its own lists, so a resumed run has to fill those again.
    evaluator.n_calls = step // config.n_envs
    if (folder / "evaluations.npz").exists():
        with np.load(folder / "evaluations.npz") as earlier:
            kept = earlier["timesteps"] <= step
            evaluator.evaluations_timesteps = earlier["timesteps"][kept].tolist()
            evaluator.evaluations_results = earlier["results"][kept].tolist()
            evaluator.evaluations_length = earlier["ep_lengths"][kept].tolist()
            evaluator.best_mean_reward = max(earlier["results"][kept].mean(axis=1), default=-np.inf)
    return evaluator


def require_device(name: str) -> None:
    """Check that a torch device can be used. Without a GPU, SB3 would silently train on the CPU.

    :param name: the device's name, or ``"auto"``.
    :raises ValueError: if it cannot.
    """
    try:
        th.empty(0, device="cpu" if name == "auto" else name)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"The device {name!r} cannot be used here: {str(error).splitlines()[0]}") from error


def _describe_start(model: BaseAlgorithm, env: VecEnv, earlier: RunRecord) -> Start:
    return Start(
        from_step=earlier.step,
        earlier_length=earlier.config.steps,
        device=str(model.device),
        threads=th.get_num_threads(),
        emulators=emulators(env),
        parts_taken=list(getattr(model.policy, "parts_taken", ())),
        python=platform.python_version(),
        machine=platform.machine(),
        versions=storage.versions(),
    )
