"""bfloat16 and float8 in Triton's interpreter.

NumPy has neither type, so the interpreter holds their bits in integers and then does integer arithmetic on them.
Here every operation on them goes through float32, and torch does the rounding.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from ako.worker.compat.triton import INTERPRETER

_TYPES = {"bf16": torch.bfloat16, "fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2}


def _is_narrow(handle: Any) -> bool:
    # A comparison's result keeps its operands' type, but holds booleans.
    return isinstance(handle, TensorHandle) and handle.dtype.scalar.name in _TYPES and handle.data.dtype != np.bool_


def _widen(handle: Any) -> Any:
    if not _is_narrow(handle):
        return handle
    dtype = _TYPES[handle.dtype.scalar.name]
    bits = np.array(handle.data).view(np.int16 if dtype.itemsize == 2 else np.int8)
    return TensorHandle(torch.from_numpy(bits).view(dtype).float().numpy(), tl.float32)


def _narrow(data: Any, target: Any, toward_zero: bool = False) -> Any:
    if target.name not in _TYPES:
        return TensorHandle(data.astype(interpreter._get_np_dtype(target)), target)
    dtype, values = _TYPES[target.name], torch.from_numpy(np.array(data, dtype=np.float32))
    if dtype.itemsize == 1:  # the GPU saturates where torch gives NaN or infinity
        values = values.clamp(-torch.finfo(dtype).max, torch.finfo(dtype).max)
    rounded = values.to(dtype)
    bits = rounded.view(torch.int16 if dtype.itemsize == 2 else torch.int8)
    if toward_zero:
        bits = bits - (rounded.float().abs() > values.abs()).to(bits.dtype)
    return TensorHandle(bits.numpy().view(interpreter._get_np_dtype(target)), target)


def _in_float32(original: Callable[..., Any]) -> Callable[..., Any]:
    def operation(self: Any, *args: Any) -> Any:
        narrow = next((arg for arg in args if _is_narrow(arg)), None)
        if narrow is None:
            return original(self, *args)
        result = original(self, *map(_widen, args))
        return result if result.data.dtype == np.bool_ else _narrow(result.data, narrow.dtype.scalar)

    return operation


def _converting(original: Callable[..., Any]) -> Callable[..., Any]:
    def convert(self: Any, source: Any, target: Any, *mode: Any) -> Any:
        toward_zero = any("RTZ" in str(rounding) for rounding in mode)
        if _is_narrow(source) or target.scalar.name in _TYPES:
            return _narrow(_widen(source).data, target.scalar, toward_zero)
        return original(self, source, target, *mode)

    return convert


def _reducing(original: Callable[..., Any]) -> Callable[..., Any]:
    def apply(self: Any, inputs: Any) -> Any:
        if not isinstance(inputs, tuple) or not any(_is_narrow(item.handle) for item in inputs):
            return original(self, inputs)
        wide = [
            self.to_tensor(_widen(item.handle).data, tl.float32) if _is_narrow(item.handle) else item for item in inputs
        ]
        results = list(original(self, tuple(wide)))
        for index, (item, result) in enumerate(zip(inputs, results, strict=False)):
            if _is_narrow(item.handle):
                kind = tl.block_type(item.dtype, result.type.shape) if result.type.is_block() else item.dtype
                results[index] = tl.core.tensor(_narrow(result.handle.data, item.dtype), kind)
        return tuple(results)

    return apply


def patch() -> None:
    builder = InterpreterBuilder
    for name in ("binary_op", "ternary_op", "unary_op", "create_fma"):
        setattr(builder, name, _in_float32(getattr(builder, name)))
    for name in ("cast_impl", "create_fp_to_fp"):
        setattr(builder, name, _converting(getattr(builder, name)))
    dot, atomic = builder.create_dot, builder.create_atomic_rmw

    def create_atomic_rmw(self: Any, operation: Any, pointers: Any, values: Any, mask: Any, *rest: Any) -> Any:
        if not _is_narrow(values):
            return atomic(self, operation, pointers, values, mask, *rest)
        if "ADD" not in str(operation) or len(np.unique(pointers.data[mask.data])) < mask.data.sum():
            raise NotImplementedError("this bfloat16 atomic is not supported in interpreter mode")
        old = interpreter._interpreter.load(pointers.data, mask.data, np.zeros_like(values.data), values.data.dtype)
        before = TensorHandle(old, values.dtype)
        interpreter._interpreter.store(pointers.data, self.binary_op(before, values, np.add).data, mask.data)
        return before

    builder.create_atomic_rmw = create_atomic_rmw
    builder.create_dot = lambda self, a, b, *rest: dot(self, _widen(a), _widen(b), *rest)
    builder.get_bf16 = lambda self, value: _narrow(np.array([value]), tl.bfloat16)
    interpreter.ReduceScanOpInterface.apply = _reducing(interpreter.ReduceScanOpInterface.apply)


def _sample(x_ptr, y_ptr, out_ptr, product_ptr):  # type: ignore[no-untyped-def]
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    x, y = tl.load(x_ptr + at), tl.load(y_ptr + at)
    tl.store(out_ptr + at, (x + y).to(tl.float32) * 1.7)
    tl.store(product_ptr + at, tl.dot(x, y))


@functools.cache
def _agrees(dtype: torch.dtype) -> bool:
    """Tell whether this version of the interpreter, as patched, agrees with torch on `dtype`."""
    x, y = (torch.randn(2, 32, 32, generator=torch.Generator().manual_seed(0)) * 40).bfloat16()
    out, product = torch.zeros(32, 32, dtype=dtype), torch.zeros(32, 32)
    triton.jit(_sample)[(1,)](x, y, out, product)
    limit = torch.finfo(dtype).max
    expected = ((x + y).float() * 1.7).clamp(-limit, limit).to(dtype)
    return torch.equal(out.float(), expected.float()) and torch.allclose(product, x.float() @ y.float(), atol=0.1)


def self_test() -> None:
    """Raise unless the patched interpreter runs a small kernel correctly."""
    INTERPRETER.require()
    if not _agrees(torch.float32):
        raise RuntimeError("a small kernel gave wrong results")


def supports(dtype: torch.dtype) -> bool:
    if dtype not in _TYPES.values():
        return not (dtype.is_floating_point and dtype.itemsize == 1)
    try:
        return _agrees(dtype)
    except Exception:
        return False
