"""The global term that holds a whole model over a partition."""

import importlib
from dataclasses import dataclass

from qdsl._utils.arrays import Floats, Ints
from qdsl.problem.global_terms import GlobalTerm
from qdsl.problem.problem import Problem
from qdsl.problem.route_data import RouteData
from qdsl.problem.route_program import RouteProgram


@dataclass(frozen=True, eq=False)
class RoutingTerm(GlobalTerm):
    """Its variables are a permutation of the n items, then for each route but the last the number of items up to its
    end, then the variables that `program` reads. Ends that decrease are a violation.
    """

    data: RouteData
    program: RouteProgram
    lower_bound: float

    @property
    def partition_size(self) -> int:
        """The number of variables that encode the partition."""
        return self.data.matrices.shape[1] + len(self.data.cost_matrix) - 2

    def evaluate(self, values: Ints) -> tuple[Floats, Ints]:
        return importlib.import_module("qdsl.solvers.routing.summaries").evaluate_term(self, values)

    def compute_lower_bound(self) -> float:
        return self.lower_bound

    def count_operations(self) -> float:
        return float(len(self.variables) * (4 + len(self.program.code)))


def is_routing_problem(problem: Problem) -> bool:
    """Return True if `problem` is one routing term over all of its variables, and nothing else."""
    has_other_blocks = (
        any(cost.polynomial.term_count for cost in problem.costs) or problem.constraints or problem.factors
    )
    terms = problem.global_terms
    is_one_term = len(terms) == 1 and isinstance(terms[0], RoutingTerm)
    return is_one_term and not has_other_blocks and len(terms[0].variables) == len(problem.domain_sizes)
