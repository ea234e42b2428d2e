"""The precondition of the Taylor strategy: a usable gradient."""

from qdsl.errors import ModelError
from qdsl.model.graph import FREE, Apply, Lookup, Node, Recurrence, Reduce, sort_topologically

_STEP_FUNCTIONS = {"floor": "`floor`", "ceil": "`ceil`", "floor_divide": "`//`", "remainder": "`%`"}
_STEP_FUNCTIONS |= {name: f"`{name}`" for name in ("argmin", "argmax", "alldiff")}


def check_differentiable(root: Node) -> None:
    """Reject a step function of a free real under `root`: its gradient is zero, so any point would pass as optimal."""
    for node in sort_topologically([root]):
        match node:
            case Recurrence() if node.uses & FREE:
                check_differentiable(node.body.root)
                continue
            case Apply(primitive=name) | Reduce(reduction=name) if node.uses & FREE and name in _STEP_FUNCTIONS:
                description = f"{_STEP_FUNCTIONS[name]} of"
            case Lookup() if any(index.uses & FREE for index in node.arguments[1:]):
                description = "an index with"
            case _:
                continue
        hint = "use an `integer`, or put the real on a grid, as in `in [0, 10] bits 8`"
        raise ModelError(f"{description} a real with no grid has no usable gradient", node.span, hint)
