"""Weighted k-means: greedy k-means++ starts and relocations of one centre, each followed by Lloyd's iteration."""

import math

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.search.budget import Budget
from qdsl.search.stopping import StoppingRule
from qdsl.solvers.jit.compile import helper, kernel

_RESTART_PERIOD = 4  # the other runs relocate a centre of the best solution
_MIN_STALL_RUNS, _STALL_RUNS_PER_CENTER = 16, 4
_TIMED_STALL_FACTOR = 8
_WORK_LIMIT, _MIN_RUNS = 5e7, 10  # without a deadline, in coordinates of one full pass for each run
_CALL_WORK = 2e8  # coordinates that one kernel call may visit, between polls of the budget
_MAX_HARTIGAN_WORK = 1e5
_TRIAL_CHANGE_FRACTION = 1e-3  # a trial ends at an iteration that relabels fewer of the points
_MAX_ITERATIONS = 1000
_SELECTION_NOISE = 0.4  # the standard deviation of the logarithm of a factor on each cost
_SEED_POINTS_PER_CENTER = 200
_RELATIVE_TOLERANCE = 1e-9


def cluster_points(
    points: Floats, weights: Floats, center_count: int, rng: np.random.Generator, budget: Budget
) -> tuple[Floats, Ints]:
    """Return centres and labels that minimise the sum of `weights` times the squared distances of `points`."""
    origin, pass_work = points.mean(axis=0), points.size * center_count
    points, stall_runs = points - origin, max(_MIN_STALL_RUNS, _STALL_RUNS_PER_CENTER * center_count)
    rule = StoppingRule(1, stall_runs * (_TIMED_STALL_FACTOR if budget.has_deadline else 1))
    max_runs = math.inf if budget.has_deadline else max(_MIN_RUNS, _WORK_LIMIT / pass_work)
    min_changes = int(_TRIAL_CHANGE_FRACTION * len(points)) * (pass_work > _MAX_HARTIGAN_WORK)
    best = _Solution(points, weights, _draw_centers(points, weights, center_count, rng), min_changes, budget)
    rule.record_runs([best.cost], 1)
    while not (rule.is_stalled or rule.work >= max_runs or budget.is_exhausted() or best.cost == 0):
        is_restart = rule.work % _RESTART_PERIOD == 0
        centers = _draw_centers(points, weights, center_count, rng) if is_restart else best.relocate_center(rng)
        solution = _Solution(points, weights, centers, min_changes, budget)
        if rule.record_runs([solution.cost], 1, _RELATIVE_TOLERANCE * best.cost):
            best = solution
    best = _Solution(points, weights, best.centers, 0, budget)
    return best.centers + origin, best.labels


class _Solution:
    """The local optimum from `centers`, or the point where an iteration relabels at most `min_changes` points."""

    def __init__(self, points: Floats, weights: Floats, centers: Floats, min_changes: int, budget: Budget) -> None:
        self.points, self.weights, pass_work = points, weights, points.size * len(centers)
        self.labels, bounds = np.zeros(len(points), np.int64), np.zeros((2, len(points)))
        bounds[0], columns = np.inf, np.ascontiguousarray(centers.T)
        call_iterations = min(max(1, int(_CALL_WORK / pass_work)), _MAX_ITERATIONS)
        for _ in range(_MAX_ITERATIONS // call_iterations):
            has_converged = _run_lloyd(points, weights, columns, self.labels, bounds, call_iterations, min_changes)
            if has_converged or budget.is_exhausted():
                break
        if pass_work <= _MAX_HARTIGAN_WORK:
            _run_hartigan(points, weights, columns, self.labels)
        self.centers, self.columns = columns.T, columns
        differences = points - self.centers[self.labels]
        self.costs = weights * np.einsum("ij,ij->i", differences, differences)
        self.cost = float(self.costs.sum())

    def relocate_center(self, rng: np.random.Generator) -> Floats:
        """Return the centres with one that is cheap to remove moved into a cluster that is expensive."""
        count, centers = len(self.centers), self.centers.copy()
        removal_costs = _compute_removal_costs(self.points, self.weights, self.columns, self.labels)
        cluster_costs = np.bincount(self.labels, self.costs, count)
        removed = np.argmin(removal_costs * rng.lognormal(0, _SELECTION_NOISE, count))
        divided = np.argmax(cluster_costs * rng.lognormal(0, _SELECTION_NOISE, count))
        centers[removed] = self.points[rng.choice(np.flatnonzero(self.labels == divided))]
        return centers


def _draw_centers(points: Floats, weights: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Run greedy k-means++ on `points`, or on a random sample if there are many."""
    if len(points) > _SEED_POINTS_PER_CENTER * count:
        sample = rng.choice(len(points), _SEED_POINTS_PER_CENTER * count, replace=False)
        points, weights = points[sample], weights[sample]
    return np.asarray(points[_select_seeds(points, weights, rng.random((count, 2 + int(math.log(count)))))])


@kernel(allocates=True, fastmath=True)
def _select_seeds(points: Floats, weights: Floats, uniforms: Floats) -> Ints:
    """Select a point for each row of `uniforms`: the best of candidates drawn in proportion to their costs."""
    point_count = len(points)
    seeds, costs = np.zeros(len(uniforms), np.int64), np.empty((3, point_count))
    current, best, trial = costs[0], costs[1], costs[2]
    total = 0.0
    for point in range(point_count):
        current[point] = weights[point]
        total += weights[point]
    for index in range(len(uniforms)):
        best_total = -1.0
        for uniform in uniforms[index]:
            candidate, remainder = 0, uniform * total - current[0]
            while remainder > 0 and candidate + 1 < point_count:
                candidate += 1
                remainder -= current[candidate]
            trial_total = 0.0
            for point in range(point_count):
                distance = 0.0
                for axis in range(points.shape[1]):
                    distance += (points[point, axis] - points[candidate, axis]) ** 2
                trial[point] = min(weights[point] * distance, current[point]) if index else weights[point] * distance
                trial_total += trial[point]
            if best_total < 0 or (index and trial_total < best_total):
                seeds[index], best_total, best, trial = candidate, trial_total, trial, best
        current, best, total = best, current, best_total
    return seeds


@helper(fastmath=True)
def _compute_distances(points: Floats, point: int, columns: Floats, distances: Floats) -> None:
    """Write to `distances` the squared distances of `point` from the centres, which are `columns`."""
    for center in range(len(distances)):
        distances[center] = 0.0
    for axis in range(len(columns)):
        coordinate = points[point, axis]
        for center in range(len(distances)):
            distances[center] += (coordinate - columns[axis, center]) ** 2


@helper(inline=False)
def _add_point(points: Floats, point: int, weight: float, label: int, sums: Floats) -> None:
    """Add `point` to row `label` of `sums`, whose last two columns are the total weight and the count."""
    dimension = points.shape[1]
    for axis in range(dimension):
        sums[label, axis] += weight * points[point, axis]
    sums[label, dimension] += weight
    sums[label, dimension + 1] += 1.0 if weight > 0 else -1.0


@helper(inline=False)
def _update_center(sums: Floats, label: int, columns: Floats) -> float:
    """Move centre `label` to its mean unless it has no points, and return the distance."""
    dimension, shift = len(columns), 0.0
    if sums[label, dimension + 1] > 0:
        for axis in range(dimension):
            mean = sums[label, axis] / sums[label, dimension]
            shift += (mean - columns[axis, label]) ** 2
            columns[axis, label] = mean
    return math.sqrt(shift)


@kernel(allocates=True)
def _run_lloyd(
    points: Floats, weights: Floats, columns: Floats, labels: Ints, bounds: Array, iterations: int, min_changes: int
) -> bool:
    """Run Hamerly's form of Lloyd's iteration, and return True if it converged.

    `bounds` has for each point an upper bound on the distance to its centre, and a lower bound for all the others.
    """
    dimension, count = columns.shape
    sums, distances, shifts = np.zeros((count, dimension + 2)), np.zeros(count), np.zeros(count)
    for point in range(len(points)):
        _add_point(points, point, weights[point], labels[point], sums)
    for _ in range(iterations):
        change_count = 0
        for point in range(len(points)):
            if bounds[0, point] <= bounds[1, point]:
                continue
            label, distance = labels[point], 0.0
            for axis in range(dimension):
                distance += (points[point, axis] - columns[axis, label]) ** 2
            change_count += bounds[0, point] == np.inf
            bounds[0, point] = math.sqrt(distance)
            if bounds[0, point] <= bounds[1, point]:
                continue
            _compute_distances(points, point, columns, distances)
            nearest, first, second = 0, np.inf, np.inf
            for center in range(count):
                second = min(second, max(first, distances[center]))
                nearest = center if distances[center] < first else nearest
                first = min(first, distances[center])
            bounds[0, point], bounds[1, point] = math.sqrt(first), math.sqrt(second)
            if first < distances[label]:
                _add_point(points, point, -weights[point], label, sums)
                _add_point(points, point, weights[point], nearest, sums)
                labels[point] = nearest
                change_count += 1
        farthest, max_shift, second_shift = 0, 0.0, 0.0
        for center in range(count):
            shifts[center] = _update_center(sums, center, columns)
            second_shift = max(second_shift, min(max_shift, shifts[center]))
            if shifts[center] > max_shift:
                farthest, max_shift = center, shifts[center]
        if change_count <= min_changes:
            return True
        for point in range(len(points)):
            bounds[0, point] += shifts[labels[point]]
            bounds[1, point] -= second_shift if labels[point] == farthest else max_shift
    return False


@kernel(allocates=True)
def _run_hartigan(points: Floats, weights: Floats, columns: Floats, labels: Ints) -> None:
    """Move single points while that lowers the cost with both means updated, which Lloyd's iteration cannot see."""
    dimension, count = columns.shape
    sums, distances = np.zeros((count, dimension + 2)), np.zeros(count)
    for point in range(len(points)):
        _add_point(points, point, weights[point], labels[point], sums)
    for _ in range(_MAX_ITERATIONS):
        has_changed = False
        for point in range(len(points)):
            label, weight = labels[point], weights[point]
            if sums[label, dimension + 1] < 2:
                continue
            _compute_distances(points, point, columns, distances)
            total = sums[label, dimension]
            best, best_cost = label, (1 - _RELATIVE_TOLERANCE) * distances[label] * total / (total - weight)
            for center in range(count):
                total = sums[center, dimension]
                if distances[center] * total < best_cost * (total + weight) and center != label:
                    best, best_cost = center, distances[center] * total / (total + weight)
            if best != label:
                _add_point(points, point, -weight, label, sums)
                _add_point(points, point, weight, best, sums)
                _update_center(sums, label, columns)
                _update_center(sums, best, columns)
                labels[point], has_changed = best, True
        if not has_changed:
            return


@kernel(allocates=True)
def _compute_removal_costs(points: Floats, weights: Floats, columns: Floats, labels: Ints) -> Floats:
    """Return for each centre the added cost of giving its points to their second nearest centres."""
    count = columns.shape[1]
    costs, distances = np.zeros(count), np.zeros(count)
    for point in range(len(points)):
        _compute_distances(points, point, columns, distances)
        label, second = labels[point], np.inf
        for center in range(count):
            second = second if center == label else min(second, distances[center])
        costs[label] += weights[point] * (second - distances[label])
    return costs
