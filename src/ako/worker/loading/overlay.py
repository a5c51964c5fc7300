"""Imports a host with some of its files replaced, without touching it. Only the standard library is used here."""

import hashlib
import marshal
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.abc import Loader
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, ModuleSpec, SourceFileLoader
from importlib.util import MAGIC_NUMBER, decode_source, spec_from_file_location
from types import CodeType, ModuleType
from typing import Any, ClassVar, cast


class _Source(Loader):
    """Runs the code of `source` as the module that lies at `place`."""

    def __init__(self, overlay: "Overlay", place: str, source: str) -> None:
        self._overlay, self._place, self._source = overlay, place, source

    def get_data(self, path: str) -> bytes:
        with open(self._source if path == self._place else path, "rb") as file:
            return file.read()

    def get_resource_reader(self, name: str) -> Any:
        return SourceFileLoader(name, self._place).get_resource_reader(name)

    def get_source(self, name: str) -> str:
        return decode_source(self.get_data(self._place))

    def get_code(self, name: str) -> CodeType:
        data = self.get_data(self._place)
        self._overlay.loaded(self._place, self._source, data)
        key = hashlib.sha256(MAGIC_NUMBER + os.fsencode(self._source) + data).hexdigest()[:32]
        cached = self._overlay.cache and os.path.join(self._overlay.cache, key)
        with suppress(OSError, ValueError, EOFError), open(cached, "rb") as file:
            return cast(CodeType, marshal.loads(file.read()))
        code = compile(data, self._source, "exec", dont_inherit=True)
        if cached:
            with suppress(OSError):
                with open(f"{cached}.{os.getpid()}", "wb") as draft:
                    marshal.dump(code, draft)
                os.replace(draft.name, cached)
        return code

    def exec_module(self, module: ModuleType) -> None:
        exec(self.get_code(module.__name__), vars(module))


class _Extension(ExtensionFileLoader):
    """A compiled module can be set up only once in a process, so all overlays share it."""

    _ready: ClassVar[dict[str, ModuleType]] = {}

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._ready.get(self.path) or super().create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        if self.path not in self._ready:
            super().exec_module(module)
            self._ready[self.path] = module


class Overlay:
    """A finder for sys.meta_path. It claims every module under `roots`, ahead of any installed copy.

    `replaced` maps a file of the host to the file that stands in for it. Where that does not exist, neither does
    the host's.
    """

    def __init__(self, roots: Sequence[str], replaced: Mapping[str, str], cache: str = "") -> None:
        self.roots, self.cache = list(roots), cache
        self.replaced = {os.path.realpath(place): source for place, source in replaced.items()}
        self.names: set[str] = set()
        self.digests: dict[str, str] = {}  # every file that was run -> the hash of what it held

    def loaded(self, place: str, source: str, data: bytes) -> None:
        self.digests[source] = hashlib.sha256(data).hexdigest()[:16]

    def spec(self, name: str, place: str) -> ModuleSpec | None:
        source = self.replaced.get(os.path.realpath(place), place)
        if not os.path.isfile(source):
            return None
        inside = [os.path.dirname(place)] if os.path.basename(place) == "__init__.py" else None
        self.names.add(name)
        loader = _Source(self, place, source)
        return spec_from_file_location(name, place, loader=loader, submodule_search_locations=inside)

    def find_spec(self, name: str, path: Iterable[str] | None, target: object = None) -> ModuleSpec | None:
        parent, _, leaf = name.rpartition(".")
        if parent not in self.names if parent else name in sys.stdlib_module_names:
            return None
        stems = [os.path.join(folder, leaf) for folder in (self.roots if path is None else path)]
        for stem in stems:
            if spec := self.spec(name, os.path.join(stem, "__init__.py")):
                return spec
            for library in (stem + suffix for suffix in EXTENSION_SUFFIXES):
                if os.path.isfile(library):
                    self.names.add(name)
                    return spec_from_file_location(name, library, loader=_Extension(name, library))
            if spec := self.spec(name, f"{stem}.py"):
                return spec
            if os.path.realpath(f"{stem}.py") in self.replaced:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return self._namespace(name, stems, outermost=not parent)

    def _namespace(self, name: str, stems: list[str], outermost: bool) -> ModuleSpec | None:
        """Find a namespace package.

        As in Python, a real module of its name wins, unless the package is the kernel's.
        """
        ours = [s for s in stems if any(place.startswith(os.path.realpath(s) + os.sep) for place in self.replaced)]
        folders = [stem for stem in stems if stem in ours or os.path.isdir(stem)]
        if not folders:
            return None
        if outermost and not ours:
            finders = [finder for finder in sys.meta_path if not isinstance(finder, Overlay)]
            if any((other := finder.find_spec(name, None)) and other.origin for finder in finders):
                return None
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = folders
        self.names.add(name)
        return spec
