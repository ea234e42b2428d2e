"""The log determinant and the inverse of a sum of outer products, under low-rank updates.

For a change `U V^T`, let `Z = M^-1 U` and `S = I + V^T Z`. Then `det(M + U V^T) = det(M) det(S)`, and the new inverse
is `M^-1 - Z S^-1 V^T M^-1` (Woodbury). A singular matrix reports its rank deficiency, which the search then reduces.
"""

import math

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.solvers.jit.compile import helper
from qdsl.solvers.local_search.expression.records import ExpressionGraph
from qdsl.solvers.local_search.search_state import Record

MAX_RANK = 8
"""A change of higher rank is refactorised."""
PAGE_COUNT = 9
(
    INVERSE_PAGE,
    _TRIAL_PAGE,
    _SCRATCH_PAGE,
    _LEFT_PAGE,
    _RIGHT_PAGE,
    SOLVED_PAGE,
    _CAPACITANCE_PAGE,
    ROWS_PAGE,
    _SCALES_PAGE,
) = range(PAGE_COUNT)
_MAX_UPDATES = 200
_MAX_LOGDET_STEP = 5.0
"""An update that changes the log determinant by more than this loses digits, so it is refactorised when committed."""
_MIN_PIVOT, _MIN_CAPACITANCE_PIVOT = 1e-11, 1e-9


@helper
def update_matrix(graph: ExpressionGraph, index: int) -> tuple[float, int]:
    """Return the trial log determinant and rank deficiency of matrix `index`, and write its inverse to its slots."""
    block, pages = graph.blocks[index], graph.workspace[index]
    block.rank = _gather_changes(graph, block, pages) if block.update_count >= 0 else -1
    block.is_refactorized = False
    if block.rank < 0:
        _factorize_matrix(graph, index)
    else:
        logdet, sign, block.trial_deficiency = _solve_capacitance(pages, block.size, block.rank)
        block.trial_logdet, block.trial_sign = block.logdet + logdet, block.sign * sign
        graph.counters[0].work += 60 + block.rank * (block.size * (block.size + 30) // 7)
    if block.slot_stop > block.slot_start:
        _complete_inverse(graph, index)
        for row in range(block.size):
            slots = graph.values[block.slot_start + row * block.size :]
            for column in range(block.size):
                slots[column] = np.nan if block.trial_deficiency else pages[_TRIAL_PAGE, row, column]
    if block.trial_deficiency:
        return -np.inf if block.trial_deficiency <= block.size else np.nan, block.trial_deficiency
    return block.trial_logdet if block.trial_sign > 0 else np.nan, 0


@helper
def commit_matrix(graph: ExpressionGraph, index: int) -> None:
    block, pages = graph.blocks[index], graph.workspace[index]
    is_accurate = not block.trial_deficiency and abs(block.trial_logdet - block.logdet) < _MAX_LOGDET_STEP
    if not block.is_refactorized and (block.update_count >= _MAX_UPDATES or not is_accurate):
        _factorize_matrix(graph, index)
    _complete_inverse(graph, index)
    for row in range(block.size):
        for column in range(block.size):
            pages[INVERSE_PAGE, row, column] = pages[_TRIAL_PAGE, row, column]
    block.logdet, block.sign = block.trial_logdet, block.trial_sign
    block.update_count = -1 if block.trial_deficiency else 0 if block.is_refactorized else block.update_count + 1
    block.commit_count += 1
    clear_changes(graph, block)


@helper
def clear_changes(graph: ExpressionGraph, block: Record) -> None:
    for position in range(block.changed_count):
        graph.outer_products[graph.changed_products[block.start + position]].is_changed = False
    block.changed_count = 0


@helper
def _gather_changes(graph: ExpressionGraph, block: Record, pages: Floats) -> int:
    """Write the factors of the change to the left and right pages. Return its rank, or -1 to refactorise."""
    rank, size, checksum = 0, block.size, 0.0
    for position in range(block.changed_count):
        term = graph.outer_products[graph.changed_products[block.start + position]]
        vectors = graph.references[term.start :]
        new_weight, old_weight = graph.values[term.weight], graph.committed_values[term.weight]
        if not term.has_variable_vectors:
            new_weight, old_weight = new_weight - old_weight, 0.0
        for is_old in range(2):
            weight, values = (-old_weight, graph.committed_values) if is_old else (new_weight, graph.values)
            if weight == 0 and not term.has_variable_vectors:
                continue
            if rank == MAX_RANK:
                return -1
            for column in range(size):
                left, right = values[vectors[column]], weight * values[vectors[size + column]]
                pages[_LEFT_PAGE, rank, column], pages[_RIGHT_PAGE, rank, column] = left, right
                checksum += left * right
            rank += weight != 0
    return rank if math.isfinite(checksum) else -1


@helper(inline=False, fastmath=True)
def _solve_capacitance(pages: Floats, size: int, rank: int) -> tuple[float, float, int]:
    """Compute Z and invert S. Return the log determinant, sign and rank deficiency of S."""
    for term in range(rank):
        for row in range(size):
            total = 0.0
            for column in range(size):
                total += pages[INVERSE_PAGE, row, column] * pages[_LEFT_PAGE, term, column]
            pages[SOLVED_PAGE, term, row] = total
        for other in range(rank):
            total = 1.0 if other == term else 0.0
            for column in range(size):
                total += pages[_RIGHT_PAGE, other, column] * pages[SOLVED_PAGE, term, column]
            pages[_SCRATCH_PAGE, other, term] = total
    return _invert_matrix(pages[_SCRATCH_PAGE], pages[_CAPACITANCE_PAGE], rank, _MIN_CAPACITANCE_PIVOT)


@helper
def _complete_inverse(graph: ExpressionGraph, index: int) -> None:
    block = graph.blocks[index]
    if block.rank >= 0 and not block.trial_deficiency:
        _apply_woodbury(graph.workspace[index], block.size, block.rank)
        graph.counters[0].work += (1 + block.rank) * block.size * (block.size + 20) // 3
        block.update_rank, block.rank = block.rank, -1


@helper(inline=False, fastmath=True)
def _apply_woodbury(pages: Floats, size: int, rank: int) -> None:
    for term in range(rank):
        for column in range(size):
            pages[ROWS_PAGE, term, column] = 0.0
    for row in range(size):
        for term in range(rank):
            factor = 0.0
            for other in range(rank):
                factor += pages[_CAPACITANCE_PAGE, term, other] * pages[_RIGHT_PAGE, other, row]
            for column in range(size):
                pages[ROWS_PAGE, term, column] += factor * pages[INVERSE_PAGE, row, column]
    for row in range(size):
        for column in range(size):
            pages[_TRIAL_PAGE, row, column] = pages[INVERSE_PAGE, row, column]
        for term in range(rank):
            factor = pages[SOLVED_PAGE, term, row]
            for column in range(size):
                pages[_TRIAL_PAGE, row, column] -= factor * pages[ROWS_PAGE, term, column]


@helper(inline=False)
def _factorize_matrix(graph: ExpressionGraph, index: int) -> None:
    """Sum the outer products of matrix `index` afresh, and invert the equilibrated sum into the trial page."""
    block, pages = graph.blocks[index], graph.workspace[index]
    size, matrix, scales, term_count = block.size, pages[_SCRATCH_PAGE], pages[_SCALES_PAGE], 0
    for row in range(size):
        for column in range(size):
            matrix[row, column] = 0.0
    for position in range(block.start, block.stop):
        term = graph.outer_products[position]
        weight, vectors = graph.values[term.weight], graph.references[term.start :]
        if weight != 0 or term.has_variable_vectors:
            term_count += 1
            for column in range(size):
                scales[0, column] = weight * graph.values[vectors[size + column]]
            for row in range(size):
                factor = graph.values[vectors[row]]
                for column in range(size):
                    matrix[row, column] += factor * scales[0, column]
    graph.counters[0].work += 2 * (block.stop - block.start) + (term_count + 3 * size) * size * (size + 10) // 4
    block.rank, block.is_refactorized = -1, True
    log_scale = _equilibrate_matrix(matrix, scales, size)
    if not math.isfinite(log_scale):
        block.trial_deficiency = size + 1
        return
    logdet, block.trial_sign, block.trial_deficiency = _invert_matrix(matrix, pages[_TRIAL_PAGE], size, _MIN_PIVOT)
    block.trial_logdet = logdet + log_scale
    for row in range(size):
        for column in range(size):
            pages[_TRIAL_PAGE, row, column] /= scales[1, row] * scales[0, column]


@helper
def _equilibrate_matrix(matrix: Floats, scales: Floats, size: int) -> float:
    """Divide the rows and then the columns by their 1-norms, kept in `scales`. Return the log of the norms' product."""
    log_scale = 0.0
    for axis in range(2):
        for line in range(size):
            norm = 0.0
            for position in range(size):
                norm += abs(matrix[position, line] if axis else matrix[line, position])
            scales[axis, line] = norm = 1.0 if norm == 0 else norm
            log_scale += np.log(norm)
            for position in range(size):
                matrix[position if axis else line, line if axis else position] /= norm
    return log_scale


@helper(inline=False)
def _invert_matrix(matrix: Floats, inverse: Floats, size: int, min_pivot: float) -> tuple[float, float, np.int64]:
    """Run Gauss-Jordan elimination on `matrix`. Return its log absolute determinant, sign and rank deficiency."""
    for row in range(size):
        for column in range(size):
            inverse[row, column] = 1.0 if row == column else 0.0
    logdet, determinant, rank = 0.0, 1.0, np.uint64(0)
    for pivot_column in range(size):
        best: int | np.uint64 = rank
        for row in range(rank, np.uint64(size)):
            best = row if abs(matrix[row, pivot_column]) > abs(matrix[best, pivot_column]) else best
        pivot = matrix[best, pivot_column]
        if not abs(pivot) > min_pivot:
            continue
        determinant *= pivot if best == rank else -pivot
        if not 1e-100 < abs(determinant) < 1e100:
            logdet, determinant = logdet + np.log(abs(determinant)), np.sign(determinant)
        reciprocal = 1 / pivot
        for column in range(size):
            matrix[best, column], matrix[rank, column] = matrix[rank, column], matrix[best, column] * reciprocal
            inverse[best, column], inverse[rank, column] = inverse[rank, column], inverse[best, column] * reciprocal
        for row in range(np.uint64(size)):
            factor = matrix[row, pivot_column]
            if row != rank and factor != 0:
                for column in range(size):
                    matrix[row, column] -= factor * matrix[rank, column]
                for column in range(size):
                    inverse[row, column] -= factor * inverse[rank, column]
        rank += np.uint64(1)
    return logdet + np.log(abs(determinant)), np.sign(determinant), size - np.int64(rank)
