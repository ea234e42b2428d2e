import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import dimod
import numpy as np
import pytest

import qdsl
from qdsl.solvers.cuda.device import open_device

RING = """
    spin s[9]
    param w = [3.1, -1.7, 2.3, 1.9, -2.9, 1.3, 2.1, -1.1, 2.7]
    minimize w[i] * s[i] * s[(i + 1) % 9] + 0.3 * s[i] for i in range(9)
"""
KNAPSACK = """
    binary x[5]
    maximize [6, 5, 8, 9, 6] @ x
    constraint [2, 3, 6, 7, 5] @ x <= 11
"""
EXTERNAL_ENVIRONMENT = os.environ | {"NUMBA_ENABLE_CUDASIM": "0", "CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize("text", [RING, RING + "constraint s[0] == 1", KNAPSACK], ids=["qubo", "presolved", "bqm"])
def test_backend_matches_enumeration(device, text):
    model = qdsl.parse(text)
    result = model.solve("cuda", seed=1, reads=4, sweeps=12)
    assert result.objective == pytest.approx(model.solve("exact").objective)
    assert result.to_dict()["device"] == device.name


def test_default_effort_stops_at_lower_bound(device):
    result = qdsl.parse("binary x[14] minimize -x[i] * x[(i + 1) % 14] for i in range(14)").solve("cuda", seed=1)
    assert (result.status, result.objective) == ("optimal", -14)


@pytest.mark.parametrize("text", [RING, KNAPSACK], ids=["qubo", "bqm"])
def test_interrupt_ends_default_search(device, monkeypatch, text):
    launch, launches = device.launch, []
    monkeypatch.setattr(device, "launch", lambda *args, **options: launches.append(launch(*args, **options)))
    monkeypatch.setattr("qdsl.solvers.pacing._FIRST_SLICE_WORK", 1)
    model = qdsl.parse(text)
    result = model.solve("cuda", seed=1, interrupted=lambda: len(launches) > 2)
    assert len(launches) > 2
    assert result.objective == model.evaluate(result.values).objective


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_sampler_reaches_ground_state(device, vartype):
    bqm = dimod.generators.gnm_random_bqm(list("zyxwvutsrq"), 11, vartype, random_state=1)
    bqm.add_linear_from((variable, -0.6) for variable in bqm.variables)
    sampler = qdsl.CudaSampler()
    dimod.testing.assert_sampler_api(sampler)
    sampleset = sampler.sample(bqm, num_reads=11, num_sweeps=15, seed=2)
    assert len(sampleset) == 11
    dimod.testing.assert_sampleset_energies(sampleset, bqm)
    assert sampleset.first.energy == pytest.approx(dimod.ExactSolver().sample(bqm).first.energy)


def test_sampler_keeps_initial_states_without_sweeps(device):
    bqm, states = dimod.generators.ran_r(1, 5, seed=1), np.array([[1, -1, 1, 1, -1], [-1, -1, 1, -1, 1]])
    sampleset = qdsl.CudaSampler().sample(bqm, initial_states=(states, range(5)), num_sweeps=0)
    np.testing.assert_array_equal(sampleset.record.sample, states)


def test_command_without_gpu_exits_with_status_3(tmp_path):
    (tmp_path / "ring.qst").write_text(RING)
    command = [sys.executable, "-c", "from qdsl.cli import main; main()", "run", "ring.qst", "--backend", "cuda"]
    completed = subprocess.run(command, cwd=tmp_path, env=EXTERNAL_ENVIRONMENT, capture_output=True, text=True)
    assert completed.returncode == 3
    assert "NVIDIA GPU" in completed.stderr
    assert "Traceback" not in completed.stderr


def test_missing_driver_is_backend_error(monkeypatch):
    def free(pointer):
        raise RuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(runtime=SimpleNamespace(free=free))))
    with pytest.raises(qdsl.BackendError, match=r"no usable NVIDIA GPU.*cudaErrorInsufficientDriver"):
        open_device.__wrapped__()


def test_exhausted_memory_is_backend_error(device, monkeypatch):
    def upload(array):
        raise MemoryError("Out of memory allocating 1,024 bytes")

    monkeypatch.setattr(device, "upload", upload)
    with pytest.raises(qdsl.BackendError, match=r"too little free memory.*1,024 bytes"):
        qdsl.parse(RING).solve("cuda", seed=1)


def test_kernels_compile_without_device():
    command = [sys.executable, Path(__file__).with_name("compile_for_device.py"), "90"]
    completed = subprocess.run(command, env=EXTERNAL_ENVIRONMENT, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr
    magic_numbers = {name: magic for name, _, magic in map(str.split, completed.stdout.splitlines())}
    assert len(magic_numbers) == 8
    assert set(magic_numbers.values()) == {b"\x7fELF".hex()}
