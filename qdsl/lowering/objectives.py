"""Objectives: each is split at its sums and constant factors, and every term goes to the strategy that fits it."""

import math
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Array, Floats, broadcast_indices, compute_offsets
from qdsl.lowering.differentiability import check_differentiable
from qdsl.lowering.graph_strategy import add_graph_objective, try_exact_lowering
from qdsl.lowering.lowered_model import NonlinearTerm
from qdsl.lowering.polynomial import Expander
from qdsl.lowering.strategy_selection import NoStrategyError, lower_non_polynomial
from qdsl.lowering.tabulation import Tables, select_scope_filter, tabulate_node
from qdsl.lowering.undefined_values import is_partial_function, require_finite
from qdsl.model.graph import (
    DISCRETE,
    FREE,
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
from qdsl.problem import ConstraintBlock, Cost, Polynomials, Terms

_MAX_GRID_PRODUCTS = 200_000
_MAX_FACTORS = 8
_MIN_LARGE_CONSTANT = 1e5
_MIN_CONSTANT_TO_RANGE = 1e3


def add_objective(roots: list[tuple[Node, Array | float]], expander: Expander) -> None:
    """Add the sum of `weights * node` over `roots` to the minimised objective."""
    _ObjectiveSplitter(expander).add_roots(roots)


class _ObjectiveSplitter:
    def __init__(self, expander: Expander) -> None:
        self.expander, self.builder, self.analysis = expander, expander.builder, expander.analysis
        self.weights: dict[Node, Floats] = {}
        self.costs: list[Polynomials] = []
        self.squares: list[tuple[Polynomials, Floats]] = []
        self.graph_summands: list[tuple[Node, Floats]] = []

    def add_roots(self, roots: list[tuple[Node, Array | float]]) -> None:
        for node, weights in roots:
            self._propagate_weights(node, np.broadcast_to(weights, node.shape).astype(float).ravel())
        # Parents first, so that a node with several parents is visited once, with its weights added up.
        for node in reversed(sort_topologically(node for node, _ in roots)):
            node_weights = self.weights.pop(node, None)
            if node_weights is not None and node_weights.any() and not self._split_node(node, node_weights):
                self._add_term(node, node_weights)
        if self.graph_summands:
            add_graph_objective(self.graph_summands, self.builder)
        if self.squares:
            self._add_squares()
        if self.costs:
            self.builder.costs.append(Cost(require_finite(Polynomials.add(self.costs)), self.builder.source))

    def _add_squares(self) -> None:
        expressions = require_finite(
            self.builder.merge_terms(Polynomials.stack([expressions for expressions, _ in self.squares]))
        )
        weights, zeros = np.concatenate([weights for _, weights in self.squares]), np.zeros(len(expressions))
        if (is_large := np.abs(expressions.constant) > _MIN_LARGE_CONSTANT).any():
            # (c + f)^2 = f^2 + c * (2 f + c): where f cannot cancel c, the c^2 would round f^2 away.
            lower, upper = expressions.compute_bounds(self.builder.domain_sizes)
            offset = np.where(
                is_large & (np.abs(expressions.constant) > _MIN_CONSTANT_TO_RANGE * (upper - lower)),
                expressions.constant,
                0,
            )
            expressions = expressions.add_constant(-offset)
            self.costs.append(expressions.scale_rows(2.0).add_constant(offset).scale_rows(offset * weights).sum_rows())
        max_magnitudes = np.maximum(*map(np.abs, expressions.compute_bounds(self.builder.domain_sizes)))
        if not np.isfinite(max_magnitudes**2 @ np.abs(weights)):
            raise FloatingPointError
        is_integer = expressions.constant == np.rint(expressions.constant)
        for block in expressions.blocks:
            is_integer[block.row[block.coefficient != np.rint(block.coefficient)]] = False
        self.builder.constraints.append(
            ConstraintBlock(expressions, zeros, zeros, weights, is_integer, False, self.builder.source)
        )

    def _propagate_weights(self, node: Node, weights: Floats, index: Array | None = None) -> None:
        if not np.isfinite(weights).all():
            raise FloatingPointError
        if index is not None:
            weights = np.bincount(index, weights, node.size).astype(float, copy=False)
        self.weights[node] = self.weights[node] + weights if node in self.weights else weights

    def _propagate_broadcast(self, node: Node, child: Node, weights: Floats) -> None:
        self._propagate_weights(
            child, weights, None if child.size == node.size else broadcast_indices(child.shape, node.shape).ravel()
        )

    def _split_node(self, node: Node, weights: Floats) -> bool:
        """Propagate `weights` to the children if `node` is linear in them but not affine in discrete variables."""
        if self.analysis.is_affine(node) and not node.uses & FREE:
            return False
        match node:
            case Apply(primitive="add" | "negate"):
                for term in node.arguments:
                    self._propagate_broadcast(node, term, weights if node.primitive == "add" else -weights)
            case Apply(primitive="multiply", arguments=(Constant() as scale, term) | (term, Constant() as scale)):
                self._propagate_broadcast(node, term, _scale_weights(weights, scale.value, node))
            case Apply(primitive="divide", arguments=(term, Constant() as scale)):
                self._propagate_broadcast(node, term, _scale_weights(weights, 1 / scale.value, node))
            case Reshape() | Take():
                self._propagate_weights(
                    node.arguments[0], weights, node.index.ravel() if isinstance(node, Take) else None
                )
            case Join():
                starts = compute_offsets(np.array([part.size for part in node.arguments]))
                for part, node_weights in zip(node.arguments, np.split(weights, starts[1:-1]), strict=True):
                    self._propagate_weights(part, node_weights)
            case Reduce(reduction="sum"):
                self._propagate_weights(node.arguments[0], np.repeat(weights, np.diff(node.starts)))
            case MatMul(arguments=(Constant(value=data), term)) if data.ndim <= 2 and len(term.shape) <= 2:
                data = np.atleast_2d(data)
                self._propagate_weights(term, (data.T @ weights.reshape(len(data), -1)).ravel())
            case MatMul(arguments=(term, Constant(value=data))) if data.ndim <= 2:
                data = data.reshape(len(data), -1)
                self._propagate_weights(term, (weights.reshape(-1, data.shape[1]) @ data.T).ravel())
            case _:
                return False
        return True

    def _add_term(self, node: Node, weights: Floats) -> None:
        if not self.analysis.needs_taylor(node) and not self._is_wide_product(node):
            try:
                return self._add_discrete_term(node, weights)
            except NoStrategyError:
                if not self.analysis.allows_taylor(node):
                    raise
        check_differentiable(node)
        self.builder.record_strategy("Taylor")
        self.builder.nonlinear_terms.append(NonlinearTerm(node, weights.reshape(node.shape), self.builder.source))

    def _add_discrete_term(self, node: Node, weights: Floats) -> None:
        cost_count, square_count = len(self.costs), len(self.squares)

        def lower_exactly() -> None:
            self._add_exactly(node, weights)
            if not self.analysis.is_polynomial(node):
                for expressions in (*self.costs[cost_count:], *(base for base, _ in self.squares[square_count:])):
                    require_finite(expressions)

        if not try_exact_lowering(node, weights, lower_exactly, self.expander):
            del self.costs[cost_count:], self.squares[square_count:]
            self.graph_summands.append((node, weights))

    def _is_wide_product(self, node: Node) -> bool:
        """Detect a nonsmooth times a smooth factor, as in a Laplace density: each pair of grid points is a term."""
        if not self.analysis.is_arithmetic(node) or not self.analysis.allows_taylor(node):
            return False
        names = {part.variable.name for part in sort_topologically([node]) if isinstance(part, Read)}
        value_counts = (
            self.builder.domain_sizes[self.builder.variable_map.decision_ids[name]].prod(axis=0, dtype=float)
            for name in names
        )
        return node.size * math.prod(node_weights.max(initial=1) for node_weights in value_counts) > _MAX_GRID_PRODUCTS

    def _add_exactly(self, node: Node, weights: Floats) -> None:
        if self.analysis.is_polynomial(node) and node.uses:
            self.builder.record_strategy("polynomial")
        if not self.analysis.is_polynomial(node) and self._add_non_polynomial(node, weights):
            return
        if base := match_sum_of_squares(node):
            weights = np.repeat(weights, base.size) if isinstance(node, MatMul) else weights
            expressions, nonzero = self.expander(base), np.flatnonzero(weights)
            self.squares.append(
                (expressions if len(nonzero) == len(expressions) else expressions.take_rows(nonzero), weights[nonzero])
            )
        elif (cost := self._expand_binary_pairs(node, weights)) is not None:
            self.costs.append(cost)
        else:
            self.costs.append(self.expander(node).scale_rows(weights).sum_rows())

    def _expand_binary_pairs(self, node: Node, weights: Floats) -> Polynomials | None:
        """Expand a sum of `F[i, j] * x[i] * x[j]` over binaries without expanding each factor."""
        data, indexed_bits, pending = [], list[tuple[Array, Array]](), [node]
        while pending:
            match part := pending.pop():
                case Constant():
                    data.append(part.value)
                case Apply(primitive="multiply") if (
                    part.shape == node.shape and len(indexed_bits) + len(data) < _MAX_FACTORS
                ):
                    pending += part.arguments
                case Take(arguments=(Read(variable=variable),)) if (
                    part.shape == node.shape and variable.kind == "binary"
                ):
                    indexed_bits.append(
                        (self.builder.variable_map.decision_ids[variable.name].ravel(), part.index.ravel())
                    )
                case _:
                    return None
        if len(indexed_bits) != 2:
            return None
        coefficients = weights.reshape(node.shape).copy()
        for factor in data:
            coefficients *= factor
        nonzero = np.flatnonzero((coefficients.ravel() != 0) & (weights != 0))
        variables = np.empty((2, len(nonzero)), np.int64)
        for column, (ids, index) in zip(variables, indexed_bits, strict=True):
            ids.take(index[nonzero], out=column)
        terms = Terms(np.zeros(len(nonzero), np.int64), variables.T, coefficients.ravel()[nonzero])
        return Polynomials.from_blocks(np.zeros(1), [terms])

    def _add_non_polynomial(self, node: Node, weights: Floats) -> bool:
        """Return False for a product that cannot be tabulated; its factors are then lowered separately."""
        nonzero = np.flatnonzero(weights)
        lowered: Tables | Polynomials | None
        if self.analysis.is_arithmetic(node):
            lowered = tabulate_node(node, nonzero, self.expander, select_scope_filter(node, self.analysis))
        else:
            lowered = lower_non_polynomial(node, nonzero, self.expander)
        if isinstance(lowered, Tables):
            is_partial = (
                node.uses == DISCRETE
                and not lowered.is_finite
                and is_partial_function(node, weights != 0, self.builder.program)
            )
            self._add_factors(lowered, weights[nonzero], is_partial, infinity_forbids=isinstance(node, Lookup))
        elif lowered is not None:
            self.costs.append(lowered.scale_rows(weights[nonzero]).sum_rows())
        return lowered is not None

    def _add_factors(self, tables: Tables, weights: Floats, is_partial: bool, infinity_forbids: bool) -> None:
        """Add `tables` as soft factors. With `is_partial`, every non-finite entry is forbidden."""
        for indices, factors in tables.blocks:
            factors = replace(factors, weight=weights[indices])
            if not factors.scope.shape[1]:
                self.costs.append(Polynomials(np.array([factors.entries[factors.offset] @ factors.weight])))
                continue
            infinite = ~np.isfinite(factors.entries) if is_partial else np.isinf(factors.entries)
            if infinite.any() and (is_partial or infinity_forbids):
                # A cost of `inf` in the data forbids that entry.
                signs = np.outer(np.unique(np.sign(factors.weight)), np.unique(factors.entries[infinite]))
                if not is_partial and not (signs > 0).all():
                    raise FloatingPointError
                automatic = np.full(len(factors), np.nan)
                self.builder.factors.append(replace(factors, weight=automatic, entries=infinite * 1.0, is_hard=True))
                factors = replace(factors, entries=np.where(infinite, 0, factors.entries))
            if not np.isfinite(factors.entries).all():
                raise FloatingPointError
            self.builder.factors.append(factors)


def _scale_weights(weights: Floats, scale: Array, node: Node) -> Floats:
    product = (weights.reshape(node.shape) * scale).ravel()
    return product if np.isfinite(scale).all() else np.where(weights == 0, 0, product)


def match_sum_of_squares(node: Node) -> Node | None:
    """Return the base if `node` is its elementwise square or its dot product with itself, else None."""
    match node:
        case Apply(primitive="power", arguments=(base, Constant(value=power))) if power.size == 1 and power == 2:
            return base
        case Apply(primitive="multiply", arguments=(left, right)) if left is right:
            return left
        case MatMul(arguments=(left, right)) if left is right and len(left.shape) == 1:
            return left
    return None
