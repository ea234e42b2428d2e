"""The moves from an assignment, and the selection of those that become the bits of a local model."""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, compute_segment_ids, concatenate_ranges
from qdsl.backends.local_models.parts import ProblemParts
from qdsl.problem import Encoding, Problem
from qdsl.reductions.editing import mask_unpermuted_decisions

_MAX_CANDIDATES = 256
_MAX_LISTED_VALUES = 16
"""A decision with more values gets this many: steps of powers of two if it is ordered, and else random values."""
_RANK_NOISE = 0.7
"""The standard deviation of the logarithm of the factor on each candidate's rank."""


@dataclass(frozen=True, eq=False)
class MoveSet:
    """Move m sets `decisions[m]` of `center` to `value_indices[m]`. Both have two columns, which differ in a swap."""

    center: Ints
    decisions: Ints
    value_indices: Ints

    def __len__(self) -> int:
        return len(self.decisions)

    def select(self, moves: Array) -> MoveSet:
        return MoveSet(self.center, self.decisions[moves], self.value_indices[moves])

    def list_changes(self) -> tuple[Ints, Ints, Ints]:
        """Return the move, the decision and the new value index of each change."""
        moves, columns = np.nonzero(np.diff(self.decisions, prepend=-1))
        return moves, self.decisions[moves, columns], self.value_indices[moves, columns]

    def list_compatible_pairs(self) -> Ints:
        """Return the pairs of moves that change different decisions."""
        pairs = np.column_stack(np.triu_indices(len(self), 1))
        first, second = self.decisions[pairs.T]
        return pairs[(first[:, :, None] != second[:, None, :]).all(axis=(1, 2))]

    def apply_moves(self, move_rows: Ints) -> Ints:
        """Return the assignment after the compatible moves in each of `move_rows`."""
        assignments, shape = np.tile(self.center, (len(move_rows), 1)), (len(move_rows), 2 * move_rows.shape[1])
        decisions, value_indices = (part[move_rows].reshape(shape) for part in (self.decisions, self.value_indices))
        np.put_along_axis(assignments, decisions, value_indices, axis=1)
        return assignments

    def apply_singly(self) -> Ints:
        return self.apply_moves(np.arange(len(self))[:, None])

    def decode_bits(self, bits: Array) -> Ints:
        """Return the assignment for each row of `bits`. Of two moves of one decision, only the first is made."""
        assignments = np.tile(self.center, (len(bits), 1))
        for is_set, decisions, value_indices in zip(bits.T != 0, self.decisions, self.value_indices, strict=True):
            is_made = is_set & (assignments[:, decisions] == self.center[decisions]).all(axis=1)
            assignments[np.ix_(is_made, decisions)] = value_indices
        return assignments

    def encode_assignment(self, assignment: Ints) -> Ints | None:
        """Return the bits of the moves that lead to `assignment`, or None if there are none."""
        bits = (assignment[self.decisions] == self.value_indices).all(axis=1).astype(np.int64)
        return bits if np.array_equal(self.decode_bits(bits[None])[0], assignment) else None


def select_moves(parts: ProblemParts, center: Ints, count: int, is_free: Bools, rng: np.random.Generator) -> MoveSet:
    """Select up to `count` moves of the decisions in `is_free`, mostly those with the best first differences.

    Increases and decreases alternate. A move that alters a tight row comes with the best move that restores it.
    """
    candidates = _list_moves(parts.problem, center, is_free, rng)
    if len(candidates) <= count:
        return candidates
    neighbors = candidates.apply_singly()
    scores = parts.compute_scores(np.vstack([center, neighbors]))
    if scores.row_violations[0]:
        order = np.lexsort((scores.objectives, scores.row_violations, scores.fitted_violations))
        # A violated row can force every move, so none may make the objective undefined.
        is_safe = scores.fitted_violations[order] <= scores.fitted_violations[0]
        order = order[is_safe] if np.count_nonzero(is_safe) > 1 else order
    else:
        order = np.lexsort((scores.objectives, scores.fitted_violations))
    order, positions = order[order > 0] - 1, np.zeros(len(candidates))
    is_increase = (neighbors.sum(axis=1) > center.sum()) & (not scores.row_violations[0])
    for group in (order[is_increase[order]], order[~is_increase[order]]):
        positions[group] = np.arange(1, len(group) + 1)
    order = order[np.argsort(positions[order] * rng.lognormal(0, _RANK_NOISE, len(order)))]
    count = min(count, len(order))
    signatures = _hash_row_changes(parts, center, neighbors[order], rng)
    is_selected = np.zeros(len(order), bool)
    while (selected_count := np.count_nonzero(is_selected)) < count:
        is_selected[best := np.argmin(is_selected)] = True
        is_partner = ~is_selected & np.isclose(signatures, -signatures[best], rtol=1e-9, atol=0)
        if signatures[best] and is_partner.any() and selected_count + 1 < count:
            is_selected[np.argmax(is_partner)] = True
    return candidates.select(np.sort(order[is_selected]))


def _hash_row_changes(parts: ProblemParts, center: Ints, neighbors: Ints, rng: np.random.Generator) -> Floats:
    """Return for each of `neighbors` a random linear function of its changes to the rows that are tight at `center`."""
    completed, signatures = parts.exact.complete_assignments(np.vstack([center, neighbors])), np.zeros(len(neighbors))
    for rows in parts.hard_rows:
        values = rows.expressions.evaluate(completed)
        is_tight = (values[0] == rows.lower) | (values[0] == rows.upper)
        signatures += (values[1:] - values[0]) @ (is_tight * rng.uniform(1, 2, len(rows)))
    return signatures


def _list_moves(problem: Problem, center: Ints, is_free: Bools, rng: np.random.Generator) -> MoveSet:
    """List the swaps within permutations and the changes of other decisions, or a random sample of them."""
    is_unpermuted = mask_unpermuted_decisions(problem)[: problem.decision_count]
    # The few selected items of a sparse selection must not be crowded out.
    groups = [np.flatnonzero(is_free & is_unpermuted & is_member) for is_member in (center == 0, center != 0)]
    parts = [_list_changes(problem, center, _sample_rows(group, rng), rng) for group in groups]
    swaps = [np.zeros((0, 2), np.int64)]
    for group in problem.permutations:
        members = rng.permutation(group[is_free[group]])[: _MAX_CANDIDATES // 4]
        swaps.append(np.sort(members[np.column_stack(np.triu_indices(len(members), 1))], axis=1))
    pairs = np.concatenate(swaps)
    parts.append(np.stack([pairs, center[pairs[:, ::-1]]], axis=1))
    moves = np.concatenate([_sample_rows(part, rng) for part in parts])
    return MoveSet(center, moves[:, 0], moves[:, 1])


def _sample_rows(rows: Ints, rng: np.random.Generator) -> Ints:
    return rows if len(rows) <= _MAX_CANDIDATES else rows[np.sort(rng.choice(len(rows), _MAX_CANDIDATES, False))]


def _list_changes(problem: Problem, center: Ints, decisions: Ints, rng: np.random.Generator) -> Ints:
    """Return the changes of `decisions`, in an array (moves, 2, 2) of decisions and value indices."""
    counts = np.minimum(problem.domain_sizes[decisions], _MAX_LISTED_VALUES)
    decision, position = decisions[compute_segment_ids(counts)], concatenate_ranges(0, counts)
    sizes = problem.domain_sizes[decision]
    exponents = np.where(position < 2, 0, rng.uniform(0, np.log2(sizes)).astype(np.int64))
    stepped = np.clip(center[decision] + (2 * (position % 2) - 1) * 2**exponents, 0, sizes - 1)
    sampled = np.where(problem.encodings[decision] <= Encoding.UNARY, stepped, rng.integers(sizes))
    changes = np.unique(np.column_stack([decision, np.where(sizes > _MAX_LISTED_VALUES, sampled, position)]), axis=0)
    return np.repeat(changes[changes[:, 1] != center[changes[:, 0]], :, None], 2, axis=2)
