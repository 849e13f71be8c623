"""Entanglement, by the measure of Meyer and Wallach (arXiv:quant-ph/0108104)."""

import numpy as np
import torch as th

from sb3_quantum.analysis.samples import (
    SAMPLES,
    Inputs,
    checked_inputs,
    checked_samples,
    draw,
    logical_qubits,
    present_weights,
    require_finite,
)
from sb3_quantum.quantum.circuits import pauli_sums, single_qubit_paulis
from sb3_quantum.quantum.layer import QuantumLayer
from sb3_quantum.quantum.readout import Expectations
from sb3_quantum.quantum.simulators.statevector import StatevectorEngine


def entanglement(layer: QuantumLayer, inputs: Inputs) -> np.ndarray:
    """The Meyer-Wallach measure of the circuit's final state, with its present weights.

    It is 2 (1 - the mean purity of a single qubit): 0 for a product state, and 1 for a GHZ state.

    :param layer: the circuit.
    :param inputs: rows ``(N, n_inputs)``, such as those of :func:`visited_latents`.
    :return: the measure for each row, ``(N,)``.
    :raises ValueError: if the inputs are malformed, or the circuit does not fit in memory.
    """
    return _meyer_wallach(layer, checked_inputs(layer, inputs), present_weights(layer))


def entangling_capability(
    layer: QuantumLayer, *, samples: int = SAMPLES, seed: int = 0, inputs: Inputs | None = None, weight_init: str | None = None
) -> float:
    """The mean of :func:`entanglement` over random parameters (Sim, Johnson and Aspuru-Guzik, arXiv:1905.10876).

    For comparison, the mean for Haar-random states in N dimensions is (N - 2) / (N + 1).

    :param layer: the circuit.
    :param samples: the number of random states, up to a million.
    :param seed: the seed of the random draws.
    :param inputs: rows ``(N, n_inputs)`` to draw the inputs from. By default the inputs are uniform from 0 to 2 pi.
    :param weight_init: draw the weights as a new layer with this ``weight_init`` does. By default they are uniform
        from 0 to 2 pi.
    :return: the mean, from 0 to 1.
    :raises ValueError: if the circuit does not fit in memory, or an argument is malformed.
    """
    samples = checked_samples(samples)
    return float(_meyer_wallach(layer, *draw(layer, samples, seed, inputs, weight_init)).mean())


def haar_entanglement(n_qubits: int) -> float:
    """The mean Meyer-Wallach measure of Haar-random states on ``n_qubits``."""
    return (2**n_qubits - 2) / (2**n_qubits + 1)


def _meyer_wallach(layer: QuantumLayer, inputs: th.Tensor, weights: th.Tensor) -> np.ndarray:
    n_qubits = logical_qubits(layer)
    paulis = pauli_sums(single_qubit_paulis(n_qubits, "XYZ"), layer.parametrized_circuit.circuit)
    engine = StatevectorEngine(layer.parametrized_circuit, Expectations(paulis))
    bloch_vectors = engine(inputs, weights)  # (N, 3 * n_qubits)
    require_finite(bloch_vectors)

    # A qubit whose Bloch vector has the length r has the purity (1 + r^2) / 2, so the measure is 1 - the mean of r^2.
    mean_squared_length = bloch_vectors.double().square().sum(dim=1) / n_qubits
    return (1 - mean_squared_length).clamp(min=0).numpy()
