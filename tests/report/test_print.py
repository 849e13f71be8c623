"""Figures and tables for a paper."""

import re
import warnings

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.patches import Rectangle
from pylatexenc.latex2text import LatexNodes2Text

from sb3_quantum import layered_circuit, report
from sb3_quantum.evaluation.drawing import draw_circuit
from sb3_quantum.report import text_table
from sb3_quantum.report.figures import grids, scores
from sb3_quantum.report.figures.style import FigureStyle
from sb3_quantum.report.names import Names
from sb3_quantum.report.page import Page
from tests.helpers import ROOT, command
from tests.report.helpers import CARTPOLE, logged

FIGURE_STYLE = FigureStyle(Names(), 6.75, "mean")


@pytest.fixture
def drawn(monkeypatch):
    """The report's figures by name. Leaving them unrendered saves most of a test's time."""
    figures = {}
    monkeypatch.setattr(
        Page, "add_figure", lambda _, section, name, figure, **__: figures.update({f"{section} {name}": figure})
    )
    return figures


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    for qubits in (2, 4, 12):
        for layers in (2, 3):
            overrides = {"policy_kwargs.n_qubits": qubits, "policy_kwargs.n_layers": layers, "gamma": 0.5}
            logged(folder / f"{qubits}x{layers}", [10 * qubits + layers], env=CARTPOLE, overrides=overrides)
    return folder


def test_a_heat_map_and_its_lines_show_each_cell_in_its_place(grid):
    (found,) = report.grid_tables(report.find_runs([grid]))
    axes = grids.heat_maps(FIGURE_STYLE, found, grids.slices(found, 2), "", "").axes[0]
    assert axes.collections[0].get_array().tolist() == [[22, 42, 122], [23, 43, 123]]
    assert [[label.get_text() for label in axis.get_ticklabels()] for axis in (axes.xaxis, axes.yaxis)] == [
        ["2", "4", "12"],
        ["2", "3"],
    ]
    figure = grids.lines(FIGURE_STYLE, found, grids.slices(found, 1), "", "")
    assert (
        figure.axes[0].lines[1].get_xydata().tolist() == [[2, 23], [4, 43], [12, 123]] and legend(figure)[1] == "n_layers = 3"
    )


@pytest.mark.parametrize(
    ("key", "values", "scale"),
    [("learning_rate", ["lin_2e-4", "lin_1e-3", "lin_1e-1"], "log"), ("policy_kwargs.topology", ["full", "ring"], "linear")],
)
def test_schedules_stand_at_their_numbers_and_words_in_a_row(key, values, scale, tmp_path):
    for score, value in enumerate(values):
        logged(tmp_path / value, [score], env=CARTPOLE, overrides={key: value})
    (found,) = report.grid_tables(report.find_runs([tmp_path]))
    axes = grids.lines(FIGURE_STYLE, found, grids.slices(found, 1), "", "").axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == values and axes.get_xscale() == scale
    assert axes.lines[0].get_ydata().tolist() == list(range(len(values)))


def test_the_labels_of_a_searchs_values_do_not_overlap(tmp_path):
    for value in ("lin_0.001421", "lin_0.00682", "lin_0.00745", "lin_0.0611", "lin_0.0859"):
        logged(tmp_path / value, [1], env=CARTPOLE, overrides={"learning_rate": value})
    (found,) = report.grid_tables(report.find_runs([tmp_path]))
    axes = grids.lines(FIGURE_STYLE, found, grids.slices(found, 1), "", "").axes[0]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["lin_0.001421", "lin_0.00682", "lin_0.0611"]
    assert len(axes.lines[0].get_xdata()) == 5


def test_the_user_chooses_and_names_the_settings(grid, drawn, tmp_path):
    options = ["--only", "*N_QUBITS=4", "--only", "mlp_dqn n_layers=2 n_qubits=2", "--baseline", "*=2 n_qubits=2"]
    labels = ["mlp_dqn n_layers=3 n_qubits=4=_L=3 & more", f"{CARTPOLE}=Pole"]
    assert command("report", grid, "--out", tmp_path, *options, *(f"--label={label}" for label in labels)) == 0
    figure = drawn[f"curves {CARTPOLE}"]
    names = ["mlp_dqn n_layers=2 n_qubits=4", "_L=3 & more", "mlp_dqn n_layers=2 n_qubits=2"]
    assert legend(figure) == [f"{name} (1\N{NO-BREAK SPACE}seed)" for name in names] and figure.axes[0].get_title() == "Pole"
    latex = (tmp_path / "scores.tex").read_text()
    assert r"\_L=3 \& more &" in latex and "% Every setting on Pole has gamma=0.5." in latex
    assert pd.read_csv(tmp_path / "improvement.csv")["baseline"].tolist() == ["mlp_dqn gamma=0.5 n_layers=2 n_qubits=2"] * 2


def test_the_users_matplotlib_settings_do_not_turn_text_into_formulas(drawn, tmp_path):
    logged(tmp_path / "run", [1, 2], env=CARTPOLE, setting="100% $a_b$")
    with mpl.rc_context({"text.usetex": True, "axes.formatter.use_mathtext": True}):
        report.write_report([tmp_path / "run"], tmp_path / "out")
    figure = drawn[f"curves {CARTPOLE}"]
    assert not figure.legends[0].get_texts()[0].get_usetex()
    assert not figure.axes[0].yaxis.get_major_formatter().get_useMathText()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--only", "mlp_dqm*"], "mlp_dqm"),
        (["--env", "Pong*"], "Pong*"),
        (["--label", "n_qubit=Qubits"], "Did you mean 'n_qubits'"),
        (["--label", "Qubits"], "NAME=TEXT"),
        (["--label", "mlp_dqn n_layers=2 n_qubits=2=A", "--label", "mlp_dqn n_layers=2 n_qubits=4=A"], "both be called"),
        (["--baseline", "mlp*"], "fits 6"),
        (["--out", ROOT / "LICENSE"], "is a file"),
        (["--width", "1"], "column"),
        (["--statistic", "median"], "median"),
        (["--threshold", "high"], "number"),
        (["--threshold", "nan"], "finite"),
        (["--threshold", "Pong=18"], "Pong"),
        (["--backend", "fake_nowhere"], "fake_nowhere"),
    ],
)
def test_a_mistaken_option_is_named_before_anything_is_written(options, cause, grid, tmp_path, capsys):
    assert command("report", grid, "--out", tmp_path / "out", *options) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_pdf_has_its_width_and_truetype_fonts_for_any_letter(tmp_path):
    logged(tmp_path / "run", [1, 2], env=CARTPOLE, setting="量子 \u0378")  # the last is no letter at all
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")  # Matplotlib's word for a box in a letter's place
        page = report.write_report([tmp_path / "run"], tmp_path / "out", width="column", statistic="iqm")
    pdf = (tmp_path / "out" / f"curves-{CARTPOLE}.pdf").read_bytes()
    assert b"/MediaBox [ 0 0 234 " in pdf and b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert "No installed font has the letters" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize("text", ["a_b & 50% $x$ #1 {c}", r"\input{x} ~^", "[1] *", "a--b <c> |", "é ±"])
def test_latex_prints_the_text_as_it_is(text):
    latex = text_table.escape(text)
    assert not re.search(r"(?<!\\)[_&%$#~^]|--|^[\[*]|\\input", latex)
    assert LatexNodes2Text().latex_to_text(latex.replace(r"\textbar{}", "|")).replace("\u02c6", "^") == text


def test_numbers_have_three_digits():
    assert [text_table.number(value) for value in (1234.5, 20.44, 0.03125, -0.0, 3.2e-7)] == [
        "1,234",
        "20.4",
        "0.0312",
        "0",
        "3.20e\u221207",
    ]
    assert (
        text_table.interval(-0.004, -7.2, 12) == "0.0 [\u22127.2, 12.0]" and text_table.interval(5, np.nan, np.nan) == "5.00"
    )


def test_long_file_names_keep_the_end_where_they_differ(tmp_path):
    page = Page(tmp_path / "index.html")
    for name in ("x" * 300 + " depth=1", "x" * 300 + " depth=3", "../A", "../a"):
        page.add_data(name, pd.DataFrame({"=a": ["=1", -1]}))
    assert sorted(file.stem[-7:] for file in tmp_path.iterdir()) == ["A", "a-2", "depth=1", "depth=3"]
    assert (tmp_path / "A.csv").read_text().split() == ["'=a", "'=1", "-1"]


def test_the_band_stays_among_the_seeds_and_short_runs_get_their_own_figure(drawn, tmp_path):
    for seed, score in enumerate((500, 500, 500, 100)):
        logged(tmp_path / str(seed), [score] * 4, env=CARTPOLE, every=100, seed=seed, steps=400)
    logged(tmp_path / "long", [9] * 50, env=CARTPOLE, every=100, setting="long", steps=5000)
    report.write_report([tmp_path], tmp_path / "out", only=["mlp_dqn", "long"])
    axes = drawn[f"curves {CARTPOLE} first 400 steps"].axes[0]
    heights = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == (pytest.approx(400 - np.std([500, 500, 500, 100])), 500)
    assert axes.get_xlim()[1] < 450 < 5000 < drawn[f"curves {CARTPOLE}"].axes[0].get_xlim()[1]


def test_a_noise_plot_has_the_ideal_score():
    table = report.noise_table([ROOT / "results" / "noise"])
    axes = scores.noise(FIGURE_STYLE, table, "shots", scores.noise_lines(table, "shots")).axes[0]
    assert axes.lines[0].get_xdata().tolist() == [10, 100, 1000, 10_000] and list(axes.lines[1].get_ydata()) == pytest.approx(
        [18.4] * 2
    )


@pytest.mark.parametrize(("qubits", "layers"), [(1, 1), (2, 2), (2, 5)])
def test_labels_stay_inside_their_gates(qubits, layers):
    figure = draw_circuit(layered_circuit(qubits, layers).circuit)
    FigureCanvasAgg(figure).draw()
    gates = [patch.get_window_extent() for patch in figure.axes[0].patches if isinstance(patch, Rectangle)]
    labels = [text.get_window_extent() for text in figure.axes[0].texts if "[" in text.get_text()]
    assert len(labels) == qubits * (4 * layers + 3)
    assert all(any(gate.contains(*label.min) and gate.contains(*label.max) for gate in gates) for label in labels)
