"""Expressibility: how near a circuit's random states come to Haar-random ones."""

from collections.abc import Sequence

import numpy as np
import torch as th
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector

from sb3_quantum import checks
from sb3_quantum.analysis.samples import SAMPLES, Inputs, batches, checked_samples, draw_pairs, logical_qubits, require_finite
from sb3_quantum.quantum.circuits import ParametrizedCircuit
from sb3_quantum.quantum.compile.angles import Angles
from sb3_quantum.quantum.compile.decompose import CZ, ROTATIONS, Rotation, decompose
from sb3_quantum.quantum.layer import QuantumLayer
from sb3_quantum.quantum.readout import Probabilities
from sb3_quantum.quantum.simulators.statevector import StatevectorEngine

BINS = 75  # as in Sim et al.
MAX_BINS = 1_000_000


def expressibility(
    layer: QuantumLayer,
    *,
    samples: int = SAMPLES,
    bins: int = BINS,
    seed: int = 0,
    inputs: Inputs | None = None,
    weight_init: str | None = None,
) -> float:
    """The expressibility of Sim, Johnson and Aspuru-Guzik (arXiv:1905.10876). Lower is more expressive.

    It is the Kullback-Leibler divergence, in nats, of the histogram of the fidelities between pairs of the circuit's
    states from that of Haar-random states, whose density is (N - 1)(1 - F)^(N - 2) in N dimensions.
    A finite sample biases it upwards, so compare only values with the same ``samples`` and ``bins``.
    From about 9 qubits, nearly all Haar-random fidelities lie in the first of 75 bins, and expressive circuits all get 0.

    :param layer: the circuit.
    :param samples: the number of pairs of states, up to a million.
    :param bins: the number of equal bins for the fidelities from 0 to 1.
    :param seed: the seed of the random draws.
    :param inputs: rows ``(N, n_inputs)`` to draw the inputs from. By default the inputs are uniform from 0 to 2 pi.
    :param weight_init: draw the weights as a new layer with this ``weight_init`` does. By default they are uniform
        from 0 to 2 pi.
    :return: the divergence.
    :raises ValueError: if the circuit has amplitude encoding or does not fit in memory, or an argument is malformed.
    """
    samples = checked_samples(samples)
    bins = checks.integer("bins", bins, minimum=2, maximum=MAX_BINS)
    observed = fidelities(layer, *draw_pairs(layer, samples, seed, inputs, weight_init))

    # Empty bins add nothing to the divergence.
    counts, _ = np.histogram(observed.clip(0, 1), bins, range=(0, 1))
    occupied = counts > 0
    probabilities = counts[occupied] / samples
    log_haar = _haar_log_probabilities(logical_qubits(layer), bins)[occupied]
    return float(probabilities @ (np.log(probabilities) - log_haar))


def fidelities(layer: QuantumLayer, inputs: th.Tensor, weights: th.Tensor) -> np.ndarray:
    """The fidelity ``|<psi|phi>|^2`` of pairs of the circuit's states.

    It is computed as the probability that the circuit of psi, followed by the inverse of that of phi, leaves all qubits in 0.

    :param layer: the circuit.
    :param inputs: the inputs of each pair, ``(B, 2, n_inputs)``.
    :param weights: the weights of each pair, ``(B, 2, n_weights)``.
    :return: the fidelities, ``(B,)``.
    :raises ValueError: if the circuit has amplitude encoding, or is not finite at these parameters.
    """
    lowered = layer.ideal.lowered
    if lowered.initial_state is not None:
        raise ValueError("Expressibility needs the circuit's inverse, and amplitude encoding has none")
    circuit, input_params, weight_params = layer.parametrized_circuit
    gates = list(decompose(circuit))
    angles_of = Angles([gate.angle for gate in gates if isinstance(gate, Rotation)], input_params, weight_params)

    # The inverse of a circuit of rotations and CZ has the same gates in reverse order, with negated angles.
    circuit_and_inverse = _with_angles_as_inputs([*gates, *reversed(gates)], circuit.num_qubits)
    qubits = list(lowered.frame.z)  # those that gates touch
    n_outcomes = 2 ** len(qubits)
    engine = StatevectorEngine(circuit_and_inverse, Probabilities(circuit.num_qubits, qubits, None, (n_outcomes,)))

    results = inputs.new_empty(len(inputs))
    for batch_results, pair_inputs, pair_weights in batches(n_outcomes + 2 * len(gates), results, inputs, weights):
        psi_angles = angles_of(pair_inputs[:, 0], pair_weights[:, 0])  # (B, n_rotations)
        phi_angles = angles_of(pair_inputs[:, 1], pair_weights[:, 1])
        angles = th.cat([psi_angles, -phi_angles.flip(1)], dim=1)
        probabilities = engine(angles, angles.new_zeros(0))  # (B, n_outcomes); this circuit has no weights
        batch_results.copy_(probabilities[:, 0])
    require_finite(results)
    return results.double().numpy()


def _with_angles_as_inputs(gates: Sequence[Rotation | CZ], n_qubits: int) -> ParametrizedCircuit:
    """A circuit of these gates, in which each rotation takes an input of its own."""
    angles = list(ParameterVector("angle", sum(isinstance(gate, Rotation) for gate in gates)))
    unused_angles = iter(angles)
    circuit = QuantumCircuit(n_qubits)
    for gate in gates:
        if isinstance(gate, Rotation):
            circuit.append(ROTATIONS[gate.axis](next(unused_angles)), [gate.qubit])
        else:
            circuit.cz(*gate)
    return ParametrizedCircuit(circuit, angles, [])


def _haar_log_probabilities(n_qubits: int, bins: int) -> np.ndarray:
    """The logarithm of each bin's probability for Haar-random states. The probabilities underflow from 8 qubits."""
    # P(fidelity > F) = (1 - F)^(N - 1), at each bin's lower edge and then at 1.
    log_tails = np.append((2.0**n_qubits - 1) * np.log1p(-np.arange(bins) / bins), -np.inf)
    # A bin's probability is the difference of two tails: log(a - b) = log(a) + log(1 - b / a).
    return log_tails[:-1] + np.log(-np.expm1(np.diff(log_tails)))
