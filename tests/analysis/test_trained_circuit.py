"""The spectrum, the effective dimension and the cost of a layer with given weights."""

import math

import numpy as np
import pytest
import torch as th
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp
from qiskit_machine_learning.neural_networks import EstimatorQNN, LocalEffectiveDimension

from sb3_quantum import QuantumLayer, layered_circuit
from sb3_quantum.analysis import CircuitCost, circuit_cost, effective_dimension, fourier_spectrum
from tests.helpers import by_statevector, scrambled

X, Y, W = ParameterVector("p", 3)


def rotations(*angles, **options):
    """One qubit, whose Z is the cosine of the sum of ``angles``."""
    circuit = QuantumCircuit(1)
    for angle in angles:
        circuit.ry(angle, 0)
    inputs, weights = ([each for each in kind if each in circuit.parameters] for kind in ([X, Y], [W]))
    return QuantumLayer(circuit, inputs, weights, **options)


def test_spectrum_of_a_cosine():
    spectrum = fourier_spectrum(rotations(X, 0.5 * X + 1, -2 * Y, W), th.randn(3, 2))
    np.testing.assert_allclose(spectrum.frequencies, [0, 0.5, 1, 1.5, 2])
    np.testing.assert_allclose(spectrum.amplitudes, [[0, 0, 0, 1, 0], [0, 0, 0, 0, 1]], atol=1e-5)


def test_spectrum_follows_the_weights_and_the_head():
    spectrum = fourier_spectrum(rotations(W * X, initial_weights=[-0.7]), [[0.0]], head=lambda z: 3 * z - 5)
    np.testing.assert_allclose(spectrum.frequencies, [0, 0.7], atol=1e-6)
    np.testing.assert_allclose(spectrum.amplitudes, [[5, 3]], atol=1e-5)


def test_spectrum_is_a_least_squares_fit_to_qiskits_values():
    circuit, weights = QuantumCircuit(2), list(ParameterVector("w", 4))
    for first, second in (weights[:2], weights[2:]):
        circuit.ry(first, 0)
        circuit.ry(second, 1)
        circuit.crx(X, 0, 1)  # has half-integer frequencies
        circuit.rx(Y, 0)
    layer = scrambled(QuantumLayer(circuit, [X, Y], weights, ["XI", "ZY"]))
    inputs = th.randn(2, 2)
    spectrum = fourier_spectrum(layer, inputs)

    points = 30 * th.rand(24)
    phases = np.outer(points, spectrum.frequencies)
    waves = np.hstack([np.cos(phases), np.sin(phases)])
    for index in range(2):
        varied = inputs[:, None].repeat(1, len(points), 1)
        varied[:, :, index] = points
        values = np.hstack([by_statevector(layer, rows) for rows in varied])
        fit = np.linalg.lstsq(waves, values)[0]
        np.testing.assert_allclose(waves @ fit, values, atol=1e-5)  # no frequency is missing
        expected = np.sqrt((np.hypot(*np.split(fit, 2)) ** 2).mean(axis=1))
        np.testing.assert_allclose(spectrum.amplitudes[index], expected, atol=1e-5)
    assert spectrum.amplitudes[0, 1] > 0.01


@pytest.mark.parametrize(
    "angles, message",
    [
        ((X * Y,), "not affine"),
        ((X.sin(),), "not affine"),
        ((X, math.sqrt(2) * X), "no period"),
        ((X, 1000 * X), "no period"),
        ((W,), "no spectrum"),
    ],
)
def test_no_spectrum_is_made_up(angles, message):
    layer = rotations(*angles)
    with pytest.raises(ValueError, match=message):
        fourier_spectrum(layer, th.zeros(1, len(layer.parametrized_circuit.input_params)))


def test_effective_dimension_is_qiskit_machine_learnings():
    circuit, inputs, weights = layered_circuit(2, 1, rotation_axes="y")
    observables = [SparsePauliOp("IZ"), SparsePauliOp("XZ")]
    layer = scrambled(QuantumLayer(circuit, inputs, weights, observables, shots=5))
    rows = th.randn(4, 2).numpy()
    stock = EstimatorQNN(
        circuit=circuit, observables=observables, input_params=inputs, weight_params=weights, default_precision=0
    )
    theirs = LocalEffectiveDimension(stock, layer.weight.detach().numpy(), rows)
    assert effective_dimension(layer, rows, dataset_size=5000) == pytest.approx(theirs.get_effective_dimension(5000), rel=1e-4)
    assert not layer.is_ideal


@pytest.mark.parametrize(
    "options", [{}, {"probabilities": True}, {"observables": SparsePauliOp("ZI", 7) + SparsePauliOp("II", 0)}]
)
def test_effective_dimension_in_closed_form(options):
    """Each qubit that is read adds one direction of information 1, which its two weights share."""
    circuit, weights = QuantumCircuit(2), list(ParameterVector("w", 4))
    for index, weight in enumerate(weights):
        circuit.ry(weight, index // 2)
    circuit.ry(X, [0, 1])
    layer = QuantumLayer(circuit, [X], weights, initial_weights=[0.1, 0.5, 0.9, 0.3], **options)
    rank = 1 if "observables" in options else 2
    resolution = 1e5 / (2 * math.pi * math.log(1e5))
    expected = rank * math.log(1 + resolution * 4 / rank) / math.log(resolution)
    assert effective_dimension(layer, [[0.0], [0.4]]) == pytest.approx(expected, rel=1e-4)


def test_weights_that_change_nothing_have_no_dimension():
    circuit = QuantumCircuit(1)
    circuit.ry(X, 0)
    circuit.rz(weight := Parameter("w"), 0)
    assert effective_dimension(scrambled(QuantumLayer(circuit, [X], [weight])), [[0.0], [0.3], [math.pi]]) == 0


def test_cost_by_hand():
    """Each of two layers has 3 rotations, a ring of 4 CZ in a row, and an Rx. Three more rotations close the circuit."""
    layer = QuantumLayer(*layered_circuit(4, 2))
    assert circuit_cost(layer) == CircuitCost("all-to-all", qubits=4, depth=19, two_qubit_gates=8, two_qubit_depth=8)


def test_cost_is_that_of_the_circuit_that_a_backend_runs():
    device = GenericBackendV2(6, coupling_map=[[qubit, qubit + 1] for qubit in range(5)], seed=0)
    layer = QuantumLayer(*layered_circuit(4, 2), backend=device)
    cost, sent = circuit_cost(layer, device), layer.engine.circuit
    assert cost.two_qubit_gates == sent.count_ops()["cx"] > 8  # a line has no ring
    assert (cost.backend, cost.qubits, cost.depth) == (device.name, 4, sent.depth())


@pytest.mark.parametrize(
    "backend, message", [("fake_manilla", "fake_manila"), ("fake_manila", "cannot be transpiled"), (5, "name")]
)
def test_bad_backends(backend, message):
    with pytest.raises(ValueError, match=message):
        circuit_cost(QuantumLayer(*layered_circuit(6, 1)), backend)
