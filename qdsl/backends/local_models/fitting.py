"""The local model of a problem: a problem over one bit for each move from a centre.

The exact part is rewritten in those bits. The fitted part f becomes f(0) + sum(a[m] b[m]) + sum(q[m, n] b[m] b[n]),
with its first and second differences as coefficients. That is exact within two moves, and an extrapolation beyond.
"""

from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.backends.local_models.moves import MoveSet
from qdsl.backends.local_models.parts import ProblemParts
from qdsl.problem import ConstraintBlock, Cost, Polynomials, Problem, Terms
from qdsl.problem.names import Names
from qdsl.search.budget import Budget

_BATCH_OPERATIONS = 2**22
_MAX_RISE_TO_MEDIAN = 1000.0
"""A larger rise, as next to a singularity, is clipped: it would leave a sampler no precision for the others."""
_VIOLATION_TO_RANGE = 2.0
_DIFFERENCE_TOLERANCE = 1e-13


def fit_local_model(parts: ProblemParts, moves: MoveSet, budget: Budget) -> Problem | None:
    """Return the model of `parts` over `moves`, or None if `budget` is exhausted first."""
    problem, pairs, singles = parts.problem, moves.list_compatible_pairs(), np.arange(len(moves))
    move_rows = np.vstack([np.column_stack([singles, singles]), pairs])
    operation_count = len(problem.domain_sizes) + sum(term.count_operations() for term in problem.global_terms)
    batch_size, results = max(1, int(_BATCH_OPERATIONS / operation_count)), [parts.fitted.evaluate(moves.center[None])]
    for start in range(0, len(move_rows), batch_size):
        if budget.is_exhausted():
            return None
        results.append(parts.fitted.evaluate(moves.apply_moves(move_rows[start : start + batch_size])))
    objectives, violation_counts = map(np.concatenate, zip(*results, strict=True))
    exact_costs = parts.exact.evaluate(np.vstack([moves.center, moves.apply_singly()]))[0]
    changes = _compute_changes(objectives, violation_counts, float(np.ptp(exact_costs)))
    linear = changes[: len(moves)]
    quadratic = changes[len(moves) :] - linear[pairs].sum(axis=1)
    # Two moves that each make the objective undefined give one violation, which would extrapolate to a reward.
    is_violating = violation_counts[1:] > violation_counts[0]
    is_redundant = is_violating[pairs].all(axis=1) & is_violating[len(moves) :]
    quadratic[is_redundant] = np.maximum(quadratic[is_redundant], 0)
    is_coupled = np.abs(quadratic) > _DIFFERENCE_TOLERANCE * (abs(objectives[0]) + np.abs(linear[pairs]).sum(axis=1))
    blocks = [
        Terms.from_columns(None, [singles], linear),
        Terms.from_columns(None, list(pairs[is_coupled].T), quadratic[is_coupled]),
    ]
    source = problem.global_terms[0].source if problem.global_terms else 0
    model = _restrict_exact_part(parts.exact, moves, source)
    return replace(model, costs=(*model.costs, Cost(Polynomials.from_blocks(objectives[:1], blocks), source)))


def add_trust_region(model: Problem, min_moves: int, max_moves: int) -> Problem:
    """Return the local `model` with the constraint that `min_moves` to `max_moves` of its bits are set."""
    move_count = Polynomials.from_variables(np.arange(model.decision_count)).sum_rows()
    rows = _make_hard_rows(move_count, min_moves, max_moves, model.costs[-1].source)
    return replace(model, constraints=(*model.constraints, rows))


def _compute_changes(objectives: Floats, violation_counts: Ints, exact_range: float) -> Floats:
    """Return each point's change from the first. A violation more or fewer outweighs any change in the objective."""
    changes, extra_violations = objectives[1:] - objectives[0], violation_counts[1:] - violation_counts[0]
    changes[extra_violations != 0] = 0
    if changes.any():
        changes = np.minimum(changes, _MAX_RISE_TO_MEDIAN * np.median(np.abs(changes[changes != 0])) + exact_range)
    violation_weight = _VIOLATION_TO_RANGE * (np.abs(changes).max(initial=0) + exact_range) or 1.0
    return np.asarray(changes + violation_weight * extra_violations)


def _restrict_exact_part(exact: Problem, moves: MoveSet, source: int) -> Problem:
    """Rewrite `exact` in the bits of `moves`, and allow each decision at most one move."""
    move, decision, value_index = moves.list_changes()
    current, first_indicator = moves.center[decision], exact.first_indicator[decision]
    ones, is_indicated = np.ones(len(move)), first_indicator >= 0
    blocks = [
        Terms(decision, move[:, None], ones * (value_index - current)),
        Terms(first_indicator + value_index, move[:, None], ones).select(is_indicated),
        Terms(first_indicator + current, move[:, None], -ones).select(is_indicated),
    ]
    replacements = Polynomials.from_blocks(exact.complete_assignments(moves.center[None])[0], blocks)
    sizes = np.full(len(moves), 2)

    def substitute(expressions: Polynomials) -> Polynomials:
        return expressions.substitute_variables(replacements).merge_terms(sizes == 2)

    constraints = []
    for rows in exact.constraints:
        rows = replace(rows, expressions=substitute(rows.expressions))
        if rows.is_hard:
            # A row that the moves cannot satisfy is to come as close as they allow.
            minima, maxima = rows.expressions.compute_bounds(sizes)
            rows = replace(rows, lower=np.minimum(rows.lower, maxima), upper=np.maximum(rows.upper, minima))
            rows = rows.select(np.flatnonzero((minima < rows.lower) | (maxima > rows.upper)))
        constraints.append(rows)
    _, row, move_counts = np.unique(decision, return_inverse=True, return_counts=True)
    conflicts = Polynomials.from_variables(move).sum_rows_into(row, len(move_counts))
    constraints.append(_make_hard_rows(conflicts.take_rows(np.flatnonzero(move_counts > 1)), -np.inf, 1, source))
    return replace(
        Problem.from_domain_sizes(sizes),
        names=Names.from_count(len(moves), "move"),
        costs=tuple(replace(cost, polynomial=substitute(cost.polynomial)) for cost in exact.costs),
        constraints=tuple(filter(len, constraints)),
        sources=exact.sources,
        limits=exact.limits,
    )


def _make_hard_rows(expressions: Polynomials, lower: float, upper: float, source: int) -> ConstraintBlock:
    lowers, uppers, weights = (np.full(len(expressions), value, float) for value in (lower, upper, np.nan))
    return ConstraintBlock(expressions, lowers, uppers, weights, np.ones(len(expressions), bool), True, source)
