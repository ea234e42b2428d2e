"""A problem as the sum of an exact part, which a local model keeps, and a fitted part, which it approximates."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.problem import Polynomials, Problem


class Scores(NamedTuple):
    """One entry for each assignment. A search compares them in the order of the fields."""

    fitted_violations: Ints
    """The number of violations in the fitted part. An undefined objective is one."""
    row_violations: Floats
    """The total amount by which the hard rows of the exact part are violated."""
    objectives: Floats

    @property
    def order(self) -> Ints:
        return np.lexsort(self[::-1])

    def get_rank(self, index: int) -> tuple[float, float, float]:
        return float(self.fitted_violations[index]), float(self.row_violations[index]), float(self.objectives[index])


class ProblemParts:
    """`exact` has the costs and rows that read only decisions. `fitted` has the global terms, tables and the rest.

    Second differences reproduce a table of two variables exactly, without an indicator for each of their values.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        problem = replace(problem, initial=None)  # a local model has other decisions
        is_defined = problem.parents >= problem.decision_count

        def is_exact(expressions: Polynomials) -> bool:
            return not any(is_defined[terms.variables].any() for terms in expressions.blocks)

        self.exact = replace(
            problem,
            costs=tuple(cost for cost in problem.costs if is_exact(cost.polynomial)),
            constraints=tuple(rows for rows in problem.constraints if is_exact(rows.expressions)),
            permutations=(),
            definitions=(),
            factors=(),
            global_terms=(),
        )
        self.fitted = replace(
            problem,
            costs=tuple(cost for cost in problem.costs if cost not in self.exact.costs),
            constraints=tuple(rows for rows in problem.constraints if rows not in self.exact.constraints),
            permutations=(),
        )
        self.hard_rows = [rows for rows in self.exact.constraints if rows.is_hard]

    def compute_scores(self, assignments: Ints) -> Scores:
        """Score `assignments`, whose permutations are valid."""
        fitted_objectives, fitted_violations = self.fitted.evaluate(assignments)
        completed, row_violations = self.exact.complete_assignments(assignments), np.zeros(len(assignments))
        for rows in self.hard_rows:
            amounts = rows.compute_violations(completed)
            row_violations += (amounts * (amounts > rows.compute_tolerances(self.problem.domain_sizes))).sum(axis=1)
        return Scores(fitted_violations, row_violations, fitted_objectives + self.exact.evaluate(assignments)[0])
