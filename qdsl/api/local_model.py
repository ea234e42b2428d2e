"""The one local quadratic model that `compile(at=...)` gives for a problem with no exact BQM."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.backends.local_models.fitting import add_trust_region, fit_local_model
from qdsl.backends.local_models.moves import MoveSet, select_moves
from qdsl.backends.local_models.parts import ProblemParts
from qdsl.backends.local_models.starts import find_start
from qdsl.errors import UsageError
from qdsl.model.variables import Values
from qdsl.problem import Problem
from qdsl.search.budget import Budget

_MOVE_COUNT = 128
_RADIUS = 4
LOCAL_MODEL_NOTE = (
    f"this is a local quadratic model, with a bit for each move from one point: it is exact within two moves and "
    f"allows {_RADIUS}, so its optimum is only a step towards the model's"
)


@dataclass(frozen=True, eq=False)
class LocalModel:
    problem: Problem
    moves: MoveSet
    decode_original: Callable[[Array], Values]
    encode_original: Callable[[Values], Array]

    @staticmethod
    def from_problem(
        problem: Problem, point: Values, decode: Callable[[Array], Values], encode: Callable[[Values], Array]
    ) -> LocalModel:
        """Fit `problem` at `point`. A variable that `point` omits takes the values of a start like the search's."""
        parts, rng = ProblemParts(problem), np.random.default_rng(0)
        center = encode(decode(find_start(parts, rng, has_corners=True)) | point)
        moves = select_moves(parts, center, _MOVE_COUNT, np.ones(len(center), bool), rng)
        model = fit_local_model(parts, moves, Budget())
        assert model is not None
        is_feasible = not parts.compute_scores(center[None]).row_violations[0]
        return LocalModel(add_trust_region(model, 0, _RADIUS) if is_feasible else model, moves, decode, encode)

    def decode_values(self, bits: Array) -> Values:
        return self.decode_original(self.moves.decode_bits(bits[None])[0])

    def encode_values(self, values: Values) -> Ints:
        if (bits := self.moves.encode_assignment(self.encode_original(values))) is None:
            raise UsageError("the moves of this local model do not lead to `values`", hint="compile with `at=values`")
        return bits
