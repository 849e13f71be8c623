import re

import numpy as np
import pytest
import torch as th
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Gate, Parameter, ParameterVector, library
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp, random_clifford, random_unitary
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN

from sb3_quantum import QuantumLayer, layered_circuit
from tests.helpers import GATES, ROOT, by_statevector, random_circuit, scrambled


@pytest.mark.parametrize("seed", range(25))
def test_random_circuits_match_statevector_and_finite_differences(seed):
    layer = scrambled(QuantumLayer(*random_circuit(seed, n_qubits=1 + seed % 5))).double()
    inputs, engine = th.randn(2, 2, dtype=th.float64, requires_grad=True), layer.ideal
    np.testing.assert_allclose(layer(inputs).detach(), by_statevector(layer, inputs), atol=1e-9)
    assert th.autograd.gradcheck(engine, (inputs, layer.weight))


def between_rotations(operation, parameters=()):
    """The operation on a generic state, so that a wrong phase or qubit order shows."""
    n, rng = operation.num_qubits, np.random.default_rng(0)
    circuit = QuantumCircuit(n)
    for qubit in range(n):
        circuit.u(*rng.normal(size=3), qubit)
    circuit.append(operation, range(n)[::-1])
    for qubit in range(n):
        circuit.u(*rng.normal(size=3), qubit)
    return QuantumLayer(circuit, parameters, [], ["X" * n, "Z" * n, "Y".rjust(n, "I"), "Z".ljust(n, "Y")])


@pytest.mark.parametrize("name", GATES)
def test_every_standard_gate_on_every_engine(name):
    layer = between_rotations(GATES[name], GATES[name].params)
    inputs = th.randn(2, len(GATES[name].params))
    for options in ({}, {"backend": StatevectorEstimator()}, {"noise": AerSimulator()}):
        layer.set_backend(**options)
        np.testing.assert_allclose(layer(inputs).detach(), by_statevector(layer, inputs), atol=1e-5)


def misnamed():
    circuit = QuantumCircuit(2, name="cz")
    circuit.swap(0, 1)
    return circuit.to_gate()


@pytest.mark.parametrize(
    "operation",
    [
        library.CXGate(ctrl_state=0),
        library.CZGate(ctrl_state=0),
        library.UnitaryGate(random_unitary(8, seed=0)),
        library.QFTGate(3),
        library.PermutationGate([2, 0, 1]),
        library.MCXGate(3),
        library.StatePreparation([0.6, 0, 0, 0.8j]),
        library.RYGate(0.4).control(2, annotated=True),
        random_clifford(3, seed=0),
        misnamed(),
    ],
    ids=lambda operation: operation.name,
)
def test_other_operations(operation):
    layer = between_rotations(operation)
    np.testing.assert_allclose(layer().detach(), by_statevector(layer, th.zeros(1, 0))[0], atol=1e-5)


@pytest.mark.parametrize(
    "ansatz",
    [
        library.efficient_su2(3),
        library.real_amplitudes(3),
        library.excitation_preserving(3, reps=1),
        library.qaoa_ansatz(SparsePauliOp(["ZZI", "IZZ"], [1, -0.5]), reps=2),
    ],
    ids=lambda circuit: circuit.name,
)
def test_library_circuits(ansatz):
    features = library.zz_feature_map(3)
    layer = scrambled(QuantumLayer(features.compose(ansatz), features.parameters, ansatz.parameters))
    inputs = th.rand(3, 3)
    np.testing.assert_allclose(layer(inputs).detach(), by_statevector(layer, inputs), atol=1e-5)


def test_every_function_of_a_parameter():
    a, b = Parameter("a"), Parameter("b[0] c")
    circuit = QuantumCircuit(1)
    unary = [getattr(a * b / 3, name)() for name in ("sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "log", "abs")]
    for angle in [*unary, 1 - a, a - b, 2 / a, a / b, a**2, 2**b, a**b, -(a + 1) / 3, (a - b).sign(), a - a, 1e-7 * b]:
        circuit.rx(angle, 0)
        circuit.ry(0.3, 0)
    layer, inputs = QuantumLayer(circuit, [b, a], [], ["X", "Y", "Z"]), 0.5 + th.rand(4, 2, dtype=th.float64)
    np.testing.assert_allclose(layer(inputs).detach(), by_statevector(layer, inputs), atol=1e-9)


@pytest.mark.parametrize("seed", range(2))
def test_matches_a_stock_connector_and_loads_its_state(seed):
    rng, (x, w) = np.random.default_rng(seed), (ParameterVector("x", 2), ParameterVector("w", 2))
    circuit = QuantumCircuit(2)
    for angle in (x[0], w[0], x[1] * w[1], w[0]):
        getattr(circuit, rng.choice(["rx", "ry"]))(angle, int(rng.integers(2)))
        circuit.cx(*rng.permutation(2).tolist())
    observables = [SparsePauliOp(["ZI", "XY"], [1, 0.5]), SparsePauliOp("IZ")]
    arguments = {"circuit": circuit, "input_params": x, "weight_params": w, "observables": observables}
    network = EstimatorQNN(**arguments, input_gradients=True, default_precision=0, estimator=StatevectorEstimator())
    stock, layer, inputs = TorchConnector(network), QuantumLayer(**arguments), th.randn(2, 2)
    layer.load_state_dict(stock.state_dict())
    results = []
    for module in (stock, layer):
        leaf = inputs.clone().requires_grad_()
        (values := module(leaf)).square().sum().backward()
        results.append((values, leaf.grad, module.weight.grad))
    th.testing.assert_close(*results, atol=1e-5, rtol=0)
    arrays = inputs.numpy(), stock.weight.detach().numpy()
    np.testing.assert_allclose(layer.neural_network.forward(*arrays), network.forward(*arrays), atol=1e-6)
    np.testing.assert_allclose(layer.neural_network.backward(*arrays), network.backward(*arrays), atol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"backend": StatevectorEstimator()}, {"noise": {}}], ids=["ideal", "estimator", "density"]
)
@pytest.mark.parametrize("shape", [(), (3,), (2, 2), (0,)])
@pytest.mark.parametrize("dtype", [th.float32, th.float64, th.bfloat16])
def test_shapes_and_dtypes(shape, dtype, options):
    layer = scrambled(QuantumLayer(*layered_circuit(1, 2), **options))
    inputs = th.randn(*shape, 2).to(dtype).requires_grad_()
    outputs = layer(inputs)
    outputs.sum().backward()
    assert (outputs.shape, outputs.dtype, inputs.grad.shape, inputs.grad.dtype) == ((*shape, 1), dtype, inputs.shape, dtype)
    assert isinstance(layer, TorchConnector) and list(dict(layer.named_parameters())) == ["weight"]
    expected = by_statevector(layer, inputs.reshape(-1, 2))
    np.testing.assert_allclose(
        outputs.detach().float().flatten(), expected.ravel(), atol=1e-2 if dtype == th.bfloat16 else 1e-5
    )


def test_the_meta_device_gives_shapes():
    layer = QuantumLayer(*random_circuit(0)).to("meta")
    layer(th.zeros(5, 2, device="meta")).sum().backward()
    assert layer.weight.grad.is_meta and layer.weight.grad.shape == (3,)


def test_default_observables_follow_a_layout():
    circuit, inputs, weights = layered_circuit(3, 1)
    routed = transpile(circuit, coupling_map=[[0, 1], [1, 2], [2, 3]], initial_layout=[3, 0, 2], seed_transpiler=0)
    plain, laid_out = (scrambled(QuantumLayer(c, inputs, weights)) for c in (circuit, routed))
    th.testing.assert_close(laid_out(th.ones(3)), plain(th.ones(3)))


def test_idle_qubits_of_a_wide_backend_cost_nothing():
    circuit, inputs, weights = layered_circuit(3, 2)
    ring = CouplingMap.from_ring(127)
    routed = transpile(
        circuit, coupling_map=ring, basis_gates=["rz", "sx", "ecr"], initial_layout=[126, 1, 0], seed_transpiler=0
    )
    x = th.randn(2, 6)
    for outputs in ({}, {"observables": ["XYZ"]}, {"probabilities": [2, 0]}):
        expected = scrambled(QuantumLayer(circuit, inputs, weights, **outputs))(x)
        for options in ({}, {"shots": 10**15}, {"noise": {}}):
            th.testing.assert_close(scrambled(QuantumLayer(routed, inputs, weights, **outputs, **options))(x), expected)
    on_idle = ["I" * 60 + letter + "I" * 66 for letter in "XYZ"]
    assert QuantumLayer(routed, inputs, weights, on_idle)(x[0]).tolist() == pytest.approx([0, 0, 1], abs=1e-5)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda c: c.measure_all(), "measure"),
        (lambda c: c.reset(0), "reset"),
        (lambda c: c.initialize([0, 1], 0), "reset"),
        (lambda c: c.rx(Parameter("stray"), 0), "stray.*unlisted"),
        (lambda c: c.append(Gate("opaque", 1, []), [0]), "opaque"),
        (lambda c: c.append(library.PauliEvolutionGate(SparsePauliOp(["X", "Z"])), [0]), "commute"),
        (lambda c: c.rx(np.nan, 0), "not finite"),
    ],
)
@pytest.mark.parametrize("backend", [None, StatevectorEstimator()])
def test_circuits_that_are_refused(spoil, message, backend):
    circuit, inputs, weights = layered_circuit(2, 1)
    spoil(circuit)
    with pytest.raises(ValueError, match=message):
        QuantumLayer(circuit, inputs, weights, backend=backend)


def test_the_manuals_examples_run():
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "layer.md").read_text(), re.DOTALL):
        exec(example, names)
    assert names["gradients"].shape == (64, 12)


def test_arguments_that_are_refused():
    circuit, inputs, weights = layered_circuit(2, 1)
    for arguments, message in [
        ((inputs, weights + inputs[:1]), "more than once"),
        (([*inputs, Parameter("absent")], weights), "absent.*not in the circuit"),
        ((inputs, weights, ["ZZZ"]), "3 qubits"),
        ((inputs, weights, [SparsePauliOp("ZZ", 1j)]), "Hermitian"),
        ((inputs, weights, ["AB"]), "not a Pauli sum"),
        ((inputs, weights, []), "empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            QuantumLayer(circuit, *arguments)
    with pytest.raises(ValueError, match="takes 2 real inputs"):
        QuantumLayer(circuit, inputs, weights)(th.zeros(4, 3))
    with pytest.raises(MemoryError, match=r"40 qubits needs .* GB"):
        QuantumLayer(*layered_circuit(40, 1))
    with pytest.raises(ValueError, match="n_layers"):
        layered_circuit(2, 0)
