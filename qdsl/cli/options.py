"""Options that several commands share. The API validates the ranges of settings."""

import dataclasses
import json
import math
from collections.abc import Callable
from typing import Any

import click

from qdsl.limits import Limits


def _compose_decorators[F: Callable[..., Any]](*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def parse_assignments(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    """Parse the `texts` of a repeated NAME=VALUE option, as a Click callback."""
    values: dict[str, str] = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        if not (name and value):
            raise click.BadParameter(f"expected {option.metavar}, not {text!r}")
        if name in values:
            raise click.BadParameter(f"{name!r} is given twice")
        values[name] = value
    return values


def _parse_limits(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Limits:
    names = [field.name for field in dataclasses.fields(Limits)]
    limit_values = {}
    for name, text in parse_assignments(context, option, texts).items():
        if name not in names:
            raise click.BadParameter(f"there is no limit {name!r}; the limits are {', '.join(names)}")
        value = click.FLOAT(text, option, context)  # accepts 1e9
        if not (value >= 1 and value.is_integer()):
            raise click.BadParameter(f"{name} must be a positive integer, not {text}")
        limit_values[name] = int(value)
    return Limits(**limit_values)


def _validate_seconds(context: click.Context, option: click.Parameter, seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds < math.inf:
        raise click.BadParameter(f"expected a positive number of seconds, not {seconds:g}")
    return seconds


def _parse_schedule(
    context: click.Context, option: click.Parameter, text: str | None
) -> list[tuple[float, float]] | None:
    if text is None:
        return None
    try:
        return [(float(time), float(fraction)) for time, fraction in (point.split(",") for point in text.split())]
    except ValueError:
        raise click.BadParameter("expected points MICROSECONDS,FRACTION, as in '0,0 10,0.5 20,1'") from None


def _parse_json_or_text(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return {"True": True, "False": False}.get(text, text)


def _parse_solver_parameters(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> object:
    return {name: _parse_json_or_text(text) for name, text in parse_assignments(context, option, texts).items()} or None


def _parse_qubit_values(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> object:
    """Parse KEY=X pairs. The label of a bit may itself contain `=`, and a key of digits is a qubit."""
    pairs = (text.rpartition("=") for text in texts)
    return {int(key) if key.isdecimal() else key: click.FLOAT(text, option, context) for key, _, text in pairs} or None


def _create_qubit_option(flag: str, name: str, description: str) -> Callable[[Any], Any]:
    help_text = f"Cloud: {description} of a bit, a variable or a qubit number."
    return click.option(flag, name, metavar="KEY=X", multiple=True, callback=_parse_qubit_values, help=help_text)


limit_option = click.option(
    "--limit", "limits", metavar="NAME=N", multiple=True, callback=_parse_limits, help="Change one of the size limits."
)
binding_options = _compose_decorators(
    click.option(
        "-p",
        "--param",
        "params",
        metavar="NAME=VALUE",
        multiple=True,
        callback=parse_assignments,
        help="Set a param to a constant expression, such as n=12 or 'A=matrix(\"a.csv\")'.",
    ),
    click.option("--seed", type=int, metavar="N", help="Seed for random() and for sampling; drawn if not given."),
    limit_option,
)
model_options = _compose_decorators(click.argument("file"), binding_options)
"""Adds `file`, `params`, `seed` and `limits`, the arguments of `load_model`."""

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of tables.")

chip_options = _compose_decorators(
    click.option("--chain-strength", type=float, metavar="X", help="QPUs: chain coupling; tuned if not given."),
    click.option("--noise", type=float, metavar="SD", help="Emulated QPUs: noise on the scaled coefficients."),
    click.option("--solver", metavar="NAME", help="Cloud: which solver."),
)
solve_options = _compose_decorators(
    click.option(
        "--backend",
        metavar="NAME",
        help="auto (default), anneal, exact, highs, neal, tabu, sqa; GPU: cuda; "
        "emulated: chimera, pegasus, zephyr; cloud: qpu, hybrid, nonlinear.",
    ),
    click.option("--time-limit", type=float, metavar="SECONDS", callback=_validate_seconds, help="Total time limit."),
    click.option("--initial", metavar="FILE", help="Start from a solution saved as .json or .csv."),
    click.option("--fix", "fixed", metavar="FILE", help="Hold variables at the values in a .json or .csv file."),
    click.option("--subproblem-size", type=int, metavar="N", help="Samplers and QPUs: variables in each subproblem."),
    click.option("--reads", type=int, metavar="N", help="Independent anneals."),
    click.option("--sweeps", type=int, metavar="N", help="Sweeps in each anneal."),
    click.option("--threads", type=int, metavar="N", help="Threads to use; all cores if not given."),
    click.option("--top", type=int, metavar="K", help="Return the K best distinct solutions."),
    click.option("--starts", type=int, metavar="N", help="Taylor models: start from N points."),
    click.option("--method", metavar="M", help="Taylor models: trust (default) or newton."),
    click.option("--taylor", type=int, metavar="K", help="Taylor models: order of the expansion."),
    click.option("--iterations", type=int, metavar="N", help="Taylor models: maximum number of steps."),
    click.option("--tolerance", type=float, metavar="X", help="Taylor models: relative tolerance."),
    chip_options,
    click.option("--spin-reversals", type=int, metavar="N", help="QPUs: spin-reversal transforms."),
    click.option("--polish", is_flag=True, default=None, help="QPUs: also report the reads after steepest descent."),
    click.option("--annealing-time", type=float, metavar="MICROSECONDS", help="Cloud: length of one anneal."),
    click.option("--schedule", metavar="POINTS", callback=_parse_schedule, help="Cloud: such as '0,0 10,0.5 20,1'."),
    click.option("--fast-anneal", is_flag=True, default=None, help="Cloud: use the fast-anneal protocol."),
    _create_qubit_option("--anneal-offset", "anneal_offsets", "anneal offset"),
    _create_qubit_option("--flux-bias", "flux_biases", "flux bias"),
    click.option("--label", metavar="TEXT", help="Cloud: label of the submitted problems."),
    click.option(
        "--solver-parameter",
        "solver_parameters",
        metavar="NAME=VALUE",
        multiple=True,
        callback=_parse_solver_parameters,
        help="Cloud: any other solver parameter, as JSON or a word.",
    ),
    click.option("--tune-weights/--no-tune-weights", default=None, help="Samplers: tune penalty weights (default)."),
    click.option(
        "--success-target",
        metavar="X",
        callback=lambda context, option, text: text and _parse_json_or_text(text),
        help="Samplers: report success probability and time to solution, for an objective value or `best`.",
    ),
    click.option("--budget", type=float, metavar="SECONDS", help="Cloud: maximum solver time."),
)
"""Adds the keywords of `Model.solve` other than `seed`, each `None` unless set."""
