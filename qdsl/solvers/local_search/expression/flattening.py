"""Translates the model's array operations into the scalar nodes of an expression graph."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from qdsl._utils.arrays import (
    Array,
    Ints,
    broadcast_indices,
    compute_segment_ids,
    concatenate_ranges,
)
from qdsl.model.graph import (
    Apply,
    Constant,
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
from qdsl.model.variables import Variable
from qdsl.problem import Polynomials
from qdsl.solvers.local_search.expression import records
from qdsl.solvers.local_search.expression.builder import PRODUCT_TERM, GraphBuilder, get_linear_terms
from qdsl.solvers.local_search.expression.elementwise import UnsupportedNodeError, flatten_primitive, to_truth
from qdsl.solvers.local_search.expression.matrices import add_matrices, list_matrix_inputs
from qdsl.solvers.local_search.expression.rewriting import SmoothExtremum

_MAX_COPIED_TERMS = 3
"""A longer sum that is read several times gets a node of its own."""
_MAX_FACTORS = 16
"""A longer product becomes a tree, so that one changed factor does not recompute it all."""

_read_scalars = Polynomials.from_variables


class Flattener:
    """Gives each element of `roots` as a linear polynomial in the scalars of `builder`."""

    def __init__(self, roots: Sequence[Node], inputs: Mapping[Variable, Ints], builder: GraphBuilder) -> None:
        """`inputs` has the input nodes of each variable, with a leading axis for its digits."""
        self.builder, self._inputs = builder, inputs
        self._expressions: dict[Node, Polynomials] = {}
        self._scalars: dict[Node, Ints] = {}
        self._matrices: dict[Node, tuple[Ints, Ints]] = {}
        nodes, self._reader_counts = sort_topologically(roots), Counter(roots)
        for node in reversed(nodes):
            if node in self._reader_counts:
                is_matrix_function = isinstance(node, LogDet | Solve)
                self._reader_counts.update(list_matrix_inputs(node) if is_matrix_function else node.children)
        self.logarithm_readers: set[Node] = set()
        """The nodes that depend on a logarithm, whose infinity a zero factor cancels."""
        for node in nodes:
            is_logarithm = isinstance(node, Apply) and node.primitive in ("log", "log1p")
            if is_logarithm or not self.logarithm_readers.isdisjoint(node.children):
                self.logarithm_readers.add(node)
            if node in self._reader_counts:
                self._expressions[node] = self._flatten_node(node)

    def get_expressions(self, node: Node, shape: tuple[int, ...] | None = None, is_copied: bool = False) -> Polynomials:
        """Return the elements of `node`, broadcast to `shape`. `is_copied` says that each is used several times."""
        expressions = self._expressions[node]
        index = None if shape is None or np.prod(shape) == node.size else broadcast_indices(node.shape, shape).ravel()
        is_copied = is_copied or index is not None or self._reader_counts[node] > 1
        if is_copied and expressions.term_counts.max(initial=0) > _MAX_COPIED_TERMS:
            expressions = _read_scalars(self.get_scalars(node))
        return expressions if index is None else expressions.take_rows(index)

    def get_scalars(self, node: Node, shape: tuple[int, ...] | None = None) -> Ints:
        """Return a node or a constant for each element of `node`, broadcast to `shape`."""
        if node not in self._scalars:
            if isinstance(node, Take | Reshape):
                scalars = self.get_scalars(node.arguments[0])
                self._scalars[node] = scalars[node.index.ravel()] if isinstance(node, Take) else scalars
            else:
                self._scalars[node] = self.builder.materialize_rows(self._expressions[node])
        scalars = self._scalars[node]
        return scalars if shape is None else np.broadcast_to(scalars.reshape(node.shape), shape).ravel()

    def apply_function(self, node: Node, function: int, is_integer: Array | bool, parameter: float = 0) -> Polynomials:
        """Return `function` of each element of `node`."""
        if isinstance(node, Reduce) and node.reduction == "prod" and self._reader_counts[node] == 1:
            nodes = self.get_scalars(node)
        else:
            nodes = self.builder.add_sums(self.get_expressions(node))
        return self.builder.set_function(nodes, function, is_integer, parameter)

    def _flatten_node(self, node: Node) -> Polynomials:
        if not node.size or isinstance(node, Constant):
            return Polynomials(node.value.astype(float).ravel() if isinstance(node, Constant) else np.zeros(0))
        match node:
            case Read():
                return self._flatten_variable(node.variable)
            case Take(arguments=(source,)):
                is_copied = bool(np.bincount(node.index.ravel()).max() > 1)
                return self.get_expressions(source, is_copied=is_copied).take_rows(node.index.ravel())
            case Reshape() | Join():
                return Polynomials.stack([self.get_expressions(part) for part in node.arguments])
            case Apply():
                return flatten_primitive(node, self)
            case Reduce():
                return self._flatten_reduction(node)
            case MatMul(arguments=(left, right)):
                operands = (self._get_factor(left, right, node), self._get_factor(right, left, node))
                return self._multiply_matrices(*operands, left.shape, right.shape)
            case Lookup():
                return self._flatten_lookup(node)
            case LogDet():
                return _read_scalars(self._get_matrices(node.arguments[0])[0])
            case Solve(arguments=(matrix, right)):
                inverse = _read_scalars(self._get_matrices(matrix)[1].ravel())
                return self._multiply_matrices(
                    inverse, self._get_factor(right, matrix, node), matrix.shape, right.shape
                )
        raise UnsupportedNodeError(type(node).__name__)

    def _flatten_variable(self, variable: Variable) -> Polynomials:
        inputs = [_read_scalars(ids.ravel()) for ids in self._inputs[variable]]
        if variable.options is not None:
            return self._select_entries(self.builder.add_constants(variable.options.astype(float)), inputs[0])
        digits = [part.scale_rows(np.ravel(digit.step)) for part, digit in zip(inputs, variable.digits, strict=True)]
        return Polynomials.add(digits).add_constant(np.ravel(variable.lower))

    def _get_matrices(self, matrix: Node) -> tuple[Ints, Ints]:
        if matrix not in self._matrices:
            self._matrices[matrix] = add_matrices(matrix, self)
        return self._matrices[matrix]

    def _flatten_reduction(self, node: Reduce) -> Polynomials:
        builder, (items,), counts = self.builder, node.arguments, np.diff(node.starts)
        name, owner = node.reduction, compute_segment_ids(counts)
        if name == "sum":
            return self.get_expressions(items).sum_rows_into(owner, node.size)
        if name in ("any", "all"):
            totals = to_truth(items, self).sum_rows_into(owner, node.size).add_constant(-counts * (name == "all"))
            function = records.IS_ZERO if name == "all" else records.IS_POSITIVE
            return builder.set_function(builder.add_sums(totals), function, True)
        scalars, sign = self.get_scalars(items), -1.0 if name.endswith("min") else 1.0
        if name in ("min", "max"):
            operation = records.SOFT_MAXIMUM if isinstance(node, SmoothExtremum) else records.MAXIMUM
            return _read_scalars(builder.add_operations(operation, scalars, counts, sign)).scale_rows(sign)
        if name in ("argmin", "argmax"):
            return _read_scalars(builder.add_operations(records.ARGMAX, scalars, counts, sign))
        if name != "prod":
            raise UnsupportedNodeError(name)
        while counts.max() > _MAX_FACTORS:
            chunk_counts = -(-counts // _MAX_FACTORS)
            remaining = np.repeat(counts, chunk_counts) - _MAX_FACTORS * concatenate_ranges(0, chunk_counts)
            scalars = builder.add_operations(records.PRODUCT, scalars, np.minimum(remaining, _MAX_FACTORS))
            counts = chunk_counts
        return _read_scalars(builder.add_operations(records.PRODUCT, scalars, counts))

    def _get_factor(self, side: Node, other: Node, product: Node) -> Polynomials:
        """Return one `side` of a matrix `product`: as single scalars, if the `other` side has variables too."""
        if side.uses and other.uses:
            return _read_scalars(self.get_scalars(side))
        return self.get_expressions(side, is_copied=other.size > max(other.shape))

    def _multiply_matrices(
        self, left: Polynomials, right: Polynomials, left_shape: tuple[int, ...], right_shape: tuple[int, ...]
    ) -> Polynomials:
        rows = np.atleast_2d(np.arange(len(left)).reshape(left_shape))[..., :, None, :]
        columns = np.arange(len(right)).reshape(*right_shape, *[1] * (len(right_shape) == 1)).mT[..., None, :, :]
        shape = np.broadcast_shapes(rows.shape, columns.shape)
        count = int(np.prod(shape[:-1]))
        results, rows, columns = np.broadcast_arrays(np.arange(count).reshape(*shape[:-1], 1), rows, columns)
        for data, data_index, terms, index in ((left, rows, right, columns), (right, columns, left, rows)):
            if not data.blocks:
                is_present = (data.constant != 0)[data_index]
                products = terms.take_rows(index[is_present]).scale_rows(data.constant[data_index[is_present]])
                return products.sum_rows_into(results[is_present], count)
        first, second = (self.builder.materialize_rows(side) for side in (left, right))
        scalars = self.builder.add_terms(PRODUCT_TERM, first[rows].ravel(), second[columns].ravel())
        return _read_scalars(scalars).sum_rows_into(results.ravel(), count)

    def _flatten_lookup(self, node: Lookup) -> Polynomials:
        source, *indices = node.arguments
        strides = np.cumprod([1, *source.shape[:0:-1]])[::-1]
        offsets, parts, reachable = np.zeros(node.size), [], np.zeros(1, np.int64)
        for index, length, stride in zip(indices, source.shape, strides, strict=True):
            if isinstance(index, Constant):
                is_valid = (index.value >= 0) & (index.value < length) & (index.value % 1 == 0)
                offsets += np.broadcast_to(np.where(is_valid, index.value * stride, np.nan), node.shape).ravel()
            else:
                parts.append(_read_scalars(self._check_index(index, length, node.shape)).scale_rows(float(stride)))
                reachable = np.add.outer(reachable, stride * np.arange(length if source.uses else 0)).ravel()
        entries, elements = self.get_scalars(source), np.flatnonzero(~np.isnan(offsets))
        selected = self._select_entries(entries, Polynomials.add([Polynomials(offsets), *parts]))
        if source.uses:
            candidates = entries[np.add.outer(offsets[elements].astype(np.int64), reachable).ravel()]
            targets = np.repeat(get_linear_terms(selected).variables[elements, 0], len(reachable))
            self.builder.connect_scalars(candidates, targets, records.STALE_EDGE, is_argument=False)
        return selected

    def _check_index(self, index: Node, length: int, shape: tuple[int, ...]) -> Ints:
        """Return `index`, or NaN where it is outside `range(length)`, with one node for each distinct scalar."""
        distinct, inverse = np.unique(self.get_scalars(index), return_inverse=True)
        nodes = self.builder.add_sums(_read_scalars(distinct))
        self.builder.set_function(nodes, records.CHECK_INDEX, True, length)
        return np.broadcast_to(nodes[inverse].reshape(index.shape), shape).ravel()

    def _select_entries(self, entries: Ints, positions: Polynomials) -> Polynomials:
        builder = self.builder
        nodes = builder.add_sums(positions.add_constant(builder.add_references(entries)))
        return builder.set_function(nodes, records.SELECT, bool(builder.scalars["is_integer"][entries].all()))
