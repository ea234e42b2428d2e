"""`Model.explain`: what each statement compiles to."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from qdsl._utils.serialization import to_json_value
from qdsl._utils.validation import drop_none_values
from qdsl.api.solve import resolve_settings
from qdsl.backends import make_backend
from qdsl.backends.hardware_settings import HardwareSettings
from qdsl.backends.qpu import QPU_NAMES, WINDOW_BITS
from qdsl.bqm import to_bqm
from qdsl.bqm.statement_summary import StatementSummary
from qdsl.errors import LimitError
from qdsl.model.graph import Recurrence, sort_topologically
from qdsl.problem.resources import has_resource_term
from qdsl.problem.routing_term import is_routing_problem
from qdsl.reductions.components import split_components

if TYPE_CHECKING:
    from qdsl.api.model import Model
    from qdsl.backends.qpu.fit import QpuFit
    from qdsl.model.program import ModelStatement, Options
    from qdsl.problem import Problem
    from qdsl.search.settings import Settings

_MAX_TASKS = 60
"""The BQM of a larger schedule is not built, since it grows with the square of this."""
_MAX_GRAPH_BITS = 1000
"""Nor is that of a larger model with a graph term."""
_MAX_PARTITION_BITS = 500
"""`explain` does not build the BQM of a larger partition, unless it must for a QPU."""


@dataclass(frozen=True)
class ExplainedVariable:
    name: str
    kind: str
    shape: tuple[int, ...]
    encoding: str
    bits: int | None
    """None for a free real, which gets a new grid at each step."""


@dataclass(frozen=True)
class ExplainedStatement(StatementSummary):
    line: int | None
    """None for the constraints that the variables' encodings add."""
    label: str | None
    text: str
    rules: list[str]
    """The lowering strategies used, such as "polynomial" and "table". Before them come "recurrence" if it reads one,
    and over a partition the forms that the routing solver evaluates it in, such as "arc costs" and "time windows".
    """


@dataclass(frozen=True)
class Explanation:
    variables: list[ExplainedVariable]
    statements: list[ExplainedStatement]
    bits: int | None
    """None, like `interactions`, if the BQM of a large partition was not built."""
    interactions: int | None
    parts: int
    notes: list[str]
    chip: QpuFit | None

    def to_dict(self) -> dict[str, Any]:
        return to_json_value(asdict(self))


def explain_model(model: Model, backend: str | None, **overrides: Any) -> Explanation:
    """Compile `model` and summarise it; for a QPU `backend`, also embed it with the setting `overrides`."""
    options, settings = resolve_settings(model, drop_none_values(overrides))
    if backend not in (None, *QPU_NAMES):
        make_backend(backend).close()  # rejects an unknown backend name
    partition_bits = sum(variable.bit_count for variable in model.program.variables if variable.kind == "partition")
    is_routing = bool(partition_bits) and is_routing_problem(model.lowered.problem)
    route_forms, compiled = model.lowered.strategies if is_routing else {}, None
    is_large_schedule = has_resource_term(problem := model.lowered.problem) and problem.decision_count > _MAX_TASKS
    has_graph = any("graph" in names for names in model.lowered.strategies.values())
    bit_count = sum(variable.bit_count for variable in model.program.variables)
    if not (is_routing or is_large_schedule or has_graph) or backend in QPU_NAMES:
        compiled = model.compile(allow_inexact=True)
    elif (is_routing and partition_bits <= _MAX_PARTITION_BITS) or (has_graph and bit_count <= _MAX_GRAPH_BITS):
        with suppress(LimitError):
            compiled = model.compile(allow_inexact=True)
    program, strategies = model.program, model.expanded.strategies if compiled else {}
    if (is_large_schedule or has_graph) and not compiled:
        strategies = {
            k: [name for name in names if name != "resource"] for k, names in model.lowered.strategies.items()
        }
    variables = [
        ExplainedVariable(v.name, v.kind, v.shape, v.encoding, None if v.is_free else v.bit_count)
        for v in program.variables
    ]
    report, empty_summary = compiled.encoded.report if compiled else {}, StatementSummary(0, 0, 0, None, False, None, 0)
    statements = [
        ExplainedStatement(
            **vars(report.get(source, empty_summary)),
            line=statement.span.line,
            label=statement.label,
            text=" ".join(statement.span.text.split())
            + (f" (and {len(statement.batch) - 1:,} more statements of this form)" if statement.batch else ""),
            rules=[
                *["recurrence"] * _has_recurrence(statement),
                *route_forms.get(source, []),
                *_list_resource_strategy(model, source),
                *strategies.get(source, []),
            ],
        )
        for source, statement in enumerate(program.statements)
    ]
    if not compiled:
        note = f"the {'routing' if is_routing else 'built-in' if has_graph else 'scheduling'} solver needs no BQM"
        return Explanation(variables, statements, None, None, 1, [note], None)
    if -1 in report:
        statements.append(ExplainedStatement(**vars(report[-1]), line=None, label=None, text="the encodings", rules=[]))
    hardware = HardwareSettings.from_keywords(drop_none_values(overrides))
    chip, notes = (
        _assess_embedding(compiled.problem, backend, options, settings, hardware)
        if backend in QPU_NAMES
        else (None, [])
    )
    bqm_shape = compiled.bqm.num_variables, compiled.bqm.num_interactions
    return Explanation(
        variables, statements, *bqm_shape, len(_list_components(compiled.problem)), [*compiled.notes, *notes], chip
    )


def _has_recurrence(statement: ModelStatement) -> bool:
    return any(isinstance(node, Recurrence) for node in sort_topologically(block.node for block in statement.blocks))


def _list_resource_strategy(model: Model, source: int) -> list[str]:
    """The scheduling solver keeps resource constraints, which the BQM has expanded."""
    return [name for name in model.lowered.strategies.get(source, []) if name == "resource"]


def _list_components(problem: Problem) -> list[Problem]:
    return [component.problem for component in split_components(problem)] if problem.decision_count else []


def _assess_embedding(
    problem: Problem, name: str, options: Options, settings: Settings, hardware: HardwareSettings
) -> tuple[QpuFit, list[str]]:
    """Return how `problem` fits the QPU `name`, or how its first subdomain does if only `trust` subdomains fit."""
    from qdsl.backends.qpu.fit import measure_fit
    from qdsl.reductions.restrict_domain import RestrictDomain, Window

    def measure_problem(candidate: Problem) -> QpuFit:
        components = [to_bqm(component) for component in _list_components(candidate)]
        objective_biases = [encoded.compute_objective_biases() for encoded in components]
        return measure_fit([encoded.bqm for encoded in components], name, settings, hardware, objective_biases)

    full_fit = measure_problem(problem)
    if not full_fit.fits and options.method == "trust":
        domain_sizes = problem.domain_sizes[: problem.decision_count]
        restricted = RestrictDomain(Window.from_center(problem, domain_sizes // 2, domain_sizes, 2**WINDOW_BITS)).apply(
            problem
        )[0]
        if restricted is not problem and (window := measure_problem(restricted)).fits:
            return window, [f"the full BQM does not fit, but `trust` sends windows of {WINDOW_BITS} bits per number"]
    return full_fit, [] if full_fit.fits else ["a discrete model that does not fit is solved through subproblems"]
