"""Imports a FlashInfer-Bench or SOL-ExecBench definition, with its workloads and a solution."""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ako.common import files
from ako.common.errors import SetupError
from ako.common.records.cases import Case, describe, dtype_name
from ako.importers import arithmetic, documents, layout, solution, workloads
from ako.importers.documents import Node
from ako.importers.draft import Draft
from ako.reporting import formatting
from ako.system import resources

_PACKED = {"float4_e2m1": "float4_e2m1fn_x2", "float4_e2m1fn_x2": "float4_e2m1fn_x2"}
# SOL-ExecBench tells by an input's name which values are valid for it. The first match counts.
_KINDS = {
    "probabilities": r"(attn|attention|routing)_weights",
    "causal mask": r"(attention|causal)_mask",
    "zero or one": r".*_mask",
    "positive": r"(.*_)?(r?std|var|variance)\d*",
    "falling": r"A_cumsum",
    "negative": r"A_log|g",
    "weights": r"(.*_)?(weights?|projs?|weight_matrix)\d*",
}


@dataclass(frozen=True)
class _Tensor:
    shape: list[str] | None  # None: a Python scalar
    dtype: str
    node: Node


def _tensor(node: Node) -> _Tensor:
    shape, given = node.get("shape"), node.get("dtype").of(str)
    dtype = dtype_name(given) or _PACKED.get(given) or node.get("dtype").fail(f"is {given!r}, which is no dtype")
    return _Tensor(None if shape.data is None else [str(size.data).strip() for size in shape.items()], dtype, node)


def _in_order(tensors: dict[str, _Tensor], reference: bytes) -> dict[str, _Tensor]:
    """Order the tensors as `run` takes or returns them, if it names just these. An editor may have sorted the keys."""
    with suppress(SyntaxError, ValueError):
        for run in (f for f in ast.parse(reference).body if isinstance(f, ast.FunctionDef) and f.name == "run"):
            returned = getattr(getattr(run.body[-1], "value", None), "elts", [])
            for names in ([argument.arg for argument in run.args.args], list(map(ast.unparse, returned))):
                if sorted(names) == sorted(tensors):
                    return {name: tensors[name] for name in names}
    return tensors


def _axes(node: Node) -> tuple[list[str], dict[str, int | str]]:
    """Return the axes that a workload sets; and the others, constants before expressions."""
    found: dict[str, dict[str, Node]] = {"var": {}, "const": {}, "expr": {}}
    for name, axis in node.entries().items():
        if not name.isidentifier() or axis.get("type").of(str) not in found:
            axis.fail("needs a plain name, and the type var, const or expr")
        found[axis.get("type").data][name] = axis
    constants: dict[str, int | str] = {name: axis.get("value").of(int) for name, axis in found["const"].items()}
    return list(found["var"]), constants | {name: a.get("expression").of(str) for name, a in found["expr"].items()}


def _require_sizes(node: Node, case: Case, axes: dict[str, int | str], tensors: list[_Tensor]) -> None:
    known, complaint = dict(case), f"which is no size for {describe(case)}"
    for name, value in axes.items():
        known[name] = arithmetic.size(str(value), known)
        if known[name] is None:
            node.get("axes").get(name).fail(f"is {value}, {complaint}")
    for tensor in tensors:
        if bad := [size for size in tensor.shape or [] if arithmetic.size(size, known) is None]:
            tensor.node.get("shape").fail(f"has {bad[0]}, {complaint}")


def _kind(name: str, tensor: _Tensor, sampling: bool, by_name: bool) -> str:
    shape = tensor.shape or []
    unfit = {"weights": len(shape) < 2, "causal mask": len(shape) < 2 or shape[-1] != shape[-2]}
    if not shape or not re.fullmatch(r"b?float(16|32|64)", tensor.dtype):
        return "normal"
    if sampling and name == "probs":
        return "probabilities"
    fitting = (kind for kind, names in _KINDS.items() if by_name and not unfit.get(kind) and re.fullmatch(names, name))
    return next(fitting, "normal")


def _workloads(path: Path, given: Path | None, name: str, axes: list[str], inputs: list[str]) -> workloads.Workloads:
    source = given or layout.workloads(path, name)
    if not source and axes:
        raise SetupError(f"There are no workloads beside {files.shown(path)}.", "Name their file: --workloads FILE")
    found = workloads.read(source, name, axes, inputs)
    if found.missing and not found.cases:
        raise SetupError(
            f"Every workload needs a file that is missing or a Git LFS pointer, such as {found.missing[0]}.",
            "Download the data set, or run `git lfs pull` in it.",
        )
    if not found.cases:
        raise SetupError(f"{files.shown(source or path)} has no workload of {name}.", "Name another: --workloads FILE")
    return found


def read(given: Path, solution_file: Path | None, workload_file: Path | None) -> Draft:
    path, named = layout.definition(given)
    node = documents.document(path)
    name, (free, axes) = node.get("name").of(str), _axes(node.get("axes"))
    inputs, outputs = ({k: _tensor(n) for k, n in node.get(key).entries().items()} for key in ("inputs", "outputs"))
    reference, custom = node.get("reference").of(str).encode(errors="replace"), node.get("custom_inputs_entrypoint", "")
    inputs, outputs = _in_order(inputs, reference), _in_order(outputs, reference)
    found = _workloads(path, workload_file, name, free, list(inputs))
    if found.custom and not custom.of(str).isidentifier():
        custom.fail("must name a function, as the workloads have custom inputs")
    for case in found.cases:
        _require_sizes(node, case, axes, [*inputs.values(), *outputs.values()])
    choices = [chosen] if (chosen := solution_file or named) else layout.solutions(path, name)
    module, own = solution.read(choices[0], len(inputs), len(outputs)) if choices else ("kernel", {})
    sampling = node.get("op_type").data == "sampling"
    kinds = {key: _kind(key, tensor, sampling, not found.traced) for key, tensor in inputs.items()}
    special = found.custom.union(
        *found.stored.values(), (key for key in kinds if kinds[key] not in ("normal", "weights"))
    )
    indexed = any(tensor.shape and "int" in tensor.dtype and tensor.dtype != "int8" for tensor in inputs.values())
    bound = found.custom or any(found.stored.values()) or indexed or node.get("constraints").data
    settings = {
        "entry": "harness.py:call",
        "reference": "harness.py:reference",
        "inputs": "harness.py:make_inputs",
        "cases": found.cases,
        "vary": [] if bound else free,
        "fixed": [key for key, tensor in inputs.items() if key in special or tensor.dtype in _PACKED],
        "views": False,
        "grad": False,
        "tolerance": found.bounds,
    }
    tables = {"axes": axes, "inputs": inputs, "outputs": outputs, "kinds": kinds, "stored": found.stored}
    harness = resources.render(
        "import/definition_harness.py.j2", module=module, custom=found.custom and custom.data, literal=repr, **tables
    )
    tree = {"harness.py": harness.encode(), "definition.py": reference, f"input/{module}.py": reference, **found.data}
    tree |= {f"solution/{file}": data for file, data in (own or {f"{module}.py": reference}).items()}
    return Draft(
        name, settings, tree, [_chosen(choices)], _warnings(found, sampling) + _definition_mismatch(chosen, name)
    )


def _chosen(choices: list[Path]) -> str:
    if not choices:
        return "There is no solution, so it starts as the reference."
    others = f", the first of {len(choices)}. To take another: --solution FILE" if choices[1:] else "."
    return f"The solution is {files.shown(choices[0])}{others}"


def _definition_mismatch(chosen: Path | None, name: str) -> list[str]:
    other = (
        documents.document(chosen).get("definition", name).data if chosen and chosen.suffix.lower() != ".py" else name
    )
    return [] if other == name else [f"The solution says that it is for {other}, and the definition is {name}."]


def _warnings(found: workloads.Workloads, sampling: bool) -> list[str]:
    warnings = []
    if sampling:
        warnings.append("A sampling kernel's results are random, and ako compares values. Pass its randomness in.")
    if found.missing:
        left = formatting.count(len(found.missing), "workload")
        warnings.append(f"Left out {left} with a missing file, such as {found.missing[0]}. Download the data set.")
    return warnings
