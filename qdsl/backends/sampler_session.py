"""One solve's calls of a dimod sampler that qdsl does not control, and that may reach D-Wave's cloud."""

import inspect
import math
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from numbers import Real
from typing import TYPE_CHECKING, Any

import dimod

from qdsl._utils.text import suggest_name
from qdsl._utils.validation import drop_none_values
from qdsl.backends.hardware_settings import HardwareSettings
from qdsl.backends.interruption import SamplingStopped
from qdsl.errors import BackendError, QdslError, UsageError
from qdsl.search.settings import Settings

if TYPE_CHECKING:
    from qdsl.backends.cloud.account import CloudAccount


def iterate_samplers(sampler: Any) -> Iterator[Any]:
    """Yield `sampler` and every sampler that it holds, at any depth, outermost first."""
    pending, seen_ids = [sampler], {id(sampler)}
    for current in pending:
        yield current
        # Not every wrapper is a dimod.Composite: DWaveCliqueSampler keeps its child in a plain attribute.
        for value in [getattr(current, "children", None), *getattr(current, "__dict__", {}).values()]:
            for child in value if isinstance(value, list | tuple) else [value]:
                if id(child) not in seen_ids and not isinstance(child, type) and hasattr(type(child), "sample"):
                    seen_ids.add(id(child))
                    pending.append(child)


def find_cloud_solvers(sampler: Any) -> list[Any]:
    """Return the `dwave.cloud` solvers of `sampler` and of the samplers that it holds."""
    # The client is slow to import, and whoever holds one of its solvers has imported it.
    module = sys.modules.get("dwave.cloud.solver")
    solvers = (getattr(each, "solver", None) for each in iterate_samplers(sampler))
    return [solver for solver in solvers if module and isinstance(solver, module.BaseSolver)]


def list_parameters(sampler: Any) -> set[str]:
    """Return the keywords in `sampler.parameters` and in the signatures of `sample` that they pass through."""
    signature = inspect.signature(getattr(sampler, "sample", None) or sampler.sample_cqm).parameters
    forwards_keywords = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.values())
    is_forwarding_composite = forwards_keywords and isinstance(sampler, dimod.Composite)
    return {*sampler.parameters, *signature, *(list_parameters(sampler.child) if is_forwarding_composite else ())}


class SamplerSession:
    """Calls `sampler`, with every problem that it sends to the cloud passing through one `CloudAccount`."""

    def __init__(self, sampler: Any, hardware: HardwareSettings, solve_settings: Settings) -> None:
        self.sampler, self._hardware, self._solve_settings = sampler, hardware, solve_settings
        self.parameters = list_parameters(sampler)
        self.cloud_solvers = find_cloud_solvers(sampler)
        self.qpu_solver = next((solver for solver in self.cloud_solvers if hasattr(solver, "nodes")), None)
        self.name = self.cloud_solvers[0].name if self.cloud_solvers else type(sampler).__name__
        self._account: CloudAccount | None = None
        self._owns_connection = False
        self._validate_parameters()
        if self.qpu_solver:
            from qdsl.backends.cloud.limits import validate_anneal_settings

            for each in iterate_samplers(sampler):
                if getattr(each, "solver", None) is self.qpu_solver:
                    validate_anneal_settings(each, hardware)

    @classmethod
    def connect(
        cls, class_names: Sequence[str], hardware: HardwareSettings, solve_settings: Settings
    ) -> SamplerSession:
        """Open a session on a new `dwave.system` sampler of one of `class_names`, from the user's configuration."""
        from qdsl.backends.cloud.connection import create_sampler

        session = cls(create_sampler(class_names, hardware.solver), hardware, solve_settings)
        session._owns_connection = True
        return session

    @property
    def account(self) -> CloudAccount | None:
        """None until the cloud client has been imported, before which no sampler can reach the cloud."""
        if self._account is None and "dwave.cloud.client" in sys.modules:
            from qdsl.backends.cloud.account import CloudAccount

            self._account = CloudAccount(self.cloud_solvers, self._hardware, self._solve_settings)
        return self._account

    @property
    def uses_cloud(self) -> bool:
        return bool(self._account.solvers if self._account else self.cloud_solvers)

    @property
    def can_reverse(self) -> bool:
        return self.parameters >= {"initial_state", "anneal_schedule"}

    @property
    def notes(self) -> list[str]:
        return self._account.notes if self._account else []

    def get_max_reads(self, qubit_count: int | None = None, is_reverse: bool = False) -> int | None:
        """Return the QPU's limit on the reads of one submission of `qubit_count` qubits (default: all), if any."""
        if self.qpu_solver is None:
            return None
        from qdsl.backends.cloud.limits import compute_max_reads

        qubit_count = qubit_count or len(self.qpu_solver.nodes)
        return compute_max_reads(self.qpu_solver, qubit_count, self.get_parameters(is_reverse))

    def get_parameters(self, is_reverse: bool = False) -> dict[str, Any]:
        """Return the solver parameters that all submissions share, for forward or for reverse anneals."""
        parameters = self._hardware.get_solver_parameters()
        if is_reverse:
            parameters.pop("annealing_time", None)
            parameters = {"reinitialize_state": True, **parameters}
            parameters["anneal_schedule"] = self._hardware.get_reverse_schedule()
        return parameters

    def select_arguments(self, read_count: int, settings: Settings, **extra: Any) -> dict[str, Any]:
        """Return those of the settings, and of the `extra` keywords, that are set and that the sampler declares."""
        arguments = {"num_reads": read_count, "num_sweeps": settings.sweeps, "seed": settings.seed, **extra}
        arguments |= {"label": self._hardware.label} | self.get_parameters(extra.get("initial_state") is not None)
        return {name: value for name, value in drop_none_values(arguments).items() if name in self.parameters}

    def require_parameter(self, name: str) -> None:
        """Raise `UsageError` unless `name` is in the cloud solver's list of parameters or, with none, the sampler's."""
        names = self.cloud_solvers[0].parameters if self.cloud_solvers else self.parameters
        if name not in names:
            hint = suggest_name(str(name), names, f"it takes {', '.join(sorted(names))}")
            raise UsageError(f"{self.name} has no parameter `{name}`", hint=hint)

    def _validate_parameters(self) -> None:
        if self._hardware.fast_anneal and self.cloud_solvers:
            self.require_parameter("fast_anneal")
        properties = self.cloud_solvers[0].properties if self.cloud_solvers else {}
        for name, value in (self._hardware.solver_parameters or {}).items():
            self.require_parameter(name)
            if name.endswith("_thermalization"):  # these enter the estimate of the cost
                lower, upper = properties.get(f"{name}_range", (0, math.inf))
                if not (isinstance(value, Real) and lower <= value <= upper):
                    raise UsageError(f"{self.name} takes a `{name}` of {lower:g} to {upper:g}, not {value!r}")

    def run(self, sample: Callable[[], dimod.SampleSet]) -> dimod.SampleSet:
        """Return the resolved result of `sample()`, a call of the sampler."""

        def resolve_sampleset() -> dimod.SampleSet:
            sampleset = sample()
            sampleset.resolve()
            if graph_id := getattr(self.qpu_solver, "graph_id", None):
                sampleset.info["graph_id"] = graph_id
            return sampleset

        return self.call(resolve_sampleset)

    def call[Value](self, function: Callable[[], Value]) -> Value:
        """Return `function()`, with its submissions under the budget. Any failure becomes a `BackendError`."""
        account = self.account
        try:
            with account.intercept() if account else nullcontext():
                return function()
        except QdslError:
            raise
        except Exception as error:
            if not (account and self.uses_cloud):
                raise BackendError(f"{self.name} failed: {type(error).__name__}: {error}") from error
            failure = SamplingStopped() if account.is_stopped else account.translate_error(error)
        # Raised outside the handler so that the cause, whose text may quote the token, is not chained to it.
        raise failure

    def get_summary(self) -> dict[str, Any]:
        return self._account.get_summary() if self._account else {}

    def annotate_error(self, error: BaseException) -> None:
        if self._account:
            self._account.annotate_error(error)

    def close(self) -> None:
        """Close a connection that `connect` opened, in the background, since the client waits for its uploads."""
        if self._owns_connection:
            threading.Thread(target=self.sampler.close, daemon=True).start()
