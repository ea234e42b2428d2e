"""The covariance of the estimates: the inverse of the observed information, or s^2 (J'J)^-1 for a sum of squares.

Estimates on a bound are held fixed. Active constraints restrict the information to their tangent space, with the
Hessian of the Lagrangian.
"""

from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Bools, Floats
from qdsl.autodiff import Derivatives, Matrix, to_dense
from qdsl.model.graph import Node
from qdsl.model.program import Program
from qdsl.statistics import pseudo_inverse
from qdsl.statistics.active_constraints import (
    find_active_bounds,
    find_active_constraints,
    find_nonsmooth_margins,
    find_nonzero_columns,
)
from qdsl.statistics.criterion import Criterion
from qdsl.statistics.parameter_count import count_parameters

_MAX_QR_WORK = 2e8  # rows times columns squared
_MIN_RELATIVE_MAGNITUDE = 1e-3  # of an estimate, in units of its scale
_NOISE_SAFETY_FACTOR = 10
_MAX_NOISE_FLOOR = 1e-7


class CovarianceEstimator:
    """Computes errors for residuals of unit variance, with NaN where they are not valid."""

    def __init__(self, program: Program, criterion: Criterion, point: Derivatives, needs_errors: bool) -> None:
        """Find the active constraints at `point`. Second derivatives are computed only if `needs_errors`."""
        self.criterion, self.point = criterion, point
        differentiator = point.differentiator
        self.x = differentiator.flatten(dict(point.evaluator.values))
        self.scale = (
            pseudo_inverse.compute_natural_scale(self._information.diagonal()) if needs_errors else np.ones(len(self.x))
        )
        self.active = find_active_constraints(program, point, self.scale)
        self.normals = point.compute_jacobian(self.active.residuals)

    @cached_property
    def parameter_count(self) -> int | None:
        """The k of AIC and BIC, or None if it is unknown, as under a penalty."""
        if self.criterion.is_penalised:
            return None
        return count_parameters(self.criterion.seeds, self.point, self.active, self.normals, self.scale)

    @cached_property
    def is_on_bound(self) -> Bools:
        step = np.where(find_nonzero_columns(self.normals), 0, -self._gradient * self.scale**2)
        return find_active_bounds(self.point.differentiator, self.x, self.scale, step)

    @cached_property
    def is_constrained(self) -> Bools:
        """A mask of the columns in an active inequality, excluding those on a bound."""
        return find_nonzero_columns(self.normals[~self.active.is_equality]) & ~self.is_on_bound

    @cached_property
    def is_on_domain_boundary(self) -> Bools:
        """A mask of the constrained columns that are in no explicit inequality."""
        return self.is_constrained & ~find_nonzero_columns(
            self.normals[self.active.is_explicit & ~self.active.is_equality]
        )

    @cached_property
    def errors(self) -> Floats:
        errors = np.full(len(self.x), np.nan)
        errors[~self.is_on_bound] = self._covariance_factor.compute_parameter_errors()
        return np.where(self.is_constrained, np.nan, errors)

    @property
    def nullity(self) -> int:
        """The number of directions in which the estimates can move without changing the fit."""
        return self._covariance_factor.null_space.shape[1]

    def with_sandwich(self, score_covariance: Matrix) -> CovarianceEstimator:
        """Return an estimator of H^-1 S H^-1, for the information H and the `score_covariance` S."""
        inverse = self._covariance_factor
        factor = to_dense(inverse.factor)
        scaled = factor * inverse.scale[:, None]
        meat = scaled.T @ (self._drop_bound_columns(self._drop_bound_columns(score_covariance).T) @ scaled)
        if not np.isfinite(meat.sum()):
            raise pseudo_inverse.CovarianceError("the gradient of a row is not finite at the solution")
        eigenvalues, eigenvectors = np.linalg.eigh(meat)
        robust = copy(self)
        vars(robust).pop("errors", None)
        robust._covariance_factor = replace(inverse, factor=factor @ (eigenvectors * np.sqrt(eigenvalues.clip(0))))
        return robust

    def compute_delta_errors(self, node: Node) -> Floats:
        """Compute the standard errors of the elements of `node` by the delta method."""
        jacobian = self.point.compute_jacobian(node)
        errors = self._covariance_factor.propagate_errors(self._drop_bound_columns(jacobian))
        is_invalid = abs(jacobian[:, self.is_on_bound | self.is_constrained]).sum(axis=1) != 0
        return np.where(is_invalid, np.nan, errors).reshape(node.shape)

    def is_near_nonsmooth_point(self, node: Node, radius: float) -> bool:
        """Return True if `node` may be nonsmooth within `radius` standard errors of the estimates."""
        for margin in find_nonsmooth_margins([node]):
            if margin is None:
                return True
            distance = np.abs(self.point.value(margin))
            if (np.isfinite(distance) & ~(distance >= radius * self.compute_delta_errors(margin))).any():
                return True
        return False

    def compute_covariance(self) -> Floats:
        covariance = np.full((len(self.x), len(self.x)), np.nan)
        covariance[np.ix_(~self.is_on_bound, ~self.is_on_bound)] = self._covariance_factor.to_matrix()
        covariance[np.isnan(self.errors), :] = covariance[:, np.isnan(self.errors)] = np.nan
        return covariance

    def _drop_bound_columns(self, matrix: Matrix) -> Matrix:
        return matrix[:, ~self.is_on_bound] if self.is_on_bound.any() else matrix

    @cached_property
    def _gradient(self) -> Floats:
        """The gradient of the function whose Hessian the information matrix equals or approximates."""
        return self.point.compute_gradient(self.criterion.seeds) / (1 if self.criterion.squares is None else 2)

    @cached_property
    def _information(self) -> Matrix:
        squares = self.criterion.squares
        return (
            self.point.compute_hessian(self.criterion.seeds)
            if squares is None
            else self.point.compute_gauss_newton(squares)
        )

    @cached_property
    def _covariance_factor(self) -> pseudo_inverse.CovarianceFactor:
        criterion, point, normals = self.criterion, self.point, self._drop_bound_columns(self.normals)
        if not np.isfinite(normals.sum()):
            raise pseudo_inverse.CovarianceError("an active constraint has no finite derivatives at the solution")
        if criterion.squares is not None and (criterion.observation_count or 0) * len(self.x) ** 2 <= _MAX_QR_WORK:
            rows = [
                (to_dense(point.compute_jacobian(node)) * np.sqrt(weights).reshape(-1, 1))[weights.ravel() > 0]
                for node, weights in criterion.squares
            ]
            return pseudo_inverse.invert_gram_matrix(self._drop_bound_columns(np.concatenate(rows)), normals)
        information, residual = self._information, self._gradient[~self.is_on_bound]
        scale = self.scale[~self.is_on_bound]
        if criterion.squares is None and normals.shape[0] and len(self.x) <= pseudo_inverse.MAX_DENSE_SIZE:
            multipliers = np.linalg.lstsq((to_dense(normals) * scale).T, -residual * scale)[0]
            information = information + point.compute_hessian([(self.active.residuals, multipliers)])
            residual = residual + normals.T @ multipliers
        # If only a product a * b is identified, the residual gradient appears as curvature of this magnitude.
        spurious_curvature = (
            np.abs(residual) * scale**2 / np.maximum(np.abs(self.x[~self.is_on_bound]), _MIN_RELATIVE_MAGNITUDE * scale)
        )
        noise_floor = (
            min(_NOISE_SAFETY_FACTOR * spurious_curvature.max(initial=0), _MAX_NOISE_FLOOR)
            if criterion.squares is None
            else 0
        )
        return pseudo_inverse.invert_information(
            self._drop_bound_columns(self._drop_bound_columns(information).T), normals, noise_floor
        )
