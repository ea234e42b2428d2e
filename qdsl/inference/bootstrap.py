"""The nonparametric bootstrap: rows, or whole clusters, are drawn with replacement, which only changes weights."""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.autodiff import Terms
from qdsl.inference.refit import Refitter
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import Node
from qdsl.search.budget import Budget
from qdsl.statistics.rows import RowBlock


@dataclass(frozen=True, eq=False)
class Bootstrap:
    refitter: Refitter
    rows: list[RowBlock]
    outputs: list[Node]
    seed: int

    def fit_resamples(self, indices: range, budget: Budget) -> list[Floats | None]:
        """Return the reals and then the outputs for each resample in `indices`, or None where its fit failed.

        The list is shorter if `budget` is exhausted.
        """
        differentiator, results = self.refitter.differentiator, list[Floats | None]()
        estimates = differentiator.flatten(self.refitter.values)
        for index in indices:
            terms = self._draw_terms(np.random.default_rng([self.seed, index]))
            x = self.refitter.minimize_terms(terms, estimates, np.zeros(len(estimates), bool), budget)
            if budget.is_exhausted():
                break
            if x is not None:
                evaluator = Evaluator(differentiator.unflatten(x, self.refitter.values))
                x = np.concatenate([x, *(np.ravel(evaluator.evaluate_node(node)) for node in self.outputs)])
            results.append(x)
        return results

    def _draw_terms(self, rng: np.random.Generator) -> Terms:
        frequencies = np.concatenate([block.frequencies.ravel() for block in self.rows])
        if self.rows[0].clusters is None:
            weights = rng.multinomial(round(frequencies.sum()), frequencies / frequencies.sum()).astype(float)
        else:
            clusters = np.concatenate([np.ravel(block.clusters) for block in self.rows if block.clusters is not None])
            is_used = np.bincount(clusters, frequencies) > 0
            weights = frequencies * rng.multinomial(is_used.sum(), is_used / is_used.sum())[clusters]
        parts = np.split(weights, np.cumsum([block.loss.size for block in self.rows])[:-1])
        return [(block.loss, part.reshape(block.loss.shape)) for block, part in zip(self.rows, parts, strict=True)]
