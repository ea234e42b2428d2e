"""The intervals of one `no_overlap` or `cumulative` at a solution, for violation messages and charts."""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Ints, broadcast_indices
from qdsl.model.evaluator import Evaluator, to_numbers
from qdsl.model.graph import Apply, Cumulative, Node, Reduce, Reshape, Take
from qdsl.model.primitives import to_truth_values
from qdsl.model.values import format_scalar
from qdsl.problem.resources import compute_finish_times, find_peak_loads

_MAX_LISTED_TASKS = 8


@dataclass(frozen=True, eq=False)
class ResourceUsage:
    begin: Array
    duration: Array
    demand: Array
    capacity: float

    @staticmethod
    def from_node(node: Cumulative, index: int, evaluator: Evaluator) -> ResourceUsage:
        """Evaluate the arguments of the flat element `index` of `node`."""
        element = np.unravel_index(index, node.shape)
        begin, duration, demand, capacity = (to_numbers(evaluator.evaluate_node(x))[element] for x in node.arguments)
        return ResourceUsage(begin, duration, demand, float(capacity))

    @property
    def is_disjunctive(self) -> bool:
        return self.capacity == 1 and bool((self.demand == 1).all())

    def format_peak(self) -> str:
        """Describe the highest load. Tasks are numbered by their position in `begin`."""
        if not np.isfinite(self.begin + self.duration + self.demand + self.capacity).all():
            return "an argument is undefined"
        finish = compute_finish_times(self.begin, self.duration)
        load, time = (float(x) for x in find_peak_loads(self.begin, finish, self.demand))
        if load <= 0:
            return f"the capacity is {format_scalar(self.capacity)}"
        tasks = np.flatnonzero((self.begin <= time) & (time < finish) & (self.demand != 0))
        listed = ", ".join(map(str, tasks[:_MAX_LISTED_TASKS])) + ", ..." * (len(tasks) > _MAX_LISTED_TASKS)
        if self.is_disjunctive:
            return f"tasks {listed} overlap at time {format_scalar(time)}"
        subject = f"tasks {listed} need" if len(tasks) > 1 else f"task {listed} needs"
        return f"{subject} {format_scalar(load)} of {format_scalar(self.capacity)} at time {format_scalar(time)}"


def trace_elements(node: Node, index: Ints) -> tuple[Node, Ints]:
    """Follow the flat elements `index` of `node` through indexing and reshaping to their source."""
    while isinstance(node, Take | Reshape):
        node, index = node.arguments[0], node.index.ravel()[index] if isinstance(node, Take) else index
    return node, index


def describe_overload(node: Node, index: int, evaluator: Evaluator) -> str | None:
    """Describe the resource constraint that makes element `index` of the condition `node` false, if there is one."""
    while True:
        node, (index,) = trace_elements(node, np.array([index]))
        match node:
            case Cumulative():
                return ResourceUsage.from_node(node, index, evaluator).format_peak()
            case Apply(primitive="and" | "or"):
                elements = [(x, broadcast_indices(x.shape, node.shape).flat[index]) for x in node.arguments]
                failed = [(x, k) for x, k in elements if not to_truth_values(evaluator.evaluate_node(x).flat[k])]
                if not failed:
                    return None
                node, index = failed[0 if node.primitive == "and" else -1]
            case Reduce(reduction="all", arguments=(items,), starts=starts):
                segment = evaluator.evaluate_node(items).ravel()[starts[index] : starts[index + 1]]
                node, index = items, starts[index] + np.argmin(to_truth_values(segment))
            case _:
                return None
