"""Partial derivatives of the primitives, of any order, derived by SymPy from the first derivatives in the registry.

Every primitive is opaque to SymPy, so that it cannot rewrite a stable form into one that overflows. Running this module
stores the first two orders in `partials.json`, so that most runs need not import SymPy.
"""

import itertools
import json
from functools import cache
from typing import Any

import sympy

from qdsl.autodiff.partials import ARGUMENT_NAMES, FORMULAS_PATH, Formula, Orders, format_formula_key
from qdsl.model.primitives import PRIMITIVES

_SYMBOLS = sympy.symbols(ARGUMENT_NAMES)
_OPERATORS = {sympy.Add: "add", sympy.Mul: "weighted", sympy.Pow: "power"}


@cache
def _build_function(primitive: str, shape_orders: Orders = ()) -> Any:
    """Build a SymPy function for `primitive`, or for its derivative of `shape_orders`, which has no closed form."""
    first_derivatives = PRIMITIVES[primitive].derivatives

    def fdiff(call: Any, argindex: int = 1) -> Any:
        if not first_derivatives:
            return sympy.S.Zero
        if (derivative := first_derivatives[argindex - 1]) is not None:
            return _parse_derivative(derivative).xreplace(dict(zip(_SYMBOLS, call.args, strict=False)))
        orders = list(shape_orders or [0] * len(first_derivatives))
        orders[argindex - 1] += 1
        return _build_function(primitive, tuple(orders))(*call.args)

    name = format_formula_key(primitive, shape_orders) if shape_orders else primitive
    return type(name, (sympy.Function,), {"fdiff": fdiff})


@cache
def _parse_derivative(derivative: str) -> Any:
    return sympy.parse_expr(derivative, {name: _build_function(name) for name in PRIMITIVES if name.isidentifier()})


def _to_formula(expression: Any) -> Formula:
    if expression.is_Symbol:
        return str(expression)
    if not expression.free_symbols and not expression.atoms(sympy.Function):
        return float(expression)
    return (_OPERATORS.get(expression.func, expression.func.__name__), *map(_to_formula, expression.args))


@cache
def derive_formula(primitive: str, orders: Orders) -> Formula:
    """Differentiate `primitive` `orders[i]` times with respect to each argument i."""
    first_derivatives = PRIMITIVES[primitive].derivatives
    expression = _build_function(primitive)(*_SYMBOLS[: len(first_derivatives)])
    # Shape parameters come last, so that a finite difference is never differentiated in another argument.
    for slot in sorted(range(len(first_derivatives)), key=lambda slot: first_derivatives[slot] is None):
        for _ in range(orders[slot]):
            expression = expression.diff(_SYMBOLS[slot])
    return _to_formula(expression)


def derive_low_order_formulas() -> dict[str, Formula]:
    """Derive every first and second derivative, by formula key."""
    return {
        format_formula_key(name, orders): derive_formula(name, orders)
        for name, primitive in PRIMITIVES.items()
        for orders in itertools.product(range(3), repeat=len(primitive.derivatives))
        if 1 <= sum(orders) <= 2
    }


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(formula)}" for name, formula in derive_low_order_formulas().items())
    FORMULAS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
