"""The interface of a backend, and the capabilities that it declares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from qdsl.backends.hardware_settings import HardwareSettings
from qdsl.errors import BackendError
from qdsl.model.program import Program
from qdsl.model.variables import Values
from qdsl.problem import Problem
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings


@dataclass(frozen=True)
class Capabilities:
    """What a backend declares about itself. Other code branches on these, never on a name."""

    is_local: bool = False
    """Samples cost only processor time, and `make_backend(name)` builds an equal backend on any worker."""
    accepts_global_terms: bool = False
    """It takes a problem with `global_terms`. Other backends get every construct expanded."""
    samples_programs: bool = False
    """It takes the program itself, through `sample_program`, instead of lowered problems."""
    enumerates: bool = False
    """It solves a small problem by enumeration when that is quicker than annealing."""
    enumerates_small_components: bool = False
    """Components of a few assignments each may be enumerated together instead of being given to it."""
    uses_highs: bool = False
    """HiGHS may solve a model that is linear in its free reals, and search for conflicts."""
    requires_linear_form: bool = False
    """It refuses a model that is not linear after lowering."""
    short_run_size: tuple[int, int] | None = None
    """The reads and sweeps of a brief run, if they differ from the defaults."""
    window_bits: int | None = None
    """The bits of one number that a step may have, on hardware with few digits of precision."""
    hardware_settings: frozenset[str] = frozenset()
    """The fields of `HardwareSettings` that it uses."""


@dataclass
class Backend:
    """One object serves one solve, with all its components and Taylor steps, and is used from one thread."""

    name: str
    capabilities: Capabilities = Capabilities()
    notes: list[str] = field(default_factory=list)
    """What the user should know about the run."""
    failure: BackendError | None = None
    """The error that ended the last `sample` after reads were charged. The solve raises it, with their solution."""
    hardware: HardwareSettings = field(default_factory=HardwareSettings)
    solve_settings: Settings | None = None
    """The whole solve's settings. A call of `sample` may get only a share of their budget."""
    needs_subproblems: ClassVar[bool] = False
    """Whether it samples one BQM at a time, and so gets a large constrained problem as a sequence of subproblems."""

    def sample(self, problems: Sequence[Problem], settings: Settings) -> list[Samples]:
        """Return samples of each of the independent `problems`, which share the budget in `settings`."""
        raise NotImplementedError

    def sample_program(self, program: Program, settings: Settings) -> list[Values]:
        """Return at least one solution of `program`, if `capabilities.samples_programs`."""
        raise NotImplementedError

    def shorten_settings(self, problem: Problem, settings: Settings) -> Settings:
        """Return `settings` for a brief run on `problem`, one of hundreds that each only propose a step."""
        if self.capabilities.short_run_size is None:
            return settings
        reads, sweeps = self.capabilities.short_run_size
        return replace(settings, reads=settings.reads or reads, sweeps=settings.sweeps or sweeps)

    def merge_worker_state(self, other: Backend) -> None:
        """Add the notes and statistics of `other`, a backend of the same name that ran on a worker."""
        self.notes += [note for note in other.notes if note not in self.notes]

    def list_unused_settings(self, hardware: HardwareSettings) -> list[str]:
        """Return the names of the settings in `hardware` that were specified and had no effect."""
        return [name for name in hardware.list_specified_names() if name not in self.capabilities.hardware_settings]

    def annotate_error(self, error: BaseException) -> None:
        """Add to `error`, which ends the solve, what the user must still know, such as cloud charges."""

    def get_cloud_balance(self) -> tuple[float, float]:
        """Return the seconds of solver time charged so far, and those that the cloud budget still covers."""
        return 0.0, math.inf

    def get_summary(self) -> dict[str, Any]:
        """Return extra keys for the result's JSON, such as `embedding`."""
        return {}

    def get_drawing(self) -> dict[str, Any] | None:
        """Return the last embedding, with the qubits' coordinates."""
        return None

    def close(self) -> None:
        """Close any connection."""
