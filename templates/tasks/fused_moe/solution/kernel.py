"""A pair is one token with one of its experts, numbered by its place in `ids`."""

import functools

import torch
import triton
import triton.language as tl


@triton.jit
def _sort(ids_ptr, order_ptr, bounds_ptr, pairs, BLOCK: tl.constexpr):
    """Each expert counts the pairs of the experts before it, and lists its own after those."""
    expert, offsets = tl.program_id(0), tl.arange(0, BLOCK)
    place = 0
    for first in range(0, pairs, BLOCK):
        ids = tl.load(ids_ptr + first + offsets, first + offsets < pairs, other=-1)
        place += tl.sum(((ids >= 0) & (ids < expert)).to(tl.int32))
    tl.store(bounds_ptr + 2 * expert, place)
    for first in range(0, pairs, BLOCK):
        own = (tl.load(ids_ptr + first + offsets, first + offsets < pairs, other=-1) == expert).to(tl.int32)
        tl.store(order_ptr + place + tl.cumsum(own, 0) - 1, first + offsets, own == 1)
        place += tl.sum(own)
    tl.store(bounds_ptr + 2 * expert + 1, place)


@triton.jit
def _tile(bounds_ptr, tile, experts, EXPERTS: tl.constexpr, BLOCK_M: tl.constexpr):
    """Return a tile's expert, its first place in the order, and the end of that expert's. A spare tile is empty."""
    expert = tl.arange(0, EXPERTS)
    starts = tl.load(bounds_ptr + 2 * expert, expert < experts, other=0)
    ends = tl.load(bounds_ptr + 2 * expert + 1, expert < experts, other=0)
    tiles = tl.cdiv(ends - starts, BLOCK_M)
    within = tile - (tl.cumsum(tiles, 0) - tiles)
    own = ((within >= 0) & (within < tiles)).to(tl.int32)
    return tl.sum(own * expert).to(tl.int64), tl.sum(own * (starts + within * BLOCK_M)), tl.sum(own * ends)


@triton.jit
def _project(
    a_ptr, w_ptr, out_ptr, order_ptr, bounds_ptr, experts, n, k, TOP_K: tl.constexpr, GATED: tl.constexpr,
    EXPERTS: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """The gated projection gathers tokens and writes them in order. The other reads that, and scatters to pairs.

    Neighbouring programs share their rows, and then their expert, so both stay in L2.
    """
    across = tl.cdiv(n, BLOCK_N)
    expert, first, end = _tile(bounds_ptr, tl.program_id(0) // across, experts, EXPERTS, BLOCK_M)
    if first >= end:
        return
    places = first + tl.arange(0, BLOCK_M)[:, None].to(tl.int64)
    columns = tl.program_id(0) % across * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    pairs = tl.load(order_ptr + places, places < end, other=0).to(tl.int64)
    a_ptr += (pairs // TOP_K if GATED else places) * k
    w_ptr += (expert * (2 * n if GATED else n) + columns) * k
    total, up = tl.zeros((BLOCK_M, BLOCK_N), tl.float32), tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, k, BLOCK_K):
        along = start + tl.arange(0, BLOCK_K)
        a = tl.load(a_ptr + along[None, :], (places < end) & (along[None, :] < k), other=0.0)
        inside = (columns < n) & (along[:, None] < k)
        total = tl.dot(a, tl.load(w_ptr + along[:, None], inside, other=0.0), total)
        if GATED:
            up = tl.dot(a, tl.load(w_ptr + tl.cast(n, tl.int64) * k + along[:, None], inside, other=0.0), up)
    if GATED:
        total = total * tl.sigmoid(total) * up
    tl.store(out_ptr + (places if GATED else pairs) * n + columns, total, (places < end) & (columns < n))


@triton.jit
def _combine(
    results_ptr, weights_ptr, ids_ptr, out_ptr, experts, hidden, TOP_K: tl.constexpr, BLOCK: tl.constexpr
):  # fmt: skip
    token, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for choice in tl.static_range(TOP_K):
        pair = token * TOP_K + choice
        expert = tl.load(ids_ptr + pair)
        used = (expert >= 0) & (expert < experts)
        result = tl.load(results_ptr + pair * hidden + columns, used & (columns < hidden), other=0.0)
        total += result * tl.load(weights_ptr + pair, used, other=0.0)
    tl.store(out_ptr + token * hidden + columns, total, columns < hidden)


def fused_moe(
    x: torch.Tensor, w1: torch.Tensor, w2: torch.Tensor, weights: torch.Tensor, ids: torch.Tensor
) -> torch.Tensor:
    """`w1` holds each expert's gate rows, then its up rows. A negative id names no expert."""
    (tokens, top_k), (experts, hidden, inner) = ids.shape, w2.shape
    assert all(t.is_contiguous() for t in (x, w1, w2, weights, ids)), "contiguous arguments"
    pairs = tokens * top_k
    order, bounds = ids.new_empty(pairs, dtype=torch.int32), ids.new_empty(experts, 2, dtype=torch.int32)
    activated, results, out = x.new_empty(pairs, inner), x.new_empty(pairs, hidden), torch.empty_like(x)
    _sort[(experts,)](ids, order, bounds, pairs, BLOCK=2048)

    tuned = _tuned(x.device, triton.next_power_of_2(tokens), experts, top_k, hidden, inner, x.dtype)
    BLOCK_M = tuned.get("BLOCK_M", 64 if pairs > 16 * experts else 16)
    BLOCK_N, BLOCK_K = tuned.get("BLOCK_N", 64), tuned.get("BLOCK_K", 64)
    tiles = pairs // BLOCK_M + min(experts, pairs)  # the most that any routing can need
    padded = triton.next_power_of_2(experts)
    # Without a gate there is one sum, and so room for twice the columns.
    for a, w, target, gated, block_n in (
        (x, w1, activated, True, BLOCK_N),
        (activated, w2, results, False, 2 * BLOCK_N),
    ):
        n, k = target.shape[1], a.shape[1]
        _project[(tiles * triton.cdiv(n, block_n),)](
            a, w, target, order, bounds, experts, n, k, top_k, gated, padded, BLOCK_M, block_n, BLOCK_K,
            num_warps=tuned.get("_project.num_warps", 4), num_stages=tuned.get("_project.num_stages", 4),
        )  # fmt: skip
    _combine[(tokens, triton.cdiv(hidden, 1024))](results, weights, ids, out, experts, hidden, top_k, BLOCK=1024)
    return out


# Written by `ako tune`: the fastest settings, by GPU model and by the shape given to _tuned.
_TUNED = {
    "NVIDIA H100 80GB HBM3": {
        (4096, 128, 8, 2048, 768, torch.bfloat16): {
            "BLOCK_M": 128, "BLOCK_N": 128, "BLOCK_K": 64, "_project.num_warps": 8, "_project.num_stages": 4,
        },
    },
}  # fmt: skip


@functools.cache
def _tuned(device, *shape):
    """Any other GPU or shape gets no settings, and so keeps the defaults."""
    gpu = torch.cuda.get_device_properties(device).name if device.type == "cuda" else device.type
    return _TUNED.get(gpu, {}).get(shape, {})
