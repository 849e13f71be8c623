"""Notice that training has diverged, before anything is saved."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the command line imports this module before it knows whether it needs torch
    from stable_baselines3.common.base_class import BaseAlgorithm


class NonFiniteError(FloatingPointError, RuntimeError):
    """Training diverged. Not a ``ValueError``, which RL Zoo's tuner would swallow."""


def require_finite(model: "BaseAlgorithm") -> None:
    """Check that training has not diverged.

    :param model: the model whose policy is checked.
    :raises NonFiniteError: if any weight is infinite or NaN.
    """
    if not all(parameter.isfinite().all() for parameter in model.policy.parameters()):
        raise NonFiniteError(f"The weights are not finite at step {model.num_timesteps}, so they were not saved")
