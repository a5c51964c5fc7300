import functools

import torch
import triton
import triton.language as tl


@triton.jit
def _rmsnorm(
    x_ptr, weight_ptr, out_ptr, row_stride, column_stride, rows, hidden, eps,
    ROWS: tl.constexpr, BLOCK: tl.constexpr, EARLY: tl.constexpr, REVERSE: tl.constexpr, EVICT: tl.constexpr,
):  # fmt: skip
    # The kernel before has left the last rows in L2, and the next one will want the first.
    program = tl.num_programs(0) - 1 - tl.program_id(0) if REVERSE else tl.program_id(0)
    policy: tl.constexpr = "evict_first" if EVICT else ""  # x makes way for the result
    row = program.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, BLOCK).to(tl.int64)[None, :]
    inside = (row < rows) & (columns < hidden)
    x_ptr += row * row_stride
    x = tl.load(x_ptr + columns * column_stride, inside, other=0.0, eviction_policy=policy).to(tl.float32)
    if EARLY:  # the two loads' latencies overlap, which pays where no other program would fill the wait
        weight = tl.load(weight_ptr + columns, inside)  # one mask gives both one layout
    scale = tl.rsqrt(tl.sum(x * x, 1, keep_dims=True) / hidden + eps)
    if not EARLY:
        weight = tl.load(weight_ptr + columns, inside)
    tl.store(out_ptr + row * hidden + columns, x * scale * weight.to(tl.float32), inside)


def rmsnorm(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-6) -> torch.Tensor:
    rows, hidden = x.shape
    tuned = _tuned(x.device, triton.next_power_of_2(rows), hidden, x.dtype)
    block = triton.next_power_of_2(hidden)
    together = tuned.get("ROWS", max(1, 2048 // block))  # short rows share a program
    out = torch.empty(rows, hidden, device=x.device, dtype=x.dtype)
    programs = triton.cdiv(rows, together)
    _rmsnorm[(programs,)](
        x, weight, out, *x.stride(), rows, hidden, eps,
        ROWS=together, BLOCK=block, EARLY=tuned.get("EARLY", programs < 1024),
        REVERSE=tuned.get("REVERSE", False), EVICT=tuned.get("EVICT", False),
        num_warps=tuned.get("num_warps", 4 if block <= 2048 else 8),
    )  # fmt: skip
    return out


# Written by `ako tune`: the fastest settings, by GPU model and by the shape given to _tuned.
_TUNED = {
    "NVIDIA H100 80GB HBM3": {
        (2048, 1536, torch.bfloat16): {"ROWS": 2, "num_warps": 8, "EARLY": True, "REVERSE": True, "EVICT": True},
    },
}  # fmt: skip


@functools.cache
def _tuned(device, *shape):
    """Any other GPU or shape gets no settings, and so keeps the defaults."""
    gpu = torch.cuda.get_device_properties(device).name if device.type == "cuda" else device.type
    return _TUNED.get(gpu, {}).get(shape, {})
