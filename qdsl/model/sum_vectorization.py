"""Vectorization of long explicit sums, as model generators write them, into a few array operations."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from qdsl._utils.arrays import compute_offsets
from qdsl.errors import Span
from qdsl.model import build
from qdsl.model.graph import DISCRETE, Apply, Constant, Node, Read, Take
from qdsl.model.values import Value

_MIN_TERMS = 16
_MAX_MONOMIAL_NODES = 32
_MAX_COEFFICIENT = 2**53

type _Element = tuple[Node, int]
"""A variable and a flat index into it."""


def vectorize_terms(terms: Sequence[Value], span: Span) -> Sequence[Value]:
    """Return terms with the same sum as `terms`, with all discrete monomials of each degree merged into one."""
    if len(terms) < _MIN_TERMS or any(term.source.shape for term in terms):
        return terms
    result = []
    by_degree: dict[int, list[tuple[float, list[_Element]]]] = defaultdict(list)
    for term in terms:
        if term.source.uses == DISCRETE and (monomial := _extract_monomial(term.source)):
            by_degree[len(monomial[1])].append(monomial)
        else:
            result.append(term)
    for monomials in by_degree.values():
        coefficients, factors = zip(*monomials, strict=True)
        product: Node = build.make_constant(np.array(coefficients), span)
        for column in zip(*factors, strict=True):
            product = build.apply("multiply", product, _gather_elements(column), span=span)
        result.append(Value(build.reduce_axis("sum", product, span=span)))
    return result


def _extract_monomial(root: Node) -> tuple[float, list[_Element]] | None:
    """Return the coefficient and factors of the scalar `root` if it is a short product, and otherwise None."""
    factors: list[_Element] = []
    coefficient, pending = 1, [root]
    for _ in range(_MAX_MONOMIAL_NODES):
        match node := pending.pop():
            case Take(arguments=(Read() as source,)):
                factors.append((source, node.index.item()))
            case Apply(primitive="multiply" | "negate"):
                coefficient *= -1 if node.primitive == "negate" else 1
                pending += node.arguments
            case Constant() if abs(coefficient * node.value.item()) < _MAX_COEFFICIENT:
                coefficient *= node.value.item()
            case Read():
                factors.append((node, 0))
            case _:
                return None
        if not pending:
            return coefficient, factors
    return None


def _gather_elements(elements: Sequence[_Element]) -> Node:
    sources = list(dict.fromkeys(source for source, _ in elements))
    starts = dict(zip(sources, compute_offsets(np.array([source.size for source in sources])).tolist(), strict=False))
    return build.take(build.join(sources), np.array([starts[source] + flat_index for source, flat_index in elements]))
