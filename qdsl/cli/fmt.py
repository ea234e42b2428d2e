"""`qdsl fmt`."""

from pathlib import Path

import click

from qdsl.cli import streams
from qdsl.cli.app import report_error
from qdsl.cli.options import limit_option
from qdsl.errors import QdslError, UsageError
from qdsl.limits import Limits


@click.command("fmt")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--check", is_flag=True, help="Change nothing; exit with 1 if a file would change.")
@limit_option
def command(files: tuple[str, ...], check: bool, limits: Limits) -> int:
    """Format models in the standard style, in place."""
    return max(_format_file(file, check, limits) for file in files)


def _format_file(file: str, check: bool, limits: Limits) -> int:
    from qdsl.data import write_atomically
    from qdsl.editor import format_source
    from qdsl.syntax import read_source

    try:
        source = read_source(file, limits)
        if "\ufffd" in source.text:  # rewriting it would lose the undecodable bytes
            raise UsageError(f"{file} is not UTF-8, so it is left unchanged", hint="save it with the UTF-8 encoding")
        formatted = format_source(source, limits).encode()
        if formatted == Path(file).read_bytes():
            return 0
        if not check:
            write_atomically(file, formatted)
    except QdslError as error:
        return report_error(error)
    streams.print_output(f"{'would format' if check else 'formatted'} {file}")
    return int(check)
