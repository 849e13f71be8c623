"""Tables of numbers that torch operations read."""

import numpy as np
import torch as th

from sb3_quantum.torch_internals import is_eager


class Constant:
    """An array that is copied once to each device and precision, so that later calls wait for no transfer."""

    def __init__(self, array: np.ndarray) -> None:
        with th.inference_mode(False):  # autograd could not use a tensor that was made in inference mode
            self._tensor = th.from_numpy(np.array(array))
        self._copies: dict[tuple[th.device, th.dtype], th.Tensor] = {}

    def like(self, other: th.Tensor) -> th.Tensor:
        """Return the array on the device of the real tensor ``other``, and in its precision unless it holds integers."""
        if not is_eager(other):  # a tensor that is made while torch traces must not outlive the trace
            return self._convert(other)
        key = other.device, other.dtype
        if key not in self._copies:
            with th.inference_mode(False):
                self._copies[key] = self._convert(other)
        return self._copies[key]

    def _convert(self, other: th.Tensor) -> th.Tensor:
        if self._tensor.is_complex():
            return self._tensor.to(other.device, other.dtype.to_complex())
        return self._tensor.to(other.device, other.dtype if self._tensor.is_floating_point() else None)
