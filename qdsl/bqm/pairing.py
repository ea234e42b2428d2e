"""Selection of the variable pairs to substitute in high-degree terms, so that few pairs cover all terms."""

from dataclasses import dataclass, field

import numpy as np

from qdsl._utils.arrays import Bools, Floats, Ints
from qdsl.problem import Polynomials, Terms

_KEY_BASE = 1 << 31  # a pair (a, b) with a < b is a * _KEY_BASE + b
_SPLITS = {
    3: np.array([[[0, 1]], [[0, 2]], [[1, 2]]]),
    4: np.array([[[0, 1], [2, 3]], [[0, 2], [1, 3]], [[0, 3], [1, 2]]]),
}
"""For each degree, the splits (splits, pairs, 2) that make a term quadratic in one step."""
_WORK_BUDGET = 3_000_000  # pair occurrences visited in all rounds together
_ROUND_OVERHEAD = 10_000  # the fixed cost of a round, in pair occurrences
_ROUND_COUNT_RANGE = (6, 60)
_TIE_BREAK_NOISE = 1e-3
_MIXED_COLOUR_VOTE = 0.01
_MAX_EXPONENT = 3
_MIN_SCORE = 1e-100
_EQUATIONS_PER_VARIABLE = 8
_COLOURING_TRIAL_COUNT = 32


@dataclass
class Pairing:
    """Terms with the pairs chosen so far replaced by new bits."""

    blocks: tuple[Terms, ...]
    bits: int
    layers: list[Ints] = field(default_factory=list)
    """Rows (a, b, ab). A layer's factors are original bits, or products from earlier layers."""

    def reduce_greedily(self, max_degree: int) -> None:
        """Substitute the most frequent pairs first, until no term has degree above `max_degree`."""
        budget = _WORK_BUDGET
        while self.blocks[-1].degree > max_degree:
            high_degree = [block for block in self.blocks if block.degree > 2]
            pairs, options, has_bit = self._index_pairs(
                [_compute_pair_keys(block, _list_column_pairs(block.degree)) for block in high_degree]
            )
            term_counts = np.bincount(np.concatenate([option.ravel() for option in options]))
            budget -= int(term_counts.sum()) + _ROUND_OVERHEAD
            # Ties go to neighbours in a binary tree over the bits, so that different terms choose the same pair.
            scores = term_counts + has_bit * term_counts.max() + 1 / (2 + (pairs // _KEY_BASE ^ pairs % _KEY_BASE))
            choices = [scores[option[:, :, 0]].argmax(axis=1) for option in options]
            best_pairs = [_select_pairs(option, choice) for option, choice in zip(options, choices, strict=True)]
            # While the budget lasts, a pair is deferred until it is the best pair of every term that contains it.
            is_ready = (
                (np.bincount(np.concatenate(best_pairs), minlength=len(pairs)) == term_counts) | has_bit | (budget < 0)
            )
            deferred, selected = [block for block in self.blocks if block.degree == 2], []
            for block, choice, best_pair in zip(high_degree, choices, best_pairs, strict=True):
                is_replaced = is_ready[best_pair]
                deferred.append(block.select(~is_replaced))
                selected.append((block.select(is_replaced), _list_column_pairs(block.degree)[choice[is_replaced]]))
            self._substitute_pairs(deferred, selected)

    def reduce_by_voting(self, colours: Ints | None) -> None:
        """Make all cubic and quartic terms quadratic, preferring pairs of one colour if `colours` is given.

        Each term divides one vote among its splits, in proportion to their pairs' votes in the previous round, so that
        votes concentrate on pairs that cover many terms together.
        """
        high_degree = [block for block in self.blocks if block.degree > 2]
        if not high_degree:
            return
        pairs, options, has_bit = self._index_pairs(
            [_compute_pair_keys(block, _SPLITS[block.degree]) for block in high_degree]
        )
        votes = 1 + _TIE_BREAK_NOISE * np.random.default_rng(0).random(len(pairs))
        if colours is not None:
            votes[colours[pairs // _KEY_BASE] != colours[pairs % _KEY_BASE]] = _MIXED_COLOUR_VOTE
        rounds = int(np.clip(_WORK_BUDGET // sum(option.size for option in options), *_ROUND_COUNT_RANGE))
        for exponent in np.linspace(1, _MAX_EXPONENT, rounds):
            votes = _update_votes(
                options, (np.where(has_bit, votes.max(), votes) / votes.max()) ** exponent + _MIN_SCORE
            )
        votes = np.where(has_bit, votes.max(), votes)
        choices = _prune_rare_pairs(options, [votes[option].prod(axis=2).argmax(axis=1) for option in options], has_bit)
        selected = [(block, _SPLITS[block.degree][choice]) for block, choice in zip(high_degree, choices, strict=True)]
        self._substitute_pairs([block for block in self.blocks if block.degree == 2], selected)

    def _list_products(self) -> tuple[Ints, Ints]:
        triples = np.concatenate([np.zeros((0, 3), np.int64), *self.layers])
        return triples[:, 0] * _KEY_BASE + triples[:, 1], triples[:, 2]

    def _index_pairs(self, keys: list[Ints]) -> tuple[Ints, list[Ints], Bools]:
        """Return the distinct `keys`, each key's index among them, and a mask of those that already have a bit."""
        pairs, indices = np.unique(np.concatenate([key.ravel() for key in keys]), return_inverse=True)
        parts = np.split(indices, np.cumsum([key.size for key in keys])[:-1])
        return (
            pairs,
            [p.reshape(k.shape) for p, k in zip(parts, keys, strict=True)],
            np.isin(pairs, self._list_products()[0]),
        )

    def _substitute_pairs(self, result_blocks: list[Terms], selected: list[tuple[Terms, Ints]]) -> None:
        """Replace the `selected` columns (terms, pairs, 2) by product bits, and extend `result_blocks`."""
        rows = [np.arange(len(block))[:, None, None] for block, _ in selected]
        keys = [
            block.variables[row, columns] @ np.array([_KEY_BASE, 1])
            for (block, columns), row in zip(selected, rows, strict=True)
        ]
        pairs, indices, has_bit = self._index_pairs(keys)
        new_bits = self.bits + np.arange(np.count_nonzero(~has_bit))
        self.layers.append(np.column_stack([*np.divmod(pairs[~has_bit], _KEY_BASE), new_bits]))
        self.bits += len(new_bits)
        existing_keys, bits = self._list_products()
        order = np.argsort(existing_keys)
        products = bits[order[np.searchsorted(existing_keys, pairs, sorter=order)]]
        for (block, columns), row, index in zip(selected, rows, indices, strict=True):
            left = np.ones(block.variables.shape, bool)
            left[row, columns] = False
            variables = np.hstack(
                [block.variables[left].reshape(len(block), block.degree - 2 * columns.shape[1]), products[index]]
            )
            result_blocks.append(Terms(block.row, np.sort(variables, axis=1), block.coefficient))
        self.blocks = Polynomials.from_blocks(np.zeros(1), result_blocks).blocks


def choose_pairs(blocks: list[Terms], bits: int) -> Pairing:
    """Reduce `blocks` (degree 3 or more, sorted factors) by each heuristic; return the result with fewest bits."""
    voted, greedy = Pairing(tuple(blocks), bits), Pairing(tuple(blocks), bits)
    greedy.reduce_greedily(2)
    voted.reduce_greedily(4)
    attempts = [voted, greedy]
    if (colours := _find_even_colouring(voted)) is not None:
        attempts.append(Pairing(voted.blocks, voted.bits, list(voted.layers)))
        attempts[-1].reduce_by_voting(colours)
    voted.reduce_by_voting(None)
    return min(attempts, key=lambda pairing: pairing.bits)


def _find_even_colouring(pairing: Pairing) -> Ints | None:
    """Return a balanced 2-colouring in which each quartic of `pairing` has an even count of each colour.

    Every term can then be reduced by single-colour pairs, which are half of all pairs. That helps only for dense terms.
    The colourings are the solutions of a linear system over GF(2).
    """
    used = np.unique(np.concatenate([block.variables.ravel() for block in pairing.blocks]))
    if sum(map(len, pairing.blocks)) < len(used) ** 2 / 4:
        return None
    rng, basis = np.random.default_rng(0), np.eye(len(used), dtype=np.int64)
    quartics = (
        np.searchsorted(used, pairing.blocks[-1].variables) if pairing.blocks[-1].degree == 4 else np.zeros((0, 4), int)
    )
    for factors in rng.permutation(quartics)[: _EQUATIONS_PER_VARIABLE * len(used)]:
        odd = np.flatnonzero(basis[:, factors].sum(axis=1) % 2)
        if len(odd):
            basis[odd[1:]] ^= basis[odd[0]]
            basis = np.delete(basis, odd[0], axis=0)
    trials = rng.integers(0, 2, (_COLOURING_TRIAL_COUNT, len(basis))) @ basis % 2
    colours = np.zeros(pairing.bits, np.int64)
    colours[used] = trials[np.abs(2 * trials.sum(axis=1) - len(used)).argmin()]
    return colours if 0 < colours.sum() < len(used) else None


def _select_pairs(option: Ints, choice: Ints) -> Ints:
    return option[np.arange(len(option)), choice].ravel()


def _list_column_pairs(degree: int) -> Ints:
    return np.column_stack(np.triu_indices(degree, 1))[:, None]


def _compute_pair_keys(block: Terms, splits: Ints) -> Ints:
    return block.variables[:, splits[:, :, 0]] * _KEY_BASE + block.variables[:, splits[:, :, 1]]


def _update_votes(options: list[Ints], scores: Floats) -> Floats:
    votes = np.zeros(len(scores))
    for option in options:
        fractions = scores[option].prod(axis=2)
        fractions /= fractions.sum(axis=1, keepdims=True)
        votes += np.bincount(option.ravel(), np.repeat(fractions.ravel(), option.shape[2]), len(votes))
    return votes


def _prune_rare_pairs(options: list[Ints], choices: list[Ints], has_bit: Bools) -> list[Ints]:
    """Move each term to the split whose rarest pair is most used, until the number of new pairs stops decreasing."""
    count = len(has_bit) + 1
    while True:
        selected_pairs = [_select_pairs(option, choice) for option, choice in zip(options, choices, strict=True)]
        uses = np.bincount(np.concatenate(selected_pairs), minlength=len(has_bit))
        if count == (count := int(np.count_nonzero(uses * ~has_bit))):
            return choices
        rank = np.where(has_bit, np.inf, np.where(uses > 0, uses + np.arange(len(uses)) / len(uses), 0))
        choices = [rank[option].min(axis=2).argmax(axis=1) for option in options]
