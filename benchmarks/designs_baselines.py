"""Hand-written Numba searches for designs and clustering, each specialised to one criterion."""

import math

import numpy as np
from numba import njit

_MAXIMIN_EXPONENT = 20
"""Of the reciprocal squared distance, which gives the criterion phi_40."""


@njit(cache=True, fastmath=True)
def _compute_pair_term(distance, is_maxpro):
    return 1 / distance if is_maxpro else (1 / distance) ** _MAXIMIN_EXPONENT


@njit(cache=True, fastmath=True)
def anneal_latin_hypercube(n, factor_count, is_maxpro, move_count, seed):
    """Return the best MaxPro criterion or least squared distance, by swaps that each cost O(n)."""
    np.random.seed(seed)
    design = np.empty((factor_count, n))
    for factor in range(factor_count):
        design[factor] = np.random.permutation(n)
    distances, terms, trial = np.full((n, n), 1e100), np.zeros((n, n)), np.empty((4, n))
    for i in range(n):
        for j in range(n):
            if i != j:
                squares = (design[:, i] - design[:, j]) ** 2
                distances[i, j] = squares.prod() if is_maxpro else squares.sum()
                terms[i, j] = _compute_pair_term(distances[i, j], is_maxpro)
    total, best = terms.sum() / 2, np.inf if is_maxpro else 0.0
    initial, final = (0.1 / n, 0.001 / n) if is_maxpro else (3 / n, 0.03 / n)
    temperature, cooling = initial, (final / initial) ** (1 / move_count)
    for move in range(move_count):
        temperature *= cooling
        column, a, b = design[np.random.randint(factor_count)], np.random.randint(n), np.random.randint(n - 1)
        b += b >= a
        delta = 0.0
        for j in range(n):
            near, far = (column[a] - column[j]) ** 2, (column[b] - column[j]) ** 2
            if j in (a, b):
                near = far = 1.0
            trial[0, j] = distances[a, j] * far / near if is_maxpro else distances[a, j] + far - near
            trial[1, j] = distances[b, j] * near / far if is_maxpro else distances[b, j] + near - far
            trial[2, j] = _compute_pair_term(trial[0, j], is_maxpro)
            trial[3, j] = _compute_pair_term(trial[1, j], is_maxpro)
            delta += trial[2, j] + trial[3, j] - terms[a, j] - terms[b, j]
        if delta < -total * temperature * math.log(np.random.random()):
            column[a], column[b] = column[b], column[a]
            for j in range(n):
                distances[a, j] = distances[j, a] = trial[0, j]
                distances[b, j] = distances[j, b] = trial[1, j]
                terms[a, j] = terms[j, a] = trial[2, j]
                terms[b, j] = terms[j, b] = trial[3, j]
            total = terms.sum() / 2 if abs(delta) > total / 4 or move < 20 * n else total + delta
        if move % (20 * n) == 0 or move == move_count - 1:
            total = terms.sum() / 2
            best = min(best, total) if is_maxpro else max(best, distances.min())
    return best


@njit(cache=True, fastmath=True)
def run_fedorov_exchanges(candidates, run_count, start_count, seed):
    """Return the best log determinant of `start_count` Fedorov exchanges over distinct rows of `candidates`."""
    np.random.seed(seed)
    best, ridge = -np.inf, 1e-8 * np.eye(candidates.shape[1])
    for _ in range(start_count):
        order = np.random.permutation(len(candidates))
        while True:
            design = candidates[order[:run_count]]
            solved = candidates @ np.linalg.inv(design.T @ design + ridge)
            variances, covariances = (solved * candidates).sum(axis=1), design @ solved.T
            gain, removed, added = 1 + 1e-9, -1, -1
            for i in range(run_count):
                remaining = 1 - variances[order[i]]
                for j in range(run_count, len(order)):
                    ratio = (1 + variances[order[j]]) * remaining + covariances[i, order[j]] ** 2
                    if ratio > gain:
                        gain, removed, added = ratio, i, j
            if removed < 0:
                break
            order[removed], order[added] = order[added], order[removed]
        best = max(best, np.linalg.slogdet(design.T @ design)[1])
    return best


@njit(cache=True, fastmath=True)
def anneal_clusters(points, cluster_count, move_count, seed):
    """Return the final sum of squares of an anneal that moves one point at a time."""
    np.random.seed(seed)
    labels, counts = np.arange(len(points)) % cluster_count, np.zeros(cluster_count)
    sums = np.zeros((cluster_count, points.shape[1]))
    for index, label in enumerate(labels):
        sums[label] += points[index]
        counts[label] += 1
    temperature = ((points - points.sum(axis=0) / len(points)) ** 2).sum() / len(points)
    cooling = 1e-3 ** (1 / move_count)
    for move in range(move_count):
        temperature *= cooling
        index, new = move % len(points), np.random.randint(cluster_count)
        old, delta = labels[index], 0.0
        if new == old or counts[old] == 1:
            continue
        for axis in range(points.shape[1]):
            delta += (points[index, axis] * counts[new] - sums[new, axis]) ** 2 / (counts[new] * (counts[new] + 1))
            delta -= (points[index, axis] * counts[old] - sums[old, axis]) ** 2 / (counts[old] * (counts[old] - 1))
        if delta < 0 or (delta < 20 * temperature and delta < -temperature * math.log(np.random.random())):
            labels[index], counts[old], counts[new] = new, counts[old] - 1, counts[new] + 1
            for axis in range(points.shape[1]):
                sums[old, axis] -= points[index, axis]
                sums[new, axis] += points[index, axis]
    return (points**2).sum() - ((sums**2).sum(axis=1) / counts).sum()
