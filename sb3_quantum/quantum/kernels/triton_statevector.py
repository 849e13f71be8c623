"""The statevector simulator as two Triton kernels: one launch forward, one backward.

Method: that of the CPU's kernels, on the same Program. Each Triton program holds one sample's state in registers and
reaches an amplitude's partner with ``tl.gather``. Gradients are written by sample, with no atomics, so they are
reproducible. Cost: (blocks + terms) * 2^n per sample. Memory: nothing but the inputs and the gradients.

The tables ``blocks`` and ``terms`` have the columns that ``compile/programs.py`` names. A row of ``gates`` is a rotation's
axis and source, and a row of ``affine`` is its scale and offset. A run of rotations is multiplied out as a quaternion.
Without a GPU, the tests run these kernels in Triton's interpreter and compile them for an H100.
"""

from typing import Any

import numpy as np
import torch as th
import triton
import triton.language as tl

from sb3_quantum.quantum.compile.programs import Program
from sb3_quantum.quantum.constants import Constant


@triton.jit
def _sign(bits: tl.tensor) -> Any:
    """-1 where the lowest 16 bits hold an odd number of ones, else 1."""
    bits = bits ^ (bits >> 8)
    bits = bits ^ (bits >> 4)
    bits = bits ^ (bits >> 2)
    return 1.0 - 2.0 * ((bits ^ (bits >> 1)) & 1).to(tl.float32)


@triton.jit
def _half_angle(
    gate: tl.tensor, gates: tl.tensor, affine: tl.tensor, row: tl.tensor, weights: tl.tensor, n_columns: tl.tensor
) -> Any:
    source = tl.load(gates + 2 * gate + 1)
    value = tl.load(row + source, mask=(source >= 0) & (source < n_columns), other=0.0)
    value += tl.load(weights + source - n_columns, mask=source >= n_columns, other=0.0)
    return 0.5 * (tl.load(affine + 2 * gate) * value + tl.load(affine + 2 * gate + 1))


@triton.jit
def _quaternion(
    first: tl.tensor,
    end: tl.tensor,
    gates: tl.tensor,
    affine: tl.tensor,
    row: tl.tensor,
    weights: tl.tensor,
    n_columns: tl.tensor,
) -> Any:
    w = tl.full((), 1.0, tl.float32)
    x = tl.full((), 0.0, tl.float32)
    y = x
    z = x
    for gate in range(first, end):
        half = _half_angle(gate, gates, affine, row, weights, n_columns)
        axis = tl.load(gates + 2 * gate)
        c, s = tl.cos(half), tl.sin(half)
        i, j, k = tl.where(axis == 0, s, 0.0), tl.where(axis == 1, s, 0.0), tl.where(axis == 2, s, 0.0)
        w, x, y, z = (
            c * w - i * x - j * y - k * z,
            c * x + i * w + j * z - k * y,
            c * y - i * z + j * w + k * x,
            c * z + i * y - j * x + k * w,
        )
    return w, x, y, z


@triton.jit
def _multiply(
    w: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    z: tl.tensor,
    side: tl.tensor,
    re: tl.tensor,
    im: tl.tensor,
    other_re: tl.tensor,
    other_im: tl.tensor,
) -> Any:
    """Apply ``w - i (x X + y Y + z Z)``. ``side`` is the diagonal of Z, and ``other`` is X times the state."""
    return (
        w * re + side * (z * im - y * other_re) + x * other_im,
        w * im - side * (z * re + y * other_im) - x * other_re,
    )


@triton.jit
def _flip(index: tl.tensor, re: tl.tensor, im: tl.tensor, x_mask: tl.tensor, z_mask: tl.tensor) -> Any:
    """Apply X on the bits of ``x_mask``, and then Z on those of ``z_mask``."""
    sign = _sign(index & z_mask)
    return sign * tl.gather(re, index ^ x_mask, 0), sign * tl.gather(im, index ^ x_mask, 0)


@triton.jit
def _evolve(
    index: tl.tensor,
    blocks: tl.tensor,
    n_blocks: tl.tensor,
    gates: tl.tensor,
    affine: tl.tensor,
    row: tl.tensor,
    weights: tl.tensor,
    n_columns: tl.tensor,
    AMPLITUDES: tl.constexpr,
) -> Any:
    if AMPLITUDES:  # noqa: SIM108 (Triton drops the other branch of a statement at compile time)
        re = tl.load(row + n_columns - AMPLITUDES + index)
    else:
        re = tl.where(index == 0, 1.0, 0.0)
    im = re * 0.0
    for step in range(n_blocks):
        block = blocks + 6 * step
        w, x, y, z = _quaternion(tl.load(block + 3), tl.load(block + 4), gates, affine, row, weights, n_columns)
        other_re, other_im = _flip(index, re, im, tl.load(block), tl.load(block + 2))
        re, im = _multiply(w, x, y, z, _sign(index & tl.load(block + 1)), re, im, other_re, other_im)
    return re, im


@triton.jit
def _pauli(index: tl.tensor, re: tl.tensor, im: tl.tensor, term: tl.tensor) -> Any:
    """A term times the state, but for its coefficient."""
    a, b = _flip(index, re, im, tl.load(term), tl.load(term + 2))
    imaginary = tl.load(term + 1) != 0
    return tl.where(imaginary, -b, a), tl.where(imaginary, a, b)


@triton.jit
def forward(
    columns: tl.tensor, weights: tl.tensor, out: tl.tensor,
    blocks: tl.tensor, gates: tl.tensor, affine: tl.tensor, terms: tl.tensor, coefficients: tl.tensor,
    n_blocks: tl.tensor, n_terms: tl.tensor, n_columns: tl.tensor, n_outputs: tl.tensor,
    SIZE: tl.constexpr, AMPLITUDES: tl.constexpr, PROBABILITIES: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """Write one sample's outputs. ``WIDTH`` is their number, rounded up to a power of two."""
    sample = tl.program_id(0).to(tl.int64)
    index = tl.arange(0, SIZE)
    re, im = _evolve(index, blocks, n_blocks, gates, affine, columns + sample * n_columns, weights, n_columns, AMPLITUDES)
    if PROBABILITIES:
        tl.store(out + sample * n_outputs + index, re * re + im * im)
    else:
        outputs = tl.arange(0, WIDTH)
        values = tl.zeros((WIDTH,), tl.float32)
        for term in range(n_terms):
            a, b = _pauli(index, re, im, terms + 4 * term)
            value = tl.load(coefficients + term) * tl.sum(re * a + im * b)
            values += tl.where(outputs == tl.load(terms + 4 * term + 3), value, 0.0)
        tl.store(out + sample * n_outputs + outputs, values, mask=outputs < n_outputs)


@triton.jit
def backward(
    columns: tl.tensor, weights: tl.tensor, upstream: tl.tensor, grads: tl.tensor, n_weights: tl.tensor,
    blocks: tl.tensor, gates: tl.tensor, affine: tl.tensor, terms: tl.tensor, coefficients: tl.tensor,
    n_blocks: tl.tensor, n_terms: tl.tensor, n_columns: tl.tensor, n_outputs: tl.tensor,
    SIZE: tl.constexpr, AMPLITUDES: tl.constexpr, PROBABILITIES: tl.constexpr, WIDTH: tl.constexpr,
) -> None:  # fmt: skip
    """Write one sample's gradients by its columns and the weights. ``WIDTH`` is their number, rounded up likewise."""
    sample = tl.program_id(0).to(tl.int64)
    index = tl.arange(0, SIZE)
    row = columns + sample * n_columns
    re, im = _evolve(index, blocks, n_blocks, gates, affine, row, weights, n_columns, AMPLITUDES)

    # The adjoint state: the observables, weighted by the upstream gradient, times the state.
    if PROBABILITIES:
        factors = tl.load(upstream + sample * n_outputs + index)
        adj_re, adj_im = factors * re, factors * im
    else:
        adj_re = tl.zeros((SIZE,), tl.float32)
        adj_im = adj_re
        for term in range(n_terms):
            factor = tl.load(coefficients + term) * tl.load(upstream + sample * n_outputs + tl.load(terms + 4 * term + 3))
            a, b = _pauli(index, re, im, terms + 4 * term)
            adj_re, adj_im = adj_re + factor * a, adj_im + factor * b

    sources = tl.arange(0, WIDTH)
    total = tl.zeros((WIDTH,), tl.float32)
    for step in range(n_blocks):
        block = blocks + 6 * (n_blocks - 1 - step)
        x_mask = tl.load(block)
        phase_mask = tl.load(block + 2)
        first = tl.load(block + 3)
        end = tl.load(block + 4)
        side = _sign(index & tl.load(block + 1))
        a, b = _flip(index, re, im, x_mask, phase_mask)
        # The gradients of imagined rotations after the block, carried back through its run as a vector.
        tx = tl.sum(adj_re * b - adj_im * a)
        ty = -tl.sum(side * (adj_re * a + adj_im * b))
        tz = tl.sum(side * (adj_re * im - adj_im * re))
        for back in range(end - first):
            gate = end - 1 - back
            axis = tl.load(gates + 2 * gate)
            source = tl.load(gates + 2 * gate + 1)
            gradient = tl.where(axis == 0, tx, tl.where(axis == 1, ty, tz))
            total += tl.where(sources == source, tl.load(affine + 2 * gate) * gradient, 0.0)
            angle = 2.0 * _half_angle(gate, gates, affine, row, weights, n_columns)
            c, s = tl.cos(angle), tl.sin(angle)
            tx, ty, tz = (
                tl.where(axis == 0, tx, c * tx + s * tl.where(axis == 1, -tz, ty)),
                tl.where(axis == 1, ty, c * ty + s * tl.where(axis == 2, -tx, tz)),
                tl.where(axis == 2, tz, c * tz + s * tl.where(axis == 0, -ty, tx)),
            )
        w, x, y, z = _quaternion(first, end, gates, affine, row, weights, n_columns)
        re, im = _multiply(w, -x, -y, -z, side, re, im, a, b)
        a, b = _flip(index, adj_re, adj_im, x_mask, phase_mask)
        adj_re, adj_im = _multiply(w, -x, -y, -z, side, adj_re, adj_im, a, b)

    own = grads + sample * (n_columns + n_weights)
    is_angle = (sources < n_columns - AMPLITUDES) | (sources >= n_columns)
    tl.store(own + sources, total, mask=is_angle & (sources < n_columns + n_weights))
    if AMPLITUDES:
        tl.store(own + n_columns - AMPLITUDES + index, 2.0 * adj_re)


class TritonKernels:
    """A program's values and gradients, in float32."""

    name = "triton"

    def __init__(self, program: Program) -> None:
        self._program = program
        tables = [
            program.blocks.astype(np.int32),
            np.stack([program.axis, program.source], axis=1).astype(np.int32),
            np.stack([program.scale, program.offset], axis=1),
            program.terms.astype(np.int32),
            program.coefficients,
        ]
        self._tables = [Constant(table) for table in tables]

    def values(self, columns: th.Tensor, weights: th.Tensor) -> th.Tensor:
        out = columns.new_empty(len(columns), self._program.n_outputs)
        self._launch(forward, columns, weights.contiguous(), out, width=out.shape[1])
        return out

    def gradients(self, columns: th.Tensor, weights: th.Tensor, upstream: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        n_columns = columns.shape[1]
        grads = columns.new_empty(len(columns), n_columns + len(weights))
        self._launch(backward, columns, weights.contiguous(), upstream.contiguous(), grads, len(weights), width=grads.shape[1])
        return grads[:, :n_columns], grads[:, n_columns:].sum(0)

    def _launch(self, kernel: triton.JITFunction, columns: th.Tensor, *arguments: th.Tensor | int, width: int) -> None:
        if not len(columns) or not width:
            return
        program = self._program
        size = 1 << program.n_qubits
        tables = [table.like(columns) for table in self._tables]
        counts = len(program.blocks), len(program.terms), columns.shape[1], program.n_outputs
        constants = size, program.n_amplitudes, not len(program.terms), triton.next_power_of_2(width)
        with th.cuda.device_of(columns):
            kernel[(len(columns),)](
                columns.contiguous(), *arguments, *tables, *counts, *constants, num_warps=max(1, size // 256)
            )
