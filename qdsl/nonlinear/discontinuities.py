"""Points just across the discontinuities nearest to an iterate, which its derivatives give no information about."""

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.autodiff import compute_row_norms, rescale_matrix, to_dense
from qdsl.model import build
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import Node
from qdsl.nonlinear.pieces import find_piece
from qdsl.nonlinear.program import Iterate, NonlinearProgram

_MAX_PROBED_BOUNDARIES = 24
_MAX_CROSSINGS = 6
"""Of those that are not known to be necessary: an active boundary is always crossed."""
_MAX_SECANT_STEPS = 8
_CROSSING_DEPTH = 1e-9  # relative to the magnitude of the margin's terms
_ACTIVE_MARGIN = 1e-8  # likewise
_MIN_JUMP = 1e-6  # relative to the magnitude of the cost's terms


def find_crossings(nlp: NonlinearProgram, iterate: Iterate, scale: Floats) -> list[Iterate]:
    """Return points in the pieces that adjoin that of `iterate`, best first. Distance is in the units `scale * x`.

    A boundary counts if `iterate` lies on it, or if the cost or a constraint really jumps there.
    """
    if not nlp.discontinuities:
        return []
    margin = build.join([find_piece(node, iterate.evaluator).margin for node in nlp.discontinuities])
    if not margin.size:
        return []
    margins, magnitudes = iterate.evaluator.evaluate_node(margin), iterate.evaluator.get_magnitude(margin)
    magnitudes = np.where(magnitudes > 0, magnitudes, 1.0)
    jacobian = rescale_matrix(
        nlp.reals.differentiate_at(iterate.values, iterate.evaluator).compute_jacobian(margin), None, 1 / scale
    )
    lengths = compute_row_norms(jacobian)
    distances, is_active = np.maximum(margins, 0) / lengths, margins <= _ACTIVE_MARGIN * magnitudes
    # Equal data values give the same boundary many times.
    fingerprints = jacobian @ np.random.default_rng(0).normal(size=len(scale)) / lengths
    distinct = np.unique(np.column_stack([distances, fingerprints]), axis=0, return_index=True)[1]
    distinct = distinct[np.isfinite(distances[distinct])]
    required: list[Iterate] = []
    optional: list[Iterate] = []
    for position, index in enumerate(distinct):
        if nlp.budget.is_exhausted() or (position >= _MAX_PROBED_BOUNDARIES and not is_active[index]):
            break
        gradient = to_dense(jacobian[[index]])[0]
        direction = -gradient / scale
        direction[iterate.x == np.where(direction > 0, nlp.upper, nlp.lower)] = 0
        if not direction.any():
            continue
        direction /= -(gradient * scale) @ direction  # a unit step lowers the linearised margin by 1
        length = _find_root(nlp, iterate, direction, build.take(margin, np.array(index)), float(margins[index]))
        depth = _CROSSING_DEPTH * max(magnitudes[index], abs(length))
        before, on, beyond = (_move_along(nlp, iterate, direction, length + shift) for shift in (-depth, 0, depth))
        if np.isfinite(beyond.cost) and (is_active[index] or _has_jump(before, beyond)):
            (required if is_active[index] else optional).append(beyond)
        if np.isfinite(on.cost) and _has_jump(before, on) and _has_jump(beyond, on):  # as at `x != 0`
            optional.append(on)
    return sorted([*required, *sorted(optional, key=nlp.get_rank)[:_MAX_CROSSINGS]], key=nlp.get_rank)


def _find_root(nlp: NonlinearProgram, iterate: Iterate, direction: Floats, margin: Node, value: float) -> float:
    """Return the step length along `direction` at which `margin`, now `value`, is zero, by the secant method."""
    previous_length, previous_value, length = 0.0, value, value
    for _ in range(_MAX_SECANT_STEPS):
        values = nlp.reals.unflatten(iterate.x + length * direction, iterate.values)
        current = float(Evaluator(values).evaluate_node(margin))
        if not abs(current) > 1e-13 * abs(value) or current == previous_value:
            break
        slope = (current - previous_value) / (length - previous_length)
        previous_length, previous_value, length = length, current, length - current / slope
        if length == previous_length:
            break
    return length


def _move_along(nlp: NonlinearProgram, iterate: Iterate, direction: Floats, length: float) -> Iterate:
    x = iterate.x + length * direction
    return nlp.move_iterate(iterate, np.where(np.abs(x) <= 1e-13 * np.abs(iterate.x), 0, x))


def _has_jump(first: Iterate, second: Iterate) -> bool:
    if not abs(first.cost - second.cost) <= _MIN_JUMP * min(first.magnitude, second.magnitude):
        return True
    return not np.allclose(first.rows, second.rows, _MIN_JUMP, _MIN_JUMP)
