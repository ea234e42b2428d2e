"""Gantt charts of the `no_overlap` and `cumulative` constraints of a solution."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl._utils.optional_imports import import_optional
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import Cumulative, Read
from qdsl.model.resource_usage import ResourceUsage, trace_elements
from qdsl.model.scope import format_loop_values
from qdsl.model.value_conversion import convert_user_values
from qdsl.report.charts import BLUE, GREY, MAX_VECTOR_MARKS, Chart, escape_label, use_integer_ticks

if TYPE_CHECKING:
    from qdsl import Result

_MAX_RESOURCES = 200
_MAX_LABELLED_ROWS = 25
_MAX_PROFILES = 6
_BAR_HEIGHT = 0.8
_MIN_LABELLED_WIDTH = 0.02
"""Of the time axis, for each digit."""


@dataclass(frozen=True, eq=False)
class _Resource:
    name: str
    usage: ResourceUsage
    jobs: Ints
    """For each interval, the first index of its start variable."""
    job_names: list[str] | None
    """The labels of that axis."""

    @property
    def tasks(self) -> Ints:
        """The intervals that use the resource."""
        usage = self.usage
        return np.flatnonzero((usage.duration > 0) & (usage.demand != 0) & np.isfinite(usage.begin + usage.duration))


def build_schedule_charts(result: Result) -> Iterator[Chart]:
    resources = list(islice(_iterate_resources(result), _MAX_RESOURCES))
    if machines := [resource for resource in resources if resource.usage.is_disjunctive]:
        caption = "One row for each machine. Numbers and colours give the first index of a task's start."
        yield Chart("Schedule", partial(_draw_machines, machines), caption)
    if shared := [resource for resource in resources if not resource.usage.is_disjunctive]:
        if not machines:
            yield Chart("Schedule", partial(_draw_tasks, shared))
        yield Chart("Resource load", partial(_draw_loads, shared[:_MAX_PROFILES]), "A dashed line is a capacity.")


def _iterate_resources(result: Result) -> Iterator[_Resource]:
    program, evaluator = result.model.program, None
    for statement in (statement for statement in program.statements if statement.keyword == "constraint"):
        for block in statement.blocks:
            node, indices = trace_elements(block.node, np.arange(min(block.node.size, _MAX_RESOURCES)))
            if not isinstance(node, Cumulative):
                continue
            evaluator = evaluator or Evaluator(convert_user_values(program, result.values))
            count = node.arguments[0].shape[-1]
            for element, index in enumerate(indices.tolist()):
                source, starts = trace_elements(node.arguments[0], index * count + np.arange(count))
                is_variable = isinstance(source, Read) and bool(source.shape)
                jobs = np.unravel_index(starts, source.shape)[0] if is_variable else np.arange(count)
                label, span = statement.get_origin(element)
                loops = format_loop_values(block.locate_element(element)[0]).removeprefix(" (at ").removesuffix(")")
                name = loops or label or f"line {span.line}"
                axis = next(iter(source.variable.axes), None) if isinstance(source, Read) else None
                usage = ResourceUsage.from_node(node, index, evaluator)
                yield _Resource(name, usage, jobs, None if axis is None else list(axis.texts))


def _draw_bars(axes: Any, rows: Any, begin: Any, duration: Any, colours: Any) -> None:
    corners = np.array([[0, -0.5], [1, -0.5], [1, 0.5], [0, 0.5]])
    x, y = begin[:, None] + duration[:, None] * corners[:, 0], rows[:, None] + _BAR_HEIGHT * corners[:, 1]
    is_dense = len(rows) > MAX_VECTOR_MARKS
    bars = import_optional("matplotlib.collections", "report").PolyCollection(
        np.stack([x, y], -1), facecolors=colours, edgecolors="white", linewidths=0 if is_dense else 0.4
    )
    bars.set_rasterized(is_dense)
    axes.add_collection(bars)
    axes.margins(0.01)
    axes.autoscale_view()
    axes.invert_yaxis()
    axes.set(xlabel="time", axisbelow=True)
    axes.grid(axis="x", color=GREY, linewidth=0.5)


def _collect_bars(resources: list[_Resource]) -> Any:
    """Return the resource, job, begin and duration of every task, as four rows."""
    return np.hstack(
        [
            np.array([np.full(len(each.jobs), row), each.jobs, each.usage.begin, each.usage.duration])[:, each.tasks]
            for row, each in enumerate(resources)
        ]
    )


def _draw_machines(machines: list[_Resource], axes: Any) -> None:
    rows, jobs, begin, duration = _collect_bars(machines)
    jobs, palette = jobs.astype(int), np.array(import_optional("matplotlib", "report").colormaps["Set3"].colors)
    _draw_bars(axes, rows, begin, duration, 0.92 * palette[jobs % len(palette)])
    if len(machines) > _MAX_LABELLED_ROWS:
        return use_integer_ticks(axes.yaxis)
    axes.set_yticks(range(len(machines)), [escape_label(machine.name) for machine in machines])
    min_widths = _MIN_LABELLED_WIDTH * np.ptp(axes.get_xlim()) * np.strings.str_len(jobs.astype(str))
    for bar in np.flatnonzero(duration >= min_widths):
        axes.text(begin[bar] + duration[bar] / 2, rows[bar], str(jobs[bar]), ha="center", va="center", size=7)


def _draw_tasks(resources: list[_Resource], axes: Any) -> None:
    jobs, begin, duration = np.unique(_collect_bars(resources)[1:], axis=1)
    _draw_bars(axes, jobs, begin, duration, BLUE)
    if (names := resources[0].job_names) and len(names) <= _MAX_LABELLED_ROWS:
        axes.set_yticks(range(len(names)), list(map(escape_label, names)))
    else:
        axes.set_ylabel("task")
        use_integer_ticks(axes.yaxis)


def _draw_loads(resources: list[_Resource], axes: Any) -> None:
    """Draw each load in a band of its own, scaled by the capacity."""
    for row, resource in enumerate(resources):
        usage, tasks = resource.usage, resource.tasks
        times, events = np.unique([usage.begin[tasks], (usage.begin + usage.duration)[tasks]], return_inverse=True)
        loads = np.cumsum(np.bincount(events.ravel(), np.append(usage.demand[tasks], -usage.demand[tasks])))
        scale = _BAR_HEIGHT / (max(usage.capacity, loads.max(initial=0)) or 1)
        axes.fill_between(times, -row, scale * loads - row, step="post", color=BLUE, linewidth=0)
        axes.axhline(scale * usage.capacity - row, color="black", linestyle="--", linewidth=0.7)
    names = [f"{escape_label(each.name)}\n(up to {each.usage.capacity:g})" for each in resources]
    axes.set_yticks(_BAR_HEIGHT / 2 - np.arange(len(resources)), names)
    axes.margins(x=0.01)
    axes.set_xlabel("time")
