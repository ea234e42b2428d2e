"""`qdsl compile`."""

import click

from qdsl._utils.text import format_count
from qdsl.cli import streams
from qdsl.cli.loading import load_model
from qdsl.cli.options import model_options
from qdsl.cli.output_paths import check_output_path
from qdsl.cli.progress import ProgressLine
from qdsl.limits import Limits


@click.command("compile")
@model_options
@click.option(
    "-o", "--output", metavar="OUT", required=True, help="Where to write: a .bqm, .json, .coo, .lp or .mps file."
)
@click.option(
    "--allow-inexact", is_flag=True, help="Write the BQM even if float64 rounding can change its ground states."
)
def command(
    file: str, params: dict[str, str], seed: int | None, limits: Limits, output: str, allow_inexact: bool
) -> None:
    """Write a model's BQM to a file or, as .mps, the model with its constraints."""
    from qdsl.bqm.export import SUFFIXES

    model = load_model(file, params, seed, limits)
    check_output_path(output, model, (*SUFFIXES, ".mps"))
    if output.lower().endswith(".mps"):
        with ProgressLine(f"writing {output}"):
            model.to_mps(output)
        return streams.print_output(f"{output}: the model with its constraints, seed {model.seed}")
    with ProgressLine("compiling") as progress:
        compiled = model.compile(allow_inexact=allow_inexact)
        progress.update(f"writing {output}")
        compiled.save(output)
    for note in compiled.notes:
        streams.print_error(f"note: {note}")
    bits, interactions = compiled.bqm.shape
    streams.print_output(
        f"{output}: {format_count(bits, 'bit')}, {format_count(interactions, 'interaction')}, seed {model.seed}"
    )
