"""Models with free reals and decisions: search the decisions, solve for the reals, and test the discrete neighbours."""

import numpy as np

from qdsl._utils.arrays import Bools, Ints
from qdsl.model.variables import Values
from qdsl.nonlinear import terms
from qdsl.nonlinear.cancellation import IncompleteSearchError
from qdsl.nonlinear.context import SearchContext, Termination
from qdsl.nonlinear.mixed_integer.alternation import AlternatingSearch
from qdsl.nonlinear.mixed_integer.linear_program import solve_linear_part
from qdsl.nonlinear.mixed_integer.profile import FittedProfile
from qdsl.nonlinear.mixed_integer.search import DecisionSearch
from qdsl.nonlinear.mixed_integer.subsets import SubsetProfile, find_gates
from qdsl.nonlinear.moves import get_decision_indices
from qdsl.nonlinear.neighborhood import Neighborhood
from qdsl.nonlinear.program import Iterate, NonlinearProgram
from qdsl.nonlinear.recovery import solve_continuous
from qdsl.nonlinear.trust_region.solver import build_initial_model

_EXACT_PART_TIME_FRACTION = 0.8
_MAX_NEIGHBOR_STEPS = 200
_NEIGHBOR_TOLERANCE = 1e-9
_SUBSET_EXPANSIONS = 2  # the second is centred on the optimum of the first
_SUBSET_RESTARTS = 2  # of the fitted search, after expansions that proved inexact


def solve_exact_part(context: SearchContext, values: Values) -> Values:
    """Return `values` with the best decisions found, in a model whose smooth terms use none of them."""
    assignments = context.sample(context.lowered.problem, time_fraction=_EXACT_PART_TIME_FRACTION)
    return values | context.lowered.variable_map.decode_assignment(assignments[0])


def solve_mixed_integer(
    context: SearchContext, nlp: NonlinearProgram, start: Iterate, allows_restarts: bool
) -> Termination:
    """Minimise from `start`. A certificate needs converged reals and a finished test of the discrete neighbours."""
    layout = context.lowered.variable_map
    smooth_variables = terms.find_variables(terms.get_smooth_nodes(context.lowered))
    coupled = get_decision_indices(layout, (variable for variable in smooth_variables if not variable.is_free))
    alternation = AlternatingSearch.from_model(context, nlp, coupled, start) if len(coupled) else None
    if alternation:
        iterate, are_decisions_optimal = alternation.minimize(), False
    elif len(coupled):
        iterate, are_decisions_optimal = _search_decisions(context, nlp, coupled, start), False
    else:
        iterate = nlp.create_iterate(solve_exact_part(context, start.values))
        are_decisions_optimal = context.reads is not None and context.reads.certificate is not None
    for _ in range(_MAX_NEIGHBOR_STEPS):
        if context.budget.is_exhausted():
            break
        iterate, is_final = solve_linear_part(nlp, iterate)
        if is_final and nlp.get_rank(iterate).is_feasible:
            termination = Termination.from_optimum(iterate.values)
        else:
            termination = solve_continuous(context, nlp, iterate, allows_restarts)
        if termination.was_stopped:
            iterate = min(iterate, nlp.create_iterate(termination.values), key=nlp.get_rank)
            break
        if not termination.has_converged or are_decisions_optimal:
            return termination
        try:
            better = _find_better_decisions(context, termination.values, alternation)
        except IncompleteSearchError:
            return context.terminate_incomplete(termination.values)
        if better is None:
            return termination
        iterate, allows_restarts = nlp.create_iterate(better), False
        context.record_iterate(iterate.values, iterate.evaluator)
        if alternation:
            iterate = alternation.descend(iterate)
        elif len(coupled):
            iterate = _search_decisions(context, nlp, coupled, iterate, is_local=True)
    return context.terminate_incomplete(iterate.values)


def _find_better_decisions(
    context: SearchContext, values: Values, alternation: AlternatingSearch | None
) -> Values | None:
    """Return `values` with better decisions, or None once no discrete neighbour is better at these reals."""
    if alternation:
        relabelled, is_optimal = alternation.relabel(values)
        if relabelled is not None or is_optimal:
            return relabelled
    neighborhood = Neighborhood(context, values, _NEIGHBOR_TOLERANCE, has_diagonals=False)
    assignment = context.lowered.variable_map.encode_values(values)
    better = neighborhood.find_better_neighbor(assignment, neighborhood.compute_rank(assignment))
    return None if better is None else neighborhood.to_values(better[0])


def _search_decisions(
    context: SearchContext, nlp: NonlinearProgram, coupled: Ints, start: Iterate, is_local: bool = False
) -> Iterate:
    """Return the best point found over the `coupled` decisions: by one descent if `is_local`, else with restarts."""
    profile = FittedProfile(nlp, context.lowered.variable_map, coupled, start)

    def record_improvement(assignment: Ints) -> None:
        if np.isfinite((iterate := profile.get_iterate(assignment)).cost):
            context.record_iterate(iterate.values, iterate.evaluator)

    search, assignment = DecisionSearch(context, profile, coupled, record_improvement), profile.start_assignment
    try:
        if is_local:
            assignment = search.minimize(assignment, max_restarts=0)
        elif (gates := find_gates(nlp, context.lowered, coupled, start)) is None:
            assignment = search.minimize(search.find_feasible_start(assignment))
        else:
            assignment = _search_subsets(search, profile, gates)
    except IncompleteSearchError:
        if not len(fitted := profile.list_fitted_assignments()):
            return start
        return profile.get_iterate(search.select_best(fitted, assignment))
    return _zero_inactive_reals(nlp, profile.get_iterate(assignment))


def _search_subsets(search: DecisionSearch, profile: FittedProfile, gates: Bools) -> Ints:
    """Search a quadratic model of the profile, and refit its best subsets in the model itself."""
    nlp, coupled, assignment = profile.nlp, profile.coupled, profile.start_assignment
    all_on = assignment.copy()
    all_on[coupled] = 1
    if nlp.budget.has_deadline:
        search.find_feasible_start(assignment)
    profile.compute_scores(all_on[None, :], all_on, nlp.budget)
    center = profile.get_iterate(all_on)
    for _ in range(_SUBSET_EXPANSIONS):
        quadratic = SubsetProfile(nlp, coupled, gates, center)
        screening = DecisionSearch(search.context, quadratic, coupled, lambda _: None)
        screening.minimize(assignment)
        subsets = screening.pool.assignments
        assignment = search.select_best(np.vstack([assignment, subsets]), assignment)
        fitted_scores, predicted_scores = (
            p.compute_scores(subsets, assignment, nlp.budget) for p in (profile, quadratic)
        )
        best = profile.get_iterate(assignment)
        if np.ptp(fitted_scores.sum(axis=1) - predicted_scores[:, 1]) <= 1e-8 * best.magnitude:
            return assignment
        center = nlp.move_iterate(center, np.where((assignment[coupled] == 0) @ gates, 0, best.x))
    return search.minimize(assignment, max_restarts=_SUBSET_RESTARTS)


def _zero_inactive_reals(nlp: NonlinearProgram, iterate: Iterate) -> Iterate:
    """Set to zero the reals that no longer affect the model; they otherwise keep arbitrary earlier values."""
    zeroed = nlp.move_iterate(iterate, np.where(build_initial_model(nlp, iterate).find_inactive_reals(), 0, iterate.x))
    return zeroed if zeroed.cost <= iterate.cost and (zeroed.violations <= iterate.violations).all() else iterate
