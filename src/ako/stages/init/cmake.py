"""Reads as much of a CMake project as guessing its compiler's flags needs."""

import re
from pathlib import Path

from ako.common import files
from ako.common.source import csource

_BRANCH = re.compile(r"(?i)^\s*(if|elseif|else|endif)\s*\(([^)]*)")
_INCLUDE = re.compile(r'^\s*include\(\s*"?(?:\$\{\w+\}/)?([\w./-]+\.cmake)')
_OTHER_DEVICE = re.compile(r"(?i)(?<![a-z])(hip|rocm|cpu|xpu|musa)(?![a-z])")


def _is_for_another_device(condition: str) -> bool:
    return bool(_OTHER_DEVICE.search(condition)) and not re.search(r"(?i)\bNOT\b|cuda", condition)


def for_cuda(path: Path, seen: tuple[Path, ...] = ()) -> str:
    """Return a file's text with that of the files it includes, less comments and the branches for other devices."""
    lines, skipped = [], list[bool]()  # for each open `if`, whether its present branch is left out
    for line in csource.text(files.read(path)).splitlines():
        if branch := _BRANCH.match(line):
            keyword = branch[1].lower()
            if keyword != "if":
                skipped = skipped[:-1]
            if keyword != "endif":
                skipped.append(keyword != "else" and _is_for_another_device(branch[2]))
        elif not any(skipped) and not line.lstrip().startswith("#"):
            included = _INCLUDE.match(line)
            if included and (other := (path.parent / included[1]).resolve()) not in seen:
                line = for_cuda(other, (*seen, other))
            lines.append(line)
    return "\n".join(lines)
