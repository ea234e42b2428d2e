"""Plain simulated annealing: independent reads, each a series of sweeps of single flips."""

import math

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.search.budget import Budget
from qdsl.search.tasks import iterate_slices, run_tasks
from qdsl.search.temperature import Schedule
from qdsl.solvers.jit.simd import WIDTH
from qdsl.solvers.qubo import multi_replica, single_replica
from qdsl.solvers.qubo.matrix import Qubo

_TASK_WORK = 2e6
_MAX_TEMPERATURE = 1e30


def anneal_reads(
    qubo: Qubo, initial_states: Array, temperatures: Floats, seed: int, threads: int, budget: Budget
) -> Array:
    """Return the final state of each of `initial_states` after one sweep at each of `temperatures`, in `qubo.unit`.

    If `budget` is exhausted there may be fewer reads, but at least one, and the last may be unfinished.
    """
    temperatures = np.minimum(temperatures, _MAX_TEMPERATURE)
    single_cost, multi_cost = single_replica.estimate_sweep_cost(qubo), multi_replica.estimate_sweep_cost(qubo)
    use_multi_replica = multi_cost * math.ceil(len(initial_states) / WIDTH) < single_cost * len(initial_states)
    batch_size = (
        WIDTH if use_multi_replica else min(WIDTH, math.ceil(_TASK_WORK / single_cost / max(len(temperatures), 1)))
    )
    sweep_work = multi_cost if use_multi_replica else single_cost * batch_size

    def anneal_batch(index: int, task_budget: Budget) -> Array:
        states, random = (
            initial_states[index * batch_size : (index + 1) * batch_size],
            np.random.default_rng([seed, index + 1]),
        )
        if index and task_budget.is_exhausted():
            return states[:0]
        annealer = (
            multi_replica.MultiReplicaAnnealer(qubo, states, random)
            if use_multi_replica
            else single_replica.SingleReplicaAnnealer(qubo, states, random)
        )
        for start, end in iterate_slices(len(temperatures), task_budget, int(_TASK_WORK / sweep_work)):
            annealer.run_sweeps(temperatures[start:end])
        return annealer.get_states()[: len(states)]

    return np.concatenate(run_tasks(anneal_batch, math.ceil(len(initial_states) / batch_size), threads, budget))


def compute_temperatures(schedule: Schedule, sweeps: int) -> Floats:
    """Return `sweeps` temperatures that follow `schedule` and end with a few at zero."""
    quench_sweeps = min(sweeps, 1 + min(sweeps // 25, 8))
    return np.concatenate(
        [
            schedule.interpolate_temperatures(
                (np.arange(sweeps - quench_sweeps) + 0.5) / max(sweeps - quench_sweeps, 1)
            ),
            np.zeros(quench_sweeps),
        ]
    )
