"""Multistart: a few classical descents from near the start, which do not use the backend.

They follow a descent that found no optimum; one that ended where constraints may hide a saddle; and a nonlinear
least-squares fit with autocorrelated residuals, a sign of a poor local minimum. Their seed is fixed, so that a fit does
not depend on the caller's.
"""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl.model.graph import Apply, Node, Read, sort_topologically
from qdsl.model.variables import Values
from qdsl.nonlinear.context import SearchContext
from qdsl.nonlinear.program import Iterate, NonlinearProgram
from qdsl.nonlinear.starts import draw_random_start
from qdsl.nonlinear.trust_region.model import QuadraticModel
from qdsl.nonlinear.trust_region.scaling import compute_sensitivities
from qdsl.nonlinear.trust_region.solver import TrustRegionSolver, build_initial_model

_MAX_WORK = 300_000  # of one evaluation; a larger model gets no restarts
MAX_REALS = 50
_MAX_RESTARTS = 10
_LEAST_SQUARES_STEPS, _GENERAL_STEPS = 1500, 300  # for all restarts together
_REQUIRED_AGREEMENTS = 4  # restarts that reach the best cost, after which the search ends
SCREENING_TOLERANCE = 1e-4
_MIN_LIKELIHOOD_RATIO_STATISTIC = 8.0  # by which a fit must improve on one that converged


@dataclass(frozen=True, eq=False)
class RestartPoint:
    local_model: QuadraticModel
    is_relative: bool


def find_random_restart(
    context: SearchContext, first_solver: TrustRegionSolver, has_converged: bool
) -> RestartPoint | None:
    """Return a start and a step metric from which a descent converges to a clearly lower cost than `first_solver`
    reached.
    """
    nlp, start, final, margin = first_solver.nlp, first_solver.initial, first_solver.iterate, 1e-9
    if nlp.is_convex or nlp.work > _MAX_WORK or len(start.x) > MAX_REALS:
        return None
    if has_converged and has_correlated_residuals(nlp, final):
        margin = -np.expm1(-_MIN_LIKELIHOOD_RATIO_STATISTIC / len(nlp.compute_residuals(final)))
    elif has_converged and first_solver.is_at_degenerate_point:
        start, margin = final, 1e-6
    elif has_converged:
        return None
    rng, iterate, best_point, remaining_steps = (
        np.random.default_rng(0),
        start,
        None,
        _LEAST_SQUARES_STEPS if nlp.squares else _GENERAL_STEPS,
    )
    best_cost, pending_agreements = (
        np.inf if nlp.find_violated(final).any() else final.cost,
        2 if start is final and has_converged else _REQUIRED_AGREEMENTS,
    )
    atol = 1e-20 * start.magnitude if nlp.squares else 1e-9 * first_solver.initial.magnitude  # where the best cost is 0
    best_iterate = final
    for restart in range(_MAX_RESTARTS):
        # A curve outside the range of the data, such as a distant peak, fails equally from every nearby start.
        is_outside_data = has_correlated_residuals(nlp, best_iterate) and not has_converged
        if (pending_agreements <= 0 and not is_outside_data) or remaining_steps <= 0 or context.budget.is_exhausted():
            break
        # the descent direction may exist on one side only
        if restart % 2 and has_converged and first_solver.is_at_degenerate_point:
            iterate = nlp.move_iterate(start, 2 * start.x - iterate.x)
        elif restart or not nlp.squares:
            center, log_std = start.values, 0.2 * 1.3**restart if is_outside_data else 0.2 + 0.05 * restart
            if restart % 2 and not has_converged:
                center, log_std = _reset_inactive_reals(first_solver, rng, log_std)
            values = draw_random_start(context.program, context.lowered, center, rng, log_std)
            iterate = nlp.move_iterate(start, nlp.reals.flatten(values))
        if np.isinf(iterate.cost) or not (local_model := build_initial_model(nlp, iterate)).is_defined:
            continue
        solver = TrustRegionSolver(local_model, SCREENING_TOLERANCE, is_relative=bool(nlp.squares) and restart % 2 == 0)
        max_steps = min(remaining_steps, 60 if has_converged else 400)
        solver.run_iterations(max_steps)
        remaining_steps, candidate = remaining_steps - solver.step_count - 5, solver.iterate
        tolerance = margin * max(candidate.magnitude, final.magnitude if best_point is None else 0) + atol
        if candidate.cost < best_cost - tolerance and solver.solve(max_steps).has_converged:
            best_point, best_cost, pending_agreements = (
                RestartPoint(local_model, solver.is_relative),
                solver.iterate.cost,
                _REQUIRED_AGREEMENTS - 1,
            )
            best_iterate = solver.iterate
        elif abs(candidate.cost - best_cost) <= max(tolerance, 1e-6 * candidate.magnitude):
            pending_agreements -= 1
        elif has_converged:  # there are several minima
            pending_agreements = min(pending_agreements + 1, _REQUIRED_AGREEMENTS)
    return best_point


def _reset_inactive_reals(
    first_solver: TrustRegionSolver, rng: np.random.Generator, log_std: float
) -> tuple[Values, float]:
    """Return the final point with each inactive real moved to the similar active ones, or else to its start.

    In a likelihood such a real belongs to an empty mixture component, which must lie among the data. So another
    component is split, by about the standard error from one observation, and the returned `log_std` is almost zero.
    """
    nlp, x = first_solver.nlp, first_solver.iterate.x.copy()
    sensitivities = compute_sensitivities(first_solver.region.local_model)
    is_active = (sensitivities > 1e-6 * sensitivities.max()) & (
        np.abs(x) < 1e6 * np.maximum(np.abs(first_solver.initial.x), 1)
    )
    observation_count = max((node.size for node, _ in nlp.terms), default=1)
    x[~is_active] = first_solver.initial.x[~is_active]
    for group in _group_similar_reals(nlp):
        inactive, active = group[~is_active[group]], group[is_active[group]]
        if len(inactive) and len(active) and nlp.is_likelihood:
            split, log_std = rng.choice(active, len(inactive)), 1e-3
            separation = np.minimum(np.sqrt(observation_count) / sensitivities[split], (x - nlp.lower)[split] / 2)
            shift = separation * rng.uniform(0.5, 1, len(inactive)) * rng.choice([-1, 1], len(inactive))
            x[inactive], x[split] = x[split] + shift, x[split] - shift
        elif len(active):
            x[inactive] = x[active].mean()
    return nlp.reals.unflatten(x, first_solver.iterate.values), log_std


def _group_similar_reals(nlp: NonlinearProgram) -> list[Ints]:
    """Group the columns by array and, in a likelihood, by the functions that their reals pass through."""
    reals, nodes = nlp.reals, sort_topologically(node for node, _ in nlp.terms)
    groups: dict[Hashable, list[int]] = {}
    for variable in reals.variables:
        role: Hashable = variable.name
        if nlp.is_likelihood:
            dependents: set[Node] = set()
            for node in nodes:
                if (isinstance(node, Read) and node.variable is variable) or not dependents.isdisjoint(node.children):
                    dependents.add(node)
            role = tuple(sorted(node.primitive for node in dependents if isinstance(node, Apply)))
        groups.setdefault(role, []).extend(np.arange(reals.size)[reals.columns[variable.name]])
    return [np.array(columns, np.int64) for columns in groups.values()]


def has_correlated_residuals(nlp: NonlinearProgram, iterate: Iterate) -> bool:
    """Return True if the lag-1 autocorrelation of the residuals at `iterate` is significant."""
    if not nlp.squares or not nlp.is_fit or nlp.has_decisions:
        return False
    residuals = nlp.compute_residuals(iterate)
    return bool(residuals[1:] @ residuals[:-1] > min(0.3, 2 / np.sqrt(len(residuals))) * (residuals @ residuals))
