"""Turn the parameter expressions of a circuit's gates into tensor operations."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch as th
from qiskit.circuit import Parameter, ParameterExpression

from sb3_quantum.quantum.compile.formulas import Formula, affine_parts, angle_formula, evaluate
from sb3_quantum.quantum.constants import Constant


class AffineMap:
    """Maps columns ``(B, n_columns)`` and weights to ``offset + scale * value[source]``, for each entry of the tables.

    :param source: for each result, an index into the columns followed by the weights. With -1, the result is its offset.
    :param scale: for each result, the factor of that value.
    :param offset: for each result, the constant that is added.
    """

    def __init__(self, source: np.ndarray, scale: np.ndarray, offset: np.ndarray) -> None:
        self._position = Constant(source + 1)  # after a leading zero, which stands for none
        self._scale = Constant(scale)
        self._offset = Constant(offset)

    def __call__(self, columns: th.Tensor, weights: th.Tensor) -> th.Tensor:
        values = th.nn.functional.pad(_side_by_side(columns, weights), (1, 0))  # (B, 1 + n_columns + n_weights)
        chosen = values.index_select(1, self._position.like(columns))  # (B, n_results)
        return self._offset.like(columns) + self._scale.like(columns) * chosen

    def gradients(self, columns: th.Tensor, weights: th.Tensor, upstream: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Map the results' gradient ``(B, n_results)`` to those of the columns ``(B, n_columns)`` and of flat weights."""
        n_columns = columns.shape[1]
        zeros = columns.new_zeros(columns.shape[0], 1 + n_columns + weights.shape[0])
        sums = zeros.index_add(1, self._position.like(columns), self._scale.like(columns) * upstream)
        return sums[:, 1 : 1 + n_columns], sums[:, 1 + n_columns :].sum(0)


class Angles:
    """Computes every rotation's angle from the inputs and weights, in the form of an :class:`AffineMap` for the kernels.

    The *columns* are the inputs, and then one for each expression that is not affine in a single parameter.
    Torch computes those, and their gradients, with one vector operation for all expressions of the same form.

    :param angles: each rotation's angle, as a number or an expression.
    :param inputs: the parameters that take the inputs, in order.
    :param weights: the parameters that take the weights, in order.
    :raises ValueError: if an angle is not finite and real, or its expression cannot be compiled.
    """

    def __init__(
        self, angles: Sequence[float | ParameterExpression], inputs: Sequence[Parameter], weights: Sequence[Parameter]
    ) -> None:
        position = {parameter.name: index for index, parameter in enumerate([*inputs, *weights])}
        self.source = np.full(len(angles), -1)
        self.scale = np.zeros(len(angles))
        self.offset = np.zeros(len(angles))
        forms: dict[Formula, dict[int, list[int]]] = {}  # for each form: its gates, and the positions of their parameters
        for gate, angle in enumerate(angles):
            formula, names = angle_formula(angle)
            if isinstance(formula, float):
                self.offset[gate] = formula
            elif affine := affine_parts(formula):
                self.scale[gate], self.offset[gate] = affine
                self.source[gate] = position[names[0]]
            else:
                forms.setdefault(formula, {})[gate] = [position[name] for name in names]
        if not np.isfinite([self.scale, self.offset]).all():
            raise ValueError("The circuit has a gate whose angle is not finite")

        # Each expression that is not affine gets a column after the inputs, which moves the weights' positions up.
        derived = [gate for gates in forms.values() for gate in gates]
        self.n_columns = len(inputs) + len(derived)
        self.source[self.source >= len(inputs)] += len(derived)
        self.source[derived] = range(len(inputs), self.n_columns)
        self.scale[derived] = 1.0
        self._forms = [(formula, np.array(list(gates.values()))) for formula, gates in forms.items()]
        self._make_tensors()

    def _make_tensors(self) -> None:
        self._affine = AffineMap(self.source, self.scale, self.offset)
        self._arguments = [(formula, Constant(positions.ravel()), positions.shape) for formula, positions in self._forms]

    def columns(self, inputs: th.Tensor, weights: th.Tensor) -> th.Tensor:
        """Map inputs ``(B, n_inputs)`` and weights to the columns ``(B, n_columns)``."""
        if not self._arguments:
            return inputs
        values = _side_by_side(inputs, weights)
        columns = [inputs]
        for formula, positions, shape in self._arguments:
            arguments = values.index_select(1, positions.like(inputs)).unflatten(1, shape)  # (B, gates, parameters)
            columns.append(cast(th.Tensor, evaluate(formula, arguments)))
        return th.cat(columns, dim=1)

    def __call__(self, inputs: th.Tensor, weights: th.Tensor) -> th.Tensor:
        """Return the angle of every rotation, ``(B, n_rotations)``."""
        return self._affine(self.columns(inputs, weights), weights)

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("source", "scale", "offset", "n_columns", "_forms")}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._make_tensors()


def _side_by_side(columns: th.Tensor, weights: th.Tensor) -> th.Tensor:
    """Join each sample's columns to the weights, which are flat or ``(B, n_weights)``."""
    return th.cat([columns, weights.expand(columns.shape[0], weights.shape[-1])], dim=1)
