"""The package as a whole: its README, its wheel, its layers, and what earlier releases stored."""

import ast
import json
import re
import shutil
import zipfile

import numpy as np
import pytest
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.base_class import BaseAlgorithm

import sb3_quantum
from sb3_quantum import QuantumDQN, layered_circuit, load_agent
from sb3_quantum.evaluation.trace import q_values
from tests.helpers import BREAKOUT, DATA, ROOT, command, python, same_weights, train

# A module may import only from its own layer and those after it.
LAYERS = [
    "__main__",
    "cli",
    "tuning",
    "report",
    "analysis",
    "hub",
    "runs",
    "zoo",
    "config",
    "evaluation",
    "ppo",
    "qrdqn",
    "sac",
    "td3",
    "dqn",
]
LAYERS += [
    "networks",
    "stored",
    "envs",
    "quantum",
    "statistics",
    "torch_internals",
    "devices",
    "simd",
    "jit",
    "finite",
    "plain",
    "storage",
    "limits",
    "checks",
]
EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)

FRAMES = (np.arange(4 * 84 * 84) % 251).astype(np.uint8).reshape(1, 4, 84, 84)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_readmes_examples_run(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.sub(r"\.learn\([\d_]+", ".learn(520", example), names)
    assert isinstance(names["model"], BaseAlgorithm) and names["model"].num_timesteps >= 520


def test_imports_point_down():
    for file in (ROOT / "sb3_quantum").rglob("*.py"):
        own = file.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text())) if own != "__init__" else ():
            if isinstance(node, ast.ImportFrom) and node.module.startswith("sb3_quantum"):
                for used in node.module.split(".")[1:2] or [name.name for name in node.names]:
                    assert LAYERS.index(used) >= LAYERS.index(own), f"{file.name} imports {used}"


def test_the_wheel_works_outside_the_checkout(tmp_path):
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    script = """
import sb3_quantum as sq, sb3_quantum.config.files as files, sb3_quantum.stored.sources as sources
print(sq.__file__, files.setting_path("hybrid_3c"), sources.locate("hybrid-pong"), sep="\\n")
"""
    lines = python("-c", script, cwd=tmp_path / "site").splitlines()[:3]
    assert all(line.startswith(str(tmp_path / "site" / "sb3_quantum")) for line in lines)
    assert (tmp_path / "site" / "sb3_quantum" / "report" / "page.html").exists()


@pytest.mark.parametrize(
    "name",
    [
        "train",
        "resume",
        "sweep",
        "tune",
        "status",
        "report",
        "settings",
        "evaluate",
        "play",
        "export",
        "push",
        "qasm",
        "inspect",
    ],
)
def test_help(name, capsys):
    assert command(name, "--help") == 0 and f"sb3-quantum {name}" in capsys.readouterr().out


def test_help_loads_neither_torch_nor_qiskit():
    script = """
import contextlib, sys, gymnasium
from sb3_quantum import cli
for command in [[], *([each.callback.__name__] for each in cli.app.registered_commands)]:
    with contextlib.suppress(SystemExit):
        cli.main([*command, "--help"])
print("loaded", {"torch", "qiskit", "numba", "pandas"} & set(sys.modules), "PongNoFrameskip-v4" in gymnasium.registry)
"""
    assert "loaded set() True" in python("-c", script)


def test_every_public_name_is_there():
    assert all(getattr(sb3_quantum, name).__name__.endswith(name) for name in sb3_quantum.__all__)
    assert not hasattr(sb3_quantum, "no_such_name")


def test_what_release_0_2_stored_still_opens(tmp_path, monkeypatch, capsys):
    old = shutil.copytree(DATA / "release_0.2", tmp_path / "old")
    expected = json.loads((old / "expected.json").read_text())
    x = th.tensor([[0.1, -0.2, 0.05, 0.3]])
    np.testing.assert_allclose(load_agent(old / "own_circuit_agent").q_net(x).detach(), expected["own_circuit"], atol=1e-6)
    np.testing.assert_allclose(q_values(load_agent(old / "motion_agent"), FRAMES), expected["motion"], atol=1e-4)
    a2c = load_agent(old / "a2c_agent")
    np.testing.assert_allclose(a2c.policy.predict_values(x).detach(), expected["a2c"], atol=1e-6)
    for source in (old / "normalized", old / "normalized" / "checkpoint.zip"):
        model = load_agent(source)
        seen = th.tensor(model.get_vec_normalize_env().normalize_obs(x.numpy()))
        np.testing.assert_allclose(model.policy.predict_values(seen).detach(), expected["normalized"], atol=1e-6)
    assert command("resume", old / "normalized", "--steps", 96) == 0
    assert command("resume", old / "unclipped", "--steps", 48) == 0
    assert command("status", old / "sweep") == 0 and "pending" in capsys.readouterr().out

    monkeypatch.syspath_prepend(old)
    import old_ansatz

    with monkeypatch.context() as patch:
        patch.setattr(old_ansatz, "build", lambda: layered_circuit(2, 2))
        assert command("resume", old / "own_circuit", "--steps", 80) == 2 and "another circuit" in capsys.readouterr().err
    assert command("resume", old / "own_circuit", "--steps", 80) == 0
    assert load_agent(old / "own_circuit", trust_pickle=True).num_timesteps == 80


def test_what_format_1_stored_still_opens(tmp_path):
    """A run folder and an export written when these formats were new. Never write them again: add newer ones."""
    run = shutil.copytree(DATA / "format_1" / "run", tmp_path / "run")
    record, expected = (json.loads(file.read_text()) for file in (run / "run.json", DATA / "format_1" / "q_values.json"))
    checkpoint = run / "checkpoint.zip"
    for model in (DQN.load(checkpoint), QuantumDQN.load(checkpoint), load_agent(run), load_agent(DATA / "format_1" / "agent")):
        np.testing.assert_allclose(q_values(model, FRAMES), expected, atol=1e-5)
    resumed = train(DATA / "format_1" / "setting.yml", BREAKOUT, run, steps=record["steps"] + 20)
    assert resumed.starts[-1]["from_step"] == record["steps"] and resumed.state == "finished"


def test_a_run_outlives_a_change_of_its_shipped_setting(tmp_path, capsys):
    """The sample run has the first ``hybrid_fast`` recipe."""
    run, twin = (shutil.copytree(DATA / "format_1" / "run", tmp_path / name) for name in ("run", "twin"))
    assert command("train", "hybrid_fast", "--env", BREAKOUT, "--out", run) == 2
    assert "sb3-quantum resume" in capsys.readouterr().err
    assert command("resume", run) == 0 and "Already finished" in capsys.readouterr().out
    assert command("resume", run, "--steps", 60) == 0 and command("resume", tmp_path) == 2
    train(DATA / "format_1" / "setting.yml", BREAKOUT, twin, steps=60)
    assert same_weights(*(DQN.load(folder / f"{BREAKOUT}.zip") for folder in (run, twin)))
