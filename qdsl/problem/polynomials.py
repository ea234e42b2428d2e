"""A flat array of polynomials in numbered variables, and its arithmetic."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, compute_offsets, compute_segment_ids, concatenate_ranges
from qdsl.problem.terms import Terms

__all__ = ["Polynomials", "SizeCheck", "Terms"]

type SizeCheck = Callable[[float], None]
"""Raises if a term count exceeds the limit."""

_BATCH_VALUES = 2**22
_MAX_BROADCAST_AXES = 32


@dataclass(frozen=True, eq=False)
class Polynomials:
    """One polynomial per entry of `constant`. `blocks` has at most one `Terms` per degree, in ascending order.

    Until like terms are merged, terms are unordered, and both terms and their variables may repeat.
    """

    constant: Floats
    blocks: tuple[Terms, ...] = ()

    @staticmethod
    def from_blocks(constant: Array, blocks: Iterable[Terms] = ()) -> Polynomials:
        """Build polynomials from `blocks` that may be empty or share a degree."""
        by_degree: dict[int, list[Terms]] = {}
        for block in blocks:
            if len(block):
                by_degree.setdefault(block.degree, []).append(block)
        return Polynomials(
            np.asarray(constant, float), tuple(Terms.concatenate_blocks(by_degree[key]) for key in sorted(by_degree))
        )

    @staticmethod
    def from_variables(ids: Ints) -> Polynomials:
        """Return the polynomials `x[ids]`."""
        return Polynomials.from_blocks(
            np.zeros(len(ids)), [Terms(np.arange(len(ids)), ids[:, None], np.ones(len(ids)))]
        )

    @staticmethod
    def stack(parts: Sequence[Polynomials]) -> Polynomials:
        """Concatenate the rows of `parts`."""
        blocks, start = [], 0
        for part in parts:
            blocks += [Terms(b.row + start, b.variables, b.coefficient) for b in part.blocks]
            start += len(part)
        return Polynomials.from_blocks(np.concatenate([np.zeros(0), *(part.constant for part in parts)]), blocks)

    @staticmethod
    def add(parts: Sequence[Polynomials]) -> Polynomials:
        """Sum `parts` row by row."""
        return Polynomials.from_blocks(
            np.sum([p.constant for p in parts], axis=0), (b for p in parts for b in p.blocks)
        )

    def __len__(self) -> int:
        return len(self.constant)

    @property
    def degree(self) -> int:
        return self.blocks[-1].degree if self.blocks else 0

    @property
    def term_count(self) -> int:
        return sum(map(len, self.blocks))

    @cached_property
    def term_counts(self) -> Ints:
        """The number of non-constant terms in each row."""
        return sum((np.bincount(b.row, minlength=len(self)) for b in self.blocks), np.zeros(len(self), np.int64))

    def scale_rows(self, factor: Array | float) -> Polynomials:
        """Multiply each row by its `factor`. A zero factor clears the row, even of non-finite terms."""
        factor = np.asarray(factor, float)
        if factor.size and (factor == 1).all():
            return self
        if not factor.ndim and factor:
            blocks = [Terms(b.row, b.variables, b.coefficient * factor) for b in self.blocks]
            return Polynomials(self.constant * factor, tuple(blocks))
        factor = np.broadcast_to(factor, len(self))
        blocks = [Terms(b.row, b.variables, b.coefficient * factor[b.row]) for b in self.blocks]
        if factor.all():
            return Polynomials(self.constant * factor, tuple(blocks))
        nonzero = factor != 0
        return Polynomials.from_blocks(
            np.where(nonzero, self.constant, 0) * factor, (b.select(nonzero[b.row]) for b in blocks)
        )

    def add_constant(self, amount: Array | float) -> Polynomials:
        return Polynomials(self.constant + amount, self.blocks)

    def take_rows(self, rows: Ints) -> Polynomials:
        """Select `rows`, which may repeat."""
        blocks = []
        for block in self.blocks:
            position, term = self._find_row_terms(block, rows)
            blocks.append(Terms(position, block.variables[term], block.coefficient[term]))
        return Polynomials.from_blocks(self.constant[rows], blocks)

    def sum_rows_into(self, target_rows: Ints, count: int) -> Polynomials:
        """Return `count` polynomials, with row r added to polynomial `target_rows[r]`."""
        blocks = tuple(Terms(target_rows[b.row], b.variables, b.coefficient) for b in self.blocks)
        return Polynomials(np.bincount(target_rows, self.constant, count).astype(float), blocks)

    def sum_rows(self) -> Polynomials:
        """Sum all rows into one."""
        blocks = tuple(Terms(np.zeros(len(b), np.int64), b.variables, b.coefficient) for b in self.blocks)
        return Polynomials(self.constant.sum(keepdims=True), blocks)

    def multiply_rows(self, other: Polynomials) -> Polynomials:
        """Multiply by `other` row by row; the product has about `counts @ other.counts` terms."""
        blocks: list[Terms] = []
        for left_factor, right_factor in ((self, other), (other, self)):
            if right_factor.constant.any():
                blocks += left_factor.scale_rows(right_factor.constant).blocks
        for left in self.blocks:
            for right in other.blocks:
                if not _has_one_term_per_row(right, len(self)):
                    position, term = other._find_row_terms(right, left.row)
                    first, second = left.select(position), right.select(term)
                else:
                    first, second = left, right if _has_one_term_per_row(left, len(self)) else right.select(left.row)
                columns = [*first.variables.T, *second.variables.T]
                blocks.append(Terms.from_columns(first.row, columns, first.coefficient * second.coefficient))
        return Polynomials.from_blocks(self.constant * other.constant, blocks)

    def rename_variables(self, new_id: Ints) -> Polynomials:
        return Polynomials(self.constant, tuple(replace(b, variables=new_id[b.variables]) for b in self.blocks))

    def substitute_variables(self, expressions: Polynomials) -> Polynomials:
        """Substitute `expressions[v]` for each variable v."""
        return Polynomials.add(
            [Polynomials(self.constant), *(expressions._substitute_into(b, len(self)) for b in self.blocks)]
        )

    def merge_terms(self, is_binary: Bools) -> Polynomials:
        """Sort the terms, add like terms, drop zeros, and apply x^2 = x to the variables flagged in `is_binary`."""
        reduced = Polynomials.from_blocks(
            self.constant, (part for b in self.blocks for part in b.normalize_variables(is_binary))
        )
        return Polynomials.from_blocks(self.constant, map(Terms.add_like_terms, reduced.blocks))

    def evaluate(self, x: Array) -> Floats:
        """Return the values (samples, rows) at the points `x` (samples, variables)."""
        values = np.tile(self.constant, (len(x), 1))
        for block in self.blocks:
            batch_size = max(1, _BATCH_VALUES // len(block))
            for start in range(0, len(x), batch_size):
                points = x[start : start + batch_size]
                values[start : start + batch_size] += self._sum_by_row(block, _evaluate_terms(block, points))
        return values

    def compute_bounds(self, domain_sizes: Ints) -> tuple[Floats, Floats]:
        """Return termwise lower and upper bounds of each row for 0 <= x[v] < `domain_sizes[v]`."""
        lower, upper, max_values = self.constant.copy(), self.constant.copy(), domain_sizes[None] - 1.0
        for block in self.blocks:
            all_bits = len(domain_sizes) < len(block) and (domain_sizes == 2).all()
            extreme = block.coefficient[None] if all_bits else _evaluate_terms(block, max_values)
            lower += self._sum_by_row(block, np.minimum(extreme, 0))[0]
            upper += self._sum_by_row(block, np.maximum(extreme, 0))[0]
        return lower, upper

    def _sum_by_row(self, block: Terms, terms: Floats) -> Array:
        """Reduce (samples, terms) to (samples, rows). Values and bounds share this, so that they round identically."""
        if len(self) == 1:
            return terms.sum(axis=1, keepdims=True)
        position = block.row + len(self) * np.arange(len(terms))[:, None] if len(terms) > 1 else block.row
        return np.bincount(position.ravel(), terms.ravel(), len(terms) * len(self)).reshape(len(terms), len(self))

    def _substitute_into(self, block: Terms, count: int) -> Polynomials:
        """Return the `count` polynomials of `block`, with these expressions substituted for its variables."""
        if self.degree == 1 and (width := self._get_common_width(block)):
            return Polynomials(np.zeros(count), (self._broadcast_into(block, width, count),))
        product = self.take_rows(block.variables[:, 0]).scale_rows(block.coefficient)
        for column in block.variables.T[1:]:
            product = product.multiply_rows(self.take_rows(column))
        return product.sum_rows_into(block.row, count)

    def _broadcast_into(self, block: Terms, width: int, count: int) -> Terms:
        """Substitute linear expressions of equal `width` by broadcasting, with one axis per factor."""
        (linear,) = self.blocks
        order, _, starts = self._get_row_index(linear)
        terms = order.take(starts[:-1, None] + np.arange(width), mode="clip")
        variables, coefficients = linear.variables[terms, 0], linear.coefficient[terms]
        unit_shape = [len(block), *[1] * block.degree]
        coefficient, columns = block.coefficient.reshape(unit_shape), []
        for axis, column in enumerate(block.variables.T, 1):
            shape = [*unit_shape[:axis], width, *unit_shape[axis + 1 :]]
            columns.append(variables.take(column, axis=0).reshape(shape))
            if width > 1 or (linear.coefficient != 1).any():
                coefficient = coefficient * coefficients.take(column, axis=0).reshape(shape)
        return Terms.from_columns(block.row.reshape(unit_shape) if count > 1 else None, columns, coefficient)

    def _get_common_width(self, block: Terms) -> int:
        """Return the common term count of the expressions that `block` reads if none has a constant, else 0."""
        widths = np.where(self.constant == 0, self.term_counts, 0)
        if widths.min() < widths.max():
            used = np.zeros(len(self), bool)
            used[block.variables.ravel("K")] = True
            widths = widths[used]
        return int(widths[0]) if widths.min() == widths.max() and block.degree < _MAX_BROADCAST_AXES else 0

    @cached_property
    def _row_indices(self) -> dict[int, tuple[Ints, Ints, Ints]]:
        return {}

    def _get_row_index(self, block: Terms) -> tuple[Ints, Ints, Ints]:
        """Return the terms of `block` in row order, and each row's count and start among them."""
        if block.degree not in self._row_indices:
            counts = np.bincount(block.row, minlength=len(self))
            self._row_indices[block.degree] = np.argsort(block.row, kind="stable"), counts, compute_offsets(counts)
        return self._row_indices[block.degree]

    def _find_row_terms(self, block: Terms, rows: Ints) -> tuple[Ints, Ints]:
        """Return each pair of a position in `rows` and a term of `block` in that row."""
        if len(rows) >= len(self) and _has_one_term_per_row(block, len(self)):
            return np.arange(len(rows)), rows
        order, counts, starts = self._get_row_index(block)
        row_counts = counts[rows]
        return compute_segment_ids(row_counts), order[concatenate_ranges(starts[rows], row_counts)]


def _evaluate_terms(block: Terms, points: Array) -> Floats:
    """Return the values (samples, terms) of `block` at `points`."""
    products: Floats = block.coefficient * points.take(block.variables[:, 0], axis=1)
    for column in block.variables.T[1:]:
        products *= points.take(column, axis=1)
    return products


def _has_one_term_per_row(block: Terms, rows: int) -> bool:
    return len(block) == rows and bool((block.row[1:] > block.row[:-1]).all())
