"""Reads the conflicts, capacities and links to the counters from a problem whose objective counts bins."""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    compute_offsets,
    concatenate_ranges,
    find_unique_rows,
    group_equal_rows,
)
from qdsl.problem import ConstraintBlock, Definition, Factors, Problem
from qdsl.problem.tables import densify_tables
from qdsl.solvers.bins.objective import Candidate, find_candidate

CONFLICT_TABLE = 0
"""The index of the table that forbids two items to share a bin."""
_MAX_TABLE_ENTRIES = 20_000_000
_MAX_RESOURCE_COUNT = 16
_MAX_CLIQUE_PAIRS = 50_000_000


@dataclass(frozen=True, eq=False)
class BinProblem:
    """Every constraint here is implied by `candidate.problem`. Without side constraints the converse also holds."""

    candidate: Candidate
    gates: Ints
    """The counter that is 1 if each bin is used; empty if there is a single counter."""
    shift: int
    """A single counter is at least the highest used bin plus this."""
    is_ordered: bool
    """Whether an empty bin below a used one also counts."""
    is_allowed: Bools  # (items, bins)
    edges: Ints
    """Rows of two items and a table index."""
    tables: Bools
    """(tables, bins, bins): whether an edge is violated, by the bins of its first and its second item."""
    sizes: Floats  # (items, resources)
    capacities: Floats  # (bins, resources)
    has_side_constraints: bool

    @property
    def is_symmetric(self) -> bool:
        """Whether any permutation of the bins preserves feasibility."""
        has_equal_capacities = (self.capacities == self.capacities[0]).all()
        return bool(self.is_allowed.all() and len(self.tables) == 1 and has_equal_capacities)

    def compute_objective(self, used_count: int) -> float:
        count = used_count if len(self.gates) else max(used_count - 1 + self.shift, 0)
        return self.candidate.offset + self.candidate.coefficient * count

    def mask_counted_bins(self, bins: Array) -> Bools:
        """Return which bins count towards the objective when the items are in `bins`."""
        indices = np.arange(self.candidate.bin_count)
        return indices <= bins.max() if self.is_ordered else np.isin(indices, bins)

    def make_assignment(self, bins: Array) -> Ints:
        """Return the decisions' value indices for items in `bins`, with the counters as low as those allow."""
        candidate, problem = self.candidate, self.candidate.problem
        values = np.zeros(len(problem.domain_sizes), np.int64)
        values[candidate.items] = bins
        if len(self.gates):
            values[self.gates] = self.mask_counted_bins(bins)
        else:
            values[candidate.counters] = max(int(bins.max()) + self.shift, 0)
        return np.minimum(values, problem.domain_sizes - 1)[: problem.decision_count]


def is_bin_problem(problem: Problem) -> bool:
    return detect_bins(problem) is not None


def detect_bins(problem: Problem) -> BinProblem | None:
    """Return the structure of `problem` if its objective counts the values that its other decisions take."""
    if (candidate := find_candidate(problem)) is None:
        return None
    reader = _Reader(candidate)
    for definition in problem.definitions:
        reader.read_definition(definition)
    for block in problem.constraints:
        reader.read_rows(block)
    for factors in filter(len, problem.factors):
        reader.read_factors(factors)
    return reader.build_structure()


class _Reader:
    def __init__(self, candidate: Candidate) -> None:
        self.candidate, self.bin_count, self.item_count = candidate, candidate.bin_count, len(candidate.items)
        self.is_allowed = np.ones((self.item_count, self.bin_count), bool)
        self.has_side_constraints = False
        self.links = [np.zeros((0, 3), np.int64)]
        """Rows of an item, a bin, and a gate that is 1 if the item is in the bin."""
        self.shifts = [np.zeros((0, 2), np.int64)]
        """Rows of an item, and the least excess of a single counter over its bin."""
        self.gate_orders = [np.zeros((0, 2), np.int64)]
        """Rows of a gate, and another that it implies."""
        self.bin_conflicts = [np.zeros(0, np.int64)]
        """Flat indices into (items, items, bins)."""
        self.edges, self.tables = [np.zeros((0, 3), np.int64)], [np.eye(self.bin_count, dtype=bool)]
        self.resources: dict[bytes, tuple[Floats, Floats]] = {}

    def read_definition(self, definition: Definition) -> None:
        candidate, expressions = self.candidate, definition.expressions
        if expressions.degree != 1:
            return
        (terms,) = expressions.blocks
        variables, counters = terms.variables[:, 0], definition.variables[definition.owner[terms.row]]
        items, bins = candidate.item_indices[variables], candidate.bin_indices[variables]
        constants = expressions.constant[terms.row]
        is_read = candidate.is_counter[counters] & (items >= 0) & ~np.isin(terms.row, terms.row[terms.coefficient < 0])
        if definition.kind == "max" and not candidate.has_gates:
            is_read &= (bins < 0) & (terms.coefficient == 1) & (expressions.term_counts[terms.row] == 1)
            self.shifts.append(np.column_stack([items, constants.astype(np.int64)])[is_read])
            self.has_side_constraints |= not is_read.all() or len(terms) != len(expressions)
        elif definition.kind in ("at_least", "max"):
            is_read &= (bins >= 0) & (terms.coefficient + constants >= (definition.kind == "max"))
            self.links.append(np.column_stack([items, bins, counters])[is_read])
            self.has_side_constraints |= not is_read.all()

    def read_rows(self, block: ConstraintBlock) -> None:
        expressions = block.expressions
        if expressions.degree != 1:
            self._read_gate_lookups(block)
            return
        (terms,) = expressions.blocks
        order = np.argsort(terms.row, kind="stable")
        rows, variables, coefficients = terms.row[order], terms.variables[order, 0], terms.coefficient[order]
        minima, maxima = expressions.compute_bounds(self.candidate.problem.domain_sizes)
        tolerances = block.compute_tolerances(self.candidate.problem.domain_sizes)
        for sign, bounds, extremes in ((1, block.upper, maxima), (-1, block.lower, minima)):
            is_binding = sign * extremes > sign * bounds
            is_kept, limits = is_binding[rows], sign * (bounds - expressions.constant) + tolerances
            if is_binding.any():
                is_read = self._read_upper_bounds(
                    rows[is_kept], variables[is_kept], sign * coefficients[is_kept], limits
                )
                self.has_side_constraints |= bool((is_binding & ~is_read).any())

    def _read_gate_lookups(self, block: ConstraintBlock) -> None:
        """Read rows `used[bin[i]] >= 1`, which are sums of an item's indicators times gates."""
        candidate, expressions = self.candidate, block.expressions
        is_read = False
        if [terms.degree for terms in expressions.blocks] == [2] and not expressions.constant.any():
            (terms,) = expressions.blocks
            is_gate = candidate.is_counter[terms.variables]
            gates, indicators = np.where(is_gate[:, 0], terms.variables.T, terms.variables.T[::-1])
            items, bins, row_items = (
                candidate.item_indices[indicators],
                candidate.bin_indices[indicators],
                0 * block.lower,
            )
            row_items[terms.row] = items
            is_read = bool(
                (candidate.is_counter[gates] & (bins >= 0) & (items == row_items[terms.row])).all()
                and (terms.coefficient == 1).all()
                and ((block.lower == 1) & (block.upper >= 1) & (expressions.term_counts == self.bin_count)).all()
                and len(np.unique(terms.row * self.bin_count + bins)) == len(terms)
            )
            if is_read:
                self.links.append(np.column_stack([items, bins, gates]))
        self.has_side_constraints |= not is_read

    def _read_upper_bounds(self, rows: Ints, variables: Ints, coefficients: Floats, limits: Floats) -> Bools:
        """Read the rows `sum(coefficients * variables) <= limits`, and return which of them have a known form."""
        candidate = self.candidate
        items, bins = candidate.item_indices[variables], candidate.bin_indices[variables]

        def sum_by_row(values: Array) -> Array:
            return np.bincount(rows, values, len(limits))

        term_counts, is_counter = np.bincount(rows, minlength=len(limits)), candidate.is_counter[variables]
        is_lowering, is_load = is_counter & (coefficients < 0), (bins >= 0) & (coefficients > 0)
        counter_counts, load_counts = sum_by_row(is_lowering), sum_by_row(is_load).astype(np.int64)
        counters = sum_by_row(variables * is_lowering).astype(np.int64)
        is_read = (term_counts == 2) & (counter_counts == 1) & (sum_by_row(np.abs(coefficients) == 1) == 2)
        if candidate.has_gates:
            is_read &= (sum_by_row(is_counter) == 2) & (limits == 0)
            self.gate_orders.append(np.column_stack([variables, counters[rows]])[is_read[rows] & ~is_lowering])
        else:
            is_value = (items >= 0) & (bins < 0) & (coefficients > 0)
            is_read &= sum_by_row(is_value) == 1
            shifts = np.ceil(-limits[is_read]).astype(np.int64)
            self.shifts.append(np.column_stack([items[is_read[rows] & is_value], shifts]))
        row_bins = np.zeros(len(limits), np.int64)
        row_bins[rows[is_load]] = bins[is_load]
        is_bin_row = (load_counts > 0) & (
            sum_by_row(is_load & (bins == row_bins[rows])) + counter_counts == term_counts
        )
        is_bin_row &= counter_counts <= candidate.has_gates
        is_load &= is_bin_row[rows]
        capacities = limits - sum_by_row(coefficients * is_lowering)
        is_link = is_load & (counter_counts[rows] == 1) & (coefficients > limits[rows])
        self.links.append(np.column_stack([items, bins, counters[rows]])[is_link])
        # A gate that is required even for an empty bin is a side constraint.
        self.has_side_constraints |= bool((is_bin_row & (limits < 0)).any())
        self._read_capacities(rows[is_load], items[is_load], coefficients[is_load], row_bins, capacities)
        return is_read | is_bin_row

    def _read_capacities(self, rows: Ints, items: Ints, sizes: Floats, row_bins: Ints, capacities: Floats) -> None:
        """Read rows that limit the total of `sizes` in one bin. One that admits only one item is a set of conflicts."""
        is_oversized = sizes > capacities[rows]
        self.is_allowed[items[is_oversized], row_bins[rows[is_oversized]]] = False
        counts = np.bincount(rows, minlength=len(capacities))
        starts = compute_offsets(counts)
        is_binding = (counts > 1) & (np.bincount(rows, sizes, len(capacities)) > capacities)
        is_clique = is_binding & (np.bincount(rows, 2 * sizes <= capacities[rows], len(capacities)) == 0)
        later_counts = np.where(is_clique[rows], starts[rows + 1] - np.arange(len(rows)) - 1, 0)
        if later_counts.sum() > _MAX_CLIQUE_PAIRS:
            self.has_side_constraints = True
            return
        first, second = (
            np.repeat(items, later_counts),
            items[concatenate_ranges(np.arange(len(rows)) + 1, later_counts)],
        )
        pairs = np.minimum(first, second) * self.item_count + np.maximum(first, second)
        self.bin_conflicts.append(pairs * self.bin_count + np.repeat(row_bins[rows], later_counts))
        for row in np.flatnonzero(is_binding & ~is_clique).tolist():
            column = np.bincount(
                items[starts[row] : starts[row + 1]], sizes[starts[row] : starts[row + 1]], self.item_count
            )
            # Each row has been scaled to coprime integers, which differ between bins if the gate's coefficient does.
            scale = column.max()
            column, limits = self.resources.setdefault(
                (column / scale).tobytes(), (column, np.full(self.bin_count, np.inf))
            )
            limits[row_bins[row]] = min(limits[row_bins[row]], capacities[row] * column.max() / scale)
            if len(self.resources) > _MAX_RESOURCE_COUNT:
                self.resources.popitem()
                self.has_side_constraints = True
                return

    def read_factors(self, factors: Factors) -> None:
        candidate, sizes = self.candidate, self.candidate.problem.domain_sizes
        roles = np.where(candidate.item_indices[factors.scope] >= 0, 1, 2 * candidate.is_counter[factors.scope])
        for members in group_equal_rows(roles):
            group, pattern = factors.select(members), roles[members[0]].tolist()
            if pattern == [2, 1]:
                group = Factors(
                    group.scope[:, ::-1], group.strides[:, ::-1], group.offset, group.weight, group.entries, True, 0
                )
            shape, items = tuple(sizes[group.scope[0]].tolist()), candidate.item_indices[group.scope]
            is_link = sorted(pattern) == [1, 2] and candidate.has_gates
            table_count = len(self.tables) * (pattern == [1, 1]) + len(np.unique(group.offset))
            if not (pattern in ([1], [1, 1]) or is_link) or table_count * np.prod(shape) > _MAX_TABLE_ENTRIES:
                self.has_side_constraints = True
                continue
            entries, table_indices = densify_tables(group, shape)
            tables = entries != 0
            if pattern == [1]:
                np.logical_and.at(self.is_allowed, items[:, 0], ~tables[table_indices])
            elif is_link:
                self.has_side_constraints |= bool(tables[:, :, 1].any())
                indices, bins = np.nonzero(tables[table_indices, :, 0])
                self.links.append(np.column_stack([items[indices, 0], bins, group.scope[indices, 1]]))
            else:
                is_other = (tables != self.tables[CONFLICT_TABLE]).any(axis=(1, 2))
                new_indices = np.where(is_other, len(self.tables) + np.cumsum(is_other) - 1, CONFLICT_TABLE)
                self.tables.extend(tables[is_other])
                self.edges.append(np.column_stack([items, new_indices[table_indices]]))

    def _collect_edges(self) -> Ints:
        """Return the distinct edges. A conflict from rows is one if it holds in every bin that both items may take."""
        pairs, bins = np.divmod(np.unique(np.concatenate(self.bin_conflicts)), self.bin_count)
        is_possible = self.is_allowed[pairs // self.item_count, bins] & self.is_allowed[pairs % self.item_count, bins]
        pairs, counts = np.unique(pairs[is_possible], return_counts=True)
        first, second = np.divmod(pairs, self.item_count)
        is_complete = counts == (self.is_allowed[first] & self.is_allowed[second]).sum(axis=1)
        self.has_side_constraints |= not is_complete.all()
        edges = np.concatenate([*self.edges, np.column_stack([first, second, 0 * first + CONFLICT_TABLE])[is_complete]])
        is_conflict = edges[:, 2] == CONFLICT_TABLE
        edges[is_conflict, :2] = np.sort(edges[is_conflict, :2], axis=1)
        return edges[find_unique_rows(edges)[0]]

    def build_structure(self) -> BinProblem | None:
        candidate, gates, shift, is_ordered = self.candidate, np.zeros(0, np.int64), 0, True
        if candidate.has_gates:
            items, bins, linked_gates = np.concatenate(self.links).T
            gates, is_linked = np.full(self.bin_count, -1), ~self.is_allowed
            gates[bins], is_linked[items, bins] = linked_gates, True
            if not (
                is_linked.all() and (gates[bins] == linked_gates).all() and np.isin(candidate.counters, gates).all()
            ):
                return None
            orders, gate_bins = np.concatenate(self.gate_orders), np.zeros(len(candidate.is_counter), np.int64)
            gate_bins[gates] = np.arange(self.bin_count)
            steps = gate_bins[orders[:, 0]] - gate_bins[orders[:, 1]]
            is_ordered = len(np.unique(orders[steps == 1, 0])) == self.bin_count - 1
            self.has_side_constraints |= bool(len(orders) and not (is_ordered and (steps > 0).all()))
        else:
            items, shifts = np.concatenate(self.shifts).T
            if len(np.unique(items)) < self.item_count or (shifts != shifts[0]).any():
                return None
            shift = int(shifts[0])
        edges = self._collect_edges()
        if not self.is_allowed.any(axis=1).all() or not (self.resources or (edges[:, 2] == CONFLICT_TABLE).any()):
            return None
        # The general search already tightens a bound on a maximum, under any constraints.
        if self.has_side_constraints and not candidate.has_gates:
            return None
        sizes = np.reshape([column for column, _ in self.resources.values()], (-1, self.item_count))
        capacities = np.reshape([limits for _, limits in self.resources.values()], (-1, self.bin_count))
        return BinProblem(
            candidate,
            gates,
            shift,
            is_ordered,
            self.is_allowed,
            edges,
            np.array(self.tables),
            np.ascontiguousarray(sizes.T),
            np.ascontiguousarray(capacities.T),
            self.has_side_constraints,
        )
