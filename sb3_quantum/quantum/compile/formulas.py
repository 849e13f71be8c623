"""A gate's angle as a formula of plain data, checked against Qiskit's own binding."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
import sympy
import torch as th
from qiskit.circuit import Parameter, ParameterExpression

# A number, the position of a parameter (a 1-tuple), or (function name, *formulas).
Formula: TypeAlias = float | tuple[Any, ...]

FUNCTIONS: dict[str, Callable[..., th.Tensor]] = {
    "Add": lambda *terms: reduce(operator.add, terms),
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "Pow": operator.pow,
    "Abs": th.abs,
    "conjugate": lambda value: value,
    **{name: getattr(th, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "exp", "log", "sign")},
}
N_PROBES = 6


def angle_formula(angle: float | ParameterExpression) -> tuple[Formula, list[str]]:
    """Convert an angle to a formula. This is the only safe way: Qiskit's ``sympify`` alone can give another angle.

    :param angle: a gate's angle, as a number or an expression of parameters.
    :return: the formula, and the name of the parameter at each of its positions. Cancelled parameters are left out.
    :raises ValueError: if the angle is complex, uses an unknown function, or does not convert to what Qiskit computes.
    """
    if isinstance(angle, Parameter):
        return (0,), [angle.name]
    if not isinstance(angle, ParameterExpression):
        return _real(angle), []

    # For `0 * x + w`, sympify() returns x or w at random. The text is right.
    expression = sympy.Symbol(str(angle)) if angle.is_symbol() else angle.sympify()
    expression = expression.xreplace({symbol: sympy.Symbol(symbol.name, real=True) for symbol in expression.free_symbols})
    names: list[str] = []
    formula = _affine_formula(expression, names) or _general_formula(expression, names)
    _require_agreement(angle, formula, names)
    return formula, names


def affine_parts(formula: Formula) -> tuple[float, float] | None:
    """Read a formula as ``offset + scale * parameter``.

    :param formula: a result of :func:`angle_formula`.
    :return: the scale and the offset, or ``None`` if the formula is not affine in one parameter.
    """
    match formula:
        case (0,):
            return 1.0, 0.0
        case ("Add", float(offset), ("Mul", float(scale), (0,))):
            return scale, offset
    return None


def evaluate(formula: Formula, values: th.Tensor) -> th.Tensor | float:
    """Compute a formula for the parameter values ``(..., n_parameters)``. The result is ``(...)``, or a constant."""
    if isinstance(formula, float):
        return formula
    if len(formula) == 1:
        return values[..., formula[0]]
    function, *arguments = formula
    return FUNCTIONS[function](*[evaluate(argument, values) for argument in arguments])


def _real(constant: complex | sympy.Expr) -> float:
    if complex(constant).imag:
        raise ValueError(f"A gate's angle holds the complex number {constant}")
    return complex(constant).real


def _affine_formula(expression: sympy.Expr, names: list[str]) -> Formula | None:
    """Convert an expression to the form that :func:`affine_parts` knows, and append its parameter to ``names``.

    :return: ``None`` if it is not affine in one parameter.
    """
    if len(expression.free_symbols) != 1:
        return None
    (symbol,) = expression.free_symbols
    polynomial = expression.as_poly(symbol)
    if polynomial is None or polynomial.degree() != 1:
        return None
    scale, offset = map(_real, polynomial.all_coeffs())
    names.append(symbol.name)
    return "Add", offset, ("Mul", scale, (0,))


def _general_formula(expression: sympy.Expr, names: list[str]) -> Formula:
    """Convert an expression, and append each of its parameters to ``names`` where it appears."""
    if expression.is_number:
        return _real(expression)
    if expression.is_Symbol:
        names.append(expression.name)
        return (len(names) - 1,)
    function = type(expression).__name__
    if function not in FUNCTIONS:
        raise ValueError(f"A gate's angle uses {function}; angles can use {', '.join(FUNCTIONS)}")
    return (function, *(_general_formula(argument, names) for argument in expression.args))


def _require_agreement(angle: ParameterExpression, formula: Formula, names: list[str]) -> None:
    """Compare a formula with Qiskit's binding of its angle, at fixed points. Those outside the angle's domain are skipped."""
    parameters = sorted(angle.parameters, key=str)
    probes = np.random.default_rng(0).uniform(0.1, 0.9, (N_PROBES, len(parameters)))
    probes[N_PROBES // 2 :] = 4 * probes[N_PROBES // 2 :] - 2  # half of the points reach negative values too
    for probe in probes.tolist():
        try:
            expected = complex(angle.bind_all(dict(zip(parameters, probe, strict=True))))
        except (ArithmeticError, RuntimeError):
            continue
        by_name = dict(zip(map(str, parameters), probe, strict=True))
        values = th.from_numpy(np.array([by_name[name] for name in names]))
        compiled = float(evaluate(formula, values))
        comparable = not expected.imag and math.isfinite(expected.real) and math.isfinite(compiled)
        if comparable and not math.isclose(compiled, expected.real, rel_tol=1e-6, abs_tol=1e-9):
            raise ValueError(
                f"The angle {angle} compiles to {compiled:.6g} where Qiskit computes {expected.real:.6g}. "
                "Write it in another way, and please report this."
            )
