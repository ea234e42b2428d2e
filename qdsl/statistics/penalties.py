"""Detection of ridge and lasso terms among the residuals of an objective."""

from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Bools, Floats
from qdsl.autodiff import Derivatives, Terms
from qdsl.model.graph import REAL, Node
from qdsl.statistics.parameter_count import find_active_columns

_CONTRAST_TOLERANCE = 1e-12


class _Structure(NamedTuple):
    is_overdetermined: bool
    """There are more rows than parameters, so the term cannot be a target for the parameters."""
    is_direct: bool
    """Each row depends on one parameter, or on a contrast such as `b[1] - b[0]`."""
    columns: Bools


def find_penalty_nodes(residuals: Terms, data_terms: Terms, point: Derivatives) -> set[Node]:
    """Return the nodes of `residuals` that shrink the parameters towards a target instead of fitting data.

    `data_terms` are the terms of the same objective that are known to fit data. A homogeneous linear residual, such as
    `b`, is always a penalty. A residual with no more rows than parameters, such as `b - 0.5`, is one if it competes
    with the data for a parameter, and differs from the data's residuals in form or in weight.
    """
    variables = point.evaluator.values
    origin = point.differentiator.differentiate_at({name: np.zeros_like(value) for name, value in variables.items()})
    penalty_nodes = {node for node, _ in residuals if _is_homogeneous(node, origin)}
    residuals = [term for term in residuals if term[0] not in penalty_nodes]
    if len(residuals) + len(data_terms) < 2 or all(node.size > point.differentiator.size for node, _ in residuals):
        return penalty_nodes
    analysed = [(term, _analyse_residual(*term, point)) for term in residuals]
    reference = [term for term, structure in analysed if structure.is_overdetermined]
    has_data_array = bool(reference or data_terms)
    if not has_data_array:  # the observations are written out one by one
        reference = [term for term, structure in analysed if not structure.is_direct]
    data_columns = find_active_columns([*reference, *data_terms], point)
    data_weights = np.unique(np.concatenate([np.zeros(0), *(weights.ravel() for _, weights in reference)]))
    for (node, weights), structure in analysed:
        if not structure.is_overdetermined and (structure.columns & data_columns).any():
            has_data_weight = np.isin(weights[weights != 0], data_weights).all()
            if not has_data_weight or (has_data_array and structure.is_direct):
                penalty_nodes.add(node)
    return penalty_nodes


def _is_homogeneous(node: Node, origin: Derivatives) -> bool:
    step = origin.differentiator.plan.get_step(node)
    return step is not None and step.is_affine and not node.uses & ~REAL and not origin.value(node).any()


def _analyse_residual(node: Node, weights: Floats, point: Derivatives) -> _Structure:
    is_included = weights.ravel() != 0
    if np.count_nonzero(is_included) > point.differentiator.size:
        return _Structure(True, False, np.zeros(point.differentiator.size, bool))
    jacobian = point.compute_jacobian(node)[is_included]
    row_counts, columns = (jacobian != 0).sum(axis=1), (jacobian != 0).sum(axis=0) > 0
    is_contrast = np.abs(jacobian.sum(axis=1)) <= _CONTRAST_TOLERANCE * abs(jacobian).sum(axis=1)
    is_overdetermined = np.count_nonzero(row_counts) > np.count_nonzero(columns)
    return _Structure(bool(is_overdetermined), bool(((row_counts == 1) | is_contrast).all()), columns)
