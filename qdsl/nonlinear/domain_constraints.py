"""Implicit constraints: the domain of the model, and the continuous piece that contains an iterate.

The shift of an exponential distribution, for example, has its optimum at the least observation, which no declaration
mentions. A step detects such a boundary only by crossing it. So the model is restated with each boundary as a bound, if
it involves one real, or else as a constraint. The guard or discontinuity is removed, so that a step may overshoot.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.autodiff import to_dense
from qdsl.lowering.lowered_model import NonlinearConstraints
from qdsl.model import build
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import Node
from qdsl.nonlinear import terms
from qdsl.nonlinear.context import SearchContext
from qdsl.nonlinear.pieces import find_piece
from qdsl.nonlinear.program import Iterate, NonlinearProgram
from qdsl.statistics.domain_boundaries import DomainBoundary, find_domain_boundaries

_MAX_TESTED_ELEMENTS = 50
_MAX_DENSE_ENTRIES = 10**7
_ACTIVE_MARGIN = 1e-6
_PROJECTION_FRACTIONS = np.logspace(-16, -10, 7)
_COST_TOLERANCE = 1e-6


class DomainConstraints:
    def __init__(self, nlp: NonlinearProgram, iterate: Iterate) -> None:
        self.nlp, self.iterate = nlp, iterate
        boundaries = find_domain_boundaries(node for node, _ in nlp.terms)
        self.boundaries = [boundary for boundary in boundaries if boundary.node.primitive != "require_positive"]
        self.pieces = {node: find_piece(node, iterate.evaluator) for node in nlp.discontinuities}

    def has_active_boundary(self) -> bool:
        evaluator = self.iterate.evaluator
        is_on_domain_boundary = any(len(boundary.find_near_indices(evaluator)) for boundary in self.boundaries)
        return is_on_domain_boundary or bool(self._get_active_margins(evaluator))

    def _get_active_margins(self, evaluator: Evaluator) -> list[Node]:
        """Return the margins of the pieces that are near zero at the point of `evaluator`."""
        active = []
        for margin in (piece.margin for piece in self.pieces.values() if piece.margin.size):
            is_active = evaluator.evaluate_node(margin) <= _ACTIVE_MARGIN * np.maximum(
                evaluator.get_magnitude(margin), 1
            )
            if is_active.any():
                active.append(build.take(margin, np.flatnonzero(is_active)))
        return active

    def is_undefined_outside(self, iterate: Iterate) -> bool:
        """Return True if the objective is non-finite beyond every domain boundary that is active at `iterate`."""
        return all(
            self._is_undefined_beyond(boundary, boundary.find_near_indices(iterate.evaluator), iterate)
            for boundary in self.boundaries
        )

    def _is_undefined_beyond(self, boundary: DomainBoundary, elements: Ints, iterate: Iterate) -> bool:
        """Return False if one of `elements` has weight zero or is in a branch that is not taken."""
        for element in elements[:_MAX_TESTED_ELEMENTS]:
            value, evaluator = (
                np.array(iterate.evaluator.evaluate_node(boundary.node), float),
                Evaluator(iterate.values),
            )
            value.flat[element] = np.nan
            evaluator.value_cache[boundary.node] = value
            if np.isfinite(terms.sum_terms(self.nlp.terms, evaluator)[0]):
                return False
        return True

    def restate_program(self, context: SearchContext) -> NonlinearProgram:
        """Return the program with the implicit constraints made explicit."""
        lowered, evaluator = self.nlp.lowered, self.iterate.evaluator
        lower, upper = self.nlp.lower.copy(), self.nlp.upper.copy()
        replacements: dict[Node, Node] = {node: piece.replacement for node, piece in self.pieces.items()}
        margins = [(piece.margin, False) for piece in self.pieces.values()]
        for boundary in self.boundaries:
            is_root = boundary.node.primitive in ("sqrt", "power")
            value = evaluator.evaluate_node(boundary.node)
            margins.append((build.take(boundary.margin, np.flatnonzero(~np.isnan(value))), is_root))
            if not is_root:
                replacements[boundary.node] = build.make_constant(value)
        rows, source = list(lowered.nonlinear_constraints), terms.get_first_source(lowered)
        for margin, is_root in margins:
            if margin.size and not self._tighten_bounds(margin, lower, upper) and not is_root:
                rows.append(
                    NonlinearConstraints(
                        build.apply("negate", margin), False, np.full(margin.shape, np.nan), True, source
                    )
                )
        lowered = replace(lowered, nonlinear_constraints=tuple(rows))
        lowered = terms.replace_smooth_nodes(lowered, build.substitute(terms.get_smooth_nodes(lowered), replacements))
        nlp = NonlinearProgram(context.program, lowered, context.budget, self.nlp.reals.variables)
        return nlp.with_bounds(lower, np.maximum(upper, lower))

    def _tighten_bounds(self, margin: Node, lower: Floats, upper: Floats) -> bool:
        """Express `margin >= 0` in `lower` and `upper`. Return False unless each element is affine in one real."""
        reals = self.nlp.reals
        if not self.nlp.is_affine([margin]) or margin.size * reals.size > _MAX_DENSE_ENTRIES:
            return False
        origin = reals.differentiate_at(reals.unflatten(np.zeros(reals.size), self.iterate.values))
        jacobian = to_dense(origin.compute_jacobian(margin))
        if (np.count_nonzero(jacobian, axis=1) > 1).any():
            return False
        row, column = np.nonzero(jacobian)
        coefficients = jacobian[row, column]
        roots = -origin.value(margin)[row] / coefficients + 0.0
        np.maximum.at(lower, column[coefficients > 0], roots[coefficients > 0])
        np.minimum.at(upper, column[coefficients < 0], roots[coefficients < 0])
        return True

    def project_inside(self, solution: Iterate, start: Iterate) -> Iterate | None:
        """Return the `solution` of the restated program as an iterate of the original one, with the same cost.

        A strict inequality or rounding error may leave it outside the domain. It is then moved slightly inwards.
        """
        max_cost = solution.cost + _COST_TOLERANCE * max(solution.magnitude, self.iterate.magnitude)
        for x in self._generate_inward_points(solution, start):
            iterate = self.nlp.move_iterate(solution, x)
            if iterate.cost <= max_cost and not self.nlp.find_violated(iterate).any():
                return iterate
        return None

    def _generate_inward_points(self, solution: Iterate, start: Iterate) -> Iterator[Floats]:
        yield solution.x
        directions = [start.x - solution.x, self.iterate.x - solution.x]
        if active := self._get_active_margins(solution.evaluator):
            margin = build.join(active)
            jacobian = np.nan_to_num(
                to_dense(self.nlp.reals.differentiate_at(solution.values, solution.evaluator).compute_jacobian(margin))
            )
            magnitudes = solution.evaluator.get_magnitude(margin)
            directions.insert(0, np.linalg.lstsq(jacobian, np.where(magnitudes > 0, magnitudes, 1.0))[0])
        yield from (solution.x + fraction * direction for fraction in _PROJECTION_FRACTIONS for direction in directions)
