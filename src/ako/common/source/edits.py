"""Finds the code that a solution changed, and whether a run reached it. Comments and layout are not code."""

import ast
import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ako.common.files import Tree
from ako.common.source import csource

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_COMPILERS = {"compile", "script", "trace"}


@dataclass
class Trace:
    """What a run of the solution touched, by file of the solution."""

    imported: set[str] = field(default_factory=set)  # or compiled, or read
    lines: set[tuple[str, int]] = field(default_factory=set)
    kernels: set[tuple[str, str]] = field(default_factory=set)
    launched: set[str] | None = None  # every kernel that the GPU ran, where that is known


@dataclass(frozen=True)
class Reach:
    edited: bool
    any_ran: bool
    unreached: list[str]
    reached: list[str]
    any_function_ran: bool  # edited or not


@dataclass(eq=False)
class _Statement:
    """A statement without the blocks nested in it. A function's first one is its signature."""

    file: str
    scope: str  # the enclosing function; empty for code that runs on import
    text: str
    lines: range
    uses: set[str]
    binds: set[str]
    signature: bool = False
    compiles: bool = False


def _names(nodes: Iterable[ast.AST]) -> tuple[set[str], set[str]]:
    uses, binds = set[str](), set[str]()
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        if isinstance(node, ast.Name):
            (binds if isinstance(node.ctx, ast.Store) else uses).add(node.id)
        elif isinstance(node, ast.Attribute):
            uses.add(node.attr)
        elif isinstance(node, ast.alias):
            binds.add(node.asname or node.name.partition(".")[0])
            uses |= {node.name} if node.asname else set()
    return uses, binds


def _statements(file: str, nodes: Iterable[ast.AST], scope: str = "", prefix: str = "") -> Iterator[_Statement]:
    for node in nodes:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            continue
        blocks = [getattr(node, name) for name in _BLOCKS if isinstance(getattr(node, name, None), list)]
        nested = [child for block in blocks for child in block]
        own = [child for child in ast.iter_child_nodes(node) if child not in nested]
        name = prefix + node.name if isinstance(node, (*_FUNCTIONS, ast.ClassDef)) else ""
        inner = name if isinstance(node, _FUNCTIONS) else scope
        located = [part for part in (own if nested else [node]) if hasattr(part, "lineno")] or [node]
        first = getattr(node, "lineno", None) or getattr(located[0], "lineno", 0)
        last = max(getattr(part, "end_lineno", first) for part in located) if own else first
        uses, binds = _names(own)
        text = f"{type(node).__name__} {name} {getattr(node, 'module', '')} {[ast.dump(part) for part in own]}"
        signature = isinstance(node, _FUNCTIONS)
        yield _Statement(file, inner, text, range(first, last + 1), uses, binds, signature, bool(uses & _COMPILERS))
        for index, block in enumerate(blocks):
            for statement in _statements(file, block, inner, f"{name}." if name else prefix):
                if not name and statement.scope == inner:
                    statement.text = f"{index}>{statement.text}"  # moving into another block is a change
                yield statement


def _parse(file: str, source: bytes | None) -> list[_Statement]:
    try:
        return list(_statements(file, ast.parse(source or b"").body))
    except (SyntaxError, ValueError):
        return []


def _changed(old: list[_Statement], new: list[_Statement]) -> Iterator[_Statement]:
    """Yield the new and altered statements, and the neighbour of each deleted one."""
    for scope in dict.fromkeys(statement.scope for statement in new):
        before, after = ([s for s in side if s.scope == scope] for side in (old, new))
        matcher = difflib.SequenceMatcher(None, [s.text for s in before], [s.text for s in after], autojunk=False)
        for operation, _, _, start, end in matcher.get_opcodes():
            if operation in ("replace", "insert"):
                yield from after[start:end]
            elif operation == "delete" and scope:
                yield after[max(start - 1, 0)]


def _ran(statements: list[_Statement], trace: Trace, called: set[str]) -> set[_Statement]:
    """Return the statements that had an effect on the run.

    A compiled function never runs as Python, so all of it counts, with all that it calls. A name that is bound on
    import counts when code that ran uses it.
    """
    ran = {s for s in statements if not s.signature and any((s.file, line) in trace.lines for line in s.lines)}
    ran = {s for s in ran if s.scope}
    whole = {name for _, name in trace.kernels}
    while True:
        before = len(ran), len(whole)
        ran |= {s for s in statements if s.scope.rpartition(".")[2] in whole and s.file in trace.imported}
        entered = {(s.file, s.scope) for s in ran}
        ran |= {s for s in statements if s.signature and (s.file, s.scope) in entered}
        used = {*called, *(name for s in ran for name in s.uses)}
        ran |= {s for s in statements if not s.scope and s.binds & used and s.file in trace.imported}
        whole |= {name for s in ran if s.compiles or s.scope.rpartition(".")[2] in whole for name in s.uses}
        whole |= {s.scope for s in statements if s.signature and s.compiles and s.scope in used}
        whole.discard("")
        if before == (len(ran), len(whole)):
            return ran


def _native(baseline: Tree, solution: Tree, trace: Trace) -> dict[str, bool]:
    """Map each C++ change to whether it ran: its file was compiled and, within a kernel, that was launched."""
    return {
        f"{name}:{kernel}".removesuffix(":"): name in trace.imported
        and (not kernel or trace.launched is None or kernel in trace.launched)
        for name, data in solution.items()
        if name.endswith(csource.SUFFIXES) and baseline.get(name) != data
        for kernel in sorted(csource.changed_kernels(csource.text(baseline.get(name)), csource.text(data)))
    }


def _needed_by_functions(statements: list[_Statement]) -> set[str]:
    """Return the names that functions use, directly or through code that runs on import."""
    needed = {name for s in statements if s.scope for name in s.uses}
    while more := {name for s in statements if not s.scope and s.binds & needed for name in s.uses} - needed:
        needed |= more
    return needed


def _removed(old: list[_Statement], statements: list[_Statement], hosted: bool) -> tuple[set[str], list[str]]:
    """Return the names that are no longer defined, and the removed functions that only other files can have used."""

    def defined(side: list[_Statement]) -> set[str]:
        functions = {s.scope.rpartition(".")[2] for s in side if s.signature}
        return functions.union(*(s.binds for s in side if not s.scope))

    gone, used = defined(old) - defined(statements), {name for s in old for name in s.uses}
    exported = {name for name in gone - used if hosted and not name.startswith("_")}
    return gone, [
        f"{s.file}:{s.scope} (removed)" for s in old if s.signature and s.scope.rpartition(".")[2] in exported
    ]


def reach(
    baseline: Tree, solution: Tree, trace: Trace, entry: str, caller: bytes | None = None, hosted: bool = False
) -> Reach:
    """Tell which changes a run exercised. `caller` is the file with the entry, if that is not the solution's."""
    parsed = {name: _parse(name, source) for name, source in solution.items() if name.endswith(".py")}
    statements = [statement for file in parsed.values() for statement in file]
    changed = [
        statement
        for name, new in parsed.items()
        if baseline.get(name) != solution[name]
        for statement in _changed(_parse(name, baseline.get(name)), new)
    ]
    old = [s for name, source in baseline.items() if name.endswith(".py") for s in _parse(name, source)]
    gone, removed = _removed(old, statements, hosted)
    changed += [s for s in statements if s.uses & gone and s not in changed]
    # Import-time code has run. It counts as unreached only if it changes a name of the baseline's that functions use.
    needed = _needed_by_functions(statements) & {name for s in old if not s.scope for name in s.binds}
    ran = _ran(statements, trace, {entry}.union(*(s.uses for s in _parse("", caller))))
    judged = [s for s in changed if s.scope or s in ran or s.file not in trace.imported or s.binds & needed]
    groups: dict[str, bool] = {}
    for s in judged:
        name = f"{s.file}:{s.scope or ', '.join(sorted(s.binds)) or '<module>'}"
        groups[name] = groups.get(name, False) or s in ran
    groups |= _native(baseline, solution, trace) | dict.fromkeys(removed, False)
    data_files = [name for name, data in solution.items() if not csource.is_code(name) and baseline.get(name) != data]
    groups |= {name: name in trace.imported for name in data_files}
    return Reach(
        edited=bool(changed or groups),
        any_ran=not groups or any(groups.values()),
        unreached=[name for name, reached in groups.items() if not reached],
        reached=[name for name, reached in groups.items() if reached],
        any_function_ran=any(s.scope for s in ran) or any(n.endswith(csource.SUFFIXES) for n in trace.imported),
    )
