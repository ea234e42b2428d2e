"""Translating the expression graph, node by node, to flat array symbols.

dwave-optimization has no NaN, and refuses an operation whose bounds allow one. So each argument is clamped to its
function's domain, and a mask records where that changed it. As in the evaluator, a comparison is false there.
"""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import dwave.optimization as optimization
import numpy as np

from qdsl._utils.arrays import Array, Ints, Shape, group_equal_rows
from qdsl.errors import ModelError, Span
from qdsl.formats.nonlinear_model.rewriting import rewrite_node
from qdsl.model.evaluator import ROUNDING_TOLERANCE
from qdsl.model.graph import (
    Apply,
    Constant,
    Join,
    Lookup,
    MatMul,
    Node,
    Read,
    Reduce,
    Reshape,
    Take,
    sort_topologically,
)

type Symbol = Any

_INFINITY = 1e18  # replaces an infinite constant, such as the padding of a minimum
_MIN_POSITIVE = 1e-300
_EMPTY_REDUCTIONS = {"sum": 0, "prod": 1, "any": 0, "all": 1}
_TOTAL_FUNCTIONS: dict[str, Callable[..., Symbol]] = {
    "add": optimization.add,
    "negate": operator.neg,
    "multiply": optimization.multiply,
    "exp": optimization.exp,
    "sin": optimization.sin,
    "cos": optimization.cos,
    "tanh": optimization.tanh,
    "sigmoid": optimization.expit,
    "abs": optimization.absolute,
    "min": optimization.minimum,
    "max": optimization.maximum,
}


class Term(NamedTuple):
    values: Symbol
    is_defined: Symbol | None = None
    """None if every element always is."""


class GraphTranslator:
    def __init__(self, model: optimization.Model, variables: Mapping[str, Symbol]) -> None:
        self._model, self._variables = model, variables
        self._terms: dict[Node, Term] = {}

    def translate(self, root: Node, span: Span | None) -> Term:
        """Return the flattened elements of `root`. An error points at `span` if its node has no position."""
        for node in sort_topologically([root], self._terms):
            if node in self._terms:
                continue
            if not node.size:
                self._terms[node] = Term(self._create_constant(np.zeros(0)))
            elif (rewritten := rewrite_node(node)) is not None:
                term = self.translate(rewritten, node.span or span)
                self._terms[node] = self._broadcast(term, rewritten.shape, node.shape)
            elif term_or_none := self._translate_node(node, [self._terms[child] for child in node.children]):
                self._terms[node] = term_or_none
            else:
                name = getattr(node, "primitive", None) or getattr(node, "reduction", type(node).__name__.lower())
                message = f"Leap's nonlinear solver cannot express this `{name}` of variables"
                raise ModelError(message, node.span or span, hint="use `--backend hybrid`, or the default backend")
        return self._terms[root]

    def _translate_node(self, node: Node, terms: list[Term]) -> Term | None:
        match node:
            case Constant():
                is_nan = np.isnan(values := node.value.astype(float))
                values = np.nan_to_num(values, posinf=_INFINITY, neginf=-_INFINITY)
                return Term(self._create_constant(values), self._create_constant(~is_nan) if is_nan.any() else None)
            case Read():
                return Term(self._variables[node.variable.name])
            case Reshape():
                return terms[0]
            case Take():
                return self._take(terms[0], node.index)
            case Join():
                return self._concatenate(terms)
            case Reduce() if node.reduction != "alldiff":
                return self._reduce(node, terms[0])
            case MatMul():
                return self._multiply_matrices(node, terms)
            case Lookup():
                return self._look_up(node, terms[0], self._broadcast_all(node, node.arguments[1:]))
            case Apply():
                return self._apply(node.primitive, self._broadcast_all(node, node.arguments))
        return None

    def _create_constant(self, values: Array) -> Symbol:
        return self._model.constant(np.array(values, float).ravel())

    def _take(self, term: Term, index: Ints) -> Term:
        if np.array_equal(index.ravel(), np.arange(term.values.size())):
            return term
        indices = self._create_constant(index.ravel())
        return Term(*(None if symbol is None else symbol[indices] for symbol in term))

    def _broadcast(self, term: Term, shape: Shape, target: Shape) -> Term:
        return self._take(term, np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), target))

    def _broadcast_all(self, node: Node, arguments: Sequence[Node]) -> list[Term]:
        return [self._broadcast(self._terms[argument], argument.shape, node.shape) for argument in arguments]

    def _get_mask(self, term: Term) -> Symbol:
        return self._create_constant(np.ones(term.values.size())) if term.is_defined is None else term.is_defined

    def _concatenate(self, terms: Sequence[Term]) -> Term:
        if len(terms := [term for term in terms if term.values.size()]) == 1:
            return terms[0]
        has_mask = any(term.is_defined is not None for term in terms)
        mask = optimization.concatenate([self._get_mask(term) for term in terms]) if has_mask else None
        return Term(optimization.concatenate([term.values for term in terms]), mask)

    def _reduce(self, node: Reduce, term: Term) -> Term:
        """Reduce the segments of each length together, as the rows of a matrix."""
        term = Term(to_truth_symbol(term)) if node.reduction in ("any", "all") else term
        counts, parts = np.diff(node.starts), []
        for group in (groups := group_equal_rows(counts)):
            if not (count := int(counts[group[0]])):
                parts.append(Term(self._create_constant(np.full(len(group), _EMPTY_REDUCTIONS[node.reduction]))))
                continue
            values, mask = self._take(term, node.starts[group, None] + np.arange(count))
            reduced = getattr(values.reshape(len(group), count), node.reduction)(axis=1)
            parts.append(Term(reduced, None if mask is None else mask.reshape(len(group), count).all(axis=1)))
        return self._take(self._concatenate(parts), np.argsort(np.concatenate(groups)))

    def _multiply_matrices(self, node: MatMul, terms: list[Term]) -> Term:
        def multiply(*symbols: Symbol) -> Symbol:
            shaped = (symbol.reshape(each.shape) for symbol, each in zip(symbols, node.arguments, strict=True))
            return optimization.matmul(*shaped).reshape(node.size)

        if not terms[0].values.size():
            return Term(self._create_constant(np.zeros(node.size)))
        product = multiply(*(term.values for term in terms))
        if all(term.is_defined is None for term in terms):
            return Term(product)
        return Term(product, multiply(*map(self._get_mask, terms)) == node.arguments[0].shape[-1])

    def _look_up(self, node: Lookup, source: Term, indices: list[Term]) -> Term:
        masks, flat_index = [index.is_defined for index in indices], None
        for (index, _), length in zip(indices, node.arguments[0].shape, strict=True):
            info, clamped = index.info(), index
            if not (info.integral and info.min >= 0 and info.max < length):
                clamped = optimization.minimum(optimization.maximum(optimization.rint(index), 0), length - 1)
                masks.append(clamped == index)
            flat_index = clamped if flat_index is None else flat_index * length + clamped
        masks.append(None if source.is_defined is None else source.is_defined[flat_index])
        return Term(source.values[flat_index], _conjoin(*masks))

    def _apply(self, name: str, terms: list[Term]) -> Term | None:
        values, mask = [term.values for term in terms], _conjoin(*(term.is_defined for term in terms))
        first, last = values[0], values[-1]
        match name:
            case "==" | "!=" | "<" | "<=":
                return Term(_conjoin(_compare(name, first, last), mask))
            case "not":
                return Term(optimization.logical_not(to_truth_symbol(terms[0])))
            case "and" | "or":
                return Term(reduce(getattr(optimization, f"logical_{name}"), map(to_truth_symbol, terms)))
            case "where":
                condition, has_mask = to_truth_symbol(terms[0]), any(each.is_defined is not None for each in terms[1:])
                mask = optimization.where(condition, *map(self._get_mask, terms[1:])) if has_mask else None
                return Term(optimization.where(condition, *values[1:]), mask)
            case "divide":
                if last.info().min > 0 or last.info().max < 0:
                    return Term(first / last, mask)
                return Term(optimization.safe_divide(first, last), _conjoin(mask, optimization.logical(last)))
            case "log" | "sqrt":
                minimum, function = _MIN_POSITIVE if name == "log" else 0.0, getattr(optimization, name)
                if first.info().min >= minimum:
                    return Term(function(first), mask)
                return Term(function(optimization.maximum(first, minimum)), _conjoin(mask, first >= minimum))
            case "floor":
                nearest = optimization.rint(first)
                return Term(nearest - _compare("<", first, nearest), mask)
        return Term(_TOTAL_FUNCTIONS[name](*values), mask) if name in _TOTAL_FUNCTIONS else None


def to_truth_symbol(term: Term) -> Symbol:
    """Return whether each element of `term` is defined and not zero."""
    info = term.values.info()
    is_logical = info.integral and info.min >= 0 and info.max <= 1
    return _conjoin(term.values if is_logical else optimization.logical(term.values), term.is_defined)


def _conjoin(*masks: Symbol | None) -> Symbol | None:
    present = [mask for mask in masks if mask is not None]
    return reduce(optimization.logical_and, present) if present else None


def _compare(name: str, left: Symbol, right: Symbol) -> Symbol:
    """Compare integers exactly, and other numbers with a tolerance for the rounding error of each side."""
    if name in ("!=", "<"):
        return optimization.logical_not(_compare("==" if name == "!=" else "<=", right, left))
    if left.info().integral and right.info().integral:
        return left == right if name == "==" else left <= right
    tolerance = ROUNDING_TOLERANCE * (abs(left) + abs(right) + _compute_cancellation_scale(left, right))
    return (abs(left - right) if name == "==" else left - right) <= tolerance


def _compute_cancellation_scale(*symbols: Symbol) -> float:
    """Estimate the size of the terms that may cancel in `symbols` from their bounds, which can be loose, up to 1."""
    return min(1.0, max(max(abs(symbol.info().min), abs(symbol.info().max)) for symbol in symbols))
