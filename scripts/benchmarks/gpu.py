"""The Triton kernels beside eager torch, and the graphed learner beside stock DQN."""

import sys
from functools import partial

import torch as th
from benchmarks.common import BATCH, both_passes, filled, milliseconds, print_rates, steps_per_second
from stable_baselines3 import DQN

from sb3_quantum import QuantumDQN, QuantumLayer, layered_circuit

if not th.cuda.is_available():
    print("There is no GPU, so nothing was measured.")
    sys.exit()

print(th.cuda.get_device_name())
for n in (4, 6):
    layer, x = QuantumLayer(*layered_circuit(n, n)).cuda(), th.randn(BATCH, n * n, device="cuda")
    layer.ideal.use_triton(layer.weight)
    eager, fused = (
        milliseconds(both_passes(partial(f, weights=layer.weight), x)) for f in (layer.ideal.torch, layer.ideal.fused)
    )
    print(f"{n}x{n}: eager torch {eager:.2f} ms, Triton {fused:.3f} ms, {eager / fused:.0f}x")

models = {"stock DQN, CnnPolicy": filled(DQN, device="cuda"), "QuantumDQN, plain path": filled(QuantumDQN, device="cuda")}
models |= {f"QuantumDQN, graphs, {n} envs": filled(QuantumDQN, n, "cuda", cuda_graphs=True) for n in (1, 16)}
rates = steps_per_second(models, steps=4_000)
print_rates(rates)
print(f"2.5 million steps would take {2.5e6 / max(rates.values()) / 60:.1f} minutes")
