"""The `Problem` representation and its arithmetic. It depends on arrays only, not on the language or on any sampler."""

from qdsl.problem.names import NameBlock, Names
from qdsl.problem.polynomials import Polynomials, Terms
from qdsl.problem.problem import ConstraintBlock, Cost, Definition, Encoding, Factors, Problem

__all__ = [
    "ConstraintBlock",
    "Cost",
    "Definition",
    "Encoding",
    "Factors",
    "NameBlock",
    "Names",
    "Polynomials",
    "Problem",
    "Terms",
]
