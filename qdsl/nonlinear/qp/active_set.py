"""An active-set method for the piecewise model. The step lies in the face of breakpoints and bounds that is optimal.

On one face the model is quadratic, so the step satisfies its rows exactly: a lasso's zeros are exact.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Bools, Floats, Ints
from qdsl.autodiff import Matrix, compute_row_norms
from qdsl.nonlinear.cancellation import check_budget
from qdsl.nonlinear.qp.interior_point import ActiveSet, ApproximateSolution, solve_interior_point
from qdsl.nonlinear.qp.matrices import compute_inverse_and_kernel, norm
from qdsl.nonlinear.qp.piecewise import PiecewiseQuadratic
from qdsl.nonlinear.qp.subproblem import EigenStep, solve_trust_region
from qdsl.search.budget import Budget

_MAX_ACTIVE_SET_UPDATES = 6


@dataclass(frozen=True, eq=False)
class ActiveSetStep:
    """The points `origin + axes.columns @ coefficients`. The model is minimal where every coefficient is 1."""

    origin: Floats
    axes: EigenStep
    active_set: ActiveSet
    multipliers: Floats

    @cached_property
    def full_step(self) -> Floats:
        return self.origin + self.axes.columns.sum(axis=1)


def solve_subproblem(model: PiecewiseQuadratic, radius: float, box: Floats, budget: Budget) -> ActiveSetStep:
    """Return the step within `radius` or, if the interior-point method must find the active set, within `box`."""
    is_active = (np.abs(model.offsets) <= model.position_noise) | (model.offsets > 0) | (model.lower_slopes < 0)
    active_set = ActiveSet(np.where(is_active, 0, -1), np.where(model.lower == 0, -1, np.where(model.upper == 0, 1, 0)))
    for _ in range(_MAX_ACTIVE_SET_UPDATES):
        check_budget(budget)
        face = _Face(model, active_set)
        if norm(face.origin) > radius:
            break
        step = face.compute_step(radius)
        active_set = face.update_active_set(step)
        if active_set is step.active_set:
            if not face.is_on_face(step.full_step) or model.compute_change(step.full_step) > model.quadratic.noise:
                break
            return _ensure_axis(model, step)
        if np.count_nonzero(active_set.rows == 0) > len(box):
            break
    return _refine_solution(model, solve_interior_point(model, box, budget), radius)


def _refine_solution(model: PiecewiseQuadratic, approximate: ApproximateSolution, radius: float) -> ActiveSetStep:
    face = _Face(model, approximate.active_set)
    step = replace(face.compute_step(max(radius, norm(approximate.step))), multipliers=approximate.multipliers)
    target_change = model.compute_change(approximate.step)
    target_change = (
        min(target_change, 0) + 1e-6 * abs(target_change) + model.quadratic.noise if np.isfinite(target_change) else 0.0
    )
    clipped = np.clip(step.full_step, model.lower, model.upper)
    if (
        np.abs(clipped - step.full_step).max() <= model.get_tolerance(clipped)
        and model.compute_change(clipped) <= target_change
    ):
        return _ensure_axis(model, step)
    # The minimum on this face lies beyond another breakpoint: search along the segment towards it.
    projected = face.project_point(approximate.step)
    points = [
        np.clip(projected + fraction * (step.full_step - projected), model.lower, model.upper)
        for fraction in (1, 0.5, 0.1, 0)
    ]
    best = min(points, key=model.compute_change)
    best = best if model.compute_change(best) <= target_change else approximate.step
    return _to_segment(model, replace(step, axes=replace(step.axes, is_on_boundary=True)), best)


def _ensure_axis(model: PiecewiseQuadratic, step: ActiveSetStep) -> ActiveSetStep:
    return (
        step
        if step.axes.linear_coefficients.any() or step.axes.curvatures.any()
        else _to_segment(model, step, step.full_step)
    )


def _to_segment(model: PiecewiseQuadratic, step: ActiveSetStep, end: Floats) -> ActiveSetStep:
    """Return `step` with the single axis `end`, modelled as a parabola with its minimum there."""
    reduction = np.array([abs(model.compute_change(end))])
    axes = replace(step.axes, columns=end[:, None], linear_coefficients=-2 * reduction, curvatures=2 * reduction)
    return replace(step, origin=np.zeros(len(end)), axes=axes)


class _Face:
    """The points at which an active set holds. A singleton row fixes a variable, as a bound does."""

    def __init__(self, model: PiecewiseQuadratic, active_set: ActiveSet) -> None:
        self.model, self.active_set = model, active_set
        self.origin = np.where(active_set.bounds < 0, model.lower, np.where(active_set.bounds > 0, model.upper, 0.0))
        self.free: Bools = active_set.bounds == 0
        self.basis: Matrix | None = None
        active_rows = np.flatnonzero(active_set.rows == 0)
        self.singleton_rows = self.general_rows = self.column = active_rows
        self.entry = np.zeros(0)
        if len(active_rows):
            self._impose_rows(active_rows)

    def _impose_rows(self, active_rows: Ints) -> None:
        model, size = self.model, len(self.free)
        pattern = model.rows[active_rows] != 0
        counts = pattern @ np.ones(size)
        self.singleton_rows, self.general_rows = active_rows[counts == 1], active_rows[counts > 1]
        self.column = (pattern @ np.arange(size))[counts == 1]
        self.entry = model.rows[self.singleton_rows] @ np.ones(size)
        is_free = self.free[self.column]
        self.origin[self.column[is_free]] = (-model.offsets[self.singleton_rows] / self.entry)[is_free]
        self.free[self.column] = False
        if len(self.general_rows):
            rows = model.rows[self.general_rows]
            self.inverse, self.basis = compute_inverse_and_kernel(rows[:, self.free])
            self.origin[self.free] = -(self.inverse @ (model.offsets[self.general_rows] + rows @ self.origin))

    def _lift_columns(self, columns: Floats) -> Floats:
        lifted = np.zeros((len(self.free), columns.shape[1]))
        lifted[self.free] = columns if self.basis is None else self.basis @ columns
        return lifted

    def project_point(self, point: Floats) -> Floats:
        displacement = (point - self.origin)[self.free]
        return (
            self.origin
            + self._lift_columns((displacement if self.basis is None else displacement @ self.basis)[:, None])[:, 0]
        )

    def is_on_face(self, point: Floats) -> bool:
        active_rows = np.concatenate([self.singleton_rows, self.general_rows])
        return not (
            np.abs(self.model.rows[active_rows] @ point + self.model.offsets[active_rows])
            > self.model.get_tolerance(point)
        ).any()

    def compute_step(self, radius: float) -> ActiveSetStep:
        model, quadratic = self.model, self.model.quadratic
        multipliers = np.where(
            self.active_set.rows > 0, model.upper_slopes, np.where(self.active_set.rows < 0, model.lower_slopes, 0.0)
        )
        multipliers[np.isinf(multipliers)] = 0
        linear_term = multipliers @ model.rows if multipliers.any() else None
        if linear_term is None and self.free.all() and self.basis is None:
            return ActiveSetStep(self.origin, solve_trust_region(quadratic, radius, 0.0), self.active_set, multipliers)
        remaining_radius = radius * np.sqrt(max(1 - (norm(self.origin) / radius) ** 2, 0.1))
        curvature_scale = 0.0 if self.basis is None else compute_row_norms(quadratic.hessian).max()
        axes = solve_trust_region(
            quadratic.restrict_to_subspace(self.origin, self.free, self.basis, linear_term),
            remaining_radius,
            curvature_scale,
        )
        axes = replace(
            axes, columns=self._lift_columns(axes.columns), null_directions=self._lift_columns(axes.null_directions)
        )
        step = ActiveSetStep(self.origin, axes, self.active_set, multipliers)
        if len(self.general_rows):
            multipliers[self.general_rows] = -self._compute_gradient(step)[self.free] @ self.inverse
        stationary_multipliers = -self._compute_gradient(step)[self.column] / self.entry
        multipliers[self.singleton_rows] = np.clip(
            stationary_multipliers, model.lower_slopes[self.singleton_rows], model.upper_slopes[self.singleton_rows]
        )
        return step

    def _compute_gradient(self, step: ActiveSetStep) -> Floats:
        """Return the gradient of the Lagrangian after `step`, without the singleton rows."""
        multipliers = step.multipliers.copy()
        multipliers[self.singleton_rows] = 0
        quadratic = self.model.quadratic
        return quadratic.gradient + quadratic.hessian @ step.full_step + multipliers @ self.model.rows

    def update_active_set(self, step: ActiveSetStep) -> ActiveSet:
        """Return the same active set if `step` is optimal. Else add violated rows and drop wrong-signed ones."""
        model, point, active_set = self.model, step.full_step, self.active_set
        tolerance, noise = model.get_tolerance(point), model.quadratic.gradient_noise
        rows, bounds = active_set.rows.copy(), active_set.bounds.copy()
        bounds[point < model.lower - tolerance], bounds[point > model.upper + tolerance] = -1, 1
        if len(rows):
            rows[active_set.rows * (model.rows @ point + model.offsets) < -tolerance] = 0
            general_multipliers = step.multipliers[self.general_rows]
            rows[self.general_rows[general_multipliers > model.upper_slopes[self.general_rows] + noise]] = 1
            rows[self.general_rows[general_multipliers < model.lower_slopes[self.general_rows] - noise]] = -1
        if not self.free.all():
            release_directions = self._find_release_directions(step)
            bounds[active_set.bounds * release_directions < 0] = 0
            rows[self.singleton_rows] = np.sign(release_directions[self.column] * self.entry)
        rows[np.isinf(model.upper_slopes) & (rows > 0)] = 0
        return (
            active_set
            if (rows == active_set.rows).all() and (bounds == active_set.bounds).all()
            else ActiveSet(rows, bounds)
        )

    def _find_release_directions(self, step: ActiveSetStep) -> Floats:
        """Return the direction in which each fixed variable improves the model, given its rows and bounds, or 0."""
        model, size = self.model, len(self.free)
        subgradient_limits = self.entry * np.array(
            [model.lower_slopes[self.singleton_rows], model.upper_slopes[self.singleton_rows]]
        )
        gradient, noise = self._compute_gradient(step), model.quadratic.gradient_noise
        can_increase = gradient + np.bincount(self.column, subgradient_limits.max(axis=0), size) < -noise
        can_decrease = gradient + np.bincount(self.column, subgradient_limits.min(axis=0), size) > noise
        return (can_increase & (self.origin < model.upper)).astype(float) - (can_decrease & (self.origin > model.lower))
