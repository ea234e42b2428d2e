"""Upper bounds on the energy change of flipping one bit."""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.problem import Polynomials, Terms


@dataclass(frozen=True, eq=False)
class FlipBounds:
    clearing: Floats
    """The largest energy increase from clearing a bit, in any state."""
    setting: Floats
    """The largest increase from setting it, when its own group is clear and every other has at most one bit set."""
    mean_setting: Floats
    """The same bound for the mean over the bit's group."""

    @staticmethod
    def from_energy(energy: Polynomials, group: Ints) -> FlipBounds:
        """Compute the bounds for a merged `energy` in bits; `group` numbers each bit's exclusive group from 0."""
        count, group_sizes = len(group), np.bincount(group)
        clearing, setting, uncoupled = np.zeros(count), np.zeros(count), np.zeros(count)
        group_fields = np.zeros(len(group_sizes))
        for block in energy.blocks:
            gains = block.coefficient if block.degree == 1 else np.minimum(block.coefficient, 0)
            for column in block.variables.T if gains.any() else ():
                clearing -= np.bincount(column, gains, count)
            if block.degree == 2:
                setting, group_fields = _bound_cross_group_fields(block, group, len(group_sizes))
            else:
                costs = block.coefficient if block.degree == 1 else np.maximum(block.coefficient, 0)
                uncoupled += sum(np.bincount(column, costs, count) for column in block.variables.T)
        return FlipBounds(
            clearing, setting + uncoupled, ((group_fields + np.bincount(group, uncoupled)) / group_sizes)[group]
        )

    def intersect(self, other: FlipBounds) -> FlipBounds:
        return FlipBounds(self.clearing, np.minimum(self.setting, other.setting), self.mean_setting)


def _bound_cross_group_fields(pairs: Terms, group: Ints, group_count: int) -> tuple[Array, Array]:
    """Bound what one bit from each other group adds, through `pairs`, to each bit's field and each group's sum."""
    count = len(group)
    first, second = pairs.variables.T
    keys = [first * group_count + group[second], second * group_count + group[first]]
    if count * group_count <= 4 * len(pairs):
        cells = np.arange(count * group_count)
    else:
        cells, inverse = np.unique(np.concatenate(keys), return_inverse=True)
        keys = np.split(inverse, 2)
    max_couplings, sums = np.zeros(len(cells)), np.zeros(len(cells))
    for key in keys:
        np.maximum.at(max_couplings, key, pairs.coefficient)
        sums += np.bincount(key, pairs.coefficient, len(cells))
    bit, other = np.divmod(cells, group_count)
    positive = np.flatnonzero((max_couplings > 0) & (group[bit] != other))
    bit, other = bit[positive], other[positive]
    # A cell's sum is what its bit adds to the fields of the entire other group.
    group_pairs, pair_index = np.unique(other * group_count + group[bit], return_inverse=True)
    max_costs = np.zeros(len(group_pairs))
    np.maximum.at(max_costs, pair_index, sums[positive])
    return np.bincount(bit, max_couplings[positive], count), np.bincount(
        group_pairs // group_count, max_costs, group_count
    )
