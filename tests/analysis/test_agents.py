"""The diagnostics of whole agents, and the command that prints them."""

import json

import numpy as np
import pytest
import torch as th
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, PPO, SAC

from sb3_quantum import QuantumFeaturesExtractor, QuantumMlpPolicy, export_agent, load_agent, ppo, qrdqn, sac, set_backend
from sb3_quantum.analysis import diagnose, visited_latents
from sb3_quantum.analysis.agent import circuit_of, q_head
from sb3_quantum.evaluation.trace import trace_episode
from sb3_quantum.networks.parts import acting_trunk
from tests.helpers import DATA, command, scrambled
from tests.hub.conftest import hub  # noqa: F401

SMALL = {"n_qubits": 2, "n_layers": 2}
WITH_HIDDEN_LAYER = QuantumFeaturesExtractor.policy_kwargs(**SMALL) | {"net_arch": [8]}
MODELS = {
    "dqn": lambda: DQN(QuantumMlpPolicy, "CartPole-v1", buffer_size=10, policy_kwargs={**SMALL}),
    "qrdqn": lambda: QRDQN(qrdqn.QuantumMlpPolicy, "CartPole-v1", buffer_size=10, policy_kwargs=SMALL | {"n_quantiles": 3}),
    "extractor": lambda: DQN(
        "MlpPolicy", "CartPole-v1", buffer_size=10, policy_kwargs=QuantumFeaturesExtractor.policy_kwargs(**SMALL)
    ),
    "hidden layer": lambda: DQN("MlpPolicy", "CartPole-v1", buffer_size=10, policy_kwargs=WITH_HIDDEN_LAYER),
    "ppo": lambda: PPO(ppo.QuantumMlpPolicy, "CartPole-v1", policy_kwargs={**SMALL}),
    "sac": lambda: SAC(sac.QuantumMlpPolicy, "Pendulum-v1", buffer_size=10, policy_kwargs={**SMALL}),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_latents_and_q_are_those_of_the_episode(name):
    model = MODELS[name]()
    for parameter in model.policy.parameters():
        parameter.data.normal_()
    layer, trunk = circuit_of(model), acting_trunk(model)
    episode = list(trace_episode(model, seed=3, screens=False))
    latents = th.tensor(visited_latents(model, seed=3))
    with th.no_grad():
        expected = trunk.activation(trunk.latent(th.tensor(np.array([moment.features for moment in episode]))))
        np.testing.assert_allclose(latents, expected, atol=1e-5)
        has_linear_q = name in ("dqn", "qrdqn", "extractor")
        if has_linear_q:
            np.testing.assert_allclose(q_head(model)(layer(latents)), [moment.q for moment in episode], atol=1e-4)

    result = diagnose(model, samples=20, steps=5)
    assert result.spectrum_of == ("Q" if has_linear_q else "the circuit's outputs")
    assert not result.omitted and result.entanglement.shape == (5,) and result.spectrum.amplitudes.shape == (4, 2)


def test_diagnostics_ignore_noise_and_leave_the_model_alone():
    model = MODELS["dqn"]()
    scrambled(circuit_of(model))
    expected = diagnose(model, samples=20).to_json()
    set_backend(model, noise={"depolarizing": 0.2}, shots=3)
    before = th.get_rng_state(), np.random.get_state()[1].copy()
    assert diagnose(model, samples=20).to_json() == expected
    assert th.equal(th.get_rng_state(), before[0]) and (np.random.get_state()[1] == before[1]).all()
    assert circuit_of(model).condition["shots"] == 3 and not circuit_of(model)._forward_pre_hooks
    assert diagnose(model, samples=20, seed=1).to_json()["entanglement"] != expected["entanglement"]


def test_a_measure_that_the_circuit_does_not_allow_is_left_out():
    features, ansatz = zz_feature_map(4), real_amplitudes(4, reps=1)
    circuit = features.compose(ansatz), list(features.parameters), list(ansatz.parameters)
    result = diagnose(DQN(QuantumMlpPolicy, "CartPole-v1", buffer_size=10, policy_kwargs={"circuit": circuit}), samples=20)
    assert result.spectrum is None and list(result.omitted) == ["spectrum"] and result.effective_dimension > 1
    assert result.rows()[-1][:2] == ("Fourier spectrum", "left out") and "not affine" in result.rows()[-1][2]


def test_a_model_without_an_env_has_the_other_measures():
    model = MODELS["dqn"]()
    model.env = None
    result = diagnose(model, samples=20)
    assert list(result.omitted) == ["entanglement", "effective_dimension", "spectrum"] and result.gradient_variance > 0
    assert all("no env" in reason for reason in result.omitted.values())


def test_the_cost_is_bounded(monkeypatch):
    wide = DQN(QuantumMlpPolicy, "CartPole-v1", buffer_size=10, policy_kwargs={"n_qubits": 25, "n_layers": 1})
    result = diagnose(wide)
    assert len(result.omitted) == 6 and "too long" in result.omitted["spectrum"] and result.costs[0].two_qubit_gates == 25

    monkeypatch.setattr("sb3_quantum.analysis.diagnostics.WORK_PER_MEASURE", 3000)
    result = diagnose(MODELS["dqn"]())
    assert "too long" in result.omitted["gradient_variance"] and 10 <= result.samples["expressibility"] < 100
    assert diagnose(MODELS["dqn"](), samples=200).samples["gradient_variance"] == 200


def test_inspect_a_shipped_agent(tmp_path, capsys):
    file = tmp_path / "new" / "pong.json"
    assert command("inspect", "hybrid-pong", "--steps", 20, "--samples", 50, "--backend", "fake_manila", "--out", file) == 0
    printed, saved = capsys.readouterr().out, json.loads(file.read_text())
    assert (saved["format_version"], saved["qubits"], saved["weights"], len(saved["entanglement"])) == (1, 4, 84, 20)
    assert saved["spectrum"]["frequencies"] == [0, 1] and np.shape(saved["spectrum"]["amplitudes"]) == (24, 2)
    assert [cost["backend"] for cost in saved["costs"]] == ["all-to-all", "fake_manila"]
    for field in ("gradient_variance", "expressibility", "entangling_capability", "effective_dimension"):
        assert f"{saved[field]:.3g}" in next(line for line in printed.splitlines() if field.replace("_", " ") in line)


def test_a_run_its_export_and_its_upload_have_the_same_diagnostics(hub, tmp_path, capsys):  # noqa: F811
    run = DATA / "release_0.2" / "normalized"
    export_agent(load_agent(run), tmp_path / "agent", episodes=0, bare=True)
    hub.repos["lab/agent"] = [{file.name: file.read_bytes() for file in (tmp_path / "agent").iterdir()}]
    printed = []
    for agent in (run, tmp_path / "agent", "lab/agent"):
        assert command("inspect", agent, "--samples", 20) == 0
        printed.append(capsys.readouterr().out)
    assert len(set(printed)) == 1 and "effective dimension" in printed[0] and "left out" not in printed[0]


def test_inspect_refuses_bad_input(tmp_path, capsys):
    classical = DQN(QuantumMlpPolicy, "CartPole-v1", buffer_size=10, policy_kwargs={"classical_core": True})
    export_agent(classical, tmp_path / "classical", episodes=0, bare=True)
    agent = DATA / "release_0.2" / "a2c_agent"
    for arguments, message in [
        ([tmp_path / "classical"], "no circuit"),
        ([agent, "--backend", "fake_manilla"], "fake_manila"),
        ([agent, "--samples", 10**7], "at most 1,000,000"),
        ([agent, "--out", tmp_path], "is a folder"),
    ]:
        assert command("inspect", *arguments) == 2 and message in capsys.readouterr().err
