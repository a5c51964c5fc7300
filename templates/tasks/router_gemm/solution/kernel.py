import functools

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def _prefetch(pointers, mask):
    """Ask L2 for these addresses. Unlike a load, that is safe while the kernel before may still write them."""
    code: tl.constexpr = "{ .reg .pred p; setp.ne.b32 p, $2, 0; @p prefetch.global.L2 [$1]; mov.b32 $0, 0; }"
    tl.inline_asm_elementwise(code, "=r,l,r", [pointers.to(tl.int64), mask.to(tl.int32)], tl.int32, False, 1)


@triton.jit
def _load_weights(
    weight_ptr, expert, first, experts, hidden, BLOCK_K: tl.constexpr, PDL: tl.constexpr, PREFETCH: tl.constexpr
):
    """Nearly all bytes are weights, so they are asked for while the kernel before still runs."""
    if PREFETCH:
        lines = first + tl.arange(0, BLOCK_K // 32)[None, :] * 32
        _prefetch(weight_ptr + lines, (expert < experts) & (lines < hidden))
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
    inner = first + tl.arange(0, BLOCK_K)[None, :]
    return tl.load(weight_ptr + inner, (expert < experts) & (inner < hidden), other=0.0)


@triton.jit
def _whole_rows(
    x_ptr, weight_ptr, out_ptr, x_stride, weight_stride, experts, hidden: tl.constexpr,
    EXPERTS: tl.constexpr, BLOCK_K: tl.constexpr, PDL: tl.constexpr, PREFETCH: tl.constexpr,
):  # fmt: skip
    """One token and a few experts, in a single launch."""
    expert, token = tl.program_id(0).to(tl.int64) * EXPERTS + tl.arange(0, EXPERTS)[:, None], tl.program_id(1)
    inner = tl.arange(0, BLOCK_K)[None, :]
    if PREFETCH:
        lines = tl.arange(0, BLOCK_K // 32) * 32
        _prefetch(x_ptr + token * x_stride + lines, (lines < hidden) & (tl.program_id(0) == 0))
    weight = _load_weights(weight_ptr + expert * weight_stride, expert, 0, experts, hidden, BLOCK_K, PDL, PREFETCH)
    x = tl.load(x_ptr + token * x_stride + inner, inner < hidden, other=0.0)
    total = tl.sum(x.to(tl.float32) * weight.to(tl.float32), 1, keep_dims=True)
    tl.store(out_ptr + token * experts + expert, total, expert < experts)


@triton.jit
def _parts(
    x_ptr, weight_ptr, parts_ptr, x_stride, weight_stride, tokens, experts, hidden: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, PDL: tl.constexpr, PREFETCH: tl.constexpr,
):  # fmt: skip
    """All tokens on the tensor cores. There are too few experts to fill the card, so the rows are split too."""
    expert = tl.program_id(0).to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)[:, None]
    token, first = tl.arange(0, 16)[:, None], tl.program_id(1) * BLOCK_K
    inner = first + tl.arange(0, BLOCK_K)[None, :]
    if PREFETCH:
        lines = first + tl.arange(0, BLOCK_K // 32)[None, :] * 32
        _prefetch(x_ptr + token * x_stride + lines, (token < tokens) & (lines < hidden) & (tl.program_id(0) == 0))
    weight = _load_weights(weight_ptr + expert * weight_stride, expert, first, experts, hidden, BLOCK_K, PDL, PREFETCH)
    x = tl.load(x_ptr + token * x_stride + inner, (token < tokens) & (inner < hidden), other=0.0)
    parts_ptr += (tl.program_id(1) * tokens + token) * experts + expert.trans()
    # With the experts as its rows, the product is tall enough for Hopper's fast instruction.
    tl.store(parts_ptr, tl.dot(weight, x.T).T, (token < tokens) & (expert.trans() < experts))


@triton.jit
def _add_parts(parts_ptr, out_ptr, size, SPLITS: tl.constexpr, PDL: tl.constexpr):
    """One warp in each program, to spread the loads over many SMs."""
    at = tl.program_id(0) * 32 + tl.arange(0, 32)
    if PDL:
        gdc_launch_dependents()  # first, so that the next kernel need not wait for this short one to begin
        gdc_wait()
    total = tl.zeros((32,), tl.float32)
    for split in tl.static_range(SPLITS):
        total += tl.load(parts_ptr + split * size + at, at < size)
    tl.store(out_ptr + at, total, at < size)


def router_gemm(x: torch.Tensor, weight: torch.Tensor, out_dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    (tokens, hidden), experts = x.shape, len(weight)
    assert tokens <= 16 and x.stride(1) == weight.stride(1) == 1, "at most 16 tokens, in contiguous rows"
    out = torch.empty(tokens, experts, device=x.device, dtype=out_dtype)
    tuned = _tuned(x.device, triton.next_power_of_2(tokens), triton.next_power_of_2(experts), hidden)
    strides, pdl = (x.stride(0), weight.stride(0)), tuned.get("PDL", False)
    launch = {"PDL": pdl, "PREFETCH": tuned.get("PREFETCH", False), "num_warps": tuned.get("num_warps", 4)}
    if tuned.get("SPLIT", tokens > 1):
        block_n, block_k = tuned.get("BLOCK_N", 64), tuned.get("BLOCK_K", 256)
        parts = torch.empty(triton.cdiv(hidden, block_k), tokens, experts, device=x.device, dtype=torch.float32)
        grid = (triton.cdiv(experts, block_n), len(parts))
        _parts[grid](x, weight, parts, *strides, tokens, experts, hidden, block_n, block_k, **launch, launch_pdl=pdl)
        size = tokens * experts
        _add_parts[(triton.cdiv(size, 32),)](parts, out, size, len(parts), pdl, num_warps=1, launch_pdl=pdl)
    else:
        together, block_k = tuned.get("EXPERTS", 2), triton.next_power_of_2(hidden)
        grid = (triton.cdiv(experts, together), tokens)
        _whole_rows[grid](x, weight, out, *strides, experts, hidden, together, block_k, **launch, launch_pdl=pdl)
    return out


# Written by `ako tune`: the fastest settings, by compute capability and by the shape given to _tuned.
_TUNED = {
    (9, 0): {
        (1, 256, 7168): {"SPLIT": False, "EXPERTS": 2, "num_warps": 16, "PDL": True, "PREFETCH": True},
    },
}  # fmt: skip


@functools.cache
def _tuned(device, *shape):
    """Any other card or shape gets no settings, and so keeps the defaults."""
    card = torch.cuda.get_device_capability(device) if device.type == "cuda" and torch.version.cuda else device.type
    return _TUNED.get(card, {}).get(shape, {})
