import gzip
import html
import json
import re
import shutil
from itertools import islice

import numpy as np
import pandas as pd
import pytest
import torch as th

from sb3_quantum import QuantumDQN, load_agent, make_env, report
from sb3_quantum.evaluation.trace import trace_episode
from sb3_quantum.runs.sweep import plan_jobs
from tests.helpers import BREAKOUT, PONG, ROOT, command, train
from tests.report.helpers import logged


def test_scores_keep_failed_seeds_and_give_both_readings(tmp_path):
    logged(tmp_path / "a", range(20))
    logged(tmp_path / "b", [-21] * 20, seed=1, faults=["dead"])
    logged(tmp_path / "c", [5] * 5, seed=2, state="running")
    runs = report.find_runs([tmp_path, tmp_path / "a"])
    (row,) = report.score_table(runs).to_dict("records")
    assert (row["seeds"], row["finished"], row["failed_seeds"]) == (3, 2, "seed 1: dead at step 100000")
    assert row["final_score"] == pytest.approx((14.5 - 21 + 5) / 3) and row["low"] < row["final_score"] < row["high"]
    assert (row["ours_if_steps"], row["seeds_if_steps"]) == (pytest.approx((1.5 - 21 + 5) / 3), 3)
    assert (row["ours_if_updates"], row["seeds_if_updates"]) == ((10.5 - 21) / 2, 2) and "about 20" in row["thesis"]
    last = report.learning_curves(runs).iloc[-1]
    assert last[["step", "mean", "std", "seeds"]].tolist() == [2_000_000, -3.25, 17.75, 2]
    assert report.latent_ranges(runs)[["min", "max"]].to_numpy().tolist() == [[-1, 2]] * 3


def test_other_experiments_are_neither_averaged_nor_called_the_thesiss(tmp_path):
    logged(tmp_path / "a", [1])
    logged(tmp_path / "b", [2], policy_kwargs={"n_qubits": 3})
    table = report.score_table(report.find_runs([tmp_path]))
    assert table["setting"].tolist() == ["hybrid (variant 1)", "hybrid (variant 2)"]
    assert [bool(figure) for figure in table["thesis"]] == [True, False]


@pytest.mark.parametrize(
    ("steps", "state"), [([], "unfinished"), ([2_490_000], "unfinished"), ([2_490_000, 2_500_000], "finished")]
)
def test_a_zoo_run_without_its_model_is_finished_if_its_log_says_so(steps, state, tmp_path):
    folder = shutil.copytree(ROOT / "results" / PONG / "hybrid" / "seed0", tmp_path / "run")
    (folder / "health.jsonl.gz").unlink()
    rows = [{"started_at": 0}, *({"step": step, "faults": []} for step in steps)]
    (folder / "health.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (run,) = report.find_runs([folder])
    assert (run.steps, run.state) == (2_500_000, state)


def test_no_seed_is_counted_twice(tmp_path):
    logged(tmp_path / "first", [1, 2, 3])
    logged(tmp_path / "second", [11, 12, 13], seed=1)
    shutil.copytree(tmp_path / "first", tmp_path / "its copy")
    logged(tmp_path / "an earlier copy", [1, 2], state="running")
    logged(tmp_path / "smoke", [-21], steps=1000)
    logged(tmp_path / "other machine", [7, 8])
    runs = report.find_runs([tmp_path])
    assert report.score_table(runs)[["setting", "seeds", "final_score"]].to_numpy().tolist() == [
        ["hybrid", 2, 7],
        ["hybrid (repeat 2)", 1, 7.5],
        ["hybrid (repeat 3)", 1, -21],
    ]
    assert sorted(run.path.name for run in runs if run.copy_of) == ["an earlier copy", "its copy"]


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("run.json", lambda text: text.replace(b'"algo"', b'"other"')),
        ("run.json", lambda text: text.replace(b'"step"', b'"other"')),
        ("0.monitor.csv.gz", lambda text: gzip.compress(text)[:-12]),
        ("0.monitor.csv", lambda text: text.replace(b",", b";")),
        ("health.jsonl", lambda text: b"{oops\n" + text),
        ("health.jsonl", lambda text: text.replace(b"faults", b"other")),
        ("health.jsonl", lambda text: text.replace(b"[0]", b"[0, 1]")),
        ("health.jsonl", lambda text: text.replace(b"[0]", b"[null]")),
        ("health.jsonl", lambda text: b'{"started_at": "soon"}\n' + text),
        ("0.monitor.csv", lambda text: text.replace(b"\n2,", b"\ninf,")),
    ],
)
def test_a_damaged_file_is_named(name, spoil, tmp_path, capsys):
    logged(tmp_path / "run", [1, 2])
    original = tmp_path / "run" / name.removesuffix(".gz")
    content = original.read_bytes()
    original.unlink()
    (tmp_path / "run" / name).write_bytes(spoil(content))
    assert command("status", tmp_path) == 2 and name in capsys.readouterr().err


def test_evaluations_count_once_and_unlike_agents_stay_apart(tmp_path):
    row = json.loads((ROOT / "results" / "noise" / "evaluations.jsonl").read_text().splitlines()[0]) | {"agent": "run"}
    rows = [row | {"agent_step": step} for step in (10, 10, 20)]
    (tmp_path / "evaluations.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert report.noise_table([tmp_path])["agent"].tolist() == ["run, step 10", "run, step 20"]


def test_controls_are_compared_with_their_circuit(tmp_path):
    for seed in range(3):
        logged(tmp_path / f"circuit{seed}", [10 + seed] * 3, seed=seed)
        logged(tmp_path / f"frozen{seed}", [seed] * 3, seed=seed, overrides={"policy_kwargs.freeze_circuit": True})
    logged(tmp_path / "unrelated", [0], overrides={"policy_kwargs.entangle": False, "gamma": 0.5})
    (row,) = report.control_table(report.find_runs([tmp_path])).to_dict("records")
    assert (row["control"], row["final_difference"]) == ("freeze_circuit=True", -10) and row["final_high"] < 0


def test_users_text_stays_text_and_unstarted_runs_are_listed(tmp_path):
    name = "=1+1 <script>$\\frac$"
    logged(tmp_path / "runs" / "a", [1, 2], setting=name)
    plan_jobs(tmp_path / "runs", ["nature"], [PONG], [4])[0].record_as_planned()
    page = report.write_report([tmp_path / "runs"], tmp_path / "out").read_text()
    assert "<script>" not in page and html.escape(name) in page and "pending" in page
    assert pd.read_csv(tmp_path / "out" / "scores.csv")["setting"].tolist() == ["nature", f"'{name}"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for setting in ("hybrid_2c", "classical"):
        train(setting, BREAKOUT, folder / setting, steps=300, overrides={"learning_starts": 280, "policy_kwargs.head_lr": 0})
    return folder


def test_the_analyses_of_an_agent(runs):
    model = load_agent(runs / "hybrid_2c")
    games = (list(trace_episode(model, epsilon=1, seed=seed)) for seed in range(20))
    episode = next(game for game in games if any(moment.reward for moment in game))
    table = report.q_versus_return(model, episode=episode).table
    assert table["reward"].sum() > 0 and set(table["reward"]) <= {0, 1, 4, 7}  # without the scale of 10
    assert table["return"][3] == pytest.approx(sum(0.99**k * reward for k, reward in enumerate(table["reward"][3:])))
    near, wide = (report.q_surface(model, wide=wide, episode=episode) for wide in (False, True))
    features = np.array([moment.features for moment in episode])
    assert near.x[-1] == pytest.approx(features[:, near.features[0]].max()) and np.ptp(wide.x) > 9 * np.ptp(near.x) > 0
    point = features.mean(axis=0)
    point[list(wide.features)] = wide.x[3], wide.y[30]
    np.testing.assert_allclose(10 * wide.q[3, 30], model.q_net.q_net(th.tensor(point[None]))[0].detach(), atol=1e-5)


def test_returns_end_with_the_round_if_the_agents_do():
    model = QuantumDQN("QuantumCnnPolicy", make_env(PONG), buffer_size=10, round_returns=True, seed=0)
    table = report.q_versus_return(model, episode=list(islice(trace_episode(model, screens=False), 150))).table
    points = np.flatnonzero(table["reward"])
    assert len(points) > 1 and table["return"][points].tolist() == table["reward"][points].tolist()
    assert table["return"][0] == pytest.approx(0.99 ** points[0] * table["reward"][points[0]])


def test_the_page_is_whole_and_self_contained(runs, tmp_path):
    for option in (["--shots", 2, "--shots", 20], ["--noise", "readout=0.01", "--noise", "Readout=1e-1"]):
        assert command("evaluate", runs / "hybrid_2c", "--episodes", 1, "--protocol", "thesis", "--out", runs, *option) == 0
    assert command("report", runs, "--out", tmp_path) == 0
    page = (tmp_path / "index.html").read_text()
    assert page.count("<img") == page.count('src="data:image/png') == len(list(tmp_path.glob("*.pdf")))
    assert all(f'id="{part}"' in page for part in ("scores", "curves", "surface", "forecast", "diagnostics", "noise"))
    assert (
        "http" not in re.sub("base64,[^>]*", "", page)
        and "Not drawn" not in page
        and len(pd.read_csv(tmp_path / "noise.csv")) == 4
    )
    assert command("report", tmp_path / "nowhere") == 2


def test_seeds_of_other_lengths_are_compared_at_a_common_step(tmp_path):
    frozen = {"policy_kwargs.freeze_circuit": True}
    logged(tmp_path / "long", [1, 3, 50, 50], steps=400_000)
    logged(tmp_path / "its beginning", [1, 3], steps=200_000)
    logged(tmp_path / "short", [5, 7], seed=1, steps=200_000)
    logged(tmp_path / "frozen", [0] * 4, steps=400_000, overrides=frozen)
    runs = report.find_runs([tmp_path])
    assert report.score_table(runs)[["setting", "seeds", "most_steps", "final_score"]].to_numpy().tolist()[:2] == [
        ["hybrid (at 200,000 steps)", 2, 200_000, 4],
        ["hybrid (at 400,000 steps)", 1, 400_000, 26],
    ]
    assert report.control_table(runs)[["at_step", "final_difference"]].to_numpy().tolist() == [[200_000, -4], [400_000, -26]]
    assert report.learning_curves(runs).query("setting == 'hybrid'")["seeds"].unique().tolist() == [2, 1]


@pytest.mark.parametrize("changes", [{"learning_rate": "lin_1e-3"}, {"exploration_steps": None}, {"callback": None}])
def test_a_schedule_makes_another_length_another_experiment(changes, tmp_path):
    for seed, steps in enumerate((200_000, 400_000)):
        logged(tmp_path / str(seed), [seed], seed=seed, steps=steps, overrides=changes)
    assert report.score_table(report.find_runs([tmp_path]))["seeds"].tolist() == [1, 1]


@pytest.mark.parametrize(("rate", "seeds"), [("lin_1e-2", [1, 2]), (1e-2, [3])])
def test_an_extended_run_has_had_another_schedule(rate, seeds, tmp_path):
    for seed, lengths in enumerate([(16, 32), (16, 32), (32,)]):
        for steps in lengths:
            train("mlp_dqn", "CartPole-v1", tmp_path / str(seed), seed=seed, steps=steps, overrides={"learning_rate": rate})
    assert sorted(report.score_table(report.find_runs([tmp_path]))["seeds"]) == seeds
