"""Penalties: polynomials in bits that are zero where a constraint holds."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats
from qdsl.bqm.algebra import find_rows_containing, sum_polynomials
from qdsl.problem import Polynomials
from qdsl.problem.polynomials import SizeCheck
from qdsl.problem.squares import expand_squares

type Shape = Literal["square", "triangle", "plain"]


@dataclass(frozen=True, eq=False)
class Penalty:
    """For each expression f: f^2 ("square"), f(f - 1)/2 ("triangle", zero at 0 and 1), or f itself ("plain").

    With optimal slack, a hard penalty is at least 1 where its constraint is violated.
    """

    expressions: Polynomials
    shape: Shape
    weight: Floats
    automatic: bool
    source: int
    """-1 for an encoding constraint."""

    def __len__(self) -> int:
        return len(self.weight)

    def evaluate(self, bits: Array) -> Floats:
        """Return the unweighted penalties (samples, expressions) at `bits`."""
        values = self.expressions.evaluate(bits)
        if self.shape == "plain":
            return values
        return values**2 if self.shape == "square" else values * (values - 1) / 2

    def expand(self, bit_count: int, term_guard: SizeCheck) -> Polynomials:
        """Return the weighted sum as one polynomial over `bit_count` bits. `term_guard` checks the term count."""
        if self.shape == "plain":
            return self.expressions.scale_rows(self.weight).sum_rows()
        is_binary = np.ones(bit_count, bool)
        if self.shape == "square":
            return expand_squares(self.expressions, self.weight, is_binary, term_guard)
        return sum_polynomials(
            [
                expand_squares(self.expressions, self.weight / 2, is_binary, term_guard),
                self.expressions.scale_rows(-self.weight / 2).sum_rows(),
            ]
        )

    def compute_lower_bound(self, is_constrained: Bools) -> float:
        """Bound the weighted sum below on all states, also where the `is_constrained` bits violate their encodings."""
        if self.shape != "plain":
            return 0.0
        minimum = np.minimum(self.expressions.compute_bounds(np.full(len(is_constrained), 2))[0], 0)
        return (
            float(minimum @ (self.weight * find_rows_containing(self.expressions, is_constrained)))
            if minimum.any()
            else 0.0
        )
