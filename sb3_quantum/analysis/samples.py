"""The inputs and weights at which a circuit is measured: checks on those that a user gives, and random draws."""

import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import torch as th

from sb3_quantum import checks, limits
from sb3_quantum.quantum.layer import QuantumLayer, seeded_shots
from sb3_quantum.quantum.weights import WEIGHT_INITS

Inputs: TypeAlias = th.Tensor | np.ndarray

SAMPLES = 5_000  # as in Sim et al.
MAX_SAMPLES = 1_000_000
NUMBERS_AT_ONCE = 2**22  # in one batch's results


def require_layer(layer: QuantumLayer) -> None:
    """Raise a ``ValueError`` if a user has passed a circuit, a model or anything else in place of a layer."""
    if not isinstance(layer, QuantumLayer):
        raise ValueError(
            f"layer must be a QuantumLayer, not a {type(layer).__name__}. "
            "Wrap a circuit as QuantumLayer(circuit, input_params, weight_params), or pass a model to diagnose()."
        )


def logical_qubits(layer: QuantumLayer) -> int:
    """The circuit's number of qubits. For a transpiled circuit, it is that of the original."""
    circuit = layer.parametrized_circuit.circuit
    return len(circuit.layout.final_index_layout()) if circuit.layout else circuit.num_qubits


def present_weights(layer: QuantumLayer) -> th.Tensor:
    """The layer's weights on the CPU in float32, without a gradient."""
    return layer.weight.detach().to("cpu", th.float32)


def checked_seed(seed: int) -> int:
    """Return ``seed``, or raise a ``ValueError`` if it is not a valid one."""
    return limits.seed("seed", seed)


def checked_samples(samples: int) -> int:
    """Return ``samples``, or raise a ``ValueError`` if it is not an integer from 1 to ``MAX_SAMPLES``."""
    return checks.integer("samples", samples, maximum=MAX_SAMPLES)


def checked_inputs(layer: QuantumLayer, inputs: Inputs) -> th.Tensor:
    """Check the inputs that a user gives.

    :param layer: the circuit.
    :param inputs: one sample, or several as rows.
    :return: rows ``(N, n_inputs)`` on the CPU in float32.
    :raises ValueError: unless they are finite real numbers of that shape.
    """
    require_layer(layer)
    width = len(layer.parametrized_circuit.input_params)
    try:
        rows = th.atleast_2d(th.as_tensor(inputs).detach().cpu())
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"inputs must be an array of numbers: {error}") from error
    if rows.shape[1:] != (width,) or not len(rows):
        raise ValueError(f"inputs must be one or more rows of {width} numbers, and have the shape {tuple(rows.shape)}")
    if rows.is_complex() or not rows.float().isfinite().all():
        raise ValueError("inputs must be finite real numbers")
    return rows.float()


def draw(
    layer: QuantumLayer, count: int, seed: int, inputs: Inputs | None, weight_init: str | None
) -> tuple[th.Tensor, th.Tensor]:
    """Draw random inputs and weights for a circuit. By default both are uniform from 0 to 2 pi.

    :param layer: the circuit.
    :param count: the number of draws.
    :param seed: their seed.
    :param inputs: rows to draw the inputs from instead, with replacement.
    :param weight_init: another distribution for the weights, by its name in ``WEIGHT_INITS``.
    :return: the inputs ``(count, n_inputs)`` and the weights ``(count, n_weights)``.
    :raises ValueError: if the draws do not fit in memory, or an argument is malformed.
    """
    require_layer(layer)
    n_inputs = len(layer.parametrized_circuit.input_params)
    n_weights = len(layer.parametrized_circuit.weight_params)
    checks.require_memory(f"A draw of {count:,} sets of parameters", 8 * count * (n_inputs + n_weights), "Take fewer samples.")
    drawn_inputs = th.empty(count, n_inputs, dtype=th.float32, device="cpu")
    weights = drawn_inputs.new_empty(count, n_weights)

    # WEIGHT_INITS draw from torch's global generator. This seeds it, and restores it afterwards.
    with seeded_shots(checked_seed(seed)):
        if weight_init is None:
            weights.uniform_(0, 2 * math.pi)
        else:
            initializer = WEIGHT_INITS[checks.choice("weight_init", weight_init, WEIGHT_INITS)]
            initializer(weights.uniform_(-1, 1))  # as in a new layer, it starts from TorchConnector's draw
        if inputs is None:
            return drawn_inputs.uniform_(0, 2 * math.pi), weights
        rows = checked_inputs(layer, inputs)
        return rows[th.randint(len(rows), (count,), device="cpu")], weights


def draw_pairs(
    layer: QuantumLayer, count: int, seed: int, inputs: Inputs | None, weight_init: str | None
) -> tuple[th.Tensor, th.Tensor]:
    """As :func:`draw`, with two independent draws for each sample: ``(count, 2, n_inputs)`` and ``(count, 2, n_weights)``."""
    drawn_inputs, weights = draw(layer, 2 * count, seed, inputs, weight_init)
    return drawn_inputs.unflatten(0, (count, 2)), weights.unflatten(0, (count, 2))


def batches(width: int, *tensors: th.Tensor) -> Iterator[tuple[th.Tensor, ...]]:
    """Split tensors into the same batches of rows, small enough that ``width`` results for each row take little memory."""
    rows = max(1, NUMBERS_AT_ONCE // max(width, 1))
    return zip(*(tensor.split(rows) for tensor in tensors), strict=True)


def require_finite(results: th.Tensor) -> None:
    """Raise a ``ValueError`` unless all results are finite. An angle may be undefined, or training may have diverged."""
    if not results.isfinite().all():
        raise ValueError(
            "The circuit is not finite at some of these parameters. If an angle such as asin(x) is defined "
            "for only some inputs, pass inputs for which it is."
        )
