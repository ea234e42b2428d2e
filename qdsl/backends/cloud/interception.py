"""Routing the cloud client's submissions to the solve that caused them.

Every Ocean sampler, inside any composite, sends its problems through `Client._submit`. The client has no public hook
that can refuse a problem, so that method is wrapped. Outside `intercept_submissions` the wrapper changes nothing.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from dwave.cloud.client.base import Client


class SubmissionHandler(Protocol):
    def submit(self, client: Client, body: Future[bytes], computation: Any) -> None:
        """Solve the encoded problem `body` and resolve `computation`, the client's future, or raise."""

    def wait_for_upload(self, upload: Future[str]) -> None:
        """Return when `upload` is done, or raise."""


_context_handler: ContextVar[SubmissionHandler | None] = ContextVar("submission_handler", default=None)
_client_handlers: list[tuple[Client, SubmissionHandler]] = []
"""For threads that a sampler starts, which do not inherit the context."""


@contextmanager
def intercept_submissions(handler: SubmissionHandler, clients: Iterable[Client]) -> Iterator[None]:
    """Give `handler` every submission of this thread, and those of `clients` from threads with no handler."""
    entries = [(client, handler) for client in clients]
    _client_handlers.extend(entries)
    token = _context_handler.set(handler)
    try:
        yield
    finally:
        _context_handler.reset(token)
        for entry in entries:
            _client_handlers.remove(entry)


def _find_handler(client: Client) -> SubmissionHandler | None:
    return _context_handler.get() or next((handler for key, handler in _client_handlers[:] if key is client), None)


def _wrap_submit(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def submit(client: Client, body: Future[bytes], computation: Any) -> None:
        if handler := _find_handler(client):
            handler.submit(client, body, computation)
        else:
            original(client, body, computation)

    return submit


def _wrap_upload(original: Callable[..., Future[str]]) -> Callable[..., Future[str]]:
    @functools.wraps(original)
    def upload(client: Client, *args: Any, **kwargs: Any) -> Future[str]:
        future = original(client, *args, **kwargs)
        if handler := _context_handler.get():
            handler.wait_for_upload(future)
        return future

    return upload


Client._submit = _wrap_submit(Client._submit)
Client.upload_problem_encoded = _wrap_upload(Client.upload_problem_encoded)
