from itertools import product

import numpy as np
import pytest

from sb3_quantum import load_agent, report
from sb3_quantum.networks.parts import acting_network
from tests.helpers import BREAKOUT, PONG, ROOT
from tests.report.helpers import CARTPOLE, logged

QUBITS, LAYERS, CLASSICAL = (f"policy_kwargs.{key}" for key in ("n_qubits", "n_layers", "classical_core"))


def test_steps_to_a_threshold_need_a_full_window_and_count_every_seed(tmp_path):
    logged(tmp_path / "lucky start", [21] + [0] * 29)
    logged(tmp_path / "learns", [0] * 5 + [20] * 25, seed=1)  # 18 at the 14th episode, 14.6 at the 13th
    logged(tmp_path / "crashed", [0] * 2, seed=2, state="failed")
    logged(tmp_path / "slow", [0] * 15 + [20] * 15, seed=3)
    runs = report.find_runs([tmp_path])
    (row,) = report.threshold_table(runs, {PONG: 18}).to_dict("records")
    assert (row["reached"], row["seeds"], row["steps"], row["steps_low"]) == (2, 4, 2_400_000, 1_400_000)
    assert row["steps_high"] == np.inf and row["too_few_seeds"]
    assert report.threshold_table(runs)[["threshold", "steps"]].to_numpy().tolist() == [[14.6, 2_300_000]]


def test_a_crashed_seed_never_reaches_the_threshold_and_a_stopped_one_might(tmp_path):
    for state in ("failed", "interrupted"):
        logged(tmp_path / state / "0", [500] * 20, env=CARTPOLE)
        for seed in (1, 2):
            logged(tmp_path / state / str(seed), [seed], env=CARTPOLE, seed=seed, state=state)
    steps = [report.threshold_table(report.find_runs([tmp_path / state]))["steps"][0] for state in ("failed", "interrupted")]
    assert steps == [np.inf, 2_000_000]


def test_settings_are_compared_after_as_many_steps_and_over_games(tmp_path):
    for seed in range(3):
        logged(tmp_path / f"long{seed}", [seed, 99], seed=seed, steps=200_000)
        logged(tmp_path / f"short{seed}", [seed + 1], seed=seed, steps=100_000, setting="other")
        for setting, score in (("hybrid", 30.5), ("other", 1.7)):
            logged(tmp_path / f"{setting}{seed}", [score], env=BREAKOUT, seed=seed, setting=setting)
    runs = report.find_runs([tmp_path])
    table = report.improvement_table(runs, "hybrid")
    assert table["env"].tolist() == [BREAKOUT, PONG, "all in common"] and set(table["setting"]) == {"other"}
    assert table["probability"].tolist() == pytest.approx([0, 7 / 9, 7 / 18]) and table["at_step"][1] == 100_000
    assert report.improvement_table(runs)["probability"].tolist() == table["probability"].tolist()
    with pytest.raises(ValueError, match="Did you mean 'other'"):
        report.improvement_table(runs, "otter")

    other = report.atari_table(runs).set_index("setting").loc["other"]
    pong = (np.array([1, 2, 3]) + 20.7) / 35.3
    assert (other["mean"], other["iqm"]) == pytest.approx((pong.mean() / 2, pong[:2].sum() / 4))


def test_a_running_seed_sets_the_step_of_a_comparison_and_a_crashed_one_keeps_its_score(tmp_path):
    logged(tmp_path / "done", [1, 1, 99, 99], steps=400_000)
    logged(tmp_path / "running", [2, 2], steps=400_000, setting="other", state="running")
    logged(tmp_path / "crashed", [0], steps=400_000, setting="other", seed=1, state="failed")
    (row,) = report.improvement_table(report.find_runs([tmp_path])).to_dict("records")
    assert (row["at_step"], row["probability"]) == (200_000, 0.5)


def test_a_crashed_seed_does_not_cut_short_the_comparison_with_a_control(tmp_path):
    logged(tmp_path / "learns", [0, 0, 40, 40], steps=400_000)
    logged(tmp_path / "crashed", [2], steps=400_000, seed=1, state="failed")
    logged(tmp_path / "control", [1] * 4, steps=400_000, overrides={CLASSICAL: True})
    (row,) = report.control_table(report.find_runs([tmp_path])).to_dict("records")
    assert (row["at_step"], row["final_difference"], row["fewest_seeds"]) == (400_000, 1 - (20 + 2) / 2, 1)


def test_a_grid_has_its_keys_and_its_control(tmp_path):
    for qubits, layers, classical, seed in product((2, 3, 4), (1, 2), (False, True), range(2)):
        overrides = {QUBITS: qubits, LAYERS: layers, "gamma": 0.5} | ({CLASSICAL: True} if classical else {})
        score = 100 * qubits + 10 * layers + 5 * classical + 2 * seed
        logged(tmp_path / str(score), [score], env=CARTPOLE, seed=seed, overrides=overrides)
    logged(tmp_path / "no part of it", [0], env=CARTPOLE)
    (grid,) = report.grid_tables(report.find_runs([tmp_path]))
    table = grid.table
    assert (grid.keys, grid.shared, len(table)) == ((QUBITS, LAYERS), "gamma=0.5", 12)
    assert set(table["series"]) == {"mlp_dqn", "mlp_dqn classical_core=true"}
    assert (table["score"] == 100 * table[QUBITS] + 10 * table[LAYERS] + 5 * (table["series"] != "mlp_dqn") + 1).all()


@pytest.mark.parametrize("trials", [2, 5])
def test_the_trials_of_a_random_search_are_no_grid(trials, tmp_path):
    for trial in range(1, trials + 1):
        logged(tmp_path / str(trial), [trial], env=CARTPOLE, overrides={"gamma": 1 / trial, "batch_size": trial})
    assert report.grid_tables(report.find_runs([tmp_path])) == []


def test_tables_have_keys_parameter_counts_and_wall_time(tmp_path):
    logged(tmp_path / "a", [1, 2, 3], env=CARTPOLE, overrides={QUBITS: 2, LAYERS: 2})
    logged(tmp_path / "b", [1], env=CARTPOLE)
    logged(tmp_path / "c", [1], env=CARTPOLE, setting="own", policy="never_imported.Policy")
    runs = report.find_runs([tmp_path])
    for table in (report.run_table(runs), report.score_table(runs)):
        assert table[[QUBITS, LAYERS, "seconds"]].to_numpy().tolist()[:2] == [[4, 5, 1], [2, 2, 3]]
        assert table["circuit_parameters"].tolist()[:2] == [3 * 4 * 6, 3 * 2 * 3] and table["parameters"].isna()[2]

    shipped_run = ROOT / "results" / PONG / "hybrid_fast_variant" / "seed100"
    (row,) = report.run_table(report.find_runs([shipped_run])).to_dict("records")
    assert row["parameters"] == sum(weight.numel() for weight in acting_network(load_agent("hybrid-pong")).parameters())


def test_games_are_pooled_only_if_a_setting_had_the_same_values_on_them(tmp_path):
    """The setting's file was edited between the runs, so that no game has two variants."""
    seaquest = "SeaquestNoFrameskip-v4"
    for env, gamma in ((PONG, 0.997), (BREAKOUT, 0.997), (seaquest, 0.99)):
        logged(tmp_path / env, [1, 2], env=env, setting="own", hyperparams={"gamma": gamma})
    table = report.atari_table(report.find_runs([tmp_path]))
    assert dict(zip(table["setting"], table["runs"], strict=True)) == {
        f"own on {BREAKOUT}, {PONG}": 2,
        f"own on {seaquest}": 1,
    }


def test_unlike_variants_of_two_games_are_not_pooled(tmp_path):
    for env, discounts in ((PONG, (0.9, 0.99)), (BREAKOUT, (0.99, 0.9))):
        for number, gamma in enumerate(discounts):
            logged(tmp_path / env / str(number), [1, 2], env=env, hyperparams={"gamma": gamma})
    table = report.atari_table(report.find_runs([tmp_path]))
    assert sorted(table["games"]) == [BREAKOUT, BREAKOUT, PONG, PONG]
