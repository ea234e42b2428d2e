"""Encoding constraints for one-hot groups and permutation matrices that a model states as constraints on bits.

They get the tight penalty weights of choices and permutations. Their penalties and bits are unchanged.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from qdsl._utils.arrays import Ints, compute_offsets, concatenate_ranges, group_equal_rows
from qdsl.bqm.encoding_constraints import EncodingConstraint, build_one_hot, build_permutation
from qdsl.bqm.encodings import EncodingMap
from qdsl.bqm.step_bounds import list_permutation_variables
from qdsl.bqm.tightening import select_rows
from qdsl.problem import ConstraintBlock, Encoding, Problem
from qdsl.reductions.one_hot import OneHotTerms, find_one_hot_terms


def extract_one_hot_constraints(
    blocks: Sequence[ConstraintBlock], encoding_map: EncodingMap, problem: Problem
) -> tuple[list[EncodingConstraint], list[ConstraintBlock]]:
    """Return the one-hot constraints with automatic weights in the tightened `blocks`, and each block's other rows."""
    is_bit = (problem.domain_sizes == 2) & (problem.encodings != Encoding.INDICATOR)
    is_bit[list_permutation_variables(problem)] = False
    is_automatic = [bool(np.isnan(block.weight).all()) for block in blocks]
    terms = find_one_hot_terms(blocks, is_automatic).select_equalities(is_bit)
    if not len(terms):
        return [], list(blocks)
    row_counts = np.array([len(block) for block in blocks], np.int64)
    builder = _ConstraintBuilder(terms, encoding_map, np.repeat([block.source for block in blocks], row_counts))
    extracted = list(builder.build_constraints())
    masks = np.split(builder.is_extracted, compute_offsets(row_counts)[1:-1])
    return extracted, [select_rows(block, ~mask) for block, mask in zip(blocks, masks, strict=True)]


class _ConstraintBuilder:
    """One-hot rows may overlap. Those that come first at all their bits are disjoint, as are those that come last."""

    def __init__(self, terms: OneHotTerms, encoding_map: EncodingMap, sources: Ints) -> None:
        self._terms, self._encoding_map, self._sources, self._lengths = terms, encoding_map, sources, terms.row_lengths
        last = terms.select_disjoint(prefer_last=True)
        self._last_row = np.full(terms.variable.max() + 1, -1)
        self._last_row[last.variable] = last.row
        self.is_extracted = np.zeros(len(sources), bool)

    def build_constraints(self) -> Iterator[EncodingConstraint]:
        first_rows = np.unique(self._terms.select_disjoint(prefer_last=False).row)
        for indices in group_equal_rows(np.column_stack([self._lengths[first_rows], self._sources[first_rows]])):
            rows, size = first_rows[indices], self._lengths[first_rows[indices[0]]]
            variables = self._terms.variable[
                concatenate_ranges(compute_offsets(self._lengths)[rows], self._lengths[rows])
            ].reshape(-1, size)
            source, is_in_matrix = int(self._sources[rows[0]]), np.zeros(len(rows), bool)
            self.is_extracted[rows] = True
            for members, matrices in self._find_permutation_matrices(variables):
                is_in_matrix[members] = self.is_extracted[self._last_row[matrices]] = True
                column_source = int(self._sources[self._last_row[matrices[0, 0, 0]]])
                yield from build_permutation(self._get_bits(matrices), source, column_source)
            if not is_in_matrix.all():
                yield build_one_hot(self._get_bits(variables[~is_in_matrix]), source)

    def _get_bits(self, variables: Ints) -> Ints:
        return self._encoding_map.get_first_bits(variables.ravel()).reshape(variables.shape)

    def _find_permutation_matrices(self, variables: Ints) -> Iterator[tuple[Ints, Ints]]:
        """Yield the indices and variables of each n rows of `variables` that the same n one-hot columns cross."""
        size = variables.shape[1]
        variables = np.take_along_axis(variables, np.argsort(self._last_row[variables], axis=1), axis=1)
        columns = self._last_row[variables]
        is_crossed = (columns[:, 0] >= 0) & (self._lengths[columns] == size).all(axis=1)
        candidates = np.flatnonzero(is_crossed & (np.diff(columns, axis=1) > 0).all(axis=1))
        members = np.array(
            [candidates[same] for same in group_equal_rows(columns[candidates]) if len(same) == size], np.int64
        )
        for same_source in group_equal_rows(self._sources[columns[members[:, 0], 0]]) if len(members) else ():
            yield members[same_source], variables[members[same_source]]
