"""Samplers passed from Python are budgeted and get their settings, however deeply they are wrapped."""

from concurrent.futures import ThreadPoolExecutor

import dimod
import pytest
from dwave.preprocessing import ScaleComposite, SpinReversalTransformComposite
from dwave.system import (
    AutoEmbeddingComposite,
    DWaveCliqueSampler,
    DWaveSampler,
    EmbeddingComposite,
    FixedEmbeddingComposite,
    LazyFixedEmbeddingComposite,
    LeapHybridSampler,
)
from minorminer.busclique import find_clique_embedding

import qdsl
from qdsl.errors import BackendError, UsageError

MODEL = "binary x[5]\nenergy ([1, 2, 4, 8, 16] @ x - 21)^2"


class OpaqueSampler:
    """Declares no QPU parameter, and hides its child in a closure."""

    def __init__(self, child):
        self.parameters = {"num_reads": []}
        self.sample = lambda bqm, num_reads: child.sample(bqm, num_reads=num_reads)


class ThreadedSampler:
    def __init__(self, child):
        self.parameters, self._child = child.parameters, child

    def sample(self, bqm, **arguments):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self._child.sample, bqm, **arguments).result()


def fix_embedding(qpu, labels):
    return FixedEmbeddingComposite(qpu, find_clique_embedding(labels, qpu.to_networkx_graph(), use_cache=False))


WRAPPERS = {
    "embedding": EmbeddingComposite,
    "auto": AutoEmbeddingComposite,
    "lazy": LazyFixedEmbeddingComposite,
    "fixed by label": lambda qpu: fix_embedding(qpu, [f"x[{index}]" for index in range(5)]),
    "fixed by index": lambda qpu: fix_embedding(qpu, 8),
    "nested": lambda qpu: dimod.TrackingComposite(EmbeddingComposite(SpinReversalTransformComposite(qpu))),
    "no embedding": ScaleComposite,
    "opaque": lambda qpu: OpaqueSampler(EmbeddingComposite(qpu)),
    "threaded": lambda qpu: ThreadedSampler(EmbeddingComposite(qpu)),
    "clique": None,
}


@pytest.mark.parametrize("kind", WRAPPERS)
def test_a_wrapped_qpu_is_budgeted_and_gets_the_annealing_time(service, kind):
    with service.create_sampler(DWaveCliqueSampler if kind == "clique" else DWaveSampler) as qpu:
        sampler, model = qpu if kind == "clique" else WRAPPERS[kind](qpu), qdsl.parse(MODEL)
        with pytest.raises(BackendError, match="budget of 0 s"):
            model.solve(sampler, budget=0)
        assert not service.problems
        result = model.solve(sampler, seed=1, annealing_time=77, reads=200, time_limit=1000).to_dict()
    assert result["objective"] == 0 and not any("did not use" in note for note in result["notes"])
    assert {problem["annealing_time"] for problem in service.charged} == {77}
    assert [problem["id"] for problem in result["cloud"]["problems"]] == list(service.problems)
    assert result["cloud"]["seconds"] == pytest.approx(sum(problem["seconds"] for problem in service.charged))


def test_each_submission_of_a_composite_counts_against_the_budget(service):
    with service.create_sampler(DWaveSampler) as qpu, pytest.raises(BackendError, match="stopped before") as caught:
        sampler = EmbeddingComposite(SpinReversalTransformComposite(qpu))
        qdsl.parse(MODEL).solve(sampler, spin_reversals=50, budget=0.1)
    assert 0.05 < sum(problem["seconds"] for problem in service.charged) <= 0.1
    assert all(problem_id in str(caught.value) for problem_id in service.problems)


def test_a_composite_is_held_to_the_qpus_limits(service):
    with service.create_sampler(DWaveSampler) as qpu:
        with pytest.raises(UsageError, match="not 5000"):
            qdsl.parse(MODEL).solve(EmbeddingComposite(qpu), annealing_time=5000)
        result = qdsl.parse(MODEL).solve(EmbeddingComposite(qpu), annealing_time=2000, reads=1000, chain_strength=1e-3)
    assert len(result.energies) == sum(problem["num_reads"] for problem in service.charged) == 1000
    assert any("of 1,000 reads had a broken chain" in note for note in result.notes)


@pytest.mark.parametrize("wrap", [lambda sampler: sampler, dimod.TrackingComposite])
def test_a_hybrid_sampler_gets_the_time_limit_within_the_budget(service, wrap):
    with service.create_sampler(LeapHybridSampler) as hybrid:
        with pytest.raises(BackendError, match=r"budget of 0\.5 s"):
            qdsl.parse(MODEL).solve(wrap(hybrid), budget=0.5)
        result = qdsl.parse(MODEL).solve(wrap(hybrid), time_limit=1000, budget=20)
    assert [problem["time_limit"] for problem in service.charged] == [20]
    assert (result.objective, result.to_dict()["cloud"]["seconds"]) == (0, 20)


def test_the_sampler_is_unaffected_outside_a_solve(service):
    with service.create_sampler(DWaveSampler) as qpu:
        with pytest.raises(BackendError):
            qdsl.parse(MODEL).solve(qpu, budget=0)
        assert len(qpu.sample_ising({qpu.nodelist[0]: 1}, {})) == 1
