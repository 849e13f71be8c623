"""A replay buffer for stacked frames that stores each frame once."""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_quantum import checks, storage
from sb3_quantum.dqn.frames import BLANK, FrameRing
from sb3_quantum.dqn.priorities import UNSEEN, Priorities
from sb3_quantum.jit import kernel
from sb3_quantum.networks.layout import separate_frames

FORMAT_VERSION = 1
SPARE_FRAMES = 0.03  # each episode stores one frame more than it has steps


class Transitions(NamedTuple):
    """A sampled batch before its frames are gathered."""

    frames: np.ndarray  # (B, K) frame numbers
    actions: np.ndarray  # (B, 1), as are the next three
    rewards: np.ndarray
    dones: np.ndarray
    discounts: np.ndarray
    next_frames: np.ndarray  # (B, K)
    next_serials: np.ndarray  # (B,): which transition, counted from the first ever added, led to the next state


class FrameReplayBuffer(ReplayBuffer):
    """The transitions of SB3's ``ReplayBuffer`` and ``NStepReplayBuffer`` in an eighth of their memory.

    A transition holds the numbers of its frames. A frame is shared only where the pixels are equal, so any
    stream of images is stored faithfully, however its stacks are padded and wherever it was reset.

    ``QuantumDQN`` chooses this buffer by itself. With SB3's ``DQN``, pass it as ``replay_buffer_class``, and put ``n_steps``
    and ``gamma`` into ``replay_buffer_kwargs``. SB3 warns that ``n_steps`` is ignored whenever it loads an n-step model.
    That is a false alarm for one that ``QuantumDQN`` saved, because its ``replay_buffer_kwargs`` hold both.

    :param buffer_size: the number of transitions, of all envs together.
    :param observation_space: images of bytes, of the shape ``(frames, height, width)``.
    :param action_space: a ``Discrete`` space.
    :param device: where sampled batches are put.
    :param n_envs: how many envs add a transition at each step.
    :param optimize_memory_usage: must be ``False``. SB3 passes it to every buffer.
    :param handle_timeout_termination: treat an episode that met its time limit as one that could have gone on.
    :param n_steps: the length of the returns; they stop early at an episode's end and at the newest transition.
    :param gamma: their discount. It is used only if ``n_steps`` is above 1.
    :raises ValueError: for other spaces, with ``optimize_memory_usage``, or if the buffer would not fit into memory.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_steps: int = 1,
        gamma: float = 0.99,
    ) -> None:
        if not (is_image_space(observation_space) and isinstance(action_space, spaces.Discrete)):
            raise ValueError(f"FrameReplayBuffer stores uint8 images and discrete actions, not {observation_space}")
        if optimize_memory_usage:
            raise ValueError("optimize_memory_usage would be ignored: FrameReplayBuffer already stores each frame once")
        length = max(checks.integer("buffer_size", buffer_size) // n_envs, 1)
        BaseBuffer.__init__(self, length, observation_space, action_space, device, n_envs)
        self.format_version = FORMAT_VERSION
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps = n_steps
        self.gamma = gamma

        # The pixels: one frame for each transition, and some to spare.
        depth, *frame_shape = self.obs_shape
        capacity = int(length * n_envs * (1 + SPARE_FRAMES)) + 4 * depth * n_envs
        bytes_per_transition = 16 * depth + 32  # two int64 numbers for each frame of a stack, and the rest
        size = capacity * int(np.prod(frame_shape)) + length * n_envs * bytes_per_transition
        checks.require_memory(f"A replay buffer of {length * n_envs:,} transitions", size, "Lower buffer_size.")
        self.ring = FrameRing(capacity, tuple(frame_shape))

        # The transitions, each array (length, n_envs, ...) as in SB3. An observation is its frames' numbers in the ring.
        self.frames, self.next_frames = np.full((2, length, n_envs, depth), BLANK)
        self.actions = np.zeros((length, n_envs, 1), np.int64)
        self.rewards, self.dones, self.timeouts = np.zeros((3, length, n_envs), np.float32)
        self.cut = np.zeros((length, n_envs), bool)  # the next transition does not continue this one
        self.oldest_frame = np.zeros(length, np.int64)  # no frame before this is used from this row on
        self.priorities = Priorities(length, n_envs)
        self.n_added = 0
        self._expected = np.zeros((n_envs, *self.obs_shape), np.uint8)  # the last next_obs

    def __setstate__(self, state: dict[str, Any]) -> None:
        storage.check_version("This replay buffer", state.get("format_version"), FORMAT_VERSION)
        self.__dict__.update(state)

    @property
    def nbytes(self) -> int:
        """The memory that the pixels and the transitions take once the buffer is full."""
        arrays = [value for value in vars(self).values() if isinstance(value, np.ndarray)]
        return self.ring.pixels.nbytes + sum(array.nbytes for array in arrays)

    def add(
        self,
        obs: np.ndarray,
        next_obs: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        """Store one transition of each env. The arguments are those of SB3's ``ReplayBuffer.add``."""
        obs = separate_frames(np.asarray(obs, np.uint8).reshape(self._expected.shape))
        next_obs = separate_frames(np.asarray(next_obs, np.uint8).reshape(self._expected.shape))
        row = self.pos
        previous = row - 1
        frames = self.frames[row]
        next_frames = self.next_frames[row]

        # Make room for the worst case, in which both stacks of every env are stored whole.
        is_empty = self.size() == 0
        oldest = self.ring.count if is_empty else self.oldest_frame[row if self.full else 0]
        self.ring.reserve(2 * frames.size, oldest)

        # Usually a state is the last next state, and its own next state adds one frame. Anything else is stored whole.
        frames[:] = self.next_frames[previous]
        for env in range(self.n_envs):
            continues = not is_empty and obs[env].tobytes() == self._expected[env].tobytes()
            self.cut[previous, env] = not continues or self.dones[previous, env] > 0
            if not continues:
                frames[env] = self._store(obs[env])
        next_frames[:, :-1] = frames[:, 1:]
        next_frames[:, -1] = self.ring.append(next_obs[:, -1])
        for env in range(self.n_envs):
            if next_obs[env, :-1].tobytes() != obs[env, 1:].tobytes():
                next_frames[env, :-1] = self._store(next_obs[env, :-1])
        self._expected = next_obs

        # The rest of the transition.
        used = frames.ravel().tolist() + next_frames.ravel().tolist()
        self.oldest_frame[row] = min(number for number in used if number != BLANK)
        self.actions[row, :, 0] = np.ravel(action)
        self.rewards[row] = reward
        self.dones[row] = done
        self.timeouts[row] = [self.handle_timeout_termination and info.get("TimeLimit.truncated", False) for info in infos]
        self.cut[row] = True  # until the next transition is seen to continue it
        self.priorities.values[row] = UNSEEN
        self.n_added += 1
        self.pos = (row + 1) % self.buffer_size
        self.full = self.full or self.pos == 0

    def _store(self, frames: np.ndarray) -> np.ndarray:
        """Append those of ``frames`` that are not blank, and return the numbers of all."""
        numbers = np.full(len(frames), BLANK)
        visible = frames.any(axis=(1, 2))
        numbers[visible] = self.ring.append(frames[visible])
        return numbers

    def uniform_slots(self, batch_size: int, rng: np.random.Generator) -> np.ndarray:
        """Choose ``batch_size`` of the filled slots, all equally likely, with replacement."""
        return rng.integers(self.size() * self.n_envs, size=batch_size)

    def transitions(self, slots: np.ndarray, env: VecNormalize | None = None) -> Transitions:
        """Look up transitions and sum their n-step returns.

        :param slots: ``(B,)``. The slot of a transition is ``row * n_envs + env``.
        :param env: normalises the rewards, if it is given.
        :return: the transitions, with frame numbers in place of pixels.
        """
        rows, envs = np.divmod(slots, self.n_envs)

        # Each return runs over a window of n_steps transitions, (B, n_steps), up to the first that is cut.
        steps = np.arange(self.n_steps)
        window = ((rows[:, None] + steps) % self.buffer_size, envs[:, None])
        stops = self.cut[window]
        stops[:, -1] = True
        extra_steps = stops.argmax(axis=1)  # (B,): how many it takes after the first
        weights = self.gamma**steps * (steps <= extra_steps[:, None])
        returns = (self._normalize_reward(self.rewards[window], env) * weights).sum(axis=1, keepdims=True)

        # The next state is that of the return's last transition. A time limit is not the episode's true end.
        last = (rows + extra_steps) % self.buffer_size
        dones = self.dones[last, envs] * (1 - self.timeouts[last, envs])
        added_at = self.n_added - 1 - (self.pos - 1 - last) % self.buffer_size
        return Transitions(
            frames=self.frames[rows, envs],
            actions=self.actions[rows, envs],
            rewards=returns.astype(np.float32),
            dones=dones[:, None],
            discounts=(self.gamma ** (extra_steps[:, None] + 1.0)).astype(np.float32),
            next_frames=self.next_frames[last, envs],
            next_serials=added_at * self.n_envs + envs,
        )

    def full_returns(self, slots: np.ndarray) -> np.ndarray:
        """``(B, 1)``: the discounted rewards from each slot to its episode's end; minus infinity if that was not seen."""
        returns = np.empty((len(slots), 1), np.float32)
        rows, envs = np.divmod(slots, self.n_envs)
        _sum_to_end(self.rewards, self.cut, self.dones, self.timeouts, rows, envs, float(self.gamma), returns)
        return returns

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> ReplayBufferSamples:
        """Draw a uniform batch from NumPy's global generator, as SB3's buffers do.

        :param batch_size: the number of transitions.
        :param env: normalises the observations and rewards, if it is given.
        :return: the batch, on the buffer's device.
        """
        return self._get_samples(np.random.randint(0, self.size(), size=batch_size), env)

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> ReplayBufferSamples:
        envs = np.random.randint(0, self.n_envs, size=len(batch_inds))
        batch = self.transitions(batch_inds * self.n_envs + envs, env)
        return ReplayBufferSamples(
            observations=self.stacks(batch.frames, env),
            actions=self.to_torch(batch.actions),
            next_observations=self.stacks(batch.next_frames, env),
            dones=self.to_torch(batch.dones),
            rewards=self.to_torch(batch.rewards),
            discounts=self.to_torch(batch.discounts) if self.n_steps > 1 else None,
        )

    def stacks(self, frames: np.ndarray, env: VecNormalize | None = None) -> th.Tensor:
        """The observations with these frame numbers, on the learner's device."""
        stacks = self.ring.stacks(frames)
        if env is not None and env.norm_obs:
            stacks = th.as_tensor(env.normalize_obs(stacks.cpu().numpy()))
        return stacks.to(self.device)


@kernel
def _sum_to_end(
    rewards: np.ndarray,
    cut: np.ndarray,
    dones: np.ndarray,
    timeouts: np.ndarray,
    rows: np.ndarray,
    envs: np.ndarray,
    gamma: float,
    out: np.ndarray,
) -> None:
    """Walk from each row to the first cut, and sum the rewards. The newest transition is always cut, so every walk ends."""
    for sample in range(len(rows)):
        row = rows[sample]
        env = envs[sample]
        weight = 1.0
        total = float(rewards[row, env])
        while not cut[row, env]:
            row = row + 1 if row + 1 < len(rewards) else 0
            weight = weight * gamma
            total += weight * rewards[row, env]
        out[sample, 0] = total if dones[row, env] > timeouts[row, env] else -np.inf
