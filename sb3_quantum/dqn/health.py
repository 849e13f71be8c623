"""Notice the two failures that a score shows only late: a dead network, and latents far outside one turn."""

import json
import math
import warnings
from pathlib import Path
from typing import TypedDict, cast

import numpy as np
import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_quantum.dqn.policies import HybridQNetwork
from sb3_quantum.dqn.replay import FrameReplayBuffer
from sb3_quantum.quantum.layer import QuantumLayer, made_ideal

FILE_NAME = "health.jsonl"
CHECK_EVERY = 2_000  # steps
RECORD_EVERY = 10_000  # steps
PROBE_SIZE = 128  # observations
DEAD_LIVE_SHARE = 0.005
DEAD_Q_SPREAD = 1e-6  # relative to the size of Q: a few float32 roundings
RUNAWAY_LATENT = 3 * math.pi
MAX_LATENTS_RECORDED = 256

FAULTS = {
    "dead": "the network has died: {live_units:.1%} of its features vary, and Q varies by {q_spread:.2g} across states",
    "runaway": "latents have run far outside +-pi, to {latent_max:.1f} radians; the circuit cannot tell such angles apart",
}


class HealthRow(TypedDict, total=False):
    """A row of ``health.jsonl``."""

    # The first row of an RL Zoo run has only these.
    started_at: int
    emulators: str | None

    # When and how the check was made.
    step: int
    updates: int
    compute_path: dict[str, str]

    # What `measure` found.
    live_units: float  # the share of the encoder's features that vary across the probe
    q_spread: float  # the standard deviation of Q across the probe, as a mean over the actions
    latent_max: float  # the largest magnitude of a latent
    circuit_grad_norm: float  # of the latest update
    faults: list[str]  # keys of FAULTS
    latents: list[list[float]]  # (3, n_latents): the minimum, median and maximum of each latent


class HealthWarning(UserWarning):
    """A run is failing. It goes on, and its results are marked."""


@th.no_grad()
def measure(network: HybridQNetwork, observations: PyTorchObs) -> HealthRow:
    """Measure ``network`` on a batch of observations, and list the ``faults`` that the figures show."""
    # A forward pass in stages. The circuit runs without shots or noise, which would hide a flat Q.
    trunk = network.q_net.trunk
    head = network.q_net.head
    features = network.extract_features(observations, network.features_extractor)
    latents = trunk.activation(trunk.latent(features))
    circuit = trunk.core if isinstance(trunk.core, QuantumLayer) else None
    with made_ideal(network):
        q = head(trunk.core(latents))

    signs: HealthRow = {
        "live_units": (features.amax(0) > features.amin(0)).float().mean().item(),
        "q_spread": q.cpu().double().std(0, correction=0).mean().item(),
        "latent_max": latents.abs().max().item(),
    }
    if circuit and circuit.weight.grad is not None:
        signs["circuit_grad_norm"] = circuit.weight.grad.norm().item()

    # A flat output is a fault only if the observations differ.
    flat = signs["live_units"] < DEAD_LIVE_SHARE or signs["q_spread"] < DEAD_Q_SPREAD * q.abs().mean().item()
    found = {
        "dead": flat and _differ(observations),
        "runaway": circuit is not None and signs["latent_max"] > RUNAWAY_LATENT,
    }
    signs["faults"] = [fault for fault, present in found.items() if present]
    if latents.shape[1] <= MAX_LATENTS_RECORDED:
        signs["latents"] = np.quantile(latents.cpu().double().numpy(), [0, 0.5, 1], axis=0).round(3).tolist()
    return signs


class HealthMonitor:
    """Logs the measurements under ``health/``, warns when a fault appears, and appends to ``file`` if there is one."""

    def __init__(self) -> None:
        self.file: Path | None = None
        self.faults: list[str] = []

    def check(self, model: DQN, compute_path: dict[str, str], *, record: bool) -> None:
        """Measure the model's online network on observations from its replay buffer. Other networks than ours are left alone.

        :param model: the model in training.
        :param compute_path: how it computes, for the row.
        :param record: write a row even if no fault has come or gone.
        """
        if not isinstance(model.q_net, HybridQNetwork) or model.replay_buffer is None or not model.replay_buffer.size():
            return
        signs = measure(model.q_net, _probe(model.replay_buffer, model.get_vec_normalize_env()))
        for key, value in signs.items():
            if isinstance(value, float):
                model.logger.record(f"health/{key}", value)
        for fault in signs["faults"]:
            if fault not in self.faults:
                warnings.warn(f"At step {model.num_timesteps}, {FAULTS[fault].format(**signs)}", HealthWarning, stacklevel=2)
        if record or signs["faults"] != self.faults:
            row = HealthRow(step=model.num_timesteps, updates=model._n_updates, compute_path=compute_path)
            self.write(row | signs)
        self.faults = signs["faults"]

    def write(self, row: HealthRow) -> None:
        if self.file is not None:
            with self.file.open("a") as file:
                file.write(json.dumps(row) + "\n")


def _differ(observations: PyTorchObs) -> bool:
    parts = observations.values() if isinstance(observations, dict) else [observations]
    return any(bool((part != part[0]).any()) for part in parts)


def _probe(buffer: ReplayBuffer, normalizer: VecNormalize | None) -> PyTorchObs:
    """Observations spread evenly through the buffer; no generator is touched."""
    rows = np.linspace(0, buffer.size() - 1, PROBE_SIZE).astype(int)
    envs = np.arange(PROBE_SIZE) % buffer.n_envs
    if isinstance(buffer, FrameReplayBuffer):
        return buffer.stacks(buffer.frames[rows, envs], normalizer)
    stored = cast(np.ndarray | dict[str, np.ndarray], buffer.observations)
    chosen = {key: part[rows, envs] for key, part in stored.items()} if isinstance(stored, dict) else stored[rows, envs]
    return obs_as_tensor(buffer._normalize_obs(chosen, normalizer), buffer.device)
