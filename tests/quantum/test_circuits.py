"""The built-in circuit's options, and the weights with which a layer starts."""

import numpy as np
import pytest
import torch as th
from qiskit import QuantumCircuit
from qiskit.circuit.library import n_local
from qiskit.quantum_info import Operator

from sb3_quantum import QuantumLayer, layered_circuit


@pytest.mark.parametrize("entangler", ["cz", "CX", "rzz"])
@pytest.mark.parametrize(
    ("topology", "pairs"),
    [("ring", [(0, 1), (1, 2), (2, 3), (3, 0)]), ("line", "linear"), ("full", "full")],
)
def test_variants_match_qiskits_n_local(entangler, topology, pairs):
    circuit, inputs, weights = layered_circuit(4, 2, entangler=entangler, topology=topology, rotation_axes="Y")
    values = np.random.default_rng(0).normal(size=len(weights))
    ours = circuit.assign_parameters(dict.fromkeys(inputs, 0) | dict(zip(weights, values, strict=True)))
    theirs = n_local(4, "ry", entangler.lower(), pairs, reps=2).assign_parameters(values)
    assert Operator(ours).equiv(Operator(theirs))


def test_the_axes():
    circuit, (x,), w = layered_circuit(1, 1, rotation_axes="zy", encoding_axis="Y")
    expected = QuantumCircuit(1)
    for gate, angle in zip(["rz", "ry", "ry", "rz", "ry"], [*w[:2], x, *w[2:]], strict=True):
        getattr(expected, gate)(angle, 0)
    assert circuit == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"entangler": "cnot"}, "entangler 'cnot'"),
        ({"topology": "rings"}, "Did you mean 'ring'"),
        ({"rotation_axes": "xw"}, "rotation_axes"),
        ({"encoding_axis": "xy"}, "encoding_axis"),
        ({"n_qubits": 1e6}, "n_qubits must be at most 1,000"),
        ({"n_layers": 1e6}, "n_layers=1000000 .* the limit is 200,000"),
    ],
)
def test_options_that_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        layered_circuit(**{"n_qubits": 2, "n_layers": 2} | options)


def test_a_seed_gives_the_released_weights():
    th.manual_seed(7)
    weights = QuantumLayer(*layered_circuit(1, 1)).weight.tolist()
    assert weights == pytest.approx(
        [-0.039313894, -0.059189726, 0.014003411, -0.022205796, -0.049479071, -0.01985012], abs=1e-8
    )


@pytest.mark.parametrize(
    ("name", "deviation"), [("small_normal", 0.01 * np.pi), ("Uniform", np.pi / 3**0.5), ("qiskit", 3**-0.5), ("zeros", 0)]
)
def test_weight_init(name, deviation):
    weight = QuantumLayer(*layered_circuit(4, 60), weight_init=name).weight
    assert weight.std().item() == pytest.approx(deviation, rel=0.1) and abs(weight.mean()) <= deviation / 8


def test_initial_weights():
    parametrized, values = layered_circuit(1, 1), np.arange(6.0)
    for given in (values, values.tolist(), th.tensor(values, requires_grad=True)):
        weight = QuantumLayer(*parametrized, initial_weights=given).weight
        assert weight.tolist() == values.tolist() and weight.dtype == th.float32 and weight.is_leaf
    for options, message in [
        ({"initial_weights": [1.0]}, "6 finite real numbers"),
        ({"initial_weights": values * np.nan}, "6 finite real numbers"),
        ({"initial_weights": "uniform"}, "must be numbers"),
        ({"initial_weights": values, "weight_init": "zeros"}, "would be ignored"),
        ({"weight_init": "unifrom"}, "Did you mean 'uniform'"),
    ]:
        with pytest.raises(ValueError, match=message):
            QuantumLayer(*parametrized, **options)
