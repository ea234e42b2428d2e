"""A solution, with its model and its samples."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.api.history import Entry, Incumbent, evaluate_history
from qdsl.api.solution import Solution
from qdsl.api.success import SuccessEstimate, estimate_success
from qdsl.data import write_atomically
from qdsl.errors import QdslError, Source, UsageError
from qdsl.model.value_conversion import convert_user_values
from qdsl.problem.resources import has_resource_term
from qdsl.search.samples import Samples
from qdsl.syntax import parse_expression

if TYPE_CHECKING:
    import dimod

    from qdsl.api.model import Model
    from qdsl.inference.likelihood_ratio import LikelihoodRatioTest
    from qdsl.inference.prediction import Prediction
    from qdsl.statistics import Fit


def _get_no_drawing() -> None:
    """Return None, for a result without an embedding."""


@dataclass(eq=False, repr=False, kw_only=True)
class Result(Solution):
    model: Model
    settings: dict[str, Any] = field(default_factory=dict)
    """The settings that the caller passed."""
    reads: Samples | None = None
    drawing: Callable[[], dict[str, Any] | None] = _get_no_drawing
    """Returns the embedding, with the qubits' positions on the QPU."""

    history_entries: list[Entry] = field(default_factory=list)

    @cached_property
    def history(self) -> list[Incumbent]:
        """The feasible solutions that each improved on all earlier ones, with their times. Many are thinned out."""
        return evaluate_history(self.model.program, self.history_entries)

    @cached_property
    def sampleset(self) -> dimod.SampleSet:
        """The reads, one a row, as bits of the model's BQM; after Taylor steps, of the last step's."""
        import dimod

        from qdsl.bqm import to_bqm

        if self.reads is None or self.reads.problem is None:
            return dimod.SampleSet.from_samples([], dimod.BINARY, energy=[])
        if (raw := self.reads.sampleset) is not None:
            record = np.repeat(raw.record, raw.record.num_occurrences)
            record["num_occurrences"] = 1
            return dimod.SampleSet(record.view(np.recarray), raw.variables, raw.info, raw.vartype)
        problem = self.reads.problem
        encoded = to_bqm(self.model.expanded.problem if has_resource_term(problem) else problem)
        samples = (encoded.encode(self.reads.assignments), encoded.labels)
        objectives, violation_counts = self.reads.problem.evaluate(self.reads.assignments)
        energies = np.where(violation_counts, encoded.bqm.energies(samples), objectives)
        return dimod.SampleSet.from_samples(samples, dimod.BINARY, energies, info=self.reads.info)

    @cached_property
    def energies(self) -> Floats:
        """The energy of each row of `sampleset`: the minimised objective plus any penalties.

        The BQM is built only if a read is infeasible. If there is no BQM, such a read's energy is infinite.
        """
        if self.reads is None or self.reads.problem is None:
            return np.zeros(0)
        if self.reads.sampleset is not None:
            return self.sampleset.record.energy
        objectives, violation_counts = self.reads.problem.evaluate(self.reads.assignments)
        if violation_counts.any():
            with suppress(QdslError):
                return self.sampleset.record.energy
        return np.where(violation_counts, np.inf, objectives)

    def estimate_success(self, target: float | str = "best", confidence: float = 0.95) -> SuccessEstimate:
        """Return the probability that a raw read is feasible and as good as `target`, and the time to solution."""
        return estimate_success(self, target, confidence)

    def likelihood_ratio_test(self, other: Result) -> LikelihoodRatioTest:
        """Test whichever of this fit and `other` has fewer parameters against the other. They must be nested."""
        from qdsl.inference.likelihood_ratio import compare_fits

        if not isinstance(other, Result):
            raise UsageError(f"`other` must be a `Result`, not {type(other).__name__}")
        return compare_fits(self._require_fit(), other._require_fit())

    def predict(self, expression: str, /, **new_data: object) -> Prediction:
        """Evaluate `expression` at the estimates, with standard errors. It may use the model's names and `new_data`.

        The fitted data are not replaced, so anything derived from them, such as a mean, keeps its value.
        """
        from qdsl.inference.prediction import predict_last_output

        fit, model = self._require_fit(), self.model
        if not isinstance(expression, str):
            raise UsageError(f"`expression` must be a string, not {type(expression).__name__}")
        parse_expression(Source("<prediction>", expression), model.limits)
        declared = {symbol.name for symbol in model.program.symbols}
        for name in new_data:
            if name in declared or not name.isidentifier():
                raise UsageError(f"`{name}` cannot name new data", hint="use a name that the model does not declare")
        output_name = "prediction" + "_" * max(map(len, declared | new_data.keys()), default=0)
        lines = [model.source.text, *(f"param {name}" for name in new_data), f"output {output_name} = ({expression}\n)"]
        source = Source(model.source.name, "\n".join(lines))
        program = replace(model, source=source, params={**model.params, **new_data}).program
        return predict_last_output(program, convert_user_values(program, self.values), fit)

    def _require_fit(self) -> Fit:
        if self.fit is None or not self.answered:
            cause = "it has no `loglik` or sum of squares" if self.fit is None else f"its status is `{self.status}`"
            raise UsageError(f"the result is not a finished fit: {cause}")
        return self.fit

    def to_frame(self, name: str | None = None) -> Any:
        """Return the output or variable `name` as a pandas frame, or else one row for each element of all of them."""
        from qdsl.report import build_frame

        return build_frame(self, name)

    def save(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        """Write the result to a .json, .csv or .xlsx `path`, or only the output or variable `name` as a table."""
        from qdsl.report.saving import save_result

        target = Path(path)
        if target.exists() and any(map(target.samefile, filter(os.path.exists, self.model.program.files.values()))):
            raise UsageError(f"will not write {path}: it is one of this model's inputs", hint="choose another name")
        save_result(self, target, name)

    def plot(self) -> Any:
        """Return a Matplotlib figure of the solution."""
        from qdsl.report import plot_result

        return plot_result(self)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the self-contained HTML report to `path`."""
        from qdsl.report import render_page

        write_atomically(Path(path), render_page(self))

    def __repr__(self) -> str:
        return f"<qdsl.Result {self.status}, objective {self.objective:.10g}, from {self.backend}>"

    def _repr_html_(self) -> str:
        from qdsl.report import render_result_html

        return render_result_html(self)
