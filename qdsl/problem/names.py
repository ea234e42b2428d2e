"""Readable names of a problem's decision variables, formatted only when a BQM needs labels."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from qdsl._utils.arrays import Ints, Shape, compute_offsets, group_equal_rows
from qdsl._utils.text import quote_label
from qdsl.errors import Span


class AxisLabels(Protocol):
    def get_label(self, index: int) -> str: ...


@dataclass(frozen=True)
class NameBlock:
    """The elements of one array, such as `q[0,1]`."""

    name: str
    shape: Shape
    value_names: tuple[str, ...] = ()  # the names of a category's values; empty if they are numbered
    first_power: int = 0  # the p of the lowest bit, for a real whose bits have coefficients 2^p
    span: Span | None = None  # its declaration
    axes: tuple[AxisLabels | None, ...] = ()  # empty if no axis has labels


@dataclass(frozen=True, eq=False)
class Names:
    """Decision variable d is element `ids[d]` of the concatenated `blocks`."""

    blocks: tuple[NameBlock, ...]
    ids: Ints

    @staticmethod
    def from_count(count: int, name: str = "x") -> Names:
        return Names((NameBlock(name, (count,)),), np.arange(count))

    def select(self, decisions: Ints) -> Names:
        return Names(self.blocks, self.ids[decisions])

    @cached_property
    def _starts(self) -> Ints:
        return compute_offsets(np.array([math.prod(block.shape) for block in self.blocks], np.int64))

    @cached_property
    def block_indices(self) -> Ints:
        """The index in `blocks` of each decision variable."""
        return np.searchsorted(self._starts, self.ids, side="right") - 1

    def format_names(self) -> list[str]:
        """Return each decision variable's name. A real with gaps in its powers has several of one name."""
        names = np.empty(len(self.ids), object)
        for decisions in group_equal_rows(self.block_indices):
            block_index = self.block_indices[decisions[0]]
            block = self.blocks[block_index]
            if block.shape:
                axes = np.unravel_index(self.ids[decisions] - self._starts[block_index], block.shape)
                pattern = f"{block.name}[{','.join(['%s'] * len(axes))}]"
                subscripts = map(_label_indices, axes, block.axes or [None] * len(axes), strict=True)
                names[decisions] = [pattern % index for index in zip(*subscripts, strict=True)]
            else:
                names[decisions] = block.name
        return list(names)


def _label_indices(indices: Ints, labels: AxisLabels | None) -> list[int] | list[str]:
    if labels is None:
        return indices.tolist()
    distinct, inverse = np.unique(indices, return_inverse=True)
    return np.array([quote_label(labels.get_label(index)) for index in distinct.tolist()], object)[inverse].tolist()
