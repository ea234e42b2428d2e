"""Initial points: the declared starts, and otherwise a point where the model is defined."""

from collections.abc import Iterator

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats
from qdsl.errors import ModelError
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import FREE, Apply, sort_topologically
from qdsl.model.program import Program
from qdsl.model.variables import Values, Variable
from qdsl.nonlinear import terms
from qdsl.nonlinear.program import Iterate, NonlinearProgram

_MAX_ATTEMPTS = 300
_MAX_NARROW_RANGE = 100  # a wider range says little about the location of the optimum
_DEFAULT_VALUES = (1.0, 0.1, -1.0)  # tried in this order if the model is undefined at 0
_RAMP_HEIGHT = 0.25
_STD_DECAY = 0.97  # per attempt
_MAX_RESCALINGS = {10.0: 30, 0.1: 8}
_MIN_RESCALING_IMPROVEMENT = 0.05


def get_declared_starts(program: Program, initial: Values | None = None) -> Values:
    """Return the start of each variable that has one. The elements of `initial` that are not NaN take precedence."""
    starts = {}
    for variable in program.variables:
        start = variable.start
        if initial and (values := initial.get(variable.name)) is not None:
            start = np.where(np.isnan(values), _get_default_values(variable, 0.0) if start is None else start, values)
        if start is not None:
            starts[variable.name] = project_values(variable, start)
    return starts


def find_start(program: Program, lowered: LoweredModel, declared: Values, rng: np.random.Generator) -> Values:
    """Return the `declared` values and, for the other variables, the simplest at which the model is defined."""
    smooth_variables = terms.find_variables(terms.get_smooth_nodes(lowered))
    defaults = {v.name: project_values(v, _get_default_values(v, 0.0)) for v in program.variables} | declared
    unstarted = [v for v in program.variables if v in smooth_variables and v.name not in declared]
    singular_start = None
    for attempt, candidate in enumerate(_generate_candidates(unstarted, rng)):
        if singular_start is not None and attempt > len(_DEFAULT_VALUES):
            break
        if _find_undefined_source(lowered, evaluator := Evaluator(values := defaults | candidate)) is None:
            if not _has_log_of_zero(lowered, evaluator):
                return values
            singular_start = singular_start or values
    if singular_start is None:
        raise _build_undefined_start_error(program, lowered, defaults, declared)
    return singular_start


def draw_random_start(
    program: Program, lowered: LoweredModel, center: Values, rng: np.random.Generator, log_std: float
) -> Values:
    """Return a random point where the model is defined.

    It is uniform over a narrow range, and otherwise `center` times a log-normal factor with the parameter `log_std`.
    """
    for attempt in range(_MAX_ATTEMPTS):
        std = log_std * _STD_DECAY**attempt
        values = {v.name: project_values(v, _draw_nearby(v, center[v.name], rng, std)) for v in program.variables}
        if _find_undefined_source(lowered, Evaluator(values)) is None:
            return values
    return center


def rescale_start(nlp: NonlinearProgram, iterate: Iterate, declared: Values) -> Iterate:
    """Scale each variable that has a bound and is not in `declared` by powers of ten, while the cost falls clearly."""
    if len(iterate.rows):
        return _move_off_zero(nlp, iterate, declared) if nlp.has_nonlinear_constraints else iterate
    for variable in nlp.reals.variables:
        columns = nlp.reals.columns[variable.name]
        bound = np.where(np.isfinite(nlp.lower), nlp.lower, nlp.upper)[columns]
        if variable.name in declared or not np.isfinite(bound).all() or _is_narrow(variable).any():
            continue
        for factor, max_count in _MAX_RESCALINGS.items():
            for _ in range(0 if nlp.budget.is_exhausted() else max_count):
                x = iterate.x.copy()
                x[columns] = bound + factor * (x[columns] - bound)
                trial = nlp.move_iterate(iterate, x)
                if not trial.cost < iterate.cost - _MIN_RESCALING_IMPROVEMENT * abs(iterate.cost):
                    break
                iterate = trial
    return iterate


def project_values(variable: Variable, values: Array) -> Array:
    """Return the values in the domain of `variable` that are nearest to `values`."""
    values = np.broadcast_to(values, variable.shape)
    if variable.is_free:
        return np.asarray(np.clip(values, variable.lower, variable.upper), float)
    if variable.kind == "permutation":
        return np.argsort(np.argsort(values, axis=-1, kind="stable"), axis=-1)
    return variable.decode_indices(variable.encode_values(values))


def _move_off_zero(nlp: NonlinearProgram, iterate: Iterate, declared: Values) -> Iterate:
    """Avoid zero, where the gradients of products and powers vanish and give no direction towards feasibility."""
    is_unstarted = (
        nlp.reals.flatten({v.name: np.full(v.shape, v.name not in declared) for v in nlp.reals.variables}) > 0
    )
    x = np.where((iterate.x == 0) & is_unstarted, np.linspace(0.5, 1, len(iterate.x)), iterate.x)
    trial = nlp.move_iterate(iterate, x)
    return trial if np.isfinite(trial.cost) else iterate


def _find_undefined_source(lowered: LoweredModel, evaluator: Evaluator) -> int | None:
    """Return the index of the first statement that is not finite at the point of `evaluator`."""
    parts = [(summand.source, summand.node, summand.weights) for summand in lowered.nonlinear_terms]
    parts += [(rows.source, rows.node, np.ones(())) for rows in lowered.nonlinear_constraints]
    undefined = (source for source, node, w in parts if not np.isfinite(terms.sum_terms([(node, w)], evaluator)[0]))
    return next(undefined, None)


def _has_log_of_zero(lowered: LoweredModel, evaluator: Evaluator) -> bool:
    """Return True at a point such as x = 0 in `x * log(x)`, which has a value but no gradient."""
    return any(
        isinstance(node, Apply)
        and node.primitive == "log"
        and node.uses & FREE
        and np.isinf(evaluator.evaluate_node(node)).any()
        for node in sort_topologically(terms.get_smooth_nodes(lowered))
    )


def _build_undefined_start_error(
    program: Program, lowered: LoweredModel, values: Values, declared: Values
) -> ModelError:
    statement = program.statements[_find_undefined_source(lowered, Evaluator(values)) or 0]
    variables = terms.find_variables(block.node for block in statement.blocks)
    names = [v.name for v in program.variables if v in variables and v.name in declared]
    if not names:
        message = f"no point was found where this is defined, in {_MAX_ATTEMPTS} attempts"
        return ModelError(
            message, statement.span, "check the data, and give the reals a `start` or a range where it is"
        )
    starts = ", ".join(f"{name} = {np.array2string(declared[name], separator=', ', threshold=6)}" for name in names)
    return ModelError(f"this is undefined at the start, {starts}", statement.span, "give a `start` where it is finite")


def _generate_candidates(variables: list[Variable], rng: np.random.Generator) -> Iterator[Values]:
    yield {}
    if not variables:
        return
    for value in _DEFAULT_VALUES:
        yield {v.name: project_values(v, _get_default_values(v, value)) for v in variables}
    for value in (0.0, *_DEFAULT_VALUES):  # increasing along each list, as cut points and knots must be
        yield {v.name: project_values(v, _get_default_values(v, value) + _make_ramp(v)) for v in variables}
    for attempt in range(_MAX_ATTEMPTS):
        yield {v.name: project_values(v, _draw_log_uniform(v, rng, 1 + attempt / 15)) for v in variables}


def _make_ramp(variable: Variable) -> Floats:
    length = variable.shape[-1] if variable.shape else 1
    return np.broadcast_to(_RAMP_HEIGHT * np.arange(length) / length, variable.shape or (1,)).reshape(variable.shape)


def _get_default_values(variable: Variable, target: float) -> Floats:
    """Return about the midpoint of a narrow range. In a wide one return `target`, or a point just inside the bound."""
    lower, upper, offset = variable.lower, variable.upper, abs(target) or 1
    interior = np.where(target <= lower, lower + offset, np.where(target >= upper, upper - offset, target))
    return np.where(_is_narrow(variable), lower + (upper - lower) * (0.5 + target / 4), interior)


def _is_narrow(variable: Variable) -> Bools:
    return (variable.upper - variable.lower <= _MAX_NARROW_RANGE) | (not variable.is_free)


def _draw_log_uniform(variable: Variable, rng: np.random.Generator, log_range: float) -> Floats:
    """Draw magnitudes within a factor exp(`log_range`) of 1. An array's elements are equal, sorted or independent."""
    lower, upper, shape = variable.lower, variable.upper, variable.shape
    pattern = ("equal", "sorted", "independent")[rng.integers(3)]
    fractions = rng.random(() if pattern == "equal" else shape)
    if pattern == "sorted" and shape:
        fractions = np.sort(fractions, axis=-1)
    magnitude = np.exp(log_range * rng.uniform(-1, 1)) * fractions * (rng.random() > 0.2)
    below_upper = np.where(np.isfinite(upper), upper - magnitude, magnitude * rng.choice([-1, 1]))
    unbounded = np.where(np.isfinite(lower), lower + magnitude, below_upper)
    bounded = lower + (upper - lower) * fractions ** (1 + log_range * (rng.random() < 0.3))
    return np.where(np.isfinite(upper - lower), bounded, unbounded)


def _draw_nearby(variable: Variable, center: Floats, rng: np.random.Generator, log_std: float) -> Floats:
    lower, upper, shape = variable.lower, variable.upper, variable.shape
    factors, normal = np.exp(log_std * rng.normal(size=shape)), rng.normal(size=shape)
    unbounded = np.where(center == 0, normal * factors, center * factors * np.where(normal * log_std > 1.2, -1, 1))
    below_upper = np.where(unbounded >= upper, upper - (upper - center) * factors, unbounded)
    nearby = np.where(unbounded <= lower, lower + (center - lower) * factors, below_upper)
    padding = 0.5 * (not variable.is_free and variable.kind != "real")  # so that rounding favours no integer
    return np.where(_is_narrow(variable), lower - padding + (upper - lower + 2 * padding) * rng.random(shape), nearby)
