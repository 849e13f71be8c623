"""The parts of the page that come from runs' logs and stored evaluations. They need no model."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import pandas as pd
from matplotlib.ticker import EngFormatter

from sb3_quantum import statistics
from sb3_quantum.report import comparisons, curves, evaluations, summaries, tables
from sb3_quantum.report.figures import agents as agent_figures
from sb3_quantum.report.figures import grids as grid_figures
from sb3_quantum.report.figures import scores as score_figures
from sb3_quantum.report.figures.scores import Bar
from sb3_quantum.report.figures.style import COLOURS, FigureStyle
from sb3_quantum.report.grids import Grid
from sb3_quantum.report.names import by_env, short_key
from sb3_quantum.report.page import Page
from sb3_quantum.report.stored_evaluations import StoredEvaluation
from sb3_quantum.report.text_table import FEW_SEEDS, span
from sb3_quantum.runs.results import Run, by_setting

Item = TypeVar("Item")
MAX_DETAILED = 16  # settings with figures of their own
MAX_DRAWN = 8 * len(COLOURS)  # settings on one env
MAX_COMPARED = 8  # settings on one env, if every pair is compared
LINES_IN_A_FIGURE = 14
MAPS_IN_A_FIGURE = 6
ZOOM_RATIO = 3  # settings that are this many times shorter than the longest get a second figure, of only their steps
HOW_TO_CHOOSE = "Choose others with --only and --env."
CURVE_CAPTIONS = {
    "mean": "The mean over seeds, with one standard deviation each way, cut off at the best and the worst seed.",
    "iqm": "The interquartile mean over seeds, with its 95% bootstrap interval.",
}


def chunks(items: Sequence[Item], most: int) -> Iterator[Sequence[Item]]:
    """Split ``items`` into the fewest parts of about equal size that have at most ``most`` items each."""
    n_parts = math.ceil(len(items) / most)
    return (items[part * len(items) // n_parts : (part + 1) * len(items) // n_parts] for part in range(n_parts))


def _most_bars(style: FigureStyle) -> int:
    """How many intervals fit on a printed page. In a narrow figure their names take several lines."""
    return 14 if style.is_narrow else 28


def _few_seeds_note(too_few: Iterable[bool]) -> list[str]:
    return [FEW_SEEDS] if any(too_few) else []


def add_scores(page: Page, style: FigureStyle, runs: Sequence[Run], thresholds: Mapping[str, float]) -> None:
    """Add the tables of runs and settings, and for each env a figure of its settings' final scores."""
    scores = tables.score_table(runs)
    for section, table, summarize in (
        ("scores", scores, summaries.scores),
        ("thesis", scores[scores["thesis"] != ""], summaries.thesis),
        ("thresholds", tables.threshold_table(runs, thresholds), summaries.thresholds),
        ("atari", tables.atari_table(runs), summaries.atari),
        ("controls", comparisons.control_table(runs), summaries.controls),
        ("runs", tables.run_table(runs), summaries.runs),
    ):
        if len(table):
            page.add_table(section, section, summarize(table, style.names), table)
    for env, env_runs in by_env(runs).items():
        _add_score_figures(page, style, env, env_runs)


def _add_score_figures(page: Page, style: FigureStyle, env: str, runs: Sequence[Run]) -> None:
    names = style.names
    statistic = statistics.interquartile_mean if style.statistic == "iqm" else statistics.mean
    scored = [cohort for cohort in tables.cohorts(runs) if cohort.final_scores()]
    if len(scored) < 2:  # there is nothing to compare
        return
    for cohorts in chunks(scored[:MAX_DRAWN], _most_bars(style)):
        bars = {}
        for cohort in cohorts:
            scores = cohort.final_scores()
            estimate = statistic(scores)
            bars[names.setting(env, cohort.setting)] = Bar(estimate.value, estimate.low, estimate.high, scores)
        figure = score_figures.intervals(style, names(env), f"final score, {style.statistic_name}", bars)
        notes = _few_seeds_note(len(bar.seeds) < statistics.ENOUGH_SEEDS for bar in bars.values())
        page.add_figure("scores", env, figure, notes=[*notes, *names.shared([env])])


def add_improvements(page: Page, style: FigureStyle, runs: Sequence[Run], baseline: str | None) -> None:
    """Add the probabilities of improvement over ``baseline``, or without one those of every pair of settings."""
    names = style.names
    if baseline is None:
        n_settings = Counter(env for env, _ in by_setting(runs))
        crowded = [env for env, count in n_settings.items() if count > MAX_COMPARED]
        runs = [run for run in runs if run.env not in crowded]
        for env in crowded:
            page.add_note(
                f"{names(env)} has more than {MAX_COMPARED} settings, so not every pair gets a probability of improvement. "
                "Name the one to compare with: --baseline SETTING."
            )
    table = comparisons.improvement_table(runs, baseline)
    if table.empty:
        return
    page.add_table("improvement", "improvement", summaries.improvements(table, names), table)
    with_intervals = table.dropna(subset="probability_low")
    for env, rows in with_intervals.groupby("env", sort=False):
        _add_improvement_figures(page, style, str(env), rows)


def _add_improvement_figures(page: Page, style: FigureStyle, env: str, table: pd.DataFrame) -> None:
    names = style.names
    steps_differ = table["at_step"].nunique() > 1
    for rows in chunks(table.head(MAX_DRAWN).to_dict("records"), _most_bars(style)):
        bars = {}
        for row in rows:
            label = f"{names.setting(env, row['setting'])} > {names.setting(env, row['baseline'])}"
            if steps_differ:
                label += f" at {EngFormatter(sep='')(row['at_step'])}"
            bars[label] = Bar(row["probability"], row["probability_low"], row["probability_high"])
        figure = score_figures.intervals(style, names(env), "probability of improvement", bars, reference=0.5)
        figure.axes[0].set_xlim(-0.03, 1.03)
        page.add_figure("improvement", env, figure, notes=_few_seeds_note(row["too_few_seeds"] for row in rows))


def add_grid(page: Page, style: FigureStyle, grid: Grid, scenario: str | None = None) -> None:
    """Add a grid's heat maps and lines. If its scores come from evaluations, ``scenario`` names their conditions."""
    name = " ".join([grid.env, *map(short_key, grid.keys)])
    title = style.names(grid.env)
    quantity = f"final score, {style.statistic_name}"
    if scenario:
        name += f" evaluated {scenario}"
        title = ", ".join(filter(None, [title, scenario]))
        quantity = f"evaluation score, {style.statistic_name}"
    page.add_data(f"grid_table {name}", grid.table)

    seeds = span(grid.table["seeds"].min(), grid.table["seeds"].max())
    steps = span(grid.table["fewest_steps"].min(), grid.table["most_steps"].max())
    notes = [f"Seeds in a cell: {seeds}. Steps: {steps}.", *_few_seeds_note(grid.table["too_few_seeds"])]
    if grid.shared:
        notes.append(f"Every cell has {grid.shared}.")

    has_heat_maps = len(grid.keys) > 1
    if has_heat_maps:
        for maps in chunks(grid_figures.slices(grid, n_axes=2), MAPS_IN_A_FIGURE):
            page.add_figure("grid", f"{name} map", grid_figures.heat_maps(style, grid, maps, title, quantity), notes=notes)
    all_lines = grid_figures.slices(grid, n_axes=1)
    if has_heat_maps and len(all_lines) > LINES_IN_A_FIGURE:  # so many would only tangle, and the heat maps have them all
        return
    for lines in chunks(all_lines, LINES_IN_A_FIGURE):
        page.add_figure("grid", name, grid_figures.lines(style, grid, lines, title, quantity), notes=notes)


def add_curves(page: Page, style: FigureStyle, runs: Sequence[Run]) -> None:
    """Add the learning curves and the curves of the periodic tests, with as many settings in a figure as there are colours."""
    page.add_data("learning_curves", curves.learning_curves(runs))
    page.add_data("test_curves", curves.learning_curves(runs, tests=True))
    for env, env_runs in by_env(runs).items():
        settings = list(by_setting(env_runs).values())
        if len(settings) > MAX_DRAWN:
            page.add_note(
                f"Only the first {MAX_DRAWN} settings on {style.names(env)} are in the figures of scores and curves. "
                f"{HOW_TO_CHOOSE}"
            )
        trained = [seeds for seeds in settings[:MAX_DRAWN] if any(len(run.episodes) + len(run.tests) for run in seeds)]
        for drawn in chunks(trained, len(COLOURS)):
            drawn_runs = [run for seeds in drawn for run in seeds]
            _add_curve(page, style, drawn, env)
            if until := _zoomed_length(drawn_runs):
                _add_curve(page, style, drawn, f"{env} first {until} steps", until=until)
            if any(len(run.tests) for run in drawn_runs):
                _add_curve(page, style, drawn, env, tests=True)


def _zoomed_length(runs: Sequence[Run]) -> int:
    """The greatest length of the runs that are too short to be read beside the longest, or 0 if there are none."""
    last_step = max(run.step for run in runs)
    return max((run.length for run in runs if len(run.episodes) and ZOOM_RATIO * run.length <= last_step), default=0)


def _add_curve(
    page: Page,
    style: FigureStyle,
    settings: Sequence[Sequence[Run]],
    name: str,
    *,
    tests: bool = False,
    until: int | None = None,
) -> None:
    runs = [run for seeds in settings for run in seeds]
    table = curves.learning_curves(runs, statistic=style.statistic, tests=tests, until=until)
    if table.empty:
        return
    notes = [CURVE_CAPTIONS[style.statistic], *style.names.shared([runs[0].env])]
    if style.statistic == "iqm":  # the band of the mean is a deviation, not an interval
        notes += _few_seeds_note(len(seeds) < statistics.ENOUGH_SEEDS for seeds in settings)
    figure = score_figures.curves(style, settings, table, tests=tests)
    page.add_figure("tests" if tests else "curves", name, figure, notes=notes, data=table)


def add_latents(page: Page, style: FigureStyle, runs: Sequence[Run]) -> None:
    """Draw the latents of each setting's lowest seed that has recorded them."""
    page.add_data("latent_ranges", curves.latent_ranges(runs))
    recorded = by_setting(run for run in runs if any("latents" in row for row in run.health))
    if len(recorded) > MAX_DETAILED:
        page.add_note(f"Only the first {MAX_DETAILED} settings have a figure of their latents. {HOW_TO_CHOOSE}")
    for seeds in list(recorded.values())[:MAX_DETAILED]:
        run = seeds[0]
        figure = agent_figures.latents(style, style.names.run(run), curves.latent_ranges([run]))
        page.add_figure("latents", style.names.file_name(run), figure)


def add_evaluations(page: Page, style: FigureStyle, runs: Sequence[Run], stored: Sequence[StoredEvaluation]) -> None:
    """Show the evaluations of a setting's seeds together, and those of other agents one by one."""
    names = style.names
    if outdated := evaluations.count_outdated(runs, stored):
        page.add_note(f"Evaluations of a run's earlier models, which are left out of the scores by setting: {outdated}.")
    settings = evaluations.setting_table(runs, stored)
    if len(settings):
        page.add_table("evaluations", "evaluated_settings", summaries.evaluated_settings(settings, names), settings)
        # In the noise figures, a setting with several seeds takes the place of an agent.
        labels = [names.setting(env, setting) for env, setting in zip(settings["env"], settings["setting"], strict=True)]
        _add_noise(page, style, settings.assign(agent=labels)[settings["seeds"] > 1], "The intervals are over seeds.")
    for scenario, grid in evaluations.evaluated_grids(runs, stored):
        add_grid(page, style, grid, str(scenario))

    # The page does not repeat a sweep's seeds one by one, but the CSV has every evaluation.
    pooled_paths = {run.path.resolve() for seeds in by_setting(runs).values() if len(seeds) > 1 for run in seeds}
    unpooled = [each for each in stored if not (each.is_of_a_sweep and each.agent_path in pooled_paths)]
    all_agents = evaluations.agent_table(stored)
    if unpooled:
        shown = evaluations.agent_table(unpooled).sort_values("env", kind="stable")
        page.add_table("evaluations", "noise", summaries.evaluated_agents(shown, names), all_agents)
        _add_noise(page, style, shown, "The intervals are over episodes.")
    else:
        page.add_data("noise", all_agents)


def _add_noise(page: Page, style: FigureStyle, table: pd.DataFrame, note: str) -> None:
    for env, rows in table.groupby("env"):
        for against in ("error_rate", "shots"):
            for lines in chunks(score_figures.noise_lines(rows, against), len(COLOURS)):
                figure = score_figures.noise(style, rows, against, lines)
                page.add_figure("noise", f"{env} against {against}", figure, notes=[note])
