"""Fit statistics at a solution: standard errors where they are valid, and the reason where they are withheld."""

from qdsl.statistics.fit_statistics import compute_fit_statistics
from qdsl.statistics.grid_diagnostics import describe_grid_bounds
from qdsl.statistics.summary import Fit

__all__ = ["Fit", "compute_fit_statistics", "describe_grid_bounds"]
