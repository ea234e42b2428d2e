"""Constructors of graph nodes, with constant folding."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Array, Ints, Shape
from qdsl.errors import Span
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import (
    DISCRETE,
    FREE,
    Apply,
    Constant,
    Cumulative,
    Join,
    LogDet,
    Lookup,
    MatMul,
    Node,
    Operation,
    Reduce,
    Reshape,
    Solve,
    Take,
    sort_topologically,
)
from qdsl.model.rationals import to_floats


def make_constant(value: Array | float, span: Span | None = None) -> Constant:
    """Wrap `value`. Python integers beyond int64 are stored both rounded and exactly."""
    array = np.asarray(value)
    if array.dtype == object or array.dtype == np.uint64:
        return Constant(array.shape, span, to_floats(array), array.astype(object))
    return Constant(array.shape, span, array)


def get_constant_value(node: Node) -> Array:
    """Return the value of a constant `node`."""
    assert isinstance(node, Constant)
    return node.value


def fold_constant(node: Node) -> Node:
    if node.uses:
        return node
    evaluator = Evaluator({})
    value = evaluator.evaluate_node(node)
    return Constant(value.shape, node.span, value, evaluator.big_integers.get(node))


def apply(primitive: str, *arguments: Node | Array | float, span: Span | None = None) -> Node:
    nodes = tuple(argument if isinstance(argument, Node) else make_constant(argument) for argument in arguments)
    shapes = {node.shape for node in nodes}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    return fold_constant(Apply(shape, span or next((node.span for node in nodes if node.span), None), nodes, primitive))


def subtract(left: Node | Array | float, right: Node | Array | float, span: Span | None = None) -> Node:
    return apply("add", left, apply("negate", right, span=span), span=span)


def take(node: Node, index: Ints, span: Span | None = None) -> Node:
    """Build `node.ravel()[index]`."""
    index = np.asarray(index)
    if isinstance(node, Reshape):
        return take(node.arguments[0], index, span or node.span)
    if isinstance(node, Take):
        return take(node.arguments[0], node.index.ravel()[index], span or node.span)
    return fold_constant(Take(index.shape, span or node.span, (node,), index))


def reshape(node: Node, shape: Shape) -> Node:
    if node.shape == shape:
        return node
    if isinstance(node, Take):
        return take(node.arguments[0], node.index.reshape(shape), node.span)
    if isinstance(node, Reshape):
        return reshape(node.arguments[0], shape)
    return fold_constant(Reshape(shape, node.span, (node,)))


def broadcast(node: Node, shape: Shape) -> Node:
    if node.size == math.prod(shape):
        return reshape(node, shape)
    return rearrange(lambda array: np.broadcast_to(array, shape), node)


def join(nodes: Sequence[Node], span: Span | None = None) -> Node:
    """Concatenate the flattened `nodes`."""
    if len(nodes) == 1:
        return reshape(nodes[0], (nodes[0].size,))
    sources = {node.arguments[0] if isinstance(node, Take) else None for node in nodes}
    if len(sources) == 1 and (source := sources.pop()):
        return take(source, np.concatenate([node.index.ravel() for node in nodes if isinstance(node, Take)]), span)
    return fold_constant(Join((sum(node.size for node in nodes),), span or nodes[0].span, tuple(nodes)))


def rearrange(function: Callable[..., Array], *nodes: Node) -> Node:
    """Apply to `nodes` a NumPy `function` that only moves elements, such as a transpose or a stack."""
    if all(isinstance(node, Constant) and node.exact is None for node in nodes):
        return make_constant(function(*map(get_constant_value, nodes)), nodes[0].span)
    indices, start = [], 0
    for node in nodes:
        indices.append(np.arange(start, start + node.size).reshape(node.shape))
        start += node.size
    return take(join(nodes), function(*indices))


def reduce(reduction: str, node: Node, starts: Ints, shape: Shape, span: Span | None = None) -> Node:
    return fold_constant(Reduce(shape, span or node.span, (node,), reduction, starts))


def reduce_axis(reduction: str, node: Node, axis: int = -1, span: Span | None = None) -> Node:
    axis %= len(node.shape)
    shape = node.shape[:axis] + node.shape[axis + 1 :]
    starts = np.arange(math.prod(shape) + 1) * node.shape[axis]
    if axis < len(shape):
        node = rearrange(lambda array: np.moveaxis(array, axis, -1), node)
    return reduce(reduction, node, starts, shape, span)


def _match_diagonal(node: Node) -> Ints | None:
    """Return the indices of the diagonal of `node` in its source, if all its other entries are the constant 0."""
    match node:
        case Take(arguments=(Join(arguments=(*_, Constant(value=zero))) as source,)) if (
            zero.size == 1 and zero == 0 and node.shape[-1] == node.shape[-2]
        ):
            index = np.diagonal(node.index, 0, -2, -1)
            if np.count_nonzero(node.index != source.size - 1) == np.count_nonzero(index != source.size - 1):
                return index
    return None


def matmul(left: Node, right: Node, span: Span | None = None) -> Node:
    """Build `left @ right`. A product of a matrix and a discrete `diag(w)` becomes a scaling, which is far smaller."""
    for side, other, axis in ((left, right, -1), (right, left, -2)) * (min(len(left.shape), len(right.shape)) >= 2):
        if side.uses == DISCRETE and (index := _match_diagonal(side)) is not None:
            scale = take(side.children[0], np.expand_dims(index, axis))
            return apply("multiply", other, scale, span=span or left.span)
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = stack + left.shape[-2:-1] + (right.shape[-1:] if len(right.shape) > 1 else ())
    return fold_constant(MatMul(shape, span or left.span, (left, right)))


def lookup(source: Node, indices: Sequence[Node], span: Span | None = None) -> Node:
    shape = np.broadcast_shapes(*(index.shape for index in indices))
    return fold_constant(Lookup(shape, span or source.span, (source, *indices)))


def solve(matrix: Node, sides: Node, span: Span | None = None) -> Node:
    """Build `numpy.linalg.solve`. With a constant `matrix` it is linear, so discrete `sides` get its inverse."""
    if not matrix.uses and sides.uses and not sides.uses & FREE:
        return matmul(solve(matrix, make_constant(np.eye(matrix.shape[-1]))), sides, span)
    shape = np.broadcast_shapes(matrix.shape[:-2], sides.shape[:-2]) + sides.shape[-2:]
    return fold_constant(Solve(shape, span or matrix.span, (matrix, sides)))


def logdet(matrix: Node, span: Span | None = None, definite: bool = False) -> Node:
    return fold_constant(LogDet(matrix.shape[:-2], span or matrix.span, (matrix,), definite))


def cumulative(arguments: tuple[Node, ...], span: Span | None = None) -> Node:
    return fold_constant(Cumulative(arguments[-1].shape, span, arguments))


def substitute(roots: Iterable[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Return `roots` with `replacements` of equal shape substituted, and the resulting constants folded."""
    roots, new = list(roots), dict(replacements)
    for node in sort_topologically(roots):
        if node not in new and isinstance(node, Operation) and any(child in new for child in node.arguments):
            new[node] = fold_constant(replace(node, arguments=tuple(new.get(child, child) for child in node.arguments)))
    return [new.get(root, root) for root in roots]
