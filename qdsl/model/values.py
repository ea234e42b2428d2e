"""The values of expressions during binding. Inside a loop, one value covers all iterations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints, Shape
from qdsl.data import Axes, Axis, Table, format_dates, to_datetimes, to_day_counts
from qdsl.data.inference.number_parsing import downcast_to_integer
from qdsl.errors import ModelError, Span
from qdsl.model import build
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import Apply, Constant, Cumulative, Join, Lookup, Node, Read, Reduce, Reshape, Take
from qdsl.model.primitives import COMPARISONS, to_truth_values
from qdsl.syntax.ast import Expression

if TYPE_CHECKING:
    from qdsl.model.scope import Scope


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """An array of numbers or of strings."""

    source: Node
    is_batched: bool = False
    """If True, the first axis of `source` indexes the loop iterations and is excluded from `shape`."""
    labels: Array | None = None
    """For a string array: the distinct strings, which `source` indexes."""
    rows: Ints | None = None
    """Iteration k reads `source[rows[k]]`. This is lazy, so that an inner loop can index a row without copying it."""
    column: tuple[Table, str] | None = None
    """The table column that the strings came from, so that an error can name the non-numeric cell."""
    axes: Axes = ()
    """The labels of the axes in `shape`."""
    is_date: bool = False
    """Whether the numbers are dates, as day counts."""
    table: Table | None = None
    """The table of which this is an unmodified column."""

    @staticmethod
    def from_array(array: Array | float | str, span: Span | None = None, is_batched: bool = False) -> Value:
        array = np.asarray(array)
        if array.dtype.kind == "M":
            return Value(build.make_constant(downcast_to_integer(to_day_counts(array)), span), is_batched, is_date=True)
        if array.dtype.kind != "U":
            return Value(build.make_constant(array, span), is_batched)
        labels, codes = np.unique(array, return_inverse=True)
        return Value(build.make_constant(codes.reshape(array.shape), span), is_batched, labels)

    @property
    def shape(self) -> Shape:
        return self.source.shape[self.is_batched :]

    @property
    def node(self) -> Node:
        if self.rows is None:
            return self.source
        rows = self.rows
        return build.rearrange(lambda array: array[rows], self.source)

    def with_node(self, node: Node, is_batched: bool | None = None) -> Value:
        """Return a value for `node` with the same element type and source column, and no axis labels."""
        is_batched = self.is_batched if is_batched is None else is_batched
        return Value(node, is_batched, self.labels, None, self.column, (), self.is_date)

    def with_axes(self, axes: Sequence[Axis | None]) -> Value:
        """Return the value with the axis labels `axes`."""
        axes = tuple(axes) if axes and any(axis is not None for axis in axes) else ()
        assert not axes or len(axes) == len(self.shape)
        return replace(self, axes=axes) if axes or self.axes else self

    def as_date(self, is_date: bool = True) -> Value:
        return self if is_date == self.is_date else replace(self, is_date=is_date)

    def get_axis(self, dimension: int) -> Axis | None:
        return self.axes[dimension] if self.axes else None

    @property
    def padded_axes(self) -> Axes:
        """`axes`, with one entry for each axis even if none has labels."""
        return self.axes or (None,) * len(self.shape)

    @property
    def invariant_axes(self) -> Axes:
        """`padded_axes`, without the labels that differ between loop iterations."""
        return tuple(None if axis is None or axis.is_batched else axis for axis in self.padded_axes)

    def with_axis(self, axis: int = -1) -> Value:
        """Return the value with a unit axis inserted at the negative index `axis`."""
        node = self.node
        position = len(node.shape) + axis + 1
        value = self.with_node(build.reshape(node, (*node.shape[:position], 1, *node.shape[position:])))
        dimension = position - self.is_batched
        return value.with_axes((*self.axes[:dimension], None, *self.axes[dimension:]))

    def select_iterations(self, iterations: Ints) -> Value:
        """Return the value restricted to the indices `iterations`."""
        if not self.is_batched:
            return self
        if not self.shape:
            return self.with_node(build.take(self.node, iterations))
        axes = tuple(None if axis is None else axis.select_iterations(iterations) for axis in self.axes)
        return replace(self, rows=iterations if self.rows is None else self.rows[iterations], axes=axes)

    def decode_labels(self, codes: Array) -> Array:
        """Return the strings that `codes` index, or `codes` itself for a numeric value."""
        return codes if self.labels is None else np.asarray(self.labels[codes.astype(np.int64)])

    def decode_elements(self, numbers: Array) -> Array:
        """Return `numbers` as the user sees them: numbers, strings or `datetime64`."""
        return to_datetimes(numbers) if self.is_date else self.decode_labels(numbers)

    def decode_scalar(self, number: Array) -> Any:
        """Return the single element `number` as a Python number, a string or an ISO date."""
        return (format_dates(number) if self.is_date else self.decode_labels(number)).item()


@dataclass(frozen=True, eq=False)
class TableRow:
    """One table row per iteration, or one cell of it. Cells are read lazily, so that unused ones may be empty."""

    table: Table
    rows: Array
    column: str | None = None

    @property
    def is_batched(self) -> bool:
        return self.rows.ndim > 0

    def select_iterations(self, iterations: Ints) -> TableRow:
        return replace(self, rows=self.rows[iterations]) if self.is_batched else self

    def read_cell(self, name: str, span: Span) -> Value:
        rows, inverse = np.unique(self.rows, return_inverse=True)
        cells = read_column(self.table.select_rows(rows), name, span)
        return cells.with_node(build.take(cells.node, inverse.reshape(self.rows.shape)), self.is_batched)


@dataclass(frozen=True, eq=False)
class UserFunction:
    name: str
    parameters: tuple[str, ...]
    body: Expression
    visible_name_count: int
    """The number of names declared before it: a later declaration cannot shadow a built-in in its body."""


@dataclass(frozen=True, eq=False)
class PaddedValue:
    """An array with one axis of variable length. Along it, `items` has arbitrary values after the first `length`."""

    items: Value
    length: Value
    """Broadcasts to the axes before `axis`."""
    axis: int = -1
    """Negative, so that broadcasting preserves it."""

    @property
    def width(self) -> int:
        return self.items.shape[self.axis]

    @property
    def is_batched(self) -> bool:
        return self.items.is_batched or self.length.is_batched

    def select_iterations(self, iterations: Ints) -> PaddedValue:
        return PaddedValue(
            self.items.select_iterations(iterations), self.length.select_iterations(iterations), self.axis
        )


@dataclass(frozen=True, eq=False)
class PartialArray:
    """The array of an indexed `let` that is being defined, or whose indices leave gaps."""

    name: str
    elements: Value
    """The first axis is in the order of definition."""
    order: Ints
    """For each index of the array, its position in `elements`, or -1."""
    loop_scope: Scope | None = None
    """During the definition, the scope with one iteration per element."""
    row_starts: Ints | None = None
    """If the last index has a variable range: for each element, the position of the first of its list."""
    axes: Axes = ()
    """The labels of the axes of `order`."""

    @property
    def is_batched(self) -> bool:
        return self.loop_scope is not None


type BoundValue = Value | PaddedValue | PartialArray | Table | TableRow | UserFunction


def read_column(table: Table, name: str, span: Span) -> Value:
    axes = () if table.row_axis is None else (table.row_axis,)
    if table.holds_text(name):
        strings, codes = table.factorize_column(name)
        return Value(build.make_constant(codes, span), False, strings, None, (table, name), axes, table=table)
    numbers = build.make_constant(table.get_column(name), span)
    return Value(numbers, axes=axes, is_date=table.holds_dates(name), table=table)


def convert_to_matrix(table: Table, span: Span) -> Value | None:
    """Return the numeric columns of `table` as a labelled matrix, or None if it has other text than its key."""
    matrix = table.to_labeled_matrix()
    return matrix and Value.from_array(matrix[0], span).with_axes(matrix[1])


def is_boolean(node: Node) -> bool:
    """Return True if `node` is built from comparisons and logic, not from numbers that happen to be 0 or 1."""
    return all(map(_is_boolean_operation, _iterate_element_sources(node)))


def is_zero_one(node: Node) -> bool:
    """Return True if `node` is 0 or 1 by construction, and so is a valid condition."""
    return all(map(_has_zero_one_values, _iterate_element_sources(node)))


def evaluate_three_valued(node: Node, memo: dict[Node, Floats] | None = None) -> Floats:
    """Evaluate the condition `node` in Kleene logic: 0 or 1 where constants determine it, and 1/2 elsewhere."""
    memo = {} if memo is None else memo
    if node not in memo:
        state: Array = np.array(0.5)
        match node:
            case Constant():
                state = to_truth_values(node.value) * 1.0
            case Apply(primitive="not", arguments=(operand,)):
                state = 1 - evaluate_three_valued(operand, memo)
            case Apply(primitive="and" | "or" as name):
                state = reduce(
                    np.minimum if name == "and" else np.maximum,
                    (evaluate_three_valued(s, memo) for s in node.arguments),
                )
            case Take() | Reshape() | Join():
                parts = tuple(build.make_constant(evaluate_three_valued(part, memo)) for part in node.arguments)
                state = Evaluator({}).evaluate_node(replace(node, arguments=parts))
        memo[node] = np.broadcast_to(state, node.shape)
    return memo[node]


def _iterate_element_sources(root: Node) -> Iterator[Node]:
    """Yield the nodes whose elements `root` only selects or rearranges."""
    seen, pending = {root}, [root]
    while pending:
        match node := pending.pop():
            case Take() | Reshape() | Join() | Apply(primitive="where"):
                sources = set(node.arguments[isinstance(node, Apply) :]) - seen
                seen |= sources
                pending += sources
            case _:
                yield node


def _is_boolean_operation(node: Node) -> bool:
    match node:
        case Constant():
            return node.value.dtype == bool
        case Cumulative():
            return True
        case Apply():
            return node.primitive in COMPARISONS or node.primitive in ("and", "or", "not")
    return isinstance(node, Reduce) and node.reduction in ("any", "all", "alldiff")


def _has_zero_one_values(node: Node) -> bool:
    match node:
        case Read():
            return node.variable.kind == "binary"
        case Constant():
            return bool(((node.value == 0) | (node.value == 1)).all())
        case Lookup():
            return is_zero_one(node.arguments[0])
    return _is_boolean_operation(node)


def unify_labels(values: Sequence[Value], span: Span) -> list[Value]:
    """Return `values` with one shared sorted label list if all are strings. Mixing in numbers is an error."""
    label_lists = [value.labels for value in values if value.labels is not None]
    if not label_lists:
        return list(values)
    if len(label_lists) < len(values):
        if source_column := next((value.column for value in values if value.column), None):
            raise source_column[0].build_text_error(source_column[1])
        if any(value.is_date for value in values):
            raise ModelError("dates and strings are mixed here", span, 'write a date as `date("2024-01-31")`')
        raise ModelError(
            "numbers and strings are mixed here", span, "keep them in separate lists, or quote the numbers"
        )
    labels = np.unique(np.concatenate(label_lists))
    return [
        relabel_value(value, labels, np.searchsorted(labels, labels_of_value))
        for value, labels_of_value in zip(values, label_lists, strict=True)
    ]


def relabel_value(value: Value, labels: Array | None, new_codes: Array) -> Value:
    """Return `value` with the given `labels` and each code k replaced by `new_codes[k]`."""
    node = value.node
    if not np.array_equal(new_codes, np.arange(len(new_codes))):
        node = build.lookup(build.make_constant(new_codes), [node], node.span)
    return Value(node, value.is_batched, labels, axes=value.axes, table=value.table)


def format_shape(shape: Shape) -> str:
    return f"shape ({', '.join(map(str, shape))}{',' * (len(shape) == 1)})" if shape else "a scalar"


def format_scalar(number: object) -> str:
    return f'"{number}"' if isinstance(number, str) else f"{number:.12g}"
