"""Binds statements into a `Program` in source order, and reports all independent errors."""

import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from qdsl import data
from qdsl._utils.text import suggest_name
from qdsl.errors import Diagnostic, ModelError, QdslError, Source, Span, UsageError
from qdsl.limits import Limits
from qdsl.model.batching import MIN_BATCH_SIZE, Template, bind_batch, extract_template
from qdsl.model.declarations import DeclarationBinder, describe_variable
from qdsl.model.declared_axes import describe_axes
from qdsl.model.expressions import bind_expression
from qdsl.model.formula import Formula
from qdsl.model.free_names import find_free_names
from qdsl.model.functions.array_functions import check_no_random
from qdsl.model.functions.registry import BUILTINS, CONSTANTS
from qdsl.model.graph import Read, sort_topologically
from qdsl.model.options import with_option
from qdsl.model.output_checks import bind_with_placeholders, check_deferred_output
from qdsl.model.outputs import OutputEvaluator, bind_output_body
from qdsl.model.partitions import PartitionStatement, bind_partition
from qdsl.model.program import ModelStatement, Options, Output, Program, Symbol
from qdsl.model.recurrences import bind_indexed_let
from qdsl.model.scope import Environment, NonConstantError, Scope, require_constant, require_scalar
from qdsl.model.statements import bind_model_statement
from qdsl.model.values import (
    BoundValue,
    PaddedValue,
    PartialArray,
    UserFunction,
    Value,
    convert_to_matrix,
    format_shape,
)
from qdsl.model.variables import Variable
from qdsl.syntax import ast

_MAX_ERRORS = 10
_BASE_RECURSION_LIMIT = 1000
_FRAMES_PER_NESTING_LEVEL = 60
_HINT_CONTEXT_LENGTH = 40
_FOREIGN_NAME_EQUIVALENTS = {
    "ln": "log",
    "arctan": "atan",
    "expit": "sigmoid",
    "gammaln": "lgamma",
    "e": "exp(1)",
    "π": "pi",
}
_FOREIGN_NAME_EQUIVALENTS |= {
    "True": "1",
    "true": "1",
    "False": "0",
    "false": "0",
    "length": "len",
    "Inf": "inf",
    "dot": "a @ b",
}
_FOREIGN_NAME_EQUIVALENTS |= {
    "None": "reshape(x, len(x), 1)",
    "enumerate": "for i in range(len(x))",
    "zip": "columns(a, b)",
}


@contextmanager
def extend_recursion_limit(limits: Limits) -> Iterator[None]:
    """Raise Python's recursion limit temporarily, so that a tree of depth `limits.nesting` can be traversed."""
    previous_limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(previous_limit, _BASE_RECURSION_LIMIT + _FRAMES_PER_NESTING_LEVEL * limits.nesting))
    try:
        yield
    finally:
        sys.setrecursionlimit(previous_limit)


def bind_program(
    source: Source,
    statements: Sequence[ast.Statement],
    params: Mapping[str, object],
    *,
    seed: int,
    base_dir: Path | None,
    confined: bool,
    limits: Limits,
    use_batches: bool = True,
) -> Program:
    """Bind `statements` with the overrides in `params`. `use_batches` enables `batching`."""
    if not statements:
        raise ModelError("this program has no statements", Span(source, 0, 0))
    param_names = [statement.name.name for statement in statements if isinstance(statement, ast.Param)]
    for name in params.keys() - set(param_names):
        fallback_hint = (
            f"its params are {', '.join(param_names)}" if param_names else "it has none; `param` declares one"
        )
        raise UsageError(
            f"{source.name} has no param `{name}`", hint=suggest_name(str(name), param_names, fallback_hint)
        )
    binder = _Binder(statements, params, Environment(bind_expression, limits, seed, base_dir, confined), use_batches)
    with extend_recursion_limit(limits):
        binder.bind_statements()
    return binder.build_program(source)


class _Binder:
    def __init__(
        self, statements: Sequence[ast.Statement], params: Mapping[str, object], env: Environment, use_batches: bool
    ) -> None:
        self.statements, self.params, self.env = statements, params, env
        self.variables: list[Variable] = []
        self.declaration_binder = DeclarationBinder()
        self.use_batches = (
            use_batches and sum(isinstance(tree, ast.ModelStatement) for tree in statements) >= MIN_BATCH_SIZE
        )
        self.pending_batches: dict[Hashable, dict[int, Template]] = {}  # by template key, then by statement index
        self.bound_statements: dict[int, ModelStatement] = {}  # by statement index
        self.errors: dict[int, QdslError] = {}  # by statement index
        self.model_statements: list[ModelStatement] = []
        self.outputs: dict[str, Output] = {}
        self.output_statements: list[tuple[int, int, ast.Output]] = []
        self.symbols: dict[str, Symbol] = {}
        self.options = Options()
        self.first_objectives: dict[int, ModelStatement] = {}  # by priority
        self.failed_names: set[str] = set()
        self.deferred_outputs: set[str] = set()  # outputs that cannot be bound until there is a solution
        self.untyped_outputs: set[str] = set()  # deferred outputs whose type is unknown too

    def bind_statements(self) -> None:
        """Bind every statement, and raise the first `_MAX_ERRORS` errors in source order."""
        for index, statement in enumerate(self.statements):
            name = _get_declared_name(statement)
            if name and (name.name in BUILTINS or name.name in CONSTANTS):
                self._flush_batches()  # the pending statements must still see the built-in
            if not self._try_binding(index, self._check_and_bind) and name:
                self.failed_names.add(name.name)
            if len(self.errors) >= _MAX_ERRORS:
                break
        self._flush_batches()
        for index in sorted(self.bound_statements):
            self._try_binding(index, self._add_model_statement)
        if self.errors:
            raise QdslError.merge_errors([self.errors[index] for index in sorted(self.errors)[:_MAX_ERRORS]])

    def _try_binding(self, index: int, action: Callable[[int], bool]) -> bool:
        """Return `action(index)`, or record its error against statement `index` and return False."""
        statement = self.statements[index]
        self.env.statement, self.env.call_count = (index, statement), 0
        try:
            return action(index)
        except RecursionError:
            self.errors[index] = ModelError("the function calls here are nested too deeply", statement.span)
        except QdslError as error:
            error.diagnostics = tuple(replace(item, span=item.span or statement.span) for item in error.diagnostics)
            self.errors[index] = error
        return False

    def _check_and_bind(self, index: int) -> bool:
        statement = self.statements[index]
        if not self._check_names(statement):
            return False
        if (
            self.use_batches
            and isinstance(statement, ast.ModelStatement)
            and (template := extract_template(statement, self.env))
        ):
            self.pending_batches.setdefault(template.key, {})[index] = template
            return True
        return self._bind_statement(index)

    def _flush_batches(self) -> None:
        for templates in self.pending_batches.values():
            self.env.call_count = 0
            if batch := bind_batch(list(templates.values()), self.env):
                self.bound_statements[min(templates)] = batch
            else:
                for index in templates:
                    self._try_binding(index, self._bind_statement)
        self.pending_batches.clear()

    def _check_names(self, statement: ast.Statement) -> bool:
        """Check the names in `statement`. Return False if it uses a failed declaration: its errors would cascade."""
        if (declared_name := _get_declared_name(statement)) and (
            previous := self._find_previous_declaration(statement, declared_name.name)
        ):
            raise ModelError(
                f"`{declared_name.name}` is already declared, on line {previous.span.line}", declared_name.span
            )
        if isinstance(statement, ast.Param) and statement.name.name in self.params:
            return True
        names = find_free_names(statement)
        if self.failed_names and any(name.name in self.failed_names for name in names):
            return False
        for name in names:
            symbol = self.symbols.get(name.name)
            if symbol and symbol.kind == "output" and not isinstance(statement, ast.Output):
                hint = "an output is computed from the solution; declare it with `let` to use it in the model"
                raise ModelError(f"`{name.name}` is an output, and only later outputs may use it", name.span, hint)
            if not symbol and name.name not in BUILTINS and name.name not in CONSTANTS:
                raise ModelError(
                    f"`{name.name}` is not declared", name.span, self._make_undeclared_name_hint(name, statement)
                )
        return True

    def _find_previous_declaration(self, statement: ast.Statement, name: str) -> Symbol | Output | None:
        if isinstance(statement, ast.Output) and isinstance(statement.body, ast.Name) and statement.body.name == name:
            return self.outputs.get(name)  # `output x = x` shows x
        return self.symbols.get(name)

    def _make_undeclared_name_hint(self, name: ast.Name, statement: ast.Statement) -> str | None:
        if (declared_name := _get_declared_name(statement)) and declared_name.name == name.name:
            return "a definition cannot use itself"
        declared_names = (_get_declared_name(other) for other in self.statements)
        if declaration := next((other for other in declared_names if other and other.name == name.name), None):
            return f"it is declared on line {declaration.span.line}: move that above its first use"
        if name.name in _FOREIGN_NAME_EQUIVALENTS:
            return f"write `{_FOREIGN_NAME_EQUIVALENTS[name.name]}`"
        preceding_text = name.span.source.text[max(0, name.span.start - _HINT_CONTEXT_LENGTH) : name.span.start]
        if preceding_text.rstrip().endswith(("//", "%")) and preceding_text.endswith(" "):
            return "if this is a comment, start it with `#`"
        if len(name.name) == 1 and preceding_text.count("[") > preceding_text.count("]"):
            return f"if it is an index, add `for {name.name} in range(...)`"
        return suggest_name(name.name, [*BUILTINS, *CONSTANTS, *self.symbols])

    def _bind_statement(self, index: int) -> bool:
        statement, scope = self.statements[index], Scope(self.env)
        match statement:
            case ast.Param():
                self._declare_name(statement.name, "param", self._bind_param(statement, scope))
            case ast.Let(indices=(_, *_)):
                self._declare_name(statement.name, "let", bind_indexed_let(statement, scope))
            case ast.Let(parameters=None):
                self._declare_name(statement.name, "let", scope.bind_expression(statement.body))
            case ast.Let(parameters=tuple(parameters)):
                names = tuple(parameter.name for parameter in parameters)
                if repeated := next((p for k, p in enumerate(parameters) if p.name in names[:k]), None):
                    raise ModelError(f"`{repeated.name}` is listed twice", repeated.span)
                check_no_random(statement, scope)
                function = UserFunction(statement.name.name, names, statement.body, len(self.env.declared))
                self._declare_name(statement.name, "function", function)
            case ast.Declaration():
                variable = self.declaration_binder.bind_declaration(statement, scope)
                self.variables.append(variable)
                read = Read(variable.shape, variable.span, variable)
                value: BoundValue = Value(read, labels=variable.labels, axes=variable.axes, is_date=variable.is_date)
                if variable.kind == "partition":
                    self.env.has_lists = True
                    value, self.bound_statements[index] = bind_partition(variable)
                self._declare_name(statement.name, variable.kind, value, partial(describe_variable, variable))
            case ast.ModelStatement():
                self.bound_statements[index] = bind_model_statement(statement, scope)
            case ast.Output():
                self._bind_output(statement, scope)
            case ast.Option():
                span = statement.value.span
                value, name = scope.bind_array(statement.value), statement.name.name
                value = value if name == "clusters" else require_scalar(value, span, "an option")
                setting = value.decode_labels(require_constant(value, span, "an option"))
                setting, axis = (setting, value.get_axis(0)) if value.shape else (setting.item(), None)
                self.options = with_option(self.options, name, setting, statement.name.span, span, axis)
        return True

    def _declare_name(
        self, name: ast.Name, kind: str, bound_value: BoundValue, describe: Callable[[], str] | None = None
    ) -> None:
        self.env.declared.setdefault(name.name, (len(self.env.declared), bound_value))
        columns = tuple(bound_value.names) if isinstance(bound_value, data.Table) else ()
        symbol = Symbol(name.name, kind, name.span, describe or partial(_describe_value, kind, bound_value), columns)
        self.symbols.setdefault(name.name, symbol)

    def _bind_param(self, statement: ast.Param, scope: Scope) -> BoundValue:
        name = statement.name.name
        override = self.params.get(name)
        if isinstance(override, Formula):
            return override.bind_value(f"-p {name}", self.env)
        if name in self.params:
            return _convert_override(data.read_param(override, name, self.env.limits), statement)
        if statement.default is None:
            hint = f"give one with `-p {name}=VALUE`, or `params={{'{name}': ...}}` in Python"
            raise ModelError(f"the param `{name}` has no value", statement.name.span, hint)
        bound_value = scope.bind_expression(statement.default)
        if _has_variables(bound_value):
            raise ModelError(
                "a param must be constant, but this depends on a variable", statement.default.span, "use `let`"
            )
        return bound_value

    def _add_model_statement(self, index: int) -> bool:
        """Append bound statement `index` to the model, after checking its optimization sense."""
        model_statement = self.bound_statements[index]
        if model_statement.keyword not in ("penalty", "prefer", "constraint"):
            first = self.first_objectives.setdefault(model_statement.priority, model_statement)
            if model_statement.sign != first.sign:
                raise ModelError(
                    f"`{model_statement.keyword}` conflicts with the `{first.keyword}` on line {first.span.line}",
                    model_statement.span,
                    "a model has one optimization sense: negate this term, or write a cost as `penalty`",
                )
        self.model_statements.append(model_statement)
        return True

    def _bind_output(self, statement: ast.Output, scope: Scope) -> None:
        name, node = statement.name, None
        self.output_statements.append((self.env.statement[0], len(self.env.declared), statement))
        try:
            if self.deferred_outputs and any(used.name in self.deferred_outputs for used in find_free_names(statement)):
                raise NonConstantError("an earlier output is deferred until there is a solution")
            value = bind_output_body(statement.body, scope)
            if isinstance(value, PaddedValue):
                raise NonConstantError("the lengths are not known until there is a solution")
            node = value.node if isinstance(value, Value) and value.labels is None and not value.is_date else None
            self._declare_name(name, "output", value)
        except NonConstantError:
            check_deferred_output(statement.body, self.env, self.deferred_outputs)
            has_types = self.untyped_outputs.isdisjoint(used.name for used in find_free_names(statement))
            if (placeholder := bind_with_placeholders(statement.body, self.env) if has_types else None) is None:
                self.untyped_outputs.add(name.name)
                placeholder = Value.from_array(0)
            self.deferred_outputs.add(name.name)
            self._declare_name(name, "output", placeholder, partial(str, "output"))
        self.outputs[name.name] = Output(name.name, name.span, node)

    def build_program(self, source: Source) -> Program:
        nodes = sort_topologically(
            block.node
            for statement in self.model_statements
            if not isinstance(statement, PartitionStatement)
            for block in statement.blocks
        )
        used_variables = {node.variable for node in nodes if isinstance(node, Read)}
        warnings = tuple(
            Diagnostic(
                f"no objective or constraint uses `{variable.name}`, so its value is arbitrary",
                variable.span,
                None,
                "warning",
            )
            for variable in self.variables
            if variable not in used_variables
        )
        top = self.first_objectives.get(max((each.priority for each in self.model_statements if each.sign), default=0))
        return Program(
            source,
            tuple(self.variables),
            tuple(self.model_statements),
            tuple(self.outputs.values()),
            OutputEvaluator(self.env, tuple(self.output_statements)).evaluate_outputs,
            bool(top and top.sign < 0),
            self.options,
            self.env.limits,
            tuple(self.symbols.values()),
            (*dict.fromkeys(self.env.warnings), *warnings),
            self.env.files,
            has_indexed_lets=any(isinstance(tree, ast.Let) and bool(tree.indices) for tree in self.statements),
        )


def _convert_override(contents: data.LabeledArray | data.Table, statement: ast.Param) -> BoundValue:
    """Return the value of a param passed from Python. A data frame that replaces `matrix(...)` is a matrix."""
    span = statement.name.span
    if isinstance(contents, data.LabeledArray):
        return Value.from_array(contents.values, span).with_axes(contents.axes).as_date(contents.is_date)
    match statement.default:
        case ast.Call(function=ast.Name(name="matrix")):
            return convert_to_matrix(contents, span) or contents
        case ast.Call(function=ast.Name(name="table"), keywords=keywords) if contents.key_axis is None:
            for keyword, tree in keywords:
                if keyword.name == "key" and isinstance(tree, ast.String):
                    return contents.with_key(tree.value)
    return contents


def _get_declared_name(statement: ast.Statement) -> ast.Name | None:
    return statement.name if isinstance(statement, ast.Param | ast.Let | ast.Declaration | ast.Output) else None


def _has_variables(bound_value: BoundValue) -> bool:
    if isinstance(bound_value, PaddedValue):
        return _has_variables(bound_value.items) or _has_variables(bound_value.length)
    if isinstance(bound_value, PartialArray):
        return _has_variables(bound_value.elements)
    return isinstance(bound_value, Value) and bool(bound_value.source.uses)


def _describe_value(kind: str, bound_value: BoundValue) -> str:
    if isinstance(bound_value, UserFunction):
        return f"function of {', '.join(bound_value.parameters)}"
    if isinstance(bound_value, data.Table):
        labels = describe_axes((bound_value.row_axis,))
        return f"{kind}, a table of {len(bound_value):,} rows: {', '.join(bound_value.names)}" + labels
    if isinstance(bound_value, PaddedValue):
        return f"{kind}, variable length, at most {format_shape(bound_value.items.shape)}"
    if isinstance(bound_value, PartialArray):
        return f"{kind}, {format_shape(bound_value.order.shape)}, partly defined"
    if not isinstance(bound_value, Value):
        return f"{kind}, a row of a table"
    shape = format_shape(bound_value.shape) if bound_value.shape else "scalar"
    suffix = ", strings" * (bound_value.labels is not None) + ", with variables" * bool(bound_value.source.uses)
    return f"{kind}, {shape}{', dates' * bound_value.is_date}{suffix}{describe_axes(bound_value.axes)}"
