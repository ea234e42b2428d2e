"""The interface between a worker and a search kernel."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.lowering.expression_term import ExpressionTerm
from qdsl.problem import Problem
from qdsl.solvers.local_search import records
from qdsl.solvers.local_search.detect_minimax import has_soft_blocks
from qdsl.solvers.local_search.factor_graph import FactorGraphTemplate
from qdsl.solvers.local_search.invariants import repair_initial_state
from qdsl.solvers.local_search.search_state import SearchContext

_MIN_SWEEPS, _MAX_SWEEPS = 300.0, 200_000.0
_TYPICAL_WORK, _MAX_WORK = 1.5e9, 1e10
_CACHE_BYTES, _MAX_SLOWDOWN = 4e6, 5.0


@dataclass(frozen=True)
class CostModel:
    """The size and work estimates from which a worker sets its schedule."""

    neighbourhood_size: int  # the approximate number of distinct moves from a state
    sweep_work: int  # the work of trying each decision's moves once, when few are accepted
    slowdown: float = 1.0  # the nanoseconds per unit of work
    has_objective: bool = True
    constraint_count: int = 0
    update_period: int = 2**60  # the work between two updates of their weights

    @property
    def default_work(self) -> float:
        """A worker's default work limit: many sweeps of a small problem, and fewer of a large one."""
        return min(
            _MAX_SWEEPS * self.sweep_work,
            max(_TYPICAL_WORK, min(_MIN_SWEEPS * self.sweep_work, _MAX_WORK / self.slowdown)),
        )


class SearchKernel(ABC):
    """One thread's state, and the compiled code that updates it in place."""

    def __init__(self, cost_model: CostModel, state: Ints, rng: Array, top: int) -> None:
        self.cost_model, self.state = cost_model, state
        self.context = SearchContext.from_size(rng, top, len(state))
        self.search = self.context.search[0]
        self.search["has_objective"], self.search["update_period"] = cost_model.has_objective, cost_model.update_period

    @abstractmethod
    def run_moves(self) -> None:
        """Run moves at the temperature in `search`, until its work limit or its target is reached."""

    @abstractmethod
    def recompute_sums(self) -> None:
        """Recompute the running sums, in which rounding error accumulates."""

    def adapt_operators(self) -> None:  # noqa: B027
        """Update the operator selection from the statistics of the last run."""

    def set_assignment(self, assignment: Ints) -> None:
        """Move to the state that represents `assignment`."""
        self.state[:] = assignment
        self.recompute_sums()

    def decode_state(self, state: Ints) -> Ints:
        """Return the assignment that `state` represents."""
        return state.copy()


type KernelFactory = Callable[[Array, int], SearchKernel]
"""Builds a kernel at a random state, from a generator state and the capacity of its solution pool."""


class FactorGraphKernel(SearchKernel):
    def __init__(self, template: FactorGraphTemplate, move_work: int, rng: Array, top: int) -> None:
        self.template, self.graph = template, template.copy()
        assignment = self.graph.pairs.variables["value_index"][: template.problem.decision_count]
        assignment[:] = draw_state(template, rng)
        super().__init__(_estimate_costs(template, move_work), assignment, rng, top)
        self.recompute_sums()

    def recompute_sums(self) -> None:
        self.search["objective"], self.search["violation_count"] = self.template.set_state(self.graph, self.state)
        self.search["is_stale"] = True


def draw_assignment(problem: Problem, rng: Array) -> Ints:
    generator = np.random.default_rng(rng[1])
    assignment = generator.integers(problem.domain_sizes[: problem.decision_count])
    for group in problem.permutations:
        assignment[group] = generator.permutation(len(group))
    return assignment


def draw_state(template: FactorGraphTemplate, rng: Array) -> Ints:
    """Return a random assignment that satisfies the invariant rows of `template`."""
    assignment = draw_assignment(template.problem, rng)
    if template.problem.global_terms:
        repair_initial_state(template, assignment, np.random.default_rng(rng[2]))
    return assignment


def estimate_slowdown(byte_count: int) -> float:
    """Return the factor by which records of `byte_count` bytes slow every step, by exceeding the processor's caches."""
    return float(min(max((byte_count / _CACHE_BYTES) ** 0.4, 1.0), _MAX_SLOWDOWN))


def _estimate_costs(template: FactorGraphTemplate, move_work: int) -> CostModel:
    problem, graph = template.problem, template.graph
    variables = graph.pairs.variables[: problem.decision_count]
    sizes = variables["size"]
    choices = np.where(variables["is_number"] & (sizes > 2), 2 * np.log2(sizes), sizes - 1)
    single_move_count = int(np.where(variables["group"] >= 0, choices / 2, choices).sum()) + 1
    uses = 2 * len(graph.uses) / max(len(variables), len(graph.pairs.variables) - len(variables))
    sweep_work = int(single_move_count * (move_work + 7 * uses))
    memory = sum(table.nbytes for table in (graph.pairs.variables, graph.pairs.links, graph.rows, graph.uses))
    slowdown = estimate_slowdown(memory)
    hard_link_count = np.count_nonzero(graph.pairs.links["kind"] == records.HARD)
    constraint_count = int(graph.rows["is_hard"].sum() + hard_link_count // 2)
    has_objective = has_soft_blocks(problem) or any(cost.polynomial.term_count for cost in problem.costs)
    has_objective |= any(isinstance(term, ExpressionTerm) and term.objective.uses for term in problem.global_terms)
    neighbourhood_size = single_move_count + (len(variables) ** 2 // 4 if len(graph.rows) else 0)
    if not constraint_count:
        return CostModel(neighbourhood_size, sweep_work, slowdown)
    update_work = 3 * len(graph.rows) + (10 * len(graph.pairs.links) + len(graph.pairs.local_costs) // 4) * bool(
        hard_link_count
    )
    update_period = max(8 * update_work, min(sweep_work // 2, 20_000), 500)
    return CostModel(neighbourhood_size, sweep_work, slowdown, has_objective, constraint_count, update_period)
