"""Parameter expressions give Qiskit's own angles, on every simulator and through export."""

import json

import numpy as np
import pytest
import sympy
import torch as th
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterExpression
from qiskit.primitives import StatevectorEstimator
from qiskit_aer import AerSimulator

from sb3_quantum import QuantumLayer
from sb3_quantum.networks.circuit_json import circuit_from_json, circuit_to_json
from sb3_quantum.quantum.compile.formulas import angle_formula, evaluate
from tests.helpers import by_statevector, scrambled, values_and_gradients

SIMULATORS = [{}, {"noise": {}}, {"noise": AerSimulator()}, {"backend": StatevectorEstimator()}]


def random_expression(rng, parameters, depth):
    """An expression that is real everywhere, full of zero factors, cancellations, bindings and substitutions."""
    if depth == 0:
        return parameters[rng.integers(len(parameters))]
    a, b = (random_expression(rng, parameters, rng.integers(depth)) for _ in range(2))
    p, number, spare = random_expression(rng, parameters, 0), round(rng.normal(), 2), Parameter("spare")
    forms = [
        lambda: 0 * a + b,
        lambda: a - a + b,
        lambda: b + p - p,
        lambda: (p * 0).sin() + a,
        lambda: a * b**0,
        lambda: a - a + number,
        lambda: (spare * a + b).bind({spare: 0}),
        lambda: (spare * a - b).bind({spare: number}),
        lambda: (a - spare + b).subs({spare: a}),
        lambda: (spare.cos() * a).subs({spare: b}),
        lambda: number - a * b,
        lambda: p - a * b,
        lambda: p / (2 + a * a),
        lambda: 2 ** a.sin(),
        lambda: a.arctan().exp().abs(),
        lambda: -(a + number) / 3,
    ]
    return forms[rng.integers(len(forms))]()


@pytest.mark.parametrize("write", [lambda x, w: 0 * x + w, lambda x, w: x - x + w])
def test_a_cancelled_parameter_never_takes_the_others_place(write):
    for _ in range(20):  # which one Qiskit's sympify returns depends on the parameters' random ids
        x, w = Parameter("x"), Parameter("w")
        circuit = QuantumCircuit(1)
        circuit.rz(x, 0)
        circuit.ry(write(x, w), 0)
        layer = QuantumLayer(circuit, [x], [w], initial_weights=[1.3])
        results = values_and_gradients(layer.engine, th.tensor([[0.4]]), layer.weight, th.ones(1, 1))
        assert [result.item() for result in results] == pytest.approx([np.cos(1.3), 0, -np.sin(1.3)], abs=1e-6)


def test_random_expressions_match_qiskits_binding():
    rng, parameters = np.random.default_rng(0), [Parameter(name) for name in "abc"]
    for _ in range(200):
        angle, point = random_expression(rng, parameters, 4), dict(zip(parameters, rng.normal(size=3), strict=True))
        formula, names = angle_formula(angle)
        values = th.tensor([point[parameters["abc".index(name)]] for name in names], dtype=th.float64)
        assert float(evaluate(formula, values)) == pytest.approx(angle.bind_all(point), abs=1e-9), str(angle)


@pytest.mark.parametrize("seed", range(6))
def test_random_expressions_on_every_simulator_and_through_export(seed):
    rng, parameters = np.random.default_rng(seed), [Parameter(name) for name in "xyvw"]
    circuit = QuantumCircuit(2)
    circuit.global_phase = sum(parameters)  # so that all are in the circuit, whatever cancels
    for gate, qubits in [("ry", [0]), ("rx", [1]), ("crx", [0, 1]), ("rzz", [0, 1]), ("p", [1]), ("ry", [1]), ("rx", [0])]:
        getattr(circuit, gate)(random_expression(rng, parameters, 2), *qubits)
    observables, inputs = ["ZI", "IZ", "XY"], th.randn(2, 2, dtype=th.float64, requires_grad=True)
    layer = scrambled(QuantumLayer(circuit, parameters[:2], parameters[2:], observables)).double()
    np.testing.assert_allclose(layer(inputs).detach(), by_statevector(layer, inputs), atol=1e-9)
    assert th.autograd.gradcheck(layer.engine, (inputs, layer.weight))

    expected = values_and_gradients(layer.engine, inputs, layer.weight)
    exported = circuit_from_json(json.loads(json.dumps(circuit_to_json(layer.parametrized_circuit))))
    for other in [
        QuantumLayer(*exported, observables),
        *(QuantumLayer(*layer.parametrized_circuit, observables, **o) for o in SIMULATORS),
    ]:
        th.testing.assert_close(values_and_gradients(other.engine, inputs, layer.weight), expected, atol=1e-8, rtol=0)


def test_an_angle_that_compiles_wrongly_is_refused(monkeypatch):
    x, w = Parameter("x"), Parameter("w")
    circuit = QuantumCircuit(1)
    circuit.ry(x - w, 0)
    monkeypatch.setattr(ParameterExpression, "sympify", lambda _: sympy.Symbol("w") - sympy.Symbol("x"))
    with pytest.raises(ValueError, match="where Qiskit computes"):
        QuantumLayer(circuit, [x], [w])
