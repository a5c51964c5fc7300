"""Keeps torch's GEMMs away from cuBLAS's 16-bit kernels. On Hopper, racecheck crashes if it is told to skip one."""

from contextlib import AbstractContextManager
from typing import Any

import torch

from ako.worker.compat.torch import DISPATCH_MODE

_GEMMS = {f"aten::{name}" for name in ("mm", "bmm", "addmm", "baddbmm", "_addmm_activation", "linear", "matmul")}


def in_float32() -> AbstractContextManager[Any]:
    class Mode(DISPATCH_MODE.get()):  # type: ignore[misc]
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func.name() not in _GEMMS or args[0].dtype not in (torch.bfloat16, torch.float16):
                return func(*args, **(kwargs or {}))
            wide = [arg.float() if isinstance(arg, torch.Tensor) else arg for arg in args]
            return func(*wide, **(kwargs or {})).to(args[0].dtype)

    return Mode()
