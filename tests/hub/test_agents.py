import json
import pickle
import shutil
import sys
from collections import OrderedDict

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch as th
import yaml
from huggingface_hub import ModelCard
from qiskit.circuit.library import UnitaryGate
from qiskit.quantum_info import Operator, random_unitary
from sb3_contrib import QRDQN
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecCheckNan, VecFrameStack, VecNormalize

import sb3_quantum as sq
from sb3_quantum.config.files import load_setting
from sb3_quantum.envs.describe import env_recipe
from sb3_quantum.evaluation.trace import q_values
from sb3_quantum.networks.parts import acting_network
from sb3_quantum.zoo.folders import write_zoo_config
from tests.helpers import BREAKOUT, DATA, command, python, random_circuit, same_weights, scrambled, train, zoo

OWN_CIRCUIT = dict(zip(("circuit", "input_params", "weight_params", "observables"), random_circuit(4), strict=True))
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
        lambda: SAC("MlpPolicy", "Pendulum-v1", policy_kwargs=sq.QuantumFeaturesExtractor.policy_kwargs(n_layers=1), **SMALL),
        lambda: A2C(sq.ppo.QuantumMlpPolicy, gym.make("Pendulum-v1", g=3.0, max_episode_steps=7), use_rms_prop=False),
        lambda: PPO(
            sq.ppo.QuantumMlpPolicy, VecFrameStack(VecNormalize(make_vec_env("CartPole-v1")), 2), n_steps=8, batch_size=8
        ),
        lambda: sq.QuantumDQN("QuantumMlpPolicy", make_vec_env("FrozenLake-v1", env_kwargs={"is_slippery": False}), **SMALL),
    ],
)
def test_export_and_load_without_pickle(build, tmp_path, monkeypatch):
    model = build().learn(8)
    sq.export_agent(model, tmp_path / "agent", episodes=0, bare=True)
    for module, name in ((pickle, "loads"), (pickle, "load"), (cloudpickle, "loads"), (th, "load")):
        monkeypatch.setattr(module, name, None)
    loaded = sq.load_agent(tmp_path / "agent", n_envs=model.n_envs)
    monkeypatch.undo()
    assert isinstance(loaded, type(model)) and env_recipe(loaded) == env_recipe(model)
    th.testing.assert_close(acting_network(loaded).state_dict(), acting_network(model).state_dict(), atol=0, rtol=0)
    observation = loaded.get_env().reset()
    outputs = [
        m.predict(observation, deterministic=True)[0] if q_values(m, observation) is None else q_values(m, observation)
        for m in (loaded, model)
    ]
    np.testing.assert_allclose(*outputs, atol=1e-6)
    assert loaded.policy.optimizer_class is model.policy.optimizer_class
    assert getattr(loaded, "loss", None) == getattr(model, "loss", "huber" if isinstance(loaded, sq.QuantumDQN) else None)
    assert loaded.learn(8, reset_num_timesteps=False).num_timesteps > model.num_timesteps


def test_the_card_and_zoos_layout(exported, capsys):
    folder, _ = exported
    names = {"README.md", "replay.gif", "circuit.png", f"dqn-{BREAKOUT}.zip", "config.yml", "args.yml", "env_kwargs.yml"}
    assert names | {"train_eval_metrics.zip"} <= {file.name for file in folder.iterdir()}
    card = ModelCard.load(folder / "README.md")
    assert len(card.data.eval_results) == 2 and "sticky actions 0.25" in card.text and str(folder.parent) not in card.content
    zoo("enjoy", "--algo", "dqn", "--env", BREAKOUT, "-f", folder, "--no-render", "-n", 60)
    assert "Atari Episode Length 200" in capsys.readouterr().out
    with pytest.raises(ValueError, match="not empty"):
        sq.export_agent(exported[1], folder)


def edit(**changes):
    def apply(folder):
        data = json.loads((folder / "agent.json").read_text())
        for key, value in changes.items():
            places = (data, data["agent"], data["agent"]["hyperparams"])
            next((place for place in places if key in place), places[-1])[key] = value
        (folder / "agent.json").write_text(json.dumps(data))

    return apply


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "agent.json").write_text("{"), "damaged"),
        (lambda folder: (folder / "agent.json").write_text("{}"), "not an sb3-quantum agent"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"short"), "damaged"),
        (lambda folder: (folder / "model.safetensors").unlink(), "missing"),
        (edit(format_version=99), "upgrade sb3-quantum"),
        (edit(policy="this.Policy"), "neither this package's nor SB3's"),
        (edit(env="this:Env-v0"), "Unknown env id"),
        (edit(env="LunarLander-v2"), "has no LunarLander-v2, only LunarLander-v3"),
        (edit(env="Zen-v0", gym_packages=["this"]), "--gym-packages this"),
        (edit(env="GymV26Environment-v0", env_kwargs={"env_id": "this:Env-v0"}), "would import this"),
        (edit(env_wrapper="this.Wrapper"), "has the wrapper this.Wrapper"),
        (edit(env_wrapper=[{"sb3_quantum.AtariProtocol": {"noop_max": 1e9}}]), "noop_max"),
        (edit(policy_kwargs="__import__('this')"), "Python code"),
        (edit(policy_kwargs={"observables": ["!object:this.Thing"]}), "Python code or objects"),
        (edit(policy_kwargs={"circuit": "this:circuit"}), "not stored its circuit"),
        (edit(policy_kwargs={"features_extractor_class": "this.Extractor"}), "code of its own"),
        (edit(policy_kwargs={"n_layers": 1, "measure": "X" * 10**6}), "at most 16 letters"),
        (edit(tensorboard_log="elsewhere"), "Unknown key"),
        (edit(policy_kwargs={"n_layers": 2}), "size mismatch"),
        (edit(policy_kwargs={"n_layers": 10**9}), "n_layers"),
    ],
)
def test_bad_files(spoil, message, exported, tmp_path):
    spoil(shutil.copytree(exported[0], tmp_path / "agent"))
    with pytest.raises(ValueError, match=message):
        sq.load_agent(tmp_path / "agent")
    assert "this" not in sys.modules


def test_an_env_that_cannot_be_rebuilt_is_not_exported(tmp_path):
    for env in (gym.wrappers.TransformReward(gym.make("CartPole-v1"), abs), VecCheckNan(make_vec_env("CartPole-v1"))):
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
    assert env_recipe(sq.load_agent("lab/agent")).id == "CartPole-v1"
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
    assert env_recipe(sq.load_agent("lab/agent")).id == "CartPole-v1"
    with pytest.raises(ConnectionError, match="Cannot reach"):
        sq.load_agent("lab/open")


def test_a_push_names_its_repo_and_leaves_nothing_of_an_earlier_agent(hub, exported, tmp_path):
    second = tmp_path / "second"
    sq.export_agent(A2C("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1"))), second, episodes=0, repo_id="lab/draft")
    names = {file.relative_to(second).as_posix() for file in second.rglob("*") if file.is_file()}
    card = (second / "README.md").read_bytes().replace(b"\n", b"\r\n") + b'Its twin: load_agent("lab/twin")'
    (second / "README.md").write_bytes(card)
    for name in ("secret_config.yml", "a2c-drafts.zip"):
        (second / name).write_text("not for the Hub")
    own = {".gitattributes": b"", "LICENSE": b"MIT", "paper/config.yml": b"", "data.zip": b""}
    own |= dict.fromkeys(["dqn-checkpoints.zip", "ppo-CartPole-v1.zip", "dqn/logs.zip"], b"")
    hub.repos["lab/agent"] = [own]

    assert command("push", exported[0], "lab/agent") == 0
    first = hub.repos["lab/agent"][-1]
    assert b'model = load_agent("lab/agent")' in first["README.md"]
    assert command("push", second, "lab/agent") == 0
    assert hub.repos["lab/agent"][-1].keys() == names | own.keys()
    assert hub.repos["lab/agent"][-1]["README.md"] == card.replace(b"lab/draft", b"lab/agent")
    assert (second / "README.md").read_bytes() == card
    assert command("push", exported[0], "lab/agent") == 0 and hub.repos["lab/agent"][-1] == first


def test_a_first_push_deletes_nothing(hub, exported):
    hub.repos["lab/zoo"] = [dict.fromkeys(["ppo-Pendulum-v1.zip", "vec_normalize.pkl"], b"")]
    assert command("push", exported[0], "lab/zoo") == 0 and hub.repos["lab/zoo"][0].keys() < hub.repos["lab/zoo"][1].keys()


def test_push_without_a_login(hub, exported, monkeypatch, capsys):
    monkeypatch.setenv("HF_TOKEN", "another")
    assert command("push", exported[0], "lab/agent") == 1 and "hf auth login" in capsys.readouterr().err


def test_a_stock_zip_from_the_hub_needs_trust(hub, tmp_path):
    model = DQN("CnnPolicy", VecFrameStack(make_atari_env(BREAKOUT), 4), buffer_size=10)
    model.save(tmp_path / "stock" / f"dqn-{BREAKOUT}.zip")
    write_zoo_config(tmp_path / "stock", load_setting("dqn", BREAKOUT))
    hub.repos["sb3/dqn"] = [{file.name: file.read_bytes() for file in (tmp_path / "stock").iterdir()}]
    with pytest.raises(ValueError, match="trust_pickle=True"):
        sq.load_agent("sb3/dqn")
    for source, trust in (("sb3/dqn", True), (tmp_path / "stock", False)):
        loaded = sq.load_agent(source, trust_pickle=trust)
        assert same_weights(loaded, model) and env_recipe(loaded).is_atari
    assert len(sq.evaluate(loaded, 1, epsilon=1, protocol="strict").scores) == 1


@pytest.mark.parametrize("normalize", [True, "{'norm_obs': True, 'norm_reward': False}", "dict(norm_reward=False)"])
def test_a_normalised_agent_in_the_layout_of_the_sb3_organisation(normalize, hub, tmp_path):
    env = VecNormalize(make_vec_env("Pendulum-v1", seed=0), norm_reward=normalize is True)
    model = A2C("MlpPolicy", env, seed=0).learn(50)
    model.save(tmp_path / "repo" / "a2c-Pendulum-v1.zip")
    env.save(tmp_path / "repo" / "vec_normalize.pkl")
    section = OrderedDict(n_timesteps=1e6, normalize=normalize, policy="MlpPolicy")
    (tmp_path / "repo" / "config.yml").write_text(yaml.dump(section))
    (tmp_path / "repo" / "args.yml").write_text(yaml.dump(OrderedDict(algo="a2c", env="Pendulum-v1", n_timesteps=-1, seed=1)))
    hub.repos["sb3/a2c"] = [{file.name: file.read_bytes() for file in (tmp_path / "repo").iterdir()}]
    loaded = sq.load_agent("sb3/a2c", trust_pickle=True)
    np.testing.assert_array_equal(loaded.get_vec_normalize_env().obs_rms.var, env.obs_rms.var)
    assert sq.evaluate(loaded, 2) == sq.evaluate(model, 2)
    (tmp_path / "repo" / "config.yml").write_text((tmp_path / "repo" / "config.yml").read_text()[:-30])
    with pytest.raises(ValueError, match=r"config\.yml"):
        sq.load_agent(tmp_path / "repo")


@pytest.mark.parametrize(
    ("env_id", "message"),
    [
        ("LunarLander-v2", "has no LunarLander-v2, only LunarLander-v3"),
        ("Pendulum-v0", "has no Pendulum-v0, only Pendulum-v1"),
        ("HalfCheetah-v3", "Cannot make the env HalfCheetah-v3"),
        ("AntBulletEnv-v0", "Unknown env id 'AntBulletEnv-v0'"),
    ],
)
def test_an_agent_on_the_hub_for_an_env_that_is_gone(env_id, message, hub, tmp_path, capsys):
    A2C("MlpPolicy", "CartPole-v1").save(tmp_path / "model.zip")
    hub.repos["sb3/old"] = [
        {
            f"a2c-{env_id}.zip": (tmp_path / "model.zip").read_bytes(),
            "config.yml": yaml.dump(OrderedDict(n_timesteps=1e6, policy="MlpPolicy")).encode(),
            "args.yml": yaml.dump(OrderedDict(algo="a2c", env=env_id, gym_packages=[], trained_agent="")).encode(),
        }
    ]
    assert command("evaluate", "sb3/old", "--trust-pickle") == 2 and message in capsys.readouterr().err


def test_reading_statistics_runs_no_pickle(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    run = shutil.copytree(DATA / "release_0.2" / "normalized", tmp_path / "run")
    (run / "CartPole-v1" / "vecnormalize.pkl").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ValueError, match=r"vecnormalize\.pkl is damaged"):
        sq.load_agent(run)
    assert not (tmp_path / "sprung").exists()


def test_an_agent_trains_on_as_it_was_trained(tmp_path):
    train("mlp_dqn", "CartPole-v1", tmp_path, steps=16, overrides={"policy_kwargs.optimizer_class": "torch.optim.NAdam"})
    assert command("export", tmp_path, "--out", tmp_path / "agent", "--episodes", 0) == 0
    for source in (tmp_path, tmp_path / "agent"):
        model = sq.load_agent(source)
        assert isinstance(model.policy.optimizer, th.optim.NAdam) and model.lr_schedule(0.25) == pytest.approx(0.005)
    assert "learning_rate: lin_0.02" in (tmp_path / "agent" / "README.md").read_text()


class OwnOptimizer(th.optim.SGD):
    pass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": lambda left: 0.01 * left**2}, "schedule of its own"),
        ({"policy_kwargs": {"optimizer_class": OwnOptimizer}}, "OwnOptimizer"),
    ],
)
def test_what_cannot_be_stored_stops_further_training(options, message, tmp_path):
    sq.export_agent(DQN(sq.QuantumMlpPolicy, "CartPole-v1", **SMALL, **options), tmp_path / "first", episodes=1, bare=True)
    sq.export_agent(sq.load_agent(tmp_path / "first"), tmp_path / "second", episodes=1, bare=True)
    with pytest.raises(ValueError, match=message):
        sq.load_agent(tmp_path / "second").learn(16)


def test_an_export_keeps_the_users_own_gates(tmp_path):
    circuit, inputs, weights = sq.layered_circuit(2, 2, entangler="cx")
    circuit.append(UnitaryGate(random_unitary(4, seed=0)), [1, 0])
    circuit.barrier()
    model = DQN(sq.QuantumMlpPolicy, "CartPole-v1", policy_kwargs={"circuit": (circuit, inputs, weights)})
    scrambled(model.q_net.q_net.trunk.core)
    sq.export_agent(model, tmp_path / "agent", episodes=0, bare=True)
    loaded, observations = sq.load_agent(tmp_path / "agent"), th.randn(5, 4)
    layer = loaded.q_net.q_net.trunk.core
    assert [item.name for item in layer.parametrized_circuit.circuit.data[:8]] == [item.name for item in circuit.data[:8]]
    bound = circuit.assign_parameters(dict(zip(inputs + weights, [0.3] * 4 + layer.weight.tolist(), strict=True)))
    assert Operator(layer.bind(th.full((4,), 0.3, dtype=th.float64))).equiv(bound)
    for each in (model, loaded):
        sq.set_backend(each, noise="fake_manila")
    th.testing.assert_close(loaded.q_net(observations), model.q_net(observations), atol=1e-6, rtol=0)


def test_a_zip_cannot_name_a_function_in_the_place_of_its_circuit(lab, tmp_path):
    train("mlp_dqn", "CartPole-v1", "run", steps=8, overrides={"policy_kwargs.circuit": "lab:ansatz"})
    model = sq.load_agent("run")
    model.q_net.q_net.trunk.own_circuit = "lab:ansatz"
    model.save(tmp_path / "run" / "CartPole-v1.zip")
    lab.forget()
    with pytest.raises(ValueError, match="circuit that is stored"):
        sq.load_agent("run")
    assert "lab" not in sys.modules


def test_a_command_inside_an_agents_folder_imports_none_of_its_files(tmp_path):
    sq.export_agent(DQN(sq.QuantumMlpPolicy, "CartPole-v1"), tmp_path, episodes=0, bare=True)
    for optional in ("triton", "tensorflow", "pybullet_envs_gymnasium", "dill", "optree", "cupy", "own_env"):
        (tmp_path / f"{optional}.py").write_text("open('sprung', 'w')\nraise ImportError")
    # With -P, as under the installed command, Python itself leaves the current folder out of its path.
    python("-P", "-m", "sb3_quantum", "evaluate", ".", "--episodes", 1, cwd=tmp_path)
    assert not (tmp_path / "sprung").exists()
    python("-P", "-m", "sb3_quantum", "evaluate", ".", "--gym-packages", "own_env", cwd=tmp_path, status=2)
    assert (tmp_path / "sprung").exists()


@pytest.mark.parametrize("trust_pickle", [False, True])
@pytest.mark.parametrize(
    ("setting", "changes", "updates"),
    [
        ("mlp_a2c", {"n_steps": 4}, 2),
        ("dqn", {"train_freq": 4, "gradient_steps": 1} | SMALL, 2),
        ("mlp_dqn", {"train_freq": 4} | SMALL, 8),
    ],
)
def test_a_loaded_agent_updates_as_often_as_its_run_or_not_at_all(setting, changes, updates, trust_pickle, tmp_path):
    train(setting, "CartPole-v1", tmp_path, steps=16, overrides={"n_envs": 4, **changes})

    def updates_in_32_steps(**options):
        model = sq.load_agent(tmp_path, trust_pickle=trust_pickle, **options)
        before = model._n_updates
        return model.learn(32)._n_updates - before

    if setting == "mlp_dqn":  # QuantumDQN counts the steps of all envs together
        assert updates_in_32_steps() == updates
    else:
        with pytest.raises(ValueError, match="n_envs=4"):
            updates_in_32_steps()
    assert updates_in_32_steps(n_envs=4) == updates and updates_in_32_steps(n_envs=1) == 8
