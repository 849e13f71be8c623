"""A Clifford frame: CX and CZ gates are never applied to the state, and change the later Pauli matrices instead."""

from typing import NamedTuple

from qiskit.quantum_info import Pauli

from sb3_quantum.quantum.compile.decompose import CX, CZ


class PauliString(NamedTuple):
    """``1j**power`` times Z on the bits of ``z_mask`` times X on the bits of ``x_mask``."""

    x_mask: int = 0
    z_mask: int = 0
    power: int = 0

    def __matmul__(self, other: "PauliString") -> "PauliString":
        swaps = (self.x_mask & other.z_mask).bit_count()  # X Z = -Z X
        power = (self.power + other.power + 2 * swaps) % 4
        return PauliString(self.x_mask ^ other.x_mask, self.z_mask ^ other.z_mask, power)


class Frame:
    """Tracks the product C of all CX and CZ gates so far. The circuit's state is C times the state that is stored.

    A Pauli matrix P on the circuit's state is then ``C^-1 P C`` on the stored one. ``x[q]`` and ``z[q]`` hold that for
    X and Z on qubit ``q``. As these gates are real and keep Z diagonal, ``x[q]`` is real and ``z[q]`` has only Zs.

    :param qubits: the circuit's qubit for each bit of a stored amplitude's index.
    """

    def __init__(self, qubits: list[int]) -> None:
        self.x = {qubit: PauliString(x_mask=1 << bit) for bit, qubit in enumerate(qubits)}
        self.z = {qubit: PauliString(z_mask=1 << bit) for bit, qubit in enumerate(qubits)}

    def absorb(self, gate: CX | CZ) -> None:
        """Add the circuit's next gate to C."""
        first, second = gate
        if isinstance(gate, CX):
            self.x[first] @= self.x[second]
            self.z[second] @= self.z[first]
        else:
            self.x[first] @= self.z[second]
            self.x[second] @= self.z[first]

    def image(self, pauli: Pauli) -> PauliString | None:
        """Return ``C^-1 pauli C``, which is what measures ``pauli`` on the stored state.

        A qubit that is not stored stays in state 0. A Z on it changes nothing. An X or Y on it makes the expectation
        value 0, and the result is then ``None``.
        """
        n_y = int((pauli.x & pauli.z).sum())
        result = PauliString(power=3 * n_y % 4)  # Y = -i Z X
        for qubit in pauli.z.nonzero()[0].tolist():
            result @= self.z.get(qubit, PauliString())
        for qubit in pauli.x.nonzero()[0].tolist():
            if qubit not in self.x:
                return None
            result @= self.x[qubit]
        return result
