"""The derivatives at an iterate, and the piecewise quadratic model built from them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Bools, Floats
from qdsl.autodiff import Matrix, compute_row_norms, rescale_matrix, to_dense
from qdsl.nonlinear.program import Iterate, NonlinearProgram
from qdsl.nonlinear.qp import matrices
from qdsl.nonlinear.qp.matrices import norm
from qdsl.nonlinear.qp.piecewise import PiecewiseQuadratic
from qdsl.nonlinear.qp.subproblem import Quadratic

EPSILON = float(np.finfo(float).eps)
_MAX_CONDITION = 1e7  # of J'J; above this, forming it loses digits that a QR factorisation of J keeps
_MAX_DENSE_ENTRIES = 50_000_000


@dataclass(frozen=True, eq=False)
class Multipliers:
    constraints: Floats
    pieces: Floats | None = None


@dataclass(frozen=True, eq=False)
class ScaledModel:
    """The model in `scale * step`, with the excesses of maxima as extra variables. Constraint rows come first."""

    model: PiecewiseQuadratic
    scale: Floats
    row_lengths: Floats


class QuadraticModel:
    """With `is_gauss_newton`, the Hessian of a sum of squares is approximated by J'J."""

    def __init__(
        self, nlp: NonlinearProgram, iterate: Iterate, multipliers: Multipliers, is_gauss_newton: bool
    ) -> None:
        self.nlp, self.iterate, self.multipliers = nlp, iterate, multipliers
        nonsmooth_terms = nlp.nonsmooth_terms
        self._free_mask = (
            1.0 - nlp.is_fixed if not nlp.squares and nlp.is_fixed.any() and nlp.has_singularities else None
        )
        """If set, fixed reals may be at a singularity: derivatives are taken beside it, and theirs are zeroed."""
        values = iterate.values if self._free_mask is None else nlp.offset_fixed_reals(iterate)
        evaluator = iterate.evaluator if self._free_mask is None else None
        self.point = point = nlp.reals.differentiate_at(
            values, nonsmooth_terms.create_evaluator(values) if nonsmooth_terms.maxima else evaluator
        )
        gradient = point.compute_gradient(nlp.smooth_terms)
        if self._free_mask is not None:
            gradient = np.where(nlp.is_fixed, 0, gradient)
        # A root's gradient is infinite at zero. If it holds a real at its bound, any finite outward gradient does too.
        is_held_at_bound = np.where(gradient > 0, iterate.x == nlp.lower, iterate.x == nlp.upper) & np.isinf(gradient)
        self.gradient = np.where(is_held_at_bound, np.sign(gradient) * (1 + iterate.magnitude), gradient)
        self.rows, self.offsets = matrices.zeros(0, len(gradient)), iterate.rows
        self.hinges = None
        if len(iterate.rows):
            self.rows = point.compute_jacobian(nlp.smooth_constraints)
        if nonsmooth_terms.maxima:
            self.hinges = nonsmooth_terms.build_hinge_rows(
                point, nlp.smooth_terms, nlp.smooth_constraints, nlp.equality
            )
            self.rows = matrices.stack_blocks([self.rows, self.hinges.rows])
            self.offsets = np.concatenate([iterate.rows, self.hinges.offsets])
        if self._free_mask is not None:
            self.rows = rescale_matrix(self.rows, None, self._free_mask)
        self.is_gauss_newton = is_gauss_newton and bool(nlp.squares)
        self.is_defined = bool(np.isfinite(self.gradient).all() and np.isfinite(matrices.get_entries(self.rows)).all())

    @cached_property
    def hessian(self) -> Matrix:
        """The Hessian of the Lagrangian. Non-finite entries are set to zero, which the trust region makes safe."""
        nlp = self.nlp
        if self.is_gauss_newton:
            hessian = 2 * self.point.compute_gauss_newton(nlp.smooth_squares)
        else:
            seeds = [*nlp.smooth_terms, (nlp.smooth_constraints, self.multipliers.constraints)]
            if self.multipliers.pieces is not None:
                seeds.append(nlp.nonsmooth_terms.build_curvature_term(self.point, self.multipliers.pieces))
            hessian = self.point.compute_hessian(seeds)
        if not np.isfinite(matrices.get_entries(hessian)).all():
            hessian = hessian.copy()
            np.nan_to_num(matrices.get_entries(hessian), copy=False, posinf=0, neginf=0)
        return hessian if self._free_mask is None else rescale_matrix(hessian, self._free_mask, self._free_mask)

    def find_inactive_reals(self) -> Bools:
        """Mark the reals whose first and second derivatives are all zero."""
        constraint_sensitivity = np.ones(len(self.offsets)) @ abs(self.rows)
        return (self.gradient == 0) & (self.hessian.diagonal() == 0) & (constraint_sensitivity == 0)

    @cached_property
    def residual_jacobian(self) -> Matrix:
        squares = self.nlp.squares
        parts = [rescale_matrix(self.point.compute_jacobian(node), np.sqrt(2 * w).ravel()) for node, w in squares]
        jacobian = matrices.stack_blocks(parts)
        np.nan_to_num(matrices.get_entries(jacobian), copy=False, posinf=0, neginf=0)  # the rows of weight zero
        return jacobian

    @cached_property
    def _needs_qr(self) -> bool:
        size = len(self.gradient)
        if (
            not self.is_gauss_newton
            or self.hinges
            or size * sum(node.size for node, _ in self.nlp.squares) > _MAX_DENSE_ENTRIES
        ):
            return False
        return isinstance(self.hessian, np.ndarray) and not matrices.has_eigenvalues_above(
            self.hessian, 1 / _MAX_CONDITION
        )

    def _compute_qr_factor(self, residuals: Floats) -> Floats:
        size = len(self.gradient)
        root = np.linalg.qr(np.column_stack([to_dense(self.residual_jacobian), residuals]), mode="r")[:size]
        return np.concatenate([root, np.zeros((size - len(root), size + 1))])

    @cached_property
    def _qr_factor(self) -> Floats | None:
        return self._compute_qr_factor(self.nlp.compute_residuals(self.iterate)) if self._needs_qr else None

    def estimate_noise(self, scale: Floats) -> float:
        """Return the rounding error of the cost: of its sum, and of terms computed from `scale * x`."""
        x_norm, magnitude = norm(scale * self.iterate.x), self.iterate.magnitude
        return 4 * EPSILON * (magnitude + np.sqrt(magnitude) * x_norm + EPSILON * x_norm**2)

    def build_scaled_model(self, scale: Floats, lower: Floats, upper: Floats, noise: float) -> ScaledModel:
        """Return the model for steps between `lower` and `upper`, with zero penalty weights on the constraints."""
        constraint_count, hinges, inverse_scale = len(self.iterate.rows), self.hinges, 1 / scale
        gradient, hessian = self.gradient * inverse_scale, rescale_matrix(self.hessian, inverse_scale, inverse_scale)
        rows, lower, upper = rescale_matrix(self.rows, None, inverse_scale), lower * scale, upper * scale
        weights = (
            np.zeros(constraint_count)
            if hinges is None
            else np.concatenate([np.zeros(constraint_count), hinges.weights])
        )
        if hinges is not None and (excess_count := len(hinges.excesses)):
            excess_scales = np.zeros(excess_count)
            np.maximum.at(excess_scales, hinges.owner, compute_row_norms(rows)[np.isinf(weights)])
            excess_scales[excess_scales == 0] = 1
            rows = matrices.stack_blocks([rows, rescale_matrix(hinges.excess_jacobian, None, excess_scales)], 1)
            # An excess with zero cost would not be tight at its largest piece.
            gradient = np.concatenate(
                [gradient, np.maximum(hinges.excess_gradient[hinges.excesses] * excess_scales, 1e-7 * norm(gradient))]
            )
            hessian = matrices.pad_square(hessian, excess_count)
            lower, upper = (
                np.pad(lower, (0, excess_count), constant_values=-np.inf),
                np.pad(upper, (0, excess_count), constant_values=np.inf),
            )
        lengths = compute_row_norms(rows)
        lengths[lengths == 0] = 1
        x_norm, weights = norm(scale * self.iterate.x), weights * lengths
        gradient_scale = norm(gradient) + weights[np.isfinite(weights)].max(initial=0)
        gradient_noise = 1e-13 * (
            gradient_scale + np.sqrt(np.abs(hessian.diagonal()).max()) * (x_norm + np.sqrt(self.iterate.magnitude))
        )
        root = None if self._qr_factor is None else self._qr_factor * np.append(inverse_scale, 1)
        model = PiecewiseQuadratic(
            Quadratic(gradient, hessian, root, noise, gradient_noise),
            rescale_matrix(rows, 1 / lengths),
            self.offsets / lengths,
            np.zeros(len(lengths)),
            weights,
            lower,
            upper,
            16 * EPSILON * x_norm,
        )
        return ScaledModel(model, scale, lengths)

    def correct_model(self, scaled: ScaledModel, step: Floats, trial: Iterate) -> PiecewiseQuadratic | None:
        """Return the model shifted by the error of its rows or residuals at `trial`; None if there is none."""
        model, displacement = scaled.model, trial.x - self.iterate.x
        if self.is_gauss_newton and not self.hinges:
            residuals = self.nlp.compute_residuals(trial) - self.residual_jacobian @ displacement
            root = self._compute_qr_factor(residuals) / np.append(scaled.scale, 1) if self._needs_qr else None
            gradient = residuals @ self.residual_jacobian / scaled.scale
            return replace(model, quadratic=replace(model.quadratic, gradient=gradient, root=root))
        if not len(self.offsets):
            return None
        actual = trial.rows
        if self.hinges is not None:
            nonsmooth_terms = self.nlp.nonsmooth_terms
            actual = np.concatenate(
                [
                    actual,
                    nonsmooth_terms.compute_offsets(
                        self.hinges, self.point, nonsmooth_terms.create_evaluator(trial.values)
                    ),
                ]
            )
        expected = model.rows @ step + model.offsets
        if self.hinges is not None:  # the rows of a maximum are measured without its excess
            hard_rows = len(trial.rows) + np.flatnonzero(np.isinf(self.hinges.weights))
            expected[hard_rows] = (self.offsets + self.rows @ displacement)[hard_rows] / scaled.row_lengths[hard_rows]
        error = actual / scaled.row_lengths - expected
        if not np.abs(error).max() > model.get_tolerance(step) or not np.isfinite(error).all():
            return None
        return replace(model, offsets=model.offsets + error)

    def unscale_multipliers(self, scaled: ScaledModel, multipliers: Floats) -> Multipliers:
        constraint_count, multipliers = len(self.iterate.rows), multipliers / scaled.row_lengths
        if self.hinges is None:
            return Multipliers(multipliers)
        return Multipliers(
            multipliers[:constraint_count],
            self.nlp.nonsmooth_terms.compute_piece_weights(self.hinges, self.point, multipliers[constraint_count:]),
        )
