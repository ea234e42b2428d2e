"""Compact BQM forms of two kinds of index: wide integers into data, and categories into an array of categories."""

from collections.abc import Callable
from functools import partial

import numpy as np

from qdsl._utils.arrays import Array, Bools, Ints
from qdsl.lowering.analysis import map_to_child_indices
from qdsl.lowering.builder import ProblemBuilder
from qdsl.lowering.constraint_blocks import ConditionElements
from qdsl.lowering.lowered_model import DeterminedArray
from qdsl.lowering.polynomial import Expander
from qdsl.lowering.tabulation import Tables, tabulate_node
from qdsl.model import build
from qdsl.model.graph import Apply, Constant, Lookup, Node, Read, Reshape, Take
from qdsl.problem import Encoding

_MAX_TABLE_TO_DATA = 4
_MAX_ONE_HOT_VALUES = 1024
_MAX_IMPLICATIONS = 200_000


def tabulate_wide_lookup(node: Node, index: Ints, expander: Expander) -> Tables | None:
    """Tabulate data indexed by one or two integers of any range, since the table is about as large as the data.

    For a BQM the integers become one-hot, in which the table is quadratic. Binary digits would need a second, one-hot
    copy, and a sampler cannot change both copies at once.
    """
    if not (isinstance(node, Lookup) and isinstance(data := node.arguments[0], Constant)):
        return None

    def is_within_data(domain_sizes: Ints, _: Bools) -> Bools:
        is_small = domain_sizes.prod(axis=1, dtype=float) <= _MAX_TABLE_TO_DATA * data.size
        return np.asarray(is_small & (domain_sizes.shape[1] <= 2))

    builder, tables = expander.builder, tabulate_node(node, index, expander, is_within_data)
    if tables and builder.should_expand():
        for _, factors in tables.blocks:
            recode_as_one_hot(factors.scope, builder)
    return tables


def recode_as_one_hot(variables: Ints, builder: ProblemBuilder) -> None:
    """Give the one-hot encoding to those of `variables` that are decisions in binary digits and not too wide."""
    is_recoded = np.zeros(len(builder.domain_sizes), bool)
    is_recoded[variables] = True
    is_recoded[builder.decision_count :] = False
    is_recoded &= (builder.encodings == Encoding.BINARY) & (builder.domain_sizes > 2)
    is_recoded &= builder.domain_sizes <= _MAX_ONE_HOT_VALUES
    builder.encodings = np.where(is_recoded, np.int8(Encoding.ONEHOT), builder.encodings)


def add_element_constraint(
    node: Apply, elements: ConditionElements, require: Callable[[ConditionElements], None], builder: ProblemBuilder
) -> bool:
    """If `node` is `x[k] == y`, `require` linear implications that are equivalent to its `elements` and return True.

    Here `x` and `k` hold categories. If `y` does too, each index j and value a gives [k == j] + [y == a] <= 1 +
    [x[j] == a]. If `y` is data, any comparison gives [k == j] <= [x[j] == y]. The square of the sum over j of
    [k == j] * x[j] would instead have degree four, and large coefficients.
    """
    side = next((position for position, side in enumerate(node.arguments) if _match_element_lookup(side)), None)
    if side is None or not np.isnan(elements.weight).all():
        return False
    lookup, other = node.arguments[side], node.arguments[1 - side]
    index = map_to_child_indices(node, lookup, elements.index)
    while isinstance(lookup, Take | Reshape):
        lookup, index = lookup.arguments[0], lookup.index.ravel()[index] if isinstance(lookup, Take) else index
    source, *indices = lookup.children
    values = _get_category_values(other) if node.primitive == "==" else None
    open_axes = [axis for axis, axis_index in enumerate(indices) if axis_index.uses]
    if len(open_axes) > 1 or (other.uses and values is None):
        return False
    length = source.shape[open_axes[0]]
    if len(index) * length * (1 if values is None else len(values)) > _MAX_IMPLICATIONS:
        return False
    if not builder.should_expand():
        return False

    # The axes are the element, the index j and the value a.
    columns = [build.take(part, map_to_child_indices(lookup, part, index)[:, None, None]) for part in indices]
    cases = np.arange(length)[:, None]
    positions = [cases if part.uses else build.get_constant_value(part) for part in columns]
    items = build.take(source, np.ravel_multi_index(positions, source.shape) + np.zeros((len(index), 1, 1), np.int64))
    targets = build.take(other, map_to_child_indices(node, other, elements.index)[:, None, None])
    premise = build.apply("==", columns[open_axes[0]], cases)
    if values is None:
        conclusion = build.apply(node.primitive, *(items, targets)[:: 1 - 2 * side])
    else:
        premise = build.apply("add", premise, build.apply("==", targets, values), -1)
        conclusion = build.apply("==", items, values)
    implications = build.apply("<=", premise, conclusion, span=node.span)
    rows = np.arange(implications.size)
    add_implications = partial(require, ConditionElements(implications, rows, np.full(len(rows), np.nan)))
    if len(index) == length and values is not None and np.array_equal(values, np.asarray(_get_category_values(source))):
        item_ids, index_ids, target_ids = (
            _get_decision_ids(part, builder) for part in (items, columns[open_axes[0]], targets)
        )
        first_block, *other_blocks = builder.program.statements[builder.source].blocks
        if not other_blocks and _skip_rearrangements(first_block.node) is node and (item_ids == item_ids[0]).all():
            array = DeterminedArray(item_ids[0].ravel(), index_ids.ravel(), target_ids.ravel(), builder.source)
            builder.deferred_constraints.append((array, add_implications))
            return True
    add_implications()
    return True


def _get_decision_ids(node: Node, builder: ProblemBuilder) -> Ints:
    read = _skip_rearrangements(node)
    assert isinstance(node, Take) and isinstance(read, Read)
    return builder.variable_map.decision_ids[read.variable.name].ravel()[node.index]


def _skip_rearrangements(node: Node) -> Node:
    while isinstance(node, Take | Reshape):
        node = node.arguments[0]
    return node


def _match_element_lookup(node: Node) -> bool:
    """Return True if `node` indexes categories by categories that are always in range."""
    node = _skip_rearrangements(node)
    if not isinstance(node, Lookup) or _get_category_values(node.arguments[0]) is None:
        return False
    axes = zip(node.arguments[1:], node.arguments[0].shape, strict=True)
    index_values = [(_get_category_values(index), length) for index, length in axes if index.uses]
    return all(values is not None and np.isin(values, np.arange(length)).all() for values, length in index_values)


def _get_category_values(node: Node) -> Array | None:
    """Return the domain of `node` if its elements are those of one choice or permutation, else None."""
    node = _skip_rearrangements(node)
    if not isinstance(node, Read) or node.variable.kind not in ("choice", "permutation") or not node.size:
        return None
    variable = node.variable
    if variable.options is not None:
        return variable.options
    (digit,) = variable.digits
    return np.asarray(variable.lower.flat[0] + digit.step.flat[0] * np.arange(digit.size.flat[0]))
