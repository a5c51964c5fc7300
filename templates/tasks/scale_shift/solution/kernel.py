import functools

import torch
import triton
import triton.language as tl


@triton.jit
def _scale_shift(
    x_ptr, scale_ptr, shift_ptr, out_ptr, tokens, hidden: tl.constexpr, PER_TOKEN: tl.constexpr,
    ROWS: tl.constexpr, BLOCK: tl.constexpr, REVERSE: tl.constexpr, EVICT: tl.constexpr,
):  # fmt: skip
    """Neighbouring programs take neighbouring columns, so that the GPU sweeps through memory in order."""
    # The kernel before has left the last rows in L2, and the next one will want the first.
    program = tl.num_programs(0) - 1 - tl.program_id(0) if REVERSE else tl.program_id(0)
    policy: tl.constexpr = "evict_first" if EVICT else ""  # x makes way for the result
    across: tl.constexpr = (hidden - 1) // BLOCK + 1
    batch, first = tl.program_id(1).to(tl.int64), program % across * BLOCK
    token = program // across * ROWS + tl.arange(0, ROWS)[:, None]
    columns = first + tl.arange(0, BLOCK)[None, :]
    start, inside = (batch * tokens + token) * hidden, (token < tokens) & (columns < hidden)
    x = tl.load(x_ptr + start + columns, inside, eviction_policy=policy).to(tl.float32)
    # A shared row is loaded for each token too: L1 serves that faster than threads can pass it round.
    at = (start if PER_TOKEN else batch * hidden) + columns
    scale, shift = tl.load(scale_ptr + at, inside).to(tl.float32), tl.load(shift_ptr + at, inside).to(tl.float32)
    tl.store(out_ptr + start + columns, x * (1 + scale) + shift, inside)


def scale_shift(x: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
    """x is [batch, tokens, hidden]; scale and shift have one row for each token, or one for all."""
    batch, tokens, hidden = x.shape
    x, scale, shift = x.contiguous(), scale.contiguous(), shift.contiguous()
    out = torch.empty_like(x)
    tuned = _tuned(x.device, triton.next_power_of_2(tokens), hidden, x.dtype)
    rows, block = tuned.get("ROWS", 4), tuned.get("BLOCK", 512)
    _scale_shift[(triton.cdiv(tokens, rows) * triton.cdiv(hidden, block), batch)](
        x, scale, shift, out, tokens, hidden, PER_TOKEN=scale.shape[1] > 1,
        ROWS=rows, BLOCK=block, REVERSE=tuned.get("REVERSE", False), EVICT=tuned.get("EVICT", False),
        num_warps=tuned.get("num_warps", 4),
    )  # fmt: skip
    return out


# Written by `ako tune`: the fastest settings, by GPU model and by the shape given to _tuned.
_TUNED = {
    "NVIDIA H100 80GB HBM3": {
        (8192, 3072, torch.bfloat16): {"ROWS": 8, "BLOCK": 256, "num_warps": 8, "REVERSE": False, "EVICT": True},
        (8192, 6144, torch.bfloat16): {"ROWS": 1, "BLOCK": 1024, "num_warps": 4, "REVERSE": True, "EVICT": False},
        (32, 3072, torch.bfloat16): {"ROWS": 2, "BLOCK": 1024, "num_warps": 8, "REVERSE": False, "EVICT": False},
        (16384, 3072, torch.bfloat16): {"ROWS": 2, "BLOCK": 1024, "num_warps": 4, "REVERSE": True, "EVICT": False},
        (8192, 3840, torch.bfloat16): {"ROWS": 4, "BLOCK": 256, "num_warps": 4, "REVERSE": False, "EVICT": True},
        (32768, 1536, torch.bfloat16): {"ROWS": 2, "BLOCK": 512, "num_warps": 2, "REVERSE": True, "EVICT": False},
        (32768, 3072, torch.bfloat16): {"ROWS": 2, "BLOCK": 1024, "num_warps": 4, "REVERSE": True, "EVICT": True},
    },
}  # fmt: skip


@functools.cache
def _tuned(device, *shape):
    """Any other GPU or shape gets no settings, and so keeps the defaults."""
    gpu = torch.cuda.get_device_properties(device).name if device.type == "cuda" else device.type
    return _TUNED.get(gpu, {}).get(shape, {})
