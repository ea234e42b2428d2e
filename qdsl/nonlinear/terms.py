"""The smooth part of a lowered model: its objective terms and constraint blocks."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Bools, Floats
from qdsl.autodiff import Seeds
from qdsl.lowering.lowered_model import LoweredModel, NonlinearConstraints
from qdsl.model import build
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import Node, Read, sort_topologically
from qdsl.model.variables import Variable


def get_objective_terms(lowered: LoweredModel) -> list[tuple[Node, Floats]]:
    """Return the summands of `lowered` and the squared violations of its `prefer` rows, with their weights."""
    terms = [(summand.node, summand.weights) for summand in lowered.nonlinear_terms]
    for rows in (rows for rows in lowered.nonlinear_constraints if not rows.is_hard):
        violation = rows.node if rows.is_equality else build.apply("max", rows.node, 0.0)
        terms.append((build.apply("power", violation, 2), rows.weight))
    return terms


def get_hard_constraints(lowered: LoweredModel) -> list[NonlinearConstraints]:
    return [rows for rows in lowered.nonlinear_constraints if rows.is_hard and rows.node.size]


def get_smooth_nodes(lowered: LoweredModel) -> list[Node]:
    return [summand.node for summand in lowered.nonlinear_terms] + [rows.node for rows in lowered.nonlinear_constraints]


def replace_smooth_nodes(lowered: LoweredModel, nodes: Sequence[Node]) -> LoweredModel:
    """Return `lowered` with `nodes`, which are in the order of `get_smooth_nodes`."""
    summand_nodes, row_nodes = nodes[: len(lowered.nonlinear_terms)], nodes[len(lowered.nonlinear_terms) :]
    return replace(
        lowered,
        nonlinear_terms=tuple(
            replace(part, node=node) for part, node in zip(lowered.nonlinear_terms, summand_nodes, strict=True)
        ),
        nonlinear_constraints=tuple(
            replace(part, node=node) for part, node in zip(lowered.nonlinear_constraints, row_nodes, strict=True)
        ),
    )


def get_first_source(lowered: LoweredModel) -> int:
    """Return the statement at which to report an error in the smooth part as a whole."""
    return (lowered.nonlinear_terms or lowered.nonlinear_constraints)[0].source


def find_variables(nodes: Iterable[Node]) -> set[Variable]:
    return {node.variable for node in sort_topologically(nodes) if isinstance(node, Read)}


def estimate_work(nodes: Iterable[Node]) -> int:
    """Return the cost of one evaluation of `nodes` in array elements, which unlike a time is reproducible."""
    return sum(node.size + 1000 for node in sort_topologically(nodes))


def sum_terms(terms: Seeds, evaluator: Evaluator) -> tuple[float, float]:
    """Return the sum of `terms` and the sum of their absolute values."""
    value = magnitude = 0.0
    for node, weights in terms:
        parts = weights * evaluator.evaluate_node(node)
        if not np.isfinite(part := parts.sum()):
            parts = np.where(weights == 0, 0, parts)
            part = parts.sum()
        value, magnitude = value + float(part), magnitude + float(np.abs(parts).sum())
    return value, magnitude


def compute_violations(values: Floats, equality: Bools) -> Floats:
    return np.where(equality, np.abs(values), np.maximum(values, 0))
