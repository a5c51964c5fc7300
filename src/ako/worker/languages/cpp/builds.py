"""Makes torch.utils.cpp_extension and TVM-FFI build a side's own files, in a folder that no other version shares."""

import functools
import hashlib
import inspect
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from types import FrameType, ModuleType
from typing import Any

from ako.common.patching import after_import
from ako.common.source import csource
from ako.worker.compat.torch import OPERATORS
from ako.worker.faults import CompilerError
from ako.worker.languages.cpp import cache
from ako.worker.languages.cpp.diagnostics import first_error
from ako.worker.languages.cpp.sources import Sources

_BUILDERS = {"torch.utils.cpp_extension": ("load", "load_inline"), "tvm_ffi.cpp.extension": ("build", "build_inline")}
_UNITS = ("sources", "cpp_files", "cuda_files")
_TEXTS = ("cpp_sources", "cuda_sources")
_FLAGS = ("extra_cflags", "extra_cuda_cflags")
_FOLDERS = "extra_include_paths"
_SETTINGS = ("CXX", "CC", "CUDA_HOME", "TORCH_CUDA_ARCH_LIST", "TVM_FFI_CUDA_ARCH_LIST")
_LIBRARY = re.compile(r"(\b(?:STABLE_)?TORCH_LIBRARY(?:_FRAGMENT|_IMPL|_EXPAND|_IMPL_EXPAND)?\s*\(\s*)(\w+)")
_GETENV = re.compile(r'getenv\w*\(\s*"(\w+)"')
_OWN_NAME = "TORCH_EXTENSION_NAME"


@dataclass
class Builds:
    """The builds of one side."""

    source_dirs: Sequence[str]
    replaced: Mapping[str, str]
    loaded: Callable[[str, str, bytes], None]  # told of each file that was compiled: its place, source and content
    namespaces: dict[str, str] | None = None  # beside other sides: an operator namespace -> this side's name for it
    around: Callable[[str, bool], AbstractContextManager[None]] = field(default=lambda name, cuda: nullcontext())
    variables: set[str] = field(default_factory=set)  # the environment variables that the code or its build reads
    has_cuda: bool = False
    default_stream: bool = False  # whether a launch names no stream

    def build(self, builder: Callable[..., Any], given: dict[str, Any], caller: str) -> Any:
        lists = {key: _listed(given[key]) for key in (*_UNITS, *_TEXTS, *_FLAGS, _FOLDERS) if given.get(key)}
        units, texts, flags = (
            [item for key in keys for item in lists.get(key, [])] for keys in (_UNITS, _TEXTS, _FLAGS)
        )
        sources = Sources(self.source_dirs, self.replaced)
        sources.gather(units, texts, lists.get(_FOLDERS, []), flags)
        read = {caller, *map(sources.source, sources.found)}
        own = any(map(sources.name, read)) if self.namespaces is not None else read & set(self.replaced.values())
        if not own:
            return builder(**given)
        cuda = "cuda_sources" in lists or bool(given.get("with_cuda")) or any(u.endswith(".cu") for u in units)
        code = [*texts, *map(csource.text, sources.found.values())]
        self.variables.update(_SETTINGS, *map(_GETENV.findall, code))
        self.has_cuda |= cuda
        self.default_stream |= any(map(csource.uses_default_stream, code))
        with self.around(given["name"], cuda):
            return self._build(builder, given | lists, sources, "\n".join(code), cuda)

    def _build(
        self, builder: Callable[..., Any], given: dict[str, Any], sources: Sources, code: str, cuda: bool
    ) -> Any:
        spaces = {space for _, space in _LIBRARY.findall(code)}
        if renames := self.namespaces is not None and bool(spaces):
            OPERATORS.require()
        key = _key(builder, _moved(given, sources, "", str), sources, cuda, renames)
        folder, name = cache.folder(key), given["name"]
        copy, spaces = str(folder / "copy"), {name if space == _OWN_NAME else space for space in spaces}
        renamed = {space: f"{space}_{key}" for space in spaces if renames and space != "aten"}

        def rename(text: str) -> str:
            return _LIBRARY.sub(lambda match: match[1] + renamed.get(match[2], match[2]), text)

        settings = _moved(given, sources, copy, rename)
        settings["build_directory"] = str(folder)
        extra = _separate_statics(os.environ.get("CXX", "c++"))
        for flags, prefix in zip(_FLAGS, ("", "-Xcompiler="), strict=True):
            settings[flags] = [*settings.get(flags, []), *(prefix + flag for flag in extra)]
        if builder.__module__.startswith("torch.") and (renames or not spaces):
            settings["name"] = f"{name}_{key}"  # pybind11 hands out the first module of a name again
            for flags in _FLAGS:
                settings[flags].append(f"-DPyInit_{name}=PyInit_{name}_{key}")
        places = {sources.path(place, copy): place for place in sources.found}
        texts = {path: rename(sources.text(csource.text(sources.found[p]), copy)) for path, p in places.items()}
        with cache.taken(folder, {path: text.encode(errors="surrogateescape") for path, text in texts.items()}):
            with _explained({**{path: sources.source(place) for path, place in places.items()}, f"{folder}/": ""}):
                built = builder(**settings)
            compiled = cache.compiled(folder) or set(places)
        self._require_own(compiled)
        for path, place in places.items():
            if path in compiled:
                self.loaded(place, sources.source(place), sources.found[place])
        if self.namespaces is not None:
            self.namespaces |= renamed
        return built

    def _require_own(self, compiled: set[str]) -> None:
        names = {os.path.basename(place) for place in self.replaced}
        for path in compiled:
            if os.path.basename(path) in names and os.path.realpath(path) in self.replaced:
                raise CompilerError(f"the build reads the host's own {path}, through a folder outside the host")


def _listed(value: Any) -> list[str]:
    return [os.fspath(item) for item in ([value] if isinstance(value, str | os.PathLike) else value)]


def _moved(given: dict[str, Any], sources: Sources, copy: str, rename: Callable[[str], str]) -> dict[str, Any]:
    """Return a builder's arguments, for the copy of the sources.

    With `verbose`, torch's error would lack the compiler's.
    """
    moved = {key: value for key, value in given.items() if value is not None}
    for key in moved.keys() & {*_UNITS, _FOLDERS}:
        moved[key] = [sources.path(path, copy) for path in moved[key]]
    for key in moved.keys() & set(_TEXTS):
        moved[key] = [rename(sources.text(text, copy)) for text in moved[key]]
    for key in moved.keys() & set(_FLAGS):
        moved[key] = sources.flags(moved[key], copy)
    return {key: value for key, value in moved.items() if key not in ("build_directory", "verbose")}


def _key(builder: Callable[..., Any], settings: dict[str, Any], sources: Sources, cuda: bool, renames: bool) -> str:
    library, torch = sys.modules[builder.__module__.partition(".")[0]], sys.modules.get("torch")
    gpu = torch.cuda.get_device_capability() if cuda and torch and torch.cuda.is_available() else None
    tools = [sys.version, library.__file__, library.__version__, gpu, [os.environ.get(name) for name in _SETTINGS]]
    files = [(sources.name(place), hashlib.sha256(data).digest()) for place, data in sources.found.items()]
    return hashlib.sha256(
        repr([builder.__name__, sorted(settings.items()), files, tools, renames]).encode()
    ).hexdigest()[:16]


@functools.cache
def _separate_statics(compiler: str) -> list[str]:
    """Return the flag that stops GCC from sharing inline functions' and templates' static data between libraries."""
    with suppress(OSError):
        if b"Free Software" in subprocess.run([*compiler.split(), "--version"], capture_output=True).stdout:
            return ["-fno-gnu-unique"]
    return []


@contextmanager
def _explained(originals: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        output = str(error)
        for path, original in originals.items():
            output = output.replace(path, original)
        if found := first_error(output):
            raise found from None
        raise


current: Builds | None = None


def _wrap(module: ModuleType, name: str) -> None:
    builder = getattr(module, name)

    @functools.wraps(builder)
    def build(*args: Any, **kwargs: Any) -> Any:
        if current is None:
            return builder(*args, **kwargs)
        frame: FrameType = sys._getframe(1)
        while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] in ("torch", "tvm_ffi"):
            frame = frame.f_back
        given = inspect.signature(builder).bind(*args, **kwargs).arguments
        return current.build(builder, dict(given), frame.f_code.co_filename)

    setattr(module, name, build)


def _prepare(names: Sequence[str], module: ModuleType) -> None:
    if not shutil.which("ninja"):  # pip puts it beside an interpreter that may not be on PATH
        os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), os.path.dirname(sys.executable)])
    for name in names:
        _wrap(module, name)


@functools.cache
def install() -> None:
    for module, names in _BUILDERS.items():
        after_import(module, functools.partial(_prepare, names))
