"""Problem builders for the local search tests, and optima by enumeration."""

import itertools
from dataclasses import replace

import numpy as np

from qdsl.problem import ConstraintBlock, Cost, Definition, Encoding, Factors, Names, Polynomials, Problem, Terms


def add_indicators(problem, variables):
    variables = np.asarray(variables, int)
    first, sizes = problem.first_indicator.copy(), problem.domain_sizes[variables]
    first[variables] = len(problem.domain_sizes) + np.cumsum(sizes) - sizes
    return _append_variables(replace(problem, first_indicator=first), [2] * sizes.sum(), Encoding.INDICATOR)


def _append_variables(problem, sizes, encoding):
    return replace(
        problem,
        domain_sizes=np.concatenate([problem.domain_sizes, np.array(sizes, int)]),
        encodings=np.concatenate([problem.encodings, np.full(len(sizes), encoding, np.int8)]),
        first_indicator=np.concatenate([problem.first_indicator, np.full(len(sizes), -1)]),
    )


def add_maximum(problem, forms):
    """Return `problem` with a new last variable: the maximum of the non-negative `forms`."""
    size = int(forms.compute_bounds(problem.domain_sizes)[1].max()) + 1
    definition = Definition("max", np.array([len(problem.domain_sizes)]), forms, np.zeros(len(forms), int), 0)
    return replace(_append_variables(problem, [size], Encoding.BINARY), definitions=(*problem.definitions, definition))


def make_linear_expressions(variables, coefficients=1.0):
    """Return one linear expression for each row of `variables`."""
    variables = np.atleast_2d(variables)
    rows = np.repeat(np.arange(len(variables)), variables.shape[1])
    coefficients = np.broadcast_to(coefficients, variables.shape).ravel().astype(float)
    terms = Terms(rows, variables.reshape(-1, 1), coefficients)
    return Polynomials.from_blocks(np.zeros(len(variables)), [terms.select(coefficients != 0)])


def make_cost(variables, coefficients):
    """Return the sum of one monomial for each row of `variables`."""
    coefficients = np.broadcast_to(coefficients, len(variables)).astype(float)
    terms = Terms(np.zeros(len(variables), int), np.reshape(variables, (len(variables), -1)), coefficients)
    return Cost(Polynomials.from_blocks(np.zeros(1), [terms.select(coefficients != 0)]), 0)


def make_constraints(forms, low=-np.inf, high=np.inf, weight=None):
    """Return a constraint block: hard, or soft if `weight` is given."""
    columns = [np.broadcast_to(column, len(forms)).astype(float) for column in (low, high, weight or np.nan)]
    return ConstraintBlock(forms, *columns, np.ones(len(forms), bool), weight is None, 0)


def make_factors(scope, entries, weight=None):
    """Return factors that share the table `entries`: hard, or soft if `weight` is given."""
    scope, entries = np.asarray(scope), np.ascontiguousarray(entries, float)
    strides = np.tile(np.array(entries.strides) // 8, (len(scope), 1))
    weights = np.broadcast_to(np.nan if weight is None else weight, len(scope)).astype(float)
    return Factors(scope, strides, np.zeros(len(scope), int), weights, entries.ravel(), weight is None, 0)


def make_permutation_problem(n, *factors):
    return replace(
        Problem.from_domain_sizes(np.full(n, n), Encoding.ONEHOT), permutations=(np.arange(n),), factors=factors
    )


def make_qap_problem(flow, distance):
    pairs = np.argwhere((flow != 0) & ~np.eye(len(flow), dtype=bool))
    return make_permutation_problem(len(flow), make_factors(pairs, distance, flow[tuple(pairs.T)]))


def make_tsp_problem(distance, closed=True):
    n = len(distance)
    edges = np.column_stack([np.arange(n), np.roll(np.arange(n), -1)])
    return make_permutation_problem(n, make_factors(edges if closed else edges[:-1], distance, 1.0))


def make_forbidden_difference_problem(n, is_forbidden):
    """Return a permutation problem in which `is_forbidden(j - i, p[i] - p[j])` must be false."""
    entries = is_forbidden(np.arange(n)[:, None], np.arange(1 - n, n)).astype(float)
    pairs = np.column_stack(np.triu_indices(n, 1))
    pairs = pairs[entries.any(axis=1)[pairs[:, 1] - pairs[:, 0]]]
    offset = (pairs[:, 1] - pairs[:, 0]) * (2 * n - 1) + n - 1
    strides, weight = np.tile([1, -1], (len(pairs), 1)), np.full(len(pairs), np.nan)
    return make_permutation_problem(n, Factors(pairs, strides, offset, weight, entries.ravel(), True, 0))


def make_knapsack_problem(profit, weights, capacity):
    items = np.arange(len(profit))
    rows = make_constraints(make_linear_expressions(np.tile(items, (len(weights), 1)), weights), high=capacity)
    return replace(
        Problem.from_domain_sizes(np.full(len(profit), 2)), costs=(make_cost(items, -profit),), constraints=(rows,)
    )


def make_makespan_problem(times, machines):
    jobs = np.arange(len(times))
    problem = add_indicators(Problem.from_domain_sizes(np.full(len(times), machines), Encoding.ONEHOT), jobs)
    problem = add_maximum(
        problem, make_linear_expressions(problem.first_indicator[jobs] + np.arange(machines)[:, None], times)
    )
    return replace(problem, costs=(make_cost([len(problem.domain_sizes) - 1], 1),))


def make_one_hot_tsp_problem(distance):
    n = len(distance)
    bits = np.arange(n * n).reshape(n, n)
    step, origin, destination = np.indices((n, n, n)).reshape(3, -1)
    edges = make_cost(
        np.column_stack([bits[step, origin], bits[(step + 1) % n, destination]]), distance[origin, destination]
    )
    rows = (
        make_constraints(make_linear_expressions(bits.T), 1, 1),
        make_constraints(make_linear_expressions(bits), 1, 1),
    )
    return replace(Problem.from_domain_sizes(np.full(n * n, 2)), costs=(edges,), constraints=rows)


def draw_problem(rng):
    """Return a few variables of each kind, with random costs, constraints, factors and definitions."""
    n = rng.choice([0, 2, 3, 4])
    sizes = np.concatenate([np.full(n, n), rng.choice([1, 2, 2, 3, 3, 5], rng.integers(2, 5))])
    encodings = np.where(np.arange(len(sizes)) < n, Encoding.ONEHOT, rng.integers(4, size=len(sizes)))
    problem = replace(Problem.from_domain_sizes(sizes, encodings), permutations=(rng.permutation(n),) if n else ())
    problem = add_indicators(problem, np.flatnonzero((sizes > 2) & (rng.random(len(sizes)) < 0.6)))
    for _ in range(rng.integers(3)):
        problem = _add_random_definition(problem, rng)
    feasible_assignment = problem.complete_assignments(rng.choice(enumerate_assignments(problem), 1))
    costs = tuple(Cost(_draw_expressions(problem, rng, 1), 0) for _ in range(rng.integers(4)))
    rows = tuple(_draw_constraints(problem, rng, feasible_assignment) for _ in range(rng.integers(3)))
    factors = tuple(_draw_factors(problem, rng, feasible_assignment) for _ in range(rng.integers(4)))
    return replace(problem, costs=costs, constraints=rows, factors=factors, names=Names.from_count(len(sizes)))


def _draw_expressions(problem, rng, count):
    blocks = []
    for degree in range(1, rng.choice([2, 2, 3, 4])):
        terms = count * rng.integers(1, 5)
        variables = rng.integers(len(problem.domain_sizes), size=(terms, degree))
        blocks.append(Terms(rng.integers(count, size=terms), variables, rng.integers(-4, 5, terms).astype(float)))
    return Polynomials.from_blocks(rng.integers(-3, 4, count), blocks).merge_terms(problem.domain_sizes <= 2)


def _add_random_definition(problem, rng):
    forms = _draw_expressions(problem, rng, rng.integers(1, 4))
    if rng.random() < 0.5:
        low, high = forms.compute_bounds(problem.domain_sizes)
        if high.max() - low.min() > 60:
            return problem
        problem = add_maximum(problem, forms.add_constant(-low.min()))
        last = len(problem.domain_sizes) - 1
        return add_indicators(problem, [last]) if 2 < problem.domain_sizes[last] < 8 else problem
    owner = np.arange(len(forms))
    definition = Definition("at_least", len(problem.domain_sizes) + owner, forms, owner, 0)
    return replace(_append_variables(problem, [2] * len(forms), 0), definitions=(*problem.definitions, definition))


def _draw_constraints(problem, rng, feasible_assignment):
    forms = _draw_expressions(problem, rng, rng.integers(1, 4))
    values = forms.evaluate(feasible_assignment)[0]
    low, high = (values + sign * rng.choice([0, 0, 2, np.inf], len(forms)) for sign in (-1, 1))
    return make_constraints(forms, low, high, rng.choice([None, 0.75]))


def _draw_factors(problem, rng, feasible_assignment):
    candidates = np.flatnonzero(problem.encodings != Encoding.INDICATOR)
    count, arity = rng.integers(1, 6), min(rng.choice([1, 2, 2, 2, 3]), len(candidates))
    scope = np.array([rng.choice(candidates, arity, replace=False) for _ in range(count)])
    strides = rng.choice([[-1, 1], [-3, -1, 1, 2, 5]][rng.integers(2)], scope.shape)
    extents = strides * (problem.domain_sizes[scope] - 1)
    offset = rng.integers(3, size=count) - np.minimum(extents, 0).sum(axis=1)
    length = (offset + np.maximum(extents, 0).sum(axis=1)).max() + 1
    entries = (rng.random(length) < rng.choice([0.15, 0.6])).astype(float)
    factors = Factors(scope, strides, offset, rng.normal(size=count), entries, bool(rng.integers(2)), 0)
    if not factors.is_hard:
        return replace(factors, entries=entries * rng.normal(size=length) + rng.integers(2))
    entries[offset + (feasible_assignment[0, scope] * strides).sum(axis=1)] = 0
    return factors


def enumerate_assignments(problem):
    """Return every assignment of `problem` that satisfies its permutations."""
    permuted = np.concatenate([np.zeros(0, int), *problem.permutations])
    free = np.setdiff1d(np.arange(problem.decision_count), permuted)
    choices = [itertools.permutations(range(len(group))) for group in problem.permutations]
    choices += [[(value_index,) for value_index in range(size)] for size in problem.domain_sizes[free]]
    states = np.array([sum(parts, ()) for parts in itertools.product(*choices)])
    return states[:, np.argsort(np.concatenate([permuted, free]))]


def find_best_objective(problem, states):
    """Return the minimum objective of the feasible `states`, or infinity."""
    objective, violation_counts = problem.evaluate(states)
    return objective[violation_counts == 0].min(initial=np.inf)
