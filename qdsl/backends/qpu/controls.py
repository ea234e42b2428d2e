"""Mapping per-bit controls onto qubits: anneal offsets, flux biases and the initial state of a reverse anneal."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence

import dimod
import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl._utils.text import suggest_name
from qdsl.backends.hardware_settings import QUBIT_SETTING_NAMES, HardwareSettings
from qdsl.errors import UsageError

type BitValues = dict[str, Array]
"""A value for each bit or each qubit, by the name of the solver parameter."""

_VARIABLE_NAME_PATTERN = re.compile(r"\w*")
_SIGNED_PARAMETERS = ("flux_biases", "initial_state")


def _get_variable_name(label: Hashable) -> str:
    return _VARIABLE_NAME_PATTERN.findall(str(label))[0]


def _select_bit_entries(values: object) -> dict[str, float]:
    return {key: value for key, value in values.items() if isinstance(key, str)} if isinstance(values, Mapping) else {}


def validate_bit_names(hardware: HardwareSettings, bqms: Sequence[dimod.BinaryQuadraticModel]) -> None:
    """Raise `UsageError` if a per-bit setting names neither a bit of `bqms` nor a variable that has one."""
    for setting in QUBIT_SETTING_NAMES:
        if entries := _select_bit_entries(getattr(hardware, setting)):
            names = {name for bqm in bqms for label in bqm.variables for name in (label, _get_variable_name(label))}
            for key in entries.keys() - names:
                hint = suggest_name(key, map(str, names), "`model.compile().bqm.variables` lists the bits")
                raise UsageError(f"`{setting}` names `{key}`, which is not among the bits that are annealed", hint=hint)


def collect_bit_values(hardware: HardwareSettings, bqm: dimod.BinaryQuadraticModel) -> BitValues:
    """Return the per-bit settings for the variables of `bqm`. A bit's own entry overrides its variable's."""
    return {
        setting: np.array(
            [entries.get(str(label), entries.get(_get_variable_name(label), 0)) for label in bqm.variables],
            float,
        )
        for setting in QUBIT_SETTING_NAMES
        if (entries := _select_bit_entries(getattr(hardware, setting)))
    }


def map_to_qubits(components: Iterable[tuple[BitValues, Array, Array]]) -> BitValues:
    """Give each qubit its bit's values. A component is its values, its reversal signs and the bit of each qubit."""
    parts: dict[str, list[Array]] = {}
    for bit_values, signs, bit_indices in components:
        for name, values in bit_values.items():
            parts.setdefault(name, []).append((values * signs if name in _SIGNED_PARAMETERS else values)[bit_indices])
    return {name: np.concatenate(arrays) for name, arrays in parts.items()}


def expand_qubit_entries(setting: str, values: object, qubit_count: int) -> Floats:
    """Return the per-qubit entries of `values` as an array over all `qubit_count` qubits, working or not."""
    if not isinstance(values, Mapping):
        if len(array := np.array(values, float)) != qubit_count:
            raise UsageError(f"`{setting}` has {len(array):,} values, but the solver has {qubit_count:,} qubits")
        return array
    array = np.zeros(qubit_count)
    for key, value in values.items():
        if not isinstance(key, str):
            if not 0 <= key < qubit_count:
                raise UsageError(f"`{setting}` names qubit {key}, but the solver's are 0 to {qubit_count - 1}")
            array[key] = value
    return array


def validate_offset_ranges(offsets: Floats, ranges: Sequence[Sequence[float]]) -> None:
    lower, upper = np.transpose(ranges)
    for qubit in np.flatnonzero(((offsets < lower) | (offsets > upper)) & (offsets != 0))[:1]:
        raise UsageError(
            f"qubit {qubit} takes `anneal_offsets` from {lower[qubit]:.4g} to {upper[qubit]:.4g}, "
            f"not {offsets[qubit]:g}"
        )
