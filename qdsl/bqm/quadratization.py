"""Rosenberg quadratization, with a shared auxiliary bit y = ab for each chosen pair.

A wrong y lowers the energy by at most the sum of the positive, or of the negative, coefficients of the terms that
contain it. Its penalty weight exceeds that, so the minimum over the auxiliary bits is the polynomial's value.
"""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.bqm.algebra import sum_polynomials
from qdsl.bqm.encoding_constraints import build_rosenberg_penalties
from qdsl.bqm.pairing import choose_pairs
from qdsl.bqm.penalty_weights import round_weights_up
from qdsl.problem import Polynomials, Terms


@dataclass(frozen=True, eq=False)
class Quadratization:
    polynomial: Polynomials
    layers: tuple[Ints, ...]
    """As in `Pairing`."""
    weights: Floats
    """The weight of each product's penalty, in no particular order."""


def quadratize(polynomial: Polynomials, bit_count: int) -> Quadratization:
    """Reduce one merged `polynomial` over `bit_count` bits to degree 2."""
    low_degree = [block for block in polynomial.blocks if block.degree <= 2]
    high_degree = [block for block in polynomial.blocks if block.degree > 2]
    if not high_degree:
        return Quadratization(polynomial, (), np.zeros(0))
    pairing = choose_pairs(high_degree, bit_count)
    penalties = _build_penalties(pairing.blocks[0], pairing.layers, pairing.bits)
    energy = sum_polynomials([Polynomials.from_blocks(polynomial.constant, [*low_degree, *pairing.blocks]), *penalties])
    weights = np.concatenate([np.zeros(0), *(p.blocks[0].coefficient / 3 for p in penalties if p.blocks)])
    return Quadratization(energy.merge_terms(np.ones(pairing.bits, bool)), tuple(pairing.layers), weights)


def _build_penalties(reduced_terms: Terms, layers: list[Ints], count: int) -> list[Polynomials]:
    """Weight each product of `layers` for its own terms and for those of the products that depend on it."""
    max_gains = np.zeros((2, count))
    for column in reduced_terms.variables.T:
        max_gains += [
            np.bincount(column, part.clip(0), count) for part in (reduced_terms.coefficient, -reduced_terms.coefficient)
        ]
    penalties = []
    for triples in reversed(layers):
        product_gains = max_gains[:, triples[:, 2]]
        penalties.append(
            build_rosenberg_penalties(triples).scale_rows(round_weights_up(product_gains.max(axis=0), 0)).sum_rows()
        )
        for column in triples.T[:2]:
            max_gains += [np.bincount(column, part, count) for part in product_gains]
    return penalties
