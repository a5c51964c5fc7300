import torch
import triton
import triton.language as tl


@triton.jit
def _modulate(
    x_ptr,
    scale_ptr,
    shift_ptr,
    out_ptr,
    scale_stride,
    shift_stride,
    tokens,
    hidden,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    tiles = tl.cdiv(tokens, ROWS)
    batch = (tl.program_id(0) // tiles).to(tl.int64)
    token = tl.program_id(0) % tiles * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    inside = (token < tokens) & (columns < hidden)
    at = (batch * tokens + token) * hidden + columns
    x = tl.load(x_ptr + at, inside).to(tl.float32)
    scale = tl.load(scale_ptr + batch * scale_stride + columns, columns < hidden).to(tl.float32)
    shift = tl.load(shift_ptr + batch * shift_stride + columns, columns < hidden).to(tl.float32)
    tl.store(out_ptr + at, x * (1 + scale) + shift, inside)


def modulate(x: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
    """x * (1 + scale) + shift, for x of [batch, tokens, hidden] and the others of [batch, hidden]."""
    batch, tokens, hidden = x.shape
    x = x.contiguous()
    out = torch.empty_like(x)
    grid = (batch * triton.cdiv(tokens, 4), triton.cdiv(hidden, 1024))
    _modulate[grid](x, scale, shift, out, scale.stride(0), shift.stride(0), tokens, hidden, ROWS=4, BLOCK=1024)
    return out
