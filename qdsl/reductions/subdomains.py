"""A problem restricted to some values of each decision. A decision with one value left is removed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import (
    Array,
    Bools,
    Ints,
    compute_offsets,
    concatenate_ranges,
    find_unique_rows,
    group_equal_rows,
)
from qdsl.problem import ConstraintBlock, Cost, Definition, Encoding, Factors, Names, Polynomials, Problem, Terms
from qdsl.problem.dependencies import list_variables, mark_inputs
from qdsl.reductions.base import Reduction
from qdsl.reductions.editing import mask_unpermuted_decisions

FREE = -1
"""In a vector of fixed value indices, a variable that is not fixed."""
_NO_TABLE = -1


@dataclass(frozen=True, eq=False)
class Subdomains:
    """A variable is fixed, or keeps its domain, or keeps the `sizes[v]` value indices `tables[table_index[v]]`."""

    fixed: Ints
    sizes: Ints
    table_index: Ints
    tables: Ints
    """Each row is ascending, and padded at its end."""

    @staticmethod
    def from_fixed(problem: Problem, fixed: Ints, pairs: Ints | None = None, paired: Ints | None = None) -> Subdomains:
        """Fix the decisions that `fixed` does not mark `FREE`. A permutation's others keep the values that are left.

        The free decision `paired[k]`, which is in no permutation, keeps only the two values `pairs[k]`.
        """
        fixed, sizes = fixed.copy(), problem.domain_sizes[: len(fixed)].copy()
        table_index, remainders = np.full(len(fixed), _NO_TABLE), list[Ints]()
        for group in problem.permutations:
            members = group[fixed[group] == FREE]
            if 0 < len(members) < len(group):
                values = np.setdiff1d(np.arange(len(group)), fixed[group])
                if len(members) == 1:
                    fixed[members] = values
                else:
                    sizes[members], table_index[members] = len(values), len(remainders)
                    remainders.append(values)
        width = max([2, *map(len, remainders)])
        tables = np.array([np.resize(values, width) for values in remainders], np.int64).reshape(-1, width)
        if pairs is not None and paired is not None:
            sizes[paired], table_index[paired] = 2, len(tables) + np.arange(len(pairs))
            tables = np.vstack([tables, np.pad(np.sort(pairs), ((0, 0), (0, width - 2)))])
        return Subdomains(fixed, sizes, table_index, tables)

    def look_up_values(self, variables: Ints, indices: Array) -> Ints:
        """Return the original value indices for the new `indices` of the free `variables`. The two broadcast."""
        table_index, indices = np.broadcast_arrays(self.table_index[variables], indices)
        values, is_mapped = indices.astype(np.int64), table_index != _NO_TABLE
        values[is_mapped] = self.tables[table_index[is_mapped], values[is_mapped]]
        return values

    def decode_assignments(self, assignments: Array) -> Ints:
        original, free = np.tile(self.fixed, (len(assignments), 1)), np.flatnonzero(self.fixed == FREE)
        original[:, free] = self.look_up_values(free, assignments)
        return original

    def encode_assignment(self, assignment: Ints) -> Ints:
        """Return the restricted form of `assignment`. A value that a subdomain lacks becomes its first."""
        encoded, is_mapped = assignment.copy(), self.table_index != _NO_TABLE
        encoded[is_mapped] = (self.tables[self.table_index[is_mapped]] == assignment[is_mapped, None]).argmax(axis=1)
        return np.minimum(encoded, self.sizes - 1)[self.fixed == FREE]


class RestrictValues(Reduction[Subdomains]):
    """The restriction to `subdomains`, which must leave the variables of global terms unchanged."""

    is_equivalent = False

    def __init__(self, subdomains: Subdomains) -> None:
        self.subdomains = subdomains

    def accepts(self, problem: Problem) -> bool:
        return bool(((self.subdomains.fixed != FREE) | (self.subdomains.table_index != _NO_TABLE)).any())

    def apply(self, problem: Problem) -> tuple[Problem, Subdomains]:
        return _Substitution(problem, self.subdomains).build_problem(), self.subdomains

    def invert(self, assignments: Array, inverse: Subdomains) -> Ints:
        return inverse.decode_assignments(assignments)


def mask_global_inputs(problem: Problem) -> Bools:
    """Return a mask of the variables that a global term reads, with the rest of their permutations."""
    mask = np.zeros(len(problem.domain_sizes), bool)
    for term in problem.global_terms:
        mask[term.variables] = mask[problem.parents[term.variables]] = True
    for group in problem.permutations:
        mask[group] = mask[group].any()
    return mask


class _Substitution:
    """Expresses each old variable as a linear polynomial in the new ones."""

    def __init__(self, problem: Problem, subdomains: Subdomains) -> None:
        self.problem, self.decision_domains, self.parents = problem, subdomains, problem.parents
        count, padding = problem.decision_count, (0, len(problem.domain_sizes) - problem.decision_count)
        self.domains = Subdomains(
            np.pad(subdomains.fixed, padding, constant_values=FREE),
            np.append(subdomains.sizes, problem.domain_sizes[count:]),
            np.pad(subdomains.table_index, padding, constant_values=_NO_TABLE),
            subdomains.tables,
        )
        self.fixed, self.sizes = self.domains.fixed, self.domains.sizes
        self.is_global = mask_global_inputs(problem)
        self.is_in_polynomial = np.zeros(len(self.sizes), bool)
        for expressions in (
            *(cost.polynomial for cost in problem.costs),
            *(block.expressions for block in problem.constraints),
            *(definition.expressions for definition in problem.definitions),
        ):
            self.is_in_polynomial[list_variables(expressions)] = True
        self._fix_indicators(np.flatnonzero(subdomains.fixed != FREE))
        self._fix_defined_variables()
        self._build_replacements(np.flatnonzero(subdomains.table_index != _NO_TABLE))

    def _fix_indicators(self, variables: Ints) -> None:
        variables = variables[self.problem.first_indicator[variables] >= 0]
        first = self.problem.first_indicator[variables]
        self.fixed[concatenate_ranges(first, self.problem.domain_sizes[variables])] = 0
        self.fixed[first + self.fixed[variables]] = 1

    def _fix_defined_variables(self) -> None:
        """Fix each defined variable that its bounds determine, or that nothing reads."""
        problem, fixed = self.problem, self.fixed
        if not problem.definitions:
            return
        is_read = self.is_global.copy()
        for expressions in (
            *(each.polynomial for each in problem.costs),
            *(b.expressions for b in problem.constraints),
        ):
            is_read[list_variables(expressions)] = True
        for factors in problem.factors:
            is_read[factors.scope] = True
        is_read = mark_inputs(problem, is_read)
        for definition in problem.definitions:
            partial = Polynomials.from_variables(np.arange(len(fixed))).scale_rows(fixed == FREE)
            expressions = definition.expressions.substitute_variables(partial.add_constant(np.maximum(fixed, 0)))
            lower, upper = _bound_definition(definition, *expressions.compute_bounds(problem.domain_sizes))
            variables = definition.variables
            is_removed = ((lower == upper) | ~is_read[variables]) & ~self.is_global[variables]
            fixed[variables[is_removed]] = np.where(is_read[variables], lower, 0)[is_removed]
            self._fix_indicators(variables[is_removed])

    def _build_replacements(self, mapped: Ints) -> None:
        """Set the new variables. One with two values left is a bit; one with more has indicators if it needs them."""
        problem, fixed, sizes, old_first = self.problem, self.fixed, self.sizes, self.problem.first_indicator
        is_mapped = np.zeros(len(sizes), bool)
        is_mapped[mapped] = True
        self.is_kept = (fixed == FREE) & ~(is_mapped[self.parents] & ~is_mapped)
        self.new_ids = new_ids = np.cumsum(self.is_kept) - 1
        bits, wide = mapped[sizes[mapped] == 2], mapped[sizes[mapped] > 2]
        wide = wide[(old_first[wide] >= 0) | self.is_in_polynomial[wide]]
        self.added_count, kept_count = int(sizes[wide].sum()), int(self.is_kept.sum())
        self.first_indicator = np.where((old_first < 0) | is_mapped, -1, new_ids[old_first])
        self.first_indicator[wide] = kept_count + compute_offsets(sizes[wide])[:-1]
        constant, blocks = np.maximum(fixed, 0).astype(float), list[Terms]()

        def add_terms(old: Ints, new: Ints, coefficients: Array | float) -> None:
            blocks.append(Terms(old, new[:, None], np.broadcast_to(coefficients, len(old)).astype(float)))

        unchanged = np.flatnonzero(self.is_kept & ~is_mapped)
        add_terms(unchanged, new_ids[unchanged], 1)
        low, high = self.domains.look_up_values(bits, np.arange(2)[:, None])
        constant[bits], has_indicators = low, old_first[bits] >= 0
        add_terms(bits, new_ids[bits], high - low)
        constant[(old_first[bits] + low)[has_indicators]] = 1
        for values, sign in ((low, -1), (high, 1)):
            add_terms((old_first[bits] + values)[has_indicators], new_ids[bits[has_indicators]], sign)
        owners, added = np.repeat(wide, sizes[wide]), kept_count + np.arange(self.added_count)
        values, has_indicators = (
            self.domains.look_up_values(owners, concatenate_ranges(0, sizes[wide])),
            old_first[owners] >= 0,
        )
        add_terms(owners, added, values)
        add_terms((old_first[owners] + values)[has_indicators], added[has_indicators], 1)
        self.replacements = Polynomials.from_blocks(constant, blocks)
        self.new_sizes = np.append(sizes[self.is_kept], np.full(self.added_count, 2))
        self.is_changed, self.encodings = ~self.is_kept | is_mapped, problem.encodings.copy()
        self.encodings[bits[mask_unpermuted_decisions(problem)[bits]]] = Encoding.BINARY

    def _substitute(self, expressions: Polynomials) -> Polynomials:
        if not any(self.is_changed[terms.variables].any() for terms in expressions.blocks):
            return expressions.rename_variables(self.new_ids)
        is_zero = self.fixed == 0
        blocks = (terms.select(~is_zero[terms.variables].any(axis=1)) for terms in expressions.blocks)
        nonzero = Polynomials.from_blocks(expressions.constant, blocks)
        return nonzero.substitute_variables(self.replacements).merge_terms(self.new_sizes <= 2)

    def build_problem(self) -> Problem:
        problem, new_ids, is_kept = self.problem, self.new_ids, self.is_kept
        costs = [replace(cost, polynomial=self._substitute(cost.polynomial)) for cost in problem.costs]
        blocks = [self._restrict_rows(block) for block in problem.constraints]
        factor_blocks = []
        for factors in (part for block in problem.factors for part in self._slice_factors(block)):
            if factors.scope.shape[1]:
                factor_blocks.append(replace(factors, scope=new_ids[factors.scope]))
            elif not factors.is_hard:
                costs.append(
                    Cost(Polynomials(np.array([factors.entries[factors.offset] @ factors.weight])), factors.source)
                )
            elif (is_violated := factors.entries[factors.offset] != 0).any():
                ones, weight = np.ones(is_violated.sum()), factors.weight[is_violated]
                blocks.append(
                    ConstraintBlock(Polynomials(ones), 0 * ones, 0 * ones, weight, ones > 0, True, factors.source)
                )
        free, domains = np.flatnonzero(is_kept[: problem.decision_count]), self.decision_domains
        restricted = replace(
            problem,
            domain_sizes=self.new_sizes,
            encodings=np.append(self.encodings[is_kept], np.full(self.added_count, Encoding.INDICATOR, np.int8)),
            decision_count=len(free),
            first_indicator=np.append(self.first_indicator[is_kept], np.full(self.added_count, -1)),
            names=Names.from_count(len(free)) if len(domains.tables) else problem.names.select(free),
            permutations=tuple(
                new_ids[group[is_kept[group]]] for group in problem.permutations if is_kept[group].any()
            ),
            definitions=tuple(self._restrict_definitions()),
            costs=tuple(costs),
            constraints=tuple(filter(len, blocks)),
            factors=tuple(factor_blocks),
            global_terms=tuple(replace(term, variables=new_ids[term.variables]) for term in problem.global_terms),
            initial=None if problem.initial is None else domains.encode_assignment(problem.initial),
        )
        for group in restricted.permutations if restricted.initial is not None else ():
            restricted.initial[group] = np.argsort(np.argsort(restricted.initial[group], kind="stable"))  # type: ignore[index]
        return restricted

    def _restrict_definitions(self) -> Iterator[Definition]:
        for definition in self.problem.definitions:
            is_kept = self.is_kept[definition.variables]
            if len(rows := np.flatnonzero(is_kept[definition.owner])):
                yield replace(
                    definition,
                    variables=self.new_ids[definition.variables[is_kept]],
                    expressions=self._substitute(definition.expressions.take_rows(rows)),
                    owner=(np.cumsum(is_kept) - 1)[definition.owner[rows]],
                )

    def _restrict_rows(self, original: ConstraintBlock) -> ConstraintBlock:
        """Substitute, and remove the hard rows that have no variable left and hold within the original tolerance."""
        block = replace(original, expressions=self._substitute(original.expressions))
        is_constant = block.expressions.term_counts == 0
        if not (block.is_hard and is_constant.any()):
            return block
        violation = np.maximum(block.lower - block.expressions.constant, block.expressions.constant - block.upper)
        tolerances = 0 if original.is_integer.all() else original.compute_tolerances(self.problem.domain_sizes)
        return block.select(np.flatnonzero(~is_constant | (violation > tolerances)))

    def _slice_factors(self, factors: Factors) -> Iterator[Factors]:
        """Yield the `factors` with their fixed axes indexed away, one block for each pattern of such axes."""
        patterns = self.fixed[factors.scope] != FREE
        for indices in group_equal_rows(patterns.astype(np.int64)):
            part, is_free = factors.select(indices), ~patterns[indices[0]]
            offset = part.offset + (part.strides * np.maximum(self.fixed[part.scope], 0)).sum(axis=1)
            part = replace(part, scope=part.scope[:, is_free], strides=part.strides[:, is_free], offset=offset)
            if (self.domains.table_index[part.scope] == _NO_TABLE).all():
                yield part
            else:
                yield from (self._gather_tables(part.select(rows)) for rows in group_equal_rows(self.sizes[part.scope]))

    def _gather_tables(self, factors: Factors) -> Factors:
        """Return `factors`, whose scopes have equal new sizes, with tables of only the remaining values."""
        shape = self.sizes[factors.scope[0]]
        keys = np.column_stack([factors.offset, factors.strides, self.domains.table_index[factors.scope]])
        representatives, table = find_unique_rows(keys)
        distinct, grid = factors.select(representatives), np.indices(shape).reshape(len(shape), -1)
        values = self.domains.look_up_values(distinct.scope[:, :, None], grid)
        entries = factors.entries[distinct.offset[:, None] + (distinct.strides[:, :, None] * values).sum(axis=1)]
        strides = np.tile(shape.prod() // shape.cumprod(), (len(factors), 1))
        return replace(factors, strides=strides, offset=table * shape.prod(), entries=entries.ravel())


def _bound_definition(definition: Definition, minima: Array, maxima: Array) -> tuple[Array, Array]:
    """Return two values for each variable of `definition`, which are equal only if that is its value."""
    if definition.kind == "at_least":
        return minima >= 0, maxima >= 0
    if definition.kind == "max":
        starts = np.searchsorted(definition.owner, np.arange(len(definition.variables)))
        return np.maximum.reduceat(minima, starts), np.maximum.reduceat(maxima, starts)
    values = np.divmod(minima[::2], minima[1::2])[definition.kind == "remainder"]
    return values, values + (maxima[::2] - minima[::2])
