"""Enumeration of the values of a partition variable."""

import itertools


def list_partitions(items, list_count):
    """Return every way to arrange `items` in `list_count` ordered lists."""
    partitions = []
    for order in itertools.permutations(items):
        for cuts in itertools.combinations_with_replacement(range(len(order) + 1), list_count - 1):
            bounds = itertools.pairwise((0, *cuts, len(order)))
            partitions.append([list(order[start:stop]) for start, stop in bounds])
    return partitions
