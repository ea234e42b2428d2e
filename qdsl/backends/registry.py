"""The table from a backend's name to its factory. A backend's module is imported only when it is requested."""

import pkgutil
from typing import Any

from qdsl._utils.text import suggest_name
from qdsl.backends.base import Backend, Capabilities
from qdsl.backends.hardware_settings import HardwareSettings
from qdsl.errors import UsageError

_QPU_FACTORY = "qdsl.backends.qpu.backend:create_qpu_backend"
_LOCAL_SAMPLER_FACTORY = "qdsl.backends.local_sampler:create_local_backend"

FACTORIES = {
    "auto": "qdsl.backends.builtin:AutoBackend",
    "anneal": "qdsl.backends.builtin:AnnealBackend",
    "exact": "qdsl.backends.builtin:ExactBackend",
    "highs": "qdsl.backends.highs_backend:HighsBackend",
    "cuda": "qdsl.backends.cuda:create_cuda_backend",
    "neal": _LOCAL_SAMPLER_FACTORY,
    "tabu": _LOCAL_SAMPLER_FACTORY,
    "sqa": _LOCAL_SAMPLER_FACTORY,
    "chimera": _QPU_FACTORY,
    "pegasus": _QPU_FACTORY,
    "zephyr": _QPU_FACTORY,
    "qpu": _QPU_FACTORY,
    "hybrid": "qdsl.backends.hybrid:HybridBackend",
    "nonlinear": "qdsl.backends.leap_nonlinear:LeapNonlinearBackend",
}
"""Each factory is `module:function`, and takes the backend's name."""


def make_backend(choice: Any, hardware: HardwareSettings | None = None) -> Backend:
    """Create the backend for `choice`, a name in `FACTORIES` or a dimod sampler. No connection is opened yet.

    The backend receives `hardware` if its capabilities list any hardware setting.
    """
    if not isinstance(choice, str):
        backend = _wrap_sampler(choice)
    elif choice in FACTORIES:
        backend = pkgutil.resolve_name(FACTORIES[choice])(choice)
    else:
        hint = suggest_name(choice, FACTORIES, f"there are {', '.join(FACTORIES)}")
        raise UsageError(f"there is no backend `{choice}`", hint=hint)
    if hardware and backend.capabilities.hardware_settings:
        hardware.validate()
        backend.hardware = hardware
    return backend


def _wrap_sampler(sampler: Any) -> Backend:
    from qdsl.backends.dimod_sampler import create_sampler_backend
    from qdsl.backends.local_sampler import LocalSamplerBackend
    from qdsl.backends.sampler_calls import find_sampler_profile

    can_sample = hasattr(sampler, "sample") or (hasattr(sampler, "sample_cqm") and hasattr(sampler, "solver"))
    if isinstance(sampler, type) or not can_sample or not hasattr(sampler, "parameters"):
        raise UsageError(f"`backend` must be a name or an instance of dimod.Sampler, not {sampler!r}")
    if profile := find_sampler_profile(sampler):
        capabilities = Capabilities(short_run_size=profile.short_run_size)
        return LocalSamplerBackend(type(sampler).__name__, capabilities, sampler=sampler)
    # A structured sampler that takes `chain_strength` embeds problems itself.
    if hasattr(sampler, "edgelist") and "chain_strength" not in sampler.parameters:
        return pkgutil.resolve_name(_QPU_FACTORY)(sampler)
    return create_sampler_backend(sampler)
