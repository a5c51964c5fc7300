import torch
import triton
import triton.language as tl


@triton.jit
def _add_rmsnorm(x_ptr, residual_ptr, weight_ptr, x_stride, residual_stride, hidden, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    inside = columns < hidden
    x_ptr += row * x_stride + columns
    residual_ptr += row * residual_stride + columns
    total = tl.load(x_ptr, inside, other=0.0).to(tl.float32) + tl.load(residual_ptr, inside, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(total * total) / hidden + eps)
    tl.store(residual_ptr, total, inside)
    tl.store(x_ptr, total * scale * tl.load(weight_ptr + columns, inside).to(tl.float32), inside)


def fused_add_rmsnorm(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> None:
    assert x.stride(1) == residual.stride(1) == 1, "rows must be contiguous"
    rows, hidden = x.shape
    block = triton.next_power_of_2(hidden)
    _add_rmsnorm[(rows,)](x, residual, weight, x.stride(0), residual.stride(0), hidden, eps, BLOCK=block)
