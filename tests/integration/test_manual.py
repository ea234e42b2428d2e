"""Every code block of the README and the manual runs, in a directory that contains only the examples."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from support.paths import ROOT

import qdsl
from qdsl.cli.app import execute_command
from qdsl.model.functions.registry import BUILTINS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+) ?([^\n]*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def run_commands(code, capsys):
    for line in code.replace("\\\n", " ").splitlines():
        command, _, target = line.removeprefix("./dev ").partition(" > ")
        if command.startswith("qdsl "):
            capsys.readouterr()
            assert execute_command(shlex.split(command, comments=True)[1:]) == 0, line
            if target:
                Path(target.split()[0]).write_text(capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch, capsys):
    """A `qst` block may name a file to be saved as, or say `error`; a `csv` block always names one."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, annotation, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if "." in annotation:
            Path(annotation).write_text(code, encoding="utf-8")
        if language == "qst" and annotation == "error":
            with pytest.raises(qdsl.QdslError):
                qdsl.parse(code, base_dir=".").compile()
        elif language == "qst":
            qdsl.parse(code, base_dir=".").compile()
        elif language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "sh":
            run_commands(code, capsys)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_builtin_is_in_the_manual():
    words = set(
        re.findall(r"\w+", " ".join((ROOT / "docs" / name).read_text("utf-8") for name in ("language.md", "fits.md")))
    )
    assert BUILTINS.keys() - words == set()
