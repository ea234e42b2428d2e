"""Exact gradients, Jacobians and Hessians of the expression graph.

Gradients use reverse mode and Jacobians forward mode. The Hessian of a sum is the sum, over the nonlinear nodes f(u),
of J_u' diag(adjoint * f'') J_u.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.autodiff.hessian import HessianAccumulator
from qdsl.autodiff.jacobians import Jacobian, Matrix, Tangent, materialize_tangent
from qdsl.autodiff.partials import ONE
from qdsl.autodiff.plan import DifferentiationPlan, DifferentiationStep, get_rule_type
from qdsl.autodiff.rules import Rule
from qdsl.autodiff.terms import Seeds
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import Node, Operation, Read
from qdsl.model.variables import Values, Variable

_MAX_TANGENT_TERMS = 3  # a Hessian needs one matrix product for each pair of terms

_ignore_float_errors = np.errstate(all="ignore")


def _collapse_uniform(weights: Floats) -> Floats:
    """Return `weights` as a scalar if they are all equal, which saves an array operation at each node."""
    return np.asarray(weights.flat[0]) if weights.size > 1 and weights.min() == weights.max() else weights


class Differentiator:
    """Differentiates with respect to `variables`, whose elements are consecutive columns and treated as continuous."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.variables = tuple(variables)
        self.columns: dict[str, slice] = {}
        self.size = 0
        for variable in variables:
            self.columns[variable.name] = slice(self.size, self.size + variable.size)
            self.size += variable.size
        self.plan = DifferentiationPlan(self.columns)
        self.affine_tangents: dict[Node, Tangent] = {}
        self._variable_tangents: dict[str, Tangent] = {}

    def flatten(self, values: Values) -> Floats:
        """Concatenate the differentiated variables' `values` into one vector."""
        return np.concatenate([np.zeros(0), *(np.ravel(values[name]) for name in self.columns)])

    def unflatten(self, x: Floats, values: Values) -> Values:
        """Return a copy of `values` in which the differentiated variables are taken from the vector `x`."""
        return values | {v.name: x[self.columns[v.name]].reshape(v.shape).copy() for v in self.variables}

    def differentiate_at(self, values: Values, evaluator: Evaluator | None = None) -> Derivatives:
        """Return the derivatives at `values`, reusing the cache of `evaluator` if one for those values is given."""
        return Derivatives(self, evaluator or Evaluator(values))

    def get_variable_tangent(self, variable: Variable) -> Tangent:
        if variable.name not in self._variable_tangents:
            columns = self.columns[variable.name]
            self._variable_tangents[variable.name] = {
                Jacobian.from_variable(variable.shape, np.arange(columns.start, columns.stop)): ONE
            }
        return self._variable_tangents[variable.name]


class Derivatives:
    """Lazily computed derivatives at one point. A derivative that does not exist is infinite or NaN.

    A piecewise function is differentiated on its active branch, so a piecewise constant one has derivative zero.
    """

    def __init__(self, differentiator: Differentiator, evaluator: Evaluator) -> None:
        self.differentiator, self.evaluator = differentiator, evaluator
        self.value = evaluator.evaluate_node
        self._rules: dict[Node, Rule] = {}
        self._tangents = dict(differentiator.affine_tangents)

    @_ignore_float_errors
    def compute_jacobian(self, node: Node) -> Matrix:
        """Return the Jacobian, with a row for each element of `node`. It may share memory with the model's data."""
        jacobian = materialize_tangent(self.compute_tangent(node), node.shape)
        return jacobian.to_full_matrix(self.differentiator.size)

    @_ignore_float_errors
    def compute_gradient(self, seeds: Seeds) -> Floats:
        """Return the gradient of the weighted sum `seeds`."""
        gradient = np.zeros(self.differentiator.size)
        for step, adjoint in self._propagate_adjoints(seeds, through_affine=True):
            if isinstance(step.node, Read):
                gradient[self.differentiator.columns[step.node.variable.name]] += adjoint.ravel()
        return gradient

    @_ignore_float_errors
    def compute_hessian(self, seeds: Seeds) -> Matrix:
        """Return the Hessian of the weighted sum `seeds`."""
        accumulator = HessianAccumulator()
        self.accumulate_hessian(seeds, accumulator)
        return accumulator.to_matrix(self.differentiator.size)

    def accumulate_hessian(self, seeds: Seeds, accumulator: HessianAccumulator) -> None:
        for step, adjoint in self._propagate_adjoints(seeds, through_affine=False):
            self.get_rule(step).accumulate_hessian(adjoint, self.compute_tangent, accumulator)

    @_ignore_float_errors
    def compute_gauss_newton(self, seeds: Seeds) -> Matrix:
        """Return the sum of J' diag(weights) J over `seeds`."""
        accumulator = HessianAccumulator()
        for node, weights in seeds:
            accumulator.add_square(self.compute_tangent(node), np.asarray(weights, float), node.shape)
        return accumulator.to_matrix(self.differentiator.size)

    def get_rule(self, step: DifferentiationStep) -> Rule:
        if step.node not in self._rules:
            assert isinstance(step.node, Operation)
            self._rules[step.node] = get_rule_type(step.node)(step.node, step.slots, self.evaluator)
        return self._rules[step.node]

    def _propagate_adjoints(self, seeds: Seeds, through_affine: bool) -> Iterator[tuple[DifferentiationStep, Floats]]:
        """Yield each node's step and its adjoint for the sum `seeds`, skipping affine nodes unless `through_affine`."""
        plan = self.differentiator.plan
        adjoints: dict[Node, Floats] = {}

        def needs_adjoint(node: Node) -> bool:
            return (step := plan.get_step(node)) is not None and (through_affine or not step.is_affine)

        def accumulate(node: Node, contribution: Floats) -> None:
            adjoints[node] = np.asarray(adjoints[node] + contribution) if node in adjoints else contribution

        for node, weights in seeds:
            if needs_adjoint(node):
                accumulate(node, np.broadcast_to(_collapse_uniform(np.asarray(weights, float)), node.shape))
        for node, step in reversed(plan.sort_topologically(adjoints)):
            if (adjoint := adjoints.pop(node, None)) is not None:
                yield step, adjoint
                for slot, child in zip(step.slots, step.inputs, strict=True):
                    if needs_adjoint(child):
                        accumulate(child, self.get_rule(step).vjp(slot, adjoint))

    def compute_tangent(self, root: Node) -> Tangent:
        if root not in self._tangents:
            for node, step in self.differentiator.plan.sort_topologically([root], self._tangents):
                if isinstance(node, Read):
                    tangent = self.differentiator.get_variable_tangent(node.variable)
                else:
                    tangent = self.get_rule(step).jvp(self._tangents.__getitem__)
                if len(tangent) > _MAX_TANGENT_TERMS:
                    tangent = {materialize_tangent(tangent, node.shape): ONE}
                self._tangents[node] = tangent
                if step.is_affine:
                    self.differentiator.affine_tangents[node] = tangent
        return self._tangents.get(root, {})
