"""Unwinding of nested loops when the budget is exhausted."""

from qdsl.search.budget import Budget


class IncompleteSearchError(Exception):
    """A loop ended before it had a result. The enclosing search catches this and returns its best point."""


def check_budget(budget: Budget) -> None:
    """Raise `IncompleteSearchError` if `budget` is exhausted."""
    if budget.is_exhausted():
        raise IncompleteSearchError
