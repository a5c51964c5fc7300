"""Finds the kernels that a branch changes, and the functions through which they can be judged."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from ako.common import files
from ako.common.source import csource
from ako.common.source.project import Name, Project
from ako.git.repo import Repo
from ako.stages.init import hosted
from ako.task import TASK_FILE
from ako.task.model import import_root

_NO_LIBRARY = re.compile(r"(^|/)(tests?|benchmarks?|examples|docs|scripts)/|(^|/)(test_|bench_|conftest)[^/]*$")
_ROUNDS = 3  # of looking for the files that use what has changed


@dataclass(frozen=True)
class Entry:
    name: Name
    function: str  # the same, or one of its methods
    reached: frozenset[Name]
    added: tuple[str, ...] | None  # the optional parameters that the base lacks; None if required ones differ
    launched: frozenset[Name]  # the changes in the kernels that it launches itself, and in what they use


def _parameters(node: ast.AST | None) -> dict[str, bool] | None:
    """Return a function's parameters, each with whether it has a default."""
    if isinstance(node, ast.ClassDef):
        return _parameters(_methods(node).get("forward"))
    if not isinstance(node, ast.FunctionDef):
        return None
    positional = [*node.args.posonlyargs, *node.args.args]
    required = len(positional) - len(node.args.defaults)
    named = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
    return {one.arg: at >= required for at, one in enumerate(positional)} | {one.arg: bool(d) for one, d in named}


def _added(old: ast.AST | None, new: ast.AST) -> tuple[str, ...] | None:
    before, now = _parameters(old), _parameters(new)
    if before is None or now is None or any(was != name for was, name in zip(before, now, strict=False)):
        return None
    optional = before | now
    return tuple(now)[len(before) :] if all(optional[name] for name in before.keys() ^ now.keys()) else None


def _methods(node: ast.AST) -> dict[str, ast.FunctionDef]:
    return (
        {one.name: one for one in node.body if isinstance(one, ast.FunctionDef)}
        if isinstance(node, ast.ClassDef)
        else {}
    )


def _attributes(function: ast.FunctionDef) -> set[str]:
    return {node.attr for node in ast.walk(function) if isinstance(node, ast.Attribute)}


def _is_property(function: ast.FunctionDef) -> bool:
    return any(ast.unparse(decorator).endswith(("property", ".setter")) for decorator in function.decorator_list)


class Changes:
    def __init__(self, repo: Repo, base: str) -> None:
        self._repo, self._base = repo, base
        self._differing = set(repo.changed_in_tree(base))
        changed = sorted(filter(self._is_library, self._differing))
        self.places = list(filter(hosted.is_source, changed))
        self._native = [place for place in self.places if place.endswith(csource.SUFFIXES) and self._differs(place)]
        self._settings = [p for p in self.places if not csource.is_code(p)]
        data = [place for place in changed if hosted.is_data(place) and place not in self._settings]
        readers = self._files_with(PurePosixPath(place).name for place in data)
        roots = list(dict.fromkeys(import_root(repo.root, place) for place in (*self.places, *readers)))
        self._now = Project(lambda file: files.read(repo.root / file), roots)
        self._then = Project(self._in_base, roots)
        edited = [place for place in self.places if place.endswith(".py")]
        self.invalid = [place for place in edited if not self._now.is_valid(place) and self._then.is_valid(place)]
        names = [name for place in edited for side in (self._now, self._then) for name in side.names(place)]
        self._changed = {name for name in names if self._now.code(name) != self._then.code(name)}
        for place in data:  # what names a changed file has changed too
            if naming := {n for file in readers for n in self._now.names(file) if self._now.names_file(n, place)}:
                self._changed |= naming
                self.places.append(place)
        self._affected = self._users()
        self._changed |= {name for name in self._affected if self._now.uses(name) != self._then.uses(name)}

    def _in_base(self, place: str) -> bytes | None:
        path = self._repo.root / place
        return self._repo.content(self._base, path) if place in self._differing else files.read(path)

    def _is_library(self, place: str) -> bool:
        in_task = any((self._repo.root / folder / TASK_FILE).exists() for folder in PurePosixPath(place).parents[:-1])
        return not in_task and not _NO_LIBRARY.search(place)

    def _files_with(self, words: Iterable[str]) -> list[str]:
        pattern = "|".join(map(re.escape, sorted(words)))
        return list(filter(self._is_library, self._repo.files_with(pattern))) if pattern else []

    def _uses(self, name: Name) -> set[Name]:
        """Return what a definition uses now, or used in the base, which may since be gone."""
        return self._now.uses(name) | self._then.uses(name)

    def _is_kernel(self, name: Name) -> bool:
        return self._now.is_kernel(name) or self._then.is_kernel(name)

    def _differs(self, place: str) -> bool:
        old, new = self._repo.content(self._base, self._repo.root / place), files.read(self._repo.root / place)
        return new is not None and bool(csource.changed_kernels(csource.text(old), csource.text(new)))

    def _builds(self, name: Name) -> list[str]:
        return [place for place in self._native if self._now.names_file(name, place)]

    def _users(self) -> set[Name]:
        """Return what has changed, and the definitions that use it within a few steps."""
        found, searched = set(self._changed), set[str]()
        places = {place for place in self.places if place.endswith(".py")}
        for _ in range(_ROUNDS):
            words = {name for _, name in found} | {PurePosixPath(place).name for place in self._native}
            places |= set(self._files_with(words - searched))
            searched |= words
            names = [name for place in places for name in self._now.names(place)]
            found |= {name for name in names if self._builds(name)}
            while more := {
                n for n in names if n not in found and any(u in found and u[0] == n[0] for u in self._uses(n))
            }:
                found |= more
            found |= {name for name in names if self._uses(name) & found}
        return {name for name in found if self._now.nodes(name)}

    def _launches(self, name: Name) -> bool:
        """Tell whether a definition launches a kernel itself, or builds a changed one or calls what does."""
        used = self._uses(name)
        if self._is_kernel(name):
            return False
        return any(map(self._is_kernel, used)) or any(map(self._builds, (name, *used)))

    def _wrappers(self) -> set[Name]:
        """Return the changed definitions that lead to a kernel, and stand in a file that has one."""
        beside = (name for name in self._changed if any(map(self._now.is_kernel, self._now.names(name[0]))))
        return {n for n in beside if not self._is_kernel(n) and any(map(self._now.is_kernel, self._now.reached(n)))}

    def kernels(self) -> set[Name]:
        """Return the changed kernels. A C++ or CUDA file counts as one, with no name, and so do tuned settings."""
        whole_files = {(place, "") for place in (*self._native, *self._settings)}
        return {name for name in self._changed if self._now.is_kernel(name)} | whole_files

    def to_reach(self) -> set[Name]:
        """Return the changed kernels, and the changed functions and constants that launch or shape one."""
        used = (self._now.reached(name) for name in self._affected if self._launches(name))
        return self.kernels() | self._wrappers() | (self._changed & set[Name]().union(*used))

    def share_a_caller(self, first: Name, second: Name) -> bool:
        return any({first, second} <= self._now.uses(name) for name in self._affected)

    def is_class(self, name: Name) -> bool:
        return any(isinstance(node, ast.ClassDef) for node in self._now.nodes(name))

    def is_new(self, name: Name) -> bool:
        return bool(name[1]) and not self._then.nodes(name)

    def _entries(self, name: Name) -> list[Entry]:
        nodes, before = self._now.nodes(name), self._then.nodes(name)
        if not nodes or not isinstance(node := nodes[-1], ast.FunctionDef | ast.ClassDef):
            return []
        reached, old = self._now.reached(name), before[-1] if before else None
        reached |= {(place, "") for one in reached for place in self._builds(one)}

        def entry(function: str, then: ast.AST | None, now: ast.AST) -> Entry:
            kernels = filter(self._now.is_kernel, self._now.used_by(name[0], now))
            launched = self._changed & set[Name]().union(*map(self._now.reached, kernels))
            return Entry(name, function, frozenset(reached), _added(then, now), frozenset(launched))

        if isinstance(node, ast.FunctionDef) or "backward" in _methods(node):
            return [entry(name[1], old, node)]
        methods, earlier = _methods(node), _methods(old) if old else {}
        affected = {
            method
            for method, function in methods.items()
            if self._now.used_by(name[0], function) & self._affected
            or (method in earlier and ast.dump(function) != ast.dump(earlier[method]))
        }
        while callers := {m for m in methods.keys() - affected if _attributes(methods[m]) & (affected - {"__init__"})}:
            affected |= callers
        return [
            entry(f"{name[1]}.{method}", earlier.get(method), function)
            for method, function in methods.items()
            if method in affected - {"__init__"} and not _is_property(function)
        ]

    def entries(self) -> list[Entry]:
        """Return the functions worth recording: launchers, and the wrappers that must be judged in their place."""
        launchers = {name for name in self._affected if self._launches(name)}
        places, wrappers = {place for place, _ in launchers}, self._wrappers()
        for name in self._affected - launchers:
            # Two passes, or two changed functions, may have changed together in what they hand each other.
            is_function = any("backward" in _methods(node) for node in self._now.nodes(name))
            if (is_function or (name in self._changed and name[0] in places)) and not self._now.is_kernel(name):
                wrappers |= {name} if self._now.reached(name) & launchers else set()
        found = {name: self._entries(name) for name in launchers | wrappers}
        for _ in range(_ROUNDS):
            stuck = {name for name, entries in found.items() if any(entry.added != () for entry in entries)}
            found |= {n: self._entries(n) for n in self._affected - found.keys() if self._now.uses(n) & stuck}
        return [entry for name in sorted(found) for entry in found[name] if entry.added is not None]
