import torch
import triton
import triton.language as tl


@triton.jit
def _norm_modulate(
    x_ptr, scale_ptr, shift_ptr, out_ptr, scale_stride, shift_stride, tokens, hidden, eps, BLOCK: tl.constexpr
):
    row = tl.program_id(0).to(tl.int64)
    batch = row // tokens
    columns = tl.arange(0, BLOCK)
    inside = columns < hidden
    x = tl.load(x_ptr + row * hidden + columns, inside, other=0.0).to(tl.float32)
    scale = tl.load(scale_ptr + batch * scale_stride + columns, inside).to(tl.float32)
    shift = tl.load(shift_ptr + batch * shift_stride + columns, inside).to(tl.float32)
    centred = tl.where(inside, x - tl.div_rn(tl.sum(x), hidden * 1.0), 0.0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred) / hidden + eps)
    tl.store(out_ptr + row * hidden + columns, normal * (1 + scale) + shift, inside)


def norm_modulate(x: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor, eps: float) -> torch.Tensor:
    """layer_norm(x) * (1 + scale) + shift, reading x once."""
    batch, tokens, hidden = x.shape
    x = x.contiguous()
    out = torch.empty_like(x)
    block = triton.next_power_of_2(hidden)
    strides = scale.stride(0), shift.stride(0)
    _norm_modulate[(batch * tokens,)](x, scale, shift, out, *strides, tokens, hidden, eps, BLOCK=block, num_warps=4)
    return out
