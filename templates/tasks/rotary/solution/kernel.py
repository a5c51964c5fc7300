import functools

import torch
import triton
import triton.language as tl


@triton.jit
def _rotary(
    x_ptr, cos_ptr, sin_ptr, out_ptr, tokens, heads: tl.constexpr, dim: tl.constexpr,
    TOKENS: tl.constexpr, HEADS: tl.constexpr, DIM: tl.constexpr, REVERSE: tl.constexpr, EVICT: tl.constexpr,
):  # fmt: skip
    # The kernel before has left the last rows in L2, and the next one will want the first.
    program = tl.num_programs(0) - 1 - tl.program_id(0) if REVERSE else tl.program_id(0)
    policy: tl.constexpr = "evict_first" if EVICT else ""  # x makes way for the result
    across: tl.constexpr = (heads - 1) // HEADS + 1
    token = (program // across).to(tl.int64) * TOKENS + tl.arange(0, TOKENS)[:, None, None]
    head = program % across * HEADS + tl.arange(0, HEADS)[None, :, None]
    columns, pairs = tl.arange(0, DIM)[None, None, :], tl.arange(0, DIM // 2)[None, None, :]
    start = ((tl.program_id(1).to(tl.int64) * tokens + token) * heads + head) * dim
    wanted = (token < tokens) & (head < heads)
    # Whole rows are loaded and stored 16 bytes at a time. The pairs are taken apart in registers.
    x = tl.load(x_ptr + start + columns, wanted & (columns < dim), eviction_policy=policy).to(tl.float32)
    cos = tl.load(cos_ptr + token * (dim // 2) + pairs, wanted & (pairs < dim // 2))
    sin = tl.load(sin_ptr + token * (dim // 2) + pairs, wanted & (pairs < dim // 2))
    even, odd = x.reshape(TOKENS, HEADS, DIM // 2, 2).split()
    turned = tl.join(even * cos - odd * sin, odd * cos + even * sin).reshape(TOKENS, HEADS, DIM)
    tl.store(out_ptr + start + columns, turned, wanted & (columns < dim))


def rotary(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    """x is [batch, tokens, heads, dim]; cos and sin are [tokens, dim / 2], and turn each pair of neighbours."""
    batch, tokens, heads, dim = x.shape
    x, cos, sin = x.contiguous(), cos.contiguous(), sin.contiguous()
    out = torch.empty_like(x)
    tuned = _tuned(x.device, triton.next_power_of_2(tokens), heads, dim, x.dtype)
    together, some = tuned.get("TOKENS", 2), tuned.get("HEADS", 8)
    _rotary[(triton.cdiv(tokens, together) * triton.cdiv(heads, some), batch)](
        x, cos, sin, out, tokens, heads, dim,
        TOKENS=together, HEADS=some, DIM=triton.next_power_of_2(dim),
        REVERSE=tuned.get("REVERSE", False), EVICT=tuned.get("EVICT", False), num_warps=tuned.get("num_warps", 4),
    )  # fmt: skip
    return out


# Written by `ako tune`: the fastest settings, by GPU model and by the shape given to _tuned.
_TUNED = {
    "NVIDIA H100 80GB HBM3": {
        (8192, 24, 128, torch.bfloat16): {"TOKENS": 2, "HEADS": 8, "num_warps": 8, "REVERSE": False, "EVICT": True},
        (8192, 48, 128, torch.bfloat16): {"TOKENS": 1, "HEADS": 16, "num_warps": 4, "REVERSE": True, "EVICT": False},
        (16384, 24, 128, torch.bfloat16): {"TOKENS": 2, "HEADS": 8, "num_warps": 8, "REVERSE": True, "EVICT": False},
        (8192, 30, 128, torch.bfloat16): {"TOKENS": 1, "HEADS": 32, "num_warps": 8, "REVERSE": True, "EVICT": False},
        (32768, 12, 128, torch.bfloat16): {"TOKENS": 1, "HEADS": 16, "num_warps": 8, "REVERSE": True, "EVICT": False},
        (32768, 24, 128, torch.bfloat16): {"TOKENS": 2, "HEADS": 8, "num_warps": 2, "REVERSE": True, "EVICT": False},
        (32, 24, 128, torch.bfloat16): {"TOKENS": 2, "HEADS": 8, "num_warps": 8, "REVERSE": False, "EVICT": True},
    },
}  # fmt: skip


@functools.cache
def _tuned(device, *shape):
    """Any other GPU or shape gets no settings, and so keeps the defaults."""
    gpu = torch.cuda.get_device_properties(device).name if device.type == "cuda" else device.type
    return _TUNED.get(gpu, {}).get(shape, {})
