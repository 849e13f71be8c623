"""The options that several commands share, and the functions that parse their text."""

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from sb3_quantum import checks
from sb3_quantum.runs.options import RunOptions

if TYPE_CHECKING:
    from sb3_quantum.config.run_config import RunConfig

MAX_SEEDS = 10_000

Setting = Annotated[str, Argument(help="A shipped name (see `sb3-quantum settings`), or a YAML file.")]
Steps = Annotated[str | None, Option(metavar="N", help="Agent steps in all, such as 400000 or 2.5e6. Default: as set.")]
Sets = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change one key, such as policy_kwargs.n_qubits=8. Repeatable."),
]
Algo = Annotated[str | None, Option(help="Zoo's name, such as ppo, for a file that does not settle its algorithm.")]
GymPackages = Annotated[
    list[str] | None, Option(metavar="MODULE", help="Import a module that registers the env. Repeatable, or with commas.")
]
CheckpointEvery = Annotated[str, Option(metavar="N", help="Steps between checkpoints.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Threads = Annotated[int | None, Option(min=1, max=1024, help="Torch's threads for a run. Default: as when it began.")]
EvalEvery = Annotated[str | None, Option(metavar="N", help="Play 5 test episodes every so many steps.")]
Tensorboard = Annotated[bool, Option("--tensorboard", help="Also log to the run's folder, under tensorboard.")]
Seeds = Annotated[str | None, Option(help="A count (5 is 0 to 4), a range (3-5) or a list (1,7).")]
Jobs = Annotated[int | None, Option(min=1, max=10_000, help="Runs at once. Default: what cores, memory and GPUs allow.")]
Slurm = Annotated[bool, Option("--slurm", help="Submit a job array, which is requeued at its time limit.")]
Minutes = Annotated[int | None, Option(help="With --slurm: the time limit. Default: 240.")]
Cpus = Annotated[int | None, Option(help="With --slurm: cores for each run. Default: 2.")]
Sbatch = Annotated[
    list[str] | None, Option(metavar="KEY[=VALUE]", help="With --slurm: such as gres=gpu:1 or exclusive. Repeatable.")
]
Folders = Annotated[list[Path], Argument(metavar="DIR...", help="Folders with runs at any depth: ours, or RL Zoo's.")]


def allow_local_modules() -> None:
    """Let imports find the user's own modules in the current folder, as ``python -m rl_zoo3.train`` does.

    Call it only if the user has named code to run. The folder may be a download, and a library that tries an optional import
    would run a file of that name.
    """
    if "" not in sys.path:
        sys.path.append("")


def parse_count(name: str, text: str | None) -> int | None:
    """Read the option ``name`` as a positive integer, such as ``2.5e6``. It is ``None`` if it was not given."""
    return None if text is None else checks.integer(name, text)


def parse_run_options(
    checkpoint_every: str, device: str, threads: int | None, eval_every: str | None, tensorboard: bool
) -> RunOptions:
    """Gather the options of every command that trains."""
    return RunOptions(
        checkpoint_every=checks.integer("--checkpoint-every", checkpoint_every),
        device=device,
        threads=threads,
        eval_every=parse_count("--eval-every", eval_every),
        tensorboard=tensorboard,
    )


def parse_packages(values: list[str] | None) -> list[str]:
    """Return the modules that the ``--gym-packages`` options name, with commas or spaces between them."""
    return [name for value in values or [] for name in value.replace(",", " ").split()]


def trusted_packages(gym_packages: list[str] | None, trust_pickle: bool) -> list[str]:
    """Parse ``--gym-packages`` for a command that opens agents, and allow local modules only if the user trusts some code.

    :param gym_packages: the values of ``--gym-packages``.
    :param trust_pickle: whether ``--trust-pickle`` was given. A pickle may import the user's modules too.
    :return: the modules to import.
    """
    packages = parse_packages(gym_packages)
    if packages or trust_pickle:
        allow_local_modules()
    return packages


def parse_setting(
    setting: str,
    env: str,
    sets: list[str] | None,
    *,
    algo: str | None,
    steps: str | None,
    gym_packages: list[str] | None,
    seed: int = 0,
) -> "RunConfig":
    """Load the experiment that a command's setting, ``--env``, ``--set`` and other options describe."""
    from sb3_quantum.config.files import load_setting
    from sb3_quantum.config.yaml_files import parse_assignments

    return load_setting(
        setting,
        env,
        parse_assignments(sets or []),
        algo=algo,
        seed=seed,
        steps=parse_count("--steps", steps),
        gym_packages=parse_packages(gym_packages),
    )


def parse_seeds(text: str) -> list[int]:
    """Read ``--seeds``.

    :param text: a count (``5`` is the seeds 0 to 4), a range (``3-5``), or a list of seeds and ranges (``1,7``).
    :return: the seeds.
    :raises ValueError: if the text is malformed, or names more than ``MAX_SEEDS`` seeds.
    """
    text = text.replace(" ", "")
    if not re.fullmatch(r"\d+(-\d+)?(,\d+(-\d+)?)*,?", text):
        raise ValueError(f"--seeds must be a count (5), a range (3-5) or a list (1,7), not {text!r}")
    if text.isdigit() and int(text) > 0:  # a count; 0 alone is the seed 0
        text = f"0-{int(text) - 1}"
    seeds: list[int] = []
    for span in text.strip(",").split(","):
        first = int(span.split("-")[0])
        last = int(span.split("-")[-1])
        if last < first:
            raise ValueError(f"The range {span} in --seeds runs backwards")
        if len(seeds) + last - first >= MAX_SEEDS:
            raise ValueError(f"--seeds can name at most {MAX_SEEDS:,} seeds")
        seeds += range(first, last + 1)
    return seeds


def parse_grid(assignments: list[str]) -> dict[str, list[Any]]:
    """Read each ``KEY=A,B`` of ``--grid`` as the list of values to try for that key."""
    from sb3_quantum.config.yaml_files import parse_assignments

    as_yaml_lists = [re.sub("=(.+)", r"=[\1]", assignment, count=1) for assignment in assignments]  # KEY=[A,B]
    return parse_assignments(as_yaml_lists)
