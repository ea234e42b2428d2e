"""The global term for any function of discrete variables: a part of the model's graph, kept as it is written."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.lowering.lowered_model import VariableMap
from qdsl.lowering.sample_axis import add_sample_axis
from qdsl.model.evaluator import FEASIBILITY_TOLERANCE, Evaluator
from qdsl.model.graph import Apply, MatMul, Node, sort_topologically
from qdsl.model.primitives import PRIMITIVES, to_truth_values
from qdsl.model.variables import Values
from qdsl.problem.global_terms import GlobalTerm

_BATCH_ELEMENTS = 2**19
_PRODUCTS_PER_ELEMENT = 8
"""How many multiplications of a matrix product take the time of one array element."""


class _FloatEvaluator(Evaluator):
    """Rounds integers beyond 2^53, as polynomial lowering does. Only a discontinuous function would magnify that."""

    def _restore_integers(self, node: Node, arguments: list[Array], result: Array) -> Array:
        return result


@dataclass(frozen=True, eq=False)
class ExpressionTerm(GlobalTerm):
    """Adds the scalar `objective`, and requires every element of `condition`. Either may be constant.

    An undefined or infinite `objective` counts as one violation, and adds 0.
    """

    inputs: VariableMap
    """The model variables that the nodes read. Its decision ids are positions in `variables`."""
    objective: Node
    condition: Node
    weight: Floats
    """For each element of `condition`, the user's penalty weight or NaN."""
    lower_bound: float = -math.inf

    def evaluate(self, values: Ints) -> tuple[Floats, Ints]:
        objectives, violation_counts = np.zeros(len(values)), np.zeros(len(values), np.int64)
        batch_size = max(1, int(_BATCH_ELEMENTS / self.count_operations()))
        roots = [self.objective, self.condition]
        batch_roots, root_count = None, 1
        for start in range(0, len(values), batch_size):
            batch, points = slice(start, start + batch_size), values[start : start + batch_size]
            if len(points) != root_count:
                batch_roots, root_count = add_sample_axis(roots, len(points)), len(points)
            if batch_roots is None:
                results = np.hstack(
                    [self._evaluate_roots(roots, self.inputs.decode_assignment(row), 1) for row in points]
                )
            else:
                results = self._evaluate_roots(batch_roots, self.inputs.decode_batch(points), len(points))
            objectives[batch], violation_counts[batch] = results
        is_undefined = ~np.isfinite(objectives)
        return np.where(is_undefined, 0, objectives), violation_counts + is_undefined

    def _evaluate_roots(self, roots: list[Node], values: Values, sample_count: int) -> Array:
        """Return the objectives and the violation counts as two rows, with the tolerances of `evaluate_solution`."""
        (objective, condition), evaluator = roots, (_FloatEvaluator if self._is_continuous else Evaluator)(values)
        is_violated = ~to_truth_values(Evaluator(values, FEASIBILITY_TOLERANCE).evaluate_node(condition))
        if is_violated.any():  # under a `not`, the tolerance tightens the constraint
            is_violated = is_violated & ~to_truth_values(evaluator.evaluate_node(condition))
        results = np.empty((2, sample_count))
        results[0], results[1] = evaluator.evaluate_node(objective), is_violated.sum(axis=-1)
        return results

    @cached_property
    def _is_continuous(self) -> bool:
        nodes = sort_topologically([self.objective, self.condition])
        return all(
            PRIMITIVES[node.primitive].smoothness != "discontinuous" for node in nodes if isinstance(node, Apply)
        )

    def compute_lower_bound(self) -> float:
        return self.lower_bound

    def count_operations(self) -> float:
        return self._operation_count

    @cached_property
    def _operation_count(self) -> float:
        return count_graph_operations([self.objective, self.condition])


def count_graph_operations(roots: list[Node]) -> float:
    """Estimate the array entries that one evaluation of `roots` computes."""
    return 1 + sum(
        node.size * (1 + node.arguments[0].shape[-1] / _PRODUCTS_PER_ELEMENT if isinstance(node, MatMul) else 1)
        for node in sort_topologically(roots)
        if node.uses
    )
