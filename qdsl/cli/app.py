"""The command registry, and the conversion of exceptions to messages and exit statuses."""

import importlib
import os
import time
from collections.abc import Sequence

import click

from qdsl.cli import streams
from qdsl.errors import BackendError, QdslError

COMMANDS = ("run", "check", "explain", "compile", "examples", "fmt", "sweep", "lsp")
"""Each is the `command` of the module with its name, imported on use. It may return an exit status."""

EXIT_USAGE_ERROR, EXIT_FAILURE = 2, 3


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            return importlib.import_module(f"qdsl.cli.{cmd_name}").command
        hint = f"try `qdsl run {cmd_name}`" if cmd_name.endswith(".qst") else f"the commands are {', '.join(COMMANDS)}"
        ctx.fail(f"there is no command {cmd_name!r}; {hint}")


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="qdsl", message="qdsl %(version)s")
def group() -> None:
    """Solve models written in .qst files, by annealing. To see one solved: qdsl run queens"""


def execute_command(arguments: Sequence[str], started: float | None = None) -> int:
    """Run the command line `arguments` and return the exit status. Time limits count from the monotonic `started`."""
    streams.configure_streams()
    try:
        with group.make_context("qdsl", list(arguments), obj=started or time.monotonic()) as context:
            return group.invoke(context) or 0
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code
    except click.ClickException as error:
        error.show()
        return EXIT_USAGE_ERROR
    except Exception as error:
        if os.environ.get("QDSL_DEBUG"):
            raise
        return report_error(error)


def report_error(error: Exception) -> int:
    """Print `error` on standard error and return its exit status."""
    match error:
        case QdslError():
            streams.print_error(str(error))
            return EXIT_FAILURE if isinstance(error, BackendError) else EXIT_USAGE_ERROR
        case MemoryError():
            streams.print_error("error: out of memory")
        case RecursionError():
            streams.print_error("error: the model is nested too deeply")
        case OSError():
            streams.print_error(f"error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}")
        case _:
            streams.print_error(f"internal error: {type(error).__name__}: {error}")
            streams.print_error("      = help: this is a bug in qdsl; set QDSL_DEBUG=1 to see the traceback")
            return EXIT_FAILURE
    return EXIT_USAGE_ERROR
