"""The number of free parameters of a fit, for AIC, BIC and the residual degrees of freedom."""

import numpy as np

from qdsl._utils.arrays import Bools, Floats
from qdsl.autodiff import Derivatives, Matrix, Terms, to_dense
from qdsl.autodiff.jacobians import unbroadcast
from qdsl.model.graph import DISCRETE, REAL, Apply, Node, Read, sort_topologically
from qdsl.model.variables import Variable
from qdsl.statistics import pseudo_inverse
from qdsl.statistics.active_constraints import ActiveConstraints, find_nonzero_columns

_ZERO_TOLERANCE = 1e-6  # of a coefficient that an indicator constraint holds at 0


def count_parameters(
    terms: Terms, point: Derivatives, active: ActiveConstraints, normals: Matrix, scale: Floats
) -> int | None:
    """Count the real elements that are switched on at `point`, less the independent equality constraints.

    `terms` is the fitted criterion, `normals` the Jacobian of the `active` constraints, and `scale` the parameters'
    scale. Return None if `terms` has discrete variables that cannot be indicators of the coefficients.
    """
    differentiator, equality_normals = point.differentiator, normals[active.is_equality]
    is_counted = np.ones(differentiator.size, bool)
    reads = (node for node in sort_topologically(node for node, _ in terms) if isinstance(node, Read))
    if discrete := {node.variable.name: node.variable for node in reads if node.uses & DISCRETE}.values():
        is_two_valued = all(variable.kind in ("binary", "spin") or _is_zero_one(variable) for variable in discrete)
        if not is_two_valued or sum(variable.size for variable in discrete) > differentiator.size:
            return None
        is_counted = find_active_columns(terms, point) | find_nonzero_columns(equality_normals)
    if (is_indicator := active.has_discrete & ~active.is_equality).any():  # as in `abs(b) <= M * use`
        is_zero = np.abs(differentiator.flatten(dict(point.evaluator.values))) <= _ZERO_TOLERANCE
        is_counted &= ~(is_zero & find_active_columns([(active.residuals, is_indicator.astype(np.float64))], point))
    count, equality_count = int(is_counted.sum()), equality_normals.shape[0]
    if (
        not equality_count
        or not count
        or count > pseudo_inverse.MAX_DENSE_SIZE
        or not np.isfinite(equality_normals.sum())
    ):
        return max(count - equality_count, 0)
    return pseudo_inverse.compute_null_space((to_dense(equality_normals) * scale)[:, is_counted]).shape[1]


def _is_zero_one(variable: Variable) -> bool:
    return variable.kind == "integer" and bool((variable.lower == 0).all() and (variable.upper == 1).all())


@np.errstate(all="ignore")
def find_active_columns(terms: Terms, point: Derivatives) -> Bools:
    """Return a mask of the real elements that `terms` depend on, with the discrete variables fixed as at `point`.

    This is the gradient's sparsity pattern: unlike the gradient, it does not vanish at an optimum.
    """
    differentiator, rng = point.differentiator, np.random.default_rng(0)
    is_active = np.zeros(differentiator.size, bool)
    masks: dict[Node, Bools] = {}
    for node, weights in terms:
        masks[node] = np.broadcast_to(weights != 0, node.shape) | masks.get(node, False)
    for node, step in reversed(differentiator.plan.sort_topologically(masks)):
        mask = masks.pop(node)
        if isinstance(node, Read):
            is_active[differentiator.columns[node.variable.name]] |= mask.ravel()
        adjoint = np.asarray(mask * rng.uniform(1, 2, node.shape))  # random, so that contributions cannot cancel
        for slot, child in zip(step.slots, step.inputs, strict=True):
            if isinstance(step.node, Apply) and not _is_gate(step.node):
                child_adjoint = unbroadcast(adjoint, node.shape, child.shape)
            else:
                child_adjoint = point.get_rule(step).vjp(slot, adjoint)
            masks[child] = np.asarray((child_adjoint != 0) | masks.get(child, False))
    return is_active


def _is_gate(node: Apply) -> bool:
    """Return True if data or discrete variables can remove an argument's effect on `node`."""
    is_product = node.primitive in ("multiply", "weighted")
    return node.primitive == "where" or (is_product and not all(factor.uses & REAL for factor in node.arguments))
