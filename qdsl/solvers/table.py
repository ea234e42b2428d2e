"""The table from a reduced problem to its built-in solver. To add a solver, add a row."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from qdsl.problem import Problem
from qdsl.problem.quadratic_form import QuadraticForm, is_quadratic
from qdsl.problem.resources import has_resource_term
from qdsl.problem.routing_term import is_routing_problem
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings
from qdsl.solvers.bins.structure import is_bin_problem
from qdsl.solvers.rows.program import has_row_form


@dataclass(frozen=True)
class Solver:
    module: str
    """Has `solve(problems, settings)`. It is imported on use, since its kernels load Numba."""
    accepts: Callable[[Problem], bool]
    setup_seconds: float
    """Its fixed cost. A problem that is enumerated sooner is not given to it."""
    finds_only_best: bool = False
    """Whether it is passed over when `top`, `reads` or `sweeps` asks for several solutions or for a fixed effort."""

    def solve(self, problems: Sequence[Problem], settings: Settings) -> list[Samples]:
        return importlib.import_module(self.module).solve(problems, settings)


def _is_integer_qp(problem: Problem) -> bool:
    return is_quadratic(problem) and (
        not problem.constraints or QuadraticForm.from_problem(problem).can_expand_squares()
    )


def is_qubo(problem: Problem) -> bool:
    return bool((problem.domain_sizes == 2).all()) and _is_integer_qp(problem)


SOLVERS = (
    Solver("qdsl.solvers.routing.solver", is_routing_problem, setup_seconds=1e-2),
    Solver("qdsl.solvers.scheduling.solver", has_resource_term, setup_seconds=1e-2),
    Solver("qdsl.solvers.qubo.solver", is_qubo, setup_seconds=3e-4),
    Solver("qdsl.solvers.integer_qp.solver", _is_integer_qp, setup_seconds=3e-4),
    Solver("qdsl.solvers.bins.solver", is_bin_problem, setup_seconds=3e-3, finds_only_best=True),
    Solver("qdsl.solvers.rows.solver", has_row_form, setup_seconds=3e-3, finds_only_best=True),
    Solver("qdsl.solvers.local_search.solver", lambda problem: True, setup_seconds=3e-3),
)


def select_solver(problem: Problem, settings: Settings | None = None) -> Solver:
    """Return the first of `SOLVERS` that accepts `problem` and `settings`."""
    needs_runs = settings is not None and bool(settings.top > 1 or settings.reads or settings.sweeps)
    return next(solver for solver in SOLVERS if not (needs_runs and solver.finds_only_best) and solver.accepts(problem))
