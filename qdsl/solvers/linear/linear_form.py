"""The linear form of a `Problem`: a program with the same optimum, whose first columns are the problem's variables."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, compute_segment_ids, concatenate_ranges, group_equal_rows
from qdsl.lowering.continuous import RealColumns
from qdsl.problem import ConstraintBlock, Factors, Polynomials, Problem
from qdsl.problem.squares import expand_squares
from qdsl.problem.tables import densify_tables, expand_factors
from qdsl.solvers.linear.builder import Completion, MilpBuilder, NotLinearError, add_columns_to, make_terms
from qdsl.solvers.linear.definitions import NO_GATE, add_definition, find_gates
from qdsl.solvers.linear.milp import Milp

AUXILIARY = -1
_MAX_ENTRIES = 20_000_000
_MAX_SQUARE_SEGMENTS = 1000
_MAX_DISAGGREGATED_ROWS = 5000
"""Beyond this, a capacity row alone opens its gate, since a row for each item makes the relaxation too slow."""


@dataclass(frozen=True, eq=False)
class LinearForm:
    problem: Problem
    milp: Milp
    first_indicator: Ints
    """As in `Problem`, including the indicators that only the linear form has."""
    owners: Ints
    """The decision that each column represents, or `AUXILIARY` for a column that follows from others or is real."""
    row_weights: Floats
    """The weight of the hard constraint that each row states; NaN for a row that defines a column."""
    completions: list[tuple[Ints, Completion]]
    has_reals: bool

    @cached_property
    def is_indicator(self) -> Bools:
        """Whether each column stands for one value of a decision."""
        return (self.owners != AUXILIARY) & (self.owners != np.arange(len(self.owners)))

    @cached_property
    def is_one_hot_row(self) -> Bools:
        """Whether each row reads the columns of only one decision."""
        owners = self.owners[self.milp.columns]
        first_owners = owners[np.searchsorted(self.milp.rows, self.milp.rows)]
        return self.milp.sum_by_row(owners != first_owners) == 0

    def encode_assignment(self, assignment: Array) -> Floats:
        """Return the solution that stands for `assignment`, in a form without reals."""
        solution, variable_count = np.zeros(self.milp.column_count), len(self.problem.domain_sizes)
        solution[:variable_count] = values = self.problem.complete_assignments(assignment[None])[0]
        solution[(self.first_indicator + values)[self.first_indicator >= 0]] = 1
        for columns, complete in self.completions:
            solution[columns] = complete(solution)
        return solution

    def decode_solution(self, solution: Floats) -> Ints:
        """Return the decisions' value indices at `solution`."""
        sizes = self.problem.domain_sizes[: self.problem.decision_count]
        assignment = np.rint(solution[: len(sizes)]).astype(np.int64)
        indicated = np.flatnonzero(self.first_indicator[: len(sizes)] >= 0)
        is_set = solution[concatenate_ranges(self.first_indicator[indicated], sizes[indicated])] > 0.5
        assignment[np.repeat(indicated, sizes[indicated])[is_set]] = concatenate_ranges(0, sizes[indicated])[is_set]
        return np.clip(assignment, 0, sizes - 1)


def linearize_problem(
    problem: Problem,
    reals: RealColumns | None = None,
    max_entries: float = _MAX_ENTRIES,
    max_products: float = math.inf,
    lifts_rows: bool = True,
) -> LinearForm:
    """Return the linear form of `problem`, in which the variables in `reals` are continuous, or raise `NotLinearError`.

    With `lifts_rows`, rows that define a column may rely on hard constraints, so that none of those may be removed.
    """
    if problem.global_terms:
        raise NotLinearError("an expression that has no exact expansion")
    return _Linearizer(problem, reals, MilpBuilder(max_entries, max_products), lifts_rows).build_form()


class _Linearizer:
    def __init__(self, problem: Problem, reals: RealColumns | None, builder: MilpBuilder, lifts_rows: bool) -> None:
        self.problem, self.builder, self.sizes, self.reals = problem, builder, problem.domain_sizes, reals
        builder.add_columns(0, self.sizes - 1.0, True)
        if reals:
            builder.lower[reals.ids], builder.upper[reals.ids] = reals.lower, reals.upper
            builder.is_integer[reals.ids] = False
        self.first_indicator = problem.first_indicator.copy()
        self.gates = find_gates(problem) if lifts_rows else np.full(len(self.sizes), NO_GATE)
        self.is_gated: Bools = np.zeros(len(self.sizes), bool)

    def build_form(self) -> LinearForm:
        problem, builder = self.problem, self.builder
        self._add_missing_indicators()
        for cost in problem.costs:
            builder.add_cost(cost.polynomial)
        for block in problem.constraints:
            (self._add_hard_rows if block.is_hard else self._add_soft_rows)(block)
        for factors in filter(len, problem.factors):
            if factors.is_hard:
                self._add_hard_factors(factors)
            else:
                entries = expand_factors(factors, self.sizes, self.first_indicator, builder.check_size)
                builder.add_cost(entries.scale_rows(factors.weight).sum_rows())
        for group in problem.permutations:
            values = np.tile(np.arange(len(group)), len(group))
            literals = self._make_literals(np.repeat(group, len(group)), values)
            builder.add_rows(literals.sum_rows_into(values, len(group)), 1, 1)
        indicated = np.flatnonzero(self.first_indicator >= 0)
        defined = indicated[indicated >= problem.decision_count]
        builder.is_pushed_down[defined] = builder.is_pushed_up[defined] = True
        self.is_gated &= self.is_gated.sum() > _MAX_DISAGGREGATED_ROWS
        for definition in reversed(problem.definitions):
            add_definition(definition, builder, self.is_gated, self.gates)
        indicators = self._link_indicators(indicated)
        milp, row_weights = builder.build_milp()
        owners = np.full(milp.column_count, AUXILIARY)
        owners[: problem.decision_count] = np.arange(problem.decision_count)
        owners[indicators], owners[indicated] = np.repeat(indicated, self.sizes[indicated]), AUXILIARY
        owners[owners >= problem.decision_count] = AUXILIARY
        has_reals = self.reals is not None
        return LinearForm(problem, milp, self.first_indicator, owners, row_weights, builder.completions, has_reals)

    def _add_missing_indicators(self) -> None:
        is_needed = np.zeros(len(self.sizes), bool)
        for variables in (*self.problem.permutations, *(factors.scope for factors in self.problem.factors)):
            is_needed[variables] = True
        missing = np.flatnonzero(is_needed & (self.sizes > 2) & (self.first_indicator < 0))
        sizes = self.sizes[missing]
        self.builder.check_size(2 * sizes.sum(dtype=float))
        self.first_indicator[missing] = self.builder.add_columns(0, np.ones(sizes.sum()), True)[sizes.cumsum() - sizes]

    def _link_indicators(self, indicated: Ints) -> Ints:
        """Set exactly one indicator of each of `indicated`, tie it to the value if that is read, and return them."""
        sizes, is_read = self.sizes[indicated], self.builder.find_used_columns()[indicated]
        rows, indicators = compute_segment_ids(sizes), concatenate_ranges(self.first_indicator[indicated], sizes)
        self.builder.add_rows(make_terms(rows, indicators, 1, len(sizes)), 1, 1)
        links = add_columns_to(make_terms(rows, indicators, concatenate_ranges(0, sizes), len(sizes)), indicated, -1)
        self.builder.add_rows(links.take_rows(np.flatnonzero(is_read)), 0, 0)
        return indicators

    def _make_literals(self, variables: Ints, value_indices: Ints) -> Polynomials:
        """Return the polynomials `[variables == value_indices]`."""
        is_bit = self.sizes[variables] <= 2
        is_negated = is_bit & (value_indices == 0)
        columns = np.where(is_bit, variables, self.first_indicator[variables] + value_indices)
        return add_columns_to(Polynomials(is_negated * 1.0), columns, 1 - 2.0 * is_negated)

    def _add_hard_rows(self, block: ConstraintBlock) -> None:
        """Add `block`. A capacity row whose items all have one gate becomes `load <= capacity * gate`."""
        expressions = block.expressions
        if expressions.degree == 1 and (self.gates != NO_GATE).any():
            (terms,) = expressions.blocks
            items, row_gates = terms.variables[:, 0], np.full(len(block), NO_GATE)
            row_gates[terms.row] = self.gates[items]
            is_foreign = (self.gates[items] != row_gates[terms.row]) | (terms.coefficient < 0)
            is_lifted = (row_gates != NO_GATE) & (np.bincount(terms.row, is_foreign, len(block)) == 0)
            is_lifted &= block.is_integer & (block.lower == -np.inf) & (block.upper > expressions.constant)
            self.is_gated[items[is_lifted[terms.row]]] = True
            lifted = np.flatnonzero(is_lifted)
            capacities = (block.upper - expressions.constant)[lifted]
            gate_terms = make_terms(lifted, row_gates[lifted], -capacities, len(block))
            upper = np.where(is_lifted, expressions.constant, block.upper)
            block = replace(block, expressions=Polynomials.add([expressions, gate_terms]), upper=upper)
        self.builder.add_rows(block.expressions, block.lower, block.upper, block.weight)

    def _add_soft_rows(self, block: ConstraintBlock) -> None:
        """Add squared violations: as unit segments of increasing cost if they are small integers, else expanded."""
        builder = self.builder
        minima, maxima = builder.compute_bounds(block.expressions)
        max_violations = np.maximum([maxima - block.upper, block.lower - minima], 0)
        is_segmented = block.is_integer & (block.weight >= 0) & (max_violations <= _MAX_SQUARE_SEGMENTS).all(axis=0)
        if len(squares := block.select(np.flatnonzero(~is_segmented))):
            if (squares.lower != squares.upper).any():
                raise NotLinearError("a `prefer` inequality whose violation is not a small integer")
            bases = squares.expressions.add_constant(-squares.lower)
            builder.add_cost(expand_squares(bases, squares.weight, builder.is_binary, builder.check_size))
        for sign, limits, counts in zip((1.0, -1.0), (block.upper, block.lower), max_violations, strict=True):
            rows = np.flatnonzero(is_segmented & (counts > 0))
            builder.check_size(2 * counts[rows].sum())
            counts = counts[rows].astype(np.int64)
            excess = block.expressions.take_rows(rows).add_constant(-limits[rows]).scale_rows(sign)
            owner, ranks = compute_segment_ids(counts), concatenate_ranges(0, counts)
            segments = builder.add_columns(0, np.ones(len(owner)), True, partial(_fill_segments, excess, owner, ranks))
            builder.add_rows(Polynomials.add([excess, make_terms(owner, segments, -1, len(rows))]), upper=0)
            builder.add_cost(make_terms(0 * owner, segments, block.weight[rows][owner] * (2 * ranks + 1), 1))

    def _add_hard_factors(self, factors: Factors) -> None:
        """For each joint value of all but a table's last variable, exclude the last one's violated values."""
        for members in group_equal_rows(self.sizes[factors.scope]):
            group = factors.select(members)
            shape = tuple(self.sizes[group.scope[0]].tolist())
            self.builder.check_size(len(np.unique(group.offset)) * math.prod(shape) / 8)
            tables, table = densify_tables(group, shape)
            table_ids, prefixes, values = np.nonzero(tables.reshape(len(tables), -1, shape[-1]))
            counts = np.bincount(table_ids, minlength=len(tables))
            self.builder.check_size(len(shape) * counts[table].sum(dtype=float))
            entries = concatenate_ranges((counts.cumsum() - counts)[table], counts[table])
            owner, prefixes = compute_segment_ids(counts[table]), prefixes[entries]
            _, first, row = np.unique(owner * math.prod(shape) + prefixes, return_index=True, return_inverse=True)
            parts = [self._make_literals(group.scope[owner, -1], values[entries]).sum_rows_into(row, len(first))]
            for axis, indices in enumerate(np.unravel_index(prefixes[first], (*shape[:-1], 1))[:-1]):
                parts.append(self._make_literals(group.scope[owner[first], axis], indices))
            self.builder.add_rows(Polynomials.add(parts), upper=len(shape) - 1, weight=group.weight[owner[first]])


def _fill_segments(excess: Polynomials, owner: Ints, ranks: Ints, solution: Floats) -> Floats:
    return (excess.evaluate(solution[None])[0][owner] > ranks) * 1.0
