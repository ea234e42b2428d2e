"""`qdsl examples`."""

import re
import sys
from pathlib import Path

import click

from qdsl.cli import streams
from qdsl.errors import UsageError


@click.command("examples")
@click.argument("name", required=False)
@click.option("--copy", "directory", metavar="DIR", help="Copy the example, or all of them, and the data into DIR.")
def command(name: str | None, directory: str | None) -> None:
    """List the examples, or print the one called NAME."""
    paths = list_example_paths()
    if name is not None:
        name = name.removesuffix(".qst")
        if name not in paths:
            raise UsageError(f"there is no example {name}", hint=f"the examples are {', '.join(paths)}")
        paths = {name: paths[name]}
    if directory is not None:
        _copy_files(
            sorted({file for path in paths.values() for file in (path, *_find_data_files(path))}), Path(directory)
        )
    elif name is not None:
        streams.write_stream(sys.stdout, paths[name].read_bytes())
    else:
        width = max(map(len, paths))
        streams.print_output("\n".join(f"{name:{width}}  {_read_description(path)}" for name, path in paths.items()))
        streams.print_error("\nSolve one with `qdsl run NAME`; take a copy with `qdsl examples NAME --copy DIR`.")


def list_example_paths() -> dict[str, Path]:
    """Return the path of each installed example, by name."""
    return {path.stem: path for path in sorted(_get_examples_directory().glob("*.qst"))}


def _get_examples_directory() -> Path:
    import qdsl.examples

    return Path(qdsl.examples.__file__).parent


def _read_description(path: Path) -> str:
    """Return the first line of the opening comment of `path`."""
    return path.read_text(encoding="utf-8").partition("\n")[0].strip("# .")


def _find_data_files(path: Path) -> list[Path]:
    """Return the files that the example at `path` names in a string literal."""
    candidates = (path.parent / text for text in re.findall(r'"([\w./-]+)"', path.read_text(encoding="utf-8")))
    return [file for file in candidates if file.is_file()]


def _copy_files(files: list[Path], directory: Path) -> None:
    from qdsl.data import write_atomically

    contents = {directory / file.relative_to(_get_examples_directory()): file.read_bytes() for file in files}
    for target, content in contents.items():
        if target.exists() and target.read_bytes() != content:
            raise UsageError(
                f"{target} already exists with different content", hint="move it, or copy into another directory"
            )
    for target, content in contents.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, content)
        streams.print_output(str(target))
