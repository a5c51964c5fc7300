"""Reads a problem's JSON files, with errors that name the file and the key."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeVar, cast

from ako.common import files
from ako.common.errors import SetupError
from ako.importers.draft import content

T = TypeVar("T")
_KINDS = {dict: "an object", list: "a list", str: "text", int: "a whole number", bool: "true or false"}
_FORMAT = "See the format in FlashInfer-Bench's or SOL-ExecBench's docs."


@dataclass(frozen=True)
class Node:
    data: Any
    file: str
    key: str = ""

    def fail(self, complaint: str, hint: str = _FORMAT) -> NoReturn:
        raise SetupError(f"{self.file}: {f'`{self.key}`' if self.key else 'it'} {complaint}.", hint)

    def of(self, kind: type[T]) -> T:
        if kind is int and isinstance(self.data, float) and self.data.is_integer():  # as pandas writes one
            return cast(T, int(self.data))
        if not isinstance(self.data, kind):
            self.fail("is missing" if self.data is None and self.key else f"must be {_KINDS[kind]}")
        return self.data

    def get(self, key: str, default: Any = None) -> "Node":
        found = self.of(dict).get(key)
        return Node(default if found is None else found, self.file, f"{self.key}.{key}".removeprefix("."))

    def entries(self) -> dict[str, "Node"]:
        return {key: self.get(key) for key in self.of(dict)}

    def items(self) -> list["Node"]:
        return [Node(item, self.file, f"{self.key}[{index}]") for index, item in enumerate(self.of(list))]

    def texts(self) -> list[str]:
        return [item.of(str) for item in self.items()]

    def has(self, *keys: str) -> bool:
        return isinstance(self.data, dict) and all(key in self.data for key in keys)


def values(path: Path) -> list[Node]:
    """Read each value of a JSON or JSON Lines file."""
    data, shown, found = content(path), files.shown(path), list[Node]()
    try:
        text, decoder, at, line = data.decode(json.detect_encoding(data)), json.JSONDecoder(), 0, 1
        while (start := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
            line += text.count("\n", at, start)
            value, at = decoder.raw_decode(text, start)
            found.append(Node(value, f"{shown}, line {line}" if path.suffix == ".jsonl" else shown))
            line += text.count("\n", start, at)
    except json.JSONDecodeError as error:
        raise SetupError(f"{shown}, line {error.lineno}: this is not JSON ({error.msg}).", "Fix that line.") from error
    except (UnicodeDecodeError, RecursionError) as error:
        raise SetupError(f"{shown} is not JSON text.", "Save it as UTF-8.") from error
    return found


def document(path: Path) -> Node:
    found = values(path)
    if len(found) != 1:
        Node(None, files.shown(path)).fail("must hold one JSON object")
    return found[0]
