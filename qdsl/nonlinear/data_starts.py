"""Restarts for reals without a `start`, drawn from the location and scale of the data that they meet.

In `exp(-(x - c)^2 / w^2)`, `c` is a location parameter: it is added to the data `x`, and is drawn from their values.
`w` is a scale parameter: it multiplies or divides them, and is drawn so that the result is of order 1 to 100. In a
least-squares fit, the reals that enter linearly are then solved for (variable projection).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.autodiff import to_dense
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import FREE, Apply, Constant, Join, MatMul, Node, Read, Reduce, Reshape, Take, sort_topologically
from qdsl.model.variables import Values, Variable
from qdsl.nonlinear import terms
from qdsl.nonlinear.context import SearchContext
from qdsl.nonlinear.multistart import MAX_REALS, SCREENING_TOLERANCE, RestartPoint, has_correlated_residuals
from qdsl.nonlinear.program import Iterate, NonlinearProgram
from qdsl.nonlinear.trust_region.solver import TrustRegionSolver, build_initial_model

_MAX_DRAWS, _MIN_DRAWS = 200, 30
_SCREENING_WORK = 2e7  # array elements for all draws
_MAX_DESCENTS = 6
_MAX_STEPS = 100
_MIN_IMPROVEMENT = 1e-6
_SCALE_CANDIDATES = np.logspace(-15, 15, 121)
_LOG10_TARGET_RANGE = (-0.5, 2.5)
_NEGATIVE_PROBABILITY = 0.25
_SATURATING_PRIMITIVES = ("exp", "sigmoid", "tanh", "erf", "atan")


@dataclass(frozen=True, eq=False)
class _Scale:
    log10_sizes: Floats
    """For each of `_SCALE_CANDIDATES`, the typical size of the scaled data."""

    def draw_values(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        targets = rng.uniform(*_LOG10_TARGET_RANGE, shape)
        return _SCALE_CANDIDATES[np.abs(self.log10_sizes - targets[..., None]).argmin(axis=-1)]


def find_data_restart(context: SearchContext, solver: TrustRegionSolver, has_converged: bool) -> RestartPoint | None:
    """Return a start drawn from the data from which a descent converges to a lower cost than `solver` reached."""
    nlp, final = solver.nlp, solver.iterate
    unstarted = {variable for variable in nlp.reals.variables if variable.start is None}
    if not unstarted or not nlp.is_fit or nlp.is_convex or nlp.has_decisions or len(final.x) > MAX_REALS:
        return None
    nodes = sort_topologically(node for node, _ in nlp.terms)
    locations = _find_locations(nodes, unstarted)
    is_multimodal = not _find_saturated_variables(nodes).isdisjoint(locations)
    if has_converged and not is_multimodal and not has_correlated_residuals(nlp, final):
        return None
    linear = _find_linear_variables(nlp, unstarted)
    center = solver.initial.values | {v.name: np.full(v.shape, np.median(data)) for v, data in locations.items()}
    scales = _find_scales(nodes, unstarted - linear - locations.keys(), set(locations), center)
    if not scales and not locations.keys() - linear:
        return None
    draws = _draw_starts(nlp, solver.initial, final, locations, scales, unstarted - linear)
    columns = np.concatenate([np.zeros(0, np.int64), *(np.r_[nlp.reals.columns[v.name]] for v in linear)])
    candidates = [_solve_linear_reals(nlp, draw, np.sort(columns)) for draw in draws if np.isfinite(draw.cost)]
    best_point, best_rank = None, nlp.get_rank(final)
    for candidate in sorted(candidates, key=nlp.get_rank)[:_MAX_DESCENTS]:
        if nlp.budget.is_exhausted() or not (local_model := build_initial_model(nlp, candidate)).is_defined:
            continue
        trial = TrustRegionSolver(local_model, SCREENING_TOLERANCE)
        trial.run_iterations(_MAX_STEPS)
        if nlp.get_rank(trial.iterate).is_better(best_rank, _MIN_IMPROVEMENT) and trial.solve(_MAX_STEPS).has_converged:
            best_point, best_rank = RestartPoint(local_model, is_relative=False), nlp.get_rank(trial.iterate)
    return best_point


def _find_locations(nodes: list[Node], variables: set[Variable]) -> dict[Variable, Floats]:
    """For each of `variables` that is added to or subtracted from data, return the values that cancel the data."""
    locations: dict[Variable, Floats] = {}
    for node in nodes:
        if isinstance(node, Apply) and node.primitive == "add":
            data = next((a.value for a in node.arguments if isinstance(a, Constant) and a.size > 2), None)
            for argument, sign in map(_strip_sign, node.arguments):
                if data is not None and isinstance(argument, Read) and argument.variable in variables:
                    finite = -sign * data[np.isfinite(data)].astype(float)
                    if finite.size and np.ptp(finite):
                        locations.setdefault(argument.variable, finite)
    return locations


def _strip_sign(node: Node) -> tuple[Node, int]:
    """Return the node under any negation and indexing of `node`, and the resulting sign."""
    sign = 1
    while isinstance(node, Take | Reshape) or (isinstance(node, Apply) and node.primitive == "negate"):
        node, sign = node.arguments[0], -sign if isinstance(node, Apply) else sign
    return node, sign


def _find_saturated_variables(nodes: list[Node]) -> set[Variable]:
    """Return the variables under a function that is almost constant far from the data."""
    arguments: list[Node] = []
    for node in nodes:
        match node:
            case Apply(primitive="divide", arguments=(_, denominator)):
                arguments.append(denominator)
            case Apply(primitive=name) if name in _SATURATING_PRIMITIVES:
                arguments += node.arguments
            case Reduce(reduction="logsumexp"):
                arguments += node.arguments
    return terms.find_variables(arguments)


def _find_linear_variables(nlp: NonlinearProgram, variables: set[Variable]) -> set[Variable]:
    """Return a subset of `variables` in which the residuals are jointly affine. It is empty unless they are squared."""
    linear: list[Variable] = []
    for variable in (v for v in nlp.reals.variables if v in variables and nlp.squares):
        if _is_affine_in([node for node, _ in nlp.squares], [*linear, variable]):
            linear.append(variable)
    return set(linear)


def _is_affine_in(roots: list[Node], variables: list[Variable]) -> bool:
    """Return True if `roots` are affine in `variables` while all others are held constant."""
    degrees: dict[Node, int] = {}
    for node in sort_topologically(roots):
        child_degrees = [degrees[child] for child in node.children]
        match node:
            case Read():
                degrees[node] = int(node.variable in variables)
            case Apply(primitive="add" | "negate") | Take() | Reshape() | Join() | Reduce(reduction="sum"):
                degrees[node] = max(child_degrees, default=0)
            case Apply(primitive="multiply") | MatMul():
                degrees[node] = sum(child_degrees)
            case Apply(primitive="divide"):
                degrees[node] = child_degrees[0] + 2 * child_degrees[1]
            case _:
                degrees[node] = 2 * any(child_degrees)
    return all(degrees[root] <= 1 for root in roots)


def _find_scales(
    nodes: list[Node], variables: set[Variable], locations: set[Variable], center: Values
) -> dict[Variable, _Scale]:
    """Find the products and quotients of data, less any of `locations`, with a function of one of `variables`."""
    scales: dict[Variable, _Scale] = {}
    for node in nodes:
        if not (isinstance(node, Apply) and node.primitive in ("multiply", "divide") and node.uses & FREE):
            continue
        for factor, data in (node.arguments, node.arguments[::-1]):
            used = terms.find_variables([factor])
            if len(used) != 1 or not used <= variables - scales.keys() or data.size <= 2:
                continue
            if not terms.find_variables([data]) <= locations:
                continue
            (variable,), sizes = used, []
            data_size = np.nanmean(np.abs(Evaluator(center).evaluate_node(data)))
            for candidate in _SCALE_CANDIDATES:
                values = center | {variable.name: np.full(variable.shape, candidate)}
                size = np.abs(Evaluator(values).evaluate_node(factor)).mean()
                sizes.append(data_size * size if node.primitive == "multiply" else data_size / size)
            scales[variable] = _Scale(np.nan_to_num(np.log10(sizes), nan=np.inf))
    return scales


def _draw_starts(
    nlp: NonlinearProgram,
    initial: Iterate,
    final: Iterate,
    locations: dict[Variable, Floats],
    scales: dict[Variable, _Scale],
    variables: set[Variable],
) -> Iterator[Iterate]:
    """Draw `variables`. One of neither role takes its `initial` or `final` value, or 1."""
    rng = np.random.default_rng(0)  # a fit must not depend on the caller's seed
    for _ in range(int(np.clip(_SCREENING_WORK / nlp.work, _MIN_DRAWS, _MAX_DRAWS))):
        if nlp.budget.is_exhausted():
            return
        values = dict(initial.values)
        for variable in (v for v in nlp.reals.variables if v in variables):
            if variable in locations:
                drawn = rng.choice(locations[variable], variable.shape)
                drawn = np.abs(drawn) if (drawn < 0).all() and rng.random() < 0.5 else drawn  # as in `x / (k + x)`
            elif variable in scales:
                is_negative = (variable.lower < 0).all() and rng.random() < _NEGATIVE_PROBABILITY
                drawn = scales[variable].draw_values(variable.shape, rng) * (-1 if is_negative else 1)
            else:
                choices = (initial.values[variable.name], final.values[variable.name], np.ones(variable.shape))
                drawn = choices[rng.integers(len(choices))]
            values[variable.name] = np.asarray(drawn)
        yield nlp.move_iterate(initial, nlp.reals.flatten(values))


def _solve_linear_reals(nlp: NonlinearProgram, iterate: Iterate, columns: Ints) -> Iterate:
    """Return `iterate` with the reals in `columns` at their least-squares values."""
    if not len(columns):
        return iterate
    jacobian = to_dense(build_initial_model(nlp, iterate).residual_jacobian)[:, columns]
    norms = np.linalg.norm(jacobian, axis=0)
    if not np.isfinite(norms).all():
        return iterate
    norms[norms == 0] = 1
    x = iterate.x.copy()
    x[columns] -= np.linalg.lstsq(jacobian / norms, nlp.compute_residuals(iterate))[0] / norms
    return nlp.move_iterate(iterate, x)
