"""The context of a call to a built-in function, with helpers that bind and validate its arguments."""

from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Array, Ints, Shape
from qdsl.data import Table
from qdsl.errors import ModelError, Span
from qdsl.model.scope import Scope, require_constant, require_integer, require_scalar, require_size, require_uniform
from qdsl.model.values import Value, format_shape
from qdsl.syntax import ast


@dataclass(frozen=True)
class CallContext:
    name: str
    call: ast.Call
    scope: Scope

    @property
    def span(self) -> Span:
        return self.call.span

    def bind_numeric_arguments(self) -> list[Value]:
        return [self.scope.bind_numeric(tree) for tree in self.call.arguments]

    def bind_array_argument(self, position: int, rank: int, numeric: bool = True) -> Value:
        """Bind the argument at `position`, which must be a vector (`rank` 1) or a square matrix (`rank` 2)."""
        tree = self.call.arguments[position]
        value = self.scope.bind_numeric(tree) if numeric else self.scope.bind_array(tree)
        if len(value.shape) != rank or (rank == 2 and value.shape[0] != value.shape[1]):
            expected = "a list" if rank == 1 else "a square matrix"
            raise ModelError(f"`{self.name}` needs {expected} here, not {format_shape(value.shape)}", tree.span)
        return value

    def get_constant(self, value: Value) -> Array:
        """Return the numbers or strings of `value`, which must be constant and loop-invariant."""
        numbers = require_constant(value, self.span, f"an argument of `{self.name}`")
        return value.decode_labels(require_uniform(numbers, value.is_batched, self.span))

    def factorize(self, value: Value) -> tuple[Array, Ints]:
        """Return the sorted distinct elements of the constant `value`, and each element's index among them."""
        numbers = self.get_constant(replace(value, labels=None))
        distinct, codes = np.unique(numbers, return_inverse=True)
        levels, ranks = np.unique(value.decode_labels(distinct), return_inverse=True)
        return levels, ranks[codes].reshape(numbers.shape)

    def bind_string_argument(self, tree: ast.Expression) -> str:
        value = require_scalar(self.scope.bind_array(tree), tree.span, f"this argument of `{self.name}`")
        if value.labels is None:
            raise ModelError(f"`{self.name}` needs a quoted string here", tree.span)
        return str(self.get_constant(value))

    def bind_table_argument(self, position: int) -> Table:
        bound_value = self.scope.bind_expression(self.call.arguments[position])
        if not isinstance(bound_value, Table):
            raise ModelError(f"`{self.name}` needs a table here", self.call.arguments[position].span)
        return bound_value

    def bind_lengths(self, first_position: int) -> list[int]:
        """Return the arguments from `first_position` on as integers, given separately or as a list."""
        lengths: list[int] = []
        for tree in self.call.arguments[first_position:]:
            value = self.scope.bind_array(tree)
            lengths += (
                require_uniform(require_integer(value, self.scope, tree.span, "a size"), value.is_batched, tree.span)
                .ravel()
                .tolist()
            )
        return lengths

    def bind_shape(self) -> Shape:
        """Return the arguments as the shape of a new array."""
        shape = tuple(require_size(Value.from_array(length), self.scope, self.span) for length in self.bind_lengths(0))
        self.scope.check_array_size(shape, self.span)
        return shape
