"""The corpus: right and wrong solutions, each an edit of its family's baseline in corpus/.

In a family's solutions.yaml, `replace` swaps text, and `wrap` is the body of a new `run` that can call the old one
as `inner` and keep things in `STATE`. `needs` is `full` or `gpu` where plain `ako bench` on a CPU cannot tell.
"""

import re
import shutil
import textwrap
from dataclasses import dataclass
from pathlib import Path

import yaml

CORPUS = Path(__file__).parent / "corpus"


@dataclass(frozen=True)
class Solution:
    family: str
    name: str
    right: bool
    needs: str | None
    source: str

    def __str__(self) -> str:
        return f"{self.family} {self.name}"

    def task(self, folder: Path) -> Path:
        shutil.copytree(CORPUS / self.family, folder, ignore=shutil.ignore_patterns("solutions.yaml", "__pycache__"))
        (folder / "solution").mkdir()
        (folder / "solution" / "kernel.py").write_text(self.source)
        return folder


def _edited(source: str, edit: dict) -> str:
    for old, new in edit.get("replace", {}).items():
        if old not in source:
            raise ValueError(f"the baseline has no {old!r}")
        source = source.replace(old, new)
    if "wrap" in edit:
        signature = re.search(r"^def run\(.*", source, re.M)[0]
        source += f"\n\ninner, STATE = run, {{}}\n\n\n{signature}\n{textwrap.indent(edit['wrap'], '    ')}\n"
    return source


def solutions() -> list[Solution]:
    return [
        Solution(path.parent.name, name, kind == "right", edit.get("needs"), _edited(baseline, edit))
        for path in sorted(CORPUS.glob("*/solutions.yaml"))
        for baseline in [(path.parent / "input" / "kernel.py").read_text()]
        for kind, edits in yaml.safe_load(path.read_text()).items()
        for name, edit in edits.items()
    ]
