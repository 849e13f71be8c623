"""Estimate the memory that a run needs, before any of it is allocated."""

from collections.abc import Mapping

from gymnasium import spaces
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_quantum import checks
from sb3_quantum.config import names
from sb3_quantum.config.run_config import RunConfig
from sb3_quantum.dqn.buffers import require_stock_room
from sb3_quantum.envs.make import is_atari

QRDQN_QUANTILES = 200  # the default `n_quantiles` of QR-DQN's policies
PROCESS_BYTES = 1_500_000_000  # Python, the libraries and the networks
FRAME_BYTES = 7_400  # 84 x 84 pixels, and the rest of a transition
SMALL_TRANSITION_BYTES = 1_000  # in any env but Atari


def memory_needed(config: RunConfig) -> int:
    """Estimate the memory to reserve for a run, without making its env.

    :param config: the experiment.
    :return: the bytes for its process and its replay buffer.
    """
    values = {**names.hyperparameter_defaults(config.algo), **config.hyperparams}
    if not is_atari(config.env.id):
        per_transition = SMALL_TRANSITION_BYTES
    elif _uses_sb3_buffer(config):
        # It holds whole stacks of frames: the observation, and usually the next observation too.
        stacks = 1 if values.get("optimize_memory_usage") else 2
        per_transition = stacks * (config.env.frame_stack or 1) * FRAME_BYTES
    else:
        per_transition = 2 * FRAME_BYTES  # each frame once, and once more while a checkpoint is read
    return PROCESS_BYTES + values.get("buffer_size", 0) * per_transition


def require_room(config: RunConfig, observation_space: spaces.Space) -> None:
    """Refuse a run that would run out of memory at its first update, or once its replay buffer fills.

    :param config: the experiment.
    :param observation_space: that of its env.
    :raises TooLargeError: if a rollout, a batch or one of SB3's replay buffers does not fit into the free memory.
    """
    values = {**names.hyperparameter_defaults(config.algo), **config.hyperparams}
    observation_bytes = 4 * spaces.flatdim(observation_space)  # as float32
    if issubclass(names.ALGORITHMS[config.algo], OnPolicyAlgorithm):
        count = values["n_steps"] * config.n_envs
        checks.require_memory(f"A rollout of {count:,} steps", count * observation_bytes, "Lower n_steps or n_envs.")
        return

    per_sample = 2 * observation_bytes  # the observation and the next one
    if config.algo == "qrdqn" and isinstance(config.policy_kwargs, Mapping):
        # The loss makes about eight float32 tensors of shape (batch, n_quantiles, n_quantiles).
        per_sample += 32 * config.policy_kwargs.get("n_quantiles", QRDQN_QUANTILES) ** 2
    count = values["batch_size"]
    checks.require_memory(f"A batch of {count:,} transitions", count * per_sample, "Lower batch_size.")

    if _uses_sb3_buffer(config):  # QuantumDQN checks its own buffer
        require_stock_room(observation_space, values["buffer_size"], values.get("optimize_memory_usage", False))


def _uses_sb3_buffer(config: RunConfig) -> bool:
    return config.learner is None and config.hyperparams.get("replay_buffer_class") is None
