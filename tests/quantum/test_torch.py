"""The layer under torch's derivatives, transforms, compilers and exporters."""

import io
import math

import pytest
import torch as th
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter
from qiskit.primitives import StatevectorEstimator
from qiskit_machine_learning.circuit.library import raw_feature_vector
from torch import func
from torch.autograd import forward_ad
from torch.utils.tensorboard import SummaryWriter

from sb3_quantum import QuantumLayer
from sb3_quantum.quantum.simulators import operators
from tests.helpers import python, random_circuit, scrambled, values_and_gradients

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.*:DeprecationWarning")
RATES = {"depolarizing": 0.02, "amplitude_damping": 0.05, "readout": 0.03}


def cosine(**options):
    """A layer that computes cos(x + 0.3)."""
    x, w = Parameter("x"), Parameter("w")
    circuit = QuantumCircuit(1)
    circuit.ry(x, 0)
    circuit.ry(w, 0)
    return QuantumLayer(circuit, [x], [w], initial_weights=[0.3], **options)


def example(kind):
    """A layer with two inputs."""
    if kind == "amplitudes":
        encoding, w = raw_feature_vector(2), Parameter("w")
        circuit = QuantumCircuit(2).compose(encoding, [1])
        circuit.crx(w, 1, 0)
        circuit.ry(2 * w, 1)
        return scrambled(QuantumLayer(circuit, encoding.parameters, [w], ["ZZ", "XY"]))
    parametrized = random_circuit(1, n_qubits=2, n_gates=4)
    if kind == "probabilities":
        return scrambled(QuantumLayer(*parametrized[:3], probabilities=True, interpret=lambda k: k % 3, output_shape=3))
    return scrambled(QuantumLayer(*parametrized, **{"ideal": {}, "noise": {"noise": RATES}, "shots": {"shots": 10**15}}[kind]))


KINDS = ["ideal", "noise", "shots", "probabilities", "amplitudes"]


@pytest.mark.parametrize("options", [{}, {"noise": {}}, {"shots": 10**15}, {"backend": StatevectorEstimator()}], ids=",".join)
def test_second_derivatives_of_a_cosine(options):
    layer, x = cosine(**options), th.tensor([0.5])
    for vectorize in {False, "backend" not in options}:
        hessian = th.autograd.functional.hessian(lambda x: layer(x).sum(), x, vectorize=vectorize)
        assert hessian.item() == pytest.approx(-0.6967, abs=1e-4)
    assert th.autograd.functional.jvp(layer, x, th.ones(1))[1].item() == pytest.approx(-0.7174, abs=1e-4)
    y = layer(x.requires_grad_())
    (derivative,) = th.autograd.grad(y, x, create_graph=True)
    (y + derivative**2).backward()
    assert layer.weight.grad.item() == pytest.approx(0.2822, abs=1e-4)


@pytest.mark.parametrize("outer", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize("middle", [func.jacrev, func.jacfwd])
@pytest.mark.parametrize("inner", [func.jacrev, func.jacfwd])
def test_any_nesting_of_the_two_modes(outer, middle, inner):
    layer, x = cosine(), th.tensor([0.5])
    assert middle(inner(layer))(x).item() == pytest.approx(-math.cos(0.8), abs=1e-5)
    assert outer(middle(inner(layer)))(x).item() == pytest.approx(math.sin(0.8), abs=1e-5)


@pytest.mark.parametrize("kind", ["ideal", "noise", "probabilities", "amplitudes"])
def test_derivatives_match_finite_differences(kind):
    layer = example(kind).double()
    arguments = th.randn(2, 2, dtype=th.float64, requires_grad=True), layer.weight
    batched = {"check_batched_grad": True}
    assert th.autograd.gradcheck(layer.engine, arguments, check_forward_ad=True, check_batched_forward_grad=True, **batched)
    assert th.autograd.gradgradcheck(layer.engine, arguments, check_fwd_over_rev=True, **batched)


@pytest.mark.parametrize("kind", ["ideal", "noise", "probabilities", "amplitudes"])
@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_float32_has_the_second_derivatives_of_float64(kind, scale, monkeypatch):
    monkeypatch.setattr(operators, "SHIFTED_AT_ONCE", 50)  # so that float64 takes several calls
    layer, inputs, results = example(kind), th.randn(3, 2), []
    direction = th.randn(3, 2) * th.tensor([[scale], [0], [scale]])
    for dtype in (th.float32, th.float64):
        gradient = func.grad(lambda x: layer(x).square().sum())
        results.append(func.jvp(gradient, (inputs.to(dtype),), (direction.to(dtype),))[1] / scale)
    th.testing.assert_close(*results, rtol=1e-5, atol=2e-6, check_dtype=False)


@pytest.mark.parametrize("kind", KINDS)
def test_torch_func_matches_eager_loops(kind):
    layer, inputs = example(kind), th.randn(3, 2)

    def call(weight, x):
        return func.functional_call(layer, {"weight": weight}, (x,))

    def vmap(function, in_dims):
        return func.vmap(function, in_dims, randomness="different")

    th.testing.assert_close(vmap(layer, 1)(inputs.T), layer(inputs))
    ensemble = th.randn(4, len(layer.weight))
    th.testing.assert_close(vmap(call, (0, None))(ensemble, inputs), th.stack([call(w, inputs) for w in ensemble]))
    by_sample = vmap(func.jacrev(call, (0, 1)), (None, 0))(layer.weight, inputs)
    looped = [th.autograd.functional.jacobian(call, (layer.weight, x)) for x in inputs]
    th.testing.assert_close(by_sample, tuple(map(th.stack, zip(*looped, strict=True))))
    with forward_ad.dual_level(), th.no_grad():
        tangent = forward_ad.unpack_dual(layer(forward_ad.make_dual(inputs, th.ones(3, 2)))).tangent
    th.testing.assert_close(tangent, by_sample[1].sum(-1))


def traced(layer, inputs):
    with th.no_grad():
        graph = th.jit.trace(layer, inputs, check_trace=False)
    file = io.BytesIO()
    th.jit.save(graph, file)
    return th.jit.load(io.BytesIO(file.getvalue()))


def exported(layer, inputs, strict=False):
    return th.export.export(layer, (inputs,), dynamic_shapes=[{0: th.export.Dim.DYNAMIC}], strict=strict).module()


def compiled(layer, inputs):
    th.compiler.reset()
    return th.compile(layer, fullgraph=True, backend="aot_eager")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("capture", [traced, exported, compiled])
def test_a_captured_graph_follows_new_inputs_and_weights(capture, kind):
    layer, inputs = example(kind), th.randn(5, 2, requires_grad=True)
    graph = capture(layer, th.ones(3, 2))
    results = []
    for module in (graph, layer):
        (weight,) = module.parameters()
        weight.data.copy_(th.linspace(-1, 0.7, len(weight)))
        outputs = module(inputs)
        results.append((outputs, *th.autograd.grad(outputs.square().sum(), (inputs, weight))))
    th.testing.assert_close(*results)


@pytest.mark.parametrize("capture", [traced, exported, compiled])
def test_a_captured_graph_draws_fresh_shots(capture):
    graph = capture(cosine(shots=100), th.ones(3, 1))
    first, second = graph(th.ones(50, 1)), graph(th.ones(50, 1))
    assert not th.equal(first, second) and first.mean().item() == pytest.approx(math.cos(1.3), abs=0.05)


def test_weights_or_traced_inputs_of_another_width_are_refused():
    layer = cosine()
    with pytest.raises(RuntimeError, match="size of dim"):
        traced(layer, th.ones(3, 1))(th.ones(3, 2))
    for size in (0, 2):
        with pytest.raises(RuntimeError, match="size of dim"):
            func.functional_call(layer, {"weight": th.ones(size)}, (th.ones(3, 1),))


def test_transforms_of_a_captured_graph_and_captures_of_a_transform():
    layer, x = cosine(), th.tensor([[0.5], [0.5]])
    derivative = func.jvp(exported(layer, x, strict=True), (x,), (th.ones(2, 1),))[1]
    th.testing.assert_close(derivative, th.full((2, 1), -math.sin(0.8)))
    curvature = compiled(func.hessian(lambda x: layer(x).sum()), None)(x[0])
    assert curvature.item() == pytest.approx(-math.cos(0.8), abs=1e-5)


def test_an_exported_graph_runs_in_another_process(tmp_path):
    th.export.save(th.export.export(cosine(), (th.ones(2, 1),)), tmp_path / "graph.pt2")
    script = """
import sys, torch
from sb3_quantum import QuantumLayer
print(torch.export.load(sys.argv[1]).module()(torch.full((2, 1), 0.5)))
"""
    assert "0.6967" in python("-c", script, tmp_path / "graph.pt2")


def test_tensorboard_draws_the_graph(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_graph(th.nn.Sequential(th.nn.Linear(3, 1), cosine()), th.ones(2, 3))
    assert b"sb3_quantum::circuit" in next(tmp_path.iterdir()).read_bytes()


def test_the_operators_pass_torchs_checks():
    compiled_program = example("ideal").ideal.compiled
    angles = compiled_program.gate_angles(th.randn(3, compiled_program.kernels.n_columns), th.randn(3)).requires_grad_()
    th.library.opcheck(operators.circuit, (angles, compiled_program.text))
    th.library.opcheck(operators.circuit_backward, (angles, th.randn(3, 2, requires_grad=True), compiled_program.text))
    th.library.opcheck(operators.sample, (th.rand(3, 4), th.tensor(5), 10))


def test_a_backend_says_what_it_cannot_do():
    layer, x = cosine(backend=StatevectorEstimator()), th.full((2, 1), 0.5)
    for attempt in (traced, exported, lambda f, x: func.vmap(f)(x), lambda f, x: func.jvp(f, (x,), (x,))):
        with pytest.raises(NotImplementedError, match="on a backend sends jobs"):
            attempt(layer, x)
    with pytest.raises(NotImplementedError, match="vectorised"):
        th.autograd.functional.jacobian(layer, x, vectorize=True)
    with pytest.raises(RuntimeError, match="on a backend sends jobs"):
        compiled(layer, x)(x)
    th.compiler.reset()
    th.testing.assert_close(th.compile(layer, backend="eager")(x), layer(x))  # with a break in the graph


@pytest.mark.parametrize("kind", KINDS)
def test_autocast_and_inference_mode_change_nothing(kind):
    layer, inputs = example(kind), th.randn(3, 2)
    with th.inference_mode(), th.autocast("cpu"):
        first = layer(inputs)
    th.testing.assert_close(first, values_and_gradients(layer.engine, inputs, layer.weight)[0])
