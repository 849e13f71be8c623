"""Group observables into the bases in which a quantum computer would measure them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from qiskit.quantum_info import PauliList, SparsePauliOp

from sb3_quantum import checks
from sb3_quantum.quantum.compile.decompose import Rotation, X, Y

# The probabilities of reading 0 and 1 from a qubit's components (I, X, Y, Z), when Z is measured perfectly.
IDEAL_EFFECTS = np.array([[0.5, 0, 0, 0.5], [0.5, 0, 0, -0.5]])
# For each Pauli letter, the noiseless gates that bring it to Z (H; S-dagger then H), as a map of those components.
TO_Z = {
    "X": np.array([[1, 0, 0, 0], [0, 0, 0, 1], [0, 0, -1, 0], [0, 1, 0, 0]]),
    "Y": np.array([[1, 0, 0, 0], [0, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0]]),
    "Z": np.eye(4),
}


class OutcomeValues(NamedTuple):
    """What each outcome of a basis adds to each output, in three factors that are far smaller than that table.

    An outcome with the high bits ``h`` and the low bits ``l`` adds ``(high[h] * low[l]) @ coefficients``.
    """

    low: np.ndarray  # (outcomes of the low bits, terms): each term's sign
    high: np.ndarray  # (outcomes of the high bits, terms)
    coefficients: np.ndarray  # (terms, outputs)


class Basis(NamedTuple):
    """One way to measure the circuit, and what its outcomes add to the outputs."""

    letters: dict[int, str]  # "X", "Y" or "Z" for each measured qubit, from an outcome's lowest bit up
    values: OutcomeValues

    def rotations_to_z(self) -> list[Rotation]:
        """Return the rotations after which a measurement of Z is one in this basis."""
        axis_and_angle = {"X": (Y, -np.pi / 2), "Y": (X, np.pi / 2)}
        return [Rotation(qubit, *axis_and_angle[letter]) for qubit, letter in self.letters.items() if letter != "Z"]


class NoisyBasis(NamedTuple):
    """A basis with its readout error, as a linear map from a density matrix to the probabilities of the outcomes."""

    components: np.ndarray  # the indices of the Pauli components that the outcomes depend on
    probabilities: np.ndarray  # (components, outcomes)
    values: OutcomeValues


def measurement_groups(observables: Sequence[SparsePauliOp]) -> list[PauliList]:
    """Group the Pauli terms into those that one circuit measures together, as ``BackendEstimatorV2`` does."""
    labels = sorted({label for observable in observables for label in observable.paulis.to_labels()})
    return PauliList(labels).group_commuting(qubit_wise=True)


def measurement_bases(observables: Sequence[SparsePauliOp]) -> list[Basis]:
    """Return one basis for each of the :func:`measurement_groups`. An output is the sum of what all bases add to it."""
    return [_basis(terms, observables) for terms in measurement_groups(observables)]


def _basis(terms: PauliList, observables: Sequence[SparsePauliOp]) -> Basis:
    has_x = terms.x.any(axis=0)
    has_z = terms.z.any(axis=0)
    measured = np.flatnonzero(has_x | has_z).tolist()
    letter_of = {(True, False): "X", (True, True): "Y", (False, True): "Z"}
    letters = {qubit: letter_of[has_x[qubit], has_z[qubit]] for qubit in measured}

    position = {label: index for index, label in enumerate(terms.to_labels())}
    coefficients = np.zeros((len(terms), len(observables)))
    for output, observable in enumerate(observables):
        for label, coefficient in observable.to_list():
            if label in position:
                coefficients[position[label], output] += coefficient.real

    acts_on = (terms.x | terms.z)[:, measured]  # (terms, bits of an outcome)
    checks.require_memory(f"Sampling {len(measured)} qubits", 16 << len(measured), "Measure fewer qubits, or use a backend.")
    half = len(measured) // 2
    return Basis(letters, OutcomeValues(_signs(acts_on[:, :half]), _signs(acts_on[:, half:]), coefficients))


def outcome_bits(n_bits: int) -> np.ndarray:
    """Return the bits of every outcome, ``(2^n_bits, n_bits)``, with the lowest bit first."""
    outcomes = np.arange(1 << n_bits)
    return (outcomes[:, None] >> np.arange(n_bits)) & 1


def _signs(acts_on: np.ndarray) -> np.ndarray:
    """Map the bits ``(terms, n_bits)`` on which each term acts to its sign in each outcome, ``(2^n_bits, terms)``."""
    parities = (outcome_bits(acts_on.shape[1]) @ acts_on.T) % 2
    return 1.0 - 2 * parities


def with_readout_error(basis: Basis, effects: Callable[[int], np.ndarray]) -> NoisyBasis:
    """Add readout error to a basis.

    :param effects: returns a qubit's noisy form of ``IDEAL_EFFECTS``.
    """
    # The qubits are read independently, so the map is a Kronecker product. Components without an effect are left out.
    components = np.zeros(1, np.int64)
    probabilities = np.ones((1, 1))
    for qubit, letter in basis.letters.items():
        effect = effects(qubit) @ TO_Z[letter]  # (2 outcomes, 4 components)
        used = np.flatnonzero(np.abs(effect).max(axis=0) > 1e-14)
        components = (used[:, None] * 4**qubit + components).ravel()
        probabilities = np.kron(effect[:, used].T, probabilities)
    return NoisyBasis(components, probabilities, basis.values)
