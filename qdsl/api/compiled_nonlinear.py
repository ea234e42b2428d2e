"""`Model.to_nonlinear`: the model for Leap's nonlinear solver, and the conversion of its states."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from qdsl._utils.validation import validate_integer
from qdsl.api.pipeline import select_best_candidates
from qdsl.api.result import Result
from qdsl.api.solution import build_solution_fields
from qdsl.errors import UsageError
from qdsl.formats.nonlinear_model.encoded import EncodedNonlinear
from qdsl.model.binder import extend_recursion_limit
from qdsl.model.value_conversion import check_domains, convert_user_values

if TYPE_CHECKING:
    from qdsl.api.model import Model


class CompiledNonlinear:
    """`nonlinear` is a locked `dwave.optimization.Model`, to be minimised."""

    def __init__(self, model: Model) -> None:
        self.model, (program, weight_error) = model, model.weighted_program
        if weight_error:
            raise weight_error
        self._encoded = EncodedNonlinear(program)
        self.nonlinear = self._encoded.model

    @property
    def decisions(self) -> dict[str, list[Any]]:
        """Each variable's decision symbols. They hold indices into its values."""
        return {name: decision.symbols for name, decision in self._encoded.decisions.items()}

    def encode(self, values: Mapping[str, object], state: int = 0) -> None:
        """Set the state of `nonlinear` with index `state` to `values`, for example as the solver's starting point."""
        numeric_values = convert_user_values(self.model.program, values)
        check_domains(self.model.program, numeric_values)
        try:
            self._encoded.set_state(validate_integer("state", state, 0), numeric_values)
        except ValueError as error:
            raise UsageError(f"`values` has an invalid permutation or partition: {error}") from None

    def decode(self) -> Result:
        """Return the best state of `nonlinear`, as evaluated by the model."""
        program = self.model.program
        candidates = [self._encoded.get_state(index) for index in range(self.nonlinear.states.size())]
        if not candidates:
            raise UsageError("`nonlinear` has no states to decode", hint="sample it first, or call `encode`")
        with extend_recursion_limit(self.model.limits):
            result, _ = select_best_candidates(program, candidates, 1)
            return Result(**build_solution_fields(program, result, "external", None), model=self.model)
