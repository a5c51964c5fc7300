"""Works out how one file of an ahead-of-time extension is compiled, and what its operator takes."""

import json
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from ako.common import files
from ako.common.errors import SetupError
from ako.common.records.kernel import Extension
from ako.common.source import bindings, csource, signature
from ako.common.source.bindings import Registration
from ako.git.repo import Repo
from ako.stages.init import cmake

_BUILD_FILES = ("CMakeLists.txt", "setup.py")
_KEPT_FLAGS = re.compile(r"-[DUO].+|-std=.+|--?(use_fast_math|expt-.+|ftz=.+|fmad=.+|prec-.+|maxrregcount=.+)")
_DEFINED = re.compile(r'"-D(\w+)(=[\w.-]+)?"')


@dataclass(frozen=True)
class Found:
    settings: Extension
    namespace: str
    signature: signature.Signature
    mutates: list[str]
    guessed_from: str | None  # None: the flags are those of compile_commands.json


def _text(path: Path) -> str:
    return csource.text(files.read(path))


def _project(repo: Repo, unit: Path) -> Path:
    """Return the nearest build file above a unit, or else a place for one in the host's root."""
    folders = [folder for folder in unit.parents if folder.is_relative_to(repo.root)]
    candidates = (folder / name for folder in folders for name in _BUILD_FILES)
    return next(filter(Path.is_file, candidates), repo.root / _BUILD_FILES[0])


def _recorded(project: Path, unit: Path) -> tuple[list[Path], list[str]] | None:
    """Return the include folders and flags that a compile_commands.json has for a unit."""
    for pattern in ("compile_commands.json", "*/compile_commands.json", "build/*/compile_commands.json"):
        for entry in (entry for path in sorted(project.glob(pattern)) for entry in json.loads(path.read_bytes())):
            if Path(entry["directory"], entry["file"]).resolve() == unit:
                words = entry.get("arguments") or shlex.split(entry["command"])
                paths = re.findall(r"(?:^|\0)(?:-I|-isystem[\0=]?)([^\0]+)", "\0".join(words))
                folders = [Path(entry["directory"], path).resolve() for path in paths if "/torch/include" not in path]
                flags = [word for word in words if _KEPT_FLAGS.fullmatch(word) and bindings.OWN_NAME not in word]
                return list(filter(Path.is_dir, folders)), flags
    return None


def _guessed(build_file: Path, sources: list[Path]) -> tuple[list[Path], list[str]]:
    """Guess from a build file: the usual folders, and those of its flags that matter to these sources."""
    project, text = build_file.parent, cmake.for_cuda(build_file)
    folders = [folder for folder in (project / "include", project / "csrc") if folder.is_dir()]
    for source in sources:  # it grows by what they include
        names = csource.includes(_text(source))
        candidates = (folder.joinpath(name).resolve() for name in names for folder in (source.parent, *folders))
        sources += [path for path in dict.fromkeys(candidates) if path.is_file() and path not in sources]
    words = {"NDEBUG", *(word for source in sources for word in re.findall(r"\w+", _text(source)))}
    flags = ["-O3", *(f"-D{name}{value}" for name, value in _DEFINED.findall(text) if name in words)]
    if standard := re.search(r"CXX_STANDARD\W+(\d\d)\b", text):
        flags.append(f"-std=c++{standard[1]}")
    if re.search(r"\bUSE_CUDA\b", text):
        flags.append("-DUSE_CUDA")
    if re.search(r"target_compile_options\([^)]*use_fast_math", text):
        flags.append("--use_fast_math")
    return folders, list(dict.fromkeys([*flags, "--expt-extended-lambda"]))


def _arguments(schema: str) -> tuple[signature.Signature, list[str]]:
    """Return the parameters of an operator's schema, and those that it writes."""
    listed = schema.partition("(")[2].rpartition("->")[0].strip().removesuffix(")")
    arguments, mutates = [], []
    for part in re.split(r",(?![^\[(]*[\])])", listed):
        declared, _, default = part.partition("=")
        if match := re.fullmatch(r"\s*(.+?)\s*\b(\w+)\s*", declared):
            kind, name = match.groups()
            value = default.strip() or ("None" if "?" in kind else signature.guess(name, kind))
            arguments.append(signature.Argument(name, kind, value, optional=bool(default)))
            if "!" in kind and "Tensor" in kind:
                mutates.append(name)
    return signature.Signature(arguments, by_position=False), mutates


def read(repo: Repo, unit: Path, operator: str) -> Found:
    build_file, place = _project(repo, unit), os.path.relpath(unit, repo.root)
    patterns = [f"*{suffix}" for suffix in csource.UNITS]
    others = [repo.root / found for found in repo.files_with("TORCH_LIBRARY", patterns) if found != place]
    others = [path for path in others if path.is_relative_to(build_file.parent)]
    others.sort(key=lambda path: (-len(os.path.commonpath([path, unit])), not unit.is_relative_to(path.parent)))
    own_name = re.search(r"define_\w*extension_target\(\s*(\w+)", _text(build_file))  # as vLLM names it
    name, code = own_name[1] if own_name else "", _text(unit)

    def of_operator(found: list[Registration]) -> list[Registration]:
        return [one for one in found if one.name.partition(".")[0] == operator]

    candidates: list[Path | None] = [None, *others]
    for other in candidates:
        texts = [_text(other)] if other else []
        schemas = [one for text in (code, *texts) for one in of_operator(bindings.registrations(text, name))]
        kernels, schemas = of_operator(bindings.implemented([code], texts, name)), [s for s in schemas if s.schema]
        if kernels and schemas:
            break
    else:
        names = sorted({one.name for one in bindings.implemented([code], map(_text, others), name)})
        raise SetupError(
            f"No TORCH_LIBRARY block gives a schema for `{operator}` and a function of {place} for it.",
            f"Its operators are: {', '.join(names)}."
            if names
            else "Start from the file with the operator that calls it, or from the Python wrapper that builds it. "
            "Then `ako add` this file.",
        )
    binding_files = [other] if other else []
    recorded = _recorded(build_file.parent, unit)
    folders, flags = recorded or _guessed(build_file, [unit, *binding_files])

    def shown(path: Path) -> str:
        return str(path.relative_to(repo.root) if path.is_relative_to(repo.root) else path)

    name = name if any(bindings.OWN_NAME in text for text in (code, *texts)) else ""
    settings = Extension(list(map(shown, binding_files)), name, list(map(shown, folders)), flags)
    return Found(
        settings, kernels[0].namespace, *_arguments(schemas[0].schema), None if recorded else shown(build_file)
    )
