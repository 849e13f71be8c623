"""What a layer does on a GPU. Without one, the choice of kernels is tested on fakes."""

import pytest
import torch as th

from sb3_quantum import QuantumLayer, layered_circuit
from sb3_quantum.quantum.kernels import selection
from sb3_quantum.quantum.kernels.torch_statevector import TorchKernels
from tests.helpers import random_circuit, scrambled, values_and_gradients

CUDA = th.device("cuda", 0)


@pytest.fixture
def fake_cuda(monkeypatch):
    """Tensors that are sent to a GPU stay on the CPU, and torch operations stand in for Triton's kernels."""
    kernels = pytest.importorskip("sb3_quantum.quantum.kernels.triton_statevector")
    move = th.Tensor.to

    class FakeTriton(TorchKernels):
        name, built = "triton", 0

        def __init__(self, program):
            super().__init__(program)
            FakeTriton.built += 1

    def to(tensor, *arguments, **options):
        return move(tensor, *("cpu" if isinstance(each, th.device) else each for each in arguments), **options)

    monkeypatch.setattr(th.Tensor, "to", to)
    monkeypatch.setattr(kernels, "TritonKernels", FakeTriton)
    return FakeTriton


@pytest.mark.parametrize(
    ("n_qubits", "device", "options", "name"),
    [
        (4, "cpu", {}, "numba"),
        (4, "cuda:0", {}, "triton"),
        (12, "cuda:1", {}, "triton"),
        (13, "cuda:0", {}, "numba"),
        (15, "cuda:0", {}, "numba"),
        (16, "cuda:0", {}, "torch"),
        (4, "mps:0", {}, "numba"),
        (16, "mps:0", {}, "torch"),
        (2, "cuda:0", {"noise": {"readout": 0.1}}, "numba with noise"),
        (2, "cuda:0", {"shots": 5}, "triton with shots"),
        (2, "cuda:0", {"backend": "aer"}, "backend aer_simulator"),
    ],
)
def test_the_choice(fake_cuda, n_qubits, device, options, name):
    layer = QuantumLayer(*layered_circuit(n_qubits, 1), **options)
    generator = th.get_rng_state()
    assert layer.simulator_on(device) == name
    assert layer.is_capturable_on(device) == (device.startswith("cuda") and name in ("triton", "torch"))
    assert th.equal(th.get_rng_state(), generator) and fake_cuda.built <= 1


def test_without_triton_or_in_float64_the_cpu_computes(fake_cuda, monkeypatch):
    assert QuantumLayer(*layered_circuit(2, 1)).double().simulator_on(CUDA) == "numba"
    monkeypatch.setattr(selection, "find_spec", lambda name: None)
    assert QuantumLayer(*layered_circuit(2, 1)).simulator_on(CUDA) == "numba"


@pytest.mark.parametrize(
    ("method", "spoil"),
    [
        ("values", lambda values: values.roll(1, 0)),
        ("values", lambda values: values * th.nan),
        ("gradients", lambda both: (both[0] * 0, both[1])),
        ("gradients", lambda both: (both[0], both[1] * 1.01)),
        ("gradients", lambda both: 1 / 0),
    ],
)
def test_kernels_that_fail_the_check_are_dropped_with_one_warning(fake_cuda, monkeypatch, method, spoil):
    monkeypatch.setattr(fake_cuda, method, lambda *arguments: spoil(getattr(TorchKernels, method)(*arguments)))
    layer = QuantumLayer(*layered_circuit(3, 2))
    with pytest.warns(UserWarning, match="failed their check") as caught:
        assert layer.simulator_on(CUDA) == "numba" and not layer.is_capturable_on(CUDA)
    assert len(caught) == 1


def test_no_check_runs_during_a_capture(fake_cuda, monkeypatch):
    settled, unsettled = (QuantumLayer(*layered_circuit(2, 1)) for _ in range(2))
    settled.simulator_on(CUDA)
    monkeypatch.setattr(selection, "_is_capturing", lambda device: True)
    assert settled.simulator_on(CUDA) == "triton"
    with pytest.raises(RuntimeError, match="Call simulator_on"):
        unsettled.simulator_on(CUDA)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"noise": {"depolarizing": 0.1}}, {"shots": 10**15}], ids=str)
@pytest.mark.parametrize("dtype", [th.float32, th.float64])
def test_cuda_gives_the_cpus_results(options, dtype):
    layer, inputs = scrambled(QuantumLayer(*random_circuit(0), **options)).to(dtype), th.randn(5, 2, dtype=dtype)
    expected = values_and_gradients(layer.engine, inputs, layer.weight)
    results = values_and_gradients(layer.cuda().engine, inputs.cuda(), layer.weight)
    assert all(result.is_cuda for result in results)
    th.testing.assert_close(results, expected, atol=1e-4, rtol=1e-4, check_device=False)


@pytest.mark.gpu
@pytest.mark.parametrize(("n_qubits", "name"), [(4, "triton"), (16, "torch")])
def test_a_cuda_graph_holds_both_passes(n_qubits, name):
    if name == "triton":
        pytest.importorskip("triton")
    layer = scrambled(QuantumLayer(*layered_circuit(n_qubits, 1))).cuda()
    assert layer.simulator_on("cuda") == name and layer.is_capturable_on("cuda")
    graphed = th.cuda.make_graphed_callables(
        lambda x, w: layer.engine(x, w),
        (th.zeros(8, n_qubits, device="cuda", requires_grad=True), th.zeros_like(layer.weight, requires_grad=True)),
    )
    arguments = th.randn(8, n_qubits, device="cuda"), layer.weight
    th.testing.assert_close(values_and_gradients(graphed, *arguments), values_and_gradients(layer.engine, *arguments))
