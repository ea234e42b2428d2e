"""`--cluster` and `--jobs`: the executor for a command's independent tasks."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

import click

from qdsl._utils.optional_imports import import_optional
from qdsl.cli import streams
from qdsl.errors import BackendError, UsageError

if TYPE_CHECKING:
    from concurrent.futures import Executor

_CONNECT_TIMEOUT_SECONDS = 10

cluster_option = click.option("--cluster", metavar="ADDRESS", help="Run independent work on this Dask scheduler.")


def open_executor(cluster: str | None, jobs: int = 1) -> AbstractContextManager[Executor | None]:
    """Return a context manager for the Dask scheduler at `cluster`, for `jobs` processes, or for no executor."""
    if jobs == 1:
        return nullcontext() if cluster is None else _connect_cluster(cluster)
    if cluster is not None:
        raise UsageError("--cluster and --jobs are mutually exclusive")
    from qdsl.cli.workers import open_worker_pool

    return open_worker_pool(jobs)


@contextmanager
def _connect_cluster(address: str) -> Iterator[Executor]:
    import logging
    from concurrent.futures import CancelledError

    distributed = import_optional("distributed", "cluster")
    for name in ("distributed", "distributed.client", "tornado.application"):
        logging.getLogger(name).setLevel(logging.CRITICAL)  # they log a lost connection as pages of tracebacks
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BackendError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        if not client.nthreads():
            streams.print_error(f"waiting for a worker to join {address}")
        try:
            yield client.get_executor(pure=False)
        except distributed.KilledWorker as error:
            raise BackendError(f"a run repeatedly terminated its worker: {error}") from error
        except CancelledError as error:
            raise BackendError(f"lost the Dask scheduler at {address}") from error
