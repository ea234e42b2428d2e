"""Simulated annealing along integer directions, singly and in pairs, by slice sampling.

A move draws a Metropolis threshold, then a multiple of the direction that is below the threshold and within the box.
The step length therefore adapts to the temperature, from one unit to the entire range.
"""

import math
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.solvers.integer_qp.objective import Matrix
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.rng import draw_exponential, draw_integer, draw_uniform

_UNBOUNDED = 2**60


class SparseMatrix(NamedTuple):
    starts: Ints
    columns: Ints
    values: Array

    @staticmethod
    def from_matrix(matrix: Matrix, dtype: type, with_zeros: bool = False) -> SparseMatrix:
        if isinstance(matrix, np.ndarray):
            rows, columns = np.nonzero((matrix != 0) | with_zeros)
            starts, values = np.searchsorted(rows, np.arange(len(matrix) + 1)), matrix[rows, columns]
        else:
            matrix = matrix.tocsr()
            starts, columns, values = matrix.indptr, matrix.indices, matrix.data
        return SparseMatrix(starts.astype(np.int64), columns.astype(np.int64), values.astype(dtype))


class MoveSet(NamedTuple):
    directions: SparseMatrix
    hessian: SparseMatrix
    """With respect to the multiples of the directions."""
    diagonal: Floats
    upper_bounds: Ints


class Replicas(NamedTuple):
    """One row for each replica. Energies are relative to its initial state."""

    state: Ints
    gradients: Floats
    energy: Floats
    best_state: Ints
    best_energy: Floats
    rng: Array
    scratch: Ints
    """Scratch, all zeros between moves."""


@helper(inline=False)
def _compute_step_bounds(
    moves: MoveSet, state: Ints, scratch: Ints, first: int, second: int, sign: int
) -> tuple[int, int]:
    """Return the minimum and maximum multiple of direction `first + sign * second` that stays in the box."""
    starts, variables, steps = moves.directions
    for index in range(starts[first], starts[first + 1]):
        scratch[variables[index]] = steps[index]
    for index in range(starts[second], starts[second + 1] if sign else 0):
        scratch[variables[index]] += sign * steps[index]
    max_backward, max_forward = _UNBOUNDED, _UNBOUNDED
    for direction in (first, second):
        for index in range(starts[direction], starts[direction + 1]):
            variable = variables[index]
            step, scratch[variable] = scratch[variable], 0
            if step:
                backward, forward = state[variable], moves.upper_bounds[variable] - state[variable]
                if step < 0:
                    backward, forward, step = forward, backward, -step
                if step > 1:
                    backward, forward = backward // step, forward // step
                max_backward, max_forward = (
                    backward if backward < max_backward else max_backward,
                    forward if forward < max_forward else max_forward,
                )
    return (0, 0) if max_backward == _UNBOUNDED else (-max_backward, max_forward)


@helper
def _clip(value: float, lower: int, upper: int) -> int:
    return lower if value <= lower else upper if value >= upper else int(value)


@helper
def _minimize_on_line(gradient: float, curvature: float, lower: int, upper: int) -> int:
    if curvature > 0:
        return _clip(np.rint(-gradient / curvature), lower, upper)
    return lower if gradient + curvature * (lower + upper) / 2 > 0 else upper


@helper
def _sample_on_line(gradient: float, curvature: float, lower: int, upper: int, threshold: float, rng: Array) -> int:
    if curvature > 0:
        extent = math.sqrt(gradient * gradient + 2 * curvature * threshold) + abs(gradient)
        downhill, uphill = np.floor(extent / curvature), np.floor(2 * threshold / extent)
        lower = _clip(-downhill if gradient > 0 else -uphill, lower, 0)
        upper = _clip(uphill if gradient > 0 else downhill, 0, upper)
    elif upper - lower > 2 and draw_integer(rng, 2):
        # On a concave line the minimum is at an endpoint.
        return lower if upper == 0 or (lower and draw_integer(rng, 2)) else upper
    elif upper - lower > 2:
        span = int((upper - lower) ** draw_uniform(rng)) + 1
        lower, upper = lower if lower > -span else -span, upper if upper < span else span
    if lower == upper:
        return 0
    multiple = lower + _clip(draw_uniform(rng) * (upper - lower), 0, upper - lower - 1)
    return multiple + (multiple >= 0)


@helper(inline=False)
def _apply_step(moves: MoveSet, state: Ints, gradients: Floats, direction: int, multiple: int) -> None:
    starts, variables, steps = moves.directions
    for index in range(starts[direction], starts[direction + 1]):
        state[variables[index]] += multiple * steps[index]
    starts, others, curvatures = moves.hessian
    first, count = starts[direction], starts[direction + 1] - starts[direction]
    if count == len(gradients):
        for other in range(count):
            gradients[other] += multiple * curvatures[np.uint64(first + other)]
    else:
        for index in range(first, first + count):
            gradients[others[index]] += multiple * curvatures[index]


@kernel
def run_sweeps(moves: MoveSet, replicas: Replicas, temperatures: Floats) -> int:
    """At each of `temperatures`, try each direction alone and with one coupled to it. Return the accepted move count.

    At temperature zero, each move is an exact line search.
    """
    accepted_count = 0
    for replica in range(len(replicas.energy)):
        state, gradients, rng = replicas.state[replica], replicas.gradients[replica], replicas.rng[replica]
        for sweep in range(len(temperatures)):
            temperature = temperatures[sweep]
            for trial in range(2 * len(gradients)):
                first = second = trial >> 1
                sign, gradient, curvature = 0, gradients[first], moves.diagonal[first]
                if trial & 1:
                    start, end = moves.hessian.starts[first], moves.hessian.starts[first + 1]
                    index = start + draw_integer(rng, end - start)
                    if start == end or moves.hessian.columns[index] == first:
                        continue
                    second, coupling = moves.hessian.columns[index], moves.hessian.values[index]
                    # A strong coupling favours the sign that cancels it.
                    is_weak = 25 * coupling * coupling <= abs(curvature * moves.diagonal[second])
                    sign = 2 * draw_integer(rng, 2) - 1 if is_weak else -1 if coupling > 0 else 1
                    gradient, curvature = (
                        gradient + sign * gradients[second],
                        curvature + moves.diagonal[second] + 2 * sign * coupling,
                    )
                min_delta = curvature / 2 - abs(gradient)
                if curvature > 0 and min_delta >= 16 * temperature:
                    continue
                threshold = temperature * draw_exponential(rng)
                if curvature > 0 and min_delta >= threshold:
                    continue
                lower, upper = _compute_step_bounds(moves, state, replicas.scratch, first, second, sign)
                if temperature:
                    multiple = _sample_on_line(gradient, curvature, lower, upper, threshold, rng)
                else:
                    multiple = _minimize_on_line(gradient, curvature, lower, upper)
                delta = multiple * (gradient + curvature * multiple / 2)
                if multiple and delta < threshold:
                    _apply_step(moves, state, gradients, first, multiple)
                    if sign:
                        _apply_step(moves, state, gradients, second, sign * multiple)
                    replicas.energy[replica] += delta
                    accepted_count += 1
            if replicas.energy[replica] < replicas.best_energy[replica]:
                replicas.best_energy[replica] = replicas.energy[replica]
                for variable in range(len(state)):
                    replicas.best_state[replica, variable] = state[variable]
    return accepted_count
