import json
import shlex
from pathlib import Path
from typing import NamedTuple

import pytest

from qdsl.cli.app import execute_command


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)

    @property
    def rows(self):
        """The output lines, each split into words."""
        return [line.split() for line in self.out.splitlines()]


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "QDSL_DEBUG"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def cli(capsys):
    """Return a function that runs a command line in this process, after writing `model`, if given, to m.qst."""

    def run_command(line, model=None):
        if model is not None:
            Path("m.qst").write_text(model, encoding="utf-8")
        status = execute_command(shlex.split(line))
        return CommandResult(status, *capsys.readouterr())

    return run_command
