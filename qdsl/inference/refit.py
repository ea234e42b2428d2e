"""Repeated fits of one model near its estimates, with other weights or with one parameter held fixed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Bools, Floats
from qdsl.autodiff import Differentiator, Terms, to_dense
from qdsl.backends import make_backend
from qdsl.errors import ModelError
from qdsl.lowering import lower_program
from qdsl.model import build
from qdsl.model.graph import Node, Read, sort_topologically
from qdsl.model.program import ExpressionBlock, ModelStatement, Program
from qdsl.model.variables import Values
from qdsl.nonlinear.driver import solve_nonlinear
from qdsl.search.budget import Budget
from qdsl.search.settings import Settings
from qdsl.statistics.active_constraints import get_column_bounds

_MAX_NEWTON_STEPS = 12
_NEWTON_TOLERANCE = 1e-5
"""In standard errors."""
_MAX_NEWTON_SIZE = 500
_MAX_TRUST_REGION_STEPS = 200


@dataclass(eq=False)
class Refitter:
    program: Program
    values: Values
    """The estimates."""
    std_errors: Floats
    """Of the reals' elements; the scale of convergence."""

    @cached_property
    def differentiator(self) -> Differentiator:
        return Differentiator([variable for variable in self.program.variables if variable.kind == "real"])

    def __reduce__(self) -> tuple[type[Refitter], tuple[Program, Values, Floats]]:
        return Refitter, (self.program, self.values, self.std_errors)

    def evaluate_terms(self, terms: Terms, x: Floats) -> float:
        point = self.differentiator.differentiate_at(self.differentiator.unflatten(x, self.values))
        return sum(float(np.sum(weights * point.value(node), where=weights != 0)) for node, weights in terms)

    @np.errstate(all="ignore")
    def minimize_terms(self, terms: Terms, start: Floats, is_fixed: Bools, budget: Budget) -> Floats | None:
        """Return the reals that minimise the sum of `terms` under the model's constraints, or None on failure.

        The elements marked in `is_fixed` keep their values in `start`.
        """
        is_constrained = not all(statement.sign for statement in self.program.statements)
        x = None if is_constrained or len(start) > _MAX_NEWTON_SIZE else self._run_newton(terms, start, ~is_fixed)
        return x if x is not None else self._run_trust_region(terms, start, is_fixed, budget)

    def _run_newton(self, terms: Terms, x: Floats, is_free: Bools) -> Floats | None:
        """Take plain Newton steps, several times quicker than the solver; return None unless all goes smoothly."""
        lower, upper, _ = get_column_bounds(self.differentiator)
        for _ in range(_MAX_NEWTON_STEPS):
            point = self.differentiator.differentiate_at(self.differentiator.unflatten(x, self.values))
            hessian = to_dense(point.compute_hessian(terms))[np.ix_(is_free, is_free)]
            try:
                np.linalg.cholesky(hessian)
            except np.linalg.LinAlgError:
                return None
            x, step = x.copy(), np.linalg.solve(hessian, point.compute_gradient(terms)[is_free])
            x[is_free] -= step
            if not ((lower <= x) & (x <= upper)).all():
                return None
            if (np.abs(step) <= _NEWTON_TOLERANCE * self.std_errors[is_free]).all():
                return x if np.isfinite(self.evaluate_terms(terms, x)) else None
        return None

    def _run_trust_region(self, terms: Terms, start: Floats, is_fixed: Bools, budget: Budget) -> Floats | None:
        estimates = self.differentiator.flatten(self.values)
        for x in (start, np.where(is_fixed, start, estimates)):
            program = self._build_program(terms, x, is_fixed)
            try:
                lowered = lower_program(program, keep_structure=True)
                result = solve_nonlinear(
                    program, lowered, make_backend("auto"), Settings(budget=budget), program.options
                )
            except ModelError:  # undefined at this start
                continue
            return self.differentiator.flatten(result.values) if result.status == "converged" else None
        return None

    def _build_program(self, terms: Terms, start: Floats, is_fixed: Bools) -> Program:
        """Return the model with `terms` as its objective, and with the starts and fixed values of `start`."""
        lower, upper, _ = get_column_bounds(self.differentiator)
        starts, lowers, uppers = (
            self.differentiator.unflatten(vector, {})
            for vector in (start, np.where(is_fixed, start, lower), np.where(is_fixed, start, upper))
        )
        variables = {
            v: replace(v, start=starts[v.name], lower=lowers[v.name], upper=uppers[v.name])
            for v in self.differentiator.variables
        }
        losses = tuple(ExpressionBlock(build.apply("weighted", weights, node), None, None) for node, weights in terms)
        statements = [ModelStatement("minimize", None, self.program.statements[0].span, losses, 1)]
        statements += [statement for statement in self.program.statements if not statement.sign]
        roots = [block.node for statement in statements for block in statement.blocks]
        reads: dict[Node, Node] = {
            node: Read(node.shape, node.span, variables[node.variable])
            for node in sort_topologically(roots)
            if isinstance(node, Read) and node.variable in variables
        }
        nodes = iter(build.substitute(roots, reads))
        return replace(
            self.program,
            variables=tuple(variables.get(variable, variable) for variable in self.program.variables),
            statements=tuple(
                replace(statement, blocks=tuple(replace(block, node=next(nodes)) for block in statement.blocks))
                for statement in statements
            ),
            outputs=(),
            is_maximization=False,
            options=replace(self.program.options, iterations=_MAX_TRUST_REGION_STEPS, method="trust", taylor=2),
        )
