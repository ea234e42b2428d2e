"""Lexicographic objectives, as programs that each have one objective."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from qdsl.model import build
from qdsl.model.graph import Node
from qdsl.model.program import ExpressionBlock, ModelStatement, Program
from qdsl.model.solution_evaluation import build_residual


def list_level_statements(program: Program, priority: int) -> list[ModelStatement]:
    return [statement for statement in program.statements if statement.sign and statement.priority == priority]


def select_level(program: Program, priority: int, constraints: Sequence[ModelStatement] = ()) -> Program:
    """Return `program` with only the objectives of `priority`, and with more `constraints`."""
    statements = [each for each in program.statements if not each.sign or each.priority == priority]
    return replace(program, statements=(*statements, *constraints), is_maximization=program.is_maximized(priority))


def build_level_bound(program: Program, priority: int, max_cost: float) -> ModelStatement:
    """Return the constraint that the minimised cost of `priority` is at most `max_cost`."""
    statements, total = list_level_statements(program, priority), None
    for statement in statements:
        for block in statement.blocks:
            cost = _sum_block(statement, block)
            total = cost if total is None else build.apply("add", total, cost)
    span = statements[0].span
    blocks = () if total is None else (ExpressionBlock(build.apply("<=", total, max_cost, span=span), None, None),)
    return ModelStatement("constraint", f"priority {priority}", span, blocks, 0)


def _sum_block(statement: ModelStatement, block: ExpressionBlock) -> Node:
    node = block.node
    if statement.keyword == "prefer":
        node = build.apply("power", build_residual(node), 2)
        node = node if block.weight is None else build.apply("multiply", block.weight, node)
    total = build.reduce_axis("sum", build.reshape(node, (node.size,)))
    return total if statement.sign > 0 else build.apply("negate", total)


def weigh_levels(program: Program, weights: Mapping[int, int]) -> Program:
    """Return `program` with one objective: the sum of each level's cost times `weights[priority]`."""

    def scale_block(statement: ModelStatement, block: ExpressionBlock) -> ExpressionBlock:
        if (weight := weights[statement.priority]) == 1:
            return block
        if statement.keyword == "prefer":
            return replace(
                block, weight=build.make_constant(1.0 if block.weight is None else block.weight).value * weight
            )
        return replace(block, node=build.apply("multiply", weight, block.node, span=block.node.span))

    statements = tuple(
        replace(each, blocks=tuple(scale_block(each, block) for block in each.blocks), priority=0)
        if each.sign
        else each
        for each in program.statements
    )
    return replace(program, statements=statements)
