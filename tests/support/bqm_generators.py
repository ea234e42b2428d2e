"""Small BQMs for the hardware tests, built with dimod alone."""

import itertools

import dimod
import numpy as np


def make_random_bqm(size, seed=0, density=1.0, vartype="BINARY"):
    random = np.random.default_rng(seed)
    labels = [f"x[{k}]" for k in random.permutation(size)]
    linear = {label: random.normal() for label in labels}
    quadratic = {pair: random.normal() for pair in itertools.combinations(labels, 2) if random.random() < density}
    return dimod.BQM(linear, quadratic, random.normal(), vartype)


def make_queens_bqm(n):
    bqm = dimod.BQM(dict.fromkeys(range(n * n), -2), {}, 0, "BINARY")
    for a, b in itertools.combinations(range(n * n), 2):
        rows, columns = b // n - a // n, abs(b % n - a % n)
        if 0 in (rows, columns) or rows == columns:
            bqm.add_quadratic(a, b, 1 if rows == columns else 2)
    return bqm


def compute_ground_energy(bqm):
    return dimod.ExactSolver().sample(bqm).first.energy
