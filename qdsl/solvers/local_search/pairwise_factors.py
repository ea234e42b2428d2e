"""Stores pairwise factors as links, sharing equal tables and merging parallel links."""

from dataclasses import dataclass, field

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints, find_unique_rows, group_equal_rows
from qdsl.problem import Factors, Terms
from qdsl.problem.tables import densify_tables
from qdsl.solvers.local_search.records import HARD, LINK, NONZERO, PRODUCT, SOFT

_MAX_ENTRIES = 2**25
"""The maximum number of table entries for one block of factors."""


def can_link(factors: Factors, sizes: Ints) -> bool:
    """Return True if `factors` can be maintained in local costs within the memory limit."""
    arity = factors.scope.shape[1]
    if arity == 1:
        return not factors.is_hard and sizes[factors.scope].sum(dtype=float) <= _MAX_ENTRIES
    if arity != 2 or sizes[np.unique(factors.scope)].sum(dtype=float) > _MAX_ENTRIES:
        return False
    if _is_difference_table(factors):
        return True
    distinct, _ = find_unique_rows(np.column_stack([factors.offset, factors.strides, sizes[factors.scope]]))
    return bool(sizes[factors.scope[distinct]].prod(axis=1, dtype=float).sum() <= _MAX_ENTRIES)


def _is_difference_table(factors: Factors) -> bool:
    return bool((np.abs(factors.strides) == 1).all())


@dataclass
class LinkBuilder:
    """Collects both ends of every pairwise factor. Each end's table is contiguous in the other variable's value."""

    sizes: Ints
    _ends: list[tuple[Ints, Array]] = field(default_factory=list)
    _tables: list[Floats] = field(default_factory=list)
    _starts: dict[bytes, int] = field(default_factory=dict)
    _length: int = 0

    def add_products(self, terms: Terms) -> None:
        for owners, other in (terms.variables.T, terms.variables.T[::-1]):
            self._add_links(owners, other=other, weight=terms.coefficient, kind=PRODUCT)

    def add_factors(self, factors: Factors) -> None:
        if _is_difference_table(factors):
            self._add_differences(factors)
            return
        for members in group_equal_rows(self.sizes[factors.scope]):
            same_shape = factors.select(members)
            tables, table = densify_tables(same_shape, tuple(self.sizes[same_shape.scope[0]].tolist()))
            for end, oriented in enumerate((tables, tables.transpose(0, 2, 1))):
                start = self._store_tables(oriented.reshape(len(tables), -1))[table]
                self._add_end(same_shape, end, start, oriented.shape[2])

    def _add_differences(self, factors: Factors) -> None:
        """Add `factors` with unit strides. A stride of -1 becomes a stride of 1 in the reversed entries."""
        forwards, backwards = self._store_tables(np.stack([factors.entries, factors.entries[::-1]]))
        mirrored = backwards + len(factors.entries) - 1 - factors.offset
        for end in (0, 1):
            sign = factors.strides[:, 1 - end]
            start = np.where(sign > 0, forwards + factors.offset, mirrored)
            self._add_end(factors, end, start, factors.strides[:, end] * sign)

    def _add_end(self, factors: Factors, end: int, offset: Ints, stride: Ints | int) -> None:
        weight, kind = (1.0, HARD) if factors.is_hard else (factors.weight, SOFT)
        owners, other = factors.scope[:, end], factors.scope[:, 1 - end]
        self._add_links(owners, other=other, weight=weight, kind=kind, offset=offset, stride=stride)

    def _add_links(self, owners: Ints, **columns: Array | float) -> None:
        links = np.zeros(len(owners), LINK)
        for name, column in columns.items():
            links[name] = column
        self._ends.append((owners, links))

    def _store_tables(self, tables: Floats) -> Ints:
        """Append the new ones of `tables` to the entries, and return the offset of each table."""
        if len(tables) > 64:
            starts = self._length + tables.shape[1] * np.arange(len(tables))
            self._tables.append(tables.ravel())
            self._length += tables.size
            return starts
        starts = np.zeros(len(tables), np.int64)
        for table_index, table in enumerate(tables):
            starts[table_index] = self._starts.setdefault(table.tobytes(), self._length)
            if starts[table_index] == self._length:
                self._tables.append(table)
                self._length += len(table)
        return starts

    def build_links(self) -> tuple[Ints, Array, Floats, Array, Array]:
        """Return the owner of each link, then the links, entries, nonzeros and ranks of `PairwiseModel`."""
        owners = np.concatenate([np.zeros(0, np.int64), *(owners for owners, _ in self._ends)])
        links = np.concatenate([np.zeros(0, LINK), *(links for _, links in self._ends)], dtype=LINK)
        order = np.argsort(owners * len(self.sizes) + links["other"], kind="stable")
        owners, links = _merge_parallel_links(owners[order], links.take(order))
        entries = np.concatenate([np.zeros(0), *self._tables])
        ranks = np.zeros(len(entries) + 1, np.uint32)
        np.cumsum(entries != 0, out=ranks[1:])
        table_links = np.flatnonzero(links["kind"] != PRODUCT)
        start, size = links["offset"][table_links], self.sizes[links["other"][table_links]]
        middle = start + links["stride"][table_links] * (self.sizes[owners[table_links]] // 2)
        links["is_sparse"][table_links] = 3 * (ranks[middle + size] - ranks[middle]) <= size + 3
        positions = np.flatnonzero(entries) if links["is_sparse"].any() else np.zeros(0, np.int64)
        nonzeros = np.zeros(len(positions), NONZERO)
        nonzeros["index"], nonzeros["value"] = positions, entries[positions]
        return owners, links, entries, nonzeros, ranks


def _merge_parallel_links(owners: Ints, links: Array) -> tuple[Ints, Array]:
    """Merge the adjacent soft `links` that differ only in weight."""
    is_duplicate = np.zeros(len(owners), bool)
    is_duplicate[1:] = (owners[1:] == owners[:-1]) & (links["kind"][1:] != HARD)
    for name in ("other", "kind", "offset", "stride"):
        is_duplicate[1:] &= links[name][1:] == links[name][:-1]
    if not is_duplicate.any():
        return owners, links
    firsts = np.flatnonzero(~is_duplicate)
    merged = links.take(firsts)
    merged["weight"] = np.add.reduceat(links["weight"], firsts)
    return owners[firsts], merged
