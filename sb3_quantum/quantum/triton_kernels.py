"""The statevector simulator as two Triton kernels: one launch forward, one backward.

Method: that of ``cpu_kernels``, on the same Program. Each Triton program holds one sample's state in registers and
reaches an amplitude's partner with ``tl.gather``. Gradients are written by sample, with no atomics, so they are
reproducible. Cost: (blocks + terms) * 2^n per sample. Memory: nothing but the inputs and the gradients.

These kernels are checked in Triton's interpreter and compiled for an H100 by the tests. They have not run on a GPU.
"""

from typing import Any

import numpy as np
import torch as th
import triton
import triton.language as tl
from torch.autograd.function import once_differentiable

from sb3_quantum.quantum.angles import DeviceCopies
from sb3_quantum.quantum.lowering import Program

MOST_QUBITS = 12  # two complex states of this size fill the registers of 16 warps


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
        half, axis = _half_angle(gate, gates, affine, row, weights, n_columns), tl.load(gates + 2 * gate)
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
    """Apply ``w - i (x X + y Y + z Z)``. ``side`` is 1 where the qubit is 0, else -1."""
    return (
        w * re + side * (z * im - y * other_re) + x * other_im,
        w * im - side * (z * re + y * other_im) - x * other_re,
    )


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
) -> Any:
    re = tl.where(index == 0, 1.0, 0.0)
    im = re * 0.0
    for block in range(n_blocks):
        bit, mask = 1 << tl.load(blocks + 4 * block), tl.load(blocks + 4 * block + 1)
        first, end = tl.load(blocks + 4 * block + 2), tl.load(blocks + 4 * block + 3)
        w, x, y, z = _quaternion(first, end, gates, affine, row, weights, n_columns)
        cz = tl.where((index & bit) != 0, _sign(index & mask), 1.0)
        re, im = re * cz, im * cz
        re, im = _multiply(
            w, x, y, z, _sign(index & bit), re, im, tl.gather(re, index ^ bit, 0), tl.gather(im, index ^ bit, 0)
        )
    return re, im


@triton.jit
def _pauli(index: tl.tensor, re: tl.tensor, im: tl.tensor, term: tl.tensor) -> Any:
    partner, sign, imaginary = index ^ tl.load(term + 1), _sign(index & tl.load(term + 2)), tl.load(term + 3) != 0
    a, b = sign * tl.gather(re, partner, 0), sign * tl.gather(im, partner, 0)
    return tl.where(imaginary, -b, a), tl.where(imaginary, a, b)


@triton.jit
def forward(
    columns: tl.tensor, weights: tl.tensor, out: tl.tensor,
    blocks: tl.tensor, gates: tl.tensor, affine: tl.tensor, terms: tl.tensor, coefficients: tl.tensor,
    n_blocks: tl.tensor, n_terms: tl.tensor, n_columns: tl.tensor, n_outputs: tl.tensor,
    SIZE: tl.constexpr, OUTPUTS: tl.constexpr,
) -> None:  # fmt: skip
    sample, index, outputs = tl.program_id(0), tl.arange(0, SIZE), tl.arange(0, OUTPUTS)
    re, im = _evolve(index, blocks, n_blocks, gates, affine, columns + sample * n_columns, weights, n_columns)
    values = tl.zeros((OUTPUTS,), tl.float32)
    for term in range(n_terms):
        a, b = _pauli(index, re, im, terms + 4 * term)
        values += tl.where(outputs == tl.load(terms + 4 * term), tl.load(coefficients + term) * tl.sum(re * a + im * b), 0.0)
    tl.store(out + sample * n_outputs + outputs, values, mask=outputs < n_outputs)


@triton.jit
def backward(
    columns: tl.tensor, weights: tl.tensor, upstream: tl.tensor, grads: tl.tensor, n_weights: tl.tensor,
    blocks: tl.tensor, gates: tl.tensor, affine: tl.tensor, terms: tl.tensor, coefficients: tl.tensor,
    n_blocks: tl.tensor, n_terms: tl.tensor, n_columns: tl.tensor, n_outputs: tl.tensor,
    SIZE: tl.constexpr, SOURCES: tl.constexpr,
) -> None:  # fmt: skip
    sample, index, sources = tl.program_id(0), tl.arange(0, SIZE), tl.arange(0, SOURCES)
    row = columns + sample * n_columns
    re, im = _evolve(index, blocks, n_blocks, gates, affine, row, weights, n_columns)
    adj_re = tl.zeros((SIZE,), tl.float32)
    adj_im = adj_re
    for term in range(n_terms):
        factor = tl.load(coefficients + term) * tl.load(upstream + sample * n_outputs + tl.load(terms + 4 * term))
        a, b = _pauli(index, re, im, terms + 4 * term)
        adj_re, adj_im = adj_re + factor * a, adj_im + factor * b
    total = tl.zeros((SOURCES,), tl.float32)
    for step in range(n_blocks):
        block = blocks + 4 * (n_blocks - 1 - step)
        bit, mask, first, end = 1 << tl.load(block), tl.load(block + 1), tl.load(block + 2), tl.load(block + 3)
        side, a, b = _sign(index & bit), tl.gather(re, index ^ bit, 0), tl.gather(im, index ^ bit, 0)
        tx = tl.sum(adj_re * b - adj_im * a)
        ty = -tl.sum(side * (adj_re * a + adj_im * b))
        tz = tl.sum(side * (adj_re * im - adj_im * re))
        for back in range(end - first):
            gate = end - 1 - back
            axis, source = tl.load(gates + 2 * gate), tl.load(gates + 2 * gate + 1)
            slope = tl.where(axis == 0, tx, tl.where(axis == 1, ty, tz))
            total += tl.where(sources == source, tl.load(affine + 2 * gate) * slope, 0.0)
            angle = 2.0 * _half_angle(gate, gates, affine, row, weights, n_columns)
            c, s = tl.cos(angle), tl.sin(angle)
            tx, ty, tz = (
                tl.where(axis == 0, tx, c * tx + s * tl.where(axis == 1, -tz, ty)),
                tl.where(axis == 1, ty, c * ty + s * tl.where(axis == 2, -tx, tz)),
                tl.where(axis == 2, tz, c * tz + s * tl.where(axis == 0, -ty, tx)),
            )
        w, x, y, z = _quaternion(first, end, gates, affine, row, weights, n_columns)
        cz = tl.where((index & bit) != 0, _sign(index & mask), 1.0)
        re, im = _multiply(w, -x, -y, -z, side, re, im, a, b)
        a, b = tl.gather(adj_re, index ^ bit, 0), tl.gather(adj_im, index ^ bit, 0)
        adj_re, adj_im = _multiply(w, -x, -y, -z, side, adj_re, adj_im, a, b)
        re, im, adj_re, adj_im = re * cz, im * cz, adj_re * cz, adj_im * cz
    tl.store(grads + sample * (n_columns + n_weights) + sources, total, mask=sources < n_columns + n_weights)


class TritonSimulator:
    """Maps float32 columns ``(B, n_columns)`` and weights to expectation values ``(B, n_outputs)``."""

    def __init__(self, program: Program) -> None:
        self.program, self._copies = program, DeviceCopies()
        gates = np.stack([program.axis, program.source], axis=1)
        affine = np.stack([program.scale, program.offset], axis=1)
        self._tables = [program.blocks.astype(np.int32), gates.astype(np.int32), affine, program.terms.astype(np.int32)]
        self._tables.append(program.coefficients)

    def __call__(self, columns: th.Tensor, weights: th.Tensor) -> th.Tensor:
        return _Fused.apply(columns.contiguous(), weights.contiguous(), self)

    def launch(self, kernel: Any, columns: th.Tensor, *arguments: Any, width: int) -> None:
        program, size = self.program, 1 << self.program.n_qubits
        tables = [self._copies(table, columns) for table in self._tables]
        counts = (len(program.blocks), len(program.terms), columns.shape[1], program.n_outputs)
        with th.cuda.device_of(columns):
            kernel[(len(columns),)](
                columns, *arguments, *tables, *counts, size, triton.next_power_of_2(width), num_warps=max(1, size // 256)
            )


class _Fused(th.autograd.Function):
    @staticmethod
    def forward(ctx: Any, columns: th.Tensor, weights: th.Tensor, simulator: TritonSimulator) -> th.Tensor:
        ctx.simulator = simulator
        ctx.save_for_backward(columns, weights)
        out = columns.new_empty(len(columns), simulator.program.n_outputs)
        simulator.launch(forward, columns, weights, out, width=out.shape[1])
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: th.Tensor) -> tuple[th.Tensor, th.Tensor, None]:
        columns, weights = ctx.saved_tensors
        grads = columns.new_empty(len(columns), columns.shape[1] + len(weights))
        ctx.simulator.launch(backward, columns, weights, upstream.contiguous(), grads, len(weights), width=grads.shape[1])
        return grads[:, : columns.shape[1]], grads[:, columns.shape[1] :].sum(0), None
