"""Non-finite coefficients. A strategy that meets one raises `FloatingPointError`, and this module locates the cause."""

from collections.abc import Iterator

import numpy as np

from qdsl._utils.arrays import Bools
from qdsl.errors import ModelError
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import Apply, Lookup, Node, Read, sort_topologically
from qdsl.model.program import ModelStatement, Program
from qdsl.model.scope import format_index, format_loop_values
from qdsl.model.values import format_scalar, is_boolean
from qdsl.model.variables import Values
from qdsl.problem import Polynomials

_MAX_TRIALS = 64
_MAX_TRIAL_ELEMENTS = 2 * 10**7


def find_undefined_rows(expressions: Polynomials) -> Bools:
    """Flag the `expressions` with a non-finite term or a NaN constant. An infinite constant is allowed."""
    undefined = np.isnan(expressions.constant)
    for block in expressions.blocks:
        undefined[block.row[~np.isfinite(block.coefficient)]] = True
    return undefined


def is_finite(expressions: Polynomials) -> bool:
    return all(
        np.isfinite(part).all() for part in (expressions.constant, *(block.coefficient for block in expressions.blocks))
    )


def require_finite(expressions: Polynomials) -> Polynomials:
    if not is_finite(expressions):
        raise FloatingPointError
    return expressions


def is_partial_function(node: Node, is_used: Bools, program: Program) -> bool:
    """Return True if the elements `is_used` of `node` are undefined only for some assignments, which are infeasible.

    An element that is undefined at every trial point, or an index out of range, is an error in the program instead.
    """
    roots = _find_numeric_roots(node)
    lookups = [part for part in sort_topologically([node]) if isinstance(part, Lookup) and part.arguments[0].uses]
    is_defined = [~is_used.reshape(node.shape) if root is node else np.zeros(root.shape, bool) for root in roots]
    for values in _generate_trial_points(program, [node]):
        evaluator = Evaluator(values)
        if any(_is_index_error(lookup, evaluator) for lookup in lookups):  # guards have been applied to these
            return False
        for position, root in enumerate(roots):
            elements = evaluator.evaluate_node(root)
            is_finite_here = np.isfinite(elements) if root.uses else ~np.isnan(elements)
            is_defined[position] = is_defined[position] | is_finite_here
            if not is_finite_here.all() and _is_index_error(_find_cause(root, evaluator), evaluator):
                return False
    return all(flags.all() for flags in is_defined)


def _is_index_error(cause: Node, evaluator: Evaluator) -> bool:
    return isinstance(cause, Lookup) and bool(np.isnan(evaluator.evaluate_node(cause)).any())


def make_undefined_error(program: Program, statement: ModelStatement) -> ModelError:
    """Search trial points for one at which `statement` is undefined, and describe it."""
    for values in _generate_trial_points(program, [block.node for block in statement.blocks]):
        evaluator = Evaluator(values)
        for block in statement.blocks:
            for root in _find_numeric_roots(block.node):
                if len(non_finite_indices := np.flatnonzero(~np.isfinite(evaluator.evaluate_node(root)))):
                    loops, index = (
                        block.locate_element(int(non_finite_indices[0])) if root.shape == block.node.shape else ({}, ())
                    )
                    location = f" in element {format_index(index)}" * bool(index) + format_loop_values(loops)
                    return _explain_cause(_find_cause(root, evaluator), location, evaluator, statement)
    return ModelError("this is undefined or too large for some values of its variables", statement.span, _HINT)


_HINT = (
    "look for a division by 0, a log or root of a negative number or an overflow; guard it with `if`, or narrow a range"
)


def _generate_trial_points(program: Program, roots: list[Node]) -> Iterator[Values]:
    """Generate the lower bounds, the upper bounds, then random points; fewer of them if `roots` are large."""
    random, element_count = np.random.default_rng(0), sum(node.size for node in sort_topologically(roots))
    for trial in range(max(3, min(_MAX_TRIALS, _MAX_TRIAL_ELEMENTS // (1 + element_count)))):
        values = {}
        for variable in program.variables:
            value_indices = [
                (digit.size - 1) * trial if trial < 2 else random.integers(digit.size) for digit in variable.digits
            ]
            if variable.kind == "permutation":
                value_indices = [random.random(variable.shape).argsort(axis=-1)]
            free = np.clip(0.5, variable.lower, variable.upper) if variable.start is None else variable.start
            values[variable.name] = free if variable.is_free else variable.decode_indices(value_indices)
        yield values


def _find_numeric_roots(node: Node) -> list[Node]:
    """Return `node`, or for a condition the numeric operands that it compares."""
    reached, roots = {node}, []
    for part in reversed(sort_topologically([node])):
        if part in reached and is_boolean(part):
            reached.update(part.children)
        elif part in reached:
            roots.append(part)
    return roots


def _find_cause(node: Node, evaluator: Evaluator) -> Node:
    """Return the innermost non-finite subexpression of `node` that has variables."""
    while part := next(
        (c for c in node.children if c.uses and not np.isfinite(evaluator.evaluate_node(c)).all()), None
    ):
        node = part
    return node


def _explain_cause(cause: Node, location: str, evaluator: Evaluator, statement: ModelStatement) -> ModelError:
    scalars = [node.variable for node in sort_topologically([cause]) if isinstance(node, Read) and not node.shape]
    point_text = ", ".join(
        f"{v.name} = {format_scalar(evaluator.values[v.name].item())}" for v in scalars if v.labels is None
    )
    message, hint = "this is not a finite number", _HINT
    if _is_index_error(cause, evaluator):
        message = "this index is out of range or not an integer"
        hint = "narrow the variable's range, or keep the index inside with `min`, `max` or `%`"
    elif (
        isinstance(cause, Apply)
        and cause.primitive == "divide"
        and not evaluator.evaluate_node(cause.arguments[1]).all()
    ):
        message, hint = "this divides by zero", "leave that case out with `if`, or narrow the range"
        point_text = point_text if cause.arguments[1].uses else ""
    return ModelError(message + location + f" when {point_text}" * bool(point_text), cause.span or statement.span, hint)
