"""From a density matrix in the Pauli basis to what a device would report, with readout error and finite shots."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch as th
from qiskit.quantum_info import Pauli, PauliList, SparsePauliOp

from sb3_quantum.quantum.angles import DeviceCopies

# The chances of reading 0 and 1 from a qubit's components (I, X, Y, Z), when Z is measured perfectly.
IDEAL_EFFECTS = np.array([[0.5, 0, 0, 0.5], [0.5, 0, 0, -0.5]])
# For each letter, the noiseless turn that brings it to Z (H; S-dagger then H), as a map of those components.
TO_Z = {
    "X": np.array([[1, 0, 0, 0], [0, 0, 0, 1], [0, 0, -1, 0], [0, 1, 0, 0]]),
    "Y": np.array([[1, 0, 0, 0], [0, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0]]),
    "Z": np.eye(4),
}


def measurement_bases(observables: Sequence[SparsePauliOp]) -> list[PauliList]:
    """Group the Pauli terms into those that one circuit measures together, as ``BackendEstimatorV2`` does."""
    labels = sorted({label for observable in observables for label in observable.paulis.to_labels()})
    return PauliList(labels).group_commuting(qubit_wise=True)


class Basis(NamedTuple):
    components: np.ndarray  # the indices of the Pauli components that the outcomes depend on
    chances: np.ndarray  # (components, outcomes)
    values: np.ndarray  # (outcomes, observables)


class Measurement:
    """Maps Pauli components ``(B, 4^n)`` to expectation values ``(B, n_outputs)``.

    With ``shots``, each basis is sampled that often, so terms measured together are correlated as on a device.
    The gradient is that of the mean over infinitely many shots.

    :param effects: for a qubit, its noisy form of ``IDEAL_EFFECTS``.
    """

    def __init__(self, observables: Sequence[SparsePauliOp], effects: Callable[[int], np.ndarray], shots: int | None) -> None:
        self.shots, self._copies = shots, DeviceCopies()
        self.bases = [_basis(terms, observables, effects) for terms in measurement_bases(observables)]

    def __call__(self, state: th.Tensor) -> th.Tensor:
        rng = np.random.default_rng(int(th.randint(2**62, ()))) if self.shots else None
        parts = []
        for basis in self.bases:
            chances = state[:, self._copies(basis.components, state)] @ self._copies(basis.chances, state)
            if rng is not None and self.shots and th.isfinite(chances).all():
                exact = chances.detach().double().clamp(min=0).numpy()
                counts = rng.multinomial(self.shots, exact / exact.sum(axis=1, keepdims=True))
                chances = th.from_numpy(counts / self.shots).to(chances) + (chances - chances.detach())
            parts.append(chances @ self._copies(basis.values, state))
        return reduce(th.add, parts)


def _basis(terms: PauliList, observables: Sequence[SparsePauliOp], effects: Callable[[int], np.ndarray]) -> Basis:
    letters = Pauli((terms.z.any(axis=0), terms.x.any(axis=0))).to_label()[::-1]
    measured = [qubit for qubit, letter in enumerate(letters) if letter != "I"]
    components, chances = np.zeros(1, np.int64), np.ones((1, 1))
    for qubit in measured:
        effect = effects(qubit) @ TO_Z[letters[qubit]]
        used = np.flatnonzero(np.abs(effect).max(axis=0) > 1e-14)
        components, chances = (used[:, None] * 4**qubit + components).ravel(), np.kron(effect[:, used].T, chances)
    bits = np.arange(2 ** len(measured))[:, None] >> np.arange(len(measured)) & 1
    values, labels = np.zeros((len(bits), len(observables))), set(terms.to_labels())
    for output, observable in enumerate(observables):
        for pauli, coefficient in zip(observable.paulis, observable.coeffs.real, strict=True):
            if pauli.to_label() in labels:
                values[:, output] += coefficient * (-1.0) ** (bits @ (pauli.x | pauli.z)[measured])
    return Basis(components, chances, values)
