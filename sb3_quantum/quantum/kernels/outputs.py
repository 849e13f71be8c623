"""From a final state to a ``Program``'s outputs, and from their gradient to the adjoint state."""

import numpy as np

from sb3_quantum.jit import kernel
from sb3_quantum.quantum.compile.programs import TERM_IMAGINARY, TERM_OUTPUT, TERM_X_MASK, TERM_Z_MASK, Program
from sb3_quantum.quantum.kernels.lanes import (
    Packed,
    Tile,
    clear,
    index_of,
    load_partners,
    load_row,
    sample_of,
    split_mask,
    store_row,
)
from sb3_quantum.quantum.kernels.walsh import CHUNK, locate_mask, walsh_transform
from sb3_quantum.simd import load, store


@kernel
def _group_end(terms: np.ndarray, first: int) -> int:
    """Find the end of the *group* that starts at term ``first``: the terms that differ from it only by their Zs."""
    x_mask = terms[first, TERM_X_MASK]
    imaginary = terms[first, TERM_IMAGINARY]
    end = first + 1
    while end < len(terms) and terms[end, TERM_X_MASK] == x_mask and terms[end, TERM_IMAGINARY] == imaginary:
        end += 1
    return end


@kernel
def _apply_flips(state: np.ndarray, row: int, x_mask: tuple[int, int], imaginary: int) -> tuple[Packed, Packed]:
    """Return one row of the state after what a group's terms share: their bit flips, and any factor of 1j."""
    re, im = load_partners(state, row, x_mask)
    return (-im, re) if imaginary else (re, im)


@kernel
def add_expectations(
    out: np.ndarray, state: np.ndarray, program: Program, tile: Tile, signs: np.ndarray, scratch: np.ndarray, sums: np.ndarray
) -> None:
    """Add a tile's expectation values to ``out``. ``sums`` is a workspace of two rows for each term."""
    terms = program.terms
    coefficients = program.coefficients
    n_rows = min(CHUNK, len(state) // 2)
    clear(sums, len(sums))
    first = np.intp(0)
    while first < len(terms):
        end = _group_end(terms, first)
        x_mask = split_mask(terms[first, TERM_X_MASK], tile.lane_qubits)
        for start in range(0, len(state) // 2, n_rows):
            # Re(conj(state) * flipped state) on one chunk. Its transform has the sum under the signs of every term.
            for row in range(n_rows):
                ar, ai = load_row(state, start + row)
                br, bi = _apply_flips(state, start + row, x_mask, terms[first, TERM_IMAGINARY])
                store(scratch, row, ar * br + ai * bi)
            walsh_transform(scratch, n_rows)
            for term in range(first, end):
                row, outer_sign = locate_mask(signs, terms[term, TERM_Z_MASK], tile.lane_qubits, start, n_rows)
                # Kahan summation: a plain sum drifts in float32 on wide circuits.
                total, compensation = load_row(sums, term)
                addend = outer_sign * load(scratch, row) - compensation
                store_row(sums, term, total + addend, ((total + addend) - total) - addend)
        first = end

    # Add up each output's terms, and the lanes of each sample.
    for term in range(len(terms)):
        output = terms[term, TERM_OUTPUT]
        coefficient = coefficients[term]
        for lane in range(tile.used):
            out[sample_of(tile, lane), output] += coefficient * sums[2 * term, lane]


@kernel
def adjoint_of_expectations(
    adjoint: np.ndarray,
    state: np.ndarray,
    upstream: np.ndarray,
    program: Program,
    tile: Tile,
    signs: np.ndarray,
    scratch: np.ndarray,
    factors: np.ndarray,
) -> None:
    """Add to ``adjoint`` the observables, weighted by ``upstream``, times the state.

    ``factors`` is a workspace of one row for each term.
    """
    terms = program.terms
    coefficients = program.coefficients
    n_rows = min(CHUNK, len(state) // 2)
    clear(factors, len(factors))
    for term in range(len(terms)):
        output = terms[term, TERM_OUTPUT]
        coefficient = coefficients[term]
        for lane in range(tile.used):
            factors[term, lane] = coefficient * upstream[sample_of(tile, lane), output]
    first = np.intp(0)
    while first < len(terms):
        end = _group_end(terms, first)
        x_mask = split_mask(terms[first, TERM_X_MASK], tile.lane_qubits)
        for start in range(0, len(state) // 2, n_rows):
            # One entry for each term. Their transform is the group's weighted sum of signs at every amplitude of the chunk.
            clear(scratch, n_rows)
            for term in range(first, end):
                row, outer_sign = locate_mask(signs, terms[term, TERM_Z_MASK], tile.lane_qubits, start, n_rows)
                store(scratch, row, load(scratch, row) + outer_sign * load(factors, term))
            walsh_transform(scratch, n_rows)
            for row in range(n_rows):
                re, im = load_row(adjoint, start + row)
                br, bi = _apply_flips(state, start + row, x_mask, terms[first, TERM_IMAGINARY])
                store_row(adjoint, start + row, re + load(scratch, row) * br, im + load(scratch, row) * bi)
        first = end


@kernel
def write_probabilities(out: np.ndarray, state: np.ndarray, tile: Tile) -> None:
    """Write the squared magnitude of each amplitude to ``out`` ``(B, 2^n)``."""
    for row in range(len(state) // 2):
        for lane in range(tile.used):
            re = state[2 * row, lane]
            im = state[2 * row + 1, lane]
            out[sample_of(tile, lane), index_of(tile, row, lane)] = re * re + im * im


@kernel
def adjoint_of_probabilities(adjoint: np.ndarray, state: np.ndarray, upstream: np.ndarray, tile: Tile) -> None:
    """Set ``adjoint`` to each amplitude times the gradient of its probability, which is in ``upstream`` ``(B, 2^n)``."""
    for row in range(len(state) // 2):
        for lane in range(tile.used):
            factor = upstream[sample_of(tile, lane), index_of(tile, row, lane)]
            adjoint[2 * row, lane] = factor * state[2 * row, lane]
            adjoint[2 * row + 1, lane] = factor * state[2 * row + 1, lane]
