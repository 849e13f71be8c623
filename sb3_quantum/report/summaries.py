"""What a reader sees of each table of data: a few columns, with names and numbers as they go into a paper.

Each public function takes a DataFrame and returns a ``TextTable``. Most also take the ``names`` to show.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import pandas as pd

from sb3_quantum.report.names import Names
from sb3_quantum.report.text_table import ENV, MINUS, MISSING, TextTable, count, interval, number, seed_count, span
from sb3_quantum.statistics import ENOUGH_SEEDS

Row: TypeAlias = dict[str, Any]  # a row of a DataFrame, with None for what is missing
TEXT_COLUMNS = (ENV, "Setting", "Baseline", "Control", "Agent", "Protocol", "Circuit", "State", "Faults", "Thesis")
SCORES_NOTE = "Raw scores over seeds, with 95% bootstrap intervals. IQM is the interquartile mean."


def _rows(table: pd.DataFrame) -> list[Row]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _by_env(table: pd.DataFrame, cells: Sequence[dict[str, str]], names: Names, notes: Collection[str] = ()) -> TextTable:
    """Put each env's name before its first row. A single env is named in a note."""
    envs = table["env"].tolist()
    if len(set(envs)) == 1:
        return TextTable.of(cells, TEXT_COLUMNS, [f"Env: {names(envs[0])}.", *notes, *names.shared(envs)])
    rows = []
    for index, (env, row) in enumerate(zip(envs, cells, strict=True)):
        is_first = index == 0 or env != envs[index - 1]
        rows.append({ENV: names(env) if is_first else "", **row})
    return TextTable.of(rows, TEXT_COLUMNS, [*notes, *names.shared(envs)])


def _estimate(row: Row, name: str, scale: float | None = None) -> str:
    return interval(row[name], row[f"{name}_low"], row[f"{name}_high"], scale)


def _steps(row: Row) -> str:
    return span(row["fewest_steps"], row["most_steps"])


def _out_of(part: int, total: int) -> str:
    return str(total) if part == total else f"{part} of {total}"


def _percent(share: float | None) -> str:
    return MISSING if share is None else f"{share:.1%}"


def scores(table: pd.DataFrame, names: Names) -> TextTable:
    """Format ``score_table``."""
    cells = [
        {
            "Setting": names.setting(row["env"], row["setting"]),
            "Parameters": count(row["parameters"]),
            "Steps": _steps(row),
            "Seeds": seed_count(_out_of(row["seeds_scored"], row["seeds"]), row["too_few_seeds"]),
            "Unfinished": count(row["seeds"] - row["finished"] or None),
            "Mean": interval(row["final_score"], row["low"], row["high"]),
            "IQM": _estimate(row, "iqm"),
            "Last test": _estimate(row, "test_score"),
        }
        for row in _rows(table)
    ]
    failed = [
        f"{names.setting(row['env'], row['setting'])} on {names(row['env'])} counts seeds with faults: {row['failed_seeds']}."
        for row in _rows(table)
        if row["failed_seeds"]
    ]
    return _by_env(table, cells, names, [SCORES_NOTE, *failed])


def thesis(table: pd.DataFrame, names: Names) -> TextTable:
    """Format those rows of ``score_table`` for which the thesis has a result."""

    def ours(row: Row, reading: str) -> str:
        seeds = row[f"seeds_if_{reading}"]
        return f"{number(row[f'ours_if_{reading}'])} ({seeds} of {row['seeds']} seeds)" if seeds else "not reached"

    cells = [
        {
            "Setting": names.setting(row["env"], row["setting"]),
            "Thesis": f"{row['thesis']}, at {count(row['thesis_at'])}",
            "Ours, if its axis is steps": ours(row, "steps"),
            "Ours, if it is updates": ours(row, "updates"),
        }
        for row in _rows(table)
    ]
    return _by_env(table, cells, names)


def thresholds(table: pd.DataFrame, names: Names) -> TextTable:
    """Format ``threshold_table``."""

    def steps(row: Row, name: str) -> str:
        return f"> {count(row['most_steps'])}" if row[name] == math.inf else count(row[name])

    def estimate(row: Row) -> str:
        if row["steps_low"] in (None, math.inf):
            return steps(row, "steps")
        return f"{steps(row, 'steps')} [{steps(row, 'steps_low')}, {steps(row, 'steps_high')}]"

    cells = [
        {
            "Setting": names.setting(row["env"], row["setting"]),
            "Threshold": f"{row['threshold']:g}".replace("-", MINUS),
            "Reached": seed_count(f"{row['reached']} of {row['seeds']}", row["too_few_seeds"]),
            "Median steps": estimate(row),
        }
        for row in _rows(table)
    ]
    return _by_env(table, cells, names, ["The step by which half of the seeds reached it, with a 95% bootstrap interval."])


def atari(table: pd.DataFrame, names: Names) -> TextTable:
    """Format ``atari_table``."""
    cells = [
        {
            "Setting": names(row["setting"]),
            "Games": str(row["games"].count(",") + 1),
            "Runs": seed_count(row["runs"], row["too_few_seeds"]),
            "IQM": _estimate(row, "iqm", scale=1),
            "Mean": _estimate(row, "mean", scale=1),
        }
        for row in _rows(table)
    ]
    notes = ["Human-normalised scores, with 95% stratified bootstrap intervals."]
    if table["games"].nunique() > 1:
        notes.append("These settings played different games, so their rows cannot be compared.")
    for games, settings in table.groupby("games", sort=False)["setting"]:
        envs = str(games).split(", ")
        notes.append(f"{', '.join(map(names, settings))}: {', '.join(map(names, envs))}.")
    return TextTable.of(cells, ["Setting"], notes)


def improvements(table: pd.DataFrame, names: Names) -> TextTable:
    """Format ``improvement_table``."""
    cells = [
        {
            "Setting": names.setting(row["env"], row["setting"]),
            "Baseline": names.setting(row["env"], row["baseline"]),
            "At step": count(row["at_step"]),
            "Seeds": seed_count(row["fewest_seeds"], row["too_few_seeds"]),
            "P(improvement)": _estimate(row, "probability", scale=1),
            "p": MISSING if row["p_value"] is None else f"{row['p_value']:.3f}".replace("0.000", "< 0.001"),
        }
        for row in _rows(table)
    ]
    return _by_env(table, cells, names, ["With 95% bootstrap intervals. p is that of a two-sided Mann-Whitney test."])


def controls(table: pd.DataFrame, names: Names) -> TextTable:
    """Format ``control_table``."""
    cells = [
        {
            "Setting": names.setting(row["env"], row["setting"]),
            "Control": names(row["control"]),
            "At step": count(row["at_step"]),
            "Seeds": seed_count(row["fewest_seeds"], row["too_few_seeds"]),
            "Final score": interval(row["final_difference"], row["final_low"], row["final_high"]),
            "Mean over the curve": interval(row["average_difference"], row["average_low"], row["average_high"]),
            "P(control is better)": _estimate(row, "probability", scale=1),
        }
        for row in _rows(table)
    ]
    return _by_env(table, cells, names, ["Control minus circuit, with 95% bootstrap intervals."])


def _conditions(row: Row) -> dict[str, str]:
    return {
        "Protocol": row["protocol"] or MISSING,
        "Circuit": row["circuit"],
        "Epsilon": MISSING if row["epsilon"] is None else f"{row['epsilon']:g}",
    }


def _evaluations(table: pd.DataFrame, cells: Sequence[dict[str, str]], names: Names, note: str) -> TextTable:
    """As ``_by_env``, but a protocol or an epsilon that all rows share goes into a note."""
    common = {key: cells[0][key] for key in ("Protocol", "Epsilon") if len({row[key] for row in cells}) == 1}
    notes = [f"{key}: {value}." for key, value in common.items() if value != MISSING]
    rest = [{key: cell for key, cell in row.items() if key not in common} for row in cells]
    return _by_env(table, rest, names, [*notes, note])


def evaluated_settings(table: pd.DataFrame, names: Names) -> TextTable:
    """Format the evaluations of a sweep.

    :param table: as from ``evaluation_table``, with at least one row.
    :param names: what to call the settings and envs.
    :return: a row for each setting and condition.
    """
    cells = [
        {
            "Setting": names.setting(row["env"], row["setting"]),
            **_conditions(row),
            "Steps": _steps(row),
            "Seeds": seed_count(_out_of(row["seeds"], row["planned_seeds"]), row["too_few_seeds"]),
            "Mean": interval(row["score"], row["low"], row["high"]),
            "IQM": _estimate(row, "iqm"),
            "Human-normalised": number(row["human_normalized"], scale=1),
            "Agreement": _percent(row["agreement"]),
        }
        for row in _rows(table)
    ]
    return _evaluations(table, cells, names, SCORES_NOTE)


def evaluated_agents(table: pd.DataFrame, names: Names) -> TextTable:
    """Format ``noise_table``."""
    cells = [
        {
            "Agent": names(row["agent"]),
            **_conditions(row),
            "Episodes": count(row["episodes"]),
            "Score": interval(row["score"], row["low"], row["high"]),
            "Human-normalised": number(row["human_normalized"], scale=1),
            "Agreement": _percent(row["agreement"]),
        }
        for row in _rows(table)
    ]
    note = "Mean raw scores of single agents, with 95% bootstrap intervals over episodes."
    if table["episodes"].min() < ENOUGH_SEEDS:
        note += f" With fewer than {ENOUGH_SEEDS} episodes, an interval is too narrow."
    return _evaluations(table, cells, names, note)


def diagnostics(table: pd.DataFrame, omitted: Sequence[str]) -> TextTable:
    """Format each agent's circuit diagnostics. ``omitted`` has a sentence for each measure that an agent lacks."""
    cells = [
        {
            "Agent": row["agent"],
            "Qubits": count(row["qubits"]),
            "Weights": count(row["weights"]),
            "Gradient variance": number(row["gradient_variance"]),
            "Expressibility": number(row["expressibility"]),
            "Entangling capability": number(row["entangling_capability"]),
            "Entanglement in play": number(row["entanglement"]),
            "Effective dimension": number(row["effective_dimension"]),
        }
        for row in _rows(table)
    ]
    note = (
        "Gradient variance, expressibility (0 is Haar-random) and entangling capability are over uniformly random "
        "parameters. The other two are those of the trained circuit, on the states of one episode."
    )
    return TextTable.of(cells, TEXT_COLUMNS, [note, *omitted])


def gates(table: pd.DataFrame) -> TextTable:
    """Format each agent's gate counts on each backend."""
    cells = [
        {
            "Agent": row["agent"],
            "Backend": row["backend"],
            "Qubits": count(row["qubits"]),
            "Depth": count(row["depth"]),
            "Two-qubit gates": count(row["two_qubit_gates"]),
            "Two-qubit depth": count(row["two_qubit_depth"]),
        }
        for row in _rows(table)
    ]
    return TextTable.of(cells, ["Agent", "Backend"], ["After transpiling, without measurements."])


def runs(table: pd.DataFrame, names: Names) -> TextTable:
    """Format ``run_table``."""
    cells = [
        {
            "Setting": names.setting(row["env"], row["setting"]),
            "Seed": MISSING if row["seed"] is None else f"{row['seed']:.0f}",
            "State": row["state"] + (f", not counted: a copy of {row['copy_of']}" if row["copy_of"] else ""),
            "Steps": count(row["steps"]),
            "Episodes": count(row["episodes"]),
            "Seconds": count(row["seconds"]),
            "Final score": number(row["final_score"]),
            "Last test": number(row["test_score"]),
            "Faults": row["faults"],
        }
        for row in _rows(table)
    ]
    return _by_env(table, cells, names)
