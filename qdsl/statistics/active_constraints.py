"""Active bounds, constraints and domain boundaries at an estimate, and the objective's nonsmooth points."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats
from qdsl.autodiff import Derivatives, Differentiator, Matrix, compute_row_norms
from qdsl.model import build
from qdsl.model.graph import DISCRETE, REAL, Apply, Lookup, Node, Reduce, sort_topologically
from qdsl.model.primitives import COMPARISONS, PRIMITIVES
from qdsl.model.program import Program
from qdsl.statistics.domain_boundaries import find_near_margins

_ACTIVE_DISTANCE = 1e-6  # a distance in standard errors
_GRID_STEP_FRACTION = 1 - 1e-9  # a constraint with a slack of exactly one step is inactive
_FEASIBILITY_TOLERANCE = 1e-8  # relative to the magnitude of a constraint's terms
_ROUNDING_ERROR = 1e-15  # likewise
_MAX_BOUNDARY_DISTANCE = 1e-3  # in standard errors, by linear extrapolation of the margin


def get_column_bounds(differentiator: Differentiator) -> tuple[Floats, Floats, Floats]:
    """Return each column's lower bound, upper bound and finest grid step, which is 0 for a free real."""

    def flatten_arrays(arrays: Iterable[Array | float]) -> Floats:
        return differentiator.flatten(
            {v.name: np.broadcast_to(array, v.shape) for v, array in zip(variables, arrays, strict=True)}
        )

    variables = differentiator.variables
    steps = flatten_arrays(0.0 if variable.is_free else variable.digits[-1].step for variable in variables)
    return (
        flatten_arrays(variable.lower for variable in variables),
        flatten_arrays(variable.upper for variable in variables),
        steps,
    )


def find_active_bounds(differentiator: Differentiator, x: Floats, scale: Floats, step: Floats) -> Bools:
    """Return a mask of the elements of `x` that are on a bound, or that the Newton `step` would move to one."""
    lower, upper, spacing = get_column_bounds(differentiator)
    tolerance = _ACTIVE_DISTANCE * np.minimum(scale, 1 + np.abs(x))
    displacement = np.where(spacing > 0, 0, step)
    return (x + np.minimum(displacement, 0) - lower <= tolerance) | (
        upper - x - np.maximum(displacement, 0) <= tolerance
    )


@dataclass(frozen=True, eq=False)
class ActiveConstraints:
    """The elements of the constraints on reals that have no slack."""

    residuals: Node
    """Each constraint's left side minus its right side."""
    is_equality: Bools
    is_explicit: Bools
    """False for a domain boundary, which is treated as an inequality."""
    has_discrete: Bools


def find_active_constraints(program: Program, point: Derivatives, scale: Floats) -> ActiveConstraints:
    """Find the constraints active at `point`, to a tolerance in units of `scale`.

    On a grid, an inequality is active if a single step could violate it.
    """
    spacing = get_column_bounds(point.differentiator)[2]
    max_displacement = np.where(spacing > 0, spacing * _GRID_STEP_FRACTION, _ACTIVE_DISTANCE * scale)
    candidates = [
        (_subtract_operands(node), node.primitive == "==", True)
        for node in sort_topologically(
            block.node for statement in program.statements if not statement.sign for block in statement.blocks
        )
        if isinstance(node, Apply) and node.primitive in COMPARISONS and node.primitive != "!=" and node.uses & REAL
    ]
    objectives = (block.node for statement in program.statements if statement.sign for block in statement.blocks)
    candidates += [(margin, False, False) for margin in find_near_margins(objectives, point.evaluator)]
    residuals, flag_blocks = [], [np.zeros((3, 0), bool)]
    for residual, is_equality, is_explicit in candidates:
        magnitude, slack = np.ravel(point.evaluator.get_magnitude(residual)), np.abs(point.value(residual).ravel())
        jacobian = point.compute_jacobian(residual)
        is_active = np.isfinite(magnitude) & (
            slack <= _FEASIBILITY_TOLERANCE * magnitude + compute_row_norms(jacobian * max_displacement)
        )
        if not is_explicit:  # a saturated link approaches its limit with a vanishing gradient, and never crosses it
            is_active &= ~(
                slack + _ROUNDING_ERROR * magnitude >= _MAX_BOUNDARY_DISTANCE * compute_row_norms(jacobian * scale)
            )
        residuals.append(build.take(residual, np.flatnonzero(is_active)))
        flags = np.array([is_equality, is_explicit, is_explicit and bool(residual.uses & DISCRETE)])
        flag_blocks.append(np.repeat(flags[:, None], residuals[-1].size, axis=1))
    return ActiveConstraints(
        build.join(residuals) if residuals else build.make_constant(np.zeros(0)), *np.hstack(flag_blocks)
    )


def _subtract_operands(node: Apply) -> Node:
    left, right = node.arguments
    return build.subtract(left, right)


def find_nonzero_columns(jacobian: Matrix) -> Bools:
    """Return a mask of the columns of `jacobian` that have a nonzero entry."""
    return np.asarray(abs(jacobian).sum(axis=0) != 0)


def find_nonsmooth_margins(roots: Iterable[Node]) -> list[Node | None]:
    """Return a node that is zero at each nonsmooth point in the reals under `roots`, or None where there is none."""
    margins: list[Node | None] = []
    for node in sort_topologically(roots):
        match node:
            case _ if not node.uses & REAL:
                pass
            case Apply(primitive="abs", arguments=(margin,)):
                margins.append(margin)
            case Apply(primitive=name) if name in COMPARISONS or name in ("min", "max"):
                margins.append(_subtract_operands(node))
            case Apply(primitive="where" | "and" | "or" | "not") | Reduce(reduction="any" | "all"):
                pass  # their discontinuities are those of the comparisons in them
            case Apply(primitive=name) if PRIMITIVES[name].smoothness == "discontinuous":
                margins.append(None)
            case Reduce(reduction=name) if name not in ("sum", "prod", "logsumexp"):
                margins.append(None)
            case Lookup(arguments=(_, *indices)) if any(index.uses & REAL for index in indices):
                margins.append(None)
    return margins
