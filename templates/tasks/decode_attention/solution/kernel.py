import functools

import torch
import triton
import triton.language as tl

LOG2_E = 1.4426950408889634


@triton.jit
def _attend(
    q_ptr, k_ptr, v_ptr, indptr, indices, parts_ptr, logs_ptr, scale,
    KV_HEADS: tl.constexpr, GROUP: tl.constexpr, ROWS: tl.constexpr, DIM: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """One split of one sequence, for all the query heads that share a KV head, so that the cache is read once."""
    kv_head, split, sequence, splits = tl.program_id(0), tl.program_id(1), tl.program_id(2), tl.num_programs(1)
    start, end = tl.load(indptr + sequence), tl.load(indptr + sequence + 1)
    share = tl.cdiv(tl.cdiv(end - start, splits), BLOCK) * BLOCK
    start += split * share
    end = tl.minimum(end, start + share)

    # The group is padded to the ROWS that the tensor cores need.
    members, columns = tl.arange(0, ROWS), tl.arange(0, DIM)
    rows, is_head = (sequence * KV_HEADS + kv_head) * GROUP + members, members < GROUP
    q = tl.load(q_ptr + rows[:, None] * DIM + columns, is_head[:, None], other=0.0)
    largest, total = tl.full((ROWS,), -float("inf"), tl.float32), tl.zeros((ROWS,), tl.float32)
    result = tl.zeros((ROWS, DIM), tl.float32)
    for first in range(start, end, BLOCK):
        tokens = first + tl.arange(0, BLOCK)
        slots = tl.load(indices + tokens, tokens < end, other=0).to(tl.int64)
        at = (slots[:, None] * KV_HEADS + kv_head) * DIM + columns
        k = tl.load(k_ptr + at, (tokens < end)[:, None], other=0.0)
        v = tl.load(v_ptr + at, (tokens < end)[:, None], other=0.0)
        scores = tl.where(tokens < end, tl.dot(q, k.T) * scale, -float("inf"))
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        rescale, weights = tl.exp2(largest - new_largest), tl.exp2(scores - new_largest[:, None])
        total = total * rescale + tl.sum(weights, 1)
        result = tl.dot(weights.to(v.dtype), v, result * rescale[:, None])
        largest = new_largest

    total = tl.where(end > start, total, 1.0)  # an empty split leaves zeros, and a logarithm of -inf
    parts = rows.to(tl.int64) * splits + split
    tl.store(parts_ptr + parts[:, None] * DIM + columns, result / total[:, None], is_head[:, None])
    tl.store(logs_ptr + parts, largest + tl.log2(total), is_head)


@triton.jit
def _merge(parts_ptr, logs_ptr, out_ptr, splits, SPLITS: tl.constexpr, DIM: tl.constexpr):
    """Average a head's splits, each weighted by its sum of exponentials."""
    row, split, columns = tl.program_id(0).to(tl.int64), tl.arange(0, SPLITS), tl.arange(0, DIM)
    logs = tl.load(logs_ptr + row * splits + split, split < splits, other=-float("inf"))
    parts = tl.load(parts_ptr + (row * splits + split[:, None]) * DIM + columns, (split < splits)[:, None], other=0.0)
    largest = tl.max(logs)
    is_empty = largest == -float("inf")
    weights = tl.exp2(logs - tl.where(is_empty, 0.0, largest))
    tl.store(
        out_ptr + row * DIM + columns, tl.sum(weights[:, None] * parts, 0) / tl.where(is_empty, 1.0, tl.sum(weights))
    )


def decode_attention(
    q: torch.Tensor, k_cache: torch.Tensor, v_cache: torch.Tensor, indptr: torch.Tensor, indices: torch.Tensor
) -> torch.Tensor:
    """Sequence i attends to the slots `indices[indptr[i]:indptr[i + 1]]`. One without any gets zeros."""
    (batch, heads, dim), kv_heads = q.shape, k_cache.shape[1]
    assert all(x.is_contiguous() for x in (q, k_cache, v_cache, indptr, indices)), "contiguous arguments"
    assert dim in (16, 32, 64, 128, 256) and heads % kv_heads == 0, "whole groups of heads, a power of two wide"
    out = torch.empty_like(q)
    # The lengths stay on the GPU, so the batch alone decides how many splits it takes to fill the GPU.
    tuned, group = _tuned(q.device, triton.next_power_of_2(batch), heads, dim, kv_heads, q.dtype), heads // kv_heads
    splits = min(triton.cdiv(tuned.get("PROGRAMS", 1056), max(batch, 1) * kv_heads), 64)
    parts = torch.empty(batch, heads, splits, dim, device=q.device, dtype=torch.float32)
    logs = torch.empty(batch, heads, splits, device=q.device, dtype=torch.float32)
    _attend[(kv_heads, splits, batch)](
        q, k_cache, v_cache, indptr, indices, parts, logs, dim**-0.5 * LOG2_E,
        kv_heads, group, max(triton.next_power_of_2(group), 16), dim, BLOCK=tuned.get("BLOCK", 64),
        num_warps=tuned.get("_attend.num_warps", 4), num_stages=tuned.get("_attend.num_stages", 3),
    )  # fmt: skip
    _merge[(batch * heads,)](parts, logs, out, splits, triton.next_power_of_2(splits), dim)
    return out


# Written by `ako tune`: the fastest settings, by GPU model and by the shape given to _tuned.
_TUNED = {
    "NVIDIA H100 80GB HBM3": {
        (1, 32, 128, 8, torch.bfloat16): {
            "BLOCK": 32, "PROGRAMS": 264, "_attend.num_warps": 4, "_attend.num_stages": 5,
        },
        (16, 32, 128, 8, torch.bfloat16): {
            "BLOCK": 128, "PROGRAMS": 1056, "_attend.num_warps": 4, "_attend.num_stages": 2,
        },
        (64, 32, 128, 8, torch.bfloat16): {
            "BLOCK": 128, "PROGRAMS": 528, "_attend.num_warps": 4, "_attend.num_stages": 5,
        },
    },
}  # fmt: skip


@functools.cache
def _tuned(device, *shape):
    """Any other GPU or shape gets no settings, and so keeps the defaults."""
    gpu = torch.cuda.get_device_properties(device).name if device.type == "cuda" else device.type
    return _TUNED.get(gpu, {}).get(shape, {})
