"""The number of observations in a log-likelihood, independent of how its sum is written."""

import math
from collections.abc import Iterator

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.autodiff import Terms, expand_additive_terms, split_squares
from qdsl.model import build
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import DISCRETE, Apply, Constant, Join, MatMul, Node, Read, Reduce, sort_topologically
from qdsl.model.log_terms import ConstantLogProbability, LogProbability, LogTerm

_INTEGER_TOLERANCE = 1e-9


def is_log_probability(node: Node) -> bool:
    return isinstance(node, LogProbability)


def find_outer_factor(terms: Terms) -> tuple[float, int]:
    """Return the positive constant that multiplies every `sum` in `terms`, and the number of their summands.

    The factor is 1 / n for a `mean` of n elements, and 1 if the sums have no common factor.
    """
    factor, summand_count = 1.0, 0
    while sums := [term for term in expand_additive_terms(terms, _is_sum_or_density) if _is_sum(term[0])]:
        weights = np.concatenate([weights.ravel() for _, weights in sums])
        if weights.min() <= 0 or weights.min() != weights.max():
            break
        terms = [(node.children[0], np.ones(())) for node, _ in sums]
        factor, summand_count = factor * float(weights[0]), sum(node.size for node, _ in terms)
    return factor, summand_count


def _is_sum(node: Node) -> bool:
    if isinstance(node, MatMul):
        return node.arguments[0] is node.arguments[1]
    return isinstance(node, Reduce) and node.reduction == "sum"


def _is_sum_or_density(node: Node) -> bool:
    return _is_sum(node) or is_log_probability(node)


def count_observations(likelihood: Terms, penalty_nodes: set[Node], evaluator: Evaluator) -> int | None:
    """Count the data values in the sum `likelihood`; return None if its form does not determine the count.

    A log-probability with an integer weight counts that many times. With a negative weight it is a normalising
    constant, as under truncation, and does not count. A formula without distributions counts once per array element.
    Terms that consist of `penalty_nodes` are excluded.
    """
    count = float(
        sum(node.size * node.event_size for node, _ in likelihood if isinstance(node, ConstantLogProbability))
    )
    densities: Terms = []
    formulas: Terms = []
    for block, weights in expand_row_blocks(likelihood, evaluator):
        terms = expand_additive_terms([(block, weights)], lambda node: isinstance(node, LogTerm))
        if all(is_log_probability(node) for node, _ in terms):
            densities += terms
        elif _contains_distribution(block):
            count += _count_compound_block(block, weights, terms, evaluator)
        elif not all(penalty_nodes.intersection(sort_topologically([node])) for node, _ in terms):
            summands = [term for term in terms if term[0].size > block.size and not isinstance(term[0], Read)]
            formulas += summands or [(block, weights)]  # a block of per-group sums has the rows of its summands
    count += _count_densities(densities, evaluator)
    count += _count_formula_blocks(formulas, has_distributions=count != 0)
    return round(count) if math.isfinite(count) and count > 0 else None


def _is_block(node: Node) -> bool:
    """Return True if each element of `node` is the contribution of one row of data."""
    if isinstance(node, Join):  # the branches of a conditional on data
        return _contains_distribution(node)
    return isinstance(node, LogTerm) or (isinstance(node, Apply) and node.primitive == "add" and node.size > 1)


def expand_row_blocks(terms: Terms, evaluator: Evaluator) -> Iterator[tuple[Node, Floats]]:
    """Yield the blocks of `terms`. A discrete factor of a distribution, such as a cluster indicator, is a weight."""
    for node, weights in expand_additive_terms(terms, _is_block):
        if isinstance(node, Apply) and node.primitive == "multiply" and not isinstance(node, LogTerm):
            indicator, term = sorted(node.arguments, key=lambda argument: argument.uses)
            if indicator.uses == DISCRETE and _contains_distribution(term):
                selected = (build.broadcast(term, node.shape), weights * evaluator.evaluate_node(indicator))
                yield from expand_row_blocks([selected], evaluator)
                continue
        yield node, weights


def _contains_distribution(node: Node) -> bool:
    return any(map(is_log_probability, sort_topologically([node])))


def _sum_frequencies(weights: Floats) -> float:
    """Sum the positive `weights`; return NaN if they are not integers."""
    positive = weights[weights > 0]
    return float(positive.sum()) if (np.abs(positive - np.rint(positive)) <= _INTEGER_TOLERANCE).all() else math.nan


def _count_densities(terms: Terms, evaluator: Evaluator) -> float:
    """Count the observations in those of `terms` that are log-probabilities."""
    merged = _merge_equal_terms([term for term in terms if is_log_probability(term[0])], evaluator)
    return sum(
        node.event_size * _sum_frequencies(weights) for node, weights in merged if isinstance(node, LogProbability)
    )


def _count_compound_block(block: Node, weights: Floats, terms: Terms, evaluator: Evaluator) -> float:
    """Count the observations in `weights * block`, which expands to `terms`; return NaN if unknown.

    The block is a mixture, an interval probability, or a distribution beside other terms.
    """
    terms = [term for term in terms if _contains_distribution(term[0])]
    if not any((term_weights > 0).any() for _, term_weights in terms):
        return 0
    components = [node for node in sort_topologically([block]) if isinstance(node, LogProbability)]
    if block.size == 1 and any(node.size > 1 and node.complement is None for node in components):
        return math.nan  # a recursion over the data, such as the forward algorithm
    event_size = max(node.event_size for node in components)
    logarithms = [term for term in terms if _is_logarithm(term[0]) and not is_log_probability(term[0])]
    count = _count_densities(terms, evaluator) + event_size * sum(_sum_frequencies(w) for _, w in logarithms)
    return float(np.maximum(count, event_size * _sum_frequencies(weights)))


def _merge_equal_terms(terms: Terms, evaluator: Evaluator) -> Terms:
    """Cancel the negative weights of `terms` against equal terms, as in `event * (logpdf - logsf) + logsf`."""
    if all((weights >= 0).all() for _, weights in terms):
        return terms
    merged: dict[object, tuple[Node, Floats]] = {}
    for node, weights in terms:
        key = (node.shape, evaluator.evaluate_node(node).tobytes())
        merged[key] = (node, weights + merged[key][1] if key in merged else weights)
    return list(merged.values())


def _count_formula_blocks(blocks: Terms, has_distributions: bool) -> float:
    """Count the observations in `blocks`, which contain no distribution; return NaN if unknown.

    Scalar and linear terms say nothing about the rows. Several arrays must range over the same rows.
    """
    if has_distributions:  # a negated logarithm normalises a distribution; another term may or may not be data
        return 0 if all(_is_normaliser(node, weights) for node, weights in blocks) else math.nan
    arrays = [(node, weights) for node, weights in blocks if node.size > 1 and not isinstance(node, Read)]
    for node in sort_topologically(block for block, _ in blocks if block.size == 1):  # as in `sum(r^2) / s^2`
        if _is_sum(node):
            arrays += split_squares([(node, 1.0)])[0]
    if not arrays or len({node.size for node, _ in arrays}) > 1:
        return math.nan
    if len(arrays) > 1 and not set.intersection(*(_collect_row_keys(*array) for array in arrays)):
        return math.nan
    node, weights = arrays[0]
    if len(blocks) == 1 and weights.min() >= 0 and (_is_logarithm(node) or weights.min() < weights.max()):
        return _sum_frequencies(weights)  # as in `counts * log(p)`
    return int(np.count_nonzero(sum(np.abs(weights).ravel() for _, weights in arrays)))


def _is_logarithm(node: Node) -> bool:
    return isinstance(node, LogTerm) or (isinstance(node, Apply) and node.primitive.startswith("log"))


def _is_normaliser(node: Node, weights: Floats) -> bool:
    return _is_logarithm(node) and bool((weights <= 0).all())


def _collect_row_keys(block: Node, weights: Floats) -> set[bytes]:
    """Return the contents of the non-uniform data arrays in `weights * block` that have an entry for each row."""
    arrays = [weights, *(node.value for node in sort_topologically([block]) if isinstance(node, Constant))]
    return {
        np.abs(array, dtype=float).tobytes()
        for array in arrays
        if array.size >= block.size and array.min() != array.max()
    }
