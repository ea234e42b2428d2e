"""Population annealing: between stages, replicas of low energy replace those of high energy."""

import itertools
import math
from typing import Protocol

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.search.budget import Budget
from qdsl.search.temperature import Schedule
from qdsl.solvers.pacing import iterate_steps

_MAX_STAGES = 200
_PRESSURE_SCALE = 4


class Population(Protocol):
    def run_sweeps(self, temperatures: Floats) -> object:
        """Sweep each replica once at each of `temperatures`."""

    def resample_replicas(self, pressure: float, random: np.random.Generator) -> None:
        """Resample by energy. One standard deviation lower gives `exp(pressure)` times as many copies."""


def anneal_population(
    population: Population,
    schedule: Schedule,
    sweep_cost: float,
    stage_cost: float,
    budget: Budget,
    random: np.random.Generator,
) -> None:
    """Follow `schedule` for all of `budget`, in stages of at least `stage_cost`."""
    stage_count, stage = min(int(budget.work_limit / stage_cost) + 1, _MAX_STAGES), 0
    selection_pressure = _PRESSURE_SCALE / math.sqrt(stage_count + 10)
    for steps in iterate_steps(budget, sweep_cost):
        progress = steps.progress
        temperatures = schedule.interpolate_temperatures(progress)
        stages = (progress * stage_count).astype(int)
        boundaries = [0, *(np.flatnonzero(np.diff(stages)) + 1).tolist(), len(progress)]
        for start, end in itertools.pairwise(boundaries):
            if stages[start] > stage:
                stage = stages[start]
                population.resample_replicas(selection_pressure, random)
            population.run_sweeps(temperatures[start:end])
