"""The report on trained agents."""

import json
import shutil
from io import BytesIO

import pandas as pd
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter

from sb3_quantum import QuantumDQN, export_agent, load_agent, report
from sb3_quantum.analysis import circuit_cost, diagnose
from sb3_quantum.networks.parts import acting_circuit
from sb3_quantum.report import agent_sections
from sb3_quantum.report.page import Page
from sb3_quantum.stored import sources
from tests.helpers import command, train
from tests.report.helpers import CARTPOLE


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    train("mlp_dqn", CARTPOLE, folder / "run", steps=64, overrides={"policy_kwargs.n_qubits": 2, "policy_kwargs.n_layers": 2})
    export_agent(load_agent(folder / "run"), folder / "exported", episodes=3, bare=True)
    return folder


@pytest.fixture
def sections(monkeypatch):
    """The section of each figure, which is not rendered."""
    found = []
    monkeypatch.setattr(Page, "add_figure", lambda _, section, *__, **___: found.append(section))
    return found


def test_runs_exports_and_hub_agents_get_the_same_analyses(folder, sections, tmp_path, monkeypatch):
    download = shutil.copytree(folder / "exported", tmp_path / "cache")
    monkeypatch.setattr(sources, "_download", lambda *_, **__: download)
    assert command("report", folder, "someone/agent", "--out", tmp_path / "out", "--backend", "fake_manila") == 0
    assert [sections.count(section) for section in ("diagnostics", "forecast", "surface", "circuit")] == [3, 3, 3, 1]

    model = load_agent(folder / "run")
    expected, table = diagnose(model), pd.read_csv(tmp_path / "out" / "diagnostics.csv")
    assert table["effective_dimension"].tolist() == pytest.approx([expected.effective_dimension] * 3)
    assert table["entanglement"].tolist() == pytest.approx([expected.entanglement.mean()] * 3)
    gates = pd.read_csv(tmp_path / "out" / "gates.csv").query("backend == 'fake_manila'")
    assert gates["depth"].tolist() == [circuit_cost(acting_circuit(model), "fake_manila").depth] * 3
    assert pd.read_csv(tmp_path / "out" / "noise.csv")["agent"].tolist() == [str(folder / "exported"), "someone/agent"]


def test_the_page_comes_before_the_agents_and_an_episode_is_bounded(folder, sections, tmp_path, monkeypatch):
    monkeypatch.setattr(agent_sections, "MAX_STEPS", 5)
    pages = []
    report.write_report([folder / "run"], tmp_path, progress=lambda *_: pages.append((tmp_path / "index.html").read_text()))
    assert (
        'id="scores"' in pages[0]
        and "not finished" in pages[0]
        and "not finished" not in (tmp_path / "index.html").read_text()
    )
    table = pd.read_csv(next(tmp_path.glob("q_versus_return*")))
    assert len(table) == 5 and table["return"].isna().all()


def test_an_agent_that_needs_pickle_is_analysed_once_that_is_trusted(sections, tmp_path):
    train("mlp_dqn", CARTPOLE, tmp_path / "run", steps=16, overrides={"policy_kwargs": "dict(n_qubits=1 + 1, n_layers=2)"})
    for options, analysed in (([], False), (["--trust-pickle"], True)):
        assert command("report", tmp_path / "run", "--out", tmp_path / "out", *options) == 0
        assert (
            ("--trust-pickle" not in (tmp_path / "out" / "index.html").read_text()) == ("diagnostics" in sections) == analysed
        )


def test_a_circuit_that_cannot_be_drawn_does_not_cost_the_report(tmp_path, monkeypatch):
    circuit, latent, weight = QuantumCircuit(2), Parameter("x"), Parameter("$\\frac$")
    circuit.rx(latent, 0)
    circuit.ry(weight, 0)
    own = {"circuit": circuit, "input_params": [latent], "weight_params": [weight], "projection": True}
    export_agent(QuantumDQN("QuantumMlpPolicy", CARTPOLE, policy_kwargs=own), tmp_path / "agent", episodes=0, bare=True)
    monkeypatch.setattr(
        Page, "add_figure", lambda _, section, __, figure, **___: section == "circuit" and figure.savefig(BytesIO())
    )
    page = report.write_report([tmp_path / "agent"], tmp_path / "out").read_text()
    assert 'id="diagnostics"' in page and "Not drawn" in page and "frac" in page


@pytest.mark.parametrize(
    "change", [{"scores": []}, {"scores": ["1"]}, {"noise": 3}, {"noise": {"readout": "x"}}, {"epsilon": "x"}]
)
def test_damaged_scores_of_an_export_are_named(change, folder, tmp_path, capsys):
    file = shutil.copytree(folder / "exported", tmp_path / "agent") / "agent.json"
    description = json.loads(file.read_text())
    description["evaluations"][0] |= change
    file.write_text(json.dumps(description))
    assert command("report", file.parent, "--out", tmp_path / "out") == 2 and "agent.json" in capsys.readouterr().err
