"""A researcher's own ansatz, env and algorithm, through the commands."""

import json
import sys

import cloudpickle
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch as th
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv

import sb3_quantum as sq
from sb3_quantum.config.names import ALGORITHMS
from sb3_quantum.hub.files import read_agent
from sb3_quantum.networks.parts import acting_circuit
from tests.helpers import by_statevector, command, sets, zoo

SETTING = """
default:
  n_timesteps: 600
  policy: sb3_quantum.QuantumMlpPolicy
  policy_kwargs: {circuit: "lab:ansatz", head_lr: 0.1}
  callback: {sb3_quantum.UseQuantumDQN: {exploration_steps: 300}}
  learning_rate: 5e-2
  learning_starts: 50
  gamma: 0
"""


def test_from_sweep_to_a_noisy_score(lab, tmp_path, monkeypatch, capsys):
    (tmp_path / "mine.yml").write_text(SETTING)
    grid = ["--grid", "policy_kwargs.circuit_kwargs.depth=1,3"]
    assert command("sweep", "mine.yml", "--env", "Sign-v0", "--gym-packages", "lab", *grid, "--out", "runs") == 0
    run = tmp_path / "runs" / "Sign-v0" / "mine,circuit_kwargs.depth=3" / "seed0"

    # From here on the ansatz is gone, and SB3 can load no pickle.
    lab.edit("def ansatz", "def no_longer_here")
    monkeypatch.setattr(cloudpickle, "loads", None)
    assert command("evaluate", run) == 2 and "--gym-packages lab" in capsys.readouterr().err and "lab" not in sys.modules
    assert command("report", "runs", "--gym-packages", "lab") == 0
    scores = pd.read_csv("report/scores.csv")
    assert scores["setting"].tolist() == [f"mine circuit_kwargs.depth={depth}" for depth in (1, 3)]
    assert (
        len(list(tmp_path.glob("report/circuit-*.png"))) == 2
        and "Not drawn" not in (tmp_path / "report/index.html").read_text()
    )
    assert command("export", run, "--out", "agent", "--gym-packages", "lab") == 0
    assert 'gym_packages=["lab"]' in (tmp_path / "agent" / "README.md").read_text()

    lab.forget()
    with pytest.raises(ValueError, match="never imports"):
        sq.load_agent("agent")
    assert "lab" not in sys.modules
    model = sq.load_agent("agent", gym_packages=["lab"])
    layer, inputs = acting_circuit(model), th.randn(2, 6)
    assert layer.parametrized_circuit.circuit.count_ops() == {"ry": 6, "rx": 6, "cx": 3, "crz": 3}
    np.testing.assert_allclose(layer(inputs).detach(), by_statevector(layer, inputs), atol=1e-5)
    assert sq.evaluate(model, 20).mean > 8.5  # guessing gets 5

    conditions = ["--noise", "fake_manila", "--noise", "depolarizing=0.5", "--shots", 100]
    assert command("evaluate", "agent", "--gym-packages", "lab", "--episodes", 20, *conditions, "--out", "study") == 0
    mild, severe = map(json.loads, (tmp_path / "study" / "evaluations.jsonl").read_text().splitlines())
    assert (mild["noise"], mild["shots"]) == ("fake_manila", 100) and np.mean(mild["scores"]) > 8 > np.mean(severe["scores"])


def test_a_wrapper_of_ones_own_needs_ones_consent(lab, capsys):
    assert (
        command("train", "mlp_dqn", "--env", "CartPole-v1", "--steps", 8, "--out", "run", *sets(env_wrapper="lab.Mirror")) == 0
    )
    assert command("export", "run", "--out", "agent", "--gym-packages", "lab", "--episodes", 1, "--bare") == 0
    for source in ("run", "agent"):
        assert command("evaluate", source) == 2 and "--gym-packages lab" in capsys.readouterr().err
    assert sq.load_agent("agent", gym_packages=["lab"]).get_env().env_is_wrapped(sys.modules["lab"].Mirror) == [True]


OFF_POLICY = {"learning_starts": 16, "batch_size": 4, "buffer_size": 100, "train_freq": 8, "gradient_steps": 1}
ON_POLICY = {"n_envs": 1, "n_steps": 16, "normalize": True}


@pytest.mark.parametrize(
    ("setting", "env_id", "changes"),
    [
        ("mlp_sac", "Pendulum-v1", OFF_POLICY),
        ("mlp_td3", "Pendulum-v1", OFF_POLICY),
        ("dqn", "CartPole-v1", OFF_POLICY),
        ("qrdqn", "CartPole-v1", OFF_POLICY),
        ("sac", "MountainCarContinuous-v0", OFF_POLICY | {"normalize": True}),
        ("ddpg", "Pendulum-v1", OFF_POLICY),
        ("tqc", "Pendulum-v1", OFF_POLICY),
        ("crossq", "Pendulum-v1", OFF_POLICY),
        ("a2c", "Pendulum-v1", ON_POLICY),
        ("trpo", "CartPole-v1", ON_POLICY | {"batch_size": 16}),
        ("ppo_lstm", "CartPoleNoVel-v1", ON_POLICY | {"batch_size": 16, "n_epochs": 1}),
        (
            "ppo",
            "CartPole-v1",
            ON_POLICY | {"batch_size": 16, "policy_kwargs__features_extractor_class": "sb3_quantum.QuantumFeaturesExtractor"},
        ),
    ],
)
def test_each_algorithm_trains_resumes_and_is_exported(setting, env_id, changes, tmp_path, capsys):
    run, short = tmp_path / "run", sets(env_kwargs__max_episode_steps=12) * ("NoVel" not in env_id)
    for steps in (32, 64):
        assert command("train", setting, "--env", env_id, "--out", run, "--steps", steps, *short, *sets(**changes)) == 0
    assert "Resuming at step 32" in capsys.readouterr().out
    algo = setting.removeprefix("mlp_")
    saved, loaded = ALGORITHMS[algo].load(run / f"{env_id}.zip"), sq.load_agent(run)
    assert isinstance(loaded, ALGORITHMS[algo]) and sq.report.run_table(sq.report.find_runs([run]))["steps"].tolist() == [64]
    observations = th.randn(3, *saved.observation_space.shape).numpy()
    np.testing.assert_array_equal(*(each.predict(observations, deterministic=True)[0] for each in (saved, loaded)))
    assert sq.export_agent(loaded, tmp_path / "agent", episodes=2, bare=True) == [sq.evaluate(loaded, 2)]
    assert read_agent(tmp_path / "agent").config.learner is None
    if "Extractor" in str(changes):
        assert acting_circuit(loaded) and not list(loaded.policy.mlp_extractor.parameters())


def test_hindsight_replay_resumes(tmp_path):
    gym.register("Bits-v0", BitFlippingEnv, kwargs={"n_bits": 3, "continuous": True})
    changes = sets(**OFF_POLICY, replay_buffer_class="HerReplayBuffer", policy_kwargs__n_qubits=3)
    for steps in (32, 64):
        assert command("train", "mlp_sac", "--env", "Bits-v0", "--out", tmp_path, "--steps", steps, *changes) == 0
    assert isinstance(sq.load_agent(tmp_path).replay_buffer, HerReplayBuffer)


def test_sac_resumes_with_its_entropy_weight(tmp_path):
    arguments = ["train", "mlp_sac", "--env", "Pendulum-v1", "--out", tmp_path, *sets(**OFF_POLICY | {"learning_rate": 0.01})]
    weights = []
    for steps in (160, 168):
        assert command(*arguments, "--steps", steps) == 0
        weights.append(SAC.load(tmp_path / "Pendulum-v1.zip").log_ent_coef.item())
    assert (
        weights[0] < -0.1 and weights[1] == pytest.approx(weights[0], abs=0.02) == sq.load_agent(tmp_path).log_ent_coef.item()
    )


def test_an_exported_agent_sees_what_zoos_normalised_env_shows(tmp_path):
    from rl_zoo3.utils import create_test_env, get_saved_hyperparams

    changes = sets(**ON_POLICY, batch_size=16, frame_stack=2)
    assert command("train", "ppo", "--env", "Pendulum-v1", "--steps", 64, "--out", tmp_path / "run", *changes) == 0
    assert command("export", tmp_path / "run", "--out", tmp_path / "agent", "--episodes", 0) == 0
    model, configs = sq.load_agent(tmp_path / "agent", seed=5), str(tmp_path / "run" / "Pendulum-v1")
    theirs = create_test_env("Pendulum-v1", 1, configs, 5, should_render=False, hyperparams=get_saved_hyperparams(configs)[0])
    np.testing.assert_array_equal(model.get_env().reset(), theirs.reset())
    assert abs(model.get_vec_normalize_env().obs_rms.mean).max() > 0.01
    zoo("enjoy", "--algo", "ppo", "--env", "Pendulum-v1", "-f", tmp_path / "agent", "--no-render", "-n", 5)
