"""Binds the `start` of a discrete variable."""

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.errors import ModelError, UsageError
from qdsl.model.alignment import conform_to_axes
from qdsl.model.evaluator import to_numbers
from qdsl.model.partial_values import PartialConverter
from qdsl.model.scope import Scope, require_constant
from qdsl.model.values import format_shape
from qdsl.model.variables import Variable
from qdsl.syntax import ast


def bind_discrete_start(variable: Variable, tree: ast.Expression, scope: Scope) -> Array:
    """Return the start `tree` in the internal form of `variable`. A partition's may omit some values."""

    def bind_constant(expression: ast.Expression, is_aligned: bool) -> Array:
        value = scope.bind_array(expression)
        value = conform_to_axes(value, variable.axes, scope, expression.span) if is_aligned else value
        return value.decode_labels(to_numbers(require_constant(value, expression.span, "a start")))

    start: object
    if variable.kind == "partition" and isinstance(tree, ast.List):  # its lists may differ in length
        start = [bind_constant(item, is_aligned=False) for item in tree.items]
    elif variable.kind == "partition":
        start = bind_constant(tree, is_aligned=False)
    else:
        array = bind_constant(tree, is_aligned=True)
        try:
            start = np.broadcast_to(array, variable.shape)
        except ValueError:
            message = f"this has {format_shape(array.shape)}, and the variable is {format_shape(variable.shape)}"
            raise ModelError(message, tree.span) from None
    try:
        return PartialConverter("start", is_strict=True).convert_value(variable, start)
    except UsageError as error:
        raise ModelError(error.diagnostics[0].message, tree.span) from None
