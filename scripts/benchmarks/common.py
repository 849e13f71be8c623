"""Timing, and the workloads that several benchmarks share."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv

from sb3_quantum import QuantumCnnPolicy, QuantumDQN, make_env

BATCH = 64
GAME = "PongNoFrameskip-v4"
# The thesis's buffer and target interval, both divided by 20, which keeps the target cache's hit rate.
BUFFER = 5_000
TARGET_INTERVAL = 400


def milliseconds(function: Callable[[], object], seconds: float = 1.0, *, warm_up: bool = True) -> float:
    """The median wall time of as many calls as fit into ``seconds``: at least three, or one without the warm-up."""
    if warm_up:
        function()
    times: list[float] = []
    while len(times) < (3 if warm_up else 1) or sum(times) < seconds:
        start = time.perf_counter()
        function()
        if th.cuda.is_initialized():
            th.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def both_passes(function: Callable[[th.Tensor], th.Tensor], inputs: th.Tensor) -> Callable[[], None]:
    """A function that runs ``function`` forward and backward on ``inputs``."""
    inputs = inputs.detach().requires_grad_(inputs.is_floating_point())
    return lambda: function(inputs).sum().backward()


def filled(
    kind: type[OffPolicyAlgorithm],
    n_envs: int = 1,
    device: str = "cpu",
    *,
    policy: type[BasePolicy] | None = None,
    env: VecEnv | None = None,
    **options: Any,
) -> OffPolicyAlgorithm:
    """A model with a full buffer and epsilon at 0.01. By default QuantumDQN gets the hybrid, and others CnnPolicy."""
    model = kind(
        policy or (QuantumCnnPolicy if kind is QuantumDQN else "CnnPolicy"),
        env or make_env(GAME, n_envs, seed=0),
        buffer_size=BUFFER,
        learning_starts=BUFFER,
        batch_size=BATCH,
        target_update_interval=TARGET_INTERVAL,
        exploration_initial_eps=0.01,
        exploration_final_eps=0.01,
        device=device,
        seed=0,
        **options,
    )
    return model.learn(BUFFER + 32)


def steps_per_second(models: dict[str, BaseAlgorithm], steps: int = TARGET_INTERVAL, rounds: int = 5) -> dict[str, float]:
    """Each model's median training speed. They take turns, so that a change in the machine's speed falls on all."""
    rates: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(rounds):
        for name, model in models.items():
            first_step = model.num_timesteps
            start = time.perf_counter()
            model.learn(steps, reset_num_timesteps=False)
            seconds = time.perf_counter() - start
            rates[name].append((model.num_timesteps - first_step) / seconds)
    return {name: statistics.median(values) for name, values in rates.items()}


def print_rates(rates: dict[str, float]) -> None:
    """Print each rate, and its ratio to the first."""
    base = next(iter(rates.values()))
    for name, rate in rates.items():
        print(f"{name:44} {rate:9.1f} steps/s {rate / base:7.2f}x", flush=True)
