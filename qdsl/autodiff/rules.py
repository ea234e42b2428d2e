"""Differentiation rules for elementwise functions, and for operations that rearrange or sum elements."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints, compute_offsets
from qdsl.autodiff.hessian import HessianAccumulator
from qdsl.autodiff.jacobians import Jacobian, Tangent, materialize_tangent, stack_jacobians, sum_segments, unbroadcast
from qdsl.autodiff.partials import ONE, Partials, multiply_factors
from qdsl.model import build
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import Apply, Lookup, Node, Operation, Reduce, Take

type TangentLookup = Callable[[Node], Tangent]


class Rule(ABC):
    """The chain rule at `node`, with respect to its arguments at `slots`."""

    def __init__(self, node: Operation, slots: tuple[int, ...], evaluator: Evaluator) -> None:
        self.node, self.slots, self.evaluator = node, slots, evaluator

    @abstractmethod
    def jvp(self, get_tangent: TangentLookup) -> Tangent:
        """Compute the node's tangent from those that `get_tangent` returns for its arguments (forward mode)."""

    @abstractmethod
    def vjp(self, slot: int, adjoint: Floats) -> Floats:
        """Compute the gradient of `sum(adjoint * node)` with respect to argument `slot` (reverse mode)."""

    def accumulate_hessian(self, adjoint: Floats, get_tangent: TangentLookup, accumulator: HessianAccumulator) -> None:  # noqa: B027
        """Add the node's own second-order term of the Hessian of `sum(adjoint * node)` to `accumulator`."""

    def compute_input_jacobian(self, slot: int, get_tangent: TangentLookup) -> Jacobian:
        argument = self.node.arguments[slot]
        return materialize_tangent(get_tangent(argument) if slot in self.slots else {}, argument.shape)


class ElementwiseRule(Rule):
    node: Apply

    @cached_property
    def partials(self) -> Partials:
        return Partials(self.node, self.evaluator)

    def _evaluate_partial(self, slot: int) -> Array:
        partial = self.partials.evaluate(slot)
        assert partial is not None
        return partial

    def jvp(self, get_tangent: TangentLookup) -> Tangent:
        tangent: Tangent = {}
        for slot in self.slots:
            for term, scale in get_tangent(self.node.arguments[slot]).items():
                scaled = multiply_factors(scale, self._evaluate_partial(slot))
                tangent[term] = np.asarray(tangent[term] + scaled) if term in tangent else scaled
        return tangent

    def vjp(self, slot: int, adjoint: Floats) -> Floats:
        return unbroadcast(
            multiply_factors(self._evaluate_partial(slot), adjoint), self.node.shape, self.node.arguments[slot].shape
        )

    def accumulate_hessian(self, adjoint: Floats, get_tangent: TangentLookup, accumulator: HessianAccumulator) -> None:
        if self.node.primitive == "add":  # it may have thousands of terms, and so millions of pairs
            return
        for first, second in itertools.combinations_with_replacement(self.slots, 2):
            if (second_partial := self.partials.evaluate(first, second)) is not None:
                left, right = get_tangent(self.node.arguments[first]), get_tangent(self.node.arguments[second])
                if first == second:
                    accumulator.add_square(left, multiply_factors(second_partial, adjoint), self.node.shape)
                else:
                    accumulator.add_product(left, right, multiply_factors(second_partial, adjoint), self.node.shape)


class ReshapeRule(Rule):
    def jvp(self, get_tangent: TangentLookup) -> Tangent:
        return {self.compute_input_jacobian(0, get_tangent).reshape(self.node.shape): ONE}

    def vjp(self, slot: int, adjoint: Floats) -> Floats:
        return adjoint.reshape(self.node.arguments[0].shape)


class SelectionRule(Rule):
    """Selects elements of the first argument: by a constant index, by a variable index, or as a minimum or maximum."""

    @cached_property
    def index(self) -> Ints:
        node, source = self.node, self.node.arguments[0]
        if isinstance(node, Take):
            return node.index
        if isinstance(node, Reduce):
            extremum_indices = build.reduce("arg" + node.reduction, source, node.starts, node.shape)
            return np.asarray(self.evaluator.evaluate_node(extremum_indices) + node.starts[:-1].reshape(node.shape))
        assert isinstance(node, Lookup)
        flat_indices = build.lookup(
            build.make_constant(np.arange(source.size).reshape(source.shape)), node.arguments[1:]
        )
        return np.asarray(np.nan_to_num(self.evaluator.evaluate_node(flat_indices)), np.int64)

    def jvp(self, get_tangent: TangentLookup) -> Tangent:
        return {self.compute_input_jacobian(0, get_tangent).take(self.index): ONE}

    def vjp(self, slot: int, adjoint: Floats) -> Floats:
        source = self.node.arguments[0]
        return (
            np.bincount(self.index.ravel(), adjoint.ravel(), source.size)
            .astype(float, copy=False)
            .reshape(source.shape)
        )


class JoinRule(Rule):
    @cached_property
    def _starts(self) -> Ints:
        return compute_offsets(np.array([argument.size for argument in self.node.arguments]))

    def jvp(self, get_tangent: TangentLookup) -> Tangent:
        return {
            stack_jacobians(
                [self.compute_input_jacobian(slot, get_tangent) for slot in range(len(self.node.arguments))]
            ): ONE
        }

    def vjp(self, slot: int, adjoint: Floats) -> Floats:
        return adjoint[self._starts[slot] : self._starts[slot + 1]].reshape(self.node.arguments[slot].shape)


class SumRule(Rule):
    node: Reduce

    def jvp(self, get_tangent: TangentLookup) -> Tangent:
        [terms] = self.node.arguments
        return sum_segments(get_tangent(terms), terms.shape, self.node.starts, self.node.shape)

    def vjp(self, slot: int, adjoint: Floats) -> Floats:
        return np.repeat(adjoint.ravel(), np.diff(self.node.starts)).reshape(self.node.arguments[0].shape)
