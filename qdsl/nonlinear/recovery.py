"""The restart-and-recovery loop for free reals: one descent, then strategies until none of them improves the result."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qdsl.nonlinear import norm_smoothing
from qdsl.nonlinear.context import STOPPED_NOTE, SearchContext, Termination
from qdsl.nonlinear.data_starts import find_data_restart
from qdsl.nonlinear.discontinuities import find_crossings
from qdsl.nonlinear.domain_constraints import DomainConstraints
from qdsl.nonlinear.fixed_reals import fix_forced_reals
from qdsl.nonlinear.multistart import RestartPoint, find_random_restart
from qdsl.nonlinear.program import Iterate, NonlinearProgram
from qdsl.nonlinear.trust_region.solver import TrustRegionSolver, build_initial_model, find_differentiable_start

_DEFAULT_MAX_STEPS = 1000
_MAX_RECOVERIES = 200
_MAX_SMOOTHING_WIDTH = 1e-8  # the optimum of a norm smoothed more widely is not accurate enough to report
_COST_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class _Descent:
    """A finished run of `solver`, which may have solved a restatement of `nlp`. `iterate` belongs to `nlp`."""

    nlp: NonlinearProgram
    solver: TrustRegionSolver
    iterate: Iterate
    termination: Termination

    def is_better(self, other: _Descent) -> bool:
        return self.nlp.get_rank(self.iterate).is_better(other.nlp.get_rank(other.iterate), _COST_TOLERANCE)


type _Strategy = Callable[[SearchContext, _Descent], _Descent | None]
"""Returns a better descent, or None if it does not apply or fails."""


def solve_continuous(
    context: SearchContext, nlp: NonlinearProgram, start: Iterate, allows_restarts: bool
) -> Termination:
    """Minimise `nlp` over its free reals from `start`. With `allows_restarts`, other starts may be tried."""
    nlp, start = fix_forced_reals(nlp, start)
    if (local_model := find_differentiable_start(nlp, start, context.rng)) is None:
        return Termination.from_failure(start.values, ("the model has no finite derivatives at or near the start",))
    options, initial_history = context.options, list(context.iterations)
    solver = TrustRegionSolver(local_model, options.tolerance, context)
    termination = solver.solve(options.iterations or _DEFAULT_MAX_STEPS)
    if options.iterations or options.method == "newton" or termination.was_stopped or solver.has_backend_stalled:
        return termination

    def restart_from(
        find_restart: Callable[[SearchContext, TrustRegionSolver, bool], RestartPoint | None],
    ) -> _Strategy:
        def restart(context: SearchContext, current: _Descent) -> _Descent | None:
            strategies.remove(restart)
            if current.solver.nlp is not nlp:
                return None
            point = find_restart(context, current.solver, current.termination.has_converged)
            context.iterations = list(initial_history)
            return _descend_from_restart(context, current, point) if point else None

        return restart

    strategies: list[_Strategy] = [_smooth_norms, _follow_boundary]
    if allows_restarts:
        strategies += [restart_from(find_data_restart), restart_from(find_random_restart)]
    strategies.append(_cross_discontinuity)
    current = _Descent(nlp, solver, solver.iterate, termination)
    for _ in range(_MAX_RECOVERIES):
        if (improved := _apply_first_strategy(context, current, list(strategies))) is None:
            is_test_incomplete = nlp.discontinuities or not current.termination.has_converged
            if is_test_incomplete and context.budget.is_exhausted():
                return Termination.from_failure(current.iterate.values, (STOPPED_NOTE,))
            return current.termination
        current = improved
    note = f"the objective was still improving after {_MAX_RECOVERIES} discontinuities: it may be unbounded"
    return Termination.from_failure(current.iterate.values, (note,))


def _apply_first_strategy(context: SearchContext, current: _Descent, strategies: list[_Strategy]) -> _Descent | None:
    """Return the first improvement of `current`. The iterates of a strategy that fails leave the history."""
    history = context.iterations
    for strategy in strategies:
        if context.budget.is_exhausted():
            break
        context.iterations = list(history)
        if improved := strategy(context, current):
            return improved
    context.iterations = history
    return None


def _descend_from_restart(context: SearchContext, current: _Descent, point: RestartPoint) -> _Descent | None:
    """Repeat on the backend the classical descent that converged from `point`."""
    solver = TrustRegionSolver(point.local_model, context.options.tolerance, context, is_relative=point.is_relative)
    termination, had_converged = solver.solve(_DEFAULT_MAX_STEPS), current.termination.has_converged
    if not termination.has_converged or (had_converged and solver.iterate.cost >= current.iterate.cost):
        return None
    objective = context.compute_objective(current.iterate.values)
    first_result = f"a worse local optimum, {objective:.6g}" if had_converged else "no optimum"
    note = f"a first descent found {first_result}; these are the steps of a restart"
    return _Descent(current.nlp, solver, solver.iterate, replace(termination, notes=(*termination.notes, note)))


def _smooth_norms(context: SearchContext, current: _Descent) -> _Descent | None:
    """Continue a descent that stalled where a Euclidean norm is zero, on a sequence of smoothed models."""
    if current.termination.has_converged:
        return None
    stalled, values, best, history_length = current.iterate, current.iterate.values, None, len(context.iterations)
    for width, lowered in norm_smoothing.generate_smoothed_models(context.lowered, stalled):
        nlp = NonlinearProgram(context.program, lowered, context.budget)
        if not (local_model := build_initial_model(nlp, nlp.create_iterate(values))).is_defined:
            break
        solver = TrustRegionSolver(local_model, context.options.tolerance, context)
        if not (termination := solver.solve(_DEFAULT_MAX_STEPS)).has_converged:
            break
        values = termination.values
        if width <= _MAX_SMOOTHING_WIDTH:
            iterate = current.nlp.create_iterate(values)
            if current.solver.step_count or stalled.violations.any() or stalled.cost >= iterate.cost:
                history_length = len(context.iterations)
            else:  # the start was already the optimum
                iterate = stalled
            note = f"a norm's singularity at zero was smoothed over {width:g} of the largest real"
            termination = Termination.from_optimum(iterate.values, (*termination.notes, note))
            best = _Descent(current.nlp, solver, iterate, termination)
    del context.iterations[history_length:]
    return best


def _follow_boundary(context: SearchContext, current: _Descent) -> _Descent | None:
    """Continue a descent that stalled at a domain boundary or a discontinuity, with those as constraints."""
    if current.termination.has_converged or current.solver.nlp is not current.nlp:
        return None
    domain = DomainConstraints(current.nlp, current.iterate)
    descent = _solve_within_domain(context, current, domain) if domain.has_active_boundary() else None
    return descent if descent and descent.termination.has_converged else None


def _cross_discontinuity(context: SearchContext, current: _Descent) -> _Descent | None:
    """Minimise the continuous pieces that adjoin that of `current`, and return the first better minimum."""
    history = context.iterations
    for crossing in find_crossings(current.nlp, current.iterate, current.solver.region.scale):
        context.iterations = list(history)
        descent = _solve_within_domain(context, current, DomainConstraints(current.nlp, crossing))
        if descent and descent.is_better(current):
            return descent
        note = "the objective improves across a discontinuity, but no descent from there converged"
        unsolved = replace(current, iterate=crossing, termination=Termination.from_failure(crossing.values, (note,)))
        if unsolved.is_better(current):
            context.iterations = list(history)
            context.record_iterate(crossing.values, crossing.evaluator)
            return unsolved
    return None


def _solve_within_domain(context: SearchContext, current: _Descent, domain: DomainConstraints) -> _Descent | None:
    nlp, history_length = domain.restate_program(context), len(context.iterations)
    start = nlp.move_iterate(domain.iterate, domain.iterate.x)
    if (local_model := find_differentiable_start(nlp, start, context.rng)) is None:
        return None
    solver = TrustRegionSolver(local_model, context.options.tolerance, context)
    termination = solver.solve(_DEFAULT_MAX_STEPS)
    iterate = domain.project_inside(solver.iterate, current.solver.initial)
    if iterate is None or not domain.is_undefined_outside(iterate):
        return None
    # An iterate outside the domain has no objective to report.
    context.iterations[history_length:] = [
        point for point in context.iterations[history_length:-1] if np.isfinite(point.objective)
    ]
    context.record_iterate(iterate.values, iterate.evaluator)
    return _Descent(current.nlp, solver, iterate, replace(termination, values=iterate.values))
