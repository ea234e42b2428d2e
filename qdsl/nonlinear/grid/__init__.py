"""The Taylor iteration on declared grids, for models without free reals."""
