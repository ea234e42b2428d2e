"""Separable models in which each label has its own reals, and an item's cost is its squared distance from them.

Those reals are then weighted means. The points are read off the derivatives, so the spelling of the cost is free.
"""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.autodiff import to_dense
from qdsl.model.variables import Values
from qdsl.nonlinear.mixed_integer.separable import SeparableModel

_MATCH_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class CentroidModel:
    """Item i with label c costs `weights[i] * sum((points[i] - scales * x[columns[c]])^2)`, plus a constant."""

    points: Floats
    weights: Floats
    scales: Floats
    columns: Ints

    def set_centers(self, x: Floats, centers: Floats) -> Floats:
        """Return the reals `x` with those of each label at its row of `centers`."""
        updated = x.copy()
        updated[self.columns] = centers / self.scales
        return updated


def match_centroids(model: SeparableModel, values: Values) -> CentroidModel | None:
    """Fit the form to the gradients of label 0, and return it if it predicts the costs at random points."""
    nlp, rng = model.nlp, np.random.default_rng(0)
    if nlp.constraints.size or nlp.nonsmooth_terms.maxima or model.item_count < model.label_count:
        return None
    if any((weights[items == model.item_count] != 0).any() for _, weights, items in model.terms):
        return None
    first_values, second_values = (model.set_labels(values, label) for label in (0, 1))
    x = rng.uniform(1, 2, nlp.reals.size)
    first_columns, second_columns = (
        np.flatnonzero(nlp.reals.differentiate_at(nlp.reals.unflatten(x, labelled)).compute_gradient(nlp.terms))
        for labelled in (first_values, second_values)
    )
    if len(first_columns) != len(second_columns) or not len(first_columns):
        return None
    columns = first_columns + np.arange(model.label_count)[:, None] * (second_columns - first_columns)
    if columns.min() < 0 or columns.max() >= len(x) or len(np.unique(columns)) < columns.size:
        return None
    gradients = _compute_item_gradients(model, nlp.reals.unflatten(0 * x, first_values), first_columns)
    step = float(np.abs(gradients).max()) or 1.0
    shifted = _compute_item_gradients(model, nlp.reals.unflatten(0 * x + step, first_values), first_columns)
    curvatures = (shifted - gradients) / (2 * step)
    if not (np.isfinite(curvatures) & (curvatures > 0)).all():
        return None
    weights = curvatures.mean(axis=1)
    scales, coordinates = np.sqrt((curvatures / weights[:, None]).mean(axis=0)), -gradients / (2 * curvatures)
    margin = _MATCH_TOLERANCE * np.abs(coordinates).max(axis=0)
    minima, maxima = coordinates.min(axis=0) + margin, coordinates.max(axis=0) - margin
    if (nlp.lower[columns] > minima).any() or (nlp.upper[columns] < maxima).any():
        return None
    centroids = CentroidModel(np.ascontiguousarray(coordinates * scales), weights, scales, columns)
    return centroids if _predicts_costs(centroids, model, values, rng) else None


def _compute_item_gradients(model: SeparableModel, values: Values, columns: Ints) -> Floats:
    """Return the gradient of each item's cost at `values`, with respect to the reals `columns`."""
    from scipy.sparse import csr_array

    point, gradients = model.nlp.reals.differentiate_at(values), np.zeros((model.item_count, len(columns)))
    for node, weights, items in model.terms:
        summation = csr_array((weights, (items, np.arange(node.size))), (model.item_count + 1, node.size))
        gradients += to_dense((summation @ point.compute_jacobian(node))[:-1][:, columns])
    return gradients


def _predicts_costs(centroids: CentroidModel, model: SeparableModel, values: Values, rng: np.random.Generator) -> bool:
    """Return True if each item's cost differs from its prediction by the same constant at two random points."""
    errors, magnitude, points = [], 0.0, centroids.points
    for _ in range(2):
        labels = rng.permutation(model.item_count) % model.label_count
        centers = rng.normal(points.mean(axis=0), points.std(axis=0) + points.std(), centroids.columns.shape)
        x = centroids.set_centers(np.zeros(model.nlp.reals.size), centers)
        costs = model.compute_item_costs(model.nlp.reals.unflatten(x, model.set_labels(values, labels)))
        predicted = centroids.weights * ((points - centers[labels]) ** 2).sum(axis=1)
        errors.append(costs - predicted)
        magnitude += predicted.mean()
    return bool((np.abs(errors[0] - errors[1]) <= _MATCH_TOLERANCE * magnitude).all())
