import json
import pickle
import runpy
import shutil
import sys

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch as th
from huggingface_hub import ModelCard
from sb3_contrib import QRDQN
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

import sb3_quantum as sq
from sb3_quantum.evaluation.recipe import EnvRecipe
from sb3_quantum.evaluation.trace import acting_network, q_values
from sb3_quantum.settings.layout import write_zoo_config
from tests.helpers import BREAKOUT, command, random_model, same_weights

OWN_CIRCUIT = dict(zip(("circuit", "input_params", "weight_params", "observables"), random_model(4), strict=True))
SMALL = {"buffer_size": 100, "learning_starts": 0}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported") / "agent"
    env = sq.make_env(BREAKOUT, reward_scale=10, env_kwargs={"max_num_frames_per_episode": 200})
    model = sq.QuantumDQN(sq.QuantumCnnPolicy, env, policy_kwargs={"n_layers": 1}, seed=0, **SMALL).learn(8)
    sq.export_agent(model, folder, episodes=1)
    return folder, model


@pytest.mark.parametrize(
    "build",
    [
        lambda: DQN(sq.QuantumCnnPolicy, sq.make_env(BREAKOUT, 2, life_penalty=1), policy_kwargs=dict(OWN_CIRCUIT), **SMALL),
        lambda: DQN(sq.ClassicalCnnPolicy, VecFrameStack(make_atari_env(BREAKOUT), 4), **SMALL),
        lambda: QRDQN(sq.qrdqn.QuantumCnnPolicy, sq.make_env(BREAKOUT), policy_kwargs={"n_quantiles": 2}, **SMALL),
        lambda: PPO(
            sq.ppo.QuantumCnnPolicy, sq.make_env(BREAKOUT), n_steps=8, batch_size=8, policy_kwargs={"encoder": "compact"}
        ),
        lambda: A2C(sq.ppo.QuantumMlpPolicy, gym.make("Pendulum-v1", g=3.0, max_episode_steps=7)),
        lambda: sq.QuantumDQN("QuantumMlpPolicy", make_vec_env("FrozenLake-v1", env_kwargs={"is_slippery": False}), **SMALL),
    ],
)
def test_export_and_load_without_pickle(build, tmp_path, monkeypatch):
    model = build().learn(8)
    sq.export_agent(model, tmp_path / "agent", episodes=0, bare=True)
    for module, name in ((pickle, "loads"), (pickle, "load"), (cloudpickle, "loads"), (th, "load")):
        monkeypatch.setattr(module, name, None)
    loaded = sq.load_agent(tmp_path / "agent")
    monkeypatch.undo()
    assert isinstance(loaded, type(model)) and EnvRecipe.of(loaded) == EnvRecipe.of(model)
    th.testing.assert_close(acting_network(loaded).state_dict(), acting_network(model).state_dict(), atol=0, rtol=0)
    observation = loaded.get_env().reset()
    outputs = [
        m.predict(observation, deterministic=True)[0] if q_values(m, observation) is None else q_values(m, observation)
        for m in (loaded, model)
    ]
    np.testing.assert_allclose(*outputs, atol=1e-6)
    assert getattr(loaded, "loss", None) == getattr(model, "loss", "huber" if type(model) is DQN else None)
    assert loaded.learn(8, reset_num_timesteps=False).num_timesteps > model.num_timesteps


def test_the_card_and_zoos_layout(exported, monkeypatch, capsys):
    folder, _ = exported
    names = {"README.md", "replay.gif", "circuit.png", f"dqn-{BREAKOUT}.zip", "config.yml", "args.yml", "env_kwargs.yml"}
    assert names | {"train_eval_metrics.zip"} <= {file.name for file in folder.iterdir()}
    card = ModelCard.load(folder / "README.md")
    assert len(card.data.eval_results) == 2 and "sticky actions 0.25" in card.text and str(folder.parent) not in card.content
    monkeypatch.setattr(
        sys, "argv", ["enjoy", "--algo", "dqn", "--env", BREAKOUT, "-f", str(folder), "--no-render", "-n", "60"]
    )
    runpy.run_module("rl_zoo3.enjoy", run_name="__main__")
    assert "Atari Episode Length 200" in capsys.readouterr().out
    with pytest.raises(ValueError, match="not empty"):
        sq.export_agent(exported[1], folder)


def edit(**changes):
    def apply(folder):
        data = json.loads((folder / "agent.json").read_text())
        for key, value in changes.items():
            (data if key in data else data["agent"])[key] = value
        (folder / "agent.json").write_text(json.dumps(data))

    return apply


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "agent.json").write_text("{"), "corrupt"),
        (lambda folder: (folder / "agent.json").write_text("[]"), "not an sb3-quantum agent"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"short"), "corrupt"),
        (lambda folder: (folder / "model.safetensors").unlink(), "missing"),
        (edit(format_version=2), "upgrade sb3-quantum"),
        (edit(policy="this.Policy"), "Unknown policy"),
        (edit(env={"id": "this:Env-v0", "preprocessing": "none"}), "Unknown env id"),
        (edit(hyperparams={"tensorboard_log": "elsewhere"}), "Unknown hyperparameter"),
        (edit(policy_kwargs={"n_layers": 2}), "size mismatch"),
        (edit(policy_kwargs={"n_layers": 10**9}), "larger network"),
    ],
)
def test_bad_files(spoil, message, exported, tmp_path):
    spoil(shutil.copytree(exported[0], tmp_path / "agent"))
    with pytest.raises(ValueError, match=message):
        sq.load_agent(tmp_path / "agent")
    assert "this" not in sys.modules


def test_an_env_that_cannot_be_rebuilt_is_not_exported(tmp_path):
    for env in (gym.wrappers.TransformReward(gym.make("CartPole-v1"), abs), VecFrameStack(make_vec_env("CartPole-v1"), 2)):
        with pytest.raises(ValueError, match="cannot be written down"):
            sq.export_agent(DQN(sq.QuantumMlpPolicy, env), tmp_path / "agent")
    assert not list(tmp_path.iterdir())


def test_push_and_load_with_revisions_and_the_cache(hub, exported, tmp_path):
    folder, model = exported
    sq.export_agent(DQN(sq.QuantumMlpPolicy, "CartPole-v1"), tmp_path / "other", episodes=0, bare=True)
    assert (
        command("push", folder, "lab/agent")
        == command("push", tmp_path / "other", "lab/open", "--public", "--episodes", 1)
        == 0
    )
    assert hub.private == {"lab/agent": True, "lab/open": False} and b'"lab/open"' in hub.repos["lab/open"][-1]["README.md"]
    assert hub.repos["lab/agent"][-1].keys() == {str(f.relative_to(folder)) for f in folder.rglob("*") if f.is_file()}
    hub.repos["lab/agent"].append(hub.repos["lab/open"][-1])
    assert EnvRecipe.of(sq.load_agent("lab/agent")).id == "CartPole-v1"
    first = sq.load_agent("lab/agent", revision=f"{1:040}")
    th.testing.assert_close(first.q_net.state_dict(), model.q_net.state_dict())
    assert set(hub.downloads) == {"agent.json", "model.safetensors"}
    for arguments, message in [
        ({"source": "lab/absent"}, "not found"),
        ({"source": "lab/agent", "revision": "v9"}, "no revision"),
    ]:
        with pytest.raises(ValueError, match=message):
            sq.load_agent(**arguments)

    hub.shutdown()
    hub.server_close()
    assert EnvRecipe.of(sq.load_agent("lab/agent")).id == "CartPole-v1"
    with pytest.raises(ConnectionError, match="Cannot reach"):
        sq.load_agent("lab/open")


def test_push_without_a_login(hub, exported, monkeypatch, capsys):
    monkeypatch.setenv("HF_TOKEN", "another")
    assert command("push", exported[0], "lab/agent") == 1 and "hf auth login" in capsys.readouterr().err


def test_a_stock_zip_needs_trust(hub, tmp_path):
    model = DQN("CnnPolicy", VecFrameStack(make_atari_env(BREAKOUT), 4), buffer_size=10)
    model.save(tmp_path / "stock" / f"dqn-{BREAKOUT}.zip")
    config = {"policy": "CnnPolicy", "env_wrapper": ["stable_baselines3.common.atari_wrappers.AtariWrapper"], "frame_stack": 4}
    write_zoo_config(tmp_path / "stock", config, "dqn", BREAKOUT, 0)
    hub.repos["sb3/dqn"] = [{file.name: file.read_bytes() for file in (tmp_path / "stock").iterdir()}]
    for source in ("sb3/dqn", tmp_path / "stock", tmp_path / "stock" / f"dqn-{BREAKOUT}.zip"):
        with pytest.raises(ValueError, match="trust_pickle=True"):
            sq.load_agent(source)
        loaded = sq.load_agent(source, trust_pickle=True)
        assert same_weights(loaded, model) and EnvRecipe.of(loaded).preprocessing == "sb3"
    assert len(sq.evaluate(loaded, 1, epsilon=1, protocol="strict").scores) == 1
