"""Names of the real variables' elements, for tables and notes."""

import numpy as np

from qdsl._utils.arrays import Bools, Ints
from qdsl.autodiff import Differentiator
from qdsl.problem import NameBlock, Names

_MAX_LISTED_NAMES = 6


def get_column_names(differentiator: Differentiator, columns: Ints) -> list[str]:
    return Names(
        tuple(NameBlock(v.name, v.shape, axes=v.axes) for v in differentiator.variables), columns
    ).format_names()


def format_column_names(differentiator: Differentiator, mask: Bools) -> str:
    """Format the names of the columns in `mask` as a phrase, truncated after `_MAX_LISTED_NAMES`."""
    columns = np.flatnonzero(mask)
    names = [f"`{name}`" for name in get_column_names(differentiator, columns[:_MAX_LISTED_NAMES])]
    if len(columns) > _MAX_LISTED_NAMES:
        names.append(f"{len(columns) - _MAX_LISTED_NAMES:,} more")
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
