"""What the compiler knows of a call's kernels, for a GPU that need not be there."""

import re
import subprocess
import tempfile
from collections.abc import Callable
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from ako.common.records.profile import Launch
from ako.worker.compat.triton.interpreter import without_autotuning
from ako.worker.languages.triton import launches


class _Driver:
    """As much of a driver as compiling needs."""

    def __init__(self, target: Any) -> None:
        self._target = target

    def get_current_target(self) -> Any:
        return self._target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cpu")


def pretend(target: Any = None) -> None:
    triton.runtime.driver.set_active(_Driver(target or GPUTarget("cuda", 90, 32)))
    without_autotuning()


def _usage(compiled: Any) -> Launch:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found = {name: float(value) for name, value in re.findall(r"\b(REG|STACK):(\d+)", text)}
    return Launch(
        compiled.name,
        threads=32 * compiled.metadata.num_warps,
        registers=found.get("REG"),
        spill_bytes=found.get("STACK"),
        shared_bytes=compiled.metadata.shared,
    )


def compiled_by(call: Callable[[], Any]) -> list[Launch]:
    """Compile each Triton kernel that `call` launches, and launch none."""
    found = []

    def compile_only(_: Any, launch: Callable[..., Any]) -> Any:
        found.append(compiled := launch(warmup=True))
        return compiled

    with launches.intercepted(compile_only):
        call()
    return [_usage(compiled) for compiled in found]
