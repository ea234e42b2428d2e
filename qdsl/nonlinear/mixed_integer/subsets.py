"""Binary variables that only switch reals off, as in `use * b` or `abs(b) <= M * use`.

One quadratic c + h'b + b'Hb / 2 of the model with every switch on then scores each subset S as c - h_S' inv(H_SS) h_S /
2. That is exact for linear least squares, and Wald's approximation for a likelihood.
"""

import numpy as np

from qdsl._utils.arrays import Bools, Floats, Ints, group_equal_rows
from qdsl.autodiff import to_dense
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.nonlinear.cancellation import check_budget
from qdsl.nonlinear.program import Iterate, NonlinearProgram
from qdsl.nonlinear.qp import matrices
from qdsl.search.budget import Budget

_RIDGE = 1e-11  # keeps collinear subsets solvable
_MAX_REALS = 1000
_MAX_PAIRS = 6000
_WORK_LIMIT = 3e8  # matrix entries after which restarts end
_MAX_CHUNK_ENTRIES = 2**22


def find_gates(nlp: NonlinearProgram, lowered: LoweredModel, coupled: Ints, iterate: Iterate) -> Bools | None:
    """Return the mask (switches, reals) of the reals that `coupled` disable; None if they do more than that."""
    if (lowered.problem.domain_sizes[coupled] != 2).any() or len(iterate.x) > _MAX_REALS:
        return None
    rng, assignment = np.random.default_rng(0), lowered.variable_map.encode_values(iterate.values)

    def evaluate_at(bits: np.ndarray | int, x: Floats) -> Iterate:
        check_budget(nlp.budget)
        assignment[coupled] = bits
        return nlp.create_iterate(
            nlp.reals.unflatten(x, iterate.values | lowered.variable_map.decode_assignment(assignment))
        )

    def compute_gradient(iterate: Iterate) -> Floats:
        return nlp.reals.differentiate_at(iterate.values, iterate.evaluator).compute_gradient(nlp.terms)

    x = np.clip(
        iterate.x + 1e-3 * rng.uniform(0.5, 1, len(iterate.x)) * np.where(iterate.x < nlp.upper, 1, -1),
        nlp.lower,
        nlp.upper,
    )
    on = evaluate_at(1, x)
    sparsity, has_gradient = (
        to_dense(nlp.reals.differentiate_at(on.values).compute_jacobian(nlp.constraints)) != 0,
        compute_gradient(on) != 0,
    )
    if np.isinf(on.cost) or (sparsity.sum(axis=1) > 1).any():
        return None
    switched_off = (evaluate_at(np.arange(len(coupled)) != bit, x) for bit in range(len(coupled)))
    gates = np.array(
        [
            (has_gradient & (compute_gradient(off) == 0)) | sparsity[off.rows > on.rows].any(axis=0)
            for off in switched_off
        ]
    )
    for bits in rng.random((3, len(coupled))) < 0.5:
        masked = np.where(~bits @ gates, 0, x)
        switched = evaluate_at(bits, masked)
        if not abs(switched.cost - evaluate_at(1, masked).cost) <= 1e-12 * switched.magnitude:
            return None
    return gates if gates.any() else None


class SubsetProfile:
    """`iterate` has every switch on."""

    def __init__(self, nlp: NonlinearProgram, coupled: Ints, gates: Bools, iterate: Iterate) -> None:
        self.coupled, self.max_pairs, self.work_fraction = coupled, _MAX_PAIRS, 0.0
        self.is_expensive = False
        point = nlp.reals.differentiate_at(iterate.values, iterate.evaluator)
        hessian = np.nan_to_num(to_dense(point.compute_hessian(nlp.terms)), posinf=0, neginf=0)
        inverse_scale = 1 / np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1))
        hessian = hessian * np.outer(inverse_scale, inverse_scale) + _RIDGE * np.eye(len(inverse_scale))
        hessian += matrices.find_definite_shift(hessian, 1e-6)[0] * np.eye(len(inverse_scale))
        gradient, is_gated = (
            np.nan_to_num(point.compute_gradient(nlp.terms), posinf=0, neginf=0) * inverse_scale,
            gates.any(axis=0),
        )
        # Eliminate the reals that have no switch, such as an intercept, by a Schur complement.
        elimination = np.linalg.solve(hessian[~is_gated][:, ~is_gated], hessian[~is_gated][:, is_gated])
        self.hessian = hessian[is_gated][:, is_gated] - hessian[is_gated][:, ~is_gated] @ elimination
        self.gradient = (
            gradient[is_gated]
            - gradient[~is_gated] @ elimination
            - self.hessian @ (iterate.x / inverse_scale)[is_gated]
        )
        self.gates = gates[:, is_gated].astype(float)

    def compute_scores(
        self, assignments: Ints, reference: Ints, budget: Budget, allows_upper_bounds: bool = False
    ) -> Floats:
        on = (assignments[:, self.coupled] == 0) @ self.gates == 0
        counts, scores = on.sum(axis=1), np.zeros((len(assignments), 2))
        for group in group_equal_rows(counts):
            size = counts[group[0]]
            for chunk in np.array_split(group, 1 + len(group) * size**2 // _MAX_CHUNK_ENTRIES):
                check_budget(budget)
                members = np.nonzero(on[chunk])[1].reshape(len(chunk), size)
                gradient = self.gradient[members][..., None]
                solved = np.linalg.solve(self.hessian[members[:, :, None], members[:, None, :]], gradient)
                scores[chunk, 1] = -(gradient * solved).sum(axis=(1, 2)) / 2
            self.work_fraction += len(group) * (size + 10.0) ** 2 / _WORK_LIMIT
        return scores
