"""Quadratic unconstrained binary optimisation."""
