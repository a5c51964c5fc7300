"""Patches Triton's interpreter to run real kernels, and to meter their loads and stores."""

import ast
import functools
import inspect
import math
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language.extra import cuda, libdevice
from triton.language.extra.cuda import gdc
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from ako.worker.compat.triton import low_precision, meter, skip_autotune_benchmarks
from ako.worker.faults import TooLarge

_ELEMENTS_PER_ACCESS = 8192
_SAME_IN_TORCH = (
    "abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 floor fmod "
    "hypot lgamma log log10 log1p log2 pow rsqrt sin sinh sqrt tan tanh trunc isnan isinf"
)
_LIBDEVICE: dict[str, Callable[..., torch.Tensor]] = {name: getattr(torch, name) for name in _SAME_IN_TORCH.split()} | {
    "rint": torch.round,
    "nearbyint": torch.round,
    "round": lambda x: torch.trunc(x.double() + 0.5 * x.sign()).to(x.dtype),
    "llrint": lambda x: x.round().long(),
    "float2int_rn": lambda x: x.round().int(),
    "fast_expf": torch.exp,
    "fast_logf": torch.log,
    "fast_tanhf": torch.tanh,
    "fast_dividef": torch.div,
    "div_rn": torch.div,
    "mul_rn": torch.mul,
    "add_rn": torch.add,
    "rcp_rn": torch.reciprocal,
    "sqrt_rn": torch.sqrt,
    "fma": lambda x, y, z: (x.double() * y + z).to(x.dtype),
}
_RESULT_TYPES = {torch.float64: "float64", torch.int32: "int32", torch.int64: "int64", torch.bool: "int1"}


def _watch_accesses() -> None:
    builder = InterpreterBuilder
    load, store, step = builder.create_masked_load, builder.create_masked_store, builder.set_grid_idx
    atomic = builder.create_atomic_rmw

    def touch(pointers: Any, mask: Any, writing: bool) -> None:
        meter.current.cost += 1 + pointers.data.size / _ELEMENTS_PER_ACCESS
        if meter.current.cost > 4 * meter.current.limit:  # one program's loop, which no other could foretell
            raise TooLarge(8)
        if isinstance(mask, TensorHandle):  # a scalar comparison, once broadcast, comes as integers
            mask.data = mask.data.astype(bool, copy=False)
        chosen = mask.data if isinstance(mask, TensorHandle) else mask
        touched = pointers.data[np.broadcast_to(np.asarray(chosen, dtype=bool), pointers.data.shape)]
        if touched.size:
            meter.current.on_access(int(touched.min()), int(touched.max()), writing)

    def create_masked_load(self: Any, pointers: Any, mask: Any, *args: Any, **kwargs: Any) -> Any:
        touch(pointers, mask, writing=False)
        return load(self, pointers, mask, *args, **kwargs)

    def create_masked_store(self: Any, pointers: Any, value: Any, mask: Any, *args: Any) -> Any:
        touch(pointers, mask, writing=True)
        return store(self, pointers, value, mask, *args)

    def create_atomic_rmw(self: Any, operation: Any, pointers: Any, value: Any, mask: Any, *args: Any) -> Any:
        mask.data = mask.data.astype(bool, copy=False)
        return atomic(self, operation, pointers, value, mask, *args)

    def set_grid_idx(self: Any, *index: int) -> None:
        if not any(index):
            meter.current.at_launch = meter.current.cost
        elif sum(index) == 1 and not any(self.grid_idx):  # the first program is over, and tells what all will cost
            expected = meter.current.at_launch + max(meter.current.cost - meter.current.at_launch, 1) * math.prod(
                self.grid_dim
            )
            if expected > meter.current.limit:
                raise TooLarge(expected / meter.current.limit)
        # A GPU starts programs with the first axis moving fastest, and a kernel may wait for earlier ones.
        step(self, *map(int, np.unravel_index(np.ravel_multi_index(index, self.grid_dim), self.grid_dim, order="F")))

    builder.create_masked_load, builder.create_masked_store = create_masked_load, create_masked_store
    builder.set_grid_idx, builder.create_atomic_rmw = set_grid_idx, create_atomic_rmw


def _forward_aliases(namespace: dict[str, Any]) -> None:
    """Make a name such as `exp = tl.exp` follow the interpreter's patches, which reach only Triton's own modules."""
    for name, value in list(namespace.items()):
        if inspect.isfunction(value) and tl.core.is_builtin(value) and hasattr(tl, value.__name__):
            namespace[name] = functools.partial(_from_language, value.__name__)


def _from_language(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(tl, name)(*args, **kwargs)


def _patch_launches() -> None:
    patch_lang, convert, launch = interpreter._patch_lang, interpreter._implicit_cvt, interpreter.GridExecutor.__call__
    patched: dict[int, Any] = {}

    def patch_once(function: Any) -> Any:
        # The interpreter patches the whole language again for every call of tl.sum or a helper.
        if id(function.__globals__) not in patched:
            if not function.__module__.startswith("triton."):
                _forward_aliases(function.__globals__)
            scope = patched[id(function.__globals__)] = patch_lang(function)
            scope.set_attr(tl.tensor, "__index__", lambda self: int(self.handle.data.item()))
        return patched[id(function.__globals__)]

    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        patched.clear()
        try:
            return launch(self, *args, **kwargs)
        finally:
            patched.clear()

    def to_argument(value: Any) -> Any:
        if isinstance(value, float):  # a compiled kernel gets a float32
            return tl.tensor(TensorHandle(np.array([value], dtype=np.float32), tl.float32), tl.float32)
        return convert(value)

    interpreter._patch_lang, interpreter._implicit_cvt, interpreter.GridExecutor.__call__ = patch_once, to_argument, run


def _visit_loop(transformer: ast.NodeTransformer, loop: ast.For) -> ast.AST:
    """Make a loop's variable a tensor, as it is when compiled. The interpreter does that to whatever is assigned."""
    if isinstance(loop.target, ast.Name) and ast.unparse(loop.iter).startswith(("range(", "tl.range(")):
        assignment = ast.Assign([ast.Name(loop.target.id, ast.Store())], ast.Name(loop.target.id, ast.Load()))
        loop.body.insert(0, ast.copy_location(assignment, loop.target))
    return transformer.generic_visit(loop)


def _from_libdevice(name: str, *args: Any, **_: Any) -> Any:
    if name not in _LIBDEVICE:
        raise NotImplementedError(f"libdevice.{name} is not supported in interpreter mode")
    tensors = [interpreter.interpreter_semantic.to_tensor(arg) for arg in args]
    result = _LIBDEVICE[name](*(torch.from_numpy(np.array(tensor.handle.data)) for tensor in tensors))
    dtype = getattr(tl, _RESULT_TYPES.get(result.dtype, "float32"))
    blocks = any(tensor.type.is_block() for tensor in tensors)
    return tl.tensor(TensorHandle(result.numpy(), dtype), tl.block_type(dtype, list(result.shape)) if blocks else dtype)


def patch() -> None:
    skip_autotune_benchmarks()
    warnings.filterwarnings("ignore", "All-NaN", RuntimeWarning)  # NumPy's, where a GPU is silent
    low_precision.patch()
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)  # as in a compiled kernel, and much faster
    _watch_accesses()
    _patch_launches()
    interpreter.ASTTransformer.visit_For = _visit_loop
    for module in (libdevice, cuda.libdevice):
        for name, value in list(vars(module).items()):
            if callable(value) and getattr(value, "__module__", "").endswith("libdevice"):
                setattr(module, name, functools.partial(_from_libdevice, name))
    for module in (cuda, sys.modules[cuda.__name__], gdc):  # Triton loads its `cuda` package twice
        for name in ("gdc_wait", "gdc_launch_dependents"):  # they order launches, which here never overlap
            setattr(module, name, lambda: None)
