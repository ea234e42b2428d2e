"""Parameter sweeps: the plan of runs, their execution and the checkpoint file."""
