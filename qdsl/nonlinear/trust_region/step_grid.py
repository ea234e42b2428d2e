"""The discrete problem that the backend solves for a step over free reals: two bits for each axis."""

from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.autodiff import Differentiator, compute_taylor_polynomials
from qdsl.limits import Limits
from qdsl.model import build
from qdsl.model.graph import Node, Read, sort_topologically
from qdsl.model.variables import Variable
from qdsl.nonlinear.qp.subproblem import EigenStep
from qdsl.nonlinear.trust_region.model import QuadraticModel
from qdsl.problem import Cost, Names, Polynomials, Problem, Terms

AXIS_SIZE = 4
_SPACING = 0.5


@dataclass(frozen=True, eq=False)
class StepGrid:
    """Value index k of an axis is the coefficient `first_coefficient + k / 2`. `polynomial` is the model's change."""

    polynomial: Polynomials
    axis_count: int
    first_coefficient: float

    def to_coefficients(self, assignment: Array) -> Floats:
        return self.first_coefficient + _SPACING * assignment

    def to_assignment(self, coefficients: Array) -> Array:
        return np.clip(np.rint((coefficients - self.first_coefficient) / _SPACING), 0, AXIS_SIZE - 1).astype(np.int64)

    def build_problem(self, limits: Limits) -> Problem:
        problem = Problem.from_domain_sizes(np.full(self.axis_count, AXIS_SIZE))
        return replace(
            problem, costs=(Cost(self.polynomial, 0),), names=Names.from_count(self.axis_count, "axis"), limits=limits
        )


def build_separable_grid(axes: EigenStep, order: int, has_equal_weights: bool) -> StepGrid:
    """Build the grid of `axes` to first or second `order`.

    With `has_equal_weights`, each axis is normalised, so that a QPU's noise masks none of them.
    """
    linear_coefficients, curvatures, first_coefficient = (
        axes.linear_coefficients,
        axes.curvatures * (order > 1),
        -_SPACING,
    )
    if has_equal_weights:
        weights = np.abs(linear_coefficients) + np.abs(curvatures) / 2
        linear_coefficients, curvatures = (
            np.divide(part, weights, out=np.zeros(len(weights)), where=weights > 0)
            for part in (linear_coefficients, curvatures)
        )
    axis, row = np.arange(len(linear_coefficients))[:, None], np.zeros(len(linear_coefficients), np.int64)
    linear = Terms(row, axis, _SPACING * (linear_coefficients + curvatures * first_coefficient))
    square = Terms(row, np.hstack([axis, axis]), _SPACING**2 * curvatures / 2)
    constant = np.array([(linear_coefficients * first_coefficient + curvatures * first_coefficient**2 / 2).sum()])
    return StepGrid(
        Polynomials.from_blocks(constant, [terms.select(terms.coefficient != 0) for terms in (linear, square)]),
        len(axis),
        first_coefficient,
    )


def build_coupled_grid(
    local_model: QuadraticModel, origin: Floats, columns: Floats, is_on_boundary: bool, order: int, limits: Limits
) -> StepGrid | None:
    """Build the Taylor polynomial of `order` over `origin + columns @ coefficients`; None if it is not finite."""
    nlp, count = local_model.nlp, columns.shape[1]
    reals, nodes = nlp.reals, [node for node, _ in nlp.terms]
    span = reals.variables[0].span
    coefficients = Read(
        (count,), span, Variable("axis coefficient", "real", (count,), span, np.array(-np.inf), np.array(np.inf))
    )
    x = build.apply("add", build.matmul(build.make_constant(columns), coefficients), local_model.iterate.x + origin)
    replacements: dict[Node, Node] = {}
    for node in sort_topologically(nodes):
        if isinstance(node, Read) and (variable_columns := reals.columns.get(node.variable.name)):
            replacements[node] = build.take(
                x, np.arange(variable_columns.start, variable_columns.stop).reshape(node.shape)
            )
    point = Differentiator([coefficients.variable]).differentiate_at(
        local_model.iterate.values | {coefficients.variable.name: np.zeros(count)}
    )
    parts = [
        compute_taylor_polynomials(point, node, order, limits).scale_rows(weights.ravel()).sum_rows()
        for node, (_, weights) in zip(build.substitute(nodes, replacements), nlp.terms, strict=True)
    ]
    first_coefficient, is_binary = (
        -_SPACING * is_on_boundary,
        np.zeros(count, bool),
    )  # a step inside the trust region may be overshot
    change = Polynomials(np.zeros(1), Polynomials.add(parts).merge_terms(is_binary).blocks)
    if not all(np.isfinite(terms.coefficient).all() for terms in change.blocks):
        return None
    expressions = Polynomials.from_variables(np.arange(count)).scale_rows(_SPACING).add_constant(first_coefficient)
    return StepGrid(change.substitute_variables(expressions).merge_terms(is_binary), count, first_coefficient)
