"""A trust-region method over decisions. A surrogate is the exact part plus the profile's finite differences.

The surrogate is exact within two moves of its centre and an extrapolation beyond, so the profile ranks each proposal.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.nonlinear import terms
from qdsl.nonlinear.cancellation import IncompleteSearchError, check_budget
from qdsl.nonlinear.context import SearchContext
from qdsl.nonlinear.mixed_integer.profile import Profile
from qdsl.nonlinear.moves import Moves, add_constraints, add_cost
from qdsl.nonlinear.ranking import UNDEFINED_RANK, Rank
from qdsl.problem import Polynomials, Problem
from qdsl.reductions.restrict_domain import RestrictDomain, Window
from qdsl.search.solution_pool import SolutionPool, find_unique_row_indices

_NO_DECISIONS = np.zeros(0, np.int64)
_PROPOSAL_COUNT = 6
_POOL_CAPACITY = 8
_TRUST_RADIUS = 4  # moves, once the surrogate has mispredicted
_MAX_UNWINDOWED_VALUES = 128  # shared among the coupled decisions; a wider one is restricted to a window
_WINDOW_SIZE = 7
_MAX_RESTARTS = 150
_RESTART_TIME_FRACTION = 0.8  # the rest is for the final descent and the test of local optimality
_STALL_LIMIT = 8  # restarts without improvement, per distinct local optimum plus two
_MAX_LOCAL_SAMPLINGS, _MAX_REMOTE_SAMPLINGS = 250, 60  # after which no restart begins
_MAX_PAIRED_MOVES = 300
_LARGE_DECISION_COUNT, _MAX_LARGE_PAIRED_MOVES = 1000, 30
_SHUFFLE_PROBABILITY = 0.8
_COST_TOLERANCE = 1e-11  # fitted costs are accurate to about ten digits


class DecisionSearch:
    def __init__(
        self, context: SearchContext, profile: Profile, coupled: Ints, on_improvement: Callable[[Ints], None]
    ) -> None:
        self.context, self.profile, self.coupled, self.on_improvement = context, profile, coupled, on_improvement
        self.problem, self.source = context.lowered.problem, terms.get_first_source(context.lowered)
        self.pool = SolutionPool(_POOL_CAPACITY, self.problem.decision_count)
        self._budget = context.budget
        self._ranks: dict[bytes, Rank] = {}
        self._optima: dict[bytes, dict[bytes, Ints]] = {}
        """For each set of fixed decisions, the local optimum that the descent from an assignment reaches."""
        self._is_surrogate_trusted = True
        self._best: Ints | None = None

    def find_feasible_start(self, assignment: Ints) -> Ints:
        """Return `assignment` if it is feasible, else the best of it and a few trivial alternatives.

        Those are the nearest feasible points of the exact part to it, to the upper bounds and to the lower bounds.
        """
        best = self.select_best(assignment[None, :], assignment)
        for target in (assignment[self.coupled], self.problem.domain_sizes[self.coupled] - 1, 0):
            if self._get_rank(best).is_feasible:
                break
            candidate = assignment.copy()
            candidate[self.coupled] = target
            best = self.select_best(np.vstack([best, self._project_assignment(candidate)]), best)
        return best

    def minimize(self, assignment: Ints, max_restarts: int = _MAX_RESTARTS) -> Ints:
        """Return the best local optimum from `assignment` and up to `max_restarts` perturbations.

        Raise `IncompleteSearchError` if the budget is exhausted before the best assignment is a local optimum.
        """
        best = self._descend(assignment, assignment)
        self._budget = self.context.budget.share(_RESTART_TIME_FRACTION)
        try:
            return self._run_restarts(best, max_restarts)
        except IncompleteSearchError:
            assert self._best is not None
            self._budget = self.context.budget
            return self._descend(self._best, self._best)
        finally:
            self._budget = self.context.budget

    def _run_restarts(self, best: Ints, max_restarts: int) -> Ints:
        """Run an iterated local search. The more local optima it finds, the longer it continues without improvement."""
        context, optima, stall_count = self.context, {self._get_symmetry_key(best): best}, 0
        max_samplings = _MAX_LOCAL_SAMPLINGS if context.backend.capabilities.is_local else _MAX_REMOTE_SAMPLINGS
        max_sample_count = context.sample_count + max_samplings
        for restart in range(max_restarts):
            is_work_exhausted = self.profile.work_fraction >= 1 or context.sample_count > max_sample_count
            if is_work_exhausted or stall_count >= _STALL_LIMIT * (2 + len(optima)):
                break
            check_budget(self._budget)
            parent = sorted(optima.values(), key=self._get_rank)[min(context.rng.geometric(0.5), len(optima)) - 1]
            start = self._clear_decisions(parent, restart % 3 == 1) if restart % 3 else self._shuffle_decisions(best)
            optimum = self._descend(start, parent)
            optima[self._get_symmetry_key(optimum)] = optimum
            best, stall_count = (optimum, 0) if self._is_better(optimum, best) else (best, stall_count + 1)
        return best

    def _get_symmetry_key(self, assignment: Ints) -> str:
        """Return a key that is equal for optima that differ only by a symmetry."""
        return "{} {:.5e} {:.7e}".format(*self._get_rank(assignment))

    def _get_rank(self, assignment: Ints) -> Rank:
        return self._ranks[assignment.tobytes()]

    def _is_better(self, assignment: Ints, other: Ints) -> bool:
        return self._get_rank(assignment).is_better(self._get_rank(other), _COST_TOLERANCE)

    def select_best(self, assignments: Ints, reference: Ints) -> Ints:
        """Rank the rows of `assignments`, whose fits start from that of `reference`, and return the best."""
        costs, violation_counts = self.problem.evaluate(assignments)
        violations, smooth_costs = self.profile.compute_scores(assignments, reference, self._budget).T
        costs = costs + smooth_costs
        for assignment, *rank in zip(assignments, violation_counts, violations, costs, strict=True):
            self._ranks[assignment.tobytes()] = Rank(*rank) if np.isfinite(rank[2]) else UNDEFINED_RANK
        self.pool.add(assignments, costs, violation_counts + (violations > 0))
        best = min(assignments, key=self._get_rank)
        if self._best is None or self._is_better(best, self._best):
            self._best = best
            self.on_improvement(best)
        return best

    def _descend(self, assignment: Ints, reference: Ints, fixed: Ints = _NO_DECISIONS) -> Ints:
        """Return the local optimum from `assignment`, with the decisions in `fixed` held constant."""
        assignment = self.select_best(assignment[None, :], reference)
        sizes, path, fraction = self.problem.domain_sizes[: self.problem.decision_count].copy(), [], 1.0
        is_wide, self._is_surrogate_trusted = np.zeros(len(sizes), bool), True
        is_wide[self.coupled] = sizes[self.coupled] > max(_WINDOW_SIZE, _MAX_UNWINDOWED_VALUES // len(self.coupled))
        sizes[fixed], is_wide[fixed] = 1, False
        optima = self._optima.setdefault(np.sort(fixed).tobytes(), {})
        while assignment.tobytes() not in optima:
            check_budget(self._budget)
            path.append(assignment)
            widths = np.where(is_wide, np.maximum(sizes * fraction, _WINDOW_SIZE), sizes)
            window = Window.from_center(self.problem, assignment, widths, np.where(is_wide, _WINDOW_SIZE, sizes))
            if (better := self._take_step(assignment, window)) is not None:
                assignment = better
            elif (window.stride > 1).any():
                fraction /= 3
            else:
                break
        optimum = optima.get(assignment.tobytes(), assignment)
        optima |= {visited.tobytes(): optimum for visited in path}
        return optimum

    def _take_step(self, assignment: Ints, window: Window) -> Ints | None:
        """Return a better assignment in `window`. If a scored neighbour beats the proposal, limit later steps."""
        restricted = RestrictDomain(window).apply(self.problem)[0]
        moves = Moves(restricted, self.coupled, window.to_window(assignment))
        surrogate, neighbor = self._build_surrogate(moves, window)
        if not self._is_surrogate_trusted:
            move_count = moves.build_indicators(moves.list_singles()).sum_rows()
            surrogate = add_constraints(surrogate, move_count, -np.inf, _TRUST_RADIUS, self.source)
        proposal = self.select_best(window.to_original(self._sample_surrogate(surrogate)), assignment)
        best = self.select_best(np.vstack([proposal, neighbor]), assignment)
        self._is_surrogate_trusted &= not self._is_better(best, proposal)
        return best if self._is_better(best, assignment) else None

    def _sample_surrogate(self, problem: Problem) -> Ints:
        # Hundreds of surrogates are solved, only for proposals: a long anneal or a proof would be wasted.
        reads = self.context.sample(problem, _PROPOSAL_COUNT, is_short_run=True)
        return reads[find_unique_row_indices(reads, _PROPOSAL_COUNT)]

    def _build_surrogate(self, moves: Moves, window: Window) -> tuple[Problem, Ints]:
        """Return the surrogate problem, and the best of the assignments that were scored to build it."""
        singles, center = moves.list_singles(), window.to_original(moves.assignment)
        assignments = np.vstack([moves.assignment, moves.apply_moves(singles)])
        scores = self.profile.compute_scores(
            window.to_original(assignments), center, self._budget, allows_upper_bounds=True
        )
        pairs = self._select_pairs(moves, scores[1:])
        if self.profile.is_expensive:
            costs, violation_counts = moves.problem.evaluate(assignments)
            if np.lexsort([costs + scores[:, 1], scores[:, 0], violation_counts])[0]:
                pairs = pairs[:0]
        paired = moves.apply_moves(pairs)
        scores = np.vstack([scores, self.profile.compute_scores(window.to_original(paired), center, self._budget)])
        assignments = np.vstack([assignments, paired])
        costs, violation_counts = moves.problem.evaluate(assignments)
        merits = _compute_merits(scores, float(np.ptp(costs)))
        linear = merits[1 : 1 + len(singles)] - merits[0]
        quadratic = merits[1 + len(singles) :] - merits[0] - linear[pairs].sum(axis=1)
        quadratic[np.abs(quadratic) < 1e-9 * np.abs(linear[pairs]).sum(axis=1)] = 0
        parts = [
            moves.build_indicators(singles).scale_rows(linear),
            moves.build_indicators(pairs).scale_rows(quadratic),
        ]
        surrogate = add_cost(moves.problem, Polynomials.stack([Polynomials(merits[:1]), *parts]), self.source)
        costs += scores[:, 1]
        best = np.lexsort([costs, scores[:, 0], np.where(np.isinf(costs), np.inf, violation_counts)])[0]
        return surrogate, window.to_original(assignments[best])

    def _select_pairs(self, moves: Moves, scores: Floats) -> Ints:
        """Return the pairs of `moves` to score: those that satisfy the exact constraints first, by their `scores`."""
        merits = _compute_merits(scores, 0.0) + moves.problem.evaluate(moves.apply_moves(moves.list_singles()))[0]
        positions = np.zeros(len(moves))
        for is_member in (moves.value_index == 0, moves.value_index != 0):  # a removal always scores below an insertion
            positions[is_member] = np.argsort(np.argsort(merits[is_member]))
        move_count = (
            _MAX_PAIRED_MOVES if self.problem.decision_count < _LARGE_DECISION_COUNT else _MAX_LARGE_PAIRED_MOVES
        )
        pairs = moves.list_pairs(np.argsort(positions, kind="stable")[:move_count])
        if len(pairs) <= self.profile.max_pairs:
            return pairs
        is_infeasible = []
        for chunk in np.array_split(pairs, max(1, len(pairs) * self.problem.decision_count // 2**19)):
            check_budget(self._budget)
            is_infeasible.append(moves.problem.evaluate(moves.apply_moves(chunk))[1] > 0)
        return pairs[
            np.lexsort([positions[pairs].sum(axis=1), np.concatenate(is_infeasible)])[: self.profile.max_pairs]
        ]

    def _clear_decisions(self, assignment: Ints, is_tabu: bool) -> Ints:
        """Set two decisions to zero, so that the surrogate's exact pairs are double exchanges of `assignment`.

        If `is_tabu`, return the local optimum with one or two fixed at zero, which cannot return to `assignment`.
        """
        rng, perturbed = self.context.rng, assignment.copy()
        cleared = rng.permutation(self.coupled[assignment[self.coupled] > 0])[: 2 - (is_tabu and rng.random() < 0.5)]
        perturbed[cleared] = 0
        return self._descend(perturbed, assignment, cleared) if is_tabu else perturbed

    def _shuffle_decisions(self, assignment: Ints) -> Ints:
        """Return an assignment that satisfies the exact constraints and is near a random shuffle of `assignment`."""
        rng, sizes, current = self.context.rng, self.problem.domain_sizes[self.coupled], assignment[self.coupled]
        shuffled = np.where(rng.random(len(sizes)) < _SHUFFLE_PROBABILITY, rng.permutation(current) % sizes, current)
        target = assignment.copy()
        target[self.coupled] = np.where(rng.random(len(sizes)) < 2 / (len(sizes) + 2), rng.integers(sizes), shuffled)
        return self._project_assignment(target)

    def _project_assignment(self, target: Ints) -> Ints:
        """Return an assignment near `target` that satisfies the exact constraints, if the backend finds one."""
        if not self.problem.evaluate(target[None, :])[1][0]:
            return target
        constraints = replace(
            self.problem, costs=(), constraints=tuple(rows for rows in self.problem.constraints if rows.is_hard)
        )
        weights = self.context.rng.uniform(1, 2, len(self.coupled)) / self.problem.domain_sizes[self.coupled]
        distances = Polynomials.from_variables(self.coupled).add_constant(-target[self.coupled]).scale_rows(weights)
        return self.context.sample(add_cost(constraints, distances.multiply_rows(distances), self.source))[0].astype(
            np.int64
        )


def _compute_merits(scores: Floats, exact_cost_range: float) -> Floats:
    """Return finite costs in the order of `scores`: a violation is worse than any cost, and undefined is worst."""
    violations, costs = scores.T
    is_defined = np.isfinite(costs)
    if not is_defined.any():
        return np.zeros(len(costs))
    cost_range = float(np.ptp(costs[is_defined])) + exact_cost_range or 1.0
    relative_violations = np.where(is_defined, violations / (violations[is_defined].max() or 1), 2)
    return np.where(is_defined, costs, costs[is_defined].max()) + cost_range * ((violations > 0) + relative_violations)
