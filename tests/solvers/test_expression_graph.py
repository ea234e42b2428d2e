"""The incremental expression graph and batched evaluation, against the model's evaluator on random programs."""

import math
import random

import numpy as np
import pytest

import qdsl
from qdsl.lowering.builder import ProblemBuilder
from qdsl.lowering.graph_strategy import add_graph_constraint, add_graph_objective
from qdsl.model.solution_evaluation import evaluate_solution
from qdsl.solvers.jit.compile import kernel
from qdsl.solvers.jit.reference import make_reference
from qdsl.solvers.local_search.expression import records
from qdsl.solvers.local_search.expression.propagation import commit_nodes, propagate_levels, revert_nodes, set_input
from qdsl.solvers.local_search.expression.template import ExpressionTemplate, build_expression_graph, set_assignment

DECLARATIONS = """
    integer a[4] in -2..3
    binary w[4]
    choice c[4] in [0, 1, 3]
    integer k[4] in 0..3
    let F = [[1, 0.5], [1, -1], [0, 2], [3, 0.25]]
    let u = [0.5, -1, 0, 2]
"""
VECTORS = ["V + V", "u * (V)", "(V) * (V)", "(V) / (V)", "3 / (V)", "(V)^2", "(a - k)^2", "(V)^3", "abs(V)^1.5"]
VECTORS += ["2^min(V, 4)", "(V) // (k + 1)", "(V) % 3", "min(V, V)", "max(V, 1)", "u[k]", "(V)[k]", "u[a]", "V - (S)"]
VECTORS += ["F[k, w]", "[V if w[0] else V][0]", "w * log(w * (k + 1))", "F @ (V)[:2]", "outer(V, V) @ (V)", "c == 1"]
VECTORS += [f"{name}(V)" for name in ["sqrt", "log", "log1p", "sin", "cos", "tanh", "atan", "sigmoid", "erf", "abs"]]
VECTORS += ["exp(min(V, 3))", "tan(a)", "lgamma(k + 0.5)", "floor(a / 2)", "ceil(u * k)", "sort(a)", "cumsum(V)"]
VECTORS += ["log(sigmoid(a))", "a * a", "argsort(k)", "softmax(a)"]
SCALARS = [f"{name}(V)" for name in ["sum", "prod", "min", "max", "any", "all"]]
SCALARS += ["argmin(a)", "argmax(k * u)", "logsumexp(a)", "alldiff(a)", "(V) @ (V)", "C", "logdet(M)", "trace(inv(M))"]
SCALARS += ["sum(solve(M, (V)[:2]))", "sum(solve(M, F.T))", "min(outer(a, k)[i % 4, i // 8] + i for i in range(32))"]
SCALARS += ["prod(1 + w[i % 4] / 8 for i in range(40))", "sum(logdet(F.T @ diag(k + i) @ F) for i in range(3))"]
MATRICES = ["F.T @ diag(w) @ F", "F[k].T @ F[k]", "eye(2) + (F.T * k) @ F / 2", "reshape(a, 2, 2)"]
MATRICES += ["sum([w[i] * outer(F[i], F[i]) for i in range(4)], axis=0)", "columns(1, a).T @ diag(k) @ columns(1, a)"]
MATRICES += ["sum([outer(F[k[i]], F[k[i]]) for i in range(4)], axis=0) + eye(2)"]
CONDITIONS = [f"(S) {symbol} (S)" for symbol in ["<", "<=", "==", "!=", ">", ">="]]
CONDITIONS += [
    "(C) and (C)",
    "(C) or (C)",
    "not (C)",
    "all((V) >= 0)",
    "any((V) == 1)",
    "0.1 * a[0] + 0.2 == 0.3 * k[0]",
]
PATTERNS = {"V": VECTORS, "S": SCALARS, "M": MATRICES, "C": CONDITIONS}
LEAVES = {"V": ["a", "w", "c", "k"], "S": ["a[0]", "sum(w)", "u @ k"], "M": MATRICES, "C": ["a[1] < k[2]"]}


@kernel
def try_move(arrays, variables, values, is_accepted):
    graph = make_reference(arrays)
    for position in range(len(variables)):
        set_input(graph, variables[position], values[position])
    propagate_levels(graph, 0, graph.counters[0].trial_level_count)
    if is_accepted:
        propagate_levels(graph, graph.counters[0].trial_level_count, len(graph.levels))
        commit_nodes(graph)
    else:
        revert_nodes(graph)


def fill_pattern(pattern, depth, rng):
    def fill_placeholder(letter):
        return fill_pattern(rng.choice((PATTERNS if depth > 0 else LEAVES)[letter]), depth - 1, rng)

    return "".join(fill_placeholder(letter) if letter in PATTERNS else letter for letter in pattern)


def lower_as_graph(text):
    """Return the program of `text` and its lowering, with every statement as a graph term."""
    program = qdsl.parse(text).program
    builder = ProblemBuilder(program)
    for statement in program.statements:
        for block in statement.blocks:
            if statement.sign:
                add_graph_objective([(block.node, np.ones(block.node.size))], builder)
            else:
                add_graph_constraint(block.node, np.full(block.node.size, np.nan), builder)
    return program, builder.build_problem()


def check_random_walk(text, seed, step_count, tolerance=1e-7):
    program, lowered = lower_as_graph(text)
    problem, generator = lowered.problem, np.random.default_rng(seed)
    graph, sizes = build_expression_graph(problem.global_terms, problem.decision_count), problem.domain_sizes
    assignment, visited, expected = generator.integers(sizes), [], []
    ExpressionTemplate.from_graph(graph, assignment, sizes)
    set_assignment(graph, assignment)
    for _ in range(step_count):
        variables = generator.choice(len(sizes), generator.integers(1, 4), replace=False)
        values, before = generator.integers(sizes[variables]), graph.values.copy()
        try_move(graph, variables, values, is_accepted := generator.random() < 0.6)
        if not is_accepted:
            assert np.array_equal(graph.values, before, equal_nan=True), text
            continue
        assignment[variables] = values
        evaluation = evaluate_solution(program, lowered.variable_map.decode_assignment(assignment))
        objective, is_defined = graph.values[graph.counters["objective"][0]], math.isfinite(evaluation.cost)
        assert math.isfinite(objective) == is_defined, (text, assignment)
        assert not is_defined or objective == pytest.approx(evaluation.cost, tolerance, 1e-9 * tolerance / 1e-7), text
        assert np.count_nonzero(graph.values[graph.violations]) == evaluation.violation_count, (text, assignment)
        visited.append(assignment.copy())
        expected.append((evaluation.cost if is_defined else 0, evaluation.violation_count + (not is_defined)))
    assert np.transpose(problem.evaluate(np.array(visited))) == pytest.approx(np.array(expected), abs=1e-9), text
    return graph


def test_every_node_type_agrees_with_full_evaluation():
    rng, operations, functions, edge_kinds = random.Random(0), set(), set(), set()
    objectives = [*SCALARS, *(f"u @ ({vector}) + sum(w)" for vector in VECTORS)]
    objectives += [f"{name}({matrix}))" for matrix in MATRICES for name in ("(logdet", "trace(inv")]
    for seed, objective in enumerate(objectives):
        statements = fill_pattern(
            f"minimize {objective}\nconstraint {CONDITIONS[seed % len(CONDITIONS)]}", seed % 3, rng
        )
        graph = check_random_walk(DECLARATIONS + statements, seed, 30)
        operations |= set(graph.nodes["operation"])
        functions |= set(graph.nodes["function"])
        edge_kinds |= set(graph.edges["kind"])
    assert operations == set(range(records.MATRIX + 1))
    assert edge_kinds == set(range(records.OUTPUT_EDGE + 1))
    assert set(range(records.STRICT_VIOLATION + 1)) - functions == {records.EXPM1, records.SIGN}  # these are internal


def test_low_rank_updates_stay_accurate_on_a_long_walk():
    text = "let F = random(30, 12)\nbinary w[30]\nlet M = F.T @ diag(w) @ F\nminimize logdet(M) + log(trace(inv(M)))"
    check_random_walk(text, 0, 800, tolerance=1e-5)


def test_a_sum_recovers_after_a_dominant_term_leaves():
    check_random_walk("integer k[6] in 1..9\nminimize k^-40.5", 0, 200, tolerance=1e-9)


@pytest.mark.parametrize(
    "matrix",
    [
        "F.T @ diag(w) @ F",
        "F.T @ (diag(w) @ F) + eye(4)",
        "(F.T * w) @ F",
        "sum([w[i] * outer(F[i], F[i]) for i in range(9)], axis=0)",
        "F[k].T @ F[k] / 9",
        "sum([outer(F[k[i]], F[k[i]]) for i in range(9)], axis=0)",
    ],
)
def test_one_variable_changes_one_outer_product(matrix):
    text = f"let F = random(9, 4)\nbinary w[9]\ninteger k[9] in 0..8\nminimize logdet({matrix})"
    problem = lower_as_graph(text)[1].problem
    graph = build_expression_graph(problem.global_terms, problem.decision_count)
    term_edges = graph.edges[graph.edges["kind"] == records.TERM_EDGE]
    assert len(set(term_edges["other"])) == 9
