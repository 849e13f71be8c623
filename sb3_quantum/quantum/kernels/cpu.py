"""Call the Numba kernels on tensors."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch as th

from sb3_quantum import checks
from sb3_quantum.quantum.compile.programs import STEP_CHANNEL, AnyProgram, Program
from sb3_quantum.quantum.kernels import density, statevector
from sb3_quantum.quantum.kernels.lanes import LANE_BITS
from sb3_quantum.simd import LANES, n_tiles, over_tiles

MAX_ROW_QUBITS = 10  # two states of this many rows, 256 kB in float32, stay in a core's own cache


class _Plan(NamedTuple):
    """How one pass covers a batch."""

    run: Callable[..., None]  # takes the kernel's arrays
    n_tiles: int


class CpuKernels:
    """A program's values and gradients. Tensors on another device travel to the CPU and back."""

    name = "numba"

    def __init__(self, program: AnyProgram) -> None:
        self._program = program
        self._n_outputs = program.n_outputs
        self._available = checks.available_memory()
        self._plan = lru_cache(self._make_plan)

    def values(self, columns: th.Tensor, weights: th.Tensor) -> th.Tensor:
        """Compute the outputs ``(B, n_outputs)``."""
        x = _array(columns)
        out = np.zeros((len(x), self._n_outputs), x.dtype)
        plan = self._plan(len(x), x.itemsize, False)
        plan.run(x, _array(weights), out)
        return _tensor(out, columns)

    def gradients(self, columns: th.Tensor, weights: th.Tensor, upstream: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Compute the gradients of ``sum(upstream * outputs)`` for the columns and for the weights."""
        x = _array(columns)
        w = _array(weights)
        plan = self._plan(len(x), x.itemsize, True)
        grad_x = np.zeros(x.shape, x.dtype)
        grad_w = np.zeros((plan.n_tiles, len(w)), x.dtype)  # by tile, so that threads do not change the sum
        plan.run(x, w, _array(upstream), grad_x, grad_w)
        return _tensor(grad_x, columns), _tensor(np.add.reduce(grad_w), columns)

    def _make_plan(self, batch: int, itemsize: int, backward: bool) -> _Plan:
        """Choose the kernel, the state's layout and the most threads for one kind of pass.

        :raises TooLargeError: if one thread's states do not fit in memory.
        """
        program = self._program
        if isinstance(program, Program):
            # Amplitudes take the lanes that a small batch would leave empty, and those that keep a wide state in the cache.
            spare_lane_bits = LANE_BITS - (batch - 1).bit_length()
            wanted = max(0, spare_lane_bits, program.n_qubits - MAX_ROW_QUBITS)
            lane_qubits = min(wanted, LANE_BITS, program.n_qubits)
            n_rows = 2 << (program.n_qubits - lane_qubits)  # real and imaginary parts
            n_passes = len(program.blocks) + len(program.terms)
            n_states = 2 if backward else 1
        else:
            lane_qubits = 0
            n_rows = 4**program.n_qubits
            n_passes = len(program.steps)
            n_runs = int(np.sum(program.steps[:, STEP_CHANNEL] >= 0))
            n_states = 2 + n_runs if backward else 2
        bytes_per_thread = n_states * n_rows * LANES * itemsize
        what = f"The simulation of {program.n_qubits} qubits"
        checks.require_memory(what, bytes_per_thread, "Use fewer qubits or layers, or a backend.", self._available)

        kernels = statevector if isinstance(program, Program) else density
        kernel = kernels.backward if backward else kernels.forward
        arguments = (tuple(program), lane_qubits)
        n_lanes = batch << lane_qubits
        if n_tiles(n_lanes) == 1:  # call the kernel itself, for the tiles from 0 to 1
            return _Plan(partial(kernel, 0, 1, *arguments), n_tiles=1)
        work_per_tile = (4 if backward else 1) * n_passes * n_rows // 2
        max_threads = self._available // (2 * bytes_per_thread)  # together they take at most half of the memory
        return _Plan(partial(over_tiles, kernel, n_lanes, work_per_tile, max_threads, *arguments), n_tiles(n_lanes))


def _array(tensor: th.Tensor) -> np.ndarray:
    """Return a tensor's numbers as a contiguous array. Forcing the conversion is slower, so it is done only if needed."""
    is_plain = tensor.is_cpu and not tensor.is_neg()
    return np.ascontiguousarray(tensor.numpy() if is_plain else tensor.numpy(force=True))


def _tensor(array: np.ndarray, like: th.Tensor) -> th.Tensor:
    tensor = th.from_numpy(array)
    return tensor if like.is_cpu else tensor.to(like.device)
