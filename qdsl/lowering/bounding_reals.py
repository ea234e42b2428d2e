"""Elimination of free reals that only bound discrete expressions, as in `minimize T` with `length(k) <= T`.

At an optimum such a real equals its tightest bound. Substituting that maximum leaves a discrete model, which the
routing and scheduling solvers accept and enumeration can prove.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from qdsl._utils.arrays import Floats, Ints, compute_offsets, compute_segment_ids
from qdsl.model import build
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import (
    DISCRETE,
    FREE,
    Apply,
    Constant,
    Cumulative,
    Join,
    LogDet,
    MatMul,
    Node,
    Read,
    Reduce,
    Reshape,
    Solve,
    Take,
    sort_topologically,
)
from qdsl.model.primitives import PRIMITIVES
from qdsl.model.program import ModelStatement, Program
from qdsl.model.variables import Values, Variable

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class BoundingReals:
    program: Program
    """The equivalent program without the reals. Its statements keep their indices."""
    definitions: dict[str, Node]
    """The optimal value of each real, in terms of the discrete variables."""

    def complete_values(self, values: Values) -> Values:
        evaluator = Evaluator(values)
        with np.errstate(all="ignore"):
            return values | {
                name: evaluator.evaluate_node(node).astype(float) for name, node in self.definitions.items()
            }


class _NotBoundingError(Exception):
    """A free real is used in another way than as a bound."""


def eliminate_bounding_reals(program: Program) -> BoundingReals | None:
    """Return `program` without its free reals, if each is only a bound and the model is not one for HiGHS."""
    reals = [variable for variable in program.variables if variable.is_free]
    if not reals or any(
        statement.keyword in ("loglik", "prefer") and _reads_reals(statement) for statement in program.statements
    ):
        return None
    nodes = sort_topologically(block.node for statement in program.statements for block in statement.blocks)
    has_partition = any(variable.kind == "partition" for variable in program.variables)
    if not (has_partition or any(map(_needs_discrete_solver, nodes))):
        return None
    try:
        return _Eliminator(program, reals, nodes).eliminate_reals()
    except _NotBoundingError:
        return None


def _needs_discrete_solver(node: Node) -> bool:
    """Return True for a resource constraint, or a nonlinear smooth function of discrete variables."""
    if isinstance(node, Apply) and PRIMITIVES[node.primitive].smoothness == "smooth":
        return node.uses == DISCRETE and not (node.primitive == "divide" and not node.arguments[1].uses)
    return isinstance(node, Cumulative) or (isinstance(node, LogDet | Solve) and node.uses == DISCRETE)


def _reads_reals(statement: ModelStatement) -> bool:
    return any(block.node.uses & FREE for block in statement.blocks)


class _Eliminator:
    """The elements of all reals are numbered as columns. `sign * real` is the quantity that the objective lowers."""

    def __init__(self, program: Program, reals: list[Variable], nodes: list[Node]) -> None:
        self._program, self._reals = program, reals
        offsets = compute_offsets(np.array([real.size for real in reals]))
        self._columns = {real: start + np.arange(real.size) for real, start in zip(reals, offsets, strict=False)}
        self._column_count = int(offsets[-1])
        self._reads = [node for node in nodes if isinstance(node, Read) and node.variable.is_free]
        self._cache: dict[Node, csr_array] = {}
        costs = np.zeros(self._column_count)
        for statement in program.statements:
            for block in statement.blocks if statement.sign else ():
                costs += statement.sign * self._compute_coefficients(block.node).sum(axis=0)
        if not costs.all():
            raise _NotBoundingError
        self._signs = np.sign(costs)
        ranges = [
            np.concatenate([np.broadcast_to(getattr(real, side), real.shape).ravel() for real in reals])
            for side in ("lower", "upper")
        ]
        self._lower, self._upper = np.sort(self._signs * np.array(ranges), axis=0)
        self._bounds: list[tuple[Ints, Node]] = []
        """Columns, and a lower bound of `sign * real` for each."""

    def eliminate_reals(self) -> BoundingReals:
        statements = [each if each.sign else self._extract_bounds(each) for each in self._program.statements]
        optimum = self._build_optimum()
        definitions = {real.name: build.take(optimum, self._columns[real].reshape(real.shape)) for real in self._reals}
        roots = [block.node for statement in statements for block in statement.blocks]
        new_roots = iter(build.substitute(roots, {read: definitions[read.variable.name] for read in self._reads}))
        statements = [
            replace(each, blocks=tuple(replace(block, node=next(new_roots)) for block in each.blocks))
            for each in statements
        ]
        variables = tuple(variable for variable in self._program.variables if not variable.is_free)
        return BoundingReals(replace(self._program, variables=variables, statements=tuple(statements)), definitions)

    def _extract_bounds(self, statement: ModelStatement) -> ModelStatement:
        """Record the bounds that `statement` states, and return what remains of it."""
        blocks = []
        for block in statement.blocks:
            node = self._extract_bound(block.node) if block.node.uses & FREE else block.node
            if node is not None:
                blocks.append(replace(block, node=node))
        return replace(statement, blocks=tuple(blocks))

    def _extract_bound(self, condition: Node) -> Node | None:
        """Return what must still hold once the reals meet `condition`, or None."""
        mask, comparison = None, condition
        match condition:  # the form of a constraint over the elements of a partition's list
            case Apply(primitive="where", arguments=(test, inner, Constant(value=otherwise))) if (
                otherwise.all() and not test.uses & FREE and inner.shape == condition.shape
            ):
                mask, comparison = test, inner
        if not (isinstance(comparison, Apply) and comparison.primitive in ("<=", ">=")):
            raise _NotBoundingError
        smaller, larger = comparison.arguments[:: 1 if comparison.primitive == "<=" else -1]
        residual = build.subtract(smaller, larger)
        matrix = self._compute_coefficients(residual).copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        columns = matrix.indices.astype(np.int64)
        slopes = matrix.data * self._signs[columns]
        if (slopes > 0).all():  # it limits the reals from the other side, so their optimum suits it best
            return condition
        if (slopes > 0).any() or (np.diff(matrix.indptr) != 1).any():
            raise _NotBoundingError
        [bound] = build.substitute(
            [residual], {read: build.make_constant(np.zeros(read.shape)) for read in self._reads}
        )
        bound = _scale_node(bound, -1 / slopes.reshape(bound.shape))
        bound = bound if mask is None else build.apply("where", mask, bound, -np.inf)
        self._bounds.append((columns, bound))
        upper = self._upper[columns].reshape(bound.shape)
        if np.isfinite(upper).any() and not np.isfinite(upper).all():
            raise _NotBoundingError
        return build.apply("<=", bound, upper, span=comparison.span) if np.isfinite(upper).any() else None

    def _build_optimum(self) -> Node:
        """Return the vector of all reals, each at its tightest bound."""
        declared = np.flatnonzero(np.isfinite(self._lower))
        bounds = [*self._bounds, *[(declared, build.make_constant(self._lower[declared]))] * bool(len(declared))]
        columns = np.concatenate([np.zeros(0, np.int64), *(columns for columns, _ in bounds)])
        counts = np.bincount(columns, minlength=self._column_count)
        if not counts.all():
            raise _NotBoundingError
        grouped = build.take(build.join([bound for _, bound in bounds]), np.argsort(columns, kind="stable"))
        return _scale_node(build.reduce("max", grouped, compute_offsets(counts), counts.shape), self._signs)

    def _compute_coefficients(self, node: Node) -> csr_array:
        """Return the constant derivative of each element of `node` by each column."""
        if node not in self._cache:
            self._cache[node] = self._differentiate_node(node)
        return self._cache[node]

    def _differentiate_node(self, node: Node) -> csr_array:
        from scipy import sparse

        def combine_rows(child: Node, rows: Ints, child_rows: Ints, weights: Floats | float = 1.0) -> csr_array:
            entries = np.broadcast_to(weights, rows.shape).astype(float).ravel(), (rows.ravel(), child_rows.ravel())
            return sparse.csr_array(entries, shape=(node.size, child.size)) @ self._compute_coefficients(child)

        def broadcast_rows(child: Node, weights: Floats | float = 1.0) -> csr_array:
            return combine_rows(child, rows, np.broadcast_to(_number_elements(child), node.shape), weights)

        if not node.uses & FREE:
            return sparse.csr_array((node.size, self._column_count))
        rows = _number_elements(node)
        match node:
            case Read():
                return sparse.eye_array(self._column_count, format="csr")[self._columns[node.variable]]
            case Reshape(arguments=(child,)):
                return self._compute_coefficients(child)
            case Take(arguments=(child,)):
                return combine_rows(child, rows, node.index)
            case Join():
                return sparse.vstack(list(map(self._compute_coefficients, node.arguments)), format="csr")
            case Reduce(reduction="sum", arguments=(child,)):
                return combine_rows(child, compute_segment_ids(np.diff(node.starts)), np.arange(child.size))
            case Apply(primitive="add", arguments=(first, *others)):
                return sum(map(broadcast_rows, others), broadcast_rows(first))
            case Apply(primitive="negate", arguments=(child,)):
                return broadcast_rows(child, -1.0)
            case Apply(primitive="divide", arguments=(child, divisor)) if not divisor.uses:
                return broadcast_rows(child, 1 / build.get_constant_value(divisor))
            case Apply(primitive="multiply") | MatMul() if not all(child.uses for child in node.arguments):
                factor, child = sorted(node.arguments, key=lambda child: child.uses)
                if isinstance(node, Apply):
                    return broadcast_rows(child, build.get_constant_value(factor))
                if not node.shape:
                    return combine_rows(
                        child, np.zeros(child.size, np.int64), np.arange(child.size), build.get_constant_value(factor)
                    )
        raise _NotBoundingError


def _number_elements(node: Node) -> Ints:
    return np.arange(node.size).reshape(node.shape)


def _scale_node(node: Node, factors: Floats) -> Node:
    return node if (factors == 1).all() else build.apply("multiply", node, factors)
