"""Partition variables: their declaration, their validity, and their values as lists of lists.

A partition of n items into m lists is an (m, n) array of item indices, in which each row is padded with n.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.data import format_dates
from qdsl.errors import UsageError
from qdsl.model import build
from qdsl.model.graph import ListLengths, Read
from qdsl.model.program import ExpressionBlock, ModelStatement
from qdsl.model.values import PaddedValue, Value, format_scalar
from qdsl.model.variables import Variable


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionStatement(ModelStatement):
    """The constraint that a declaration implies: the lists hold each item once, and padding comes last."""

    read: Read


def bind_partition(variable: Variable) -> tuple[PaddedValue, PartitionStatement]:
    """Return the value of the partition `variable` in expressions, and its implied constraint."""
    assert variable.items is not None
    (list_count, item_count), span = variable.shape, variable.span
    read = Read(variable.shape, span, variable)
    is_item = build.apply("<", read, item_count)
    lengths = ListLengths((list_count,), span, (is_item,), "sum", np.arange(list_count + 1) * item_count)
    # Padding reads as the first item, which is a valid index wherever the items are.
    entries = Value.from_array(np.append(variable.items, variable.items[0]), span).as_date(variable.is_date)
    value = PaddedValue(
        entries.with_node(build.lookup(entries.node, [read], span)).with_axes(variable.axes),
        Value(lengths, axes=variable.axes[:1]),
    )

    distinct = build.apply("where", is_item, read, item_count + np.arange(read.size).reshape(read.shape))
    is_prefix = build.apply(
        "==", is_item, build.apply("<", np.arange(item_count), build.reshape(lengths, (list_count, 1)))
    )
    conditions = (
        build.reduce("alldiff", distinct, np.array([0, read.size]), ()),
        build.apply("==", build.reduce_axis("sum", lengths), item_count),
        build.reduce_axis("all", is_prefix),
    )
    blocks = tuple(ExpressionBlock(condition, None, None) for condition in conditions)
    return value, PartitionStatement("constraint", variable.name, span, blocks, 0, read=read)


def get_user_items(variable: Variable) -> Array:
    assert variable.items is not None
    return format_dates(variable.items) if variable.is_date else variable.items


def decode_partition(variable: Variable, indices: Array) -> list[list[Any]]:
    items = get_user_items(variable)
    return [items[row[row < len(row)]].tolist() for row in indices.astype(np.int64)]


def encode_partition(variable: Variable, lists: object) -> Ints:
    """Return the item indices of the user's `lists`. Missing and repeated items are left to the implied constraint."""
    list_count, item_count = variable.shape
    if not _is_list(lists) or len(lists) != list_count or not all(map(_is_list, lists)):  # type: ignore[arg-type, call-overload]
        raise UsageError(f"`{variable.name}` is a partition, so its value must be a list of {list_count} lists")
    index_by_item = {item: index for index, item in enumerate(get_user_items(variable).tolist())}
    indices = np.full(variable.shape, item_count)
    for row, items in zip(indices, lists, strict=True):  # type: ignore[call-overload]
        if len(items) > item_count:
            raise UsageError(f"a list of `{variable.name}` has {len(items)} values, but there are only {item_count}")
        for position, item in enumerate(items):
            if not isinstance(item, str | int | float | np.generic):
                raise UsageError(f"the lists of `{variable.name}` must hold numbers or strings")
            if item not in index_by_item:
                raise UsageError(f"{format_scalar(item)} is not one of the values of `{variable.name}`")
            row[position] = index_by_item[item]
    return indices


def is_partition_valid(indices: Array) -> bool:
    """Return True if the padded `indices` hold each item exactly once."""
    item_count = indices.shape[1]
    return np.array_equal(np.sort(indices[indices < item_count]), np.arange(item_count))


def _is_list(value: object) -> bool:
    return (isinstance(value, Sequence) and not isinstance(value, str)) or np.ndim(value) > 0  # type: ignore[arg-type]
