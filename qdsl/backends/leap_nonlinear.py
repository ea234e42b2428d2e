"""Leap's nonlinear solver, which takes the model's own expression graph."""

from dataclasses import dataclass, replace

import numpy as np

from qdsl.backends.base import Capabilities
from qdsl.backends.hybrid import LeapBackend, check_size
from qdsl.backends.interruption import SamplingStopped
from qdsl.errors import BackendError
from qdsl.model.partial_values import complete_values
from qdsl.model.program import Program
from qdsl.model.variables import Values
from qdsl.search.settings import Settings


@dataclass
class LeapNonlinearBackend(LeapBackend):
    capabilities: Capabilities = replace(LeapBackend.capabilities, accepts_global_terms=True, samples_programs=True)

    def sample_program(self, program: Program, settings: Settings) -> list[Values]:
        from qdsl.formats.nonlinear_model.encoded import EncodedNonlinear

        encoded = EncodedNonlinear(program)
        model = encoded.model
        if not encoded.decisions:
            model.states.resize(1)
            return [encoded.get_state(0)]
        if starts := settings.initial_values:
            encoded.set_state(
                0, {v.name: complete_values(v, starts.get(v.name, np.full(v.shape, np.nan))) for v in program.variables}
            )
        session = self.open_session(["LeapHybridNLSampler"], settings)
        check_size(session.cloud_solvers[0], nodes=model.num_nodes())

        def sample_states() -> int:
            session.sampler.sample(model).result()
            return model.states.size()  # this downloads them

        try:
            if not session.call(sample_states):
                raise BackendError(f"{session.name} returned no states")
        except SamplingStopped:
            self.add_notes([*session.notes, "sampling stopped before the solver answered; these are initial values"])
            model.states.resize(1)
        return [encoded.get_state(index) for index in range(model.states.size())]
