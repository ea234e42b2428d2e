"""Variable encodings: value indices as linear expressions in bits, and decoding of bits to value indices."""

from collections.abc import Iterator
from functools import cached_property, reduce

import numpy as np

from qdsl._utils.arrays import (
    Array,
    Bools,
    Ints,
    compute_offsets,
    compute_segment_ids,
    concatenate_ranges,
    group_equal_rows,
)
from qdsl.bqm.algebra import MAX_DENSE_CELLS_PER_PAIR, build_linear, build_row_sums, check_bit_count
from qdsl.bqm.bits import BinaryExpansion, BitAllocator, BitEncoder, compute_bit_lengths, sum_segments
from qdsl.bqm.eliminate_factors import PolynomialProblem
from qdsl.bqm.encoding_constraints import (
    EncodingConstraint,
    build_channelling,
    build_domain_wall,
    build_one_hot,
    build_permutation,
    build_product,
)
from qdsl.bqm.step_bounds import list_permutation_variables
from qdsl.errors import Span
from qdsl.problem import Encoding, Polynomials, Terms
from qdsl.problem.polynomials import SizeCheck

_INDICATORS_OF_TWO_BITS = {
    # Rows are value indices; columns are 1, a, b and ab. Both bits of 0..2 have coefficient 1.
    3: [[1, -1, -1, 1], [0, 1, 1, -2], [0, 0, 0, 1]],
    4: [[1, -1, -1, 1], [0, 1, 0, -1], [0, 0, 1, -1], [0, 0, 0, 1]],
}


class EncodingMap:
    """`expressions[v]` is variable v's value index wherever the bits satisfy `constraints`. Decisions come first."""

    def __init__(self, rewritten: PolynomialProblem, allocator: BitAllocator) -> None:
        self._rewritten, self._problem, self._allocator = rewritten, rewritten.problem, allocator
        problem, domain_sizes = self._problem, self._problem.domain_sizes
        self._is_permuted = np.zeros(len(domain_sizes), bool)
        self._is_permuted[list_permutation_variables(problem)] = True
        self._codes = self._choose_encodings()
        self._counts = np.select(
            [self._codes == code for code in (Encoding.INDICATOR, Encoding.BINARY, Encoding.ONEHOT)],
            [0, compute_bit_lengths(domain_sizes - 1), domain_sizes],
            domain_sizes - 1,
        )
        bits = float(self._counts.sum(dtype=float))
        check_bit_count(problem, bits, self._find_largest_declaration())
        self._owner, self._position = compute_segment_ids(self._counts), concatenate_ranges(0, self._counts)
        self._first = compute_offsets(self._counts)[:-1]
        self._binary = BinaryExpansion.from_max_values(np.where(self._codes == Encoding.BINARY, domain_sizes - 1, 0))
        allocator.allocate("decision", rewritten.sources[self._owner], self._build_labels, self._encode_bits)

        self.constraints: list[EncodingConstraint] = list(self._build_constraints())
        self._coefficients = np.where(self._codes[self._owner] == Encoding.ONEHOT, self._position, 1)
        self._coefficients[self._codes[self._owner] == Encoding.BINARY] = self._binary.coefficients
        nonzero_bits = np.flatnonzero(self._coefficients)
        parts = [
            build_linear(len(domain_sizes), self._owner[nonzero_bits], nonzero_bits, self._coefficients[nonzero_bits])
        ]
        for indicated in self._group_by_encoding(problem.first_indicator >= 0):
            indicators = problem.first_indicator[indicated, None] + np.arange(domain_sizes[indicated[0]])
            parts.append(self._build_indicators(indicated).sum_rows_into(indicators.ravel(), len(domain_sizes)))
        self.expressions = Polynomials.add(parts)

    def _find_largest_declaration(self) -> Span | None:
        """Return the span of the declaration whose decisions take the most bits."""
        names = self._problem.names
        totals = np.bincount(names.block_indices, self._counts[: self._problem.decision_count])
        return names.blocks[totals.argmax()].span if len(totals) else None

    def expand_to_bits(self, polynomials: Polynomials, term_guard: SizeCheck) -> Polynomials:
        """Return `polynomials` with each variable replaced by its expression. `term_guard` checks the term count."""
        widths = (self.expressions.term_counts + (self.expressions.constant != 0)).astype(float)
        if widths.max(initial=0) <= 1:
            return polynomials.substitute_variables(self.expressions)
        counts = [float(reduce(np.multiply, map(widths.take, b.variables.T)).sum()) for b in polynomials.blocks]
        term_guard(sum(counts))
        if len(polynomials) == 1 and polynomials.degree == 2:
            *lower, pairs = polynomials.blocks
            used = np.bincount(pairs.variables.ravel("K"), minlength=len(widths)) > 0
            is_dense = (widths @ used) ** 2 < MAX_DENSE_CELLS_PER_PAIR * counts[-1]
            if is_dense and (self._codes[used] != Encoding.INDICATOR).all():
                rest = Polynomials.from_blocks(polynomials.constant, lower).substitute_variables(self.expressions)
                return Polynomials.add([rest, self._expand_dense_pairs(pairs, used)])
        return polynomials.substitute_variables(self.expressions)

    def _expand_dense_pairs(self, pairs: Terms, used: Bools) -> Polynomials:
        """Expand `pairs` over the `used` variables' bits as a matrix, so that the terms need no sorting or merging."""
        index, count = np.cumsum(used) - 1, np.count_nonzero(used)
        matrix_by_variable = np.zeros((count, count))
        for block in Polynomials(np.zeros(1), (pairs,)).merge_terms(np.zeros(len(used), bool)).blocks:
            matrix_by_variable[*index[block.variables.T]] = block.coefficient
        bits = np.flatnonzero(used[self._owner])
        owner_indices, coefficients = index[self._owner[bits]], self._coefficients[bits]
        matrix = ((matrix_by_variable + matrix_by_variable.T)[owner_indices] * coefficients[:, None]).take(
            owner_indices, axis=1
        )
        matrix *= coefficients
        upper_triangle = Terms.from_matrix(matrix, ~np.tri(len(bits), dtype=bool) & (matrix != 0), bits)
        return Polynomials.from_blocks(
            np.zeros(1), [*build_row_sums(bits[None], matrix.diagonal() / 2).blocks, upper_triangle]
        )

    def get_first_bits(self, variables: Ints) -> Ints:
        """Return the index of the first bit of each of `variables`."""
        return self._first[variables]

    @property
    def decision_bit_count(self) -> int:
        return int(self._counts[: self._problem.decision_count].sum())

    def decode(self, bits: Array) -> Ints:
        """Return the assignments (samples, decisions) of `bits`, repairing invalid one-hot groups."""
        count, domain_sizes = self.decision_bit_count, self._problem.domain_sizes
        assignments = sum_segments(
            bits[:, :count] * self._coefficients[:count], self._counts[: self._problem.decision_count]
        )
        for variables in self._group_by_encoding(
            (self._codes == Encoding.ONEHOT) & (np.arange(len(domain_sizes)) < assignments.shape[1])
        ):
            assignments[:, variables] = bits[:, self._get_bit_matrix(variables)].argmax(axis=2)
        for group in self._problem.permutations:
            if len(group) > 1:
                assignments[:, group] = _repair_permutations(
                    bits[:, self._get_bit_matrix(group)], assignments[:, group]
                )
        return assignments

    def _choose_encodings(self) -> Array:
        problem = self._problem
        codes = problem.encodings.copy()
        # A domain wall has as many bits as a unary encoding, and linear indicators.
        codes[(codes == Encoding.UNARY) & (problem.first_indicator >= 0)] = Encoding.DOMAINWALL
        codes[(problem.domain_sizes <= 2) & (codes != Encoding.INDICATOR)] = Encoding.BINARY
        codes[self._is_permuted & (problem.domain_sizes > 1)] = Encoding.ONEHOT
        return codes

    def _group_by_encoding(self, mask: Array) -> list[Ints]:
        """Return the variables selected by `mask`, grouped by encoding and domain size."""
        selected = np.flatnonzero(mask)
        return [
            selected[group]
            for group in group_equal_rows(
                np.column_stack([self._codes[selected], self._problem.domain_sizes[selected]])
            )
        ]

    def _get_bit_matrix(self, variables: Ints) -> Ints:
        return self._first[variables, None] + np.arange(self._counts[variables[0]])

    def _encode_bits(self, assignments: Ints, _: Array) -> Array:
        value_index, code = assignments[:, self._owner], self._codes[self._owner]
        bits = np.where(code == Encoding.ONEHOT, value_index == self._position, value_index > self._position)
        bits[:, code == Encoding.BINARY] = self._binary.encode(assignments)
        return bits

    def _build_constraints(self) -> Iterator[EncodingConstraint]:
        for variables in self._group_by_encoding((self._codes == Encoding.ONEHOT) & ~self._is_permuted):
            yield build_one_hot(self._get_bit_matrix(variables))
        for variables in self._group_by_encoding(self._codes == Encoding.DOMAINWALL):
            yield build_domain_wall(self._get_bit_matrix(variables))
        for size in sorted({len(group) for group in self._problem.permutations} - {0, 1}):
            matrices = [self._get_bit_matrix(group) for group in self._problem.permutations if len(group) == size]
            yield from build_permutation(np.stack(matrices))

    def _build_indicators(self, variables: Ints) -> Polynomials:
        """Return the concatenated indicator expressions of the variables `group_indices`, of one encoding and size."""
        bits, size, code = (
            self._get_bit_matrix(variables),
            int(self._problem.domain_sizes[variables[0]]),
            self._codes[variables[0]],
        )
        count = len(variables) * size
        rows = np.arange(count).reshape(len(variables), size)
        if code == Encoding.ONEHOT:
            return Polynomials.from_variables(bits.ravel())
        if code == Encoding.DOMAINWALL or size <= 2:
            steps = [build_linear(count, rows[:, 1:], bits), build_linear(count, rows[:, :-1], bits, -1)]
            return Polynomials.add(steps).add_constant(rows.ravel() % size == 0)
        if size in _INDICATORS_OF_TWO_BITS:
            table = np.array(_INDICATORS_OF_TWO_BITS[size], float)
            product = self._allocate_auxiliaries(
                variables, ["both"], lambda _, earlier_bits: earlier_bits[:, bits].min(axis=2)
            )
            triples = np.column_stack([bits, product])
            self.constraints.append(build_product(triples))
            value_index, column = np.nonzero(table[:, 1:])
            expressions = build_linear(count, rows[:, value_index], triples[:, column], table[value_index, column + 1])
            return expressions.add_constant(np.tile(table[:, 0], len(variables)))
        check_bit_count(self._problem, len(self._allocator) + count)
        names = [f"is{value_index}" for value_index in range(size)]
        one_hot_bits = self._allocate_auxiliaries(
            variables, names, lambda assignments, _: assignments[:, variables, None] == np.arange(size)
        )
        self.constraints.append(build_channelling(one_hot_bits, build_row_sums(bits, self._coefficients[bits])))
        return Polynomials.from_variables(one_hot_bits.ravel())

    def _allocate_auxiliaries(self, variables: Ints, suffixes: list[str], encoder: BitEncoder) -> Ints:
        """Allocate and return auxiliary bits (variables, suffixes), whose values `encoder` computes."""
        return self._allocator.allocate(
            "auxiliary",
            np.repeat(self._rewritten.sources[variables], len(suffixes)),
            lambda: [f"{self._names[variable]}.{suffix}" for variable in variables.tolist() for suffix in suffixes],
            lambda assignments, bits: encoder(assignments, bits).reshape(len(assignments), -1),
        ).reshape(len(variables), -1)

    @cached_property
    def _names(self) -> list[str]:
        return self._rewritten.build_names()

    def _build_labels(self) -> list[str]:
        problem, names = self._problem, np.array(self._names, object)
        blocks = np.full(len(problem.domain_sizes), -1)
        blocks[: problem.decision_count] = problem.names.block_indices
        labels = names[self._owner]
        for variables in group_equal_rows(np.column_stack([blocks, self._codes, problem.domain_sizes])):
            if self._counts[variables[0]] and any(suffixes := self._build_suffixes(variables[0], blocks[variables[0]])):
                labels[self._get_bit_matrix(variables)] = names[variables, None] + np.array(suffixes, object)
        return list(labels)

    def _build_suffixes(self, variable: int, block_index: int) -> list[str]:
        size, code = int(self._problem.domain_sizes[variable]), self._codes[variable]
        block = self._problem.names.blocks[block_index] if block_index >= 0 else None
        first_power = block.first_power if block else 0
        if code == Encoding.UNARY:
            return [f".u{position}" for position in range(size - 1)]
        if code == Encoding.BINARY and (size > 2 or first_power):
            return [f".b{first_power + position}" for position in range(self._counts[variable])]
        value_labels = block.value_names if block and len(block.value_names) == size else range(size)
        if code == Encoding.ONEHOT:
            return [f"={label}" for label in value_labels]
        if code == Encoding.DOMAINWALL:
            return [f">={label}" for label in value_labels[1:]]
        return [f"={value_labels[1]}" if block and block.value_names else ""]


def _repair_permutations(matrices: Array, first_set: Ints) -> Ints:
    """Return a permutation for each of `matrices` (samples, entries, values), keeping `first_set` where that is one.

    Otherwise each entry greedily takes an unused value, preferring one whose bit is set.
    """
    size = matrices.shape[1]
    has_duplicates = (np.sort(first_set, axis=1) != np.arange(size)).any(axis=1)
    invalid = np.flatnonzero(has_duplicates | (matrices.max(axis=2).min(axis=1) == 0))
    if not len(invalid):
        return first_set
    matrices, sample_indices = matrices[invalid], np.arange(len(invalid))
    scores = np.where(matrices > 0, size + 1, -matrices.sum(axis=1, keepdims=True, dtype=np.int32))
    # Entries with a set bit choose first, so that an entry with none cannot take their value.
    entry_order = np.argsort(~matrices.any(axis=2), axis=1, kind="stable")
    is_free, assignments = np.ones((len(invalid), size), bool), first_set.copy()
    for entries in entry_order.T:
        assignments[invalid, entries] = selected = np.where(is_free, scores[sample_indices, entries], -size - 1).argmax(
            axis=1
        )
        is_free[sample_indices, selected] = False
    return assignments
