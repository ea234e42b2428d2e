"""The record arrays of the factor graph that the kernels search.

The energy has two parts. A term in two variables is a pairwise factor, stored as a *link* at each of them, and each
variable has *local costs*: the energy of each of its values while the other variables are fixed. Any other term is a
*row*: a polynomial whose value is maintained incrementally.
"""

from typing import NamedTuple

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.solvers.local_search.search_state import make_record_type

VARIABLE = make_record_type(
    value_index="i8",
    proposed_index="i8",  # its value in the proposed move
    applied_index="i8",  # the value that the rows' trial values reflect
    size="i8",
    linear="f8",
    square="f8",
    gradient="f8",  # `linear` plus each product's weight times the other variable
    slot="i8",  # its offset in `local_costs` and `biases`, or -1
    indicator="i4",  # its first indicator, or -1 if none is in use
    parent="u4",
    group="i4",  # the offset of its permutation in `members` and `inverse`, or -1
    use_start="u4",
    use_stop="u4",
    link_start="u4",
    link_stop="u4",
    form_start="u4",  # the rows that define it
    form_stop="u4",
    is_number="?",
    is_threshold="?",
)

BOUNDS, SQUARE, VALUE, LOOKUP, FORM = range(5)
"""The penalty of a row is its violation, its squared violation, its value, the table entry at its value, or zero."""

ROW = make_record_type(
    value="f8",
    trial_value="f8",
    penalty="f8",  # at `value`, before the weight
    lower="f8",
    upper="f8",
    weight="f8",
    unit="f8",  # the reciprocal of a typical coefficient, which puts all violations on one scale
    tolerance="f8",
    term_start="u4",
    term_stop="u4",
    owner="u4",  # for a `FORM` row, the variable that it defines
    depth="u4",  # for a `FORM` row, the 1-based index of its definition
    kind="u1",
    is_hard="?",
    is_touched="?",
    is_listed="?",
    is_invariant="?",  # once it holds, moves that would violate it are rejected
)

TERM = make_record_type(coefficient="f8", row="u4", variable="u4", start="u4", stop="u4")
"""A monomial of a row. Unless it is linear in `variable`, its variables are `factors[start:stop]`."""

PRODUCT, SOFT, HARD = range(3)
LINK = make_record_type(weight="f8", offset="u4", stride="i4", other="u4", kind="u1", is_sparse="?")
"""One end of a pair: `weight * own * other`, or `weight * entries[offset + stride * own + other]`."""

NONZERO = make_record_type(value="f8", index="i8")


class PairwiseModel(NamedTuple):
    variables: Array
    links: Array  # by variable, then by `other`
    entries: Floats
    nonzeros: Array  # the nonzero entries, in order
    ranks: Array  # the number of nonzeros before each entry
    biases: Floats
    local_costs: Floats
    has_hard_links: bool


class FactorGraph(NamedTuple):
    pairs: PairwiseModel
    rows: Array
    terms: Array  # by row
    uses: Array  # by variable
    factors: Array
    lookups: Floats
    members: Ints  # the permutations' variables, concatenated
    inverse: Ints  # at a permutation's offset plus a value, the variable that has that value
    changed: Array  # the variables and rows that the proposed move affects
    touched: Array
    violated_rows: Array  # every violated row, and some that are satisfied again
    counts: Array


COUNTS = make_record_type(
    changed="i8",
    applied="i8",
    touched="i8",
    violated_rows="i8",
    work="i8",
    operator_index="i8",
    screened_delta="f8",  # the part of the proposed move's delta that has already passed the Metropolis test
)
