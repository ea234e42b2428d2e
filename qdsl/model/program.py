"""The bound program: its variables, model statements, outputs and options."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Ints, Shape
from qdsl.data import Axes, Axis, label_index
from qdsl.errors import Diagnostic, Source, Span
from qdsl.limits import Limits
from qdsl.model.graph import Node
from qdsl.model.variables import Values, Variable
from qdsl.syntax import ast


@dataclass(frozen=True, eq=False)
class ExpressionBlock:
    """The elements of a statement that have one shape. With `loops`, the first axis indexes the loop iterations."""

    node: Node
    weight: Array | None  # broadcasts to the node's shape
    get_loop_values: Callable[[int], dict[str, object]] | None  # returns the loop variables' values at an iteration
    describe_data: Callable[[Shape, int], list[str]] | None = None  # takes the node's shape and a flat index
    axes: Axes = ()  # the labels of the axes after the iteration axis

    def locate_element(self, flat_index: int) -> tuple[dict[str, object], tuple[int | str, ...]]:
        """Return the loop variables' values at element `flat_index`, and its index or labels within that iteration."""
        index = tuple(map(int, np.unravel_index(flat_index, self.node.shape)))
        if not self.get_loop_values:
            return {}, label_index(self.axes, index)
        return self.get_loop_values(index[0]), label_index(self.axes, index[1:], index[0])

    def get_element_index(self, flat_index: int) -> tuple[object, ...]:
        """Return the loop variables' values at element `flat_index`, followed by its array index."""
        loops, index = self.locate_element(flat_index)
        return (*loops.values(), *index)


@dataclass(frozen=True, eq=False)
class ModelStatement:
    """An objective, `constraint` or `prefer` statement.

    Every element of a constraint's nodes must be non-zero. The value of an objective is the sum of its elements. The
    elements of a `prefer` are comparisons, each contributing its weight times its squared violation.
    """

    keyword: str
    label: str | None
    span: Span
    blocks: tuple[ExpressionBlock, ...]
    sign: int
    """The coefficient of the statement's value in the minimized cost; 0 for a constraint."""
    batch: tuple[ast.ModelStatement, ...] = ()
    """The source statement of each element, if several were bound as one; `label` and `span` are the first's."""
    priority: int = 0
    """Objectives of a higher priority are optimised first."""

    def get_origin(self, flat_index: int) -> tuple[str | None, Span]:
        """Return the label and span of the source statement of element `flat_index`."""
        if not self.batch:
            return self.label, self.span
        statement = self.batch[flat_index]
        return statement.label.name if statement.label else None, statement.span


@dataclass(frozen=True, eq=False)
class Output:
    name: str
    span: Span
    node: Node | None  # None for strings, dates and tables, and if the shape depends on the solution


class OutputValue(NamedTuple):
    """An output at a solution."""

    value: Array | list[Any] | dict[str, Array] | None
    """An array, lists of different lengths, the columns of a table, or None if the output failed."""
    axes: Axes = ()
    """The labels of the array's axes, or of the table's rows."""


@dataclass(frozen=True, eq=False)
class Clusters:
    """The cluster of each row of a fit's data, numbered from 0, and the rows' labels if they have any."""

    codes: Ints
    axis: Axis | None = None


@dataclass(frozen=True)
class Options:
    """The `option` statements. `None` leaves the choice to the solver."""

    taylor: int = 2
    method: str = "trust"
    iterations: int | None = None
    tolerance: float = 1e-9
    reads: int | None = None
    sweeps: int | None = None
    errors: str = "model"
    intervals: str = "wald"
    resamples: int = 1000
    clusters: Clusters | None = None


@dataclass(frozen=True, eq=False)
class Symbol:
    """A declared name, described for editors."""

    name: str
    kind: str  # param let function output, or a variable's kind
    span: Span
    describe: Callable[[], str]
    columns: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Program:
    source: Source
    variables: tuple[Variable, ...]
    statements: tuple[ModelStatement, ...]
    outputs: tuple[Output, ...]
    compute_outputs: Callable[[Values], tuple[dict[str, OutputValue], list[Diagnostic]]]
    is_maximization: bool
    """The sense of the highest priority."""
    options: Options
    limits: Limits
    symbols: tuple[Symbol, ...] = ()
    warnings: tuple[Diagnostic, ...] = ()
    files: dict[str, str] = field(default_factory=dict)
    """The path of each data file read, by the name that the program gave it."""
    has_indexed_lets: bool = False

    @cached_property
    def priorities(self) -> list[int]:
        """The distinct priorities of the objectives, highest first."""
        return sorted({statement.priority for statement in self.statements if statement.sign}, reverse=True)

    def is_maximized(self, priority: int) -> bool:
        return any(statement.sign < 0 and statement.priority == priority for statement in self.statements)
