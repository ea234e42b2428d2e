"""Partition crossover of two states.

The bits in which the states differ form connected components. No coupling joins two components, so each is taken from
the state with the lower energy on it. On a large sparse problem the result is usually better than both.
"""

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.qubo.matrix import Couplings
from qdsl.solvers.qubo.single_replica import ONE, Replicas, SingleReplicaAnnealer, flip_bit

_DIFFERS, _QUEUED, _COUNTED = 1, 2, 3


def apply_crossover(annealer: SingleReplicaAnnealer, donor: Array) -> None:
    """Copy to the first replica of `annealer` each component in which `donor`, or its complement, is better."""
    couplings, queue = annealer.qubo.sparse, np.empty(annealer.qubo.size, np.int64)
    for complement in (0, 1):
        _copy_components(couplings, annealer.replicas, annealer.get_states()[0] ^ donor ^ complement, queue)


@kernel
def _copy_components(couplings: Couplings, replicas: Replicas, labels: Array, queue: Array) -> None:
    state, field = replicas.state[0], replicas.field[0]
    for root in range(len(labels)):
        if labels[root] != _DIFFERS:
            continue
        queue[0], labels[root] = root, _QUEUED
        head, tail, delta = 0, 1, 0.0
        while head < tail:
            bit = queue[head]
            local_field = float(field[bit])
            for index in range(couplings.starts[bit], couplings.starts[bit + 1]):
                other = couplings.neighbours[index]
                if labels[other] == _DIFFERS:
                    queue[tail], labels[other] = other, _QUEUED
                    tail += 1
                elif labels[other] == _COUNTED:
                    local_field += _get_flip_sign(state, other) * couplings.weights[index]
            delta += _get_flip_sign(state, bit) * local_field
            labels[bit], head = _COUNTED, head + 1
        if delta < 0:
            for index in range(tail):
                replicas.energy[0] += flip_bit(couplings, state, field, queue[index])


@helper
def _get_flip_sign(state: Array, bit: int) -> float:
    """Return the change in the value of `bit` if it were flipped."""
    return -1.0 if state[bit >> 6] >> np.uint64(bit & 63) & ONE else 1.0
