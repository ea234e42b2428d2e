"""Finds the assignments that switch on an all-or-nothing term, which single changes would reach only by chance."""

from collections.abc import Iterator

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl.lowering.expression_term import ExpressionTerm
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import Apply, Join, Lookup, Node, Read, Reduce, Reshape, Take, sort_topologically
from qdsl.problem import Problem

_MIN_VARIABLES = 6
_MAX_MOVES = 10_000
_MAX_PROBED_VALUES = 32
_NO_VARIABLE, _SEVERAL_VARIABLES = -1, -2


def find_compound_moves(problem: Problem) -> list[Ints]:
    """Return the moves, each as rows of a decision and its value index."""
    moves = [*_find_monomial_moves(problem), *_find_threshold_moves(problem)]
    for term in problem.global_terms:
        moves += _find_reduction_moves(term, problem) if isinstance(term, ExpressionTerm) else []
    return [move for move in moves if (move[:, 0] < problem.decision_count).all()][:_MAX_MOVES]


def _build_move(problem: Problem, parents: Ints, variables: Ints, is_raised: np.ndarray) -> Ints:
    """Return the move that sets `variables` to their maximum where `is_raised`, else to 0."""
    owners = parents[variables]
    is_indicator = owners != variables
    values = np.where(is_indicator, variables - problem.first_indicator[owners], problem.domain_sizes[variables] - 1)
    return np.column_stack([owners, values * is_raised])[is_raised | ~is_indicator]


def _find_monomial_moves(problem: Problem) -> Iterator[Ints]:
    blocks = [block for cost in problem.costs for block in cost.polynomial.blocks if block.degree >= _MIN_VARIABLES]
    parents = problem.parents if blocks else np.zeros(0, np.int64)
    for block in blocks:
        for variables in block.variables[block.coefficient < 0][:_MAX_MOVES]:
            yield _build_move(problem, parents, variables, np.ones(block.degree, bool))


def _find_threshold_moves(problem: Problem) -> Iterator[Ints]:
    """Generate the assignment of each linear threshold that only its maximum reaches, or only its minimum misses."""
    for definition in problem.definitions:
        expressions = definition.expressions
        if definition.kind != "at_least" or expressions.degree != 1:
            continue
        lower, upper = expressions.compute_bounds(problem.domain_sizes)
        rows = np.flatnonzero(((upper == 0) | (lower == -1)) & (expressions.term_counts >= _MIN_VARIABLES))[:_MAX_MOVES]
        parents = problem.parents if len(rows) else rows
        for row in rows:
            (terms,) = expressions.take_rows(np.array([row])).blocks
            yield _build_move(problem, parents, terms.variables[:, 0], (terms.coefficient > 0) == (upper[row] == 0))


def _find_reduction_moves(term: ExpressionTerm, problem: Problem) -> Iterator[Ints]:
    """Generate the assignment that makes every item of a `prod` or `all` non-zero, or of an `any` zero."""
    for node in sort_topologically([term.objective, term.condition]):
        if not isinstance(node, Reduce) or node.reduction not in ("prod", "all", "any"):
            continue
        segments = np.flatnonzero(np.diff(node.starts) >= _MIN_VARIABLES)[:_MAX_MOVES]
        if not len(segments) or (positions := _find_sole_variables(node.arguments[0], term)).max() < 0:
            continue
        max_values = problem.domain_sizes[term.variables] - 1
        probes = [np.minimum(max_values, value) for value in range(min(int(max_values.max()), _MAX_PROBED_VALUES))]
        probes.append(max_values)
        evaluators = (Evaluator(term.inputs.decode_assignment(probe)) for probe in probes)
        items = np.nan_to_num(np.abs([each.evaluate_node(node.arguments[0]).ravel() * 1.0 for each in evaluators]))
        best = items.argmin(axis=0) if node.reduction == "any" else items.argmax(axis=0)
        is_switch = (positions >= 0) & (items.min(axis=0) == 0)
        moves = np.column_stack(
            [term.variables[np.maximum(positions, 0)], np.array(probes)[best, positions * is_switch]]
        )
        for start, stop in zip(node.starts[segments], node.starts[segments + 1], strict=True):
            if is_switch[start:stop].sum() >= _MIN_VARIABLES:
                yield moves[start:stop][is_switch[start:stop]]


def _find_sole_variables(root: Node, term: ExpressionTerm) -> Ints:
    """Return, for each element of `root` that depends on one variable, its position in `term`; else a negative."""
    positions: dict[Node, Ints] = {}
    for node in sort_topologically([root]):
        parts, result = [positions[child] for child in node.children], np.full(node.shape, _NO_VARIABLE)
        match node:
            case Read() if len(node.variable.digits) == 1:
                result = term.inputs.decision_ids[node.variable.name][0]
            case Take():
                result = parts[0].ravel()[node.index]
            case Reshape() | Join():
                result = np.concatenate([part.ravel() for part in parts]).reshape(node.shape)
            case Apply() | Lookup() if isinstance(node, Apply) or not node.arguments[0].uses:
                for part in parts[isinstance(node, Lookup) :]:
                    is_compatible = (part == _NO_VARIABLE) | (part == result)
                    result = np.where(is_compatible, result, np.where(result == _NO_VARIABLE, part, _SEVERAL_VARIABLES))
            case _ if node.uses:
                result = np.full(node.shape, _SEVERAL_VARIABLES)
        positions[node] = np.asarray(result)
    return positions[root].ravel()
