"""Warms up ahead of a job: imports in the server, and CUDA with its lazily loaded kernels in the spare worker."""

import importlib
from collections.abc import Callable
from contextlib import suppress

import torch
import triton
import triton.language as tl

from ako.common import locks
from ako.worker.checks import metrics, mutations
from ako.worker.compat.torch import COMPILE_IMPORT, DYNAMO_LINES, fill_all, gpu_sleep
from ako.worker.compat.triton import (
    COMPILER,
    INTERPRETER,
    INTERPRETER_RESULTS,
    LAUNCH_IMPORT,
    TYPE_CACHE,
    hash_installation,
    interpreting,
)
from ako.worker.devices import cuda
from ako.worker.devices.cuda import CudaDevice


def preload() -> None:
    """Do what is safe before a fork. No tensor operation is: it would start OpenMP's threads."""
    if interpreting():
        TYPE_CACHE.probe()
        INTERPRETER.probe()
        DYNAMO_LINES.probe()  # importing torch.compile's tracer is most of a small task's full check
        for module in (LAUNCH_IMPORT, COMPILE_IMPORT):
            with suppress(Exception):  # a job that needs it meets the same fault and can report it
                importlib.import_module(module)
    elif COMPILER.available:
        hash_installation()


def _twice(x_ptr, out_ptr):  # type: ignore[no-untyped-def]
    tl.store(out_ptr + tl.arange(0, 64), tl.load(x_ptr + tl.arange(0, 64)) * 2)


def _use_kernels(dtype: torch.dtype) -> None:
    values = torch.randn(64, 1024, device="cuda", dtype=dtype)
    metrics.measure(
        values, values.double().pow(2).mean(-1, keepdim=True).rsqrt() * values, metrics.ErrorScale(dtype, 1, 1)
    )
    for change in mutations.VALUES.values():
        mutations.change_values(values.clone(), change)
    flat = values.view(torch.uint8)
    torch.equal(flat, torch.stack([flat, flat])[0])
    (flat != 1).any().item()
    fill_all([flat], 1)


def _steps() -> list[Callable[[], object]]:
    return [
        lambda: triton.jit(_twice)[(1,)](*torch.zeros(2, 64, device="cuda")),
        lambda: _use_kernels(torch.bfloat16),
        lambda: _use_kernels(torch.float32),
        cuda.flush_l2,
        lambda: gpu_sleep(1),
        torch.cuda.Stream,
    ]


def warm_up(job_waits: Callable[[], bool]) -> None:
    if interpreting():
        INTERPRETER_RESULTS.probe()
        return
    for step in _steps() if torch.cuda.is_available() else ():
        if job_waits():
            return
        # If a step fails, the job meets the same fault and can report it.
        with suppress(Exception), locks.gpu(CudaDevice().uuid(), exclusive=False):
            step()
            torch.cuda.synchronize()
