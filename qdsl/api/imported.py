"""Models that come from another tool's file or from dimod, and so have no program text."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from qdsl.api.model import Model
from qdsl.api.result import Result
from qdsl.api.validation import resolve_seed, validate_limits
from qdsl.errors import UsageError
from qdsl.formats.binding import bind_quadratic_program, find_limited_integers
from qdsl.formats.quadratic_program import QuadraticProgram
from qdsl.limits import Limits
from qdsl.model.program import Program


@dataclass(eq=False, repr=False)
class ImportedModel(Model):
    data: QuadraticProgram

    is_imported = True

    def solve(self, backend: object = "auto", **settings: Any) -> Result:
        """Like `Model.solve`, but nothing is proved of a solution that relies on an integer's replaced bound."""
        result = super().solve(backend, **settings)
        values = np.array([result.values[name] for name in self.data.names], float)
        if result.answered and (names := find_limited_integers(self.data, values)):
            result.status, result.bound = "feasible", None
            result.notes.append(
                f"`{names[0]}` is near the limit that replaced its infinite bound, so the objective may be unbounded"
            )
        return result

    def _bind_program(self, use_batches: bool) -> Program:
        if self.params:
            raise UsageError(f"{self.source.name} has no param `{next(iter(self.params))}`", hint="it has none")
        return bind_quadratic_program(self.data, self.limits)


def from_dimod(model: object, *, limits: Limits | None = None) -> Model:
    """Return the `Model` of a dimod BQM or CQM. Each variable's name is `str` of its label."""
    from qdsl.formats.dimod_models import convert_model

    data = convert_model(model, "<dimod>")
    return ImportedModel(data.source, {}, resolve_seed(None), None, True, validate_limits(limits), data)
