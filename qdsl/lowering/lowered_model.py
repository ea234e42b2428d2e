"""The result of lowering: the exact part of a model as a `Problem`, and the nonlinear remainder."""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.model.graph import Node
from qdsl.model.variables import Values, Variable
from qdsl.problem import Problem


@dataclass(frozen=True, eq=False)
class DeterminedArray:
    """The decision ids in a statement that is just `items[indices] == targets`. Items and targets share a domain."""

    items: Ints
    indices: Ints
    targets: Ints
    source: int


@dataclass(frozen=True, eq=False)
class VariableMap:
    """The decision ids of each variable: `decisions[name]` has shape (digits, *shape). Free reals have none."""

    variables: tuple[Variable, ...]
    decision_ids: dict[str, Ints]
    determined_arrays: tuple[DeterminedArray, ...] = ()
    """Their items have a single value index in the problem, and get their values only when they are decoded."""

    def decode_assignment(self, assignment: Array) -> Values:
        """Return the variables' values for one `assignment`."""
        assignment = self._fill_determined_arrays(assignment)
        return {v.name: v.decode_indices(list(assignment[self.decision_ids[v.name]])) for v in self.variables}

    def decode_batch(self, assignments: Ints) -> Values:
        """Return the variables' values for each row of `assignments`, along a new first axis."""
        assignments = self._fill_determined_arrays(assignments)
        return {
            variable.name: variable.decode_indices([assignments[:, ids] for ids in self.decision_ids[variable.name]])
            for variable in self.variables
        }

    def encode_values(self, values: Values) -> Ints:
        """Return the assignment that represents `values`."""
        assignment = np.zeros(sum(ids.size for ids in self.decision_ids.values()), np.int64)
        for variable in self.variables:
            assignment[self.decision_ids[variable.name]] = variable.encode_values(values[variable.name])
        for array in self.determined_arrays:
            assignment[array.items] = 0
        return assignment

    def _fill_determined_arrays(self, assignments: Array) -> Array:
        for array in self.determined_arrays:
            assignments = assignments.astype(np.int64)
            items = array.items[assignments[..., array.indices]]
            np.put_along_axis(assignments, items, assignments[..., array.targets], axis=-1)
        return assignments


@dataclass(frozen=True, eq=False)
class NonlinearTerm:
    """`sum(weights * node)`, to be minimised. An element of weight zero is excluded, and may be undefined."""

    node: Node
    weights: Floats  # of the node's shape
    source: int


@dataclass(frozen=True, eq=False)
class NonlinearConstraints:
    """`node == 0` or `node <= 0` for every element: hard, or penalised by `weight` times the squared violation."""

    node: Node
    is_equality: bool
    weight: Floats  # of the node's shape; NaN on a hard row unless the user gave one
    is_hard: bool
    source: int


@dataclass(frozen=True, eq=False)
class LoweredModel:
    """The objective is the problem's plus the nonlinear terms and penalties. `source` is a statement index."""

    problem: Problem
    variable_map: VariableMap
    nonlinear_terms: tuple[NonlinearTerm, ...]
    nonlinear_constraints: tuple[NonlinearConstraints, ...]
    strategies: dict[int, list[str]]
    """The lowering strategies that each statement used."""
    rounded_statements: tuple[int, ...]
    """The statements whose auxiliary variables were rounded to a grid, so that the problem is approximate."""
    is_expanded: bool = True
    """Whether lowering without `keep_structure` gives the same problem."""

    @property
    def is_nonlinear(self) -> bool:
        return bool(self.nonlinear_terms or self.nonlinear_constraints)
