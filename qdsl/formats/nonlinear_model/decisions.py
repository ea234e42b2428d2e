"""Each variable as decision symbols: lists for a permutation, disjoint lists for a partition, else value indices."""

from dataclasses import dataclass
from typing import Any

import dwave.optimization as optimization
import numpy as np

from qdsl._utils.arrays import Array
from qdsl.errors import ModelError
from qdsl.model.variables import Variable

_MAX_INTEGER = 2_000_000_000  # dwave-optimization's limit on an integer variable


@dataclass(frozen=True, eq=False)
class Decision:
    variable: Variable
    symbols: list[Any]
    """A list for each row of a permutation, one disjoint-lists symbol, or an array for each digit."""
    values: Any
    """The symbol with the variable's flattened values."""

    @staticmethod
    def declare(model: optimization.Model, variable: Variable) -> Decision:
        if variable.kind == "partition":
            list_count, item_count = variable.shape
            lists = model.disjoint_lists_symbol(item_count, list_count)
            rows = [optimization.resize(row, item_count, fill_value=item_count) for row in lists]  # type: ignore[attr-defined]
            return Decision(variable, [lists], optimization.concatenate(rows))
        if variable.is_free:
            hint = "give it bounds and `bits`, or use the default backend"
            message = f"Leap's nonlinear solver has no continuous variables, and `{variable.name}` is a free real"
            raise ModelError(message, variable.span, hint=hint)
        if variable.kind == "permutation":
            symbols = [model.list(variable.shape[-1]) for _ in range(variable.size // variable.shape[-1])]
            indices = [optimization.concatenate(symbols) if len(symbols) > 1 else symbols[0]]
        else:
            symbols = indices = [_declare_indices(model, variable, digit.size.ravel() - 1) for digit in variable.digits]  # type: ignore[assignment]
        if variable.options is not None:
            return Decision(variable, symbols, model.constant(variable.options.astype(float))[indices[0]])
        terms = [
            index if (digit.step == 1).all() else index * model.constant(digit.step.ravel().astype(float))
            for digit, index in zip(variable.digits, indices, strict=True)
        ]
        terms += [model.constant(variable.lower.ravel().astype(float))] if variable.lower.any() else []
        return Decision(variable, symbols, sum(terms[1:], terms[0]))

    def get_state(self, state_index: int) -> Array:
        """Return the variable's values in a state of the locked model."""
        variable = self.variable
        if variable.kind == "partition":
            return self.values.state(state_index).astype(np.int64).reshape(variable.shape)
        states = [symbol.state(state_index).astype(np.int64) for symbol in self.symbols]
        digits = [np.concatenate(states)] if variable.kind == "permutation" else states
        return variable.decode_indices([digit.reshape(variable.shape) for digit in digits])

    def set_state(self, state_index: int, values: Array) -> None:
        variable = self.variable
        states: Any
        if variable.kind == "partition":
            states = [[row[row < len(row)].astype(np.int64).tolist() for row in values]]
        else:
            states = np.reshape(variable.encode_values(values), (len(self.symbols), -1))
        for symbol, state in zip(self.symbols, states, strict=True):
            symbol.set_state(state_index, state)


def _declare_indices(model: optimization.Model, variable: Variable, max_indices: Array) -> Any:
    if (max_indices == 1).all():
        return model.binary(len(max_indices))
    if max_indices.max() > _MAX_INTEGER:
        message = f"`{variable.name}` has more than the {_MAX_INTEGER:,} values that Leap's nonlinear solver takes"
        raise ModelError(message, variable.span, hint="narrow its range, or use fewer bits")
    return model.integer(len(max_indices), lower_bound=0, upper_bound=max_indices.astype(float))
