"""Runs a function for the expected values: as it is, or in a wider type."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ako.worker.arguments import Arguments, address, belongs, is_dense
from ako.worker.calls import CallKind, Results
from ako.worker.checks.comparator import Perturbation

_FLOATS = (torch.float16, torch.bfloat16, torch.float32)
_STEPS = {"up": 1, "down": -1, "far up": 64, "far down": -64}  # in roundings of float32


class _InFloat64(TorchFunctionMode):
    """A reference that asks for float32 means "wide", so it gets float64."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.Tensor.float:
            func = torch.Tensor.double
        elif func is not torch.Tensor.view:
            args = [torch.float64 if arg is torch.float32 else arg for arg in args]
            kwargs = {key: torch.float64 if arg is torch.float32 else arg for key, arg in kwargs.items()}
        return func(*args, **kwargs)


def natively(call: CallKind, function: Callable[..., Any], arguments: Arguments) -> Results:
    given = arguments.cloned()
    return call.results(given, call.invoke(function, given))


def widened(
    call: CallKind,
    function: Callable[..., Any],
    arguments: Arguments,
    mutates: list[str],
    dtype: torch.dtype,
    perturbation: Perturbation | None = None,
) -> Results:
    """Run a function on inputs cast to `dtype`. `perturbation` moves each input by a little."""
    tensors = arguments.tensors()
    storages = [address(tensor) for tensor in tensors.values()]
    if any(
        belongs(name, mutates) and tensor.numel() and storages.count(address(tensor)) > 1
        for name, tensor in tensors.items()
    ):
        raise ValueError("arguments that share memory cannot be widened one by one")

    def widen(_: str, leaf: Any) -> Any:
        if not is_dense(leaf):
            return leaf
        if leaf.dtype not in (*_FLOATS, torch.float64):
            return leaf.clone()
        wide = leaf.detach().to(dtype, copy=True)
        if perturbation == "zeros":
            wide = torch.where(wide == 0, torch.randn_like(wide) * 1e-30, wide)
        elif perturbation:
            noise = torch.randn_like(wide)
            if perturbation in _STEPS:
                generator = torch.Generator(wide.device).manual_seed(wide.numel())
                noise = noise.normal_(generator=generator) * _STEPS[perturbation]
            if perturbation in ("far up", "far down"):  # a tiny value is lost beside 1, as in exp(x), so it moves more
                noise *= (1 / 64 / wide.abs()).clamp(1, 1e30)
            own = perturbation == "own type" and leaf.dtype in _FLOATS[:2]  # then no element may go nearly unmoved
            wide *= 1 + ((noise.sign() + noise / 2) * torch.finfo(leaf.dtype).eps / 3 if own else noise * 2.0**-23)
        return wide.requires_grad_(leaf.requires_grad)

    given = arguments.map(widen)
    with _InFloat64() if dtype == torch.float64 else nullcontext():
        returned = call.invoke(function, given)
    return call.results(given, returned)


def wider_than(arguments: Arguments) -> torch.dtype:
    """Return the narrowest type in which a kernel is more precise than it is on these arguments."""
    narrow = any(tensor.dtype in _FLOATS[:2] for tensor in arguments.tensors().values())
    return torch.float32 if narrow else torch.float64
