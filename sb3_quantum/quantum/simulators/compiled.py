"""A program as a differentiable function of columns and weights."""

from typing import Any

import numpy as np
import torch as th

from sb3_quantum.quantum.compile.angles import AffineMap
from sb3_quantum.quantum.compile.programs import AnyProgram, to_text
from sb3_quantum.quantum.kernels.selection import KernelChoice, Kernels
from sb3_quantum.quantum.simulators import operators
from sb3_quantum.torch_internals import is_eager


class CompiledProgram:
    """Maps columns ``(B, n_columns)`` and weights, flat or ``(B, n_weights)``, to the outputs ``(B, n_outputs)``.

    An ordinary forward and backward pass call the kernels directly, which saves more than they cost on a small circuit.
    Tracing, ``torch.func``, higher derivatives and weights by sample go through the ``operators``, on the same kernels.

    :param program: the tables that the kernels run.
    :param n_angle_columns: the number of columns that angles are read from. Those of an initial state follow them.
    :param n_weights: the number of the circuit's weights.
    """

    def __init__(self, program: AnyProgram, n_angle_columns: int, n_weights: int) -> None:
        n_amplitudes = program.n_amplitudes
        self.kernels = KernelChoice(program, n_angle_columns + n_amplitudes, n_weights)
        self._flat_shape = (n_weights,)

        # The operators take the angle of each gate that varies, and then any initial state.
        varies = program.source >= 0
        self.gate_angles = AffineMap(
            np.append(program.source[varies], n_angle_columns + np.arange(n_amplitudes)),
            np.append(program.scale[varies], np.ones(n_amplitudes)),
            np.append(program.offset[varies], np.zeros(n_amplitudes)),
        )
        # So in their program, each of those gates reads a column of its own as it is, and the others keep their constants.
        own_column = np.where(varies, np.cumsum(varies) - 1, -1)
        operator_program = program._replace(source=own_column, scale=varies.astype(float), offset=program.offset * ~varies)
        self.text = to_text(operator_program)

    def __call__(self, columns: th.Tensor, weights: th.Tensor) -> th.Tensor:
        if not is_eager(columns) or weights.shape != self._flat_shape:
            # `unflatten` refuses other widths. Unlike a check in Python, it stays in a traced graph.
            columns = columns.unflatten(1, (self.kernels.n_columns,))
            weights = weights.unflatten(-1, self._flat_shape)
            return operators.circuit(self.gate_angles(columns, weights), self.text)
        kernels = self.kernels.cpu if columns.is_cpu else self.kernels.on(columns.device, columns.dtype)
        if th.is_grad_enabled() and (columns.requires_grad or weights.requires_grad):
            return _Direct.apply(columns, weights, self, kernels)
        return kernels.values(columns, weights)


class _Direct(th.autograd.Function):
    """Calls the kernels without torch's dispatcher."""

    @staticmethod
    def forward(ctx: Any, columns: th.Tensor, weights: th.Tensor, program: CompiledProgram, kernels: Kernels) -> th.Tensor:
        ctx.program = program
        ctx.kernels = kernels
        ctx.save_for_backward(columns, weights)
        return kernels.values(columns, weights)

    @staticmethod
    def backward(ctx: Any, upstream: th.Tensor) -> tuple[th.Tensor | None, ...]:
        columns, weights = ctx.saved_tensors
        if is_eager(upstream) and not th.is_grad_enabled():
            return *ctx.kernels.gradients(columns, weights, upstream), None, None
        # This gradient will itself be differentiated or transformed.
        gate_angles = ctx.program.gate_angles
        angle_gradients = operators.circuit_backward(gate_angles(columns, weights), upstream, ctx.program.text)
        return *gate_angles.gradients(columns, weights, angle_gradients), None, None
