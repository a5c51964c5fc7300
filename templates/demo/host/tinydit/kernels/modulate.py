import torch
import triton
import triton.language as tl


@triton.jit
def _modulate(x_ptr, scale_ptr, shift_ptr, out_ptr, scale_stride, shift_stride, tokens, hidden, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < hidden
    batch = row // tokens
    x = tl.load(x_ptr + row * hidden + columns, inside).to(tl.float32)
    scale = tl.load(scale_ptr + batch * scale_stride + columns, inside).to(tl.float32)
    shift = tl.load(shift_ptr + batch * shift_stride + columns, inside).to(tl.float32)
    tl.store(out_ptr + row * hidden + columns, x * (1 + scale) + shift, inside)


def modulate(x: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
    """x * (1 + scale) + shift, for x of [batch, tokens, hidden] and the others of [batch, hidden]."""
    batch, tokens, hidden = x.shape
    x = x.contiguous()
    out = torch.empty_like(x)
    grid = (batch * tokens, triton.cdiv(hidden, 128))
    _modulate[grid](x, scale, shift, out, scale.stride(0), shift.stride(0), tokens, hidden, BLOCK=128, num_warps=1)
    return out
