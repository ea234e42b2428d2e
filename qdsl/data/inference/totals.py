"""Detection of rows that aggregate other rows."""

import re
from collections.abc import Iterable, Iterator
from math import isclose

import numpy as np

from qdsl._utils.arrays import Array, Bools
from qdsl.data.inference.types import RawColumn
from qdsl.data.raw_table import ReadContext
from qdsl.data.table import Table

TOTAL_LABEL = r"(?i)(grand |sub[- ]?|sous-)?total[se]?:?|(zwischen)?summe:?|gesamt(summe|ergebnis)?:?|totaal|итого"
TOTAL_LABEL += "|[合小总][计計]"
_SUMMARY_LABEL = rf"{TOTAL_LABEL}|totals? .*|.* totals?:?|(sum|overall|mean|average|avg|median|std ?dev)\b.*"
_SUMMARY_LABEL += "|alle?|insgesamt|somme|summ?a|totalt|Σ"
# The words that spreadsheets add to a group's name. Each contains one of the substrings, which are faster to search.
_AGGREGATE_WORD = re.compile(rf"(?i)\b({TOTAL_LABEL.removeprefix('(?i)')}|sum|ergebnis|average|mean|count|итог)\b")
_AGGREGATE_SUBSTRINGS = ("tota", "sum", "gesamt", "ergebnis", "average", "mean", "count", "итог", "计", "計")
_FILE_HINT = 'drop it with `totals="drop"`, or keep it as data with `totals="keep"`'
_FRAME_HINT = "drop it, as with `frame[:-1]` for a last row; if it is data, pass the columns as separate arrays"
_HOLDS_SUMS = "holds the sums of the rows above it"
_MAX_SUMMARY_ROWS = 4
_LABEL_COLUMN_COUNT = 2
_RELATIVE_TOLERANCE, _ROUNDING_TOLERANCE = 1e-9, 0.01
MIN_WARNING_ODDS, _MIN_REJECTION_ODDS = 10, 500


def drop_totals(table: Table, context: ReadContext, is_frame: bool = False) -> Table:
    """Drop the final rows of `table` that are labeled as totals and hold the sums; reject other possible totals.

    If `is_frame`, both kinds are rejected, because the caller aligns results with the rows.
    """
    choice, hint, end = context.options.totals, _FRAME_HINT if is_frame else _FILE_HINT, len(table)
    if choice == "keep" or len(table) < 2:
        return table
    while end > max(1, len(table) - _MAX_SUMMARY_ROWS) and _has_summary_label(table, end - 1):
        end -= 1
    confirmed = [row for row in range(end, len(table)) if _holds_aggregates(table, row, end)]
    reasons = dict(_find_subtotals(table, confirmed))
    reasons |= {row: "is labelled as a total" for row in range(end, len(table)) if _may_be_summary(table, row, end)}
    odds = 0 if confirmed or reasons else _compute_last_row_odds(table)
    if odds >= (MIN_WARNING_ODDS if choice else _MIN_REJECTION_ODDS):
        reasons[len(table) - 1] = _HOLDS_SUMS
    elif odds >= MIN_WARNING_ODDS:
        context.emit_warning(table.row_numbers[-1], f"the row {_HOLDS_SUMS}, and is read as data", hint)
    if not choice and (rejected := {*reasons, *confirmed} if is_frame else set(reasons) - set(confirmed)):
        message = f"the row {reasons.get(min(rejected), _HOLDS_SUMS)}, so it may be a totals row and not data"
        raise context.build_error(table.row_numbers[min(rejected)], message, hint)
    for row in () if choice else confirmed:
        context.emit_warning(table.row_numbers[row], "the row sums up the rows above it, and is dropped", hint)
    rows = [*confirmed, *reasons] or ([len(table) - 1] if choice and end < len(table) else [])
    return table.select_rows(np.delete(np.arange(len(table)), rows)) if rows else table


def _has_summary_label(table: Table, row: int) -> bool:
    return any(re.fullmatch(_SUMMARY_LABEL, column.get_text(row)) for column in table.columns)


def _find_subtotals(table: Table, confirmed: list[int]) -> Iterator[tuple[int, str]]:
    """Yield the rows named Total or like "North Total" below North, and those that hold the sums of a group."""
    for index, column in enumerate(table.columns):
        joined = "\0".join(column.texts).lower()
        if any(substring in joined for substring in _AGGREGATE_SUBSTRINGS):
            is_total = column.expand_mask([bool(re.fullmatch(TOTAL_LABEL, text)) for text in column.texts])
            is_candidate = is_total | column.expand_mask([bool(_AGGREGATE_WORD.search(text)) for text in column.texts])
            if is_candidate.any() and not all(other.parsed.is_text for other in table.columns):
                is_total[:-1] &= index < _LABEL_COLUMN_COUNT
                for row in np.flatnonzero(is_candidate[1:] & ~is_candidate[:-1]).tolist():
                    group_name = _AGGREGATE_WORD.sub("", column.get_text(row + 1)).strip(" :-")
                    is_total[row + 1] |= bool(group_name) and group_name == column.get_text(row)
                rows = np.flatnonzero(is_total | _match_group_sums(table, is_candidate, 1))
                yield from ((row, "is labelled as a total") for row in rows.tolist())
        if index < _LABEL_COLUMN_COUNT and "" in column.texts and column.parsed.is_text:
            is_empty = column.expand_mask([not text for text in column.texts])
            is_empty[confirmed] = False
            # A final grand total has no group of its own.
            if (is_subtotal := _match_group_sums(table, is_empty, 2)).any() and (is_subtotal == is_empty)[:-1].all():
                yield from ((row, _HOLDS_SUMS) for row in np.flatnonzero(is_empty).tolist())


@np.errstate(all="ignore")
def _match_group_sums(table: Table, is_candidate: Bools, min_group_size: int) -> Bools:
    """Mark the candidates in which most numbers are the sums of the rows up to the previous or the next candidate."""
    rows, group_indices = np.flatnonzero(is_candidate), np.cumsum(is_candidate)
    sizes = np.bincount(group_indices, ~is_candidate, len(rows) + 1)
    match_counts, value_counts = np.zeros((2, len(rows))), np.zeros(len(rows))
    for column in (column.parsed for column in table.columns):
        if not column.is_text and not column.is_date:
            values = np.where(column.valid_mask, column.values, 0)
            sums = np.bincount(group_indices, np.where(is_candidate, 0, values), len(rows) + 1)
            value_counts += values[rows] != 0
            tolerance = np.where(values[rows] % 1, _ROUNDING_TOLERANCE, 0)
            for side, window in enumerate((slice(-1), slice(1, None))):
                is_equal = np.isclose(values[rows], sums[window], _RELATIVE_TOLERANCE, tolerance * sizes[window])
                match_counts[side] += is_equal & (values[rows] != 0) & (sizes[window] >= max(min_group_size, 2 * side))
    is_match = np.zeros(len(is_candidate), bool)
    is_match[rows] = 2 * match_counts.max(axis=0) >= np.maximum(value_counts, 1)
    return is_match & (2 * is_match.sum() >= len(rows))  # A minority of matches is a coincidence.


def _get_column_values(column: RawColumn, row: int, end: int) -> tuple[Array, float] | None:
    """Return the valid numbers of `column` above `end` and the one at `row`, or None if `row` has none."""
    if (parsed := column.parsed).is_text or not (is_valid := parsed.valid_mask)[row]:
        return None
    return parsed.values[:end][is_valid[:end]].astype(float), float(parsed.values[row])


@np.errstate(all="ignore")
def _holds_aggregates(table: Table, row: int, end: int) -> bool:
    """Return True if most numbers of `row` are the sums or means of the rows above `end`, to the digits displayed."""
    is_mean = any(re.search(r"(?i)\b(mean|average|avg)\b", column.get_text(row)) for column in table.columns)
    # Average is also a rating, whose value lies midway between those of Poor and Good.
    if is_mean and end < 3:
        return False
    matches = []
    for column in table.columns:
        if (values := _get_column_values(column, row, end)) and len(values[0]):
            decimals = re.search(r"[.,](\d+)$", column.get_text(row))
            tolerance = 10.0 ** -len(decimals[1]) if decimals and values[1] % 1 else 0.0
            matches.append(isclose(values[1], values[0].mean() if is_mean else values[0].sum(), abs_tol=tolerance))
    return any(matches) and 2 * sum(matches) >= len(matches)


def _may_be_summary(table: Table, row: int, end: int) -> bool:
    """Return True if `row` does not hold the sums but still resembles a summary, as "Total 2024" may."""
    labels = [column.get_text(row).lower().rstrip(":") for column in table.columns]
    columns = [values for column in table.columns if (values := _get_column_values(column, row, end))]
    is_largest = all(value >= above.max(initial=0) for above, value in columns)
    is_statistic = any(label in ("sum", "mean", "avg", "median", "std dev", "stddev") for label in labels)
    for column in table.columns:
        # A pivot table's margin may hold any statistic of rows that are not shown. A category would be repeated.
        if (label := column.get_text(row)) in ("All", "Overall"):
            is_statistic |= column.expand_mask([text == label for text in column.texts]).sum() == 1
    return bool(columns) and (is_statistic or (is_largest and any(re.search(r"\btotals?\b", text) for text in labels)))


def _compute_last_row_odds(table: Table) -> float:
    last = len(table) - 1
    columns = [column for column in table.columns if re.search(r"\d", column.get_text(last))]
    odds = compute_sum_odds(values for column in columns if (values := _get_column_values(column, last, last)))
    # A totals row often has an empty label, or follows a blank line.
    is_unlabeled = any(not c.get_text(last) and c.get_text(last - 1) and c.get_text(0) for c in table.columns)
    steps = np.diff(table.row_numbers[-3:])
    return odds * (_MIN_REJECTION_ODDS / 3 if odds > 1 and (is_unlabeled or steps[-1] > steps[0]) else 1)


@np.errstate(all="ignore")
def compute_sum_odds(columns: Iterable[tuple[Array, float]]) -> float:
    """Estimate the odds against each total in `columns` being the sum of its terms by chance; 0 if one is not."""
    odds = 1.0
    for terms, total in columns:
        if not np.isfinite(total) or not isclose(total, terms.sum()):
            return 0
        term_count = int(np.count_nonzero(terms))
        # In 1, 1, 2, 4, 8 every value is the sum of its predecessors.
        if term_count < 2 or not total or (term_count > 2 and terms[-2:].tolist() == [total / 4, total / 2]):
            continue
        # Round numbers coincide as often as small ones: 10, 20, 30 is equivalent to 1, 2, 3.
        resolution = max(1, int(np.gcd.reduce(np.rint(np.abs(terms) * 1000).astype(np.int64)))) / 1000
        odds *= max(1.0, abs(total) / resolution) * 4.0 ** min(max(0, term_count - 3), 10)
    return odds
