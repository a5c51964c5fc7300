import torch
import triton
import triton.language as tl


@triton.jit
def _kernel(x_ptr, out_ptr, row_stride, stride, columns, BLOCK: tl.constexpr):
    x_ptr += tl.program_id(0).to(tl.int64) * row_stride
    out_ptr += tl.program_id(0).to(tl.int64) * columns
    top, total = float("-inf"), 0.0
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK).to(tl.int64)
        x = tl.load(x_ptr + at * stride, at < columns, other=float("-inf")).to(tl.float32)
        higher = tl.maximum(top, tl.max(x))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(x - higher))
        top = higher
    for begin in range(0, columns, BLOCK):
        to = begin + tl.arange(0, BLOCK).to(tl.int64)
        y = tl.exp(tl.load(x_ptr + to * stride, to < columns).to(tl.float32) - top) / total
        tl.store(out_ptr + to, y, to < columns)


def run(x):
    out = torch.empty(x.shape, device=x.device, dtype=x.dtype)
    _kernel[(len(x),)](x, out, *x.stride(), x.shape[1], BLOCK=8192)
    return out
