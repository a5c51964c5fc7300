"""A task that is not written yet."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ako.common import files
from ako.common.errors import SetupError
from ako.task import TASK_FILE, edit


@dataclass(frozen=True)
class Draft:
    title: str
    settings: dict[str, Any]  # ako.yaml without its name
    contents: files.Tree
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return re.sub(r"[^\w-]+", "_", self.title).strip("_-") or "problem"

    def tree(self, name: str) -> files.Tree:
        lines = [f"name: {edit.scalar(name)}"]
        for key, value in self.settings.items():
            if key == "cases":
                lines += ["cases:", *(f"  - {edit.flow(case)}" for case in value)]
            elif value != []:
                lines.append(f"{key}: {edit.flow(value)}")
        return {TASK_FILE: "\n".join([*lines, ""]).encode(), **self.contents}


def content(path: Path) -> bytes:
    data = files.read(path)
    if data is None:
        raise SetupError(f"There is no file {files.shown(path)}.", "Check its path.")
    return data
