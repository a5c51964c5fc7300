"""Paying for first uses ahead of a job: imports in the server, CUDA and its lazily loaded kernels in the spare."""

import importlib
from collections.abc import Callable
from contextlib import suppress

import torch
import triton
import triton.language as tl

from ako.common import gpulock
from ako.worker.checks import metrics, mutations
from ako.worker.compat.triton import interpreter, low_precision
from ako.worker.devices import cuda
from ako.worker.languages.triton import launches
from ako.worker.loaded_task import gpu_uuid


def preload() -> None:
    """What needs no GPU, and so can be done before a fork."""
    if launches.INTERPRETED:
        interpreter.patch()
        importlib.import_module("torch._dynamo")  # most of a small task's full check
        return
    with suppress(ImportError):
        from triton.runtime.cache import triton_key

        triton_key()  # a hash of all of Triton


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
    torch._foreach_zero_([flat])
    torch._foreach_add_([flat], 1)


def _steps() -> list[Callable[[], object]]:
    if launches.INTERPRETED:
        return [lambda: low_precision.works(torch.bfloat16)]
    return [
        lambda: triton.jit(_twice)[(1,)](*torch.zeros(2, 64, device="cuda")),
        lambda: _use_kernels(torch.bfloat16),
        lambda: _use_kernels(torch.float32),
        lambda: (cuda.flush_l2(), torch.cuda._sleep(1), torch.cuda.Stream()),
    ]


def warm_up(job_waits: Callable[[], bool]) -> None:
    for step in _steps():
        if job_waits():
            return
        with suppress(Exception):  # the job meets the same fault, and can report it
            if launches.INTERPRETED:
                step()
            else:
                with gpulock.turn(gpu_uuid(), alone=False):
                    step()
                    torch.cuda.synchronize()
