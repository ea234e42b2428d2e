"""The piecewise quadratic subproblem of one step over free reals. This package uses only arrays."""
