"""The root relaxation of an integer QP, which gives annealing its initial point and its move directions.

For a convex objective the continuous optimum is rounded, and the *gap* between the two bounds the distance to the
integer optimum. Each pass tightens the bounds by the gap, reduces the lattice basis and enumerates, often to
completion.
"""

from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.search.budget import Budget
from qdsl.solvers.integer_qp.enumeration import ClosestVectorProblem, find_closest_vector
from qdsl.solvers.integer_qp.lll import compute_triangular_factor, reduce_basis
from qdsl.solvers.integer_qp.objective import QuadraticObjective
from qdsl.solvers.integer_qp.relaxation import FactoredHessian, IterativeHessian, solve_box_qp

_MAX_PASSES = 8
_MAX_PERTURBATION = 1e-3
_MAX_BRANCHING_WIDTH = 2
"""A variable whose range is at most this wide is branched on, and excluded from basis reduction."""
_INITIAL_NODE_LIMIT, _MAX_NODE_LIMIT, _MAX_ENUMERATED_SIZE = 20_000, 4_000_000, 64
_CUBIC_SECONDS = 1e-10
"""The estimated time of one dense factorisation, which cannot be interrupted, divided by the cube of its size."""
_NEGLIGIBLE_SECONDS = 0.05
_PASS_FACTORIZATIONS, _FINAL_FACTORIZATIONS = 10, 6


@dataclass(frozen=True, eq=False)
class RootRelaxation:
    centre: Ints
    directions: Array
    """Integer directions, one in each row, in addition to the unit vectors."""
    is_convex: bool
    """If the Hessian was not factored, only that the diagonal of the Hessian is positive."""
    is_solved: bool = False


@dataclass(frozen=True, eq=False)
class _ConvexFactor:
    """A positive definite `root.T @ root`: if `is_convex`, the Hessian after adding `bit_shifts * (x^2 - x) / 2`."""

    root: Floats
    bit_shifts: Floats
    is_convex: bool
    regularization: Floats
    """The square roots of the diagonal that was added to make it definite."""


def solve_root_relaxation(objective: QuadraticObjective, budget: Budget) -> RootRelaxation:
    centre, no_directions = np.zeros(objective.size, np.int64), np.zeros((0, objective.size))
    if not objective.is_factorable or not _has_time(budget, objective.size, 2 * _PASS_FACTORIZATIONS):
        hessian = IterativeHessian(objective.compute_hessian(), budget)
        lower, upper = np.zeros(objective.size), objective.upper_bounds.astype(float)
        step, _ = solve_box_qp(hessian, objective.compute_gradient(centre), lower, upper, budget)
        is_convex = bool((hessian.matrix.diagonal() > 0)[upper > 1].all())
        return RootRelaxation(objective.round_to_box(step), no_directions, is_convex)
    if budget.deadline is not None:  # reserve the time to turn the reduced basis into moves
        budget = replace(budget, deadline=budget.deadline - _FINAL_FACTORIZATIONS * _CUBIC_SECONDS * objective.size**3)
    factor = _factor_hessian(objective)
    if not factor.is_convex:
        return RootRelaxation(centre, _find_unconstrained_directions(objective, factor, budget), is_convex=False)
    return _LatticeSearch(objective, factor, budget).run_passes()


def _has_time(budget: Budget, size: int, count: int) -> bool:
    """Return True if `count` factorisations of order `size` fit in `budget`, or take negligible time."""
    seconds = count * _CUBIC_SECONDS * size**3
    return seconds < _NEGLIGIBLE_SECONDS or (seconds < budget.remaining_seconds and not budget.is_exhausted())


def _find_unconstrained_directions(objective: QuadraticObjective, factor: _ConvexFactor, budget: Budget) -> Ints:
    """Return a reduced basis that ignores which bounds are active at the optimum."""
    order = np.argsort(-objective.upper_bounds, kind="stable")
    basis = reduce_basis(
        factor.root[:, order], int(np.count_nonzero(objective.upper_bounds > _MAX_BRANCHING_WIDTH)), budget
    )
    return basis[:, np.argsort(order)]


def _factor_hessian(objective: QuadraticObjective) -> _ConvexFactor:
    bit_shifts, is_convex = np.zeros(objective.size), True
    if objective.is_least_squares:
        root, epsilon = objective.rows * np.sqrt(2 * objective.weights)[:, None], 1e-28
    else:
        hessian, epsilon = objective.compute_hessian(), 1e-14
        bit_shifts = _compute_bit_shifts(hessian, objective.upper_bounds)
        hessian = (hessian + np.diag(bit_shifts)) * np.outer(objective.upper_bounds > 0, objective.upper_bounds > 0)
        scale = _replace_zeros(np.sqrt(np.abs(hessian.diagonal())))
        values, vectors = np.linalg.eigh(hessian / scale / scale[:, None])
        root, is_convex = (
            np.sqrt(np.abs(values))[:, None] * vectors.T * scale,
            values[0] >= -epsilon * max(values[-1], 1),
        )
    lengths = np.linalg.norm(root, axis=0)
    # A purely linear variable gets so little curvature that its optimum stays at a bound.
    linear_regularization = np.where(
        objective.linear != 0, 1e-3 * np.sqrt(np.abs(objective.linear) / (objective.upper_bounds + 1.0)), 1.0
    )
    regularization = np.where(lengths > 0, np.sqrt(epsilon) * lengths, linear_regularization)
    return _ConvexFactor(_add_diagonal(root, regularization), bit_shifts, is_convex, regularization)


def _replace_zeros(scale: Floats) -> Floats:
    return np.where(scale > 0, scale, scale.max() or 1.0)


def _add_diagonal(root: Floats, diagonal: Floats) -> Floats:
    return compute_triangular_factor(np.vstack([root, np.diag(diagonal)]))


def _compute_bit_shifts(hessian: Floats, upper_bounds: Ints) -> Floats:
    """Return coefficients of x^2 - x, which is zero for bits, that make `hessian` convex if its other block is."""
    bits, rest = upper_bounds == 1, upper_bounds > 1
    if not bits.any():
        return np.zeros(len(upper_bounds))
    cross_block = hessian[rest][:, bits]
    eliminated = np.linalg.lstsq(hessian[rest][:, rest], cross_block)[0] if rest.any() else cross_block
    schur_complement = hessian[bits][:, bits] - cross_block.T @ eliminated
    scale = _replace_zeros(np.sqrt(np.abs(schur_complement).sum(axis=1)))
    bit_shifts = np.zeros(len(upper_bounds))
    bit_shifts[bits] = (1e-3 - np.linalg.eigvalsh(schur_complement / scale / scale[:, None])[0]) * scale**2
    return bit_shifts


def _tighten_bounds(lower: Floats, upper: Floats, multipliers: Floats, gap: float) -> tuple[Floats, Floats]:
    """Apply reduced-cost fixing: each step from a bound costs at least its multiplier, out of at most `gap`."""
    widths = upper - lower
    max_steps = np.floor(
        np.divide(1.001 * gap, np.abs(multipliers), out=widths, where=np.abs(multipliers) * widths > 2 * gap)
    )
    return np.where(multipliers < 0, upper - max_steps, lower), np.where(multipliers > 0, lower + max_steps, upper)


class _LatticeSearch:
    def __init__(self, objective: QuadraticObjective, factor: _ConvexFactor, budget: Budget) -> None:
        self.objective, self.factor, self.budget = objective, factor, budget
        self.centre = np.zeros(objective.size, np.int64)
        for _ in range(3):  # iterative refinement: a shorter step has less rounding error
            step = self._solve_relaxation()[0]
            self.centre = np.clip(self.centre + np.rint(step).astype(np.int64), 0, objective.upper_bounds)
            if np.abs(step).max() < 1e6:
                break

    def run_passes(self) -> RootRelaxation:
        """Enumerate while the gap decreases, since a smaller gap gives a smaller tree and less rounding error."""
        node_limit, directions, mixed_count = _INITIAL_NODE_LIMIT, np.zeros((0, self.objective.size)), 0
        for _ in range(_MAX_PASSES):
            if self.budget.is_exhausted() or not _has_time(self.budget, self.objective.size, _PASS_FACTORIZATIONS):
                break
            gap, cvp, order = self._build_cvp()
            vector, is_complete = find_closest_vector(cvp, node_limit + 20 * self.objective.size, self.budget)
            directions, step, mixed_count = cvp.basis[:, np.argsort(order)], vector[np.argsort(order)], cvp.mixed_count
            decrease = -self.objective.compute_delta(self.objective.compute_gradient(self.centre), step)
            self.centre = self.centre + step * (decrease > 0)
            if decrease > gap * (0.999 if is_complete else 0.5) and decrease > 0:
                continue
            if is_complete:
                return RootRelaxation(self.centre, directions, True, is_solved=self._is_well_conditioned(cvp, order))
            if node_limit == _MAX_NODE_LIMIT or self.objective.size > _MAX_ENUMERATED_SIZE:
                break
            node_limit = _MAX_NODE_LIMIT
        has_time = _has_time(self.budget, self.objective.size, _FINAL_FACTORIZATIONS)
        if has_time and mixed_count < np.count_nonzero(self.objective.upper_bounds > _MAX_BRANCHING_WIDTH):
            unconstrained = _find_unconstrained_directions(self.objective, self.factor, self.budget)
            directions = np.unique(np.vstack([directions, unconstrained]), axis=0)
        return RootRelaxation(self.centre, directions, True)

    def _compute_gradient(self) -> Floats:
        return self.objective.compute_gradient(self.centre) + self.factor.bit_shifts * (self.centre - 0.5)

    def _get_step_bounds(self) -> tuple[Floats, Floats]:
        return -self.centre.astype(float), (self.objective.upper_bounds - self.centre).astype(float)

    def _solve_relaxation(self) -> tuple[Floats, Floats]:
        return solve_box_qp(
            FactoredHessian(self.factor.root), self._compute_gradient(), *self._get_step_bounds(), self.budget
        )

    def _build_cvp(self) -> tuple[float, ClosestVectorProblem, Ints]:
        """Return the gap, the closest vector problem for improving on the centre, and its variable order."""
        root, gradient, (lower, upper), multipliers = (
            self.factor.root,
            self._compute_gradient(),
            self._get_step_bounds(),
            self._solve_relaxation()[1],
        )
        inverse = np.linalg.inv(root)
        residual = (gradient - multipliers) @ inverse
        gap = float(residual @ residual / 2 - multipliers @ np.where(multipliers > 0, lower, upper))
        lower, upper = _tighten_bounds(lower, upper, multipliers, gap)
        # Where the box is tighter than the objective's level set, add a convex term that is <= 0 within the box.
        widths = np.maximum(upper - lower, 1)
        is_flat = (2 * gap * (inverse**2).sum(axis=1) > widths**2) & (widths > _MAX_BRANCHING_WIDTH)
        ridge = np.where(is_flat, 2 * gap / len(root) / widths**2, 0.0)
        if is_flat.any():
            root, gradient = _add_diagonal(root, np.sqrt(2 * ridge)), gradient - ridge * (lower + upper)
            multipliers = solve_box_qp(FactoredHessian(root), gradient, lower, upper, self.budget)[1]
        branched = (widths <= _MAX_BRANCHING_WIDTH) | (multipliers != 0)
        order, mixed_count = np.lexsort((np.abs(multipliers), branched)), int(np.count_nonzero(~branched))
        basis = reduce_basis(root[:, order], mixed_count, self.budget).astype(float)
        rotation, triangle = np.linalg.qr(root[:, order] @ basis.T)
        target = np.linalg.solve(root.T, multipliers - gradient) @ rotation
        triangle, box = np.ascontiguousarray(triangle), (lower[order], upper[order])
        return (
            gap,
            ClosestVectorProblem(triangle, target, basis, *box, multipliers[order], ridge[order], mixed_count),
            order,
        )

    def _is_well_conditioned(self, cvp: ClosestVectorProblem, order: Ints) -> bool:
        """Return True if rounding error and regularisation are estimated to move the optimum by a negligible amount."""
        is_free = (cvp.lower < cvp.upper) | (np.arange(len(order)) < cvp.mixed_count)
        inverse = np.linalg.inv(cvp.triangle[is_free][:, is_free])
        sensitivity = cvp.basis[is_free].T @ inverse
        rounding_error = np.linalg.norm(np.abs(self.factor.root) @ self.centre) * np.finfo(float).eps
        if not self.objective.is_least_squares:
            rounding_error *= np.linalg.norm(np.linalg.norm(self.factor.root, axis=0)[order, None] * sensitivity)
        regularization = np.linalg.norm(self.factor.regularization[order, None] * sensitivity)
        return bool(
            regularization < _MAX_PERTURBATION and rounding_error * np.abs(inverse).max(initial=0) < _MAX_PERTURBATION
        )
