"""Turns a definition's workloads into cases."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from ako.common import files
from ako.common.records.cases import Case
from ako.importers import documents, layout
from ako.importers.documents import Node

_LARGEST_COPY = 16 << 20
_BOUND = 1e-2  # both formats' default rtol and atol
_LFS_POINTER = b"version https://git-lfs"


@dataclass
class Workloads:
    cases: list[Case] = field(default_factory=list)
    stored: dict[str, dict[str, tuple[str, str]]] = field(default_factory=dict)  # a case's `workload` -> its files
    data: files.Tree = field(default_factory=dict)
    custom: set[str] = field(default_factory=set)
    bounds: dict[str, float] = field(default_factory=dict)  # the widest of any workload
    missing: list[str] = field(default_factory=list)  # for each workload that is left out, the file that it lacks
    traced: bool = False  # in FlashInfer-Bench's form

    def _file(self, source: Path, place: str) -> str | None:
        """Return the path by which the harness finds a stored input. A small file is copied into the task."""
        if not (path := layout.blob(source, place)):
            return None
        if path.stat().st_size > _LARGEST_COPY:
            return str(path.resolve())
        data = path.read_bytes()
        if data.startswith(_LFS_POINTER):
            return None
        self.data[name := f"data/{files.digest(data)}.safetensors"] = data
        return name

    def add(self, node: Node, source: Path, axes: list[str], inputs: list[str]) -> None:
        case: Case = {}
        for name in axes:
            size = node.get("axes").get(name)
            case[name] = (
                size.of(int) if size.of(int) >= 0 and not isinstance(size.data, bool) else size.fail("must be a size")
            )
        stored = {}
        for name, given in node.get("inputs", {}).entries().items():
            kind = given.get("type").of(str) if name in inputs else given.fail("is no input of the definition")
            if kind == "scalar":
                case[name] = _number(given.get("value"))
            elif kind == "safetensors":
                if not (file := self._file(source, place := given.get("path").of(str))):
                    self.missing.append(place)
                    return
                stored[name] = file, given.get("tensor_key").of(str)
            elif kind == "custom":
                self.custom.add(name)
            elif kind != "random":
                given.get("type").fail(f"is {kind!r}", "Give random, scalar, safetensors or custom.")
        if stored or 0 in (case[name] for name in axes):
            case["workload"] = key = f"w{files.digest(repr(stored).encode())[:6]}"
            self.stored[key] = stored
        for name in ("rtol", "atol"):
            bound = _number(node.get("tolerance", {}).get(f"max_{name}", _BOUND))
            self.bounds[name] = max(self.bounds.get(name, 0.0), bound)
        self.cases += [] if case in self.cases else [case]


def _number(node: Node) -> float:
    return (
        node.data if isinstance(node.data, int | float) and not math.isnan(node.data) else node.fail("must be a number")
    )


def read(path: Path | None, name: str, axes: list[str], inputs: list[str]) -> Workloads:
    found = Workloads()
    values = documents.values(path) if path else [Node({}, "")]
    for node in (item for value in values for item in (value.items() if isinstance(value.data, list) else [value])):
        if node.get("definition", name).data == name:
            found.traced |= node.has("workload")
            found.add(node.get("workload") if node.has("workload") else node, path or Path(), axes, inputs)
    return found
