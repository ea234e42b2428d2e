"""Removing the fields of an Ising problem, as a fast anneal requires.

Each field h_i s_i becomes the coupling h_i s_i r to one added spin r. The new energy at (s, r) is the old one at r s.
"""

import dimod

from qdsl._utils.arrays import Array
from qdsl.backends.ising import Ising

_REFERENCE_LABEL = "(reference spin)"


def add_reference_spin(bqm: dimod.BinaryQuadraticModel) -> dimod.BinaryQuadraticModel:
    """Return an equivalent BQM with no Ising fields, whose last variable is the reference spin if one is needed."""
    ising, labels = Ising.from_bqm(bqm), list(bqm.variables)
    if not ising.fields.any():
        return bqm
    result = Ising(0 * ising.fields, ising.pairs, ising.couplings).to_bqm(labels)
    result.add_variable(_REFERENCE_LABEL)
    result.add_quadratic_from((label, _REFERENCE_LABEL, h) for label, h in zip(labels, ising.fields, strict=True) if h)
    return result


def remove_reference_spin(spins: Array, variable_count: int) -> Array:
    """Return the reads of the original `variable_count` spins."""
    return spins if spins.shape[1] == variable_count else spins[:, :-1] * spins[:, -1:]
