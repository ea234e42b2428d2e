"""One problem's life on SAPI: submitted once, polled with retries, and cancelled on request."""

import itertools
import json
import math
import threading
import time
import uuid
import zlib
from concurrent.futures import wait
from contextlib import suppress
from typing import Any

import requests
from dwave.cloud import exceptions

from qdsl.backends.cloud.connection import is_throttled
from qdsl.backends.cloud.limits import MICROSECOND
from qdsl.backends.interruption import SamplingStopped, start_daemon

_FIRST_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.05, 8.0
_MAX_OUTAGE_SECONDS = 300.0
_LONG_POLL_SECONDS, _POLL_PAUSE_SECONDS = 1, 0.02
_CANCEL_WAIT_SECONDS = 0.5
_RESULT_LATENCY_SECONDS = 1.0

_UNSENT, _UNKNOWN = "UNSENT", "UNKNOWN"
"""Besides SAPI's statuses: the service does not have the problem; it may have, but no reply said so."""
_ONGOING_STATUSES = ("PENDING", "IN_PROGRESS")
_UNCHARGED_STATUSES = (_UNSENT, "CANCELLED", "FAILED")


class CloudJob:
    """`run` blocks on one thread, and `cancel` is called from another."""

    def __init__(self, client: Any, request: dict[str, Any], estimated_seconds: float) -> None:
        self._client, self._estimated_seconds = client, estimated_seconds
        # A unique label identifies the problem if the reply to its submission is lost.
        self.label = f"{request.get('label') or 'qdsl'} {uuid.uuid4().hex[:12]}"
        self._request: dict[str, Any] = request | {"label": self.label}
        self.id: str | None = None
        self.status = _UNSENT
        self.reply: dict[str, Any] = {}
        """The last problem resource that the service sent."""
        self.timing: dict[str, Any] = {}
        """The times that the service reported, in microseconds."""
        self._reported_seconds: float | None = None
        self._expected_end = -math.inf
        self._is_cancelled, self._is_submission_over = threading.Event(), threading.Event()
        self._status_lock = threading.Lock()

    @property
    def was_sent(self) -> bool:
        return self.status != _UNSENT

    @property
    def is_charged(self) -> bool:
        return self.status not in _UNCHARGED_STATUSES

    @property
    def is_charge_estimated(self) -> bool:
        return self.is_charged and self._reported_seconds is None

    @property
    def charged_seconds(self) -> float:
        """What the service reported or, for a problem that may still run, the estimate."""
        return self._estimated_seconds if self.is_charge_estimated else self._reported_seconds or 0.0

    @property
    def is_about_to_finish(self) -> bool:
        """Whether the problem has left the queue, and its estimated run time has not yet passed."""
        return time.monotonic() < self._expected_end

    def run(self) -> None:
        """Submit the problem and poll until `reply` has its answer, or until it is cancelled."""
        with self._client.create_session() as session:
            try:
                self._submit(session)
            finally:
                self._request = {}
                self._is_submission_over.set()
            while self.status in _ONGOING_STATUSES:
                if self._is_cancelled.wait(_POLL_PAUSE_SECONDS):
                    return
                path = f"problems/?id={self.id}&timeout={_LONG_POLL_SECONDS}"
                self._update(self._get_with_retries(session, "problems", path)[0])
            if self.status == "COMPLETED" and "answer" not in self.reply:
                self._update(self._get_with_retries(session, "problem", f"problems/{self.id}/"))
        if self.status == "CANCELLED":
            raise exceptions.CanceledFutureError
        if self.status != "COMPLETED":
            raise _create_failure(self.reply.get("error_message", f"its status is {self.status}"))

    def cancel(self) -> None:
        """Stop polling and cancel the problem. The request continues in the background if the service is slow."""
        self._is_cancelled.set()
        wait([start_daemon(self._send_cancellation)], _CANCEL_WAIT_SECONDS)

    def _submit(self, session: Any) -> None:
        """Post the problem. Only a 429 shows that the service did not take it, so no other failure is resent."""
        data, headers = json.dumps([self._request]).encode(), {}
        if self._client.config.compress_qpu_problem_data:
            data, headers = zlib.compress(data), {"Content-Encoding": "deflate"}
        start = time.monotonic()
        for attempt in itertools.count():
            if self._is_cancelled.is_set():
                raise SamplingStopped
            self.status = _UNKNOWN
            try:
                (reply,) = _send(session, "POST", "problems", "problems/", data=data, headers=headers)
                _raise_for_error(reply)
            except requests.RequestException as error:
                if _is_transient(error) and not is_throttled(error):
                    with suppress(requests.RequestException, IndexError):
                        self._update(self._find_by_label(session)[0])
                        return
                    raise
                self.status = _UNSENT
                if not is_throttled(error):
                    is_refusal = type(error) is exceptions.SolverError
                    raise _create_failure(str(error)) if is_refusal else error from None
                self._wait_to_retry(error, attempt, start, self._is_cancelled)
            else:
                self._update(reply)
                return

    def _find_by_label(self, session: Any) -> list[dict[str, Any]]:
        replies = _send(session, "GET", "problems", "problems/", params={"label": self.label})
        return [reply for reply in replies if reply.get("label") == self.label]

    def _send_cancellation(self) -> None:
        self._is_submission_over.wait()
        if self.status not in _ONGOING_STATUSES:
            return
        with self._client.create_session() as session:
            (reply,) = self._send_with_retries(
                threading.Event(), session, "DELETE", "problems", "problems/", data=json.dumps([self.id])
            )
            if reply.get("error_code") == requests.codes.conflict:  # it finished first
                reply = _send(session, "GET", "problem", f"problems/{self.id}/")
            if "status" in reply:  # a running problem gives error code 202, and may still complete
                self._update(reply)

    def _get_with_retries(self, session: Any, resource: str, path: str) -> Any:
        return self._send_with_retries(self._is_cancelled, session, "GET", resource, path)

    def _send_with_retries(self, stop: threading.Event, *args: Any, **kwargs: Any) -> Any:
        """Send an idempotent request, and repeat it after transient failures until `stop` is set."""
        start = time.monotonic()
        for attempt in itertools.count():
            try:
                return _send(*args, **kwargs)
            except requests.RequestException as error:
                if not _is_transient(error):
                    raise
                self._wait_to_retry(error, attempt, start, stop)

    def _wait_to_retry(
        self, error: requests.RequestException, attempt: int, start: float, stop: threading.Event
    ) -> None:
        """Back off exponentially, or as `Retry-After` asks. Raise `error` if the outage since `start` is too long."""
        delay = min(_FIRST_RETRY_SECONDS * 2**attempt, _MAX_RETRY_SECONDS)
        if error.response is not None and (header := error.response.headers.get("Retry-After", "")).isdigit():
            delay = max(delay, int(header))
        if time.monotonic() + delay - start > _MAX_OUTAGE_SECONDS:
            raise error
        if stop.wait(delay):
            raise SamplingStopped

    def _update(self, reply: dict[str, Any]) -> None:
        _raise_for_error(reply)
        with self._status_lock:
            is_final = self.status not in (_UNKNOWN, *_ONGOING_STATUSES)
            if is_final and "answer" not in reply:  # a poll that a cancellation overtook
                return
            self.id, self.status, self.reply = reply["id"], reply["status"], reply
            if self.status != "PENDING" and math.isinf(self._expected_end):
                self._expected_end = time.monotonic() + self._estimated_seconds + _RESULT_LATENCY_SECONDS
            if answer := reply.get("answer"):
                timing = answer["data"].get("info", {}) if answer.get("format") == "bq" else answer.get("timing", {})
                self.timing = {name: value for name, value in timing.items() if isinstance(value, int | float)}
                microseconds = timing.get("charge_time") or timing.get("qpu_access_time")
                self._reported_seconds = microseconds * MICROSECOND if microseconds else None


def _send(session: Any, method: str, resource: str, path: str, **kwargs: Any) -> Any:
    """Send one request for the media type of `resource`, and return the reply's JSON."""
    session.set_accept(f"application/vnd.dwave.sapi.{resource}+json", ask_version="3.0.0", accept_version="~=3.0")
    response = session.request(method, path, **kwargs)
    if response.status_code == requests.codes.unauthorized:
        raise exceptions.SolverAuthenticationError(error_code=response.status_code)
    if not response.ok:
        message = response.text
        with suppress(ValueError, KeyError, TypeError):
            message = response.json()["error_msg"]
        raise exceptions.SolverError(error_msg=message, error_code=response.status_code, response=response)
    return response.json()


def _raise_for_error(reply: dict[str, Any]) -> None:
    """Raise the error that a successful response gives for one problem of its list."""
    if "error_code" in reply and "error_msg" in reply:
        raise exceptions.SolverError(error_msg=reply["error_msg"], error_code=reply["error_code"])


def _is_transient(error: requests.RequestException) -> bool:
    """Return True for throttling, a server error, a timeout, a lost connection or a malformed response."""
    code = getattr(error, "error_code", None)
    return code is None or code >= requests.codes.server_error or code == requests.codes.timeout or is_throttled(error)


def _create_failure(message: str) -> exceptions.SolverError:
    is_offline = "solver is offline" in message.lower()
    return exceptions.SolverOfflineError(message) if is_offline else exceptions.SolverFailureError(message)
