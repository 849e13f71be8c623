"""Sample the outcomes of a measurement basis, and turn their probabilities or frequencies into expectation values."""

import torch as th

from sb3_quantum.quantum.compile.bases import OutcomeValues
from sb3_quantum.quantum.constants import Constant
from sb3_quantum.quantum.simulators import operators


def frequencies(probabilities: th.Tensor, shots: int) -> th.Tensor:
    """Draw shots from probabilities ``(B, outcomes)``, and return each outcome's share of them, without a gradient.

    Each call takes a fresh seed from torch's generator.
    """
    seed = th.randint(2**62, (), device="cpu")
    return operators.sample(probabilities.detach(), seed, shots)


class OutcomeMeans:
    """Maps the probabilities ``(B, outcomes)`` of one basis to its part of each output ``(B, n_outputs)``, on the CPU."""

    def __init__(self, values: OutcomeValues) -> None:
        self._low = Constant(values.low)
        self._high = Constant(values.high)
        self._coefficients = Constant(values.coefficients)
        self._shape = (len(values.high), len(values.low))

    def __call__(self, probabilities: th.Tensor) -> th.Tensor:
        precise = probabilities.double()  # autocast leaves float64 alone
        # Sum each term's sign over the low bits of the outcomes, and then over the high bits.
        over_low_bits = precise.unflatten(1, self._shape) @ self._low.like(precise)  # (B, high outcomes, terms)
        term_means = (over_low_bits * self._high.like(precise)).sum(1)  # (B, terms)
        return (term_means @ self._coefficients.like(precise)).to(probabilities.dtype)
