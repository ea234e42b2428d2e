"""The linear form of a whole model, free reals included."""

import math

from qdsl._utils.arrays import Ints
from qdsl.lowering.continuous import expand_reals, find_nonlinear_node
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model.program import Program
from qdsl.solvers.linear.builder import NotLinearError
from qdsl.solvers.linear.linear_form import LinearForm, linearize_problem


def linearize_model(
    program: Program, lowered: LoweredModel, max_products: float = math.inf, lifts_rows: bool = True
) -> tuple[LinearForm, dict[str, Ints]]:
    """Return the form and the columns of each free real, or raise `NotLinearError`."""
    problem, reals, real_columns = lowered.problem, None, {}
    if lowered.is_nonlinear or any(variable.is_free for variable in program.variables):
        if node := find_nonlinear_node(lowered):
            raise NotLinearError("a nonlinear function of reals", node.span)
        if not (mixed := expand_reals(program, lowered)):
            raise NotLinearError("a `prefer` over free reals, or an expression of reals with no exact expansion")
        problem, reals, real_columns = mixed.problem, mixed.reals, mixed.real_ids
    return linearize_problem(problem, reals, max_products=max_products, lifts_rows=lifts_rows), real_columns
