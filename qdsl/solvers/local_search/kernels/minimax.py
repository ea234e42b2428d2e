"""Kernels that minimise a maximum by bound tightening, as `qdsl.solvers.local_search.detect_minimax` describes."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.problem import Factors, Problem
from qdsl.solvers.local_search.detect_minimax import Minimax, detect_minimax, tabulate_expressions
from qdsl.solvers.local_search.factor_graph import FactorGraphTemplate, build_template
from qdsl.solvers.local_search.kernels.base import KernelFactory, SearchKernel
from qdsl.solvers.local_search.kernels.general import GeneralKernel
from qdsl.solvers.local_search.kernels.pairwise import PairwiseKernel, match_pairwise
from qdsl.solvers.local_search.operator_selection import select_operators
from qdsl.solvers.local_search.operators import OperatorSet
from qdsl.solvers.local_search.swaps import build_swap_index

_REBUILD_WORK = 500_000


def match_minimax(problem: Problem) -> KernelFactory | None:
    """Return a kernel factory if the objective of `problem` is one maximum that no constraint references."""
    if (minimax := detect_minimax(problem)) is None:
        return None
    rest = minimax.problem
    is_tabular = not rest.constraints and not rest.definitions and all(f.scope.shape[1] == 2 for f in rest.factors)
    if is_tabular and (tables := tabulate_expressions(rest, minimax.expressions)):
        template = build_template(replace(rest, factors=(*rest.factors, _build_bound_constraints(tables, np.inf))))
        if match_pairwise(template):
            return partial(TableMinimaxKernel, template, tables, minimax)
    template = build_template(minimax.to_feasibility_problem())
    return partial(RowMinimaxKernel, template, select_operators(template), minimax)


def _build_bound_constraints(tables: Factors, bound: float) -> Factors:
    return replace(tables, entries=(tables.entries > bound).astype(float), is_hard=True)


def _run_with_tightening(
    kernel: SearchKernel, run_moves: Callable[[], None], tighten_bound: Callable[[], float]
) -> None:
    """Call `run_moves` until the work limit. At each feasible state call `tighten_bound`, which returns its objective.

    Only one solution is kept, since the search never returns to a maximum that it has reached.
    """
    search = kernel.search
    target = search["target"]
    while True:
        best, search["target"], search["cutoff"] = search["best_objective"], np.inf, np.inf
        run_moves()
        search["best_objective"], search["target"] = best, target
        if search["violation_count"]:
            return
        kernel.context.objectives[0] = search["best_objective"] = tighten_bound()
        if search["best_objective"] <= target or search["work"] >= search["work_limit"]:
            return


class RowMinimaxKernel(GeneralKernel):
    def __init__(
        self, template: FactorGraphTemplate, operator_set: OperatorSet, minimax: Minimax, rng: Array, top: int
    ) -> None:
        super().__init__(template, operator_set, rng, 1)
        self._minimax, self._bound_rows = minimax, self.graph.rows[: len(template.problem.constraints[0])]

    def run_moves(self) -> None:
        _run_with_tightening(self, super().run_moves, self._tighten_bound)

    def _tighten_bound(self) -> float:
        maximum = self._bound_rows["value"].max()
        self._bound_rows["upper"], self.search["is_stale"] = maximum - 1, True
        return self._minimax.compute_objective(maximum)


class TableMinimaxKernel(PairwiseKernel):
    """For expressions in two variables each, such as distances. Each bound gives a new pairwise problem."""

    def __init__(self, template: FactorGraphTemplate, tables: Factors, minimax: Minimax, rng: Array, top: int) -> None:
        super().__init__(template, build_swap_index(template), rng, 1)
        self._problem, self._tables, self._minimax = template.problem, tables, minimax

    def run_moves(self) -> None:
        _run_with_tightening(self, super().run_moves, self._tighten_bound)

    def _tighten_bound(self) -> float:
        problem, state, tables = self._problem, self.state, self._tables
        maximum = tables.look_up_entries(state[None]).max()
        table_size = int(problem.domain_sizes[0]) ** 2
        can_be_violated = (tables.entries >= maximum).reshape(-1, table_size).any(axis=1)[tables.offset // table_size]
        # Zero biases keep local costs for every variable, even one with no remaining factor.
        scope, zeros = np.arange(len(state))[:, None], np.zeros(len(state), np.int64)
        biases = Factors(scope, zeros[:, None], zeros, np.zeros(len(state)), np.zeros(1), False, 0)
        factors = (*problem.factors[:-1], _build_bound_constraints(tables, maximum - 1).select(can_be_violated), biases)
        self.template = build_template(replace(problem, factors=factors))
        self.graph, self._swap_index = self.template.graph, build_swap_index(self.template)
        self.state = self.graph.pairs.variables["value_index"][: len(state)]
        self.state[:] = state
        self.recompute_sums()
        self.search["work"] += _REBUILD_WORK + 20 * len(tables.entries)
        return self._minimax.compute_objective(maximum)
