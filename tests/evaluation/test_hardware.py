"""Agents on a billed backend: whole games, and a sample of states as one job."""

import json

import gymnasium as gym
import numpy as np
import pytest
import qiskit_ibm_runtime as runtime
import torch as th
from filelock import FileLock
from qiskit.primitives import BaseEstimatorV2, StatevectorEstimator
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC

import sb3_quantum as sq
from sb3_quantum.evaluation import hardware
from sb3_quantum.evaluation.player import Episode
from sb3_quantum.networks.parts import acting_circuit
from sb3_quantum.quantum.backends.jobs import BudgetError, JobError
from tests.helpers import command, scrambled
from tests.ibm_service import CANCELLED, DONE, LOST, Service

TINY = {"n_qubits": 2, "n_layers": 2}
FEW = ("--states", 6, "--shots", 200, "--episodes", 1)


class Distorted(BaseEstimatorV2):
    """A paid service whose expectation values are the exact ones times ``factor``."""

    def __init__(self, factor):
        self.factor, self.rows = factor, []

    def run(self, pubs, *, precision=None):
        ((circuit, observables, values),) = pubs
        self.rows.append(len(values))
        return StatevectorEstimator().run(
            [(circuit, [dict_times(each, self.factor) for each in observables.tolist()], values)]
        )


def dict_times(terms, factor):
    return {label: factor * weight for label, weight in terms.items()}


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)


@pytest.fixture
def model():
    model = DQN(sq.QuantumMlpPolicy, gym.make("CartPole-v1", max_episode_steps=30), policy_kwargs={**TINY}, seed=0)
    scrambled(acting_circuit(model))
    return model


@pytest.fixture
def service(model, tmp_path, monkeypatch):
    """The user's account leads to the service in memory, and ``agent`` is in the current folder."""
    service = Service()
    monkeypatch.setattr(runtime, "QiskitRuntimeService", lambda: service)
    monkeypatch.chdir(tmp_path)
    sq.export_agent(model, "agent", episodes=0, bare=True)
    return service


def test_whole_games_are_priced_before_the_first_job(model):
    steps = sq.evaluate(model, 1).steps
    backend = Distorted(1)
    sq.set_backend(model, backend, shots=100, max_seconds=2.035 * steps - 0.01)
    with pytest.raises(BudgetError, match=f"{steps} jobs.*about {steps * 2.035:.0f} s.*Nothing was sent"):
        sq.evaluate(model, 1)
    assert not backend.rows
    sq.set_backend(model, backend, shots=100, max_seconds=2.035 * steps + 0.01)
    assert sq.evaluate(model, 1).agreement == 1 and backend.rows == [1] * steps


def test_the_default_budget_refuses_whole_games(model):
    service = Service()
    sq.set_backend(model, service.device)
    with pytest.raises(BudgetError, match="180 s"):
        sq.evaluate(model, 20)
    assert not service.programs


def test_a_failure_keeps_the_scores_that_were_paid_for(model, monkeypatch):
    backend = Distorted(1)
    sq.set_backend(model, backend, shots=10)
    shortest = min(sq.evaluate(model, 2, epsilon=0.5).scores)
    with pytest.raises(JobError) as caught:
        sq.evaluate(model, 2, epsilon=0.5, progress=lambda _: monkeypatch.setattr(backend, "factor", None))
    assert f"the scores [{shortest}" in caught.value.__notes__[0]


def test_the_figures_against_a_known_distortion(model):
    """This head's Q-values are (1 + <Z>) / 2, so a change of sign swaps the two actions."""
    backend = Distorted(-1)
    weights, generator = acting_circuit(model).weight.clone(), th.get_rng_state()
    result = sq.compare_on_backend(model, backend, states=500, shots=1000, episodes=2)
    assert acting_circuit(model).is_ideal and th.equal(weights, acting_circuit(model).weight)
    assert th.equal(generator, th.get_rng_state())

    seen = []
    with model.q_net.register_forward_hook(lambda _, __, q: seen.append(q)):
        assert result.scores == sq.evaluate(model, 2).scores
    q = th.cat(seen).numpy()
    assert backend.rows == [len(q)] == [result.states] == [result.steps]
    found = result.on_backend
    assert found.q_error.mean == pytest.approx(np.abs(2 * q - 1).mean(), abs=1e-5) == found.output_error.mean / 2
    assert found.regret.mean == pytest.approx(np.abs(q[:, 0] - q[:, 1]).mean(), abs=1e-5)
    assert (found.agreement.mean, found.agreement.high) == pytest.approx((0, 1.96**2 / (len(q) + 1.96**2)), abs=1e-4)
    half_width = 1.96 * np.abs(2 * q - 1).mean(axis=1).std() / len(q) ** 0.5
    assert found.q_error.high - found.q_error.low == pytest.approx(2 * half_width, rel=0.15)
    assert 0 < result.shots_only.output_error.mean < 1000**-0.5


@pytest.mark.parametrize(
    ("build", "measured"),
    [
        (lambda: PPO(sq.ppo.QuantumMlpPolicy, "CartPole-v1", policy_kwargs={**TINY}), "agreement"),
        (
            lambda: SAC(sq.sac.QuantumMlpPolicy, gym.make("Pendulum-v1", max_episode_steps=9), policy_kwargs={**TINY}),
            "action_error",
        ),
    ],
)
def test_agents_without_q_values(build, measured):
    model = build()
    same, flipped = (sq.compare_on_backend(model, Distorted(factor), states=5).on_backend for factor in (1, -1))
    assert {name for name, value in vars(same).items() if value} == {"output_error", measured}
    assert getattr(same, measured).mean == pytest.approx(1 if measured == "agreement" else 0, abs=1e-4)
    assert abs(getattr(same, measured).mean - getattr(flipped, measured).mean) > 0.1


def test_a_recurrent_agent_responds_as_it_did_in_its_games():
    options = {"features_extractor_class": sq.QuantumFeaturesExtractor, "features_extractor_kwargs": {**TINY}}
    model = RecurrentPPO("MlpLstmPolicy", "CartPole-v1", policy_kwargs=options | {"lstm_hidden_size": 4}, seed=0)
    assert sq.compare_on_backend(model, Distorted(1), states=500, episodes=1).on_backend.agreement.mean == 1


def test_every_state_is_as_likely_to_be_sent():
    counts = np.zeros(10)
    for seed in range(1000):
        reservoir = hardware._Reservoir(3, np.random.default_rng(seed))
        for step in range(10):
            reservoir.offer([Episode(env=None, rng=None, observation=step)])
        counts[[state.observation for state in reservoir.states]] += 1
    assert counts.sum() == 3000 and np.abs(counts - 300).max() < 4 * 210**0.5


def test_the_command_pays_once_whatever_happens(service, tmp_path, capsys):
    def run(*options):
        return command("hardware", "agent", "--backend", "IBM_mock", *FEW, *options)

    def stored():
        return json.loads((tmp_path / "ibm_mock.json").read_text())

    assert run("--max-seconds", 2) == 1 and "raise max_seconds" in capsys.readouterr().err
    assert run("--out", "agent/agent.json") == run("--shots", 10**7) == 2 and not service.programs

    service.answers = [LOST]
    assert run() == 1 and stored()["job_id"] == "job-1"
    before = stored()
    assert run("--seed", 1) == run("--shots", 100) == 2 and stored() == before
    assert "differs in its inputs" in capsys.readouterr().err

    service.answers = [DONE]
    assert run("--max-seconds", 0) == 0
    table = capsys.readouterr().out
    assert "same action" in table and stored()["comparison"]["on_backend"]["output_error"]["mean"] < 0.15
    service.answers = [LOST]
    assert run() == 0 and capsys.readouterr().out == table and len(service.programs) == 1


@pytest.mark.parametrize(("answer", "status"), [(CANCELLED, 1), (KeyboardInterrupt(), 130)])
def test_after_a_cancellation_only_a_new_command_sends_a_new_job(answer, status, service):
    service.answers = [answer, CANCELLED]
    assert command("hardware", "agent", "--backend", "ibm_mock", *FEW) == status and len(service.programs) == 1
    service.answers = [DONE]
    assert command("hardware", "agent", "--backend", "ibm_mock", *FEW) == 0 and len(service.programs) == 2


def test_a_file_gives_its_results_to_no_other_circuit_or_mitigation(tmp_path):
    service = Service()

    def compare(level=0, **options):
        model = DQN(sq.QuantumMlpPolicy, "CartPole-v1", policy_kwargs=TINY | {"weight_init": "uniform"} | options, seed=0)
        estimator = runtime.EstimatorV2(mode=service.device, options={"resilience_level": level})
        return sq.compare_on_backend(model, estimator, states=3, shots=10, episodes=1, epsilon=1, out=tmp_path / "job.json")

    assert compare() == compare()
    with pytest.raises(ValueError, match="differs in its ideal_outputs"):
        compare(entangler="cx")
    with pytest.raises(ValueError, match="differs in its resilience_level"):
        compare(level=1)
    assert len(service.programs) == 1


def test_a_file_does_not_stand_in_for_a_simulator_with_other_noise(model, tmp_path):
    flips = NoiseModel()
    flips.add_all_qubit_readout_error([[0, 1], [1, 0]])
    clean, flipped = (
        sq.compare_on_backend(model, AerSimulator(noise_model=noise), states=4, episodes=1, out=tmp_path / "job.json")
        for noise in (None, flips)
    )
    assert clean.on_backend.output_error.mean < 0.1 < flipped.on_backend.output_error.mean


def test_two_commands_at_once_pay_once(service, tmp_path, monkeypatch, capsys):
    def run():
        return command("hardware", "agent", "--backend", "ibm_mock", *FEW)

    def play_after_the_other(*arguments):
        monkeypatch.setattr(hardware, "watch_ideal_episodes", play)
        assert run() == 0
        return play(*arguments)

    # One waits for its job.
    with FileLock(tmp_path / ".ibm_mock.json.lock"):
        assert run() == 2 and "Another process has a job" in capsys.readouterr().err and not service.programs

    # One sends its job while the other still plays.
    play = hardware.watch_ideal_episodes
    monkeypatch.setattr(hardware, "watch_ideal_episodes", play_after_the_other)
    assert run() == 0 and "Nothing is sent" in capsys.readouterr().err and len(service.programs) == 1


def test_no_other_name_reaches_a_billed_backend(service, capsys):
    assert command("hardware", "agent", "--backend", "fake_manila", *FEW) == 0
    assert "On a real backend this takes 1 job of 6 circuits" in capsys.readouterr().out
    assert command("evaluate", "agent", "--backend", "ibm_mock") == 2 and "sb3-quantum hardware" in capsys.readouterr().err
    assert not service.programs
