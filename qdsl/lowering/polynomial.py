"""The polynomial strategy: exact expansion of sums and products. Other nodes are delegated to the other strategies."""

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np

from qdsl._utils.arrays import (
    Array,
    Ints,
    Shape,
    broadcast_indices,
    compute_segment_ids,
    concatenate_ranges,
    pair_adjacent_indices,
)
from qdsl.lowering.analysis import ExpressionAnalysis, is_integer_power
from qdsl.lowering.builder import ProblemBuilder
from qdsl.lowering.undefined_values import find_undefined_rows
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
from qdsl.model.variables import Variable
from qdsl.problem import Polynomials, Terms


class Expander:
    """Expands the flattened elements of a node to polynomials in the builder's variables."""

    def __init__(self, builder: ProblemBuilder, expand_non_polynomial: Callable[[Node, Expander], Polynomials]) -> None:
        self.builder, self._expand_non_polynomial = builder, expand_non_polynomial
        self.analysis = ExpressionAnalysis(builder.should_expand)
        roots = [block.node for statement in builder.program.statements for block in statement.blocks]
        nodes = sort_topologically(roots)
        parent_counts = Counter(child for node in nodes for child in node.children)
        self.variable_lookups = {node for node in nodes if isinstance(node, Lookup) and node.arguments[0].uses}
        """The lookups whose source array has variables."""
        self.shared_nodes = {node for node, count in parent_counts.items() if count > 1}
        self._cache: dict[Node, Polynomials] = {}
        self.auxiliaries: dict[Node, Polynomials] = {}
        """The nodes lowered with auxiliary variables, so that none gets them twice."""
        self.required_conditions: set[tuple[Node, bool, bytes, bytes]] = set()
        """The shared conditions that are already constrained, with their truth value, elements and weights."""

    def __call__(self, node: Node) -> Polynomials:
        if (expressions := self._cache.get(node)) is None:
            expressions = self._expand_node(node)
            if node in self.shared_nodes and not isinstance(node, Read | Constant):
                expressions = self._merge_if_large(
                    expressions
                )  # or a chain of definitions could double its terms at each link
            # Other nodes are not cached, to save memory; a non-polynomial may have created auxiliary variables.
            if node in self.shared_nodes or not self.analysis.is_polynomial(node):
                self._cache[node] = expressions
        return expressions

    def expand_to_shape(self, node: Node, shape: Shape) -> Polynomials:
        """Expand `node` and broadcast it to `shape`."""
        expressions = self(node)
        return (
            expressions
            if node.shape == shape
            else self.take_rows(expressions, broadcast_indices(node.shape, shape).ravel())
        )

    def take_rows(self, expressions: Polynomials, rows: Ints) -> Polynomials:
        if len(rows) == len(expressions) and np.array_equal(rows, np.arange(len(rows))):
            return expressions
        if (
            len(rows) * expressions.term_count > self.builder.limits.terms
            and expressions.term_counts.max(initial=0) > 1
        ):
            expressions = self._merge_if_large(expressions)
            self.builder.check_term_count(expressions.term_counts[rows].sum(dtype=float))
        return expressions.take_rows(rows)

    def multiply(self, left: Polynomials, right: Polynomials) -> Polynomials:
        left, right = self._merge_if_large(left), self._merge_if_large(right)
        limits, degree = self.builder.limits, left.degree + right.degree
        if left.term_count * right.term_count * degree > limits.terms:
            count = left.term_counts @ right.term_counts.astype(float)
            self.builder.check_term_count(count)
            message = (
                f"this statement would expand to {count:,.0f} terms of degree up to {degree}, as large as {{}} pairs"
            )
            limits.check("terms", count * degree / 2, message, self.builder.span)
        product = left.multiply_rows(right)
        return self.builder.merge_terms(product) if product.degree > 2 else product

    def _collect_within_limit(self, parts: Iterable[Polynomials]) -> list[Polynomials]:
        """List `parts`, checking their total term count against the limit."""
        selected, terms = [], 0
        for part in parts:
            selected.append(part)
            terms += part.term_count
            self.builder.check_term_count(terms)
        return selected

    def _merge_if_large(self, expressions: Polynomials) -> Polynomials:
        return self.builder.merge_terms(expressions) if expressions.term_count > 2 * len(expressions) else expressions

    def _expand_node(self, node: Node) -> Polynomials:
        match node:
            case Constant():
                return Polynomials(node.value.astype(float).ravel())
            case Read():
                return self._expand_variable(node.variable)
            case Take(arguments=(source,)):
                return self.take_rows(self(source), node.index.ravel())
            case Reshape(arguments=(source,)):
                return self(source)
            case Join() if variables := _match_uniform_variables(node):
                return self._expand_uniform_variables(variables)
            case Join():
                return Polynomials.stack(self._collect_within_limit(map(self, node.arguments)))
            case Apply(primitive="add"):
                return Polynomials.add(
                    self._collect_within_limit(self.expand_to_shape(term, node.shape) for term in node.arguments)
                )
            case Apply(primitive="negate", arguments=(operand,)):
                return self(operand).scale_rows(-1.0)
            case Apply(primitive="multiply", arguments=(Constant() as scale, operand) | (operand, Constant() as scale)):
                return self.expand_to_shape(operand, node.shape).scale_rows(flatten_factor(scale.value, node.shape))
            case Apply(primitive="divide", arguments=(operand, Constant() as scale)):
                return self.expand_to_shape(operand, node.shape).scale_rows(flatten_factor(1 / scale.value, node.shape))
            case Apply(primitive="multiply", arguments=(left, right)):
                sides = self.expand_to_shape(left, node.shape), self.expand_to_shape(right, node.shape)
                if self.analysis.is_polynomial(node):
                    return self.multiply(*sides)
                # A side that cancels to nothing must not hide that the other is undefined.
                return self.multiply(*sides).add_constant(
                    np.where(np.logical_or(*map(find_undefined_rows, sides)), np.nan, 0)
                )
            case Apply(primitive="power", arguments=(base, Constant(value=exponent))) if is_integer_power(exponent):
                return self._expand_power(
                    self.expand_to_shape(base, node.shape), flatten_factor(exponent, node.shape).astype(np.int64)
                )
            case Reduce(reduction="sum", arguments=(source,)):
                return self(source).sum_rows_into(compute_segment_ids(np.diff(node.starts)), node.size)
            case Reduce(reduction="prod", arguments=(source,)):
                return self._expand_products(self(source), np.diff(node.starts))
            case MatMul():
                return self._expand_matmul(node)
        return self._expand_non_polynomial(node, self)

    def _expand_variable(self, variable: Variable) -> Polynomials:
        ids = self.builder.variable_map.decision_ids[variable.name].reshape(len(variable.digits), variable.size)
        if variable.options is not None:
            sizes = self.builder.domain_sizes[ids[0]]
            indicators = concatenate_ranges(self.builder.ensure_indicators(ids[0]), sizes)
            option_offsets = np.tile(variable.options - variable.options.min(), variable.size).astype(float)
            return Polynomials.from_blocks(
                variable.lower.ravel(),
                [Terms(compute_segment_ids(sizes), indicators[:, None], option_offsets).select(option_offsets != 0)],
            )
        digits = zip(ids, variable.digits, strict=True)
        parts = [
            Polynomials.from_variables(element_ids).scale_rows((digit.step * (digit.size > 1)).ravel())
            for element_ids, digit in digits
        ]
        return Polynomials.add(parts).add_constant(variable.lower.ravel())

    def _expand_uniform_variables(self, variables: list[Variable]) -> Polynomials:
        """Expand the concatenation of one-digit `variables` at once, for programs with thousands of declarations."""
        decision_ids = self.builder.variable_map.decision_ids
        ids = np.concatenate([decision_ids[variable.name].ravel() for variable in variables])
        steps = np.concatenate([variable.digits[0].step.ravel() for variable in variables])
        lower = np.concatenate([variable.lower.ravel() for variable in variables])
        return (
            Polynomials.from_variables(ids).scale_rows(steps * (self.builder.domain_sizes[ids] > 1)).add_constant(lower)
        )

    def _expand_power(self, base: Polynomials, exponent: Array) -> Polynomials:
        result = Polynomials(np.ones(len(base)))
        while exponent.any():
            odd, exponent = exponent % 2, exponent // 2
            result = self.multiply(result, base.scale_rows(odd).add_constant(1 - odd))
            base = base.scale_rows(exponent > 0)
            base = self.multiply(base, base)
        return result

    def _expand_products(self, factors: Polynomials, counts: Ints) -> Polynomials:
        """Return the product of each segment of `factors`, by a tree reduction."""
        while (counts != 1).any():
            left, right, counts = pair_adjacent_indices(counts)
            padded = Polynomials.stack([factors, Polynomials(np.ones(1))])
            factors = self.multiply(padded.take_rows(left), padded.take_rows(right))
        return factors

    def _expand_matmul(self, node: MatMul) -> Polynomials:
        result, *elements = _index_matmul_products(node)
        for side, data in enumerate(node.arguments):
            if isinstance(data, Constant):
                self.builder.check_term_count(result.size // max(1, data.size) * int(np.count_nonzero(data.value)))
                present = (data.value != 0).ravel()[elements[side]]
                terms = self.take_rows(self(node.arguments[1 - side]), elements[1 - side][present])
                return terms.scale_rows(data.value.ravel()[elements[side][present]]).sum_rows_into(
                    result[present], node.size
                )
        self.builder.check_term_count(result.size)
        left, right = (
            self.take_rows(self(side), element_ids.ravel())
            for side, element_ids in zip(node.arguments, elements, strict=True)
        )
        return self.multiply(left, right).sum_rows_into(result.ravel(), node.size)


def _match_uniform_variables(node: Join) -> list[Variable]:
    """Return the variables that `node` concatenates if all have evenly spaced values, else an empty list."""
    variables = [argument.variable for argument in node.arguments if isinstance(argument, Read)]
    is_uniform = all(len(variable.digits) == 1 and variable.options is None for variable in variables)
    return variables if is_uniform and len(variables) == len(node.arguments) else []


def flatten_factor(values: Array, shape: Shape) -> Array:
    """Return `values` broadcast to `shape` and flattened, or as a scalar if there is only one."""
    return np.broadcast_to(values, shape).ravel() if values.size != 1 else values.reshape(())


def _index_matmul_products(node: MatMul) -> tuple[Ints, ...]:
    """Return the result, left and right element index of each scalar product, as broadcast views."""
    left, right = (np.arange(side.size).reshape(side.shape) for side in node.arguments)
    left, right = np.atleast_2d(left)[..., :, :, None], (right[:, None] if right.ndim == 1 else right)[..., None, :, :]
    shape = np.broadcast_shapes(left.shape, right.shape)
    result = np.arange(node.size).reshape(*shape[:-2], 1, shape[-1])
    # With the summed axis last, the terms come out sorted.
    return tuple(elements.mT for elements in np.broadcast_arrays(result, left, right))
