"""`python -m benchmarks [AREA]...` prints each area's tables as Markdown."""

import importlib
import secrets

import click

AREAS = [
    "compiling",
    "startup",
    "data",
    "quadratic",
    "structured",
    "designs",
    "hybrid",
    "scale",
    "limits",
    "fits",
    "nonlinear",
    "hardware",
    "local_models",
    "neighbourhoods",
    "routing",
    "scheduling",
]


@click.command()
@click.argument("areas", nargs=-1, type=click.Choice(AREAS))
@click.option("--seed", type=int, help="Repeat an earlier run's inputs; by default they are drawn afresh.")
@click.option("--quick", is_flag=True, help="Small inputs only.")
def main(areas: tuple[str, ...], seed: int | None, quick: bool) -> None:
    seed = secrets.randbelow(10**6) if seed is None else seed
    click.echo(f"Seed {seed}.\n")
    for area in areas or AREAS:
        for table in importlib.import_module(f"benchmarks.{area}").run(seed, quick):
            click.echo(table)


main()
