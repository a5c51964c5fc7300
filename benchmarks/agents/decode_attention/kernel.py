"""Paged decode attention, split evenly over the GPU.

The sequences are laid end to end on one line, which is cut into equal shares, one for each worker. `_attend` writes a
partial result for every (worker, sequence) pair that overlaps, and `_merge` adds up the partials of each sequence.
"""

import math

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

PROGRAMS_PER_SM = 2
ROWS = tl.constexpr(16)  # Query heads in a program: the height of a tensor-core tile.
GAP = tl.constexpr(32)  # Room on the line between two sequences. It charges a worker for starting one.
SEARCH = tl.constexpr(128)  # Entries of indptr compared at a time.


@triton.jit
def _line(indptr, batch, workers):
    """The first token, and the length of a share. Token t of sequence s lies at `t - origin + s * GAP`."""
    origin = tl.load(indptr).to(tl.int32)
    length = tl.load(indptr + batch).to(tl.int32) - origin + (batch - 1) * GAP
    return origin, tl.cdiv(tl.maximum(length, 1), workers * GAP) * GAP


@triton.jit
def _sequence_ends(indptr, batch, first):
    """Where SEARCH sequences end on the line, plus `origin`."""
    sequences = first + tl.arange(0, SEARCH)
    ends = tl.load(indptr + sequences + 1, sequences < batch).to(tl.int32) + sequences * GAP
    return tl.where(sequences < batch, ends, 2**31 - 1)


@triton.jit(do_not_specialize=["batch"])
def _attend(
    q_ptr, k_ptr, v_ptr, indptr, indices, partial_ptr, lse_ptr, batch, heads, kv_heads, scale,
    DIM: tl.constexpr, BLOCK: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """One share of the line, for up to ROWS query heads that have the same KV head. Logarithms are to base 2."""
    worker, workers = tl.program_id(1), tl.num_programs(1)
    group = heads // kv_heads
    tiles = tl.cdiv(group, ROWS)
    kv_head = tl.program_id(0) // tiles
    rows = tl.program_id(0) % tiles * ROWS + tl.arange(0, ROWS)
    head, live = kv_head * group + rows, rows < group
    columns, lanes = tl.arange(0, DIM), tl.arange(0, BLOCK)
    if PDL:
        gdc_wait()
        gdc_launch_dependents()  # Only after the wait, because _merge reads indptr before its own.

    # Skip the sequences that end before this share. The first load is issued early, to overlap with those of _line.
    ends = _sequence_ends(indptr, batch, 0)
    origin, share = _line(indptr, batch, workers)
    low = origin + worker * share
    sequence = tl.sum((ends <= low).to(tl.int32))
    for first in tl.range(SEARCH, batch, SEARCH, num_stages=1):
        sequence += tl.sum((_sequence_ends(indptr, batch, first) <= low).to(tl.int32))

    more = sequence < batch
    while more:
        share_start = low - sequence * GAP
        start = tl.maximum(tl.load(indptr + sequence).to(tl.int32), share_start)
        end = tl.minimum(tl.load(indptr + sequence + 1).to(tl.int32), share_start + share)
        q = tl.load(q_ptr + (sequence.to(tl.int64) * heads + head)[:, None] * DIM + columns, live[:, None], other=0.0)
        largest = tl.full((ROWS,), -float("inf"), tl.float32)
        totals = tl.zeros((ROWS, BLOCK), tl.float32)  # Summed after the loop, which saves a reduction in each step.
        result = tl.zeros((ROWS, DIM), tl.float32)
        # Slots are read one step ahead, so that all stages of the pipeline go to K and V.
        slots = tl.load(indices + start + lanes, start + lanes < end, other=0)
        for first in range(start, end, BLOCK):
            tokens = first + lanes
            at = (slots.to(tl.int64) * kv_heads + kv_head)[:, None] * DIM + columns
            slots = tl.load(indices + tokens + BLOCK, tokens + BLOCK < end, other=0)
            k = tl.load(k_ptr + at, (tokens < end)[:, None], other=0.0).to(q.dtype)
            v = tl.load(v_ptr + at, (tokens < end)[:, None], other=0.0).to(q.dtype)
            scores = tl.where(tokens < end, tl.dot(q, k.T, input_precision="ieee") * scale, -float("inf"))
            new_largest = tl.maximum(largest, tl.max(scores, 1))
            rescale, weights = tl.exp2(largest - new_largest)[:, None], tl.exp2(scores - new_largest[:, None])
            totals = totals * rescale + weights
            # Tensor cores take the weights in V's type. A second product puts back what the rounding lost.
            rounded = weights.to(v.dtype)
            result = tl.dot(rounded, v, result * rescale, input_precision="ieee")
            result = tl.dot((weights - rounded).to(v.dtype), v, result, input_precision="ieee")
            largest = new_largest
        if start < end:
            # Both terms only grow along the line, so no two overlapping pairs have the same sum.
            part = (worker + sequence).to(tl.int64) * heads + head
            total = tl.sum(totals, 1)
            tl.store(partial_ptr + part[:, None] * DIM + columns, result * (1 / total)[:, None], live[:, None])
            tl.store(lse_ptr + part, largest + tl.log2(total), live)
        sequence += 1
        more = (sequence < batch) & (end + GAP < share_start + share)


@triton.jit(do_not_specialize=["batch", "workers"])
def _merge(
    partial_ptr, lse_ptr, indptr, out_ptr, batch, workers, heads,
    DIM: tl.constexpr, PARTS: tl.constexpr, WIDTH: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """WIDTH columns of one head: the mean of its partials, weighted by their softmax denominators."""
    sequence, head = tl.program_id(0), tl.program_id(1)
    columns = tl.program_id(2) * WIDTH + tl.arange(0, WIDTH)
    origin, share = _line(indptr, batch, workers)
    start = tl.load(indptr + sequence).to(tl.int32) - origin + sequence * GAP
    end = tl.load(indptr + sequence + 1).to(tl.int32) - origin + sequence * GAP
    first_worker = start // share
    end_worker = tl.where(start < end, tl.cdiv(end, share), first_worker)
    if PDL:
        gdc_launch_dependents()
        gdc_wait()
    largest, total, result = -float("inf"), 0.0, tl.zeros((WIDTH,), tl.float32)
    for first in range(first_worker, end_worker, PARTS):
        worker = first + tl.arange(0, PARTS)
        part = (worker + sequence).to(tl.int64) * heads + head
        lse = tl.load(lse_ptr + part, worker < end_worker, other=-float("inf"))
        partial = tl.load(partial_ptr + part[:, None] * DIM + columns, (worker < end_worker)[:, None], other=0.0)
        new_largest = tl.maximum(largest, tl.max(lse))
        rescale, weights = tl.exp2(largest - new_largest), tl.exp2(lse - new_largest)
        total = total * rescale + tl.sum(weights)
        result = result * rescale + tl.sum(weights[:, None] * partial, 0)
        largest = new_largest
    row = (sequence.to(tl.int64) * heads + head) * DIM
    tl.store(out_ptr + row + columns, result / tl.where(start < end, total, 1.0))


def decode_attention(
    q: torch.Tensor, k_cache: torch.Tensor, v_cache: torch.Tensor, indptr: torch.Tensor, indices: torch.Tensor
) -> torch.Tensor:
    """Sequence i attends to the slots `indices[indptr[i]:indptr[i + 1]]`. One without any gets zeros."""
    (batch, heads, dim), kv_heads = q.shape, k_cache.shape[1]
    assert all(x.is_contiguous() for x in (q, k_cache, v_cache, indptr, indices)), "contiguous arguments"
    assert dim in (16, 32, 64, 128, 256) and heads % kv_heads == 0, "whole groups of heads, a power of two wide"
    gpu = torch.cuda.get_device_properties(q.device) if q.is_cuda else None
    sms, pdl = (gpu.multi_processor_count, gpu.major >= 9) if gpu else (16, False)
    head_tiles = kv_heads * triton.cdiv(heads // kv_heads, ROWS.value)
    workers = max(1, sms * PROGRAMS_PER_SM // head_tiles)

    out = torch.empty_like(q)
    partial = torch.empty(workers + batch, heads, dim, device=q.device, dtype=torch.float32)
    lse = torch.empty(workers + batch, heads, device=q.device, dtype=torch.float32)
    scale = dim**-0.5 * math.log2(math.e)
    _attend[(head_tiles, workers)](
        q, k_cache, v_cache, indptr, indices, partial, lse, batch, heads, kv_heads, scale, dim,
        BLOCK=32, num_warps=4, num_stages=4, PDL=pdl, launch_pdl=pdl,
    )  # fmt: skip
    # A small batch has many partials for each sequence, and few sequences to fill the GPU with.
    parts, width = (32, min(dim, 32)) if workers > 4 * batch else (4, dim)
    _merge[(batch, heads, dim // width)](
        partial, lse, indptr, out, batch, workers, heads, dim, parts, width, PDL=pdl, num_warps=1, launch_pdl=pdl
    )
    return out
