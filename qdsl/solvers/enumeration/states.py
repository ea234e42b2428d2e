"""All assignments of a problem's decision variables, in chunks: complete, or as pairs of halves."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from qdsl._utils.arrays import Bools, Ints
from qdsl.problem import Problem

_CHUNK_SIZE = 1 << 13
_MAX_UNSPLIT_PERMUTATION = 5
_MAX_LOG_STATE_COUNT = 691  # ln(1e300)


@dataclass(frozen=True, eq=False)
class _Axis:
    """One variable with `count` values, or several that take `value_indices` in every order."""

    decisions: Ints
    count: int
    value_indices: Ints | None = None

    @staticmethod
    def from_permutation(decisions: Ints, value_indices: Sequence[int]) -> _Axis:
        return _Axis(decisions, math.factorial(len(value_indices)), np.array(value_indices, np.int64))

    def unrank_states(self, ranks: Ints) -> Ints:
        if self.value_indices is None:
            return ranks[:, None]
        size = len(self.value_indices)
        return self.value_indices[
            _list_permutations(size)[ranks] if self.count <= _CHUNK_SIZE else _unrank_permutations(ranks, size)
        ]


def _unrank_permutations(ranks: Ints, size: int) -> Ints:
    """Return the permutations with these `ranks`, by their digits in the factorial number system."""
    permutations = np.zeros((len(ranks), size), np.int64)
    for position in reversed(range(size)):
        ranks, permutations[:, position] = np.divmod(ranks, size - position)
        permutations[:, position + 1 :] += permutations[:, position + 1 :] >= permutations[:, position, None]
    return permutations


@cache
def _list_permutations(size: int) -> Ints:
    return _unrank_permutations(np.arange(math.factorial(size)), size)


def _find_unpermuted_variables(problem: Problem) -> Ints:
    is_unpermuted = problem.domain_sizes[: problem.decision_count] > 1
    for group in problem.permutations:
        is_unpermuted[group] = False
    return np.flatnonzero(is_unpermuted)


def count_states(problem: Problem) -> float:
    """Return the number of assignments of `problem` that respect its permutations; infinite above 1e300."""
    sizes = problem.domain_sizes[_find_unpermuted_variables(problem)]
    if np.log(sizes).sum() + sum(math.lgamma(len(group) + 1) for group in problem.permutations) > _MAX_LOG_STATE_COUNT:
        return math.inf
    return float(math.prod([*sizes.tolist(), *(math.factorial(len(group)) for group in problem.permutations)]))


def _make_axes(problem: Problem) -> list[_Axis]:
    scalar_axes = [
        _Axis(np.array([decision]), int(problem.domain_sizes[decision]))
        for decision in _find_unpermuted_variables(problem)
    ]
    return scalar_axes + [_Axis.from_permutation(group, range(len(group))) for group in problem.permutations]


def _generate_chunks(axes: Sequence[_Axis], decision_count: int) -> Iterator[Ints]:
    """Generate assignments (states, `decision_count`), with 0 for the variables on none of the `axes`."""
    count = math.prod(axis.count for axis in axes)
    for start in range(0, count, _CHUNK_SIZE):
        ranks = np.arange(start, min(start + _CHUNK_SIZE, count))
        assignments = np.zeros((len(ranks), decision_count), np.int64)
        for axis in reversed(axes):
            ranks, digit = np.divmod(ranks, axis.count)
            assignments[:, axis.decisions] = axis.unrank_states(digit)
        yield assignments


def generate_states(problem: Problem) -> Iterator[Ints]:
    """Generate all assignments of `problem`, in chunks."""
    return _generate_chunks(_make_axes(problem), problem.decision_count)


class Bipartition:
    """Two halves with similar state counts. The longest permutation, if it is long, is split between them."""

    def __init__(self, problem: Problem) -> None:
        self._decision_count, axes = problem.decision_count, _make_axes(problem)
        longest = max(
            (axis for axis in axes if len(axis.decisions) > _MAX_UNSPLIT_PERMUTATION),
            key=lambda a: a.count,
            default=None,
        )
        self._split_permutation = longest.decisions if longest else np.zeros(0, np.int64)
        self._left_length = len(self._split_permutation) // 2
        counts = [math.factorial(self._left_length), math.factorial(len(self._split_permutation) - self._left_length)]
        self._side_axes: tuple[list[_Axis], list[_Axis]] = ([], [])
        for axis in sorted((axis for axis in axes if axis is not longest), key=lambda axis: -axis.count):
            side = int(counts[1] <= counts[0])
            self._side_axes[side].append(axis)
            counts[side] *= axis.count
        self.is_left: Bools = np.zeros(problem.decision_count, bool)
        self.is_left[
            np.concatenate(
                [self._split_permutation[: self._left_length], *(axis.decisions for axis in self._side_axes[0])]
            )
        ] = True

    def generate_chunk_pairs(self) -> Iterator[tuple[Ints, Ints]]:
        """Generate chunks of left and right states. Each assignment is the sum of exactly one pair of them."""
        values = range(len(self._split_permutation))
        for left_values in itertools.combinations(values, self._left_length):
            left = [
                *self._side_axes[0],
                _Axis.from_permutation(self._split_permutation[: self._left_length], left_values),
            ]
            right = [
                *self._side_axes[1],
                _Axis.from_permutation(
                    self._split_permutation[self._left_length :], [k for k in values if k not in left_values]
                ),
            ]
            for left_chunk in _generate_chunks(left, self._decision_count):
                for right_chunk in _generate_chunks(right, self._decision_count):
                    yield left_chunk, right_chunk
