"""Plan many runs, and say how far each has come."""

import hashlib
import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from sb3_quantum import checks, storage
from sb3_quantum.runs.folder import RunFolder
from sb3_quantum.runs.train import plan
from sb3_quantum.settings import thesis
from sb3_quantum.settings.files import setting_path
from sb3_quantum.settings.layout import zoo_name

FORMAT_VERSION = 1
MANIFEST = "sweep.json"
CONTROLS: list[dict[str, Any]] = [
    {},
    {"policy_kwargs.entangle": False},
    {"policy_kwargs.freeze_circuit": True},
    {"policy_kwargs.classical_core": True},
]
PRESETS = ("thesis", "controls")


def label(setting: str, overrides: Mapping[str, Any]) -> str:
    """What tells one experiment from the others on the same env."""
    changes = [f"{key.removeprefix('policy_kwargs.')}={json.dumps(value)}" for key, value in sorted(overrides.items())]
    return " ".join([setting, *changes]).replace('"', "")


@dataclass
class Job:
    setting: str
    env_id: str
    seed: int
    steps: int | None = None
    overrides: dict[str, Any] = field(default_factory=dict)

    def record(self) -> dict[str, Any]:
        return plan(self.setting, self.env_id, self.seed, self.steps, self.overrides)

    def folder(self, out: Path) -> RunFolder:
        name = label(setting_path(self.setting).stem, self.overrides)
        safe = re.sub(r"[^\w.=,+-]", "_", name.replace(" ", ","))
        if safe != name.replace(" ", ",") or len(safe) > 120:
            safe = f"{safe[:110]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        return RunFolder(out / zoo_name(self.env_id) / safe / f"seed{self.seed}")

    def command(self, out: Path, options: Sequence[str]) -> list[str]:
        """The arguments of the process that trains this job. No shell reads them."""
        command = [sys.executable, "-m", "sb3_quantum", "train", str(setting_path(self.setting).resolve())]
        command += [f"--env={self.env_id}", f"--seed={self.seed}", f"--out={self.folder(out).path.resolve()}", *options]
        command += [] if self.steps is None else [f"--steps={self.steps}"]
        return command + [
            f"--set={key}={json.dumps(value).replace('Infinity', '.inf')}" for key, value in self.overrides.items()
        ]


def plan_jobs(
    settings: Sequence[str] = (),
    envs: Sequence[str] = (),
    seeds: Sequence[int] | None = None,
    *,
    steps: int | None = None,
    overrides: Mapping[str, Any] | None = None,
    grid: Mapping[str, Sequence[Any]] | None = None,
    preset: str | None = None,
) -> list[Job]:
    """Every combination, each checked. A preset supplies the settings, envs and seeds that are not given."""
    preset, grid = preset and checks.choice("preset", preset, PRESETS), grid or {}
    if preset == "thesis":
        counts = {(name, thesis.BREAKOUT): setting.seeds for name, setting in thesis.SETTINGS.items()}
        counts |= {(name, thesis.PONG): runs for name, (_, runs, _) in thesis.PONG_RESULTS.items()}
        counts = {pair: n for pair, n in counts.items() if pair[0] in (settings or pair) and pair[1] in (envs or pair)}
    elif preset == "controls":
        counts = dict.fromkeys(product(settings or ["mlp_dqn"], envs or ["CartPole-v1"]), 5)
    else:
        counts = dict.fromkeys(product(settings, envs), 1)
    if not counts:
        raise ValueError("Nothing to run: name at least one setting and one --env, or a --preset that has them")
    if both := set(grid) & set(overrides or {}):
        raise ValueError(f"{', '.join(both)} is given both as one value and as a grid")
    jobs = [
        Job(setting, env_id, seed, steps, {**(overrides or {}), **dict(zip(grid, point, strict=True)), **control})
        for (setting, env_id), count in counts.items()
        for point in product(*grid.values())
        for control in (CONTROLS if preset == "controls" else [{}])
        for seed in (range(count) if seeds is None else seeds)
    ]
    folders = set()
    for job in jobs:
        job.record()
        if (folder := job.folder(Path()).path) in folders:
            raise ValueError(f"Two runs of this sweep would share the folder {folder}")
        folders.add(folder)
    return jobs


def read_manifest(out: Path) -> dict[str, dict[str, Any]]:
    """The runs that were ever planned in ``out``, by folder: so those that never started are not forgotten."""
    if not (out / MANIFEST).exists():
        return {}
    manifest = json.loads((out / MANIFEST).read_bytes())
    storage.check_version(out / MANIFEST, manifest.get("format_version"), FORMAT_VERSION)
    return manifest["runs"]


def write_manifest(out: Path, jobs: Sequence[Job]) -> None:
    runs = read_manifest(out) | {job.folder(Path()).path.as_posix(): job.record() for job in jobs}
    storage.write_json(out / MANIFEST, {"format_version": FORMAT_VERSION, "runs": runs})
