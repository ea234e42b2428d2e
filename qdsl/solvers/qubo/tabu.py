"""Tabu search: apply the flip of lowest delta among the bits that were not flipped recently.

It crosses a penalty barrier in a few steps, where annealing needs a temperature at which the objective is negligible.
"""

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.rng import draw_bits, draw_integer, draw_uniform
from qdsl.solvers.jit.simd import (
    WIDTH,
    cast_like,
    find_first_set,
    less_equal,
    load,
    minimum,
    negate_masked,
    reduce_min,
    where,
)
from qdsl.solvers.qubo.matrix import Couplings, Qubo
from qdsl.solvers.qubo.single_replica import ONE, Replicas, SingleReplicaAnnealer, flip_bit, restore_best, update_best

_EXPIRY_SLOTS = 256
_MIN_TENURE, _MAX_TENURE = 2.0, 20.0
_TENURE_PERIOD = 600
_RESTORE_PROBABILITY = 0.4
_LONG_TENURE, _LONG_TENURE_ODDS = 150, 100


def estimate_step_cost(qubo: Qubo) -> float:
    """Return the estimated nanoseconds of one step of one replica."""
    return 30 + qubo.flip_cost + qubo.padded_size * qubo.linear.itemsize / 70


class TabuSearch:
    def __init__(self, annealer: SingleReplicaAnnealer) -> None:
        self.annealer = annealer
        self._tabu_masks = np.zeros_like(annealer.replicas.state)
        self._expiries = np.full((len(self._tabu_masks), _EXPIRY_SLOTS), -1)
        self._tenures = np.zeros(len(self._tabu_masks), np.int64)

    def run_steps(self, first_step: int, last_step: int) -> None:
        memory = self._tabu_masks, self._expiries, self._tenures
        _run_steps(self.annealer.qubo.fastest_couplings, self.annealer.replicas, *memory, first_step, last_step)


@helper
def _select_flip(
    couplings: Couplings, state: Array, field: Array, tabu_mask: Array, aspiration: float, rng: Array
) -> int:
    """Return the non-tabu bit of lowest delta, or a tabu bit whose delta is below `aspiration`. Break ties randomly."""
    min_delta = min_allowed_delta = cast_like(field, couplings.field_limit)
    for word in range(len(state)):
        deltas = negate_masked(state[word], load(field, word * WIDTH))
        min_delta = minimum(min_delta, deltas)
        min_allowed_delta = where(tabu_mask[word], min_allowed_delta, minimum(min_allowed_delta, deltas))
    is_aspirated = reduce_min(min_delta) < aspiration
    delta = reduce_min(min_delta) if is_aspirated else reduce_min(min_allowed_delta)
    word = draw_integer(rng, len(state))
    for _ in range(len(state)):
        ties = less_equal(negate_masked(state[word], load(field, word * WIDTH)), delta)
        ties = ties if is_aspirated else ties & ~tabu_mask[word]
        if ties:
            later_ties = ties & ~np.uint64(0) << (draw_bits(rng) >> np.uint64(58))
            return word * WIDTH + find_first_set(later_ties if later_ties else ties)
        word = word + 1 if word + 1 < len(state) else 0
    return 0


@kernel
def _run_steps(
    couplings: Couplings,
    replicas: Replicas,
    tabu_masks: Array,
    expiries: Ints,
    tenures: Ints,
    first_step: int,
    last_step: int,
) -> None:
    size = len(couplings.starts) - 1
    max_tenure = size / 4 if size / 4 < _MAX_TENURE else _MAX_TENURE
    for replica in range(len(tenures)):
        state, field, rng = replicas.state[replica], replicas.field[replica], replicas.rng[replica]
        tabu_mask, expiry_ring, energy = tabu_masks[replica], expiries[replica], replicas.energy[replica]
        for step in range(first_step, last_step):
            # No single tenure suits all problems, so it is redrawn periodically.
            if step % _TENURE_PERIOD == 0:
                exponent = (draw_uniform(rng) + draw_uniform(rng)) / 2
                tenures[replica] = max_tenure * (_MIN_TENURE / _MAX_TENURE) ** exponent + 1
                if draw_uniform(rng) < _RESTORE_PROBABILITY:
                    restore_best(couplings, replicas, replica)
                    energy = replicas.best_energy[replica]
            expired = expiry_ring[step % _EXPIRY_SLOTS]
            if expired >= 0:
                tabu_mask[expired >> 6] &= ~(ONE << np.uint64(expired & 63))
                expiry_ring[step % _EXPIRY_SLOTS] = -1
            bit = _select_flip(couplings, state, field, tabu_mask, replicas.best_energy[replica] - energy, rng)
            energy += flip_bit(couplings, state, field, bit)
            update_best(replicas, replica, energy)
            tabu_mask[bit >> 6] |= ONE << np.uint64(bit & 63)
            expiry = step + 1 + tenures[replica] + draw_integer(rng, tenures[replica] + 1)
            if draw_integer(rng, _LONG_TENURE_ODDS) == 0:  # this breaks the cycles that short tenures allow
                expiry += draw_integer(rng, _LONG_TENURE)
            while expiry_ring[expiry % _EXPIRY_SLOTS] >= 0:
                expiry += 1
            expiry_ring[expiry % _EXPIRY_SLOTS] = bit
        replicas.energy[replica] = energy
