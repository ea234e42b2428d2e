"""Ranking of assignments by their exact cost in the model as written."""

from collections.abc import Iterable

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl.lowering.lowered_model import VariableMap
from qdsl.model.exact_evaluator import evaluate_exactly
from qdsl.model.exact_operations import is_rational_operation
from qdsl.model.graph import Constant, MatMul, Operation, Read, sort_topologically
from qdsl.model.program import Program
from qdsl.model.rationals import find_rational_step
from qdsl.search.budget import Budget

_INTEGER_SECONDS, _FRACTION_SECONDS = 5e-8, 1e-6  # per element
_FLOAT_NODE_SECONDS = 1e-5  # per node and point, where the float evaluator is called
_BATCH_SECONDS = 0.05


def estimate_point_seconds(program: Program) -> float:
    """Estimate the time that the exact evaluation of one assignment takes, from the size of `program` alone."""
    nodes = sort_topologically(block.node for statement in program.statements for block in statement.blocks)
    inputs = [node.value for node in nodes if isinstance(node, Constant)]
    inputs += [digit.step for node in nodes if isinstance(node, Read) for digit in node.variable.digits]
    steps = [find_rational_step(np.asarray(values))[0] for values in inputs]
    element_count = sum(
        node.size * (2 * node.arguments[0].shape[-1] if isinstance(node, MatMul) else 1) for node in nodes if node.uses
    )
    is_integer = all(step is not None and step.is_integer() for step in steps)
    seconds = max(element_count, 1) * (_INTEGER_SECONDS if is_integer else _FRACTION_SECONDS)
    has_conditions = any(not statement.sign for statement in program.statements)
    is_irrational = any(isinstance(node, Operation) and not is_rational_operation(node) for node in nodes)
    return seconds + len(nodes) * _FLOAT_NODE_SECONDS * (is_irrational or (has_conditions and None in steps))


def rank_exactly(
    program: Program,
    variable_map: VariableMap,
    chunks: Iterable[Ints],
    count: int,
    point_seconds: float,
    budget: Budget,
) -> list[Ints] | None:
    """Return the `count` best exactly feasible assignments in `chunks`, or None if `budget` is exhausted first."""
    batch_size = max(1, int(_BATCH_SECONDS / point_seconds))
    best: list[tuple[object, Ints]] = []
    for chunk in chunks:
        for start in range(0, len(chunk), batch_size):
            if budget.is_exhausted():
                return None
            assignments = chunk[start : start + batch_size]
            costs, is_feasible = evaluate_exactly(program, variable_map.decode_batch(assignments), len(assignments))
            costs = np.append(np.array([cost for cost, _ in best], object), costs[is_feasible])
            candidates = [*(assignment for _, assignment in best), *assignments[is_feasible]]
            best = [(costs[index], candidates[index]) for index in np.argsort(costs, kind="stable")[:count]]
    return [assignment for _, assignment in best]
