"""The thesis's analyses. Each is a function that returns data; ``write_report`` draws them all on one page."""

from sb3_quantum.report.agents import q_surface, q_versus_return
from sb3_quantum.report.page import write_report
from sb3_quantum.report.tables import control_table, latent_ranges, learning_curves, noise_table, run_table, score_table
from sb3_quantum.runs.results import find_runs

__all__ = [
    "control_table",
    "find_runs",
    "latent_ranges",
    "learning_curves",
    "noise_table",
    "q_surface",
    "q_versus_return",
    "run_table",
    "score_table",
    "write_report",
]
