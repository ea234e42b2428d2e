"""Lowering of a program's objective and constraint statements, in order."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from qdsl.errors import LimitError, ModelError, QdslError
from qdsl.lowering.builder import ProblemBuilder
from qdsl.lowering.constraints import add_constraint
from qdsl.lowering.determined_arrays import eliminate_determined_arrays
from qdsl.lowering.index_guards import guard_indices
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.lowering.objectives import add_objective
from qdsl.lowering.polynomial import Expander
from qdsl.lowering.preferences import add_preference
from qdsl.lowering.resource_term import attach_resource_term
from qdsl.lowering.sequences import expand_sequences
from qdsl.lowering.strategy_selection import expand_non_polynomial_node
from qdsl.lowering.undefined_values import make_undefined_error
from qdsl.model.binder import extend_recursion_limit
from qdsl.model.program import ModelStatement, Program

_MAX_REPORTED_ERRORS = 10


def lower_program(program: Program, keep_structure: bool = False) -> LoweredModel:
    """Lower `program` to a `Problem` and its nonlinear remainder. `keep_structure` allows global terms."""
    if keep_structure and any(variable.kind == "partition" for variable in program.variables):
        from qdsl.lowering.routes.program import lower_routes

        with extend_recursion_limit(program.limits), np.errstate(all="ignore"):
            if routes := lower_routes(program):
                return routes
    program = expand_sequences(program)
    builder = _lower_statements(program, keep_structure, keep_resources=keep_structure)
    if builder.resources and builder.global_terms:  # the scheduling solver needs everything else expanded
        with suppress(LimitError):
            builder = _lower_statements(program, keep_structure=False, keep_resources=True)
    lowered = builder.build_problem()
    if not builder.resources:
        return lowered
    has_reals = lowered.is_nonlinear or any(variable.is_free for variable in program.variables)
    if not (builder.global_terms or has_reals) and (problem := attach_resource_term(lowered.problem, builder)):
        return replace(lowered, problem=problem, is_expanded=False)
    return _lower_statements(program, keep_structure, keep_resources=False).build_problem()


def _lower_statements(program: Program, keep_structure: bool, keep_resources: bool) -> ProblemBuilder:
    builder = ProblemBuilder(program, keep_structure)
    builder.resources = [] if keep_resources else None
    expander = Expander(builder, expand_non_polynomial_node)
    errors: list[QdslError] = []
    with extend_recursion_limit(program.limits), np.errstate(all="ignore"):
        for source, statement in enumerate(program.statements):
            builder.source = source
            try:
                _lower_statement(statement, expander)
            except FloatingPointError:  # how the strategies report a non-finite coefficient
                errors.append(make_undefined_error(program, statement))
            except ModelError as error:
                errors.append(error)
    if errors:
        raise QdslError.merge_errors(errors[:_MAX_REPORTED_ERRORS])
    if not builder.resources:  # which may read those arrays
        eliminate_determined_arrays(builder)
    return builder


def _lower_statement(statement: ModelStatement, expander: Expander) -> None:
    if statement.keyword not in ("constraint", "prefer"):
        return add_objective(
            [(guard_indices(block.node, expander), float(statement.sign)) for block in statement.blocks], expander
        )
    add, default = (add_preference, 1.0) if statement.keyword == "prefer" else (add_constraint, np.nan)
    for block in statement.blocks:
        weight = default if block.weight is None else block.weight
        add(block.node, np.broadcast_to(weight, block.node.shape).ravel(), expander)
