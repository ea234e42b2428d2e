"""Branch and cut on a whole linear form."""

import math
from collections.abc import Mapping

from qdsl._utils.arrays import Floats
from qdsl.search.budget import Budget
from qdsl.solvers.linear.highs import HighsSolver
from qdsl.solvers.linear.incumbent import Incumbent

_MAX_SIMPLEX_ROWS = 2000
_REAL_TOLERANCES = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}


def search_tree(
    incumbent: Incumbent, seed: int, budget: Budget, max_polls: float = math.inf, options: Mapping[str, object] = {}
) -> None:
    """Run HiGHS on `incumbent.milp`, exchanging solutions with `incumbent` and raising its bound."""
    milp, known_objective = incumbent.milp, incumbent.objective
    is_mip = milp.is_integer.any()
    if not milp.column_count:
        incumbent.offer_solution(milp.lower)
        return incumbent.raise_bound(incumbent.objective)
    if not is_mip:
        options = _REAL_TOLERANCES | {"solver": "ipm" if milp.row_count > _MAX_SIMPLEX_ROWS else "simplex"}
    solver = HighsSolver(milp, {"random_seed": seed % 2**31, **options})

    def get_better_solution() -> Floats | None:
        nonlocal known_objective
        if incumbent.objective >= known_objective:
            return None
        known_objective = incumbent.objective
        return incumbent.solution

    def raise_finite_bound(bound: float) -> None:
        if bound < math.inf:
            incumbent.raise_bound(min(bound, incumbent.objective))

    if incumbent.solution is not None:
        solver.set_start(incumbent.solution)
    solver.subscribe(incumbent.offer_solution, raise_finite_bound, get_better_solution)
    result = solver.solve(budget, max_polls)
    if result.may_be_unbounded:
        return _find_any_solution(incumbent, budget)
    if result.solution is not None:
        incumbent.offer_solution(result.solution)
    incumbent.raise_bound(result.bound)
    if result.is_finished and result.solution is not None and not is_mip:
        incumbent.raise_bound(milp.compute_dual_bound(solver.get_duals(), solver.dual_tolerance)[0])
    if result.is_finished and incumbent.form.has_reals:
        incumbent.finished.set()


def _find_any_solution(incumbent: Incumbent, budget: Budget) -> None:
    """Decide between an unbounded and an infeasible program."""
    result = HighsSolver(incumbent.milp.remove_objective()).solve(budget)
    if result.solution is not None:
        incumbent.offer_solution(result.solution)
        incumbent.is_unbounded = True
    elif result.bound == math.inf:
        incumbent.raise_bound(math.inf)
    incumbent.finished.set()
