"""Draw the learner's batches from its replay buffer, with their priorities and any target values that are known."""

from collections.abc import Callable

import numpy as np
import torch as th
from stable_baselines3 import DQN

from sb3_quantum.dqn.batch import Batch
from sb3_quantum.dqn.frames import Selection
from sb3_quantum.dqn.options import LearnerOptions
from sb3_quantum.dqn.replay import FrameReplayBuffer
from sb3_quantum.quantum.layer import quantum_layers


class TargetCache:
    """The target network's Q-values for the buffer's next states, which hold until that network changes.

    With the thesis's numbers a state is drawn 1.28 times between two copies, so 44% of the draws are repeats.
    """

    def __init__(self, slots: int, n_actions: int) -> None:
        self.values = np.zeros((slots, n_actions), np.float32)
        self.serials = np.full(slots, -1)  # which transition each row of values belongs to

    def lookup(self, serials: np.ndarray, compute: Callable[[np.ndarray], th.Tensor]) -> th.Tensor:
        """Return the values for ``serials``; ``compute`` gets the positions of those that are missing."""
        slots = serials % len(self.serials)
        missing = np.flatnonzero(self.serials[slots] != serials)
        if len(missing):
            with th.no_grad():
                self.values[slots[missing]] = compute(missing).numpy()
            self.serials[slots[missing]] = serials[missing]
        return th.from_numpy(self.values[slots])


class Sampler:
    """Turns any replay buffer of ``model`` into a source of :class:`Batch`."""

    def __init__(self, model: DQN) -> None:
        self.model = model
        self._circuits = quantum_layers(model)
        self._target_parameters = list(model.q_net_target.parameters())
        self._cache: TargetCache | None = None
        self._cached_for: list[object] = []
        self._slots = np.zeros(0, np.int64)  # of the latest batch

    def draw(self, batch_size: int, options: LearnerOptions, rng: np.random.Generator) -> Batch:
        """Draw a batch from the model's replay buffer.

        :param batch_size: the number of transitions.
        :param options: they decide on priorities, and on what the batch must hold.
        :param rng: the generator to draw from. SB3's own buffers ignore it, and use NumPy's global one.
        :return: the batch, which may still be on the host and without its pixels: see ``Batch.ready``.
        """
        model = self.model
        buffer = model.replay_buffer
        normalizer = model.get_vec_normalize_env()
        assert buffer is not None
        if not isinstance(buffer, FrameReplayBuffer):
            return Batch.from_samples(buffer.sample(batch_size, env=normalizer), model.gamma)

        # Choose the transitions.
        importance = None
        if options.priority_exponent:
            self._slots, importance = buffer.priorities.draw(buffer.size() * buffer.n_envs, batch_size, rng)
        else:
            self._slots = buffer.uniform_slots(batch_size, rng)
        drawn = buffer.transitions(self._slots, normalizer)

        # With the target network's values at hand, only double Q-learning reads the next observations.
        next_target_q = None
        if (cache := self.cache()) is not None:
            next_target_q = cache.lookup(
                drawn.next_serials, lambda missing: model.q_net_target(buffer.stacks(drawn.next_frames[missing]))
            )
        reads_next = cache is None or options.double_q
        return Batch(
            observations=self._observations(buffer, drawn.frames),
            actions=th.from_numpy(drawn.actions),
            rewards=th.from_numpy(drawn.rewards),
            dones=th.from_numpy(drawn.dones),
            discounts=th.from_numpy(drawn.discounts),
            next_observations=self._observations(buffer, drawn.next_frames) if reads_next else None,
            next_target_q=next_target_q,
            floors=th.from_numpy(buffer.full_returns(self._slots)) if options.return_floor else None,
            importance=None if importance is None else th.from_numpy(importance[:, None]),
        )

    def _observations(self, buffer: FrameReplayBuffer, frames: np.ndarray) -> th.Tensor | Selection:
        """Frames that lie on the learner's device, and are used as they are, are left for the update to gather."""
        normalizer = self.model.get_vec_normalize_env()
        if normalizer is None and buffer.ring.pixels.device.type == self.model.device.type:
            return buffer.ring.select(frames)
        return buffer.stacks(frames, normalizer)

    def update_priorities(self, errors: th.Tensor, exponent: float) -> None:
        """Give the transitions of the latest batch the priorities of their ``errors`` ``(B, 1)``."""
        assert isinstance(self.model.replay_buffer, FrameReplayBuffer)
        self.model.replay_buffer.priorities.update(self._slots, errors[:, 0].cpu().numpy(), exponent)

    def target_changed(self) -> None:
        """SB3's ``polyak_update`` changes weights in a way that torch does not count, so the learner says so."""
        self._cached_for = []

    def cache(self) -> TargetCache | None:
        """The cache, if one applies; a new one if the buffer, the circuit's engine or the target's weights were replaced."""
        model = self.model
        buffer = model.replay_buffer
        repeatable = all(layer.is_deterministic for layer in self._circuits) and not model.get_vec_normalize_env()
        if not (isinstance(buffer, FrameReplayBuffer) and repeatable and model.device.type == "cpu"):
            return None
        versions = [parameter._version for parameter in self._target_parameters]  # torch counts changes made in place
        owners = [buffer, *(layer.engine for layer in self._circuits), *versions]
        if owners != self._cached_for:
            self._cache = TargetCache(buffer.buffer_size * buffer.n_envs, int(model.q_net.action_space.n))
            self._cached_for = owners
        return self._cache
