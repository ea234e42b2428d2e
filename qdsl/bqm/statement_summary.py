"""What each statement adds to a BQM."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.bqm.algebra import sum_polynomials
from qdsl.bqm.formulation import Formulation
from qdsl.bqm.penalties import Penalty
from qdsl.problem import Polynomials


@dataclass(frozen=True)
class StatementSummary:
    bits: int
    """The number of decision bits that it contains."""
    slack_bits: int
    auxiliary_bits: int
    """A product that several statements share counts for the first of them."""
    weights: tuple[float, float] | None
    """The minimum and maximum weight of its penalties, if it has any."""
    automatic: bool
    """Whether the compiler chose those weights."""
    coefficients: tuple[float, float] | None
    """The minimum and maximum absolute coefficient, before quadratization."""
    degree: int


def summarize_statements(
    formulation: Formulation, penalties: Sequence[Penalty], layers: Sequence[Ints]
) -> dict[int, StatementSummary]:
    """Return what each source adds to the BQM of `formulation` with `penalties` and the product `layers`."""
    count, decision_bit_count = len(formulation.allocator), formulation.encoding_map.decision_bit_count
    parts: dict[int, list[Polynomials]] = defaultdict(list, {s: [] for s in range(len(formulation.problem.sources))})
    for cost in formulation.costs:
        parts[cost.source].append(cost.polynomial)
    for penalty in penalties:
        parts[penalty.source].append(formulation.expand_penalty(penalty))
    is_unassigned = np.ones(sum(map(len, layers)), bool)
    report = {}
    for source in sorted(parts):
        polynomial = sum_polynomials(parts[source]).merge_terms(np.ones(count, bool))
        source_penalties = [penalty for penalty in penalties if penalty.source == source]
        is_used = np.zeros(count, bool)
        for block in polynomial.blocks:
            is_used[block.variables] = True
        products = is_unassigned & _find_used_products(polynomial, layers, count)
        is_unassigned &= ~products
        slack, auxiliary = _count_added_bits(formulation, source)
        report[source] = StatementSummary(
            int(is_used[:decision_bit_count].sum()),
            slack,
            auxiliary + int(products.sum()),
            _compute_range([penalty.weight for penalty in source_penalties]),
            any(penalty.automatic for penalty in source_penalties),
            _compute_range([np.abs(block.coefficient) for block in polynomial.blocks]),
            polynomial.degree,
        )
    return report


def _count_added_bits(formulation: Formulation, source: int) -> tuple[int, int]:
    """Return the number of slack bits of `source`, and of its auxiliary bits other than products."""
    slack = auxiliary = 0
    for bit_block in formulation.allocator.blocks:
        count = int((bit_block.sources == source).sum())
        if bit_block.role == "slack":
            slack += count
        elif bit_block.role == "auxiliary" or source >= 0:
            auxiliary += count
    return slack, auxiliary


def _find_used_products(polynomial: Polynomials, layers: Sequence[Ints], count: int) -> np.ndarray:
    """Return a mask of the products whose factors share a high-degree term of `polynomial`, or that build on those."""
    is_contained = np.zeros(count + sum(map(len, layers)), bool)
    keys = [np.zeros(0, int)]
    for block in (block for block in polynomial.blocks if block.degree > 2):
        is_contained[block.variables] = True
        left, right = np.triu_indices(block.degree, 1)
        keys.append(np.unique(block.variables[:, left] * len(is_contained) + block.variables[:, right]))
    for first, second, product in (triples.T for triples in layers):
        is_pair = np.isin(first * len(is_contained) + second, np.concatenate(keys))
        is_contained[product] = is_contained[first] & is_contained[second] & (is_pair | (second >= count))
    return is_contained[count:]


def _compute_range(arrays: list[Floats]) -> tuple[float, float] | None:
    values = np.concatenate([np.zeros(0), *arrays])
    return (float(values.min()), float(values.max())) if len(values) else None
