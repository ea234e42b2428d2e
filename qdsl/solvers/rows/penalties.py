"""The adaptive penalty per unit of a row's excess, which keeps an annealing run near the boundary of feasibility."""

from qdsl._utils.arrays import Floats
from qdsl.solvers.jit.compile import helper

_MIN_RATIO, _MAX_RATIO = 0.01, 1e9
"""Of a penalty to its initial value."""


@helper
def adapt_penalties(penalties: Floats, initial: Floats, excesses: Floats, growth: float, decay: float) -> None:
    """Multiply the penalties of the violated rows by `growth` or, if there are none, all of them by `decay`."""
    is_feasible = True
    for row in range(len(excesses)):
        if excesses[row] > 0:
            penalties[row], is_feasible = min(penalties[row] * growth, _MAX_RATIO * initial[row]), False
    if is_feasible:
        for row in range(len(excesses)):
            penalties[row] = max(penalties[row] * decay, _MIN_RATIO * initial[row])
