"""Restrict each wide number to a window: its value index becomes `base + stride * k`, for a few values of k."""

from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Array, Bools, Ints
from qdsl.problem import Cost, Encoding, Polynomials, Problem
from qdsl.reductions.base import Reduction


def find_ordered_decisions(problem: Problem) -> Bools:
    """Mark the decisions of `problem` whose adjacent value indices are adjacent numbers. Only they are restricted."""
    is_ordered = (problem.encodings <= Encoding.UNARY) & (problem.first_indicator < 0)
    for term in problem.global_terms:
        is_ordered[term.variables] = False
    return is_ordered[: problem.decision_count]


@dataclass(frozen=True, eq=False)
class Window:
    base: Ints
    stride: Ints
    sizes: Ints

    @staticmethod
    def from_problem(problem: Problem) -> Window:
        """Return the window that covers every domain of `problem`."""
        ones = np.ones(problem.decision_count, np.int64)
        return Window(0 * ones, ones, problem.domain_sizes[: problem.decision_count])

    @staticmethod
    def from_center(
        problem: Problem,
        center: Ints,
        widths: Array,
        max_sizes: Array | int,
        skew: Array | int = 0,
        min_indices: Array | int = 0,
    ) -> Window:
        """Return at most `max_sizes` value indices from `min_indices` up that span about `widths` and include `center`.

        An even count has one more index below `center`, or above it where `skew` is 1.
        """
        is_ordered = find_ordered_decisions(problem)
        full_sizes, positions = problem.domain_sizes[: problem.decision_count] - min_indices, center - min_indices
        widths = np.where(is_ordered, np.minimum(widths, full_sizes), full_sizes).astype(np.int64)
        sizes = np.where(is_ordered, np.minimum(widths, max_sizes), full_sizes)
        stride = widths // sizes
        count_below = np.clip(
            (sizes - skew) // 2, sizes - 1 - (full_sizes - 1 - positions) // stride, positions // stride
        )
        return Window(center - stride * count_below, stride, sizes)

    def to_original(self, assignments: Array) -> Ints:
        return self.base + self.stride * assignments

    def to_window(self, assignments: Ints) -> Ints:
        return (assignments - self.base) // self.stride


@dataclass(frozen=True, eq=False)
class RestrictDomain(Reduction[Window]):
    window: Window

    is_equivalent = False

    def accepts(self, problem: Problem) -> bool:
        return bool((self.window.sizes != problem.domain_sizes[: problem.decision_count]).any())

    def apply(self, problem: Problem) -> tuple[Problem, Window]:
        window = self.window
        if not self.accepts(problem):
            return problem, window
        padding = (0, len(problem.domain_sizes) - problem.decision_count)
        sizes = np.concatenate([window.sizes, problem.domain_sizes[problem.decision_count :]])
        base, stride = np.pad(window.base, padding), np.pad(window.stride, padding, constant_values=1)
        original_indices = Polynomials.from_variables(np.arange(len(sizes))).scale_rows(stride).add_constant(base)

        def substitute_window(polynomials: Polynomials) -> Polynomials:
            return polynomials.substitute_variables(original_indices).merge_terms(sizes <= 2)

        restricted = replace(
            problem,
            domain_sizes=sizes,
            definitions=tuple(
                replace(part, expressions=substitute_window(part.expressions)) for part in problem.definitions
            ),
            costs=tuple(Cost(substitute_window(cost.polynomial), cost.source) for cost in problem.costs),
            constraints=tuple(
                replace(rows, expressions=substitute_window(rows.expressions)) for rows in problem.constraints
            ),
            factors=tuple(
                replace(
                    factors,
                    offset=factors.offset + (factors.strides * base[factors.scope]).sum(axis=1),
                    strides=factors.strides * stride[factors.scope],
                )
                for factors in problem.factors
            ),
        )
        return restricted, window

    def invert(self, assignments: Array, inverse: Window) -> Array:
        return inverse.to_original(assignments)
