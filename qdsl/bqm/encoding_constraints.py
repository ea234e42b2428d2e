"""The constraints that encodings impose on their bits, each with a bound on the cost of repairing it.

Any state can be repaired to satisfy every constraint by clearing bits and then setting bits. If each weighted penalty
exceeds its part of that repair cost, no ground state violates a constraint.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.bqm.algebra import build_row_sums
from qdsl.bqm.flip_bounds import FlipBounds
from qdsl.bqm.penalties import Penalty, Shape
from qdsl.problem import Polynomials


@dataclass(frozen=True, eq=False)
class EncodingConstraint:
    penalty: Penalty
    bits: Ints
    is_exclusive: bool
    """At most one bit of each row of `bits` is set after the clearing phase of the repair."""
    bound_repair_cost: Callable[[FlipBounds], Floats]
    """For each expression, the maximum repair cost per unit of penalty."""
    is_column_constraint: bool = False
    """The rows of `bits` are the columns of a permutation matrix."""


def build_one_hot(bits: Ints, source: int = -1) -> EncodingConstraint:
    """Return (sum - 1)^2 for each row of `bits`.

    Repair clears the surplus bits, or sets the cheapest bit, which costs at most the mean.
    """

    def bound_repair_cost(flip_bounds: FlipBounds) -> Floats:
        min_setting = np.minimum(flip_bounds.setting[bits].min(axis=1), flip_bounds.mean_setting[bits[:, 0]])
        # Of two set bits the cheaper is cleared, so the most expensive bit of the row never is.
        return np.maximum(np.sort(flip_bounds.clearing[bits], axis=1)[:, -2], min_setting)

    return EncodingConstraint(
        _build_penalty(build_row_sums(bits).add_constant(-1), "square", source), bits, True, bound_repair_cost
    )


def build_permutation(matrices: Ints, row_source: int = -1, column_source: int = -1) -> list[EncodingConstraint]:
    """Return (sum - 1)^2 for the rows and for the columns of `matrices` (count, n, n).

    Repair keeps a maximum matching of the set bits. By Konig's theorem a penalty P leaves it at most P/2 bits short of
    a permutation, and at most P bits lie outside it.
    """
    size = matrices.shape[1]

    def bound_repair_cost(flip_bounds: FlipBounds) -> Floats:
        clearing, setting = (
            np.maximum(cost[matrices].max(axis=(1, 2)), 0) for cost in (flip_bounds.clearing, flip_bounds.setting)
        )
        return np.repeat(clearing + setting / 2, size)

    rows, columns = (
        build_one_hot(matrices.reshape(-1, size), row_source),
        build_one_hot(matrices.mT.reshape(-1, size), column_source),
    )
    return [
        replace(rows, bound_repair_cost=bound_repair_cost),
        replace(columns, bound_repair_cost=bound_repair_cost, is_column_constraint=True),
    ]


def build_domain_wall(bits: Ints) -> EncodingConstraint:
    """Count the set bits after a clear one, in each row of `bits`. Repair clears all bits after the first clear one."""
    earlier, later = (Polynomials.from_variables(part.ravel()) for part in (bits[:, :-1], bits[:, 1:]))
    walls = later.multiply_rows(earlier.scale_rows(-1).add_constant(1)).sum_rows_into(
        np.arange(len(later)) // (bits.shape[1] - 1), len(bits)
    )
    return EncodingConstraint(
        _build_penalty(walls, "plain"),
        bits,
        False,
        lambda flip_bounds: flip_bounds.clearing[bits[:, 1:]].clip(0).sum(axis=1),
    )


def build_product(triples: Ints) -> EncodingConstraint:
    """Require y = ab for each row (a, b, y) of `triples`. Repair flips y."""
    last = triples[:, 2]
    penalty = _build_penalty(build_rosenberg_penalties(triples), "plain")
    return EncodingConstraint(
        penalty, triples, False, lambda flip_bounds: np.maximum(flip_bounds.clearing[last], flip_bounds.setting[last])
    )


def build_rosenberg_penalties(triples: Ints) -> Polynomials:
    """Return ab - 2ay - 2by + 3y for each row (a, b, y) of `triples`: 0 where y = ab, else 1 or 3."""
    first, second, products = (Polynomials.from_variables(column) for column in triples.T)
    return Polynomials.add(
        [first.multiply_rows(second), build_row_sums(triples[:, :2], -2).add_constant(3).multiply_rows(products)]
    )


def build_channelling(one_hot_bits: Ints, integers: Polynomials) -> EncodingConstraint:
    """Require each row of `one_hot_bits` to be one-hot at the value of `integers`. Repair resets the row."""
    agreement = Polynomials.add(
        [build_row_sums(one_hot_bits[:, 1:], np.arange(1, one_hot_bits.shape[1])), integers.scale_rows(-1)]
    )

    def bound_repair_cost(flip_bounds: FlipBounds) -> Floats:
        clearing, setting = (
            np.maximum(cost[one_hot_bits].max(axis=1), 0) for cost in (flip_bounds.clearing, flip_bounds.setting)
        )
        return np.concatenate([2 * clearing + setting, clearing + setting])

    return EncodingConstraint(
        _build_penalty(Polynomials.stack([build_row_sums(one_hot_bits).add_constant(-1), agreement]), "square"),
        one_hot_bits,
        True,
        bound_repair_cost,
    )


def _build_penalty(expressions: Polynomials, shape: Shape, source: int = -1) -> Penalty:
    return Penalty(expressions, shape, np.full(len(expressions), np.nan), True, source)
