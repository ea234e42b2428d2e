"""The server runs in its own process, and pygls's client speaks the protocol to it."""

import asyncio
import sys

import pytest
from lsprotocol import types
from pygls.lsp.client import LanguageClient

import qdsl.editor
from qdsl.errors import UsageError

MODEL = """\
param n = 4
binary q[n, n]
let row(n) = sum(q[n, :])
constraint row(i) == 1 for i in range(n)
"""


class Editor:
    def __init__(self, uri):
        self.file = types.TextDocumentIdentifier(uri)
        self.loop = asyncio.new_event_loop()
        self.client = LanguageClient("test", "1")
        self.published = asyncio.Queue()
        self.version = 0
        self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: self.published.put_nowait(params))

    def run_request(self, request, *arguments):
        async def await_response():
            return await asyncio.wait_for(request(*arguments), 60)

        return self.loop.run_until_complete(await_response())

    def set_text(self, *texts):
        """Replace the document with each of `texts` in turn, and return the diagnostics of the last."""
        for text in texts:
            self.version += 1
            versioned = types.VersionedTextDocumentIdentifier(self.version, self.file.uri)
            change = types.TextDocumentContentChangeWholeDocument(text)
            self.client.text_document_did_change(types.DidChangeTextDocumentParams(versioned, [change]))
        while (published := self.run_request(self.published.get)).version != self.version:
            pass
        return list(published.diagnostics)

    def request_hover(self, *position):
        response = self.run_request(
            self.client.text_document_hover_async, types.HoverParams(self.file, types.Position(*position))
        )
        return response and response.contents.value

    def request_definition(self, *position):
        params = types.DefinitionParams(self.file, types.Position(*position))
        response = self.run_request(self.client.text_document_definition_async, params)
        return response and str(response.range.start)

    def request_completions(self, *position):
        params = types.CompletionParams(self.file, types.Position(*position))
        return {item.label for item in self.run_request(self.client.text_document_completion_async, params)}

    def request_symbols(self):
        symbols = self.run_request(
            self.client.text_document_document_symbol_async, types.DocumentSymbolParams(self.file)
        )
        return [(item.name, item.detail) for item in symbols]

    def request_semantic_tokens(self):
        params = types.SemanticTokensParams(self.file)
        return list(self.run_request(self.client.text_document_semantic_tokens_full_async, params).data)

    def request_formatting(self):
        params = types.DocumentFormattingParams(self.file, types.FormattingOptions(4, True))
        return self.run_request(self.client.text_document_formatting_async, params)


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    directory = tmp_path_factory.mktemp("a project")
    (directory / "people.csv").write_text("age,height\n30,1.8\n40,1.7\n")
    editor = Editor((directory / "models" / "model.qst").as_uri())
    (directory / "models").mkdir()
    client = editor.client
    editor.run_request(client.start_io, sys.executable, "-c", "import qdsl.cli; qdsl.cli.main()", "lsp")
    editor.run_request(client.initialize_async, types.InitializeParams(types.ClientCapabilities()))
    client.initialized(types.InitializedParams())
    client.text_document_did_open(
        types.DidOpenTextDocumentParams(types.TextDocumentItem(editor.file.uri, "qst", 0, ""))
    )
    yield editor
    editor.run_request(client.shutdown_async, None)
    client.exit(None)
    editor.run_request(client.stop)
    editor.loop.close()


def test_diagnostics_update_after_edits(editor):
    (unclosed,) = editor.set_text("binary x\r\nminimize", "binary x\r\nminimize sum(x")
    assert (str(unclosed.range), unclosed.severity) == ("1:12-1:13", types.DiagnosticSeverity.Error)
    (misspelt,) = editor.set_text("binary size\nminimize siez")
    assert "did you mean `size`?" in misspelt.message
    assert editor.set_text(MODEL) == []


def test_columns_are_counted_in_utf16(editor):
    (unknown,) = editor.set_text('let a = ["\U0001f600", b]')
    assert str(unknown.range) == "0:15-0:16"


def test_unused_variable_and_required_param_are_not_errors(editor):
    assert [item.severity.name for item in editor.set_text("binary x")] == ["Warning"]
    assert [item.severity.name for item in editor.set_text("param n binary x[n] energy x")] == ["Information"]


def test_data_paths_are_relative_to_the_document(editor):
    assert editor.set_text('param t = table("../people.csv")') == []
    assert "age, height" in editor.request_hover(0, 6)
    editor.set_text('param t = table("../people.csv")\nlet a = t.')
    assert editor.request_completions(1, 10) == {"age", "height"}


def test_hover(editor):
    editor.set_text(MODEL)
    assert "(4, 4)" in editor.request_hover(2, 17)
    assert "16 bits" in editor.request_hover(2, 17)
    assert editor.request_hover(2, 14).startswith("sum(x)")
    assert editor.request_hover(3, 15) == "i: for i in range(n)"
    assert editor.request_hover(3, 19) is None


def test_definitions_follow_scopes(editor):
    editor.set_text(MODEL)
    expected = {(1, 9): "0:6", (2, 19): "2:8", (3, 12): "2:4", (3, 15): "3:27", (3, 38): "0:6", (2, 14): None}
    assert {position: editor.request_definition(*position) for position in expected} == expected


def test_queries_work_with_an_incomplete_line(editor):
    editor.set_text(MODEL)
    editor.set_text(MODEL + "minimize sum(q[")
    assert "16 bits" in editor.request_hover(4, 13)
    assert editor.request_definition(4, 13) == "1:7"
    labels = editor.request_completions(4, 15)
    assert labels >= {"n", "q", "row", "sqrt", "pi", "constraint"}
    assert "i" not in labels


def test_completion_depends_on_the_position(editor):
    editor.set_text(MODEL + "loglik normal.  # n")
    assert "i" in editor.request_completions(3, 15)
    assert "row" not in editor.request_completions(1, 9)
    assert editor.request_completions(4, 14) == {"logpdf", "logcdf", "logsf"}
    assert editor.request_completions(4, 19) == set()


def test_outline(editor):
    editor.set_text(MODEL)
    assert editor.request_symbols() == [("n", "param"), ("q", "binary"), ("row", "function")]


def test_formatting(editor):
    editor.set_text("binary x\nenergy 2*x")
    (edit,) = editor.request_formatting()
    assert (str(edit.range), edit.new_text) == ("0:0-1:10", "binary x\nenergy 2 * x\n")
    editor.set_text("energy 2*")
    assert editor.request_formatting() is None


def test_semantic_tokens(editor):
    editor.set_text("binary x\n  energy 25  # one")
    data = editor.request_semantic_tokens()
    assert [data[offset : offset + 3] for offset in range(0, len(data), 5)] == [
        [0, 0, 6],
        [1, 2, 6],
        [0, 7, 2],
        [0, 4, 5],
    ]


def test_a_file_that_is_not_open_is_read_as_saved(editor, tmp_path, monkeypatch):
    (tmp_path / "closed.qst").write_text(MODEL, "utf-8-sig")
    monkeypatch.setattr(editor, "file", types.TextDocumentIdentifier((tmp_path / "closed.qst").as_uri()))
    assert "16 bits" in editor.request_hover(2, 17)
    assert editor.request_definition(1, 9) == "0:6"
    assert "row" in editor.request_completions(3, 15)
    assert len(editor.request_symbols()) == 3
    assert editor.request_formatting()[0].new_text == MODEL
    assert editor.request_semantic_tokens()[:3] == [0, 0, 5]


@pytest.mark.parametrize("scheme", ["file", "untitled"])
def test_a_file_that_does_not_exist_is_empty(editor, tmp_path, monkeypatch, scheme):
    monkeypatch.setattr(editor, "file", types.TextDocumentIdentifier(f"{scheme}://{tmp_path}/gone.qst"))
    assert not any(
        [
            editor.request_hover(2, 17),
            editor.request_definition(1, 9),
            editor.request_symbols(),
            editor.request_semantic_tokens(),
        ]
    )
    assert "binary" in editor.request_completions(3, 15)
    assert editor.request_formatting()[0].new_text == ""


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygls", None)
    with pytest.raises(UsageError, match="`lsp` extra"):
        qdsl.editor.serve()
