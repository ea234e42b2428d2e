"""Conversion of constraints to penalties, with the minimum number of slack bits."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints
from qdsl.bqm.algebra import build_linear, check_bit_count, find_nonlinear_rows, make_term_guard
from qdsl.bqm.bits import BinaryExpansion, BitAllocator
from qdsl.bqm.constraint_rounding import NoteCallback
from qdsl.bqm.encodings import EncodingMap
from qdsl.bqm.penalties import Penalty, Shape
from qdsl.bqm.tightening import select_rows
from qdsl.problem import ConstraintBlock, Polynomials, Problem
from qdsl.problem.bounds import compute_indicator_bounds

_SLACK_STEP_COUNT = (1 << 12) - 1
_MAX_EXACT_INTEGER = 2.0**53

INFEASIBLE_NOTE = "this constraint can never hold"
DISCRETIZED_SLACK_NOTE = (
    "its coefficients have no common step, so the BQM adds a small penalty at some points that satisfy it"
)


@dataclass(frozen=True, eq=False)
class PenaltyBuilder:
    problem: Problem
    encoding_map: EncodingMap
    allocator: BitAllocator
    add_note: NoteCallback

    def build_table_penalty(self, rows: ConstraintBlock, automatic: bool) -> Penalty:
        """Return the penalty of `rows` whose expressions are already 1 where violated, else 0."""
        return Penalty(
            self._expand_to_bits(rows.expressions, rows.source), "plain", rows.weight, automatic, rows.source
        )

    def build_penalties(self, rows: ConstraintBlock, automatic: bool) -> Iterator[Penalty]:
        """Yield the penalties of `rows`, tightened if hard. A soft one is exactly the squared violation."""
        if rows.is_hard:
            is_conflict, expressions = _build_conflict_penalties(rows, self.problem)
            if is_conflict.any():
                yield self.build_table_penalty(
                    replace(select_rows(rows, is_conflict), expressions=expressions), automatic
                )
                rows = select_rows(rows, ~is_conflict)
        minimum, maximum = compute_indicator_bounds(rows.expressions, self.problem.domain_sizes, self.problem.parents)
        lower, upper = np.clip(minimum, rows.lower, rows.upper), np.clip(maximum, rows.lower, rows.upper)
        max_violation = np.maximum(maximum - upper, lower - minimum)
        expressions = self._expand_to_bits(rows.expressions, rows.source).merge_terms(
            np.ones(len(self.allocator), bool)
        )
        if rows.is_hard and (rows.is_integer & (rows.expressions.term_counts == 0)).any():
            self.add_note((rows.source, INFEASIBLE_NOTE))

        # With an automatic weight, or no violation above 1, the penalty need not be the squared violation.
        has_free_shape, slack_range = rows.is_integer & (automatic | (max_violation <= 1)), upper - lower
        bit_minimum, bit_maximum = expressions.compute_bounds(np.full(len(self.allocator), 2))
        # Squaring products costs auxiliary bits, so their sign need only hold where the encodings are valid.
        tighter = [np.maximum(bit_minimum, minimum), np.minimum(bit_maximum, maximum)]
        bit_minimum, bit_maximum = np.where(find_nonlinear_rows(expressions), tighter, [bit_minimum, bit_maximum])
        is_negated = has_free_shape & (slack_range == 0) & (bit_maximum <= lower)
        is_plain = is_negated | (has_free_shape & (slack_range == 0) & (bit_minimum >= upper))
        is_triangle = (slack_range > 0) & (has_free_shape | (rows.is_hard & (slack_range == 1)))
        expressions = expressions.add_constant(-lower).scale_rows(np.where(is_negated, -1.0, 1.0))
        cases: dict[Shape, Bools] = {"plain": is_plain, "triangle": is_triangle, "square": ~is_plain & ~is_triangle}
        for shape, mask in cases.items():
            selected = np.flatnonzero(mask & (max_violation > 0) & (rows.weight != 0))
            if len(selected):
                penalty = Penalty(expressions.take_rows(selected), shape, rows.weight[selected], automatic, rows.source)
                yield self._add_slack(penalty, slack_range[selected], rows.is_integer[selected])

    def _expand_to_bits(self, expressions: Polynomials, source: int) -> Polynomials:
        return self.encoding_map.expand_to_bits(expressions, make_term_guard(self.problem, source))

    def _add_slack(self, penalty: Penalty, slack_range: Floats, is_integer: Bools) -> Penalty:
        """Rewrite 0 <= f <= `slack_range` as f - slack = 0. A triangle, zero at 1 too, needs no lowest bit."""
        if not slack_range.any():
            return penalty
        if (~is_integer & (slack_range > 0)).any():
            self.add_note((penalty.source, DISCRETIZED_SLACK_NOTE))
        exact = is_integer & (slack_range < _MAX_EXACT_INTEGER)
        max_index = np.where(
            exact | (slack_range == 0), slack_range, np.where(is_integer, _MAX_EXACT_INTEGER, _SLACK_STEP_COUNT)
        ).astype(np.int64)
        step = np.where(max_index > 0, slack_range / np.maximum(max_index, 1), 1)
        slack = BinaryExpansion.from_max_values(max_index, first_position=int(penalty.shape == "triangle"))
        span = self.problem.sources[penalty.source]
        check_bit_count(self.problem, len(self.allocator) + len(slack.owner), span)

        def encode_slack(_: Ints, bits: Array) -> Array:
            return slack.encode(
                np.clip(np.rint(penalty.expressions.evaluate(bits) / step), 0, max_index).astype(np.int64)
            )

        def build_labels() -> list[str]:
            indices = zip(slack.owner.tolist(), slack.position.tolist(), strict=True)
            return [f"slack:{batch}[{row}].b{position}" for row, position in indices]

        batch = sum(block.role == "slack" for block in self.allocator.blocks)
        bits = self.allocator.allocate("slack", np.full(len(slack.owner), penalty.source), build_labels, encode_slack)
        slack_terms = build_linear(len(penalty), slack.owner, bits, -slack.coefficients * step[slack.owner])
        return replace(penalty, expressions=Polynomials.add([penalty.expressions, slack_terms]))


def _build_conflict_penalties(rows: ConstraintBlock, problem: Problem) -> tuple[Bools, Polynomials]:
    """Return a mask of the one-sided linear `rows` that forbid only single literals or pairs, and their penalties.

    Write a row as sum(a * literal) <= b with every a > 0, and call a binary literal large if a > b/2. If the small
    ones fit together but none fits beside a large one, then with L large ones set, F of them above b, and the small
    ones adding up to S, the penalty is L(L - 1)/2 + LS + F. That covers "at most one" and implications with a big M.
    """
    count, has_upper = len(rows), np.isfinite(rows.upper)
    is_eligible = (
        rows.is_integer
        & (has_upper != np.isfinite(rows.lower))
        & ~find_nonlinear_rows(rows.expressions)
        & (rows.expressions.term_counts > 0)
    )
    if not is_eligible.any():
        return is_eligible, rows.expressions
    block = rows.expressions.blocks[0]
    row, variable = block.row, block.variables[:, 0]
    signed, max_index = block.coefficient * np.where(has_upper, 1, -1)[row], problem.domain_sizes[variable] - 1.0
    magnitudes = np.abs(signed)
    bound = np.where(has_upper, rows.upper, -rows.lower) - np.bincount(row, np.minimum(signed, 0) * max_index, count)
    is_large, is_forbidden = (
        (max_index == 1) & (2 * magnitudes > bound[row]),
        (max_index == 1) & (magnitudes > bound[row]),
    )
    min_magnitudes = np.full((2, count), np.inf)
    np.minimum.at(min_magnitudes, (is_large[~is_forbidden].astype(int), row[~is_forbidden]), magnitudes[~is_forbidden])
    fits = np.bincount(row, magnitudes * max_index * ~is_large, count) <= bound
    is_conflict = is_eligible & (bound > 1) & fits & (min_magnitudes.sum(axis=0) > bound)
    if not is_conflict.any():
        return is_conflict, rows.expressions

    def sum_literals(mask: Bools) -> Polynomials:
        expressions = build_linear(count, row[mask], variable[mask], np.sign(signed[mask]))
        return expressions.add_constant(np.bincount(row, max_index * (mask & (signed < 0)), count)).take_rows(
            np.flatnonzero(is_conflict)
        )

    selected = sum_literals(is_large)
    others = Polynomials.add([selected.add_constant(-1).scale_rows(0.5), sum_literals(~is_large)])
    make_term_guard(problem, rows.source)(float(selected.term_counts @ others.term_counts))
    return is_conflict, Polynomials.add([selected.multiply_rows(others), sum_literals(is_forbidden)]).merge_terms(
        problem.domain_sizes == 2
    )
