"""The `highs` backend: branch and cut on the linear form, with no annealing."""

from collections.abc import Sequence
from dataclasses import dataclass

from qdsl.backends.base import Backend, Capabilities
from qdsl.errors import UsageError
from qdsl.problem import Problem
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings
from qdsl.solvers.batch import solve_in_turn
from qdsl.solvers.linear.builder import NotLinearError
from qdsl.solvers.linear.hybrid import HybridSearch
from qdsl.solvers.linear.incumbent import SCALING_NOTE
from qdsl.solvers.linear.linear_form import linearize_problem


@dataclass
class HighsBackend(Backend):
    capabilities: Capabilities = Capabilities(
        is_local=True, enumerates_small_components=True, uses_highs=True, requires_linear_form=True
    )

    def sample(self, problems: Sequence[Problem], settings: Settings) -> list[Samples]:
        if settings.top > 1:
            raise UsageError("backend `highs` finds one solution, so `top` must be 1", hint="use the default backend")
        return solve_in_turn(self._solve_problem, problems, settings)

    def _solve_problem(self, problem: Problem, settings: Settings) -> Samples:
        try:
            form = linearize_problem(problem)
        except NotLinearError as error:
            raise error.to_model_error() from None
        search = HybridSearch(form, settings)
        search.run_search(is_tree_only=True)
        if not form.milp.is_well_scaled:
            self.notes.append(SCALING_NOTE)
        return search.collect_samples()
