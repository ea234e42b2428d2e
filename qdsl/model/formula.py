"""A constant expression supplied from outside a program, such as on the command line."""

from dataclasses import dataclass, replace
from pathlib import Path

from qdsl._utils.arrays import Array
from qdsl.errors import Source, UsageError
from qdsl.limits import Limits
from qdsl.model import build
from qdsl.model.expressions import bind_expression
from qdsl.model.free_names import find_free_names
from qdsl.model.functions.registry import BUILTINS, CONSTANTS
from qdsl.model.scope import Environment, Scope, require_array
from qdsl.model.values import BoundValue
from qdsl.syntax import parse_expression


@dataclass(frozen=True)
class Formula:
    """A param's value as source text, such as `matrix("a.csv")`. Without a `base_dir` it cannot read files."""

    text: str
    base_dir: Path | None = None

    def bind_value(self, name: str, env: Environment) -> BoundValue:
        """Bind the text with the limits and seed of `env`. `name` is the source name in diagnostics."""
        tree = parse_expression(Source(name, self.text), env.limits)
        if unknown := next((used for used in find_free_names(tree) if used.name not in BUILTINS | CONSTANTS), None):
            hint = """quote a string, and read a file with a function: -p 'city="Nice"', -p 't=table("f.csv")'"""
            raise UsageError(f"`{unknown.name}` is not defined in a param's value", unknown.span, hint)
        statement = (env.statement[0], tree)
        isolated_env = replace(
            env, declared={}, base_dir=self.base_dir, confined=self.base_dir is None, statement=statement
        )
        return Scope(isolated_env).bind_expression(tree)

    def evaluate_array(self, name: str, limits: Limits) -> Array:
        """Return the array that the text evaluates to. `name` is the source name in diagnostics."""
        bound_value = self.bind_value(name, Environment(bind_expression, limits, 0, None, True))
        value = require_array(bound_value, parse_expression(Source(name, self.text), limits).span)
        return value.decode_elements(build.get_constant_value(value.node))
