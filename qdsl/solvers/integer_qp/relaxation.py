"""A projected active-set method for a convex quadratic program with box constraints.

SciPy's `lsq_linear` cannot be interrupted, and its `cg` does not stop at non-positive curvature.
"""

from typing import Protocol

import numpy as np

from qdsl._utils.arrays import Bools, Floats
from qdsl.search.budget import Budget
from qdsl.search.tasks import iterate_slices
from qdsl.solvers.integer_qp.lll import compute_triangular_factor
from qdsl.solvers.integer_qp.objective import Matrix

_MAX_FLOPS = 2e10
_MAX_SOLVES = 500
_MAX_CG_FLOPS, _CG_ITERATION_OVERHEAD = 3e8, 2e4
_CG_TOLERANCE, _MIN_CURVATURE = 1e-26, 1e-14


class Hessian(Protocol):
    max_solves: int
    """The iteration limit for a matrix of this size."""

    def multiply(self, vector: Floats) -> Floats: ...

    def solve(self, free: Bools, right_side: Floats) -> Floats:
        """Solve the system restricted to the rows and columns where `free` is true."""


class FactoredHessian:
    """`root.T @ root`, which is never formed: that would square its condition number."""

    def __init__(self, root: Floats) -> None:
        self.root = root
        self.max_solves = int(min(_MAX_SOLVES, 4 + _MAX_FLOPS / len(root) ** 3))

    def multiply(self, vector: Floats) -> Floats:
        return (self.root @ vector) @ self.root

    def solve(self, free: Bools, right_side: Floats) -> Floats:
        inverse = np.linalg.inv(self.root if free.all() else compute_triangular_factor(self.root[:, free]))
        return inverse @ (right_side @ inverse)


class IterativeHessian:
    """A large matrix, solved by Jacobi-preconditioned conjugate gradients until they meet non-positive curvature."""

    max_solves = 8

    def __init__(self, matrix: Matrix, budget: Budget) -> None:
        self.matrix, self._budget = matrix, budget

    def multiply(self, vector: Floats) -> Floats:
        return self.matrix @ vector

    def solve(self, free: Bools, right_side: Floats) -> Floats:
        matrix = self.matrix[free][:, free]
        scale = np.where(matrix.diagonal() > 0, matrix.diagonal(), np.inf)
        solution, residual, direction = np.zeros(len(right_side)), right_side.copy(), right_side / scale
        residual_norm = first = residual @ direction
        for start, end in iterate_slices(
            int(
                min(10 * len(right_side), _MAX_CG_FLOPS / (matrix.size + 10 * len(right_side) + _CG_ITERATION_OVERHEAD))
            ),
            self._budget,
        ):
            for _ in range(start, end):
                image = matrix @ direction
                curvature = direction @ image
                if residual_norm <= _CG_TOLERANCE * first or curvature <= _MIN_CURVATURE * residual_norm:
                    return solution
                solution += residual_norm / curvature * direction
                residual -= residual_norm / curvature * image
                previous_norm, residual_norm = residual_norm, residual @ (residual / scale)
                direction = residual / scale + residual_norm / previous_norm * direction
        return solution


def solve_box_qp(
    hessian: Hessian, gradient: Floats, lower: Floats, upper: Floats, budget: Budget
) -> tuple[Floats, Floats]:
    """Return the optimal step from 0 within `lower..upper`, and the multipliers of the active bounds."""
    step, free = np.zeros(len(gradient)), lower < upper
    step_gradient = gradient
    for _ in range(hessian.max_solves):
        direction = np.zeros(len(step))
        if free.any():
            direction[free] = -hessian.solve(free, step_gradient[free])
        step, blocked = _search_projected_path(hessian, step, step_gradient, direction, lower, upper)
        step_gradient = gradient + hessian.multiply(step)
        released = ~free & (((step_gradient < 0) & (step < upper)) | ((step_gradient > 0) & (step > lower)))
        if budget.is_exhausted() or not (blocked.any() or released.any()):
            break
        free = free & ~blocked if blocked.any() else free | released
    is_active = ((step <= lower) & (step_gradient > 0)) | ((step >= upper) & (step_gradient < 0))
    return step, np.where(is_active & ~free, step_gradient, 0.0)


def _search_projected_path(
    hessian: Hessian, step: Floats, step_gradient: Floats, direction: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Bools]:
    """Backtrack along the projection of `direction` on the box. Return the point and the blocked variables."""
    bound = np.where(direction > 0, upper, lower)
    breakpoints = np.divide(bound - step, direction, out=np.full(len(step), np.inf), where=direction != 0)
    first = min(breakpoints.min(), 1.0)
    for fraction in (1, 1 / 2, 1 / 8, 1 / 64, first):
        blocked = breakpoints <= max(fraction, first)
        end = np.where(blocked, bound, np.clip(step + max(fraction, first) * direction, lower, upper))
        if fraction <= first or (end - step) @ (step_gradient + hessian.multiply(end - step) / 2) < 0:
            break
    return end, blocked
