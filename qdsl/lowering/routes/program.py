"""The lowering of a whole program with one partition. Its decisions are an order of the items and the routes' ends."""

from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.lowering.builder import ProblemBuilder
from qdsl.lowering.lowered_model import LoweredModel, VariableMap
from qdsl.lowering.routes.expressions import ZERO
from qdsl.lowering.routes.loops import PartitionReads
from qdsl.lowering.routes.scalarization import Scalarizer, UnsupportedNodeError
from qdsl.lowering.routes.term_builder import TermBuilder
from qdsl.model import build
from qdsl.model.graph import Node
from qdsl.model.partitions import PartitionStatement
from qdsl.model.program import ExpressionBlock, Program
from qdsl.model.solution_evaluation import build_residual
from qdsl.model.variables import Digit, Values, Variable
from qdsl.problem.routing_term import RoutingTerm


@dataclass(frozen=True, eq=False, kw_only=True)
class PartitionMap(VariableMap):
    """The first decisions are the items of `partition` in route order, then the end of each route but the last."""

    partition: Variable

    def decode_assignment(self, assignment: Array) -> Values:
        return {name: values[0] for name, values in self.decode_batch(np.asarray(assignment)[None]).items()}

    def decode_batch(self, assignments: Ints) -> Values:
        route_count, n = self.partition.shape
        order = assignments[:, :n].astype(np.int64)
        bounds = np.pad(
            assignments[:, n : n + route_count - 1].astype(np.int64), ((0, 0), (1, 1)), constant_values=(0, n)
        )
        # Ends that decrease repeat some items, which the partition's own constraint rejects.
        indices = bounds[:, :-1, None] + np.arange(n)
        items = np.take_along_axis(order[:, None], np.minimum(indices, n - 1), axis=2)
        return super().decode_batch(assignments) | {
            self.partition.name: np.where(indices < bounds[:, 1:, None], items, n)
        }

    def encode_values(self, values: Values) -> Ints:
        n, rows = self.partition.shape[1], np.asarray(values[self.partition.name], np.int64)
        # A missing item goes to the end of the last route, and a repeated one keeps its first position.
        order = list(dict.fromkeys([*rows[rows < n].tolist(), *range(n)]))
        ends = np.minimum(np.cumsum((rows < n).sum(axis=1)), n)[:-1]
        assignment = np.concatenate(
            [order, ends, np.zeros(sum(ids.size for ids in self.decision_ids.values()), np.int64)]
        )
        for variable in self.variables:
            assignment[self.decision_ids[variable.name]] = variable.encode_values(values[variable.name])
        return assignment


def lower_routes(program: Program) -> LoweredModel | None:
    """Return `program` as one routing term, or None unless it has one partition and only supported operations."""
    partitions = [variable for variable in program.variables if variable.kind == "partition"]
    others = tuple(variable for variable in program.variables if variable.kind != "partition")
    if len(partitions) != 1 or any(variable.is_free for variable in others):
        return None
    [partition] = partitions
    route_count, n = partition.shape
    order = _declare_integers(partition, "order", "permutation", n, n)
    ends = _declare_integers(partition, "end", "integer", route_count - 1, n + 1)
    builder = ProblemBuilder(replace(program, variables=(order, ends, *others)), keep_structure=True)
    decision_ids = {variable.name: builder.variable_map.decision_ids[variable.name] for variable in others}
    first_id, reads = n + route_count - 1, PartitionReads(route_count, n)
    scalarizer = Scalarizer(reads, {name: ids - first_id for name, ids in decision_ids.items()})
    term_builder, objective = TermBuilder(reads, np.asarray(partition.items)), ZERO
    try:
        for source, statement in enumerate(program.statements):
            for block in () if isinstance(statement, PartitionStatement) else statement.blocks:
                if statement.keyword == "constraint":
                    term_builder.add_constraint(scalarizer.reduce_node("all", block.node), source)
                    continue
                node = _build_penalty(block) if statement.keyword == "prefer" else block.node
                cost = scalarizer.reduce_node("sum", node) * statement.sign
                term_builder.add_objective(cost, source)
                objective += cost
    except UnsupportedNodeError:
        return None
    data, route_program = term_builder.build_term(builder.decision_count - first_id)
    source = next((k for k, each in enumerate(program.statements) if isinstance(each, PartitionStatement)), 0)
    builder.global_terms.append(
        RoutingTerm(np.arange(builder.decision_count), source, data, route_program, objective.bounds.lower)
    )
    return replace(
        builder.build_problem(),
        variable_map=PartitionMap(others, decision_ids, partition=partition),
        strategies=dict(term_builder.strategies),
    )


def _declare_integers(partition: Variable, role: str, kind: str, count: int, domain_size: int) -> Variable:
    lower = np.zeros(count, np.int64)
    digits, encoding = (Digit(lower + 1, lower + domain_size),), "onehot" if kind == "permutation" else "binary"
    return Variable(
        f"{partition.name}.{role}",
        kind,
        (count,),
        partition.span,
        lower,
        lower + domain_size - 1,
        digits,
        encoding=encoding,
    )


def _build_penalty(block: ExpressionBlock) -> Node:
    squares = build.apply("power", build_residual(block.node), 2)
    return squares if block.weight is None else build.apply("multiply", block.weight, squares)
