"""The differentiation plan of each node, which depends on the differentiated variables but not on their values."""

from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import pair_adjacent_indices
from qdsl.autodiff.matrix_rules import LogDetRule, MatMulRule, SolveRule
from qdsl.autodiff.rules import ElementwiseRule, JoinRule, ReshapeRule, Rule, SelectionRule, SumRule
from qdsl.model import build
from qdsl.model.graph import (
    Apply,
    Join,
    LogDet,
    Lookup,
    MatMul,
    Node,
    Operation,
    Read,
    Recurrence,
    Reduce,
    Reshape,
    Solve,
    Take,
)
from qdsl.model.primitives import PRIMITIVES
from qdsl.model.stable_logarithm import expand_logsumexp

_RULES: dict[object, type[Rule]] = {Apply: ElementwiseRule, Reshape: ReshapeRule, Join: JoinRule, "sum": SumRule}
_RULES |= {Take: SelectionRule, Lookup: SelectionRule, "min": SelectionRule, "max": SelectionRule}
_RULES |= {MatMul: MatMulRule, Solve: SolveRule, LogDet: LogDetRule}


@dataclass(frozen=True)
class DifferentiationStep:
    """`node` is equivalent to the planned node, and is differentiated with respect to its arguments at `slots`."""

    node: Node
    slots: tuple[int, ...] = ()
    is_affine: bool = True
    """The node's Jacobian is constant."""

    @property
    def inputs(self) -> list[Node]:
        return [self.node.children[slot] for slot in self.slots]


class DifferentiationPlan:
    """A cache of steps for the variables `names`. A node whose derivatives are all zero has the step None."""

    def __init__(self, names: Collection[str]) -> None:
        self.names = names
        self.steps: dict[Node, DifferentiationStep | None] = {}

    def get_step(self, root: Node) -> DifferentiationStep | None:
        """Return the step of `root`, planning its descendants as needed."""
        steps = self.steps
        if root in steps:
            return steps[root]
        pending: list[tuple[Node, Node | None]] = [(root, None)]
        while pending:
            node, expanded = pending.pop()
            if expanded is not None:
                steps[node] = self._build_step(expanded)
            elif node not in steps:
                expanded = _expand_reduction(node)
                pending += [
                    (node, expanded),
                    *((expanded.children[slot], None) for slot in _find_differentiable_slots(expanded)),
                ]
        return steps[root]

    def sort_topologically(
        self, roots: Iterable[Node], excluded: Container[Node] = ()
    ) -> list[tuple[Node, DifferentiationStep]]:
        """Return the nodes on which the derivatives of `roots` depend, inputs first, without those in `excluded`."""
        visited, order, pending = set(), [], [(root, False) for root in roots]
        while pending:
            node, has_visited_inputs = pending.pop()
            if node in excluded or (step := self.get_step(node)) is None:
                continue
            if has_visited_inputs:
                order.append((node, step))
            elif node not in visited:
                visited.add(node)
                pending += [(node, True), *((child, False) for child in step.inputs)]
        return order

    def _build_step(self, node: Node) -> DifferentiationStep | None:
        if isinstance(node, Read):
            return DifferentiationStep(node) if node.variable.name in self.names and node.size else None
        inputs = {slot: step for slot in _find_differentiable_slots(node) if (step := self.steps[node.children[slot]])}
        if not inputs or not node.size:
            return None
        return DifferentiationStep(
            node, tuple(inputs), is_affine_operation(node) and all(step.is_affine for step in inputs.values())
        )


def _get_rule_key(node: Node) -> object:
    if isinstance(node, Reduce):
        return node.reduction
    return Apply if isinstance(node, Apply) else type(node)


def _find_differentiable_slots(node: Node) -> list[int]:
    """Return the indices of the arguments in which `node` has a nonzero derivative."""
    if isinstance(node, Apply) and node.primitive != "add":
        return [slot for slot, derivative in enumerate(PRIMITIVES[node.primitive].derivatives) if derivative != "0"]
    if isinstance(node, Lookup):
        return [0]
    return list(range(len(node.children))) if _get_rule_key(node) in _RULES or isinstance(node, Recurrence) else []


def get_rule_type(node: Operation) -> type[Rule]:
    if isinstance(node, Recurrence):
        from qdsl.autodiff.recurrence_rule import RecurrenceRule  # it differentiates its body with this module

        return RecurrenceRule
    return _RULES[_get_rule_key(node)]


def is_affine_operation(node: Node) -> bool:
    """Return True if `node` is affine in those of its arguments that have variables."""
    match node:
        case Apply(primitive="multiply" | "weighted", arguments=(a, b)) | MatMul(arguments=(a, b)):
            return not (a.uses and b.uses)
        case Apply(primitive="divide", arguments=(_, divisor)) | Solve(arguments=(divisor, _)):
            return not divisor.uses
        case Apply(primitive="add" | "negate") | Take() | Reshape() | Join() | Reduce(reduction="sum"):
            return True
    return False


def _expand_reduction(node: Node) -> Node:
    """Express a `prod` or `logsumexp` in operations that have rules; return any other `node` unchanged."""
    match node:
        case Reduce(reduction="logsumexp"):
            return expand_logsumexp(node)
        case Reduce(reduction="prod"):
            return _expand_product(node)
    return node


def _expand_product(node: Reduce) -> Operation:
    """Express `node` as a tree of pairwise products. It needs no division, so zero factors are safe."""
    factors, counts = node.arguments[0], np.diff(node.starts)
    while True:
        left, right, counts = pair_adjacent_indices(counts)
        padded = build.join([factors, build.make_constant(1.0)])
        factors = build.apply("multiply", build.take(padded, left), build.take(padded, right))
        if factors.size == node.size:
            return Reshape(node.shape, node.span, (factors,))
