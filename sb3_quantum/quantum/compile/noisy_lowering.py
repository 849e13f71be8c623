"""Lower a circuit with its noise to the tables that the density-matrix kernels run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_quantum.quantum.compile.angles import Angles
from sb3_quantum.quantum.compile.bases import NoisyBasis
from sb3_quantum.quantum.compile.programs import NoisyProgram

NEGLIGIBLE = 1e-14


class VaryingRotation(NamedTuple):
    """A rotation whose angle the kernels get from ``NoisyGates.angles``."""

    qubit: int
    axis: int


class Channel(NamedTuple):
    """A fixed gate or an error, as its Pauli transfer matrix. The first of ``qubits`` has an index's lowest two bits."""

    qubits: Sequence[int]
    matrix: np.ndarray


class NoisyGates(NamedTuple):
    """All that a noisy simulation needs, with nothing of the backend that it came from. A pickled layer holds it."""

    n_qubits: int
    gates: list[VaryingRotation | Channel]
    angles: Angles  # of the rotations, in their order
    bases: list[NoisyBasis]


def lower_noisy(noisy: NoisyGates) -> NoisyProgram:
    """Build the program of a noisy circuit. All that acts on one qubit between two multi-qubit gates becomes one step."""
    builder = _Builder()
    n_rotations = 0
    for gate in noisy.gates:
        if isinstance(gate, VaryingRotation):
            run = builder.run_on(gate.qubit)
            run.rotations.append(n_rotations)
            run.channels.append(np.eye(4))
            n_rotations += 1
        elif len(gate.qubits) == 1:
            run = builder.run_on(gate.qubits[0])
            run.channels[-1] = gate.matrix @ run.channels[-1]
        else:
            builder.add_joint(gate)
    builder.finish()

    axes = np.array([gate.axis for gate in noisy.gates if isinstance(gate, VaryingRotation)], np.int64)
    order = np.array(builder.rotations, np.int64)  # the program numbers its rotations run by run
    return NoisyProgram(
        n_qubits=noisy.n_qubits,
        steps=np.array(builder.steps, np.int64).reshape(-1, 4),
        channels=np.array(builder.channels, float).reshape(-1, 4, 4),
        entries=np.array(builder.entries, np.int64).reshape(-1, 2),
        factors=np.array(builder.factors, float),
        components=np.unique(np.concatenate([basis.components for basis in noisy.bases])),
        axis=axes[order],
        source=noisy.angles.source[order],
        scale=noisy.angles.scale[order],
        offset=noisy.angles.offset[order],
    )


class _Run(NamedTuple):
    """What acts on one qubit between two multi-qubit gates."""

    rotations: list[int]  # their positions among the circuit's rotations
    channels: list[np.ndarray]  # before the first rotation, and after each


class _Builder:
    """Collects a NoisyProgram's tables. A run stays open until a *joint* channel, one on several qubits, needs its qubit."""

    def __init__(self) -> None:
        self.steps: list[tuple[int, int, int, int]] = []
        self.channels: list[np.ndarray] = []
        self.entries: list[tuple[int, int]] = []
        self.factors: list[float] = []
        self.rotations: list[int] = []
        self._runs: dict[int, _Run] = {}
        self._joint: Channel | None = None  # the latest, which waits for the error that follows it

    def run_on(self, qubit: int) -> _Run:
        """Return the qubit's open run, or start one."""
        self._end_joint()
        return self._runs.setdefault(qubit, _Run([], [np.eye(4)]))

    def add_joint(self, channel: Channel) -> None:
        """Add a channel on several qubits. It is fused with the one just before it, if that has the same qubits."""
        if self._joint is not None and list(self._joint.qubits) == list(channel.qubits):
            self._joint = Channel(channel.qubits, channel.matrix @ self._joint.matrix)
            return
        self._end_joint()
        for qubit in channel.qubits:
            self._end_run(qubit)
        self._joint = channel

    def finish(self) -> None:
        self._end_joint()
        for qubit in list(self._runs):
            self._end_run(qubit)

    def _end_run(self, qubit: int) -> None:
        if (run := self._runs.pop(qubit, None)) is not None:
            first = len(self.rotations)
            mask = 0b11 << (2 * qubit)
            self.steps.append((mask, first, first + len(run.rotations), len(self.channels)))
            self.rotations += run.rotations
            self.channels += run.channels

    def _end_joint(self) -> None:
        if self._joint is None:
            return
        qubits, matrix = self._joint
        self._joint = None

        # Move each qubit's two bits from their place in the matrix's index to their place in the state's.
        local = np.arange(len(matrix))
        placed = np.sum([((local >> (2 * place)) & 0b11) << (2 * qubit) for place, qubit in enumerate(qubits)], axis=0)
        mask = int(placed[-1])

        # The kernels write only the rows that have an entry, in the matrix and in its transpose. So an empty row or
        # column keeps its 0 on the diagonal.
        kept = np.abs(matrix) > NEGLIGIBLE
        kept[local, local] |= ~kept.any(axis=0) | ~kept.any(axis=1)
        first = len(self.entries)
        self.steps.append((mask, first, first + int(kept.sum()), -1))
        for pattern, factors in ((kept, matrix), (kept.T, matrix.T)):
            rows, columns = np.nonzero(pattern)
            self.entries += zip(placed[rows], placed[columns], strict=True)
            self.factors += factors[rows, columns].tolist()
