"""Reads ako.yaml."""

import itertools
import math
import os
import re
import shutil
from pathlib import Path, PurePosixPath
from typing import Any

from ako.common import files
from ako.common.errors import SetupError
from ako.common.records.capture import Usage
from ako.common.records.cases import DTYPES, Case, dtype_name, is_size
from ako.common.records.ids import DEMANDS, Check
from ako.common.records.kernel import BOUNDS, FULL_BUDGET, Extension, Kernel, Tolerance
from ako.common.records.tuning import Space
from ako.git import urls
from ako.task import document, gates, schema, space, transaction
from ako.task.document import Value, nearest
from ako.task.model import Host, Peer, Ssh, Task, Validate, import_root

TASK_FILE = "ako.yaml"
MAX_GRID = 10_000
NAME = re.compile(r"(?!.*(\.\.|\.lock$|\.$))\w[\w.-]*")
NAME_HINT = "It becomes part of a branch name: use letters, digits, `_`, `-` and `.`."


def task_folder(folder: Path) -> Path:
    return (folder.parent if folder.name == TASK_FILE else folder).resolve()


def load(folder: Path) -> Task:
    folder = task_folder(folder)
    transaction.settle(folder)
    if not (folder / TASK_FILE).is_file():
        raise SetupError(
            f"{folder} is not a task: it has no {TASK_FILE}.",
            "Name a task's folder, or make one: ako init DIR --template rmsnorm",
        )
    with (folder / TASK_FILE).open("rb") as stream:
        file, data = files.shown(folder / TASK_FILE), stream.read(document.MAX_BYTES + 1)
    schema.require_known_format(root := document.parse(document.decode(data, file), file))
    top = schema.entries(root)
    if not NAME.fullmatch(top["name"].text()):
        top["name"].fail("has characters that cannot be used", NAME_HINT)
    host = _host(top["host"], folder) if "host" in top else None
    kernel, peers = _kernel(top, folder, host), top["peers"].mapping() if "peers" in top else {}
    return Task(
        path=folder,
        name=top["name"].text(),
        kernel=kernel,
        upstream=urls.absolute(top["upstream"].text(), folder) if "upstream" in top else None,
        host=host,
        validate=gates.read(top["validate"], folder) if "validate" in top else Validate(),
        tune=space.read(top["tune"], kernel.cases) if "tune" in top else Space(),
        peers={name: _peer(item, folder, host) for name, item in peers.items()},
        usage=_usage(top["usage"], kernel.cases) if "usage" in top else None,
        ssh=Ssh.from_environment(_ssh(top["ssh"]) if "ssh" in top else None),
    )


def _ssh(value: Value) -> Ssh:
    keys = value.mapping(("host",), ("python",)) if value.is_mapping else {"host": value}
    return Ssh(**{key: item.text() for key, item in keys.items()})


def _texts(keys: dict[str, Value], key: str) -> list[str]:
    return [item.text() for item in keys[key].items()] if key in keys else []


def _kernel(top: dict[str, Value], folder: Path, host: Host | None) -> Kernel:
    cases = [{key: _parameter(key, value) for key, value in item.mapping().items()} for item in top["cases"].items()]
    if not cases:
        top["cases"].fail("is empty", "List at least one, such as {rows: 38, hidden: 4096, dtype: bfloat16}.")
    vary = _vary(top["vary"], cases) if "vary" in top else {}
    functions = {
        key: _function(top[key], folder, host, both=key == "entry")
        for key in ("entry", "inputs", "reference", "flops", "bytes", "normalize")
        if key in top
    }
    exact = "tolerance" in top and str(top["tolerance"].plain()).lower() == "exact"
    return Kernel(
        entry=functions["entry"],
        inputs=functions["inputs"],
        reference=functions.get("reference"),
        flops=functions.get("flops"),
        bytes=functions.get("bytes"),
        cases=cases,
        grid=_grid(top["grid"], cases) if "grid" in top else [],
        vary=list(vary),
        mutates=_texts(top, "mutates"),
        fixed=_texts(top, "fixed"),
        activations=_texts(top, "activations") if "activations" in top else None,
        pools=_texts(top, "pools") if "pools" in top else None,
        grad=top["grad"].flag() if "grad" in top else True,
        compile=top["compile"].flag() if "compile" in top else False,
        views=top["views"].flag() if "views" in top else True,
        exact=exact,
        tolerance=_tolerance(top["tolerance"], _texts(top, "mutates")) if "tolerance" in top and not exact else {},
        bounds={key: bounds for key, bounds in vary.items() if bounds},
        scratch=_texts(top, "scratch"),
        normalize=functions.get("normalize"),
        random=top["random"].flag() if "random" in top else False,
        waive=[_demand(item) for item in top["waive"].items()] if "waive" in top else [],
        budget=top["budget"].number(1) if "budget" in top else FULL_BUDGET,
    )


def _vary(value: Value, cases: list[Case]) -> dict[str, tuple[int, int] | None]:
    """Return the sizes that may vary, each with its bounds if it has any."""
    sizes = list(dict.fromkeys(key for case in cases for key, size in case.items() if is_size(size)))
    found: dict[str, tuple[int, int] | None] = {}
    for item in value.items():
        for key, given in item.mapping().items() if item.is_mapping else [(item.text(), None)]:
            if key not in sizes:
                item.fail(f"names `{key}`, which is no whole number in any case", nearest(key, sizes))
            found[key] = _bounds(given, [case[key] for case in cases if is_size(case.get(key))]) if given else None
    return found


def _bounds(value: Value, sizes: list[int]) -> tuple[int, int]:
    ends = [item.plain() for item in value.items()]
    if len(ends) != 2 or not all(map(is_size, ends)):
        value.fail("must be the least and the greatest size", "For example: vary: {rows: [1, 4096]}")
    if outside := [size for size in sizes if not ends[0] <= size <= ends[1]]:
        value.fail(f"leaves out {outside[0]}, which a case has", "Widen the bounds, or drop the case.")
    return ends[0], ends[1]


def _demand(value: Value) -> Check:
    if (name := value.text().lower().replace("_", " ")) not in DEMANDS:
        value.fail(f"names `{value.text()}`, which cannot be waived", f"Choose from: {', '.join(DEMANDS)}.")
    return Check(name)


def _parameter(key: str, value: Value) -> Any:
    def canonical(item: Any) -> Any:
        if isinstance(item, list):
            return [canonical(inner) for inner in item]
        return (dtype_name(item) or item) if isinstance(item, str) else item

    plain = canonical(value.plain())
    if key == "dtype" and isinstance(plain, str) and plain not in DTYPES:
        value.fail(f"is {plain!r}, which is no torch dtype", nearest(plain, DTYPES))
    return plain


def _grid(value: Value, cases: list[Case]) -> list[Case]:
    """Return the product of the axes. A parameter that every case has and the grid leaves out keeps its first value."""
    shared = {key: item for key, item in cases[0].items() if all(key in case for case in cases)}
    points: list[Case] = []
    for grid in value.items():
        axes = {key: [_parameter(key, item) for item in axis.items()] for key, axis in grid.mapping().items()}
        count = math.prod(len(axis) for axis in axes.values())
        if not count:
            grid.fail("has an axis without values", "Give each axis at least one value.")
        if len(points) + count > MAX_GRID:
            grid.fail(f"has more than {MAX_GRID:,} points", "Use fewer values on its axes.")
        points += [shared | dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]
    return points


def _function(value: Value, folder: Path, host: Host | None, both: bool = False) -> str:
    file, _, function = (part.strip() for part in value.text().rpartition(":"))
    if not file.endswith(".py") or not all(part.isidentifier() for part in function.split(".")):
        value.fail("must be FILE.py:FUNCTION", "For example kernel.py:rmsnorm, or harness.py:make_inputs.")
    file = PurePosixPath(file).as_posix()
    if both and file.startswith(("input/", "solution/")) and not (folder / "input" / file).exists():
        value.fail("names one side, so the other would never run", f"Write {file.partition('/')[2]}:{function}.")
    if (folder / "input" / file).is_file():
        if host and file not in host.files:
            value.fail(f"names {file}, which `host.files` does not list", "Give its place in the host there.")
    elif not (folder / file).is_file():
        value.fail(f"names {file}, which is neither in input/ nor in the task's folder", "Create it, or fix the name.")
    return f"{file}:{function}"


def _peer(value: Value, folder: Path, host: Host | None) -> Peer:
    keys = value.mapping(("entry",), ("optional",)) if value.is_mapping else {"entry": value}
    return Peer(_function(keys["entry"], folder, host), "optional" in keys and keys["optional"].flag())


def _tolerance(value: Value, mutates: list[str]) -> dict[str, Tolerance]:
    if not value.is_mapping:
        value.fail("must be `exact` or a mapping", "For example {bfloat16: {rtol: 1e-2, atol: 2e-2}}.")
    entries = value.mapping()
    if any(key in BOUNDS for key in entries):
        return {"*": gates.bounds(value)}
    for key, item in entries.items():
        if key not in mutates and not dtype_name(key):
            item.fail("is neither a dtype nor an argument in `mutates`", nearest(key, [*DTYPES, *mutates, *BOUNDS]))
    return {key if key in mutates else str(dtype_name(key)): gates.bounds(item) for key, item in entries.items()}


def _inside(value: Value, text: str, what: str) -> str:
    path = PurePosixPath(os.path.normpath(text.replace("\\", "/")))
    if path.is_absolute() or {"..", ".git"} & set(path.parts):
        value.fail(f"leads out of {what}'s own files", f"Write it relative to {what}.")
    return path.as_posix()


def _host(value: Value, folder: Path) -> Host:
    keys = schema.entries(value, "host")
    path = (folder / files.typed(keys["path"].text())).resolve()
    if not path.is_dir():
        keys["path"].fail(f"leads to {path}, which is no folder", "It is relative to the task's folder.")
    places: dict[str, str] = {}
    for name, item in keys["files"].mapping().items():
        place = _inside(item, item.text(), "the host")
        if place in places.values():
            item.fail(f"is a second name for {place}", "Keep one of them.")
        if (path / place).is_dir():
            item.fail(f"names the folder {place}", "List each file with its own path.")
        places[_inside(item, name, "the solution")] = place
    if not places:
        keys["files"].fail("is empty", "List the kernel's file, as in {kernel.py: path/in/host/kernel.py}.")
    modules = [place for place in places.values() if place.endswith(".py")]
    found = [import_root(path, place) for place in modules or places.values()]
    roots = _texts(keys, "pythonpath") or list(dict.fromkeys(found))
    python = _python(keys["python"], folder) if "python" in keys else None
    extension = _extension(keys["extension"], path) if "extension" in keys else None
    return Host(path, urls.absolute(keys["upstream"].text(), folder), places, roots, python, extension)


def _extension(value: Value, host: Path) -> Extension:
    keys = schema.entries(value, "host", "extension")
    for key, exists in (("bindings", Path.is_file), ("include", Path.is_dir)):
        for item in keys[key].items() if key in keys else []:
            if not exists(host / item.text()):
                item.fail(f"names {item.text()}, which is not there", "Write it from the host's root, or in full.")
    name = keys["name"].text() if "name" in keys else ""
    return Extension(_texts(keys, "bindings"), name, _texts(keys, "include"), _texts(keys, "flags"))


def _python(value: Value, folder: Path) -> str:
    text = os.path.expanduser(value.text())
    # Links stay unresolved: a virtual environment is found through the link's own place.
    python = shutil.which(os.path.abspath(folder / text) if "/" in text else text)
    if not python:
        value.fail(f"names {text}, which is no program", "Give the path of the host environment's bin/python.")
    return python


def _usage(value: Value, cases: list[Case]) -> Usage:
    keys = schema.entries(value, "usage")
    calls = [round(item.number()) for item in keys["calls"].items()]
    if len(calls) != len(cases) or not any(calls):
        keys["calls"].fail(
            f"must give a count for each of the {len(cases)} cases", "Give 0 for one that the model does not use."
        )
    model_ms = keys["model_ms"].number() if "model_ms" in keys else None
    return Usage(calls, model_ms, keys["device"].text() if "device" in keys else None)
