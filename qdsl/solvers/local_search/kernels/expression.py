"""The general kernel with an expression graph beside its rows and pairwise factors."""

import copy
import math
from dataclasses import replace
from functools import partial

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.lowering.expression_term import ExpressionTerm
from qdsl.problem import Problem
from qdsl.solvers.jit.rng import make_rng
from qdsl.solvers.local_search.expression.elementwise import UnsupportedNodeError
from qdsl.solvers.local_search.expression.template import (
    ExpressionTemplate,
    build_expression_graph,
    copy_graph,
    rebase_soft_maxima,
    set_assignment,
)
from qdsl.solvers.local_search.factor_graph import FactorGraphTemplate
from qdsl.solvers.local_search.kernels.base import KernelFactory, draw_state, estimate_slowdown
from qdsl.solvers.local_search.kernels.general import GeneralKernel, Screens, prepare_general_kernel
from qdsl.solvers.local_search.operators import OperatorSet

_INTERPRETER_SLOWDOWN = 1.5
_SETUP_SECONDS_PER_ELEMENT, _NEGLIGIBLE_SECONDS = 3e-7, 0.1


def match_expression(problem: Problem, setup_seconds: float) -> KernelFactory | None:
    """Return a kernel factory if one expression graph can hold every global term of `problem`, in `setup_seconds`."""
    terms = [term for term in problem.global_terms if isinstance(term, ExpressionTerm)]
    estimate = _SETUP_SECONDS_PER_ELEMENT * sum(term.count_operations() for term in terms)
    if len(terms) < len(problem.global_terms) or estimate > max(setup_seconds, _NEGLIGIBLE_SECONDS):
        return None
    try:
        graph = build_expression_graph(terms, len(problem.domain_sizes))
    except UnsupportedNodeError:
        return None
    template, operator_set, screens = prepare_general_kernel(problem, graph)
    assignment = problem.complete_assignments(draw_state(template, make_rng(0))[None])[0]
    expression = ExpressionTemplate.from_graph(graph, assignment, problem.domain_sizes)
    template.graph.rows["unit"][len(template.graph.rows) - len(graph.violations) :] = expression.violation_units
    return partial(ExpressionKernel, template, operator_set, screens, expression)


class ExpressionKernel(GeneralKernel):
    def __init__(
        self,
        template: FactorGraphTemplate,
        operator_set: OperatorSet,
        screens: Screens,
        expression: ExpressionTemplate,
        rng: Array,
        top: int,
    ) -> None:
        self._soft_maxima = expression.soft_maxima
        self.expression = self._expression = copy_graph(expression.graph)
        screens = screens._replace(exchanges=copy.deepcopy(screens.exchanges))
        super().__init__(template, operator_set, rng, top, screens, expression.move_work)
        slowdown = _INTERPRETER_SLOWDOWN * estimate_slowdown(sum(array.nbytes for array in expression.graph))
        self.cost_model = replace(self.cost_model, slowdown=max(self.cost_model.slowdown, slowdown))

    def run_moves(self) -> None:
        if len(self._soft_maxima):
            rebase_soft_maxima(self._expression, self._soft_maxima)
        self._expression.counters["work"] = 0  # or the next operator would be charged for it
        super().run_moves()

    def recompute_sums(self) -> None:
        super().recompute_sums()
        expression, counters = self._expression, self._expression.counters[0]
        set_assignment(expression, self.graph.pairs.variables["value_index"])
        objective = float(expression.values[counters["objective"]])
        self.search["objective"] += objective if math.isfinite(objective) else 0.0
        is_undefined = not math.isfinite(expression.values[counters["energy"]])
        violations = np.append(is_undefined * counters["undefined_count"], expression.values[expression.violations])
        self.graph.rows["trial_value"][-len(violations) :] = violations
