"""Records a process's peak memory: torch's tensors on the GPU, or without one its resident size."""

import os
import sys
from pathlib import Path

from ako.instrument.program import Program
from ako.worker.compat.torch import before_peak_reset
from ako.worker.compat.triton import interpreting


def observe(program: Program) -> None:
    peaks: dict[int, int] = {}

    def peak() -> int | None:
        if interpreting():
            return 1024 * int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].partition(b"kB")[0] or 0)
        cuda = getattr(sys.modules.get("torch"), "cuda", None)
        if cuda and cuda.is_initialized():
            for index in range(cuda.device_count()):
                peaks[index] = max(peaks.get(index, 0), cuda.max_memory_allocated(index))
        return sum(peaks.values())

    program.reports("memory", peak)
    program.patch("torch", lambda: before_peak_reset(peak))
    os.register_at_fork(after_in_child=peaks.clear)
