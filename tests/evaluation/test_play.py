import numpy as np
import pytest
import torch as th
from PIL import Image
from qiskit import qasm3
from qiskit.quantum_info import Statevector
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.evaluation import evaluate_policy

import sb3_quantum as sq
from sb3_quantum.evaluation.recipe import EnvRecipe
from sb3_quantum.evaluation.trace import moments, q_values
from sb3_quantum.hub.load import shipped_agents
from tests.helpers import BREAKOUT, command


@pytest.fixture(scope="module")
def pong():
    return sq.load_agent("hybrid-pong")


def test_the_shipped_pong_agent_wins(pong):
    assert isinstance(pong, DQN) and sq.evaluate(pong, 10, epsilon=0.01).mean >= 18


@pytest.mark.parametrize("name", shipped_agents())
def test_shipped_agents_are_small_hybrids_with_their_env(name):
    model = sq.load_agent(name)
    assert isinstance(model.q_net.q_net.trunk.core, sq.QuantumLayer) and name.split("-")[1] in EnvRecipe.of(model).id.lower()
    assert sum(file.stat().st_size for file in shipped_agents()[name].iterdir()) < 600_000


def test_scores_are_sb3s_and_raw():
    model = sq.QuantumDQN("QuantumCnnPolicy", sq.make_env(BREAKOUT, reward_scale=100), seed=3)
    model.q_net.q_net.head.bias.data[2] = 10  # always LEFT, where some balls arrive
    expected = evaluate_policy(model, sq.make_env(BREAKOUT, seed=0), 1)[0]
    assert sq.evaluate(model, 2, epsilon=0).scores == [expected] * 2 and expected > 0
    strict = sq.evaluate(model, 4, epsilon=0.3, protocol="strict")
    assert len(set(strict.scores)) > 1 and strict == sq.evaluate(model, 4, epsilon=0.3, protocol="Strict")


def test_agreement_with_the_ideal_circuit():
    model = sq.QuantumDQN("QuantumMlpPolicy", "CartPole-v1", seed=0)
    assert sq.evaluate(model, 2).agreement is None
    agreements = []
    for options in ({"noise": {}}, {"shots": 1}):
        sq.set_backend(model, **options)
        agreements.append(sq.evaluate(model, 5).agreement)
    assert agreements[0] == 1 and 0.2 < agreements[1] < 0.8
    with pytest.raises(ValueError, match="for Atari"):
        sq.evaluate(model, protocol="strict")
    with pytest.raises(ValueError, match="no circuit"):
        sq.set_backend(DQN("MlpPolicy", "CartPole-v1"), shots=5)


def test_the_qasm_gives_the_agents_q_values_and_the_gifs_z(pong, tmp_path):
    assert command("qasm", "hybrid-pong", "--out", tmp_path / "first.qasm") == 0
    state, (trunk, head) = Statevector(qasm3.load(tmp_path / "first.qasm")), pong.q_net.q_net
    readings = th.tensor([[state.expectation_value(op).real for op in trunk.core.observables]], dtype=th.float32)
    np.testing.assert_allclose(head(readings).detach(), q_values(pong, EnvRecipe.of(pong).make(0).reset()), atol=1e-5)
    z = [state.probabilities([qubit]) @ [1, -1] for qubit in range(state.num_qubits)]
    np.testing.assert_allclose(next(moments(pong)).z, z, atol=1e-5)


def test_gifs(tmp_path, capsys):
    assert command("play", "Hybrid-Pong", "--steps", 30, "--out", tmp_path / "pong.gif") == 0
    with Image.open(tmp_path / "pong.gif") as gif:
        assert gif.n_frames == 30 and gif.width > gif.height
    assert command("play", "hybrid-pang") == 2 and "Did you mean 'hybrid-pong'" in capsys.readouterr().err


def test_moments_of_an_actor_critic():
    moment = next(moments(PPO(sq.ppo.QuantumCnnPolicy, sq.make_env(BREAKOUT))))
    assert moment.q is None and moment.z.shape == (4,) and moment.image().size == (160, 210)
