"""The built-in solvers, each for one class of reduced problem."""
