"""dimod's binary and constrained quadratic models, and its `.bqm` files."""

import hashlib
import struct
from pathlib import Path
from typing import Any

import dimod
import numpy as np

from qdsl.errors import DataError, Source, UsageError
from qdsl.formats.quadratic_program import QuadraticProgram, SoftRow
from qdsl.limits import Limits
from qdsl.problem import Polynomials, Terms

_INFINITE_BOUND = 1e30
"""The bound that dimod gives a real variable that has none."""


def read_program(path: Path, limits: Limits) -> QuadraticProgram:
    with path.open("rb") as file:
        try:
            bqm = dimod.BinaryQuadraticModel.from_file(file)
        except (ValueError, RuntimeError, KeyError, IndexError, TypeError, MemoryError, struct.error) as error:
            raise DataError(f"{path} is not a valid BQM file; dimod reports: {error}") from None
    return convert_model(bqm, str(path))


def convert_model(model: Any, name: str) -> QuadraticProgram:
    """Convert a BQM, a quadratic model or a CQM. A variable's or constraint's name is `str` of its label."""
    is_constrained = isinstance(model, dimod.ConstrainedQuadraticModel)
    if not (is_constrained or isinstance(model, dimod.BinaryQuadraticModel | dimod.QuadraticModel)):
        raise UsageError(f"`model` must be a dimod BQM or CQM, not {type(model).__name__}")
    labels = list(model.variables)
    indices = {label: index for index, label in enumerate(labels)}
    if isinstance(model, dimod.BinaryQuadraticModel):
        kinds = np.full(len(labels), model.vartype.name.lower())
        lower, upper = np.full(len(labels), float(min(model.vartype.value))), np.ones(len(labels))
    else:
        kinds = np.array([model.vartype(label).name.lower() for label in labels])
        lower, upper = (np.array(list(map(bound, labels)), float) for bound in (model.lower_bound, model.upper_bound))
        lower[lower <= -_INFINITE_BOUND], upper[upper >= _INFINITE_BOUND] = -np.inf, np.inf
    constraints = dict(model.constraints) if is_constrained else {}
    objective = _convert_expression(model.objective if is_constrained else model, indices)
    rows = Polynomials.stack([_convert_expression(each.lhs, indices) for each in constraints.values()])
    senses = np.array([each.sense.value for each in constraints.values()], str)
    sides = np.array([each.rhs for each in constraints.values()], float)
    soft_rows = [
        SoftRow(row, each.lhs.weight(), each.lhs.penalty() == "quadratic")
        for row, each in enumerate(constraints.values())
        if each.lhs.is_soft()
    ]
    names, digest = list(map(str, labels)), hashlib.sha256()
    arrays = [array for terms in (*objective.blocks, *rows.blocks) for array in vars(terms).values()]
    for array in (np.array(names), kinds, lower, upper, senses, sides, objective.constant, rows.constant, *arrays):
        digest.update(array.tobytes())
    digest.update(repr(soft_rows).encode())
    return QuadraticProgram(
        Source(name, f"{type(model).__name__} with SHA-256 digest {digest.hexdigest()}"),
        names,
        kinds,
        lower,
        upper,
        objective,
        False,
        rows,
        np.where(senses == "<=", -np.inf, sides),
        np.where(senses == ">=", np.inf, sides),
        list(map(str, constraints)),
        [0] * len(constraints),
        soft_rows,
    )


def _convert_expression(expression: Any, indices: dict[Any, int]) -> Polynomials:
    if isinstance(expression, dimod.BinaryQuadraticModel):
        biases, (first, second, couplings) = expression.to_numpy_vectors(list(indices))[:3][:2]
        variables = np.arange(len(biases))
    else:
        linear = [(indices[label], bias) for label, bias in expression.iter_linear()]
        pairs = [(indices[u], indices[v], bias) for u, v, bias in expression.iter_quadratic()]
        (variables, biases), (first, second, couplings) = np.reshape(linear, (-1, 2)).T, np.reshape(pairs, (-1, 3)).T
    blocks = (
        Terms.from_columns(None, [variables], np.asarray(biases, float)),
        Terms.from_columns(None, [first, second], np.asarray(couplings, float)),
    )
    return Polynomials.from_blocks(np.array([expression.offset]), (b.select(b.coefficient != 0) for b in blocks))
