"""Whether a model can be embedded in a QPU, and how many of its coefficients would be below the QPU's precision."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import dimod
import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.backends.hardware_settings import HardwareSettings
from qdsl.backends.ising import Ising
from qdsl.backends.qpu.devices import open_device
from qdsl.backends.qpu.embedding import EmbeddingNotFoundError
from qdsl.backends.qpu.layout import Layout
from qdsl.backends.qpu.ranges import PRECISION
from qdsl.search.settings import Settings


@dataclass(frozen=True)
class QpuFit:
    """The fields are the keys of `chip` in the JSON of `explain`."""

    chip: str
    chip_qubits: int
    fits: bool
    precision: float
    """The error of a scaled coefficient, in units where a coupler's range ends at 1."""
    reason: str | None = None
    """Why it does not fit. The counts below are then 0."""
    qubits: int = 0
    """The maximum in use at one time."""
    longest_chain: int = 0
    loads: int = 0
    """The number of packed batches that hold all the components."""
    coefficients: int = 0
    """The nonzero fields and couplings of the Ising form."""
    below_precision: int = 0
    objective_coefficients: int = 0
    """The nonzero fields and couplings of the objective alone, before penalties are added to them."""
    objective_below_precision: int = 0

    def __str__(self) -> str:
        if not self.fits:
            return str(self.reason)
        batches = f", in {self.loads:,} batches" if self.loads > 1 else ""
        return (
            f"fits {self.chip}: {self.qubits:,} of {self.chip_qubits:,} qubits{batches}, longest chain "
            f"{self.longest_chain}; {self.below_precision:,} of {self.coefficients:,} coefficients would lie below "
            f"the QPU's precision of {self.precision:g}, as would {self.objective_below_precision:,} of the "
            f"objective's {self.objective_coefficients:,} on their own"
        )


def measure_fit(
    bqms: Sequence[dimod.BinaryQuadraticModel],
    name: str,
    settings: Settings,
    hardware: HardwareSettings,
    objective_biases: Sequence[Floats] = (),
) -> QpuFit:
    """Embed `bqms` in the QPU `name`. For "qpu", the service is asked for its graph, and nothing is submitted.

    `objective_biases` has the absolute Ising biases of each BQM's objective.
    """
    hardware.validate()
    objective_biases = [biases for biases, bqm in zip(objective_biases, bqms, strict=False) if len(bqm)]
    problems = [Ising.from_bqm(bqm) for bqm in bqms if len(bqm)]
    with closing(open_device(name, hardware, settings)) as device:
        topology, layout, precision = device.topology, Layout(device), hardware.noise or PRECISION
    if not problems:
        return QpuFit(topology.name, topology.qubit_count, True, precision)
    try:
        batches = layout.pack(problems, settings, settings.budget)
    except EmbeddingNotFoundError as error:
        return QpuFit(topology.name, topology.qubit_count, False, precision, error.diagnostics[0].message)
    components = layout.add_chains(problems, batches, settings, settings.budget)
    scales = [topology.ranges.compute_scale(component.ising) for component in components]
    scaled = Ising.concatenate([problem.scale(scale) for problem, scale in zip(problems, scales, strict=True)])
    magnitudes = np.abs(np.concatenate([scaled.fields, scaled.couplings]))
    magnitudes = magnitudes[magnitudes > 0]
    objective_magnitudes = np.concatenate([np.zeros(0), *map(np.multiply, objective_biases, scales, strict=False)])
    return QpuFit(
        topology.name,
        topology.qubit_count,
        True,
        precision,
        qubits=max(len(batch.qubits) for batch in batches),
        longest_chain=max(component.embedding.max_chain_length for component in components),
        loads=len(batches),
        coefficients=len(magnitudes),
        below_precision=int((magnitudes < precision).sum()),
        objective_coefficients=len(objective_magnitudes),
        objective_below_precision=int((objective_magnitudes < precision).sum()),
    )
