"""Certificates, and the one function that issues a status from a certificate.

A solver returns samples and, if it finished a proof, a `Certificate` about its `Problem` in float64.
`qdsl.proofs.verification` carries that certificate over to the model in exact arithmetic, and `issue_status` names it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Literal

type Status = Literal["optimal", "feasible", "converged", "not_converged", "unsolved", "infeasible"]


class Proof(IntEnum):
    """How a certificate was obtained, from the strongest method to the weakest."""

    INFEASIBLE_BOUNDS = auto()
    """The interval bounds of a constraint exclude its feasible range."""
    ENUMERATION = auto()
    """Every assignment was evaluated."""
    SEPARABLE = auto()
    """No term couples two variables, and each variable is at its own minimum."""
    BOUND_MET = auto()
    """A feasible sample attains a lower bound of the objective."""
    BRANCH_AND_CUT = auto()
    """A solution meets the bound that HiGHS proved with no gap tolerance, or HiGHS proved that there is none."""
    TREE_SEARCH = auto()
    """A branch-and-bound tree over a factorised Hessian was exhausted. It rounds even when the data are integers."""
    LOCAL_OPTIMALITY = auto()
    """A test of local optimality ran to completion, discrete neighbours included."""


@dataclass(frozen=True, slots=True)
class Certificate:
    """The best sample is optimal or, if no sample is feasible, the problem is infeasible."""

    proof: Proof
    error: float = 0.0
    """A bound on the objective's rounding error beyond that of `Problem.evaluate`, such as from expanding squares."""
    is_verified: bool = False
    """Whether it holds for the model in exact arithmetic. Only `verify_certificate` sets this."""


def merge_certificates(certificates: Iterable[Certificate | None]) -> Certificate | None:
    """Return the certificate of a problem from the `certificates` of all of its independent components."""
    proof, error = Proof.ENUMERATION, 0.0
    for certificate in certificates:
        if certificate is None:
            return None
        proof, error = max(proof, certificate.proof), error + certificate.error
    return Certificate(proof, error)


def issue_status(is_feasible: bool, certificate: Certificate | None, has_failed: bool = False) -> Status:
    """Return the status of a solution, given whether it `is_feasible` in the model as written.

    `has_failed` marks a nonlinear solve that diverged, stalled or reached its iteration limit.
    """
    is_verified = certificate is not None and certificate.is_verified
    if not is_feasible:
        return "infeasible" if is_verified else "unsolved"
    if is_verified:
        return "optimal"
    if certificate is not None and certificate.proof is Proof.LOCAL_OPTIMALITY:
        return "converged"
    return "not_converged" if has_failed else "feasible"
