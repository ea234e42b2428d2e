"""Models that are linear in their free reals, which HiGHS solves as a whole."""

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.api.warm_start import find_known_indices, merge_starts
from qdsl.backends.base import Backend
from qdsl.lowering.continuous import has_real_extrema
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model.program import Program
from qdsl.model.solution_evaluation import evaluate_solution
from qdsl.model.variables import Values
from qdsl.proofs.bounds import verify_bound, verify_real_certificate
from qdsl.reductions.subdomains import FREE
from qdsl.search.settings import Settings
from qdsl.search.solver_result import SolverResult
from qdsl.search.status import issue_status
from qdsl.solvers.linear.builder import NotLinearError
from qdsl.solvers.linear.linear_form import LinearForm
from qdsl.solvers.linear.model_form import linearize_model

_MAX_SMALL_FIT_REALS = 200
"""A piecewise-linear objective in fewer reals and no decisions is a fit, which the nonlinear solver handles."""
_MAX_PRODUCTS_PER_VARIABLE = 2
_UNBOUNDED_NOTE = "the objective is unbounded: it improves without limit while every constraint holds"


def solve_mixed_linear(
    program: Program, lowered: LoweredModel, backend: Backend, settings: Settings
) -> SolverResult | None:
    """Return the result from HiGHS, or None to leave the model to the nonlinear solver."""
    is_required = backend.capabilities.requires_linear_form
    if not is_required and not _is_suited(program, lowered):
        return None
    variable_count = sum(variable.size for variable in program.variables)
    max_products = np.inf if is_required else _MAX_PRODUCTS_PER_VARIABLE * variable_count
    try:
        form, real_columns = linearize_model(program, lowered, max_products)
    except NotLinearError as error:
        if is_required:
            raise error.to_model_error() from None
        return None
    from qdsl.solvers.linear.hybrid import HybridSearch
    from qdsl.solvers.linear.incumbent import HIGHS, SCALING_NOTE

    def decode_values(point: Floats) -> Values:
        values = lowered.variable_map.decode_assignment(form.decode_solution(point))
        values |= {name: np.asarray(point[columns]) for name, columns in real_columns.items()}
        return {variable.name: values[variable.name] for variable in program.variables}

    def report_solution(point: Floats, cost: float) -> None:
        settings.tracker.offer_values(decode_values(point).copy, cost)

    search = HybridSearch(form, settings, report=report_solution)
    starts = merge_starts(program, settings.initial_values, {}, has_declared_starts=True)
    if (is_known := (known := find_known_indices(lowered, starts)) != FREE).any():
        columns = np.full(form.milp.column_count, np.nan)
        decisions = np.flatnonzero(is_known)
        columns[decisions] = known[decisions]
        indicated = decisions[form.first_indicator[decisions] >= 0]
        columns[form.first_indicator[indicated] + known[indicated]] = 1
        search.incumbent.offer_partial_solution(columns)
    search.run_search(is_tree_only=is_required)
    incumbent = search.incumbent
    solution, objective, certificate = incumbent.solution, incumbent.objective, incumbent.certificate
    values = decode_values(_make_origin(form) if solution is None else solution)
    evaluation = evaluate_solution(program, values)
    certificate = verify_real_certificate(certificate, objective, evaluation)
    is_stopped = settings.budget.is_exhausted()
    if not (is_required or is_stopped or certificate) and not (evaluation.feasible and solution is not None):
        return None
    if incumbent.is_unbounded and not is_required and variable_count <= _MAX_SMALL_FIT_REALS:
        return None  # the nonlinear solver names the variables that diverge
    status = issue_status(evaluation.feasible, certificate, has_failed=incumbent.is_unbounded)
    notes = [_UNBOUNDED_NOTE] * incumbent.is_unbounded + [SCALING_NOTE] * (not form.milp.is_well_scaled)
    bound = verify_bound(incumbent.safe_bound, objective, evaluation)
    return SolverResult(values, status, notes=notes, summary={"backend": HIGHS}, cost_bound=bound)


def _is_suited(program: Program, lowered: LoweredModel) -> bool:
    real_count = sum(variable.size for variable in program.variables if variable.is_free)
    if not real_count or not lowered.is_nonlinear or any(each.keyword == "loglik" for each in program.statements):
        return False
    if lowered.problem.decision_count or real_count > _MAX_SMALL_FIT_REALS:
        return True
    return bool(lowered.nonlinear_constraints) and not has_real_extrema(lowered)


def _make_origin(form: LinearForm) -> np.ndarray:
    """Return the point nearest to zero within the bounds, with each permutation at the identity."""
    point = np.zeros(form.milp.column_count).clip(form.milp.lower, form.milp.upper)
    for group in form.problem.permutations:
        point[group] = np.arange(len(group))
    return point
