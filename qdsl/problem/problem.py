"""The representation that lowering produces and solvers take: structure over discrete variables, not yet bits.

Variable v takes a value index in `range(domain_sizes[v])`; lowering defines what each index stands for. The task is to
minimise the costs, soft constraints and soft factors subject to the permutations, hard constraints and hard factors.
The `source` of a block is the index of its statement in `Problem.sources`.
"""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Literal

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, compute_segment_ids, concatenate_ranges
from qdsl.errors import Span
from qdsl.limits import Limits
from qdsl.problem.bounds import compute_indicator_bounds
from qdsl.problem.global_terms import GlobalTerm
from qdsl.problem.names import Names
from qdsl.problem.polynomials import Polynomials

_LARGE_OFFSET = 1e6
_BATCH_VALUES = 2**22
_ROW_TOLERANCE = 1e-12  # relative to the bounds of a non-integer expression


class Encoding(IntEnum):
    """The bit encoding of a value index. The first two are for ordered numbers, the next two for categories."""

    BINARY = 0
    UNARY = 1
    ONEHOT = 2
    DOMAINWALL = 3
    INDICATOR = 4  # 1 when another variable has one given value: see `Problem.first_indicator`


@dataclass(frozen=True, eq=False)
class Cost:
    """One polynomial, added to the objective."""

    polynomial: Polynomials
    source: int


@dataclass(frozen=True, eq=False)
class ConstraintBlock:
    """`lower <= expression <= upper` for each of the merged `expressions`; either bound may be infinite.

    The violation is an expression's distance from that interval. A soft row costs `weight * violation^2`: with equal
    bounds it is a square, and only then may its weight be negative. A hard row must hold; its weight is the user's
    penalty per squared violation in a BQM, or NaN for an automatic one. Where `is_integer` is set, all of a row's
    numbers are integers. Hard rows and soft inequalities are scaled to integers whenever their coefficients have a
    common step.
    """

    expressions: Polynomials
    lower: Floats
    upper: Floats
    weight: Floats
    is_integer: Bools
    is_hard: bool
    source: int
    absolute_tolerance: float = 0.0
    """The violation that the model tolerates in any non-integer row."""

    def __len__(self) -> int:
        return len(self.lower)

    def select(self, rows: Ints) -> ConstraintBlock:
        columns = (self.lower[rows], self.upper[rows], self.weight[rows], self.is_integer[rows])
        return ConstraintBlock(
            self.expressions.take_rows(rows), *columns, self.is_hard, self.source, self.absolute_tolerance
        )

    def compute_tolerances(self, domain_sizes: Ints) -> Floats:
        """Return the violation of each row that counts as rounding error."""
        lower, upper = self.expressions.compute_bounds(domain_sizes)
        return np.where(
            self.is_integer,
            0,
            np.maximum(_ROW_TOLERANCE * np.maximum(np.abs(lower), np.abs(upper)), self.absolute_tolerance),
        )

    def compute_violations(self, assignments: Array) -> Floats:
        """Return the violations (samples, rows) of the complete `assignments`."""
        values = self.expressions.evaluate(assignments)
        return np.maximum(np.maximum(self.lower - values, values - self.upper), 0)


@dataclass(frozen=True, eq=False)
class Factors:
    """Tables: factor f has the value `weight[f] * entries[offset[f] + strides[f] @ assignment[scope[f]]]`.

    Strides (n, 1) index a table by two value indices and (1, -1) by their difference; factors with equal data share
    their entries. A scope has no repeats and no indicators. Entries are finite, and arbitrary where a permutation
    excludes them. A hard factor's entries are 1 where it is violated, else 0; its weight is the user's, or NaN for an
    automatic one.
    """

    scope: Ints  # (factors, arity)
    strides: Ints  # (factors, arity)
    offset: Ints
    weight: Floats
    entries: Floats
    is_hard: bool
    source: int

    def __len__(self) -> int:
        return len(self.offset)

    def select(self, selection: Array) -> Factors:
        columns = (self.scope[selection], self.strides[selection], self.offset[selection], self.weight[selection])
        return Factors(*columns, self.entries, self.is_hard, self.source)

    def trim_entries(self, domain_sizes: Ints) -> Factors:
        """Drop the leading and trailing entries that scopes with these `domain_sizes` cannot index."""
        index_ranges = self.strides * (domain_sizes - 1)
        first = (self.offset + np.minimum(index_ranges, 0).sum(axis=1)).min()
        last = (self.offset + np.maximum(index_ranges, 0).sum(axis=1)).max()
        return replace(self, offset=self.offset - first, entries=self.entries[first : last + 1])

    def look_up_entries(self, assignments: Array) -> Floats:
        """Return the entries (samples, factors) that `assignments` select."""
        return self.entries[self.offset + (assignments[:, self.scope] * self.strides).sum(axis=2)]


@dataclass(frozen=True, eq=False)
class Definition:
    """Variables determined by earlier ones. Merged expression k belongs to `variables[owner[k]]`; `owner` is sorted.

    With "max", the value index is the maximum of the variable's expressions, which is always within its domain. With
    "at_least" each variable has one expression, and is 1 where that is >= 0. With "quotient" and "remainder" it
    has two, a non-negative dividend and a constant divisor; only an expanded problem has these kinds, and local search
    does not take them. All coefficients are integers.
    """

    kind: Literal["max", "at_least", "quotient", "remainder"]
    variables: Ints
    expressions: Polynomials
    owner: Ints
    source: int

    def compute_values(self, assignments: Array) -> Array:
        values = self.expressions.evaluate(assignments)
        if self.kind == "at_least":
            return values >= 0
        if self.kind != "max":
            return np.divmod(values[:, ::2], values[:, 1::2])[self.kind == "remainder"]
        return np.maximum.reduceat(values, np.searchsorted(self.owner, np.arange(len(self.variables))), axis=1)


@dataclass(frozen=True, eq=False)
class Problem:
    """The first `decision_count` variables are free. The others are indicators or follow from `definitions`."""

    domain_sizes: Ints
    encodings: Array
    decision_count: int
    first_indicator: Ints
    """Variable `first_indicator[v] + k` is 1 when v has value index k, else 0; -1 where v has no indicators."""
    names: Names
    permutations: tuple[Ints, ...] = ()
    """Groups of n one-hot decisions of size n, each group taking every value once."""
    definitions: tuple[Definition, ...] = ()
    costs: tuple[Cost, ...] = ()
    constraints: tuple[ConstraintBlock, ...] = ()
    factors: tuple[Factors, ...] = ()
    sources: tuple[Span | None, ...] = (None,)
    limits: Limits = field(default_factory=Limits)
    global_terms: tuple[GlobalTerm, ...] = ()
    initial: Ints | None = None
    """A value index for every decision, to start the search from. Its permutations are valid; it may violate
    constraints. Code that changes the decisions must map it or drop it.
    """

    @staticmethod
    def from_domain_sizes(domain_sizes: Array, encodings: Array | Encoding = Encoding.BINARY) -> Problem:
        """Return an empty problem over variables of these `domain_sizes`, to extend with `dataclasses.replace`."""
        count = len(domain_sizes)
        codes = np.broadcast_to(np.asarray(encodings, np.int8), count)
        return Problem(np.asarray(domain_sizes, np.int64), codes, count, np.full(count, -1), Names.from_count(count))

    @property
    def parents(self) -> Ints:
        """For an indicator, the variable that it indicates; for any other variable, itself."""
        parents = np.arange(len(self.domain_sizes))
        indicated = np.flatnonzero(self.first_indicator >= 0)
        parents[concatenate_ranges(self.first_indicator[indicated], self.domain_sizes[indicated])] = indicated[
            compute_segment_ids(self.domain_sizes[indicated])
        ]
        return parents

    def sum_costs(self) -> Polynomials:
        """Sum the costs into one unmerged polynomial."""
        return Polynomials.add([Polynomials(np.zeros(1)), *(cost.polynomial for cost in self.costs)])

    def complete_assignments(self, decision_values: Array) -> Ints:
        """Extend `decision_values` (samples, decisions) to assignments (samples, variables) of all variables."""
        assignments = np.zeros((len(decision_values), len(self.domain_sizes)), np.int64)

        def assign(variables: Ints, values: Array) -> None:
            assignments[:, variables] = values
            indicated = variables[self.first_indicator[variables] >= 0]
            np.put_along_axis(assignments, self.first_indicator[indicated] + assignments[:, indicated], 1, axis=1)

        assign(np.arange(self.decision_count), decision_values)
        for definition in self.definitions:
            assign(definition.variables, definition.compute_values(assignments))
        return assignments

    def evaluate(self, decision_values: Array) -> tuple[Floats, Ints]:
        """Return each sample's objective and its number of violated hard rows, factors and permutation entries."""
        objective, violation_counts = np.zeros(len(decision_values)), np.zeros(len(decision_values), np.int64)
        tolerances = [rows.compute_tolerances(self.domain_sizes) if rows.is_hard else 0 for rows in self.constraints]
        width = max([len(self.domain_sizes), *map(len, self.constraints), *(f.scope.size for f in self.factors), 1])
        width += int(sum(term.count_operations() for term in self.global_terms))
        batch_size = max(1, _BATCH_VALUES // width)
        for start in range(0, len(decision_values), batch_size):
            batch = slice(start, start + batch_size)
            assignments = self.complete_assignments(decision_values[batch])
            for cost in self.costs:
                objective[batch] += cost.polynomial.evaluate(assignments)[:, 0]
            for rows, tolerance in zip(self.constraints, tolerances, strict=True):
                if rows.is_hard:
                    violation_counts[batch] += (rows.compute_violations(assignments) > tolerance).sum(axis=1)
                else:
                    objective[batch] += rows.compute_violations(assignments) ** 2 @ rows.weight
            for factors in self.factors:
                if factors.is_hard:
                    violation_counts[batch] += np.count_nonzero(factors.look_up_entries(assignments), axis=1)
                else:
                    objective[batch] += factors.look_up_entries(assignments) @ factors.weight
            for group in self.permutations:
                violation_counts[batch] += (np.sort(assignments[:, group], axis=1) != np.arange(len(group))).sum(axis=1)
            for term in self.global_terms:
                term_objective, term_violations = term.evaluate(assignments[:, term.variables])
                objective[batch] += term_objective
                violation_counts[batch] += term_violations
        return objective, violation_counts

    def remove_large_offset(self) -> tuple[Problem, float]:
        """Remove the objective's constant if it is large enough to round differences away; also return the amount
        removed.
        """
        offset = sum(float(cost.polynomial.constant[0]) for cost in self.costs)
        if abs(offset) < _LARGE_OFFSET:
            return self, 0.0
        costs = (Cost(Polynomials(np.zeros(1), cost.polynomial.blocks), cost.source) for cost in self.costs)
        return replace(self, costs=tuple(costs)), offset

    def is_infeasible_by_bounds(self) -> bool:
        """Return True if the interval bounds of some hard row exclude its feasible range."""
        for rows in (rows for rows in self.constraints if rows.is_hard):
            minima, maxima = rows.expressions.compute_bounds(self.domain_sizes)
            if (
                np.maximum(rows.lower - maxima, minima - rows.upper) > rows.compute_tolerances(self.domain_sizes)
            ).any():
                return True
        return False

    def compute_lower_bound(self) -> float:
        """Return a termwise lower bound of the objective; a feasible sample that attains it is optimal."""
        return self.bound_objective()[0]

    def bound_objective(self, is_tight: bool = False) -> tuple[float, float]:
        """Return termwise lower and upper bounds of the objective, with the defined variables unconstrained.

        `is_tight` merges like terms and uses that indicators are exclusive. That is slower, and its sums do not round
        as those of `evaluate` do.
        """

        def bound_expressions(expressions: Polynomials) -> tuple[Floats, Floats]:
            return (
                compute_indicator_bounds(expressions, self.domain_sizes, self.parents)
                if is_tight
                else expressions.compute_bounds(self.domain_sizes)
            )

        bounds = np.zeros(2)
        for cost in self.costs:
            polynomial = cost.polynomial.merge_terms(self.domain_sizes == 2) if is_tight else cost.polynomial
            bounds += np.ravel(bound_expressions(polynomial))
        for block in (block for block in self.constraints if not block.is_hard):
            minima, maxima = bound_expressions(block.expressions)
            min_violations = np.maximum(np.maximum(block.lower - maxima, minima - block.upper), 0)
            max_violations = np.maximum(np.maximum(block.lower - minima, maxima - block.upper), 0)
            bounds += _bound_weighted_sum(min_violations**2, max_violations**2, block.weight)
        for factors in (factors for factors in self.factors if not factors.is_hard and len(factors)):
            bounds += _bound_weighted_sum(factors.entries.min(), factors.entries.max(), factors.weight)
        for term in self.global_terms:
            bounds += (term.compute_lower_bound(), np.inf)
        return float(bounds[0]), float(bounds[1])


def _bound_weighted_sum(lower: Floats | float, upper: Floats | float, weights: Floats) -> Floats:
    is_negative = weights < 0
    return np.array([np.where(is_negative, upper, lower) @ weights, np.where(is_negative, lower, upper) @ weights])
