"""The language server: diagnostics, hover, definitions, completion, symbols, formatting and semantic tokens."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path
from pygments.token import Token

from qdsl.editor.document import Document
from qdsl.editor.formatter import format_source
from qdsl.editor.lexer import QstLexer
from qdsl.editor.symbols import iterate_declarations
from qdsl.errors import Diagnostic, QdslError, Span
from qdsl.limits import Limits
from qdsl.syntax.source_text import normalize_newlines, read_source

_DEBOUNCE_SECONDS = 0.2  # the idle time after an edit before a check starts
_SEMANTIC_TOKEN_TYPES = {
    Token.Comment.Single: "comment",
    Token.Literal.String: "string",
    Token.Literal.Number: "number",
    Token.Keyword: "keyword",
    Token.Keyword.Pseudo: "keyword",
    Token.Operator.Word: "keyword",
    Token.Name.Builtin: "function",
    Token.Name.Function: "function",
    Token.Name.Attribute: "property",
}
_LEGEND = sorted(set(_SEMANTIC_TOKEN_TYPES.values()))


class _Server(LanguageServer):
    def __init__(self) -> None:
        super().__init__("qdsl", "1", text_document_sync_kind=types.TextDocumentSyncKind.Full)
        self.documents: dict[str, Document] = {}
        self.checks: dict[str, asyncio.Task[None]] = {}
        self._checker = ThreadPoolExecutor(1)  # reading data takes time, and requests are answered meanwhile

    def update_document(self, uri: str, delay: float) -> None:
        item = self.workspace.get_text_document(uri)
        symbols = self.documents[uri].symbols if uri in self.documents else {}
        self.remove_document(uri)
        self.documents[uri] = Document(normalize_newlines(item.source), to_fs_path(uri), symbols)
        self.checks[uri] = asyncio.create_task(self._publish_diagnostics(uri, item.version, delay))

    def remove_document(self, uri: str) -> None:
        if self.documents.pop(uri, None):
            self.checks.pop(uri).cancel()

    def get_document(self, uri: str) -> Document:
        """Return the open document at `uri`, or else the file on disk, or an empty document if that is unreadable."""
        if uri in self.documents:
            return self.documents[uri]
        path, text = to_fs_path(uri), ""
        with contextlib.suppress(QdslError):
            text = read_source(path, Limits()).text if path else ""
        return Document(text, path, {})

    async def wait_for_check(self, uri: str, document: Document) -> None:
        """Wait until `document` has been checked, so that its symbols have shapes."""
        await asyncio.wait([self.checks.get(uri) or asyncio.wrap_future(self._checker.submit(document.check))])

    async def _publish_diagnostics(self, uri: str, version: int | None, delay: float) -> None:
        await asyncio.sleep(delay)
        document = self.documents[uri]
        results = await asyncio.wrap_future(self._checker.submit(document.check))
        diagnostics = [self._to_lsp_diagnostic(document, diagnostic) for diagnostic in results]
        self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics, version))

    def _to_lsp_diagnostic(self, document: Document, diagnostic: Diagnostic) -> types.Diagnostic:
        message = diagnostic.message + (f"\nhelp: {diagnostic.hint}" if diagnostic.hint else "")
        span = diagnostic.span
        if span and span.source != document.source:  # in a data file
            message, span = f"{span}: {message}", None
        severity = types.DiagnosticSeverity[diagnostic.severity.title()]
        return types.Diagnostic(self.to_range(span or Span(document.source, 0, 0)), message, severity, source="qdsl")

    def to_range(self, span: Span) -> types.Range:
        """Convert `span` to an LSP range in the client's position encoding, usually UTF-16 code units."""
        count_units = self.workspace.position_codec.client_num_units
        start, end = (
            types.Position(
                endpoint.line - 1, count_units(span.source.text[endpoint.start - endpoint.column + 1 : endpoint.start])
            )
            for endpoint in (span, Span(span.source, span.end, span.end))
        )
        return types.Range(start, end)

    def resolve_position(self, uri: str, position: types.Position) -> tuple[Document, int]:
        document = self.get_document(uri)
        lines = [line + "\n" for line in document.source.text.split("\n")]
        decoded = self.workspace.position_codec.position_from_client_units(lines, position)
        return document, sum(map(len, lines[: decoded.line])) + min(decoded.character, len(lines[decoded.line]) - 1)


_server = _Server()


def serve() -> None:
    _server.start_io()


@_server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def _handle_open(params: types.DidOpenTextDocumentParams) -> None:
    _server.update_document(params.text_document.uri, delay=0)


@_server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _handle_change(params: types.DidChangeTextDocumentParams) -> None:
    _server.update_document(params.text_document.uri, _DEBOUNCE_SECONDS)


@_server.feature(types.TEXT_DOCUMENT_DID_SAVE)
def _handle_save(params: types.DidSaveTextDocumentParams) -> None:
    if params.text_document.uri in _server.documents:
        _server.update_document(params.text_document.uri, delay=0)  # its data files may have changed


@_server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _handle_close(params: types.DidCloseTextDocumentParams) -> None:
    _server.remove_document(params.text_document.uri)
    _server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(params.text_document.uri, []))


@_server.feature(types.TEXT_DOCUMENT_HOVER)
async def _handle_hover(params: types.HoverParams) -> types.Hover | None:
    document, offset = _server.resolve_position(params.text_document.uri, params.position)
    await _server.wait_for_check(params.text_document.uri, document)
    text = document.get_hover_text(offset)
    return types.Hover(types.MarkupContent(types.MarkupKind.PlainText, text)) if text else None


@_server.feature(types.TEXT_DOCUMENT_DEFINITION)
def _handle_definition(params: types.DefinitionParams) -> types.Location | None:
    document, offset = _server.resolve_position(params.text_document.uri, params.position)
    definition = document.find_definition(offset)
    return types.Location(params.text_document.uri, _server.to_range(definition.name.span)) if definition else None


@_server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=["."]))
def _handle_completion(params: types.CompletionParams) -> list[types.CompletionItem]:
    document, offset = _server.resolve_position(params.text_document.uri, params.position)
    return [
        types.CompletionItem(entry.label, kind=types.CompletionItemKind[entry.kind], detail=entry.detail)
        for entry in document.get_completions(offset)
    ]


@_server.feature(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
def _handle_document_symbols(params: types.DocumentSymbolParams) -> list[types.DocumentSymbol]:
    return [
        types.DocumentSymbol(
            definition.name.name,
            types.SymbolKind[definition.category],
            _server.to_range(definition.statement),
            _server.to_range(definition.name.span),
            definition.kind,
        )
        for definition in iterate_declarations(_server.get_document(params.text_document.uri).statements)
    ]


@_server.feature(types.TEXT_DOCUMENT_FORMATTING)
def _handle_formatting(params: types.DocumentFormattingParams) -> list[types.TextEdit] | None:
    source = _server.get_document(params.text_document.uri).source
    try:
        return [types.TextEdit(_server.to_range(Span(source, 0, len(source.text))), format_source(source))]
    except QdslError:  # the diagnostics already show why
        return None


@_server.feature(types.TEXT_DOCUMENT_SEMANTIC_TOKENS_FULL, types.SemanticTokensLegend(_LEGEND, []))
def _handle_semantic_tokens(params: types.SemanticTokensParams) -> types.SemanticTokens:
    """Return delta-encoded semantic tokens, for editors that have no grammar of their own."""
    count_units = _server.workspace.position_codec.client_num_units
    type_indices = {kind: _LEGEND.index(name) for kind, name in _SEMANTIC_TOKEN_TYPES.items()}
    encoded_tokens: list[int] = []
    last_row = last_column = 0
    for row, line in enumerate(_server.get_document(params.text_document.uri).source.text.split("\n")):
        column = 0
        for _, kind, text in QstLexer().get_tokens_unprocessed(line):
            if kind in type_indices:
                encoded_tokens += [
                    row - last_row,
                    column - last_column * (row == last_row),
                    count_units(text),
                    type_indices[kind],
                    0,
                ]
                last_row, last_column = row, column
            column += count_units(text)
    return types.SemanticTokens(encoded_tokens)
