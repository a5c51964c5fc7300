"""Reads registers, spills, shared memory and machine code from the compiler, for a GPU that need not be there."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from typing import Any

import torch
import triton

from ako.common.records.profile import HOPPER, Architecture, Launch
from ako.common.source import sass
from ako.worker import faults
from ako.worker.compat.triton import intercept_launches, max_shared_bytes
from ako.worker.devices import Device


def architecture(device: Device) -> Architecture:
    """Return what kernels are compiled for: the GPU that is there, or else Hopper."""
    if not device.is_gpu:
        return HOPPER
    return Architecture(device.architecture(), max_shared_bytes(torch.cuda.current_device()))


def _usage(compiled: Any) -> Launch:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", cubin.name]
        env = os.environ | {"NVDISASM_PATH": os.path.dirname(triton.knobs.nvidia.nvdisasm.path)}
        text = subprocess.run(command, capture_output=True, text=True, check=True, env=env).stdout
    found = {name: float(value) for name, value in re.findall(r"\b(REG|STACK):(\d+)", text)}
    return Launch(
        compiled.name,
        threads=32 * compiled.metadata.num_warps,
        registers=found.get("REG"),
        spill_bytes=found.get("STACK"),
        shared_bytes=compiled.metadata.shared,
        code=sass.summary(text, compiled.metadata.num_stages),
    )


def kernels_of(call: Callable[[], Any]) -> list[Any]:
    """Compile each Triton kernel that `call` launches, and launch none."""
    found = []

    def compile_only(kernel: Any, launch: Callable[..., Any]) -> Any:
        try:
            found.append(compiled := launch(warmup=True))
        except Exception as error:
            # A configuration that fails a static_assert is one that @triton.autotune passes over.
            is_asserted = any(type(cause).__name__ == "CompileTimeAssertionFailure" for cause in faults.causes(error))
            if is_asserted or faults.excuse(error, "solution", False):
                raise
            raise faults.CompilerError(f"{kernel.fn.__name__}: {faults.summary(error)}", faults.detail(error)) from None
        return compiled

    with intercept_launches(compile_only):
        call()
    return found


def compiled_by(call: Callable[[], Any]) -> list[Launch]:
    return [_usage(compiled) for compiled in kernels_of(call)]
