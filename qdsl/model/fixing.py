"""A program with some elements of its variables held at given values."""

from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.model import build
from qdsl.model.graph import Node, Read, sort_topologically
from qdsl.model.program import ExpressionBlock, ModelStatement, Program
from qdsl.model.variables import Digit, Values, Variable


@dataclass(frozen=True, eq=False, kw_only=True)
class FixingStatement(ModelStatement):
    """`variable` equals `values` wherever those are not NaN. Like a domain, it is never listed in a conflict."""

    variable: Variable
    values: Floats


def fix_variables(program: Program, fixed: Values) -> Program:
    """Return `program` with the elements of `fixed` that are not NaN held at their values.

    An integer or a real gets equal bounds. The other kinds have one domain for all elements, so they get a constraint.
    """
    nodes = sort_topologically(block.node for statement in program.statements for block in statement.blocks)
    reads = [node for node in nodes if isinstance(node, Read) and node.variable.name in fixed]
    read_by_name, narrowed, constraints = {read.variable.name: read for read in reads}, {}, []
    for variable in (variable for variable in program.variables if variable.name in fixed):
        if variable.kind in ("integer", "real"):
            narrowed[variable.name] = _narrow_bounds(variable, fixed[variable.name])
        else:
            read = read_by_name.get(variable.name) or Read(variable.shape, variable.span, variable)
            constraints.append(_build_constraint(read, fixed[variable.name]))
    replacements: dict[Node, Node] = {
        read: Read(read.shape, read.span, narrowed[read.variable.name])
        for read in reads
        if read.variable.name in narrowed
    }
    statements = program.statements
    if replacements:
        roots = iter(build.substitute((block.node for each in statements for block in each.blocks), replacements))
        statements = tuple(
            replace(each, blocks=tuple(replace(block, node=next(roots)) for block in each.blocks))
            for each in statements
        )
    outputs = tuple(
        replace(output, node=build.substitute([output.node], replacements)[0])
        if output.node and replacements
        else output
        for output in program.outputs
    )
    variables = tuple(narrowed.get(variable.name, variable) for variable in program.variables)
    return replace(program, variables=variables, statements=(*statements, *constraints), outputs=outputs)


def _narrow_bounds(variable: Variable, values: Floats) -> Variable:
    is_fixed = ~np.isnan(values)
    lower, upper = (np.where(is_fixed, values, bound).astype(bound.dtype) for bound in (variable.lower, variable.upper))
    digits = tuple(Digit(digit.step, np.where(is_fixed, 1, digit.size)) for digit in variable.digits)
    start = None if variable.start is None else np.where(is_fixed, values, variable.start)
    return replace(variable, lower=lower, upper=upper, digits=digits, start=start)


def _build_constraint(read: Read, values: Floats) -> FixingStatement:
    variable, is_stated = read.variable, ~np.isnan(values)
    if variable.kind == "partition":  # the first padding entry of a list implies the others
        is_stated[:, 1:] &= values[:, :-1] != variable.shape[1]
    indices = np.flatnonzero(is_stated)
    targets = np.ravel(values)[indices].astype(variable.lower.dtype)
    block = ExpressionBlock(build.apply("==", build.take(read, indices), targets, span=variable.span), None, None)
    return FixingStatement("constraint", "fixed", variable.span, (block,), 0, variable=variable, values=values)
