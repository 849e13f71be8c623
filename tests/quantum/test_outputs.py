"""Probabilities as outputs, observables that are never negative, and amplitudes as inputs."""

import numpy as np
import pytest
import torch as th
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import real_amplitudes
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import Operator, SparseObservable, SparsePauliOp, Statevector
from qiskit_machine_learning.circuit.library import raw_feature_vector

from sb3_quantum import QuantumLayer, layered_circuit
from tests.helpers import by_statevector, random_circuit, scrambled, values_and_gradients

ENGINES = [{}, {"shots": 10**15}, {"noise": {}}, {"backend": StatevectorEstimator()}]


@pytest.mark.parametrize("options", ENGINES, ids=",".join)
@pytest.mark.parametrize("qubits", [True, [2, 0]])
def test_probabilities_match_qiskit(qubits, options):
    layer = scrambled(QuantumLayer(*random_circuit(2, n_gates=6)[:3], probabilities=qubits, **options))
    inputs = th.randn(2, 2)
    expected = [Statevector(layer.bind(row)).probabilities(None if qubits is True else qubits) for row in inputs]
    np.testing.assert_allclose(layer(inputs).detach(), expected, atol=1e-6)
    th.testing.assert_close(*(values_and_gradients(engine, inputs, layer.weight) for engine in (layer.engine, layer.ideal)))


@pytest.mark.parametrize("options", [{}, {"noise": {"readout": 0.1}}, {"backend": "aer"}], ids=str)
def test_sampled_probabilities_are_frequencies(options):
    counts = 8 * scrambled(QuantumLayer(*layered_circuit(3, 1), probabilities=True, shots=8, **options))(th.randn(4, 3))
    th.testing.assert_close(counts, counts.round())
    assert counts.min() >= 0 and counts.round().sum(1).tolist() == [8] * 4


@pytest.mark.parametrize("options", ENGINES[:3], ids=str)
def test_projectors_are_never_negative(options):
    bell = SparsePauliOp.from_operator(Operator(np.outer([0, 1, -1, 0], [0, 1, -1, 0]) / 2)).expand(SparsePauliOp("I"))
    projectors = [SparseObservable(label) for label in ("101", "011", "1I1", "-II", "l-1")]
    observables = [*projectors, 3 * bell, projectors[0] + 2 * projectors[1], SparsePauliOp(["III", "IIZ", "IZI"], [1, -1, -1])]
    circuit, x = QuantumCircuit(3), ParameterVector("x", 3)
    for qubit in range(3):  # states at which the first projectors are all but 0
        circuit.rx(x[qubit], qubit)
        circuit.ry(1e-4, qubit)
        circuit.rx(-x[qubit], qubit)
    for turn in (None, circuit.h):
        if turn:
            turn(range(3))
        layer, inputs = QuantumLayer(circuit, x, [], observables, **options), th.randn(200, 3)
        outputs = layer(inputs).detach()
        assert outputs[:, :-1].min() >= 0
        np.testing.assert_allclose(outputs[:3], by_statevector(layer, inputs[:3]), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"noise": {}}, {"backend": "aer"}], ids=str)
def test_a_projector_that_is_sampled_in_several_bases_has_no_bias(options):
    """In the state 01 the Bell projector is 0, and its estimate (XX - YY) / 4 scatters to both sides."""
    circuit = QuantumCircuit(2)
    circuit.ry(Parameter("x"), 0)
    bell = SparsePauliOp(["II", "XX", "YY", "ZZ"], [0.25, 0.25, -0.25, 0.25])
    th.manual_seed(0)
    estimates = QuantumLayer(circuit, circuit.parameters, [], bell, shots=4, **options)(th.full((200, 1), np.pi))
    standard_error = np.sqrt(2 / 4) / 4 / np.sqrt(200)
    assert abs(estimates.mean()) < 4 * standard_error  # without its negative values, the mean is 5 of them


def test_probabilities_from_an_estimator_that_overcorrects_are_a_distribution():
    class Mitigating(StatevectorEstimator):
        def _run_pub(self, pub):
            result = super()._run_pub(pub)
            result.data.evs[...] = np.where(result.data.evs < 0, 1.2, 1) * result.data.evs
            return result

    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("x"), 0)
    layer = QuantumLayer(circuit, circuit.parameters, probabilities=True, backend=Mitigating())
    th.testing.assert_close(layer(th.tensor([np.pi])), th.tensor([0.0, 1.0]))  # not -0.1, and not 1.1


def test_amplitude_encoding():
    features, ansatz = raw_feature_vector(4), real_amplitudes(2, reps=1)
    weights = [0.1, 0.2, 0.3, 0.4]
    layer = QuantumLayer(features.compose(ansatz), features.parameters, ansatz.parameters, "ZZ", initial_weights=weights)
    for scale in (1, 1e-30, 1e30):
        assert layer(scale * th.arange(1.0, 5)).item() == pytest.approx(-0.4333, abs=1e-4)
    assert layer(th.zeros(4)).isnan().all()
    sparse = th.tensor([[0, 0, 2, 0], [1, -1, 0, 0]], dtype=th.float64, requires_grad=True)
    assert th.autograd.gradcheck(layer.double().engine, (sparse, layer.weight))


@pytest.mark.parametrize("batch", [1, 5, 17])
@pytest.mark.parametrize("options", ENGINES[:2], ids=str)
def test_encodings_on_some_qubits_with_expressions(batch, options):
    x, w = ParameterVector("in", 6), Parameter("w")
    circuit = QuantumCircuit(5)
    circuit.ry(x[5], 2)
    circuit.append(raw_feature_vector(4).assign_parameters(x[:4]), [4, 0])
    circuit.compose(raw_feature_vector(2).assign_parameters([x[4] * w, 0.5]), [1], inplace=True)
    for qubit in range(4):
        circuit.cx(qubit, qubit + 1)
        circuit.rx(w, qubit)
    layer = scrambled(QuantumLayer(circuit, x, [w], ["ZIIII", "IXYZI", "ZIIYX"], **options)).double()
    inputs = th.randn(batch, 6, dtype=th.float64, requires_grad=True)
    np.testing.assert_allclose(layer(inputs)[-2:].detach(), by_statevector(layer, inputs[-2:]), atol=1e-6)
    assert th.autograd.gradcheck(layer.ideal, (inputs, layer.weight), fast_mode=True)


def test_what_is_refused():
    for options, message in [
        ({"probabilities": [0, 0]}, "distinct qubits"),
        ({"probabilities": [2]}, "A qubit in probabilities .* at most 1"),
        ({"probabilities": 1}, "list of qubits"),
        ({"probabilities": True, "observables": "ZZ"}, "would be ignored"),
        ({"interpret": int, "output_shape": 4}, "would be ignored"),
        ({"probabilities": True, "interpret": int}, "go together"),
        ({"probabilities": True, "interpret": int, "output_shape": 3}, r"4 outcomes to an index into \(3,\)"),
        ({"probabilities": True, "interpret": int, "output_shape": (2, 2)}, r"index into \(2, 2\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            QuantumLayer(*layered_circuit(2, 1), **options)
    with pytest.raises(ValueError, match="at most 10 qubits"):
        QuantumLayer(*layered_circuit(11, 1), probabilities=True, backend="aer")

    features = raw_feature_vector(2)
    for options in ({"noise": {}}, {"backend": "aer"}):
        with pytest.raises(ValueError, match="not under noise or on a backend"):
            QuantumLayer(features, features.parameters, **options)
    late = QuantumCircuit(1)
    late.h(0)
    with pytest.raises(ValueError, match="must come before"):
        QuantumLayer(late.compose(features), features.parameters)
