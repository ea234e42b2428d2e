"""The trust-region subproblem in the eigenvector basis (Moré and Sorensen).

With H = E diag(L) E' and c = E'g, the step is -c / (L + damping), for the least damping that keeps it within the
radius.
"""

from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.autodiff import Matrix, to_dense
from qdsl.nonlinear.qp import matrices
from qdsl.nonlinear.qp.matrices import MAX_DENSE_COLUMNS, norm

_ZERO_CURVATURE = 1e-13
"""An eigenvalue or singular value below this fraction of the largest is rounding error."""
_NEGATIVE_CURVATURE = 1e-10
"""An eigenvalue is negative from this fraction of the largest."""
_SMALL_CURVATURE = 1e-6
_MAX_ITERATIONS = 50


@dataclass(frozen=True, eq=False)
class Quadratic:
    """`g'w + w'Hw / 2`. With a `root` [R r], H = R'R and g = R'r, and R has twice the digits of H."""

    gradient: Floats
    hessian: Matrix
    root: Floats | None = None
    noise: float = 0.0
    """The rounding error of a value."""
    gradient_noise: float = 0.0

    def evaluate(self, step: Floats) -> float:
        if self.root is None:
            return float(step @ (self.gradient + self.hessian @ step / 2))
        transformed_step = self.root[:, :-1] @ step
        return float(transformed_step @ (self.root[:, -1] + transformed_step / 2))

    def restrict_to_subspace(
        self, origin: Floats, free: Array, basis: Matrix | None, linear_term: Floats | None
    ) -> Quadratic:
        """Add `linear_term'w`, and restrict to `origin` plus combinations of `basis` in the `free` entries."""
        gradient = self.gradient + self.hessian @ origin + (0 if linear_term is None else linear_term)
        gradient, hessian, root = gradient[free], self.hessian[free][:, free], None
        if basis is not None:
            gradient, hessian = gradient @ basis, basis.T @ (hessian @ basis)
        if self.root is not None and linear_term is None:
            columns = self.root[:, :-1][:, free]
            residual = self.root[:, -1] + self.root[:, :-1] @ origin
            root = np.column_stack([columns if basis is None else columns @ basis, residual])
        return Quadratic(gradient, hessian, root, self.noise, self.gradient_noise)


@dataclass(frozen=True, eq=False)
class EigenStep:
    """A step of t times column i changes the quadratic by `linear_coefficients[i] t + curvatures[i] t^2 / 2`."""

    columns: Floats
    linear_coefficients: Floats
    curvatures: Floats
    null_directions: Floats
    """Unit columns along which the quadratic is constant."""
    is_on_boundary: bool
    """The trust-region constraint is active."""
    is_nearly_singular: bool = False
    """Some eigenvalue is so small that it may vanish at the exact stationary point."""


def solve_trust_region(quadratic: Quadratic, radius: float, curvature_scale: float) -> EigenStep:
    """Minimise `quadratic` within `radius`. Its eigenvalues' rounding error is relative to `curvature_scale`."""
    size = len(quadratic.gradient)
    if size > MAX_DENSE_COLUMNS and quadratic.root is None:
        curvature_scale = max(np.abs(quadratic.hessian.diagonal()).max(), curvature_scale)
        basis = _build_subspace(quadratic, radius, curvature_scale or 1.0)
        axes = solve_trust_region(
            quadratic.restrict_to_subspace(np.zeros(size), np.arange(size), basis, None), radius, curvature_scale
        )
        return replace(axes, columns=basis @ axes.columns, null_directions=basis @ axes.null_directions)
    if quadratic.root is not None and size:
        left, singular, right = np.linalg.svd(quadratic.root[:, :-1], full_matrices=False)
        vectors, curvatures, linear_coefficients = right.T, singular**2, singular * (quadratic.root[:, -1] @ left)
        is_null = singular <= _ZERO_CURVATURE * singular[0]
        is_nearly_singular = False
    else:
        curvatures, vectors = np.linalg.eigh(to_dense(quadratic.hessian))
        linear_coefficients = quadratic.gradient @ vectors
        largest = max(np.abs(curvatures).max(initial=0), curvature_scale)
        curvature_noise = max(_NEGATIVE_CURVATURE * largest, 2 * quadratic.noise / radius**2)
        is_zero_curvature = (curvatures <= _ZERO_CURVATURE * largest) & (curvatures >= -curvature_noise)
        is_null = is_zero_curvature & (np.abs(linear_coefficients) <= quadratic.gradient_noise)
        curvatures = np.where(is_zero_curvature & (is_null | (curvatures < 0)), 0.0, curvatures)
        is_nearly_singular = bool((curvatures < _SMALL_CURVATURE * largest).any())
    vectors, linear_coefficients, curvatures, null_directions = (
        vectors[:, ~is_null],
        linear_coefficients[~is_null],
        curvatures[~is_null],
        vectors[:, is_null],
    )
    lengths, is_on_boundary = _solve_secular_equation(linear_coefficients, curvatures, radius)
    return EigenStep(
        vectors * lengths,
        linear_coefficients * lengths,
        curvatures * lengths**2,
        null_directions,
        is_on_boundary,
        is_nearly_singular,
    )


def _solve_secular_equation(linear_coefficients: Floats, curvatures: Floats, radius: float) -> tuple[Floats, bool]:
    """Return the step lengths by Newton's method on the damping, from below, and whether it is active."""
    lowest = curvatures.min(initial=np.inf)
    if lowest > 0 and norm(lengths := -linear_coefficients / curvatures) <= radius:
        return lengths, False
    shifted_curvatures = curvatures - min(lowest, 0)
    damping = max((np.abs(linear_coefficients) / radius - shifted_curvatures).max(), 1e-300)
    for _ in range(_MAX_ITERATIONS):
        lengths = -linear_coefficients / (shifted_curvatures + damping)
        length = norm(lengths)
        if length <= 1.01 * radius:
            break
        damping += (length / radius - 1) / ((lengths / length) ** 2 / (shifted_curvatures + damping)).sum()
    if lowest < 0 and length < 0.9 * radius:  # the hard case: no gradient along the direction of negative curvature
        axis = curvatures.argmin()
        lengths[axis] += np.copysign(np.sqrt(radius**2 - length**2), lengths[axis] or 1.0)
    return lengths, True


def _build_subspace(quadratic: Quadratic, radius: float, curvature_scale: float) -> Floats:
    """Return a few orthonormal columns that span the step of a large `quadratic`, by factorising H, which may be
    sparse.

    They span the gradient, the undamped and damped Newton steps and, if H is not definite, its lowest eigenvectors.
    """
    gradient, hessian, identity = quadratic.gradient, quadratic.hessian, matrices.identity(len(quadratic.gradient))
    damping, solve, lowest = 0.0, matrices.factorize_definite(hessian, _NEGATIVE_CURVATURE * curvature_scale / 10), []
    if solve is None:
        damping, solve = matrices.find_definite_shift(
            hessian + _NEGATIVE_CURVATURE * curvature_scale * identity, 1e-4 * curvature_scale
        )
        vectors = np.random.default_rng(0).normal(size=(len(gradient), 3))
        for _ in range(20 if damping else 3):
            vectors = np.linalg.qr(solve(vectors))[0]
        lowest = [vectors]
    step = solve(gradient)
    columns = [step, solve(step), gradient, *lowest]
    for _ in range(3):
        if (length := norm(step)) > 1.5 * radius:
            damping += (length / radius - 1) * length**2 / float(step @ solve(step))
            solve = matrices.find_definite_shift(
                hessian + (damping + _NEGATIVE_CURVATURE * curvature_scale) * identity, 1e-4 * curvature_scale
            )[1]
            columns.append(step := solve(gradient))
    return np.linalg.qr(np.column_stack(columns))[0]
