"""Find the runs under some folders, ours and RL Zoo's, finished or not."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from sb3_quantum import storage
from sb3_quantum.runs.episodes import PATTERNS, monitor_files, monitored_env, read_episodes
from sb3_quantum.runs.folder import LOG, RECORD, RunFolder
from sb3_quantum.runs.sweep import MANIFEST, label, read_manifest
from sb3_quantum.settings.files import nested_options, read_yaml
from sb3_quantum.settings.layout import zoo_name


@dataclass
class Run:
    """:param state: as ``RunFolder.state``; ``unfinished`` for a Zoo run without its final model; or ``unknown``."""

    path: Path
    setting: str
    label: str
    env: str
    seed: int | None
    steps: int
    hyperparams: dict[str, Any]
    state: str
    step_saved: int = 0
    error: str | None = None

    @cached_property
    def episodes(self) -> pd.DataFrame:
        ours = not self.hyperparams or nested_options(self.hyperparams, "env_wrapper") is not None
        return read_episodes(self.path, our_protocol=ours)

    @cached_property
    def health(self) -> list[dict[str, Any]]:
        return [row for row in storage.read_json_lines(RunFolder(self.path).health) if "step" in row]

    @property
    def step(self) -> int:
        """How far the run is known to have come."""
        return int(max([self.step_saved, *self.episodes["step"].tail(1), *(row["step"] for row in self.health[-1:])]))

    @property
    def faults(self) -> list[str]:
        """What went wrong, with the step at which it was first seen."""
        first: dict[str, int] = {}
        for row in self.health:
            for fault in row["faults"]:
                first.setdefault(fault, row["step"])
        present = self.health[-1]["faults"] if self.health else []
        found = [f"{fault} at step {step}{'' if fault in present else ' (recovered)'}" for fault, step in first.items()]
        return found + ([f"failed: {self.error}"] if self.state == "failed" else [])

    def model_file(self) -> Path | None:
        """The final model, or else the newest one."""
        final = self.path / f"{zoo_name(self.env)}.zip"
        if self.state == "finished" and final.exists():
            return final
        return max(self.path.glob("*.zip"), key=lambda file: file.stat().st_mtime, default=None)


def find_runs(folders: Iterable[str | Path]) -> list[Run]:
    """Every run at or below ``folders``, once each, with those that a sweep planned and never started."""
    runs: dict[Path, Run] = {}
    for root in map(Path, folders):
        if not root.is_dir():
            raise ValueError(f"{root} is not a folder")
        for manifest in sorted(root.rglob(MANIFEST)):
            for name, record in read_manifest(manifest.parent).items():
                runs[(manifest.parent / name).resolve()] = _ours(manifest.parent / name, record)
        for path in sorted({file.parent for pattern in (RECORD, *PATTERNS) for file in root.rglob(pattern)}):
            if path.resolve() not in runs:
                runs[path.resolve()] = _ours(path, {}) if (path / RECORD).exists() else _zoos(path)
    _separate_unlike(list(runs.values()))
    return sorted(runs.values(), key=lambda run: (run.env, run.label, run.seed or 0))


def _ours(path: Path, planned: dict[str, Any]) -> Run:
    folder = RunFolder(path)
    record, state = planned | folder.read(), folder.state()
    errors = [line.strip() for line in storage.complete_lines(path / LOG) if "Error" in line]
    if state == "pending" and errors:  # it could not even start
        state, record["error"] = "failed", errors[-1]
    name = label(record["setting"], record["overrides"])
    fields = {key: record[key] for key in ("setting", "env", "seed", "steps", "hyperparams")}
    return Run(path, label=name, state=state, step_saved=record.get("step", 0), error=record.get("error"), **fields)


def _zoos(path: Path) -> Run:
    arguments = [file for file in path.glob("*/args.yml") if (file.parent / "config.yml").exists()]
    if len(arguments) != 1:  # a script's monitor_dir: all that is known is in the episodes
        return Run(
            path, path.resolve().name, path.resolve().name, monitored_env(monitor_files(path)[0]), None, 0, {}, "unknown"
        )
    args, hyperparams = (read_yaml(arguments[0].parent / name, foreign_tags=True) for name in ("args.yml", "config.yml"))
    setting = Path(args.get("conf_file") or args["algo"]).stem
    overrides = (args.get("hyperparams") or {}) | {f"env_kwargs.{k}": v for k, v in (args.get("env_kwargs") or {}).items()}
    length = hyperparams.pop("n_timesteps", 0)
    steps = int(args["n_timesteps"] if args.get("n_timesteps", 0) > 0 else length)
    state = "finished" if (path / f"{zoo_name(args['env'])}.zip").exists() else "unfinished"
    return Run(path, setting, label(setting, overrides), args["env"], args.get("seed"), steps, hyperparams, state)


def _separate_unlike(runs: list[Run]) -> None:
    """Runs of one name whose files differed are different experiments, and must not be averaged."""
    variants: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for run in runs:
        seen = variants.setdefault((run.env, run.label), [])
        seen += [] if run.hyperparams in seen else [run.hyperparams]
    for run in runs:
        if len(seen := variants[run.env, run.label]) > 1:
            run.label += f" (variant {seen.index(run.hyperparams) + 1})"
