"""Builds a side's own C++ and CUDA files, in a folder that no other version shares."""

import functools
import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ako.common.records.kernel import Extension
from ako.common.source import csource
from ako.common.source.bindings import OWN_NAME
from ako.worker.compat.torch import OPERATORS
from ako.worker.faults import CompilerError, Interruption
from ako.worker.languages.cpp import cache, ninja
from ako.worker.languages.cpp.diagnostics import first_error
from ako.worker.languages.cpp.sources import Sources

_UNITS = ("sources", "cpp_files", "cuda_files")
_TEXTS = ("cpp_sources", "cuda_sources")
_FLAGS = ("extra_cflags", "extra_cuda_cflags")
_FOLDERS = "extra_include_paths"
_NVCC_FLAGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_SETTINGS = ("CXX", "CC", "CUDA_HOME", "TORCH_CUDA_ARCH_LIST", "TVM_FFI_CUDA_ARCH_LIST", *_NVCC_FLAGS)
_LIBRARY = re.compile(r"(\b(?:STABLE_)?TORCH_LIBRARY(?:_FRAGMENT|_IMPL|_EXPAND|_IMPL_EXPAND)?\s*\(\s*)(\w+)")
_GETENV = re.compile(r'getenv\w*\(\s*"(\w+)"')


class Deferred(Interruption):
    """Ends a call at its first build, which `build` then makes, on any thread."""

    def __init__(self, key: str, build: Callable[[], object]) -> None:
        self.key, self.build = key, build


@dataclass(frozen=True)
class _Copy:
    """One version of a build's sources, as it lies in the cache."""

    key: str
    sources: Sources
    renamed: dict[str, str]  # operator namespaces

    @property
    def folder(self) -> Path:
        return cache.folder(self.key)

    @property
    def root(self) -> str:
        return str(self.folder / "copy")

    def path(self, path: str) -> str:
        return self.sources.path(path, self.root)

    def text(self, text: str) -> str:
        text = self.sources.text(text, self.root)
        return _LIBRARY.sub(lambda match: match[1] + self.renamed.get(match[2], match[2]), text)


@dataclass
class Builds:
    """The builds of one side."""

    source_dirs: Sequence[str]  # the side's own, its host's and its task's
    replaced: Mapping[str, str]
    loaded: Callable[[str, str, bytes], None]  # told of each file that was compiled: its place, source and content
    namespaces: dict[str, str] | None = None  # beside other sides: an operator namespace -> this side's name for it
    extension: Extension | None = None
    around: Callable[[str, bool], AbstractContextManager[None]] = field(default=lambda name, cuda: nullcontext())
    variables: set[str] = field(default_factory=set)  # the environment variables that the code or its build reads
    has_cuda: bool = False
    default_stream: bool = False  # whether a launch names no stream
    awaited: Path | None = None  # the folder of a builder whose ninja was not run, until it loads its library
    operators: dict[str, Any] = field(default_factory=dict)  # of the extension, by their plain namespace

    def build(self, builder: Callable[..., Any], given: dict[str, Any], caller: str, private: bool = False) -> Any:
        """Call a builder of torch or TVM-FFI on a copy. A `private` build's operators keep a name of their own."""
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
        given, name, spaces = given | lists, given["name"], self._inspect(sources, texts, cuda)
        renames = bool(spaces) and (private or self.namespaces is not None)
        with self.around(name, cuda):
            library = sys.modules[builder.__module__.partition(".")[0]]
            settings = sorted(_moved(given, sources, "", lambda text: sources.text(text, "")).items())
            identity = [builder.__name__, settings, library.__file__, library.__version__]
            copy = _copy(identity, sources, cuda, {name if s == OWN_NAME else s for s in spaces if renames})
            arguments = _moved(given, sources, copy.root, copy.text)
            arguments["build_directory"] = str(copy.folder)
            for key, prefix in zip(_FLAGS, ("", "-Xcompiler="), strict=True):
                arguments[key] = [*arguments.get(key, []), *(prefix + flag for flag in _separate_statics())]
            if builder.__module__.startswith("torch.") and (renames or not spaces):
                arguments["name"] = f"{name}_{copy.key}"  # pybind11 hands out the first module of a name again
                for key in _FLAGS:
                    arguments[key].append(f"-DPyInit_{name}=PyInit_{name}_{copy.key}")
            built = self._compile(copy, {}, functools.partial(builder, **arguments))
        if self.namespaces is not None and not private:
            self.namespaces |= copy.renamed
        return built

    def sources_of(self, recipe: ninja.Recipe) -> tuple[Sources, bool]:
        """Return the files of the host that a recipe may read, and whether any is one of the task's."""
        recipe.gather(sources := Sources(self.source_dirs, self.replaced))
        return sources, not {*map(sources.source, sources.found)}.isdisjoint(self.replaced.values())

    def follow(self, recipe: ninja.Recipe, sources: Sources, name: str) -> Path:
        """Take the steps of another builder on a copy. Returns the folder that holds what they made."""
        generated, cuda = recipe.generated(), any(unit.endswith(".cu") for unit in recipe.units)
        spaces = self._inspect(sources, list(generated.values()), cuda)
        steps = recipe.text(lambda path: sources.path(path, ""), [])
        identity = [steps, {file: sources.text(text, "") for file, text in generated.items()}]
        with self.around(name, cuda):
            copy = _copy(identity, sources, cuda, spaces - {OWN_NAME} if self.namespaces is not None else set())
            files = {file: copy.text(text) for file, text in generated.items()}
            files[ninja.FILE] = recipe.text(copy.path, _separate_statics())
            self._compile(copy, files, functools.partial(ninja.run, copy.folder))
        if self.namespaces is not None:
            self.namespaces |= copy.renamed
        return copy.folder

    def _inspect(self, sources: Sources, texts: list[str], cuda: bool) -> set[str]:
        """Note what a build's code reads and how it launches. Returns the operator namespaces that it registers."""
        code = [*texts, *map(csource.text, sources.found.values())]
        self.variables.update(_SETTINGS, *map(_GETENV.findall, code))
        self.has_cuda |= cuda
        self.default_stream |= any(map(csource.uses_default_stream, code))
        return {space for text in code for _, space in _LIBRARY.findall(text)}

    def _compile(self, copy: _Copy, generated: Mapping[str, str], run: Callable[[], Any]) -> Any:
        sources, folder = copy.sources, copy.folder
        places = {copy.path(place): place for place in sources.found}
        texts = {path: copy.text(csource.text(sources.found[place])) for path, place in places.items()}
        texts |= {str(folder / name): text for name, text in generated.items()}

        def build() -> tuple[Any, set[str]]:
            originals = {path: sources.source(place) for path, place in places.items()} | {f"{folder}/": ""}
            with cache.taken(folder, {path: text.encode(errors="surrogateescape") for path, text in texts.items()}):
                with _explained(originals):
                    built = run()
                return built, cache.compiled(folder) or set(places)

        if deferring and not any(folder.rglob("*.so")):
            raise Deferred(copy.key, build)
        built, compiled = build()
        self._require_own(compiled)
        for path, place in places.items():
            if path in compiled:
                self.loaded(place, sources.source(place), sources.found[place])
        return built

    def _require_own(self, compiled: set[str]) -> None:
        names = {os.path.basename(place) for place in self.replaced}
        for path in compiled:
            if os.path.basename(path) in names and os.path.realpath(path) in self.replaced:
                raise CompilerError(f"the build reads the host's own {path}, through a folder outside the host")


current: Builds | None = None
deferring = False  # whether a build that has not been made raises Deferred


def _listed(value: Any) -> list[str]:
    return [os.fspath(item) for item in ([value] if isinstance(value, str | os.PathLike) else value)]


def _moved(given: dict[str, Any], sources: Sources, copy: str, rewrite: Callable[[str], str]) -> dict[str, Any]:
    """Return a builder's arguments, for the copy of the sources.

    With `verbose`, torch's error would lack the compiler's.
    """
    moved = {key: value for key, value in given.items() if value is not None}
    for key in moved.keys() & {*_UNITS, _FOLDERS}:
        moved[key] = [sources.path(path, copy) for path in moved[key]]
    for key in moved.keys() & set(_TEXTS):
        moved[key] = list(map(rewrite, moved[key]))
    for key in moved.keys() & set(_FLAGS):
        moved[key] = sources.flags(moved[key], copy)
    return {key: value for key, value in moved.items() if key not in ("build_directory", "verbose")}


def _copy(identity: object, sources: Sources, cuda: bool, spaces: set[str]) -> _Copy:
    """Name a build by all that goes into it. `spaces` are the operator namespaces to rename."""
    if spaces:
        OPERATORS.require()
    torch = sys.modules.get("torch")
    gpu = torch.cuda.get_device_capability() if cuda and torch and torch.cuda.is_available() else None
    tools = [sys.version, gpu, [os.environ.get(name) for name in _SETTINGS]]
    files = [(sources.name(place), hashlib.sha256(data).digest()) for place, data in sources.found.items()]
    key = hashlib.sha256(repr([identity, files, tools, bool(spaces)]).encode()).hexdigest()[:16]
    return _Copy(key, sources, {space: f"{space}_{key}" for space in spaces if space != "aten"})


def _separate_statics() -> list[str]:
    """Return the flag that stops GCC from sharing inline functions' and templates' static data between libraries."""
    return ["-fno-gnu-unique"] if _is_gcc(os.environ.get("CXX", "c++")) else []


@functools.cache
def _is_gcc(compiler: str) -> bool:
    with suppress(OSError):
        return b"Free Software" in subprocess.run([*compiler.split(), "--version"], capture_output=True).stdout
    return False


@contextmanager
def _explained(originals: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        output = re.sub(r"/\S*/\.\./[^\s:(]*", lambda path: os.path.normpath(path[0]), str(error))
        for path, original in originals.items():
            output = output.replace(path, original)
        if found := first_error(output):
            raise found from None
        raise
