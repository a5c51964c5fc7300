"""Finds a definition's files: in SOL-ExecBench's folder for one problem, or in a FlashInfer-Bench trace set."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ako.common import files
from ako.common.errors import SetupError
from ako.importers import documents
from ako.importers.documents import Node


def _trace_set(path: Path) -> Path | None:
    parents = path.absolute().parents
    return next((folder.parent for folder in parents if folder.name in ("definitions", "solutions")), None)


def _documents(folder: Path, inner: str, *keys: str) -> Iterator[tuple[Path, Node]]:
    """Yield the files with these keys, in the folder itself or under its `inner` folder."""
    for path in [*sorted(folder.glob("*.json")), *sorted((folder / inner).rglob("*.json"))]:
        with suppress(SetupError):
            if (node := documents.document(path)).has(*keys):
                yield path, node


def definition(path: Path) -> tuple[Path, Path | None]:
    """Return the definition that a path means, and the solution if the path is one."""
    node = documents.document(path) if path.is_file() else None
    if node and not node.has("sources"):
        return path, None
    folder, wanted = (_trace_set(path) or path.parent, node.get("definition").of(str)) if node else (path, None)
    if (folder / "definition.json").is_file():
        return folder / "definition.json", path if node else None
    found = [p for p, other in _documents(folder, "definitions", "axes") if wanted in (None, other.get("name").data)]
    if len(found) > 1:
        raise SetupError(
            f"{files.shown(folder)} holds {len(found)} definitions.", f"Name one, such as {files.shown(found[0])}."
        )
    if not found and not node and len(inner := list(folder.glob("*/definitions"))) == 1:
        return definition(inner[0].parent)
    if not found:
        raise SetupError(
            f"{files.shown(folder)} holds no definition{f' called {wanted}' if wanted else ''}.",
            "Name the definition's JSON file, and a solution's with --solution.",
        )
    return found[0], path if node else None


def workloads(path: Path, name: str) -> Path | None:
    places = [path.with_name("workload.jsonl"), path.with_name("workloads.jsonl"), path.with_suffix(".jsonl")]
    if root := _trace_set(path):
        listed = [file for inner in ("workloads", "traces") for file in sorted((root / inner).rglob("*.jsonl"))]
        places = [file for file in listed if file.stem in (name, path.stem)] + places
    return next((place for place in places if place.is_file()), None)


def solutions(path: Path, name: str) -> list[Path]:
    found = _documents(_trace_set(path) or path.parent, "solutions", "sources", "spec")
    return [file for file, node in found if node.get("definition", name).data == name or path.name == "definition.json"]


def blob(workloads: Path, place: str) -> Path | None:
    """Return a stored input's file. Its path is relative to some folder above the workloads, or to here."""
    roots = [*workloads.absolute().parents, Path.cwd()]
    return next((root / place for root in roots if (root / place).is_file()), None)
