"""Binds an indexed `let`: an array that is defined element by element, and may use its own earlier elements."""

import math

import numpy as np

from qdsl._utils.arrays import Ints, Shape
from qdsl.data import Axes, Axis
from qdsl.errors import ModelError, Span
from qdsl.model import build
from qdsl.model.alignment import conform_to_axes
from qdsl.model.graph import Constant, LogDet, Lookup, Node, Read, Recurrence, RecurrenceBody, Solve, sort_topologically
from qdsl.model.list_indexing import subscript_value
from qdsl.model.loops import vectorize_clauses
from qdsl.model.operators import select_elementwise
from qdsl.model.padding import append_axes, build_loop_mask, collect_loop_bounds, simplify_padded
from qdsl.model.scope import Scope, require_constant, require_integer, require_numeric, require_scalar
from qdsl.model.values import BoundValue, PaddedValue, PartialArray, Value
from qdsl.model.variables import Variable
from qdsl.syntax import ast


def bind_indexed_let(tree: ast.Let, outer: Scope) -> BoundValue:
    outer.env.has_lists = True
    name, span = tree.name.name, tree.span
    scope = vectorize_clauses(tree.indices, outer)
    count = scope.iteration_count or 0
    coordinates, axes = _bind_coordinates(tree, scope)
    shape = tuple(int(column.max(initial=-1)) + 1 for column in coordinates)
    outer.check_array_size(shape, span)
    order = np.full(shape, -1)
    order[coordinates] = np.arange(count)
    if not count:
        return Value.from_array(np.zeros(shape, np.int64), span)
    if len(repeated := np.flatnonzero(order[coordinates] != np.arange(count))):
        raise scope.make_error(f"an element of `{name}` is defined twice", tree.name.span, iteration=int(repeated[0]))
    bounds = collect_loop_bounds(scope)
    if len(bounds) > bool(scope.loop_bound) or (bounds and (bounds[0][0] != coordinates[-1]).any()):
        hint = "write it last, as in `[k in range(m), t in range(len(route[k]))]`"
        raise ModelError("only the last index, counting up from 0, can have a variable range", tree.name.span, hint)

    def bind_body(part: Scope, element_shape: Shape, element_axes: Axes) -> tuple[Value, Read]:
        outer.check_array_size((count, *element_shape), span)
        state = _make_placeholder(name, (count * math.prod(element_shape),), span)
        elements = Value(build.reshape(state, (count, *element_shape))).with_axes((None, *element_axes))
        row_starts = np.arange(count) - coordinates[-1] if bounds else None
        inner = part.make_child()
        if scope.find_local(name) is None:
            inner.names[name] = PartialArray(name, elements, order, scope, row_starts, axes)
        return inner.bind_array(tree.body), state

    # The first element cannot use another, so it gives the shape of all.
    first, _ = bind_body(scope.select_iterations(np.zeros(1, np.int64)), (), ())
    body, state = bind_body(scope, first.shape, first.invariant_axes)
    if any(first.invariant_axes):  # the elements that the body reads are in the order of the first
        body = conform_to_axes(body, first.invariant_axes, scope, tree.body.span)
    scope.check_array_size(body.shape, span, True)
    if (mask := build_loop_mask(scope)) and body.labels is None:
        body = select_elementwise(append_axes(mask, len(body.shape)), body, Value.from_array(0), scope, span)
    node = scope.broadcast_over_iterations(body)
    if state in sort_topologically([node]):
        require_numeric(body, tree.body.span)
        node = build.reshape(_build_recurrence(build.reshape(node, state.shape), state, bool(bounds), span), node.shape)
    elements = body.with_node(node, False).with_axes((None, *body.invariant_axes))
    return _arrange_elements(PartialArray(name, elements, order, axes=axes), coordinates, bounds, span)


def _bind_coordinates(tree: ast.Let, scope: Scope) -> tuple[tuple[Ints, ...], Axes]:
    """Return the position of each element on each axis. Strings or dates label an axis, in order of appearance."""
    coordinates, role = [], "an index of `let`"
    axes: list[Axis | None] = [None] * len(tree.indices)
    for position, clause in enumerate(tree.indices):
        (target,) = clause.targets
        if any(target.name == earlier.targets[0].name for earlier in tree.indices[:position]):
            raise ModelError(f"`{target.name}` is listed twice", target.span)
        value = require_scalar(scope.bind_array(target), clause.items.span, role)
        if value.labels is not None or value.is_date:
            numbers = require_constant(value, clause.items.span, role)
            _, first_indices, codes = np.unique(numbers, return_index=True, return_inverse=True)
            axes[position] = Axis.from_values(value.decode_labels(numbers[np.sort(first_indices)]), value.is_date)
            coordinates.append(np.argsort(np.argsort(first_indices))[codes])
            continue
        coordinates.append(require_integer(value, scope, clause.items.span, role))
        scope.check_elements(coordinates[-1] >= 0, value, "index {} is negative", clause.items.span)
    return tuple(coordinates), tuple(axes)


def _arrange_elements(
    array: PartialArray, coordinates: tuple[Ints, ...], bounds: list[tuple[Ints, Node]], span: Span
) -> BoundValue:
    """Return `array` as an ordinary array if it is complete, or as lists if each row is defined from index 0."""
    is_defined = array.order >= 0
    if is_defined.all() and not bounds:
        return _gather_elements(array, array.order, False, array.axes)
    if (is_defined[..., 1:] > is_defined[..., :-1]).any():
        return array
    lengths: Node = build.make_constant(is_defined.sum(axis=-1))
    if bounds:
        lengths = build.take(bounds[0][1], np.maximum(array.order[..., 0], 0))
        if not is_defined[..., 0].all():
            lengths = build.apply("min", lengths, is_defined.sum(axis=-1))
    items = _gather_elements(array, np.maximum(array.order, 0), False, array.axes)
    return simplify_padded(PaddedValue(items, Value(lengths), len(coordinates) - 1 - len(items.shape)), span)


def _gather_elements(array: PartialArray, iterations: Ints, is_batched: bool, axes: Axes) -> Value:
    """Return the elements of `array` at `iterations`, whose axes have the labels `axes`."""
    value = array.elements.with_node(build.rearrange(lambda rows: rows[iterations], array.elements.node), is_batched)
    return value.with_axes((*axes, *array.elements.padded_axes[1:]))


def bind_defined_elements(array: PartialArray, tree: ast.Index, scope: Scope) -> Value:
    """Bind a subscript of `array`, all of whose selected elements must already be defined."""
    rank, element_shape = array.order.ndim, array.elements.shape[1:]
    selection = subscript_value(Value.from_array(array.order).with_axes(array.axes), tree.indices[:rank], tree, scope)
    iterations = require_constant(selection, tree.span, f"an index of `{array.name}`")
    is_valid, is_batched, problem, hint = iterations >= 0, selection.is_batched, "is not defined", None
    if array.loop_scope:
        current = scope.map_iterations_to(array.loop_scope).reshape(-1, *[1] * len(selection.shape))
        is_valid, is_batched = is_valid & (iterations < current), True
        problem, hint = "is not defined yet", "an element may use only the elements before it, in the indices' order"
        if array.row_starts is not None and is_valid.all():
            is_valid = iterations >= array.row_starts[current]
            problem, hint = "may not exist", "an element may use only the earlier elements of its own list"
    if not is_valid.all():
        iteration = int(np.unravel_index(np.argmin(is_valid), is_valid.shape)[0]) if is_batched else None
        raise scope.make_error(f"`{tree.span.text}` {problem}", tree.span, hint, iteration)
    scope.check_array_size((*selection.shape, *element_shape), tree.span, selection.is_batched)
    value = _gather_elements(array, iterations, selection.is_batched, selection.padded_axes)
    if tree.indices[rank:]:
        whole_axes = [ast.Slice(tree.span, None, None, None)] * len(selection.shape)
        value = subscript_value(value, [*whole_axes, *tree.indices[rank:]], tree, scope)
    return value


def _make_placeholder(name: str, shape: Shape, span: Span) -> Read:
    bounds = np.broadcast_to(-np.inf, shape), np.broadcast_to(np.inf, shape)
    return Read(shape, span, Variable(name, "real", shape, span, *bounds))


def _build_recurrence(root: Node, state: Read, is_masked: bool, span: Span) -> Node:
    """Return the solution of `state = root`. The subexpressions that do not read `state` become its arguments."""
    dependents: set[Node] = {state}
    placeholders: dict[Node, Read] = {}
    for node in sort_topologically([root]):
        if dependents.isdisjoint(node.children):
            continue
        dependents.add(node)
        if isinstance(node, Solve | LogDet) or (isinstance(node, Lookup) and node.arguments[0] in dependents):
            operation = "a variable index into" if isinstance(node, Lookup) else "a matrix function of"
            hint = "write it out with arithmetic and `a if condition else b`"
            raise ModelError(f"a recurrence cannot use {operation} its own elements", node.span, hint)
        for child in node.children:
            if child not in dependents and child not in placeholders and not isinstance(child, Constant):
                placeholders[child] = _make_placeholder(f"#{len(placeholders)}", child.shape, span)
    body = RecurrenceBody(build.substitute([root], placeholders)[0], state, tuple(placeholders.values()), is_masked)
    return build.fold_constant(Recurrence(state.shape, span, tuple(placeholders), body))


def open_body(node: Recurrence) -> Node:
    """Return the body of `node` as a graph over `node.body.state` and the arguments themselves."""
    return build.substitute([node.body.root], dict(zip(node.body.inputs, node.arguments, strict=True)))[0]
