"""Neighbourhoods for exact subproblems. Each ranks the decision columns, and the first few of them are freed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Floats, group_equal_rows
from qdsl.solvers.linear.linear_form import AUXILIARY, LinearForm
from qdsl.solvers.linear.milp import Relaxation

_COST_NOISE = 0.5
"""The standard deviation of the logarithm of the factor on each reduced cost."""
_DIFFERENCE_TOLERANCE = 0.02
_PATH_LENGTH = 3


@dataclass(frozen=True, eq=False)
class Center:
    """The `solution` that a neighbourhood surrounds."""

    form: LinearForm
    solution: Floats
    relaxation: Relaxation
    rng: np.random.Generator


type Neighborhood = Callable[[Center], Floats]
"""Returns a score for each column, lowest first. `score_by_reduced_cost` breaks ties."""


def score_by_reduced_cost(center: Center) -> Floats:
    """Score first the columns in which the relaxation differs, as RINS does, then those of low reduced cost."""
    relaxation = center.relaxation
    noise = np.exp(_COST_NOISE * center.rng.standard_normal(len(center.solution)))
    differences = np.abs(relaxation.solution - center.solution)
    return np.where(differences > _DIFFERENCE_TOLERANCE, -differences, np.abs(relaxation.reduced_costs)) * noise


def score_by_rows(center: Center) -> Floats:
    """Score by a random order of the constraints: for a few bins, their items and the moves among them."""
    row_scores = center.rng.random(center.form.milp.row_count)
    row_scores[center.form.is_one_hot_row] = np.inf
    scores, owners = _spread_to_columns(center.form, row_scores), center.form.owners
    is_current = center.form.is_indicator & (center.solution > 0)
    owner_scores = np.full(len(owners) + 1, -np.inf)
    owner_scores[owners[is_current]] = scores[is_current]
    return np.maximum(scores, owner_scores[owners])


def score_by_distance(center: Center) -> Floats:
    """Score by the distance from a random non-zero column, along constraints of random lengths."""
    milp = center.form.milp
    lengths, scores = center.rng.random(milp.row_count), np.full(milp.column_count, np.inf)
    scores[np.argmax(center.rng.random(len(scores)) + (center.solution != 0) * (center.form.owners != AUXILIARY))] = 0
    for _ in range(_PATH_LENGTH):
        row_scores = np.full(milp.row_count, np.inf)
        np.minimum.at(row_scores, milp.rows, scores[milp.columns])
        scores = np.minimum(scores, _spread_to_columns(center.form, row_scores + lengths))
    return scores


def score_by_axis(center: Center) -> Floats:
    """Score by slices of the declared arrays, random or consecutive: some nurses, or a window of days."""
    names, rng = center.form.problem.names, center.rng
    scores = rng.random(len(names.ids) + 1)
    shape = names.blocks[rng.choice(names.block_indices)].shape
    if shape:
        axis = int(rng.integers(len(shape)))
        length = shape[axis]
        ranks = rng.permutation(length) if rng.random() < 0.5 else np.roll(np.arange(length), rng.integers(length))
        starts = np.cumsum([0, *(np.prod(block.shape, dtype=int) for block in names.blocks)])
        for decisions in group_equal_rows(names.block_indices):
            index = names.block_indices[decisions[0]]
            if length in (other := names.blocks[index].shape):
                coordinates = np.unravel_index(names.ids[decisions] - starts[index], other)
                scores[decisions] = ranks[coordinates[axis if other == shape else other.index(length)]] / length
    return scores[center.form.owners]


def _spread_to_columns(form: LinearForm, row_scores: Floats) -> Floats:
    scores = np.full(form.milp.column_count, np.inf)
    np.minimum.at(scores, form.milp.columns, row_scores[form.milp.rows])
    return scores


def list_neighborhoods(form: LinearForm) -> list[Neighborhood]:
    neighborhoods: list[Neighborhood] = [score_by_reduced_cost, score_by_distance]
    neighborhoods += [score_by_rows] * bool(form.is_indicator.any())
    return neighborhoods + [score_by_axis] * any(len(block.shape) > 1 for block in form.problem.names.blocks)
