"""Rewriting of recurrences and partitions as ordinary nodes, before the statements are lowered."""

from dataclasses import replace

from qdsl.lowering.analysis import ExpressionAnalysis
from qdsl.lowering.partition_expansion import SlotTabulator, build_partition_conditions
from qdsl.model import build
from qdsl.model.graph import DISCRETE, FREE, Apply, MatMul, Node, Recurrence, sort_topologically
from qdsl.model.partitions import PartitionStatement
from qdsl.model.primitives import PRIMITIVES
from qdsl.model.program import ExpressionBlock, ModelStatement, Program
from qdsl.model.scan.unrolling import unroll_recurrence


def expand_sequences(program: Program) -> Program:
    """Return an equivalent program, whose nesting limit covers its unrolled recurrences.

    A partition becomes an array of choices, one for each slot of each list. Recurrences over reals remain.
    """
    has_partitions = any(variable.kind == "partition" for variable in program.variables)
    if not has_partitions and not program.has_indexed_lets:
        return program
    roots = [block.node for statement in program.statements for block in statement.blocks]
    while recurrence := next(filter(should_unroll, sort_topologically(roots)), None):
        assert isinstance(recurrence, Recurrence)
        roots = build.substitute(roots, {recurrence: unroll_recurrence(_remove_mask(recurrence))})
    if has_partitions:
        keywords = (statement.keyword for statement in program.statements for _ in statement.blocks)
        preferences = {root for root, keyword in zip(roots, keywords, strict=True) if keyword == "prefer"}
        roots = SlotTabulator(program.limits).rewrite_graph(roots, preferences)
    remaining = iter(roots)

    def rewrite_statement(statement: ModelStatement) -> ModelStatement:
        blocks = tuple(replace(block, node=next(remaining)) for block in statement.blocks)
        if isinstance(statement, PartitionStatement):
            conditions = build_partition_conditions(statement.read, program.limits)
            blocks = tuple(ExpressionBlock(condition, None, None) for condition in conditions)
        return replace(statement, blocks=blocks)

    nesting = max([program.limits.nesting, *(root.depth for root in roots)])
    statements = tuple(map(rewrite_statement, program.statements))
    return replace(program, statements=statements, limits=replace(program.limits, nesting=nesting))


def _remove_mask(node: Recurrence) -> Recurrence:
    """Leave the padding of `node` arbitrary: its readers mask it, and each mask in a chain would add a degree."""
    if (masked := node.body.masking_node) is None:
        return node
    elements = build.reshape(build.broadcast(masked.arguments[1], masked.shape), node.shape)
    return replace(node, body=replace(node.body, root=elements, is_masked=False))


def should_unroll(node: Node) -> bool:
    """Return True for a recurrence over discrete variables, or a piecewise linear one over gridded reals."""
    if not isinstance(node, Recurrence) or node.uses & FREE:
        return False
    parts = sort_topologically([node.body.root])
    return node.uses == DISCRETE or all(map(_is_piecewise_linear, parts))


def _is_piecewise_linear(node: Node) -> bool:
    if isinstance(node, Apply) and PRIMITIVES[node.primitive].smoothness in ("nonsmooth", "discontinuous"):
        return True
    is_product = (
        not (isinstance(node, Apply) and node.primitive == "add") and sum(bool(c.uses) for c in node.children) > 1
    )
    if isinstance(node, Apply):
        return ExpressionAnalysis.is_arithmetic(node) and not is_product and node.primitive != "power"
    return not (is_product and isinstance(node, MatMul))
