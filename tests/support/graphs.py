"""Hand-built expression graphs, and finite-difference derivatives."""

import numpy as np

from qdsl.errors import Source, Span
from qdsl.model.graph import Read
from qdsl.model.variables import Variable

SPAN = Span(Source("test.qst", "test"), 0, 4)


def make_free_real(name, *shape):
    bounds = np.full(shape, np.inf)
    return Read(shape, SPAN, Variable(name, "real", shape, SPAN, -bounds, bounds))


def compute_finite_differences(function, x, step=1e-3):
    """Differentiate `function` in each entry of `x`, along a new last axis, with an error of order `step`^4."""

    def compute_central_difference(displacement):
        return np.asarray(function(x + displacement)) - np.asarray(function(x - displacement))

    return np.stack(
        [
            (8 * compute_central_difference(displacement) - compute_central_difference(2 * displacement)) / (12 * step)
            for displacement in step * np.eye(len(x))
        ],
        -1,
    )
