"""The connected components of a problem: sets of variables that share no term, row or factor with the others."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.problem.polynomials import Polynomials
from qdsl.problem.problem import Problem

UNUSED = -1
"""The label of a variable that nothing references."""

_SAMPLED_EDGES_PER_VARIABLE = 8


def label_components(problem: Problem, include_unused: bool = False) -> Ints:
    """Return each variable's component, numbered from 0. Unreferenced ones are `UNUSED` unless `include_unused`."""
    variable_count = len(problem.domain_sizes)
    edges = list(_iterate_edges(problem))
    root = _find_roots(variable_count, [(first, second) for first, second in edges if first is not second])
    is_used = include_unused | (np.bincount(root, minlength=variable_count) > 1)
    for endpoints, _ in () if is_used[root].all() else edges:
        is_used[root[endpoints]] = True
    is_used[:1] |= not is_used.any()
    roots = np.flatnonzero(is_used & (root == np.arange(variable_count)))
    labels = np.full(variable_count, UNUSED)
    labels[roots] = np.arange(len(roots))
    return labels[root]


def find_representatives(expressions: Polynomials) -> Ints:
    """Return one variable of each of the `expressions`, or -1 for a constant."""
    representatives = np.full(len(expressions), -1)
    for terms in expressions.blocks:
        representatives[terms.row] = terms.variables[:, 0]
    return representatives


def _iterate_edges(problem: Problem) -> Iterator[tuple[Ints, Ints]]:
    """Yield arrays of variable pairs that belong to one component. A variable used alone is paired with itself."""
    scopes = [terms.variables for cost in problem.costs for terms in cost.polynomial.blocks]
    for scope in scopes + [factors.scope for factors in problem.factors]:
        first = scope[:, 0]
        yield from ((first, column) for column in scope.T[1:]) if scope.shape[1] > 1 else [(first, first)]
    stars = [(block.expressions, find_representatives(block.expressions)) for block in problem.constraints]
    stars += [(definition.expressions, definition.variables[definition.owner]) for definition in problem.definitions]
    for expressions, centres in stars:
        yield from ((centres[terms.row], column) for terms in expressions.blocks for column in terms.variables.T)
    for group in (*problem.permutations, *(term.variables for term in problem.global_terms)):
        yield np.full(len(group), group[0]), group
    derived = np.arange(problem.decision_count, len(problem.domain_sizes))
    yield problem.parents[derived], derived


def _find_roots(variable_count: int, edges: list[tuple[Ints, Ints]]) -> Ints:
    """Return the lowest variable of each variable's component, by vectorised union-find."""
    root, sample_size = np.arange(variable_count), _SAMPLED_EDGES_PER_VARIABLE * variable_count
    # In a dense problem a sample of the edges connects everything, and the rest need not be read.
    samples = []
    for first, second in edges:
        if len(first) > 4 * sample_size:
            drawn = np.random.default_rng(0).integers(len(first), size=sample_size)
            samples.append((first[drawn], second[drawn]))
    # Each pass costs time in proportion to `variable_count`, so short arrays of edges are taken together.
    short = [pair for pair in edges if len(pair[0]) < variable_count]
    merged = [tuple(map(np.concatenate, zip(*short, strict=True)))] if short else []
    for first, second in [*samples, *merged, *(pair for pair in edges if len(pair[0]) >= variable_count)]:
        while root.any() and (is_crossing := root[first] != root[second]).any():
            first, second = root[first[is_crossing]], root[second[is_crossing]]
            np.minimum.at(root, np.maximum(first, second), np.minimum(first, second))
            while ((grandparent := root[root]) != root).any():
                root = grandparent
    return root


@dataclass(frozen=True, eq=False)
class ComponentEvaluator:
    """`Problem.evaluate` for each component separately, without the objective's constant."""

    problem: Problem
    labels: Ints
    """From `label_components`. Unused variables and constant rows count as part of component 0."""

    @cached_property
    def count(self) -> int:
        return int(self.labels.max()) + 1

    @cached_property
    def decision_labels(self) -> Ints:
        return self._padded_labels[: self.problem.decision_count]

    @cached_property
    def _padded_labels(self) -> Ints:
        return np.append(np.maximum(self.labels, 0), 0)

    @cached_property
    def _costs(self) -> Polynomials:
        blocks = self.problem.sum_costs().blocks
        return Polynomials.from_blocks(
            np.zeros(self.count), (replace(b, row=self.labels[b.variables[:, 0]]) for b in blocks)
        )

    @cached_property
    def _row_labels(self) -> list[Ints]:
        return [self._padded_labels[find_representatives(block.expressions)] for block in self.problem.constraints]

    @cached_property
    def _tolerances(self) -> list[Floats | None]:
        return [
            block.compute_tolerances(self.problem.domain_sizes) if block.is_hard else None
            for block in self.problem.constraints
        ]

    @cached_property
    def entry_counts(self) -> Floats:
        """For each component, how many variable references one evaluation reads."""
        problem = self.problem
        expressions = [cost.polynomial for cost in problem.costs]
        expressions += [block.expressions for block in problem.constraints] + [
            item.expressions for item in problem.definitions
        ]
        scopes = [terms.variables for polynomials in expressions for terms in polynomials.blocks]
        references = [scope.ravel("K") for scope in scopes + [factors.scope for factors in problem.factors]]
        uses = np.bincount(np.concatenate([np.arange(len(self.labels)), *references]))
        counts = np.bincount(self._padded_labels[:-1], uses, self.count).astype(float)
        for term in problem.global_terms:
            counts[self.labels[term.variables[0]]] += term.count_operations()
        return counts

    def evaluate(self, assignments: Array) -> tuple[Floats, Floats]:
        """Return the objectives and the violation counts (samples, components) of `assignments`."""
        values = self.problem.complete_assignments(assignments)
        objectives = self._costs.evaluate(values)
        violation_counts = np.zeros_like(objectives)
        for block, labels, tolerance in zip(self.problem.constraints, self._row_labels, self._tolerances, strict=True):
            if tolerance is None:
                _scatter_add(objectives, labels, block.compute_violations(values) ** 2 * block.weight)
            else:
                _scatter_add(violation_counts, labels, block.compute_violations(values) > tolerance)
        for factors in self.problem.factors:
            labels, entries = self.labels[factors.scope[:, 0]], factors.look_up_entries(values)
            if factors.is_hard:
                _scatter_add(violation_counts, labels, entries != 0)
            else:
                _scatter_add(objectives, labels, entries * factors.weight)
        for group in self.problem.permutations:
            is_misplaced = np.sort(values[:, group], axis=1) != np.arange(len(group))
            violation_counts[:, self.labels[group[0]]] += is_misplaced.sum(axis=1)
        for term in self.problem.global_terms:
            term_objective, term_violations = term.evaluate(values[:, term.variables])
            objectives[:, self.labels[term.variables[0]]] += term_objective
            violation_counts[:, self.labels[term.variables[0]]] += term_violations
        return objectives, violation_counts


def _scatter_add(totals: Floats, labels: Ints, values: Array) -> None:
    """Add column j of `values` to column `labels[j]` of `totals`."""
    indices = labels + totals.shape[1] * np.arange(len(totals))[:, None]
    np.add.at(totals.reshape(-1), indices.ravel(), values.ravel().astype(float, copy=False))
