"""Sweeps, starts and components on threads, processes and a Dask cluster."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from support.sweep_runs import BIN_DIRECTORY, build_sweep_arguments, read_rows, wait_for_rows

import qdsl
from qdsl.cli.app import execute_command


def restore_sigint():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a test run in the background inherits SIG_IGN


@pytest.mark.parametrize("interrupt", [True, False])
def test_workers_end_with_the_command(working_directory, interrupt):
    Path("m.qst").write_text("binary x[60] minimize x @ (random(60, 60) - 0.5) @ x")
    command = [
        BIN_DIRECTORY / "qdsl",
        *build_sweep_arguments(
            "runs.csv", "--backend=neal", "--jobs=2", over="time_limit=0.3,0.4,600,601,602,603,604,605", seeds=1
        ),
    ]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=restore_sigint
    ) as process:
        try:
            wait_for_rows("runs.csv", 2, process)
            os.killpg(process.pid, signal.SIGINT) if interrupt else process.kill()
            messages = process.communicate(timeout=60)[1]  # the workers hold this pipe too
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert "Traceback" not in messages
    assert (process.returncode, "same command" in messages) == ((130, True) if interrupt else (-signal.SIGKILL, False))


def test_processes_give_the_same_rows(working_directory):
    assert (
        execute_command(build_sweep_arguments("local.csv"))
        == execute_command(build_sweep_arguments("jobs.csv", "--jobs", "2"))
        == 0
    )
    assert read_rows("jobs.csv") == read_rows("local.csv")


COMPONENTS_MODEL = "param w = random(40, 12, 12) - 0.6 binary x[40, 12] minimize x[k] @ w[k] @ x[k] for k in range(40)"
MULTIMODAL_MODEL = "real x in [-6, 6] minimize sin(3 * x) + x^2 / 20"


def assert_same_solutions(executor):
    for text, settings in (
        (COMPONENTS_MODEL, {"backend": "neal", "reads": 2, "sweeps": 3}),
        (MULTIMODAL_MODEL, {"starts": 5}),
    ):
        model = qdsl.parse(text, seed=1)
        local, remote = (model.solve(seed=2, executor=choice, **settings) for choice in (None, executor))
        np.testing.assert_array_equal(local.values["x"], remote.values["x"])
        assert [p.objective for p in local.alternatives] == [p.objective for p in remote.alternatives]


def test_components_and_starts_on_threads():
    with ThreadPoolExecutor(2) as pool:
        assert_same_solutions(pool)


@pytest.fixture
def cluster(tmp_path_factory):
    """A scheduler and two workers on loopback, in a directory that contains none of the model's files."""
    from distributed import Client

    cluster_directory = tmp_path_factory.mktemp("cluster")
    common = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        "s.json",
    ]
    commands = [["scheduler", "--port", "0"], *[["worker", "--no-nanny", "--nthreads", "1"]] * 2]
    processes = [
        subprocess.Popen([BIN_DIRECTORY / "dask", *command, *common], cwd=cluster_directory, stderr=subprocess.DEVNULL)
        for command in commands
    ]
    try:
        with Client(scheduler_file=str(cluster_directory / "s.json"), set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            yield client, *processes[:2]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_dask_cluster_gives_the_same_results_though_a_worker_dies(working_directory, cluster):
    client, scheduler, worker = cluster
    assert_same_solutions(client.get_executor(pure=False))
    assert execute_command(build_sweep_arguments("local.csv", seeds=15)) == 0
    with subprocess.Popen(
        [BIN_DIRECTORY / "qdsl", *build_sweep_arguments("remote.csv", "--cluster", client.scheduler.address, seeds=15)]
    ) as process:
        wait_for_rows("remote.csv", 1, process)
        worker.send_signal(signal.SIGKILL)
    assert process.returncode == 0
    assert read_rows("remote.csv") == read_rows("local.csv")

    command = [
        BIN_DIRECTORY / "qdsl",
        *build_sweep_arguments("lost.csv", "--cluster", client.scheduler.address, seeds=500),
    ]
    client.close()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_for_rows("lost.csv", 1, process)
        scheduler.kill()
        messages = process.communicate(timeout=120)[1]
    assert (process.returncode, "lost the Dask scheduler" in messages, "Traceback" in messages) == (3, True, False), (
        messages
    )
