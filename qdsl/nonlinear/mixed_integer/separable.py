"""Models whose smooth cost, for fixed reals, is a sum of one cost for each item's label, as in clustering.

An item is a decision, or a group of bits with exactly one set. Its label is its value index, or the bit that is set.
"""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.lowering.lowered_model import LoweredModel, VariableMap
from qdsl.model import build
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import FREE, Apply, Join, Lookup, MatMul, Node, Read, Reduce, Reshape, Take, sort_topologically
from qdsl.model.variables import Values
from qdsl.nonlinear.cancellation import check_budget
from qdsl.nonlinear.moves import add_cost
from qdsl.nonlinear.program import NonlinearProgram
from qdsl.problem import Factors, Polynomials, Problem
from qdsl.reductions.editing import mask_unpermuted_decisions
from qdsl.reductions.one_hot import find_one_hot_terms

_MAX_LABELS = 1024
_NO_ITEM = np.iinfo(np.int32).min


@dataclass(frozen=True, eq=False)
class SeparableModel:
    nlp: NonlinearProgram
    layout: VariableMap
    decisions: Ints
    """(items, 1), or (items, labels) for groups of bits."""
    label_count: int
    terms: list[tuple[Node, Floats, Ints]]
    """Each smooth term's node, flattened weights, and the item that each element reads, or `item_count` for none."""
    is_unconstrained: bool
    """The exact part allows every labelling, at no cost."""

    @property
    def item_count(self) -> int:
        return len(self.decisions)

    def get_labels(self, values: Values) -> Ints:
        selected = self.layout.encode_values(values)[self.decisions]
        return selected[:, 0] if selected.shape[1] == 1 else selected.argmax(axis=1)

    def set_labels(self, values: Values, labels: Array | int) -> Values:
        assignment, column = self.layout.encode_values(values), np.reshape(labels, (-1, 1))
        assignment[self.decisions] = column if self.decisions.shape[1] == 1 else column == np.arange(self.label_count)
        return values | self.layout.decode_assignment(assignment)

    def compute_item_costs(self, values: Values) -> Floats:
        """Return the cost of each item at `values`; infinite where it is undefined."""
        evaluator, costs = Evaluator(values), np.zeros(self.item_count + 1)
        for node, weights, items in self.terms:
            parts = np.where(weights == 0, 0, weights * evaluator.evaluate_node(node).ravel())
            costs += np.bincount(items, parts, len(costs))
        return np.where(np.isfinite(costs), costs, np.inf)[:-1]

    def compute_cost_table(self, values: Values) -> Floats:
        """Return the costs (items, labels) at the reals of `values`, from one evaluation for each label."""
        table = np.empty((self.label_count, self.item_count))
        for label, row in enumerate(table):
            check_budget(self.nlp.budget)
            row[:] = self.compute_item_costs(self.set_labels(values, label))
        return table.T

    def add_cost_table(self, problem: Problem, table: Floats, source: int) -> Problem:
        """Return `problem` with the finite costs `table` of each item's label."""
        if self.decisions.shape[1] > 1:
            return add_cost(
                problem, Polynomials.from_variables(self.decisions.ravel()).scale_rows(table.ravel()), source
            )
        offsets, ones = np.arange(self.item_count) * self.label_count, np.ones_like(self.decisions)
        factors = Factors(self.decisions, ones, offsets, np.ones(self.item_count), table.ravel(), False, source)
        return replace(problem, factors=(*problem.factors, factors))


def match_separable(nlp: NonlinearProgram, lowered: LoweredModel, coupled: Ints) -> SeparableModel | None:
    """Return the model's separable form, or None if some element of its smooth part reads two items of `coupled`."""
    problem, layout = lowered.problem, lowered.variable_map
    sizes = problem.domain_sizes[coupled]
    if nlp.constraints.uses & ~FREE or np.ptp(sizes) or not mask_unpermuted_decisions(problem)[coupled].all():
        return None
    decisions, label_count = coupled[:, None], int(sizes[0])
    if label_count == 2 and (groups := _find_one_hot_groups(problem, coupled)) is not None:
        decisions, label_count = groups, groups.shape[1]
    if not 2 <= label_count <= _MAX_LABELS:
        return None
    item_by_decision = np.zeros(problem.decision_count, np.int32)
    item_by_decision[decisions] = np.arange(len(decisions))[:, None]
    products = [_expand_matrix_product(node, weights) for node, weights in nlp.terms]
    ranges, terms = _find_item_ranges([node for node, _ in products], layout, item_by_decision), []
    for node, weights in products:
        flat_weights = np.broadcast_to(weights, node.shape).ravel()
        negated_first, last = (np.broadcast_to(bound, node.shape).ravel() for bound in _get_range(ranges, node))
        has_item = (last != _NO_ITEM) & (flat_weights != 0)
        if (negated_first != -last)[has_item].any():
            return None
        terms.append((node, flat_weights, np.where(has_item, last, len(decisions)).astype(np.int64)))
    has_other_parts = problem.factors or problem.global_terms or problem.definitions or problem.sum_costs().blocks
    is_unconstrained = not has_other_parts and len(coupled) == problem.decision_count
    is_unconstrained &= sum(map(len, problem.constraints)) == (len(decisions) if decisions.shape[1] > 1 else 0)
    return SeparableModel(nlp, layout, decisions, label_count, terms, is_unconstrained)


def _find_one_hot_groups(problem: Problem, coupled: Ints) -> Ints | None:
    """Return `coupled` as rows of equal length that each have exactly one bit set, if hard constraints say so."""
    one_hot = find_one_hot_terms(problem.constraints, [rows.is_hard for rows in problem.constraints])
    is_coupled = np.isin(np.arange(len(problem.domain_sizes)), coupled)
    one_hot = one_hot.select_equalities(is_coupled).select_disjoint(prefer_last=False)
    lengths = one_hot.row_lengths[one_hot.row]
    return one_hot.variable.reshape(-1, lengths[0]) if len(one_hot) == len(coupled) and not np.ptp(lengths) else None


def _expand_matrix_product(node: Node, weights: Floats) -> tuple[Node, Floats]:
    """Return a term that is a dot product of vectors, such as `(label == c) @ cost`, as its scalar products."""
    if not isinstance(node, MatMul):
        return node, weights
    left, right = node.arguments
    rows = build.reshape(left, (*(left.shape if len(left.shape) > 1 else (1, *left.shape)), 1))
    right_shape = right.shape if len(right.shape) > 1 else (*right.shape, 1)
    products = build.apply("multiply", rows, build.reshape(right, (*right_shape[:-2], 1, *right_shape[-2:])))
    return products, np.broadcast_to(weights, node.shape).reshape(*products.shape[:-2], 1, products.shape[-1])


type _ItemRange = tuple[Array, Array]
"""For each element, minus the first and the last item that it reads, so that both combine by a maximum."""


def _get_range(ranges: dict[Node, _ItemRange], node: Node) -> _ItemRange:
    return ranges.get(node, (np.array(_NO_ITEM, np.int32),) * 2)


def _find_item_ranges(roots: list[Node], layout: VariableMap, item_by_decision: Array) -> dict[Node, _ItemRange]:
    ranges: dict[Node, _ItemRange] = {}
    for node in sort_topologically(roots):
        if not node.uses & ~FREE or not node.size:
            continue
        if isinstance(node, Read):
            items = item_by_decision[layout.decision_ids[node.variable.name]]
            ranges[node] = (-items).max(axis=0), items.max(axis=0)
        else:
            first, last = (
                _propagate_maxima(node, [np.broadcast_to(_get_range(ranges, c)[side], c.shape) for c in node.children])
                for side in (0, 1)
            )
            ranges[node] = first, last
    return ranges


def _propagate_maxima(node: Node, arguments: list[Array]) -> Array:
    """Return for each element of `node` the maximum of the entries of `arguments` that it reads, or of more."""
    match node:
        case Take() | Reshape() | Join():
            return Evaluator({}).apply_operation(node, arguments)
        case Apply():
            parts = arguments
        case Lookup():
            parts = [arguments[0].max(initial=_NO_ITEM), *arguments[1:]]
        case Reduce():
            maxima = np.maximum.reduceat(np.append(arguments[0], np.int32(_NO_ITEM)), node.starts)[:-1]
            return np.where(np.diff(node.starts) > 0, maxima, _NO_ITEM).reshape(node.shape)
        case MatMul():
            left, right = np.atleast_2d(arguments[0]), arguments[1][:, None] if arguments[1].ndim == 1 else arguments[1]
            sides = (side.max(axis, keepdims=True, initial=_NO_ITEM) for side, axis in ((left, -1), (right, -2)))
            return np.asarray(np.maximum(*sides)).reshape(node.shape)
        case _:
            parts = [argument.max(initial=_NO_ITEM) for argument in arguments]
    return np.asarray(reduce(np.maximum, parts))
