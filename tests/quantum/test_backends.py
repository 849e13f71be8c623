import base64
import copy
import json
import pickle
import zipfile

import numpy as np
import pytest
import torch as th
from qiskit.primitives import BackendEstimatorV2, BaseEstimatorV2, StatevectorEstimator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_aer.primitives import EstimatorV2 as AerEstimator
from qiskit_ibm_runtime import EstimatorV2 as RuntimeEstimator
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_machine_learning.neural_networks import EstimatorQNN

from sb3_quantum import QuantumDQN, QuantumLayer, layered_circuit, set_backend
from sb3_quantum.quantum.backends import jobs
from tests.helpers import random_circuit, scrambled, values_and_gradients


class Service(BaseEstimatorV2):
    """An exact Estimator that looks like somebody's paid service."""

    def __init__(self, failures=0):
        self.token, self.failures, self.jobs = "secret-token", failures, []

    def run(self, pubs, *, precision=None):
        self.jobs.append(pubs)
        if len(self.jobs) <= self.failures:
            raise RuntimeError("the fridge is warm")
        return StatevectorEstimator().run(pubs)


@pytest.mark.parametrize("seed", range(3))
def test_parameter_shift_matches_the_adjoint_in_one_job_a_pass(seed):
    service, inputs = Service(), th.randn(2, 2)
    layer = scrambled(QuantumLayer(*random_circuit(seed, n_gates=5), backend=service, shots=100))
    shifted, adjoint = (values_and_gradients(engine, inputs, layer.weight) for engine in (layer.engine, layer.ideal))
    th.testing.assert_close(shifted, adjoint, atol=1e-5, rtol=0)
    assert [len(pubs) for pubs in service.jobs] == [1, 1]
    assert isinstance(layer.neural_network, EstimatorQNN) and layer.neural_network.estimator is service


def test_spsa_takes_two_runs_and_points_the_right_way():
    layer = scrambled(QuantumLayer(*layered_circuit(1, 1), backend=StatevectorEstimator(), gradient="SPSA"))
    inputs, upstream = th.ones(300, 1), th.ones(300, 1)
    estimate, exact = (values_and_gradients(e, inputs, layer.weight, upstream)[2] for e in (layer.engine, layer.ideal))
    assert th.cosine_similarity(estimate, exact, dim=0) > 0.97 and 0.8 < estimate.norm() / exact.norm() < 1.2
    assert layer.engine.queue.circuits_sent == 3 * 300


def test_observables_follow_the_routing():
    line = GenericBackendV2(5, coupling_map=[[3, 0], [0, 4], [4, 1], [1, 2]], noise_info=False, seed=0)
    layer, inputs = scrambled(QuantumLayer(*layered_circuit(4, 2), backend=line, shots=20_000)), th.randn(2, 8)
    assert layer.engine.circuit.layout.final_index_layout() != [0, 1, 2, 3]
    th.testing.assert_close(layer(inputs), layer.ideal(inputs, layer.weight), atol=0.03, rtol=0)


@pytest.mark.parametrize(
    "backend",
    [
        lambda: "aer",
        lambda: AerSimulator(seed_simulator=1),
        lambda: StatevectorEstimator(seed=1),
        lambda: AerEstimator(options={"run_options": {"seed_simulator": 1}}),
        lambda: BackendEstimatorV2(backend=AerSimulator(), options={"seed_simulator": 1}),
    ],
)
def test_shots_are_real_and_fresh(backend):
    layer, inputs = QuantumLayer(*layered_circuit(1, 1), backend=backend(), shots=7), th.ones(20, 1)
    first, second = layer(inputs).detach(), layer(inputs).detach()
    ones = 7 * (1 - first) / 2
    th.testing.assert_close(ones, ones.round().clamp(0, 7), atol=1e-5, rtol=0)
    assert not th.equal(first, second) and len(first.unique()) > 1


def test_readout_error_counts_on_aers_estimator():
    model = NoiseModel()
    model.add_all_qubit_readout_error([[0.8, 0.2], [0.2, 0.8]])
    for where in ("backend_options", "run_options"):
        layer = QuantumLayer(*layered_circuit(1, 1), backend=AerEstimator(options={where: {"noise_model": model}}))
        assert layer(th.zeros(1)).item() == pytest.approx(0.6, abs=0.05)


@pytest.mark.parametrize("local_mode", [False, True])
def test_a_fake_backend_agrees_with_its_compiled_calibration(local_mode):
    options = {"resilience_level": 0, "simulator": {"seed_simulator": 1}}
    simulator = AerSimulator.from_backend(FakeManilaV2())  # the fake's own readout error is asymmetric
    backend = RuntimeEstimator(mode=simulator, options=options) if local_mode else simulator
    layer, inputs = QuantumLayer(*layered_circuit(3, 2), backend=backend, shots=20_000), th.randn(2, 6) / 2
    sampled = layer(inputs)
    assert not th.equal(layer(inputs), sampled)
    layer.set_backend(noise=FakeManilaV2())
    th.testing.assert_close(sampled, layer(inputs), atol=0.025, rtol=0)
    assert (sampled - layer.ideal(inputs, layer.weight)).abs().max() > 0.08


def test_costs_are_stated_split_and_bounded(capsys):
    service = Service()
    budget = {"max_shots": 30_000_000, "max_seconds": 1e6}
    layer = QuantumLayer(*layered_circuit(1, 1), ["Z", "X"], backend=service, shots=2_000_000, **budget)
    values = layer(th.arange(5.0)[:, None])
    assert [len(pubs[0][2]) for pubs in service.jobs] == [2, 2, 1]  # rows, each of two circuits
    assert "1 job of 4 circuits and 8,000,000 shots in all, about 2,802 s" in capsys.readouterr().err
    th.testing.assert_close(values, layer.ideal(th.arange(5.0)[:, None], layer.weight))
    with pytest.raises(jobs.BudgetError, match=r"140 circuits.*raise max_shots"):
        values.sum().backward()
    assert len(service.jobs) == 3
    with pytest.raises(jobs.BudgetError):  # there is a budget unless the backend is known to be free
        QuantumLayer(*layered_circuit(1, 1), backend=service)(th.zeros(3000, 1))


@pytest.mark.parametrize("option", ["backend", "noise"])
def test_a_circuit_that_is_too_wide_is_bad_input(option):
    with pytest.raises(ValueError, match="cannot be transpiled for fake_manila"):
        QuantumLayer(*layered_circuit(6, 1), **{option: "fake_manila"})


@pytest.mark.parametrize(
    "backend",
    [
        StatevectorEstimator,
        AerEstimator,
        AerSimulator,
        FakeManilaV2,
        lambda: GenericBackendV2(2),
        lambda: BackendEstimatorV2(backend=GenericBackendV2(2)),
        lambda: RuntimeEstimator(mode=FakeManilaV2()),
    ],
)
def test_local_simulators_have_no_budget(backend):
    assert not any(jobs.JobQueue(backend(), shots).has_budget for shots in (None, 100))


def test_a_failure_without_a_reason_is_not_sent_again():
    service = Service(failures=1)
    with pytest.raises(jobs.JobError, match="fridge"):
        QuantumLayer(*layered_circuit(1, 1), backend=service)(th.zeros(1))
    assert len(service.jobs) == 1


def test_no_service_is_ever_saved(tmp_path):
    with pytest.raises(ValueError, match="set_backend"):
        QuantumDQN("QuantumMlpPolicy", "CartPole-v1", policy_kwargs={"backend": Service()})
    model, service = QuantumDQN("QuantumMlpPolicy", "CartPole-v1", policy_kwargs={"n_layers": 1}), Service()
    set_backend(model, service)
    model.predict(np.zeros(4))
    assert len(service.jobs) == 1
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    with zipfile.ZipFile(tmp_path / "model.zip") as archive:
        contents = [archive.read(name) for name in archive.namelist()] + [(tmp_path / "policy").read_bytes()]
        pickled = [value for value in json.loads(archive.read("data")).values() if isinstance(value, dict)]
    contents += [base64.b64decode(value.get(":serialized:", "")) for value in pickled]
    assert not any(b"secret-token" in content for content in contents)
    circuit = model.q_net.q_net.trunk.core
    assert copy.deepcopy(circuit).engine.queue is model.q_net_target.q_net.trunk.core.engine.queue
    with pytest.raises(TypeError, match="credentials"):
        pickle.dumps(circuit)
