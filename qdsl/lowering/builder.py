"""The problem under construction: its variables so far, and the blocks that the statements have added."""

from collections import defaultdict
from collections.abc import Callable
from typing import Literal

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, compute_offsets, compute_segment_ids
from qdsl.data import format_dates
from qdsl.errors import Span
from qdsl.lowering.lowered_model import DeterminedArray, LoweredModel, NonlinearConstraints, NonlinearTerm, VariableMap
from qdsl.model.program import Program
from qdsl.model.values import format_scalar
from qdsl.model.variables import Variable
from qdsl.problem import ConstraintBlock, Cost, Definition, Encoding, Factors, NameBlock, Names, Polynomials, Problem
from qdsl.problem.bounds import compute_indicator_bounds
from qdsl.problem.global_terms import GlobalTerm
from qdsl.problem.resources import Disjunctions, Intervals

type Strategy = Literal["polynomial", "Taylor", "table", "auxiliary", "resource", "graph"]


class ProblemBuilder:
    def __init__(self, program: Program, keep_structure: bool = False) -> None:
        self.program, self.limits = program, program.limits
        self.keep_structure = keep_structure
        """Whether a construct that has an exact expansion may become a global term instead."""
        self.has_other_expansion = False
        self.deferred_constraints: list[tuple[DeterminedArray, Callable[[], None]]] = []
        """Each constraint that may determine an array, with the function that adds it if it cannot be eliminated."""
        self.global_terms: list[GlobalTerm] = []
        self.resources: list[Intervals | Disjunctions] | None = None
        """The parts of the resource term so far; None if resource constraints are to be expanded."""
        self.domain_sizes: Ints = np.zeros(0, np.int64)
        self.encodings: Array = np.zeros(0, np.int8)
        self.first_indicator: Ints = np.zeros(0, np.int64)
        self.parents: Ints = np.zeros(0, np.int64)
        self.permutation_index: Ints = np.zeros(0, np.int64)
        """The permutation that each variable belongs to, or -1."""
        self.is_binary: Bools = np.zeros(0, bool)
        self.permutations: list[Ints] = []
        self.definitions: list[Definition] = []
        self.costs: list[Cost] = []
        self.constraints: list[ConstraintBlock] = []
        self.factors: list[Factors] = []
        self.nonlinear_terms: list[NonlinearTerm] = []
        self.nonlinear_constraints: list[NonlinearConstraints] = []
        self.strategies: dict[int, list[str]] = defaultdict(list)
        self.rounded_statements: set[int] = set()
        self.source = 0
        """The index of the statement being lowered."""
        self.variable_map = self._allocate_decisions(
            tuple(variable for variable in program.variables if not variable.is_free)
        )
        self.decision_count = len(self.domain_sizes)
        self.has_categories = any(
            variable.kind in ("choice", "permutation", "partition") for variable in program.variables
        )

    def _allocate_decisions(self, variables: tuple[Variable, ...]) -> VariableMap:
        digits = [(variable, digit) for variable in variables for digit in variable.digits]
        domain_sizes = np.concatenate([self.domain_sizes, *(digit.size.ravel() for _, digit in digits)])
        codes = np.array([Encoding[variable.encoding.upper()] for variable, _ in digits], np.int8)
        ids = self.add_variables(domain_sizes, np.repeat(codes, [variable.size for variable, _ in digits]))
        decisions, start = {}, 0
        for variable in variables:
            count = len(variable.digits)
            decisions[variable.name] = variable_ids = ids[start : start + count * variable.size].reshape(
                count, *variable.shape
            )
            start += variable_ids.size
            if variable.kind == "permutation" and variable.size:
                rows = variable_ids.reshape(-1, variable.shape[-1])
                self.permutation_index[rows] = len(self.permutations) + np.arange(len(rows))[:, None]
                self.permutations += list(rows)
        return VariableMap(variables, decisions)

    @property
    def span(self) -> Span:
        return self.program.statements[self.source].span

    def should_expand(self) -> bool:
        """Return whether to use a form that only suits a BQM. If not, record that the expanded problem differs."""
        self.has_other_expansion = self.keep_structure
        return not self.keep_structure

    def record_strategy(self, strategy: Strategy) -> None:
        if strategy not in self.strategies[self.source]:
            self.strategies[self.source].append(strategy)

    def check_term_count(self, terms: float) -> None:
        self.limits.check("terms", terms, "this statement would expand to {} terms", self.span)

    def add_variables(self, domain_sizes: Ints, encodings: Array | Encoding, parents: Ints | None = None) -> Ints:
        """Append variables with these `domain_sizes` and `encodings`, and return their ids."""
        ids = len(self.domain_sizes) + np.arange(len(domain_sizes))
        self.domain_sizes = np.concatenate([self.domain_sizes, domain_sizes])
        self.encodings = np.concatenate([self.encodings, np.broadcast_to(np.asarray(encodings, np.int8), len(ids))])
        self.first_indicator = np.concatenate([self.first_indicator, np.full(len(ids), -1)])
        self.permutation_index = np.concatenate([self.permutation_index, np.full(len(ids), -1)])
        self.parents = np.concatenate([self.parents, ids if parents is None else parents])
        self.is_binary = self.domain_sizes <= 2
        return ids

    def ensure_indicators(self, variables: Ints) -> Ints:
        """Return the first indicator of each of `variables`, creating the indicators if needed."""
        if len(missing := np.unique(variables[self.first_indicator[variables] < 0])):
            domain_sizes = self.domain_sizes[missing]
            total = len(self.domain_sizes) + domain_sizes.sum(dtype=float)
            self.limits.check("variables", total, "this statement would bring the model to {} variables", self.span)
            ids = self.add_variables(
                np.full(domain_sizes.sum(), 2), Encoding.INDICATOR, missing[compute_segment_ids(domain_sizes)]
            )
            self.first_indicator[missing] = ids[compute_offsets(domain_sizes)[:-1]]
        return self.first_indicator[variables]

    def is_category(self, variables: Ints) -> Bools:
        encodings = self.encodings[variables]
        return (encodings == Encoding.ONEHOT) | (encodings == Encoding.DOMAINWALL)

    def merge_terms(self, expressions: Polynomials) -> Polynomials:
        """Merge like terms of `expressions`, and drop products of two indicators of one variable, which are 0."""
        expressions = expressions.merge_terms(self.is_binary)
        if len(self.domain_sizes) > self.decision_count:
            blocks = []
            for block in expressions.blocks:
                indicated = np.where(
                    self.parents[block.variables] != block.variables, self.parents[block.variables], -1
                )
                blocks.append(
                    block.select(~((indicated[:, 1:] == indicated[:, :-1]) & (indicated[:, 1:] >= 0)).any(axis=1))
                )
            expressions = Polynomials.from_blocks(expressions.constant, blocks)
        self.limits.check("degree", expressions.degree, "this statement would have degree {}", self.span)
        return expressions

    def compute_bounds(self, expressions: Polynomials) -> tuple[Floats, Floats]:
        """Bound the merged `expressions`, using the fact that exactly one indicator of a variable is 1."""
        return compute_indicator_bounds(expressions, self.domain_sizes, self.parents)

    def build_problem(self) -> LoweredModel:
        variables = self.variable_map.variables
        blocks = tuple(_make_name_block(v, digit.step) for v in variables for digit in v.digits)
        problem = Problem(
            self.domain_sizes,
            self.encodings,
            self.decision_count,
            self.first_indicator,
            Names(blocks, np.arange(self.decision_count)),
            tuple(self.permutations),
            tuple(self.definitions),
            tuple(self.costs),
            tuple(self.constraints),
            tuple(self.factors),
            tuple(statement.span for statement in self.program.statements) or (None,),
            self.limits,
            tuple(self.global_terms),
        )
        smooth = tuple(self.nonlinear_terms), tuple(self.nonlinear_constraints)
        rounded = tuple(sorted(self.rounded_statements))
        is_expanded = not (self.keep_structure and (self.has_other_expansion or self.global_terms))
        return LoweredModel(problem, self.variable_map, *smooth, dict(self.strategies), rounded, is_expanded)


def _make_name_block(variable: Variable, step: Array) -> NameBlock:
    if variable.items is not None:
        items = (item if isinstance(item, str) else format_scalar(item) for item in variable.items.tolist())
        return NameBlock(variable.name, variable.shape, (*items, "(empty)"), span=variable.span)
    if variable.kind == "choice" and variable.size:
        steps = variable.lower.flat[0] + step.flat[0] * np.arange(variable.digits[0].size.flat[0])
        choices = next(values for values in (variable.labels, variable.options, steps) if values is not None)
        choices = format_dates(choices) if variable.is_date else choices
        value_names = (value if isinstance(value, str) else format_scalar(value) for value in choices.tolist())
        return NameBlock(variable.name, variable.shape, tuple(value_names), span=variable.span, axes=variable.axes)
    power = int(np.log2(step.flat[0])) if variable.powers and variable.size else 0
    return NameBlock(variable.name, variable.shape, first_power=power, span=variable.span, axes=variable.axes)
