"""Simulated annealing on the variables, permutations and constraints of a `Problem`, without encoding them in bits."""
