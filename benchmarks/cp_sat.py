"""`python cp_sat.py FILE.mps SECONDS` prints CP-SAT's objective. It runs apart, since OR-Tools has its own HiGHS."""

import sys

from ortools.linear_solver.python import model_builder

WORKER_COUNT = 8

if __name__ == "__main__":
    model, solver = model_builder.Model(), model_builder.Solver("sat")
    if not model.import_from_mps_file(sys.argv[1]):
        raise SystemExit(f"OR-Tools cannot read {sys.argv[1]}")
    solver.set_time_limit_in_seconds(float(sys.argv[2]))
    solver.set_solver_specific_parameters(f"num_workers:{WORKER_COUNT} mip_var_scaling:1000")
    status = solver.solve(model)
    has_solution = status in (model_builder.SolveStatus.OPTIMAL, model_builder.SolveStatus.FEASIBLE)
    print(solver.objective_value if has_solution else "nan", status.name)
