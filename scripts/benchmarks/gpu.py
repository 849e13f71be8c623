"""The circuit's kernels on a GPU, and the learner with and without CUDA graphs beside stock DQN."""

import sys
from functools import partial

import torch as th
from benchmarks.common import BATCH, filled, milliseconds, print_rates, steps_per_second
from stable_baselines3 import DQN

from sb3_quantum import QuantumDQN, QuantumLayer, layered_circuit
from sb3_quantum.config.files import load_setting
from sb3_quantum.plain import thaw
from sb3_quantum.quantum.kernels.torch_statevector import TorchKernels

if not th.cuda.is_available():
    print("There is no GPU, so nothing was measured.")
    sys.exit()

print(f"{th.cuda.get_device_name()}, torch {th.__version__}, {th.get_num_threads()} threads")

# The gradients of a batch on the GPU, by each of the ways that the layer chooses among.
for n_qubits in (4, 8, 12, 13, 14, 16):
    layer = QuantumLayer(*layered_circuit(n_qubits, 4)).cuda()
    choice = layer.ideal.compiled.kernels
    inputs = th.randn(BATCH, 4 * n_qubits, device="cuda")
    upstream = th.randn(BATCH, n_qubits, device="cuda")
    chosen = choice.on(inputs.device, inputs.dtype)
    times = {
        kernels.name: milliseconds(partial(kernels.gradients, inputs, layer.weight.detach(), upstream), seconds=0.2)
        for kernels in (choice.cpu, TorchKernels(choice.program), chosen)
    }
    print(f"{n_qubits} qubits take {chosen.name}:", ", ".join(f"{name} {time:.3g} ms" for name, time in times.items()))

recipe = load_setting("hybrid_fast", "PongNoFrameskip-v4")
recipe_options = {key: recipe.hyperparams[key] for key in ("n_steps", "train_freq")} | thaw(recipe.learner)
ours = {
    "QuantumDQN, cuda_graphs=False": filled(QuantumDQN, device="cuda", cuda_graphs=False),
    "QuantumDQN": filled(QuantumDQN, device="cuda"),
    "QuantumDQN, 16 envs": filled(QuantumDQN, 16, "cuda"),
    "hybrid_fast, 16 envs": filled(QuantumDQN, 16, "cuda", policy_kwargs=thaw(recipe.policy_kwargs), **recipe_options),
}
rates = steps_per_second({"stock DQN, CnnPolicy": filled(DQN, device="cuda"), **ours}, steps=2_000, rounds=3)
print_rates(rates)
print(f"2.5 million steps with 16 envs would take {2.5e6 / rates['QuantumDQN, 16 envs'] / 60:.1f} minutes")
for name, model in ours.items():
    print(name, model.compute_path())
