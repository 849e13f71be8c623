"""Analyses of runs and agents. Each is a function that returns data, and ``write_report`` draws them all on one page."""

from sb3_quantum.report.atari import human_normalized
from sb3_quantum.report.comparisons import control_table, improvement_table
from sb3_quantum.report.curves import latent_ranges, learning_curves
from sb3_quantum.report.evaluations import evaluation_table, noise_table
from sb3_quantum.report.grids import grid_tables
from sb3_quantum.report.names import select_runs
from sb3_quantum.report.q_values import q_surface, q_versus_return
from sb3_quantum.report.sweeps import evaluate_sweep
from sb3_quantum.report.tables import atari_table, run_table, score_table, threshold_table
from sb3_quantum.report.write import write_report
from sb3_quantum.runs.results import find_runs

__all__ = [
    "atari_table",
    "control_table",
    "evaluate_sweep",
    "evaluation_table",
    "find_runs",
    "grid_tables",
    "human_normalized",
    "improvement_table",
    "latent_ranges",
    "learning_curves",
    "noise_table",
    "q_surface",
    "q_versus_return",
    "run_table",
    "score_table",
    "select_runs",
    "threshold_table",
    "write_report",
]
