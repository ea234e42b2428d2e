"""Editor queries on one version of a program. Positions are character offsets; this module is independent of LSP."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from qdsl.editor.symbols import (
    Definition,
    find_visible_definitions,
    find_word_at,
    iterate_declarations,
    parse_with_recovery,
)
from qdsl.errors import Diagnostic, QdslError, Source
from qdsl.limits import Limits
from qdsl.model.binder import bind_program
from qdsl.model.distributions import DISTRIBUTIONS
from qdsl.model.functions.registry import BUILTINS, CONSTANTS
from qdsl.model.program import Symbol
from qdsl.syntax import ast, parse_program
from qdsl.syntax.diagnostics import foreign_syntax
from qdsl.syntax.grammar import get_keywords


@dataclass(frozen=True)
class Completion:
    label: str
    kind: str
    """The name of an LSP `CompletionItemKind`."""
    detail: str | None = None


class Document:
    def __init__(self, text: str, path: str | None, symbols: dict[str, Symbol]) -> None:
        self.source = Source(path or "untitled", text)
        self._directory = Path(path).parent if path else None
        self.symbols = symbols
        """The symbols of the last version that had no errors."""

    @cached_property
    def statements(self) -> tuple[ast.Statement, ...]:
        return parse_with_recovery(self.source)

    def check(self) -> list[Diagnostic]:
        """Return the diagnostics that `qdsl check` would report, and update `symbols`."""
        limits, directory = Limits(), self._directory
        try:
            statements = parse_program(self.source, limits)
            program = bind_program(
                self.source, statements, {}, seed=0, base_dir=directory, confined=not directory, limits=limits
            )
        except QdslError as error:
            # A param with no default is not an error in the file: the caller supplies its value.
            required_param_spans = [
                item.name.span for item in self.statements if isinstance(item, ast.Param) and not item.default
            ]
            return [
                replace(item, severity="information") if item.span in required_param_spans else item
                for item in error.diagnostics
            ]
        self.symbols = {symbol.name: symbol for symbol in program.symbols}
        return list(program.warnings)

    def find_definition(self, offset: int) -> Definition | None:
        word = find_word_at(self.source, offset)
        if word.after_dot:
            return None
        definition = find_visible_definitions(self.statements, word.span.start).get(word.text)
        if definition or word.text in BUILTINS:
            return definition
        return next(
            (
                declaration
                for declaration in iterate_declarations(self.statements)
                if declaration.name.name == word.text
            ),
            None,
        )

    def get_hover_text(self, offset: int) -> str | None:
        word = find_word_at(self.source, offset)
        if definition := self.find_definition(offset):
            return f"{word.text}: {self._describe_definition(definition)}"
        if word.text in BUILTINS and not word.after_dot:
            return BUILTINS[word.text].doc
        return (
            f"for example: {foreign_syntax.STATEMENT_EXAMPLES[word.text]}"
            if word.text in foreign_syntax.STATEMENT_EXAMPLES and not word.after_dot
            else None
        )

    def get_completions(self, offset: int) -> list[Completion]:
        word = find_word_at(self.source, offset)
        if word.in_comment_or_string:
            return []
        if word.after_dot:
            return [
                Completion(name, "Field")
                for name in self._get_members(find_word_at(self.source, word.span.start - 1).text)
            ]
        entries = [
            *(
                Completion(keyword, "Keyword", foreign_syntax.STATEMENT_EXAMPLES.get(keyword))
                for keyword in sorted(get_keywords())
            ),
            *(Completion(name, "Constant") for name in CONSTANTS),
            *(Completion(name, "Function", builtin.doc) for name, builtin in BUILTINS.items()),
            *(
                Completion(name, definition.category, self._describe_definition(definition))
                for name, definition in find_visible_definitions(self.statements, offset).items()
            ),
        ]
        return list({entry.label: entry for entry in entries}.values())  # the program's own names shadow the others

    def _get_members(self, name: str) -> tuple[str, ...]:
        """Return the attributes that may follow `name` and a dot."""
        if name in self.symbols:
            return self.symbols[name].columns
        return DISTRIBUTIONS[name].methods if name in DISTRIBUTIONS else ()

    def _describe_definition(self, definition: Definition) -> str:
        if definition.kind == "loop":
            return definition.statement.text
        symbol = self.symbols.get(definition.name.name)
        return symbol.describe() if symbol and symbol.kind == definition.kind else definition.kind
