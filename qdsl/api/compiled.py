"""A model as a dimod model for the caller's own sampler, and the decoding of its samples to a `Result`."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import dimod
import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.api.local_model import LOCAL_MODEL_NOTE, LocalModel
from qdsl.api.pipeline import format_rounding_note, is_nonlinear, select_best_candidates, select_distinct
from qdsl.api.result import Result
from qdsl.api.solution import build_solution_fields
from qdsl.bqm.precision import Precision, compile_bqm
from qdsl.bqm.repair import count_repaired_reads, format_repair_note
from qdsl.bqm.slack import INFEASIBLE_NOTE
from qdsl.data import write_atomically
from qdsl.errors import UsageError
from qdsl.model.binder import extend_recursion_limit
from qdsl.model.solution_evaluation import evaluate_solution
from qdsl.model.value_conversion import check_domains, convert_user_values
from qdsl.model.variables import Values
from qdsl.problem import Problem
from qdsl.proofs.lowering_check import find_lowering_loss
from qdsl.search.samples import Samples

if TYPE_CHECKING:
    from qdsl.api.model import Model

_MAX_EVALUATED_SAMPLES = 200
"""The number of distinct samples that the model evaluates, when the problem only approximates it."""


class _CompiledModel:
    """The model's problem; or its Taylor expansion or local quadratic model at the point `at`, if it needs one."""

    problem: Problem
    offset: float
    """The constant left out of the energy: 0 unless it is so large that it would round differences away."""
    _precision: Precision
    _decode_values: Callable[[Array], Values]
    _encode_values: Callable[[Values], Array]

    def __init__(self, model: Model, at: Mapping[str, object] | None, allow_inexact: bool) -> None:
        self.model, lowered, (program, weight_error) = model, model.expanded, model.weighted_program
        if weight_error and not allow_inexact:
            raise weight_error
        self._at, self._allow_inexact = at, allow_inexact
        if not isinstance(allow_inexact, bool):
            raise UsageError(f"`allow_inexact` must be True or False, not {allow_inexact!r}")
        point = None if at is None else convert_user_values(program, at, partial=True)
        self._approximation_notes = [format_rounding_note(program, source) for source in lowered.rounded_statements]
        self._approximation_notes += (
            [f"{weight_error.diagnostics[0].message}, so they are summed"] if weight_error else []
        )
        self._other_notes: list[str] = []
        self._is_approximate = is_nonlinear(program, lowered) or bool(lowered.rounded_statements)
        self._loss = None if is_nonlinear(program, lowered) else find_lowering_loss(program, lowered)
        self._approximation_notes += [self._loss.describe()] if self._loss else []
        if is_nonlinear(program, lowered):
            from qdsl.nonlinear import expand_model

            with extend_recursion_limit(model.limits):
                self.problem, self._decode_values, self._encode_values = expand_model(
                    program, lowered, program.options, point
                )
            self._approximation_notes.append(
                "this is a Taylor expansion at one point, so its optimum is only a step towards the model's"
            )
        else:
            self.problem = lowered.problem
            self._decode_values, self._encode_values = (
                lowered.variable_map.decode_assignment,
                lowered.variable_map.encode_values,
            )
        if self.problem.global_terms:
            self._fit_local_model(point or {})

    def _fit_local_model(self, point: Values) -> None:
        with extend_recursion_limit(self.model.limits):
            local = LocalModel.from_problem(self.problem, point, self._decode_values, self._encode_values)
            center = local.decode_original(local.moves.center)
            if point and not np.isfinite(evaluate_solution(self.model.program, center).cost):
                raise UsageError("the objective is undefined or infinite at `at`, so it has no local model there")
        self.problem, self._decode_values, self._encode_values = local.problem, local.decode_values, local.encode_values
        self._is_approximate = True
        self._approximation_notes.append(LOCAL_MODEL_NOTE)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle the arguments: another process recompiles the model to the same labels and coefficients."""
        return type(self), (self.model, self._at, self._allow_inexact)

    @property
    def exact(self) -> bool:
        """False for a Taylor or local model, for rounded constraints, and where float64 rounding is not negligible."""
        return not self._approximation_notes and self._precision.is_exact

    @property
    def rounding_error(self) -> float:
        """An estimate of the largest float64 error of an energy; 0 if no operation rounds."""
        return self._precision.error

    @property
    def notes(self) -> list[str]:
        """Each reason why the compiled model is not exact, and any constant left out of its energy."""
        notes = self._approximation_notes + self._other_notes
        if not self._precision.is_exact:
            notes.append(self._precision.describe_error())
        if self.offset:
            notes.append(f"the energy omits the constant {self.offset!r}, which would round differences away")
        return notes

    def _check_precision(self) -> None:
        if not self._allow_inexact:
            self._precision.require_sufficient()
            if self._loss and self._loss.is_severe:
                raise self._loss.to_error()

    def _build_result(
        self, sampleset: dimod.SampleSet, decode: Callable[[dimod.SampleSet], Ints], bqm_shape: tuple[int, int] | None
    ) -> Result:
        if not isinstance(sampleset, dimod.SampleSet):
            raise UsageError(f"`sampleset` must be a dimod.SampleSet, not {type(sampleset).__name__}")
        assignments = decode(sampleset) if self.problem.decision_count else np.zeros((1, 0), np.int64)
        if not len(assignments):
            raise UsageError("`sampleset` has no samples to decode")
        program = self.model.program
        assignments = assignments[np.lexsort(self.problem.remove_large_offset()[0].evaluate(assignments))]
        candidates = select_distinct(assignments, _MAX_EVALUATED_SAMPLES if self._is_approximate else 1)
        with extend_recursion_limit(self.model.limits):
            solver_result, _ = select_best_candidates(program, list(map(self._decode_values, candidates)), 1)
            solver_result.samples = Samples(assignments, sampleset=sampleset, bqm_shape=bqm_shape, problem=self.problem)
            solution_fields = build_solution_fields(program, solver_result, "external", None)
        return Result(**solution_fields, model=self.model, reads=solver_result.samples)


class Compiled(_CompiledModel):
    """`bqm` is BINARY, includes its offset, and is to be minimised."""

    def __init__(self, model: Model, at: Mapping[str, object] | None, allow_inexact: bool) -> None:
        super().__init__(model, at, allow_inexact)
        self.encoded, self._precision, self.offset = compile_bqm(self.problem)
        self._check_precision()
        self.bqm = self.encoded.bqm
        for note in self.encoded.notes:
            (self._other_notes if note.endswith(INFEASIBLE_NOTE) else self._approximation_notes).append(note)

    def decode(self, sampleset: dimod.SampleSet) -> Result:
        """Return the best sample of `sampleset`, from any sampler, as evaluated by the model."""
        result = self._build_result(
            sampleset, self._decode_assignments, (self.bqm.num_variables, self.bqm.num_interactions)
        )
        if repaired_count := count_repaired_reads(self.encoded, sampleset):
            result.notes.append(format_repair_note(repaired_count, int(sampleset.record.num_occurrences.sum())))
        return result

    def _decode_assignments(self, sampleset: dimod.SampleSet) -> Ints:
        return (
            self.encoded.decode(sampleset)
            if self.bqm.num_variables
            else np.zeros((1, self.problem.decision_count), np.int64)
        )

    def encode(self, values: Mapping[str, object]) -> dict[str, int]:
        """Return a complete sample for `values`, with optimal slack and auxiliary bits."""
        numeric_values = convert_user_values(self.model.program, values)
        check_domains(self.model.program, numeric_values)
        return dict(
            zip(self.encoded.labels, self.encoded.encode(self._encode_values(numeric_values)).tolist(), strict=True)
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the BQM to `path`, in the format that its suffix names: .bqm, .json, .coo or .lp."""
        from qdsl.bqm.export import serialize_bqm

        write_atomically(Path(path), serialize_bqm(self.encoded, Path(path).suffix))


class CompiledCqm(_CompiledModel):
    """`cqm` is a `dimod.ConstrainedQuadraticModel`, to be minimised."""

    def __init__(self, model: Model, at: Mapping[str, object] | None, allow_inexact: bool) -> None:
        from qdsl.bqm.cqm import to_cqm

        super().__init__(model, at, allow_inexact)
        self._encoded = to_cqm(self.problem)
        self._precision, self.offset = self._encoded.precision, self._encoded.offset
        self._check_precision()
        self.cqm = self._encoded.cqm
        if self._encoded.has_discretized_slack:
            self._approximation_notes.append(
                "a `prefer` inequality has no common step, so a point that satisfies it may be penalised"
            )

    def decode(self, sampleset: dimod.SampleSet) -> Result:
        """Return the best sample of `sampleset`, from a CQM sampler, as evaluated by the model."""
        return self._build_result(sampleset, self._encoded.decode, None)
