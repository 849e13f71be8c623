"""The tables that the kernels run, and their form as text.

In both kinds of program, the angle of rotation ``g`` is ``offset[g] + scale[g] * value[source[g]]``. The values are one
sample's columns (see ``Angles``) followed by the weights. A source of -1 makes the angle a constant.
"""

import json
from typing import Any, NamedTuple, TypeAlias

import numpy as np

TEXT_VERSION = 1  # graphs that were saved by torch.export or torch.jit hold programs as text

# The fields of a row of `Program.blocks`. A block has the rotations from FIRST_ROTATION up to, but not with, END_ROTATION.
X_MASK, Z_MASK, PHASE_MASK, FIRST_ROTATION, END_ROTATION, N_REACHED = range(6)
# The fields of a row of `Program.terms`.
TERM_X_MASK, TERM_IMAGINARY, TERM_Z_MASK, TERM_OUTPUT = range(4)
# The fields of a row of `NoisyProgram.steps`. STEP_FIRST and STEP_END count rotations in a run, and else entries.
STEP_MASK, STEP_FIRST, STEP_END, STEP_CHANNEL = range(4)


class Program(NamedTuple):
    """A circuit as *blocks*, each a run of rotations on one qubit, and its outputs as Pauli terms.

    Below, ``sign(mask)`` is ``(-1)**popcount(i & mask)`` at amplitude ``i``. CX and CZ gates do not appear: they only
    change what a later block's Pauli matrices do to the state, which is

    - ``(X psi)[i] = sign(phase_mask) * psi[i ^ x_mask]``,
    - ``(Z psi)[i] = sign(z_mask) * psi[i]``, and ``Y = -i Z X``.

    Neighbouring blocks whose ``x_mask`` is 0 form a *diagonal layer*, and each holds one rotation about Z. After a block,
    only the first ``2**n_reached`` amplitudes can differ from 0.

    A term acts as ``(P psi)[i] = coefficient * (1j if imaginary else 1) * sign(z_mask) * psi[i ^ x_mask]``. Terms are
    sorted by ``x_mask`` and ``imaginary``. A program without terms gives the probabilities of all amplitudes.
    """

    n_qubits: int
    n_outputs: int
    n_amplitudes: int  # 0, or 2**n_qubits if that many last columns are the initial state
    blocks: np.ndarray  # (n_blocks, 6): x_mask, z_mask, phase_mask, first rotation, last rotation + 1, n_reached
    terms: np.ndarray  # (n_terms, 4): x_mask, imaginary, z_mask, output
    coefficients: np.ndarray  # (n_terms,)
    axis: np.ndarray  # (n_rotations,): 0, 1, 2 for X, Y, Z
    source: np.ndarray  # (n_rotations,)
    scale: np.ndarray  # (n_rotations,)
    offset: np.ndarray  # (n_rotations,)


class NoisyProgram(NamedTuple):
    """A circuit with its noise as *steps* on a density matrix in the Pauli basis.

    A state is the 4^n real numbers Tr(P rho), with qubit ``q`` in bits ``2q`` and ``2q + 1`` of the index (I, X, Y, Z).
    A step on one qubit is a *run*: a fixed channel, and then rotations that are each followed by a fixed channel.
    A step on several qubits is one sparse matrix, whose transpose has as many entries and follows it in ``entries``.
    """

    n_qubits: int
    steps: np.ndarray  # (n_steps, 4): the bits it acts on, first rotation or entry, last + 1, first channel (-1: no run)
    channels: np.ndarray  # (n_channels, 4, 4): the runs' transfer matrices
    entries: np.ndarray  # (n_entries, 2): row and column, in place within the index, sorted by row
    factors: np.ndarray  # (n_entries,)
    components: np.ndarray  # (n_outputs,): the indices of the state's numbers that are the outputs
    axis: np.ndarray  # this and the rest are as in Program
    source: np.ndarray
    scale: np.ndarray
    offset: np.ndarray

    @property
    def n_outputs(self) -> int:
        return len(self.components)

    @property
    def n_amplitudes(self) -> int:
        return 0


AnyProgram: TypeAlias = Program | NoisyProgram
Tables: TypeAlias = tuple[Any, ...]  # a program's fields as a plain tuple, on which Numba dispatches many times faster


def to_text(program: AnyProgram) -> str:
    """Write a program as JSON, which an operator can take as a constant argument."""
    arrays = [np.asarray(field) for field in program]
    fields = [(array.dtype.name, array.shape, array.ravel().tolist()) for array in arrays]
    return json.dumps([TEXT_VERSION, type(program).__name__, fields], separators=(",", ":"))


def from_text(text: str) -> AnyProgram:
    """Read a program that :func:`to_text` has written.

    :raises ValueError: if the text has a newer format.
    """
    version, kind, fields = json.loads(text)
    if version != TEXT_VERSION:
        raise ValueError(f"This graph holds a circuit in format {version}, which is newer than this sb3-quantum. Upgrade it.")
    tables: list[Any] = [np.array(values, dtype).reshape(shape) if shape else values[0] for dtype, shape, values in fields]
    return Program(*tables) if kind == "Program" else NoisyProgram(*tables)
