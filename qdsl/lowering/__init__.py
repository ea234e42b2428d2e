"""Lowering of a program to a `Problem` by four strategies: polynomial, Taylor, table and auxiliary variable."""

from qdsl.lowering.statements import lower_program

__all__ = ["lower_program"]
