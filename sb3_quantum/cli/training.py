"""The commands that make runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from sb3_quantum.cli.display import print_table, progress_bar
from sb3_quantum.cli.launcher import Launcher, exit_after
from sb3_quantum.cli.options import (
    Algo,
    CheckpointEvery,
    Cpus,
    Device,
    EvalEvery,
    GymPackages,
    Jobs,
    Minutes,
    Sbatch,
    Seeds,
    Sets,
    Setting,
    Slurm,
    Steps,
    Tensorboard,
    Threads,
    allow_local_modules,
    parse_count,
    parse_grid,
    parse_packages,
    parse_run_options,
    parse_seeds,
    parse_setting,
)
from sb3_quantum.cli.results import status
from sb3_quantum.runs.options import CHECKPOINT_EVERY
from sb3_quantum.runs.slurm import queued

if TYPE_CHECKING:
    from sb3_quantum.runs.supervisor import Progress


def train(
    setting: Setting,
    env: Annotated[str, Option(help="The env's id, such as PongNoFrameskip-v4.")],
    out: Annotated[Path, Option(help="The run's folder.")],
    seed: Annotated[int, Option(help="The seed of everything random.")] = 0,
    steps: Steps = None,
    sets: Sets = None,
    algo: Algo = None,
    gym_packages: GymPackages = None,
    checkpoint_every: CheckpointEvery = str(CHECKPOINT_EVERY),
    device: Device = "auto",
    threads: Threads = None,
    eval_every: EvalEvery = None,
    tensorboard: Tensorboard = False,
) -> None:
    """Train one run. The same command again resumes it; a larger --steps extends it."""
    from sb3_quantum.runs.train import train

    allow_local_modules()
    options = parse_run_options(checkpoint_every, device, threads, eval_every, tensorboard)
    config = parse_setting(setting, env, sets, algo=algo, steps=steps, gym_packages=gym_packages, seed=seed)
    with _training_progress() as progress:
        train(config, out, options, progress)
    status([out])


def resume(
    run: Annotated[Path, Argument(help="The run's folder.")],
    steps: Steps = None,
    gym_packages: GymPackages = None,
    checkpoint_every: CheckpointEvery = str(CHECKPOINT_EVERY),
    device: Device = "auto",
    threads: Threads = None,
    eval_every: EvalEvery = None,
    tensorboard: Tensorboard = False,
) -> None:
    """Go on with a run as it began, even if its setting has since changed."""
    from sb3_quantum.runs.train import resume

    allow_local_modules()
    options = parse_run_options(checkpoint_every, device, threads, eval_every, tensorboard)
    n_steps = parse_count("--steps", steps)
    with _training_progress() as progress:
        resume(run, options, progress, steps=n_steps, gym_packages=parse_packages(gym_packages))
    status([run])


@contextmanager
def _training_progress() -> "Iterator[Progress]":
    """Show a bar of a run's steps, with its recent score."""
    with progress_bar("steps") as show:
        yield lambda step, total, score: show(step, total, "" if score is None else f"recent score {score:.1f}")


def sweep(
    out: Annotated[Path, Option(help="The sweep's folder; a run goes to OUT/ENV/SETTING/seedN.")],
    settings: Annotated[list[str] | None, Argument(metavar="SETTING...", help="Shipped names or YAML files.")] = None,
    env: Annotated[list[str] | None, Option(help="An env's id. Repeatable.")] = None,
    seeds: Seeds = None,
    seed: Annotated[list[int] | None, Option(help="One seed, in the place of --seeds. Repeatable.")] = None,
    grid: Annotated[list[str] | None, Option(metavar="KEY=A,B", help="Try each value of a key. Repeatable.")] = None,
    preset: Annotated[str | None, Option(help="thesis: all its runs. controls: a setting beside its three controls.")] = None,
    steps: Steps = None,
    sets: Sets = None,
    algo: Algo = None,
    gym_packages: GymPackages = None,
    checkpoint_every: CheckpointEvery = str(CHECKPOINT_EVERY),
    device: Device = "auto",
    threads: Threads = None,
    eval_every: EvalEvery = None,
    tensorboard: Tensorboard = False,
    jobs: Jobs = None,
    slurm: Slurm = False,
    minutes: Minutes = None,
    cpus: Cpus = None,
    sbatch: Sbatch = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the runs and start none.")] = False,
) -> None:
    """Train every combination of settings, envs, seeds and grid values. Finished runs are skipped."""
    if seed and seeds is not None:
        raise ValueError("Give the seeds once: --seed, or --seeds")
    chosen_seeds = (seed or None) if seeds is None else parse_seeds(seeds)
    options = parse_run_options(checkpoint_every, device, threads, eval_every, tensorboard)
    launcher = Launcher.read(options, jobs, slurm, minutes, cpus, sbatch or [])

    from sb3_quantum.config.yaml_files import parse_assignments
    from sb3_quantum.runs.sweep import plan_jobs, require_buildable
    from sb3_quantum.runs.train import needs_training

    allow_local_modules()
    planned = plan_jobs(
        out,
        settings or [],
        env or [],
        chosen_seeds,
        overrides=parse_assignments(sets or []),
        grid=parse_grid(grid or []),
        preset=preset,
        algo=algo,
        steps=parse_count("--steps", steps),
        gym_packages=parse_packages(gym_packages),
    )

    # Leave out the runs that have finished, are in Slurm's queue, or are training now.
    todo = [job for job in planned if needs_training(job.folder, job.config)]
    in_queue = queued(job.folder.path for job in todo)
    todo = [job for job in todo if job.folder.path not in in_queue and job.folder.state() != "running"]
    require_buildable(todo)
    print(f"{len(planned)} runs: {len(todo)} to train, {len(planned) - len(todo)} finished, running or queued", flush=True)
    if dry_run:
        print_table(["folder", "steps"], [(job.folder.path, job.config.steps) for job in todo])
        return

    launcher.require_ready()
    for job in todo:
        job.record_as_planned()
    tasks = [job.task() for job in todo]
    failed = launcher.launch(tasks, out, "runs", progress=lambda n_ended: (n_ended, len(tasks)))
    if not (tasks and slurm):  # runs that were only just submitted have no status to show
        status([out])
    exit_after(failed)


def settings(name: Annotated[str | None, Argument(help="Print this setting's path, as for RL Zoo's -conf.")] = None) -> None:
    """List the shipped settings."""
    from sb3_quantum.config.files import setting_path, shipped_settings

    if name is not None:
        print(setting_path(name))
        return
    rows = []
    for setting, path in shipped_settings().items():
        first_line = path.read_text().partition("\n")[0]  # a comment that says what the setting is
        rows.append((setting, first_line.lstrip("# ")))
    print_table(["setting", "what it is"], rows)


COMMANDS = (train, resume, sweep, settings)
