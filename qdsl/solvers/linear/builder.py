"""A mixed-integer linear program under construction. Its rows may hold products until `build_milp` replaces them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, find_unique_rows
from qdsl.errors import ModelError, Span
from qdsl.problem import Polynomials, Terms
from qdsl.problem.intervals import compute_interval_bounds
from qdsl.solvers.linear.milp import Milp

type Completion = Callable[[Floats], Floats]
"""Returns the values of some auxiliary columns, given a vector in which all earlier columns are set."""


class NotLinearError(Exception):
    """The problem has no linear form within the size limits. The message is a noun phrase for the obstacle."""

    def __init__(self, obstacle: str, span: Span | None = None) -> None:
        super().__init__(obstacle)
        self.span = span

    def to_model_error(self) -> ModelError:
        message = f"HiGHS and MPS files need a model that is linear after lowering, but this one has {self}"
        return ModelError(message, self.span, "the default backend also solves nonlinear models")


@dataclass(frozen=True, eq=False)
class _RowBlock:
    expressions: Polynomials
    lower: Floats
    upper: Floats
    weight: Floats


def make_terms(rows: Ints, columns: Ints, coefficients: Array | float, row_count: int) -> Polynomials:
    """Return `row_count` polynomials, in which `rows[k]` has the term `coefficients[k] * x[columns[k]]`."""
    terms = Terms(rows, columns[:, None], np.broadcast_to(np.asarray(coefficients, float), len(rows)))
    return Polynomials.from_blocks(np.zeros(row_count), [terms])


def add_columns_to(expressions: Polynomials, columns: Ints, coefficients: Array | float) -> Polynomials:
    """Add `coefficients[k] * x[columns[k]]` to each of the `expressions`."""
    return Polynomials.add([expressions, make_terms(np.arange(len(columns)), columns, coefficients, len(columns))])


class MilpBuilder:
    """Tracks in which direction each column is pushed, so that an auxiliary column gets only the rows that it needs."""

    def __init__(self, max_entries: float, max_products: float) -> None:
        self.lower, self.upper, self.is_integer = np.zeros(0), np.zeros(0), np.zeros(0, bool)
        self.is_pushed_down: Bools = np.zeros(0, bool)
        """Whether a value below the true one could lower the cost or satisfy a row."""
        self.is_pushed_up: Bools = np.zeros(0, bool)
        self.completions: list[tuple[Ints, Completion]] = []
        self._costs = [Polynomials(np.zeros(1))]
        self._blocks: list[_RowBlock] = []
        self._entry_count, self._max_entries, self._max_products = 0, max_entries, max_products

    @property
    def is_binary(self) -> Bools:
        return self.is_integer & (self.lower == 0) & (self.upper <= 1)

    def check_size(self, entry_count: float) -> None:
        if self._entry_count + entry_count > self._max_entries:
            raise NotLinearError(f"a linear form of more than {self._max_entries:,.0f} matrix entries")

    def add_columns(
        self, lower: Array | float, upper: Array, is_integer: Array | bool, completion: Completion | None = None
    ) -> Ints:
        count = len(upper)
        columns = len(self.lower) + np.arange(count)
        self.lower, self.upper = np.append(self.lower, np.broadcast_to(lower, count)), np.append(self.upper, upper)
        self.is_integer = np.append(self.is_integer, np.broadcast_to(is_integer, count))
        self.is_pushed_down = np.append(self.is_pushed_down, np.zeros(count, bool))
        self.is_pushed_up = np.append(self.is_pushed_up, np.zeros(count, bool))
        if completion:
            self.completions.append((columns, completion))
        return columns

    def add_cost(self, polynomial: Polynomials) -> None:
        self._record_terms(polynomial, np.zeros(1, bool), np.ones(1, bool))
        self._costs.append(polynomial)

    def add_rows(
        self,
        expressions: Polynomials,
        lower: Array | float = -np.inf,
        upper: Array | float = np.inf,
        weight: Array | float = np.nan,
    ) -> None:
        """Add `lower <= expressions <= upper`. `weight` is that of the hard constraint which each row states."""
        columns = [np.broadcast_to(np.asarray(values, float), len(expressions)) for values in (lower, upper, weight)]
        self._record_terms(expressions, np.isfinite(columns[0]), np.isfinite(columns[1]))
        self._blocks.append(_RowBlock(expressions, *columns))

    def find_used_columns(self) -> Bools:
        return self.is_pushed_down | self.is_pushed_up

    def compute_bounds(self, expressions: Polynomials) -> tuple[Floats, Floats]:
        return compute_interval_bounds(expressions, self.lower, self.upper)

    def _record_terms(self, expressions: Polynomials, has_lower: Bools, has_upper: Bools) -> None:
        self.check_size(expressions.term_count)
        self._entry_count += expressions.term_count
        for terms in expressions.blocks:
            is_positive, is_above, is_below = terms.coefficient > 0, has_lower[terms.row], has_upper[terms.row]
            is_signed = (self.lower[terms.variables] < 0).any(axis=1) if terms.degree > 1 else False
            self.is_pushed_down[terms.variables[np.where(is_positive, is_below, is_above) | is_signed]] = True
            self.is_pushed_up[terms.variables[np.where(is_positive, is_above, is_below) | is_signed]] = True

    def build_milp(self) -> tuple[Milp, Floats]:
        """Return the program, and the `weight` of each of its rows."""
        blocks = [_RowBlock(Polynomials.add(self._costs), *np.array([[-np.inf], [0], [np.nan]])), *self._blocks]
        expressions = Polynomials.stack([block.expressions for block in blocks])
        if expressions.degree > 1:
            self._blocks, expressions = [], expressions.merge_terms(self.is_binary)
            has_lower = np.isfinite(np.concatenate([block.lower for block in blocks]))
            has_upper = np.isfinite(np.concatenate([block.upper for block in blocks]))
            linear = [self._replace_products(terms, has_lower, has_upper) for terms in expressions.blocks]
            expressions = Polynomials.from_blocks(expressions.constant, linear)
            expressions = Polynomials.stack([expressions, *(block.expressions for block in self._blocks)])
            blocks += self._blocks
        expressions = expressions.merge_terms(self.is_binary)
        (terms,) = expressions.blocks or (Terms(np.zeros(0, np.int64), np.zeros((0, 1), np.int64), np.zeros(0)),)
        if not (np.isfinite(terms.coefficient).all() and np.isfinite(expressions.constant).all()):
            raise NotLinearError("a product, `max`, `min` or `abs` of reals that have no finite bounds")
        cost_count, columns = np.searchsorted(terms.row, 1), terms.variables[:, 0]
        milp = Milp(
            np.bincount(columns[:cost_count], terms.coefficient[:cost_count], len(self.lower)).astype(float),
            float(expressions.constant[0]),
            self.lower,
            self.upper,
            self.is_integer,
            terms.row[cost_count:] - 1,
            columns[cost_count:],
            terms.coefficient[cost_count:],
            (np.concatenate([block.lower for block in blocks]) - expressions.constant)[1:],
            (np.concatenate([block.upper for block in blocks]) - expressions.constant)[1:],
        )
        return milp, np.concatenate([block.weight for block in blocks])[1:]

    def _replace_products(self, terms: Terms, has_lower: Bools, has_upper: Bools) -> Terms:
        """Return `terms` with a column for each distinct product, bounded by its McCormick envelope."""
        if terms.degree == 1:
            return terms
        representatives, product = find_unique_rows(terms.variables)
        self._max_products -= len(representatives)
        if self._max_products < 0:
            raise NotLinearError("too many products of variables")
        self.check_size(3 * terms.degree * len(representatives))
        factors = terms.variables[representatives]
        factors = np.take_along_axis(factors, np.argsort(~self.is_binary[factors], axis=1, kind="stable"), axis=1)
        bits, last = factors[:, :-1], factors[:, -1]
        if not self.is_binary[bits].all():
            raise NotLinearError("a product of two variables that are not binary")
        lower, upper = np.minimum(self.lower[last], 0), np.maximum(self.upper[last], 0)
        columns = self.add_columns(lower, upper, self.is_integer[last], partial(_multiply_columns, factors))
        linear = Terms(terms.row, columns[product, None], terms.coefficient)
        self._record_terms(Polynomials(np.zeros(len(has_lower)), (linear,)), has_lower, has_upper)
        for sign, is_pushed, near, far in (
            (1, self.is_pushed_up[columns], upper, lower),
            (-1, self.is_pushed_down[columns], lower, upper),
        ):
            # With sign 1: product <= upper * bit for each bit, and product <= last - lower * (number of zero bits).
            selected = np.flatnonzero(is_pushed)
            rows = add_columns_to(Polynomials.from_variables(columns[selected]), last[selected], -1)
            for bit in bits.T:
                rows = add_columns_to(rows, bit[selected], -far[selected]).add_constant(far[selected])
                gated = selected[near[selected] != 0]
                gate_rows = add_columns_to(Polynomials.from_variables(columns[gated]), bit[gated], -near[gated])
                self.add_rows(gate_rows.scale_rows(sign), upper=0)
            self.add_rows(rows.scale_rows(sign), upper=0)
        return linear


def _multiply_columns(factors: Ints, solution: Floats) -> Floats:
    return solution[factors].prod(axis=1)
