"""Runs a host's own programs with some of its files replaced, and records which of those they load.

ako puts this folder on PYTHONPATH and describes the overlay in AKO_OVERLAY, so child processes follow it too.
"""

import importlib.machinery
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


def _run(spec: importlib.machinery.ModuleSpec | None) -> ModuleType:
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _from_worker(*path: str) -> Any:
    return _run(importlib.util.spec_from_file_location(f"_ako_{path[-1][:-3]}", os.path.join(_HERE, os.pardir, *path)))


def _mending(spec: Any, record: Callable[[str], None]) -> Any:
    """Triton's spec, changed so that its interpreter is mended once it is imported, and its launches recorded."""
    execute = spec.loader.exec_module

    def exec_module(module: ModuleType) -> None:
        execute(module)
        if "ako" not in sys.modules:
            _from_worker("launch.py").import_ako()
        importlib.import_module("ako.worker.cpu.interpreter").mend()
        executor = sys.modules["triton.runtime.interpreter"].GridExecutor
        launch = executor.__call__
        executor.__call__ = lambda *args, **kwargs: (record("interpreted"), launch(*args, **kwargs))[1]  # type: ignore[func-returns-value]

    spec.loader.exec_module = exec_module
    return spec


def _install(replaced: dict[str, str], log: str) -> None:
    base: Any = _from_worker("loading", "overlay.py").Overlay

    def record(text: str) -> None:
        with open(log, "a", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text + "\n")

    class Replacing(base):  # type: ignore[misc]
        """Steps in only for the replaced files. Everything else is found as usual."""

        def loaded(self, place: str, source: str, data: bytes) -> None:
            record(source)

        def find_spec(self, name: str, path: Iterable[str] | None, target: object = None) -> Any:
            if name == "triton" and os.environ.get("TRITON_INTERPRET") == "1":
                return (found := importlib.machinery.PathFinder.find_spec(name)) and _mending(found, record)
            leaf = name.rpartition(".")[2]
            if leaf not in leaves:
                return None
            usual = importlib.machinery.PathFinder.find_spec(name, None if path is None else list(path))
            stems = [os.path.join(folder, leaf) for folder in (sys.path if path is None else path)]
            candidates = [file for stem in stems for file in (os.path.join(stem, "__init__.py"), f"{stem}.py")]
            for place in [usual.origin] if usual and usual.origin else candidates:
                if os.path.realpath(place) in self.replaced:
                    if spec := self.spec(name, place):
                        return spec
                    raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            return None

    leaves = {os.path.basename(place.removesuffix(".py").removesuffix("/__init__")) for place in replaced}
    overlay = Replacing([], replaced)
    sys.meta_path.insert(0, overlay)
    script = os.path.realpath(sys.argv[0]) if getattr(sys, "argv", None) else ""
    if script in overlay.replaced:  # a script is not imported, so start again with its stand-in
        start = sys.orig_argv.index(sys.argv[0], 1)
        code = (
            "import runpy, sys; _, sys.path[0], file, *sys.argv = sys.argv; runpy.run_path(file, run_name='__main__')"
        )
        record(overlay.replaced[script])
        words = ["-c", code, os.path.dirname(script), overlay.replaced[script], *sys.argv]
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:start], *words])


if "AKO_OVERLAY" in os.environ:
    _install(**json.loads(os.environ["AKO_OVERLAY"]))
if _theirs := importlib.machinery.PathFinder.find_spec("sitecustomize", [p for p in sys.path if p != _HERE]):
    _run(_theirs)
