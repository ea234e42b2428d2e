"""A fit's criterion as a sum over independent rows, which robust errors and the bootstrap both need."""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.autodiff import Derivatives, Matrix, Terms, to_dense
from qdsl.model import build
from qdsl.model.graph import Node, sort_topologically
from qdsl.model.log_terms import LogProbability
from qdsl.model.program import Clusters, Program
from qdsl.statistics.criterion import Criterion
from qdsl.statistics.observations import expand_row_blocks
from qdsl.statistics.pseudo_inverse import CovarianceError


@dataclass(frozen=True, eq=False)
class RowBlock:
    """Element i of `loss` is the contribution of one row to the criterion, and occurs `frequencies[i]` times."""

    loss: Node
    frequencies: Floats
    clusters: Ints | None = None


def find_rows(program: Program, criterion: Criterion, point: Derivatives) -> list[RowBlock]:
    """Return the rows of `criterion`, with the clusters of `program`. Raise `CovarianceError` if they are unknown.

    The losses add up to the negative log-likelihood, or to half the sum of squares, less a constant.
    """
    if criterion.squares is not None:
        terms = [
            (build.apply("weighted", weights / 2, build.apply("power", node, 2)), (weights > 0).astype(float))
            for node, weights in criterion.squares
        ]
    else:
        terms = _find_likelihood_rows(criterion, point)
    clusters = program.options.clusters
    return [
        RowBlock(loss, frequencies, _match_clusters(clusters, loss, program) if clusters else None)
        for loss, frequencies in terms
    ]


def _find_likelihood_rows(criterion: Criterion, point: Derivatives) -> Terms:
    row_count = criterion.observation_count
    blocks = list(expand_row_blocks([(node, -weights) for node, weights in criterion.seeds], point.evaluator))
    if all((weights >= 0).all() for _, weights in blocks):
        counted = sum(weights.sum() * _get_event_size(node) for node, weights in blocks)
        if row_count and abs(counted - row_count) < 0.5:
            return [(build.apply("negate", node), weights) for node, weights in blocks]
    # The terms of one row are in several arrays, as with a truncation term; a scalar is shared by all the rows.
    if row_count and blocks and all(node.size in (1, row_count) for node, _ in blocks):
        shape = max((node.shape for node, _ in blocks), key=np.prod)
        if np.prod(shape) == row_count and all(node.size == 1 or node.shape == shape for node, _ in blocks):
            parts = [build.apply("weighted", -weights * node.size / row_count, node) for node, weights in blocks]
            if all(node.size > 1 or not _contains_data(node) for node, _ in blocks):
                return [(build.apply("add", *parts, 0.0), np.ones(shape))]
    raise CovarianceError("the terms of `loglik` do not separate into rows; write one element for each observation")


def _get_event_size(block: Node) -> int:
    return max((node.event_size for node in sort_topologically([block]) if isinstance(node, LogProbability)), default=1)


def _contains_data(scalar: Node) -> bool:
    return any(node.size > 1 and node.uses and node.children for node in sort_topologically([scalar]))


def _match_clusters(clusters: Clusters, loss: Node, program: Program) -> Ints:
    """Return the cluster of each element of `loss`. Its first axis has the rows, matched by label if both have any."""
    codes = clusters.codes
    if loss.shape[:1] != codes.shape:
        raise CovarianceError(f"`clusters` has {len(codes):,} values, but a term of the fit has shape {loss.shape}")
    for block in (block for statement in program.statements if statement.sign for block in statement.blocks):
        axis = (
            block.axes[0] if block.axes and block.node.shape[:1] == codes.shape and not block.get_loop_values else None
        )
        if axis and clusters.axis and not axis.has_same_order(clusters.axis):
            order, counts = clusters.axis.find_labels(axis.texts)
            if (counts != 1).any():
                raise CovarianceError("`clusters` and the data have different row labels")
            codes = codes[order]
            break
    return np.broadcast_to(codes.reshape(-1, *[1] * (len(loss.shape) - 1)), loss.shape)


def count_clusters(rows: list[RowBlock]) -> int:
    """Count the clusters that have a row of positive frequency."""
    return len(np.unique(np.concatenate([b.clusters[b.frequencies > 0] for b in rows if b.clusters is not None])))


def compute_score_covariance(rows: list[RowBlock], point: Derivatives, parameter_count: int) -> Matrix:
    """Return the sum of the outer products of the rows' gradients, or of their sums within clusters.

    Clusters get the usual small-sample factor G / (G - 1) * (n - 1) / (n - k).
    """
    if rows[0].clusters is None:
        return point.compute_gauss_newton([(block.loss, block.frequencies) for block in rows])
    from scipy import sparse

    cluster_count, row_count = count_clusters(rows), sum(block.frequencies.sum() for block in rows)
    if cluster_count < 2 or row_count <= parameter_count:
        raise CovarianceError("clustered errors need at least 2 clusters and more rows than parameters")
    scores: Floats | float = 0.0
    for block in rows:
        assert block.clusters is not None
        used = np.flatnonzero(block.frequencies)
        entries = (block.frequencies.ravel()[used], (block.clusters.ravel()[used], used))
        membership = sparse.csr_array(entries, shape=(block.clusters.max() + 1, block.loss.size))
        scores = scores + to_dense(membership @ point.compute_jacobian(block.loss))
    factor = cluster_count / (cluster_count - 1) * (row_count - 1) / (row_count - parameter_count)
    return factor * (np.transpose(scores) @ scores)
