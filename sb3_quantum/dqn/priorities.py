"""Prioritised replay (Schaul et al., arXiv:1511.05952), without a sum tree."""

import numpy as np

CANDIDATES = 16  # for each transition of a batch
IMPORTANCE_EXPONENT = 0.4
MIN_ERROR = 1e-3  # added to each error, so that every transition can be drawn again
UNSEEN = 0.0  # marks a transition that has not been replayed yet


class Priorities:
    """A priority for each slot of a buffer. A batch is chosen in proportion from a larger uniform sample.

    That costs the same for any buffer size, and no transition is drawn more than 16 times as often as by chance.
    One that has not been replayed yet has the highest priority of the latest batch.
    """

    def __init__(self, length: int, n_envs: int) -> None:
        self.values = np.full((length, n_envs), UNSEEN, np.float32)
        self.fresh = 1.0  # the priority of those that are UNSEEN

    def draw(self, size: int, batch_size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Choose among the first ``size`` slots. Return them, and their importance weights, whose mean is 1."""
        candidates = rng.integers(size, size=CANDIDATES * batch_size)
        priorities = self.values.reshape(-1)[candidates]
        priorities[priorities == UNSEEN] = self.fresh
        # The lowest of exponential draws over priorities are a sample in proportion, without replacement.
        keys = rng.exponential(size=len(candidates)) / priorities
        chosen = np.argpartition(keys, batch_size)[:batch_size]
        weights = priorities[chosen] ** -IMPORTANCE_EXPONENT
        return candidates[chosen], weights / weights.mean()

    def update(self, slots: np.ndarray, errors: np.ndarray, exponent: float) -> None:
        """Set the priorities of ``slots`` from their temporal-difference ``errors``."""
        priorities = (np.abs(errors) + MIN_ERROR) ** exponent
        self.values.reshape(-1)[slots] = priorities
        self.fresh = float(priorities.max())
