"""Backends: the built-in solvers, dimod samplers, QPUs and cloud solvers."""

from qdsl.backends.registry import make_backend

__all__ = ["make_backend"]
