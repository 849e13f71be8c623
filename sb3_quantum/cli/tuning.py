"""The commands that search for a setting's best values."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from sb3_quantum.cli.display import print_table
from sb3_quantum.cli.launcher import Launcher, exit_after
from sb3_quantum.cli.options import (
    Algo,
    CheckpointEvery,
    Cpus,
    Device,
    EvalEvery,
    GymPackages,
    Minutes,
    Sbatch,
    Sets,
    Setting,
    Slurm,
    Steps,
    Tensorboard,
    Threads,
    allow_local_modules,
    parse_run_options,
    parse_seeds,
    parse_setting,
)
from sb3_quantum.runs.options import CHECKPOINT_EVERY
from sb3_quantum.runs.slurm import queued
from sb3_quantum.runs.task import Task

if TYPE_CHECKING:
    from sb3_quantum.tuning.study import Study

SLURM_WORKERS = 4


def tune(
    setting: Setting,
    env: Annotated[str, Option(help="The env's id, such as CartPole-v1.")],
    out: Annotated[Path, Option(help="The study's folder; a run goes to OUT/ENV/SETTING/seedN.")],
    space: Annotated[
        list[str],
        Option(
            metavar="KEY=VALUES",
            help="A key to tune: float:0.9:0.999, log:1e-4:1e-1, log:lin_1e-4:lin_1e-1, int:2:8, or choices A,B. Repeatable.",
        ),
    ],
    trials: Annotated[int, Option(help="Trials in all. The first is the setting as it is.")] = 30,
    seeds: Annotated[str, Option(help="Each trial's: a count (3 is 0 to 2), a range (3-5) or a list (1,7).")] = "3",
    score: Annotated[str, Option(help="final: the score at a run's end. average: the mean over its curve.")] = "final",
    prune: Annotated[bool, Option(help="Stop a trial that falls behind the median of the complete ones.")] = True,
    steps: Steps = None,
    sets: Sets = None,
    algo: Algo = None,
    gym_packages: GymPackages = None,
    checkpoint_every: CheckpointEvery = str(CHECKPOINT_EVERY),
    device: Device = "auto",
    threads: Threads = None,
    eval_every: EvalEvery = None,
    tensorboard: Tensorboard = False,
    jobs: Annotated[
        int | None,
        Option(min=1, max=1_000, help=f"Trials at once. Default: what this machine allows, or {SLURM_WORKERS} on Slurm."),
    ] = None,
    slurm: Slurm = False,
    minutes: Minutes = None,
    cpus: Cpus = None,
    sbatch: Sbatch = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the space, show the trials so far, and start none.")] = False,
) -> None:
    """Search for a setting's best values, and write them as a file. The same command resumes; more --trials extend."""
    options = parse_run_options(checkpoint_every, device, threads, eval_every, tensorboard)
    launcher = Launcher.read(options, jobs, slurm, minutes, cpus, sbatch or [])
    chosen_seeds = parse_seeds(seeds)

    from sb3_quantum.config.files import setting_path
    from sb3_quantum.runs.launch import capacity
    from sb3_quantum.tuning.plan import RECORD, Plan
    from sb3_quantum.tuning.space import read_space
    from sb3_quantum.tuning.study import Study

    allow_local_modules()
    base = parse_setting(setting, env, sets, algo=algo, steps=steps, gym_packages=gym_packages)
    plan = Plan(setting_path(setting), base, read_space(space), chosen_seeds, trials, score.lower(), prune)
    plan.require_same_study(out)
    memory = plan.check_samples(out)
    print(f"{plan.n_trials} trials, each of up to {len(plan.seeds)} runs of {base.steps:,} steps", flush=True)
    if dry_run:
        if (out / RECORD).exists():
            _print_trials(Study(out))
        return

    launcher.require_ready()
    plan.record(out)
    study = Study(out)
    if jobs is None:
        jobs = SLURM_WORKERS if slurm else capacity(memory, options)
    workers = _missing_workers(study, min(jobs, study.n_left()), memory)
    failed = launcher.launch(workers, out, "trials", progress=lambda _: (study.n_ended(), plan.n_trials))
    study.write_best()
    _print_trials(study)
    if not (failed or study.n_left() or study.best()):
        typer.echo("No trial was completed.", err=True)
        raise typer.Exit(1)
    exit_after(failed)


def _missing_workers(study: "Study", n_wanted: int, memory: int) -> list[Task]:
    """Return the workers to launch. Those in Slurm's queue count towards ``n_wanted``, and keep their folders."""
    in_queue = queued(study.worker_folders())
    candidates = [study.worker(index, memory) for index in range(n_wanted)]
    free = [worker for worker in candidates if worker.folder not in in_queue]
    return free[: max(n_wanted - len(in_queue), 0)]


def _print_trials(study: "Study") -> None:
    plan = study.plan
    rows = []
    for trial in study.trials():
        values = plan.values(trial.params)
        score = None if trial.value is None else f"{trial.value:.5g}"
        by_seed = ", ".join(f"{each:.5g}" for each in trial.user_attrs.get("scores", ()))
        shown = [str(values[key]) if values else "as set" for key in plan.space]
        rows.append((trial.number, study.state(trial), score, by_seed, *shown, trial.user_attrs.get("error")))
    if rows:
        print_table(["trial", "state", f"{plan.score} score", "by seed", *plan.space, "error"], rows)
    if study.n_left():
        print(f"{study.n_left()} trials have not ended. The same command with --dry-run shows how far they are.")
    if best := study.best():
        print(f"The best is trial {best.number}, in {study.best_file}.")
        print("Its score was picked as the highest, so it is optimistic. Report that of a sweep of this file on other seeds.")


def tune_worker(
    study: Annotated[Path, Argument(help="The study's folder.")],
    checkpoint_every: CheckpointEvery = str(CHECKPOINT_EVERY),
    device: Device = "auto",
    threads: Threads = None,
    eval_every: EvalEvery = None,
    tensorboard: Tensorboard = False,
) -> None:
    """Train a study's trials in this process, beside any other workers. This is the command that `tune` starts."""
    from sb3_quantum.tuning.worker import work

    allow_local_modules()
    work(study, parse_run_options(checkpoint_every, device, threads, eval_every, tensorboard))


COMMANDS = (tune, tune_worker)
