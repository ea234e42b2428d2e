"""Allocates the scalars and edges of an expression graph in vectorised batches, and packs them into record arrays.

An array is represented as linear `Polynomials` in *scalars*, so that sums, scaling and indexing need no nodes.
"""

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, compute_offsets, compute_segment_ids
from qdsl.problem import Polynomials, Terms
from qdsl.solvers.local_search.expression import records
from qdsl.solvers.local_search.expression.low_rank import MAX_RANK, PAGE_COUNT
from qdsl.solvers.local_search.expression.records import ExpressionGraph

NODE, CONSTANT, SLOT, PRODUCT_TERM, DIFFERENCE_TERM = range(5)
"""A slot belongs to the node `first`. A term, `first * second` or `(first - second)^2`, becomes an edge of each sum."""

_SCALAR = np.dtype(
    [
        *((name, "f8") for name in ("bias", "parameter")),
        *((name, "i4") for name in ("first", "second", "level")),
        *((name, "u1") for name in ("kind", "operation", "function")),
        *((name, "?") for name in ("is_integer", "has_integer_result")),
    ]
)
_CONNECTION = np.dtype(
    [("weight", "f8"), ("source", "i4"), ("target", "i4"), ("other", "i4"), ("kind", "u1"), ("is_argument", "?")]
)
_EDGE_KINDS = np.array([records.LINEAR_EDGE] * 3 + [records.PRODUCT_EDGE, records.DIFFERENCE_EDGE])
"""By the kind of scalar that a sum reads."""


def get_linear_terms(expressions: Polynomials) -> Terms:
    empty = np.zeros(0, np.int64)
    return expressions.blocks[0] if expressions.blocks else Terms(empty, empty[:, None], np.zeros(0))


def merge_linear_terms(expressions: Polynomials) -> Polynomials:
    return expressions if expressions.term_counts.max(initial=0) < 2 else expressions.merge_terms(np.zeros(0, bool))


def _is_integer(values: Array) -> Bools:
    return np.asarray(values % 1 == 0)


class GraphBuilder:
    def __init__(self) -> None:
        self.scalars, self._count = np.zeros(1024, _SCALAR), 0
        self._connections: list[Array] = []
        self._references: list[Ints] = []
        self._reference_count = 0
        self._matrices: list[tuple[int, Ints, Array]] = []
        """The size, slots and outer products of each matrix."""
        self.zero = self.add_constants(np.zeros(1))[0]

    def _add_scalars(self, count: int, **fields: Array | float) -> Ints:
        start, self._count = self._count, self._count + count
        if self._count > len(self.scalars):
            self.scalars = np.concatenate([self.scalars, np.zeros(self._count, _SCALAR)])
        for name, column in fields.items():
            self.scalars[name][start : self._count] = column
        return np.arange(start, self._count)

    def add_constants(self, values: Floats) -> Ints:
        return self._add_scalars(len(values), kind=CONSTANT, bias=values, is_integer=_is_integer(values))

    def add_inputs(self, variables: Ints) -> Ints:
        return self._add_scalars(len(variables), operation=records.INPUT, parameter=variables, is_integer=True)

    def add_terms(self, kind: int, first: Ints, second: Ints) -> Ints:
        """Return the products or squared differences of the nodes or constants `first` and `second`."""
        is_integer = self.scalars["is_integer"][first] & self.scalars["is_integer"][second]
        is_square = (first == second) & (kind == PRODUCT_TERM)
        kinds, second = np.where(is_square, DIFFERENCE_TERM, kind), np.where(is_square, self.zero, second)
        return self._add_scalars(len(first), kind=kinds, first=first, second=second, is_integer=is_integer)

    def add_references(self, scalars: Ints) -> int:
        """Append `scalars` to the references, and return the index of the first."""
        self._references.append(scalars)
        self._reference_count += len(scalars)
        return self._reference_count - len(scalars)

    def connect_scalars(
        self,
        sources: Ints,
        targets: Ints,
        kind: Array | int,
        weight: Array | float = 1.0,
        other: Array | int = 0,
        is_argument: bool = True,
    ) -> None:
        """Add edges to `targets`, which no node may have as a source yet."""
        if len(sources):
            batch = np.zeros(len(sources), _CONNECTION)
            for name, column in zip(batch.dtype.names or (), (weight, sources, targets, other, kind), strict=False):
                batch[name] = column
            batch["is_argument"] = is_argument
            self._connections.append(batch)
            levels = self.scalars["level"]
            level = max(levels[sources].max(), levels[batch["other"][_has_operand(batch)]].max(initial=0))
            levels[targets] = max(levels[targets].max(), level + 1)

    def find_integer_rows(self, expressions: Polynomials) -> Bools:
        terms, is_integer = get_linear_terms(expressions), _is_integer(expressions.constant)
        is_integer_term = _is_integer(terms.coefficient) & self.scalars["is_integer"][terms.variables[:, 0]]
        is_integer[terms.row[~is_integer_term]] = False
        return is_integer

    def add_sums(self, expressions: Polynomials) -> Ints:
        """Return a new node for each of `expressions`."""
        expressions = merge_linear_terms(expressions)
        terms, is_integer = get_linear_terms(expressions), self.find_integer_rows(expressions)
        nodes = self._add_scalars(
            len(expressions), bias=expressions.constant, is_integer=is_integer, has_integer_result=is_integer
        )
        read = self.scalars[terms.variables[:, 0]]
        sources = np.where(read["kind"] > SLOT, read["first"], terms.variables[:, 0])
        self.connect_scalars(sources, nodes[terms.row], _EDGE_KINDS[read["kind"]], terms.coefficient, read["second"])
        return nodes

    def set_function(self, nodes: Ints, function: int, is_integer: Array | bool, parameter: float = 0) -> Polynomials:
        """Apply `function` in place to `nodes`, which have none yet and no other reader, and return them."""
        scalars = self.scalars
        scalars["function"][nodes], scalars["is_integer"][nodes] = function, is_integer
        scalars["parameter"][nodes] += parameter
        return Polynomials.from_variables(nodes)

    def materialize_rows(self, expressions: Polynomials) -> Ints:
        """Return a node or constant for each of `expressions`, reusing those that exist."""
        expressions = merge_linear_terms(expressions)
        terms, scalars = get_linear_terms(expressions), np.full(len(expressions), -1)
        is_alias = (expressions.term_counts == 1) & (expressions.constant == 0)
        aliases = terms.select(
            is_alias[terms.row] & (terms.coefficient == 1) & (self.scalars["kind"][terms.variables[:, 0]] <= CONSTANT)
        )
        scalars[aliases.row] = aliases.variables[:, 0]
        is_constant = expressions.term_counts == 0
        scalars[is_constant] = self.add_constants(expressions.constant[is_constant])
        if len(remaining := np.flatnonzero(scalars < 0)):
            scalars[remaining] = self.add_sums(expressions.take_rows(remaining))
        return scalars

    def add_operations(
        self, operation: int, arguments: Ints, counts: Ints, sign: float = 1.0, **fields: Array | float
    ) -> Ints:
        """Return a node for each consecutive segment of `arguments`, whose lengths are `counts`."""
        nodes, owner = self._add_scalars(len(counts), operation=operation, **fields), compute_segment_ids(counts)
        if operation not in (records.DIVIDE, records.POWER, records.SOFT_MAXIMUM):
            self.scalars["is_integer"][nodes] = True
        if operation not in (records.ARGMAX, records.FLOOR_DIVIDE):
            self.scalars["is_integer"][nodes[owner[~self.scalars["is_integer"][arguments]]]] = False
        kinds = {records.MAXIMUM: records.MAXIMUM_EDGE, records.SOFT_MAXIMUM: records.SOFT_MAXIMUM_EDGE}
        self.connect_scalars(arguments, nodes[owner], kinds.get(operation, records.STALE_EDGE), sign)
        return nodes

    def add_matrix(self, weights: Ints, left: Ints, right: Ints) -> tuple[int, Ints]:
        """Return the log determinant of `left.T @ diag(weights) @ right`, and the slots of its inverse."""
        count, size = left.shape
        vectors = np.column_stack([left, right])
        terms = np.zeros(count, records.OUTER_PRODUCT)
        terms["weight"], terms["start"] = weights, self.add_references(vectors.ravel()) + 2 * size * np.arange(count)
        terms["has_variable_vectors"] = (self.scalars["kind"][vectors] == NODE).any(axis=1)
        sources = np.sort(np.column_stack([weights, vectors]), axis=1)
        term, column = np.nonzero((self.scalars["kind"][sources] == NODE) & (np.diff(sources, prepend=-1) != 0))
        (node,) = self._add_scalars(1, operation=records.MATRIX)
        first_term = sum(len(earlier) for *_, earlier in self._matrices)
        targets = np.full(len(term), node)
        self.connect_scalars(sources[term, column], targets, records.TERM_EDGE, 1.0, first_term + term, False)
        slots = self._add_scalars(size * size, kind=SLOT, first=node, level=self.scalars["level"][node])
        self.scalars["parameter"][node] = len(self._matrices)
        self._matrices.append((size, slots, terms))
        return node, slots

    def _find_dependencies(self, roots: Ints) -> Bools:
        is_needed = np.zeros(self._count, bool)
        is_needed[roots] = True
        for batch in reversed(self._connections):
            is_read = is_needed[batch["target"]]
            sources = batch["source"][is_read]
            is_needed[sources] = is_needed[batch["other"][is_read & _has_operand(batch)]] = True
            is_needed[self.scalars["first"][sources[self.scalars["kind"][sources] == SLOT]]] = True
        return is_needed

    def build_graph(self, energy: int, objective: int, violations: Ints, variable_count: int) -> ExpressionGraph:
        """Pack the nodes that the arguments depend on. Their values are not yet set."""
        scalars = self.scalars[: self._count]
        is_trial = self._find_dependencies(np.append(violations, energy))
        is_needed = is_trial if objective == energy else is_trial | self._find_dependencies(np.array([objective]))
        live = np.flatnonzero(is_needed & (scalars["kind"] == NODE))
        depth = scalars["level"].max() + 1
        distinct_levels, node_levels = np.unique(scalars["level"][live] + depth * ~is_trial[live], return_inverse=True)
        order = np.argsort(node_levels, kind="stable")
        live, node_levels = live[order], node_levels[order]
        stored = np.append(live, np.flatnonzero((scalars["kind"] == CONSTANT) | (scalars["kind"] == SLOT)))
        new_ids = np.zeros(self._count, np.int64)
        new_ids[stored] = np.arange(len(stored))

        nodes, packed = np.zeros(len(live), records.NODE), scalars[live]
        for name in ("bias", "parameter", "operation", "function"):
            nodes[name] = packed[name]
        nodes["level"], nodes["is_integer"] = node_levels, packed["has_integer_result"]
        levels = np.zeros(len(distinct_levels), records.LEVEL)
        levels["start"] = levels["stop"] = compute_offsets(np.bincount(node_levels, minlength=len(levels)))[:-1]

        connections = np.concatenate([np.zeros(0, _CONNECTION), *self._connections])
        connections = connections[is_needed[connections["target"]]]
        arguments = connections[connections["is_argument"]]
        arguments, argument_starts = _pack_edges(arguments, "target", "source", new_ids, len(live))
        outgoing = self._list_outgoing_edges(connections, violations)
        edges, edge_starts = _pack_edges(outgoing, "source", "target", new_ids, len(live))
        nodes["edge_start"], nodes["edge_stop"] = edge_starts[:-1], edge_starts[1:]

        _mark_match_edges(nodes, edges, argument_starts)

        inputs, is_input = np.full(variable_count, -1), nodes["operation"] == records.INPUT
        inputs[nodes["parameter"][is_input].astype(np.int64)] = np.flatnonzero(is_input)
        counters = np.zeros(1, records.COUNTERS)
        counters["trial_level_count"] = np.count_nonzero(distinct_levels < depth)
        counters["energy"], counters["objective"] = new_ids[energy], new_ids[objective]
        values = scalars["bias"][stored]
        references = new_ids[np.concatenate([np.zeros(0, np.int64), *self._references])].astype(np.uint32)
        return ExpressionGraph(
            *(nodes, values, values.copy(), edges, arguments, argument_starts, references),
            *(levels, np.zeros(len(live), np.uint32), *self._pack_blocks(new_ids, is_needed)),
            *(inputs, new_ids[violations], np.zeros(len(violations), np.int64), counters),
        )

    def _list_outgoing_edges(self, connections: Array, violations: Ints) -> Array:
        """Return an edge from each operand of each of `connections`; the node of a slot marks its readers stale."""
        kinds = self.scalars["kind"]
        mirrored = connections[_has_operand(connections)]
        mirrored["source"], mirrored["other"] = mirrored["other"].copy(), mirrored["source"].copy()
        stale = connections[kinds[connections["source"]] == SLOT]
        stale["source"], stale["kind"] = self.scalars["first"][stale["source"]], records.STALE_EDGE
        stale = stale[np.unique(stale["source"].astype(np.int64) << 32 | stale["target"], return_index=True)[1]]
        outputs = np.zeros(len(violations), _CONNECTION)
        outputs["source"], outputs["target"], outputs["other"] = violations, violations, np.arange(len(violations))
        outputs["kind"] = records.OUTPUT_EDGE
        edges = np.concatenate([connections, mirrored, stale, outputs])
        return edges[kinds[edges["source"]] == NODE]

    def _pack_blocks(self, new_ids: Ints, is_needed: Bools) -> tuple[Array, Array, Array, Floats]:
        blocks = np.zeros(len(self._matrices), records.BLOCK)
        starts = compute_offsets(np.array([len(terms) for *_, terms in self._matrices], np.int64))
        blocks["start"], blocks["stop"] = starts[:-1], starts[1:]
        for block, (size, slots, _) in zip(blocks, self._matrices, strict=True):
            block["size"], block["slot_start"] = size, new_ids[slots[0]]
            block["slot_stop"] = new_ids[slots[0]] + len(slots) * is_needed[slots].any()
        parts = [np.zeros(0, records.OUTER_PRODUCT), *(terms for *_, terms in self._matrices)]
        terms = np.concatenate(parts, dtype=records.OUTER_PRODUCT)
        terms["weight"], width = new_ids[terms["weight"]], blocks["size"].max(initial=MAX_RANK)
        workspace = np.zeros((len(blocks), PAGE_COUNT, width, width + -width % 4))
        return blocks, terms, np.zeros(len(terms), np.uint32), workspace


def _mark_match_edges(nodes: Array, edges: Array, argument_starts: Array) -> None:
    """Turn each edge from an input to a node that only tests its equality with a constant into a `MATCH_EDGE`."""
    is_test = np.isin(nodes["function"], (records.IS_ZERO, records.IS_NONZERO)) & (np.diff(argument_starts) == 1)
    is_from_input = np.repeat(nodes["operation"] == records.INPUT, nodes["edge_stop"] - nodes["edge_start"])
    linear = np.flatnonzero(is_from_input & (edges["kind"] == records.LINEAR_EDGE))
    matches = linear[(is_test & nodes["is_integer"])[edges["node"][linear]]]
    edges["weight"][matches] = -nodes["bias"][edges["node"][matches]] / edges["weight"][matches]
    edges["kind"][matches] = records.MATCH_EDGE


def _has_operand(connections: Array) -> Bools:
    return np.asarray((connections["kind"] == records.PRODUCT_EDGE) | (connections["kind"] == records.DIFFERENCE_EDGE))


def _pack_edges(connections: Array, key: str, end: str, new_ids: Ints, node_count: int) -> tuple[Array, Array]:
    """Return `connections` as edges to their field `end`, grouped by their field `key`, and each group's offset."""
    owners = new_ids[connections[key]]
    connections = connections.take(np.argsort(owners, kind="stable"))
    edges = np.zeros(len(connections), records.EDGE)
    edges["weight"], edges["kind"] = connections["weight"], connections["kind"]
    edges["node"], other = new_ids[connections[end]], connections["other"]
    edges["other"] = np.where(_has_operand(connections), new_ids.take(other, mode="clip"), other)
    return edges, compute_offsets(np.bincount(owners, minlength=node_count)).astype(np.uint32)
