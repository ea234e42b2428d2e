"""Evaluation of a graph at many points at once, by rewriting it with a leading sample axis."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qdsl.model import build
from qdsl.model.graph import (
    Apply,
    Join,
    LogDet,
    Lookup,
    MatMul,
    Node,
    Read,
    Reduce,
    Reshape,
    Solve,
    Take,
    sort_topologically,
)


def add_sample_axis(roots: Sequence[Node], sample_count: int) -> list[Node] | None:
    """Return `roots` for variables with a leading axis of `sample_count`, or None if an operation has no such form.

    Constants keep their shapes.
    """
    rewritten: dict[Node, Node] = {}
    for node in sort_topologically(roots):
        new = _rewrite_node(node, [rewritten[child] for child in node.children], sample_count) if node.uses else node
        if new is None:
            return None
        rewritten[node] = new
    return [rewritten[root] for root in roots]


def _rewrite_node(node: Node, arguments: list[Node], count: int) -> Node | None:
    shape, samples = (count, *node.shape), np.arange(count)
    match node:
        case Read():
            return Read(shape, node.span, node.variable)
        case Apply() | Solve() | LogDet():
            rank = max(len(child.shape) for child in node.children)
            return replace(node, shape=shape, arguments=tuple(_pad_axes(part, rank) for part in arguments))
        case Reshape():
            return build.reshape(arguments[0], shape)
        case Take(arguments=(source,)):
            return Take(shape, node.span, (arguments[0],), np.add.outer(source.size * samples, node.index))
        case Join():
            pieces, start = [], 0
            for child, part in zip(node.arguments, arguments, strict=True):
                pieces.append(start + np.add.outer(child.size * samples * bool(child.uses), np.arange(child.size)))
                start += part.size
            return Take(shape, node.span, (Join((start,), node.span, tuple(arguments)),), np.hstack(pieces))
        case Reduce(arguments=(source,)):
            starts = np.append(np.add.outer(source.size * samples, node.starts[:-1]), count * source.size)
            return Reduce(shape, node.span, (arguments[0],), node.reduction, starts)
        case MatMul():
            return build.reshape(_rewrite_matmul(node, *arguments), shape)
        case Lookup(arguments=(source, *_)):
            indices = [_pad_axes(index, len(node.shape)) for index in arguments[1:]]
            sample_index = [build.make_constant(samples.reshape(-1, *[1] * len(node.shape)))] * bool(source.uses)
            return build.lookup(arguments[0], [*sample_index, *indices], node.span)
    return None


def _pad_axes(node: Node, rank: int) -> Node:
    """Insert unit axes after the sample axis of `node`, until `rank` axes follow it. A constant broadcasts as it is."""
    padding = (1,) * (rank + 1 - len(node.shape))
    return build.reshape(node, (*node.shape[:1], *padding, *node.shape[1:])) if node.uses else node


def _rewrite_matmul(node: MatMul, left: Node, right: Node) -> Node:
    first, second = node.arguments
    if not second.uses and len(second.shape) <= 2:
        return build.matmul(build.reshape(left, (left.size // max(first.shape[-1], 1), first.shape[-1])), right)
    if len(first.shape) == 1:
        left = build.reshape(left, (*left.shape[:-1], 1, *first.shape))
    if len(second.shape) == 1:
        right = build.reshape(right, (*right.shape, 1))
    rank = max(len(first.shape), len(second.shape), 2)
    return build.matmul(_pad_axes(left, rank), _pad_axes(right, rank))
