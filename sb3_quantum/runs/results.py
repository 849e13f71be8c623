"""Find the runs under some folders, ours and RL Zoo's, finished or not, and group them into experiments."""

import json
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias, TypeVar

import pandas as pd

from sb3_quantum import storage
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.dqn.health import HealthRow
from sb3_quantum.plain import Options, thaw
from sb3_quantum.runs.episodes import (
    PATTERNS,
    monitor_files,
    monitored_env,
    read_episodes,
    read_health,
    read_tests,
    wall_time,
)
from sb3_quantum.runs.folder import RECORD, RunFolder, RunRecord
from sb3_quantum.runs.sweep import MANIFEST, label, read_manifest
from sb3_quantum.runs.task import LOG
from sb3_quantum.zoo.folders import ZooFolder

Value: TypeAlias = str | int | float | bool  # a key's value, as one cell of a table
Trait = TypeVar("Trait")


@dataclass
class Run:
    """One run, as ``status`` and the report see it. Runs with the same ``env`` and ``label`` are seeds of one experiment.

    The logs are read when a property first needs them, and a damaged log raises ``ValueError`` then.

    :param path: the run's folder.
    :param config: its experiment. It is ``None`` for a folder that has only monitor files, such as a user's script writes.
    :param label: the experiment's name: its setting, and the keys that were changed.
    :param env: the env's id.
    :param seed: its seed, if that is known. A run that RL Zoo's ``-i`` continued has the seed of the run that began it.
    :param state: ``pending``, ``running``, ``interrupted``, ``failed`` or ``finished``. An RL Zoo run that is short of its
        steps is ``unfinished``, and a run without a config is ``unknown``.
    :param step_saved: the step of its last checkpoint, or of RL Zoo's final model.
    :param error: why it has failed, if it has.
    :param extensions: the step and the previous length for each time that its length was changed.
    :param continues: the first model that RL Zoo's ``-i`` started from, if any.
    :param copy_of: the folder of another run that has all of this one's episodes, if any. No statistic counts a copy.
    :param seconds_saved: the training time up to its last checkpoint.
    """

    path: Path
    config: RunConfig | None
    label: str
    env: str
    seed: int | None
    state: str
    step_saved: int = 0
    error: str | None = None
    extensions: Sequence[tuple[int, int]] = ()
    continues: Path | None = None
    copy_of: Path | None = None
    seconds_saved: float = 0.0

    @property
    def steps(self) -> int:
        """The planned length, or 0 if that is not known."""
        return 0 if self.config is None else self.config.steps

    @property
    def length(self) -> int:
        """The planned length, or the step that it has reached if that is not known."""
        return self.steps or self.step

    @property
    def has_model(self) -> bool:
        """Whether its folder holds a saved model."""
        return any(self.path.glob("*.zip"))

    @property
    def overrides(self) -> Options:
        """The dotted keys that were changed from its setting's file, with their values."""
        return {} if self.config is None else self.config.overrides

    def value_of(self, key: str) -> Value | None:
        """Look up one value of the experiment.

        :param key: a dotted key, as ``--set`` takes it.
        :return: its value, with a list or a mapping as JSON text. It is ``None`` if neither an override nor the setting's
            file gives one.
        """
        if self.config is None:
            return None
        if key in self.overrides:
            value = thaw(self.overrides[key])
        else:
            # As for --set, the options of the learner and of the Atari protocol count as keys at the top level.
            value = self.config.section() | thaw(self.config.learner or {}) | thaw(self.config.env.rules)
            for part in key.split("."):
                if not isinstance(value, Mapping) or part not in value:
                    return None
                value = value[part]
        return value if isinstance(value, Value) else json.dumps(value, ensure_ascii=False, default=str)

    def label_without(self, keys: Collection[str]) -> str:
        """Shorten the label.

        :param keys: the dotted keys to leave out.
        :return: the label as it would be if those keys had not been overridden.
        """
        if self.config is None:
            return self.label
        overrides = {key: value for key, value in self.overrides.items() if key not in keys}
        suffix = self.label.removeprefix(label(self.config))  # such as " (variant 2)"
        return label(replace(self.config, overrides=overrides)) + suffix

    @property
    def schedule(self) -> str | None:
        """The lengths that its schedules went by, in words. It is ``None`` if nothing in the run depends on the length."""
        if self.config is None or not self.config.depends_on_length:
            return None
        earlier = [f"planned for {length:,} until step {step:,}" for step, length in self.extensions]
        return ", ".join([f"{self.steps:,} steps", *earlier])

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """One row for each training episode: the ``step`` at which it ended, and its raw ``score``."""
        return read_episodes(self.path, None if self.config is None else self.config.env)

    @cached_property
    def health(self) -> list[HealthRow]:
        """The health checks that ``QuantumDQN`` has logged, in order."""
        return [row for row in read_health(self.path) if "step" in row]

    @cached_property
    def tests(self) -> pd.DataFrame:
        """One row for each periodic test: its ``step``, and its mean ``score``."""
        return read_tests(self.path)

    @cached_property
    def seconds(self) -> float:
        """The wall time that it is known to have trained for, or NaN if it has not begun."""
        return max(self.seconds_saved, wall_time(self.path)) or math.nan

    @cached_property
    def step(self) -> int:
        """The highest step that its checkpoint or its logs show."""
        steps = [self.step_saved]
        if len(self.episodes):
            steps.append(self.episodes["step"].iloc[-1])
        if self.health:
            steps.append(self.health[-1]["step"])
        return int(max(steps))

    @property
    def faults(self) -> list[str]:
        """What went wrong, in words: each fault with the step at which it was first seen, and the error of a failed run."""
        first_seen: dict[str, int] = {}
        for row in self.health:
            for fault in row["faults"]:
                first_seen.setdefault(fault, row["step"])
        messages = []
        for fault, step in first_seen.items():
            note = "" if fault in self.health[-1]["faults"] else " (recovered)"
            messages.append(f"{fault} at step {step}{note}")
        if self.state == "failed":
            messages.append(f"failed: {self.error}")
        return messages


def find_runs(folders: Iterable[str | Path]) -> list[Run]:
    """Find every run at or below some folders, including those that a sweep has planned and not yet started.

    Runs share a label only if they are independent seeds of one experiment. They can differ in length if no schedule
    depends on it.

    :param folders: the folders to search.
    :return: the runs, sorted by env, label and seed.
    :raises ValueError: if a folder is missing or a run's file is damaged.
    """
    found: dict[Path, Run] = {}  # by resolved path, so that overlapping folders give each run once
    for root in map(Path, folders):
        if not root.is_dir():
            raise ValueError(f"{root} is not a folder")
        run_folders = {file.parent for pattern in (RECORD, *PATTERNS) for file in root.rglob(pattern)}
        for path in sorted(run_folders):
            if path.resolve() not in found:
                found[path.resolve()] = _read_run(path)
        for manifest in sorted(root.rglob(MANIFEST)):
            for path, config in read_manifest(manifest).items():
                if path.resolve() not in found:
                    found[path.resolve()] = _from_record(RunFolder(path), RunRecord(config))
    runs = list(found.values())
    _separate_experiments(runs)
    _count_seeds_once(runs)
    return sorted(runs, key=lambda run: (run.env, run.label, run.seed or 0, run.copy_of is not None))


def by_setting(runs: Iterable[Run]) -> dict[tuple[str, str], list[Run]]:
    """Group runs into experiments.

    :param runs: any runs. Copies are left out.
    :return: the seeds of each experiment, by its env and its label.
    """
    groups: dict[tuple[str, str], list[Run]] = {}
    for run in runs:
        if run.copy_of is None:
            groups.setdefault((run.env, run.label), []).append(run)
    return groups


def shared_keys(runs: Sequence[Run]) -> list[str]:
    """Return the dotted keys that all of ``runs`` have overridden with the same value. There must be at least one run."""
    return [
        key
        for key, value in runs[0].overrides.items()
        if all(key in run.overrides and run.overrides[key] == value for run in runs)
    ]


def shared_changes(runs: Sequence[Run]) -> str:
    """Return the :func:`shared_keys` of ``runs`` with their values, as a label writes them."""
    config = runs[0].config
    shared = {key: runs[0].overrides[key] for key in shared_keys(runs)}
    return "" if config is None else label(replace(config, setting="", overrides=shared)).strip()


def _read_run(path: Path) -> Run:
    """Read one of our runs, one of RL Zoo's, or a folder that has only monitor files."""
    folder = RunFolder(path)
    if record := folder.read():
        return _from_record(folder, record)
    if zoo_folder := ZooFolder.read(path):
        return _from_zoo_folder(zoo_folder)
    env_id = monitored_env(monitor_files(path)[0])
    return Run(path, config=None, label=path.resolve().name, env=env_id, seed=None, state="unknown")


def _from_record(folder: RunFolder, record: RunRecord) -> Run:
    config = record.config
    run = Run(
        folder.path,
        config,
        label=label(config),
        env=config.env.id,
        seed=config.seed,
        state=folder.state(),
        step_saved=record.step,
        error=record.error,
        extensions=record.extensions(),
        seconds_saved=record.seconds,
    )
    # A process that fails before training starts leaves the record as it was. Only its output shows the error.
    if run.state == "pending":
        errors = [line.strip() for line in storage.read_log(folder.path / LOG) if "Error" in line]
        if errors:
            run.state = "failed"
            run.error = errors[-1]
    return run


def _from_zoo_folder(folder: ZooFolder) -> Run:
    config = folder.config
    name = label(config) if folder.continues is None else f"{label(config)} (continued)"
    seed, first_model = _trace_back(folder)
    run = Run(folder.path, config, label=name, env=config.env.id, seed=seed, state="unfinished", continues=first_model)
    if (final := folder.final_model()) is not None:  # Zoo also saves one after Ctrl-C
        run.step_saved = final.step
        finished = final.finished
    else:  # its logs may have been kept without the model
        finished = any(row["step"] >= config.steps for row in run.health)
    if finished:
        run.state = "finished"
    return run


def _trace_back(folder: ZooFolder) -> tuple[int | None, Path | None]:
    """Follow a chain of RL Zoo's ``-i`` back to the run that began it.

    :return: that run's seed, or ``None`` if its folder is gone, and the first model that was continued, if any.
    """
    model = None
    seen = set()
    while folder.continues is not None:
        model = folder.continues
        earlier = folder.continued_folder()
        if earlier is None or earlier.resolve() in seen:
            return None, model
        seen.add(earlier.resolve())
        if record := RunFolder(earlier).read():
            return record.config.seed, model
        if (parent := ZooFolder.read(earlier)) is None:
            return None, model
        folder = parent
    return folder.config.seed, model


def _separate_experiments(runs: Sequence[Run]) -> None:
    """Relabel runs that share a label but differ in their algorithm, in their setting's content or in their schedules."""
    _split(runs, trait=lambda run: run.config and run.config.algo, suffix=lambda algo, _: str(algo))
    _split(runs, trait=lambda run: run.config and run.config.identity(), suffix=lambda _, number: f"variant {number}")
    _split(runs, trait=lambda run: run.schedule, suffix=lambda schedule, _: str(schedule))


def _split(runs: Sequence[Run], trait: Callable[[Run], Trait], suffix: Callable[[Trait, int], str]) -> None:
    """Where the runs of one label differ in a trait, add a suffix to each of their labels.

    :param trait: gives the value in which runs may differ.
    :param suffix: gives the text to add, from that value and its number among the distinct values.
    """
    for group in by_setting(runs).values():
        values = [trait(run) for run in group]
        distinct = []  # a list, because the values need not be hashable
        for value in values:
            if value not in distinct:
                distinct.append(value)
        if len(distinct) > 1:
            for run, value in zip(group, values, strict=True):
                run.label += f" ({suffix(value, distinct.index(value) + 1)})"


def _count_seeds_once(runs: Sequence[Run]) -> None:
    """Mark copies, and give a label of its own to a seed that was run again with other results."""
    for group in by_setting(runs).values():
        counted: list[Run] = []
        # The longest run comes first, so that it is the original and the shorter ones are its copies.
        for run in sorted(group, key=lambda run: (-len(run.episodes), -run.step)):
            same_origin = [other for other in counted if _origin(other) == _origin(run)]
            original = next((other for other in same_origin if _is_copy(run, other)), None)
            if original is not None:
                run.copy_of = original.path
                run.label = original.label
                continue
            if same_origin and _origin(run) is not None:
                run.label += f" (repeat {len(same_origin) + 1})"
            counted.append(run)


def _origin(run: Run) -> int | Path | None:
    """Return what two runs share if they are not independent: the seed, or else the model continued. ``None`` if unknown."""
    return run.continues if run.seed is None else run.seed


def _is_copy(run: Run, other: Run) -> bool:
    """Whether the episodes of ``other`` begin with all the episodes of ``run``."""
    return run.episodes.equals(other.episodes.head(len(run.episodes)))
