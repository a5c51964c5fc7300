import torch
import triton
import triton.language as tl


@triton.jit
def _rotate_heads(
    x_ptr,
    cos_ptr,
    sin_ptr,
    out_ptr,
    cos_strides,
    sin_strides,
    tokens,
    HEADS: tl.constexpr,
    HALF: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """A row is one head of one token. Each program takes enough of them to give every thread 16-byte loads."""
    batch = tl.program_id(1).to(tl.int64)
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    token, head = (row // HEADS).to(tl.int64), (row % HEADS).to(tl.int64)
    column = tl.arange(0, WIDTH)[None, :]
    inside = (token < tokens) & (column < HALF)
    at = (batch * tokens * HEADS + row) * (2 * HALF) + column

    low, high = tl.load(x_ptr + at, inside), tl.load(x_ptr + at + HALF, inside)
    cos = tl.load(cos_ptr + batch * cos_strides[0] + head * cos_strides[1] + token * cos_strides[2] + column, inside)
    sin = tl.load(sin_ptr + batch * sin_strides[0] + head * sin_strides[1] + token * sin_strides[2] + column, inside)

    # To stay bit-exact, the cosine products are rounded to bfloat16 and the sine products are not.
    low_cos, high_cos = (low * cos).to(tl.bfloat16), (high * cos).to(tl.bfloat16)
    sin = sin.to(tl.float32)
    tl.store(out_ptr + at, low_cos.to(tl.float32) + -high.to(tl.float32) * sin, inside)
    tl.store(out_ptr + at + HALF, high_cos.to(tl.float32) + low.to(tl.float32) * sin, inside)


def apply_ltx2_split_rotary_emb(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    batch, heads, tokens, half = cos.shape
    if x.shape != (batch, tokens, heads * 2 * half) or sin.shape != cos.shape:
        raise ValueError(f"x {tuple(x.shape)} does not fit cos {tuple(cos.shape)} and sin {tuple(sin.shape)}")
    out = torch.empty_like(x)
    width = triton.next_power_of_2(half)
    rows = max(1, 1024 // width)
    grid = (triton.cdiv(tokens * heads, rows), batch)
    _rotate_heads[grid](x, cos, sin, out, cos.stride()[:3], sin.stride()[:3], tokens, heads, half, rows, width)
    return out
