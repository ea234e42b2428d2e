"""Connecting to D-Wave's Solver API (SAPI), and its failures as messages that never contain the token."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import requests
from dwave.cloud import exceptions
from dwave.cloud.config import load_config

from qdsl.errors import BackendError

_SETUP_HINT = "run `dwave config create`, or set DWAVE_API_TOKEN; `--backend pegasus` emulates a QPU with no account"
_TOO_MANY_REQUESTS = 429


def create_sampler(class_names: Sequence[str], solver_name: str | None) -> Any:
    """Create the first `dwave.system` sampler of `class_names` for which the user's configuration selects a solver.

    With no token, nothing is contacted.
    """
    import dwave.system

    token = None
    try:
        with suppress_client_logging():
            if token := load_config().get("token"):
                config = {"solver": solver_name} if solver_name else {}
                for class_name in class_names[:-1]:
                    with suppress(exceptions.SolverNotFoundError, ValueError):  # a solver of another problem type
                        return getattr(dwave.system, class_name)(**config)
                return getattr(dwave.system, class_names[-1])(**config)
        failure = BackendError("no D-Wave API token is configured", hint=_SETUP_HINT)
    except Exception as error:
        failure = translate_error(error, [token or ""])
    # Raised outside the handler so that the cause, whose text may quote the token, is not chained to it.
    raise failure


@contextmanager
def suppress_client_logging() -> Iterator[None]:
    """Silence the client's logger, which logs the token at its lower levels."""
    logger = logging.getLogger("dwave.cloud")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def is_throttled(error: BaseException) -> bool:
    return getattr(error, "error_code", None) == _TOO_MANY_REQUESTS


def translate_error(error: BaseException, tokens: Iterable[str]) -> BackendError:
    """Return a `BackendError` that describes the client's `error`, with `tokens` redacted."""
    message, hint = _describe_error(error)
    for fragment in (fragment for token in tokens for fragment in token.split()):
        message = message.replace(fragment, "<token>")
    return BackendError(message, hint=hint)


def _describe_error(error: BaseException) -> tuple[str, str | None]:
    if isinstance(error, exceptions.ProblemUploadError) and error.__cause__:
        return _describe_error(error.__cause__)
    if isinstance(error, exceptions.ConfigFileError):  # its text quotes the file
        return "D-Wave's configuration file cannot be read", "`dwave config ls` lists the files in use"
    if isinstance(error, exceptions.SolverAuthenticationError | requests.exceptions.InvalidHeader | UnicodeEncodeError):
        return "D-Wave's service did not accept the API token", _SETUP_HINT
    if isinstance(error, exceptions.SolverNotFoundError):
        return "no such D-Wave solver is online", "`dwave solvers --list` shows those that are; `--solver` selects one"
    if isinstance(error, exceptions.SolverOfflineError):
        return "the D-Wave solver has gone offline", "try again later, or select another with `--solver`"
    if isinstance(error, exceptions.CanceledFutureError):
        return "the problem was cancelled on D-Wave's service, not by this solve", None
    if is_throttled(error):
        return f"D-Wave's service is throttling requests (HTTP 429): {error}", "try again later"
    if isinstance(error, exceptions.SolverFailureError):
        return f"the D-Wave solver rejected the problem: {error}", None
    if isinstance(error, requests.ConnectionError | exceptions.RequestTimeout):
        return "D-Wave's service could not be reached, or timed out", "`dwave ping` tests the connection"
    if isinstance(error, requests.RequestException):
        return f"the call to D-Wave's service failed: {str(error) or type(error).__name__}", None
    return f"the sampler failed: {type(error).__name__}: {error}", None
