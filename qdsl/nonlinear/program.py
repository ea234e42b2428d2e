"""A model as a function of one vector, the concatenation of its free reals."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Bools, Floats
from qdsl.autodiff import Differentiator, split_squares
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model import build
from qdsl.model.evaluator import FEASIBILITY_TOLERANCE, Evaluator
from qdsl.model.graph import FREE, Apply, Constant, Node, sort_topologically
from qdsl.model.program import Program
from qdsl.model.variables import Values, Variable
from qdsl.nonlinear import terms
from qdsl.nonlinear.branches import rewrite_branches
from qdsl.nonlinear.nonsmooth import NonsmoothTerms
from qdsl.nonlinear.pieces import find_discontinuities
from qdsl.nonlinear.ranking import UNDEFINED_RANK, Rank
from qdsl.search.budget import Budget
from qdsl.statistics.column_names import format_column_names

_SINGULARITY_OFFSET = 1e-100  # its inverse square is still finite


@dataclass(frozen=True, eq=False)
class Iterate:
    """The evaluation of a program at a point."""

    x: Floats
    values: Values
    evaluator: Evaluator
    cost: float
    """The sum of the smooth terms; infinite where the model is undefined."""
    magnitude: float
    """The sum of their absolute values."""
    rows: Floats
    """The constraint values, which must be zero or at most zero."""
    violations: Floats
    is_unbounded: bool
    """The terms sum to minus infinity, and no constraint is violated."""

    def compute_merit(self, penalty_weights: Floats) -> float:
        return self.cost + float(penalty_weights @ self.violations)


class NonlinearProgram:
    def __init__(self, program: Program, lowered: LoweredModel, budget: Budget, reals: Sequence[Variable] = ()) -> None:
        """`reals` default to the free reals that the smooth part uses. Every solver of the program polls `budget`."""
        self.discontinuities = find_discontinuities(nodes := terms.get_smooth_nodes(lowered))
        if self.discontinuities:
            lowered = terms.replace_smooth_nodes(lowered, nodes := rewrite_branches(nodes))
            self.discontinuities = find_discontinuities(nodes)
        self.lowered, self.budget = lowered, budget
        self.terms, self._blocks = terms.get_objective_terms(lowered), terms.get_hard_constraints(lowered)
        nodes, blocks = [node for node, _ in self.terms], self._blocks
        variables = terms.find_variables(terms.get_smooth_nodes(lowered))
        self.reals = Differentiator(reals or [v for v in program.variables if v.is_free and v in variables])
        self.lower = self.reals.flatten({v.name: np.broadcast_to(v.lower, v.shape) for v in self.reals.variables})
        self.upper = self.reals.flatten({v.name: np.broadcast_to(v.upper, v.shape) for v in self.reals.variables})
        self._declared_upper, self.is_fixed = self.upper, self.lower == self.upper
        self.constraints = build.join([block.node for block in blocks]) if blocks else build.make_constant(np.zeros(0))
        self.equality = self._repeat_by_row([block.is_equality for block in blocks])
        self.is_linear_row = self._repeat_by_row([self.is_affine([block.node]) for block in blocks])
        self.nonsmooth_terms = NonsmoothTerms(nodes, [self.constraints], self.reals)
        *smoothed, self.smooth_constraints = self.nonsmooth_terms.roots
        self.smooth_terms = [(node, weights) for node, (_, weights) in zip(smoothed, self.terms, strict=True)]
        self.work = terms.estimate_work([*nodes, self.constraints])
        self.is_likelihood = any(statement.keyword == "loglik" for statement in program.statements)
        self.has_decisions = any(not variable.is_free for variable in variables)
        has_nonsmooth_terms = bool(self.nonsmooth_terms.maxima)
        self.is_unconstrained_smooth = not blocks and not has_nonsmooth_terms
        squares, other_terms = split_squares([term for term in self.terms if term[0].uses & FREE])
        self.squares = [] if blocks or other_terms else squares
        """The residuals and their weights, if the model is their sum of squares."""
        self.smooth_squares = (
            split_squares(self.smooth_terms)[0] if self.squares and has_nonsmooth_terms else self.squares
        )
        self.is_linear = bool(self.squares) and self.is_affine(node for node, _ in self.squares)
        """It is a linear least-squares problem."""
        self.has_nonlinear_constraints = not self.is_linear_row.all()
        self.is_convex = self.is_linear_row.all() and self.is_affine(node for node, _ in (*squares, *other_terms))
        """It is convex by its form: a linear or a linear least-squares program."""
        observation_count = sum(
            node.size for node, _ in squares if not (isinstance(node, Apply) and node.primitive == "max")
        )
        self.is_fit = self.is_likelihood or (not other_terms and observation_count > self.reals.size)
        """Its optimum is an estimate, which is meaningful only if it is isolated."""

    def _repeat_by_row(self, flags: list[bool]) -> Bools:
        return np.repeat(flags, [block.node.size for block in self._blocks]).astype(bool)

    @cached_property
    def has_singularities(self) -> bool:
        """Whether a logarithm or a root of a free real occurs, whose derivative is infinite at zero."""
        return any(map(_is_singular, sort_topologically(terms.get_smooth_nodes(self.lowered))))

    def with_bounds(self, lower: Floats, upper: Floats) -> NonlinearProgram:
        restricted = copy.copy(self)
        restricted.lower, restricted.upper, restricted.is_fixed = lower, upper, lower == upper
        return restricted

    def offset_fixed_reals(self, iterate: Iterate) -> Values:
        """Return the values of `iterate` with each fixed real just off its value, so that derivatives are finite."""
        x = iterate.x
        offsets = np.where(x < self._declared_upper, 1, np.where(x == 0, 1, -1)) * self.is_fixed
        return self.reals.unflatten(
            x + offsets * np.maximum(np.spacing(np.abs(x)), _SINGULARITY_OFFSET), iterate.values
        )

    def is_affine(self, nodes: Iterable[Node]) -> bool:
        return all(step is None or step.is_affine for step in map(self.reals.plan.get_step, nodes))

    def create_iterate(self, values: Values) -> Iterate:
        return self._evaluate_point(self.reals.flatten(values), values)

    def move_iterate(self, iterate: Iterate, x: Floats) -> Iterate:
        """Return `iterate` with the reals at `x`, clipped to their bounds."""
        x = np.clip(x, self.lower, self.upper)
        return self._evaluate_point(x, self.reals.unflatten(x, iterate.values))

    def _evaluate_point(self, x: Floats, values: Values) -> Iterate:
        evaluator = Evaluator(values)
        cost, magnitude = terms.sum_terms(self.terms, evaluator)
        rows = evaluator.evaluate_node(self.constraints).astype(float)
        violations = terms.compute_violations(rows, self.equality)
        is_unbounded = cost == -np.inf and not violations.any()
        if not np.isfinite(cost + violations.sum() + x.sum()):
            cost, violations = np.inf, np.zeros(len(rows))
        return Iterate(x, values, evaluator, cost, magnitude, rows, violations, is_unbounded)

    def compute_residuals(self, iterate: Iterate) -> Floats:
        """Return the residuals r at `iterate` of a least-squares problem, whose cost is r'r / 2."""
        parts = [np.where(w > 0, np.sqrt(2 * w) * iterate.evaluator.evaluate_node(node), 0) for node, w in self.squares]
        return np.concatenate([part.ravel() for part in parts])

    def find_violated(self, iterate: Iterate) -> Bools:
        """Mark the constraints whose violation at `iterate` exceeds half of the feasibility tolerance."""
        if not iterate.violations.any():
            return iterate.violations > 0
        return iterate.violations > FEASIBILITY_TOLERANCE / 2 * iterate.evaluator.get_magnitude(self.constraints)

    def get_rank(self, iterate: Iterate) -> Rank:
        if np.isinf(iterate.cost):
            return UNDEFINED_RANK
        return Rank(0, float(iterate.violations @ self.find_violated(iterate)), iterate.cost)

    def format_names(self, mask: Bools) -> str:
        return format_column_names(self.reals, mask)


def _is_singular(node: Node) -> bool:
    match node:
        case Apply(primitive="log" | "log1p" | "sqrt", arguments=(argument,)):
            return bool(argument.uses & FREE)
        case Apply(primitive="power", arguments=(base, Constant(value=exponent))):
            return bool(base.uses & FREE and (exponent % 1).any())
    return False
