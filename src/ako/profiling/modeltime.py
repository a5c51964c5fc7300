"""Reads a model's time from SGLang's perf dump, a JSON field or a regular expression on its output."""

import json
import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ako.common import files
from ako.common.errors import SetupError
from ako.common.records.model import MILLISECONDS, Metric
from ako.profiling import perfdump
from ako.system.process import plain

_PRINTED = re.compile(r"\b((?:[A-Za-z_]+ ){0,2}[A-Za-z_]+)[:=]? *\d[\d,]*(?:\.\d+)? ?(ms|s|us|µs|[a-z]+/s)(?![\w/])")


def places(folder: Path) -> dict[str, str]:
    """Return the variables of one run of a model, which writes into `folder`."""
    (folder / "output").mkdir(parents=True)
    return {
        "AKO_PERF_DUMP": str(folder / "perf.json"),
        "AKO_OUTPUT": str(folder / "output"),
        "SGLANG_DIFFUSION_SYNC_STAGE_PROFILING": "1",
    }


def _at(data: Any, path: str) -> Any:
    """Look up a path such as `steps.0.time`. A key may hold dots itself."""
    if isinstance(data, list):
        data = {str(key): item for index, item in enumerate(data) for key in (index, index - len(data))}
    if not isinstance(data, dict):
        return None
    inner = (_at(item, path[len(key) + 1 :]) for key, item in data.items() if path.startswith(f"{key}."))
    return data.get(path, next((found for found in inner if found is not None), None))


def _field(path: str, dump: Path, output: str) -> Any:
    """Read a field from the last JSON value that has it, in the file or else in the output."""
    path, decode = re.sub(r"\[(-?\d+)\]", r".\1", path).strip("$."), json.JSONDecoder().raw_decode
    data = files.read(dump) or b""
    for text in (data.decode(json.detect_encoding(data), "replace"), output):
        for start in reversed([match.start() for match in re.finditer(r"^[{\[]|(?<=[^\s,\[]\s)\{", text, re.M)]):
            with suppress(ValueError, RecursionError):
                if (found := _at(decode(text, start)[0], path)) is not None:
                    return found
    raise SetupError(
        f"No JSON from the model has the field `{path}`.",
        "It must print it, or write it to the file named by $AKO_PERF_DUMP.",
    )


def _matched(pattern: str, output: str) -> str:
    if not (matches := list(re.finditer(pattern, output, re.M))):
        raise SetupError(f"Nothing that the model printed matches `{pattern}`.", "Correct validate.model.regex.")
    return matches[-1][min(1, matches[-1].re.groups)]


def read(metric: Metric, dump: Path, output: str) -> perfdump.PerfDump:
    if not metric.json and not metric.regex:
        return perfdump.read(dump)
    found = _field(metric.json, dump, plain(output)) if metric.json else _matched(str(metric.regex), plain(output))
    value = math.nan
    with suppress(ValueError):
        value = float(re.sub(r"(?<=\d),(?=\d{3}\b)", "", str(found)))
    if not 0 < value < math.inf:
        raise SetupError(f"The model gave {found!r} where its time belongs.", "It must be a number above zero.")
    return perfdump.PerfDump(None, value * MILLISECONDS[metric.unit] if metric.unit in MILLISECONDS else 1e3 / value)


def guess(output: str, dump: Path) -> dict[str, str] | None:
    """Return the keys of validate.model that read a run's time, if it wrote a perf dump or printed just one kind of
    time.
    """
    with suppress(SetupError):
        perfdump.read(dump)
        return {}
    bars = (line for line in plain(output).splitlines() if not re.search(r"%\||\d\d:\d\d[<,]", line))
    printed = {match.groups() for line in bars for match in _PRINTED.finditer(line)}
    if len(printed) != 1:
        return None
    title, unit = printed.pop()
    return {"regex": rf"{title}[:=]? *([\d.,]+) ?{unit}", "unit": unit}


def source(keys: dict[str, str]) -> str:
    return f"`{keys['regex']}` in its output" if "regex" in keys else "its perf dump"
