"""A loopback fake of D-Wave's Solver API, which validates, queues, throttles and cancels as its REST manual says.

The rules for solver parameters are from the page "QPU Solver Parameters" of D-Wave's documentation.
"""

import base64
import hashlib
import io
import itertools
import json
import threading
import time
import zlib
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import dimod
import dwave.optimization
import numpy as np
from dwave.cloud.solver import StructuredSolver
from dwave.cloud.testing import mocks
from dwave.system.coupling_groups import coupling_groups
from dwave.system.samplers.dwave_sampler import qpu_graph
from scipy.optimize import milp

from qdsl.backends.annealing_sampler import AnnealingSampler

TOKEN = "TEST-0123456789abcdef"
STALL_SECONDS = 1.5
_FIELD_PER_FLUX, _FROZEN_FRACTION, _NONLINEAR_STATE_COUNT = 1e4, 0.9, 600

_LIMITS = {
    "category": "qpu",
    "supported_problem_types": ["ising", "qubo"],
    "h_range": [-4.0, 4.0],
    "j_range": [-1.0, 1.0],
    "extended_j_range": [-2.0, 1.0],
    "num_reads_range": [1, 10_000],
    "annealing_time_range": [0.5, 2000.0],
    "max_anneal_schedule_points": 12,
    "problem_run_duration_range": [0.0, 1_000_000.0],
    "problem_timing_data": mocks.qpu_problem_timing_data("advantage"),
    "fast_anneal_time_range": [0.005, 2000.0],
    "default_annealing_time": 20.0,
    "default_programming_thermalization": 1000.0,
    "default_readout_thermalization": 0.0,
    "readout_thermalization_range": [0.0, 10_000.0],
    "parameters": dict.fromkeys(
        [
            *("num_reads", "auto_scale", "annealing_time", "anneal_schedule", "answer_mode", "readout_thermalization"),
            *("fast_anneal", "anneal_offsets", "flux_biases", "initial_state", "reinitialize_state", "h_gain_schedule"),
        ],
        "",
    ),
}


def make_pegasus_solver(name="small_pegasus", size=6):
    return _add_defects(mocks.qpu_pegasus_solver_data(size, name=name, per_qubit_coupling_range=[-18, 15], **_LIMITS))


def make_zephyr_solver(name="small_zephyr", size=3):
    return _add_defects(mocks.qpu_zephyr_solver_data(size, name=name, per_group_coupling_range=[-13, 10], **_LIMITS))


def make_minimal_solver():
    """Return a solver with no timing model, run-time limit or `auto_scale`."""
    return mocks.qpu_pegasus_solver_data(4, name="bare")


def _add_defects(solver):
    """Remove a few qubits and couplers from `solver`, as on a real QPU."""
    properties, random = solver["properties"], np.random.default_rng(0)
    qubits = {qubit for qubit in properties["qubits"] if random.random() > 0.02}
    properties["qubits"] = sorted(qubits)
    properties["num_qubits"] = qubit_count = max(properties["num_qubits"], max(qubits) + 1)
    properties["anneal_offset_ranges"] = [[-0.5, 0.4] if qubit in qubits else [0, 0] for qubit in range(qubit_count)]
    properties["couplers"] = [pair for pair in properties["couplers"] if qubits >= {*pair} and random.random() > 0.002]
    return solver


class RejectedError(Exception):
    pass


class FakeSapiServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        hybrid = mocks.hybrid_bqm_solver_data(maximum_number_of_variables=500)
        hybrids = (hybrid, mocks.hybrid_cqm_solver_data(), mocks.hybrid_nl_solver_data())
        self.solvers = {
            each["identity"]["name"]: each for each in (make_pegasus_solver(), make_zephyr_solver(), *hybrids)
        }
        self.models = []
        """The decoded model of each problem that a QPU, the CQM solver or the nonlinear solver received."""
        self._answer_files = {}
        self.requests = []
        self.problems = {}
        """Each problem's resource, by id."""
        self.charged = []
        """The parameters of each completed problem, with its id, solver and seconds."""
        self.fail_after, self.failure_message = None, ""
        """After that many completed problems, every other fails with this message."""
        self.statuses = ()
        """What a new problem's submission and polls report, in turn, before it is solved. May be infinite."""
        self.faults = []
        """Each (method, fault) replaces the reply to one request about problems: an HTTP status, "stall" or "drop"."""
        self.uploads = {}
        self._queue, self._lock = {}, threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.server_port}/"

    def create_sampler(self, sampler_class, **config):
        return sampler_class(endpoint=self.endpoint, token=TOKEN, config_file=False, **config)

    def get_statuses(self):
        return [problem["status"] for problem in self.problems.values()]

    def pop_fault(self, method, path):
        if path[0] == "problems" and self.faults and self.faults[0][0] == method:
            return self.faults.pop(0)[1]

    def route(self, method, path, query, body):
        match method, path:
            case "GET", ["solvers", "remote"]:
                return list(self.solvers.values())
            case "GET", ["solvers", "remote", name]:
                return self.solvers.get(name)
            case "POST", ["problems"]:
                return [self._submit(request) for request in json.loads(body)]
            case "GET", ["problems"] if "label" in query:
                matches = [each for each in self.problems.values() if query["label"][0] in each["label"]]
                return list(map(_omit_answer, matches))
            case "GET", ["problems"]:
                return [_omit_answer(self._advance(problem_id)) for problem_id in query["id"][0].split(",")]
            case "GET", ["problems", problem_id]:
                return self.problems.get(problem_id)
            case "GET", ["problems", problem_id, "answer", "data"]:
                return self._answer_files.get(problem_id)
            case "DELETE", ["problems"]:
                return [self._cancel(problem_id) for problem_id in json.loads(body)]
            case "POST", ["bqm", "multipart"]:
                self.uploads[upload := f"upload{len(self.uploads)}"] = {}
                return {"id": upload}
            case "PUT", ["bqm", "multipart", upload, "part", number]:
                self.uploads[upload][int(number)] = body
                return {}
            case "GET", ["bqm", "multipart", upload, "status"]:
                parts = self.uploads[upload].items()
                sums = [{"part_number": number, "checksum": hashlib.md5(part).hexdigest()} for number, part in parts]
                return {"status": "UPLOAD_IN_PROGRESS", "parts": sums}
            case "POST", ["bqm", "multipart", _, "combine"]:
                return {}

    def _submit(self, request):
        problem_id = f"problem-{len(self.problems)}"
        self._queue[problem_id] = request, iter(self.statuses)
        described = {"type": request["type"], "solver": request["solver"], "label": request.get("label", "")}
        self.problems[problem_id] = {"id": problem_id, "status": "PENDING", "submitted_on": _format_now(), **described}
        return self._advance(problem_id)

    def _advance(self, problem_id):
        with self._lock:
            problem, (request, statuses) = self.problems[problem_id], self._queue[problem_id]
            if problem["status"] in ("PENDING", "IN_PROGRESS"):
                status = next(statuses, None)
                problem |= {"status": status} if status else self._solve(problem_id, request)
            return dict(problem)

    def _cancel(self, problem_id):
        with self._lock:
            match self.problems.get(problem_id):
                case None:
                    return {"error_code": 404, "error_msg": "Problem does not exist."}
                case {"status": "PENDING"} as problem:
                    problem["status"] = "CANCELLED"
                    return problem
                case {"status": "IN_PROGRESS"}:
                    return {"error_code": 202, "error_msg": "Attempting to cancel problem in progress."}
            return {"error_code": 409, "error_msg": "Problem has been finished."}

    def _solve(self, problem_id, request):
        solver = self.solvers[request["solver"]["name"]]
        try:
            if self.fail_after is not None and len(self.charged) >= self.fail_after:
                raise RejectedError(self.failure_message)
            if unknown := request["params"].keys() - solver["properties"]["parameters"].keys():
                raise RejectedError(f"unknown parameters {unknown}")
            answer, seconds = self._compute_answer(problem_id, solver, request)
        except RejectedError as error:
            return {"status": "FAILED", "error_message": str(error)}
        name = solver["identity"]["name"]
        self.charged.append({**request["params"], "id": problem_id, "solver": name, "seconds": seconds})
        return {"status": "COMPLETED", "solved_on": _format_now(), "answer": answer}

    def _compute_answer(self, problem_id, solver, request):
        if request["data"]["format"] == "qp":
            return _solve_on_qpu(solver, request, len(self.charged), self.models)
        upload = b"".join(part for _, part in sorted(self.uploads[request["data"]["data"]].items()))
        if request["type"] == "bqm":
            return _solve_hybrid(solver, upload, request["params"])
        seconds = request["params"]["time_limit"]
        limits = solver["properties"]
        _require_in_range(
            "time_limit", seconds, (limits.get("minimum_time_limit_s", 0), 3600 * limits["maximum_time_limit_hrs"])
        )
        timing = {"charge_time": seconds * 1e6, "run_time": seconds * 1e6}
        if request["type"] == "cqm":
            self.models.append(dimod.CQM.from_file(upload))
            sampleset = _solve_cqm(self.models[-1])
            sampleset.info.update(timing)
            return {"format": "bq", "data": sampleset.to_serializable()}, seconds
        self.models.append(dwave.optimization.Model.from_file(io.BytesIO(upload)))
        self._answer_files[problem_id] = _solve_nonlinear(self.models[-1])
        url = f"{self.endpoint}problems/{problem_id}/answer/data"
        return {"format": "binary-ref", "auth_method": "sapi-token", "url": url, "timing": timing, "shape": {}}, seconds


def _format_now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _omit_answer(problem):
    return {key: value for key, value in problem.items() if key != "answer"}


class _Handler(BaseHTTPRequestHandler):
    def _respond(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "deflate":
            body = zlib.decompress(body)
        self.server.requests.append((self.command, self.path))
        url = urlsplit(self.path)
        path = unquote(url.path).strip("/").split("/")
        fault = self.server.pop_fault(self.command, path)
        if fault == "stall":  # for longer than the client's timeout
            time.sleep(STALL_SECONDS)
            return
        if self.headers.get("X-Auth-Token") != TOKEN:
            code, reply = 401, None
        elif isinstance(fault, int):
            code, reply = fault, None
        else:
            reply = self.server.route(self.command, path, parse_qs(url.query), body)
            code = 404 if reply is None else 200
        if fault == "drop":  # the request took effect, and its reply is lost
            return
        reply = reply if code == 200 else {"error_code": code, "error_msg": "refused"}
        content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(code)
        self.send_header("Content-Type", self.headers["Accept"])
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = _respond

    def log_message(self, *_):
        pass


def _require_in_range(name, values, bounds):
    if np.size(values) and not (bounds[0] <= np.min(values) and np.max(values) <= bounds[1]):
        raise RejectedError(f"{name} outside {bounds}")


def _solve_on_qpu(solver, problem, seed, models):
    limits, params = solver["properties"], problem["params"]
    linear, quadratic = (np.frombuffer(base64.b64decode(problem["data"][key])) for key in ("lin", "quad"))
    fields = {qubit: value for qubit, value in zip(limits["qubits"], linear, strict=True) if not np.isnan(value)}
    pairs = [(u, v) for u, v in limits["couplers"] if u in fields and v in fields]
    bqm = dimod.BQM(
        fields, dict(zip(pairs, quadratic, strict=True)), 0, "SPIN" if problem["type"] == "ising" else "BINARY"
    )
    models.append(bqm)
    _check_controls(bqm, params, limits)
    if not params.get("auto_scale", "auto_scale" in limits["parameters"]):
        _check_ranges(bqm.spin, limits)
    params = {"num_reads": 1, **params}
    _require_in_range("num_reads", params["num_reads"], limits["num_reads_range"])
    duration = params["anneal_schedule"][-1][0] if "anneal_schedule" in params else params.get("annealing_time", 20)
    time_range = limits["fast_anneal_time_range" if params.get("fast_anneal") else "annealing_time_range"]
    _require_in_range("annealing time", duration, time_range)
    timed = {**solver, "properties": {**_LIMITS, **limits}}  # a solver need not publish its timing
    microseconds = StructuredSolver(None, timed).estimate_qpu_access_time(len(fields), **params)
    _require_in_range("run duration", microseconds, timed["properties"]["problem_run_duration_range"])
    reads = _anneal(bqm, params, seed).aggregate()
    columns = [reads.variables.index(qubit) for qubit in fields]
    arrays = {
        "active_variables": np.array(list(fields), "<i4"),
        "energies": reads.record.energy.astype("<f8"),
        "num_occurrences": reads.record.num_occurrences.astype("<i4"),
        "solutions": np.packbits(reads.record.sample[:, columns] > 0, axis=1),
    }
    answer = {name: base64.b64encode(array.tobytes()).decode() for name, array in arrays.items()}
    timing = {"qpu_access_time": microseconds, "qpu_anneal_time_per_sample": duration}
    return {"format": "qp", "num_variables": max(limits["qubits"]) + 1, "timing": timing, **answer}, microseconds / 1e6


def _anneal(bqm, params, seed):
    """A flux bias acts as a field of the opposite sign. A reverse anneal that stays near 1 keeps its initial state."""
    if min(fraction for _, fraction in params.get("anneal_schedule", [(0, 0)])) > _FROZEN_FRACTION:
        state = {qubit: params["initial_state"][qubit] for qubit in bqm.variables}
        return dimod.SampleSet.from_samples_bqm([state] * params["num_reads"], bqm)
    biased = bqm.spin.copy()
    if flux_biases := params.get("flux_biases"):
        biased.add_linear_from((qubit, -_FIELD_PER_FLUX * flux_biases[qubit]) for qubit in bqm.variables)
    reads = AnnealingSampler().sample(biased, num_reads=params["num_reads"], num_sweeps=200, seed=seed)
    return dimod.SampleSet.from_samples_bqm(reads.change_vartype(bqm.vartype), bqm)


def _check_controls(bqm, params, limits):
    schedule = params.get("anneal_schedule", [(0, 0), (1, 1)])
    for name in params.keys() & {"anneal_offsets", "flux_biases", "initial_state"}:
        if len(params[name]) != limits["num_qubits"]:
            raise RejectedError(f"{name} must have a value for every qubit, working or not")
    for offset, bounds in zip(params.get("anneal_offsets", ()), limits.get("anneal_offset_ranges", ()), strict=False):
        _require_in_range("anneal offset", offset, bounds)
    if params.keys() >= {"annealing_time", "anneal_schedule"}:
        raise RejectedError("annealing_time and anneal_schedule are mutually exclusive")
    if "flux_biases" in params and params.get("auto_scale", True):
        raise RejectedError("flux_biases cannot be used with auto_scale")
    if params.get("fast_anneal") and (any(bqm.linear.values()) or len(schedule) > 2 or "h_gain_schedule" in params):
        raise RejectedError("fast_anneal takes no h, no h_gain_schedule and at most two schedule points")
    if (schedule[0][1] == 1) != ("initial_state" in params):
        raise RejectedError("a reverse anneal needs both initial_state and a schedule that starts at 1")
    if "initial_state" in params and any(params["initial_state"][q] not in bqm.vartype.value for q in bqm.variables):
        raise RejectedError("initial_state must have a value for every active qubit")


def _solve_cqm(cqm):
    """Solve with HiGHS if `cqm` is linear, and otherwise by enumeration."""
    if cqm.is_linear():
        labels, comparisons = list(cqm.variables), cqm.constraints.values()
        biases = [[model.linear.get(v, 0) for v in labels] for model in (cqm.objective, *(c.lhs for c in comparisons))]
        constraints = []
        for row, comparison in zip(biases[1:], comparisons, strict=True):
            bound, sense = comparison.rhs - comparison.lhs.offset, comparison.sense.value
            constraints.append(([row], -np.inf if sense == "<=" else bound, np.inf if sense == ">=" else bound))
        bounds = (0, [cqm.upper_bound(label) for label in labels])
        solution = milp(biases[0], constraints=constraints or None, integrality=1, bounds=bounds).x
        values = np.zeros(len(labels)) if solution is None else np.rint(solution)
        return dimod.SampleSet.from_samples_cqm(([values], labels), cqm)
    sampleset = dimod.ExactCQMSolver().sample_cqm(cqm)
    return (sampleset.filter(lambda row: row.is_feasible) or sampleset).truncate(5)


def _solve_nonlinear(model):
    """Return the file of the best state, among the uploaded one and a sample of random ones."""
    random, symbols = np.random.default_rng(0), dwave.optimization.symbols
    uploaded_count = model.states.size()
    model.lock()
    model.states.resize(uploaded_count + _NONLINEAR_STATE_COUNT)
    for index, decision in itertools.product(range(uploaded_count, model.states.size()), model.iter_decisions()):
        if isinstance(decision, symbols.DisjointLists):
            size = decision.primary_set_size()
            cuts = np.sort(random.integers(size + 1, size=decision.num_disjoint_lists() - 1))
            decision.set_state(index, [part.tolist() for part in np.split(random.permutation(size), cuts)])
        elif isinstance(decision, symbols.ListVariable):
            decision.set_state(index, random.permutation(decision.size()))
        else:
            decision.set_state(index, random.integers(decision.upper_bound() + 1, size=decision.shape()))
    best = min(range(model.states.size()), key=lambda index: (not model.feasible(index), model.objective.state(index)))
    for decision in model.iter_decisions():
        is_partition = isinstance(decision, symbols.DisjointLists)
        decision.set_state(0, [part.state(best) for part in decision] if is_partition else decision.state(best))
    model.states.resize(1)
    with model.states.to_file() as file:
        return file.read()


def _check_ranges(bqm, limits):
    _require_in_range("h", list(bqm.linear.values()), limits["h_range"])
    _require_in_range("J", list(bqm.quadratic.values()), limits["extended_j_range"])
    if "per_qubit_coupling_range" in limits:
        sums = [sum(bqm.adj[qubit].values()) for qubit in bqm.variables]
        _require_in_range("coupling per qubit", sums, limits["per_qubit_coupling_range"])
    elif "per_group_coupling_range" in limits:
        topology = limits["topology"]
        graph = qpu_graph(topology["type"], topology["shape"], list(bqm.variables), list(bqm.quadratic))
        sums = [sum(bqm.quadratic[pair] for pair in group) for group in coupling_groups(graph)]
        _require_in_range("coupling per group", sums, limits["per_group_coupling_range"])


def _solve_hybrid(solver, upload, params):
    limits, bqm, seconds = solver["properties"], dimod.BQM.from_file(upload), params["time_limit"]
    _require_in_range("variables", len(bqm), (1, limits["maximum_number_of_variables"]))
    min_seconds = np.interp(len(bqm), *zip(*limits["minimum_time_limit"], strict=True))
    _require_in_range("time_limit", seconds, (min_seconds, 3600 * limits["maximum_time_limit_hrs"]))
    sample = {}
    for part in dimod.traversal.connected_components(bqm):  # no one read is likely to be best in all of them
        component_bqm = bqm.copy()
        component_bqm.remove_variables_from([bit for bit in bqm.variables if bit not in part])
        sample.update(AnnealingSampler().sample(component_bqm, num_reads=1024, num_sweeps=500, seed=0).first.sample)
    best = dimod.SampleSet.from_samples_bqm(sample, bqm, info={"charge_time": seconds * 1e6})
    return {"format": "bq", "data": best.to_serializable()}, seconds
