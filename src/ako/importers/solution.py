"""Imports a FlashInfer-Bench or SOL-ExecBench solution, as files with one Python entry."""

import ast
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ako.common import files
from ako.common.errors import SetupError
from ako.common.source import csource
from ako.importers import documents
from ako.importers.documents import Node
from ako.importers.draft import content
from ako.system import resources

_RELATIVE_IMPORT = re.compile(rb"^\s*from \.", re.M)
_TAKEN = ("harness.py", "definition.py")


def _sources(node: Node, folder: Path) -> files.Tree:
    tree = {}
    for source in node.get("sources").items():
        name = PurePosixPath(source.get("path").of(str))
        if name.is_absolute() or not name.parts or any(part.startswith(".") for part in name.parts):
            source.get("path").fail("is hidden, or leads out of the solution", "Give a plain relative path.")
        text = source.get("content")
        tree[str(name)] = text.of(str).encode(errors="replace") if text.data else content(folder / name)
    return tree


def _required(source: bytes) -> int | None:
    """Count the required arguments of the source's `run`, if its signature shows that."""
    with suppress(SyntaxError, ValueError):
        for node in reversed(ast.parse(source).body):
            if isinstance(node, ast.FunctionDef) and node.name == "run" and not node.args.vararg:
                return len(node.args.posonlyargs) + len(node.args.args) - len(node.args.defaults)
    return None


def _native(spec: Node, tree: files.Tree) -> dict[str, object]:
    """Return the build settings of a C++ solution.

    SOL-ExecBench lists `languages` and binds through torch; FlashInfer-Bench binds through TVM-FFI.
    """
    binding = spec.get("binding", "torch" if spec.has("languages") else "tvm-ffi")
    if binding.of(str) not in ("torch", "tvm-ffi"):
        binding.fail(f"is {binding.data!r}", "Give torch or tvm-ffi.")
    units = [name for name in tree if name.endswith(csource.UNITS)]
    cuda, options = [name for name in units if name.endswith(".cu")], spec.get("compile_options", {})
    libraries = ["-lcuda", *([] if spec.has("languages") else ["-lcublas"])] if cuda else []
    defaults = {"cflags": [], "cuda_cflags": ["-O3", "--use_fast_math"] if spec.has("compile_options") else []}
    split = {"cpp_files": [name for name in units if name not in cuda], "cuda_files": cuda}
    return {
        "binding": binding.data,
        "units": {"sources": units} if binding.data == "torch" else split,
        "flags": {key: options.get(key, own).texts() for key, own in (defaults | {"ld_flags": libraries}).items()},
    }


def read(path: Path, inputs: int, outputs: int) -> tuple[str, files.Tree]:
    """Return the name of the module that has `run`, and all the files."""
    if path.suffix.lower() == ".py":
        return "kernel", {"kernel.py": content(path)}
    if path.name.endswith(csource.SUFFIXES):
        raise SetupError(
            f"{files.shown(path)} is C++, which does not say how it is built and called.",
            "Give the solution's JSON file, or a Python file whose `run` builds and calls it.",
        )
    node = documents.document(path)
    spec, tree = node.get("spec"), _sources(node, path.parent)
    file, _, function = spec.get("entry_point").of(str).rpartition("::")
    if (file := str(PurePosixPath(file))) not in tree or not function.isidentifier():
        spec.get("entry_point").fail("must be FILE::FUNCTION, with a file of `sources`")
    passing, module = spec.get("destination_passing_style", True).of(bool), file.removesuffix(".py").replace("/", ".")
    if file.endswith(".py") and any(_RELATIVE_IMPORT.search(data) or name in _TAKEN for name, data in tree.items()):
        module, tree = f"sources.{module}", {f"sources/{name}": data for name, data in tree.items()}
    elif (
        module.isidentifier()
        and function == "run"
        and _required(tree[file]) == (inputs + outputs if passing else inputs)
    ):
        return module, tree
    entry = "entry"
    while f"{entry}.py" in tree:
        entry += "_"
    how = {"module": module} if file.endswith(".py") else {"module": None, **_native(spec, tree)}
    adapter = resources.render(
        "import/entry.py.j2", function=function, destination_passing=passing, literal=repr, **how
    )
    return entry, tree | {f"{entry}.py": adapter.encode()}
