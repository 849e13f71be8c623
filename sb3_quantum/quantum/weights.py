"""The weights with which a circuit starts."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import torch as th

from sb3_quantum import checks

InitialWeights: TypeAlias = th.Tensor | np.ndarray | Sequence[float]

# Each redraws weights that `TorchConnector` has just drawn from -1 to 1.
WEIGHT_INITS: dict[str, Callable[[th.Tensor], th.Tensor]] = {
    "small_normal": lambda weight: weight.normal_(std=0.01 * math.pi),  # the thesis's
    "uniform": lambda weight: weight.uniform_(-math.pi, math.pi),
    "qiskit": lambda weight: weight,
    "zeros": lambda weight: weight.zero_(),
}


@th.no_grad()
def initialize(weight: th.Tensor, weight_init: str | None, initial_weights: InitialWeights | None) -> None:
    """Set a circuit's weights in place.

    :param weight: the weights, as ``TorchConnector`` has just drawn them.
    :param weight_init: a key of ``WEIGHT_INITS``. The default is ``"small_normal"``.
    :param initial_weights: the values themselves, in place of a draw.
    :raises ValueError: if both are given, the name is unknown, or the values do not fit.
    """
    if initial_weights is None:
        name = checks.choice("weight_init", "small_normal" if weight_init is None else weight_init, WEIGHT_INITS)
        WEIGHT_INITS[name](weight)
        return
    if weight_init is not None:
        raise ValueError("weight_init would be ignored: initial_weights gives the weights. Give only one of the two.")
    try:
        values = th.as_tensor(initial_weights)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"initial_weights must be numbers: {error}") from error
    if values.shape != weight.shape or values.is_complex() or not values.isfinite().all():
        raise ValueError(
            f"initial_weights must be {len(weight)} finite real numbers, one for each of weight_params, "
            f"and got {values.dtype} of shape {tuple(values.shape)}"
        )
    weight.copy_(values)
