"""Recognition of a model as a fit, and the criterion that it optimises."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.autodiff import Derivatives, Terms, expand_additive_terms, split_squares
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import REAL, Apply, Node, sort_topologically
from qdsl.model.log_terms import LogProbability
from qdsl.model.program import ModelStatement, Program
from qdsl.statistics.observations import count_observations, find_outer_factor, is_log_probability
from qdsl.statistics.penalties import find_penalty_nodes


@dataclass(frozen=True, eq=False)
class Criterion:
    """A negative log-likelihood or a sum of squares, as the sum of `seeds`. A mean is rescaled to its sum."""

    seeds: Terms
    squares: Terms | None
    """The residuals and their weights, for a sum of squares; penalties are excluded."""
    observation_count: int | None
    """None if the form of the log-likelihood does not determine it."""
    is_penalised: bool
    """Another part of the objective also depends on the reals."""
    penalty_value: float = 0.0
    """The part of a negative log-likelihood's `seeds` that is a penalty."""

    @property
    def kind(self) -> str:
        return "loglik" if self.squares is None else "least_squares"

    def compute_measures(self, evaluator: Evaluator, parameter_count: int | None) -> dict[str, float]:
        """Return the goodness-of-fit measures, with NaN for those that need an unknown n or `parameter_count`."""
        n = math.nan if self.observation_count is None else self.observation_count
        k = math.nan if parameter_count is None else parameter_count
        if self.squares is None:
            loglik = self.penalty_value - sum(
                float(np.sum(w * evaluator.evaluate_node(node))) for node, w in self.seeds
            )
            return {"loglik": loglik, "aic": 2 * k - 2 * loglik, "bic": k * math.log(n) - 2 * loglik, "observations": n}
        rss = _sum_powers(self.squares, 2, evaluator)
        residual_sd = math.sqrt(rss / (n - k)) if n > k else math.nan
        return {"rss": rss, "residual_sd": residual_sd, "degrees_of_freedom": n - k, "observations": n}


def detect_criterion(program: Program, point: Derivatives) -> Criterion | None:
    """Return the criterion if `program` has `loglik`, or minimises a sum of squares in reals apart from penalties."""
    objectives = [statement for statement in program.statements if statement.sign]
    likelihoods = [statement for statement in objectives if statement.keyword == "loglik"]
    fitted = likelihoods or [statement for statement in objectives if statement.keyword not in ("penalty", "prefer")]
    is_penalised = any(_depends_on_reals(statement) for statement in objectives if statement not in fitted)
    seeds = _collect_seeds(fitted)
    if likelihoods:
        return _build_likelihood_criterion(seeds, is_penalised, point)
    if not point.differentiator.size:
        return None
    residuals, other_terms = split_squares(seeds)
    if other_terms:
        return None
    penalty_nodes = find_penalty_nodes(residuals, [], point)
    squares = [term for term in residuals if term[0] not in penalty_nodes]
    if not squares or not all(node.uses & REAL for node, _ in squares):
        return None
    count = sum(int(np.count_nonzero(weights)) for _, weights in squares)
    factor = 1 / find_outer_factor(_exclude_penalties(seeds, penalty_nodes))[0]
    return Criterion(
        _scale_terms(seeds, factor), _scale_terms(squares, factor), count, is_penalised or bool(penalty_nodes)
    )


def _build_likelihood_criterion(seeds: Terms, is_penalised: bool, point: Derivatives) -> Criterion:
    squares, absolute_values, data_terms = _split_residuals(seeds, expand_densities=False)
    penalty_nodes = find_penalty_nodes(squares + absolute_values, data_terms, point)
    factor, summand_count = find_outer_factor(_exclude_penalties(_scale_terms(seeds, -1), penalty_nodes))
    scale = summand_count if math.isclose(factor * summand_count, 1) else 1
    penalty_value = scale * sum(
        _sum_powers([term for term in terms if term[0] in penalty_nodes], power, point.evaluator)
        for terms, power in ((squares, 2), (absolute_values, 1))
    )
    count = count_observations(_scale_terms(seeds, -scale), penalty_nodes, point.evaluator)
    is_penalised = is_penalised or bool(penalty_nodes) or any(_has_inline_prior(seed, point) for seed in seeds)
    return Criterion(_scale_terms(seeds, scale), None, count, is_penalised, penalty_value)


def _split_residuals(seeds: Terms, expand_densities: bool) -> tuple[Terms, Terms, Terms]:
    """Split `seeds` into squared residuals, absolute residuals, and the other terms that are densities or arrays."""
    squares, other_terms = split_squares(seeds, None if expand_densities else is_log_probability)
    absolute_values, data_terms = [], []
    for node, weights in other_terms:
        if isinstance(node, Apply) and node.primitive == "abs":
            absolute_values.append((node.arguments[0], weights))
        elif node.size > 1 or is_log_probability(node):
            data_terms.append((node, weights))
    return squares, absolute_values, data_terms


def _has_inline_prior(seed: tuple[Node, Floats], point: Derivatives) -> bool:
    """Return True if the statement `seed` adds a normal or Laplace prior to its data."""
    nodes = [node for node, _ in expand_additive_terms([seed], is_log_probability)] if seed[0].size == 1 else []
    if len(nodes) < 2 or not any(isinstance(node, LogProbability) and node.has_variable_data for node in nodes):
        return False
    squares, absolute_values, data_terms = _split_residuals([seed], expand_densities=True)
    return bool(find_penalty_nodes(squares + absolute_values, data_terms, point))


def _exclude_penalties(seeds: Terms, penalty_nodes: set[Node]) -> Terms:
    """Return the scalar summands of `seeds` that contain none of `penalty_nodes`."""
    if not penalty_nodes:
        return seeds
    summands = expand_additive_terms(seeds, lambda node: any(child.size > 1 for child in node.children))
    return [term for term in summands if penalty_nodes.isdisjoint(sort_topologically([term[0]]))]


def _sum_powers(terms: Terms, power: int, evaluator: Evaluator) -> float:
    return sum(float(np.sum(w * np.abs(evaluator.evaluate_node(node)) ** power, where=w != 0)) for node, w in terms)


def _scale_terms(terms: Terms, factor: float) -> Terms:
    return terms if factor == 1 else [(node, np.asarray(weights * factor)) for node, weights in terms]


def _collect_seeds(statements: Iterable[ModelStatement]) -> Terms:
    return [(block.node, np.array(float(statement.sign))) for statement in statements for block in statement.blocks]


def _depends_on_reals(statement: ModelStatement) -> bool:
    """Return True if `statement` depends on a real with a nonzero weight; a ridge path starts at weight zero."""
    if statement.keyword == "prefer":
        return any(
            block.node.uses & REAL and (block.weight is None or block.weight.any()) for block in statement.blocks
        )
    return any(node.uses & REAL for node, _ in expand_additive_terms(_collect_seeds([statement])))
