"""Taylor polynomials of any order: f(a + d) = sum over k of f^(k)(a) d^k / k!, composed node by node.

Products are truncated at the order. The polynomials are sparse, so cost follows the number of interacting variables.
"""

import itertools
import math

import numpy as np

from qdsl._utils.arrays import Floats, Ints, Shape, broadcast_indices, compute_segment_ids, find_unique_rows
from qdsl.autodiff.derivatives import Derivatives
from qdsl.autodiff.matrix_rules import LogDetRule, MatMulRule, SolveRule, compute_product_indices
from qdsl.autodiff.recurrence_rule import RecurrenceRule
from qdsl.autodiff.rules import ElementwiseRule, JoinRule, ReshapeRule, Rule, SelectionRule, SumRule
from qdsl.limits import Limits
from qdsl.model.graph import Node, Read
from qdsl.problem import Polynomials, Terms


@np.errstate(all="ignore")
def compute_taylor_polynomials(point: Derivatives, node: Node, order: int, limits: Limits) -> Polynomials:
    """Expand each element of `node` about `point` to `order`, in the displacements of the differentiator's columns."""
    expansion = _TaylorExpansion(point, order, limits, node)
    for descendant, step in point.differentiator.plan.sort_topologically([node]):
        if isinstance(descendant, Read):
            columns = point.differentiator.columns[descendant.variable.name]
            expansion.increments[descendant] = Polynomials.from_variables(np.arange(columns.start, columns.stop))
        else:
            expansion.increments[descendant] = expansion.expand_increment(point.get_rule(step))
    return expansion.get_series(node)


def _build_constants(values: Floats) -> Polynomials:
    return Polynomials(np.asarray(values, float).ravel())


class _TaylorExpansion:
    """`increments` maps each node to its series minus its value at the point, so without a constant term."""

    def __init__(self, point: Derivatives, order: int, limits: Limits, root: Node) -> None:
        self.point, self.order, self.limits, self.span = point, order, limits, root.span
        self.increments: dict[Node, Polynomials] = {}
        self.is_two_valued = np.zeros(point.differentiator.size, bool)

    def get_increment(self, node: Node) -> Polynomials:
        return self.increments[node] if node in self.increments else _build_constants(np.zeros(node.size))

    def get_series(self, node: Node) -> Polynomials:
        return Polynomials(_build_constants(self.point.value(node)).constant, self.get_increment(node).blocks)

    def expand_increment(self, rule: Rule) -> Polynomials:
        node = rule.node
        match rule:
            case ElementwiseRule():
                return self._expand_elementwise(rule)
            case ReshapeRule():
                return self.get_increment(node.arguments[0])
            case SelectionRule():
                return self._take(self.get_increment(node.arguments[0]), rule.index)
            case JoinRule():
                return Polynomials.stack([self.get_increment(argument) for argument in node.arguments])
            case SumRule():
                segment_indices = compute_segment_ids(np.diff(rule.node.starts))
                return self._merge_terms(
                    self.get_increment(node.arguments[0]).sum_rows_into(segment_indices, node.size)
                )
            case MatMulRule():
                left, right = map(self.get_series, node.arguments)
                return Polynomials(np.zeros(node.size), self._matmul(left, right, *rule.shapes[:2]).blocks)
            case SolveRule():
                return self._expand_solve(rule)
            case LogDetRule():
                return self._expand_logdet(rule)
            case RecurrenceRule():
                return self._expand_recurrence(rule)
        raise TypeError(rule)

    def _expand_recurrence(self, rule: RecurrenceRule) -> Polynomials:
        """Solve h = G(h, u) by Newton's method with the Jacobian at the point; each step fixes one more order."""
        body, size = rule.node.body, rule.node.size
        inputs: dict[Node, Polynomials] = {
            body.inputs[slot]: self.get_increment(rule.node.arguments[slot]) for slot in rule.slots
        }
        point = rule.differentiate_body(
            {placeholder: {} for placeholder in (body.state, *(body.inputs[slot] for slot in rule.slots))}
        )
        state = _build_constants(np.zeros(size))
        for _ in range(self.order):
            inner = _TaylorExpansion(point, self.order, self.limits, rule.node)
            inner.is_two_valued = self.is_two_valued
            inner.increments = {body.state: state, **inputs}
            for node, step in point.differentiator.plan.sort_topologically([body.root], inner.increments.copy()):
                inner.increments[node] = inner.expand_increment(point.get_rule(step))
            residual = self._merge_terms(Polynomials.add([inner.get_increment(body.root), state.scale_rows(-1.0)]))
            blocks = []
            for block in residual.blocks:
                monomials, columns = find_unique_rows(block.variables)
                self.limits.check("terms", size * len(monomials), "this Taylor series would have {} terms", self.span)
                coefficients = np.zeros((size, len(monomials)))
                np.add.at(coefficients, (block.row, columns), block.coefficient)
                coefficients = rule.propagate_forward(coefficients)
                rows, columns = np.nonzero(coefficients)
                blocks.append(Terms(rows, block.variables[monomials[columns]], coefficients[rows, columns]))
            state = self._merge_terms(Polynomials.add([state, Polynomials.from_blocks(np.zeros(size), blocks)]))
        return state

    def _expand_elementwise(self, rule: ElementwiseRule) -> Polynomials:
        node = rule.node
        powers: dict[tuple[int, ...], Polynomials] = {}
        for slot in rule.slots:
            argument = node.arguments[slot]
            increment = self.get_increment(argument)
            powers[slot,] = (
                increment
                if argument.size == node.size
                else self._take(increment, broadcast_indices(argument.shape, node.shape))
            )

        def compute_monomial(slots: tuple[int, ...]) -> Polynomials:
            if slots not in powers:
                powers[slots] = self._merge_terms(
                    self._multiply_truncated(compute_monomial(slots[:-1]), powers[slots[-1:]])
                )
            return powers[slots]

        terms = [_build_constants(np.zeros(node.size))]
        for degree in range(1, 2 if node.primitive == "add" else self.order + 1):
            for slots in itertools.combinations_with_replacement(rule.slots, degree):
                if (derivative := rule.partials.evaluate(*slots)) is not None and derivative.any():
                    factorial_product = math.prod(math.factorial(slots.count(slot)) for slot in set(slots))
                    terms.append(
                        compute_monomial(slots).scale_rows(
                            np.broadcast_to(derivative / factorial_product, node.shape).ravel()
                        )
                    )
        return self._merge_terms(Polynomials(terms[0].constant, Polynomials.add(terms).blocks))

    def _expand_solve(self, rule: SolveRule) -> Polynomials:
        """Iterate X = inverse(A0) (B - dA X); each iteration makes one more order exact."""
        (matrix, right_hand_side), shape = rule.node.arguments, rule.node.shape
        right_hand_series = self._take(
            self.get_series(right_hand_side), broadcast_indices(right_hand_side.shape, shape)
        )
        solution = _build_constants(self.point.value(rule.node))
        for _ in range(self.order):
            perturbation = self._matmul(self.get_increment(matrix), solution, matrix.shape, shape)
            solution = self._matmul(
                _build_constants(rule.inverse),
                Polynomials.add([right_hand_series, perturbation.scale_rows(-1)]),
                matrix.shape,
                shape,
            )
        return Polynomials(np.zeros(len(solution)), solution.blocks)

    def _expand_logdet(self, rule: LogDetRule) -> Polynomials:
        """Expand trace(log(I + M)), with M = inverse(A0) dA, by the power series of the logarithm."""
        matrix, size = rule.node.arguments[0], rule.node.size
        shape = matrix.shape
        power = relative = self._matmul(_build_constants(rule.inverse), self.get_increment(matrix), shape, shape)
        total = relative
        for degree in range(2, self.order + 1):
            power = self._matmul(power, relative, shape, shape)
            total = Polynomials.add([total, power.scale_rows((-1) ** (degree + 1) / degree)])
        diagonal = self._take(total, np.diagonal(broadcast_indices(shape, shape), axis1=-2, axis2=-1))
        return self._merge_terms(diagonal.sum_rows_into(np.arange(len(diagonal)) // shape[-1], size))

    def _matmul(self, left: Polynomials, right: Polynomials, left_shape: Shape, right_shape: Shape) -> Polynomials:
        rows, columns = compute_product_indices(left_shape, right_shape)
        self._check_term_count(rows.size)
        products = self._multiply_truncated(self._take(left, rows), self._take(right, columns))
        return self._merge_terms(
            products.sum_rows_into(np.arange(rows.size) // rows.shape[-1], math.prod(rows.shape[:-1]))
        )

    def _multiply_truncated(self, left: Polynomials, right: Polynomials) -> Polynomials:
        zeros = np.zeros(len(left))
        products = [right.scale_rows(left.constant)]
        for block in left.blocks:
            first = Polynomials(zeros, (block,))
            second = Polynomials(
                right.constant, tuple(b for b in right.blocks if b.degree + block.degree <= self.order)
            )
            self._check_term_count(float(first.term_counts @ second.term_counts))
            products.append(first.multiply_rows(second))
        return Polynomials.add(products)

    def _take(self, polynomials: Polynomials, index: Ints) -> Polynomials:
        self._check_term_count(float(polynomials.term_counts[index].sum()))
        return polynomials.take_rows(index.ravel())

    def _merge_terms(self, polynomials: Polynomials) -> Polynomials:
        return polynomials.merge_terms(self.is_two_valued)

    def _check_term_count(self, term_count: float) -> None:
        self.limits.check(
            "terms", term_count, f"the Taylor polynomial of order {self.order} needs {{}} terms", self.span
        )
