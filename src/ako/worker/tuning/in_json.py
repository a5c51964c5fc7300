"""Settings that the host reads from JSON files: an entry for each batch size, of which the nearest applies.

That is the layout of SGLang's and vLLM's files for fused MoE and block-wise GEMM. ako knows neither their names nor
their keys. It watches which file the host asks for, and which entry it takes.
"""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType
from typing import Any

from ako.common import files
from ako.common.files import Tree
from ako.common.patching import replaced
from ako.common.records.cases import Case, is_size
from ako.common.records.inputs import InputSpec
from ako.common.records.tuning import Choice, Config, LeftOut, Served
from ako.worker.checks import inputs
from ako.worker.faults import Skipped
from ako.worker.loaded_task import LoadedTask
from ako.worker.tuning.function import OPTIONS
from ako.worker.tuning.tunable import Group, Tunable, snapshot

_MARK = "ako_batch_size"
_LARGEST_BATCH = 1 << 16
_COARSE_STEP = 256
_PINNED = [1 << power for power in range(14)]


class Lookups:
    """The JSON files that a solution asks for, and the cached functions that ask."""

    def __init__(self, task: LoadedTask) -> None:
        self.paths: list[str] = []
        self._clearers: dict[int, Callable[[], None]] = {}
        self._folders = tuple(folder + os.sep for folder in task.solution.source_dirs[:2])
        task.solution.reads.on_access = self._note

    def _note(self, path: str) -> None:
        if path.endswith(".json") and path.startswith(self._folders):
            self.paths.append(path)
            frame: FrameType | None = sys._getframe()
            while frame:
                function: Any = frame.f_globals.get(frame.f_code.co_name)
                if hasattr(function, "cache_clear"):
                    self._clearers[id(function)] = function.cache_clear
                frame = frame.f_back

    def forget(self) -> None:
        self.paths = []
        for clear in self._clearers.values():
            clear()


def _sizes(content: dict[str, Any]) -> list[int]:
    return sorted(int(key) for key in content if key.isdigit())


def text(content: dict[str, Any]) -> bytes:
    """Write a file as the hosts' own scripts do."""
    ordered = sorted(content.items(), key=lambda item: int(item[0]) if item[0].isdigit() else -1)
    return json.dumps(dict(ordered), indent=4).encode() + b"\n"


def served(size: int, sizes: list[int]) -> Served:
    """Return the batch sizes to which an entry is the nearest. Of two as near, the smaller is taken."""
    below, above = [other for other in sizes if other < size], [other for other in sizes if other > size]
    return Served(
        "batch size", (max(below) + size) // 2 + 1 if below else 1, (min(above) + size) // 2 if above else None
    )


@dataclass(frozen=True)
class _Entry:
    """What one call looks up."""

    path: str  # the file that it asks for first
    size: int
    config: Config  # all of its present settings
    content: dict[str, Any]  # of the file that it reads now, which may be a fallback


class InJson(Tunable):
    def __init__(self, task: LoadedTask, timeout: float, tree: Tree, names: list[str], lookups: Lookups) -> None:
        super().__init__(task, timeout, tree, names)
        self._lookups, self._entries = lookups, dict[tuple[str, int], _Entry]()
        self._contents: dict[str, dict[str, Any]] = {}  # by path: the entries that the new file starts from
        for case in task.kernel.cases:
            if isinstance(entry := self._entry(case), str):
                self.left_out.append(LeftOut(case, entry))
            elif (entry.path, entry.size) in self._entries:
                next(group for group in self.groups if (entry.path, (entry.size,)) in group.keys).cases.append(case)
            else:
                self._entries[entry.path, entry.size] = entry
                self._contents.setdefault(entry.path, dict(entry.content))[str(entry.size)] = entry.config
                present = {name: (OPTIONS | entry.config)[name] for name in names}
                self.groups.append(Group([case], {(entry.path, (entry.size,))}, present))
        self._keep_defaults()

    def _is_config(self, value: Any) -> bool:
        if not isinstance(value, dict) or not all(isinstance(v, int | float | str | None) for v in value.values()):
            return False
        own = set(self.names) - OPTIONS.keys()
        return own <= value.keys() if own else any(str(key).startswith("BLOCK") for key in value)

    def _dicts(self, case: Case, wanted: Callable[[Any], bool]) -> list[Config]:
        """Make a call, and list the dicts of a kind that functions hold as they return, once a file was looked for."""
        found: list[Config] = []

        def on_event(frame: FrameType, event: str, result: Any) -> None:
            is_hosts = frame.f_globals.get("__name__") in self.task.solution.overlay.names
            if event == "return" and is_hosts and self._lookups.paths:
                found.extend(dict(value) for value in (*frame.f_locals.values(), result) if wanted(value))

        with self.task.lock.held(exclusive=False):
            arguments = inputs.make(self.task, InputSpec(case, 0))
            self._lookups.forget()
            sys.setprofile(on_event)
            try:
                self.dry_run(arguments, {})
            finally:
                sys.setprofile(None)
        return found

    def _content(self, path: str) -> dict[str, Any] | None:
        """Return a file's entries, if it has this layout."""
        with suppress(ValueError, AttributeError):
            source = self.task.solution.overlay.replaced.get(os.path.realpath(path), path)
            content = json.loads(files.read(Path(source)) or b"")
            if (sizes := _sizes(content)) and self._is_config(content[str(sizes[0])]):
                return dict(content)
        return None

    def _taken(self, case: Case, path: str, sizes: Iterable[int]) -> int | None:
        """Return the entry that a case takes from a file with these batch sizes."""
        with self._holding(path, {str(size): {_MARK: size} for size in sizes if size > 0}):
            marked = self._dicts(case, lambda value: isinstance(value, dict) and _MARK in value)
        return marked[-1][_MARK] if marked else None  # the outermost function has the one that was chosen

    def _entry(self, case: Case) -> _Entry | str:
        """Return what a case looks up, or why it cannot be tuned."""
        defaults, asked = self._dicts(case, self._is_config), self._lookups.paths
        path = next((path for path in asked if "device_name=" in path or self._content(path)), None)
        if not path:
            return "it asks for no config file, or keeps the answer in a cache other than functools'"
        same_name = (other for other in asked if os.path.basename(other) == os.path.basename(path))
        content = next(filter(None, map(self._content, same_name)), {})
        # A file with every batch size takes long to write and to search, so narrow it down first.
        coarse = self._taken(case, path, [*range(1, _LARGEST_BATCH + 1, _COARSE_STEP), *filter(is_size, case.values())])
        size = coarse and self._taken(case, path, range(max(coarse - _COARSE_STEP, 1), coarse + _COARSE_STEP + 1))
        if not size:
            return f"it does not take an entry of {os.path.basename(path)} by batch size"
        if not content and not defaults:
            return f"its default settings are not a dict with {', '.join(self.names)}"
        config = content[str(min(_sizes(content), key=lambda other: abs(other - size)))] if content else defaults[0]
        return _Entry(path, size, config, content)

    def _keep_defaults(self) -> None:
        """Give a new file the host's defaults away from the cases, or every batch size would get a case's winner."""
        kernel = self.task.kernel
        for path in self._contents:
            tuned = [entry for entry in self._entries.values() if entry.path == path and not entry.content]
            case = next(g.cases[0] for g in self.groups if any(file == path for file, _ in g.keys))
            for key in [key for key in kernel.vary if is_size(case.get(key)) and tuned][:1]:
                for other in filter(kernel.allows, (case | {key: size} for size in _PINNED)):
                    with suppress(Skipped):
                        entry = self._entry(other)
                        if isinstance(entry, str) or entry.path != path:
                            continue
                        if not any(one.size / 2 < entry.size < one.size * 2 for one in tuned):
                            self._contents[path][str(entry.size)] = entry.config

    @contextmanager
    def _holding(self, path: str, content: dict[str, Any]) -> Iterator[None]:
        """Let the solution find `content` in the file at `path`."""
        reads, name = self.task.solution.reads, f"config-{os.getpid()}.json"
        (source := Path(self.task.job.cache, name)).write_text(json.dumps(content))
        self._lookups.forget()
        try:
            with replaced(reads, "overlaid", reads.overlaid | {os.path.realpath(path): str(source)}):
                yield
        finally:
            source.unlink()
            self._lookups.forget()

    def _of(self, group: Group) -> _Entry:
        ((path, (size,)),) = group.keys
        return self._entries[path, size]

    @contextmanager
    def _applied(self, group: Group, config: Config | None) -> Iterator[None]:
        entry = self._of(group)
        with (
            self._holding(entry.path, {str(entry.size): entry.config | (config or {})}),
            replaced(self, "_given", dict.fromkeys(group.keys, config or group.present)),
        ):
            yield

    def code(self) -> object:
        others = [{n: v for n, v in entry.config.items() if n not in self.names} for entry in self._entries.values()]
        return {name: data for name, data in self.tree.items() if not name.endswith(".json")}, others

    def described(self, group: Group, choice: Choice) -> Choice:
        entry = self._of(group)
        serves = [served(entry.size, _sizes(self._contents[entry.path]))]
        return replace(choice, keys=[f'"{entry.size}"'], serves=serves, file=os.path.basename(entry.path))

    def adopt(self, choices: list[Choice], default: Config | None) -> Tree:
        task, changed, tree = self.task, set[str](), dict(self.tree)
        for group, config in ((group, c.config) for group, c in zip(self.groups, choices, strict=True) if c.config):
            entry = self._of(group)
            self._contents[entry.path][str(entry.size)] = entry.config | config
            changed.add(entry.path)
        names = {os.path.realpath(place): name for name, place in task.job.files.items()}
        for path in sorted(changed):
            data = text(self._contents[path])
            if name := names.get(os.path.realpath(path)) or task.solution.file(path):
                tree[name] = data
            else:
                self.host_files[os.path.relpath(path, task.job.host)] = data
            task.solution.reads.overlaid[os.path.realpath(path)] = f"{snapshot(task, {'config': data})}/config"
        self._lookups.forget()
        return tree
