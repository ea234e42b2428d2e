"""The expression graph over arrays. Loops, names and functions are gone; data is folded into constants.

Nodes are made through `qdsl.model.build`, compare by identity, and are immutable.
"""

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass, field, fields

import numpy as np

from qdsl._utils.arrays import Array, Ints, Shape
from qdsl.errors import Span
from qdsl.model.variables import Variable

# What a node depends on, as bits of `Node.uses`.
DISCRETE, GRID, FREE = 1, 2, 4
REAL = GRID | FREE


@dataclass(eq=False, repr=False, slots=True)
class Node:
    shape: Shape
    span: Span | None
    uses: int = field(init=False)
    depth: int = field(init=False)

    def __post_init__(self) -> None:
        uses = depth = 0
        for child in self.children:
            uses, depth = uses | child.uses, max(depth, child.depth + 1)
        if isinstance(self, Read):
            uses = DISCRETE if self.variable.kind != "real" else FREE if self.variable.is_free else GRID
        self.uses, self.depth = uses, depth

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def children(self) -> tuple[Node, ...]:
        return ()


@dataclass(eq=False, repr=False, slots=True)
class Constant(Node):
    value: Array
    exact: Array | None = None
    """Python integers, where `value` holds integers that float64 has rounded."""


@dataclass(eq=False, repr=False, slots=True)
class Read(Node):
    """A complete variable. A choice among strings reads as the index in its list."""

    variable: Variable


@dataclass(eq=False, repr=False, slots=True)
class Operation(Node):
    arguments: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.arguments


@dataclass(eq=False, repr=False, slots=True)
class Apply(Operation):
    """An elementwise primitive, with NumPy's broadcasting."""

    primitive: str


@dataclass(eq=False, repr=False, slots=True)
class Reshape(Operation):
    """The argument's elements in the same order."""


@dataclass(eq=False, repr=False, slots=True)
class Take(Operation):
    """`argument.ravel()[index]`, which represents indexing, slicing and transposition."""

    index: Ints


@dataclass(eq=False, repr=False, slots=True)
class Join(Operation):
    """The concatenation of the flattened arguments."""


@dataclass(eq=False, repr=False, slots=True)
class Reduce(Operation):
    """Element k reduces `argument.ravel()[starts[k] : starts[k + 1]]`; only sum, prod, any and all may be empty."""

    reduction: str  # sum prod min max argmin argmax any all logsumexp alldiff
    starts: Ints


@dataclass(eq=False, repr=False, slots=True)
class ListLengths(Reduce):
    """The length of each list of a partition: the sum of `read < item count` along each row."""

    @property
    def read(self) -> Read:
        read = self.arguments[0].children[0]
        assert isinstance(read, Read)
        return read

    @property
    def variable(self) -> Variable:
        return self.read.variable


@dataclass(eq=False, repr=False, slots=True)
class MatMul(Operation):
    """NumPy's `@`."""


@dataclass(eq=False, repr=False, slots=True)
class Lookup(Operation):
    """`arguments[0][arguments[1:]]`, one broadcast index for each axis, with variables in them; NaN out of range."""


@dataclass(eq=False, repr=False, slots=True)
class Solve(Operation):
    """`numpy.linalg.solve` of (..., n, n) and (..., n, k); NaN where singular."""


@dataclass(eq=False, repr=False, slots=True)
class LogDet(Operation):
    """The log determinant of (..., n, n); NaN or -inf unless the determinant is positive."""

    definite: bool = False  # the matrix is symmetric, and the value is NaN unless it is positive definite


@dataclass(frozen=True, eq=False, repr=False)
class RecurrenceBody:
    """A graph over placeholder variables, in which element k of `root` reads only elements of `state` before k."""

    root: Node
    state: Read
    inputs: tuple[Read, ...]
    is_masked: bool = False
    """If True, `root` reshapes `where(mask, element, 0)`, and the elements outside the mask are padding."""

    @property
    def masking_node(self) -> Apply | None:
        """The `where` that fills the padding, if there is one."""
        node = self.root.arguments[0] if isinstance(self.root, Reshape) else self.root
        return node if self.is_masked and isinstance(node, Apply) and node.primitive == "where" else None


@dataclass(eq=False, repr=False, slots=True)
class Recurrence(Operation):
    """The vector for which `body.state` equals `body.root` when `body.inputs` are the arguments."""

    body: RecurrenceBody


@dataclass(eq=False, repr=False, slots=True)
class Cumulative(Operation):
    """Whether intervals fit a resource at all times. Begin, duration and demand are (..., n); capacity is (...)."""


def sort_topologically(roots: Iterable[Node], skip: Container[Node] = ()) -> list[Node]:
    """Return the nodes under `roots` in topological order, children first, without descending into `skip`."""
    seen: set[Node] = set()
    order: list[Node] = []
    stack = [(root, False) for root in roots]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen and node not in skip:
            seen.add(node)
            stack.append((node, True))
            stack.extend((child, False) for child in node.children)
    return order


def are_equivalent(first: Node, second: Node) -> bool:
    """Return True if `first` and `second` apply the same operations to the same variables and equal constants."""
    seen: set[tuple[Node, Node]] = set()
    pending = [(first, second)]
    while pending:
        left, right = pair = pending.pop()
        if left is right or pair in seen:
            continue
        seen.add(pair)
        if type(left) is not type(right) or len(left.children) != len(right.children):
            return False
        for name in (each.name for each in fields(left) if each.name not in ("span", "arguments")):
            a, b = getattr(left, name), getattr(right, name)
            if not (a is b or (isinstance(a, np.ndarray | np.generic | str | tuple | int) and np.array_equal(a, b))):
                return False
        pending += zip(left.children, right.children, strict=True)
    return True
