"""The smooth terms as a polynomial in value indices: a Taylor expansion in the reals, exact in the discrete variables.

f(x + d, z) ~ T_z(d) = T(d) + sum over sets S of moves of [z makes S] * D_S(d), where D_S is the change of T when S is
made, minus the D of the proper subsets of S.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.autodiff import Derivatives, Differentiator, Matrix, compute_taylor_polynomials
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model.variables import Values, Variable
from qdsl.nonlinear import terms
from qdsl.nonlinear.cancellation import check_budget
from qdsl.nonlinear.moves import Moves, add_constraints, add_cost, get_decision_indices
from qdsl.problem import Polynomials, Problem, Terms
from qdsl.reductions.restrict_domain import RestrictDomain, Window, find_ordered_decisions
from qdsl.search.budget import Budget

_MAX_DISCRETE_VALUES = 32  # of an integer that is expanded value by value; a wider one is treated as a real


class GridModel:
    """`fixed_values` holds any free reals. Sets of moves are included, smallest first, up to `max_move_sets`."""

    def __init__(
        self, lowered: LoweredModel, order: int, max_move_sets: int, budget: Budget, fixed_values: Values | None = None
    ) -> None:
        self.lowered, self.order, self.max_move_sets, self.fixed_values = (
            lowered,
            order,
            max_move_sets,
            fixed_values or {},
        )
        self.terms, self.rows = terms.get_objective_terms(lowered), terms.get_hard_constraints(lowered)
        smooth_variables = terms.find_variables(terms.get_smooth_nodes(lowered))
        variables = [v for v in lowered.variable_map.variables if v in smooth_variables and not v.is_free]
        self.reals = Differentiator([v for v in variables if self._is_continuous(v)])
        self.discrete_decisions = get_decision_indices(
            lowered.variable_map, (v for v in variables if not self._is_continuous(v))
        )
        self.budget = budget
        self._center: Ints | None = None
        self._cache: dict[bytes, Polynomials] = {}
        self.has_all_derivatives = True
        """Every derivative existed at the last point expanded."""

    def _is_continuous(self, variable: Variable) -> bool:
        decisions, problem = self.lowered.variable_map.decision_ids[variable.name], self.lowered.problem
        is_wide = (problem.domain_sizes[decisions] > _MAX_DISCRETE_VALUES).any() and find_ordered_decisions(problem)[
            decisions
        ].all()
        return variable.kind == "real" or (variable.kind == "integer" and bool(is_wide))

    def build_problem(self, assignment: Ints, window: Window) -> Problem:
        """Return the exact problem plus the expansion at `assignment`, in a `window` that restricts no discrete
        decision.
        """
        problem = RestrictDomain(window).apply(self.lowered.problem)[0]
        if not self.lowered.is_nonlinear:
            return problem
        if self._center is not assignment:
            self._center, self._cache = assignment, {}
        moves = Moves(problem, self.discrete_decisions, assignment)
        expanded, undefined = self._expand_moves(moves, self._build_displacements(assignment, window))
        source = terms.get_first_source(self.lowered)
        problem, start = add_cost(moves.problem, expanded.take_rows(np.arange(1)), source), 1
        for rows in self.rows:
            expressions, start = expanded.take_rows(start + np.arange(rows.node.size)), start + rows.node.size
            tolerance = (
                _get_min_coefficients(expressions) / 2 if rows.is_equality else 0.0
            )  # a tangent rarely passes through a point of the grid
            problem = add_constraints(
                problem, expressions, -tolerance if rows.is_equality else -np.inf, tolerance, rows.source
            )
        if undefined:
            problem = add_constraints(problem, moves.build_indicators(np.array(undefined)), -np.inf, 0, source)
        return problem

    def _build_displacements(self, assignment: Ints, window: Window) -> Polynomials:
        """Return each real's displacement from `assignment`, in the value indices of `window`."""
        expressions = (
            Polynomials.from_variables(np.arange(len(assignment)))
            .scale_rows(window.stride)
            .add_constant(window.base - assignment)
        )
        parts = [
            Polynomials.add(
                [
                    expressions.take_rows(decisions.ravel()).scale_rows(np.broadcast_to(digit.step, v.shape).ravel())
                    for digit, decisions in zip(v.digits, self.lowered.variable_map.decision_ids[v.name], strict=True)
                ]
            )
            for v in self.reals.variables
        ]
        return Polynomials.stack(parts)

    def _expand_moves(self, moves: Moves, displacements: Polynomials) -> tuple[Polynomials, list[tuple[int, ...]]]:
        """Return the expanded objective and constraints, and the single moves after which the model is undefined."""
        differences: dict[tuple[int, ...], Polynomials] = {}
        parts, undefined = [], []
        for members in self._list_move_sets(moves):
            check_budget(self.budget)
            chosen = np.array([members], np.int64)
            subsets = [subset for size in range(len(members)) for subset in combinations(members, size)]
            if not all(subset in differences for subset in subsets):
                continue
            taylor = self._get_expansion(moves.apply_moves(chosen)[0])
            if not np.isfinite(taylor.constant).all():
                undefined += [members] * (len(members) == 1)
                continue
            difference = Polynomials.add([taylor, *(differences[subset].scale_rows(-1) for subset in subsets)])
            differences[members] = difference.merge_terms(np.zeros(self.reals.size, bool)) if members else taylor
            indicators = moves.build_indicators(chosen).take_rows(np.zeros(len(taylor), np.int64))
            parts.append(differences[members].substitute_variables(displacements).multiply_rows(indicators))
        return Polynomials.add(parts), undefined

    def _list_move_sets(self, moves: Moves) -> list[tuple[int, ...]]:
        sets: list[tuple[int, ...]] = [()]
        layer: list[tuple[int, ...]] = [(move,) for move in range(len(moves))]
        next_decision_starts = np.searchsorted(moves.decision, moves.decision, side="right")
        while layer:
            sets += layer
            if (
                len(sets) + sum(len(moves) - next_decision_starts[members[-1]] for members in layer)
                > self.max_move_sets
            ):
                break
            layer = [
                (*members, move) for members in layer for move in range(next_decision_starts[members[-1]], len(moves))
            ]
        return sets

    def _get_expansion(self, assignment: Ints) -> Polynomials:
        key = assignment.tobytes()
        if key not in self._cache:
            point = self.reals.differentiate_at(
                self.fixed_values | self.lowered.variable_map.decode_assignment(assignment)
            )
            rows = [
                _build_linear(point.value(rows.node).ravel(), point.compute_jacobian(rows.node)) for rows in self.rows
            ]
            stack = Polynomials.stack([self._expand_objective(point), *rows])
            finite = [block.select(np.isfinite(block.coefficient)) for block in stack.blocks]
            # such a row is checked only by the model's evaluation
            stack.constant[1:][~np.isfinite(stack.constant[1:])] = 0
            self._cache[key] = Polynomials.from_blocks(stack.constant, finite)
            if len(self._cache) == 1:
                self.has_all_derivatives = self._cache[key].term_count == stack.term_count
        return self._cache[key]

    def _expand_objective(self, point: Derivatives) -> Polynomials:
        value = np.array([terms.sum_terms(self.terms, point.evaluator)[0]])
        if self.order > 2:
            limits = self.lowered.problem.limits
            parts = [
                compute_taylor_polynomials(point, node, self.order, limits).scale_rows(w.ravel()).sum_rows()
                for node, w in self.terms
            ]
            merged = Polynomials.add([Polynomials(value), *parts]).merge_terms(np.zeros(self.reals.size, bool))
            return replace(merged, constant=value)
        blocks = _build_linear(value, point.compute_gradient(self.terms)[None, :]).blocks
        if self.order == 2:
            first, second, curvature = _get_nonzeros(point.compute_hessian(self.terms))
            halved = Terms(0 * first, np.column_stack([first, second]), curvature / (1 + (first == second)))
            blocks = (*blocks, halved.select(first <= second))
        return Polynomials.from_blocks(value, blocks)


def _get_nonzeros(matrix: Matrix) -> tuple[Ints, Ints, Floats]:
    rows, columns = (index.astype(np.int64) for index in matrix.nonzero())
    return rows, columns, matrix[rows, columns] if len(rows) else np.zeros(0)


def _build_linear(values: Floats, jacobian: Matrix) -> Polynomials:
    rows, columns, coefficients = _get_nonzeros(jacobian)
    return Polynomials.from_blocks(values, [Terms(rows, columns[:, None], coefficients)])


def _get_min_coefficients(expressions: Polynomials) -> Floats:
    """Return the least absolute coefficient of each of `expressions`, or zero if it has none."""
    min_coefficients = np.full(len(expressions), np.inf)
    for block in expressions.blocks:
        np.minimum.at(min_coefficients, block.row, np.abs(block.coefficient))
    return np.where(np.isfinite(min_coefficients), min_coefficients, 0)
