"""Smooth models, and wide numbers on a QPU, as a sequence of problems: expand, sample, evaluate and repeat."""

from qdsl.nonlinear.driver import needs_windows, solve_nonlinear
from qdsl.nonlinear.expansion import expand_model

__all__ = ["expand_model", "needs_windows", "solve_nonlinear"]
