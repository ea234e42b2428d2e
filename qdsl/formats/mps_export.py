"""Export of a model's linear form as free MPS, with a column for each variable's own value."""

import itertools
import re
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Ints, concatenate_ranges
from qdsl.errors import ModelError
from qdsl.formats.quadratic_program import MPS_KEYWORD_PATTERN
from qdsl.lowering.continuous import resume_builder
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model.program import Program
from qdsl.model.variables import Variable
from qdsl.solvers.linear.builder import NotLinearError
from qdsl.solvers.linear.linear_form import LinearForm
from qdsl.solvers.linear.milp import Milp
from qdsl.solvers.linear.model_form import linearize_model


def format_mps(program: Program, lowered: LoweredModel) -> str:
    """Return a mixed-integer linear program with the same optimum, or raise `ModelError` if there is none."""
    try:
        if lowered.rounded_statements:
            raise NotLinearError("an `abs`, `min`, `max` or comparison whose numbers have no common step")
        form, real_columns = linearize_model(program, _indicate_options(program, lowered))
    except NotLinearError as error:
        raise error.to_model_error() from None
    milp, names = form.milp, dict[int, str]()
    for variable in program.variables:
        if variable.is_free:
            columns = real_columns[variable.name].ravel()
        else:
            milp, columns = _add_value_columns(milp, form, variable, lowered.variable_map.decision_ids[variable.name])
        names.update(zip(columns.tolist(), _list_element_names(variable), strict=True))
    column_names = [names.get(column, f"_aux{column}") for column in range(milp.column_count)]
    if len(set(column_names)) < len(column_names):
        raise ModelError("two variables would have the same name in an MPS file", hint="rename one of them")
    sign = -1 if program.is_maximization else 1
    return _format_program(replace(milp, cost=sign * milp.cost, offset=sign * milp.offset), column_names, sign < 0)


def _list_element_names(variable: Variable) -> list[str]:
    """Return a name without whitespace for each element: by its labels, or by position if two would then be equal."""
    for axes in (variable.axes, None):
        subscripts = [
            range(length) if axis is None else axis.texts
            for length, axis in zip(variable.shape, axes or [None] * len(variable.shape), strict=True)
        ]
        names = [
            re.sub(r"\s", "_", variable.name + f"[{','.join(map(str, index))}]" * bool(index))
            for index in itertools.product(*subscripts)
        ]
        if len(set(names)) == len(names):
            break
    return [name + "_" * bool(re.fullmatch(MPS_KEYWORD_PATTERN, name.upper())) for name in names]


def _indicate_options(program: Program, lowered: LoweredModel) -> LoweredModel:
    """Give indicators to every choice among unevenly spaced numbers, since its value is linear only in those."""
    builder = resume_builder(program, lowered)
    for variable in program.variables:
        if variable.options is not None:
            builder.ensure_indicators(lowered.variable_map.decision_ids[variable.name].ravel())
    return replace(lowered, problem=builder.build_problem().problem)


def _add_value_columns(milp: Milp, form: LinearForm, variable: Variable, ids: Ints) -> tuple[Milp, Ints]:
    """Return `milp` with columns that equal the elements of `variable`, whose decisions are `ids`, and their ids."""
    ids, size = ids.reshape(len(ids), variable.size), variable.size
    options, is_indicated = variable.options, form.first_indicator[ids] >= 0
    is_identity = len(ids) == 1 and not variable.lower.any() and (variable.digits[0].step == 1).all()
    if is_identity and options is None and not is_indicated.any():
        return milp, ids[0]
    columns = milp.column_count + np.arange(size)
    parts = [(np.arange(size), columns, -np.ones(size))]
    for digit, decisions, has_indicators in zip(variable.digits, ids, is_indicated, strict=True):
        steps, counts = np.ravel(digit.step).astype(float), np.ravel(digit.size)[has_indicators]
        plain, owner = np.flatnonzero(~has_indicators), np.repeat(np.flatnonzero(has_indicators), counts)
        value_indices = concatenate_ranges(0, counts)
        offsets = steps[owner] * value_indices if options is None else options[value_indices] - options.min()
        parts.append((plain, decisions[plain], steps[plain]))
        parts.append((owner, form.first_indicator[decisions[owner]] + value_indices, offsets))
    rows, entry_columns, values = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    order = np.flatnonzero(values)[np.argsort(rows[values != 0], kind="stable")]
    lower = np.ravel(variable.lower).astype(float)
    milp = replace(
        milp,
        cost=np.append(milp.cost, np.zeros(size)),
        lower=np.append(milp.lower, lower),
        upper=np.append(milp.upper, variable.upper),
        is_integer=np.append(milp.is_integer, np.full(size, variable.lower.dtype.kind == "i")),
    )
    return milp.append_rows(rows[order], entry_columns[order], values[order], -lower, -lower), columns


def _format_program(milp: Milp, names: list[str], is_maximization: bool) -> str:
    """Format `milp` with every digit of its numbers, which the writer of HiGHS would round."""
    lower, upper = milp.row_lower, milp.row_upper
    types = np.select([lower == upper, np.isfinite(lower), np.isfinite(upper)], ["E", "G", "L"], "N")
    lines = ["NAME qdsl", *["OBJSENSE", "    MAX"] * is_maximization, "ROWS", " N objective"]
    lines += [f" {kind} r{row}" for row, kind in enumerate(types.tolist())]
    lines.append("COLUMNS")
    order = np.argsort(milp.columns, kind="stable")
    entries = [
        f"r{row} {value!r}" for row, value in zip(milp.rows[order].tolist(), milp.values[order].tolist(), strict=True)
    ]
    starts = np.searchsorted(milp.columns[order], np.arange(milp.column_count + 1)).tolist()
    markers = np.diff(milp.is_integer * 1, prepend=0, append=0).tolist()
    marker_lines = {0: [], 1: ["    MARKER 'MARKER' 'INTORG'"], -1: ["    MARKER 'MARKER' 'INTEND'"]}
    for column, (name, cost) in enumerate(zip(names, milp.cost.tolist(), strict=True)):
        lines += [*marker_lines[markers[column]], f"    {name} objective {cost!r}"]
        lines += [f"    {name} {entry}" for entry in entries[starts[column] : starts[column + 1]]]
    lines += [*marker_lines[markers[-1]], "RHS", f"    RHS objective {-milp.offset!r}"]
    sides = np.where(np.isfinite(lower), lower, upper).tolist()
    lines += [f"    RHS r{row} {side!r}" for row, side in enumerate(sides) if np.isfinite(side) and side]
    ranged = np.flatnonzero((types == "G") & np.isfinite(upper))
    lines += ["RANGES", *(f"    RANGE r{row} {float(upper[row] - lower[row])!r}" for row in ranged), "BOUNDS"]
    for name, low, high in zip(names, milp.lower.tolist(), milp.upper.tolist(), strict=True):
        lines.append(f" MI BND.1 {name}" if low == -np.inf else f" LO BND.1 {name} {low!r}")
        lines.append(f" PL BND.1 {name}" if high == np.inf else f" UP BND.1 {name} {high!r}")
    return "\n".join([*lines, "ENDATA", ""])
