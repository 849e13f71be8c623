"""Shots and noise at batch 64 on one core: beside the ideal circuit, and beside Aer's density matrix."""

import numpy as np
import torch as th
from benchmarks.common import BATCH, both_passes
from benchmarks.cpu_time import least_milliseconds, use_one_core
from qiskit_aer.primitives import EstimatorV2

from sb3_quantum import QuantumLayer, layered_circuit
from sb3_quantum.quantum.compile.noise import rate_model

RATES = {"depolarizing": 0.001, "depolarizing_2q": 0.01, "amplitude_damping": 0.001, "phase_damping": 0.001}
CASES = [
    *((n_qubits, 4, {"shots": 1000}) for n_qubits in (4, 8, 10, 14)),
    *((n_qubits, 4, {"shots": 100_000}) for n_qubits in (8, 10)),
    *((size, size, {"noise": RATES | {"readout": 0.01}}) for size in (4, 6)),
    (4, 4, {"noise": "fake_manila", "shots": 1000}),
]

use_one_core()
th.manual_seed(0)
print("Forward and backward, ms. The weights are spread over a full turn, which is the worst case for sampling.")
for n_qubits, n_layers, options in CASES:
    layer = QuantumLayer(*layered_circuit(n_qubits, n_layers), weight_init="uniform")
    passes = both_passes(layer, th.randn(BATCH, n_qubits * n_layers))
    times = []
    for backend_options in ({}, options):
        layer.set_backend(**backend_options)
        passes()
        times.append(least_milliseconds(passes, 0.3))
    ideal, noisy = times
    label = ", ".join(f"{key}={'rates' if isinstance(value, dict) else value}" for key, value in options.items())
    print(f"{n_qubits:2}x{n_layers} {label:32} {noisy:8.2f}, ideal {ideal:6.3f}: {noisy / ideal:5.1f}x", flush=True)

# The same noisy circuit on Aer, with the whole batch in one PUB.
circuit, inputs, weights = layered_circuit(4, 4)
layer = QuantumLayer(circuit, inputs, weights, noise=RATES).requires_grad_(False)
x = th.randn(BATCH, 16)
estimator = EstimatorV2(options={"backend_options": {"method": "density_matrix", "noise_model": rate_model(RATES)}})
angles = th.cat([x, layer.weight.expand(BATCH, -1)], dim=1)
values = {tuple(inputs + weights): angles.numpy()[:, None]}  # the new axis broadcasts over the observables


def on_aer() -> np.ndarray:
    return estimator.run([(circuit, layer.observables, values)]).result()[0].data.evs


difference = np.abs(on_aer() - layer(x).numpy()).max()
aer = least_milliseconds(on_aer, 0.5)
ours = least_milliseconds(lambda: layer(x))
print(f"Noisy 4x4, forward: Aer, one PUB, {aer:.1f} ms; ours {ours:.3f} ms; {aer / ours:.0f}x; difference {difference:.1e}")
