"""The inputs and weights at which a circuit is measured: given ones, checked, or random ones."""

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
MOST_SAMPLES = 1_000_000
NUMBERS_AT_ONCE = 1 << 22


def require_layer(layer: QuantumLayer) -> None:
    """:raises ValueError: if a caller has passed a circuit, a model or anything else in a layer's place."""
    if not isinstance(layer, QuantumLayer):
        raise ValueError(
            f"layer must be a QuantumLayer, not a {type(layer).__name__}. "
            "Wrap a circuit as QuantumLayer(circuit, input_params, weight_params), or pass a model to diagnose()."
        )


def logical_qubits(layer: QuantumLayer) -> int:
    """The circuit's width; for a transpiled circuit, that of the original."""
    circuit = layer.parametrized_circuit.circuit
    return len(circuit.layout.final_index_layout()) if circuit.layout else circuit.num_qubits


def present_weights(layer: QuantumLayer) -> th.Tensor:
    return layer.weight.detach().to("cpu", th.float32)


def checked_seed(seed: int) -> int:
    return limits.seed("seed", seed)


def checked_samples(samples: int) -> int:
    return checks.integer("samples", samples, maximum=MOST_SAMPLES)


def checked_inputs(layer: QuantumLayer, inputs: Inputs) -> th.Tensor:
    """One or more samples as rows ``(B, n_inputs)``.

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
    """Random inputs ``(count, n_inputs)`` and weights ``(count, n_weights)``, by default uniform from 0 to 2 pi.

    :param inputs: rows to choose from, with replacement.
    :param weight_init: another distribution for the weights, by its name in ``WEIGHT_INITS``.
    """
    require_layer(layer)
    n_inputs = len(layer.parametrized_circuit.input_params)
    n_weights = len(layer.parametrized_circuit.weight_params)
    checks.require_memory(f"A draw of {count:,} sets of parameters", 8 * count * (n_inputs + n_weights), "Take fewer samples.")
    drawn_inputs = th.empty(count, n_inputs, dtype=th.float32, device="cpu")
    weights = drawn_inputs.new_empty(count, n_weights)

    with seeded_shots(checked_seed(seed)):  # WEIGHT_INITS use torch's generator too
        if weight_init is None:
            weights.uniform_(0, 2 * math.pi)
        else:
            WEIGHT_INITS[checks.choice("weight_init", weight_init, WEIGHT_INITS)](weights.uniform_(-1, 1))
        if inputs is None:
            return drawn_inputs.uniform_(0, 2 * math.pi), weights
        rows = checked_inputs(layer, inputs)
        return rows[th.randint(len(rows), (count,), device="cpu")], weights


def draw_pairs(
    layer: QuantumLayer, count: int, seed: int, inputs: Inputs | None, weight_init: str | None
) -> tuple[th.Tensor, th.Tensor]:
    """Two independent draws for each sample: ``(count, 2, n_inputs)`` and ``(count, 2, n_weights)``."""
    drawn_inputs, weights = draw(layer, 2 * count, seed, inputs, weight_init)
    return drawn_inputs.unflatten(0, (count, 2)), weights.unflatten(0, (count, 2))


def batches(width: int, *tensors: th.Tensor) -> Iterator[tuple[th.Tensor, ...]]:
    """Split tensors alike, so that results of ``width`` numbers for each row take little memory."""
    rows = max(1, NUMBERS_AT_ONCE // max(width, 1))
    return zip(*(tensor.split(rows) for tensor in tensors), strict=True)


def require_finite(results: th.Tensor) -> None:
    """:raises ValueError: if some parameters were outside the domain of a gate's angle, or trained weights have diverged."""
    if not results.isfinite().all():
        raise ValueError(
            "The circuit is not finite at some of these parameters. If an angle such as asin(x) is defined "
            "for only some inputs, pass inputs for which it is."
        )
