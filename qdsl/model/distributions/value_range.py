"""Interval arithmetic that shows a link function to stay in a parameter's domain for every value of the variables."""

import math

import numpy as np

from qdsl.model.graph import Apply, Constant, Join, Node, Reshape, Take, sort_topologically
from qdsl.model.log_terms import LogProbability
from qdsl.model.primitives import PRIMITIVES
from qdsl.model.stable_logarithm import extract_mantissa

type _Interval = tuple[float, float]

_UNBOUNDED = (-math.inf, math.inf)
_MONOTONE_PRIMITIVES = {"negate", "exp", "expm1", "sigmoid", "erf", "tanh", "atan", "log_sigmoid", "log_ndtr", "log1p"}


@np.errstate(all="ignore")
def is_always_nonnegative(node: Node) -> bool:
    """Return True if no element of `node` is negative wherever it is defined. False means not proved."""
    roots = [node, extract_mantissa(node)]
    intervals: dict[Node, _Interval] = {}
    for descendant in sort_topologically(roots):
        interval = _compute_interval(descendant, [intervals[child] for child in descendant.children])
        intervals[descendant] = _UNBOUNDED if np.isnan(interval).any() else interval
    return any(intervals[root][0] >= 0 for root in roots)


def _compute_interval(node: Node, operands: list[_Interval]) -> _Interval:
    """Bound all elements of `node`, given the intervals `operands` of its arguments."""
    match node:
        case Constant() if node.size:
            extremes = np.array([node.value.min(), node.value.max()], float)
        case LogProbability(complement=Node()):
            return -math.inf, 0.0
        case Take() | Reshape() | Join():
            extremes = np.array(operands)
        case Apply(primitive="add"):
            extremes = np.sum(operands, axis=0)
        case Apply(primitive="multiply"):
            extremes = np.nan_to_num(np.multiply.outer(*operands), nan=0, posinf=math.inf, neginf=-math.inf)
        case Apply(primitive="divide") if operands[1][0] > 0:
            extremes = np.divide.outer(*operands)
        case Apply(primitive="power") if operands[0][0] >= 0:
            extremes = np.power.outer(*operands)
        case Apply(primitive=name) if name in _MONOTONE_PRIMITIVES:
            extremes = PRIMITIVES[name].compute(np.array(operands[0]))
        case _:
            return _UNBOUNDED
    return float(extremes.min()), float(extremes.max())
