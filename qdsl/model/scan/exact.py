"""The rational interpreter of tapes, on object arrays whose last axis runs over a batch of points."""

from collections.abc import Callable

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.model.graph import Constant, Node, Recurrence
from qdsl.model.rationals import to_rationals
from qdsl.model.scan.tape import get_tape


def scan_exactly(node: Recurrence, arguments: list[Array], compute: Callable[[str, Node, Array], Array]) -> Array:
    """Return the elements of `node`. `compute` applies a step to its stacked operands, or raises `ArithmeticError`."""
    tape = get_tape(node.body)
    leaves = list(arguments)
    for leaf in tape.leaves:
        if isinstance(leaf, Constant):
            values, is_exact = to_rationals(leaf.value) if leaf.exact is None else (leaf.exact, True)
            if not is_exact or not np.isfinite(leaf.value).all():
                raise ArithmeticError("a constant of the recurrence is not an exact rational number")
            leaves.append(np.asarray(values, object)[..., None])
    cells = np.zeros((tape.cell_count, max(leaf.shape[-1] for leaf in leaves)), object)
    start = 0
    for leaf_values in leaves:
        rows = leaf_values.reshape(-1, leaf_values.shape[-1])
        cells[start : start + len(rows)], start = rows, start + len(rows)
    for instruction, (step_index, target) in enumerate(zip(tape.step_indices, tape.targets, strict=True)):
        name, source = tape.steps[step_index]
        operands = tape.operands[tape.starts[instruction] : tape.starts[instruction + 1]]
        if name == "lookup":
            indices, lengths = cells[operands[2::2]], operands[1::2]
            if not ((indices >= 0) & (indices < lengths[:, None]) & (indices % 1 == 0)).all():
                raise ArithmeticError("an index of the recurrence is out of range")
            flat_indices = np.ravel_multi_index(tuple(indices.astype(np.int64)), tuple(lengths))
            cells[target] = cells[operands[0] + flat_indices, np.arange(cells.shape[1])]
        else:
            cells[target] = cells[operands[0]] if name == "copy" else compute(name, source, cells[operands])
    return cells[tape.state_start : tape.state_start + node.size]
