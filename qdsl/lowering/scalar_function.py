"""Extraction of an elementwise function from the graph, so that it can be evaluated on other inputs."""

from collections.abc import Callable, Sequence

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.lowering.analysis import ExpressionAnalysis, map_to_child_indices
from qdsl.lowering.thresholds import MAX_COMPARISON_ERROR
from qdsl.model import build
from qdsl.model.evaluator import ROUNDING_TOLERANCE, Evaluator
from qdsl.model.graph import DISCRETE, Apply, Constant, Lookup, Node, Reduce, Reshape, Take
from qdsl.model.primitives import COMPARISONS, to_truth_values

_MAX_VISITED_NODES = 500
_MAX_SHALLOW_DEPTH, _MAX_VISITED_DEEP_NODES = 100, 20
"""Each link of a long chain, such as an unrolled recurrence, is tried in turn, so each try must be short."""
MAX_REDUCED_ITEMS = 12
"""A longer reduction has too many variables to tabulate, unless they repeat."""

type _NodeFactory = Callable[[Sequence[Node], Sequence[Node]], Node]


class ScalarFunction:
    """The elements `index` of a node as one scalar function of variable `inputs` and constant columns of `data`."""

    def __init__(self, node: Node, index: Ints, analysis: ExpressionAnalysis) -> None:
        self.inputs: list[tuple[Node, Ints]] = []
        self.data: list[Array] = []
        self._analysis, self._visit_count, self._has_negation = analysis, 0, False
        self._max_visit_count = _MAX_VISITED_NODES if node.depth <= _MAX_SHALLOW_DEPTH else _MAX_VISITED_DEEP_NODES
        self._make_node = self._extract_node(node, index)

    def evaluate(self, inputs: list[tuple[Array, Array]], data: list[Array], tolerance: float) -> Array:
        """Evaluate at `inputs`, pairs of values and term magnitudes that broadcast with `data`."""
        evaluator = Evaluator({}, tolerance, MAX_COMPARISON_ERROR)
        placeholders = [Node(values.shape, None) for values, _ in inputs]
        for placeholder, (values, magnitudes) in zip(placeholders, inputs, strict=True):
            placeholder.uses = DISCRETE
            evaluator.value_cache[placeholder], evaluator.magnitude_cache[placeholder] = values, magnitudes
        values = evaluator.evaluate_node(
            self._make_node(placeholders, [build.make_constant(column) for column in data])
        )
        if self._has_negation and tolerance > ROUNDING_TOLERANCE:  # under a `not`, the tolerance tightens a constraint
            return to_truth_values(values) | to_truth_values(self.evaluate(inputs, data, ROUNDING_TOLERANCE))
        return values

    def _extract_node(self, node: Node, index: Ints) -> _NodeFactory:
        self._visit_count += 1
        if isinstance(node, Constant):
            position = len(self.data)
            self.data.append(node.value.ravel()[index])
            return lambda _, data: data[position]
        if self._analysis.is_affine(node) or self._visit_count > self._max_visit_count:
            return self._add_input(node, index)
        match node:
            case Take() | Reshape():
                return self._extract_node(
                    node.arguments[0], node.index.ravel()[index] if isinstance(node, Take) else index
                )
            case Apply(primitive=name) if name in COMPARISONS and self._compares_affine_operands(node):
                # One input, the difference, makes a table of 2n entries rather than n^2.
                difference = self._add_input(build.subtract(node.arguments[0], node.arguments[1]), index)
                return lambda *operands: build.apply(name, difference(*operands), 0)
            case Apply(primitive=name):
                self._has_negation |= name == "not"
                parts = [
                    self._extract_node(child, map_to_child_indices(node, child, index)) for child in node.arguments
                ]
                return lambda *operands: build.apply(name, *(part(*operands) for part in parts))
            case Lookup(arguments=(Constant() as source, *indices)):
                parts = [self._extract_node(child, map_to_child_indices(node, child, index)) for child in indices]
                return lambda *operands: build.lookup(source, [part(*operands) for part in parts])
            case Reduce(reduction=name) if name != "sum" and (count := _get_common_length(node, index)):
                parts = [self._extract_node(node.arguments[0], node.starts[index] + item) for item in range(count)]
                return lambda *operands: build.reduce_axis(
                    name, build.rearrange(_stack_items, *(part(*operands) for part in parts))
                )
        return self._add_input(node, index)

    def _compares_affine_operands(self, comparison: Apply) -> bool:
        return all(side.uses == DISCRETE and self._analysis.is_affine(side) for side in comparison.arguments)

    def _add_input(self, node: Node, index: Ints) -> _NodeFactory:
        position = len(self.inputs)
        self.inputs.append((node, index))
        return lambda inputs, _: inputs[position]


def _stack_items(*items: Array) -> Array:
    return np.stack(np.broadcast_arrays(*items), axis=-1)


def _get_common_length(node: Reduce, index: Ints) -> int:
    counts = np.diff(node.starts)[index]
    return int(counts[0]) if len(counts) and counts[0] <= MAX_REDUCED_ITEMS and (counts == counts[0]).all() else 0
