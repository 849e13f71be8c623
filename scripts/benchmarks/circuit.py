"""The circuit alone, forward and backward at batch 64 on one core, beside its peers and the CNN."""

import os
from functools import partial
from importlib.util import find_spec

import torch as th
from benchmarks import peers
from benchmarks.common import BATCH, GAME, both_passes, milliseconds
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN

from sb3_quantum import QuantumLayer, layered_circuit, make_env
from sb3_quantum.networks.encoders import NatureEncoder

if hasattr(os, "sched_setaffinity"):  # JAX has no setting that holds it to one thread
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
th.set_num_threads(1)
frames = th.rand(BATCH, 4, 84, 84).contiguous(memory_format=th.channels_last)
encoder = NatureEncoder(make_env(GAME).observation_space)
th.empty(8_000_000)  # see QuantumDQN._configure: the CNN is timed at its best
cnn = milliseconds(lambda: encoder(frames).sum().backward())
print(f"The CNN's forward and backward: {cnn:.2f} ms")

for n in (4, 6, 10):
    circuit, input_params, weight_params = layered_circuit(n, n)
    layer, x = QuantumLayer(circuit, input_params, weight_params), th.randn(BATCH, n * n)
    times = {"sb3-quantum": milliseconds(both_passes(layer, x))}
    if find_spec("tensorcircuit") and find_spec("pennylane"):
        jitted = peers.tensorcircuit(n, n, x, layer.weight)
        lane = partial(peers.pennylane(n, n, [[q] for q in range(n)]), w=layer.weight)
        assert abs(float(jitted()) - layer(x).sum().item()) < 1e-2 and th.allclose(lane(x), layer(x), atol=1e-4)
        times |= {
            "TensorCircuit-NG, JAX jit": milliseconds(jitted),
            "PennyLane default.qubit": milliseconds(both_passes(lane, x)),
        }
    else:
        print("The peers are not installed: pip install '.[peers]'")
    # It runs each sample and each observable by itself, so one of each is timed.
    arguments = {"input_params": input_params, "weight_params": weight_params, "observables": layer.observables[0]}
    stock = TorchConnector(EstimatorQNN(circuit=circuit, input_gradients=True, **arguments))
    times["stock EstimatorQNN (scaled)"] = BATCH * n * milliseconds(both_passes(stock, x[:1]), warm_up=False)
    print(f"{n}x{n}: {times['sb3-quantum'] / cnn:.2%} of the CNN")
    for name, value in times.items():
        print(f"  {name:30} {value:14,.3f} ms {value / times['sb3-quantum']:14,.1f}x", flush=True)
