"""A program as a dwave-optimization model, and the conversion between its states and the variables' values."""

import dwave.optimization as optimization
import numpy as np

from qdsl.formats.nonlinear_model.decisions import Decision
from qdsl.formats.nonlinear_model.translation import GraphTranslator, to_truth_symbol
from qdsl.model import build
from qdsl.model.graph import Node
from qdsl.model.partitions import PartitionStatement
from qdsl.model.program import ExpressionBlock, ModelStatement, Program
from qdsl.model.solution_evaluation import build_residual
from qdsl.model.variables import Values


class EncodedNonlinear:
    """`model` is locked, and minimises the program's cost. A state with an undefined cost is infeasible."""

    def __init__(self, program: Program) -> None:
        self._variables = program.variables
        self.model = model = optimization.Model()
        self.decisions = {each.name: Decision.declare(model, each) for each in program.variables if each.size}
        translator = GraphTranslator(model, {name: each.values for name, each in self.decisions.items()})
        costs = []
        for statement in program.statements:
            if isinstance(statement, PartitionStatement):  # disjoint lists satisfy it in every state
                continue
            for block in (block for block in statement.blocks if block.node.size):
                if not statement.sign:
                    model.add_constraint(to_truth_symbol(translator.translate(block.node, statement.span)).all())
                    continue
                values, is_defined = translator.translate(_build_cost(statement, block), statement.span)
                costs.append(values.sum())
                if is_defined is not None:
                    model.add_constraint(is_defined.all())
        model.minimize(sum(costs[1:], costs[0]) if costs else model.constant(0))
        model.lock()

    def get_state(self, state_index: int) -> Values:
        return {
            each.name: self.decisions[each.name].get_state(state_index) if each.size else np.zeros(each.shape)
            for each in self._variables
        }

    def set_state(self, state_index: int, values: Values) -> None:
        self.model.states.resize(max(self.model.states.size(), state_index + 1))
        for name, decision in self.decisions.items():
            decision.set_state(state_index, values[name])


def _build_cost(statement: ModelStatement, block: ExpressionBlock) -> Node:
    node = block.node
    if statement.keyword == "prefer":
        node = build.apply("power", build_residual(node), 2)
        node = node if block.weight is None else build.apply("multiply", node, block.weight)
    return node if statement.sign == 1 else build.apply("multiply", node, statement.sign)
