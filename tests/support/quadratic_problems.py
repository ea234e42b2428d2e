"""Builders of unconstrained quadratic problems from arrays."""

import itertools
from dataclasses import replace

import numpy as np

from qdsl.problem import ConstraintBlock, Cost, Polynomials, Problem, Terms


def make_quadratic_problem(sizes, linear=None, pairs=None, rows=None, targets=None, weights=1.0):
    """Return `linear @ x + x @ pairs @ x + sum(weights * (rows @ x - targets)^2)`. Matrices may be sparse."""
    problem, blocks = Problem.from_domain_sizes(sizes), []
    if linear is not None:
        blocks.append(Terms(np.zeros(len(sizes), int), np.arange(len(sizes))[:, None], np.asarray(linear, float)))
    if pairs is not None:
        first, second, values = _get_nonzeros(pairs)
        blocks.append(Terms(np.zeros(len(first), int), np.column_stack([first, second]), values))
    if blocks:
        problem = replace(
            problem,
            costs=(Cost(Polynomials.from_blocks(np.zeros(1), blocks).merge_terms(problem.domain_sizes == 2), 0),),
        )
    if rows is not None:
        row, column, values = _get_nonzeros(rows)
        targets, count = np.asarray(targets, float), len(targets)
        expressions = Polynomials.from_blocks(np.zeros(count), [Terms(row, column[:, None], values)])
        squares = ConstraintBlock(
            expressions, targets, targets, np.ones(count) * weights, np.zeros(count, bool), False, 0
        )
        problem = replace(problem, constraints=(squares,))
    return problem


def _get_nonzeros(matrix):
    matrix = matrix.tocsr() if hasattr(matrix, "tocsr") else np.asarray(matrix)
    rows, columns = matrix.nonzero()
    return rows.astype(np.int64), columns.astype(np.int64), np.asarray(matrix[rows, columns], float)


def enumerate_box(sizes):
    return np.array(list(itertools.product(*map(range, sizes))))


def draw_correlated_rows(random, count, size, correlation):
    return np.sqrt(1 - correlation) * random.normal(size=(count, size)) + np.sqrt(correlation) * random.normal(
        size=(count, 1)
    )
