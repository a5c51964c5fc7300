"""Compiles the task's files of an ahead-of-time extension alone, and routes their operators to that build."""

import functools
import hashlib
import importlib.util
import inspect
import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ako.common import files
from ako.common.errors import SetupError
from ako.common.patching import after_import, replaced
from ako.common.source import bindings, csource
from ako.common.source.bindings import Registration
from ako.worker.faults import CompilerError
from ako.worker.languages.cpp import builds, cache

# torch's builder turns these on, and CMake does not.
_HALF_TYPES = ("HALF_OPERATORS", "HALF_CONVERSIONS", "HALF2_OPERATORS", "BFLOAT16_CONVERSIONS")
_FOR_BOTH_COMPILERS = ("-D", "-U", "-O", "-std=")


def _read(paths: Iterable[str]) -> list[str]:
    return [csource.text(Path(path).read_bytes()) for path in paths]


def _binding_files(own: builds.Builds) -> list[str]:
    assert own.extension
    return [os.path.realpath(os.path.join(own.source_dirs[1], place)) for place in own.extension.bindings]


def _units(own: builds.Builds) -> dict[str, str]:
    """Return the task's files that are compiled, each by its place in the host."""
    units = {place: source for place, source in own.replaced.items() if place.endswith(csource.UNITS)}
    return {p: source for p, source in units.items() if p not in _binding_files(own) and os.path.isfile(source)}


def implemented(own: builds.Builds) -> list[Registration]:
    if not own.extension:
        return []
    return bindings.implemented(_read(_units(own).values()), _read(_binding_files(own)), own.extension.name)


def _wheel_headers() -> list[str]:
    """Return flags by which the headers that come with torch's CUDA libraries are found, where the toolkit lacks them.

    torch's own CUDA headers include cuBLAS's and cuSPARSE's, and a toolkit may be nvcc alone.
    """
    spec = importlib.util.find_spec("nvidia")
    roots = (spec and spec.submodule_search_locations) or []
    return [f"-idirafter{folder}" for root in roots for folder in sorted(Path(root).glob("*/include"))]


def _build(own: builds.Builds, namespace: str) -> Any:
    """Build the operators of one namespace, and return the namespace of torch.ops that has them."""
    import torch
    from torch.utils import cpp_extension

    assert own.extension
    settings, units = own.extension, list(_units(own))
    kept, places = [one for one in implemented(own) if one.namespace == namespace], _binding_files(own)
    for place, text in zip(places, _read(places), strict=True):
        own.loaded(place, place, Path(place).read_bytes())
        data = bindings.only(text, kept, settings.name).encode(errors="surrogateescape")
        path = cache.folder("bindings") / f"bindings_{hashlib.sha256(data).hexdigest()[:16]}.cpp"
        if not path.exists():
            files.write(path, data)
        units.append(str(path))
    linking = [flag for flag in settings.flags if re.fullmatch(r"-L.+|-l(?!ineinfo).+", flag)]
    compiling = [flag for flag in settings.flags if flag not in linking]
    headers = _wheel_headers()
    given = {
        "name": namespace,
        "sources": units,
        "extra_include_paths": [
            *(os.path.join(own.source_dirs[1], folder) for folder in settings.include),
            *map(os.path.dirname, places),
        ],
        "extra_cflags": [*(flag for flag in settings.flags if flag.startswith(_FOR_BOTH_COMPILERS)), *headers],
        "extra_cuda_cflags": [
            *(f"-U__CUDA_NO_{name}__" for name in _HALF_TYPES),
            *compiling,
            *(f"-Xcompiler={flag}" for flag in headers),
        ],
        "extra_ldflags": [*linking, "-Wl,-Bsymbolic"],  # the installed extension has functions of the same names
        "is_python_module": False,
    }
    try:
        library = own.build(inspect.unwrap(cpp_extension.load), given, "", private=True)
    except OSError as error:
        if missing := str(error.__cause__ or error).partition("undefined symbol: ")[2]:
            raise CompilerError(
                f"nothing defines {missing}: `ako add` its file, or give its library as a flag"
            ) from None
        raise
    return getattr(torch.ops, Path(library).stem)


def operator(own: builds.Builds, namespace: str, name: str) -> Any:
    """Return a side's own version of an operator. `name` may have an overload."""
    if namespace not in own.operators:
        own.operators[namespace] = _build(own, namespace)
    try:
        return functools.reduce(getattr, name.split("."), own.operators[namespace])
    except AttributeError:
        raise SetupError(
            f"The task's files, compiled alone, do not register {namespace}::{name}.",
            "If it is under an #if, define that macro in host.extension.flags.",
        ) from None


def _call(first: builds.Builds, namespace: str, name: str, /, *args: Any, **kwargs: Any) -> Any:
    own = builds.current if builds.current and builds.current.extension else first
    return operator(own, namespace, name)(*args, **kwargs)


class Router:
    """Overrides the kernels of installed operators, so that a caller reaches the active side however it found them."""

    def __init__(self) -> None:
        self._sides: dict[tuple[str, str, str], builds.Builds] = {}  # the first with each namespace, name and key
        self._libraries: dict[tuple[str, str, str], Any] = {}  # a registration lasts as long as its library
        self._torch: Any = None
        self._looking = False

    def attach(self, own: builds.Builds) -> None:
        for one in implemented(own):
            self._sides.setdefault((one.namespace, one.name, one.key), own)
        after_import("torch", self._start)

    def _start(self, torch: Any) -> None:
        self._torch = torch
        self.update()

    def update(self) -> None:
        """Route the operators that have been installed since the last time."""
        if not self._torch or self._looking:
            return
        with replaced(self, "_looking", True):
            for namespace, name, key in self._sides.keys() - self._libraries.keys():
                if hasattr(getattr(self._torch.ops, namespace), name.partition(".")[0]):
                    call = functools.partial(_call, self._sides[namespace, name, key], namespace, name)
                    library = self._libraries[namespace, name, key] = self._torch.library.Library(namespace, "IMPL")
                    with warnings.catch_warnings(action="ignore"):
                        library.impl(name, call, key, allow_override=True)

    def stand_in(self, own: builds.Builds, namespace: str, name: str) -> Any:
        """Return a side's own version of an operator that is not installed, or None if it has none."""
        known = {(space, full.partition(".")[0]) for space, full, _ in self._sides}
        return operator(own, namespace, name) if (namespace, name) in known and not self._looking else None


router = Router()
