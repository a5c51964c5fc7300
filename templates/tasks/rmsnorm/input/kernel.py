import torch
import triton
import triton.language as tl


@triton.jit
def _rmsnorm(x_ptr, weight_ptr, out_ptr, row_stride, column_stride, hidden, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK).to(tl.int64)
    inside = columns < hidden
    x = tl.load(x_ptr + row * row_stride + columns * column_stride, inside, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x) / hidden + eps)
    weight = tl.load(weight_ptr + columns, inside).to(tl.float32)
    tl.store(out_ptr + row * hidden + columns, x * scale * weight, inside)


def rmsnorm(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    rows, hidden = x.shape
    out = torch.empty(rows, hidden, device=x.device, dtype=x.dtype)
    _rmsnorm[(rows,)](x, weight, out, *x.stride(), hidden, eps, BLOCK=triton.next_power_of_2(hidden))
    return out
