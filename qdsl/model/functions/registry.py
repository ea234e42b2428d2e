"""The registry of built-in names: each one's signature, description and binding function."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from qdsl import data
from qdsl.data.inference.number_parsing import downcast_to_integer
from qdsl.errors import Diagnostic, ModelError
from qdsl.model import build
from qdsl.model.distributions import DISTRIBUTIONS
from qdsl.model.functions import array_functions, label_functions, ordering
from qdsl.model.functions.aggregates import bind_reduction, bind_softmax
from qdsl.model.functions.call_context import CallContext
from qdsl.model.functions.scheduling import bind_resource_constraint
from qdsl.model.graph import Apply
from qdsl.model.list_indexing import bind_concat
from qdsl.model.operators import apply_elementwise
from qdsl.model.stable_logarithm import build_logarithm
from qdsl.model.values import BoundValue, Value

CONSTANTS = {"pi": math.pi, "inf": math.inf}


@dataclass(frozen=True)
class Builtin:
    usage: str
    description: str
    bind: Callable[[CallContext], BoundValue]
    min_arguments: int = 1
    max_arguments: float = 1
    accepts_keywords: bool = False

    @property
    def doc(self) -> str:
        return f"{self.usage}: {self.description}"


def _bind_elementwise(context: CallContext) -> Value:
    (value,) = context.bind_numeric_arguments()
    node = value.node
    if context.name == "log1p" and isinstance(node, Apply) and node.primitive == "exp":
        return value.with_node(build_logarithm(build.apply("add", 1, node), context.span)).with_axes(value.axes)
    if context.name == "log" and node.uses:
        return Value(build_logarithm(node, context.span), value.is_batched, axes=value.axes)
    return apply_elementwise(context.name, [value], context.scope, context.span)


def _read_data_file(context: CallContext) -> BoundValue:
    is_table, arguments = context.name == "table", context.call.arguments
    if is_table and (not arguments or context.scope.bind_array(arguments[0]).shape):
        return label_functions.bind_computed_table(context)
    if len(arguments) > 1:
        hint = 'give options by keyword, as in `sheet="a"`; a column that is a scalar needs a keyword too'
        raise ModelError("`table` reads one file", arguments[1].span, hint)
    env, name = context.scope.env, context.bind_string_argument(context.call.arguments[0])
    options = {
        key.name: context.get_constant(context.scope.bind_array(tree)).tolist() for key, tree in context.call.keywords
    }
    path = data.resolve_data_path(name, env.base_dir, env.confined)
    env.files[name] = str(path)

    def add_warning(warning: Diagnostic) -> None:
        env.warnings.append(replace(warning, span=context.span))

    if is_table:
        return data.read_table(path, env.limits, add_warning, **options)
    matrix = data.read_labeled_matrix(path, env.limits, add_warning, options)
    return Value.from_array(matrix.values, context.span).with_axes(matrix.axes)


def _bind_drop_missing(context: CallContext) -> data.Table:
    names = [
        np.ravel(context.get_constant(context.scope.bind_array(tree))).tolist() for tree in context.call.arguments[1:]
    ]
    return context.bind_table_argument(0).drop_missing([str(name) for group in names for name in group] or None)


def _bind_date(context: CallContext) -> Value:
    days = data.parse_iso_date(context.bind_string_argument(context.call.arguments[0]))
    return Value.from_array(downcast_to_integer(np.array(days)), context.span).as_date()


def _reject_distribution_call(context: CallContext) -> Value:
    parameters = ", ".join(DISTRIBUTIONS[context.name].parameters)
    hint = f"write `loglik y ~ {context.name}({parameters})`, or `{context.name}.logpdf(y, {parameters})`"
    hint += "; the log of the gamma function is `lgamma`" * (context.name == "gamma")
    raise ModelError(f"`{context.name}` is a distribution, not a function", context.span, hint)


ELEMENTWISE_FUNCTIONS = {
    "exp": "e to the power x",
    "log": "the natural logarithm",
    "log1p": "log(1 + x), accurate for small x",
    "sqrt": "the square root",
    "sin": "the sine, in radians",
    "cos": "the cosine, in radians",
    "tan": "the tangent, in radians",
    "tanh": "the hyperbolic tangent",
    "atan": "the inverse tangent",
    "sigmoid": "1 / (1 + exp(-x))",
    "lgamma": "the log of the gamma function",
    "erf": "the error function",
    "abs": "the absolute value",
    "floor": "x rounded down",
    "ceil": "x rounded up",
}
REDUCTIONS = {
    "sum": "the sum; 0 if empty",
    "prod": "the product; 1 if empty",
    "mean": "the average",
    "std": "the standard deviation, dividing by n",
    "min": "the minimum; of several arguments, elementwise",
    "max": "the maximum; of several arguments, elementwise",
    "argmin": "the index of the first minimum",
    "argmax": "the index of the first maximum",
    "any": "1 if some element is not 0",
    "all": "1 if no element is 0",
    "logsumexp": "log(sum(exp(x))), without overflow",
    "alldiff": "1 if no two elements are equal",
}
_UNLIMITED = math.inf

BUILTINS: dict[str, Builtin] = {
    **{
        name: Builtin(f"{name}(x)", description, _bind_elementwise)
        for name, description in ELEMENTWISE_FUNCTIONS.items()
    },
    **{
        name: Builtin(f"{name}(x)", description, bind_reduction, 1, _UNLIMITED, True)
        for name, description in REDUCTIONS.items()
    },
    **{
        name: Builtin(
            f"{name}({', '.join(distribution.parameters)})",
            "a distribution",
            _reject_distribution_call,
            0,
            _UNLIMITED,
            True,
        )
        for name, distribution in DISTRIBUTIONS.items()
    },
    "no_overlap": Builtin(
        "no_overlap(begin, duration)",
        "1 if no two intervals [begin, begin + duration) intersect; `present=` makes them optional",
        bind_resource_constraint,
        0,
        2,
        True,
    ),
    "cumulative": Builtin(
        "cumulative(begin, duration, demand, capacity)",
        "1 if the running intervals' demands never exceed capacity; `present=` makes them optional",
        bind_resource_constraint,
        0,
        4,
        True,
    ),
    "len": Builtin("len(x)", "the length of the first axis, or a table's rows", array_functions.bind_len),
    "range": Builtin(
        "range(n)", "0 up to but not including n; also range(start, stop, step)", array_functions.bind_range, 1, 3
    ),
    "eye": Builtin("eye(n)", "the identity matrix", array_functions.bind_eye),
    "ones": Builtin("ones(n, m)", "an array of ones", partial(array_functions.bind_full, 1), 1, _UNLIMITED),
    "zeros": Builtin("zeros(n, m)", "an array of zeros", partial(array_functions.bind_full, 0), 1, _UNLIMITED),
    "random": Builtin(
        "random(n, m)", "uniform on [0, 1), drawn from the model's seed", array_functions.bind_random, 0, _UNLIMITED
    ),
    "reshape": Builtin(
        "reshape(x, n, m)", "the same elements in another shape", array_functions.bind_reshape, 2, _UNLIMITED
    ),
    "outer": Builtin("outer(a, b)", "the matrix of a[i] * b[j]", array_functions.bind_outer, 2, 2),
    "diag": Builtin(
        "diag(x)", "a matrix's diagonal, or the matrix with a list on its diagonal", array_functions.bind_diag
    ),
    "solve": Builtin("solve(A, b)", "the x for which A @ x == b", array_functions.bind_solve, 2, 2),
    "inv": Builtin("inv(A)", "the inverse of a matrix", array_functions.bind_inv),
    "trace": Builtin("trace(A)", "the sum of a matrix's diagonal", array_functions.bind_trace),
    "cumsum": Builtin("cumsum(x)", "the running sums", ordering.bind_cumsum, accepts_keywords=True),
    "sort": Builtin("sort(x)", "the elements in ascending order", ordering.bind_sort, accepts_keywords=True),
    "argsort": Builtin("argsort(x)", "the indices that sort x, stably", ordering.bind_argsort, accepts_keywords=True),
    "softmax": Builtin("softmax(x)", "exp(x) / sum(exp(x)), without overflow", bind_softmax, accepts_keywords=True),
    "logdet": Builtin("logdet(A)", "the log of the determinant", array_functions.bind_logdet),
    "columns": Builtin(
        "columns(a, b, intercept=1)",
        "lists, matrices and scalars stacked as columns, which keywords label",
        label_functions.bind_columns,
        0,
        _UNLIMITED,
        True,
    ),
    "labels": Builtin("labels(x, axis=0)", "the labels of an axis", label_functions.bind_labels, accepts_keywords=True),
    "drop_labels": Builtin(
        "drop_labels(x)", "the same array without labels, to pair it by position", label_functions.bind_drop_labels
    ),
    "pivot": Builtin(
        "pivot(rows, columns, values, default=0, like=x)",
        "a long table as a labelled matrix; repeated pairs add up",
        label_functions.bind_pivot,
        3,
        3,
        True,
    ),
    "concat": Builtin("concat(a, b)", "scalars and lists joined end to end", bind_concat, 1, _UNLIMITED),
    "unique": Builtin("unique(x)", "the distinct values, sorted", array_functions.bind_unique),
    "codes": Builtin("codes(x)", "each value's index among the sorted distinct values", array_functions.bind_codes),
    "dummies": Builtin(
        "dummies(x, like=y)",
        "a 0/1 column for each distinct value but the first",
        label_functions.bind_dummies,
        1,
        1,
        True,
    ),
    "index": Builtin("index(names, x)", "the index of each x in names", array_functions.bind_index, 2, 2),
    "table": Builtin(
        'table("f.csv")',
        "a data file with a header; or table(name=x, ...), a table of columns",
        _read_data_file,
        0,
        _UNLIMITED,
        True,
    ),
    "matrix": Builtin('matrix("f.csv")', "a data file of numbers", _read_data_file, accepts_keywords=True),
    "drop_missing": Builtin(
        "drop_missing(t)", "the rows with no empty cell, in all or the named columns", _bind_drop_missing, 1, _UNLIMITED
    ),
    "date": Builtin('date("2024-01-31")', "a date, which counts in days", _bind_date),
}
