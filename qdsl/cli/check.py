"""`qdsl check`."""

from collections import Counter

import click

from qdsl.cli import streams
from qdsl.cli.loading import load_model
from qdsl.cli.options import model_options
from qdsl.limits import Limits


@click.command("check")
@model_options
def command(file: str, params: dict[str, str], seed: int | None, limits: Limits) -> None:
    """Report the errors in a model and its data, without solving it."""
    sizes: Counter[str] = Counter()
    for variable in load_model(file, params, seed, limits).program.variables:
        sizes[variable.kind] += variable.size
    streams.print_output(
        f"{file}: ok ({', '.join(f'{size:,} {kind}' for kind, size in sizes.items()) or 'no variables'})"
    )
