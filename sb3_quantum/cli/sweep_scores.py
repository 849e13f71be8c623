"""What ``evaluate`` does with the folder of a whole sweep."""

import sys
from collections.abc import Sequence
from pathlib import Path

from sb3_quantum.cli.display import print_table, progress_bar
from sb3_quantum.cli.options import trusted_packages
from sb3_quantum.plain import Options

# The files that mark a folder as one agent: an export, our run, a Hub repo, and RL Zoo's run.
AGENT_FILES = ("agent.json", "run.json", "config.yml", "*monitor.csv*")
# The files that show that there are runs below a folder.
RUN_FILES = ("*/**/run.json", "*/**/*monitor.csv*")


def is_sweep(source: str) -> bool:
    """Whether ``source`` is a folder that has runs below it, and is not an agent itself."""
    folder = Path(source)

    def has(patterns: tuple[str, ...]) -> bool:
        return any(any(folder.glob(pattern)) for pattern in patterns)

    return folder.is_dir() and not has(AGENT_FILES) and has(RUN_FILES)


def evaluate(
    folder: str,
    episodes: int,
    *,
    protocols: list[str],
    conditions: Sequence[Options],
    epsilon: float | None,
    seed: int,
    out: Path | None,
    revision: str | None,
    trust_pickle: bool,
    gym_packages: list[str] | None,
) -> None:
    """Score every run of a sweep, and print each setting's score over its seeds.

    :param conditions: the arguments of ``set_backend`` for each way to run the circuit. The other arguments are the command's.
    :raises ValueError: if a model did not load. The other runs are scored and printed first.
    """
    from sb3_quantum.report import summaries
    from sb3_quantum.report.names import Names
    from sb3_quantum.report.sweeps import evaluate_sweep

    if revision is not None:
        raise ValueError(f"revision would be ignored: {folder} is on this machine, not on the Hub")
    packages = trusted_packages(gym_packages, trust_pickle)
    with progress_bar("runs") as show:
        result = evaluate_sweep(
            folder,
            episodes,
            protocols=protocols,
            conditions=conditions,
            epsilon=epsilon,
            seed=seed,
            out=out,
            trust_pickle=trust_pickle,
            gym_packages=packages,
            progress=show,
        )
    if len(result.table):
        table = summaries.evaluated_settings(result.table, Names(result.runs))
        print_table(table.headers, table.rows)
        print(*table.notes, table.footnote, sep="\n")
    for run in result.without_model:
        print(f"Not scored, as it has no model yet: {run.path}", file=sys.stderr)
    if result.errors:
        raise ValueError(f"{len(result.errors)} of the {len(result.runs)} runs did not load. The first: {result.errors[0]}")
