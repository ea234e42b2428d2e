"""A Numba pipeline for functions that only compiled code calls.

Numba optimises every function, with all its callees linked in, and generates machine code for it. Code that is nested
n calls deep is so processed n times. This pipeline leaves both steps to the outermost function.
"""

from typing import Any

from llvmlite import binding
from numba.core import codegen, compiler

_ENVIRONMENT_PREFIX = "_ZN08NumbaEnv"


class _LinkOnlyLibrary(codegen.JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        """Keep the code for linking, and give the execution engine only the globals that Numba writes to."""
        self._finalize_dynamic_globals()
        self._finalized = True
        self._get_module_for_linking()
        names = [variable.name for variable in self._final_module.global_variables]
        stub = "\n".join(
            f'@"{name}" = common global ptr null' for name in names if name.startswith(_ENVIRONMENT_PREFIX)
        )
        self._final_module = binding.parse_assembly(f"{self._codegen._create_empty_module(self.name)}\n{stub}")
        super()._finalize_final_module()


class HelperCompiler(compiler.Compiler):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), "helper")
