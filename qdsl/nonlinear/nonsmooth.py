"""abs, min and max of free reals, each as the maximum of smooth pieces.

max(p_1, ..., p_k) = p_a + e, where a is the active piece and the excess e is the least with p_j - p_a <= e.

The graph is rewritten with the smooth p_a + e for each maximum. Where the model is monotone increasing in it, the
conditions on e become rows of the local model. Any other maximum has no minimum at a breakpoint, and stays on its
active piece.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Bools, Floats, Ints, compute_offsets, compute_segment_ids, concatenate_ranges
from qdsl.autodiff import Derivatives, Differentiator, Matrix, Seeds
from qdsl.model import build
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import Apply, Constant, Join, Node, Read, Reduce, Reshape, Take, sort_topologically
from qdsl.model.variables import Values, Variable
from qdsl.nonlinear.qp import matrices

_SIGNS = {"abs": 1, "max": 1, "min": -1}


@dataclass(frozen=True, eq=False)
class _Maximum:
    pieces: Node
    counts: Ints
    """How many pieces each element has."""
    active: Variable
    excess: Variable
    is_nested: bool
    """It is inside a constraint or another maximum."""

    def find_argmax(self, values: Floats) -> Ints:
        starts = compute_offsets(self.counts)[:-1]
        is_smaller = values < np.repeat(np.maximum.reduceat(values, starts), self.counts)
        return np.minimum.reduceat(np.where(is_smaller, len(values), np.arange(len(values))), starts)


@dataclass(frozen=True, eq=False)
class HingeRows:
    """Rows `p_j - p_a` over the reals. One of finite weight is a hinge loss; the others are at most their excess."""

    rows: Matrix
    offsets: Floats
    weights: Floats
    pieces: Ints
    """Each row's j, as an index into the pieces of all maxima."""
    excesses: Ints
    """The elements of maxima whose excess is a variable of the local model."""
    owner: Ints
    """For each row of infinite weight, its index in `excesses`."""
    excess_jacobian: Matrix
    """The derivatives, in those variables, of the constraints and then of these rows."""
    excess_gradient: Floats
    """For each element of a maximum, the derivative of the objective in its excess."""


class NonsmoothTerms:
    """`roots` are the rewritten terms and constraints, to be differentiated with `create_evaluator`."""

    def __init__(self, terms: Sequence[Node], constraints: Sequence[Node], reals: Differentiator) -> None:
        self._reals = reals
        self._split: dict[Node, tuple[Node, Ints]] = {}
        self._differentiable = _find_differentiable_maxima([*terms, *constraints])
        maxima = self._find_maxima([*terms, *constraints])
        is_nested = set(self._find_maxima([*constraints, *(self._split[node][0] for node in maxima)]))
        self.maxima: list[_Maximum] = []
        rewritten: dict[Node, Node] = {}
        for node in sorted(maxima, key=lambda node: node.depth):
            pieces, counts = self._split[node]
            pieces = build.substitute([pieces], rewritten)[0]
            active, excess = (
                _create_auxiliary(f"piece {len(self.maxima)}", pieces),
                _create_auxiliary(f"excess {len(self.maxima)}", node),
            )
            self.maxima.append(_Maximum(pieces, counts, active.variable, excess.variable, node in is_nested))
            branch = build.reduce("sum", build.apply("where", active, pieces, 0.0), compute_offsets(counts), node.shape)
            rewritten[node] = build.apply("multiply", build.apply("add", branch, excess), float(_get_sign(node)))
        self.roots = build.substitute([*terms, *constraints], rewritten)
        self._excesses = Differentiator([maximum.excess for maximum in self.maxima])
        self._counts = np.concatenate([np.zeros(0, np.int64), *(maximum.counts for maximum in self.maxima)])
        self._owner = compute_segment_ids(self._counts)
        self._pieces = (
            build.join([maximum.pieces for maximum in self.maxima]) if self.maxima else build.make_constant(np.zeros(0))
        )

    def _find_maxima(self, roots: Sequence[Node]) -> list[Node]:
        """Return the maxima under `roots` that derivatives pass through, except those merged into others."""
        visited, maxima, pending = set(), [], list(roots)
        while pending:
            node = pending.pop()
            if node in visited or (step := self._reals.plan.get_step(node)) is None:
                continue
            visited.add(node)
            if _get_sign(node) and node not in self._differentiable:
                maxima.append(node)
                pending.append(self._split.setdefault(node, _split_pieces(node, _get_sign(node)))[0])
            else:
                pending += step.inputs
        return maxima

    def create_evaluator(self, values: Values) -> Evaluator:
        """Return an evaluator of the rewritten graph at `values`, with the largest piece of each maximum active."""
        evaluator = Evaluator(values := dict(values))
        for maximum in self.maxima:
            values[maximum.excess.name] = np.zeros(maximum.excess.shape)
            values[maximum.active.name] = np.zeros(maximum.pieces.size, bool)
            values[maximum.active.name][maximum.find_argmax(evaluator.evaluate_node(maximum.pieces))] = True
        return evaluator

    def _get_active_pieces(self, point: Derivatives) -> Ints:
        return np.flatnonzero(np.concatenate([point.evaluator.values[maximum.active.name] for maximum in self.maxima]))

    def build_hinge_rows(self, point: Derivatives, terms: Seeds, constraints: Node, equality: Bools) -> HingeRows:
        excess_jacobian = self._excesses.differentiate_at({}, point.evaluator)
        excess_gradient, active, owner = (
            excess_jacobian.compute_gradient(terms),
            self._get_active_pieces(point),
            self._owner,
        )
        excess_gradient[~np.isfinite(excess_gradient)] = 0  # under a root, the derivative at the breakpoint is infinite
        is_nested = np.repeat(
            [maximum.is_nested for maximum in self.maxima], [maximum.excess.size for maximum in self.maxima]
        )
        is_convex = (excess_gradient > 0) | ((excess_gradient == 0) & is_nested)
        if is_nested.any():
            in_constraints, in_pieces = (
                excess_jacobian.compute_jacobian(constraints),
                excess_jacobian.compute_jacobian(self._pieces),
            )
            is_convex &= ~_find_nonzero_columns(in_constraints < 0) & ~_find_nonzero_columns(
                in_constraints[equality] != 0
            )
            for maximum in reversed(self.maxima[1:]):  # outermost first
                is_outer = np.zeros(len(is_convex), bool)
                is_outer[self._excesses.columns[maximum.excess.name]] = True
                is_convex &= ~_find_nonzero_columns(in_pieces[(is_outer & is_convex)[owner]] < 0)
        is_lifted = is_convex & (is_nested | (self._counts != 2))
        values = point.value(self._pieces).astype(float)
        differences = values - values[active][owner]
        is_inactive = np.arange(len(owner)) != active[owner]
        pieces = np.flatnonzero((is_lifted[owner] | (is_convex[owner] & is_inactive)) & np.isfinite(differences))
        element, excesses = owner[pieces], np.flatnonzero(is_lifted)
        hard_rows = np.flatnonzero(is_lifted[element])
        excess_indices = np.searchsorted(excesses, element[hard_rows])
        full_jacobian = matrices.from_entries(
            -np.ones(len(hard_rows)),
            hard_rows + len(equality),
            excess_indices,
            (len(equality) + len(pieces), len(excesses)),
        )
        if is_nested.any():
            inner = matrices.stack_blocks([in_constraints, in_pieces[pieces] - in_pieces[active[element]]])
            full_jacobian = full_jacobian + inner[:, excesses]
        jacobian = point.compute_jacobian(self._pieces)
        rows, weights = (
            jacobian[pieces] - jacobian[active[element]],
            np.where(is_lifted, np.inf, excess_gradient)[element],
        )
        return HingeRows(
            rows, differences[pieces], weights, pieces, excesses, excess_indices, full_jacobian, excess_gradient
        )

    def compute_offsets(self, hinges: HingeRows, point: Derivatives, evaluator: Evaluator) -> Floats:
        """Return the offsets of `hinges` at the point of `evaluator`."""
        values = evaluator.evaluate_node(self._pieces)
        return values[hinges.pieces] - values[self._get_active_pieces(point)[self._owner[hinges.pieces]]]

    def compute_piece_weights(self, hinges: HingeRows, point: Derivatives, multipliers: Floats) -> Floats:
        """Return the weight of each piece, given the `multipliers` of the rows."""
        piece_weights = np.zeros(len(self._owner))
        piece_weights[hinges.pieces] = multipliers
        is_soft = np.isfinite(hinges.weights)
        piece_weights[self._get_active_pieces(point)[self._owner[hinges.pieces[is_soft]]]] = (
            hinges.weights - multipliers
        )[is_soft]
        return piece_weights

    def build_curvature_term(self, point: Derivatives, piece_weights: Floats) -> tuple[Node, Floats]:
        """Return the Lagrangian term that moves each maximum's weight from its active piece to `piece_weights`."""
        weights = piece_weights.copy()
        weights[self._get_active_pieces(point)] -= np.bincount(self._owner, piece_weights, len(self._counts))
        return self._pieces, weights


def _find_nonzero_columns(pattern: Matrix) -> Bools:
    return np.ones(pattern.shape[0]) @ pattern > 0


def _create_auxiliary(name: str, template: Node) -> Read:
    """Return a variable with the shape of `template` and a `name` that no program can use."""
    assert template.span is not None
    variable = Variable(name, "real", template.shape, template.span, np.array(-np.inf), np.array(np.inf))
    return Read(template.shape, template.span, variable)


def _get_sign(node: Node) -> int:
    """Return 1 if `node` is a maximum of pieces, -1 if it is a minimum, and else 0."""
    return _SIGNS.get(node.primitive if isinstance(node, Apply) else getattr(node, "reduction", ""), 0)


def _find_differentiable_maxima(roots: Sequence[Node]) -> set[Node]:
    """Return the maxima with a breakpoint at zero that occur only under a power above 1, which is differentiable."""
    nodes = sort_topologically(roots)
    uses = Counter([*roots, *(child for node in nodes for child in node.children)])
    for node in nodes:
        match node:
            case Apply(primitive="power", arguments=(Apply() as base, Constant() as power)) if (power.value > 1).all():
                at_zero = any(
                    isinstance(argument, Constant) and not argument.value.any() for argument in base.arguments
                )
                uses[base] -= base.primitive == "abs" or at_zero
    return {node for node, count in uses.items() if not count}


def _split_pieces(node: Node, sign: int) -> tuple[Node, Ints]:
    """Return a flat node and the lengths of its segments, whose maxima are the elements of `sign * node`."""
    match node:
        case Apply(primitive="abs", arguments=(inner,)) if sign > 0:
            return _interleave_pieces([_to_single_piece(inner, 1), _to_single_piece(inner, -1)])
        case Apply() if _get_sign(node) == sign:
            return _interleave_pieces(
                [_split_pieces(build.broadcast(argument, node.shape), sign) for argument in node.arguments]
            )
        case Reduce(arguments=(inner,)) if _get_sign(node) == sign:
            pieces, counts = _split_pieces(inner, sign)
            return pieces, np.diff(compute_offsets(counts)[node.starts])
        case Take() | Reshape() | Join():
            pieces, counts = _concatenate_pieces([_split_pieces(inner, sign) for inner in node.arguments])
            if (counts > 1).any():
                return (
                    _gather_pieces(pieces, counts, node.index.ravel()) if isinstance(node, Take) else (pieces, counts)
                )
    return _to_single_piece(node, sign)


def _to_single_piece(node: Node, sign: int) -> tuple[Node, Ints]:
    flat = build.reshape(node, (node.size,))
    return flat if sign > 0 else build.apply("negate", flat), np.ones(node.size, np.int64)


def _concatenate_pieces(parts: Sequence[tuple[Node, Ints]]) -> tuple[Node, Ints]:
    return build.join([pieces for pieces, _ in parts]), np.concatenate([counts for _, counts in parts])


def _gather_pieces(pieces: Node, counts: Ints, elements: Ints) -> tuple[Node, Ints]:
    return build.take(pieces, concatenate_ranges(compute_offsets(counts)[elements], counts[elements])), counts[elements]


def _interleave_pieces(parts: Sequence[tuple[Node, Ints]]) -> tuple[Node, Ints]:
    pieces, counts = _concatenate_pieces(parts)
    pieces, counts = _gather_pieces(pieces, counts, np.arange(len(counts)).reshape(len(parts), -1).T.ravel())
    return pieces, counts.reshape(-1, len(parts)).sum(axis=1)
