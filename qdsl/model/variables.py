"""Declared variables and their domains."""

import math
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Ints, Shape
from qdsl.data import Axes
from qdsl.errors import Span

type Values = dict[str, Array]
"""A number for each element of each variable, by name. A string choice holds the index of its label."""


@dataclass(frozen=True, eq=False)
class Digit:
    """`step * value_index` for a value index in `range(size)`. Both arrays have the variable's shape."""

    step: Array
    size: Ints


@dataclass(frozen=True, eq=False)
class Variable:
    """A value is `lower` plus its digits, an entry of `options`, or for a free real any number within the bounds.

    There is one digit, except for `powers` with gaps or duplicates: each consecutive run is a digit, largest first.
    """

    name: str
    kind: str  # binary spin integer real choice permutation partition
    shape: Shape
    span: Span
    lower: Array
    upper: Array
    digits: tuple[Digit, ...] = ()
    options: Array | None = None  # a choice's numbers, where they are not evenly spaced
    labels: Array | None = None  # a choice's strings
    encoding: str = "binary"
    powers: tuple[int, ...] | None = None  # as declared, without the sign bit
    signed: bool = False
    start: Array | None = None
    axes: Axes = ()  # the labels of its axes
    is_date: bool = False  # whether its values are dates, as day counts
    items: Array | None = None  # a partition's numbers or strings; see `qdsl.model.partitions`

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_free(self) -> bool:
        return not self.digits

    @property
    def bit_count(self) -> int:
        """The total number of bits of all elements, in the variable's encoding."""
        if self.encoding == "binary":
            return sum(int(np.frexp(digit.size - 1)[1].sum()) for digit in self.digits)
        return sum(int(digit.size.sum(dtype=float)) - self.size * (self.encoding != "onehot") for digit in self.digits)

    def decode_indices(self, value_indices: list[Array]) -> Array:
        """Return the values for `value_indices`, which has one array per digit. Leading axes are preserved."""
        if self.options is not None:
            return self.options[value_indices[0]]
        values = self.lower + sum(
            digit.step * value_index for digit, value_index in zip(self.digits, value_indices, strict=True)
        )
        if self.kind == "real" and self.powers is None:
            return np.where(value_indices[0] == self.digits[0].size - 1, self.upper, values)  # the exact upper bound
        return np.asarray(values)

    def encode_values(self, values: Array) -> list[Ints]:
        """Return the value indices, one array per digit, of `values` or, outside the domain, of nearby values."""
        if self.options is not None:
            return [np.abs(np.asarray(values)[..., None] - self.options).argmin(axis=-1)]
        remainder, value_indices = values - self.lower, []
        for digit in self.digits:
            steps = remainder / np.where(digit.step == 0, 1, digit.step)
            value_index = np.clip(np.rint(steps) if digit is self.digits[-1] else np.floor(steps), 0, digit.size - 1)
            value_indices.append(np.asarray(value_index, np.int64))
            remainder = remainder - value_indices[-1] * digit.step
        return value_indices
