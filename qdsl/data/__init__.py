"""Read files and data frames as tables and matrices, and write output files."""

from qdsl.data.axis import Axes, Axis, format_labels, label_index
from qdsl.data.computed_table import build_computed_table, export_columns
from qdsl.data.inference.dates import format_dates, parse_iso_date, to_datetimes, to_day_counts
from qdsl.data.inference.types import ParsedColumn
from qdsl.data.loading import read_labeled_matrix, read_matrix, read_table
from qdsl.data.params import LabeledArray, convert_index, is_labeled_dict, read_param
from qdsl.data.paths import resolve_data_path
from qdsl.data.readers.python_values import from_python
from qdsl.data.table import ColumnError, Table
from qdsl.data.writers import format_csv, write_atomically

__all__ = [
    "Axes",
    "Axis",
    "ColumnError",
    "LabeledArray",
    "ParsedColumn",
    "Table",
    "build_computed_table",
    "convert_index",
    "export_columns",
    "format_csv",
    "format_dates",
    "format_labels",
    "from_python",
    "is_labeled_dict",
    "label_index",
    "parse_iso_date",
    "read_labeled_matrix",
    "read_matrix",
    "read_param",
    "read_table",
    "resolve_data_path",
    "to_datetimes",
    "to_day_counts",
    "write_atomically",
]
