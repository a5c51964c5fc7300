"""Sets a process up: the replaced files, Triton's interpreter, and the observers that were asked for."""

import importlib
import os
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, PathFinder

from ako.common.patching import before
from ako.instrument.program import Program
from ako.worker.compat import triton
from ako.worker.languages.cpp import builds
from ako.worker.loading import reads
from ako.worker.loading.overlay import Overlay


class _Replacing(Overlay):
    """Overlays only the replaced files. Everything else is found as usual."""

    def __init__(self, program: Program) -> None:
        super().__init__([], program.replaced)
        self._program = program
        self._leaves = {os.path.basename(p.removesuffix(".py").removesuffix("/__init__")) for p in program.replaced}

    def loaded(self, place: str, source: str, data: bytes) -> None:
        self._program.log("import", source)

    def find_spec(self, name: str, path: Iterable[str] | None, target: object = None) -> ModuleSpec | None:
        leaf = name.rpartition(".")[2]
        if leaf not in self._leaves:
            return None
        usual = PathFinder.find_spec(name, None if path is None else list(path))
        stems = [os.path.join(folder, leaf) for folder in (sys.path if path is None else path)]
        candidates = [file for stem in stems for file in (os.path.join(stem, "__init__.py"), f"{stem}.py")]
        for place in [usual.origin] if usual and usual.origin else candidates:
            if os.path.realpath(place) in self.replaced:
                if spec := self.spec(name, place):
                    return spec
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return None


def _restart_replaced_script(program: Program, overlay: Overlay) -> None:
    """Restart the process on the stand-in of a replaced script, which no import hook can reach."""
    script = os.path.realpath(sys.argv[0]) if getattr(sys, "argv", None) else ""
    if script in overlay.replaced:
        start = sys.orig_argv.index(sys.argv[0], 1)
        code = (
            "import runpy, sys; _, sys.path[0], file, *sys.argv = sys.argv; runpy.run_path(file, run_name='__main__')"
        )
        program.log("import", overlay.replaced[script])
        words = ["-c", code, os.path.dirname(script), overlay.replaced[script], *sys.argv]
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:start], *words])


def _patch_interpreter(program: Program) -> None:
    triton.TYPE_CACHE.probe()
    before(triton.INTERPRETER.get(), "run", lambda *_, **__: program.log("interpreted"))


def install(replaced: dict[str, str], observers: list[str], folder: str, source_dirs: list[str]) -> None:
    """Instrument this process. An observer is a module of this package with a function `observe`."""
    program = Program(folder, replaced)
    sys.meta_path.insert(0, overlay := _Replacing(program))
    _restart_replaced_script(program, overlay)
    if replaced:
        builds.install()
        builds.current = builds.Builds(source_dirs, overlay.replaced, overlay.loaded)
    if (data_files := reads.Reads(overlay)).overlaid:
        reads.install()
        reads.current = data_files
    if triton.interpreting():
        program.patch("triton", lambda: _patch_interpreter(program))
    for name in observers:
        importlib.import_module(f"{__package__}.{name}").observe(program)
