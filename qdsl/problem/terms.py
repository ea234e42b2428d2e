"""Monomials of one degree, and the merging of like terms.

These arrays hold millions of terms, so they are processed one column at a time and copied only when they change.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, find_unique_rows

CANCELLATION_EPSILON = 1e-14
"""A non-integer sum this small relative to its terms is rounding error."""

_MAX_MERGED_RUNS = 16  # up to which merging sorted runs beats sorting afresh


@dataclass(frozen=True, eq=False)
class Terms:
    """Monomials of one degree: polynomial `row[t]` holds `coefficient[t] * prod(x[variables[t]])`."""

    row: Ints
    variables: Ints  # (terms, degree)
    coefficient: Floats

    @staticmethod
    def from_columns(row: Ints | None, columns: Sequence[Array], coefficient: Floats) -> Terms:
        """Build terms from `columns` that broadcast to the shape of `coefficient`. Without `row`, all are in row 0."""
        variables = np.empty((len(columns), *coefficient.shape), np.int64)
        for position, column in enumerate(columns):
            variables[position] = column
        rows = np.zeros(coefficient.size, np.int64) if row is None else np.broadcast_to(row, coefficient.shape).ravel()
        return Terms(rows, variables.reshape(len(columns), coefficient.size).T, coefficient.ravel())

    @staticmethod
    def from_matrix(matrix: Floats, mask: Bools, variables: Ints) -> Terms:
        """Build terms from the entries of `matrix` flagged in `mask`; its rows and columns stand for `variables`."""
        first, second = np.repeat(variables, mask.sum(axis=1)), np.broadcast_to(variables, matrix.shape)[mask]
        return Terms.from_columns(None, [first, second], matrix[mask])

    @staticmethod
    def concatenate_blocks(blocks: Sequence[Terms]) -> Terms:
        if len(blocks) == 1:
            return blocks[0]
        count = sum(map(len, blocks))
        variables = np.empty((blocks[0].degree, count), np.int64)
        np.concatenate([b.variables.T for b in blocks], axis=1, out=variables)
        rows = (
            np.concatenate([b.row for b in blocks]) if any(b.row.any() for b in blocks) else np.zeros(count, np.int64)
        )
        return Terms(rows, variables.T, np.concatenate([b.coefficient for b in blocks]))

    @property
    def degree(self) -> int:
        return self.variables.shape[1]

    def __len__(self) -> int:
        return len(self.row)

    def select(self, selection: Array) -> Terms:
        indices = np.flatnonzero(selection) if selection.dtype == bool else selection
        rows = (
            self.row[indices] if len(indices) < len(self) // 8 or self.row.any() else np.zeros(len(indices), np.int64)
        )
        if self.variables.flags.f_contiguous:
            return Terms(rows, self.variables.T.take(indices, axis=1).T, self.coefficient[indices])
        return Terms(rows, self.variables.take(indices, axis=0), self.coefficient[indices])

    def normalize_variables(self, is_binary: Bools) -> list[Terms]:
        """Sort each term's variables, and remove repeats of those flagged in `is_binary`."""
        if (self.variables[:, 1:] > self.variables[:, :-1]).all():
            return [self]
        if self.degree == 2:
            return self._normalize_pairs(is_binary)
        variables = np.sort(self.variables, axis=1)
        keep = np.ones(variables.shape, bool)
        keep[:, 1:] = (variables[:, 1:] != variables[:, :-1]) | ~is_binary[variables[:, 1:]]
        degrees = keep.sum(axis=1)
        parts = []
        for degree in np.flatnonzero(np.bincount(degrees)):
            has_degree = degrees == degree
            selected = variables[has_degree][keep[has_degree]].reshape(-1, degree)
            parts.append(Terms(self.row[has_degree], selected, self.coefficient[has_degree]))
        return parts

    def _normalize_pairs(self, is_binary: Bools) -> list[Terms]:
        """Keep the square of a binary with coefficient 0, which is cheaper than compacting the arrays."""
        sorted_pairs = np.empty((2, len(self)), np.int64)
        first, second = self.variables.T
        np.minimum(first, second, out=sorted_pairs[0])
        np.maximum(first, second, out=sorted_pairs[1])
        repeated = np.flatnonzero(sorted_pairs[0] == sorted_pairs[1])
        repeated = repeated[is_binary[sorted_pairs[0, repeated]]]
        coefficient = self.coefficient.copy() if len(repeated) else self.coefficient
        if len(repeated):
            coefficient[repeated] = 0
        return [
            Terms(self.row[repeated], sorted_pairs[0, repeated, None], self.coefficient[repeated]),
            Terms(self.row, sorted_pairs.T, coefficient),
        ]

    def add_like_terms(self) -> Terms:
        """Sort by row and variables, add like terms and drop zeros."""
        width, row_width = int(self.variables.max(initial=0)).bit_length(), int(self.row.max()).bit_length()
        if row_width + self.degree * width > 62:
            representatives, inverse = find_unique_rows(np.column_stack([self.row, self.variables]))
            nonzero, sums = _sum_by_index(inverse, self.coefficient)
            return Terms(self.row[representatives[nonzero]], self.variables[representatives[nonzero]], sums)
        keys = np.add(self.variables[:, 0], self.row << width if row_width else 0, dtype=np.int64)
        for column in self.variables.T[1:]:
            keys <<= width
            keys |= column
        if not (descent_count := int(np.count_nonzero(keys[1:] <= keys[:-1]))):
            return self if self.coefficient.all() else self.select(self.coefficient != 0)
        if keys.max() < 4 * len(keys):
            keys, sums = _sum_by_index(keys, self.coefficient)
        else:
            keys, sums = _sum_by_sorting(keys, self.coefficient, descent_count)
        variables = np.empty((self.degree, len(keys)), np.int64)
        for column in variables[::-1]:
            np.bitwise_and(keys, (1 << width) - 1, out=column)
            keys >>= width
        return Terms(keys if row_width else np.zeros(len(keys), np.int64), variables.T, sums)


def _sum_by_index(indices: Ints, values: Floats) -> tuple[Ints, Array]:
    """Return the `indices` whose `values` sum to more than rounding error, and those sums."""
    sums = np.bincount(indices, values)
    nonzero = np.flatnonzero(sums != 0)
    sums = sums[nonzero]
    minima, maxima = values.min(), values.max()
    # Only a sum that is tiny relative to all the values together needs its own magnitude.
    near_zero = (
        np.flatnonzero(np.abs(sums) < CANCELLATION_EPSILON * len(values) * max(maxima, -minima))
        if minima < 0 < maxima
        else nonzero[:0]
    )
    near_zero = near_zero[sums[near_zero] != np.rint(sums[near_zero])]
    if len(near_zero):
        cancelled = near_zero[
            np.abs(sums[near_zero]) < CANCELLATION_EPSILON * np.bincount(indices, np.abs(values))[nonzero[near_zero]]
        ]
        if len(cancelled):
            return np.delete(nonzero, cancelled), np.delete(sums, cancelled)
    return nonzero, sums


def _sum_by_sorting(keys: Ints, values: Floats, descent_count: int) -> tuple[Ints, Floats]:
    """Do the same for `keys` that are too sparse to be indices. `keys` is overwritten."""
    shift = len(keys).bit_length()
    if descent_count < _MAX_MERGED_RUNS or int(keys.max()).bit_length() + shift > 63:
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
    else:
        # A sort of keys that carry their own indices is three times as fast as an argsort.
        keys <<= shift
        keys |= np.arange(len(keys))
        keys.sort()
        order = keys & ((1 << shift) - 1)
        keys >>= shift
    values = values[order]
    is_first = np.append(True, keys[1:] != keys[:-1])
    if is_first.all():
        return (keys, values) if values.all() else (keys[values != 0], values[values != 0])
    nonzero, sums = _sum_by_index(np.cumsum(is_first, out=order), values)
    nonzero -= 1
    return keys[is_first][nonzero], sums
