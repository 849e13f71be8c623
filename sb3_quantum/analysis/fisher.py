"""The effective dimension: how many directions in a circuit's weights change its outputs."""

import math

import numpy as np
import torch as th

from sb3_quantum import checks
from sb3_quantum.analysis.samples import Inputs, checked_inputs, present_weights, require_finite
from sb3_quantum.quantum.layer import QuantumLayer

DATASET_SIZE = 100_000
SMALLEST_DATASET = 100
SMALLEST_VARIANCE = 1e-6  # below this, float32 cannot tell an outcome from a certain one
SMALLEST_INFORMATION = 1e-8  # the Fisher information that rounding alone can give, at that variance


def effective_dimension(layer: QuantumLayer, inputs: Inputs, *, dataset_size: int = DATASET_SIZE) -> float:
    """The local effective dimension at the circuit's present weights (Abbas et al., arXiv:2011.00027 and 2112.04807).

    It is log det(1 + k F) / log k, with k = n / (2 pi log n) for a dataset of size n. F is the weights' Fisher information,
    averaged over ``inputs`` and scaled so that its mean eigenvalue is 1. The result tends to F's rank as n grows.

    Each observable counts as a measurement of its own with the outcomes -1 and 1, after division by the sum of its
    absolute coefficients. For Pauli strings that gives Qiskit Machine Learning's ``LocalEffectiveDimension`` of an
    ``EstimatorQNN``, and for probabilities that of a ``SamplerQNN``.

    :param layer: the circuit.
    :param inputs: rows ``(N, n_inputs)``, such as those of :func:`visited_latents`.
    :param dataset_size: n, which must be at least 100.
    :return: the effective dimension, which is 0 if no weight changes the outputs.
    :raises ValueError: if the circuit has no weights, the Jacobian does not fit in memory, or an argument is malformed.
    """
    rows = checked_inputs(layer, inputs)
    dataset_size = checks.integer("dataset_size", dataset_size, minimum=SMALLEST_DATASET)
    weights = present_weights(layer)
    if not len(weights):
        raise ValueError("The circuit has no weights, so it has no effective dimension")
    n_bytes = 32 * len(rows) * math.prod(layer.output_shape) * (len(weights) + rows.shape[1])
    checks.require_memory(f"The Jacobian of {len(rows):,} samples", n_bytes, "Pass fewer inputs.")

    with layer.made_ideal():
        outputs = layer.neural_network.forward(rows.numpy(), weights.numpy())  # (N, n_outputs)
        _, jacobian = layer.neural_network.backward(rows.numpy(), weights.numpy())  # (N, n_outputs, n_weights)
    require_finite(th.as_tensor(jacobian))

    # Each output adds its gradient's outer product, divided by a variance, to the Fisher information.
    outputs = np.asarray(outputs, float)
    if layer.observables:
        # A measurement with the outcomes -1 and 1 and the mean m has the variance 1 - m^2.
        bounds = np.array([np.abs(observable.coeffs).sum() or 1.0 for observable in layer.observables])
        variances = 1 - (outputs / bounds) ** 2
        jacobian = jacobian / bounds[:, None]
    else:
        variances = outputs  # for probabilities, the divisor is the probability itself
    scores = jacobian / np.sqrt(variances.clip(min=SMALLEST_VARIANCE))[..., None]

    # F is scores.T @ scores / N, so its eigenvalues come from the singular values of the scores.
    eigenvalues = np.linalg.svdvals(scores.reshape(-1, len(weights))) ** 2 / len(rows)
    if eigenvalues.sum() < SMALLEST_INFORMATION:
        return 0.0

    resolution = dataset_size / (2 * math.pi * math.log(dataset_size))  # k
    normalized = len(weights) * eigenvalues / eigenvalues.sum()
    return float(np.log1p(resolution * normalized).sum() / math.log(resolution))
