"""``write_report``: from folders and agents to the page."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import matplotlib.style

from sb3_quantum import checks
from sb3_quantum.config.files import import_packages
from sb3_quantum.hub.load import load_to_play
from sb3_quantum.quantum.backends.runner import named_backend
from sb3_quantum.report import agent_sections, run_sections
from sb3_quantum.report.agent_sections import Agent
from sb3_quantum.report.comparisons import CONTROL_CHANGES
from sb3_quantum.report.curves import STATISTICS
from sb3_quantum.report.figures import fonts
from sb3_quantum.report.figures.style import RC_PARAMS, FigureStyle, width_in_inches
from sb3_quantum.report.grids import Grid, grid_tables
from sb3_quantum.report.names import Names, by_env, matching_envs, reading_order, select_runs, short_key
from sb3_quantum.report.page import Page
from sb3_quantum.report.stored_evaluations import StoredEvaluation, exported_evaluations, read_evaluations
from sb3_quantum.runs.results import Run, find_runs
from sb3_quantum.stored.sources import DESCRIPTION, locate


def write_report(
    folders: Iterable[str | Path],
    out: str | Path = "report",
    *,
    agents: bool = True,
    only: Sequence[str] = (),
    envs: Sequence[str] = (),
    labels: Mapping[str, str] | Sequence[str] = (),
    width: str | float = "page",
    statistic: str = "mean",
    baseline: str | None = None,
    thresholds: float | Mapping[str, float] | None = None,
    backends: Sequence[str] = (),
    trust_pickle: bool = False,
    gym_packages: Sequence[str] = (),
    progress: Callable[[int, int, str], None] | None = None,
) -> Path:
    """Write one HTML page, with its figures as PNG and PDF and its tables as CSV and LaTeX.

    :param folders: folders with runs, evaluations or exported agents at any depth. Each entry can also be an agent, as for
        ``load_agent``.
    :param out: a folder, or the page's own name if that ends in ``.html``.
    :param agents: also analyse each setting's lowest seed and each exported agent that is found. An agent that ``folders``
        names is analysed in any case.
    :param only: the settings to show, in this order. ``*`` stands for any text.
    :param envs: the envs to show. ``*`` stands for any text.
    :param labels: your own words for settings, envs, keys and agents: a mapping, or ``NAME=TEXT`` for each.
    :param width: the figures' width: ``"column"`` (3.25 inches), ``"page"`` (6.75 inches) or a number of inches.
    :param statistic: what the figures show of the seeds: ``"mean"``, or ``"iqm"`` for the interquartile mean.
    :param baseline: the setting that all others are compared with. By default every pair is compared.
    :param thresholds: the score to count the steps to, by env, or as a number if there is one env.
    :param backends: fake backends, such as ``fake_manila``, to count each circuit's gates on.
    :param trust_pickle: open SB3 zips as SB3 does. That can run any code.
    :param gym_packages: modules to import, which register the agents' envs.
    :param progress: called before each agent with the number done, their total and its name.
    :return: the page's path.
    :raises ValueError: if there is nothing to report on, a file is damaged, or an option fits nothing.
    :raises ConnectionError: if the Hub does not serve an agent.
    """
    # Check the options that need no runs first, so that a mistake shows at once.
    inches = width_in_inches(width)
    statistic = checks.choice("statistic", statistic, STATISTICS)
    page = Page(Path(out) if Path(out).suffix.lower() in (".html", ".htm") else Path(out) / "index.html")
    if page.file.parent.is_file():
        raise ValueError(f"{page.file.parent} is a file. The report needs a folder, or a name that ends in .html.")
    fake_backends = [named_backend(name) for name in backends]
    import_packages(gym_packages)

    # Read the runs, the stored evaluations and the agents' paths.
    sources = [folders] if isinstance(folders, str | Path) else list(folders)
    roots = [Path(source) for source in sources if Path(source).is_dir()]
    agent_paths = _find_agents(sources, search=agents and not (only or envs), trust_pickle=trust_pickle)
    exported = [evaluation for name, path in agent_paths.items() for evaluation in exported_evaluations(name, path)]
    runs, stored = _select(find_runs(roots), [*read_evaluations(roots), *exported], only, envs)
    if not (runs or stored or agent_paths):
        raise ValueError(f"There are no runs, evaluations or agents in {', '.join(map(str, sources))}")

    # Check the options that name something in them.
    grids = grid_tables(runs)
    names = Names(runs, labels, _other_names(grids, stored, agent_paths))
    style = FigureStyle(names, inches, statistic)
    baseline = baseline and _baseline_label(runs, baseline)
    thresholds = _thresholds_by_env(runs, thresholds)

    text = names.all_text() + "".join(str(run.value_of(key)) for run in runs for key in run.overrides)
    if missing := fonts.missing_letters(text):
        page.add_note(f"No installed font has the letters {missing}, so the figures show their code points.")
    # Begin with the defaults: under a user's text.usetex, for example, names would be read as LaTeX.
    with matplotlib.style.context(["default", RC_PARAMS | {"font.family": fonts.families_for(text)}]):
        if runs:
            run_sections.add_scores(page, style, runs, thresholds)
            run_sections.add_improvements(page, style, runs, baseline)
            run_sections.add_curves(page, style, runs)
            run_sections.add_latents(page, style, runs)
        for grid in grids:
            run_sections.add_grid(page, style, grid)
        run_sections.add_evaluations(page, style, runs, stored)

        # The agents come last, as they are slow. The page can be read in the meantime.
        analysed = [Agent(name, names(name), name, is_named=name in map(str, sources)) for name in agent_paths]
        if agents:
            analysed += agent_sections.agents_of(page, style, runs)
        load = partial(load_to_play, trust_pickle=trust_pickle, gym_packages=gym_packages, device="cpu")
        agent_sections.add_agents(page, style, analysed, load, fake_backends, progress)
    page.write()
    return page.file


def _find_agents(sources: Sequence[str | Path], *, search: bool, trust_pickle: bool) -> dict[str, Path]:
    """The path of each agent among ``sources``, by its name. ``search`` adds the exported agents inside the folders."""
    names: dict[Path, str] = {}  # by path, so that an agent with two names comes once
    for source in sources:
        path = Path(source)
        if (path / DESCRIPTION).exists():
            names[path.resolve()] = str(source)
        elif path.is_dir():
            if search:
                for file in sorted(path.rglob(DESCRIPTION)):
                    names.setdefault(file.parent.resolve(), str(file.parent))
        elif not path.exists() and len(path.parts) > 1 and path.parent.is_dir():
            raise ValueError(f"{source} is not a folder")  # a typo such as runs/pnog is not a Hub id
        else:
            names[locate(source, trust_pickle=trust_pickle).resolve()] = str(source)
    return {name: path for path, name in names.items()}


def _select(
    runs: Sequence[Run], stored: Sequence[StoredEvaluation], only: Sequence[str], envs: Sequence[str]
) -> tuple[list[Run], list[StoredEvaluation]]:
    """The chosen runs, and the evaluations on the chosen envs, except those of runs that were not chosen."""
    all_envs = {*by_env(runs), *(evaluation.row["env"] for evaluation in stored)}
    chosen_envs = matching_envs(all_envs, envs)
    chosen_runs = select_runs(sorted((run for run in runs if run.env in chosen_envs), key=reading_order), only)
    left_out = {run.path.resolve() for run in runs} - {run.path.resolve() for run in chosen_runs}
    return chosen_runs, [each for each in stored if each.row["env"] in chosen_envs and each.agent_path not in left_out]


def _other_names(grids: Sequence[Grid], stored: Sequence[StoredEvaluation], agents: Iterable[str]) -> list[str]:
    """The names that can have a label, beside the runs' envs and settings."""
    keys = [name for grid in grids for key in grid.keys for name in (key, short_key(key))]
    series = [name for grid in grids for name in grid.table["series"]]
    controls = [f"{short_key(key)}={value}" for key, value in CONTROL_CHANGES.items()]
    evaluated = [name for row, _ in stored for name in (row["agent"], row["env"])]
    return [*keys, *series, *controls, *evaluated, *agents]


def _baseline_label(runs: Sequence[Run], pattern: str) -> str:
    """The full label of the one setting that fits ``pattern``."""
    labels = list(dict.fromkeys(run.label for run in select_runs(runs, [pattern])))
    if len(labels) > 1:
        raise ValueError(f"The baseline must be one setting, and {pattern!r} fits {len(labels)}: {', '.join(labels):.200}")
    return labels[0]


def _thresholds_by_env(runs: Sequence[Run], given: float | Mapping[str, float] | None) -> dict[str, float]:
    """Turn one number, or numbers by pattern, into a threshold for each env that is meant."""
    if given is None:
        return {}
    envs = by_env(runs)
    if not isinstance(given, Mapping):
        if len(envs) > 1:
            raise ValueError(f"There are several envs, so give each threshold as ENV=SCORE: {', '.join(envs)}")
        given = dict.fromkeys(envs, given)
    if not all(map(math.isfinite, given.values())):
        raise ValueError(f"A threshold must be a finite number, not {given}")
    return {env: score for pattern, score in given.items() for env in matching_envs(envs, [pattern])}
