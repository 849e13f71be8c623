"""The variance of a circuit's gradient, which vanishes on a barren plateau."""

import math

import numpy as np
import torch as th

from sb3_quantum.analysis.samples import SAMPLES, Inputs, batches, checked_samples, checked_seed, draw_pairs, require_finite
from sb3_quantum.quantum.layer import QuantumLayer


@th.enable_grad()
def gradient_variance(
    layer: QuantumLayer, *, samples: int = SAMPLES, seed: int = 0, inputs: Inputs | None = None, weight_init: str | None = None
) -> float:
    """The variance of d(output j) / d(weight i) over random parameters, averaged over all weights i and outputs j.

    On a barren plateau it falls exponentially with the qubits (McClean et al., arXiv:1803.11173). The mean includes
    the weights that cannot reach an output, so in a shallow circuit with local outputs it falls as 1 / qubits.

    The estimate is unbiased, and takes two backward passes for each sample, however many outputs there are.

    :param layer: the circuit.
    :param samples: the number of pairs of draws, up to a million.
    :param seed: the seed of the random draws.
    :param inputs: rows ``(N, n_inputs)`` to draw the inputs from. By default the inputs are uniform from 0 to 2 pi.
    :param weight_init: draw the weights as a new layer with this ``weight_init`` does. By default they are uniform
        from 0 to 2 pi.
    :return: the mean variance.
    :raises ValueError: if the circuit has no weights or does not fit in memory, or an argument is malformed.
    """
    samples = checked_samples(samples)
    drawn_inputs, weights = draw_pairs(layer, samples, seed, inputs, weight_init)
    n_weights = weights.shape[2]
    n_outputs = math.prod(layer.output_shape)
    if not n_weights:
        raise ValueError("The circuit has no weights, so it has no gradient")

    # A variance is half the mean squared difference of two draws. If both add up the outputs with the same random signs,
    # the cross terms cancel on average, which leaves the sum of the outputs' variances.
    rng = np.random.default_rng(checked_seed(seed))
    total = 0.0
    for pair_inputs, pair_weights in batches(2 * (n_weights + n_outputs), drawn_inputs, weights):
        signs = th.from_numpy(rng.choice(np.array([-1, 1], np.float32), (len(pair_weights), n_outputs)))
        flat_weights = pair_weights.flatten(0, 1).requires_grad_()  # (2 * B, n_weights); a pair's rows are neighbours
        outputs = layer.ideal(pair_inputs.flatten(0, 1), flat_weights)  # (2 * B, n_outputs)
        (gradients,) = th.autograd.grad(outputs, flat_weights, signs.repeat_interleave(2, dim=0))
        require_finite(gradients)
        differences = gradients[0::2] - gradients[1::2]
        total += differences.double().square().sum().item() / 2
    return total / (samples * n_weights * n_outputs)
