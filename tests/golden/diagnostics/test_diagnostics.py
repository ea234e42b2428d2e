"""Golden tests: a minimal program for each diagnostic, and its complete output.

A case in the .txt files here is `=== name`, the program, `---`, and the output. To record the outputs again, run
this file with `python`, then read the diff.
"""

import re
from pathlib import Path

import pytest

import qdsl

DIRECTORY = Path(__file__).parent
STAGES = sorted(DIRECTORY.glob("*.txt"))


def read_cases(stage):
    return re.findall(r"(?ms)^=== (\w+)\n(.*?)^---\n(.*?)\n*(?=^=== |\Z)", stage.read_text(encoding="utf-8"))


def render_diagnostics(stage, program):
    try:
        model = qdsl.parse(program, base_dir=DIRECTORY, seed=0, name="model.qst")
        if stage.stem == "lowering":
            model.compile()
        output = "\n".join(map(str, model.program.warnings))
    except qdsl.QdslError as error:
        output = str(error)
    return output.replace(str(DIRECTORY), "<directory>")


@pytest.mark.parametrize(
    ("stage", "program", "recorded"),
    [pytest.param(stage, *case, id=f"{stage.stem}-{name}") for stage in STAGES for name, *case in read_cases(stage)],
)
def test_output_is_as_recorded(stage, program, recorded):
    assert re.match(r"model\.qst:\d+:\d+: (error|warning): ", recorded)
    assert render_diagnostics(stage, program) == recorded


if __name__ == "__main__":
    for stage in STAGES:
        blocks = [
            f"=== {name}\n{program}---\n{render_diagnostics(stage, program)}\n"
            for name, program, _ in read_cases(stage)
        ]
        stage.write_text("\n".join(blocks), encoding="utf-8")
