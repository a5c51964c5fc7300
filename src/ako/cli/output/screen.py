"""A console on which sentences break between words, and commands stay whole so that they can be copied."""

import os
import re
import textwrap
from typing import Any

from rich.console import Console

_PIPED_WIDTH = 200
_CONTROL = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COMMAND = re.compile(r"(?<=: )(?=(?:ako|git|cp|pip|pytest|ncu) [\w'\"./-])")


def inert(text: str) -> str:
    """Remove terminal control sequences from a user's text."""
    return _CONTROL.sub("", text)


def wrapped(text: str, width: int) -> str:
    lines = []
    for line in text.split("\n"):
        if len(line) <= width:
            lines.append(line)
            continue
        prose, *command = _COMMAND.split(line, maxsplit=1)
        depth = len(line) - len(line.lstrip())
        indent = " " * (depth + 2) if depth else ""
        lines += textwrap.wrap(prose, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
        lines += [f"{indent}  {words}" for words in command]
    return "\n".join(lines)


class Screen(Console):
    """A console that wraps only on a terminal. In a pipe each message stays one line, for grep."""

    def __init__(self, stderr: bool) -> None:
        # Markup is off everywhere, so that x[i] and [/tmp/x] in a message stay text.
        super().__init__(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
        if not self.is_terminal and not os.environ.get("COLUMNS", "").isdigit():
            self.width = _PIPED_WIDTH

    def print(self, *objects: Any, **options: Any) -> None:
        objects = tuple(inert(item) if isinstance(item, str) else item for item in objects)
        if self.is_terminal:
            objects = tuple(wrapped(item, self.width) if isinstance(item, str) else item for item in objects)
        super().print(*objects, **options)
