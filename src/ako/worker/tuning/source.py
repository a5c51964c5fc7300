"""A Python file, edited in place so that its comments and layout stay."""

import ast
import io
import itertools
import re
import tokenize

WIDTH = 120


class Source:
    def __init__(self, data: bytes) -> None:
        self._encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        self._data = data.decode(self._encoding).encode()  # ast's offsets count UTF-8 bytes
        self._lines = self._data.splitlines(keepends=True)
        self._starts = [0, *itertools.accumulate(map(len, self._lines))]
        self._newline = "\r\n" if b"\r\n" in data else "\n"
        self._edits: list[tuple[int, int, str]] = []
        self._arguments: dict[ast.Call, list[str]] = {}
        self.tree = ast.parse(data)

    def _span(self, node: ast.AST) -> tuple[int, int]:
        at = vars(node)
        return self._starts[at["lineno"] - 1] + at["col_offset"], self._starts[at["end_lineno"] - 1] + at[
            "end_col_offset"
        ]

    def _indent(self, node: ast.AST) -> str | None:
        """Return a node's indentation, or None if code precedes it on its line."""
        before = self._lines[vars(node)["lineno"] - 1][: vars(node)["col_offset"]]
        return None if before.strip() else before.decode()

    def _insert(self, at: int, text: str) -> None:
        self._edits.append((at, at, text))

    def wrap(self, node: ast.expr, before: str, after: str) -> None:
        start, end = self._span(node)
        self._insert(start, before)
        self._insert(end, after)

    def replace(self, node: ast.AST, text: str) -> None:
        self._edits.append((*self._span(node), text))

    def remove_lines(self, node: ast.expr) -> None:
        self._edits.append((self._starts[node.lineno - 1], self._starts[node.end_lineno or node.lineno], ""))

    def before(self, statement: ast.stmt, text: str, gap: int = 0) -> None:
        """Put a statement ahead of another, and of its comments and decorators."""
        if (indent := self._indent(statement)) is None:
            self._insert(self._span(statement)[0], f"{text}; ")
            return
        line = first_line(statement) - 1
        while line and self._lines[line - 1].lstrip().startswith(b"#") and (indent or gap > 1):
            line -= 1
        self._insert(self._starts[line], f"{indent}{text}\n" + "\n" * gap)

    def after(self, statement: ast.stmt, text: str) -> None:
        end, last = self._span(statement)[1], statement.end_lineno or statement.lineno
        rest = self._data[end : self._starts[last]].rstrip()
        if (indent := self._indent(statement)) is None or rest.lstrip().startswith(b";"):
            self._insert(end, f"; {text}")
        else:
            self._insert(end + len(rest), f"\n{indent}{text}")

    def append(self, text: str) -> None:
        self._edits.append((len(self._data.rstrip()), len(self._data), f"\n\n\n{text}\n"))

    def add_argument(self, call: ast.Call, text: str) -> None:
        self._arguments.setdefault(call, []).append(text)

    def _with_arguments(self, call: ast.Call, texts: list[str]) -> tuple[int, int, str]:
        close = self._span(call)[1] - 1
        given: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
        given.sort(key=self._span)
        if not given:
            return close, close, ", ".join(texts)
        end, indent = self._span(given[-1])[1], self._indent(given[-1])
        brackets = re.match(rb"(\s*\))*", self._data[end:close])
        end += len(brackets[0]) if brackets else 0
        line = self._lines[given[-1].lineno - 1].decode()
        if indent is None and len(line) + len(", ".join(texts)) > WIDTH:
            indent = line[: len(line) - len(line.lstrip())]
            if given[-1].lineno == call.lineno:
                indent += " " * 4
        return end, end, "".join(f", {text}" if indent is None else f",\n{indent}{text}" for text in texts)

    def edited(self) -> bytes:
        edits = self._edits + [self._with_arguments(*item) for item in self._arguments.items()]
        parts, at = [], 0
        for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
            parts += [self._data[at:start], text.replace("\n", self._newline).encode()]
            at = max(at, end)
        return b"".join([*parts, self._data[at:]]).decode().encode(self._encoding)


def first_line(node: ast.stmt) -> int:
    return min([node.lineno, *(decorator.lineno for decorator in getattr(node, "decorator_list", []))])
