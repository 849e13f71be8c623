"""The commands that make runs and read them."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from sb3_quantum import checks
from sb3_quantum.cli.display import print_table, progress_bar
from sb3_quantum.runs import launch
from sb3_quantum.runs import train as training
from sb3_quantum.runs.folder import LOG, RunFolder
from sb3_quantum.runs.results import find_runs
from sb3_quantum.runs.sweep import plan_jobs, write_manifest
from sb3_quantum.settings.files import parse_assignments, setting_path, shipped_settings

Steps = Annotated[str | None, Option(metavar="N", help="Agent steps in all, such as 400000 or 2.5e6. Default: the setting's.")]
Sets = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change one key, such as policy_kwargs.n_qubits=8. Repeatable."),
]
CheckpointEvery = Annotated[str, Option(metavar="N", help="Steps between checkpoints.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Threads = Annotated[int | None, Option(min=1, help="Torch's threads. Default: as when the run began.")]
EvalEvery = Annotated[int | None, Option(min=1, help="Play 5 test episodes every so many steps.")]
Tensorboard = Annotated[bool, Option("--tensorboard", help="Also log to the run's folder, under tensorboard.")]
Folders = Annotated[list[Path], Argument(metavar="DIR...", help="Folders with runs at any depth: ours, or RL Zoo's.")]


def train(
    setting: Annotated[str, Argument(help="A shipped name (see `sb3-quantum settings`) or a YAML file.")],
    env: Annotated[str, Option(help="The env's id, such as PongNoFrameskip-v4.")],
    out: Annotated[Path, Option(help="The run's folder.")],
    seed: Annotated[int, Option(help="The seed of everything random.")] = 0,
    steps: Steps = None,
    sets: Sets = None,
    checkpoint_every: CheckpointEvery = str(training.CHECKPOINT_EVERY),
    device: Device = "auto",
    threads: Threads = None,
    eval_every: EvalEvery = None,
    tensorboard: Tensorboard = False,
) -> None:
    """Train one run. The same command again resumes it; a larger --steps extends it."""
    start = partial(training.train, setting, env, out, seed=seed, overrides=parse_assignments(sets or []))
    _follow(start, steps, checkpoint_every, device=device, threads=threads, eval_every=eval_every, tensorboard=tensorboard)


def resume(
    run: Annotated[Path, Argument(help="The run's folder.")],
    steps: Annotated[str | None, Option(metavar="N", help="Agent steps in all. Default: as the run was planned.")] = None,
    checkpoint_every: CheckpointEvery = str(training.CHECKPOINT_EVERY),
    device: Device = "auto",
    threads: Threads = None,
    eval_every: EvalEvery = None,
    tensorboard: Tensorboard = False,
) -> None:
    """Go on with a run as it began, even if its setting has since changed."""
    start = partial(training.resume, run)
    _follow(start, steps, checkpoint_every, device=device, threads=threads, eval_every=eval_every, tensorboard=tensorboard)


def _follow(start: Callable[..., RunFolder], steps: str | None, checkpoint_every: str, **options: Any) -> None:
    with progress_bar("steps") as show:
        folder = start(
            steps=None if steps is None else checks.whole("--steps", steps),
            checkpoint_every=checks.whole("--checkpoint-every", checkpoint_every),
            progress=lambda step, total, score: show(step, total, "" if score is None else f"recent score {score:.1f}"),
            **options,
        )
    status([folder.path])


def sweep(
    out: Annotated[Path, Option(help="The sweep's folder; a run goes to OUT/ENV/SETTING/seedN.")],
    settings: Annotated[list[str] | None, Argument(metavar="SETTING...", help="Shipped names or YAML files.")] = None,
    env: Annotated[list[str] | None, Option(help="An env's id. Repeatable.")] = None,
    seeds: Annotated[str | None, Option(help="A count (5 is 0 to 4), a range (3-5) or a list (1,7).")] = None,
    grid: Annotated[list[str] | None, Option(metavar="KEY=A,B", help="Try each value of a key. Repeatable.")] = None,
    preset: Annotated[str | None, Option(help="thesis: all its runs. controls: a setting beside its three controls.")] = None,
    steps: Steps = None,
    sets: Sets = None,
    checkpoint_every: CheckpointEvery = str(training.CHECKPOINT_EVERY),
    device: Device = "auto",
    jobs: Annotated[int | None, Option(min=1, help="Runs at once. Default: what cores, memory and GPUs allow.")] = None,
    slurm: Annotated[bool, Option("--slurm", help="Submit a job array, which is requeued at its time limit.")] = False,
    minutes: Annotated[int | None, Option(help="With --slurm: the time limit. Default: 240.")] = None,
    cpus: Annotated[int | None, Option(help="With --slurm: cores for each run. Default: 2.")] = None,
    sbatch: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="With --slurm: such as gres=gpu:1. Repeatable.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the runs and start none.")] = False,
) -> None:
    """Train every combination of settings, envs, seeds and grid values. Finished runs are skipped."""
    if not slurm and (minutes or cpus or sbatch):
        raise ValueError("--minutes, --cpus and --sbatch would be ignored without --slurm")
    planned = plan_jobs(
        settings or [],
        env or [],
        None if seeds is None else _parse_seeds(seeds),
        steps=None if steps is None else checks.whole("--steps", steps),
        overrides=parse_assignments(sets or []),
        grid=_parse_grid(grid or []),
        preset=preset,
    )
    queued = launch.queued_in_slurm([job.folder(out) for job in planned])
    todo = [job for job in planned if training.needs_training(job.folder(out), job.record())]
    todo = [job for job in todo if job.folder(out).path not in queued and job.folder(out).state() != "running"]
    print(f"{len(planned)} runs: {len(todo)} to train, {len(planned) - len(todo)} finished, running or queued", flush=True)
    if dry_run:
        print_table(["folder", "steps"], [(job.folder(out).path, job.record()["steps"]) for job in todo])
        return
    write_manifest(out, planned)
    options, failed = [f"--checkpoint-every={checks.whole('--checkpoint-every', checkpoint_every)}"], []
    if todo and slurm:
        extra = {key: value for key, _, value in (item.partition("=") for item in sbatch or [])}
        submitted = launch.submit_to_slurm(
            todo, out, [*options, f"--device={device}"], minutes=minutes or 240, cpus=cpus or 2, sbatch=extra, workers=jobs
        )
        print(f"Submitted Slurm job {submitted[0].job_id.partition('_')[0]}. Follow it with `sb3-quantum status`.")
        return
    if todo:
        with progress_bar("runs") as show:
            failed = launch.run_locally(
                todo, out, options, workers=jobs, device=device, on_poll=lambda n: show(n, len(todo), "")
            )
    status([out])
    for folder in failed:
        typer.echo(f"Failed: see {folder.path / LOG}", err=True)
    raise typer.Exit(1 if failed else 0)


def _parse_seeds(text: str) -> list[int]:
    text = text.replace(" ", "")
    if not re.fullmatch(r"\d+(-\d+)?(,\d+(-\d+)?)*,?", text):
        raise ValueError(f"--seeds must be a count (5), a range (3-5) or a list (1,7), not {text!r}")
    spans = [f"0-{int(text) - 1}"] if text.isdigit() and int(text) else text.strip(",").split(",")
    seeds = [seed for span in spans for seed in range(int(span.split("-")[0]), int(span.split("-")[-1]) + 1)]
    if not seeds:
        raise ValueError(f"--seeds {text} holds no seed")
    return seeds


def _parse_grid(assignments: list[str]) -> dict[str, list[Any]]:
    grid = parse_assignments(re.sub("=(.+)", r"=[\1]", item, count=1) for item in assignments)
    if len(grid) < len(assignments):
        raise ValueError("A key has two grids. Give its values once, as KEY=A,B")
    return grid


def status(folders: Folders) -> None:
    """Show how far each run has come, and what went wrong."""
    runs = find_runs(folders)
    if not runs:
        raise ValueError(f"There are no runs in {', '.join(map(str, folders))}")
    rows = []
    for run in runs:
        score = f"{run.episodes['score'].tail(10).mean():.1f}" if len(run.episodes) else None
        rows.append((run.env, run.label, run.seed, run.state, f"{run.step}/{run.steps}", score, "; ".join(run.faults)))
    print_table(["env", "setting", "seed", "state", "steps", "last 10", "faults"], rows)


def report(
    folders: Folders,
    out: Annotated[Path, Option(help="Where to write index.html, the figures and the tables.")] = Path("report"),
    agents: Annotated[bool, typer.Option(help="Play one agent of each setting, for the analyses of its Q-values.")] = True,
) -> None:
    """Make one HTML page, with PNG, PDF and CSV files, of the thesis's analyses."""
    from sb3_quantum.report.page import write_report  # Matplotlib is slow to import

    with progress_bar("parts") as show:
        page = write_report(folders, out, agents=agents, progress=show)
    print(f"Wrote {page}")


def settings(name: Annotated[str | None, Argument(help="Print this setting's path, as for RL Zoo's -conf.")] = None) -> None:
    """List the shipped settings."""
    if name is not None:
        print(setting_path(name))
        return
    rows = [(stem, path.read_text().partition("\n")[0].lstrip("# ")) for stem, path in shipped_settings().items()]
    print_table(["setting", "what it is"], rows)


COMMANDS = (train, resume, sweep, status, report, settings)
