"""Many free reals under linear constraints: HiGHS finds a feasible point and, if the cost is linear, the optimum."""

from typing import NamedTuple

import numpy as np

from qdsl.nonlinear.program import Iterate, NonlinearProgram
from qdsl.nonlinear.qp.matrices import MAX_DENSE_COLUMNS

_OPTIMAL, _INFEASIBLE = 0, 2  # statuses of `scipy.optimize.milp`


class LinearSolution(NamedTuple):
    iterate: Iterate
    is_final: bool
    """No descent can improve it: it is optimal, or it has the least violation of infeasible constraints."""


def solve_linear_part(nlp: NonlinearProgram, iterate: Iterate) -> LinearSolution:
    """Solve the linear program at the decisions of `iterate`. Return `iterate` if `nlp` is small or none applies."""
    unchanged, size = LinearSolution(iterate, is_final=False), len(iterate.x)
    if size <= MAX_DENSE_COLUMNS or not len(iterate.rows) or nlp.has_nonlinear_constraints or np.isinf(iterate.cost):
        return unchanged
    has_linear_cost = nlp.is_affine(node for node, _ in nlp.terms)
    if not has_linear_cost and nlp.get_rank(iterate).is_feasible:
        return unchanged
    import scipy.sparse
    from scipy.optimize import milp

    origin = nlp.reals.differentiate_at(nlp.reals.unflatten(np.zeros(size), iterate.values))
    jacobian, row_upper = (
        scipy.sparse.csr_array(origin.compute_jacobian(nlp.constraints)),
        -origin.value(nlp.constraints),
    )
    row_lower, options = (
        np.where(nlp.equality, row_upper, -np.inf),
        {"time_limit": max(nlp.budget.remaining_seconds, 0.0)},
    )
    costs = origin.compute_gradient(nlp.terms) if has_linear_cost else np.zeros(size)
    result = milp(costs, bounds=(nlp.lower, nlp.upper), constraints=(jacobian, row_lower, row_upper), options=options)
    if result.status == _INFEASIBLE:
        identity, slack_count = scipy.sparse.eye_array(len(row_upper)), 2 * len(row_upper)
        result = milp(
            np.pad(np.ones(slack_count), (size, 0)),
            bounds=(np.pad(nlp.lower, (0, slack_count)), np.pad(nlp.upper, (0, slack_count), constant_values=np.inf)),
            constraints=(scipy.sparse.hstack([jacobian, identity, -identity]), row_lower, row_upper),
            options=options,
        )
        if result.status != _OPTIMAL:
            return unchanged
        solution = nlp.move_iterate(iterate, result.x[:size])
        return LinearSolution(solution, is_final=not nlp.get_rank(solution).is_feasible)
    if result.status != _OPTIMAL or np.isinf((solution := nlp.move_iterate(iterate, result.x)).cost):
        return unchanged
    return LinearSolution(solution, is_final=has_linear_cost and nlp.get_rank(solution).is_feasible)
