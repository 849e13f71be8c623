"""What a replay buffer hands to the learning rule."""

from typing import NamedTuple, Self

import torch as th
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, PyTorchObs, ReplayBufferSamples

from sb3_quantum.devices import to_device
from sb3_quantum.dqn.frames import Selection


class Batch(NamedTuple):
    """Sampled transitions. All but the observations and ``next_target_q`` have the shape ``(B, 1)``."""

    observations: PyTorchObs | Selection
    actions: th.Tensor
    rewards: th.Tensor  # discounted and summed over the n steps
    dones: th.Tensor  # 1 at a terminal state; a time limit is none
    discounts: th.Tensor  # gamma to the power of the steps that were really taken
    next_observations: PyTorchObs | Selection | None  # left out if nothing reads them
    next_target_q: th.Tensor | None = None  # (B, n_actions): the target network's values, if they are known already
    floors: th.Tensor | None = None  # the returns that really followed, or minus infinity
    importance: th.Tensor | None = None  # the weights that correct for prioritised replay

    @classmethod
    def from_samples(cls, samples: ReplayBufferSamples | DictReplayBufferSamples, gamma: float) -> Self:
        """The batch of one of SB3's buffers."""
        return cls(
            observations=samples.observations,
            actions=samples.actions,
            rewards=samples.rewards,
            dones=samples.dones,
            discounts=th.full_like(samples.rewards, gamma) if samples.discounts is None else samples.discounts,
            next_observations=samples.next_observations,
        )

    def ready(self, device: th.device) -> "Batch":
        """The batch as the learning rule reads it: all on ``device``, and with its frames gathered."""
        batch = self if device.type == "cpu" else to_device(self, device)
        selected = {name: part.gather() for name, part in batch._asdict().items() if isinstance(part, Selection)}
        return batch._replace(**selected)
