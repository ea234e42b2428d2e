"""The cloud budget of one solve, and the record of every problem that it submitted."""

import base64
import json
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

import numpy as np

from qdsl._utils.text import format_count
from qdsl.backends.cloud.connection import suppress_client_logging, translate_error
from qdsl.backends.cloud.interception import intercept_submissions
from qdsl.backends.cloud.job import CloudJob
from qdsl.backends.cloud.limits import estimate_qpu_seconds
from qdsl.backends.hardware_settings import HardwareSettings
from qdsl.backends.interruption import SamplingStopped, raise_if_exhausted, start_daemon, wait_for
from qdsl.errors import BackendError, Diagnostic, QdslError
from qdsl.search.budget import Budget
from qdsl.search.settings import Settings

_DEFAULT_QPU_BUDGET_SECONDS, _DEFAULT_HYBRID_BUDGET_SECONDS = 10.0, 60.0
_DEFAULT_MAX_TIME_LIMIT_HOURS = 24
_DURATION_PARAMETERS = {"annealing_time", "anneal_schedule"}


class CloudAccount:
    """Takes each problem from the client, and submits it only if the budget covers it."""

    def __init__(self, solvers: Sequence[Any], hardware: HardwareSettings, solve_settings: Settings) -> None:
        self.solvers = list(solvers)
        """Those that the sampler was seen to hold, and any other that it has used."""
        self._hardware, self._settings = hardware, solve_settings
        self.step_budget = Budget()
        """The share of the time limit that a hybrid solver is asked to use."""
        self.notes: list[str] = []
        self._jobs: list[CloudJob] = []
        self._announced_count = 0
        self._submission_lock = threading.Lock()

    @property
    def spent_seconds(self) -> float:
        return sum(job.charged_seconds for job in self._jobs)

    @property
    def remaining_seconds(self) -> float:
        return min(map(self._get_limit, self.solvers)) - self.spent_seconds

    @property
    def is_stopped(self) -> bool:
        return self._settings.budget.is_exhausted()

    @contextmanager
    def intercept(self) -> Iterator[None]:
        with suppress_client_logging(), intercept_submissions(self, [solver.client for solver in self.solvers]):
            yield

    def approve_batch(self, solver: Any, count: int, seconds: float) -> None:
        """Announce the next `count` submissions to `solver`, of `seconds` in all, or raise if over budget."""
        line = self._check_budget(solver, count, seconds)
        if self._settings.announce is Settings.announce:  # no callback was given, and no spending may be silent
            print(line, file=sys.stderr, flush=True)
        else:
            self._settings.announce(line)
        self._announced_count = count

    def submit(self, client: Any, body: Future[bytes], computation: Any) -> None:
        """Solve the encoded problem `body`, and give the answer to `computation`, the client's future."""
        solver = computation.solver
        with self._submission_lock:
            if not any(solver is known for known in self.solvers):
                self.solvers.append(solver)
            request = json.loads(wait_for(body, self._settings.budget.is_exhausted))
            raise_if_exhausted(self._settings.budget)
            seconds = self._apply_settings(solver, request)
            if self._announced_count:  # the earlier problems of the batch may have cost more than their estimates
                self._check_budget(solver, 1, seconds)
            else:
                self.approve_batch(solver, 1, seconds)
            self._announced_count -= 1
            job = CloudJob(client, request, seconds)
            self._jobs.append(job)
            self._run_job(job)
        computation.id, computation.label, computation.remote_status = job.id, job.label, job.status
        for attribute, key in (("time_received", "submitted_on"), ("time_solved", "solved_on")):
            with suppress(KeyError, TypeError, ValueError):  # only the problem inspector reads these
                setattr(computation, attribute, datetime.fromisoformat(job.reply[key]))
        computation._set_message(job.reply)
        job.reply = {}

    def wait_for_upload(self, upload: Future[str]) -> None:
        wait_for(upload, self._settings.budget.is_exhausted)

    def translate_error(self, error: BaseException) -> BackendError:
        return translate_error(error, [solver.client.config.token for solver in self.solvers])

    def get_summary(self) -> dict[str, Any]:
        """Return the result's `cloud` key. `submissions` counts the problems that were charged."""
        if not self.solvers:
            return {}
        problems = [
            {"id": job.id, "status": job.status, "seconds": job.charged_seconds, "estimated": job.is_charge_estimated}
            | {"label": job.label, "timing": job.timing}
            for job in self._jobs
            if job.was_sent
        ]
        cloud = {
            "solver": ", ".join(dict.fromkeys(solver.name for solver in self.solvers)),
            "submissions": sum(job.is_charged for job in self._jobs),
            "seconds": self.spent_seconds,
            "problems": problems,
        }
        graph_id = getattr(self.solvers[0], "graph_id", None)
        return {"cloud": cloud | ({"graph_id": graph_id} if graph_id else {})}

    def annotate_error(self, error: BaseException) -> None:
        """Add the id, status and charge of every submitted problem to the text of `error`."""
        if descriptions := [_describe_job(job) for job in self._jobs if job.was_sent]:
            message = f"{self.spent_seconds:.3g} s of solver time were charged, for {'; '.join(descriptions)}"
            if isinstance(error, QdslError):
                error.diagnostics += (Diagnostic(message, severity="note"),)
            else:
                error.add_note(message)

    def _run_job(self, job: CloudJob) -> None:
        """Wait for the answer of `job`, and cancel it if the wait ends in any other way."""
        budget = self._settings.budget

        def should_cancel() -> bool:
            # A running problem is charged in any case, so after the deadline it still gets its estimated time.
            return budget.is_interrupted() or (budget.is_exhausted() and not job.is_about_to_finish)

        try:
            wait_for(start_daemon(job.run), should_cancel)
            return
        except BaseException as error:
            job.cancel()
            if "answer" in job.reply and isinstance(error, Exception):  # it completed before the cancellation
                return
            if not isinstance(error, SamplingStopped) and isinstance(error, Exception):
                failure = self.translate_error(error)
            else:
                if job.was_sent:
                    reason = (
                        "an interrupt" if budget.is_interrupted() or not budget.is_exhausted() else "the time limit"
                    )
                    self.notes.append(f"{reason} ended the wait for {_describe_job(job)}")
                raise
        # Raised outside the handler so that the cause, whose text may quote the token, is not chained to it.
        raise failure

    def _apply_settings(self, solver: Any, request: dict[str, Any]) -> float:
        """Add the settings that the sampler did not pass on to `request`, and return its estimated seconds."""
        parameters = request["params"]
        if self._hardware.label:
            request["label"] = self._hardware.label
        defaults = self._hardware.get_solver_parameters()
        if parameters.keys() & _DURATION_PARAMETERS or not _is_qpu(solver):
            defaults = {name: value for name, value in defaults.items() if name not in _DURATION_PARAMETERS}
        parameters |= {name: value for name, value in defaults.items() if name not in parameters}
        if _is_qpu(solver):
            fields = np.frombuffer(base64.b64decode(request["data"]["lin"]), "<f8")  # NaN for an unused qubit
            return estimate_qpu_seconds(solver, int(np.isfinite(fields).sum()), parameters)
        if parameters.get("time_limit") is None:
            raise BackendError(f"a problem for {solver.name} has no `time_limit`, so its cost cannot be budgeted")
        if self.step_budget.has_deadline:
            max_seconds = 3600 * solver.properties.get("maximum_time_limit_hrs", _DEFAULT_MAX_TIME_LIMIT_HOURS)
            seconds = min(self.step_budget.remaining_seconds, self._get_limit(solver) - self.spent_seconds, max_seconds)
            parameters["time_limit"] = max(parameters["time_limit"], seconds)
        return float(parameters["time_limit"])

    def _get_limit(self, solver: Any) -> float:
        if self._hardware.budget is not None:
            return self._hardware.budget
        return _DEFAULT_QPU_BUDGET_SECONDS if _is_qpu(solver) else _DEFAULT_HYBRID_BUDGET_SECONDS

    def _check_budget(self, solver: Any, count: int, seconds: float) -> str:
        """Return a line that states the cost, or raise `BackendError` if `seconds` exceeds the remaining budget."""
        kind = "QPU time" if _is_qpu(solver) else "solver time"
        cost = f"{format_count(count, 'submission')} to {solver.name}, about {seconds:.3g} s of {kind}"
        limit = self._get_limit(solver)
        remaining = limit - self.spent_seconds
        balance = f"{max(remaining, 0):.3g} s left of the budget of {limit:.3g} s"
        if seconds > remaining:
            hint = "raise it with `--budget SECONDS`, or `budget=` in Python"
            raise BackendError(f"stopped before {cost}, with {balance}", hint=hint)
        return f"{cost}; {balance}"


def _is_qpu(solver: Any) -> bool:
    return "ising" in solver.supported_problem_types


def _describe_job(job: CloudJob) -> str:
    name = f"problem {job.id}" if job.id else f"the problem labelled {job.label!r}"
    charge = f"{'an estimated ' if job.is_charge_estimated else ''}{job.charged_seconds:.3g} s"
    return f"{name} ({job.status}, {charge})"
