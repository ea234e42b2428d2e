"""The solver for problems with a resource term: bounds, then enumeration, a makespan search or annealing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl.problem import Problem
from qdsl.search.budget import Budget
from qdsl.search.samples import Samples, make_corner_assignments
from qdsl.search.settings import Settings
from qdsl.search.solution_pool import SolutionPool
from qdsl.search.status import Certificate, Proof
from qdsl.search.stopping import StoppingRule
from qdsl.search.tasks import run_tasks
from qdsl.solvers.batch import add_grace_period, make_progress_reporter
from qdsl.solvers.jit.compile import announce_compilation
from qdsl.solvers.jit.rng import make_rng
from qdsl.solvers.scheduling.annealing import Encoded, ListAnnealer
from qdsl.solvers.scheduling.decoding import build_decoder
from qdsl.solvers.scheduling.enumeration import enumerate_schedules
from qdsl.solvers.scheduling.makespan import NEVER, build_arcs, propagate_times
from qdsl.solvers.scheduling.population import LocalSearch, Population
from qdsl.solvers.scheduling.relaxation import Relaxation
from qdsl.solvers.scheduling.structure import SchedulingProblem, analyze_problem

_WORK_PER_SECOND = 1e9
_FIRST_ROUND_WORK, _ROUND_GROWTH = 2e7, 4
_WORK_PER_TASK, _MIN_WORK_LIMIT, _MAX_WORK_LIMIT = 4e7, 5e8, 8e9
"""Without a deadline."""
_DEFAULT_RUN_COUNT, _DEFAULT_SWEEPS = 2, 1000
_MIN_HIT_COUNT, _STALL_FACTOR = 3, 3
_RELAXATION_FRACTION = 0.25
"""Of the budget, for a makespan search that ignores the side constraints."""
_ENUMERATED_TASKS, _ENUMERATED_TASKS_PER_SECOND, _MAX_ENUMERATED_TASKS = 4e6, 3e6, 1e8
"""The number of tasks that enumeration may decode: by default, for each second of a time limit, and at most."""
_MAX_NEIGHBOUR_COUNT = 256


def solve(problems: Sequence[Problem], settings: Settings) -> list[Samples]:
    results, setup_budget = [], add_grace_period(settings.budget)
    with announce_compilation(settings.announce):
        for index, problem in enumerate(problems):
            if index and setup_budget.is_exhausted():
                results.append(Samples(make_corner_assignments(problem)))
                continue
            problem_settings = settings.derive_seed(index).share_budget(1 / (len(problems) - index))
            results.append(_Search(analyze_problem(problem), problem_settings).run())
    return results


def solve_exactly(problem: Problem, settings: Settings) -> Samples | None:
    """Return the proved optimum of `problem` if its task lists can be enumerated, and otherwise None."""
    scheduling = analyze_problem(problem)
    with announce_compilation(settings.announce):
        best = enumerate_schedules(scheduling, _MAX_ENUMERATED_TASKS / scheduling.task_count, settings.budget)
    return None if best is None else Samples(best[None], Certificate(Proof.ENUMERATION))


class _Search:
    def __init__(self, scheduling: SchedulingProblem, settings: Settings) -> None:
        self._scheduling, self._problem, self._settings = scheduling, scheduling.problem, settings
        self._relaxation = Relaxation(scheduling)
        self._lower_bound = self._relaxation.compute_lower_bound()
        self._pool = SolutionPool(max(settings.top, settings.reads or 1), self._problem.decision_count)
        self._report_progress = make_progress_reporter(settings)
        if self._problem.initial is not None:
            self._record_assignments(self._problem.initial[None])

    def run(self) -> Samples:
        scheduling, settings, budget = self._scheduling, self._settings, self._settings.budget
        if self._relaxation.is_infeasible:
            self._anneal_lists(
                replace(budget.cap_seconds(_FIRST_ROUND_WORK / _WORK_PER_SECOND), work_limit=_FIRST_ROUND_WORK)
            )
            return Samples(self._pool.assignments, Certificate(Proof.INFEASIBLE_BOUNDS))
        seconds = budget.remaining_seconds
        task_limit = _ENUMERATED_TASKS_PER_SECOND * seconds if budget.has_deadline else _ENUMERATED_TASKS
        task_limit = min(task_limit, _MAX_ENUMERATED_TASKS)
        work_limit = min(max(_WORK_PER_TASK * scheduling.task_count, _MIN_WORK_LIMIT), _MAX_WORK_LIMIT)
        budget = replace(budget, work_limit=work_limit)
        proof = None
        if (best := enumerate_schedules(scheduling, task_limit / scheduling.task_count, budget.share(0.5))) is not None:
            self._record_assignments(best[None])
            proof = Proof.ENUMERATION
        elif match := self._relaxation.match_search():
            search, is_exact = match
            self._evolve_populations(search, budget if is_exact else budget.share(_RELAXATION_FRACTION))
            if not is_exact and not self._is_at_bound():
                self._anneal_lists(budget)
        else:
            self._anneal_lists(budget)
        if settings.top > 1:
            self._add_neighbours()
        proof = Proof.BOUND_MET if self._is_at_bound() else proof
        return Samples(self._pool.assignments, None if proof is None else Certificate(proof), bound=self._lower_bound)

    def _is_at_bound(self) -> bool:
        return self._pool.best_objective <= self._lower_bound

    def _record_assignments(self, assignments: Ints) -> None:
        self._pool.add(assignments, *self._problem.evaluate(assignments))
        best = self._pool.best_objective
        self._settings.tracker.offer(self._problem, self._pool.assignments[0], best)
        self._report_progress(lambda: f"best energy {best:.10g}" if best < math.inf else "no feasible solution yet")

    def _run_rounds(self, run_round: Callable[[int, Budget], list[float]], step_work: float, budget: Budget) -> None:
        """Call `run_round` with growing budgets. It returns the objective of each of its runs.

        With a deadline the last round takes all the remaining time. Without one, rounds end once they agree.
        """
        settings, stopping = self._settings, StoppingRule(_MIN_HIT_COUNT, stall_factor=_STALL_FACTOR)
        work, round_index = _FIRST_ROUND_WORK, 0
        if settings.reads or settings.sweeps:
            work = (settings.sweeps or _DEFAULT_SWEEPS) * self._scheduling.task_count * step_work
            for round_index in range(math.ceil((settings.reads or 1) / _DEFAULT_RUN_COUNT)):
                if not round_index or not budget.is_exhausted():
                    run_round(round_index, replace(budget.to_interrupt(), work_limit=_DEFAULT_RUN_COUNT * work))
            return
        while not round_index or not (budget.is_exhausted() or self._is_at_bound()):
            round_budget = replace(budget, work_limit=work)
            if budget.has_deadline:
                rate, seconds = _WORK_PER_SECOND * settings.threads, max(budget.remaining_seconds, 0)
                if seconds > _ROUND_GROWTH**2 * work / rate:
                    seconds = work / rate
                round_budget = replace(budget.cap_seconds(seconds), work_limit=max(seconds * rate, 1))
            elif round_index and (
                stopping.work + work > budget.work_limit or (stopping.is_confirmed and stopping.is_stalled)
            ):
                break
            stopping.record_runs(run_round(round_index, round_budget), work)
            work, round_index = _ROUND_GROWTH * work, round_index + 1

    def _evolve_populations(self, search: LocalSearch, budget: Budget) -> None:
        def run_round(round_index: int, round_budget: Budget) -> list[float]:
            settings = self._settings.derive_seed(round_index)
            is_warm = self._problem.initial is not None
            starts = self._relaxation.select_starts(self._get_incumbent_times()[0]) if is_warm else None
            population = Population(search, settings.seed, settings.threads, round_budget, starts)
            pool = SolutionPool(1, self._problem.decision_count)

            def record_schedules(starts: Ints) -> None:
                assignments = self._scheduling.encode_times(self._relaxation.complete_times(starts))
                self._record_assignments(assignments)
                pool.add(assignments, *self._scheduling.graph.remainder.evaluate(assignments))

            population.evolve(record_schedules)
            return [pool.best_objective]

        self._run_rounds(run_round, search.step_work, budget)

    def _get_incumbent_times(self) -> tuple[Ints, Ints]:
        """Return the tasks' times and all value indices of the best solution so far, or else of the earliest starts."""
        scheduling, graph = self._scheduling, self._scheduling.graph
        keys = self._relaxation.release.copy()
        assignment = self._pool.assignments[:1] if len(self._pool) else scheduling.encode_times(keys[None])
        values = self._problem.complete_assignments(assignment)[0]
        if len(self._pool):
            keys[graph.task] = values[graph.variables] + graph.origin
        return keys, values

    def _encode_incumbent(self) -> Encoded:
        graph, count, (keys, values) = self._scheduling.graph, self._scheduling.task_count, self._get_incumbent_times()
        arcs = graph.arcs.select(graph.arcs.tail >= 0)
        propagate_times(build_arcs(arcs.head, arcs.tail, np.zeros_like(arcs.tail), count), keys, np.arange(count))
        return Encoded(np.argsort(keys, kind="stable"), np.full(count, NEVER), values)

    def _anneal_lists(self, budget: Budget) -> None:
        scheduling, settings = self._scheduling, self._settings
        annealer = ListAnnealer(scheduling, build_decoder(scheduling), self._lower_bound)
        needs_delays = not (scheduling.is_regular and scheduling.is_sortable)
        best, have_delays_won = self._encode_incumbent(), False

        def run_round(round_index: int, round_budget: Budget) -> list[float]:
            nonlocal best, have_delays_won
            count = max(settings.threads, 1 + needs_delays) if round_budget.has_deadline else _DEFAULT_RUN_COUNT
            batch_count, finished = math.ceil(count / settings.threads), list[Encoded]()
            deadlines = [round_budget.share((k + 1) / batch_count).deadline for k in range(batch_count)]

            def run_annealer(index: int, run_budget: Budget) -> Encoded:
                deadline, work_limit = deadlines[index // settings.threads], round_budget.work_limit / count
                run_budget = replace(run_budget, deadline=deadline, work_limit=work_limit)
                if run_budget.has_deadline:  # otherwise a thread that finishes first would decide the result
                    run_budget = run_budget.add_interrupt(lambda: bool(finished))
                # Delays slow the search down where the optimum needs none, so half of the runs start without.
                allows_delays = needs_delays and (have_delays_won or index % 2 == 0)
                result = annealer.anneal(best, allows_delays, make_rng(settings.seed, round_index, index), run_budget)
                if not result.violation and result.objective <= self._lower_bound:
                    finished.append(result)
                return result

            results = run_tasks(run_annealer, count, settings.threads, round_budget)
            self._record_assignments(np.array([run.values[: self._problem.decision_count] for run in results]))
            scores = [(run.violation, run.objective) for run in results]
            have_delays_won |= round_index > 0 and needs_delays and min(scores[::2]) < min(scores[1::2])
            best = min([*results, best], key=lambda run: (run.violation, run.objective))
            return [math.inf if run.violation else run.objective for run in results]

        self._run_rounds(run_round, annealer.step_work, budget)

    def _add_neighbours(self) -> None:
        """Fill the pool with alternatives that differ from its members by one step of one variable."""
        count, random = self._problem.decision_count, np.random.default_rng(self._settings.seed)
        for rank in range(self._settings.top):
            if rank >= len(self._pool) or (rank and self._settings.budget.is_exhausted()):
                break
            changes = random.permutation(2 * count)[:_MAX_NEIGHBOUR_COUNT]
            neighbours = np.tile(self._pool.assignments[rank], (len(changes), 1))
            neighbours[np.arange(len(changes)), changes // 2] += 2 * (changes % 2) - 1
            self._record_assignments(np.clip(neighbours, 0, self._problem.domain_sizes[:count] - 1))
