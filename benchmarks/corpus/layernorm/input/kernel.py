import torch
import triton
import triton.language as tl


@triton.jit
def _kernel(x_ptr, w_ptr, b_ptr, out_ptr, hidden, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * hidden + columns
    inside = columns < hidden
    x = tl.load(x_ptr + at, inside, other=0.0)
    mean = tl.sum(x) / hidden
    centred = tl.where(inside, x - mean, 0.0)
    variance = tl.sum(centred * centred) / hidden
    y = centred * tl.rsqrt(variance + 1e-5)
    tl.store(out_ptr + at, y * tl.load(w_ptr + columns, inside) + tl.load(b_ptr + columns, inside), inside)


def run(x, w, b):
    x = x.contiguous()
    out = torch.empty_like(x)
    _kernel[(len(x),)](x, w, b, out, x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return out
