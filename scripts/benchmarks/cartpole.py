"""The CartPole agent of mlp_dqn.yml on one thread, beside the same agent with PennyLane as its simulator."""

import torch as th
from benchmarks import peers
from benchmarks.common import print_rates, steps_per_second

from sb3_quantum.config.build import build_model
from sb3_quantum.config.files import load_setting
from sb3_quantum.quantum.layer import quantum_layers

th.set_num_threads(1)
config = load_setting("mlp_dqn", "CartPole-v1", {"exploration_initial_eps": 0.01, "learning_rate": 1e-3})
models = {}
for name in ("PennyLane default.qubit", "sb3-quantum"):
    model = build_model(config, config.env.make(config.seed))
    models[name] = model.learn(config.hyperparams["learning_starts"] + 10)

# Put PennyLane into one agent's layers, once it is seen to give the same values.
simulator = peers.pennylane(n_qubits=4, n_layers=5, parities=[[0, 1], [2, 3]])
x = th.randn(3, 20)
for layer in quantum_layers(models["PennyLane default.qubit"]):
    assert th.allclose(simulator(x, layer.weight), layer(x), atol=1e-5)
    layer.forward = lambda inputs, layer=layer: simulator(inputs, layer.weight)
print_rates(steps_per_second(models, steps=80))
