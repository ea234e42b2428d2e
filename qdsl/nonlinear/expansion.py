"""One Taylor expansion as a `Problem`, for `compile`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.errors import ModelError
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model.program import Options, Program
from qdsl.model.variables import Values
from qdsl.nonlinear import terms
from qdsl.nonlinear.grid.polynomial import GridModel
from qdsl.nonlinear.program import NonlinearProgram
from qdsl.nonlinear.starts import find_start, get_declared_starts, project_values, rescale_start
from qdsl.nonlinear.trust_region import step_grid
from qdsl.nonlinear.trust_region.solver import TrustRegionSolver, find_differentiable_start
from qdsl.problem import Cost, Encoding, NameBlock, Names, Problem
from qdsl.reductions.restrict_domain import Window
from qdsl.search.budget import Budget

type Expansion = tuple[Problem, Callable[[Array], Values], Callable[[Values], Ints]]

_MAX_MOVE_SETS = 1024


@np.errstate(all="ignore")
def expand_model(program: Program, lowered: LoweredModel, options: Options, at: Values | None = None) -> Expansion:
    """Return the expansion at `at` or at the start, with functions that decode and encode an assignment.

    Declared grids are covered in full. Free reals get the grid of their first step, with the other variables held
    constant.
    """
    declared = get_declared_starts(program) | {
        v.name: project_values(v, at[v.name]) for v in program.variables if at and v.name in at
    }
    values, layout = find_start(program, lowered, declared, np.random.default_rng(0)), lowered.variable_map
    if not any(variable.is_free for variable in terms.find_variables(terms.get_smooth_nodes(lowered))):
        return (
            _expand_on_grids(lowered, options, values),
            lambda assignment: values | layout.decode_assignment(assignment),
            layout.encode_values,
        )

    nlp = NonlinearProgram(program, lowered, Budget())
    local_model = find_differentiable_start(
        nlp, rescale_start(nlp, nlp.create_iterate(values), declared), np.random.default_rng(0)
    )
    source = terms.get_first_source(lowered)
    if local_model is None:
        raise _build_derivative_error(lowered)
    try:
        iterate, trial_step = (
            local_model.iterate,
            TrustRegionSolver(local_model, options.tolerance).compute_first_step(),
        )
    except np.linalg.LinAlgError, ArithmeticError:
        raise _build_derivative_error(lowered) from None
    origin, columns = trial_step.unscale(trial_step.step.origin), trial_step.unscale(trial_step.step.axes.columns)
    is_higher_order = options.taylor > 2 and nlp.is_unconstrained_smooth
    coupled = (
        step_grid.build_coupled_grid(
            local_model, origin, columns, trial_step.is_on_boundary, options.taylor, program.limits
        )
        if is_higher_order
        else None
    )
    if coupled:
        axes = coupled
    else:
        axes = step_grid.build_separable_grid(trial_step.step.axes, options.taylor, has_equal_weights=False)
        axes = replace(
            axes,
            polynomial=axes.polynomial.add_constant(trial_step.scaled.model.compute_change(trial_step.step.origin)),
        )
    unconstrained = replace(
        lowered, nonlinear_constraints=tuple(rows for rows in lowered.nonlinear_constraints if not rows.is_hard)
    )
    count = lowered.problem.decision_count

    def decode(assignment: Array) -> Values:
        with np.errstate(all="ignore"):
            x = np.clip(iterate.x + origin + columns @ axes.to_coefficients(assignment[count:]), nlp.lower, nlp.upper)
        return nlp.reals.unflatten(x, values | layout.decode_assignment(assignment[:count]))

    def encode(point: Values) -> Ints:
        scale = trial_step.scaled.scale
        displacement = nlp.reals.flatten(point) - iterate.x - origin
        return np.concatenate(
            [
                layout.encode_values(point),
                axes.to_assignment(np.linalg.lstsq(columns * scale[:, None], displacement * scale)[0]),
            ]
        )

    return _add_axis_decisions(_expand_on_grids(unconstrained, options, iterate.values), axes, source), decode, encode


def _expand_on_grids(lowered: LoweredModel, options: Options, values: Values) -> Problem:
    model = GridModel(lowered, options.taylor, _MAX_MOVE_SETS, Budget(), values)
    problem = model.build_problem(lowered.variable_map.encode_values(values), Window.from_problem(lowered.problem))
    if not model.has_all_derivatives:
        raise _build_derivative_error(lowered)
    return problem


def _build_derivative_error(lowered: LoweredModel) -> ModelError:
    span = lowered.problem.sources[terms.get_first_source(lowered)]
    return ModelError(
        "the model has no finite derivatives where it is to be expanded", span, "give another `start` or `at`"
    )


def _add_axis_decisions(problem: Problem, axes: step_grid.StepGrid, source: int) -> Problem:
    """Append `axes` to the decisions of `problem`, and renumber the dependent variables after them."""
    count, positions = problem.decision_count, np.full(axes.axis_count, problem.decision_count)
    new_indices = np.arange(len(problem.domain_sizes))
    new_indices[count:] += axes.axis_count
    blocks = (*problem.names.blocks, NameBlock("(axis)", (axes.axis_count,)))
    named_count = sum(int(np.prod(block.shape)) for block in problem.names.blocks)
    cost = Cost(axes.polynomial.rename_variables(count + np.arange(axes.axis_count)), source)
    return replace(
        problem,
        domain_sizes=np.insert(problem.domain_sizes, positions, step_grid.AXIS_SIZE),
        encodings=np.insert(problem.encodings, positions, Encoding.BINARY),
        decision_count=count + axes.axis_count,
        first_indicator=np.insert(
            problem.first_indicator + axes.axis_count * (problem.first_indicator >= 0), positions, -1
        ),
        names=Names(blocks, np.concatenate([problem.names.ids, named_count + np.arange(axes.axis_count)])),
        definitions=tuple(
            replace(d, variables=new_indices[d.variables], expressions=d.expressions.rename_variables(new_indices))
            for d in problem.definitions
        ),
        costs=(*(Cost(part.polynomial.rename_variables(new_indices), part.source) for part in problem.costs), cost),
        constraints=tuple(
            replace(rows, expressions=rows.expressions.rename_variables(new_indices)) for rows in problem.constraints
        ),
        factors=tuple(replace(factors, scope=new_indices[factors.scope]) for factors in problem.factors),
    )
