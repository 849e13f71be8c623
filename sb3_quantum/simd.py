"""A SIMD value for Numba kernels: one number for each of ``LANES`` samples.

LLVM maps it to the machine's own registers (one in AVX-512, two in AVX2, four in NEON), so the kernels are
vectorised by construction and not at the mercy of alias analysis. Arrays of such values have shape ``(rows, LANES)``.
A *span* is such a value of ``SPAN`` neighbouring numbers, from anywhere in a row of a matrix.

Kernels use ``load``, ``store``, ``splat``, their three forms for spans, and the operators ``+``, ``-`` and ``*``. The first
six are Numba intrinsics: each is called with the types of its arguments, and returns its signature and a function that
emits its LLVM code.
"""

import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import torch as th
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from sb3_quantum.jit import kernel, target_features

LANES = 16
# Two registers on x86. It follows the features that Numba compiles for, as its cache does, so machines can share that.
SPAN = 32 if "+avx512f" in target_features() else 16
WORK_PER_THREAD = 1_500_000  # SIMD amplitude updates, about 2 ms: less does not pay beside torch's spinning threads


Arguments: TypeAlias = Sequence[ir.Value]
Intrinsic: TypeAlias = tuple[Signature, Callable[[BaseContext, ir.IRBuilder, Signature, Arguments], ir.Value | None]]


class Lanes(types.Type):
    """Numba's type for a SIMD value of ``count`` floats."""

    def __init__(self, dtype: types.Type, count: int = LANES) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    """Tells Numba to represent such a value as an LLVM vector."""

    def __init__(self, manager: DataModelManager, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _row_pointer(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, array: ir.Value, row: ir.Value
) -> ir.Value:
    """Emit the address of a row of a contiguous array ``(rows, LANES)``, as a pointer to a vector."""
    data = context.make_array(array_type)(context, builder, array).data
    first = builder.gep(data, [builder.mul(row, row.type(LANES))])
    return builder.bitcast(first, context.get_value_type(Lanes(array_type.dtype)).as_pointer())


@intrinsic
def _load(_typing: Context, array: types.Array, row: types.Integer) -> Intrinsic:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Arguments) -> ir.Value:
        pointer = _row_pointer(context, builder, array, *args)
        return builder.load(pointer, align=4, typ=context.get_value_type(signature.return_type))

    return Lanes(array.dtype)(array, types.intp), generate


@intrinsic
def _store(_typing: Context, array: types.Array, row: types.Integer, value: Lanes) -> Intrinsic:
    def generate(context: BaseContext, builder: ir.IRBuilder, _signature: Signature, args: Arguments) -> None:
        builder.store(args[2], _row_pointer(context, builder, array, *args[:2]), align=4)

    return types.void(array, types.intp, Lanes(array.dtype)), generate


def _repeat_number(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Arguments) -> ir.Value:
    """Emit a broadcast: put the second argument into lane 0, and shuffle that lane into all."""
    lanes = signature.return_type
    empty = ir.Constant(context.get_value_type(lanes), None)
    first = builder.insert_element(empty, args[1], ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), lanes.count), None))


@intrinsic
def _splat(_typing: Context, array: types.Array, value: types.Number) -> Intrinsic:
    return Lanes(array.dtype)(array, array.dtype), _repeat_number


def _span_pointer(
    context: BaseContext, builder: ir.IRBuilder, matrix_type: types.Array, matrix: ir.Value, row: ir.Value, column: ir.Value
) -> ir.Value:
    """Emit the address of ``matrix[row, column]``, as a pointer to a span."""
    fields = context.make_array(matrix_type)(context, builder, matrix)
    first = cgutils.get_item_pointer(context, builder, matrix_type, fields, [row, column])
    return builder.bitcast(first, context.get_value_type(Lanes(matrix_type.dtype, SPAN)).as_pointer())


@intrinsic
def _load_span(_typing: Context, matrix: types.Array, row: types.Integer, column: types.Integer) -> Intrinsic:
    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Arguments) -> ir.Value:
        pointer = _span_pointer(context, builder, matrix, *args)
        return builder.load(pointer, align=4, typ=context.get_value_type(signature.return_type))

    return Lanes(matrix.dtype, SPAN)(matrix, types.intp, types.intp), generate


@intrinsic
def _store_span(_typing: Context, matrix: types.Array, row: types.Integer, column: types.Integer, value: Lanes) -> Intrinsic:
    def generate(context: BaseContext, builder: ir.IRBuilder, _signature: Signature, args: Arguments) -> None:
        builder.store(args[3], _span_pointer(context, builder, matrix, *args[:3]), align=4)

    return types.void(matrix, types.intp, types.intp, Lanes(matrix.dtype, SPAN)), generate


@intrinsic
def _splat_span(_typing: Context, matrix: types.Array, value: types.Number) -> Intrinsic:
    return Lanes(matrix.dtype, SPAN)(matrix, matrix.dtype), _repeat_number


@intrinsic
def _parity(_typing: Context, bits: types.Integer) -> Intrinsic:
    def generate(_context: BaseContext, builder: ir.IRBuilder, _signature: Signature, args: Arguments) -> ir.Value:
        return builder.and_(builder.ctpop(args[0]), args[0].type(1))

    return types.intp(types.intp), generate


# The names for kernels, which call the intrinsics with values in place of types. No index is checked against its bounds.
load: Any = _load  # load(array, row) is array[row]
store: Any = _store  # store(array, row, value)
splat: Any = _splat  # splat(array, number) has the number in every lane, in the precision of array
load_span: Any = _load_span  # load_span(matrix, row, column) is matrix[row, column : column + SPAN]
store_span: Any = _store_span  # store_span(matrix, row, column, value)
splat_span: Any = _splat_span  # as splat, for a span
parity: Any = _parity  # parity(bits) is the number of set bits, modulo 2


def _define(operation: Callable[..., object], instruction: str) -> None:
    """Compile a binary operator on SIMD values to an LLVM instruction, which may be fused into a multiply-add."""

    @type_callable(operation)
    def typing(_context: Context) -> Callable[[types.Type, types.Type], Lanes | None]:
        return lambda left, right: left if isinstance(left, Lanes) and left == right else None

    @lower_builtin(operation, Lanes, Lanes)
    def lowering(_context: BaseContext, builder: ir.IRBuilder, _signature: Signature, args: Arguments) -> ir.Value:
        return getattr(builder, instruction)(*args, flags=["contract"])


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


@kernel
def aligned_matrix(rows: int, columns: int, like: np.ndarray) -> np.ndarray:
    """Allocate an uninitialised matrix ``(rows, columns)`` that starts on a cache line, in the precision of ``like``."""
    raw = np.empty(rows * columns + LANES, like.dtype)
    skip = (-np.int64(raw.ctypes.data) % 64) // raw.itemsize  # the numbers before the next multiple of 64 bytes
    return raw[skip : skip + rows * columns].reshape(rows, columns)


@kernel
def workspace(rows: int, like: np.ndarray) -> np.ndarray:
    """Allocate an uninitialised array of ``rows`` SIMD values, in the precision of ``like``."""
    return aligned_matrix(rows, LANES, like)


def n_tiles(batch: int) -> int:
    """Count the tiles that a batch fills. A tile is the ``LANES`` samples that are simulated together."""
    return (batch + LANES - 1) // LANES


def over_tiles(function: Callable[..., None], batch: int, work_per_tile: int, max_threads: int, *arguments: object) -> None:
    """Run a kernel over all tiles of a batch, on torch's number of threads if there is enough work for them.

    Tiles are independent, so results do not depend on the number of threads.

    :param function: the kernel, which is called as ``function(first_tile, end_tile, *arguments)``.
    :param batch: the number of lanes to cover.
    :param work_per_tile: an estimate, in the unit of ``WORK_PER_THREAD``.
    :param max_threads: a further limit on the threads, such as their memory sets.
    :param arguments: the kernel's other arguments.
    """
    tiles = n_tiles(batch)
    threads = min(th.get_num_threads(), max_threads, tiles, tiles * work_per_tile // WORK_PER_THREAD)
    if threads <= 1:
        function(0, tiles, *arguments)
        return
    with ThreadPoolExecutor(threads) as pool:
        bounds = [tiles * thread // threads for thread in range(threads + 1)]
        jobs = [pool.submit(function, first, end, *arguments) for first, end in pairwise(bounds)]
        for job in jobs:
            job.result()
