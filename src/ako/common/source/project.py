"""Follows names through a host's Python files, without running them: what a function uses, down to its kernels."""

import ast
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from ako.common.source import csource, signature
from ako.common.source.statements import is_cute, is_jit

Name = tuple[str, str]  # a file, and a name at its top level
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)
_REGISTERS = re.compile(r"\w*custom_op|triton_op|impl|register_(autograd|kernel)")


@dataclass
class _Module:
    definitions: dict[str, list[ast.AST]] = field(default_factory=dict)
    imports: dict[str, str] = field(default_factory=dict)  # a name -> its dotted path, within functions too
    starred: list[str] = field(default_factory=list)
    conditions: dict[ast.AST, list[str]] = field(default_factory=dict)  # under which a definition is made
    operators: dict[str, list[str]] = field(default_factory=dict)  # its name -> the functions registered for it
    registrations: dict[str, list[ast.AST]] = field(default_factory=dict)  # by the first of those functions
    is_valid: bool = False


def is_kernel(node: ast.AST) -> bool:
    if not isinstance(node, ast.FunctionDef):
        return False
    others = (ast.unparse(decorator).startswith(("gluon.jit", "helion.")) for decorator in node.decorator_list)
    return is_jit(node) or is_cute(node) or any(others)


def _code(node: ast.AST) -> str:
    """Dump a definition without its docstrings."""
    for inner in ast.walk(node := ast.parse(ast.unparse(node))):
        if isinstance(inner, _DEFINITIONS) and ast.get_docstring(inner) is not None:
            inner.body = inner.body[1:]
    return ast.dump(node)


def _altered(node: ast.AST) -> str:
    """Return the name that a statement changes in place, as `TABLE[key] = 1` and `TABLE.update(more)` do."""
    target: ast.expr
    match node:
        case ast.AugAssign(target) | ast.Assign([ast.Subscript() | ast.Attribute() as target]):
            pass
        case ast.Expr(ast.Call(ast.Attribute() as target)):
            pass
        case _:
            return ""
    while isinstance(target, ast.Subscript | ast.Attribute):
        target = target.value
    return target.id if isinstance(target, ast.Name) else ""


def _register(module: _Module, node: ast.AST) -> None:
    """Note what a statement or a decorator registers for a torch.library operator: its kernel, its backward pass."""
    own = [node.name] if isinstance(node, ast.FunctionDef) else []
    for call in node.decorator_list if isinstance(node, ast.FunctionDef) else [getattr(node, "value", None)]:
        if not isinstance(call, ast.Call):
            continue
        owner, _, method = ast.unparse(call.func).rpartition(".")
        if not _REGISTERS.fullmatch(method):
            continue
        given = [*call.args, *(word.value for word in call.keywords if word.arg != "fake_impl")]
        named = [value.id for value in given if isinstance(value, ast.Name)]
        functions = [*own, *(n for n in named if isinstance(module.definitions.get(n, [None])[0], ast.FunctionDef))]
        texts = [value.value for value in given if isinstance(value, ast.Constant) and isinstance(value.value, str)]
        known = [name for name, registered in module.operators.items() if registered[0] == owner]
        if functions:
            operator = (known or texts or functions)[0].rpartition("::")[2]
            registered = module.operators.setdefault(operator, [])
            registered += functions
            module.registrations.setdefault(registered[0], []).append(call)


def _paths(node: ast.AST, hidden: frozenset[str] = frozenset()) -> Iterator[str]:
    """Yield the dotted names that code reads from its module. Local names and annotations do not count."""
    if isinstance(node, ast.Name | ast.Attribute):
        path = ast.unparse(node)
        if path.replace(".", "_").isidentifier() and path.partition(".")[0] not in hidden:
            yield path
    body, own = list[ast.stmt](), set[str]()
    if isinstance(node, ast.FunctionDef):
        body, inside = node.body, list(ast.walk(node))
        own = {inner.id for inner in inside if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store)}
        own -= {name for inner in inside if isinstance(inner, ast.Global) for name in inner.names}
        own |= {inner.arg for inner in ast.walk(node.args) if isinstance(inner, ast.arg)}
    for child in ast.iter_child_nodes(node):
        if child not in (getattr(node, "annotation", None), getattr(node, "returns", None)):
            yield from _paths(child, hidden | own if child in body else hidden)


class Project:
    """`read` returns a file by its path from the host's root, and `roots` are the folders that imports start from."""

    def __init__(self, read: Callable[[str], bytes | None], roots: Sequence[str]) -> None:
        self._read, self._roots = functools.cache(read), [PurePosixPath(root) for root in roots]
        self._module, self.uses = functools.cache(self._parse), functools.cache(self._uses)

    def _parse(self, file: str) -> _Module:
        module, tree = _Module(), ast.Module([], [])
        with suppress(SyntaxError, ValueError):
            tree, module.is_valid = ast.parse(self._read(file) or b""), True
        for node in signature.on_import(tree):
            if isinstance(node, ast.If):
                for inner in signature.on_import(node):
                    module.conditions.setdefault(inner, []).append(ast.unparse(node.test))
            if isinstance(node, _DEFINITIONS):
                module.definitions.setdefault(node.name, []).append(node)
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                for target in ast.walk(node):
                    if isinstance(target, ast.Name) and isinstance(target.ctx, ast.Store):
                        module.definitions.setdefault(target.id, []).append(node)
            if (bound := module.definitions.get(_altered(node))) and not isinstance(bound[-1], _DEFINITIONS):
                bound.append(node)
            _register(module, node)
        root = next((root for root in self._roots if PurePosixPath(file).is_relative_to(root)), PurePosixPath())
        package = PurePosixPath(file).relative_to(root).parts[:-1]
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    module.imports[alias.asname or top] = alias.name if alias.asname else top
            elif isinstance(node, ast.ImportFrom):
                start = package[: len(package) - node.level + 1] if node.level else ()
                origin = ".".join([*start, *filter(None, [node.module])])
                module.imports |= {alias.asname or alias.name: f"{origin}.{alias.name}" for alias in node.names}
                module.starred += [origin for alias in node.names if alias.name == "*"]
        return module

    def _imported(self, path: str, seen: frozenset[str]) -> Name | None:
        """Resolve a dotted path, through the packages that only pass a name on."""
        parts = path.split(".")
        for count in range(len(parts) - 1, 0, -1) if path not in seen else ():
            stems = [root.joinpath(*parts[:count]) for root in self._roots]
            for file in (file for stem in stems for file in (f"{stem}.py", f"{stem}/__init__.py")):
                if self._read(file) is not None:
                    return self._resolve(file, ".".join(parts[count:]), seen | {path})
        return None

    def _resolve(self, file: str, path: str, seen: frozenset[str] = frozenset()) -> Name | None:
        module, (head, dot, rest) = self._module(file), path.partition(".")
        if (operator := re.match(r"torch\.ops\.\w+\.(\w+)", path)) and operator[1] in module.operators:
            return file, module.operators[operator[1]][0]
        if head in module.definitions:
            return file, head
        if head in module.imports:
            return self._imported(module.imports[head] + dot + rest, seen)
        return next(filter(None, (self._imported(f"{origin}.{path}", seen) for origin in module.starred)), None)

    def names(self, file: str) -> list[Name]:
        return [(file, name) for name in self._module(file).definitions]

    def nodes(self, name: Name) -> list[ast.AST]:
        return self._module(name[0]).definitions.get(name[1], [])

    def used_by(self, file: str, node: ast.AST) -> set[Name]:
        return set(filter(None, (self._resolve(file, path) for path in set(_paths(node)))))

    def _uses(self, name: Name) -> set[Name]:
        module = self._module(name[0])
        registered = [functions for functions in module.operators.values() if functions[0] == name[1]]
        found = {(name[0], function) for functions in registered for function in functions}
        return found.union(*(self.used_by(name[0], node) for node in self.nodes(name))) - {name}

    def reached(self, name: Name, depth: int = 8) -> set[Name]:
        """Return a name, and all that it uses through so many steps."""
        found, latest = {name}, {name}
        for _ in range(depth):
            latest = {used for one in latest for used in self.uses(one)} - found
            found |= latest
        return found

    def is_kernel(self, name: Name) -> bool:
        """Tell whether a name is a kernel, or is bound to one, as by `tuned = triton.autotune(...)(kernel)`."""
        nodes = self.nodes(name)
        if any(isinstance(node, _DEFINITIONS) for node in nodes):
            return any(map(is_kernel, nodes))
        return any(any(map(is_kernel, self.nodes(used))) for used in self.uses(name))

    def named_files(self, name: Name, suffixes: Sequence[str] = csource.SUFFIXES) -> Iterator[str]:
        """Yield the ends of the paths of the files that a definition names: by default, of C++ and CUDA."""
        for node in (inner for outer in self.nodes(name) for inner in ast.walk(outer)):
            if isinstance(node, ast.Constant) and PurePosixPath(text := str(node.value)).suffix in suffixes:
                yield text.lstrip("./")

    def names_file(self, name: Name, place: str) -> bool:
        return any(f"/{place}".endswith(f"/{end}") for end in self.named_files(name, [PurePosixPath(place).suffix]))

    def is_valid(self, file: str) -> bool:
        return self._module(file).is_valid

    def code(self, name: Name) -> list[str]:
        """Return a name's definitions, registrations, conditions and imports, without comments and layout."""
        module, nodes = self._module(name[0]), self.nodes(name)
        words = {inner.id for node in nodes for inner in ast.walk(node) if isinstance(inner, ast.Name)}
        imports = [module.imports[word] for word in sorted(words & module.imports.keys())]
        conditions = [test for node in nodes for test in module.conditions.get(node, ())]
        return [*map(_code, [*nodes, *module.registrations.get(name[1], [])]), *conditions, *imports]
