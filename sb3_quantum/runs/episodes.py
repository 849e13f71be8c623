"""Read the logs of a run, ours or RL Zoo's, with agent steps as the time axis.

A monitor file is SB3's log of episodes. Its first line is ``#`` and a JSON header, its second names the columns, and each
further line is one episode: the raw score ``r``, the length ``l`` and the time ``t``. Our own runs add the ``step``.
"""

import csv
import io
import json
import zipfile
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from sb3_quantum import storage
from sb3_quantum.dqn import health
from sb3_quantum.dqn.health import HealthRow
from sb3_quantum.envs.make import is_atari
from sb3_quantum.envs.protocol import FRAMES_PER_STEP, hidden_steps
from sb3_quantum.envs.recipe import ATARI_PROTOCOL, EnvRecipe

PATTERNS = ("*monitor.csv", "*monitor.csv.gz")
HEADER_LINES = 2  # in a monitor file
TESTS = ("evaluation/evaluations.npz", "evaluations.npz")  # where SB3's EvalCallback logs in our runs, and in RL Zoo's


def monitor_files(folder: Path) -> list[Path]:
    """Return the monitor files in ``folder``, one for each env. A gzipped copy beside its original is left out."""
    files = {file for pattern in PATTERNS for file in folder.glob(pattern)}
    return sorted(files - {storage.gzipped(file) for file in files})


def monitor_lines(file: Path) -> list[str]:
    """Read the lines of a monitor file, with its header.

    :param file: the monitor file.
    :return: the lines that are not blank, each with its newline. A last line that a killed process cut short is dropped.
    :raises ValueError: if the file is damaged.
    """
    lines = [line for line in storage.read_log(file) if line.strip()]
    if not lines or lines[-1].endswith("\n"):
        return lines
    *complete, last = lines
    return complete if _is_cut_short(last, complete) else [*complete, f"{last}\n"]


def _is_cut_short(last: str, complete: list[str]) -> bool:
    """Whether a last line has lost more than its newline, judged by the ``complete`` lines before it."""
    if len(complete) < HEADER_LINES:
        return True
    if last.count(",") < complete[1].count(",") or last.endswith(","):  # a column is missing
        return True
    # The last column is the step or the time, which never falls. A number that has lost digits is therefore too small.
    with suppress(ValueError):
        return len(complete) > HEADER_LINES and last_column(last) < last_column(complete[-1])
    return False


def last_column(line: str) -> float:
    """Return the last number in a monitor file's line: the step in our runs, and the time in RL Zoo's."""
    return float(line.rpartition(",")[2])


def monitored_env(file: Path) -> str:
    """Read which env a monitor file is from.

    :param file: the monitor file.
    :return: the env's id.
    :raises ValueError: if its header does not name one.
    """
    try:
        return str(json.loads(storage.read_log(file)[0].removeprefix("#"))["env_id"])
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"{file} is not a monitor file as SB3 writes it: its first line must name the env_id") from error


def read_episodes(folder: Path, recipe: EnvRecipe | None = None) -> pd.DataFrame:
    """Read the training episodes of a run.

    :param folder: the run's folder.
    :param recipe: the run's env, if it is known. Without it, an Atari game is assumed to be wrapped as by ``make_env``.
    :return: one row for each episode, in order. ``score`` is its raw score, and ``step`` is the number of steps that all envs
        together had taken when it ended.
    :raises ValueError: if a log is damaged.
    """
    files = monitor_files(folder)
    parts = [_no_scores()]
    for file in files:
        lines = monitor_lines(file)
        if len(lines) <= HEADER_LINES:
            continue
        env_id = monitored_env(file)
        try:
            table = _parse_episodes(lines)
            if "step" not in table:
                # SB3 writes one file for each env, and all envs step together.
                table["step"] = len(files) * _agent_steps(table["l"], env_id, recipe).cumsum()
            parts.append(pd.DataFrame({"step": table["step"].astype(int), "score": table["r"]}))
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{file} is not a monitor file as SB3 writes it ({type(error).__name__}: {error})") from error
    episodes = pd.concat(parts).sort_values("step", kind="stable", ignore_index=True)
    episodes["step"] += _first_step(folder)
    return episodes


def _no_scores() -> pd.DataFrame:
    return pd.DataFrame({"step": np.zeros(0, int), "score": np.zeros(0)})


def _parse_episodes(lines: list[str]) -> pd.DataFrame:
    """Return a monitor file's column ``r``, and ``l`` and ``step`` if it has them, as floats."""
    table = pd.read_csv(io.StringIO("".join(lines[1:])))
    table = table.rename(columns=lambda name: name.strip().lower())
    if "r" not in table:
        raise ValueError(f"its second line must be r,l,t with commas, and is {lines[1].strip()[:60]!r}")
    table = table.filter(["r", "l", "step"]).astype(float)
    if not np.isfinite(table["r"]).all():
        raise ValueError("a score is missing, or is not finite")
    return table


def wall_time(folder: Path) -> float:
    """Return the seconds from the start of the run in ``folder`` to the end of its last episode, or 0 if no log says."""
    times = [0.0]
    for file in monitor_files(folder):
        lines = monitor_lines(file)
        with suppress(LookupError, ValueError):  # the file has no episode yet, or no column `t`
            last_episode = lines[HEADER_LINES:][-1]
            columns, values = csv.reader([lines[1].lower(), last_episode])
            time_index = [column.strip() for column in columns].index("t")
            times.append(float(values[time_index]))
    return max(times)


def read_tests(folder: Path) -> pd.DataFrame:
    """Read the periodic tests of a run, which SB3's ``EvalCallback`` has logged.

    :param folder: the run's folder.
    :return: one row for each test, with its ``step`` and the mean ``score`` of its episodes.
    :raises ValueError: if the file is damaged.
    """
    file = next((folder / name for name in TESTS if (folder / name).exists()), None)
    if file is None:
        return _no_scores()
    try:
        with file.open("rb") as stream, np.load(stream) as tests:
            return pd.DataFrame({"step": tests["timesteps"].astype(int), "score": tests["results"].mean(axis=1)})
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{file} is damaged ({type(error).__name__}: {error})") from error


def read_health(folder: Path) -> list[HealthRow]:
    """Read a run's ``health.jsonl``.

    :param folder: the run's folder.
    :return: the rows. There are none if the file is missing.
    :raises ValueError: if a row is damaged.
    """
    file = folder / health.FILE_NAME
    rows = storage.read_json_lines(file)
    for number, row in enumerate(rows, start=1):
        if not _is_health_row(row):
            raise ValueError(f"{file} is damaged: row {number} lacks its step or its faults, or its latents are not numbers")
    return cast(list[HealthRow], rows)


def _is_health_row(row: dict[str, Any]) -> bool:
    if "started_at" in row:
        return isinstance(row["started_at"], int)
    faults = row.get("faults")
    if not (isinstance(row.get("step"), int) and isinstance(faults, list) and all(isinstance(each, str) for each in faults)):
        return False
    if "latents" not in row:
        return True
    try:
        latents = np.array(row["latents"])
    except ValueError:  # the lists differ in length
        return False
    return latents.ndim == 2 and len(latents) == 3 and np.issubdtype(latents.dtype, np.number)


def _first_step(folder: Path) -> int:
    """Return the step from which RL Zoo's ``-i`` continued the run in ``folder``. It is 0 for any other run."""
    return next((row.get("started_at", 0) for row in read_health(folder)), 0)


_hidden_steps = cache(hidden_steps)


def _agent_steps(lengths: pd.Series, env_id: str, recipe: EnvRecipe | None) -> pd.Series:
    """Convert the episode lengths that SB3's ``Monitor`` has logged to agent steps. On Atari it counts frames."""
    if not is_atari(env_id):
        return lengths
    steps = np.ceil(lengths / FRAMES_PER_STEP)

    # Under AtariProtocol, a game begins with steps that the wrappers take and the agent never sees.
    if recipe is None:
        return steps - _hidden_steps(env_id)
    if all(wrapper.name != ATARI_PROTOCOL for wrapper in recipe.wrappers):
        return steps
    # With all 18 actions every game has FIRE, and so has the two steps of FireResetEnv.
    return steps - max(_hidden_steps(env_id), 2 if recipe.rules.get("full_action_space") else 0)
