"""Extracts the first real error from a failed build's output."""

import re

from ako.worker.faults import CompilerError

_MESSAGE = re.compile(
    r"(?P<file>[^\s:(][^:(]*)[:(](?P<line>\d+)(?:\)|:\d+)?: (?:fatal |catastrophic )?error(?: #[\w-]+)?: (?P<said>.*)"
    r"|(?:ptxas|nvcc|nvlink)\b.*?\b(?:error|fatal)\s*:.*"
    r"|.*\b(?:undefined reference to|multiple definition of|ld: cannot find) .*"
    r"|(?:\S*(?:\+\+|cc|cc1plus|ninja)|<command-line>): (?:fatal )?error: .*"
    r"|.*: not found"
)
_NOISE = ("[", "FAILED:", "ninja:", "stdout:", "stderr:", "compilation terminated")
_EXCERPT = 4


def first_error(output: str) -> CompilerError | None:
    lines = re.sub(r"\x1b\[[\d;]*[mK]", "", re.sub(r"^Error building extension '\w+': ", "", output)).splitlines()
    for index, line in enumerate(lines):
        if match := _MESSAGE.fullmatch(line):
            excerpt = []
            for following in lines[index + 1 : index + 1 + _EXCERPT]:
                if not following.strip() or following.startswith(_NOISE) or _MESSAGE.fullmatch(following):
                    break
                excerpt.append(following[:200])
            said = f"{match['file']}:{match['line']}: {match['said']}" if match["file"] else " ".join(line.split())
            return CompilerError(said, "\n".join(excerpt))
    return None
