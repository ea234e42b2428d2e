"""Dates as days in UTC since the epoch of spreadsheets, so that an unformatted date is the same number."""

import calendar
import contextlib
import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.errors import DataError

EPOCH = np.datetime64("1899-12-30")
DEFAULT_FIRST_YEAR = 1969  # The start of the 100-year window for two-digit years, as in POSIX.
SECONDS_PER_DAY = 86400
_MIN_DAYS, _MAX_DAYS = (np.array(["0001-01-01", "10000-01-01"], "M8[D]") - EPOCH).astype(np.int64).tolist()
_EPOCH_UTC = datetime.fromisoformat(str(EPOCH)).replace(tzinfo=UTC)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d.*)?")
_FORMATTED_DATE = re.compile(
    r"(\d{1,4}|[a-z]{3,9})([-/. ]) ?(\d\d?|[a-z]{3,9}),?\2(\d{1,4})"
    r"(?:[t ,]+(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?) ?([ap]m)? ?(z|[+-]\d\d:?\d\d)?)?"
)


def parse_iso_date(text: str) -> float:
    """Return the day count of the ISO date `text`, or raise `DataError`."""
    if math.isnan(days := try_parse_iso_date(text.strip())):
        raise DataError(f"{text!r} is not a date", hint='write year, month and day, as in "2024-01-31"')
    return days


def try_parse_iso_date(text: str) -> float:
    """Return the day count of `text`, or NaN unless it is an ISO date with an optional time."""
    if _ISO_DATE.fullmatch(text):
        with contextlib.suppress(ValueError):
            timestamp = datetime.fromisoformat(text)
            return (timestamp.replace(tzinfo=timestamp.tzinfo or UTC) - _EPOCH_UTC).total_seconds() / SECONDS_PER_DAY
    return math.nan


def try_parse_date(text: str, order: str, first_year: int = DEFAULT_FIRST_YEAR) -> float:
    """Return the day count of `text` or NaN. `order` is the default field order; `first_year` expands short years."""
    days = try_parse_iso_date(text)
    match = _FORMATTED_DATE.fullmatch(text.lower()) if math.isnan(days) else None
    if not match:
        return days
    first, separator, second, third, hour, minutes, meridiem, offset = match.groups()
    if len(first) == 4 and first.isdigit():
        order = "ymd"
    elif first.isalpha():
        order = "mdy"
    elif separator == " " and second.isdigit():
        return math.nan
    elif order != "ymd" and (second.isalpha() or separator == "."):
        order = "dmy"
    year, month, day = ((first, second, third)[order.index(field)] for field in "ymd")
    # With a two-digit year, 1.2.10 is a version number and 24-01-31 has no conventional order.
    if len(year) == 2 and (order == "ymd" or separator == "/" or month.isalpha() or re.match(r"\d\d\.\d\d\.", text)):
        year = str(first_year + (int(year) - first_year) % 100)
    if month.isalpha():
        month = next((str(entry.value) for entry in calendar.Month if entry.name.startswith(month.upper())), month)
    time = f"T{int(hour) % 12 + 12 * (meridiem == 'pm') if meridiem else int(hour):02}{minutes}" if hour else ""
    return try_parse_iso_date(f"{year}-{month:0>2}-{day:0>2}{time}{(offset or '').upper()}")


def is_date(text: str) -> bool:
    return len(text) > 5 and any(not math.isnan(try_parse_date(text, order)) for order in ("dmy", "mdy"))


def infer_date_orders(texts: Sequence[str]) -> list[str]:
    """Return those of "dmy" and "mdy" under which the largest number of `texts` are valid dates."""
    counts = {order: sum(not math.isnan(try_parse_date(text, order)) for text in texts) for order in ("dmy", "mdy")}
    return [order for order, count in counts.items() if count == max(counts.values())]


def to_datetimes(days: Array) -> Array:
    """Return the day counts `days` as `datetime64` of the coarsest exact unit. NaT stands for one that is no date."""
    is_valid = (days >= _MIN_DAYS) & (days < _MAX_DAYS)
    milliseconds = np.rint(np.where(is_valid, days, 0) * (1000.0 * SECONDS_PER_DAY)).astype(np.int64)
    unit = "ms" if (milliseconds % 1000).any() else "s" if (milliseconds % (1000 * SECONDS_PER_DAY)).any() else "D"
    return np.where(is_valid, EPOCH + milliseconds.astype("m8[ms]"), np.datetime64("NaT", "ms")).astype(f"M8[{unit}]")


def to_day_counts(dates: Array) -> Array:
    """Invert `to_datetimes`."""
    return np.asarray((dates.astype("M8[us]") - EPOCH) / np.timedelta64(1, "D"))


def format_dates(dates: Array) -> Array:
    """Return day counts or `datetime64` values as ISO strings, with a time only where it is not midnight."""
    return np.asarray(np.datetime_as_string(dates if dates.dtype.kind == "M" else to_datetimes(dates), "auto"))
