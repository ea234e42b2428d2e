"""Builds the record arrays of the factor graph from a `Problem`."""

from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints, compute_offsets, compute_segment_ids, concatenate_ranges
from qdsl.problem import ConstraintBlock, Definition, Encoding, Factors, Polynomials, Problem, Terms
from qdsl.solvers.local_search import records
from qdsl.solvers.local_search.pairwise_factors import LinkBuilder, can_link
from qdsl.solvers.local_search.records import FactorGraph, PairwiseModel

_UNARY_VIOLATION = 5.0
"""The violation of a unary constraint. It is large, since passing through a forbidden value seldom helps."""


@dataclass(frozen=True, eq=False)
class FactorGraphTemplate:
    """A factor graph with every variable at zero, and the data for setting any other state."""

    problem: Problem
    graph: FactorGraph
    forms: Polynomials  # of the rows
    link_owners: Ints
    constant: float

    def copy(self) -> FactorGraph:
        """Return a graph for one kernel, which shares the read-only arrays."""
        pairs, graph = self.graph.pairs, self.graph
        links = pairs.links.copy() if pairs.has_hard_links else pairs.links
        pairs = pairs._replace(variables=pairs.variables.copy(), links=links, local_costs=pairs.local_costs.copy())
        mutable_fields = ("rows", "inverse", "changed", "touched", "violated_rows", "counts")
        return graph._replace(pairs=pairs, **{name: getattr(graph, name).copy() for name in mutable_fields})

    @property
    def is_tabular(self) -> bool:
        """Whether the energy consists only of biases and pairwise tables."""
        variables, links = self.graph.pairs.variables, self.graph.pairs.links
        has_products = (
            variables["linear"].any() or variables["square"].any() or (links["kind"] == records.PRODUCT).any()
        )
        return not len(self.graph.rows) and not has_products

    @property
    def is_one_permutation(self) -> bool:
        return [len(group) for group in self.problem.permutations] == [self.problem.decision_count]

    def get_table(self, link: int) -> Floats:
        """Return the entries of `link`, indexed by the value of its owner and then of the other variable."""
        record, sizes = self.graph.pairs.links[link], self.problem.domain_sizes
        owner_values, other = np.ogrid[: sizes[self.link_owners[link]], : sizes[record["other"]]]
        return self.graph.pairs.entries[record["offset"] + record["stride"] * owner_values + other]

    def to_bias_matrix(self) -> Floats:
        """Return the biases by variable and value. The problem must be one permutation."""
        n = self.problem.decision_count
        biases = np.zeros((n, n))
        biases[self.graph.pairs.variables["slot"][:n] >= 0] = self.graph.pairs.biases.reshape(-1, n)
        return biases

    def set_state(self, graph: FactorGraph, decisions: Ints) -> tuple[float, int]:
        """Set `graph` to `decisions`, leaving its rows stale. Return the pairwise objective and violation count."""
        assignment = self.problem.complete_assignments(decisions[None])[0]
        variables, members = graph.pairs.variables, graph.members
        variables["value_index"] = variables["proposed_index"] = variables["applied_index"] = assignment
        graph.inverse[variables["group"][members] + assignment[members]] = members
        graph.rows["trial_value"], graph.rows["penalty"] = self.forms.evaluate(assignment[None])[0], 0
        return self._set_pairwise_state(graph.pairs, assignment)

    def _set_pairwise_state(self, pairs: PairwiseModel, assignment: Ints) -> tuple[float, int]:
        variables, links = pairs.variables, pairs.links
        owner_values, other = assignment[self.link_owners], assignment[links["other"]]
        is_product = links["kind"] == records.PRODUCT
        coupling_sums = np.bincount(self.link_owners, links["weight"] * other * is_product, len(assignment))
        variables["gradient"] = variables["linear"] + coupling_sums
        objective = self.constant + assignment @ (
            variables["linear"] + coupling_sums / 2 + variables["square"] * assignment
        )
        objective += pairs.biases[(variables["slot"] + assignment)[variables["slot"] >= 0]].sum()
        entries = pairs.entries[(links["offset"] + links["stride"] * owner_values + other)[~is_product]]
        is_hard = links["kind"][~is_product] == records.HARD
        objective += np.where(is_hard, 0, links["weight"][~is_product] * entries).sum() / 2
        return float(objective), int(entries[is_hard].sum()) // 2


def build_template(
    problem: Problem, looked_up: Factors | None = None, expression_row_count: int = 0
) -> FactorGraphTemplate:
    """Build the graph of `problem` without its global terms. The factors `looked_up` get no local costs.

    The row order is constraints, factors, costs above degree two, definitions, then empty rows for an expression graph.
    """
    cost = merge_costs(problem)
    pairwise_factors, lookup_factors = _split_factors(problem, looked_up)
    variables = _build_variables(problem)
    pairs, link_owners = _build_pairwise_model(problem, variables, cost, pairwise_factors)

    blocks = [_build_constraint_rows(rows, problem.domain_sizes) for rows in problem.constraints]
    starts = compute_offsets(np.array([len(factors.entries) for factors in lookup_factors], np.int64))
    blocks += [_build_lookup_rows(factors, start) for factors, start in zip(lookup_factors, starts, strict=False)]
    if cost.degree > 2:
        high_degree = Polynomials(np.zeros(1), tuple(block for block in cost.blocks if block.degree > 2))
        blocks.append(_build_rows(high_degree, kind=records.VALUE, weight=1.0))
    for depth, definition in enumerate(problem.definitions, 1):
        blocks.append(_build_definition_rows(definition, depth, variables, sum(len(rows) for rows, _ in blocks)))
    if expression_row_count:
        empty = Polynomials(np.zeros(expression_row_count))
        blocks.append(_build_rows(empty, kind=records.BOUNDS, is_hard=True, weight=1.0, unit=1.0, lower=-np.inf))
    rows = np.concatenate([np.zeros(0, records.ROW), *(rows for rows, _ in blocks)], dtype=records.ROW)
    forms = Polynomials.stack([forms for _, forms in blocks])
    terms, uses, factors = _build_terms(forms, rows, variables)
    _drop_unused_indicators(variables)

    members = np.concatenate([np.zeros(0, np.int64), *problem.permutations])
    lookups = np.concatenate([np.zeros(0), *(factors.entries for factors in lookup_factors)])
    changed, touched, violated_rows = (np.zeros(len(table), np.uint32) for table in (variables, rows, rows))
    inverse, counts = members.copy(), np.zeros(1, records.COUNTS)
    graph = FactorGraph(
        pairs, rows, terms, uses, factors, lookups, members, inverse, changed, touched, violated_rows, counts
    )
    return FactorGraphTemplate(problem, graph, forms, link_owners, float(cost.constant[0]))


def merge_costs(problem: Problem) -> Polynomials:
    return problem.sum_costs().merge_terms(problem.domain_sizes <= 2)


def _split_factors(problem: Problem, looked_up: Factors | None) -> tuple[list[Factors], list[Factors]]:
    """Return the factors to maintain in local costs, and those to look up at each move."""
    pairwise_factors: list[Factors] = []
    lookup_factors: list[Factors] = []
    for factors in filter(len, problem.factors):
        is_linked = factors is not looked_up and can_link(factors, problem.domain_sizes)
        (pairwise_factors if is_linked else lookup_factors).append(factors)
    return pairwise_factors, lookup_factors


def _build_variables(problem: Problem) -> Array:
    variables = np.zeros(len(problem.domain_sizes), records.VARIABLE)
    variables["size"], variables["indicator"] = problem.domain_sizes, problem.first_indicator
    variables["parent"], variables["is_number"] = problem.parents, problem.encodings <= Encoding.UNARY
    variables["group"] = -1
    if problem.permutations:
        lengths = np.array([len(group) for group in problem.permutations])
        variables["group"][np.concatenate(problem.permutations)] = np.repeat(compute_offsets(lengths)[:-1], lengths)
    return variables


def _set_ranges(table: Array, name: str, sorted_owners: Array) -> None:
    bounds = compute_offsets(np.bincount(sorted_owners, minlength=len(table)))
    table[f"{name}_start"], table[f"{name}_stop"] = bounds[:-1], bounds[1:]


def _build_pairwise_model(
    problem: Problem, variables: Array, cost: Polynomials, pairwise_factors: list[Factors]
) -> tuple[PairwiseModel, Ints]:
    builder = LinkBuilder(problem.domain_sizes)
    for block in cost.blocks:
        first = block.variables[:, 0]
        if block.degree == 1:
            variables["linear"][first] = block.coefficient
        elif block.degree == 2:
            is_square = first == block.variables[:, 1]
            variables["square"][first[is_square]] = block.coefficient[is_square]
            builder.add_products(block.select(~is_square))
    has_local_costs = np.zeros(len(variables), bool)
    for factors in pairwise_factors:
        has_local_costs[factors.scope] = True
    slots = compute_offsets(problem.domain_sizes * has_local_costs)
    variables["slot"] = np.where(has_local_costs, slots[:-1], -1)
    biases = np.zeros(slots[-1])
    for factors in pairwise_factors:
        if factors.scope.shape[1] == 1:
            biases += _build_biases(factors, problem.domain_sizes, slots)
        else:
            builder.add_factors(factors)
    link_owners, links, entries, nonzeros, ranks = builder.build_links()
    _set_ranges(variables, "link", link_owners)
    has_hard_links = any(factors.is_hard for factors in pairwise_factors)
    return PairwiseModel(variables, links, entries, nonzeros, ranks, biases, biases.copy(), has_hard_links), link_owners


def _build_biases(factors: Factors, sizes: Ints, slots: Ints) -> Floats:
    variable = factors.scope[:, 0]
    factor, value_index = compute_segment_ids(sizes[variable]), concatenate_ranges(0, sizes[variable])
    entries = factors.entries[factors.offset[factor] + factors.strides[factor, 0] * value_index]
    return np.bincount(slots[variable[factor]] + value_index, entries * factors.weight[factor], slots[-1]).astype(float)


def _build_rows(forms: Polynomials, **columns: Array | float) -> tuple[Array, Polynomials]:
    rows = np.zeros(len(forms), records.ROW)
    for name, column in columns.items():
        rows[name] = column
    return rows, forms


def _build_constraint_rows(rows: ConstraintBlock, sizes: Ints) -> tuple[Array, Polynomials]:
    if not rows.is_hard:
        return _build_rows(
            rows.expressions, kind=records.SQUARE, lower=rows.lower, upper=rows.upper, weight=rows.weight
        )
    coefficient_sums = sum(
        np.bincount(block.row, np.abs(block.coefficient), len(rows)) for block in rows.expressions.blocks
    )
    unit = np.maximum(rows.expressions.term_counts, 1) / np.where(rows.expressions.term_counts > 0, coefficient_sums, 1)
    bounds = {"lower": rows.lower, "upper": rows.upper, "tolerance": rows.compute_tolerances(sizes)}
    return _build_rows(rows.expressions, kind=records.BOUNDS, is_hard=True, weight=1.0, unit=unit, **bounds)


def _build_lookup_rows(factors: Factors, start: int) -> tuple[Array, Polynomials]:
    """Return one row for each of `factors`: its table index, which is linear in its variables."""
    row = np.repeat(np.arange(len(factors)), factors.scope.shape[1])
    terms = Terms(row, factors.scope.reshape(-1, 1), factors.strides.ravel().astype(float))
    forms = Polynomials.from_blocks(start + factors.offset, [terms.select(terms.coefficient != 0)])
    if not factors.is_hard:
        return _build_rows(forms, kind=records.LOOKUP, weight=factors.weight, unit=1.0)
    unit = _UNARY_VIOLATION if factors.scope.shape[1] == 1 else 1.0
    return _build_rows(forms, kind=records.LOOKUP, is_hard=True, weight=1.0, unit=unit)


def _build_definition_rows(
    definition: Definition, depth: int, variables: Array, first_row: int
) -> tuple[Array, Polynomials]:
    defined = definition.variables
    bounds = first_row + compute_offsets(np.bincount(definition.owner, minlength=len(defined)))
    variables["form_start"][defined], variables["form_stop"][defined] = bounds[:-1], bounds[1:]
    variables["is_threshold"][defined] = definition.kind == "at_least"
    return _build_rows(definition.expressions, kind=records.FORM, owner=defined[definition.owner], depth=depth)


def _build_terms(forms: Polynomials, rows: Array, variables: Array) -> tuple[Array, Array, Array]:
    """Return the monomials sorted by row, the same sorted by each of their variables, and the nonlinear ones'
    variables.
    """
    by_row, by_variable, factors = [np.zeros(0, records.TERM)], [np.zeros(0, records.TERM)], [np.zeros(0, np.int64)]
    for block in forms.blocks:
        block = replace(block, variables=np.sort(block.variables, axis=1))
        terms = np.zeros(len(block), records.TERM)
        terms["coefficient"], terms["row"], terms["variable"] = block.coefficient, block.row, block.variables[:, 0]
        if block.degree > 1:
            terms["start"] = sum(map(len, factors)) + block.degree * np.arange(len(block))
            terms["stop"] = terms["start"] + block.degree
            factors.append(block.variables.ravel())
        by_row.append(terms)
        by_variable.append(terms)
        for column in range(1, block.degree):
            is_new = block.variables[:, column] != block.variables[:, column - 1]
            by_variable.append(terms[is_new])
            by_variable[-1]["variable"] = block.variables[is_new, column]
    terms, uses = _sort_terms(by_row, "row"), _sort_terms(by_variable, "variable")
    _set_ranges(rows, "term", terms["row"])
    _set_ranges(variables, "use", uses["variable"])
    return terms, uses, np.concatenate(factors).astype(np.uint32)


def _sort_terms(parts: list[Array], name: str) -> Array:
    terms = np.concatenate(parts, dtype=records.TERM)
    return terms.take(np.argsort(terms[name], kind="stable"))


def _drop_unused_indicators(variables: Array) -> None:
    """Disable the updates of indicators that no term references."""
    is_read = (variables["use_stop"] > variables["use_start"]) | (variables["link_stop"] > variables["link_start"])
    is_read |= (variables["linear"] != 0) | (variables["slot"] >= 0)
    is_read &= variables["parent"] != np.arange(len(variables))
    variables["indicator"][np.bincount(variables["parent"][is_read], minlength=len(variables)) == 0] = -1
