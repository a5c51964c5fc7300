import torch
import triton
import triton.language as tl


@triton.jit
def _rmsnorm(
    x_ptr, weight_ptr, out_ptr, row_stride, column_stride, rows, hidden, eps, ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, BLOCK).to(tl.int64)[None, :]
    inside = (row < rows) & (columns < hidden)
    # Both loads go out before the sum, so that their latencies overlap.
    x = tl.load(x_ptr + row * row_stride + columns * column_stride, inside, other=0.0).to(tl.float32)
    weight = tl.load(weight_ptr + columns, columns < hidden).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / hidden + eps)
    tl.store(out_ptr + row * hidden + columns, x * scale * weight, inside)


def rmsnorm(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    rows, hidden = x.shape
    out = torch.empty(rows, hidden, device=x.device, dtype=x.dtype)
    block = triton.next_power_of_2(hidden)
    together = max(1, 2048 // block)  # short rows share a program
    grid = (triton.cdiv(rows, together),)
    warps = 4 if block <= 2048 else 8
    _rmsnorm[grid](x, weight, out, *x.stride(), rows, hidden, eps, ROWS=together, BLOCK=block, num_warps=warps)
    return out
