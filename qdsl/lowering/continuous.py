"""Expansion of the statements over free reals, for a model that is linear or piecewise linear in them."""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Bools, Floats, Ints, compute_offsets, compute_segment_ids
from qdsl.errors import LimitError, ModelError
from qdsl.lowering.analysis import ExpressionAnalysis
from qdsl.lowering.auxiliary import to_condition
from qdsl.lowering.builder import ProblemBuilder
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.lowering.polynomial import Expander
from qdsl.lowering.strategy_selection import expand_non_polynomial_node
from qdsl.model import build
from qdsl.model.binder import extend_recursion_limit
from qdsl.model.graph import FREE, GRID, Apply, MatMul, Node, Read, Reduce, sort_topologically
from qdsl.model.program import Program
from qdsl.model.variables import Variable
from qdsl.problem import ConstraintBlock, Cost, Definition, Encoding, Polynomials, Problem
from qdsl.problem.intervals import compute_interval_bounds

_PLACEHOLDER_DOMAIN_SIZE = 3
"""For a real among the problem's variables. Any size above 2 keeps it from being treated as a bit."""
_EXTREMA = ("abs", "min", "max")


@dataclass(frozen=True, eq=False)
class RealColumns:
    """The variables of a `Problem` that are continuous, whatever their domain sizes say."""

    ids: Ints
    lower: Floats
    upper: Floats


@dataclass(frozen=True, eq=False)
class MixedProblem:
    """A whole model. Only its linear form may be solved, since `Problem` itself has no continuous variables."""

    problem: Problem
    reals: RealColumns
    real_ids: dict[str, Ints]
    """The ids of each free real's elements, in its shape."""


def list_remainder_nodes(lowered: LoweredModel) -> list[Node]:
    """Return every node of the statements that `lowered.problem` leaves out, children first."""
    roots = [term.node for term in lowered.nonlinear_terms] + [rows.node for rows in lowered.nonlinear_constraints]
    return sort_topologically(roots)


def has_real_extrema(lowered: LoweredModel) -> bool:
    return any(node.uses & FREE and _is_extremum(node) for node in list_remainder_nodes(lowered))


def find_nonlinear_node(lowered: LoweredModel) -> Node | None:
    """Return a node that keeps `lowered` from being piecewise linear in its reals, without expanding anything."""
    for node in list_remainder_nodes(lowered):
        if node.uses & GRID and not ExpressionAnalysis.is_arithmetic(node):
            return node
        if node.uses & FREE and node.children and not _is_extremum(node):
            real_count = sum(bool(child.uses & FREE) for child in node.children)
            match node:
                case Apply(primitive="where") if not node.arguments[0].uses & FREE:
                    continue
                case Apply(primitive="power") | Reduce(reduction="prod"):
                    return node
                case Apply(primitive="multiply") | MatMul() if real_count > 1:
                    return node
            if not ExpressionAnalysis.is_arithmetic(node):
                return node
    return None


def expand_reals(program: Program, lowered: LoweredModel) -> MixedProblem | None:
    """Return the whole of `lowered`, for which `find_nonlinear_node` is None; None if it cannot be expanded."""
    builder = resume_builder(program, lowered)
    expander = _RealExpander(builder)
    try:
        with extend_recursion_limit(program.limits), np.errstate(all="ignore"):
            for term in lowered.nonlinear_terms:
                builder.source = term.source
                cost = expander(term.node).scale_rows(term.weights.ravel()).sum_rows()
                builder.costs.append(Cost(cost, term.source))
            for rows in lowered.nonlinear_constraints:
                if not rows.is_hard:
                    return None
                builder.source = rows.source
                expressions, zeros = expander(rows.node), np.zeros(rows.node.size)
                lower = zeros if rows.is_equality else zeros - np.inf
                weight = np.ravel(rows.weight)
                builder.constraints.append(
                    ConstraintBlock(expressions, lower, zeros, weight, zeros != 0, True, rows.source)
                )
    except FloatingPointError, LimitError, ModelError:
        return None
    if builder.rounded_statements:
        return None
    lower, upper, is_real = expander.get_variable_bounds()
    reals = RealColumns(np.flatnonzero(is_real), lower[is_real], upper[is_real])
    return MixedProblem(builder.build_problem().problem, reals, expander.real_ids)


def _is_extremum(node: Node) -> bool:
    return (isinstance(node, Apply) and node.primitive in _EXTREMA) or (
        isinstance(node, Reduce) and node.reduction in _EXTREMA
    )


def resume_builder(program: Program, lowered: LoweredModel) -> ProblemBuilder:
    """Return a builder that holds `lowered.problem`, to add to it."""
    builder, problem = ProblemBuilder(program), lowered.problem
    derived = slice(problem.decision_count, None)
    builder.add_variables(problem.domain_sizes[derived], problem.encodings[derived], problem.parents[derived])
    builder.first_indicator = problem.first_indicator.copy()
    builder.definitions, builder.costs = list(problem.definitions), list(problem.costs)
    builder.constraints, builder.factors = list(problem.constraints), list(problem.factors)
    builder.global_terms, builder.rounded_statements = list(problem.global_terms), set(lowered.rounded_statements)
    return builder


class _RealExpander(Expander):
    def __init__(self, builder: ProblemBuilder) -> None:
        super().__init__(builder, expand_non_polynomial_node)
        self._reals: list[RealColumns] = []
        variables = [variable for variable in builder.program.variables if variable.is_free]
        ids = self._add_reals(
            np.concatenate([[], *(variable.lower.ravel() for variable in variables)]),
            np.concatenate([[], *(variable.upper.ravel() for variable in variables)]),
        )
        parts = np.split(ids, compute_offsets(np.array([variable.size for variable in variables], np.int64))[1:-1])
        self.real_ids = {v.name: part.reshape(v.shape) for v, part in zip(variables, parts, strict=False)}

    def get_variable_bounds(self) -> tuple[Floats, Floats, Bools]:
        """Return each variable's lower and upper bound, and whether it is real."""
        upper = self.builder.domain_sizes.astype(float) - 1
        lower, is_real = np.zeros(len(upper)), np.zeros(len(upper), bool)
        for reals in self._reals:
            lower[reals.ids], upper[reals.ids], is_real[reals.ids] = reals.lower, reals.upper, True
        return lower, np.asarray(upper, float), is_real

    def _add_reals(self, lower: Floats, upper: Floats) -> Ints:
        ids = self.builder.add_variables(np.full(len(lower), _PLACEHOLDER_DOMAIN_SIZE), Encoding.BINARY)
        self._reals.append(RealColumns(ids, lower, upper))
        return ids

    def _expand_variable(self, variable: Variable) -> Polynomials:
        if variable.is_free:
            return Polynomials.from_variables(self.real_ids[variable.name].ravel())
        return super()._expand_variable(variable)

    def _expand_node(self, node: Node) -> Polynomials:
        if not node.uses & FREE or isinstance(node, Read):
            return super()._expand_node(node)
        match node:
            case Apply(primitive="where", arguments=(test, then, otherwise)):
                change = build.apply("multiply", to_condition(test), build.subtract(then, otherwise))
                return self(build.apply("add", otherwise, change))
            case Apply(primitive="abs", arguments=(operand,)):
                return self(build.apply("max", operand, build.apply("negate", operand)))
            case Apply(primitive="min" | "max" as name):
                operands = Polynomials.stack([self.expand_to_shape(part, node.shape) for part in node.arguments])
                order = np.arange(len(operands)).reshape(len(node.arguments), node.size).T.ravel()
                return self._define_extrema(name, operands.take_rows(order), np.full(node.size, len(node.arguments)))
            case Reduce(reduction="min" | "max" as name):
                return self._define_extrema(name, self(node.arguments[0]), np.diff(node.starts))
        return super()._expand_node(node)

    def _define_extrema(self, name: str, operands: Polynomials, counts: Ints) -> Polynomials:
        """Return the `name` of each segment of `operands`, whose lengths are `counts`, as a new real."""
        sign = 1.0 if name == "max" else -1.0
        operands, starts = self.builder.merge_terms(operands.scale_rows(sign)), compute_offsets(counts)[:-1]
        minima, maxima = compute_interval_bounds(operands, *self.get_variable_bounds()[:2])
        ids = self._add_reals(np.maximum.reduceat(minima, starts), np.maximum.reduceat(maxima, starts))
        definition = Definition("max", ids, operands, compute_segment_ids(counts), self.builder.source)
        self.builder.definitions.append(definition)
        return Polynomials.from_variables(ids).scale_rows(sign)
