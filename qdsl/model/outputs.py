"""Evaluation of outputs. They are bound again after solving, when variables are constants and any operation applies."""

import itertools
from dataclasses import dataclass, replace

from qdsl.data import Table, export_columns
from qdsl.errors import Diagnostic, QdslError
from qdsl.model import build
from qdsl.model.evaluator import Evaluator, to_numbers
from qdsl.model.free_names import find_free_names
from qdsl.model.loops import vectorize_clauses
from qdsl.model.padding import merge_lists, simplify_padded, to_nested_lists
from qdsl.model.program import OutputValue
from qdsl.model.scope import Environment, Scope, ShapeMismatchError, require_sequence
from qdsl.model.values import BoundValue, PaddedValue, PartialArray, TableRow, Value
from qdsl.model.variables import Values
from qdsl.syntax import ast


def bind_output_body(body: ast.Expression, scope: Scope) -> Value | PaddedValue | Table:
    """Bind the expression of an output, which may be an array, a table or a row of one."""
    bound_value = scope.bind_expression(body)
    if isinstance(bound_value, TableRow):
        return bound_value.table.select_rows(bound_value.rows.reshape(1))
    return bound_value if isinstance(bound_value, Table) else require_sequence(bound_value, body.span)


def _export_value(value: Value | PaddedValue | Table) -> OutputValue:
    if isinstance(value, Table):
        return OutputValue(export_columns(value), () if value.row_axis is None else (value.row_axis,))
    if isinstance(value, PaddedValue):
        row_axis = value.items.get_axis(0) if len(value.items.shape) == 2 and value.axis == -1 else None
        return OutputValue(to_nested_lists(value), () if row_axis is None else (row_axis, None))
    return OutputValue(value.decode_elements(to_numbers(build.get_constant_value(value.node))), value.axes)


@dataclass(frozen=True)
class OutputEvaluator:
    env: Environment
    statements: tuple[tuple[int, int, ast.Output], ...]
    """The statement index, the number of names declared before it, and the syntax tree of each output."""

    def evaluate_outputs(self, values: Values) -> tuple[dict[str, OutputValue], list[Diagnostic]]:
        """Return each output at `values`, and warnings. An output that fails is None, so the solution is still
        reported.
        """
        evaluator = Evaluator(values)

        def evaluate_value(value: Value) -> Value:
            return (
                value.with_node(build.make_constant(evaluator.evaluate_node(value.node))).with_axes(value.axes)
                if value.source.uses
                else value
            )

        def substitute_solution(value: BoundValue) -> BoundValue:
            if isinstance(value, PaddedValue):
                padded = PaddedValue(evaluate_value(value.items), evaluate_value(value.length), value.axis)
                return simplify_padded(padded, statement.span)
            if isinstance(value, PartialArray):
                return replace(value, elements=evaluate_value(value.elements))
            return evaluate_value(value) if isinstance(value, Value) else value

        # Names enter the scope in order, so that `output mean = mean(x)` still resolves the built-in function.
        env = replace(self.env, declared={}, warnings=[], substitute_solution=substitute_solution)
        remaining_declarations = iter(self.env.declared.items())
        results: dict[str, OutputValue] = {}
        computed: dict[str, tuple[int, BoundValue]] = {}
        warnings: list[Diagnostic] = []
        for statement_index, visible_name_count, statement in self.statements:
            for declared_name, declaration in itertools.islice(
                remaining_declarations, visible_name_count - len(env.declared)
            ):
                env.declared[declared_name] = computed.get(declared_name, declaration)
            name = statement.name.name
            env.statement, env.call_count = (statement_index, statement), 0
            results[name] = OutputValue(None)
            used_outputs = {used.name for used in find_free_names(statement)} & results.keys() - {name}
            if any(results[used].value is None for used in used_outputs):
                continue
            try:
                value = _bind_output(statement.body, Scope(env))
                results[name] = _export_value(value)
            except QdslError as error:
                diagnostic = error.diagnostics[0]
                message = f"the output `{name}` has no value at this solution: {diagnostic.message}"
                warnings.append(replace(diagnostic, message=message, severity="warning"))
                continue
            computed[name] = (self.env.declared[name][0], value)
        return results, warnings + [warning for warning in env.warnings if warning not in self.env.warnings]


def _bind_output(tree: ast.Expression, scope: Scope) -> Value | PaddedValue | Table:
    """Bind `tree` at a solution. A comprehension may have lists of different lengths as its items."""
    try:
        return bind_output_body(tree, scope)
    except ShapeMismatchError:
        if not isinstance(tree, ast.Comprehension):
            raise
        inner = vectorize_clauses(tree.clauses, scope)
        groups = list(inner.bind_by_shape(lambda part: part.bind_array(tree.body)))
        if any(len(value.shape) != 1 for _, value in groups):
            raise
        lists = merge_lists(groups, inner, tree.span)
        is_single_loop = sum(isinstance(clause, ast.For) for clause in tree.clauses) == 1
        return replace(lists, items=lists.items.with_axes((inner.loop_axis if is_single_loop else None, None)))
