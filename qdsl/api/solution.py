"""The fields of a solution. Every number comes from the model as written, at the decoded values."""

import math
from concurrent.futures import Executor
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from qdsl._utils.arrays import Array
from qdsl._utils.serialization import to_json_value
from qdsl.data import Axes
from qdsl.model.graph import REAL
from qdsl.model.program import Program
from qdsl.model.solution_evaluation import Violation, evaluate_solution
from qdsl.model.value_conversion import to_user_values
from qdsl.search.settings import Settings
from qdsl.search.solver_result import Point, SolverResult

if TYPE_CHECKING:
    from qdsl.conflicts.elements import ConflictMember
    from qdsl.statistics import Fit

SUCCESS_STATUSES = ("optimal", "feasible", "converged")


@dataclass(frozen=True)
class Level:
    """The objectives of one priority. `status` says whether they are optimal, given the levels above."""

    priority: int
    objective: float
    status: str


@dataclass(eq=False, repr=False)
class Solution:
    status: str
    objective: float
    values: dict[str, Array]
    outputs: dict[str, Array | dict[str, Array] | None]
    """A table is a dict of its columns."""
    terms: dict[str, float]
    violations: list[Violation]
    iterations: list[Point]
    alternatives: list[Point]
    """With `top` or `starts`: the distinct solutions, best first."""
    fit: Fit | None
    notes: list[str]
    bqm: dict[str, int] | None
    summary: dict[str, Any]
    """What the backend and the search add, such as `embedding`."""
    backend: str
    seed: int | None
    seconds: dict[str, float] = field(default_factory=dict)
    value_axes: dict[str, Axes] = field(default_factory=dict)
    output_axes: dict[str, Axes] = field(default_factory=dict)
    """The labels of each variable and output that has any."""

    @property
    def labels(self) -> dict[str, list[list[str] | None]]:
        """For each variable with a labelled axis, the labels of each axis or None. Dates are ISO strings."""
        return _list_labels(self.value_axes)

    @property
    def output_labels(self) -> dict[str, list[list[str] | None]]:
        """`labels` for the outputs. A table has one axis, its rows."""
        return _list_labels(self.output_axes)

    bound: float | None = None
    """No feasible solution has a better objective."""
    conflict: list[ConflictMember] | None = None
    """If the status is `infeasible`: constraints that cannot hold together."""
    levels: list[Level] = field(default_factory=list)
    """With several priorities, each of them, highest first. `objective`, `bound` and `gap` are those of the first."""

    @property
    def gap(self) -> float | None:
        """The distance from `objective` to `bound`, relative to `objective` or, if that is 0, to `bound`."""
        if self.bound is None or not self.answered:
            return None
        return abs(self.objective - self.bound) / (abs(self.objective) or abs(self.bound) or 1)

    @property
    def answered(self) -> bool:
        return self.status in SUCCESS_STATUSES

    @property
    def embedding(self) -> dict[str, Any] | None:
        return self.summary.get("embedding")

    def to_dict(self) -> dict[str, Any]:
        """Return the solution as `--json` prints it: lists and numbers, with None for non-finite values."""
        fields = {name: getattr(self, name) for name in ("status", "objective", "values", "outputs", "terms")}
        fields |= {"labels": self.labels, "output_labels": self.output_labels}
        fields |= {"bound": self.bound, "gap": self.gap}
        fields |= {
            "violations": [
                {key: value for key, value in asdict(violation).items() if value or key != "detail"}
                for violation in self.violations
            ]
        }
        fields |= {"conflict": None if self.conflict is None else [asdict(member) for member in self.conflict]}
        fields |= {"iterations": [vars(point) for point in self.iterations]}
        optional = {
            "alternatives": [vars(point) for point in self.alternatives],
            "levels": [asdict(level) for level in self.levels],
            "fit": self.fit and self.fit.to_dict(),
        }
        fields |= {name: value for name, value in (optional | {"bqm": self.bqm}).items() if value} | self.summary
        return to_json_value(fields | {name: getattr(self, name) for name in ("notes", "backend", "seed", "seconds")})


def _list_labels(axes_by_name: dict[str, Axes]) -> dict[str, list[list[str] | None]]:
    return {name: [None if axis is None else list(axis.texts) for axis in axes] for name, axes in axes_by_name.items()}


def _copy_output(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: np.array(column) for name, column in value.items()}
    return value if value is None or isinstance(value, list) else np.array(value)[()]


def build_solution_fields(
    program: Program,
    result: SolverResult,
    backend: str,
    seed: int | None,
    settings: Settings | None = None,
    executor: Executor | None = None,
) -> dict[str, Any]:
    """Return the fields of a `Solution` for `result`: its evaluation, outputs and fit statistics.

    Profile and bootstrap intervals are computed under `settings`, on `executor`.
    """
    evaluation, is_successful = evaluate_solution(program, result.values), result.status in SUCCESS_STATUSES
    outputs, warnings = program.compute_outputs(result.values)
    notes = [
        f"line {warning.span.line}: {warning.message}" if warning.span else warning.message for warning in warnings
    ]
    if evaluation.violation_count > len(evaluation.violations):
        notes.append(f"{len(evaluation.violations):,} of {evaluation.violation_count:,} violations are listed")
    fit = None
    if len(program.priorities) <= 1 and any(
        statement.keyword == "loglik" or any(block.node.uses & REAL for block in statement.blocks)
        for statement in program.statements
    ):
        from qdsl.statistics import compute_fit_statistics, describe_grid_bounds

        fit = compute_fit_statistics(program, result.values, is_successful)
        if fit and program.options.intervals != "wald":
            from qdsl.inference.intervals import replace_intervals

            fit = replace_intervals(fit, program, result.values, settings or Settings(), executor)
        notes += fit.notes if fit else describe_grid_bounds(program, result.values)

    def to_user_points(points: list[Point]) -> list[Point]:
        return [Point(to_user_values(program, point.values), point.objective) for point in points]

    level_statuses = result.level_statuses + [result.status] * len(program.priorities) * (len(program.priorities) > 1)
    bqm_shape, summary = result.samples and result.samples.bqm_shape, dict(result.summary)
    return {
        "status": result.status,
        "objective": evaluation.objective,
        "bound": _convert_bound(program, result, evaluation.cost),
        "conflict": result.conflict,
        "levels": list(map(Level, program.priorities, evaluation.objectives, level_statuses, strict=False)),
        "values": to_user_values(program, result.values),
        "outputs": {name: _copy_output(output.value) for name, output in outputs.items()},
        "value_axes": {variable.name: variable.axes for variable in program.variables if variable.axes},
        "output_axes": {name: output.axes for name, output in outputs.items() if output.axes},
        "terms": evaluation.terms,
        "violations": evaluation.violations,
        "iterations": to_user_points(result.iterations),
        "alternatives": to_user_points(result.alternatives),
        "fit": fit,
        "notes": list(dict.fromkeys(result.notes + notes)),
        "bqm": {"variables": bqm_shape[0], "interactions": bqm_shape[1]} if bqm_shape else None,
        "backend": summary.pop("backend", backend),
        "summary": summary,
        "seed": seed,
    }


def _convert_bound(program: Program, result: SolverResult, cost: float) -> float | None:
    """Return the bound of `result` in the model's own sense."""
    bound = cost if result.status == "optimal" else float(result.cost_bound)
    if result.status == "infeasible" or not math.isfinite(bound):
        return None
    return 0.0 - bound if program.is_maximization else bound
