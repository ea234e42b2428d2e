"""Mixed-integer linear programming with HiGHS, alone or beside annealing. Only `highs` imports `highspy`."""
