"""Exact solvers that evaluate every assignment."""
