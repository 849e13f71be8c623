"""What a study searches. It is recorded in the study's folder, so editing the setting's file later changes no trial."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sb3_quantum import checks, limits, storage
from sb3_quantum.config.files import load_setting
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.plain import thaw
from sb3_quantum.runs.memory import memory_needed
from sb3_quantum.runs.sweep import MAX_RUNS, Job, require_buildable
from sb3_quantum.tuning.space import Param, Space, read_space
from sb3_quantum.zoo.folders import zoo_name

FORMAT_VERSION = 1
RECORD = "tune.json"
JOURNAL = "optuna.log"
MAX_TRIALS = 1_000
SCORES = ("final", "average")
# The checks on the keys of tune.json.
KEYS: limits.Table = {
    "experiment": limits.mapping,
    "space": limits.list_of(limits.text),
    "seeds": limits.list_of(limits.seed),
    "trials": limits.integer(1, MAX_TRIALS),
    "score": limits.one_of(*SCORES),
    "prune": checks.flag,
}


@dataclass(frozen=True)
class Plan:
    """All that defines a study.

    :param file: the setting's file, or the study's copy of it.
    :param base: the experiment before any trial changes it.
    :param space: the keys to tune, with their ranges.
    :param seeds: the seeds that each trial trains.
    :param trials: the number of trials that the user has asked for.
    :param score: what to maximise: a run's ``"final"`` score, or the ``"average"`` height of its learning curve.
    :param prune: stop trials that fall behind.
    :raises ValueError: if these are not valid, or make more than ``MAX_RUNS`` runs.
    """

    file: Path
    base: RunConfig
    space: Space
    seeds: Sequence[int]
    trials: int
    score: str = "final"
    prune: bool = True

    def __post_init__(self) -> None:
        limits.checked(self._to_json(), KEYS)
        if both := self.space.keys() & self.base.overrides.keys():
            raise ValueError(f"{', '.join(both)} is given both as one value and as a space")
        if not self.seeds or len(set(self.seeds)) < len(self.seeds):
            raise ValueError("A trial needs at least one seed, and no seed twice")
        if (n_runs := self.n_trials * len(self.seeds)) > MAX_RUNS:
            raise ValueError(f"This study has {n_runs:,} runs, and a study can have at most {MAX_RUNS:,}")

    @property
    def n_trials(self) -> int:
        """The number of trials to train, which is below ``trials`` if the space has too few points."""
        n_points = math.prod(dimension.size() for dimension in self.space.values())
        return min(self.trials, 1 + n_points)  # the first trial is the setting as it is

    def values(self, params: Mapping[str, Param]) -> dict[str, Any]:
        """Convert a trial's ``params`` from the form in which Optuna holds them to the form in which a setting does."""
        return {key: self.space[key].value(param) for key, param in params.items()}

    def config(self, params: Mapping[str, Param]) -> RunConfig:
        """Make a trial's experiment.

        :param params: the trial's parameters, as Optuna holds them. With none, the result is the base.
        :return: the experiment, with seed 0.
        :raises ValueError: if the values do not go together.
        """
        base = self.base
        overrides = {**base.overrides, **self.values(params)}
        return load_setting(
            self.file, base.env.id, overrides, algo=base.algo, steps=base.steps, gym_packages=base.env.packages
        )

    def samples(self) -> list[RunConfig]:
        """Return the base, and experiments that between them cover both ends of each range, and each choice."""
        # Start with the first sample of every key, and then vary one key at a time.
        first = {key: dimension.samples()[0] for key, dimension in self.space.items()}
        others = [first | {key: param} for key, dimension in self.space.items() for param in dimension.samples()[1:]]
        return [self.config(params) for params in ({}, first, *others)]

    def check_samples(self, out: Path) -> int:
        """Build each of the :meth:`samples` once, to find a mistake in the space before any trial does.

        :param out: the study's folder. Nothing is written to it.
        :return: the bytes of memory that a worker needs for the largest sample.
        :raises ValueError: for a mistake in any sample.
        """
        configs = self.samples()
        require_buildable([Job.under(out, config) for config in configs])
        return max(map(memory_needed, configs))

    def require_same_base(self) -> None:
        """Check that the setting still gives the experiment that the study began with.

        :raises ValueError: if it does not, as when a circuit's module or file has been edited.
        """
        if changes := self.config({}).changes_from(self.base):
            raise ValueError(f"The study began with another experiment: {'; '.join(changes)}. Restore it to go on.")

    def require_same_study(self, out: Path) -> None:
        """Check that a folder is free for this study, or already holds it.

        :param out: the study's folder.
        :raises ValueError: if it holds other runs, or a study that differs in more than its number of trials.
        """
        if not (out / RECORD).exists():
            # A trial would otherwise extend another's run, or learn from another's scores.
            for found in (out / zoo_name(self.base.env.id), out / JOURNAL):
                if found.exists():
                    raise ValueError(f"{found} is not from this study. Give the study a folder of its own.")
            return
        earlier = Plan.read(out)
        old = earlier._identity()
        new = self._identity()
        changes = self.base.changes_from(earlier.base)
        changes += [f"{key} was {old[key]!r}, and is now {new[key]!r}" for key in old if old[key] != new[key]]
        if changes:
            raise ValueError(f"{out} holds another study: {'; '.join(changes)}. Choose another folder.")

    def _identity(self) -> dict[str, object]:
        """Return what the trials' scores and folders depend on, beyond the base's own identity."""
        return {
            "setting": self.base.setting,
            "overrides": thaw(self.base.overrides),
            "steps": self.base.steps,
            "space": dict(self.space),
            "seeds": list(self.seeds),
            "score": self.score,
            "prune": self.prune,
        }

    def _to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "space": [f"{key}={dimension.text}" for key, dimension in self.space.items()],
            "seeds": list(self.seeds),
            "trials": self.trials,
            "score": self.score,
            "prune": self.prune,
            "experiment": self.base.to_json(),
        }

    def record(self, out: Path) -> None:
        """Write the plan to the study's folder ``out``. The first time, also copy the setting's file there."""
        if not (out / RECORD).exists():
            with storage.replacing(_setting_copy(self.base, out)) as copy:
                copy.write(self.file.read_bytes())
        storage.write_json(out / RECORD, self._to_json())

    @classmethod
    def read(cls, out: Path) -> Self:
        """Read a study's plan. Nothing that it names is imported.

        :param out: the study's folder.
        :return: the plan, whose ``file`` is the study's copy of the setting.
        :raises ValueError: if there is no study, or its record is damaged or newer than this release.
        """
        file = out / RECORD
        if not file.exists():
            raise ValueError(f"{out} holds no study of `sb3-quantum tune`")
        data = storage.read_json(file)
        storage.check_version(file, data.get("format_version"), FORMAT_VERSION)
        try:
            fields = limits.checked({key: data.get(key) for key in KEYS}, KEYS)
            base = RunConfig.from_json(fields.pop("experiment"))
            return cls(_setting_copy(base, out), base, read_space(fields.pop("space")), **fields)
        except ValueError as error:
            raise ValueError(f"{file} is damaged: {error}") from error


def _setting_copy(base: RunConfig, out: Path) -> Path:
    """Return the path of the study's copy of the setting. It keeps the file's name, which labels the runs."""
    return out / "setting" / f"{base.setting}.yml"
