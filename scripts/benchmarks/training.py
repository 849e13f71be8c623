"""Steps per second on the CPU beside stock DQN, and the distance to the floor."""

import numpy as np
import torch as th
from benchmarks.common import BATCH, GAME, TARGET_INTERVAL, filled, milliseconds, print_rates, steps_per_second
from stable_baselines3 import DQN

from sb3_quantum import QuantumDQN, make_env

print(f"{th.get_num_threads()} threads, batch {BATCH}")
hybrid = filled(QuantumDQN)
rates = steps_per_second(
    {"stock DQN, CnnPolicy": filled(DQN), "QuantumDQN, 4x4": hybrid, "QuantumDQN, 4x4, 16 envs": filled(QuantumDQN, 16)}
)
print_rates(rates)

computed = []
hybrid.q_net_target.register_forward_hook(lambda _module, _inputs, q: computed.append(len(q)))
hybrid.learn(TARGET_INTERVAL, reset_num_timesteps=False)
missed = sum(computed) / (BATCH * TARGET_INTERVAL / 4)
print(f"target cache hit rate {1 - missed:.0%}")

# Multiply-adds per sample. The first convolution needs no gradient for its input.
first, rest = 20 * 20 * 32 * 8 * 8 * 4, 9 * 9 * 64 * 4 * 4 * 32 + 7 * 7 * 64 * 3 * 3 * 64 + 3136 * 16
flops = 2 * (BATCH * (2 * first + 3 * rest) + (BATCH * missed + 4) * (first + rest))
matrix, image, conv = th.rand(2048, 2048), th.rand(64, 128, 32, 32), th.nn.Conv2d(128, 128, 3).requires_grad_(False)
image = image.contiguous(memory_format=th.channels_last)
peak = max(
    2 * 2048**3 / milliseconds(lambda: matrix @ matrix), 2 * 64 * 30 * 30 * 128 * 128 * 9 / milliseconds(lambda: conv(image))
)
env = make_env(GAME)
env.reset()
emulator = 4 * milliseconds(lambda: env.step(np.zeros(1, int)))
floor = flops / peak + emulator
print(f"4 steps and an update: {flops / 1e9:.2f} GFLOP at {peak / 1e6:.0f} GFLOP/s, and {emulator:.1f} ms of emulator")
print(f"floor {4e3 / floor:.0f} steps/s; one env reaches {rates['QuantumDQN, 4x4'] * floor / 4e3:.0%} of it")
