import os
import subprocess
import sys
import types

import pytest

from qdsl.solvers.jit.fingerprint import compute_fingerprint

MAIN = """
from constants import get_constant
from qdsl.solvers.jit.compile import announce_compilation, kernel

@kernel
def get_first(): return get_constant()

@kernel
def get_second(): return 0

with announce_compilation(print):
    print(get_first() + get_second())
"""
HELPER = "from qdsl.solvers.jit.compile import helper\n@helper\ndef get_constant(): return {}\n"

SOURCE = '''
import types
from typing import NamedTuple
import numpy as np
from numba.extending import intrinsic, overload
from qdsl.solvers.jit.compile import helper, kernel

SCALE, UNUSED = 2, 100
TABLE = np.arange(3)
other = types.ModuleType("other")
other.OFFSET = 7

class Pair(NamedTuple):
    left: int
    right: int

@intrinsic
def emit_constant(typing):
    return typing.int64(), lambda *arguments: 11

def get_stub(): ...

@overload(get_stub)
def implement_stub():
    return lambda: 13

@helper(fastmath=False)
def scale_value(x):
    """Scale it."""
    product = SCALE * x
    return product + TABLE[1] + emit_constant() + get_stub()

@kernel
def compute(x):
    return scale_value(x) + Pair(x, 5).left + other.OFFSET
'''


def fingerprint_source(source):
    module = types.ModuleType("example")
    exec(source, vars(module))
    return compute_fingerprint(module.compute)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE * x", "SCALE + x"),
        ("= 2, 100", "= 2.0, 100"),
        ("np.arange(3)", "np.arange(1, 4)"),
        ("OFFSET = 7", "OFFSET = 8"),
        ("left: int\n    right: int", "right: int\n    left: int"),
        (": 11", ": 12"),
        (": 13", ": 14"),
        ("fastmath=False", "fastmath=True"),
    ],
)
def test_fingerprint_changes_with_referenced_code(old, new):
    assert fingerprint_source(SOURCE.replace(old, new)) != fingerprint_source(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"), [("Scale it.", "Multiply."), ("@kernel", "# comment\n\n@kernel"), ("100", "101"), ("product", "y")]
)
def test_fingerprint_ignores_text_and_unreferenced_constants(old, new):
    assert old in SOURCE
    assert fingerprint_source(SOURCE.replace(old, new)) == fingerprint_source(SOURCE)


def test_kernel_is_cached_until_a_helper_in_another_module_changes(tmp_path):
    (tmp_path / "main.py").write_text(MAIN)

    def run_script(value, cache_directory):
        (tmp_path / "constants.py").write_text(HELPER.format(value))
        environment = {**os.environ, "QDSL_CACHE_DIR": str(tmp_path / cache_directory)}
        command = [sys.executable, "-B", tmp_path / "main.py"]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.splitlines()

    assert run_script(1, "cache") == ["compiling kernels...", "1"]
    assert run_script(1, "cache") == ["1"]
    assert run_script(2, "cache") == ["compiling kernels...", "2"]
    assert run_script(2, "main.py/unwritable") == ["compiling kernels...", "2"]
