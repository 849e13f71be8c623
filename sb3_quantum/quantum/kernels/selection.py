"""Choose the kernels that run a program on a device."""

import warnings
from importlib.util import find_spec
from typing import Protocol

import numpy as np
import torch as th

from sb3_quantum.quantum.compile.programs import AnyProgram, Program
from sb3_quantum.quantum.kernels.cpu import CpuKernels
from sb3_quantum.quantum.kernels.torch_statevector import TorchKernels

MAX_QUBITS_IN_TRITON = 12  # two complex states of this size fill the registers of 16 warps
# Below this, a CPU finishes a batch of 64 about as soon as a GPU has launched its torch operations, or sooner.
MIN_QUBITS_IN_TORCH = 16


class Kernels(Protocol):
    """A program's outputs and first derivatives, for columns ``(B, n_columns)`` and flat weights.

    Autograd does not see them: it must be off, or the tensors detached.
    """

    name: str

    def values(self, columns: th.Tensor, weights: th.Tensor) -> th.Tensor:
        """Compute the outputs ``(B, n_outputs)``."""

    def gradients(self, columns: th.Tensor, weights: th.Tensor, upstream: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Compute the gradients of ``sum(upstream * outputs)`` for the columns and for the weights."""


class KernelChoice:
    """The kernels of one program, chosen once for each device and precision.

    The choice rests on the circuit's width and on a check of the results, never on a timing, so that runs repeat.
    """

    def __init__(self, program: AnyProgram, n_columns: int, n_weights: int) -> None:
        self.program = program
        self.n_columns = n_columns
        self.n_weights = n_weights
        self.cpu = CpuKernels(program)
        self._chosen: dict[tuple[th.device, th.dtype], Kernels] = {}

    def __reduce__(self) -> tuple[type, tuple[AnyProgram, int, int]]:
        """A copy may run on another machine, so it chooses anew."""
        return KernelChoice, (self.program, self.n_columns, self.n_weights)

    def on(self, device: th.device, dtype: th.dtype) -> Kernels:
        """Return the kernels for tensors of this device and dtype. On a GPU, the first call checks them against the CPU's.

        :raises RuntimeError: if the choice is still open while a CUDA graph is being captured.
        """
        if device.type == "cpu":
            return self.cpu
        if (device, dtype) not in self._chosen:
            self._chosen[device, dtype] = self._choose(device, dtype)
        return self._chosen[device, dtype]

    def _choose(self, device: th.device, dtype: th.dtype) -> Kernels:
        if _is_capturing(device):
            raise RuntimeError("A circuit cannot be checked while a CUDA graph is captured. Call simulator_on(device) before.")
        try:
            kernels = _candidate(self.program, device, dtype)
            if kernels is not None:
                self._require_agreement(kernels, device, dtype)
                return kernels
        except Exception as error:  # Triton's compiler and the drivers raise their own kinds
            warnings.warn(
                f"The circuit's kernels for {device} failed their check, so it runs on the CPU: {error}", stacklevel=2
            )
        return self.cpu

    def _require_agreement(self, kernels: Kernels, device: th.device, dtype: th.dtype) -> None:
        """Compare values and gradients with the CPU's, at fixed points. The global random generators are not touched."""
        rng = np.random.default_rng(0)
        columns = rng.uniform(-2, 2, (3, self.n_columns))
        if n_amplitudes := self.program.n_amplitudes:
            columns[:, -n_amplitudes:] /= np.sqrt(n_amplitudes)  # an initial state has a norm of about 1
        weights = rng.uniform(-2, 2, self.n_weights)
        upstream = rng.normal(size=(3, self.program.n_outputs))

        def results(chosen: Kernels, device: th.device) -> list[th.Tensor]:
            x, w, u = (th.from_numpy(array).to(dtype).to(device) for array in (columns, weights, upstream))
            return [result.cpu() for result in (chosen.values(x, w), *chosen.gradients(x, w, u))]

        for actual, expected in zip(results(kernels, device), results(self.cpu, th.device("cpu")), strict=True):
            if not expected.numel():
                continue
            tolerance = 1e-6 + 1e-3 * float(expected.abs().max())
            if not th.allclose(actual, expected, rtol=0, atol=tolerance):
                raise RuntimeError(f"the {kernels.name} kernels disagree with the CPU's")


def _is_capturing(device: th.device) -> bool:
    return device.type == "cuda" and th.cuda.is_initialized() and th.cuda.is_current_stream_capturing()


def _candidate(program: AnyProgram, device: th.device, dtype: th.dtype) -> Kernels | None:
    """Return the kernels that should be faster on ``device`` than the CPU's, if there are any."""
    if not isinstance(program, Program):  # noise is simulated only on the CPU
        return None
    if device.type == "cuda" and dtype == th.float32 and program.n_qubits <= MAX_QUBITS_IN_TRITON and find_spec("triton"):
        from sb3_quantum.quantum.kernels.triton_statevector import TritonKernels  # optional, and slow to import

        return TritonKernels(program)
    return TorchKernels(program) if program.n_qubits >= MIN_QUBITS_IN_TORCH else None
