"""A layer's *readout* says what its outputs are: expectation values, or the probabilities of measuring some qubits."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from numbers import Integral
from typing import TypeAlias

import numpy as np
import torch as th
from qiskit import QuantumCircuit
from qiskit.quantum_info import PauliList, SparsePauliOp
from scipy.linalg import hadamard

from sb3_quantum import checks
from sb3_quantum.quantum.circuits import restricted_to
from sb3_quantum.quantum.compile.bases import outcome_bits
from sb3_quantum.quantum.constants import Constant

Interpret: TypeAlias = Callable[[int], int | tuple[int, ...]]
MAX_QUBITS_BY_PARITIES = 10  # probabilities that are computed from expectation values take 2^m observables
MAX_QUBITS_IN_A_MATRIX = 14  # the widest observable whose matrix is built, to learn whether it can be negative
MAX_ROUNDING = 1e-5  # in float32, as a share of the sum of an observable's absolute coefficients


class Expectations:
    """A readout with one expectation value for each observable.

    :param observables: real Pauli sums on all of the circuit's qubits.
    """

    def __init__(self, observables: list[SparsePauliOp]) -> None:
        self.observables = observables
        self.shape: tuple[int, ...] = (len(observables),)
        # How far below 0 rounding can put a value that is never negative. For any other it is 0, so nothing is clamped.
        margins = np.array([MAX_ROUNDING * np.abs(op.coeffs).sum() if _is_never_negative(op) else 0.0 for op in observables])
        self.clamps_outputs = bool(margins.any())
        self._margins = Constant(margins)

    def from_expectations(self, values: th.Tensor) -> th.Tensor:
        """Map the expectation values ``(B, n_outputs)`` of ``observables`` to the outputs, which have the same shape.

        Values that rounding has put just below 0 are clamped to 0, and keep their gradient. Lower values stay: they are
        estimates from the shots of several bases, and clamping would bias them.
        """
        if not self.clamps_outputs:
            return values
        deficit = (-values.detach()).clamp(min=0)
        return values + deficit.where(deficit <= self._margins.like(values), 0)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Expectations, (self.observables,)


class Probabilities:
    """A readout with the probability of each outcome of measuring ``m`` qubits.

    :param n_qubits: the circuit's width.
    :param qubits: the measured qubits, of which the first is an outcome's lowest bit.
    :param bins: for each outcome, the flat position of the output that it is added to. With ``None``, each is an output.
    :param shape: the shape of one sample's outputs.
    """

    def __init__(self, n_qubits: int, qubits: list[int], bins: np.ndarray | None, shape: tuple[int, ...]) -> None:
        self._arguments = (n_qubits, qubits, bins, shape)
        self._n_qubits = n_qubits
        self._bins = None if bins is None else Constant(bins)
        self.qubits = qubits
        self.shape = shape
        self._n_outputs = math.prod(shape)
        # The probabilities are the Walsh-Hadamard transform of the parities, which are the means of the products of Z.
        n_outcomes = 1 << len(qubits)
        is_small = len(qubits) <= MAX_QUBITS_BY_PARITIES
        self._from_parities = Constant(hadamard(n_outcomes) / n_outcomes if is_small else np.zeros(0))

    @cached_property
    def observables(self) -> list[SparsePauliOp]:
        """Every product of Z on the qubits, for the engines that give only expectation values. One basis measures all."""
        if len(self.qubits) > MAX_QUBITS_BY_PARITIES:
            raise ValueError(f"Under noise or on a backend, probabilities can cover at most {MAX_QUBITS_BY_PARITIES} qubits")
        has_z = np.zeros((1 << len(self.qubits), self._n_qubits), bool)
        has_z[:, self.qubits] = outcome_bits(len(self.qubits))
        return [SparsePauliOp(pauli) for pauli in PauliList.from_symplectic(has_z, np.zeros_like(has_z))]

    def from_expectations(self, values: th.Tensor) -> th.Tensor:
        """Map the expectation values ``(B, 2^m)`` of ``observables`` to the flat outputs ``(B, n_outputs)``."""
        estimates = matmul_in_float64(values, self._from_parities)
        # Rounding or a backend's error mitigation can put some below 0. The gradient stays that of the estimates.
        clamped = estimates.detach().clamp(min=0)
        distribution = clamped / clamped.sum(1, keepdim=True)
        return self.from_probabilities(with_gradient_of(estimates, distribution))

    def from_probabilities(self, probabilities: th.Tensor) -> th.Tensor:
        """Map the probabilities ``(B, 2^m)`` of the outcomes to the flat outputs ``(B, n_outputs)``."""
        if self._bins is None:
            return probabilities
        zeros = probabilities.new_zeros(probabilities.shape[0], self._n_outputs)
        return zeros.index_add(1, self._bins.like(probabilities), probabilities)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Probabilities, self._arguments


Readout: TypeAlias = Expectations | Probabilities


def matmul_in_float64(values: th.Tensor, matrix: Constant) -> th.Tensor:
    """Compute ``values @ matrix`` in float64 on the CPU, where neither autocast nor TF32 would round it."""
    precise = values.cpu().double()
    return (precise @ matrix.like(precise)).to(values)


def with_gradient_of(exact: th.Tensor, values: th.Tensor) -> th.Tensor:
    """Give ``values``, which have no gradient, the derivatives of ``exact``: a straight-through estimator."""
    return values + (exact - exact.detach())


def probabilities_of(
    circuit: QuantumCircuit,
    qubits: bool | Sequence[int],
    interpret: Interpret | None,
    output_shape: int | Sequence[int] | None,
) -> Probabilities:
    """Check a layer's options for probabilities, and return their readout.

    On a transpiled circuit, ``qubits`` are those of the original.

    :raises ValueError: if the qubits are not distinct ones of the circuit, or ``interpret`` leaves ``output_shape``.
    """
    physical = circuit.layout.final_index_layout() if circuit.layout else range(circuit.num_qubits)
    if qubits is True:
        qubits = range(len(physical))
    if not isinstance(qubits, Iterable):
        raise ValueError(f"probabilities must be True or a list of qubits, not {qubits!r}")
    qubits = [checks.integer("A qubit in probabilities", qubit, 0, len(physical) - 1) for qubit in qubits]
    if not qubits or len(set(qubits)) < len(qubits):
        raise ValueError(f"probabilities must list one or more distinct qubits, not {qubits}")
    checks.require_memory(f"The probabilities of {len(qubits)} qubits", 16 << len(qubits), "Measure fewer qubits.")
    measured = [physical[qubit] for qubit in qubits]
    if (interpret is None) != (output_shape is None):
        raise ValueError("interpret and output_shape go together: give both, or neither")
    if interpret is None or output_shape is None:
        return Probabilities(circuit.num_qubits, measured, None, (1 << len(qubits),))

    shape = tuple(checks.integer("output_shape", size) for size in np.atleast_1d(output_shape).tolist())
    labels = [interpret(outcome) for outcome in range(1 << len(qubits))]
    try:
        indices = np.array([(int(label),) if isinstance(label, Integral) else label for label in labels])  # (outcomes, axes)
        bins = np.ravel_multi_index(tuple(indices.T), shape)
    except (TypeError, ValueError) as error:
        raise ValueError(f"interpret must map each of the {len(labels)} outcomes to an index into {shape}: {error}") from error
    return Probabilities(circuit.num_qubits, measured, bins, shape)


def _is_never_negative(observable: SparsePauliOp) -> bool:
    """Whether no state gives a value below 0. It is known for projectors, their multiples, and sums of Zs."""
    paulis = observable.paulis
    coefficients = observable.coeffs.real
    acts_on = paulis.x | paulis.z  # (terms, qubits)
    is_identity = ~acts_on.any(axis=1)
    identity = coefficients[is_identity].sum()
    others = np.abs(coefficients[~is_identity])
    rounding = 1e-12 * identity

    # Each other term lies between -1 and 1. It is enough that the identity outweighs their sum, and it must outweigh each.
    if identity + rounding >= others.sum():
        return True
    if identity + rounding < others.max(initial=0) or identity <= 0:
        return False

    support = acts_on.any(axis=0)
    if support.sum() > MAX_QUBITS_IN_A_MATRIX:
        return False
    matrix = restricted_to(observable, np.flatnonzero(support).tolist()).to_matrix(sparse=True)
    if not paulis.x.any():  # a sum of Zs has its eigenvalues on the diagonal
        return bool(matrix.diagonal().real.min() >= -rounding)

    # A multiple of a projector maps any vector to one of its own eigenvectors.
    image = matrix @ np.random.default_rng(0).normal(size=matrix.shape[0])
    image /= np.linalg.norm(image)
    second_image = matrix @ image
    return bool(np.allclose(second_image, np.linalg.norm(second_image) * image, rtol=0, atol=1e3 * rounding))
