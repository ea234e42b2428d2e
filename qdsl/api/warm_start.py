"""The arguments `initial` and `fixed`: reading them, starting the search there, and never returning a worse result."""

import math
import os
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl.api.solution import Solution
from qdsl.backends.base import Backend
from qdsl.backends.decomposition import solve_problem
from qdsl.data.saved_solution import attach_labels, read_saved_solution
from qdsl.errors import UsageError
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model.fixing import FixingStatement
from qdsl.model.partial_values import PartialConverter, complete_values
from qdsl.model.program import Program
from qdsl.model.solution_evaluation import evaluate_solution
from qdsl.model.variables import Values
from qdsl.problem import Problem
from qdsl.reductions.subdomains import FREE, RestrictValues, Subdomains, mask_global_inputs
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings
from qdsl.search.solver_result import Point, SolverResult

_COMPLETION_FRACTION = 0.2
"""Of the budget, for the elements that a partial initial solution lacks."""
_RELATIVE_TOLERANCE = 1e-9
_KEPT_NOTE = "the search found nothing better than the initial solution"


def read_partial_values(program: Program, setting: str, source: object, is_strict: bool) -> tuple[Values, list[str]]:
    """Return the values in `source`, which is the argument `setting`, and a note on those that do not fit."""
    if source is None:
        return {}, []
    if isinstance(source, Solution):
        user_values: Mapping[str, object] = attach_labels(source.values, source.labels)
    elif isinstance(source, str | os.PathLike):
        user_values = read_saved_solution(source, program.limits)
    elif isinstance(source, Mapping):
        user_values = source
    else:
        raise UsageError(
            f"`{setting}` must be a result, a dictionary keyed by variable name or a path, not {type(source).__name__}"
        )
    converter = PartialConverter(setting, is_strict)
    return converter.convert_values(program, user_values, is_saved=user_values is not source), converter.list_notes()


def merge_starts(program: Program, initial: Values, fixed: Values, has_declared_starts: bool) -> Values:
    """Return each element's value in `fixed`, else in `initial`, else its declared start if those count, else NaN."""
    declared = {v.name: v.start for v in program.variables if v.start is not None and has_declared_starts}
    merged = {}
    for variable in program.variables:
        layers = [layer[variable.name] for layer in (fixed, initial, declared) if variable.name in layer]
        if not layers:
            continue
        values = np.asarray(layers[0], float)
        for layer in layers[1:]:
            if variable.kind == "permutation":
                is_taken = np.zeros((*variable.shape[:-1], variable.shape[-1] + 1), bool)
                np.put_along_axis(is_taken, np.nan_to_num(values, nan=-1).astype(np.int64), True, axis=-1)
                layer = np.where(
                    np.take_along_axis(is_taken, np.nan_to_num(layer, nan=-1).astype(np.int64), -1), np.nan, layer
                )
            elif variable.kind == "partition":
                layer = np.where(np.isin(layer, values[values < variable.shape[1]]), np.nan, layer)
                layer = np.where(layer == variable.shape[1], np.nan, layer)  # these lists may take missing items
            values = np.where(np.isnan(values), layer, values)
        merged[variable.name] = values
    return merged


def find_known_indices(lowered: LoweredModel, values: Values) -> Ints:
    """Return the value index of each decision that `values` determines, and `FREE` for the others."""
    indices = np.full(lowered.problem.decision_count, FREE)
    for variable in lowered.variable_map.variables:
        if variable.name in values and variable.kind != "partition":
            is_known = ~np.isnan(values[variable.name])
            encoded = variable.encode_values(np.where(is_known, values[variable.name], variable.lower))
            indices[lowered.variable_map.decision_ids[variable.name]] = np.where(is_known, encoded, FREE)
    return np.minimum(indices, lowered.problem.domain_sizes[: len(indices)] - 1)


def search_from_start(
    program: Program, lowered: LoweredModel, backend: Backend, settings: Settings, executor: Executor | None
) -> Samples:
    """Return samples of `lowered.problem`, searched from `settings.initial_values` with fixed decisions removed."""
    problem, starts = lowered.problem, settings.initial_values
    fixed = {each.variable.name: each.values for each in program.statements if isinstance(each, FixingStatement)}
    if starts:
        values = {v.name: complete_values(v, starts.get(v.name, np.full(v.shape, np.nan))) for v in program.variables}
        problem = replace(problem, initial=lowered.variable_map.encode_values(values))
        known = find_known_indices(lowered, starts)
        if backend.capabilities.is_local and not problem.global_terms and FREE in known and (known != FREE).any():
            brief = backend.shorten_settings(problem, replace(settings, top=1).share_budget(_COMPLETION_FRACTION))
            problem = replace(problem, initial=_solve_with_fixed(problem, known, backend, brief, None).assignments[0])
    settings.tracker.watch_model(problem, lowered.variable_map.decode_assignment)
    if problem.initial is not None:
        settings.tracker.offer_unevaluated(problem, problem.initial)
    if fixed:
        samples = _solve_with_fixed(problem, find_known_indices(lowered, fixed), backend, settings, executor)
    else:
        samples = solve_problem(problem, backend, settings, executor)
    return replace(samples, problem=lowered.problem)


def _solve_with_fixed(
    problem: Problem, fixed: Ints, backend: Backend, settings: Settings, executor: Executor | None
) -> Samples:
    """Remove the `fixed` decisions that no global term reads, and solve the rest."""
    subdomains = Subdomains.from_fixed(problem, np.where(mask_global_inputs(problem)[: len(fixed)], FREE, fixed))
    reduction = RestrictValues(subdomains)
    if not reduction.accepts(problem):
        return solve_problem(problem, backend, settings, executor)
    reduced = reduction.apply(problem)[0]
    settings.tracker.watch_reduction(reduced, problem, subdomains.decode_assignments)
    samples = solve_problem(reduced, backend, settings, executor)
    return replace(samples, assignments=subdomains.decode_assignments(samples.assignments), sampleset=None)


def get_complete_start(program: Program, starts: Values) -> Values | None:
    """Return `starts` as a solution, or None if it leaves an element open."""
    values = {}
    for variable in program.variables if starts else ():
        if (start := starts.get(variable.name)) is None:
            return None
        is_partition = variable.kind == "partition"
        if (start < variable.shape[1]).sum() < variable.shape[1] if is_partition else np.isnan(start).any():
            return None
        values[variable.name] = start if variable.is_free else complete_values(variable, start)
    return values or None


def keep_better_start(program: Program, result: SolverResult, start: Values, top: int) -> None:
    """Put the complete `start` into `result` if it is feasible and no worse."""
    initial, found = evaluate_solution(program, start), evaluate_solution(program, result.values)
    is_solved = found.feasible and math.isfinite(found.cost)
    if not (initial.feasible and math.isfinite(initial.cost)) or (is_solved and found.cost < initial.cost):
        return
    if is_solved and found.cost == initial.cost and (top > 1 or result.status in ("converged", "not_converged")):
        return
    is_same = all(
        np.allclose(each, result.values[name], 0, _RELATIVE_TOLERANCE * np.abs(each).max(initial=0))
        for name, each in start.items()
    )
    if not (is_solved and (is_same or math.isclose(found.cost, initial.cost, rel_tol=_RELATIVE_TOLERANCE))):
        result.status, result.cost_bound = (
            "feasible",
            result.cost_bound if result.cost_bound <= initial.cost else -math.inf,
        )
    result.values = start
    if top > 1:
        result.alternatives = [Point(start, initial.objective), *result.alternatives[: top - 1]]
    if result.status == "feasible" and len(program.statements) > sum(not each.sign for each in program.statements):
        result.notes.append(_KEPT_NOTE)
