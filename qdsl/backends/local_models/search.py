"""Tabu search in which a sampler proposes every step, from a local model, and the true objective selects one.

The points that are evaluated to fit a model are never candidates, so every step is the sampler's.
"""

import math

import numpy as np

from qdsl._utils.arrays import Bools, Ints
from qdsl._utils.text import format_count
from qdsl.backends.base import Backend
from qdsl.backends.local_models.fitting import add_trust_region, fit_local_model
from qdsl.backends.local_models.moves import select_moves
from qdsl.backends.local_models.parts import ProblemParts
from qdsl.backends.local_models.starts import find_start
from qdsl.backends.sampler_search import Sampler, SamplerSearch
from qdsl.problem import Problem
from qdsl.search.settings import Settings
from qdsl.search.solution_pool import find_unique_row_indices
from qdsl.search.stopping import StoppingRule

_MOVE_COUNT, _QPU_MOVE_COUNT = 32, 16
_PROPOSAL_COUNT = 32
_MIN_RADIUS, _MAX_RADIUS = 2, 6
_REPAIR_SIZE_COUNT = 5
_MAX_TENURE = 5
_MAX_TABU_FRACTION = 0.25
_RESTART_STALL_STEPS = 25
_MIN_STALL_STEPS, _MAX_STALL_STEPS, _MAX_REMOTE_STALL_STEPS = 10, 200, 40
_STALL_STEPS_PER_BIT = 3
_RELATIVE_TOLERANCE = 1e-12


class LocalModelSearch(SamplerSearch):
    step_name = "local model"

    def __init__(self, problem: Problem, backend: Backend, settings: Settings, sample: Sampler) -> None:
        super().__init__(problem, backend, settings, sample)
        self.parts = ProblemParts(problem)
        self.move_count = _QPU_MOVE_COUNT if self.is_qpu else _MOVE_COUNT
        max_stall = _MAX_STALL_STEPS if backend.capabilities.is_local else _MAX_REMOTE_STALL_STEPS
        bit_count = np.log2(problem.domain_sizes[: problem.decision_count]).sum()
        self.stopping_rule = StoppingRule(1, np.clip(_STALL_STEPS_PER_BIT * bit_count, _MIN_STALL_STEPS, max_stall))
        self.best_rank: tuple[float, ...] = (math.inf,)

    def _run_steps(self) -> None:
        initial = self.problem.initial
        self._search_from(find_start(self.parts, self.rng, has_corners=True) if initial is None else initial)
        while not self._should_stop():
            self._search_from(find_start(self.parts, self.rng, has_corners=False))

    def _describe_search(self) -> str:
        span = self.problem.sources[self.problem.global_terms[0].source]
        return (
            f"{f'line {span.line}' if span else 'the model'} has no exact BQM, so `{self.backend.name}` sampled a "
            "sequence of local quadratic models; the solution is evaluated on the model as written"
        )

    def _search_from(self, center: Ints) -> None:
        """Move to the best proposal at each step, even uphill, until the run stalls."""
        rank = best_rank = self._select_best(center[None])[1]
        tabu_until, radius, stall_count = np.zeros(len(center), np.int64), _MAX_RADIUS, 0
        while stall_count < _RESTART_STALL_STEPS and not self._should_stop():
            is_free = tabu_until <= self.step_count
            if np.count_nonzero(~is_free) > _MAX_TABU_FRACTION * len(center):
                is_free |= self.rng.random(len(center)) < 1 - _MAX_TABU_FRACTION
            if rank[1]:  # a repair needs more moves than a trust region allows, so after a failure it is offered fewer
                proposals = self._propose_steps(
                    center, is_free, max(self.move_count >> stall_count % _REPAIR_SIZE_COUNT, 1), None
                )
            else:
                proposals = self._propose_steps(center, is_free, self.move_count, radius)
            self.step_count += 1
            self.stopping_rule.work += 1
            stall_count += 1
            if not len(proposals):
                continue
            proposal, proposal_rank = self._select_best(proposals)
            is_improved = _is_better(proposal_rank, rank)
            # An extrapolation that fails is retried within the radius where the model is exact.
            is_accepted = is_improved or (radius == _MIN_RADIUS and proposal_rank[:2] <= rank[:2])
            radius = min(radius + 2, _MAX_RADIUS) if is_improved else _MIN_RADIUS
            if is_accepted:
                if not is_improved:
                    tabu_until[proposal != center] = self.step_count + self.rng.integers(1, _MAX_TENURE + 1)
                center, rank = proposal, proposal_rank
            if _is_better(rank, best_rank):
                best_rank, stall_count = rank, 0
            steps = format_count(self.step_count, "local model")
            self.settings.progress(f"{self.backend.name}: {steps}, {stall_count} since the last improvement")

    def _propose_steps(self, center: Ints, is_free: Bools, move_count: int, radius: int | None) -> Ints:
        """Return the sampler's best assignments other than `center`, within `radius` moves of it unless None."""
        settings, no_proposals = self.settings, np.zeros((0, len(center)), np.int64)
        moves = select_moves(self.parts, center, move_count, is_free, self.rng)
        if not len(moves) or (model := fit_local_model(self.parts, moves, settings.budget)) is None:
            return no_proposals
        model = add_trust_region(model, 1, radius) if radius else model
        proposals = moves.decode_bits(self._sample_step(model).assignments)
        proposals = proposals[(proposals != center).any(axis=1)]
        return proposals[find_unique_row_indices(proposals, _PROPOSAL_COUNT)]

    def _select_best(self, assignments: Ints) -> tuple[Ints, tuple[float, ...]]:
        """Offer `assignments` to the pool, and return the best with its rank."""
        scores = self.parts.compute_scores(assignments)
        self.pool.add(assignments, scores.objectives, scores.fitted_violations + (scores.row_violations > 0))
        self._report_incumbent()
        rank = scores.get_rank(best := scores.order[0])
        if _is_better(rank, self.best_rank):
            self.best_rank = rank
            self.stopping_rule.reset_stall()
        return assignments[best], rank


def _is_better(rank: tuple[float, ...], other: tuple[float, ...]) -> bool:
    return (*rank[:-1], rank[-1] + _RELATIVE_TOLERANCE * abs(rank[-1])) < other
