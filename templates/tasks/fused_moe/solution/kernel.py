"""A pair is one token with one of its experts, numbered by its place in `ids`."""

import functools

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit(do_not_specialize_on_alignment=["ids_ptr"])  # vector loads would spread a lane over several threads
def _group(ids_ptr, lists_ptr, counts_ptr, pairs, DEPTH: tl.constexpr, LANES: tl.constexpr):
    """Each expert lists its pairs in a row of its own, so it need not know how many the others have.

    A lane counts its DEPTH ids within one thread, so only the lanes' totals need a scan across threads.
    """
    expert = tl.program_id(0)
    lists_ptr += expert.to(tl.int64) * pairs
    count = 0
    for first in range(0, pairs, DEPTH * LANES):
        pair = first + tl.arange(0, LANES)[:, None] + tl.arange(0, DEPTH)[None, :] * LANES
        own = (tl.load(ids_ptr + pair, pair < pairs, other=-1) == expert).to(tl.int32)
        totals = tl.sum(own, 1)
        ends = count + tl.cumsum(totals, 0)
        tl.store(lists_ptr + (ends[:, None] - tl.cumsum(own, 1)), pair, own == 1)
        count += tl.sum(totals)
    tl.store(counts_ptr + expert, count)


@triton.jit
def _tile(counts_ptr, tile, experts, EXPERTS: tl.constexpr, BLOCK_M: tl.constexpr, EXTRA_M: tl.constexpr):
    """Return a tile's expert, its first place in that expert's list, and its number of rows. A spare tile has none.

    An expert's last tile takes up to EXTRA_M rows more, which saves a nearly empty tile after it.
    """
    expert = tl.arange(0, EXPERTS)
    counts = tl.load(counts_ptr + expert, expert < experts, other=0)
    tiles = tl.where(counts > 0, tl.cdiv(tl.maximum(counts - EXTRA_M, 1), BLOCK_M), 0)
    within = tile - (tl.cumsum(tiles, 0) - tiles)
    rows = tl.where(within == tiles - 1, counts - within * BLOCK_M, BLOCK_M)
    own = ((within >= 0) & (within < tiles)).to(tl.int32)
    return tl.sum(own * expert), tl.sum(own * within) * BLOCK_M, tl.sum(own * rows)


@triton.jit
def _load_rows(ptr, rows, valid, start, k, BLOCK_K: tl.constexpr):
    along = start + tl.arange(0, BLOCK_K)[None, :]
    return tl.load(ptr + rows[:, None] * k + along, valid[:, None] & (along < k), other=0.0)


@triton.jit
def _store_rows(ptr, rows, valid, column, n, total, GATED: tl.constexpr):
    if GATED:
        gate, up = total.reshape(total.shape[0], 2, total.shape[1] // 2).permute(0, 2, 1).split()
        total = gate * tl.sigmoid(gate) * up
    columns = column + tl.arange(0, total.shape[1])[None, :]
    tl.store(ptr + rows[:, None] * n + columns, total, valid[:, None] & (columns < n))


@triton.jit
def _multiply(
    a_ptr, w_ptr, w_desc, out_ptr, list_ptr, rows, expert, strip, n, k, TOP_K: tl.constexpr, GATED: tl.constexpr,
    BLOCK_M: tl.constexpr, EXTRA_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """Multiply the listed rows by a strip of an expert's weights. A gated strip is half gate rows and half up."""
    PARTS: tl.constexpr = 2 if GATED else 1
    WIDTH: tl.constexpr = BLOCK_N // PARTS
    places = tl.arange(0, BLOCK_M)
    pairs = tl.load(list_ptr + places, places < rows, other=0)
    sources = (pairs // TOP_K if GATED else pairs).to(tl.int64)
    if EXTRA_M:
        extra_places = BLOCK_M + tl.arange(0, EXTRA_M)
        extra_pairs = tl.load(list_ptr + extra_places, extra_places < rows, other=0)
        extra_sources = (extra_pairs // TOP_K if GATED else extra_pairs).to(tl.int64)
    column = strip * WIDTH
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    if EXTRA_M:
        extra = tl.zeros((BLOCK_N, EXTRA_M), tl.float32)
    for start in range(0, k, BLOCK_K):
        # Triton would pass a reshaped TMA block to the extra dot through registers, and stall both dots.
        if w_desc is not None and not (GATED and EXTRA_M):
            b = w_desc.load([expert * PARTS, column, start]).reshape(BLOCK_N, BLOCK_K)
        else:
            part, columns = tl.arange(0, BLOCK_N) // WIDTH, column + tl.arange(0, BLOCK_N) % WIDTH
            w_rows = (expert * PARTS + part).to(tl.int64) * n + columns
            b = _load_rows(w_ptr, w_rows, columns < n, start, k, BLOCK_K)
        total = tl.dot(_load_rows(a_ptr, sources, places < rows, start, k, BLOCK_K), b.T, total)
        if EXTRA_M:  # transposed, because Hopper's tensor cores take no fewer than 64 rows, but few columns
            extra = tl.dot(b, _load_rows(a_ptr, extra_sources, extra_places < rows, start, k, BLOCK_K).T, extra)
    _store_rows(out_ptr, pairs.to(tl.int64), places < rows, column, n, total, GATED)
    if EXTRA_M:
        _store_rows(out_ptr, extra_pairs.to(tl.int64), extra_places < rows, column, n, extra.T, GATED)


@triton.jit
def _project(
    a_ptr, w_ptr, w_desc, out_ptr, lists_ptr, counts_ptr, pairs, experts, n, k, strips, TOP_K: tl.constexpr,
    GATED: tl.constexpr, EXPERTS: tl.constexpr, BLOCK_M: tl.constexpr, EXTRA_M: tl.constexpr, BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):  # fmt: skip
    """A program takes a tile of rows and a strip of columns. `out` has a row for each pair.

    Neighbouring programs share their rows, and then their expert, so both stay in L2.
    """
    tile, strip = tl.program_id(0) // strips, tl.program_id(0) % strips
    expert, first, rows = _tile(counts_ptr, tile, experts, EXPERTS, BLOCK_M, EXTRA_M)
    list_ptr = lists_ptr + expert.to(tl.int64) * pairs + first
    if EXTRA_M > 0 and rows > BLOCK_M:
        _multiply(
            a_ptr, w_ptr, w_desc, out_ptr, list_ptr, rows, expert, strip, n, k,
            TOP_K, GATED, BLOCK_M, EXTRA_M, BLOCK_N, BLOCK_K,
        )  # fmt: skip
    elif rows > 0:
        _multiply(
            a_ptr, w_ptr, w_desc, out_ptr, list_ptr, rows, expert, strip, n, k,
            TOP_K, GATED, BLOCK_M, 0, BLOCK_N, BLOCK_K,
        )  # fmt: skip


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


@triton.jit
def _token_up(x_ptr, w_ptr, ids_ptr, out_ptr, experts, hidden, inner, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    """The gated projection of a single token, for one of its experts."""
    choice, columns = tl.program_id(1), tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    expert = tl.load(ids_ptr + choice).to(tl.int64)
    rows, valid = 2 * expert * inner + columns, (expert >= 0) & (expert < experts) & (columns < inner)
    gate, up = tl.zeros((BLOCK_N,), tl.float32), tl.zeros((BLOCK_N,), tl.float32)
    for start in range(0, hidden, BLOCK_K):
        along = start + tl.arange(0, BLOCK_K)[None, :]
        x = tl.load(x_ptr + along, along < hidden, other=0.0).to(tl.float32)
        w_gate = _load_rows(w_ptr, rows, valid, start, hidden, BLOCK_K)
        w_up = _load_rows(w_ptr, rows + inner, valid, start, hidden, BLOCK_K)
        gate += tl.sum(w_gate * x, 1)
        up += tl.sum(w_up * x, 1)
    tl.store(out_ptr + choice * inner + columns, gate * tl.sigmoid(gate) * up, columns < inner)


@triton.jit
def _token_down(
    a_ptr, w_ptr, weights_ptr, ids_ptr, out_ptr, experts, hidden, inner, top_k,
    CHOICES: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    """One column of a single token's down projection, summed over its experts."""
    choice, column = tl.arange(0, CHOICES), tl.program_id(0)
    expert = tl.load(ids_ptr + choice, choice < top_k, other=-1).to(tl.int64)
    used = (expert >= 0) & (expert < experts)
    weights = tl.load(weights_ptr + choice, used, other=0.0)
    total = tl.zeros((CHOICES,), tl.float32)
    for start in range(0, inner, BLOCK_K):
        w = _load_rows(w_ptr, expert * hidden + column, used, start, inner, BLOCK_K)
        a = _load_rows(a_ptr, choice, used, start, inner, BLOCK_K)
        total += tl.sum(w * a.to(tl.float32), 1)
    tl.store(out_ptr + column, tl.sum(total * weights))


def _one_token(
    x: torch.Tensor, w1: torch.Tensor, w2: torch.Tensor, weights: torch.Tensor, ids: torch.Tensor
) -> torch.Tensor:
    """No two pairs share weights, so there is nothing to group, and no use for tensor cores."""
    top_k, (experts, hidden, inner) = ids.shape[1], w2.shape
    activated, out = x.new_empty(top_k, inner), torch.empty_like(x)
    _token_up[(inner, top_k)](x, w1, ids, activated, experts, hidden, inner, BLOCK_N=1, BLOCK_K=2048, num_warps=8)
    _token_down[(hidden,)](
        activated, w2, weights, ids, out, experts, hidden, inner, top_k, triton.next_power_of_2(top_k),
        BLOCK_K=256,
    )  # fmt: skip
    return out


def _many_tokens(
    x: torch.Tensor, w1: torch.Tensor, w2: torch.Tensor, weights: torch.Tensor, ids: torch.Tensor
) -> torch.Tensor:
    (tokens, top_k), (experts, hidden, inner) = ids.shape, w2.shape
    pairs = tokens * top_k
    lists, counts = ids.new_empty(experts, pairs, dtype=torch.int32), ids.new_empty(experts, dtype=torch.int32)
    activated, results, out = x.new_empty(pairs, inner), x.new_empty(pairs, hidden), torch.empty_like(x)
    depth, warps = (16, 16) if pairs > 2048 else (4, 4)
    _group[(experts,)](ids, lists, counts, pairs, DEPTH=depth, LANES=32 * warps, num_warps=warps)

    tuned = _tuned(x.device, triton.next_power_of_2(tokens), experts, top_k, hidden, inner, x.dtype)
    busy = pairs > 16 * experts
    block_m, block_k = tuned.get("BLOCK_M", 64 if busy else 16), tuned.get("BLOCK_K", 64)
    extra_m = tuned.get("EXTRA_M", 16 if busy else 0)
    tiles = pairs // block_m + min(experts, pairs)  # the most that any routing can need
    for a, w, target, gated, block_n in (
        (x, w1, activated, True, tuned.get("UP_N", 128)),
        (activated, w2, results, False, tuned.get("DOWN_N", 128)),
    ):
        n, k, parts = target.shape[1], a.shape[1], 2 if gated else 1
        w_desc = None
        if busy and w.data_ptr() % 16 == 0 and k * w.element_size() % 16 == 0:
            w_desc = TensorDescriptor.from_tensor(w.view(experts * parts, n, k), [parts, block_n // parts, block_k])
        strips = triton.cdiv(n, block_n // parts)
        _project[(tiles * strips,)](
            a, w, w_desc, target, lists, counts, pairs, experts, n, k, strips, top_k, gated,
            triton.next_power_of_2(experts), block_m, extra_m, block_n, block_k,
            num_warps=8 if block_m * block_n > 128 * 128 else 4, num_stages=4,
        )  # fmt: skip
    _combine[(tokens, triton.cdiv(hidden, 1024))](results, weights, ids, out, experts, hidden, top_k, BLOCK=1024)
    return out


def fused_moe(
    x: torch.Tensor, w1: torch.Tensor, w2: torch.Tensor, weights: torch.Tensor, ids: torch.Tensor
) -> torch.Tensor:
    """`w1` holds each expert's gate rows, then its up rows. A negative id names no expert."""
    assert all(t.is_contiguous() for t in (x, w1, w2, weights, ids)), "contiguous arguments"
    return (_one_token if len(x) == 1 else _many_tokens)(x, w1, w2, weights, ids)


# Written by `ako tune`: the fastest settings, by GPU model and by the shape given to _tuned.
_TUNED = {
    "NVIDIA H100 80GB HBM3": {
        (4096, 128, 8, 2048, 768, torch.bfloat16): {"BLOCK_M": 128, "EXTRA_M": 32, "UP_N": 256, "DOWN_N": 256},
        (64, 128, 8, 2048, 768, torch.bfloat16): {
            "BLOCK_M": 16, "EXTRA_M": 0, "BLOCK_K": 128, "UP_N": 64, "DOWN_N": 128,
        },
    },
}  # fmt: skip


@functools.cache
def _tuned(device, *shape):
    """Any other GPU or shape gets no settings, and so keeps the defaults."""
    gpu = torch.cuda.get_device_properties(device).name if device.type == "cuda" else device.type
    return _TUNED.get(gpu, {}).get(shape, {})
