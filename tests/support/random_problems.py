"""Small random problems that use every feature of `Problem`, and their enumeration."""

import itertools
from dataclasses import replace

import numpy as np

from qdsl.problem import ConstraintBlock, Cost, Definition, Encoding, Factors, Polynomials, Problem, Terms


def list_assignments(problem):
    sizes = problem.domain_sizes[: problem.decision_count]
    return np.array(list(itertools.product(*map(range, sizes))), np.int64).reshape(np.prod(sizes), len(sizes))


def draw_expressions(rng, sizes, count, degree=1, terms=3, largest=4):
    blocks = []
    for order in range(1, degree + 1):
        total = count * terms if order == 1 else int(rng.integers(1, count * terms + 1))
        coefficients = rng.integers(-largest, largest + 1, total).astype(float)
        blocks.append(Terms(rng.integers(0, count, total), rng.integers(0, len(sizes), (total, order)), coefficients))
    return Polynomials.from_blocks(rng.integers(-2, 3, count), blocks).merge_terms(sizes == 2)


def _add_variables(problem, sizes, encoding):
    return replace(
        problem,
        domain_sizes=np.append(problem.domain_sizes, sizes),
        encodings=np.append(problem.encodings, np.full(len(sizes), encoding, np.int8)),
        first_indicator=np.append(problem.first_indicator, np.full(len(sizes), -1)),
    )


def _draw_variables(rng):
    count, permuted = int(rng.integers(1, 5)), int(rng.choice([0, 0, 0, 0, 0, 1, 2, 3]))
    count = max(1, count - permuted)
    sizes = np.append(rng.choice([1, 2, 2, 2, 2, 2, 3, 3, 4, 5, 6], count), np.full(permuted, permuted))
    problem = Problem.from_domain_sizes(
        sizes, np.append(rng.choice([0, 0, 0, 1, 2, 3], count), np.full(permuted, Encoding.ONEHOT))
    )
    if permuted:
        problem = replace(problem, permutations=(count + np.arange(permuted),))
    for variable in np.flatnonzero(rng.random(len(sizes)) < 0.2):
        problem.first_indicator[variable] = len(problem.domain_sizes)
        problem = _add_variables(problem, np.full(sizes[variable], 2), Encoding.INDICATOR)
    return problem


def _add_definition(rng, problem):
    count, variable = int(rng.choice([1, 2])), np.array([len(problem.domain_sizes)])
    expressions = draw_expressions(rng, problem.domain_sizes, count, terms=2, largest=2)
    if count == 1:
        definition, size = Definition("at_least", variable, expressions, np.zeros(1, int), 0), 2
    else:
        values = expressions.evaluate(problem.complete_assignments(list_assignments(problem))).max(axis=1)
        definition = Definition("max", variable, expressions.add_constant(-values.min()), np.zeros(2, int), 0)
        size = int(np.ptp(values)) + 1
    return _add_variables(replace(problem, definitions=(*problem.definitions, definition)), [size], Encoding.BINARY)


def _draw_constraints(rng, problem, hard):
    count = int(rng.integers(1, 3))
    expressions = draw_expressions(
        rng, problem.domain_sizes, count, 1 + (rng.random() < 0.15), largest=int(rng.choice([1, 1, 3, 6]))
    )
    values = expressions.evaluate(problem.complete_assignments(list_assignments(problem)))
    middle = values[rng.integers(len(values))]
    lower, upper = (middle + sign * rng.choice([0, 0, 1, 2, np.inf, np.inf], count) for sign in (-1, 1))
    weight = np.full(count, np.nan) if hard else rng.choice([0.5, 1, 3], count)
    if not hard:
        weight[(lower == upper) & (rng.random(count) < 0.2)] *= -1
    return ConstraintBlock(expressions, lower, upper, weight, np.ones(count, bool), hard, 0)


def _draw_factors(rng, problem, hard):
    arity = int(rng.integers(1, min(3, problem.decision_count) + 1))
    scope = rng.permutation(problem.decision_count)[:arity]
    shape = problem.domain_sizes[scope]
    entries = rng.random(shape.prod()) < rng.choice([0.2, 0.7]) if hard else rng.integers(-5, 6, shape.prod())
    strides = np.append(np.cumprod(shape[:0:-1])[::-1], 1)
    weight = np.array([np.nan if hard else rng.choice([-1.5, 1, 2])])
    return Factors(scope[None], strides[None], np.zeros(1, int), weight, entries.astype(float), hard, 0)


def draw_problem(seed):
    rng = np.random.default_rng(seed)
    problem = _draw_variables(rng)
    for _ in range(rng.choice([0, 0, 0, 1, 1, 2])):
        problem = _add_definition(rng, problem)
    cost = draw_expressions(rng, problem.domain_sizes, 1, int(rng.choice([1, 1, 1, 2, 2, 3, 5])), terms=4, largest=9)
    return replace(
        problem,
        costs=(Cost(cost.scale_rows(rng.choice([1, 0.1, 100])), 0),),
        constraints=tuple(
            _draw_constraints(rng, problem, hard)
            for hard, probability in [(True, 0.7), (False, 0.25)]
            if rng.random() < probability
        ),
        factors=tuple(_draw_factors(rng, problem, hard) for hard in (True, False) if rng.random() < 0.2),
    )
