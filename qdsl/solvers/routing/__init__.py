"""Ruin and recreate under simulated annealing, for problems over a partition."""
