import shutil

import pytest
import torch as th
from stable_baselines3 import DQN, PPO, SAC

import sb3_quantum as sq
from sb3_quantum.networks.parts import acting_trunk
from tests.helpers import BREAKOUT, PONG, command, same_weights, train


@pytest.mark.parametrize(
    ("rules", "options", "said"),
    [
        ({}, {}, "took encoder, latent, circuit, head\n"),
        ({"full_action_space": True}, {}, "took encoder, latent, circuit; new: head"),
        ({}, {"classical_core": True}, "took encoder, latent, head; new: circuit"),
        ({}, {"entangler": "cx"}, "took encoder, latent, head; new: circuit"),
        ({}, {"init_parts": ["Encoder"]}, "took encoder; new: latent, circuit, head"),
    ],
)
def test_the_matching_parts_are_taken_and_named(rules, options, said, capsys):
    source = sq.load_agent("hybrid-pong")
    network = dict(source.policy.options) | {"init_from": "hybrid-pong"} | options
    model = DQN(sq.QuantumCnnPolicy, sq.make_env(BREAKOUT, **rules), buffer_size=9, policy_kwargs=network)
    assert said in capsys.readouterr().out
    theirs = source.q_net.state_dict()
    for part, prefix in {"encoder": "features_", "latent": ".latent.", "circuit": ".core.", "head": ".head."}.items():
        for copy in (model.q_net, model.q_net_target):
            equal = [th.equal(tensor, theirs[name]) for name, tensor in copy.state_dict().items() if prefix in name]
            assert equal == [part in model.policy.parts_taken] * len(equal) != []


def test_parts_go_from_one_algorithm_to_another_but_heads_do_not(tmp_path):
    train("mlp_dqn", "CartPole-v1", tmp_path, steps=64, overrides={"learning_starts": 8})
    model = PPO(sq.ppo.QuantumMlpPolicy, "CartPole-v1", policy_kwargs={"init_from": str(tmp_path)})
    assert model.policy.parts_taken == ["latent", "circuit"]
    assert th.equal(acting_trunk(model).core.weight, acting_trunk(sq.load_agent(tmp_path)).core.weight)
    first = SAC(sq.sac.QuantumMlpPolicy, "Pendulum-v1", policy_kwargs={"critic_arch": [4]})
    first.save(tmp_path / "sac.zip")
    second = SAC(sq.sac.QuantumMlpPolicy, "Pendulum-v1", policy_kwargs={"critic_arch": [4], "init_from": tmp_path / "sac.zip"})
    assert same_weights(first, second)


def test_what_does_not_match_is_refused():
    for options, message in (({}, "in any part"), ({"encoder": "scene", "init_parts": ["circuit"]}, "Matching: encoder")):
        with pytest.raises(ValueError, match=message):
            DQN(sq.QuantumCnnPolicy, sq.make_env(PONG), buffer_size=9, policy_kwargs={"init_from": "hybrid-pong", **options})


def test_a_run_does_not_need_its_source_again(tmp_path, capsys):
    train("mlp_dqn", "CartPole-v1", tmp_path / "source", steps=64, overrides={"learning_starts": 8})
    changes = {"policy_kwargs.init_from": str(tmp_path / "source"), "learning_starts": 8}
    record = train("mlp_dqn", "CartPole-v1", tmp_path / "run", steps=32, overrides=changes)
    assert list(record.starts[0]["parts_taken"]) == ["latent", "circuit", "head"]
    shutil.rmtree(tmp_path / "source")
    capsys.readouterr()
    assert DQN.load(tmp_path / "run" / "CartPole-v1.zip").num_timesteps == 32
    assert command("resume", tmp_path / "run", "--steps", 64) == 0
    assert command("export", tmp_path / "run", "--out", tmp_path / "agent", "--episodes", 0, "--bare") == 0
    assert sq.load_agent(tmp_path / "agent").num_timesteps == 64 and "took" not in capsys.readouterr().out


@pytest.mark.parametrize(("n_qubits", "n_layers", "is_taken"), [(4, 5, True), (6, 3, False)])
def test_a_circuit_of_another_size_is_not_taken_for_having_as_many_weights(n_qubits, n_layers, is_taken, tmp_path):
    source = DQN(sq.QuantumMlpPolicy, "CartPole-v1")  # by default 4 qubits and 5 layers
    source.save(tmp_path / "source.zip")
    options = {"n_qubits": n_qubits, "n_layers": n_layers, "init_from": tmp_path / "source.zip"}
    model = DQN(sq.QuantumMlpPolicy, "CartPole-v1", policy_kwargs=options)
    assert acting_trunk(model).core.weight.shape == acting_trunk(source).core.weight.shape
    assert ("circuit" in model.policy.parts_taken) == is_taken
