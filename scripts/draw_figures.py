"""Draw the figures of the manual's first page into docs/images. The curves come from the logs in results/."""

from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch
from matplotlib.ticker import EngFormatter

from sb3_quantum import layered_circuit
from sb3_quantum.report import find_runs
from sb3_quantum.report.curves import smoothed

ROOT = Path(__file__).parent.parent
CLASSICAL, QUANTUM, DATA = "#dbe7f5", "#e9d8f4", "#f0f0f0"
# Each part of the thesis's network: its name, what it holds, its colour, and the size of its output.
PARTS = [
    ("Frames", "grey", DATA, "4 x 84 x 84"),
    ("CNN", "3 convolutions", CLASSICAL, "3,136 features"),
    ("Linear", "50,192 weights", CLASSICAL, "16 latents"),
    ("Circuit", "4 qubits, 60 weights", QUANTUM, "4 values of Z"),
    ("Linear head", "15 weights", CLASSICAL, "3 Q-values"),
]
GAMES = ("Pong", "Breakout")


def network() -> Figure:
    figure = Figure(figsize=(9, 1.5), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(-0.45, len(PARTS) - 0.55), ylim=(-0.55, 0.35))
    axes.set_axis_off()
    for x, (name, content, colour, output) in enumerate(PARTS):
        axes.add_patch(FancyBboxPatch((x - 0.4, -0.28), 0.8, 0.56, "round,pad=0.01", facecolor=colour, edgecolor="grey"))
        axes.text(x, 0.09, name, ha="center", va="center", weight="bold")
        axes.text(x, -0.11, content, ha="center", va="center", size=9)
        axes.text(x, -0.44, output, ha="center", va="center", size=9, style="italic")
        if x > 0:
            axes.annotate("", (x - 0.41, 0), (x - 0.59, 0), arrowprops={"arrowstyle": "-|>", "color": "black"})
    return figure


def circuit() -> Figure:
    return layered_circuit(n_qubits=4, n_layers=1)[0].draw("mpl", fold=-1)


def curves() -> Figure:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    runs = {game: find_runs([ROOT / "results" / f"{game}NoFrameskip-v4"]) for game in GAMES}
    settings = sorted({run.label for game in GAMES for run in runs[game]})
    lines = {}
    for axes, game in zip(figure.subplots(1, len(GAMES)), GAMES, strict=True):
        for run in runs[game]:
            steps = np.linspace(0, run.step, 200)
            (lines[run.label],) = axes.plot(steps, smoothed(run, steps), color=f"C{settings.index(run.label)}", linewidth=1)
        axes.set(title=game, xlabel="Agent steps", ylabel="Score")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend([lines[name] for name in settings], settings, loc="outside lower center", ncols=3)
    return figure


mpl.rcParams["svg.hashsalt"] = "sb3-quantum"  # with no date either, the same figure gives the same file
for draw in (network, circuit, curves):
    draw().savefig(ROOT / "docs" / "images" / f"{draw.__name__}.svg", bbox_inches="tight", metadata={"Date": None})
