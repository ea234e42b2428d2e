"""Derivatives of a recurrence h = G(h, u), by the implicit function theorem.

Each element reads only earlier ones, so I - dG/dh is unit lower triangular, and solving with it takes linear time.
"""

from collections.abc import Mapping
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.autodiff.derivatives import Derivatives, Differentiator
from qdsl.autodiff.hessian import HessianAccumulator
from qdsl.autodiff.jacobians import Jacobian, Matrix, Tangent, find_nonzero_entries, materialize_tangent, to_dense
from qdsl.autodiff.partials import ONE
from qdsl.autodiff.rules import Rule, TangentLookup
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import Read, Recurrence, RecurrenceBody
from qdsl.model.variables import Variable

_MAX_BANDWIDTH = 32
"""A recurrence with longer lags uses a general sparse solver."""

_STATE_DIFFERENTIATORS: WeakKeyDictionary[RecurrenceBody, Differentiator] = WeakKeyDictionary()


class _SeededDifferentiator(Differentiator):
    """Differentiates a body whose placeholders have the given `tangents`."""

    def __init__(self, tangents: Mapping[Read, Tangent]) -> None:
        super().__init__([placeholder.variable for placeholder in tangents])
        self._tangents = {placeholder.variable: tangent for placeholder, tangent in tangents.items()}

    def get_variable_tangent(self, variable: Variable) -> Tangent:
        return self._tangents[variable]


class _TriangularSystem:
    """The matrix I - A, for the strictly lower triangular `lower` A."""

    def __init__(self, lower: Matrix) -> None:
        rows, columns, entries = find_nonzero_entries(lower)
        bandwidth = int((rows - columns).max(initial=0))
        self._bands: Floats | None = None
        if bandwidth <= _MAX_BANDWIDTH:
            self._bands = np.zeros((bandwidth + 1, lower.shape[0]), order="F")
            self._bands[rows - columns, columns] = -entries
        else:
            from scipy.sparse import csc_array

            self._matrix = csc_array((-entries, (rows, columns)), shape=lower.shape)

    def solve(self, right_sides: Floats, transpose: bool = False) -> Floats:
        if self._bands is not None:
            from scipy.linalg.lapack import dtbtrs

            return dtbtrs(self._bands, right_sides, uplo="L", trans="T" if transpose else "N", diag="U")[0]
        from scipy.sparse.linalg import spsolve_triangular

        matrix = self._matrix.T if transpose else self._matrix
        return spsolve_triangular(matrix, right_sides, lower=not transpose, unit_diagonal=True)


class RecurrenceRule(Rule):
    node: Recurrence
    _last_adjoint: tuple[Floats, Floats, dict[str, Floats]] | None = None

    @cached_property
    def _body_evaluator(self) -> Evaluator:
        body = self.node.body
        pairs = zip((body.state, *body.inputs), (self.node, *self.node.arguments), strict=True)
        return Evaluator({leaf.variable.name: self.evaluator.evaluate_node(node) for leaf, node in pairs})

    @cached_property
    def _system(self) -> _TriangularSystem:
        body = self.node.body
        if body not in _STATE_DIFFERENTIATORS:
            _STATE_DIFFERENTIATORS[body] = Differentiator([body.state.variable])
        derivatives = Derivatives(_STATE_DIFFERENTIATORS[body], self._body_evaluator)
        return _TriangularSystem(derivatives.compute_jacobian(body.root))

    def propagate_forward(self, increments: Floats) -> Floats:
        """Return the change of the elements when each column of `increments` is added to the body."""
        return self._system.solve(increments) if increments.size else increments

    def differentiate_body(self, tangents: Mapping[Read, Tangent]) -> Derivatives:
        return Derivatives(_SeededDifferentiator(tangents), self._body_evaluator)

    def _get_input_tangents(self, get_tangent: TangentLookup) -> dict[Read, Tangent]:
        return {self.node.body.inputs[slot]: get_tangent(self.node.arguments[slot]) for slot in self.slots}

    def _propagate_backward(self, adjoint: Floats) -> tuple[Floats, dict[str, Floats]]:
        """Return the adjoints of the body's root and of its inputs, by name."""
        if self._last_adjoint is None or self._last_adjoint[0] is not adjoint:
            root_adjoint = self._system.solve(np.array(adjoint, float)[:, None], transpose=True)[:, 0]
            differentiator = Differentiator([self.node.body.inputs[slot].variable for slot in self.slots])
            derivatives = Derivatives(differentiator, self._body_evaluator)
            gradient = derivatives.compute_gradient([(self.node.body.root, root_adjoint)])
            self._last_adjoint = adjoint, root_adjoint, differentiator.unflatten(gradient, {})
        return self._last_adjoint[1:]

    def jvp(self, get_tangent: TangentLookup) -> Tangent:
        derivatives = self.differentiate_body(self._get_input_tangents(get_tangent))
        direct = materialize_tangent(derivatives.compute_tangent(self.node.body.root), self.node.shape)
        return {Jacobian(self.node.shape, direct.columns, self.propagate_forward(to_dense(direct.matrix))): ONE}

    def vjp(self, slot: int, adjoint: Floats) -> Floats:
        return self._propagate_backward(adjoint)[1][self.node.body.inputs[slot].variable.name]

    def accumulate_hessian(self, adjoint: Floats, get_tangent: TangentLookup, accumulator: HessianAccumulator) -> None:
        body = self.node.body
        tangents = self._get_input_tangents(get_tangent) | {body.state: get_tangent(self.node)}
        seeds = [(body.root, self._propagate_backward(adjoint)[0])]
        self.differentiate_body(tangents).accumulate_hessian(seeds, accumulator)
