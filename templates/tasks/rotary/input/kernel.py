import torch
import triton
import triton.language as tl


@triton.jit
def _rotary(x_ptr, cos_ptr, sin_ptr, out_ptr, tokens, heads, half, HEADS: tl.constexpr, HALF: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    head, pair = tl.arange(0, HEADS)[:, None], tl.arange(0, HALF)[None, :]
    at, inside = ((row * heads + head) * half + pair) * 2, (head < heads) & (pair < half)
    cos = tl.load(cos_ptr + row % tokens * half + pair, pair < half)
    sin = tl.load(sin_ptr + row % tokens * half + pair, pair < half)
    even, odd = tl.load(x_ptr + at, inside).to(tl.float32), tl.load(x_ptr + at + 1, inside).to(tl.float32)
    tl.store(out_ptr + at, even * cos - odd * sin, inside)
    tl.store(out_ptr + at + 1, odd * cos + even * sin, inside)


def rotary(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    """x is [batch, tokens, heads, dim]; cos and sin are [tokens, dim / 2], and turn each pair of neighbours."""
    batch, tokens, heads, dim = x.shape
    x, cos, sin = x.contiguous(), cos.contiguous(), sin.contiguous()
    out = torch.empty_like(x)
    blocks = triton.next_power_of_2(heads), triton.next_power_of_2(dim // 2)
    _rotary[(batch * tokens,)](x, cos, sin, out, tokens, heads, dim // 2, *blocks)
    return out
