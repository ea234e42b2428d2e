"""Graph nodes that record which logarithm they compute. They evaluate and differentiate as any `Apply` does."""

from dataclasses import dataclass

from qdsl.errors import Span
from qdsl.model import build
from qdsl.model.graph import Apply, Constant, Node


@dataclass(eq=False, repr=False, slots=True)
class LogTerm(Apply):
    """One `log(...)` of the source, expanded into a sum for numerical stability."""


@dataclass(eq=False, repr=False, slots=True)
class LogProbability(LogTerm):
    """The result of a distribution's `logpdf`, `logcdf` or `logsf`."""

    event_size: int = 1
    """The number of data values per element: the dimension for `mvnormal`, otherwise 1."""
    complement: Node | None = None
    """`logsf` for `logcdf`, and the reverse. It is not a child, so it is valid only until variables are substituted."""
    has_variable_data: bool = False
    """The density's first argument has variables, as in a prior."""


@dataclass(eq=False, repr=False, slots=True)
class ConstantLogProbability(Constant):
    """A `LogProbability` without variables."""

    event_size: int = 1


def mark_log_probability(
    node: Node, data: Node, span: Span | None, event_size: int = 1, complement: Node | None = None
) -> Node:
    """Return `node`, a log-probability of `data`, as a `LogProbability`, or a `ConstantLogProbability` if constant."""
    if not node.uses:
        return ConstantLogProbability(node.shape, span, build.get_constant_value(node), event_size=event_size)
    if not isinstance(node, Apply):
        node = Apply(node.shape, span, (node, build.make_constant(0.0)), "add")
    return LogProbability(
        node.shape,
        span,
        node.arguments,
        node.primitive,
        event_size=event_size,
        complement=complement,
        has_variable_data=bool(data.uses),
    )
