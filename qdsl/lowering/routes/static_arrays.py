"""Constant arrays with one axis for each enclosing loop, and their conversion to expressions in the loop indices.

An axis along which an array does not vary has length 1. An index of -1 marks an iteration whose value is never used.
"""

import numpy as np

from qdsl._utils.arrays import Array, Bools, Ints
from qdsl.lowering.routes.expressions import Expression, Table, apply, make_constant, make_lookup, make_sum

type Axes = tuple[Expression, ...]
"""The indices of the enclosing loops, outermost first."""


def collapse_axes(values: Array, is_used: Bools) -> tuple[Array, Bools]:
    """Reduce to length 1 each axis along which the used `values` are equal."""
    values, is_used = np.broadcast_arrays(values, is_used)
    for axis in (axis for axis, length in enumerate(values.shape) if length > 1):
        representatives = np.take_along_axis(values, is_used.argmax(axis, keepdims=True), axis)
        if ((values == representatives) | ~is_used).all():
            values, is_used = representatives, is_used.any(axis, keepdims=True)
    return values, is_used


def map_indices(mapping: Array, indices: Ints) -> Ints:
    """Return `mapping.ravel()[indices]`, keeping the unused iterations marked."""
    return np.where(indices >= 0, mapping.ravel()[indices], -1)


def to_expression(values: Array, is_used: Bools, axes: Axes) -> Expression:
    """Return the simplest expression in `axes` that equals `values` wherever `is_used`."""
    values, is_used = collapse_axes(np.asarray(values, float), is_used)
    axes = tuple(symbol for symbol, length in zip(axes, values.shape, strict=True) if length > 1)
    values, is_used = values.squeeze(), is_used.squeeze()
    if not axes:
        return make_constant(float(values))
    origin = np.unravel_index(is_used.argmax(), values.shape)
    values = np.where(is_used, values, values[origin])
    expression = _match_affine(values, is_used, axes) or _match_interval(values, is_used, axes)
    return expression or make_lookup(Table(values), axes)


def _match_affine(values: Array, is_used: Bools, axes: Axes) -> Expression | None:
    if not np.isfinite(values).all() or (values != np.rint(values)).any():
        return None
    slopes, residuals = [], values
    for axis, grid in enumerate(np.ix_(*map(np.arange, values.shape))):
        rows, is_row_used = np.moveaxis(values, axis, 0), np.moveaxis(is_used, axis, 0)
        differences = (rows[1:] - rows[:-1])[is_row_used[1:] & is_row_used[:-1]]
        slopes.append(float(differences[0]) if len(differences) else 0.0)
        residuals = residuals - slopes[-1] * grid
    residuals = residuals[is_used]
    return make_sum(zip(axes, slopes, strict=True)) + float(residuals[0]) if (residuals == residuals[0]).all() else None


def _match_interval(values: Array, is_used: Bools, axes: Axes) -> Expression | None:
    """Return the test that the only index is in an interval, if `values` is that test."""
    if len(axes) > 1 or not np.isin(values, (0, 1)).all():
        return None
    ones, zeros = (np.flatnonzero(is_used & (values == value)) for value in (1, 0))
    if ((zeros > ones[0]) & (zeros < ones[-1])).any():
        return None
    lower, upper = zeros[zeros < ones[0]].max(initial=-1), zeros[zeros > ones[-1]].min(initial=len(values))
    return apply("and", apply("<", float(lower), axes[0]), apply("<", axes[0], float(upper)))
