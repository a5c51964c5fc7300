import torch
import triton
import triton.language as tl


@triton.jit
def _kernel(x_ptr, w_ptr, out_ptr, row_stride, column_stride, hidden, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    inside = columns < hidden
    x = tl.load(x_ptr + row * row_stride + columns * column_stride, inside, other=0.0).to(tl.float32)
    total = tl.sum(x * x)
    scale = tl.rsqrt(total / hidden + eps)
    w = tl.load(w_ptr + columns, inside).to(tl.float32)
    y = x * scale * w
    tl.store(out_ptr + row * hidden + columns, y, inside)


def run(x, w, eps):
    rows, hidden = x.shape
    out = torch.empty(rows, hidden, device=x.device, dtype=x.dtype)
    _kernel[(rows,)](x, w, out, x.stride(0), x.stride(1), hidden, eps, BLOCK=triton.next_power_of_2(hidden))
    return out
