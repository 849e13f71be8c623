"""A circuit's outputs as a Fourier series in each input (Schuld, Sweke and Meyer, arXiv:2008.08605)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

import numpy as np
import torch as th
from qiskit.circuit import ParameterExpression

from sb3_quantum.analysis.samples import Inputs, checked_inputs, present_weights, require_finite
from sb3_quantum.quantum.compile.decompose import Amplitudes, Rotation, elementary_gates
from sb3_quantum.quantum.compile.formulas import affine_parts, angle_formula
from sb3_quantum.quantum.layer import QuantumLayer

Head: TypeAlias = Callable[[th.Tensor], th.Tensor]  # an affine map of the circuit's outputs, (B, n_outputs) -> (B, n_values)
MAX_HARMONICS = 256


@dataclass(frozen=True)
class Spectrum:
    """The Fourier spectrum of a circuit's outputs, in each of its inputs.

    As a function of one input x, an output is the sum of ``amplitude * cos(f * x + phase)`` over the frequencies f.

    :param frequencies: ``(F,)``, from 0 to the highest that the circuit's gates allow.
    :param amplitudes: ``(n_inputs, F)``, each the root mean square over the samples and the outputs.
    """

    frequencies: np.ndarray
    amplitudes: np.ndarray


@th.no_grad()
def fourier_spectrum(layer: QuantumLayer, inputs: Inputs, *, head: Head | None = None) -> Spectrum:
    """The Fourier spectrum of a circuit's outputs in each input, with its present weights.

    One input at a time is varied, and the others stay as they are in each sample. The series is finite, so equally spaced
    points over one period give it exactly.

    :param layer: the circuit.
    :param inputs: rows ``(N, n_inputs)``, such as those of :func:`visited_latents`.
    :param head: an affine map on the CPU, such as a ``Linear``, whose values take the place of the circuit's outputs.
    :return: the frequencies, and the amplitudes for each input.
    :raises ValueError: if the inputs are malformed, no angle depends on an input, an angle is not affine in one input,
        or the spectrum has more than 256 harmonics.
    """
    rows = checked_inputs(layer, inputs)
    weights = present_weights(layer)
    fundamental, n_harmonics = harmonics(layer)
    n_points = 2 * n_harmonics + 1
    points = th.arange(n_points, device="cpu") * (2 * math.pi / fundamental / n_points)

    amplitudes = np.empty((rows.shape[1], n_harmonics + 1))
    for index in range(rows.shape[1]):
        varied = rows[:, None].repeat(1, n_points, 1)  # (N, n_points, n_inputs)
        varied[:, :, index] = points
        values = layer.ideal(varied.flatten(0, 1), weights)
        require_finite(values)
        values = values if head is None else head(values)
        curves = values.double().numpy().reshape(len(rows), n_points, -1)  # (N, n_points, n_values)
        coefficients = np.fft.rfft(curves, axis=1, norm="forward")  # (N, n_harmonics + 1, n_values)
        amplitudes[index] = np.sqrt(np.mean(np.abs(coefficients) ** 2, axis=(0, 2)))
    amplitudes[:, 1:] *= 2  # a cosine has the frequencies f and -f
    return Spectrum(fundamental * np.arange(n_harmonics + 1), amplitudes)


def harmonics(layer: QuantumLayer) -> tuple[float, int]:
    """Find which frequencies a circuit's outputs can have.

    Rotations by ``a * x``, ``b * x`` and so on give the frequencies that are sums and differences of those factors.

    :param layer: the circuit.
    :return: the fundamental frequency, of which all others are multiples, and the highest multiple.
    :raises ValueError: if there is no input, an angle is not affine in one input, or there are over ``MAX_HARMONICS``.
    """
    factors = _input_factors(layer)
    every_factor = {factor for input_factors in factors.values() for factor in input_factors}
    if not every_factor:
        raise ValueError("No gate's angle depends on an input, so the circuit has no spectrum")

    # The fundamental is the factors' greatest common divisor, found by writing their ratios as fractions.
    smallest = min(every_factor)
    ratios = {factor: Fraction(factor / smallest).limit_denominator(MAX_HARMONICS) for factor in every_factor}
    fundamental = smallest / math.lcm(*(ratio.denominator for ratio in ratios.values()))
    highest = max(sum(input_factors) for input_factors in factors.values())
    n_harmonics = round(highest / fundamental)
    is_periodic = all(math.isclose(factor, smallest * ratio, rel_tol=1e-6) for factor, ratio in ratios.items())
    if not is_periodic or n_harmonics > MAX_HARMONICS:
        raise ValueError(f"The factors of the inputs in the gates' angles share no period of up to {MAX_HARMONICS} harmonics")
    return fundamental, n_harmonics


def _input_factors(layer: QuantumLayer) -> dict[str, list[float]]:
    """For each input's name, its absolute factor in each rotation that it enters, with the present weights."""
    circuit, _, weight_params = layer.parametrized_circuit
    bound = circuit.assign_parameters(dict(zip(weight_params, layer.weight.tolist(), strict=True)))
    factors: dict[str, list[float]] = {}
    for gate in elementary_gates(bound):
        if isinstance(gate, Amplitudes):
            raise ValueError("A circuit with amplitude encoding is not periodic in its inputs, so it has no spectrum")
        if not (isinstance(gate, Rotation) and isinstance(gate.angle, ParameterExpression)):
            continue
        formula, names = angle_formula(gate.angle)
        if affine := affine_parts(formula):
            factor, _offset = affine
            factors.setdefault(names[0], []).append(abs(factor))
        elif names:
            raise ValueError(f"The angle {gate.angle} is not affine in one input, so the circuit has no fixed frequencies")
    return factors
