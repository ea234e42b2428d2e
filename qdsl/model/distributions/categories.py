"""The log-probabilities of distributions over categories 0 to K - 1, and the checks of their data."""

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl.errors import ModelError
from qdsl.model import build
from qdsl.model.build import apply, subtract
from qdsl.model.graph import Constant, Node
from qdsl.model.stable_logarithm import build_logarithm


def _get_categories(y: Node, category_count: int) -> Ints:
    if not isinstance(y, Constant):
        raise ModelError("the observed categories must be data, not variables", y.span)
    if (largest := y.value.max(initial=0)) >= category_count:
        raise ModelError(f"the {category_count} categories are numbered from 0, but the data have {largest:g}", y.span)
    return y.value.astype(np.int64)


def _take_last_axis(node: Node, indices: Ints) -> Node:
    """Return `node[..., indices]`, with the leading axes of `node` broadcast against `indices`."""
    starts = np.arange(0, node.size, node.shape[-1]).reshape(node.shape[:-1])
    return build.take(node, starts + indices)


def build_categorical_logpdf(y: Node, p: Node) -> Node:
    """Build log(p[y] / sum(p))."""
    categories = _get_categories(y, p.shape[-1])
    return subtract(build_logarithm(_take_last_axis(p, categories)), build_logarithm(build.reduce_axis("sum", p)))


def build_ordered_logistic_logpdf(y: Node, eta: Node, cuts: Node) -> Node:
    """Build log(F(upper - eta) - F(lower - eta)) for the logistic F and the `cuts` on either side of category `y`.

    The difference is F(upper - eta) * F(eta - lower) * (1 - exp(lower - upper)), which does not cancel in the tails.
    """
    cut_count = cuts.shape[-1]
    categories = _get_categories(y, cut_count + 1)
    has_lower, has_upper = categories > 0, categories < cut_count
    lower = _take_last_axis(cuts, np.maximum(categories - 1, 0))
    upper = _take_last_axis(cuts, np.minimum(categories, cut_count - 1))
    terms = [
        apply("weighted", has_upper * 1.0, apply("log_sigmoid", subtract(upper, eta))),
        apply("weighted", has_lower * 1.0, apply("log_sigmoid", subtract(eta, lower))),
    ]
    if cut_count > 1:
        gaps = subtract(build.rearrange(lambda a: a[..., :-1], cuts), build.rearrange(lambda a: a[..., 1:], cuts))
        log_gaps = apply("log", apply("negate", apply("expm1", gaps)))
        selected = _take_last_axis(log_gaps, np.clip(categories - 1, 0, cut_count - 2))
        terms.append(apply("weighted", (has_lower & has_upper) * 1.0, selected))
        # A category with no observation must not let its cuts cross.
        terms.append(build.reduce_axis("sum", apply("require_nonnegative", apply("negate", gaps))))
    return apply("add", *terms)
