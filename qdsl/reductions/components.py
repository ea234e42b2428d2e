"""A problem as independent subproblems, whose objectives add up to its own."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qdsl._utils.arrays import Ints, compute_offsets, compute_segment_ids, group_equal_rows
from qdsl.problem import ConstraintBlock, Cost, Definition, Factors, Polynomials, Problem, Terms
from qdsl.problem.connectivity import UNUSED, find_representatives, label_components

MAX_SUBPROBLEMS = 2000
"""More components than this share subproblems, since each subproblem costs a call of a solver."""


@dataclass(frozen=True, eq=False)
class Subproblem:
    problem: Problem
    decisions: Ints
    """The ids of its decisions in the original problem."""


def split_components(problem: Problem) -> list[Subproblem]:
    """Return a subproblem for each connected component, up to `MAX_SUBPROBLEMS`. Unused decisions are left out."""
    labels = label_components(problem)
    return split_problem(
        problem, merge_labels(labels, distribute_evenly(int(labels.max(initial=0)) + 1, MAX_SUBPROBLEMS))
    )


def distribute_evenly(item_count: int, max_group_count: int) -> Ints:
    """Return a group for each of `item_count` items: consecutive items share one if there are too many."""
    return np.arange(item_count) * min(item_count, max_group_count) // max(item_count, 1)


def merge_labels(labels: Ints, group_of_label: Ints) -> Ints:
    """Return `group_of_label[labels]`, with `UNUSED` kept."""
    return np.append(group_of_label, UNUSED)[labels]


def split_problem(problem: Problem, labels: Ints) -> list[Subproblem]:
    """Return a subproblem for each of the consecutive `labels`, which must not cut a connected component."""
    if not labels.any():
        return [Subproblem(problem, np.arange(problem.decision_count))]
    return _Splitter(problem, labels).build_subproblems()


class _Splitter:
    """Distributes a problem's blocks over its subproblems. Constants go to subproblem 0."""

    def __init__(self, problem: Problem, labels: Ints) -> None:
        self.problem, self.labels = problem, np.append(labels, 0)
        self.members = [variables for variables in group_equal_rows(labels) if labels[variables[0]] != UNUSED]
        self.new_ids = np.full(len(labels) + 1, -1)
        sizes = np.array([len(variables) for variables in self.members])
        self.new_ids[np.concatenate(self.members)] = (
            np.arange(sizes.sum()) - compute_offsets(sizes)[compute_segment_ids(sizes)]
        )

    def _group_by_label(self, variables: Ints) -> Iterator[tuple[int, Ints]]:
        labels = self.labels[variables]
        return ((int(labels[indices[0]]), indices) for indices in group_equal_rows(labels))

    def build_subproblems(self) -> list[Subproblem]:
        problem = self.problem
        fields = {
            "costs": self._split_costs(),
            "constraints": self._split_rows(),
            "factors": self._split_factors(),
            "definitions": self._split_definitions(),
            "global_terms": (
                (int(self.labels[term.variables[0]]), replace(term, variables=self.new_ids[term.variables]))
                for term in problem.global_terms
            ),
            "permutations": ((int(self.labels[group[0]]), self.new_ids[group]) for group in problem.permutations),
        }
        blocks_by_label: dict[int, dict[str, list[object]]] = defaultdict(lambda: {name: [] for name in fields})
        for name, blocks in fields.items():
            for label, block in blocks:
                blocks_by_label[label][name].append(block)
        subproblems = []
        for label, variables in enumerate(self.members):
            decisions = variables[variables < problem.decision_count]
            block_fields: dict[str, Any] = {name: tuple(blocks) for name, blocks in blocks_by_label[label].items()}
            subproblem = replace(
                problem,
                domain_sizes=problem.domain_sizes[variables],
                encodings=problem.encodings[variables],
                decision_count=len(decisions),
                first_indicator=self.new_ids[problem.first_indicator[variables]],
                names=problem.names.select(decisions),
                initial=None if problem.initial is None else problem.initial[decisions],
                **block_fields,
            )
            subproblems.append(Subproblem(subproblem, decisions))
        return subproblems

    def _split_costs(self) -> Iterator[tuple[int, object]]:
        for cost in self.problem.costs:
            blocks: dict[int, list[Terms]] = defaultdict(list, {0: []} if cost.polynomial.constant.any() else {})
            for terms in cost.polynomial.blocks:
                for label, indices in self._group_by_label(terms.variables[:, 0]):
                    variables = self.new_ids[terms.variables[indices]]
                    blocks[label].append(Terms(terms.row[indices], variables, terms.coefficient[indices]))
            for label, parts in blocks.items():
                polynomial = Polynomials(cost.polynomial.constant * (label == 0), tuple(parts))
                yield label, Cost(polynomial, cost.source)

    def _split_rows(self) -> Iterator[tuple[int, ConstraintBlock]]:
        for block in self.problem.constraints:
            renumbered = replace(block, expressions=block.expressions.rename_variables(self.new_ids))
            for label, indices in self._group_by_label(find_representatives(block.expressions)):
                yield label, renumbered if len(indices) == len(block) else renumbered.select(indices)

    def _split_factors(self) -> Iterator[tuple[int, Factors]]:
        for factors in self.problem.factors:
            renumbered = replace(factors, scope=self.new_ids[factors.scope])
            for label, indices in self._group_by_label(factors.scope[:, 0]):
                yield label, renumbered.select(indices).trim_entries(self.problem.domain_sizes[factors.scope[indices]])

    def _split_definitions(self) -> Iterator[tuple[int, Definition]]:
        for definition in self.problem.definitions:
            expressions = definition.expressions.rename_variables(self.new_ids)
            for label, indices in self._group_by_label(definition.variables[definition.owner]):
                defined, owner = np.unique(definition.owner[indices], return_inverse=True)
                variables = self.new_ids[definition.variables[defined]]
                yield (
                    label,
                    replace(definition, variables=variables, expressions=expressions.take_rows(indices), owner=owner),
                )
