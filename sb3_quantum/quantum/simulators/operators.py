"""The simulators as torch operators, which every transform, compiler and exporter of torch can work with.

``circuit`` maps angles ``(..., n_angles)`` to outputs, and ``circuit_backward`` gives the gradient of the angles by the
adjoint method. Each takes its program as text, so that a saved graph is complete in itself. In such a program every gate
that varies has an angle of its own, so further calls at shifted angles give the derivatives of both, to any order.
``upstream`` is the gradient of the outputs, which torch calls ``grad_output``. The operator ``sample`` draws shots.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

import numpy as np
import torch as th

from sb3_quantum.quantum.compile.programs import from_text
from sb3_quantum.quantum.kernels.selection import KernelChoice
from sb3_quantum.torch_internals import register_derivatives

OfAngles: TypeAlias = Callable[[th.Tensor], th.Tensor]  # (..., n_shifts, n_angles) -> (..., n_shifts, n_results)
STEP = 2e-4  # of the central differences, in radians
SHIFTED_AT_ONCE = 1 << 22  # numbers in one call of the parameter-shift rule, which bounds its memory

LIBRARY = th.library.Library("sb3_quantum", "FRAGMENT")
LIBRARY.define("circuit(Tensor angles, str program) -> Tensor")
LIBRARY.define("circuit_backward(Tensor angles, Tensor upstream, str program) -> Tensor")
LIBRARY.define("sample(Tensor probabilities, Tensor seed, int shots) -> Tensor")
circuit = th.ops.sb3_quantum.circuit.default
circuit_backward = th.ops.sb3_quantum.circuit_backward.default
sample = th.ops.sb3_quantum.sample.default


@lru_cache(maxsize=64)
def _kernels(text: str) -> KernelChoice:
    """Return the kernels of an operator's program. It takes every angle as a column, and so has no weights."""
    program = from_text(text)
    n_angles = int(np.sum(program.source >= 0)) + program.n_amplitudes
    return KernelChoice(program, n_angles, n_weights=0)


def _rows(tensor: th.Tensor) -> th.Tensor:
    """Flatten the leading axes into the one batch axis that the kernels take."""
    return tensor.detach().reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def _circuit(angles: th.Tensor, text: str) -> th.Tensor:
    kernels = _kernels(text).on(angles.device, angles.dtype)
    values = kernels.values(_rows(angles), angles.new_empty(0))
    return values.reshape(*angles.shape[:-1], values.shape[-1])


def _circuit_backward(angles: th.Tensor, upstream: th.Tensor, text: str) -> th.Tensor:
    kernels = _kernels(text).on(angles.device, angles.dtype)
    angle_gradients, _ = kernels.gradients(_rows(angles), angles.new_empty(0), _rows(upstream))
    return angle_gradients.reshape(angles.shape).contiguous()


def _sample(probabilities: th.Tensor, seed: th.Tensor, shots: int) -> th.Tensor:
    """Draw the frequencies of the outcomes along the last axis. Where a probability is not finite, they are NaN."""
    exact = np.maximum(probabilities.numpy(force=True), 0, dtype=float)
    totals = exact.sum(axis=-1, keepdims=True)
    broken = ~np.isfinite(totals[..., 0])
    exact[broken] = 0
    totals[broken] = 1
    frequencies = np.random.default_rng(int(seed)).multinomial(shots, exact / totals) / shots
    frequencies[broken] = np.nan
    return th.from_numpy(frequencies).to(probabilities).contiguous()


def _broadcast_backward(angles: th.Tensor, upstream: th.Tensor, text: str) -> th.Tensor:
    """``circuit_backward`` for arguments whose leading axes broadcast."""
    leading = th.broadcast_shapes(angles.shape[:-1], upstream.shape[:-1])
    return circuit_backward(angles.expand(*leading, -1), upstream.expand(*leading, -1), text)


def _directional_derivative(function: OfAngles, angles: th.Tensor, direction: th.Tensor, text: str) -> th.Tensor:
    """Differentiate one of the two operators along a direction of the angles, exactly to the angles' precision."""
    if angles.dtype == th.float64:
        return _by_parameter_shift(function, angles, direction, text)
    return _by_central_difference(function, angles.cpu().double(), direction.cpu().double()).to(angles)


def _by_central_difference(function: OfAngles, angles: th.Tensor, direction: th.Tensor) -> th.Tensor:
    """Compute a directional derivative from two runs in float64, with an error below float32's rounding.

    Along the direction, the function is a sum of waves, and no frequency exceeds the direction's 1-norm. A step of
    ``STEP`` over that norm therefore changes no wave's derivative by more than ``STEP**2 / 6`` of its size.
    """
    norm = direction.abs().sum(-1, keepdim=True)
    step = STEP / norm.where(norm > 0, 1)
    shifted = th.stack([angles + step * direction, angles - step * direction], dim=-2)  # (..., 2, n_angles)
    above, below = function(shifted).unbind(-2)
    return (above - below) / (2 * step)


def _by_parameter_shift(function: OfAngles, angles: th.Tensor, direction: th.Tensor, text: str) -> th.Tensor:
    """Compute a directional derivative from two runs for each angle, half of whose difference is its exact derivative.

    For a rotation the shift is pi / 2. An amplitude of the initial state enters as a parabola, so there it is 1.
    """
    choice = _kernels(text)
    n_angles = choice.n_columns
    positions = th.arange(n_angles, device=angles.device)
    is_rotation = positions < n_angles - choice.program.n_amplitudes
    sizes = th.ones_like(positions, dtype=angles.dtype).masked_fill(is_rotation, math.pi / 2)

    # Shift as many angles in one call as SHIFTED_AT_ONCE allows.
    n_samples = max(1, math.prod(angles.shape[:-1]))
    numbers_per_shift = n_samples * max(n_angles, choice.program.n_outputs)
    parts = []
    for chosen in positions.split(max(1, SHIFTED_AT_ONCE // numbers_per_shift)):
        shifts = (chosen[:, None] == positions) * sizes  # (chosen, n_angles)
        above = function(angles.unsqueeze(-2) + shifts)  # (..., chosen, n_results)
        below = function(angles.unsqueeze(-2) - shifts)
        parts.append((direction.index_select(-1, chosen).unsqueeze(-1) * (above - below)).sum(-2))
    return th.stack(parts).sum(0) / 2


def _circuit_vjp(angles: th.Tensor, text: str, upstream: th.Tensor) -> tuple[th.Tensor]:
    """The reverse-mode derivative of ``circuit``."""
    return (circuit_backward(angles, upstream, text),)


def _circuit_jvp(angles: th.Tensor, text: str, direction: th.Tensor) -> th.Tensor:
    """The forward-mode derivative of ``circuit``: its Jacobian times a direction."""
    return _directional_derivative(lambda shifted: circuit(shifted, text), angles, direction, text)


def _hessian_vector_product(angles: th.Tensor, upstream: th.Tensor, text: str, direction: th.Tensor) -> th.Tensor:
    """The Hessian of ``sum(upstream * outputs)`` times a direction."""

    def gradient(shifted: th.Tensor) -> th.Tensor:
        return _broadcast_backward(shifted, upstream.unsqueeze(-2).to(shifted), text)

    return _directional_derivative(gradient, angles, direction, text)


def _backward_vjp(angles: th.Tensor, upstream: th.Tensor, text: str, direction: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """The reverse-mode derivative of ``circuit_backward``: the gradients of ``angles`` and of ``upstream``."""
    return _hessian_vector_product(angles, upstream, text, direction), _circuit_jvp(angles, text, direction)


def _backward_jvp(
    angles: th.Tensor, upstream: th.Tensor, text: str, angles_tangent: th.Tensor, upstream_tangent: th.Tensor
) -> th.Tensor:
    """The forward-mode derivative of ``circuit_backward``, which is linear in ``upstream``."""
    return _hessian_vector_product(angles, upstream, text, angles_tangent) + circuit_backward(angles, upstream_tangent, text)


def _mapped_first(tensor: th.Tensor, axis: int | None) -> th.Tensor:
    """Under ``vmap``, the mapped axis becomes one more leading axis."""
    return tensor.unsqueeze(0) if axis is None else tensor.movedim(axis, 0)


@th.library.register_vmap(circuit, lib=LIBRARY)
def _vmap_circuit(_info: object, axes: tuple[int, None], angles: th.Tensor, text: str) -> tuple[th.Tensor, int]:
    return circuit(_mapped_first(angles, axes[0]), text), 0


@th.library.register_vmap(circuit_backward, lib=LIBRARY)
def _vmap_backward(
    _info: object, axes: tuple[int | None, ...], angles: th.Tensor, upstream: th.Tensor, text: str
) -> tuple[th.Tensor, int]:
    return _broadcast_backward(_mapped_first(angles, axes[0]), _mapped_first(upstream, axes[1]), text), 0


@th.library.register_vmap(sample, lib=LIBRARY)
def _vmap_sample(
    _info: object, axes: tuple[int | None, ...], probabilities: th.Tensor, seed: th.Tensor, shots: int
) -> tuple[th.Tensor, int]:
    """Each mapped sample draws from its own seed, or all from the same, as ``vmap``'s ``randomness`` has it."""
    mapped = _mapped_first(probabilities, axes[0])
    seeds = _mapped_first(seed, axes[1])
    size = max(len(mapped), len(seeds))
    pairs = zip(mapped.expand(size, *mapped.shape[1:]), seeds.expand(size), strict=True)
    return th.stack([sample(*pair, shots) for pair in pairs]), 0


@th.library.register_fake(circuit, lib=LIBRARY)
def _shape_of_values(angles: th.Tensor, text: str) -> th.Tensor:
    return angles.new_empty(*angles.shape[:-1], _kernels(text).program.n_outputs)


@th.library.register_fake(circuit_backward, lib=LIBRARY)
@th.library.register_fake(sample, lib=LIBRARY)
def _shape_of_first(first: th.Tensor, *_others: object) -> th.Tensor:
    return first.new_empty(first.shape)


LIBRARY.impl("circuit", _circuit, "CompositeExplicitAutograd")
LIBRARY.impl("circuit_backward", _circuit_backward, "CompositeExplicitAutograd")
LIBRARY.impl("sample", _sample, "CompositeExplicitAutograd")
register_derivatives(LIBRARY, "circuit", _circuit_vjp, _circuit_jvp)
register_derivatives(LIBRARY, "circuit_backward", _backward_vjp, _backward_jvp)
