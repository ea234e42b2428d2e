"""Validation of the caller's arguments, before any work is done."""

import random
from collections.abc import Mapping
from dataclasses import asdict

from qdsl._utils.validation import validate_integer
from qdsl.errors import UsageError
from qdsl.limits import Limits


def resolve_seed(seed: object) -> int:
    """Return `seed` as a non-negative integer, or a random one if it is None."""
    return random.SystemRandom().randrange(2**31) if seed is None else validate_integer("seed", seed, 0)


def validate_params(params: object) -> dict[str, object]:
    if params is not None and not isinstance(params, Mapping):
        raise UsageError(f"`params` must be a mapping from names to values, not {type(params).__name__}")
    return dict(params or {})


def validate_limits(limits: object) -> Limits:
    if limits is not None and not isinstance(limits, Limits):
        raise UsageError(f"`limits` must be a `qdsl.Limits`, not {type(limits).__name__}")
    return Limits(**{name: validate_integer(name, value, 1) for name, value in asdict(limits or Limits()).items()})
