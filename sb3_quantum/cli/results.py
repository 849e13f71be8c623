"""The commands that read runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sb3_quantum.cli.display import print_table, progress_bar
from sb3_quantum.cli.options import Folders, GymPackages, trusted_packages


def status(folders: Folders) -> None:
    """Show how far each run has come, and what went wrong."""
    from sb3_quantum.runs.results import find_runs

    runs = find_runs(folders)
    if not runs:
        raise ValueError(f"There are no runs in {', '.join(map(str, folders))}")
    rows = []
    for run in runs:
        score = f"{run.episodes['score'].tail(10).mean():.1f}" if len(run.episodes) else None
        state = run.state if run.copy_of is None else f"{run.state}, a copy of {run.copy_of}"
        rows.append((run.env, run.label, run.seed, state, f"{run.step}/{run.steps}", score, "; ".join(run.faults)))
    print_table(["env", "setting", "seed", "state", "steps", "last 10", "faults"], rows)


def report(
    sources: Annotated[
        list[str],
        Argument(metavar="SOURCE...", help="Folders with runs at any depth, ours or RL Zoo's; or agents, as for `evaluate`."),
    ],
    out: Annotated[Path, Option(help="Where to write index.html, the figures and the tables.")] = Path("report"),
    agents: Annotated[bool, Option(help="Analyse the circuit and the Q-values of one agent of each setting.")] = True,
    only: Annotated[
        list[str] | None, Option(metavar="SETTING", help="Show only this setting; * is any text. Repeatable, in order.")
    ] = None,
    env: Annotated[list[str] | None, Option(metavar="ID", help="Show only this env; * is any text. Repeatable.")] = None,
    label: Annotated[
        list[str] | None, Option(metavar="NAME=TEXT", help="Your own words for a setting, env, key or agent. Repeatable.")
    ] = None,
    width: Annotated[str, Option(help="Of the figures: column (3.25 inches), page (6.75), or a number of inches.")] = "page",
    statistic: Annotated[str, Option(help="What figures show of the seeds: mean, or iqm (the interquartile mean).")] = "mean",
    baseline: Annotated[
        str | None, Option(metavar="SETTING", help="Compare every setting with this one. Default: every pair.")
    ] = None,
    threshold: Annotated[
        list[str] | None,
        Option(metavar="[ENV=]SCORE", help="Count the steps to this score. Default: a human's, or the env's own threshold."),
    ] = None,
    backend: Annotated[
        list[str] | None, Option(help="Also count each circuit's gates on this fake backend, such as fake_manila. Repeatable.")
    ] = None,
    trust_pickle: Annotated[bool, Option("--trust-pickle", help="Open SB3 zips as SB3 does. They can run any code.")] = False,
    gym_packages: GymPackages = None,
) -> None:
    """Make one HTML page of statistics and figures, with PNG, PDF, CSV and LaTeX files for a paper."""
    thresholds = _parse_thresholds(threshold or [])

    from sb3_quantum.report.write import write_report

    packages = trusted_packages(gym_packages, trust_pickle)
    with progress_bar("agents") as show:
        page = write_report(
            sources,
            out,
            agents=agents,
            only=only or (),
            envs=env or (),
            labels=label or (),
            width=width,
            statistic=statistic,
            baseline=baseline,
            thresholds=thresholds,
            backends=backend or (),
            trust_pickle=trust_pickle,
            gym_packages=packages,
            progress=show,
        )
    print(f"Wrote {page}")


def _parse_thresholds(texts: list[str]) -> float | dict[str, float]:
    """Read one ``SCORE``, or ``ENV=SCORE`` for each env."""
    scores = {}  # by env; a score for all envs has the key ""
    for text in texts:
        env, _, score = (part.strip() for part in text.rpartition("="))
        if env in scores or (not env and len(texts) > 1):
            raise ValueError("Give --threshold once, or as ENV=SCORE once for each env")
        try:
            scores[env] = float(score)
        except ValueError:
            raise ValueError(f"--threshold must be SCORE or ENV=SCORE with a number, not {text!r}") from None
    return scores.get("", scores)


COMMANDS = (status, report)
