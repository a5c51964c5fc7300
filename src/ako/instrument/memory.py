"""The most memory that a process held: torch's tensors on the GPU, or without one its resident size."""

import os
import sys
from pathlib import Path
from typing import Any

from ako.common.patching import after_import
from ako.instrument.program import Program


def observe(program: Program) -> None:
    peaks: dict[int, int] = {}

    def peak() -> int | None:
        if os.environ.get("TRITON_INTERPRET") == "1":
            return 1024 * int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].partition(b"kB")[0] or 0)
        cuda = getattr(sys.modules.get("torch"), "cuda", None)
        for index in range(cuda.device_count()) if cuda and cuda.is_initialized() else ():
            peaks[index] = max(peaks.get(index, 0), sys.modules["torch.cuda"].max_memory_allocated(index))
        return sum(peaks.values())

    def before_resets(torch: Any) -> None:
        for name in ("_cuda_resetPeakMemoryStats", "_accelerator_resetPeakStats"):
            if reset := getattr(torch._C, name, None):
                setattr(torch._C, name, lambda *args, reset=reset: (peak(), reset(*args))[1])

    program.reports("memory", peak)
    after_import("torch", before_resets)
    os.register_at_fork(after_in_child=peaks.clear)
