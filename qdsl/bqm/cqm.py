"""Conversion to a dimod CQM: integers stay integers, and hard constraints stay constraints with no weights.

Categorical variables are one-hot bits. A soft inequality is the square of its expression minus a bounded slack
variable. A term of degree above 2 gets a product variable, with a defining constraint, for each partial product.
"""

from dataclasses import replace

import dimod
import numpy as np

from qdsl._utils.arrays import (
    Array,
    Floats,
    Ints,
    compute_segment_ids,
    concatenate_ranges,
    find_unique_rows,
    group_equal_rows,
)
from qdsl.bqm.algebra import build_linear, build_row_sums, make_term_guard, sum_polynomials
from qdsl.bqm.conditioning import condition_problem
from qdsl.bqm.eliminate_factors import eliminate_factors
from qdsl.bqm.encoded import select_columns
from qdsl.bqm.precision import assess_objective
from qdsl.bqm.step_bounds import list_permutation_variables
from qdsl.bqm.tightening import select_rows
from qdsl.errors import ModelError
from qdsl.problem import ConstraintBlock, Encoding, Polynomials, Problem, Terms
from qdsl.problem.squares import expand_squares

_SLACK_STEP_COUNT = 1 << 16  # dimod allows no real variable in a square


def to_cqm(problem: Problem) -> EncodedCqm:
    """Return the CQM of `problem`, centred and scaled only if it needs that and that is sufficient."""
    encoded = EncodedCqm(problem)
    if (
        not encoded.precision.is_sufficient
        and (retried := EncodedCqm(condition_problem(problem))).precision.is_sufficient
    ):
        return retried
    return encoded


class EncodedCqm:
    """`cqm` is to be minimised. Its integers are value indices into their variables' domains."""

    def __init__(self, original: Problem) -> None:
        rewritten = eliminate_factors(original)
        self._problem = problem = rewritten.problem
        self.cqm = dimod.ConstrainedQuadraticModel()
        self._labels: list[str] = []
        self._max_indices = np.zeros(0, np.int64)
        self.has_discretized_slack = False
        """Whether a soft inequality without a common step has a slack variable on a grid."""
        self._products: dict[tuple[int, int], int] = {}
        self._expressions = self._declare_variables(rewritten.build_names())
        self._declared_count = len(self._labels)
        parts = [problem.sum_costs().substitute_variables(self._expressions)]
        for rows in problem.constraints:
            rows = replace(
                rows,
                expressions=rows.expressions.substitute_variables(self._expressions).merge_terms(
                    self._max_indices == 1
                ),
            )
            if rows.is_hard:
                self._add_constraints(rows.expressions, rows.lower, rows.upper, f"statement{rows.source}")
            else:
                parts.append(self._build_squared_violations(rows))
        objective = self._build_models(sum_polynomials(parts))[0]
        self.precision, self.offset = assess_objective(rewritten, float(objective.offset))
        objective.offset -= self.offset
        self.cqm.set_objective(objective)

    def decode(self, samples: dimod.SampleSet) -> Ints:
        """Return the assignments (samples, decisions) of all records of `samples`, feasible or not."""
        values = np.rint(select_columns(samples, self._labels[: self._declared_count]))
        assignments = self._expressions.take_rows(np.arange(self._problem.decision_count)).evaluate(values)
        return np.clip(assignments, 0, self._problem.domain_sizes[: self._problem.decision_count] - 1).astype(np.int64)

    def _add_variables(self, labels: list[str], max_indices: Array) -> Ints:
        for label, max_index in zip(labels, max_indices.tolist(), strict=True):
            while label in self.cqm.variables:
                label += "~"
            if max_index > 2**53 - 1:
                raise ModelError(f"`{label}` has {max_index + 1:.3g} values; a CQM integer may have at most 2^53")
            self.cqm.add_variable("BINARY" if max_index == 1 else "INTEGER", label, upper_bound=max_index)
            self._labels.append(label)
        self._max_indices = np.append(self._max_indices, max_indices.astype(np.int64))
        return np.arange(len(self._labels) - len(labels), len(self._labels))

    def _declare_variables(self, names: list[str]) -> Polynomials:
        """Add the variables called `names`, and return each problem variable as an expression in them."""
        problem, domain_sizes = self._problem, self._problem.domain_sizes
        is_indicator = problem.encodings == Encoding.INDICATOR
        is_category = np.isin(problem.encodings, [Encoding.ONEHOT, Encoding.DOMAINWALL]) & (domain_sizes > 2)
        is_category[problem.first_indicator >= 0] = is_category[list_permutation_variables(problem)] = True
        integers, categories = (
            np.flatnonzero(~is_indicator & ~is_category & (domain_sizes > 1)),
            np.flatnonzero(is_category),
        )
        integer_ids = self._add_variables([names[variable] for variable in integers], domain_sizes[integers] - 1)
        group, value_index = (
            compute_segment_ids(domain_sizes[categories]),
            concatenate_ranges(0, domain_sizes[categories]),
        )
        parent = categories[group]
        one_hot_ids = self._add_variables(
            [f"{names[v]}={k}" for v, k in zip(parent, value_index, strict=True)], np.ones(len(value_index))
        )
        self._add_constraints(build_linear(len(categories), group, one_hot_ids), 1, 1, "one-hot")
        for entries in problem.permutations:
            self._add_constraints(
                build_row_sums(one_hot_ids[np.searchsorted(parent, entries)] + np.arange(len(entries))[:, None]),
                1,
                1,
                "once",
            )
        has_indicators = problem.first_indicator[parent] >= 0
        indicators = (problem.first_indicator[parent] + value_index)[has_indicators]
        assignments = build_linear(
            len(domain_sizes), parent[value_index > 0], one_hot_ids[value_index > 0], value_index[value_index > 0]
        )
        return Polynomials.add(
            [
                build_linear(len(domain_sizes), integers, integer_ids),
                assignments,
                build_linear(len(domain_sizes), indicators, one_hot_ids[has_indicators]),
            ]
        )

    def _build_squared_violations(self, rows: ConstraintBlock) -> Polynomials:
        """Return the weighted squared distances of the expressions of soft `rows` from their intervals."""
        minimum, maximum = rows.expressions.compute_bounds(self._max_indices + 1)
        lower, upper = np.clip(minimum, rows.lower, rows.upper), np.clip(maximum, rows.lower, rows.upper)
        can_violate = (minimum < lower) | (maximum > upper) | (rows.lower == rows.upper)
        rows, lower, slack_range = (
            select_rows(rows, can_violate),
            lower[can_violate],
            (upper - lower)[can_violate],
        )
        slack_rows = np.flatnonzero(slack_range > 0)
        self.has_discretized_slack |= not rows.is_integer[slack_rows].all()
        max_indices = np.where(rows.is_integer, slack_range, _SLACK_STEP_COUNT)[slack_rows]
        slack = self._add_variables(
            [f"slack:{len(self._labels) + number}" for number in range(len(slack_rows))], max_indices
        )
        expressions = Polynomials.add(
            [
                rows.expressions.add_constant(-lower),
                build_linear(len(rows), slack_rows, slack, -slack_range[slack_rows] / max_indices),
            ]
        )
        return expand_squares(
            expressions, rows.weight, self._max_indices == 1, make_term_guard(self._problem, rows.source)
        )

    def _add_constraints(
        self, expressions: Polynomials, lower: Floats | float, upper: Floats | float, name: str
    ) -> None:
        models = self._build_models(expressions)
        for model, minimum, maximum in zip(
            models, *(np.broadcast_to(bound, len(expressions)) for bound in (lower, upper)), strict=True
        ):
            for sense, bound in [("==", minimum)] if minimum == maximum else [(">=", minimum), ("<=", maximum)]:
                if np.isfinite(bound):
                    self.cqm.add_constraint_from_model(model, sense, bound, f"{name}:{len(self.cqm.constraint_labels)}")

    def _build_models(self, expressions: Polynomials) -> list[dimod.QuadraticModel]:
        expressions = expressions.merge_terms(self._max_indices == 1)
        blocks = [self._reduce_degree(block) for block in expressions.blocks]
        models = [dimod.QuadraticModel() for _ in range(len(expressions))]
        for model, constant in zip(models, expressions.constant.tolist(), strict=True):
            model.offset = constant
        labels = np.array(self._labels, object)
        for block in blocks:
            for terms in group_equal_rows(block.row):
                model, variables = models[block.row[terms[0]]], block.variables[terms]
                for variable in np.unique(variables).tolist():
                    max_index = self._max_indices[variable]
                    model.add_variable(
                        "BINARY" if max_index == 1 else "INTEGER", labels[variable], upper_bound=max_index
                    )
                entries = zip(*labels[variables].T, block.coefficient[terms].tolist(), strict=True)
                (model.add_linear_from if block.degree == 1 else model.add_quadratic_from)(entries)
        return models

    def _reduce_degree(self, block: Terms) -> Terms:
        variables = block.variables
        while variables.shape[1] > 2:
            selected, inverse = find_unique_rows(variables[:, :2])
            products = np.array([self._get_product_variable(*pair) for pair in variables[selected, :2].tolist()])
            variables = np.column_stack([products[inverse], variables[:, 2:]])
        return replace(block, variables=variables)

    def _get_product_variable(self, first: int, second: int) -> int:
        if (first, second) not in self._products:
            max_index = np.array([int(self._max_indices[first]) * int(self._max_indices[second])])
            (product,) = self._add_variables([f"product:{len(self._products)}"], max_index)
            self._products[first, second] = product
            left, right, result = (Polynomials.from_variables(np.array([v])) for v in (first, second, product))
            self._add_constraints(Polynomials.add([left.multiply_rows(right), result.scale_rows(-1)]), 0, 0, "product")
        return self._products[first, second]
