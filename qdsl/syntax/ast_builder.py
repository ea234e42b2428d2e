"""Builds the abstract syntax tree during parsing. Lark calls the method named after each grammar rule on reduction."""

import re
import sys
import threading
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from lark import Token

from qdsl.errors import ModelError, Source, Span
from qdsl.limits import Limits
from qdsl.syntax import ast
from qdsl.syntax.layout_checks import check_blocks, check_chain, check_items, check_thousands
from qdsl.syntax.source_text import check_decoded

type Children = list[Any]
"""The children of a grammar rule: its tokens, and the results of its subrules."""


COMPARISON_SIGNS = {"≤": "<=", "≥": ">=", "≠": "!="}

_ORDERED_KEYWORD_FUNCTIONS = ("columns", "table")
"""In a call of these, a keyword names a column, so it may precede a positional argument."""


class _Quantified(NamedTuple):
    span: Span
    body: ast.Expression
    clauses: tuple[ast.Clause, ...]


class _Variable(NamedTuple):
    span: Span
    name: ast.Name
    shape: tuple[ast.Expression, ...]


class _NamedArgument(NamedTuple):
    """A keyword argument or a modifier."""

    span: Span
    name: ast.Name
    value: Any


def _get_subtrees(children: Children) -> tuple[Any, ...]:
    return tuple([child for child in children if type(child) is not Token])


def _index_by_name(entries: Iterable[_NamedArgument]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for entry in entries:
        if entry.name.name in values:
            raise ModelError(f"`{entry.name.name}` is given twice", entry.span, "keep one of the two")
        values[entry.name.name] = entry.value
    return values


class AstBuilder(threading.local):
    """The transformer of the shared parser. Its state about the current source is thread-local."""

    def __reduce__(self) -> str:
        return "BUILDER"  # the pickled parser refers to it by name

    def reset(self, source: Source, limits: Limits) -> None:
        self._source = source
        self._limits = limits
        self._depths: dict[int, int] = {}  # the nesting depth of each inner node, by id
        self._tuples: dict[int, ast.List] = {}  # by id, the lists written in parentheses

    def _make_span(self, first: Any, last: Any) -> Span:
        start: Any = first.start_pos if type(first) is Token else first.span.start
        end: Any = last.end_pos if type(last) is Token else last.span.end
        return Span(self._source, start, end)

    def _make_node[Node](
        self, kind: Callable[..., Node], children: Children, *fields: Any, adds_depth: bool = True
    ) -> Node:
        """Return a `kind` node that spans `children`. A flat chain, such as a sum, passes `adds_depth=False`."""
        return self._track_depth(kind(self._make_span(children[0], children[-1]), *fields), children, adds_depth)

    def _track_depth(self, node: Any, children: Children, adds_depth: bool) -> Any:
        depths = self._depths
        depth = depths[id(node)] = adds_depth + max([depths.pop(id(child), 0) for child in children])
        if depth > self._limits.nesting:
            self._limits.check("nesting", depth, "this expression is nested {} deep", node.span)
        return node

    # Statements

    def start(self, children: Children) -> tuple[ast.Statement, ...]:
        statements = tuple(
            statement
            for child in _get_subtrees(children)
            for statement in (child if isinstance(child, list) else [child])
        )
        check_blocks(statements)
        return statements

    def param(self, children: Children) -> ast.Param:
        return self._make_node(
            ast.Param, children, children[1], children[3] if len(children) > 2 else None, adds_depth=False
        )

    def let(self, children: Children) -> ast.Let:
        parameters = children[2] if isinstance(children[2], tuple) else None
        indices = tuple(children[2]) if isinstance(children[2], list) else ()
        return self._make_node(ast.Let, children, children[1], parameters, children[-1], indices, adds_depth=False)

    def indices(self, children: Children) -> list[ast.For]:
        return list(_get_subtrees(children))

    def index_range(self, children: Children) -> ast.For:
        return self.for_clause(children)

    def output(self, children: Children) -> ast.Output:
        return self._make_node(ast.Output, children, children[1], children[3], adds_depth=False)

    def option(self, children: Children) -> ast.Option:
        return self._make_node(ast.Option, children, children[1], children[3], adds_depth=False)

    def parameters(self, children: Children) -> tuple[ast.Name, ...]:
        return _get_subtrees(children)

    def declaration(self, children: Children) -> list[ast.Declaration]:
        """Return one declaration per name in `binary a, b`, all with the same modifiers."""
        kind = children[0].value
        modifiers = _index_by_name(child for child in children if isinstance(child, _NamedArgument))
        domain_word, other_word = ("of", "in") if kind == "partition" else ("in", "of")
        if other_word in modifiers:
            span = next(c.name.span for c in children if isinstance(c, _NamedArgument) and c.name.name == other_word)
            raise ModelError(f"`{other_word}` does not apply to `{kind}`", span, f"write `{domain_word}`")
        if kind == "real" and id(modifiers.get("in")) in self._tuples:
            bounds = modifiers["in"].span
            raise ModelError("a real's bounds go in square brackets", bounds, f"write `[{bounds.text[1:-1]}]`")
        self._depths.clear()
        span = self._make_span(children[0], children[-1])
        settings = [modifiers.get(word) for word in ("powers", "bits", "start", "encoding")]
        return [
            ast.Declaration(
                span, kind, child.name, child.shape, modifiers.get(domain_word), "signed" in modifiers, *settings
            )
            for child in children
            if isinstance(child, _Variable)
        ]

    def kind(self, children: Children) -> Token:
        return children[0]

    model_keyword = kind

    def variable(self, children: Children) -> _Variable:
        return self._make_node(_Variable, children, children[0], _get_subtrees(children[1:]), adds_depth=False)

    def modifier(self, children: Children) -> _NamedArgument:
        return self._make_node(_NamedArgument, children, self.name(children), children[-1], adds_depth=False)

    keyword = modifier

    def model_statement(self, children: Children) -> ast.ModelStatement:
        child_before_token = {
            children[index].value: children[index - 1]
            for index in range(1, len(children))
            if type(children[index]) is Token
        }
        main, *modifiers = (child for child in children if isinstance(child, _Quantified))
        weight = modifiers[0] if "weight" in child_before_token else None
        priority = modifiers[-1] if "priority" in child_before_token else None
        body, distribution = (child_before_token["~"], main.body) if "~" in child_before_token else (main.body, None)
        clauses = tuple(clause for part in (main, *modifiers) for clause in part.clauses)
        fields = (
            children[0].value,
            child_before_token.get(":"),
            body,
            distribution,
            clauses,
            weight.body if weight else None,
            priority.body if priority else None,
        )
        return self._make_node(ast.ModelStatement, children, *fields, adds_depth=False)

    def quantified(self, children: Children) -> _Quantified:
        return self._make_node(_Quantified, children, children[0], tuple(children[1:]), adds_depth=False)

    def for_clause(self, children: Children) -> ast.For:
        return self._make_node(ast.For, children, _get_subtrees(children[:-1]), children[-1], adds_depth=False)

    def if_clause(self, children: Children) -> ast.If:
        return self._make_node(ast.If, children, children[1], adds_depth=False)

    # Operators

    def conditional(self, children: Children) -> ast.Conditional:
        return self._make_node(ast.Conditional, children, children[0], children[1].condition, children[3])

    def disjunction(self, children: Children) -> ast.Logic:
        return self._make_node(ast.Logic, children, children[1].value, tuple(children[::2]), adds_depth=False)

    conjunction = disjunction

    def comparison(self, children: Children) -> ast.Comparison:
        check_chain(children[::2])
        return self._make_node(ast.Comparison, children, tuple(children[::2]), tuple(children[1::2]), adds_depth=False)

    def comparator(self, children: Children) -> str:
        return " ".join(COMPARISON_SIGNS.get(child.value, child.value) for child in children)

    def range(self, children: Children) -> ast.Range:
        return self._make_node(ast.Range, children, children[0], children[2], adds_depth=False)

    def sum(self, children: Children) -> ast.Arithmetic:
        operators = tuple([child.value for child in children[1::2]])
        return self._make_node(ast.Arithmetic, children, tuple(children[::2]), operators, adds_depth=False)

    product = sum

    def unary(self, children: Children) -> ast.Unary:
        return self._make_node(ast.Unary, children, children[0].value, children[1])

    def power(self, children: Children) -> ast.Power:
        return self._make_node(ast.Power, children, children[0], children[2])

    # Operands

    def number(self, children: Children) -> ast.Number:
        return self._parse_number(children[0].value, children[0].start_pos)

    def _parse_number(self, digits: str, start: int) -> ast.Number:
        span = Span(self._source, start, start + len(digits))
        value = float(digits)
        if value > sys.float_info.max:
            raise ModelError("this number is too large", span, "the maximum is about 1.8e308; `inf` is infinity")
        if digits[0] == "0":
            check_thousands(span)
        if not digits.replace("_", "").isdigit():
            return ast.Number(span, value)
        return ast.Number(span, int(digits.lstrip("0_") or "0"))

    def string(self, children: Children) -> ast.String:
        span = self._make_span(children[0], children[0])
        check_decoded(span)
        return ast.String(span, span.text[1:-1])

    def name(self, children: Children) -> ast.Name:
        span = self._make_span(children[0], children[0])
        return ast.Name(span, unicodedata.normalize("NFC", span.text))

    def group(self, children: Children) -> ast.Expression:
        return self._track_depth(
            replace(children[1], span=self._make_span(children[0], children[2])), children, adds_depth=True
        )

    def list_display(self, children: Children) -> ast.List:
        items = _get_subtrees(children)
        check_items(items)
        if getattr(children[1], "type", None) == "NUMBERS":
            items = (*self._parse_number_run(children[1]), *items)
        return self._make_node(ast.List, children, items)

    def _parse_number_run(self, token: Token) -> Iterator[ast.Expression]:
        for match in re.finditer(r"(-?)([^,\s]+)", token.value):
            number = self._parse_number(match[2], (token.start_pos or 0) + match.start(2))
            yield (
                ast.Unary(Span(self._source, number.span.start - 1, number.span.end), "-", number)
                if match[1]
                else number
            )

    def tuple_display(self, children: Children) -> ast.List:
        items = self.list_display(children)
        self._tuples[id(items)] = items
        return items

    def generator(self, children: Children) -> ast.Comprehension:
        return self._make_node(ast.Comprehension, children, children[0], tuple(children[1:]), True, adds_depth=False)

    def comprehension(self, children: Children) -> ast.Comprehension:
        return self._make_node(ast.Comprehension, children, children[1].body, children[1].clauses, False)

    def attribute(self, children: Children) -> ast.Attribute:
        return self._make_node(ast.Attribute, children, children[0], children[2])

    def index(self, children: Children) -> ast.Index:
        indices = _get_subtrees(children[1:])
        if len(children) == 4 and id(indices[0]) in self._tuples:  # `x[(i, j)]` is `x[i, j]`, as in NumPy
            indices = indices[0].items
        return self._make_node(ast.Index, children, children[0], indices)

    def slice(self, children: Children) -> ast.Slice:
        bounds: list[ast.Expression | None] = [None, None, None]
        colon_count = 0
        for child in children:
            if type(child) is Token:
                colon_count += 1
            else:
                bounds[colon_count] = child
        return self._make_node(ast.Slice, children, *bounds, adds_depth=False)

    def call(self, children: Children) -> ast.Call:
        arguments: list[ast.Expression] = []
        keywords: list[_NamedArgument] = []
        for child in _get_subtrees(children[1:]):
            if isinstance(child, _NamedArgument):
                keywords.append(child)
            elif keywords and getattr(children[0], "name", None) not in _ORDERED_KEYWORD_FUNCTIONS:
                hint = f"move it before `{keywords[0].span.text}`"
                raise ModelError("a positional argument cannot follow a keyword argument", child.span, hint)
            elif arguments and isinstance(child, ast.Comprehension) and child.generator:
                hint = "put square brackets around it to make a list"
                raise ModelError("only a function's first argument can have a `for`", child.span, hint)
            else:
                arguments.append(child)
        _index_by_name(keywords)
        return self._make_node(
            ast.Call, children, children[0], tuple(arguments), tuple((k.name, k.value) for k in keywords)
        )


BUILDER = AstBuilder()
