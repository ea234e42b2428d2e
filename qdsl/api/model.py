"""Loading a model, and its public operations."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from qdsl.api.validation import resolve_seed, validate_limits, validate_params
from qdsl.errors import Diagnostic, LimitError, ModelError, Source, UsageError
from qdsl.formats import is_foreign_file, read_foreign_file
from qdsl.limits import Limits
from qdsl.model.binder import bind_program, extend_recursion_limit
from qdsl.model.program import Program
from qdsl.syntax import parse_program, read_source
from qdsl.syntax.source_text import normalize_newlines

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from qdsl.api.compiled import Compiled, CompiledCqm
    from qdsl.api.compiled_nonlinear import CompiledNonlinear
    from qdsl.api.explain import Explanation
    from qdsl.api.result import Result
    from qdsl.api.sweep.runner import SweepSummary
    from qdsl.lowering.bounding_reals import BoundingReals
    from qdsl.lowering.lowered_model import LoweredModel
    from qdsl.model.solution_evaluation import Evaluation

type Params = Mapping[str, object]


def load(
    path: str | os.PathLike[str], params: Params | None = None, *, seed: int | None = None, limits: Limits | None = None
) -> Model:
    """Load the model at `path` with `params`. It may read any data file that the caller can, relative to itself."""
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"`path` must be a string or a path, not {type(path).__name__}")
    limits = validate_limits(limits)
    if is_foreign_file(Path(path)):
        from qdsl.api.imported import ImportedModel

        data = read_foreign_file(Path(path), limits)
        return ImportedModel(data.source, validate_params(params), resolve_seed(seed), None, False, limits, data)
    source = read_source(Path(path), limits)
    return Model(source, validate_params(params), resolve_seed(seed), Path(path).absolute().parent, False, limits)


def parse(
    text: str,
    params: Params | None = None,
    *,
    base_dir: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    limits: Limits | None = None,
    name: str = "<text>",
) -> Model:
    """Parse the model in `text` with `params`. It may read data files only under `base_dir`, and none without one."""
    if not isinstance(text, str):
        raise UsageError(f"`text` must be a string, not {type(text).__name__}", hint="`qdsl.load` reads a file")
    if not isinstance(base_dir, str | os.PathLike | None):
        raise UsageError(f"`base_dir` must be a path, not {type(base_dir).__name__}")
    directory = None if base_dir is None else Path(base_dir).absolute()
    source = Source(name, normalize_newlines(text.removeprefix("\ufeff")))
    return Model(source, validate_params(params), resolve_seed(seed), directory, True, validate_limits(limits))


@dataclass(eq=False, repr=False)
class Model:
    """A program with its params and data bound. Create one with `load` or `parse`."""

    source: Source
    params: Params
    seed: int
    """The seed of `random`."""
    base_dir: Path | None
    confined: bool
    limits: Limits
    program: Program = field(init=False)
    seconds: float = field(init=False)
    """The duration of parsing and binding."""
    is_imported: ClassVar[bool] = False
    """Whether `source` is in another tool's format instead of being a program."""

    def __post_init__(self) -> None:
        start = time.perf_counter()
        self.program = self._bind_program(use_batches=True)
        self.seconds = time.perf_counter() - start

    def _bind_program(self, use_batches: bool) -> Program:
        statements = parse_program(self.source, self.limits)
        path_options: dict[str, Any] = {"base_dir": self.base_dir, "confined": self.confined}
        return bind_program(
            self.source,
            statements,
            self.params,
            seed=self.seed,
            limits=self.limits,
            use_batches=use_batches,
            **path_options,
        )

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        return self.program.warnings

    @cached_property
    def bounding_reals(self) -> BoundingReals | None:
        """The free reals that `lowered` omits, with the program that it is then lowered from."""
        from qdsl.lowering.bounding_reals import eliminate_bounding_reals

        return eliminate_bounding_reals(self.program)

    @cached_property
    def lowered(self) -> LoweredModel:
        """The problem for the built-in solvers, which may hold global terms."""
        if self.bounding_reals:
            from qdsl.lowering import lower_program

            return lower_program(self.bounding_reals.program, keep_structure=True)
        return self._lower(keep_structure=True)

    @cached_property
    def expanded(self) -> LoweredModel:
        """The problem with every construct expanded, as a BQM needs it."""
        if len(self.program.priorities) > 1:
            from qdsl.lowering import lower_program

            return lower_program(self.weighted_program[0])
        if "lowered" in vars(self) and self.lowered.is_expanded and not self.bounding_reals:
            return self.lowered
        return self._lower(keep_structure=False)

    @cached_property
    def weighted_program(self) -> tuple[Program, ModelError | None]:
        """The program with its priorities turned into weights; or unchanged, with the reason why none are exact."""
        if len(self.program.priorities) <= 1:
            return self.program, None
        from qdsl.api.lexicographic import combine_levels

        try:
            return combine_levels(self.program), None
        except LimitError:
            raise
        except ModelError as error:
            return self.program, error

    def _lower(self, keep_structure: bool) -> LoweredModel:
        from qdsl.lowering import lower_program

        try:
            return lower_program(self.program, keep_structure)
        except LimitError, ModelError:
            if not any(goal.batch for goal in self.program.statements):
                raise
        # Limits apply to each source statement, and an error must point at the one that caused it.
        self.program = self._bind_program(use_batches=False)
        return lower_program(self.program, keep_structure)

    def with_params(self, params: Params | None = None, /, **overrides: object) -> Model:
        """Return this program with `params` and `overrides` replaced; the other params and the seed are kept."""
        return replace(self, params={**self.params, **validate_params(params), **overrides})

    def solve(self, backend: object = "auto", **settings: Any) -> Result:
        """Search for the best values. `backend` is a name or any dimod sampler; the manual lists the `settings`."""
        from qdsl.api.solve import solve_model

        with extend_recursion_limit(self.limits):
            return solve_model(self, backend, **settings)

    def sweep(
        self,
        over: Mapping[str, Iterable[object]],
        seeds: Iterable[int],
        path: str | os.PathLike[str],
        *,
        executor: Executor | None = None,
        progress: Callable[[str], None] | None = None,
        **settings: Any,
    ) -> SweepSummary:
        """Solve each combination of the values in `over` with each of `seeds`, appending a CSV row to `path` per run.

        `over` names params or settings. Runs that the file already has are not repeated.
        """
        from qdsl.api.sweep.runner import run_sweep

        return run_sweep(self, over, seeds, path, executor, progress, settings)

    def compile(self, at: Mapping[str, object] | None = None, *, allow_inexact: bool = False) -> Compiled:
        """Compile to a BQM. A model that needs Taylor steps is expanded at `at`; omitted variables take their start.

        Raise `ModelError` if float64 rounding can change the ground states, unless `allow_inexact` is true.
        """
        from qdsl.api.compiled import Compiled

        return Compiled(self, at, allow_inexact)

    def to_cqm(self, at: Mapping[str, object] | None = None, *, allow_inexact: bool = False) -> CompiledCqm:
        """Compile to a CQM, in `.cqm`, for Leap's hybrid solver. `at` and `allow_inexact` are as for `compile`."""
        from qdsl.api.compiled import CompiledCqm

        return CompiledCqm(self, at, allow_inexact)

    def to_nonlinear(self) -> CompiledNonlinear:
        """Compile to a dwave-optimization model, in `.nonlinear`, for Leap's nonlinear solver."""
        from qdsl.api.compiled_nonlinear import CompiledNonlinear

        with extend_recursion_limit(self.limits):
            return CompiledNonlinear(self)

    def to_mps(self, path: str | os.PathLike[str]) -> None:
        """Write the model with its constraints to `path` as an MPS file. It must be linear after lowering."""
        from qdsl.data import write_atomically
        from qdsl.formats.mps_export import format_mps

        lowered, (program, weight_error) = self.expanded, self.weighted_program
        if weight_error:
            raise weight_error
        write_atomically(Path(path), format_mps(program, lowered))

    def explain(self, backend: str | None = None, **settings: Any) -> Explanation:
        """Report how each statement becomes quadratic and, if `backend` names a QPU, whether the model fits on it."""
        from qdsl.api.explain import explain_model

        return explain_model(self, backend, **settings)

    def evaluate(self, values: Mapping[str, object]) -> Evaluation:
        """Return the objective and violations at `values`. A value outside its declared domain is a violation."""
        from qdsl.model.solution_evaluation import evaluate_solution
        from qdsl.model.value_conversion import convert_user_values, find_domain_violations

        numeric_values = convert_user_values(self.program, values)
        with extend_recursion_limit(self.limits):
            evaluation = evaluate_solution(self.program, numeric_values)
        domain_violations = find_domain_violations(self.program, numeric_values)
        return replace(
            evaluation,
            violations=domain_violations + evaluation.violations,
            violation_count=len(domain_violations) + evaluation.violation_count,
        )

    def __repr__(self) -> str:
        element_count = sum(variable.size for variable in self.program.variables)
        return (
            f"<qdsl.Model {self.source.name}: {element_count:,} variables, {len(self.program.statements)} statements>"
        )

    def _repr_html_(self) -> str:
        from qdsl.report import render_model_html

        return render_model_html(self)
