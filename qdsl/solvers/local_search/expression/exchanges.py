"""Screened exchanges of one row of a design for another, where a matrix sums outer products from a table of rows.

Replacing row i by row j multiplies the determinant by `(1 + d[j, j]) * (1 - d[i, i]) + d[i, j]^2`, where
`d = F M^-1 F^T` (Fedorov). So one matrix-vector product screens every j. The screen's estimate of the energy's delta is
the log of that ratio times a slope, which is fitted to the moves that pass; acceptance then corrects for the estimate.
"""

import math
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.solvers.jit.compile import helper
from qdsl.solvers.jit.rng import draw_integer
from qdsl.solvers.local_search.delta import propose_value
from qdsl.solvers.local_search.expression import records
from qdsl.solvers.local_search.expression.low_rank import INVERSE_PAGE, ROWS_PAGE, SOLVED_PAGE
from qdsl.solvers.local_search.expression.records import ExpressionGraph
from qdsl.solvers.local_search.records import FactorGraph
from qdsl.solvers.local_search.search_state import Record, draw_threshold, make_record_type

_MIN_ROWS = 8
_MAX_THRESHOLD = 9.0  # in units of the temperature
_MIN_RATIO = 1e-6
_SLOPE_MEMORY = 0.99

_STATE = make_record_type(
    matrix="i8",
    is_indexed="?",  # each variable selects a row; otherwise each row has a variable as its weight
    commit_count="i8",  # that of the matrix when `variances` were last updated
    cursor="i8",
    log_ratio="f8",  # of the proposed exchange
    covariance_sum="f8",  # of the log ratio and the energy's delta, for the slope
    variance_sum="f8",
)


class ExchangeScreen(NamedTuple):
    columns: Floats  # the table, transposed
    variables: Ints  # empty if no matrix has a table
    groups: Ints  # for each row, the invariant that its weight is in, or -1
    variances: Floats
    products: Floats  # two vectors with an entry for each row
    vector: Floats
    state: Array


def build_exchange_screen(expression: ExpressionGraph, graph: FactorGraph) -> ExchangeScreen:
    """Return the screen of the first matrix in `expression` that has a table of rows, or an empty one."""
    state, table, variables = np.zeros(1, _STATE), np.zeros((0, 0)), np.zeros(0, np.int64)
    for matrix in expression.nodes["parameter"][expression.nodes["operation"] == records.MATRIX].astype(np.int64):
        block = expression.blocks[matrix]
        terms = expression.outer_products[block["start"] : block["stop"]]
        vectors = expression.references[terms["start"][:, None] + np.arange(2 * block["size"])]
        vectors = vectors.reshape(len(terms), 2, -1)
        is_indexed = bool(terms["has_variable_vectors"].any())
        match = (_match_indexed_rows if is_indexed else _match_weighted_rows)(expression, graph, terms, vectors)
        if match and len(match[0]) >= _MIN_ROWS and np.isfinite(match[0]).all():
            (table, variables), state["matrix"], state["is_indexed"] = match, matrix, is_indexed
            break
    groups, terms = np.full(len(graph.pairs.variables), -1), graph.terms[graph.rows["is_invariant"][graph.terms["row"]]]
    groups[terms["variable"]], state["commit_count"] = terms["row"], -2
    groups = np.zeros(len(table), np.int64) if state["is_indexed"][0] else groups[variables]
    scratch = np.zeros(len(table)), np.zeros((2, len(table))), np.zeros(table.shape[1])
    return ExchangeScreen(np.ascontiguousarray(table.T), variables, groups, *scratch, state)


def _trace_affine(expression: ExpressionGraph, indices: Array, functions: list[int]) -> tuple[Ints, Floats, Floats]:
    """Follow `indices` down through one-term sums with one of `functions`, taking each as the identity.

    Return the variable reached or -1, and the offset and the slope in its value index.
    """
    nodes, shape = expression.nodes, indices.shape
    indices, offsets, slopes = indices.astype(np.int64), np.zeros(shape), np.ones(shape)
    for allowed in (functions, *[[records.IDENTITY, records.CHECK_INDEX]] * 2):
        clipped = np.minimum(indices, len(nodes) - 1)
        node, starts = nodes[clipped], expression.argument_starts[clipped]
        edge = (
            expression.arguments.take(starts, mode="clip")
            if len(expression.arguments)
            else np.zeros(shape, records.EDGE)
        )
        is_affine = (indices == clipped) & (node["operation"] == records.SUM) & np.isin(node["function"], allowed)
        is_affine &= (expression.argument_starts[clipped + 1] - starts == 1) & (edge["kind"] == records.LINEAR_EDGE)
        offsets, slopes = offsets + slopes * node["bias"] * is_affine, slopes * np.where(is_affine, edge["weight"], 1)
        indices = np.where(is_affine, edge["node"], indices)
    node = nodes.take(indices, mode="clip")
    is_input = (indices < len(nodes)) & (node["operation"] == records.INPUT)
    return np.where(is_input, node["parameter"], -1).astype(np.int64), offsets, slopes


def _match_weighted_rows(
    expression: ExpressionGraph, graph: FactorGraph, terms: Array, vectors: Array
) -> tuple[Floats, Ints] | None:
    variables, _, slopes = _trace_affine(expression, terms["weight"], [records.IDENTITY])
    left, right = expression.values[vectors].transpose(1, 0, 2)
    scales = slopes * (left * right).sum(axis=1) / np.maximum((right * right).sum(axis=1), 1e-300)
    is_row = (variables >= 0) & (scales > 0) & (graph.pairs.variables["group"][variables] < 0)
    is_unique = len(np.unique(variables[is_row])) == is_row.sum()
    return (right[is_row] * np.sqrt(scales[is_row, None]), variables[is_row]) if is_unique else None


def _match_indexed_rows(
    expression: ExpressionGraph, graph: FactorGraph, terms: Array, vectors: Array
) -> tuple[Floats, Ints] | None:
    terms, vectors = terms[terms["has_variable_vectors"]], vectors[terms["has_variable_vectors"], 0]
    variables, offsets, slopes = _trace_affine(expression, vectors, [records.SELECT])
    records_of_variables, weight = graph.pairs.variables[variables[:, 0]], expression.values[terms["weight"][0]]
    if (
        (variables < 0).any()
        or (expression.nodes["function"][vectors] != records.SELECT).any()
        or (variables != variables[:, :1]).any()
        or (offsets != offsets[0]).any()
        or np.ptp(records_of_variables["size"])
        or (records_of_variables["group"] >= 0).any()
        or not weight > 0
    ):
        return None
    positions = offsets[0] + np.outer(np.arange(records_of_variables["size"][0]), slopes[0])
    entries = expression.references.take(positions.astype(np.int64), mode="clip")
    return expression.values[entries] * math.sqrt(weight), np.unique(variables[:, 0])


@helper(inline=False, fastmath=True)
def _multiply_table(columns: Floats, vector: Floats, products: Floats) -> None:
    """Set `products` to the product of the table and `vector`, four columns at a time."""
    size = np.uint64(len(columns))
    for row in range(len(products)):
        products[row] = 0.0
    for column in range(np.uint64(0), size - size % np.uint64(4), np.uint64(4)):
        block, factors = columns[column:], vector[column:]
        first, second, third, fourth = factors[0], factors[1], factors[2], factors[3]
        for row in range(len(products)):
            products[row] += (
                first * block[0, row] + second * block[1, row] + third * block[2, row] + fourth * block[3, row]
            )
    for column in range(size - size % np.uint64(4), size):
        factor = vector[column]
        for row in range(len(products)):
            products[row] += factor * columns[column, row]


@helper(inline=False)
def update_variances(screen: ExchangeScreen, expression: ExpressionGraph, can_update: bool) -> int:
    """Bring `d[j, j]` up to date, and return the work. `can_update` says that no trial has followed the last commit."""
    state, variances, products = screen.state[0], screen.variances, screen.products
    block, pages = expression.blocks[state.matrix], expression.workspace[state.matrix]
    if state.commit_count == block.commit_count or block.update_count < 0:
        return 0
    is_update = can_update and state.commit_count + 1 == block.commit_count and block.update_count > 0
    if can_update and not is_update:
        return 0
    for term in range(block.update_rank if is_update else block.size):
        _multiply_table(screen.columns, pages[ROWS_PAGE if is_update else INVERSE_PAGE, term], products[0])
        if is_update:
            _multiply_table(screen.columns, pages[SOLVED_PAGE, term], products[1])
        factors, sign = (products[1], -1.0) if is_update else (screen.columns[term], 1.0)
        for row in range(len(variances)):
            variances[row] = (variances[row] if is_update or term else 0.0) + sign * products[0, row] * factors[row]
    state.commit_count = block.commit_count
    return (2 * block.update_rank if is_update else block.size) * screen.columns.size // 5


@helper
def propose_exchange(
    graph: FactorGraph, screen: ExchangeScreen, expression: ExpressionGraph, search: Record, rng: Array
) -> None:
    """Propose the first exchange for the next row of the design that passes the Metropolis test on the estimate."""
    state, counts, variables = screen.state[0], graph.counts[0], graph.pairs.variables
    for _ in range(len(screen.variables)):
        state.cursor = state.cursor + 1 if state.cursor + 1 < len(screen.variables) else 0
        donor = variables[screen.variables[state.cursor]]
        if state.is_indexed or donor.value_index:
            break
    donor = variables[screen.variables[state.cursor]]
    counts.work += 100 + update_variances(screen, expression, False)
    if expression.blocks[state.matrix].update_count < 0 or not (state.is_indexed or donor.value_index):
        return
    removed, row_count = donor.value_index if state.is_indexed else state.cursor, len(screen.variances)
    inverse, covariances = expression.workspace[state.matrix, INVERSE_PAGE], screen.products[0]
    for row in range(len(screen.vector)):
        total = 0.0
        for column in range(len(screen.vector)):
            total += inverse[row, column] * screen.columns[column, removed]
        screen.vector[row] = total
    _multiply_table(screen.columns, screen.vector, covariances)
    slope = min(state.covariance_sum / (state.variance_sum + 1e-300), 0.0)
    min_ratio = max(math.exp(_MAX_THRESHOLD * search.temperature / slope) if slope < 0 else 0.0, _MIN_RATIO)
    remaining, added = 1 - covariances[removed], draw_integer(rng, row_count)
    counts.work += screen.columns.size // 5 + 2 * row_count + len(screen.vector) ** 2
    for _ in range(row_count):
        added = added + 1 if added + 1 < row_count else 0
        search.move_count += 1
        ratio = (1 + screen.variances[np.uint64(added)]) * remaining + covariances[np.uint64(added)] ** 2
        if not ratio > min_ratio or added == removed or screen.groups[added] != screen.groups[removed]:
            continue
        state.log_ratio = math.log(ratio)
        if slope * state.log_ratio > draw_threshold(rng, search.temperature):
            continue
        if state.is_indexed:
            propose_value(graph, screen.variables[state.cursor], added)
        elif variables[screen.variables[added]].value_index + 1 < variables[screen.variables[added]].size:
            propose_value(graph, screen.variables[removed], donor.value_index - 1)
            propose_value(graph, screen.variables[added], variables[screen.variables[added]].value_index + 1)
        else:
            continue
        counts.screened_delta = slope * state.log_ratio
        return


@helper
def fit_slope(screen: ExchangeScreen, delta: float) -> None:
    """Record that the proposed exchange changes the graph's energy by `delta`."""
    state = screen.state[0]
    if math.isfinite(delta):
        state.covariance_sum = _SLOPE_MEMORY * state.covariance_sum + state.log_ratio * delta
        state.variance_sum = _SLOPE_MEMORY * state.variance_sum + state.log_ratio**2
