"""Importers, which turn other tools' problems into the files of a task."""

from pathlib import Path

from ako.common import files
from ako.common.errors import SetupError
from ako.importers import definition, kernelbench
from ako.importers.draft import Draft


def read(path: Path, solution: Path | None = None, workloads: Path | None = None) -> Draft:
    if not path.exists():
        raise SetupError(
            f"There is no {files.shown(path)}.",
            "Name a KernelBench problem's .py file, or a FlashInfer-Bench or SOL-ExecBench definition or its folder.",
        )
    if path.suffix.lower() != ".py":
        return definition.read(path, solution, workloads)
    if workloads:
        raise SetupError("A KernelBench problem has no workloads.", "Leave out --workloads.")
    return kernelbench.read(path, solution)
