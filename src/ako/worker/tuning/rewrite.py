"""Making a solution read each parameter from the table, with what it had before as the default.

The search then runs on the very code that is written back, and changes only the table.
"""

import ast
import difflib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ako.errors import SetupError
from ako.records.tuning import Config
from ako.worker.tuning import shape, table
from ako.worker.tuning.findings import Calls, Findings, Kernel
from ako.worker.tuning.source import WIDTH, Source, first_line
from ako.worker.tuning.table import LOCAL, LOOKUP, literal

OPTIONS = {
    "num_warps": 4,
    "num_stages": 3,
    "num_ctas": 1,
    "maxnreg": None,
    "launch_pdl": False,
    "enable_fp_fusion": True,
}
_BY_HAND = "Take the decorator off, pass its parameters at the launch, and list them under `tune:` in ako.yaml."


def _read(name: str) -> str:
    return f"{LOCAL}.get({literal(name)}, "


def _mentions(node: ast.AST, name: str) -> bool:
    return any(name in (getattr(inner, "id", None), getattr(inner, "attr", None)) for inner in ast.walk(node))


def _launches(node: ast.AST) -> list[ast.Call]:
    return [call for call in ast.walk(node) if isinstance(call, ast.Call) and isinstance(call.func, ast.Subscript)]


def _targets(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.AnnAssign):
        return [node.target] if node.value else []
    return node.targets if isinstance(node, ast.Assign) else []


def _binds(node: ast.AST, name: str) -> bool:
    names = [inner for target in _targets(node) for inner in ast.walk(target) if isinstance(inner, ast.Name)]
    return any(inner.id == name and isinstance(inner.ctx, ast.Store) for inner in names)


@dataclass
class _Function:
    """One that a case ran."""

    source: Source
    node: ast.FunctionDef
    calls: Calls
    launches: list[tuple[ast.Call, Kernel]]
    edited: bool = False
    prologue: list[str] = field(default_factory=list)
    _taken: set[tuple[int, str]] = field(default_factory=set)

    def reads(self, name: str) -> bool:
        return f"{LOCAL}.get({name!r}," in ast.unparse(self.node)

    def wrap(self, value: ast.expr, name: str) -> bool:
        if (id(value), name) not in self._taken:
            self._taken.add((id(value), name))
            self.source.wrap(value, _read(name), ")")
        self.edited = True
        return True

    def assignments(self, variable: str, name: str) -> bool:
        found = [node for node in ast.walk(self.node) if isinstance(node, ast.Assign | ast.AnnAssign)]
        found = [node for node in found if _binds(node, variable) and not _mentions(node.value or node, variable)]
        for node in found:
            if node.value and [ast.unparse(target) for target in _targets(node)] == [variable]:
                self.wrap(node.value, name)
            else:
                self.source.after(node, f"{variable} = {_read(name)}{variable})")
                self.edited = True
        return bool(found)

    def constant(self, variable: str, name: str) -> bool:
        if variable in next(iter(self.calls.values())) or not any(_binds(n, variable) for n in self.source.tree.body):
            return False
        uses = [n for part in self.node.body for n in ast.walk(part) if isinstance(n, ast.Name) and n.id == variable]
        return any([self.wrap(use, name) for use in uses])  # noqa: C419 - every one of them

    def parameter(self, variable: str, name: str) -> bool:
        if found := variable in next(iter(self.calls.values())):
            self.prologue.append(f"{variable} = {_read(name)}{variable})")
            self.edited = True
        return found

    def launch(self, call: ast.Call, kernel: Kernel, name: str) -> bool:
        short = name.rpartition(".")[2]
        given = dict(zip(kernel.parameters, _before_star(call.args), strict=False))
        value = (given | {keyword.arg: keyword.value for keyword in call.keywords}).get(short)
        if isinstance(value, ast.Name) and (self.assignments(value.id, name) or self.constant(value.id, name)):
            return True  # the grid may be worked out from the same variable
        if value:
            return self.wrap(value, name)
        if short in (defaults := OPTIONS | kernel.defaults):
            self.add(call, name, defaults[short])
        return short in defaults

    def add(self, call: ast.Call, name: str, default: Any) -> None:
        self.source.add_argument(call, f"{name.rpartition('.')[2]}={_read(name)}{literal(default)})")
        self.edited = True

    def finish(self) -> None:
        own = f"{LOCAL} = {LOOKUP}(" in ast.unparse(self.node)
        if not own and any(isinstance(node, ast.Name) and node.id == LOCAL for node in ast.walk(self.node)):
            raise SetupError(f"{self.node.name} has a variable called `{LOCAL}`, which ako needs.", "Rename it.")
        if own:
            lookup = next(node for node in ast.walk(self.node) if isinstance(node, ast.stmt) and _binds(node, LOCAL))
            for line in self.prologue:
                self.source.after(lookup, line)
            return
        key = shape.arguments(self.node, self.calls, table.imports(self.source, "triton"))
        first = self.node.body[ast.get_docstring(self.node) is not None]
        if len(f"{LOCAL} = {LOOKUP}({key})") + len(indent := " " * first.col_offset) > WIDTH:
            key = f"\n{indent}    {key}\n{indent}"
        for line in (f"{LOCAL} = {LOOKUP}({key})", *self.prologue):
            self.source.before(first, line)


def _before_star(arguments: list[ast.expr]) -> Iterator[ast.expr]:
    for argument in arguments:
        if isinstance(argument, ast.Starred):
            return
        yield argument


def _functions(file: str, source: Source, node: ast.AST, found: Findings) -> Iterator[_Function]:
    """The outermost functions that ran. Those inside them share their settings."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef) and (calls := found.calls.get((file, first_line(child)))):
            launches = [
                (call, kernel)
                for call in _launches(child)
                for (at, line), kernel in found.launches.items()
                if at == file and call.lineno <= line <= (call.func.end_lineno or 0)
            ]
            yield from [_Function(source, child, calls, launches)] if child.name != LOOKUP else []
        else:
            yield from _functions(file, source, child, found)


def _place(name: str, functions: list[_Function]) -> None:
    owner, _, short = name.rpartition(".")
    if any(function.reads(name) for function in functions):
        return
    placed = [] if owner else [f.assignments(name, name) or f.constant(name, name) for f in functions]
    if not any(placed):
        sites = [(f, call, k) for f in functions for call, k in f.launches if owner in ("", k.name)]
        placed = [f.launch(call, kernel, name) for f, call, kernel in sites]
    if any(placed) or (not owner and any(function.parameter(name, name) for function in functions)):
        return
    known = {*OPTIONS, *(parameter for f in functions for _, kernel in f.launches for parameter in kernel.parameters)}
    known |= {node.id for f in functions for node in ast.walk(f.node) if isinstance(node, ast.Name)}
    close = difflib.get_close_matches(short, sorted(known - {short}), 1)
    raise SetupError(
        f"`tune` names `{name}`, which is no variable or launch argument of any function that a case runs.",
        f"Did you mean `{close[0]}`?" if close else f"Set it in the function that launches the kernel: {short} = 64",
    )


def autotuned(found: Findings) -> list[list[Config]]:
    """The configurations of each kernel that has @triton.autotune, under the names that the table gives them."""
    axes = []
    for (_, kernel), configs in found.autotuned.items():
        for name, value in (item for config in configs for item in config.items()):
            if not isinstance(value, int | float | str | None):
                raise SetupError(f"@triton.autotune of {kernel} has a `{name}` that ako cannot write out.", _BY_HAND)
        unset = OPTIONS | next((k.defaults for k in found.launches.values() if k.name == kernel), {})
        names = [
            n for n in dict.fromkeys(n for config in configs for n in config) if n != "num_ctas" or _clustered(configs)
        ]
        prefix = f"{kernel}." if len(found.autotuned) > 1 else ""
        axes.append([{prefix + name: config.get(name, unset.get(name)) for name in names} for config in configs])
    return axes


def _clustered(configs: list[Config]) -> bool:
    return any(config.get("num_ctas", 1) != 1 for config in configs)


def _undecorate(sources: dict[str, Source], functions: list[_Function], file: str, kernel: str, config: Config) -> None:
    definitions = [n for n in ast.walk(sources[file].tree) if isinstance(n, ast.FunctionDef) and n.name == kernel]
    decorators = [d for node in definitions for d in node.decorator_list if _mentions(d, "autotune")]
    sites = [(s, call) for s in sources.values() for call in _launches(s.tree) if _mentions(call.func.value, kernel)]  # type: ignore[attr-defined]
    if len(decorators) != 1 or not sites:
        raise SetupError(
            f"ako cannot tell where {kernel} gets its @triton.autotune, or where it is launched.", _BY_HAND
        )
    sources[file].remove_lines(decorators[0])
    for source, call in sites:
        function = next((f for f in functions if call in _launches(f.node)), None)
        for name, value in config.items():
            if function:
                function.add(call, name, value)
            else:
                source.add_argument(call, f"{name.rpartition('.')[2]}={literal(value)}")


def prepare(tree: dict[str, bytes], found: Findings, names: list[str], default: Config) -> dict[str, bytes]:
    """The solution's files with `names` read from the table, and `default` in place of each @triton.autotune."""
    sources = {
        file: Source(data) for file, data in tree.items() if file in {at for at, _ in [*found.calls, *found.autotuned]}
    }
    functions = [
        function for file, source in sources.items() for function in _functions(file, source, source.tree, found)
    ]
    axes = autotuned(found)
    for (file, kernel), configs in zip(found.autotuned, axes, strict=True):
        _undecorate(sources, functions, file, kernel, {n: default.get(n, value) for n, value in configs[0].items()})
    for name in names:
        if not any(name in configs[0] for configs in axes):
            _place(name, functions)
    for function in (function for function in functions if function.edited):
        function.finish()
    for source in sources.values():
        if any(function.edited and function.source is source for function in functions):
            table.install(source)
    return tree | {file: source.edited() for file, source in sources.items()}
