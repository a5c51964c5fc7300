import functools

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def _rmsnorm(
    x_ptr,
    weight_ptr,
    out_ptr,
    row_stride,
    column_stride,
    rows,
    hidden,
    eps,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    PDL: tl.constexpr,
):
    if PDL:  # the next kernel may get ready while this one runs
        gdc_launch_dependents()
        gdc_wait()
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, BLOCK).to(tl.int64)[None, :]
    inside = (row < rows) & (columns < hidden)
    # Both loads go out before the sum, so that their latencies overlap.
    x = tl.load(x_ptr + row * row_stride + columns * column_stride, inside, other=0.0).to(tl.float32)
    weight = tl.load(weight_ptr + columns, columns < hidden).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / hidden + eps)
    tl.store(out_ptr + row * hidden + columns, x * scale * weight, inside)


@functools.cache
def _has_pdl(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (9, 0)


def rmsnorm(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    rows, hidden = x.shape
    out = torch.empty(rows, hidden, device=x.device, dtype=x.dtype)
    block = triton.next_power_of_2(hidden)
    together = max(1, 2048 // block)  # short rows share a program
    grid = (triton.cdiv(rows, together),)
    warps = 4 if block <= 2048 else 8
    pdl = _has_pdl(x.device)
    _rmsnorm[grid](
        x, weight, out, *x.stride(), rows, hidden, eps, together, block, pdl, num_warps=warps, launch_pdl=pdl
    )
    return out
