"""Gradient variance, expressibility and entangling capability, against closed forms, Qiskit and published values."""

import math

import numpy as np
import pytest
import torch as th
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Parameter, ParameterVector
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Statevector, partial_trace, purity, state_fidelity
from qiskit_machine_learning.circuit.library import raw_feature_vector
from scipy.special import rel_entr

from sb3_quantum import QuantumLayer, layered_circuit
from sb3_quantum.analysis import entanglement, entangling_capability, expressibility, gradient_variance
from sb3_quantum.analysis.fidelities import fidelities
from tests.helpers import random_circuit, scrambled

MEASURES = [gradient_variance, expressibility, entangling_capability]
LADDER = [(3, 2), (2, 1), (1, 0)]
RING = [(3, 0), (2, 3), (1, 2), (0, 1)]
ALL_PAIRS = [(control, target) for control in (3, 2, 1, 0) for target in (3, 2, 1, 0) if control != target]
# One layer of some of the circuits in figure 2 of Sim et al. A gate without pairs acts on each qubit.
SIMS_LAYERS = {
    1: ["rx", "rz"],
    2: ["rx", "rz", ("cx", LADDER)],
    3: ["rx", "rz", ("crz", LADDER)],
    4: ["rx", "rz", ("crx", LADDER)],
    6: ["rx", "rz", ("crx", ALL_PAIRS), "rx", "rz"],
    9: ["h", ("cz", LADDER), "rx"],
    15: ["ry", ("cx", RING), "ry", ("cx", [(3, 2), (0, 3), (1, 0), (2, 1)])],
    18: ["rx", "rz", ("crz", RING)],
    19: ["rx", "rz", ("crx", RING)],
}
# Their expressibility with one layer and with three, as tabulated in the tests of github.com/cirKITers/qml-essentials.
SIMS_EXPRESSIBILITY = {
    1: (0.2999, 0.2079),
    2: (0.2860, 0.0084),
    3: (0.2396, 0.0403),
    4: (0.1343, 0.0107),
    6: (0.0043, 0.0039),
    9: (0.6773, 0.0322),
    15: (0.1892, 0.1152),
    18: (0.2340, 0.0221),
    19: (0.0809, 0.0040),
}


def layer_of(n_qubits, steps, **options):
    """A layer in which each rotation has a weight of its own."""
    circuit, weights = QuantumCircuit(n_qubits), []
    for step in steps:
        gate, places = (step, [(qubit,) for qubit in range(n_qubits)]) if isinstance(step, str) else step
        for qubits in places:
            angles = [Parameter(f"w{len(weights)}")] if "r" in gate else []
            weights += angles
            getattr(circuit, gate)(*angles, *qubits)
    return QuantumLayer(circuit, [], weights, **options)


def state_at(layer, row):
    circuit, inputs, weights = layer.parametrized_circuit
    return Statevector(circuit.assign_parameters(dict(zip(inputs + weights, row.tolist(), strict=True))))


@pytest.mark.parametrize("n_qubits", [1, 3, 6])
def test_gradient_variance_of_a_product_state(n_qubits):
    """The parity is a product of cosines, which gives a barren plateau. A single Z depends on one weight."""
    parity = layer_of(n_qubits, ["ry"], observables="Z" * n_qubits)
    assert gradient_variance(parity, samples=20_000) == pytest.approx(2.0**-n_qubits, rel=0.05)
    assert gradient_variance(layer_of(n_qubits, ["ry"]), samples=20_000) == pytest.approx(0.5 / n_qubits, rel=0.03)


def test_gradient_variance_adds_up_outputs_that_cancel():
    layer = layer_of(1, ["ry"], probabilities=True)  # (1 + cos) / 2 and (1 - cos) / 2
    assert gradient_variance(layer, samples=20_000) == pytest.approx(1 / 8, rel=0.05)


def test_gradient_variance_is_about_the_mean_and_follows_the_inputs():
    x, w = Parameter("x"), Parameter("w")
    circuit = QuantumCircuit(1)
    circuit.ry(x + w, 0)
    layer = QuantumLayer(circuit, [x], [w])  # the gradient is -sin(x + w)

    def variance(**options):
        return gradient_variance(layer, samples=20_000, **options)

    sigma = 0.01 * math.pi
    assert variance(weight_init="small_normal") == pytest.approx(0.5, rel=0.03)
    assert variance(weight_init="small_normal", inputs=[[0.0]]) == pytest.approx(sigma**2, rel=0.05)
    assert variance(weight_init="small_normal", inputs=[[math.pi / 2]]) == pytest.approx(sigma**4 / 2, rel=0.1)
    assert variance(weight_init="qiskit", inputs=[[0.0]]) == pytest.approx(0.5 - math.sin(2) / 4, rel=0.03)
    assert variance(weight_init="zeros", inputs=[[-math.pi / 2], [math.pi / 2]]) == pytest.approx(1, rel=0.03)


@pytest.mark.parametrize("n_qubits", [1, 4, 10])
def test_an_idle_circuit_is_least_expressive(n_qubits):
    """Sim et al.'s upper bound. At 10 qubits the last bin's probability is far below the smallest float."""
    assert expressibility(layer_of(n_qubits, ["rz"]), samples=50) == pytest.approx((2**n_qubits - 1) * math.log(75))


def test_expressibility_of_a_great_circle():
    """Its fidelities follow the arcsine law, and those of Haar-random qubits are uniform."""
    shares = np.diff(2 / np.pi * np.arcsin(np.sqrt(np.linspace(0, 1, 21))))
    measured = expressibility(layer_of(1, ["h", "rz"]), samples=100_000, bins=20)
    assert measured == pytest.approx(rel_entr(shares, 1 / 20).sum(), abs=0.005)


@pytest.mark.parametrize("number", SIMS_LAYERS)
def test_expressibility_is_sims(number):
    """Between seeds, an estimate v from 5,000 pairs deviates by about sqrt(v) / 30. Theirs is such an estimate too."""
    for n_layers, published in zip((1, 3), SIMS_EXPRESSIBILITY[number], strict=True):
        measured = expressibility(layer_of(4, SIMS_LAYERS[number] * n_layers))
        assert measured == pytest.approx(published, abs=0.1 * math.sqrt(published))


def test_entangling_capability_in_closed_form():
    assert entangling_capability(layer_of(4, SIMS_LAYERS[1])) == pytest.approx(0, abs=1e-6)  # as published
    assert entangling_capability(layer_of(4, SIMS_LAYERS[9])) == pytest.approx(1, abs=1e-6)  # as published
    # Each Pauli matrix becomes a product of those before the CX gates, whose mean squares are 1/4, 1/4 and 1/2.
    assert entangling_capability(layer_of(4, SIMS_LAYERS[2])) == pytest.approx(159 / 256, abs=0.01)
    # cos(w/2) |00> + sin(w/2) |11> has the measure sin(w)^2.
    assert entangling_capability(layer_of(2, [("ry", [(0,)]), ("cx", [(0, 1)])])) == pytest.approx(0.5, abs=0.015)
    # A deep circuit's states are Haar-random.
    assert entangling_capability(QuantumLayer(*layered_circuit(3, 12))) == pytest.approx(6 / 9, abs=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_fidelities_and_entanglement_are_qiskits(seed):
    layer = scrambled(QuantumLayer(*random_circuit(seed)))
    pairs = th.randn(3, 2, 5)
    expected = [state_fidelity(state_at(layer, first), state_at(layer, second)) for first, second in pairs]
    np.testing.assert_allclose(fidelities(layer, *pairs.split([2, 3], dim=2)), expected, atol=1e-5)

    inputs = th.randn(3, 2)
    states = [Statevector(layer.bind(row)) for row in inputs]
    purities = [[purity(partial_trace(state, others)).real for others in ([0, 1], [0, 2], [1, 2])] for state in states]
    np.testing.assert_allclose(entanglement(layer, inputs), 2 - 2 * np.mean(purities, axis=1), atol=1e-5)


@pytest.mark.parametrize("measure", MEASURES)
def test_a_measure_depends_only_on_the_circuit_and_the_seed(measure, monkeypatch):
    circuit, inputs, weights = layered_circuit(3, 1)
    layer = QuantumLayer(circuit, inputs, weights)
    expected = measure(layer, samples=200)
    assert measure(layer, samples=200, seed=1) != expected

    noisy = QuantumLayer(circuit, inputs, weights, shots=10, weight_init="uniform").double().requires_grad_(False)
    before = noisy.weight.clone(), th.get_rng_state()
    with th.no_grad():
        assert measure(noisy, samples=200) == expected
    assert th.equal(noisy.weight, before[0]) and th.equal(th.get_rng_state(), before[1]) and not noisy.is_ideal

    # On a line of 7 qubits, the ring needs routing, and some qubits are idle.
    device = GenericBackendV2(7, coupling_map=[[qubit, qubit + 1] for qubit in range(6)], seed=0)
    routed = QuantumLayer(transpile(circuit, device, initial_layout=[4, 1, 2], seed_transpiler=0), inputs, weights)
    assert measure(routed, samples=200) == pytest.approx(expected, rel=1e-3)

    monkeypatch.setattr("sb3_quantum.analysis.samples.NUMBERS_AT_ONCE", 500)
    assert measure(layer, samples=200) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(
    "options, message",
    [
        ({"samples": 0}, "samples must be"),
        ({"samples": 10**9}, "at most 1,000,000"),
        ({"seed": -1}, "seed must be"),
        ({"weight_init": "normal"}, "small_normal"),
        ({"inputs": np.zeros((3, 5))}, "rows of 2 numbers"),
        ({"inputs": np.zeros((0, 2))}, "one or more rows"),
        ({"inputs": [[0, math.nan]]}, "finite"),
        ({"inputs": "latents"}, "array of numbers"),
    ],
)
def test_bad_arguments(measure, options, message):
    with pytest.raises(ValueError, match=message):
        measure(QuantumLayer(*layered_circuit(2, 1)), **options)


@pytest.mark.parametrize("measure", MEASURES)
def test_what_cannot_be_measured_is_refused(measure):
    with pytest.raises(ValueError, match="must be a QuantumLayer"):
        measure(QuantumCircuit(1))
    x, w = ParameterVector("p", 2)
    circuit = QuantumCircuit(1)
    circuit.ry(x.arcsin() + w, 0)
    layer = QuantumLayer(circuit, [x], [w])
    with pytest.raises(ValueError, match="not finite"):
        measure(layer)
    assert math.isfinite(measure(layer, inputs=[[0.5]]))


def test_a_circuit_without_parameters():
    bell = layer_of(2, [("h", [(0,)]), ("cx", [(0, 1)])])
    assert entangling_capability(bell) == pytest.approx(1, abs=1e-6)
    assert expressibility(bell) == expressibility(layer_of(2, [])) == pytest.approx(3 * math.log(75))


def test_amplitude_encoding():
    circuit = raw_feature_vector(4)
    layer = QuantumLayer(circuit, circuit.parameters)
    np.testing.assert_allclose(entanglement(layer, [[1, 0, 0, 1], [1, 1, 1, 1]]), [1, 0], atol=1e-6)
    with pytest.raises(ValueError, match="inverse"):
        expressibility(layer)
    with pytest.raises(ValueError, match="no weights"):
        gradient_variance(layer)
