"""Alternating minimisation of a separable model: the best labels for the reals, then the best reals for the labels."""

import itertools
from contextlib import suppress

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.model.variables import Values
from qdsl.nonlinear import terms
from qdsl.nonlinear.cancellation import IncompleteSearchError
from qdsl.nonlinear.context import SearchContext
from qdsl.nonlinear.mixed_integer.centroids import match_centroids
from qdsl.nonlinear.mixed_integer.profile import MAX_FITTED_MOVES, FittedProfile
from qdsl.nonlinear.mixed_integer.separable import SeparableModel, match_separable
from qdsl.nonlinear.program import Iterate, NonlinearProgram
from qdsl.nonlinear.ranking import Rank
from qdsl.search.budget import Budget

_COST_TOLERANCE = 1e-9
_MAX_ALTERNATIONS = 100
_MAX_TRIAL_ALTERNATIONS = 12
_STALL_LIMIT, _CONSTRAINED_STALL_LIMIT = 16, 3
_RESTART_PERIOD = 4
_SEARCH_TIME_FRACTION = 0.6  # the rest is for the last alternations and the test of local optimality
_UNDEFINED_TO_RANGE = 1e3


class AlternatingSearch:
    def __init__(self, context: SearchContext, model: SeparableModel, coupled: Ints, start: Iterate) -> None:
        self.context, self.model, self.nlp, self.start = context, model, model.nlp, start
        self.profile = FittedProfile(model.nlp, model.layout, coupled, start)
        self.labels_are_independent = (
            model.is_unconstrained and context.backend.capabilities.enumerates_small_components
        )
        """Each item takes its cheapest label, and the backend is not needed."""
        self.is_small = model.item_count * (model.label_count - 1) <= MAX_FITTED_MOVES
        uses_alternation = self.labels_are_independent or not self.is_small
        self.centroids = match_centroids(model, start.values) if uses_alternation else None
        self._best = start

    @staticmethod
    def from_model(
        context: SearchContext, nlp: NonlinearProgram, coupled: Ints, start: Iterate
    ) -> AlternatingSearch | None:
        """Return None unless the model is separable, and has closed-form reals or too many moves to refit each."""
        if (model := match_separable(nlp, context.lowered, coupled)) is None:
            return None
        search = AlternatingSearch(context, model, coupled, start)
        return search if search.centroids or not search.is_small else None

    def minimize(self) -> Iterate:
        """Return the best point found, with restarts."""
        budget = self.context.budget.share(_SEARCH_TIME_FRACTION)
        with suppress(IncompleteSearchError):
            if self.centroids:
                from qdsl.nonlinear.mixed_integer.kmeans import cluster_points

                points, weights = self.centroids.points, self.centroids.weights
                centers, labels = cluster_points(points, weights, self.model.label_count, self.context.rng, budget)
                values = self.model.set_labels(self.start.values, labels)
                x = np.clip(self.centroids.set_centers(self.start.x, centers), self.nlp.lower, self.nlp.upper)
                iterate = self._record(self.nlp.create_iterate(self.nlp.reals.unflatten(x, values)))
                if self.labels_are_independent:
                    return self._best
                self._alternate(iterate, _MAX_ALTERNATIONS, budget)
            self._run_restarts(budget)
            self._alternate(self._best, _MAX_ALTERNATIONS, self.context.budget)
        return self._best

    def descend(self, iterate: Iterate) -> Iterate:
        """Return the point at which alternation from `iterate` ends."""
        self._best = iterate
        with suppress(IncompleteSearchError):
            self._alternate(iterate, _MAX_ALTERNATIONS, self.context.budget)
        return self._best

    def relabel(self, values: Values) -> tuple[Values | None, bool]:
        """Return better decisions for the reals of `values` or None, and whether it is proved that none are better."""
        model, table, labels = self.model, self.model.compute_cost_table(values), self.model.get_labels(values)
        if self.labels_are_independent:
            costs = table[np.arange(len(labels)), labels]
            is_better = table.min(axis=1) < np.nan_to_num(costs - _COST_TOLERANCE * np.abs(costs).mean(), nan=np.inf)
            relabelled = model.set_labels(values, np.where(is_better, table.argmin(axis=1), labels))
            return (relabelled if is_better.any() else None), True
        context, source = self.context, terms.get_first_source(self.context.lowered)
        problem = model.add_cost_table(context.lowered.problem, _make_finite(table), source)
        assignments = np.vstack([model.layout.encode_values(values), context.sample(problem)[0]])
        costs, violation_counts = problem.evaluate(assignments)
        current, proposed = (Rank(count, 0, cost) for count, cost in zip(violation_counts, costs, strict=True))
        if proposed.is_better(current, _COST_TOLERANCE):
            return values | model.layout.decode_assignment(assignments[1]), False
        return None, context.reads is not None and context.reads.certificate is not None

    def _run_restarts(self, budget: Budget) -> None:
        model, rng, stall_count = self.model, self.context.rng, 0
        stall_limit = _STALL_LIMIT if self.labels_are_independent else _CONSTRAINED_STALL_LIMIT
        for restart in itertools.count(int(self.centroids is not None)):
            is_work_exhausted = self.profile.work_fraction >= 1 and not budget.has_deadline
            if stall_count >= stall_limit or (restart and (is_work_exhausted or budget.is_exhausted())):
                return
            previous = self._best
            if restart % _RESTART_PERIOD and np.isfinite(previous.cost):
                labels = _relocate_label(model.compute_cost_table(previous.values), rng)
            else:
                labels = rng.permutation(model.item_count) % model.label_count
            self._alternate(self._refit(model.set_labels(previous.values, labels)), _MAX_TRIAL_ALTERNATIONS, budget)
            stall_count = stall_count + 1 if self._best is previous else 0

    def _alternate(self, iterate: Iterate, max_count: int, budget: Budget) -> None:
        for _ in range(max_count):
            if (values := self.relabel(iterate.values)[0]) is None:
                return
            self._record(self.nlp.create_iterate(values))
            iterate = self._refit(values)
            if budget.is_exhausted():
                return

    def _refit(self, values: Values) -> Iterate:
        return self._record(self.profile.minimize_reals(self.nlp.create_iterate(values)))

    def _record(self, iterate: Iterate) -> Iterate:
        if self._compute_rank(iterate).is_better(self._compute_rank(self._best), _COST_TOLERANCE):
            self._best = iterate
            self.context.record_iterate(iterate.values, iterate.evaluator)
        return iterate

    def _compute_rank(self, iterate: Iterate) -> Rank:
        rank, assignment = self.nlp.get_rank(iterate), self.model.layout.encode_values(iterate.values)
        (cost,), (violation_count,) = self.context.lowered.problem.evaluate(assignment[None])
        return Rank(rank.exact_violation_count + violation_count, rank.violation, rank.cost + cost)


def _make_finite(table: Floats) -> Floats:
    """Replace the infinite entries of `table` by a cost above all the others."""
    finite = table[np.isfinite(table)]
    maximum = finite.max(initial=0)
    return np.where(np.isfinite(table), table, maximum + _UNDEFINED_TO_RANGE * (maximum - finite.min(initial=0) + 1))


def _relocate_label(table: Floats, rng: np.random.Generator) -> Ints:
    """Return the cheapest labels of `table`, with one label moved to a costly item and those with similar costs."""
    table, (item_count, label_count) = _make_finite(table), table.shape
    moved = rng.integers(label_count)
    remaining = np.where(np.arange(label_count) == moved, np.inf, table)
    seed = np.argmax((table.min(axis=1) - table.min()) * rng.exponential(size=item_count))
    labels, distances = remaining.argmin(axis=1), np.abs(table - table[seed]).sum(axis=1)
    labels[np.argsort(distances)[: max(1, item_count // (2 * label_count))]] = moved
    return np.asarray(labels)
