"""Editor tooling: the formatter, syntax highlighting and the language server."""

from qdsl._utils.optional_imports import import_optional
from qdsl.editor.formatter import format_source

__all__ = ["format_source", "serve"]


def serve() -> None:
    """Run the language server on standard input and output."""
    import_optional("pygls", "lsp")
    from qdsl.editor import server

    server.serve()
