"""A linear problem in which each group takes one of its options, and the detection of the forms that have a kernel."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, compute_offsets, compute_segment_ids, concatenate_ranges
from qdsl.problem import Problem

_MIN_GROUP_COUNT = 30
"""The general search is as quick on a smaller problem."""
_MAX_OPTION_COUNT = 20_000_000
_MAX_KNAPSACK_ROWS, _MIN_KNAPSACK_DENSITY = 64, 0.25


class Form(Enum):
    COVERING = auto()
    """Bits, whose second option only helps to satisfy integer rows. Packing has this form after complementing."""
    KNAPSACK = auto()
    """The same with a few dense rows, which need not be integer."""
    ASSIGNMENT = auto()
    """Each option uses the capacity of at most one row."""


@dataclass(frozen=True, eq=False)
class OptionProgram:
    """Minimise `offset` plus the chosen options' `costs`, with their entries summing to at most each row's limit."""

    groups: Ints
    """The group of each option, ascending."""
    labels: Ints
    """Each option's value index or, in a core, its index in the whole program."""
    costs: Floats
    offset: float
    entry_options: Ints
    """Ascending."""
    entry_rows: Ints
    entry_values: Floats
    limits: Floats

    @cached_property
    def group_starts(self) -> Ints:
        return compute_offsets(np.bincount(self.groups))

    @cached_property
    def entry_starts(self) -> Ints:
        return compute_offsets(np.bincount(self.entry_options, minlength=len(self.costs)))

    @cached_property
    def row_magnitudes(self) -> Floats:
        """A power of two near each row's mean absolute entry, so that dividing by it is exact."""
        counts = np.bincount(self.entry_rows, minlength=len(self.limits))
        totals = np.bincount(self.entry_rows, np.abs(self.entry_values), len(self.limits))
        return np.exp2(np.rint(np.log2(np.where(counts, totals, 1) / np.maximum(counts, 1))))

    def mask_options(self, options: Ints) -> Bools:
        mask = np.zeros(len(self.costs), bool)
        mask[options] = True
        return mask

    def compute_excesses(self, options: Ints) -> Floats:
        """Return each row's load from `options`, less its limit."""
        weights = self.entry_values * self.mask_options(options)[self.entry_options]
        return np.bincount(self.entry_rows, weights, len(self.limits)) - self.limits

    def select_options(self, options: Ints) -> OptionProgram:
        """Return the program over `options`, which must be ordered by group, with their indices as labels."""
        counts = np.diff(self.entry_starts)[options]
        entries = concatenate_ranges(self.entry_starts[options], counts)
        groups = np.cumsum(np.diff(self.groups[options], prepend=-1) > 0) - 1
        columns = (compute_segment_ids(counts), self.entry_rows[entries], self.entry_values[entries])
        return OptionProgram(groups, options, self.costs[options], self.offset, *columns, self.limits)

    def build_core(self, is_core: Bools, chosen: Ints) -> tuple[OptionProgram, Ints]:
        """Return the program over `is_core` and `chosen`, and `chosen` in it. A group with no other option is fixed."""
        is_chosen = self.mask_options(chosen)
        is_free = np.bincount(self.groups, is_core & ~is_chosen) > 0
        core, fixed = (
            self.select_options(np.flatnonzero((is_core | is_chosen) & is_free[self.groups])),
            chosen[~is_free],
        )
        core = replace(core, offset=self.offset + self.costs[fixed].sum(), limits=-self.compute_excesses(fixed))
        return core, np.flatnonzero(is_chosen[core.labels])


def has_row_form(problem: Problem) -> bool:
    return detect_form(problem) is not None


def detect_form(problem: Problem) -> tuple[Form, OptionProgram] | None:
    """Return the form of `problem` and its program, whose groups are the decisions, if one of the kernels takes it."""
    if not _is_linear(problem) or (program := _build_program(problem)) is None:
        return None
    sizes, values = problem.domain_sizes[: problem.decision_count], program.entry_values
    starts = program.group_starts[:-1]
    if (
        not len(values)
        or (np.minimum.reduceat(program.costs, starts) == np.maximum.reduceat(program.costs, starts)).all()
    ):
        return None
    if (sizes == 2).all() and len(program.costs) == 2 * len(sizes):
        if (covering := _complement_bits(program)) is None:
            return None
        row_count = len(program.limits)
        if row_count <= _MAX_KNAPSACK_ROWS and len(values) >= _MIN_KNAPSACK_DENSITY * row_count * len(sizes):
            return Form.KNAPSACK, covering
        return (Form.COVERING, covering) if all(block.is_integer.all() for block in problem.constraints) else None
    return (Form.ASSIGNMENT, program) if (values > 0).all() and np.diff(program.entry_starts).max() == 1 else None


def _is_linear(problem: Problem) -> bool:
    return (
        problem.decision_count >= _MIN_GROUP_COUNT
        and not (problem.global_terms or problem.permutations or problem.definitions)
        and problem.domain_sizes[: problem.decision_count].sum(dtype=float) <= _MAX_OPTION_COUNT
        and bool(problem.constraints)
        and all(block.is_hard and block.expressions.degree == 1 for block in problem.constraints)
        and all(cost.polynomial.degree <= 1 for cost in problem.costs)
        and all(factors.scope.shape[1] == 1 for factors in problem.factors)
    )


def _build_program(problem: Problem) -> OptionProgram | None:
    """Return None if a row reads the value of a variable that is not a bit, or a variable has no allowed value."""
    sizes, parents = problem.domain_sizes[: problem.decision_count], problem.parents
    starts, variables = compute_offsets(sizes), np.arange(len(parents))
    groups, labels = compute_segment_ids(sizes), concatenate_ranges(0, sizes)
    options = starts[parents] + np.where(parents == variables, 1, variables - problem.first_indicator[parents])
    options[problem.domain_sizes != 2] = -1
    rows, entry_options, values, limits = list[Ints](), list[Ints](), list[Floats](), list[Floats]()
    for block in problem.constraints:
        (terms,) = block.expressions.blocks
        if (options[terms.variables] < 0).any():
            return None
        minima, maxima = block.expressions.compute_bounds(problem.domain_sizes)
        for sign, bounds, extremes in ((1, block.upper, maxima), (-1, block.lower, minima)):
            is_binding = sign * extremes > sign * bounds
            if not is_binding.any():
                continue
            part = terms.select(is_binding[terms.row])
            rows.append((np.cumsum(is_binding) - 1 + sum(map(len, limits)))[part.row])
            entry_options.append(options[part.variables[:, 0]])
            values.append(sign * part.coefficient)
            tolerances = block.compute_tolerances(problem.domain_sizes)
            limits.append((sign * (bounds - block.expressions.constant) + tolerances / 2)[is_binding])
    cost, coefficients = problem.sum_costs(), np.zeros(len(parents))
    for terms in cost.blocks:
        coefficients += np.bincount(terms.variables[:, 0], terms.coefficient, len(parents))
    costs, is_allowed = coefficients[groups] * labels, np.ones(len(groups), bool)
    costs[options[len(sizes) :]] += coefficients[len(sizes) :]
    for factors in problem.factors:
        counts = sizes[factors.scope[:, 0]]
        owners, targets = compute_segment_ids(counts), concatenate_ranges(starts[factors.scope[:, 0]], counts)
        entries = factors.entries[factors.offset[owners] + factors.strides[owners, 0] * labels[targets]]
        if factors.is_hard:
            is_allowed[targets[entries != 0]] = False
        else:
            costs += np.bincount(targets, entries * factors.weight[owners], len(costs))
    if not (limits and np.bincount(groups, is_allowed).all() and np.isfinite(costs).all()):
        return None
    order = np.argsort(np.concatenate(entry_options), kind="stable")
    columns: list[Array] = [np.concatenate(column)[order] for column in (entry_options, rows, values)]
    program = OptionProgram(groups, labels, costs, float(cost.constant[0]), *columns, np.concatenate(limits))  # type: ignore[call-arg]
    return (
        program
        if is_allowed.all()
        else replace(program.select_options(np.flatnonzero(is_allowed)), labels=labels[is_allowed])
    )


def _complement_bits(program: OptionProgram) -> OptionProgram | None:
    """Order each bit's options so that only the second has entries, all negative, or return None if signs differ."""
    groups, values = program.groups[program.entry_options], program.entry_values
    is_complemented = np.bincount(groups, values > 0, len(program.costs) // 2) > 0
    if (is_complemented[groups] & (values < 0)).any() or not (program.entry_options % 2).all():
        return None
    order = np.arange(len(program.costs)) ^ is_complemented[program.groups]
    limits = program.limits - np.bincount(program.entry_rows, np.maximum(values, 0), len(program.limits))
    return replace(
        program, labels=program.labels[order], costs=program.costs[order], entry_values=-np.abs(values), limits=limits
    )
