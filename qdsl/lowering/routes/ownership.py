"""The route that each element of a graph node reads, if it reads exactly one."""

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.model.graph import (
    Apply,
    Constant,
    Join,
    ListLengths,
    Lookup,
    Node,
    Read,
    Recurrence,
    Reduce,
    Reshape,
    Take,
    sort_topologically,
)
from qdsl.model.recurrences import open_body

_NO_ROUTE = -(2**30)


class Ownership:
    """Propagates each element's (largest, negated smallest) index of a route read, so that one maximum merges both."""

    def __init__(self, known: dict[Node, Array] | None = None) -> None:
        self._ranges: dict[Node, Array] = dict(known or {})

    def find_owners(self, node: Node) -> Ints:
        """Return the route of each element of `node`, flattened; -1 if it reads none or several."""
        ranges = self._get_ranges(node).reshape(-1, 2)
        return np.where(ranges[:, 0] == -ranges[:, 1], ranges[:, 0], -1).astype(np.int64)

    def _get_ranges(self, root: Node) -> Array:
        for node in sort_topologically([root], self._ranges):
            self._ranges[node] = np.broadcast_to(self._compute_ranges(node), (*node.shape, 2))
        return self._ranges[root]

    def _compute_ranges(self, node: Node) -> Array:
        arguments, none = [self._ranges[child] for child in node.children], np.full(2, _NO_ROUTE, np.int32)
        match node:
            case ListLengths():
                return np.arange(node.size, dtype=np.int32)[:, None] * np.array([1, -1], np.int32)
            case Read() if node.variable.kind == "partition":
                return np.arange(node.shape[0], dtype=np.int32)[:, None, None] * np.array([1, -1], np.int32)
            case Apply() | Lookup(arguments=(Constant(), *_)):
                pairs = zip(node.children, arguments, strict=True)
                return np.maximum.reduce(np.broadcast_arrays(none, *(each for child, each in pairs if child.uses)))
            case Take():
                return arguments[0].reshape(-1, 2)[node.index]
            case Reshape():
                return arguments[0].reshape(*node.shape, 2)
            case Join():
                return np.concatenate([argument.reshape(-1, 2) for argument in arguments])
            case Reduce():
                merged = np.maximum.reduceat(np.vstack([arguments[0].reshape(-1, 2), none]), node.starts)[:-1]
                return np.where(np.diff(node.starts)[:, None] > 0, merged, none).reshape(*node.shape, 2)
            case Lookup():
                indices = node.arguments[1:]
                source = arguments[0].max(tuple(k for k, index in enumerate(indices) if index.uses), keepdims=True)
                selected = source[tuple(i.value.astype(np.int64) if isinstance(i, Constant) else 0 for i in indices)]
                return np.maximum.reduce(np.broadcast_arrays(selected, *arguments[1:]))
            case Recurrence():
                body = open_body(node)
                direct = Ownership(self._ranges)._get_ranges(body)
                if (Ownership(self._ranges | {node.body.state: direct})._get_ranges(body) == direct).all():
                    return direct
        return np.max([none, *(argument.reshape(-1, 2).max(0, initial=_NO_ROUTE) for argument in arguments)], 0)
