"""MPS and LP files, which HiGHS reads."""

import re
import tempfile
from pathlib import Path

import highspy
import numpy as np

from qdsl._utils.arrays import compute_segment_ids
from qdsl.errors import DataError, Source
from qdsl.formats.quadratic_program import MPS_KEYWORD_PATTERN, QuadraticProgram, read_text_source
from qdsl.limits import Limits
from qdsl.problem import Polynomials, Terms

_ROW_PATTERNS = {".mps": r"(?m)^[ \t]+[ELG][ \t]+(\S+)[ \t]*$", ".lp": r"([^\s:]+)[ \t]*:"}
_LOSS_PATTERN = r"(?i)error|ignor|not defined|duplicate|same name"
"""HiGHS only warns about some entries that it drops."""
_MPS_MAXIMIZE_PATTERN = r"(?im)^(?:OBJSENSE\s+MAX|\*SENSE:MAX(?![\s\S]*^OBJSENSE))"
"""HiGHS misses `OBJSENSE MAXIMIZE` on one line, and the comment in which PuLP states the sense."""
_MPS_LOWER_BOUND_PATTERN = r"(?m)^[ \t]+(?:LO|LI)[ \t]+(?:\S+[ \t]+)?(\S+)[ \t]+\S+[ \t]*$"
_ESCAPE = "\x7f"
_KINDS = {highspy.HighsVarType.kContinuous: "real", highspy.HighsVarType.kInteger: "integer"}


def read_program(path: Path, limits: Limits) -> QuadraticProgram:
    source, suffix = read_text_source(path), path.suffix.lower()
    model = _parse_text(source, suffix)
    lp, hessian, matrix = model.lp_, model.hessian_, model.lp_.a_matrix_
    names, row_names = ([name.removesuffix(_ESCAPE) for name in each] for each in (lp.col_names_, lp.row_names_))
    types = lp.integrality_ or [highspy.HighsVarType.kContinuous] * lp.num_col_
    for name, variable_type in zip(names, types, strict=False):
        if variable_type not in _KINDS:
            raise DataError(f"in {path}, `{name}` is semi-continuous or semi-integer, which is not supported")
    cost, columns = np.asarray(lp.col_cost_, float), np.arange(lp.num_col_)
    first, second = np.array(hessian.index_, np.int64), compute_segment_ids(np.diff(hessian.start_))
    # The objective has x'Qx / 2, and the Hessian holds one triangle of Q.
    quadratic = Terms.from_columns(None, [first, second], np.array(hessian.value_) / (1 + (first == second)))
    objective = [
        terms.select(terms.coefficient != 0) for terms in (Terms.from_columns(None, [columns], cost), quadratic)
    ]
    entry_columns = compute_segment_ids(np.diff(matrix.start_))
    entries = Terms.from_columns(np.array(matrix.index_, np.int64), [entry_columns], np.array(matrix.value_, float))
    offsets = {match[1]: match.start(1) for match in re.finditer(_ROW_PATTERNS[suffix], source.text)}
    row_names = row_names or [f"r{index}" for index in range(lp.num_row_)]
    lower, upper = np.array(lp.col_lower_, float), np.array(lp.col_upper_, float)
    is_maximization = lp.sense_ == highspy.ObjSense.kMaximize
    if suffix == ".mps":
        is_maximization |= bool(re.search(_MPS_MAXIMIZE_PATTERN, source.text))
        if (is_negative := (lower == 0) & (upper < 0)).any():  # by convention, this removes the default lower bound
            lower[is_negative & ~np.isin(names, re.findall(_MPS_LOWER_BOUND_PATTERN, source.text))] = -np.inf
    return QuadraticProgram(
        source,
        names,
        np.array([_KINDS[variable_type] for variable_type in types]),
        lower,
        upper,
        Polynomials.from_blocks(np.array([lp.offset_]), objective),
        is_maximization,
        Polynomials.from_blocks(np.zeros(lp.num_row_), [entries]),
        np.array(lp.row_lower_, float),
        np.array(lp.row_upper_, float),
        row_names,
        [offsets.get(name, 0) for name in row_names],
    )


def _escape_keywords(text: str) -> str:
    """Append `_ESCAPE` to each name in the MPS `text` that HiGHS would take for the start of a section."""
    header, *sections = re.split(r"(?im)(?=^[ \t]*ROWS\s)", text, maxsplit=1)
    return header + re.sub(rf"(?i)[ \t](?:{MPS_KEYWORD_PATTERN})(?!\S)", rf"\g<0>{_ESCAPE}", "".join(sections))


def _parse_text(source: Source, suffix: str) -> highspy.HighsModel:
    """Parse the decoded text of `source`, so that HiGHS sees no byte-order mark, and a lower-case suffix."""
    highs, messages = highspy.Highs(), list[str]()
    for name, value in (("log_to_console", False), ("small_matrix_value", 1e-12), ("large_matrix_value", np.inf)):
        highs.setOptionValue(name, value)
    highs.cbLogging.subscribe(lambda event: messages.append(event.message))
    with tempfile.TemporaryDirectory() as directory:
        copy = Path(directory, f"model{suffix}")
        copy.write_text(_escape_keywords(source.text) if suffix == ".mps" else source.text, "utf-8")
        status = highs.readModel(str(copy))
    problems = [text for text in messages if text.startswith(("WARNING", "ERROR")) and re.search(_LOSS_PATTERN, text)]
    if status == highspy.HighsStatus.kError or problems:
        detail = " ".join((problems or ["syntax error"])[0].replace(str(copy), source.name).split())
        raise DataError(f"{source.name} is not a valid {suffix[1:].upper()} file; HiGHS reports: {detail}")
    return highs.getModel()
