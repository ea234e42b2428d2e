"""Division by a constant: f = d * q + r with 0 <= r < d, where the quotient q or the remainder r is a new variable.

`floor(f)` is `f // 1`, and `ceil(f)` is `-(-f // 1)`. First f and d are scaled to integers, and the nearest multiple of
d is taken out of each coefficient, which keeps the range of q small.
"""

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.lowering.analysis import get_divisors
from qdsl.lowering.builder import ProblemBuilder
from qdsl.lowering.common_step import divide_by_steps, find_common_steps, find_expression_steps
from qdsl.lowering.polynomial import Expander
from qdsl.lowering.undefined_values import is_finite
from qdsl.model.graph import Apply, Node
from qdsl.problem import Definition, Encoding, Polynomials, Terms

_MAX_STEP_COUNT = 2.0**40


def lower_division(node: Node, expander: Expander) -> Polynomials | None:
    """Return the polynomials of `node` if it is a division by constants that has an exact form, else None."""
    builder = expander.builder
    if (divisors := get_divisors(node)) is None or not builder.should_expand():
        return None
    assert isinstance(node, Apply)
    dividend, divisors = node.arguments[0], np.broadcast_to(divisors, node.shape).astype(float).ravel()
    signs = np.sign(divisors) * (-1 if node.primitive == "ceil" else 1)
    if node in expander.auxiliaries:
        return expander.auxiliaries[node]
    dividends = builder.merge_terms(expander.expand_to_shape(dividend, node.shape)).scale_rows(signs)
    if not is_finite(dividends):
        return None
    rows = np.arange(node.size)
    steps = find_expression_steps(dividends, rows, node.size, dividends.constant)
    if np.isnan(steps).any():
        return None
    steps = find_common_steps(np.concatenate([steps, divisors]), np.tile(rows, 2), node.size)
    magnitudes = np.maximum(np.abs(builder.compute_bounds(dividends)).max(axis=0), np.abs(divisors))
    if not (magnitudes / steps < _MAX_STEP_COUNT).all():
        return None
    moduli = np.rint(np.abs(divisors) / steps)
    multiples, residues = _split_multiples(
        divide_by_steps(dividends, steps, np.rint(dividends.constant / steps)), moduli
    )
    if node.primitive == "remainder":
        result = _define_division(residues, moduli, True, builder).scale_rows(signs * steps)
    else:
        result = Polynomials.add([multiples, _define_division(residues, moduli, False, builder)])
        result = result.scale_rows(-1.0 if node.primitive == "ceil" else 1.0)
    expander.auxiliaries[node] = result
    return result


def _split_multiples(dividends: Polynomials, moduli: Floats) -> tuple[Polynomials, Polynomials]:
    """Return g and h with `dividends` = `moduli` * g + h, where no coefficient of h exceeds half its modulus."""
    multiples, residues = [], []
    for block in dividends.blocks:
        quotient = np.rint(block.coefficient / moduli[block.row])
        residue = block.coefficient - quotient * moduli[block.row]
        multiples.append(Terms(block.row, block.variables, quotient).select(quotient != 0))
        residues.append(Terms(block.row, block.variables, residue).select(residue != 0))
    constant_multiples, constant_residues = np.divmod(dividends.constant, moduli)
    return Polynomials.from_blocks(constant_multiples, multiples), Polynomials.from_blocks(constant_residues, residues)


def _define_division(
    dividends: Polynomials, moduli: Floats, is_remainder: bool, builder: ProblemBuilder
) -> Polynomials:
    """Return the quotients, or the remainders, of the integer `dividends`. A constant quotient needs no variable."""
    min_quotients, max_quotients = (bound // moduli for bound in builder.compute_bounds(dividends))
    dividends = dividends.add_constant(-min_quotients * moduli)
    is_constant = min_quotients == max_quotients
    known_part = dividends.scale_rows(is_constant) if is_remainder else Polynomials(min_quotients)
    if not len(rows := np.flatnonzero(~is_constant)):
        return known_part
    domain_sizes = moduli if is_remainder else max_quotients - min_quotients + 1
    variables = builder.add_variables(domain_sizes[rows].astype(np.int64), Encoding.BINARY)
    operands = Polynomials.stack([dividends, Polynomials(moduli)]).take_rows(
        np.column_stack([rows, rows + len(moduli)]).ravel()
    )
    owner = np.repeat(np.arange(len(rows)), 2)
    builder.definitions.append(
        Definition("remainder" if is_remainder else "quotient", variables, operands, owner, builder.source)
    )
    builder.record_strategy("auxiliary")
    return Polynomials.add([known_part, Polynomials.from_variables(variables).sum_rows_into(rows, len(moduli))])
