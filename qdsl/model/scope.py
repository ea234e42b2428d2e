"""Name resolution: the program's declarations, and the loops and function calls that enclose an expression."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from qdsl._utils.arrays import Array, Ints, Shape, group_equal_rows
from qdsl._utils.text import truncate_text
from qdsl.data import Axis, Table, format_dates, label_index
from qdsl.errors import DataError, Diagnostic, ModelError, Span
from qdsl.limits import Limits
from qdsl.model import build
from qdsl.model.evaluator import to_numbers
from qdsl.model.graph import Constant, Node
from qdsl.model.values import (
    BoundValue,
    PaddedValue,
    PartialArray,
    TableRow,
    UserFunction,
    Value,
    convert_to_matrix,
    format_scalar,
    format_shape,
)
from qdsl.syntax.ast import Expression, Name

_MAX_AXES = 30
_MAX_QUOTED_LENGTH = 40


class NonConstantError(ModelError):
    """An expression depends on variables where a constant is required. Outputs catch it and are bound after solving."""


class VariableLengthError(NonConstantError):
    """An array has a variable length where a fixed shape is required."""


class TypeCheckError(ModelError):
    """An error in the type or rank of an expression, which no values of the variables avoid."""


class RaggedShapeError(ModelError):
    """An array's shape differs between loop iterations. A handler may bind each group of equal `keys` separately."""

    def __init__(self, span: Span, keys: Array) -> None:
        hint = "the items of an array must have equal shapes: reduce each one, as in `sum(...)`, or use a 0/1 matrix"
        quoted = truncate_text(" ".join(span.text.split()), _MAX_QUOTED_LENGTH)
        super().__init__(f"the shape of `{quoted}` differs between loop iterations", span, hint)
        self.keys = keys


class ShapeMismatchError(ModelError):
    """An array's shape differs between iterations of an inner loop, within one iteration of the outer loop."""


@dataclass
class Environment:
    """The state that all scopes of a statement share."""

    bind_expression: Callable[[Expression, Scope], BoundValue]
    limits: Limits
    seed: int
    base_dir: Path | None
    confined: bool
    declared: dict[str, tuple[int, BoundValue]] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    warnings: list[Diagnostic] = field(default_factory=list)
    statement: tuple[int, object] = (0, None)
    """The index and syntax tree of the current statement, which seed `random`."""
    substitute_solution: Callable[[BoundValue], BoundValue] | None = None
    """Set after solving: substitutes the solution for the variables of a declared value."""
    has_lists: bool = False
    """Whether a partition or an indexed `let` has been declared, so that operands may not be plain arrays."""
    paired_labels: dict[tuple[Node, int], Axis] = field(default_factory=dict)
    """For an axis of a variable that has no labels: the first labels that were paired with it by position."""
    call_count: int = 0
    max_array_size: float = 0
    """The element count of the largest array created for the current group of iterations."""


@dataclass(eq=False)
class Scope:
    """The names that are visible to an expression. One scope covers all iterations of its enclosing loops."""

    env: Environment
    iteration_count: int | None = None
    """The total number of iterations of the enclosing loops; None outside any loop."""
    names: dict[str, BoundValue] = field(default_factory=dict)
    parent: Scope | None = None
    parent_indices: Ints | None = None
    """The parent's iteration index for each iteration of this scope; None if they are identical."""
    loop_names: tuple[str, ...] = ()
    function: UserFunction | None = None
    """Set on the scope of a call, which does not see the caller's names."""
    loop_axis: Axis | None = None
    """Set on the scope of a loop over a labelled axis: the label of each iteration."""
    loop_bound: tuple[Ints, Node] | None = None
    """For a loop of variable length: an iteration is padding unless its position is less than its length."""
    hides_loop_bounds: bool = False
    """Set if each iteration stands for several of the parent's, whose loop bounds may differ."""

    def find_local(self, name: str) -> BoundValue | None:
        """Return the loop variable or function parameter `name`, gathered to this scope's iterations, or None."""
        if name not in self.names and self.parent and not self.function:
            inherited = self.parent.find_local(name)
            if (
                inherited is None
                or self.parent_indices is None
                or not isinstance(inherited, Value | PaddedValue | TableRow)
            ):
                return inherited
            self.names[name] = inherited.select_iterations(self.parent_indices)
        return self.names.get(name)

    def resolve_name(self, name: str) -> BoundValue | None:
        """Return the local or declared value of `name`, or None if no visible definition has that name."""
        if (bound_value := self.find_local(name)) is not None:
            return bound_value
        declaration_index, bound_value = self.env.declared.get(name, (0, None))
        function = next((scope.function for scope in self.iterate_scopes() if scope.function), None)
        if function and declaration_index >= function.visible_name_count:
            return None
        if self.env.substitute_solution and bound_value is not None:
            return self.env.substitute_solution(bound_value)
        return bound_value

    def iterate_scopes(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def select_iterations(self, iterations: Ints) -> Scope:
        """Return a child scope restricted to the indices `iterations`."""
        return Scope(self.env, len(iterations), {}, self, iterations)

    def make_child(self) -> Scope:
        return Scope(self.env, self.iteration_count, {}, self)

    def name_value(self, bound_value: BoundValue, span: Span) -> Name:
        """Return an expression at `span` that has `bound_value` in this scope."""
        name = f"#{len(self.names)}@{id(self)}"
        self.names[name] = bound_value
        return Name(span, name)

    def map_iterations_to(self, outer: Scope) -> Ints:
        """Return, for each iteration of this scope, its iteration index in the enclosing scope `outer`."""
        indices = None
        for scope in self.iterate_scopes():
            if scope is outer:
                break
            if scope.parent_indices is not None:
                indices = scope.parent_indices if indices is None else scope.parent_indices[indices]
        return np.arange(self.iteration_count or 0) if indices is None else indices

    @contextmanager
    def propagate_ragged_errors(self, outer: Scope) -> Iterator[None]:
        """Re-key a `RaggedShapeError` by the iterations of `outer`, or else raise `ShapeMismatchError`."""
        try:
            yield
        except RaggedShapeError as ragged_error:
            outer_indices = self.map_iterations_to(outer)
            keys = np.full(outer.iteration_count or 1, -1)
            for group_index, members in enumerate(group_equal_rows(ragged_error.keys)):
                if (keys[outer_indices[members]] >= 0).any():
                    diagnostic = ragged_error.diagnostics[0]
                    raise ShapeMismatchError(diagnostic.message, diagnostic.span, diagnostic.hint) from None
                keys[outer_indices[members]] = group_index
            ragged_error.keys = keys
            raise

    def get_loop_values(self, iteration: int) -> dict[str, object]:
        """Return the values of the loop variables at `iteration`, outermost first."""
        entries: list[tuple[str, object]] = []
        for scope in itertools.takewhile(lambda scope: scope.iteration_count is not None, self.iterate_scopes()):
            for name in reversed(scope.loop_names):
                item = scope.names[name]
                if isinstance(item, TableRow) and item.column:
                    entries.append((name, _try_read_cell(item.table.select_rows(item.rows[[iteration]]), item.column)))
                elif isinstance(item, TableRow):
                    row, axis = int(item.rows[iteration]), item.table.row_axis
                    entries.append((name, row if axis is None else axis.get_label(row)))
                elif isinstance(item, Value) and item.shape and scope.loop_axis and len(scope.loop_names) == 1:
                    entries.append((name, scope.loop_axis.get_label(iteration)))
                elif isinstance(item, Value) and not item.shape and isinstance(item.source, Constant):
                    element = to_numbers(item.source.value[iteration : iteration + 1])
                    entries.append((name, item.decode_scalar(element)))
            iteration = iteration if scope.parent_indices is None else int(scope.parent_indices[iteration])
        return dict(reversed(entries))

    def make_error(self, message: str, span: Span, hint: str | None = None, iteration: int | None = None) -> ModelError:
        return ModelError(
            message + (format_loop_values(self.get_loop_values(iteration)) if iteration is not None else ""), span, hint
        )

    def check_elements(self, is_valid: Array, value: Value, message: str, span: Span, hint: str | None = None) -> None:
        """Raise at the first element of the constant `value` that fails `is_valid`; it replaces `{}` in `message`."""
        if not is_valid.all():
            index = np.unravel_index(np.argmin(is_valid), is_valid.shape)
            element = value.decode_scalar(to_numbers(np.asarray(build.get_constant_value(value.node)[index])))
            iteration = int(index[0]) if value.is_batched else None
            message = message.replace("{}", element if value.is_date else format_scalar(element))
            if value.axes and len(index) == len(value.node.shape):
                message += f" (at {format_index(label_index(value.axes, index[value.is_batched :], iteration or 0))})"
            raise self.make_error(message, span, hint, iteration)

    def check_array_size(self, shape: Sequence[float], span: Span, is_batched: bool = False) -> None:
        """Raise before allocation if an array of `shape`, per iteration if `is_batched`, would exceed the limits."""
        size = math.prod(max(1, length) for length in shape) * ((self.iteration_count or 1) if is_batched else 1)
        self.env.limits.check("terms", size, "this array would have {} elements", span)
        self.env.max_array_size = max(self.env.max_array_size, size)
        if len(shape) > _MAX_AXES:
            raise ModelError(f"this array would have {len(shape)} axes, and the maximum is {_MAX_AXES}", span)

    def bind_expression(self, expression: Expression) -> BoundValue:
        return self.env.bind_expression(expression, self)

    def bind_array(self, expression: Expression) -> Value:
        value = require_array(self.bind_expression(expression), expression.span)
        if value.rows is not None:
            self.check_array_size(value.shape, expression.span, True)
        return value

    def bind_sequence(self, expression: Expression) -> Value | PaddedValue:
        """Bind an array that may have a variable length."""
        value = require_sequence(self.bind_expression(expression), expression.span)
        items = value if isinstance(value, Value) else value.items
        if items.rows is not None:
            self.check_array_size(items.shape, expression.span, True)
        return value

    def bind_numeric(self, expression: Expression) -> Value:
        return require_numeric(self.bind_array(expression), expression.span)

    def bind_by_shape[Result](self, bind: Callable[[Scope], Result]) -> Iterator[tuple[Scope, Result]]:
        """Yield `(scope, bind(scope))` for each group of iterations in which all shapes are equal."""
        try:
            result = bind(self)
        except RaggedShapeError as ragged_error:
            yield from self.bind_by_key(ragged_error.keys, bind)
        else:
            yield self, result

    def bind_by_key[Result](self, keys: Array, bind: Callable[[Scope], Result]) -> Iterator[tuple[Scope, Result]]:
        """Yield `(scope, bind(scope))` for each group of equal `keys`. The size limit applies to the groups' total."""
        env, outer_max_size, total = self.env, self.env.max_array_size, 0.0
        for members in group_equal_rows(keys):
            env.max_array_size = 0
            yield from self.select_iterations(members).bind_by_shape(bind)
            total += env.max_array_size
            env.limits.check("terms", total, "the arrays of this loop would have at least {} elements")
        env.max_array_size = max(outer_max_size, total)

    def broadcast_over_iterations(self, value: Value, shape: Shape | None = None) -> Node:
        """Return the node of `value` broadcast to `shape`, with a leading iteration axis even if loop-invariant."""
        shape = value.shape if shape is None else shape
        return build.broadcast(
            pad_rank(value, len(shape)), (1 if self.iteration_count is None else self.iteration_count, *shape)
        )

    def wrap_iterations(self, node: Node, template: Value | None = None) -> Value:
        """Invert `broadcast_over_iterations` for `node`, keeping the labels of `template`."""
        is_batched = self.iteration_count is not None
        node = node if is_batched else build.reshape(node, node.shape[1:])
        return template.with_node(node, is_batched) if template else Value(node, is_batched)


def _try_read_cell(row: Table, column: str) -> object:
    try:
        cell = row.get_column(column)
        return (format_dates(cell) if row.holds_dates(column) else cell).item()
    except DataError:  # the model does not use this cell, or binding would have failed
        return None


def format_index(index: Sequence[object]) -> str:
    return f"[{', '.join(map(format_scalar, index))}]"


def format_loop_values(loops: dict[str, object]) -> str:
    assignments = [f"{name} = {format_scalar(value)}" for name, value in loops.items() if value is not None]
    return f" (at {', '.join(assignments)})" if assignments else ""


def pad_rank(value: Value, rank: int) -> Node:
    """Return the node of `value`, with unit axes inserted so that it broadcasts against values up to `rank`."""
    node = value.node
    if not value.is_batched or len(value.shape) >= rank:
        return node
    return build.reshape(node, (node.shape[0], *[1] * (rank - len(value.shape)), *value.shape))


def require_sequence(bound_value: BoundValue, span: Span) -> Value | PaddedValue:
    return bound_value if isinstance(bound_value, PaddedValue) else require_array(bound_value, span)


def require_array(bound_value: BoundValue, span: Span) -> Value:
    """Return `bound_value` if it is an array. Only a table of numbers with row labels converts to a matrix."""
    if isinstance(bound_value, Value):
        return bound_value
    if isinstance(bound_value, Table) and bound_value.key_axis and (matrix := convert_to_matrix(bound_value, span)):
        return matrix
    if isinstance(bound_value, PaddedValue):
        hint: str | None = (
            "reduce it, as in `sum(...)`, index it, or loop over it; an `output` may apply any function to it"
        )
        raise VariableLengthError("this has a variable length, but a fixed shape is needed here", span, hint)
    if isinstance(bound_value, PartialArray):
        problem = "is still being defined" if bound_value.loop_scope else "has indices at which it is not defined"
        raise ModelError(f"`{bound_value.name}` {problem}, so it needs an index", span)
    if isinstance(bound_value, UserFunction):
        usage = f"{bound_value.name}({', '.join(bound_value.parameters)})"
        raise TypeCheckError(f"`{bound_value.name}` is a function, not a value", span, f"call it: `{usage}`")
    names = bound_value.names if isinstance(bound_value, Table) else bound_value.table.names
    hint = f"select a column, as in `{span.text}.{names[0]}`; the columns are {', '.join(names)}" if names else None
    raise TypeCheckError(
        f"this is a {'table' if isinstance(bound_value, Table) else 'row of a table'}, not an array", span, hint
    )


def require_numeric(value: Value, span: Span) -> Value:
    if value.column:
        raise value.column[0].build_text_error(value.column[1])
    if value.labels is not None:
        hint = 'compare it, as in `x == "a"`, or convert it to indices with `index(names, x)` or `codes(x)`'
        raise TypeCheckError("expected a number, but this is a string", span, hint)
    return value


def require_constant(value: Value, span: Span, role: str) -> Array:
    """Return the array of `value`, which must not depend on variables. `role` names it in the error message."""
    node = value.node
    if not isinstance(node, Constant):
        hint = "to make a term depend on a variable, multiply by a comparison, or write `a if condition else b`"
        raise NonConstantError(f"{role} must be constant, but this depends on a variable", span, hint)
    return node.value


def require_integer(value: Value, scope: Scope, span: Span, role: str) -> Ints:
    array = to_numbers(require_constant(require_numeric(value, span), span, role))
    if array.dtype.kind != "i":
        hint = "`//` is integer division, and `floor` rounds down"
        scope.check_elements(array == np.rint(array), value, f"{role} must be an integer, not {{}}", span, hint)
        scope.check_elements(np.abs(array) < 2**62, value, f"{role} is too large: {{}}", span)
    return array.astype(np.int64, copy=False)


def require_scalar(value: Value, span: Span, role: str) -> Value:
    if value.shape:
        raise ModelError(f"{role} must be a scalar, not an array of {format_shape(value.shape)}", span)
    return value


def require_uniform(array: Array, is_batched: bool, span: Span) -> Array:
    """Return the value that `array` has in every iteration, or raise `RaggedShapeError` if it varies."""
    if not is_batched:
        return array
    if not len(array):
        return np.zeros(array.shape[1:], array.dtype)
    if not np.array_equal(array, np.broadcast_to(array[0], array.shape), equal_nan=array.dtype.kind == "f"):
        raise RaggedShapeError(span, array)
    return np.asarray(array[0])


def require_size(value: Value, scope: Scope, span: Span, role: str = "a size") -> int:
    sizes = require_integer(require_scalar(value, span, role), scope, span, role)
    scope.check_elements(sizes >= 0, value, f"{role} must be non-negative, not {{}}", span)
    return int(require_uniform(sizes, value.is_batched, span))
