"""Why a model has no feasible solution: irreducible conflicts, and the constraints that stay violated."""
