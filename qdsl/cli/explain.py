"""`qdsl explain`."""

from typing import TYPE_CHECKING, Any

import click

from qdsl._utils.validation import drop_none_values
from qdsl.cli import streams
from qdsl.cli.loading import load_model
from qdsl.cli.options import chip_options, json_option, model_options
from qdsl.cli.progress import ProgressLine
from qdsl.limits import Limits

if TYPE_CHECKING:
    from qdsl.api.explain import Explanation


@click.command("explain")
@model_options
@json_option
@click.option("--backend", metavar="NAME", help="Also say whether it fits chimera, pegasus, zephyr or qpu.")
@chip_options
def command(
    file: str, params: dict[str, str], seed: int | None, limits: Limits, as_json: bool, **settings: Any
) -> None:
    """Show the rule, bits and weights of each statement."""
    model = load_model(file, params, seed, limits)
    with ProgressLine("compiling") as progress:
        explanation = model.explain(
            seed=model.seed, progress=progress.update, announce=progress.announce, **drop_none_values(settings)
        )
    if as_json:
        streams.print_json(explanation.to_dict() | {"seed": model.seed})
    else:
        _print_explanation(explanation, model.seed)


def _print_explanation(explanation: Explanation, seed: int) -> None:
    from qdsl.cli.terminal import TerminalBuffer
    from qdsl.report.explanation_tables import build_explanation_tables, format_explanation_totals

    terminal = TerminalBuffer()
    terminal.add_line(("BQM", "bold"), (f": {format_explanation_totals(explanation)}", ""))
    terminal.add_blocks(build_explanation_tables(explanation))
    if chip := explanation.chip:
        terminal.add_line()
        terminal.add_line((str(chip), "" if chip.fits else "red"))
    terminal.add_notes(explanation.notes)
    terminal.add_line()
    terminal.add_line((f"seed {seed}", "dim"))
    terminal.flush()
