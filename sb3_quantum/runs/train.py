"""Train one setting into one folder, or resume it."""

import json
import platform
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_quantum import checks, storage
from sb3_quantum.runs import checkpoint
from sb3_quantum.runs.episodes import monitor_files
from sb3_quantum.runs.folder import RunFolder
from sb3_quantum.runs.supervisor import Interrupted, Progress, Supervisor, catching_signals
from sb3_quantum.settings.experiment import Experiment
from sb3_quantum.settings.files import algorithm, load_setting, setting_path
from sb3_quantum.settings.layout import mirror_for_enjoy, write_zoo_config, zoo_name

CHECKPOINT_EVERY = 50_000


def plan(setting: str | Path, env_id: str, seed: int, steps: int | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a run's record that says which experiment it is."""
    hyperparams = load_setting(setting, env_id, overrides)
    if steps is not None and "n_timesteps" in overrides:
        raise ValueError("Give the run's length once: --steps, or n_timesteps")
    length = hyperparams.pop("n_timesteps", None)
    if checks.whole("seed", seed, minimum=0) >= 2**32:
        raise ValueError(f"seed must be below 2^32, not {seed}")
    record = {
        "setting": setting_path(setting).stem,
        "overrides": {key: value for key, value in overrides.items() if key != "n_timesteps"},
        "env": env_id,
        "seed": seed,
        "steps": checks.whole("steps (n_timesteps)", length if steps is None else steps),
        "algo": algorithm(hyperparams),
        "hyperparams": hyperparams,
    }
    return json.loads(json.dumps(record, default=str))


def needs_training(folder: RunFolder, record: Mapping[str, Any]) -> bool:
    """Whether ``record`` asks for more than the folder holds. Raise if the folder holds something else."""
    earlier = folder.read()
    if not earlier:
        if monitor_files(folder.path) or any(folder.path.glob("*.zip")):
            raise ValueError(
                f"{folder.path} holds models or logs that are not from `sb3-quantum train`. Choose another folder."
            )
        return True
    old, new = ({"env": r["env"], "seed": r["seed"], **r["hyperparams"]} for r in (earlier, record))
    if changes := list(_differences(old, new)):
        raise ValueError(
            f"{folder.path} holds a run with another configuration: {'; '.join(changes)}. "
            "Choose another folder, or go on with that run as it began: `sb3-quantum resume FOLDER`."
        )
    if record["steps"] < min(earlier["steps"], earlier["step"]):
        raise ValueError(f"{folder.path} is already at step {earlier['step']}, past the {record['steps']} steps asked for")
    done = earlier["state"] == "finished" and record["steps"] <= earlier["step"]
    if earlier["step"] and not done and not folder.checkpoint.exists():
        raise ValueError(f"{folder.checkpoint} is missing, so this run cannot go on from step {earlier['step']}")
    return not done


def _differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in sorted(old.keys() | new.keys()):
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key} was {old!r}, and is now {new!r}"


def train(
    setting: str | Path,
    env_id: str,
    out: str | Path,
    *,
    seed: int = 0,
    steps: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    **options: Any,
) -> RunFolder:
    """Train ``setting`` on ``env_id`` in the folder ``out``, going on from its checkpoint if it has one.

    :param overrides: dotted keys and their values, such as ``{"policy_kwargs.n_qubits": 8}``.
    :param options: those of :func:`carry_out`.
    """
    return carry_out(plan(setting, env_id, seed, steps, overrides or {}), RunFolder(out), **options)


def resume(out: str | Path, *, steps: int | None = None, **options: Any) -> RunFolder:
    """Go on with the run in ``out`` by its own record, whatever has become of its setting's file."""
    folder = RunFolder(out)
    if not (earlier := folder.read()):
        raise ValueError(f"{folder.path} holds no run of `sb3-quantum train`")
    record = {key: earlier[key] for key in ("setting", "overrides", "env", "seed", "algo", "hyperparams")}
    return carry_out(
        record | {"steps": checks.whole("steps", earlier["steps"] if steps is None else steps)}, folder, **options
    )


def carry_out(
    record: dict[str, Any],
    folder: RunFolder,
    *,
    checkpoint_every: int = CHECKPOINT_EVERY,
    device: str = "auto",
    threads: int | None = None,
    eval_every: int | None = None,
    tensorboard: bool = False,
    progress: Progress | None = None,
) -> RunFolder:
    """Bring ``folder`` to the end of the run that ``record`` describes.

    :param threads: torch's threads. The default is the number that the run began with, as the arithmetic depends on it.
    :raises Interrupted: after a checkpoint, on SIGTERM or Ctrl-C.
    """
    env_id, seed = record["env"], record["seed"]
    checkpoint_every = checks.whole("checkpoint_every", checkpoint_every)
    _require_device(device)
    with folder.locked():
        if not needs_training(folder, record):
            print(f"Already finished, at step {folder.read()['step']}")
            return folder
        th.set_num_threads(checks.whole("threads", threads or folder.read().get("threads") or th.get_num_threads()))
        hyperparams = record["hyperparams"] | {"n_timesteps": record["steps"]}
        supervisor = Supervisor(folder, record, checkpoint_every, progress)
        with catching_signals() as supervisor.signals:
            experiment = Experiment(hyperparams, env_id, seed, device=device, eval_freq=eval_every or -1)
            experiment.save_path = str(folder.path / "evaluation")
            experiment.tensorboard_log = str(folder.path / "tensorboard") if tensorboard else None
            model = experiment.build()
            record |= {"threads": th.get_num_threads(), "starts": [*folder.read().get("starts", []), _start(model, folder)]}
            write_zoo_config(folder.path / zoo_name(env_id), hyperparams, record["algo"], env_id, seed)
            try:
                model.learn(record["steps"], callback=[*experiment.callbacks, supervisor])
                _finish(model, folder, record)
            except Exception as error:
                if supervisor.started:
                    with suppress(OSError):  # the disk may be what failed
                        stopped = isinstance(error, Interrupted)
                        folder.update(state="interrupted" if stopped else "failed", error=None if stopped else str(error))
                raise
            finally:
                assert model.env is not None
                model.env.close()
    return folder


def _require_device(name: str) -> None:
    """SB3 would quietly train on the CPU when there is no GPU."""
    try:
        th.empty(0, device="cpu" if name == "auto" else name)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"The device {name!r} cannot be used here: {str(error).splitlines()[0]}") from error


def _start(model: BaseAlgorithm, folder: RunFolder) -> dict[str, Any]:
    return {
        "from_step": folder.read().get("step", 0),
        "device": str(model.device),
        "threads": th.get_num_threads(),
        "python": platform.python_version(),
        "machine": platform.machine(),
        "versions": storage.versions(),
    }


def _finish(model: BaseAlgorithm, folder: RunFolder, record: Mapping[str, Any]) -> None:
    name = zoo_name(record["env"])
    checkpoint.save_model(model, folder.path / f"{name}.zip")
    if normalizer := model.get_vec_normalize_env():
        normalizer.save(str(folder.path / name / "vecnormalize.pkl"))
    files = [folder.path / f"{name}.zip", folder.best_model, *(folder.path / name).iterdir()]
    mirror_for_enjoy(
        folder.path, record["algo"], {str(file.relative_to(folder.path)): file for file in files if file.exists()}
    )
    folder.update(state="finished")
