"""qdsl: a modelling language for annealers.

>>> import qdsl
>>> qdsl.parse("integer k in 0..9  minimize (k - 4)^2").solve().objective
0.0
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qdsl.api.compiled import Compiled
    from qdsl.api.imported import from_dimod
    from qdsl.api.model import Model, load, parse
    from qdsl.api.result import Result
    from qdsl.backends.annealing_sampler import AnnealingSampler
    from qdsl.backends.cuda import CudaSampler
    from qdsl.errors import BackendError, DataError, LimitError, ModelError, QdslError, UsageError
    from qdsl.limits import Limits
    from qdsl.model.formula import Formula
    from qdsl.notebook import load_ipython_extension

__all__ = [
    "AnnealingSampler",
    "BackendError",
    "Compiled",
    "CudaSampler",
    "DataError",
    "Formula",
    "LimitError",
    "Limits",
    "Model",
    "ModelError",
    "QdslError",
    "Result",
    "UsageError",
    "from_dimod",
    "load",
    "load_ipython_extension",
    "parse",
]

# Each name is imported on first use, since dimod and Numba take longer to load than a small model takes to solve.
_MODULES = {
    "AnnealingSampler": "backends.annealing_sampler",
    "Compiled": "api.compiled",
    "CudaSampler": "backends.cuda",
    "Formula": "model.formula",
    "Limits": "limits",
    "Result": "api.result",
    "from_dimod": "api.imported",
    "load_ipython_extension": "notebook",
    **dict.fromkeys(["Model", "load", "parse"], "api.model"),
    **{name: "errors" for name in __all__ if name.endswith("Error")},
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'qdsl' has no attribute {name!r}")
    return getattr(importlib.import_module(f"qdsl.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
