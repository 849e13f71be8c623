import json

import numpy as np
import pytest
import torch as th
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter
from qiskit_aer import AerSimulator
from qiskit_aer import noise as aer
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from sb3_quantum import QuantumLayer, layered_circuit
from sb3_quantum.quantum.circuits import single_qubit_paulis
from tests.helpers import random_circuit, scrambled, values_and_gradients

RATES = {"depolarizing": 0.02, "depolarizing_2q": 0.05, "amplitude_damping": 0.03, "phase_damping": 0.04}


def by_aer(circuit, layer, inputs, noise_model):
    """Tr(rho O) from Aer's density matrix, for a circuit that is already in the model's gates."""
    simulator, values = AerSimulator(method="density_matrix", noise_model=noise_model), []
    for row in inputs.tolist():
        parameters = layer.parametrized_circuit.input_params + layer.parametrized_circuit.weight_params
        bound = circuit.assign_parameters(dict(zip(parameters, row + layer.weight.tolist(), strict=True)), strict=False)
        bound.save_density_matrix()
        state = simulator.run(bound).result().data()["density_matrix"]
        values.append([state.expectation_value(op.apply_layout(circuit.layout)).real for op in layer.observables])
    return np.array(values)


def test_rates_match_aer():
    parametrized, observables, inputs = layered_circuit(4, 2), single_qubit_paulis(4, "XYZ"), th.randn(3, 8)
    layer, noise_model = scrambled(QuantumLayer(*parametrized, observables, noise=RATES)), aer.NoiseModel()
    damping = aer.amplitude_damping_error(0.03).compose(aer.phase_damping_error(0.04))
    noise_model.add_all_qubit_quantum_error(aer.depolarizing_error(0.02, 1).compose(damping), ["rx", "ry", "rz"])
    noise_model.add_all_qubit_quantum_error(aer.depolarizing_error(0.05, 2).compose(damping.expand(damping)), "cz")
    np.testing.assert_allclose(layer(inputs).detach(), by_aer(parametrized.circuit, layer, inputs, noise_model), atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_a_noise_model_matches_aer_and_finite_differences(seed):
    noise_model = aer.NoiseModel()  # its basis is rz, sx and cx: a circuit left in other gates would get no noise
    noise_model.add_all_qubit_quantum_error(aer.thermal_relaxation_error(50, 70, 0.5), "sx")
    noise_model.add_quantum_error(aer.pauli_error([("Y", 0.02), ("I", 0.98)]), "sx", [1], warnings=False)
    noise_model.add_all_qubit_quantum_error(aer.amplitude_damping_error(0.02).tensor(aer.phase_damping_error(0.01)), "cx")
    layer = scrambled(QuantumLayer(*random_circuit(seed, n_gates=6), noise=noise_model)).double()
    inputs = th.randn(2, 2, dtype=th.float64, requires_grad=True)
    circuit = transpile(layer.parametrized_circuit.circuit, basis_gates=noise_model.basis_gates, optimization_level=0)
    np.testing.assert_allclose(layer(inputs).detach(), by_aer(circuit, layer, inputs, noise_model), atol=1e-7)
    assert th.autograd.gradcheck(layer.engine, (inputs, layer.weight))


def test_a_calibration_matches_aer_on_the_routed_circuit():
    backend, parametrized, inputs = FakeManilaV2(), layered_circuit(4, 2), th.randn(2, 8)
    layer, noise_model = scrambled(QuantumLayer(*parametrized, noise="fake_manila")), aer.NoiseModel.from_backend(backend)
    routed = transpile(parametrized.circuit, backend, optimization_level=2, seed_transpiler=0)
    z = by_aer(routed, layer, inputs, noise_model)
    flips = [noise_model._local_readout_errors[qubit,].probabilities for qubit in routed.layout.final_index_layout()]
    up, down = np.array([(matrix[0][1], matrix[1][0]) for matrix in flips]).T
    np.testing.assert_allclose(layer(inputs).detach(), (1 - up - down) * z + down - up, atol=1e-5)


def test_readout_error_shrinks_each_measured_qubit():
    parametrized, inputs = layered_circuit(2, 1), th.randn(3, 2)
    ideal, noisy = (
        scrambled(QuantumLayer(*parametrized, ["IZ", "XY", "II"], noise=noise)) for noise in (None, {"readout": "1e-1"})
    )
    th.testing.assert_close(noisy(inputs), ideal(inputs) * th.tensor([0.8, 0.64, 1]))


def test_channels_that_erase_the_state_and_ones_on_three_qubits():
    noise_model = aer.NoiseModel(basis_gates=["rz", "sx", "cx", "ccx"])
    noise_model.add_quantum_error(aer.depolarizing_error(1, 2), "cx", [0, 1])
    noise_model.add_all_qubit_quantum_error(aer.pauli_error([("XYI", 0.2), ("III", 0.8)]), "ccx")
    circuit, x, w = layered_circuit(3, 1, entangler="cx", topology="line")
    circuit.ccx(2, 0, 1)
    layer = scrambled(QuantumLayer(circuit, x, w, single_qubit_paulis(3, "XYZ"), noise=noise_model)).double()
    inputs = th.randn(2, 3, dtype=th.float64, requires_grad=True)
    in_basis = transpile(circuit, basis_gates=noise_model.basis_gates, optimization_level=0)
    np.testing.assert_allclose(layer(inputs).detach(), by_aer(in_basis, layer, inputs, noise_model), atol=1e-7)
    assert th.autograd.gradcheck(layer.engine, (inputs, layer.weight))


@pytest.mark.parametrize("seed", range(5))
def test_very_many_shots_give_the_exact_values_in_every_basis(seed):
    layer, inputs = scrambled(QuantumLayer(*random_circuit(seed, n_qubits=1 + seed), shots=10**14)), th.randn(3, 2)
    th.testing.assert_close(*(values_and_gradients(engine, inputs, layer.weight) for engine in (layer.engine, layer.ideal)))


@pytest.mark.parametrize("noise", [None, {}])
def test_a_sample_that_is_not_finite_spoils_only_its_own_shots(noise):
    outputs = QuantumLayer(*layered_circuit(1, 1), shots=10, noise=noise)(th.tensor([[th.nan], [0.1]]))
    assert outputs.isnan().flatten().tolist() == [True, False]


def test_the_condition_says_what_runs():
    layer, ideal = QuantumLayer(*layered_circuit(2, 1)), dict.fromkeys(["backend", "noise", "shots"])
    for options, condition in [
        ({"shots": 1e3}, {"shots": 1000}),
        ({"noise": {"Readout": "1e-2"}}, {"noise": {"readout": 0.01}}),
        ({"noise": FakeManilaV2(), "shots": 5}, {"noise": "fake_manila", "shots": 5}),
        ({"noise": aer.NoiseModel()}, {"noise": "NoiseModel"}),
        ({"backend": "aer"}, {"backend": "aer_simulator", "shots": 4096}),
    ]:
        layer.set_backend(**options)
        with layer.made_ideal():
            assert layer.condition == ideal and layer.is_ideal
        assert json.loads(json.dumps(layer.condition)) == ideal | condition and not layer.is_ideal


@pytest.mark.parametrize("noise", [None, {}])
def test_shots_are_sampled_fresh_jointly_and_reproducibly(noise):
    circuit, angle = QuantumCircuit(2), Parameter("angle")
    circuit.ry(angle, 0)
    circuit.cx(0, 1)
    layer, inputs = QuantumLayer(circuit, [angle], [], shots=50, noise=noise), th.ones(4000, 1, requires_grad=True)
    th.manual_seed(3)
    values = layer(inputs)
    assert th.equal(values[:, 0], values[:, 1])  # a Bell pair's bits agree in every shot
    th.testing.assert_close(values * 25, (values * 25).round())
    assert values.mean().item() == pytest.approx(np.cos(1), abs=0.01)
    assert values.var().item() == pytest.approx(np.sin(1) ** 2 / 50, rel=0.1)
    assert not th.equal(layer(inputs), values)
    th.manual_seed(3)
    assert th.equal(layer(inputs), values)
    values[:, 0].sum().backward()
    th.testing.assert_close(inputs.grad, -inputs.detach().sin())


def test_noise_that_is_refused():
    correlated, elsewhere = aer.NoiseModel(), aer.NoiseModel()
    correlated.add_readout_error(np.full((4, 4), 0.25), [0, 1])
    elsewhere.add_all_qubit_quantum_error(aer.depolarizing_error(0.1, 1), "t")
    for options, message in [
        ({"noise": correlated}, "cannot express correlated"),
        ({"noise": elsewhere}, "without gate noise"),
        ({"noise": {"depolarising": 0.1}}, "Did you mean 'depolarizing'"),
        ({"noise": {"readout": 1.5}}, "at most 1"),
        ({"noise": "fake_manilla"}, "Did you mean 'fake_manila'"),
        ({"noise": 0.1}, "dict of rates"),
        ({"noise": RATES, "backend": "aer"}, "would be ignored"),
        ({"gradient": "spsa"}, "would be ignored"),
        ({"shots": 0}, "shots"),
    ]:
        with pytest.raises(ValueError, match=message):
            QuantumLayer(*layered_circuit(2, 1), **options)
    with pytest.raises(MemoryError, match="noisy simulation of 20 qubits"):
        QuantumLayer(*layered_circuit(20, 1), noise=RATES)
