"""The unmodified RL Zoo, as users run it."""

import runpy
import sys
import zipfile

import pytest
import torch as th
from stable_baselines3 import DQN

from sb3_quantum import QuantumDQN, load_agent
from sb3_quantum.runs.results import find_runs
from tests.helpers import BREAKOUT, ROOT, python, same_weights

GAME = ["--algo", "dqn", "--env", BREAKOUT]
TRAIN = [*GAME, "-conf", ROOT / "hyperparams" / "hybrid_2c.yml", "--seed", 0, "--eval-freq", -1]
QUICK = ["-params", "learning_starts:200", "batch_size:4"]


@pytest.fixture
def zoo(monkeypatch):
    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        monkeypatch.delitem(sys.modules, f"rl_zoo3.{script}", raising=False)
        runpy.run_module(f"rl_zoo3.{script}", run_name="__main__")

    return run


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    options = ["-n", 400, "-f", folder, "-P", "-tb", folder / "tb", "--save-freq", 300, "--vec-env", "subproc"]
    python("-m", "rl_zoo3.train", *TRAIN, *options, *QUICK)
    return folder


def final(folder, number=1):
    return folder / "dqn" / f"{BREAKOUT}_{number}" / f"{BREAKOUT}.zip"


def test_train_gives_the_thesiss_learner_and_enjoy_and_record_video_open_it(logs, zoo, capsys):
    model = QuantumDQN.load(final(logs))
    assert (model.loss, model._n_updates, model.exploration_rate) == ("mse", 50, pytest.approx(1 - 0.99 * 200 / 250_000))
    assert list(logs.glob("tb/*/*/events*"))
    th.testing.assert_close(load_agent(final(logs).parent).q_net.state_dict(), model.q_net.state_dict(), atol=0, rtol=0)
    zoo("enjoy", *GAME, "-f", logs, "--no-render", "-n", 400, "--load-checkpoint", 300)
    assert "Atari Episode Score" in capsys.readouterr().out
    zoo("record_video", *GAME, "-f", logs, "--no-render", "-n", 10)
    assert next(logs.rglob("*.mp4")).stat().st_size > 1000


def test_our_command_computes_the_same_weights(logs, tmp_path):
    from sb3_quantum.runs.train import train

    train("hybrid_2c", BREAKOUT, tmp_path, steps=400, overrides={"learning_starts": 200, "batch_size": 4})
    assert same_weights(DQN.load(tmp_path / f"{BREAKOUT}.zip"), DQN.load(final(logs)))
    ours, zoos = find_runs([tmp_path]) + find_runs([logs])
    assert len(ours.episodes) > 0 and ours.episodes.equals(zoos.episodes) and ours.label == zoos.label


def test_continuing_keeps_the_count_and_epsilon_and_refills_the_buffer(logs, zoo, tmp_path):
    with pytest.raises(ValueError, match="already trained for 400 steps"):
        zoo("train", *TRAIN, "-i", final(logs), "-n", 400, "-f", tmp_path, *QUICK)
    zoo("train", *TRAIN, "-i", final(logs), "-n", 800, "-f", tmp_path, "-P", *QUICK)
    model = DQN.load(final(tmp_path, 2))
    assert (model.num_timesteps, model._n_updates) == (800, 100)
    assert model.exploration_rate == pytest.approx(1 - 0.99 * 600 / 250_000)
    assert find_runs([final(tmp_path, 2).parent])[0].episodes["step"].min() > 400


def test_n_envs_is_all_that_a_user_changes(zoo, tmp_path):
    zoo("train", *TRAIN, "-n", 1200, "-f", tmp_path, *QUICK, "n_envs:4")
    assert DQN.load(final(tmp_path))._n_updates == 250 and len(find_runs([tmp_path])[0].episodes) > 1
    zoo("record_video", *GAME, "-f", tmp_path, "--no-render", "-n", 5, "--n-envs", 1)
    assert list(tmp_path.rglob("*.mp4"))


def test_optimize_is_refused(zoo, tmp_path):
    with pytest.raises(ValueError, match="-optimize"):
        zoo("train", *TRAIN, "-n", 100, "-f", tmp_path, "-optimize", "--n-trials", 1, "--no-optim-plots")


def test_divergence_is_an_error_status_and_saves_nothing_bad(tmp_path):
    options = ["-n", 400, "-f", tmp_path, "--save-freq", 200, *QUICK, "policy_kwargs:dict(head_lr=1e30)"]
    assert "not finite" in python("-m", "rl_zoo3.train", *TRAIN, *options, status=1)
    assert [file.name for file in tmp_path.rglob("*.zip") if zipfile.is_zipfile(file)] == ["rl_model_200_steps.zip"]


def test_importing_the_package_patches_nothing():
    script = """
import sys, gymnasium, stable_baselines3 as sb3
before = gymnasium.wrappers.TimeLimit, dict(vars(sb3.DQN))
import sb3_quantum
assert before == (gymnasium.wrappers.TimeLimit, dict(vars(sb3.DQN))) and "rl_zoo3" not in sys.modules
import rl_zoo3
print(rl_zoo3.ALGOS["dqn"] is sb3.DQN, sb3_quantum.ppo.QuantumMlpPolicy.__name__, sb3_quantum.qrdqn.QuantumCnnPolicy.__name__)
"""
    assert "True QuantumMlpPolicy QuantumCnnPolicy" in python("-c", script)
