"""CuTe DSL's private APIs. Its compiler holds the GIL and `cute.compile` has no cache, so this adds one."""

import hashlib
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ako.common import files
from ako.common.patching import replaced
from ako.worker.compat import PrivateApi
from ako.worker.faults import Interruption

COMPILER = PrivateApi(
    "cute.compiler",
    "compiling CuTe DSL candidates side by side",
    (
        "cutlass.base_dsl.compiler:CompileCallable",
        "cutlass.base_dsl.compiler:Compiler",
        "cutlass._mlir.ir:Module",
        "cutlass.base_dsl.compiler:Compiler.compile",
    ),
)
_NO_PASSES = "builtin.module()"


class Deferred(Interruption):
    """Ends a call at its first `cute.compile`. `compile` then fills the cache, in a forked process."""

    def __init__(self, compile: Callable[[], None]) -> None:
        self.compile = compile


def _bytecode(module: Any) -> bytes:
    module.operation.write_bytecode(buffer := io.BytesIO())
    return buffer.getvalue()


def _replace_content(module: Any, other: Any) -> None:
    for operation in list(module.body.operations):
        operation.erase()
    for operation in list(other.body.operations):
        module.body.append(operation)


class Cache:
    """What the compiler's passes make of a traced module, by a hash of the module and the passes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._is_usable = "cutlass" in sys.modules and COMPILER.available

    def _path(self, module: Any, pipeline: str) -> Path:
        return self._folder / hashlib.sha256(pipeline.encode() + _bytecode(module)).hexdigest()

    def _fill(self, compile: Callable[[], object]) -> None:
        def run_passes(compiler: Any, module: Any, pipeline: str, *args: Any, **kwargs: Any) -> None:
            path = self._path(module, pipeline)
            compiler.passmanager.PassManager.parse(pipeline).run(module.operation)
            files.write(path, _bytecode(module))
            raise Interruption  # loading the kernel would need CUDA

        # If this fails, the candidate's own call compiles, and reports any error.
        with replaced(COMPILER.get(1), "compile", run_passes), suppress(Exception, Interruption):
            compile()

    @contextmanager
    def deferring(self) -> Iterator[None]:
        """Have `cute.compile` raise Deferred."""
        if not self._is_usable:
            yield
            return
        original = COMPILER.get(0).__call__

        def defer(*args: Any, **kwargs: Any) -> None:
            raise Deferred(lambda: self._fill(lambda: original(*args, **kwargs)))

        with replaced(COMPILER.get(0), "__call__", defer):
            yield

    @contextmanager
    def used(self) -> Iterator[None]:
        """Skip the compiler's passes for a module that is in the cache."""
        if not self._is_usable:
            yield
            return
        original = COMPILER.get(1).compile

        def run_passes(compiler: Any, module: Any, pipeline: str, *args: Any, **kwargs: Any) -> Any:
            if compiled := files.read(self._path(module, pipeline)):
                _replace_content(module, COMPILER.get(2).parse(compiled))
                pipeline = _NO_PASSES
            return original(compiler, module, pipeline, *args, **kwargs)

        with replaced(COMPILER.get(1), "compile", run_passes):
            yield
