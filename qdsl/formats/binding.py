"""The bound `Program` of a `QuadraticProgram`. Rows of one form share a statement, as generated programs' do."""

from collections import Counter

import numpy as np

from qdsl._utils.arrays import Bools, Floats, Ints, compute_offsets, group_equal_rows
from qdsl.errors import DataError, Diagnostic, Span
from qdsl.formats.quadratic_program import QuadraticProgram, SoftRow
from qdsl.limits import Limits
from qdsl.model import build
from qdsl.model.graph import Apply, Node, Read
from qdsl.model.program import ExpressionBlock, ModelStatement, Options, OutputValue, Program
from qdsl.model.variables import Digit, Values, Variable
from qdsl.problem import Polynomials
from qdsl.syntax import ast

_MAX_INTEGER = 2**30
"""Replaces an infinite bound of an integer variable, since every integer needs a range, unless a row needs more."""
_MAX_DECLARED_INTEGER = 2**52
_MAX_WIDENED_INTEGER, _WIDENING_FACTOR = 2**50, 4


def bind_quadratic_program(data: QuadraticProgram, limits: Limits) -> Program:
    _validate_program(data, limits)
    return _ForeignBinder(data).build_program(limits)


def find_limited_integers(data: QuadraticProgram, values: Floats) -> list[str]:
    """Return the names of the integers whose `values` are over halfway to a limit that replaced an infinite bound."""
    is_open, threshold = _mask_open_bounds(data), _compute_integer_limits(data) / 2
    is_limited = (is_open[0] & (values < -threshold)) | (is_open[1] & (values > threshold))
    return [data.names[index] for index in np.flatnonzero(is_limited).tolist()]


def _mask_open_bounds(data: QuadraticProgram) -> Bools:
    """Return whether each lower bound, and each upper bound, is an integer's and is too large to declare."""
    return (data.kinds != "real") & (np.abs([data.lower, data.upper]) > _MAX_DECLARED_INTEGER)


def _compute_integer_limits(data: QuadraticProgram) -> Floats:
    """Return the magnitude that replaces each variable's infinite bounds. It can satisfy any one linear row alone."""
    limits = np.full(len(data.names), float(_MAX_INTEGER))
    demands = np.maximum(data.row_lower - data.rows.constant, data.rows.constant - data.row_upper)
    for terms in data.rows.blocks:
        if terms.degree == 1:
            terms = terms.select(terms.coefficient != 0)
            required = _WIDENING_FACTOR * demands[terms.row] / np.abs(terms.coefficient)
            np.maximum.at(limits, terms.variables[:, 0], np.ceil(required))
    return np.minimum(limits, _MAX_WIDENED_INTEGER)


def _validate_program(data: QuadraticProgram, limits: Limits) -> None:
    name = data.source.name
    limits.check("variables", len(data.names), f"{name} has {{}} variables")
    limits.check("terms", data.objective.term_count + data.rows.term_count, f"{name} has {{}} terms")
    if not len(data.names):
        raise DataError(f"{name} has no variables")
    if repeated := [variable for variable, count in Counter(data.names).items() if count > 1]:
        raise DataError(f"{name} has more than one variable named `{repeated[0]}`")
    numbers = [data.objective.constant, data.rows.constant]
    numbers += [terms.coefficient for terms in (*data.objective.blocks, *data.rows.blocks)]
    if not all(np.isfinite(array).all() for array in numbers) or np.isnan([data.row_lower, data.row_upper]).any():
        raise DataError(f"{name} has a coefficient or a right-hand side that is not a finite number")


def _compute_no_outputs(values: Values) -> tuple[dict[str, OutputValue], list[Diagnostic]]:
    return {}, []


def _get_no_loop_values(iteration: int) -> dict[str, object]:
    return {}


class _ForeignBinder:
    def __init__(self, data: QuadraticProgram) -> None:
        self.data, self.span = data, Span(data.source, 0, 0)
        self.is_real = data.kinds == "real"
        self.warnings: list[Diagnostic] = []
        self.variables = self._declare_variables()
        # Rows without reals read only the discrete variables, so that they are lowered exactly for every backend.
        order = np.argsort(self.is_real, kind="stable")
        self.positions, discrete_count = np.argsort(order), int((~self.is_real).sum())
        reads = [Read((), self.span, self.variables[index]) for index in order.tolist()]
        vectors = [build.join(part) for part in (reads[:discrete_count], reads[discrete_count:]) if part]
        self.discrete_vector, self.full_vector = vectors[0], build.join(vectors)

    def build_program(self, limits: Limits) -> Program:
        data = self.data
        statements = [self._bind_objective(), *self._bind_hard_rows(), *map(self._bind_soft_row, data.soft_rows)]
        return Program(
            data.source,
            self.variables,
            tuple(statements),
            (),
            _compute_no_outputs,
            data.is_maximization,
            Options(),
            limits,
            warnings=tuple(self.warnings),
        )

    def _declare_variables(self) -> tuple[Variable, ...]:
        data, is_real = self.data, self.is_real
        lower, upper = (
            np.where(is_real, data.lower, np.ceil(data.lower)),
            np.where(is_real, data.upper, np.floor(data.upper)),
        )
        is_open, limits = _mask_open_bounds(data), _compute_integer_limits(data)
        lower = np.where(is_open[0] & (lower < 0), np.minimum(upper, 0) - limits, lower)
        upper = np.where(is_open[1] & (upper > 0), np.maximum(lower, 0) + limits, upper)
        if len(empty := np.flatnonzero(~(lower <= upper) | (lower == np.inf) | (upper == -np.inf))):
            name, bounds = data.names[empty[0]], f"{data.lower[empty[0]]:g} and {data.upper[empty[0]]:g}"
            raise DataError(f"in {data.source.name}, `{name}` has no value between its bounds {bounds}")
        if count := int(is_open.any(axis=0).sum()):
            limit = limits[is_open.any(axis=0)].max()
            message = f"{count:,} integer variables have an infinite bound, which is replaced by up to ±{limit:,.0f}"
            self.warnings.append(Diagnostic(message, severity="warning"))
        variables = []
        for name, kind, low, high in zip(data.names, data.kinds.tolist(), lower.tolist(), upper.tolist(), strict=True):
            digits: tuple[Digit, ...] = ()
            if kind != "real":
                low, high, step = int(low), int(high), 2 if kind == "spin" else 1
                digits = (Digit(np.array(step), np.array((high - low) // step + 1)),)
                kind = "binary" if (low, high) == (0, 1) else "spin" if step == 2 else "integer"
            variables.append(Variable(name, kind, (), self.span, np.array(low), np.array(high), digits))
        return tuple(variables)

    def _multiply_variables(self, variables: Ints, coefficients: Floats) -> Node:
        product: Node = build.make_constant(coefficients)
        for column in variables.T:
            vector = self.full_vector if self.is_real[column].any() else self.discrete_vector
            product = build.apply("multiply", product, build.take(vector, self.positions[column]), span=self.span)
        return product

    def _build_rows(self, rows: Polynomials) -> Node:
        sums: list[Node] = [build.make_constant(rows.constant)] * bool(rows.constant.any() or not rows.blocks)
        for terms in rows.blocks:
            order = np.argsort(terms.row, kind="stable")
            products = self._multiply_variables(terms.variables[order], terms.coefficient[order])
            starts = compute_offsets(np.bincount(terms.row, minlength=len(rows)))
            sums.append(build.reduce("sum", products, starts, (len(rows),)))
        return build.apply("add", *sums, span=self.span) if len(sums) > 1 else sums[0]

    def _bind_objective(self) -> ModelStatement:
        nodes: list[Node] = [build.make_constant(self.data.objective.constant)]
        for terms in self.data.objective.blocks:
            for members in group_equal_rows(self.is_real[terms.variables].astype(np.int64)):
                nodes.append(self._multiply_variables(terms.variables[members], terms.coefficient[members]))
        keyword, sign = ("maximize", -1) if self.data.is_maximization else ("minimize", 1)
        return ModelStatement(keyword, None, self.span, tuple(ExpressionBlock(n, None, None) for n in nodes), sign)

    def _list_comparisons(self, rows: Ints) -> list[tuple[str, Floats]]:
        """Return the operators and right-hand sides of `rows`, which all have the same form."""
        lower, upper = self.data.row_lower[rows], self.data.row_upper[rows]
        if lower[0] == upper[0]:
            return [("==", lower)]
        return [(">=", lower)] * bool(lower[0] > -np.inf) + [("<=", upper)] * bool(upper[0] < np.inf)

    def _bind_hard_rows(self) -> list[ModelStatement]:
        data, statements = self.data, []
        has_real, is_quadratic = np.zeros((2, len(data.rows)), bool)
        for terms in data.rows.blocks:
            has_real[terms.row[self.is_real[terms.variables].any(axis=1)]] = True
            is_quadratic[terms.row] |= terms.degree > 1
        has_lower, has_upper = data.row_lower > -np.inf, data.row_upper < np.inf
        forms = np.column_stack([has_real, is_quadratic, has_lower, has_upper, data.row_lower == data.row_upper]) * 1
        hard = np.setdiff1d(np.flatnonzero(has_lower | has_upper), [soft.row for soft in data.soft_rows])
        for rows in (hard[members] for members in group_equal_rows(forms[hard])):
            left = self._build_rows(data.rows.take_rows(rows))
            parts = [build.apply(name, left, right, span=self.span) for name, right in self._list_comparisons(rows)]
            node = build.apply("and", *parts, span=self.span) if len(parts) > 1 else parts[0]
            origins = tuple(map(self._make_origin, rows.tolist()))
            block = ExpressionBlock(node, None, _get_no_loop_values)
            statements.append(
                ModelStatement("constraint", data.row_names[rows[0]], origins[0].span, (block,), 0, origins)
            )
        return statements

    def _make_origin(self, row: int) -> ast.ModelStatement:
        name, offset = self.data.row_names[row], self.data.row_offsets[row]
        label = ast.Name(Span(self.data.source, offset, offset + len(name)), name)
        return ast.ModelStatement(label.span, "constraint", label, label, None, (), None, None)

    def _bind_soft_row(self, soft: SoftRow) -> ModelStatement:
        rows = np.array([soft.row])
        left, ((name, right),) = self._build_rows(self.data.rows.take_rows(rows)), self._list_comparisons(rows)
        if soft.is_squared:
            comparison = Apply((1,), self.span, (left, build.make_constant(right)), name)
            keyword, block = "prefer", ExpressionBlock(comparison, np.array(soft.weight), None)
        else:
            excess = build.subtract(right, left) if name == ">=" else build.subtract(left, right)
            violation = build.apply("abs", excess) if name == "==" else build.apply("max", excess, 0)
            keyword, block = "penalty", ExpressionBlock(build.apply("multiply", violation, soft.weight), None, None)
        return ModelStatement(keyword, self.data.row_names[soft.row], self.span, (block,), 1)
