"""NumPy's .npy files."""

from pathlib import Path

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.limits import Limits


def read_npy(path: Path, limits: Limits) -> Array:
    # A memory map gives the shape without allocating, and rejects pickled objects.
    mapped = np.lib.format.open_memmap(path, mode="r")
    limits.check("terms", mapped.size, f"{path.name} has {{}} elements")
    return np.array(mapped)
