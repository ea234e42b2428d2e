"""A problem's BQM, with the encoding of assignments and the decoding of samples."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import dimod
import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.bqm.algebra import MAX_DENSE_CELLS_PER_PAIR, check_bit_count
from qdsl.bqm.bits import BitAllocator
from qdsl.bqm.formulation import Formulation
from qdsl.bqm.penalties import Penalty
from qdsl.bqm.quadratization import quadratize
from qdsl.bqm.statement_summary import StatementSummary, summarize_statements
from qdsl.errors import ModelError, UsageError
from qdsl.problem import Polynomials, Problem

_CANCELLATION_TOLERANCE = 1e-12
"""A sum below this fraction of its absolute terms is zero up to rounding."""


def to_bqm(problem: Problem, min_weight_margin: float = 0.0) -> EncodedBqm:
    """Return the BQM of `problem`, whose ground states decode to its optima if rounding is negligible.

    Each automatic weight exceeds its bound by at least `min_weight_margin`, a power of two or 0.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        return EncodedBqm(Formulation(problem, min_weight_margin))


class EncodedBqm:
    """`bqm` is BINARY, with its variables in the order of `labels`: decisions first, then slack and auxiliary bits."""

    def __init__(self, formulation: Formulation, penalties: Sequence[Penalty] | None = None) -> None:
        self.formulation = formulation
        self.penalties = formulation.penalties if penalties is None else penalties
        quadratization = quadratize(formulation.build_energy(penalties), len(formulation.allocator))
        self._layers, self.product_weights = quadratization.layers, quadratization.weights
        self._allocator = BitAllocator(list(formulation.allocator.blocks))
        for triples in quadratization.layers:
            self._allocate_products(triples)
        check_bit_count(formulation.problem, len(self._allocator))

        polynomial = quadratization.polynomial
        self.bias_magnitude = float(sum(np.abs(block.coefficient).sum() for block in polynomial.blocks))
        if not np.isfinite(self.bias_magnitude + abs(polynomial.constant[0])):
            raise ModelError("the BQM's coefficients are too large for float64", hint="scale the data down")
        self.labels = self._allocator.build_labels()
        self.bqm = _assemble_bqm(polynomial, self.labels)

    @cached_property
    def notes(self) -> list[str]:
        """The compiler's notes on approximated or infeasible constraints, with their positions."""
        spans = self.formulation.problem.sources
        located = (f"{spans[source]}: {text}" if spans[source] else text for source, text in self.formulation.notes)
        return list(dict.fromkeys(located))

    @cached_property
    def report(self) -> dict[int, StatementSummary]:
        """What each source statement adds to the BQM. Key -1 is for the variables' encodings."""
        return summarize_statements(self.formulation, self.penalties, self._layers)

    def encode(self, assignments: Array) -> Array:
        """Return the bits (samples, labels) for `assignments` (samples, decisions); added bits are optimal."""
        assignments = np.asarray(assignments)
        bits = self._allocator.encode(self.formulation.rewritten.complete_assignments(np.atleast_2d(assignments)))
        return bits if assignments.ndim > 1 else bits[0]

    def decode(self, samples: dimod.SampleSet | Array) -> Ints:
        """Return the assignments (samples, decisions) of `samples`, or of bits or spins ordered as `labels`."""
        encoding_map = self.formulation.encoding_map
        return encoding_map.decode(self.extract_bits(samples, encoding_map.decision_bit_count))

    def extract_bits(self, samples: dimod.SampleSet | Array, count: int | None = None) -> Array:
        """Return the first `count` bits of `samples`, or all, as 0 and 1 in the order of `labels`."""
        labels = self.labels[:count]
        if isinstance(samples, dimod.SampleSet):
            values = select_columns(samples, labels)
        else:
            values = np.atleast_2d(samples)[:, : len(labels)]
            if values.shape[1] < len(labels):
                raise UsageError(f"a sample has {values.shape[1]} bits, but the BQM has {len(self.labels)}")
        return (values > 0).astype(np.int8)

    @property
    def weights(self) -> Floats:
        """The automatic penalty weights, concatenated."""
        return np.concatenate([np.zeros(0), *(penalty.weight for penalty in self.penalties if penalty.automatic)])

    def find_violated_penalties(self, bits: Array) -> Array:
        """Return a mask (samples, weights) of the automatically weighted penalties that `bits` violate."""
        violations = [penalty.evaluate(bits) > 0.5 for penalty in self.penalties if penalty.automatic]
        return np.hstack([np.zeros((len(bits), 0), bool), *violations])

    def compute_objective_biases(self) -> Floats:
        """Return the absolute nonzero Ising fields and couplings of the objective alone, without hard penalties.

        A term of degree above 2 counts as the one coupling that quadratization turns it into.
        """
        formulation = self.formulation
        objective = formulation.build_energy(formulation.penalties[: formulation.soft_penalty_count])
        count = len(formulation.allocator)
        fields, field_magnitudes, couplings = np.zeros(count), np.zeros(count), []
        for block in objective.blocks:
            biases = block.coefficient / 2 ** min(block.degree, 2)
            if block.degree > 1:
                couplings.append(biases)
            for column in block.variables.T if block.degree <= 2 else ():
                fields += np.bincount(column, biases, count)
                field_magnitudes += np.bincount(column, np.abs(biases), count)
        return np.abs(np.concatenate([fields[np.abs(fields) > _CANCELLATION_TOLERANCE * field_magnitudes], *couplings]))

    def with_weights(self, weights: Floats) -> EncodedBqm:
        """Return this BQM with other automatic `weights`, which are not proved sufficient."""
        penalties, start = [], 0
        for penalty in self.penalties:
            stop = start + len(penalty) * penalty.automatic
            penalties.append(replace(penalty, weight=weights[start:stop]) if penalty.automatic else penalty)
            start = stop
        return EncodedBqm(self.formulation, penalties)

    def _allocate_products(self, triples: Ints) -> None:
        first = len(self._allocator) - len(self.formulation.allocator)
        self._allocator.allocate(
            "auxiliary",
            np.full(len(triples), -1),
            lambda: [f"product:{first + number}" for number in range(len(triples))],
            lambda _, bits: bits[:, triples[:, 0]] & bits[:, triples[:, 1]],
        )


def select_columns(samples: dimod.SampleSet, labels: list[str]) -> Array:
    """Return the values (records, labels) of `samples` in the order of `labels`."""
    column = {label: index for index, label in enumerate(samples.variables)}
    try:
        return samples.record.sample[:, [column[label] for label in labels]]
    except KeyError as error:
        raise UsageError(f"the samples have no value for the bit {error}") from None


def _assemble_bqm(polynomial: Polynomials, labels: list[str]) -> dimod.BinaryQuadraticModel:
    """Build the BQM of a merged `polynomial`. dimod is fastest on a matrix, and many times slower on unsorted pairs."""
    count, offset = len(labels), float(polynomial.constant[0])
    biases, first, second, couplings = np.zeros(count), np.zeros(0, int), np.zeros(0, int), np.zeros(0)
    for block in polynomial.blocks:
        if block.degree == 1:
            biases[block.variables[:, 0]] = block.coefficient
        else:
            (first, second), couplings = block.variables.T, block.coefficient
    if count * count < MAX_DENSE_CELLS_PER_PAIR * len(couplings):
        matrix = np.zeros((count, count))
        matrix.ravel()[first * count + second] = couplings
        bqm = dimod.BinaryQuadraticModel(biases, matrix, offset, dimod.BINARY)
    else:
        bqm = dimod.BinaryQuadraticModel.from_numpy_vectors(biases, (first, second, couplings), offset, dimod.BINARY)
    return bqm.relabel_variables(dict(enumerate(labels)))
