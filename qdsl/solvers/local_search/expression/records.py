"""The record arrays of the incremental expression graph.

A node is a scalar: `function(result)`, where `result` is an operation on its arguments. A node that changes *pushes*
the change along its edges, which update the results of sums and maxima in constant time. Any other operation is marked
stale by a NaN result, and is recomputed from its arguments. So is a sum that has met a non-finite term.
"""

from typing import NamedTuple

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.solvers.local_search.search_state import make_record_type

# Operations. `MATRIX` gives a log determinant; it also writes the inverse to its *slots*, and has a `BLOCK` record.
(
    SUM,
    INPUT,
    MAXIMUM,
    SOFT_MAXIMUM,
    PRODUCT,
    WEIGHTED,
    WHERE,
    ARGMAX,
    COMPARE,
    DIVIDE,
    POWER,
    FLOOR_DIVIDE,
    REMAINDER,
    MATRIX,
) = range(14)

# Functions. `SELECT` is `values[references[result]]`; `CHECK_INDEX` is NaN outside `range(parameter)`.
# The last three are the violations of `result == 0`, `result <= 0` and `result < 0`.
(
    IDENTITY,
    SQUARE,
    RECIPROCAL,
    SELECT,
    CHECK_INDEX,
    IS_ZERO,
    IS_NONZERO,
    IS_POSITIVE,
    IS_NONNEGATIVE,
    ABS,
    SQRT,
    INTEGER_POWER,
    REAL_POWER,
    EXP,
    LOG,
    LOG1P,
    EXPM1,
    SIN,
    COS,
    TAN,
    TANH,
    ATAN,
    SIGMOID,
    LOG_SIGMOID,
    LGAMMA,
    ERF,
    FLOOR,
    CEIL,
    SIGN,
    FINITE_OR_ZERO,
    EQUALITY_VIOLATION,
    BOUND_VIOLATION,
    STRICT_VIOLATION,
) = range(33)

NODE = make_record_type(
    result="f8",
    committed_result="f8",
    state="f8",  # a sum's peak magnitude, a maximum's multiplicity, a soft maximum's reference, or a rank deficiency
    committed_state="f8",
    bias="f8",
    parameter="f8",  # of the operation or the function: an exponent, a tolerance, a sharpness or a block index
    edge_start="u4",
    edge_stop="u4",
    level="u4",
    operation="u1",
    function="u1",
    is_integer="?",
    is_dirty="?",
)

# Edge kinds. The first three add `weight` times `x`, `x * other` and `(x - other)^2` to a sum.
(
    LINEAR_EDGE,
    PRODUCT_EDGE,
    DIFFERENCE_EDGE,
    MATCH_EDGE,  # to a test of an input against the value `weight`, which other values leave unchanged
    SOFT_MAXIMUM_EDGE,
    MAXIMUM_EDGE,
    STALE_EDGE,
    TERM_EDGE,  # `other` is the index of an outer product
    OUTPUT_EDGE,  # `other` is the index of a violation
) = range(9)

EDGE = make_record_type(weight="f8", node="u4", other="u4", kind="u1")
"""`node` is the target in `edges`, and the source in `arguments`."""

OUTER_PRODUCT = make_record_type(weight="u4", start="u4", has_variable_vectors="?", is_changed="?")
"""`values[weight]` times the outer product of the two consecutive vectors at `references[start:]`."""

BLOCK = make_record_type(
    size="i8",
    slot_start="i8",
    slot_stop="i8",
    start="i8",  # its range in `outer_products` and `changed_products`
    stop="i8",
    changed_count="i8",
    rank="i8",  # of the pending update; -1 if the trial inverse is complete
    update_count="i8",  # since the last factorisation; -1 while there is no valid inverse
    update_rank="i8",  # of the last update, whose factors are still in the workspace
    commit_count="i8",
    logdet="f8",
    sign="f8",
    trial_logdet="f8",
    trial_sign="f8",
    trial_deficiency="i8",
    is_refactorized="?",
)

LEVEL = make_record_type(start="u4", stop="u4")
"""The dirty nodes of a level are `queue[start:stop]`."""

COUNTERS = make_record_type(
    undefined_count="i8",  # the number of non-finite nodes, plus the rank deficiencies
    committed_undefined_count="i8",
    changed_violation_count="i8",
    work="i8",
    trial_level_count="i8",  # later levels serve only `objective`, so they are evaluated for accepted moves alone
    energy="i8",  # the index in `values` of the objective with its maxima smoothed
    objective="i8",
)


class ExpressionGraph(NamedTuple):
    nodes: Array  # by level
    values: Floats  # of the nodes, then of the constants and slots
    committed_values: Floats
    edges: Array  # by source
    arguments: Array  # by target
    argument_starts: Array
    references: Array  # indices into `values`
    levels: Array
    queue: Array
    blocks: Array
    outer_products: Array
    changed_products: Array
    workspace: Floats  # (matrices, pages, rows, columns)
    inputs: Ints  # the node of each variable of the problem, or -1
    violations: Ints  # the index in `values` of each constraint's violation
    changed_violations: Ints
    counters: Array
