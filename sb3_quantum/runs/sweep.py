"""Plan a sweep of many runs. Each is recorded in its folder before it starts, so editing a setting later cannot change it."""

import hashlib
import json
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Self

from sb3_quantum import checks, limits, storage
from sb3_quantum.config import thesis
from sb3_quantum.config.build import build_model
from sb3_quantum.config.files import algorithms_named, load_setting
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.plain import Options, thaw
from sb3_quantum.runs.folder import RunFolder, RunRecord
from sb3_quantum.runs.memory import memory_needed
from sb3_quantum.runs.task import Task
from sb3_quantum.zoo.folders import zoo_name

MANIFEST = "sweep.json"  # where releases up to 0.2 listed the planned runs
MAX_RUNS = 10_000
MAX_NAME_LENGTH = 120  # of a folder
# The overrides of the preset `controls`: the setting as it is, and then its three controls.
CONTROLS: list[dict[str, bool]] = [
    {},
    {"policy_kwargs.entangle": False},
    {"policy_kwargs.freeze_circuit": True},
    {"policy_kwargs.classical_core": True},
]
PRESETS = ("thesis", "controls")


def label(config: RunConfig) -> str:
    """Return the name that tells an experiment from the others on its env, such as ``hybrid n_qubits=8``."""
    overrides = thaw(config.overrides)
    named = algorithms_named(config.setting)
    if named and config.algo not in named:  # the setting's name alone would mislead
        overrides["algo"] = config.algo
    changes = [f"{key.removeprefix('policy_kwargs.')}={json.dumps(value)}" for key, value in sorted(overrides.items())]
    return " ".join([config.setting, *changes]).replace('"', "")


@dataclass(frozen=True)
class Job:
    """One run of a sweep.

    :param config: its experiment, with its seed.
    :param folder: the folder that it trains in.
    """

    config: RunConfig
    folder: RunFolder

    @classmethod
    def under(cls, out: Path, config: RunConfig) -> Self:
        """Return the job that trains ``config`` in the folder ``out/ENV/LABEL/seedN``."""
        return cls(config, RunFolder(out / zoo_name(config.env.id) / _folder_name(label(config)) / f"seed{config.seed}"))

    def record_as_planned(self) -> None:
        """Write the run's record with the state ``pending``, unless the run has begun."""
        earlier = self.folder.read()
        if earlier is None or earlier.state == "pending":
            self.folder.write(RunRecord(self.config))

    def task(self) -> Task:
        """Return the process that trains this job. It goes by the run's record, so write that first."""
        packages = [f"--gym-packages={package}" for package in self.config.env.packages]
        arguments = ["resume", str(self.folder.path.resolve()), f"--steps={self.config.steps}", *packages]
        record = self.folder.read()
        threads = None if record is None else record.threads
        return Task(arguments, self.folder.path, memory_needed(self.config), threads)


def plan_jobs(
    out: Path,
    settings: Sequence[str] = (),
    envs: Sequence[str] = (),
    seeds: Sequence[int] | None = None,
    *,
    overrides: Options | None = None,
    grid: Mapping[str, Sequence[object]] | None = None,
    preset: str | None = None,
    **options: Any,
) -> list[Job]:
    """Plan and check a run for every combination of setting, env, grid values and seed. Nothing is written.

    :param out: the sweep's folder.
    :param settings: the settings' names or paths.
    :param envs: the envs' ids.
    :param seeds: the seeds of each experiment. The default is the preset's seeds, or else seed 0.
    :param overrides: dotted keys and their values, for all runs.
    :param grid: the values to try for each dotted key.
    :param preset: one of ``PRESETS``. It supplies the settings, envs and seeds that are not given.
    :param options: ``algo``, ``steps`` and ``gym_packages``, as for ``load_setting``.
    :return: one job for each run.
    :raises ValueError: for a mistake in any run, or for more than ``MAX_RUNS`` runs.
    """
    overrides = overrides or {}
    grid = grid or {}
    if preset:
        preset = checks.choice("preset", preset, PRESETS)
    seed_counts = _seed_counts(settings, envs, preset)
    controls = CONTROLS if preset == "controls" else [{}]
    if both := set(grid) & set(overrides):
        raise ValueError(f"{', '.join(both)} is given both as one value and as a grid")

    # Count the runs before making any.
    n_seeds = sum(seed_counts.values()) if seeds is None else len(seed_counts) * len(seeds)
    n_runs = n_seeds * len(controls) * math.prod(map(len, grid.values()))
    if not 0 < n_runs <= MAX_RUNS:
        raise ValueError(f"This sweep has {n_runs:,} runs, and a sweep can have from 1 to {MAX_RUNS:,}")
    for seed in seeds or ():
        limits.seed("seed", seed)

    grid_points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    jobs: dict[Path, Job] = {}
    for (setting, env_id), point, control in product(seed_counts, grid_points, controls):
        config = load_setting(setting, env_id, {**overrides, **point, **control}, **options)
        for seed in range(seed_counts[setting, env_id]) if seeds is None else seeds:
            job = Job.under(out, replace(config, seed=seed))
            if job.folder.path in jobs:
                raise ValueError(f"Two runs of this sweep would share the folder {job.folder.path}")
            jobs[job.folder.path] = job
    return list(jobs.values())


def require_buildable(jobs: Sequence[Job]) -> None:
    """Build the env and the model of each experiment once, because some mistakes show only then.

    :param jobs: the runs. Those that have a checkpoint are skipped.
    :raises ValueError: for the first mistake.
    """
    # The seeds of an experiment share their parent folder.
    experiments = {job.folder.path.parent: job.config for job in jobs if not job.folder.checkpoint.exists()}
    for config in experiments.values():
        hyperparams = dict(config.hyperparams)
        if "buffer_size" in hyperparams:
            hyperparams["buffer_size"] = 100
        try:
            with (
                suppress(MemoryError),  # the runs may get more memory than this machine has
                warnings.catch_warnings(action="ignore"),  # SB3 would warn about the size of a rollout with one env
                closing(config.env.make()) as env,
            ):
                build_model(replace(config, hyperparams=hyperparams), env, device="cpu")
        except ValueError as error:
            raise ValueError(f"{label(config)} on {config.env.id}: {error}") from error


def _seed_counts(settings: Sequence[str], envs: Sequence[str], preset: str | None) -> dict[tuple[str, str], int]:
    """Return the default number of seeds for each pair of a setting and an env that is in the sweep."""
    if preset == "thesis":
        counts = {(name, thesis.BREAKOUT): setting.seeds for name, setting in thesis.SETTINGS.items()}
        counts |= {(name, thesis.PONG): result.runs for name, result in thesis.PONG_RESULTS.items()}
        # The settings and envs that the user names narrow the preset down.
        counts = {
            (setting, env_id): count
            for (setting, env_id), count in counts.items()
            if (not settings or setting in settings) and (not envs or env_id in envs)
        }
    elif preset == "controls":
        counts = dict.fromkeys(product(settings or ["mlp_dqn"], envs or ["CartPole-v1"]), 5)
    else:
        counts = dict.fromkeys(product(settings, envs), 1)
    if not counts:
        raise ValueError("Nothing to run: name at least one setting and one --env, or a --preset that has them")
    return counts


def _folder_name(name: str) -> str:
    """Turn a label into a safe folder name. One that has to be changed or cut gets a hash, so that no two collide."""
    joined = name.replace(" ", ",")
    safe = re.sub(r"[^\w.=,+-]", "_", joined)
    if safe == joined and len(safe) <= MAX_NAME_LENGTH:
        return safe
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{safe[: MAX_NAME_LENGTH - 10]}-{digest}"


def read_manifest(file: Path) -> dict[Path, RunConfig]:
    """Read the list of planned runs that releases up to 0.2 wrote.

    :param file: a ``sweep.json``.
    :return: each run's experiment, by its folder.
    :raises ValueError: if the file is damaged.
    """
    manifest = storage.read_json(file)
    storage.check_version(file, manifest.get("format_version"), 1)
    try:
        return {file.parent / name: RunConfig.from_json(data) for name, data in manifest["runs"].items()}
    except (ValueError, KeyError, AttributeError) as error:
        raise ValueError(f"{file} is damaged: {error}") from error
