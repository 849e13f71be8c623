"""The circuit alone, forward and backward on one core, beside other simulators: ``circuit.py [PEER...]``."""

import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import torch as th
from benchmarks import peers
from benchmarks.cpu_time import least_milliseconds, use_one_core
from benchmarks.peers import Ansatz, Passes
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN

from sb3_quantum import QuantumLayer


class Peer(NamedTuple):
    module: str
    make: Callable[[Ansatz, th.Tensor, th.Tensor], Passes]
    max_qubits: int  # beyond them it is far behind the others, or needs gigabytes or minutes to compile
    one_by_one: bool  # it runs each sample by itself, so one is timed, and scaled


PEERS = {
    "Qulacs": Peer("qulacs", peers.qulacs, 20, one_by_one=True),
    "Lightning": Peer("pennylane_lightning", peers.lightning, 20, one_by_one=True),
    "default.qubit": Peer("pennylane", peers.default_qubit, 8, one_by_one=False),
    "fastqml": Peer("fastqml", peers.fastqml, 8, one_by_one=False),
    "TensorCircuit": Peer("tensorcircuit", peers.tensorcircuit, 8, one_by_one=False),
}
VARIANTS = [("cz", "ring"), ("cx", "line"), ("cx", "full"), ("rzz", "ring"), ("rzz", "full")]
BATCHES = {4: (1, 64, 4096), 8: (1, 64, 4096), 12: (1, 64, 4096), 16: (1, 64), 20: (1,)}
N_LAYERS = 4
MAX_AMPLITUDES_KEPT = 1 << 16  # by the peers that keep the batch's state after every gate; a larger batch is scaled


def ours(ansatz: Ansatz, x: th.Tensor, w: th.Tensor) -> Passes:
    """Through the module, as users call it."""
    assert w is ansatz.layer.weight
    x = x.detach().requires_grad_()

    def passes() -> tuple[float, np.ndarray]:
        total = ansatz.layer(x).sum()
        return total.item(), th.autograd.grad(total, (x, w))[1].numpy()

    return passes


def checked_time(peer: Peer, ansatz: Ansatz, x: th.Tensor) -> float:
    """A peer's time for these inputs, if its results are ours."""
    passes = peer.make(ansatz, x, ansatz.layer.weight)
    results: list[tuple[float, np.ndarray]] = []
    if ansatz.n_qubits <= 12:  # on a wider circuit, a first call takes no longer than any other
        passes()
    milliseconds = least_milliseconds(lambda: results.append(passes()))
    for theirs, expected in zip(results[0], ours(ansatz, x, ansatz.layer.weight)(), strict=True):
        np.testing.assert_allclose(theirs, expected, atol=1e-3 * len(x) ** 0.5)
    return milliseconds


def compare(ansatz: Ansatz, names: list[str]) -> None:
    """Print a row for each batch size: our time, and the time of each peer in ``names`` as a multiple of ours."""
    n = ansatz.n_qubits
    inputs = th.randn(max(BATCHES[n]), n * N_LAYERS)
    timed: dict[tuple[str, int], float] = {}
    for batch in BATCHES[n]:
        passes = ours(ansatz, inputs[:batch], ansatz.layer.weight)
        passes()
        own = least_milliseconds(passes)
        ratios = {}
        for name in names:
            is_default = ansatz == Ansatz(n, N_LAYERS)
            if n <= PEERS[name].max_qubits and (is_default or name != "TensorCircuit"):  # a minute of compiling each
                size = 1 if PEERS[name].one_by_one else min(batch, MAX_AMPLITUDES_KEPT >> n)
                if (name, size) not in timed:
                    timed[name, size] = checked_time(PEERS[name], ansatz, inputs[:size])
                ratios[name] = timed[name, size] * batch / size / own
        cells = "".join(f"{ratios[name]:15,.1f}" if name in ratios else " " * 15 for name in names)
        print(f"{ansatz.entangler:>4} {ansatz.topology:5} {n:6} {batch:6} {own:10.3f}{cells}", flush=True)


def compare_with_stock_qiskit() -> None:
    """It runs each sample and each observable by itself, so one of each is timed."""
    ansatz = Ansatz(4, N_LAYERS)
    circuit, input_params, weight_params = ansatz.layer.parametrized_circuit
    arguments = {"input_params": input_params, "weight_params": weight_params, "observables": ansatz.layer.observables[0]}
    stock = TorchConnector(EstimatorQNN(circuit=circuit, input_gradients=True, **arguments))
    x = th.randn(64, len(input_params), requires_grad=True)
    scaled = 64 * 4 * least_milliseconds(lambda: stock(x[:1]).sum().backward())
    own = least_milliseconds(ours(ansatz, x, ansatz.layer.weight))
    print(f"Stock EstimatorQNN, 4 qubits, batch 64: {scaled:,.0f} ms, {scaled / own:,.0f} times ours")


def time_other_derivatives() -> None:
    for n_qubits in (4, 8, 12):
        layer = Ansatz(n_qubits, N_LAYERS).layer
        jobs = _derivatives(layer, th.randn(64, n_qubits * N_LAYERS))
        for job in jobs.values():
            job()
        print(f"{n_qubits} qubits, ms:", "; ".join(f"{name} {least_milliseconds(job):.2f}" for name, job in jobs.items()))


def _derivatives(layer: QuantumLayer, x: th.Tensor) -> dict[str, Callable[[], object]]:
    leaf = x.clone().requires_grad_()
    weight = layer.weight.detach()

    def total(weights: th.Tensor, inputs: th.Tensor) -> th.Tensor:
        return th.func.functional_call(layer, {"weight": weights}, (inputs,)).sum()

    def gradient_penalty() -> None:
        (gradient,) = th.autograd.grad(layer(leaf).sum(), leaf, create_graph=True)
        gradient.square().sum().backward()

    return {
        "gradient": lambda: layer(leaf).sum().backward(),
        "gradient of each sample": lambda: th.func.vmap(th.func.grad(total), (None, 0))(weight, x),
        "jvp": lambda: th.func.jvp(layer, (x,), (x,)),
        "gradient penalty": gradient_penalty,
        "one sample's Hessian": lambda: th.func.hessian(total)(weight, x[0]),
    }


def main() -> None:
    use_one_core()
    th.manual_seed(0)
    names = [name for name in sys.argv[1:] or PEERS if find_spec(PEERS[name].module)]
    if not sys.argv[1:] and len(names) < len(PEERS):
        print("Some peers are not installed: pip install '.[peers]'")
    print(f"{N_LAYERS} layers. Each peer's time is a multiple of ours.")
    print("gate pairs qubits  batch   ours, ms" + "".join(f"{name:>15}" for name in names))
    for n_qubits in BATCHES:
        for entangler, topology in VARIANTS:
            compare(Ansatz(n_qubits, N_LAYERS, entangler, topology), names)
    compare_with_stock_qiskit()
    time_other_derivatives()


if __name__ == "__main__":
    main()
