"""The runs of a sweep, and the keys that identify them in a checkpoint."""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from qdsl._utils.text import suggest_name
from qdsl._utils.validation import drop_none_values, validate_integer
from qdsl.api.solve import CALLBACK_NAMES, SETTING_NAMES, SOLUTION_NAMES, resolve_settings
from qdsl.errors import UsageError
from qdsl.report.digests import compute_file_digest, compute_value_digest

if TYPE_CHECKING:
    from qdsl.api.model import Model

_MAX_RUN_COUNT = 10**6
_DIGEST_LENGTH = 12


class RunKey(NamedTuple):
    """Digests that identify a run."""

    shared: str
    """The digest of the model's text, and of the params and settings that are not swept."""
    run: str
    """The digest of the swept values and the seed."""
    file_names: str
    file_contents: str


class Run(NamedTuple):
    point: dict[str, object]
    seed: int
    key: RunKey


class SweepPlan:
    """Binds each point once on construction, so that errors are raised before any run starts."""

    def __init__(
        self, model: Model, over: Mapping[str, Iterable[object]], seeds: Iterable[int], settings: dict[str, Any]
    ) -> None:
        self._model = model
        self._params = [symbol.name for symbol in model.program.symbols if symbol.kind == "param"]
        self._settings = drop_none_values(settings)
        if not isinstance(over, Mapping):
            raise UsageError(f"`over` must be a mapping from names to values, not {type(over).__name__}")
        self._check_names(over)
        axes = {name: _validate_axis(name, values) for name, values in over.items()}
        self.runs = self._build_runs(
            axes, [validate_integer("seed", seed, 0) for seed in _validate_axis("seeds", seeds)]
        )

    def build_task(self, run: Run) -> tuple[Model, dict[str, Any]]:
        """Return the model of `run`, with its data bound so that a worker needs no file, and its settings."""
        model, settings = self._bind_point(run.point, run.seed)
        if _compute_file_digests(model, compute_file_digest) != (run.key.file_names, run.key.file_contents):
            raise UsageError("a data file changed during the sweep", hint="restore it, and rerun the sweep to resume")
        return model, settings

    def find_pending_runs(self, completed_keys: list[RunKey], path: object) -> list[Run]:
        """Return the runs not in `completed_keys`, which must have the same model, settings and data as this plan."""
        contents = {run.key.file_names: run.key.file_contents for run in self.runs}
        hint = "name a new file, or remove that one, so that incompatible runs are not mixed"
        if any(key.shared != self.runs[0].key.shared for key in completed_keys):
            raise UsageError(f"{path} has runs with another model text, or other params or settings", hint=hint)
        if any(contents.get(key.file_names, key.file_contents) != key.file_contents for key in completed_keys):
            raise UsageError(f"{path} has runs from before a data file changed", hint=hint)
        finished = {key.run for key in completed_keys}
        return [run for run in self.runs if run.key.run not in finished]

    def _check_names(self, over: Iterable[str]) -> None:
        valid_names = [*self._params, "backend", *(n for n in SETTING_NAMES if n not in (*CALLBACK_NAMES, "executor"))]
        if "seed" in self._settings or ("seed" in over and "seed" not in self._params):
            hint = "seeds have their own argument: --seeds N on the command line, `seeds` in Python"
            raise UsageError("a sweep takes no setting `seed`", hint=hint)
        for name in over:
            if name not in valid_names:
                fallback_hint = (
                    f"the params are {', '.join(self._params)}" if self._params else "the model has no params"
                )
                raise UsageError(
                    f"`{name}` is neither a param nor a setting", hint=suggest_name(name, valid_names, fallback_hint)
                )

    def _build_runs(self, axes: dict[str, list[Any]], seeds: list[int]) -> list[Run]:
        if len(seeds) * math.prod(map(len, axes.values())) > _MAX_RUN_COUNT:
            raise UsageError(f"this sweep has more than {_MAX_RUN_COUNT:,} runs", hint="split it over several files")
        fixed = {name: value for name, value in self._model.params.items() if name not in axes}
        settings_by_name = {"backend": "auto"} | {
            n: _identify_solution(v) if n in SOLUTION_NAMES else v
            for n, v in self._settings.items()
            if n not in (*CALLBACK_NAMES, "threads")
        }
        shared = _compute_digest([self._model.source.text, _canonicalize(fixed), _canonicalize(settings_by_name)])
        cached_digest, runs = cache(compute_file_digest), {}
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            model, settings = self._bind_point(point, seeds[0])
            resolve_settings(model, {name: value for name, value in settings.items() if name != "backend"})
            point_digest, files = _compute_digest(_canonicalize(point)), _compute_file_digests(model, cached_digest)
            for seed in seeds:
                key = RunKey(shared, _compute_digest([point_digest, seed]), *files)
                runs[key] = Run(point, seed, key)
        return list(runs.values())

    def _bind_point(self, point: dict[str, object], seed: int) -> tuple[Model, dict[str, Any]]:
        params = {name: value for name, value in point.items() if name in self._params}
        settings = self._settings | {name: value for name, value in point.items() if name not in params}
        return replace(self._model, params={**self._model.params, **params}, seed=seed), settings


def _validate_axis(name: str, values: object) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise UsageError(f"`{name}` must be a list or a range of values, not {values!r}")
    axis = list(itertools.islice(values, _MAX_RUN_COUNT + 1))
    if not axis:
        raise UsageError(f"`{name}` has no values to sweep over")
    samplers = [type(value).__name__ for value in axis if _is_sampler(value)]
    if len(set(samplers)) < len(samplers):
        raise UsageError(
            f"`{name}` has two samplers of one class, which a checkpoint cannot distinguish",
            hint="give each its own file",
        )
    return axis


def _is_sampler(value: object) -> bool:
    return hasattr(value, "sample_qubo")


def _canonicalize(values: Mapping[str, object]) -> list[tuple[str, object]]:
    """Return the items of `values` sorted by name, with each sampler replaced by its class name."""
    return [(name, type(value).__name__ if _is_sampler(value) else value) for name, value in sorted(values.items())]


def _identify_solution(source: Any) -> object:
    """Return what identifies the values of `initial` or `fixed`: a file's contents, and not its path."""
    if isinstance(source, str | os.PathLike):
        return compute_file_digest(os.fspath(source))
    return source.to_dict()["values"] if hasattr(source, "answered") else source


def _compute_file_digests(model: Model, digest: Callable[[str], str]) -> tuple[str, str]:
    files = model.program.files
    return _compute_digest(list(files)), _compute_digest([digest(path) for path in files.values()])


def _compute_digest(value: object) -> str:
    return compute_value_digest(value)[:_DIGEST_LENGTH]
