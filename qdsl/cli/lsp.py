"""`qdsl lsp`."""

import click


@click.command("lsp")
@click.option("--stdio", is_flag=True, expose_value=False, help="Accepted for editors that pass it.")
def command() -> None:
    """Serve an editor over standard input and output."""
    from qdsl.editor import serve

    serve()
