"""Axis labels. They exist only while binding and reporting; the graph and the solvers see positions."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl._utils.text import find_closest_match, truncate_text
from qdsl.data.inference.dates import format_dates

_MAX_LISTED_LABELS, _MAX_LABEL_WIDTH = 8, 40
_MAX_SUGGESTION_CANDIDATES = 20_000

type Selection = Literal["whole", "mask", "slice", "labels", "positions"]
"""How an axis was derived from its origin: `labels` and `positions` are index arrays of that type."""


class LabelList:
    """A list of labels that is loaded and hashed on first use. A date is held as its ISO text."""

    def __init__(self, size: int, load_texts: Callable[[], list[str]], is_date: bool = False) -> None:
        self.size, self._load_texts, self.is_date = size, load_texts, is_date

    def __reduce__(self) -> tuple[Any, ...]:
        return LabelList, (self.size, partial(list, self.texts), self.is_date)

    @cached_property
    def texts(self) -> list[str]:
        return self._load_texts()

    @cached_property
    def _index_by_text(self) -> dict[str, int]:
        return dict(zip(self.texts, itertools.count()))

    def encode_texts(self, texts: Sequence[str]) -> Ints:
        """Return the index of the last occurrence of each of `texts`, or -1."""
        return np.fromiter(map(self._index_by_text.get, texts, itertools.repeat(-1)), np.int64, len(texts))

    @cached_property
    def canonical_codes(self) -> Ints:
        """An integer for each label, equal for equal labels."""
        return np.arange(self.size) if len(self._index_by_text) == self.size else self.encode_texts(self.texts)


@dataclass(frozen=True, eq=False)
class Axis:
    """The labels `source.texts[positions]` of one array axis."""

    source: LabelList
    positions: Ints | None = None
    """None selects all of `source`. A matrix has one row for each loop iteration."""
    selection: Selection = "whole"
    parent: Axis | None = field(default=None, repr=False)
    """The whole axis that this one was selected from."""
    is_declared: bool = False
    """Whether the axis belongs to a variable, whose order takes precedence in alignment."""

    @staticmethod
    def from_texts(texts: list[str], selection: Selection = "whole") -> Axis:
        return Axis(LabelList(len(texts), partial(list, texts)), selection=selection)

    @staticmethod
    def from_values(values: Array, is_date: bool = False, selection: Selection = "whole") -> Axis:
        """Return an axis for the vector `values`: strings, numbers, `datetime64`, or day counts if `is_date`."""
        is_date = is_date or values.dtype.kind == "M"
        return Axis(LabelList(len(values), partial(format_labels, values, is_date), is_date), selection=selection)

    def __len__(self) -> int:
        return self.source.size if self.positions is None else self.positions.shape[-1]

    @property
    def is_date(self) -> bool:
        return self.source.is_date

    @property
    def is_batched(self) -> bool:
        return self.positions is not None and self.positions.ndim > 1

    @property
    def is_lookup(self) -> bool:
        """Whether the program listed the elements, so that their order is explicit."""
        return self.selection in ("labels", "positions")

    @property
    def origin(self) -> Axis:
        return self if self.parent is None else self.parent

    @property
    def indices(self) -> Ints:
        return np.arange(self.source.size) if self.positions is None else self.positions

    @cached_property
    def texts(self) -> list[str]:
        """The labels, dates in ISO format. A batched axis gives those of its first iteration."""
        if self.positions is None:
            return self.source.texts
        positions = self.positions[:1].ravel() if self.is_batched else self.positions
        return list(map(self.source.texts.__getitem__, positions.tolist()))

    def get_label(self, index: int, iteration: int = 0) -> str:
        if self.positions is not None:
            index = self.positions[(iteration, index) if self.is_batched else index]
        return self.source.texts[index]

    def to_array(self) -> Array:
        """Return the labels as strings or `datetime64`."""
        return np.array(self.texts, "M8" if self.is_date and self.texts else str)

    def select(self, indices: Ints, selection: Selection) -> Axis:
        """Return the labels at `indices`, a vector or a matrix with one row for each loop iteration."""
        if self.positions is None:
            positions = indices
        elif self.is_batched and indices.ndim > 1:
            positions = np.take_along_axis(self.positions, indices, -1)
        else:
            positions = self.positions[..., indices]
        keeps_selection = self.is_lookup and selection in ("mask", "slice")
        return Axis(
            self.source, positions, self.selection if keeps_selection else selection, self.origin, self.is_declared
        )

    def select_iterations(self, iterations: Ints) -> Axis:
        return replace(self, positions=self.indices[iterations]) if self.is_batched else self

    def has_same_order(self, other: Axis) -> bool:
        """Return True if `other` has the same labels in the same order."""
        if self.source is other.source and self.positions is other.positions:
            return True
        if len(self) != len(other):
            return False
        if self.source is other.source and (self.indices == other.indices).all():
            return True
        if self.is_batched or other.is_batched:
            return bool((self.encode_labels(self) == self.encode_labels(other)).all())
        return self.texts == other.texts

    def encode_labels(self, other: Axis) -> Ints:
        """Return the labels of `other` as integers that equal those of this axis; -1 for one that `source` lacks."""
        is_shared = other.source is self.source
        return (self.source.canonical_codes if is_shared else self.source.encode_texts(other.source.texts))[
            other.indices
        ]

    def find_order(self, other: Axis) -> Ints | None:
        """Return the index in `other` of each label, or None unless both have the same distinct labels."""
        if len(self) != len(other):
            return None
        codes, other_codes = np.broadcast_arrays(self.encode_labels(self), self.encode_labels(other))
        sorted_indices, other_sorted_indices = np.argsort(codes), np.argsort(other_codes)
        sorted_codes = np.take_along_axis(codes, sorted_indices, -1)
        if (sorted_codes != np.take_along_axis(other_codes, other_sorted_indices, -1)).any():
            return None
        if (np.diff(sorted_codes) == 0).any():
            return None
        order = np.empty_like(sorted_indices)
        np.put_along_axis(order, sorted_indices, other_sorted_indices, -1)
        return order

    def find_labels(self, texts: Sequence[str]) -> tuple[Ints, Ints]:
        """Return the index of each of `texts` in this unbatched axis, and how many times each occurs in it."""
        codes, keys = self.encode_labels(self), self.source.encode_texts(texts)
        indices = np.zeros(self.source.size + 1, np.int64)
        indices[codes] = np.arange(len(codes))
        return indices[keys], np.bincount(codes, minlength=self.source.size + 1)[keys]

    def find_duplicate(self) -> int | None:
        """Return the index of the first label that repeats an earlier one, or None."""
        if len(set(self.texts)) == len(self):
            return None
        first_indices: dict[str, int] = {}
        return next(index for index, text in enumerate(self.texts) if first_indices.setdefault(text, index) != index)

    def is_numbering(self) -> bool:
        """Return True if the labels only count from 0 or 1, as the row names that pandas and R write by default."""
        first = self.texts[0] if self.texts else ""
        return first in ("0", "1") and self.texts == list(map(str, range(int(first), int(first) + len(self))))

    def format_label(self, text: str) -> str:
        return text if self.is_date else f'"{truncate_text(text, _MAX_LABEL_WIDTH)}"'

    def format_summary(self, max_count: int = _MAX_LISTED_LABELS) -> str:
        """Return the leading labels and the last one as a comma-separated list."""
        if len(self) <= max_count:
            return ", ".join(map(self.format_label, self.texts))
        leading = (self.format_label(self.get_label(index)) for index in range(max_count - 1))
        return f"{', '.join(leading)}, ..., {self.format_label(self.get_label(len(self) - 1))}"

    def suggest_label(self, text: str) -> str:
        """Return a hint for the unknown label `text`."""
        closest = None if self.is_date else find_closest_match(text, self.texts[:_MAX_SUGGESTION_CANDIDATES])
        suggestion = f"did you mean {self.format_label(closest)}? " if closest else ""
        return suggestion + (f"the labels are {self.format_summary()}" if len(self) else "the axis is empty")


type Axes = tuple[Axis | None, ...]
"""The labels of each axis of an array, or the empty tuple if no axis has any."""


def format_labels(values: Array, is_date: bool = False) -> list[str]:
    """Return the vector `values` as label texts."""
    if is_date:
        return format_dates(values).tolist()
    if values.dtype.kind == "f":
        return [str(int(value)) if value.is_integer() else repr(value) for value in values.tolist()]
    return values.tolist() if values.dtype.kind in "UT" else list(map(str, (values * 1).tolist()))


def label_index(axes: Axes, index: Sequence[Any], iteration: int = 0) -> tuple[int | str, ...]:
    """Return `index` with the position on each labelled axis replaced by its label."""
    pairs = zip(axes or [None] * len(index), index, strict=True)
    return tuple(int(position) if axis is None else axis.get_label(position, iteration) for axis, position in pairs)
