import functools

import torch
import triton
import triton.language as tl


@triton.jit
def _quantize(
    x_ptr, codes_ptr, scales_ptr, row_stride, hidden, BLOCK: tl.constexpr, REVERSE: tl.constexpr, EVICT: tl.constexpr
):
    # The kernel before has left the last rows in L2, and the next one will want the first.
    program = tl.num_programs(0) - 1 - tl.program_id(0) if REVERSE else tl.program_id(0)
    policy: tl.constexpr = "evict_first" if EVICT else ""  # x makes way for the result
    row = program.to(tl.int64)
    columns = tl.arange(0, BLOCK)
    x_ptr += row * row_stride
    x = tl.load(x_ptr + columns, columns < hidden, other=0.0, eviction_policy=policy).to(tl.float32)
    scale = tl.max(tl.abs(x)) / 448
    # One division for the row, and no clamp: the conversion saturates at 448 by itself.
    tl.store(codes_ptr + row * hidden + columns, x * tl.where(scale > 0, 1 / scale, 0.0), columns < hidden)
    tl.store(scales_ptr + row, scale)


def quantize(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    assert x.stride(1) == 1, "rows must be contiguous"
    rows, hidden = x.shape
    tuned = _tuned(x.device, triton.next_power_of_2(rows), hidden, x.dtype)
    block = triton.next_power_of_2(hidden)
    codes = torch.empty(rows, hidden, device=x.device, dtype=torch.float8_e4m3fn)
    scales = torch.empty(rows, 1, device=x.device, dtype=torch.float32)
    _quantize[(rows,)](
        x, codes, scales, x.stride(0), hidden,
        BLOCK=block, REVERSE=tuned.get("REVERSE", False), EVICT=tuned.get("EVICT", False),
        num_warps=tuned.get("num_warps", min(16, max(1, block // 1024))),
    )  # fmt: skip
    return codes, scales


# Written by `ako tune`: the fastest settings, by GPU model and by the shape given to _tuned.
_TUNED = {
    "NVIDIA H100 80GB HBM3": {
        (512, 4096, torch.bfloat16): {"num_warps": 4, "REVERSE": False, "EVICT": True},
        (8192, 7168, torch.bfloat16): {"num_warps": 8, "REVERSE": True, "EVICT": False},
    },
}  # fmt: skip


@functools.cache
def _tuned(device, *shape):
    """Any other GPU or shape gets no settings, and so keeps the defaults."""
    gpu = torch.cuda.get_device_properties(device).name if device.type == "cuda" else device.type
    return _TUNED.get(gpu, {}).get(shape, {})
