import functools

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def _quantize(
    x_ptr, codes_ptr, scales_ptr, counts_ptr, x_expert_stride, x_stride,
    scale_expert_stride, scale_row_stride, scale_stride, rows, hidden: tl.constexpr, GROUP: tl.constexpr,
    SILU: tl.constexpr, ROWS: tl.constexpr, GROUPS: tl.constexpr, REVERSE: tl.constexpr, EVICT: tl.constexpr,
):  # fmt: skip
    """A tile is ROWS x GROUPS x GROUP. Each thread holds a run of one group, so a maximum needs few shuffles."""
    # The kernel before has left the last rows in L2, and the next one will want the first.
    program = tl.num_programs(0) - 1 - tl.program_id(0) if REVERSE else tl.program_id(0)
    policy: tl.constexpr = "evict_first" if EVICT else ""  # x makes way for the result
    expert = tl.program_id(1).to(tl.int64)
    x_ptr += expert * x_expert_stride
    codes_ptr += expert * rows * hidden
    scales_ptr += expert * scale_expert_stride
    across: tl.constexpr = (hidden - 1) // (GROUPS * GROUP) + 1
    row = (program // across).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None, None]
    groups = program % across * GROUPS + tl.arange(0, GROUPS)[None, :, None]
    columns = groups * GROUP + tl.arange(0, GROUP)[None, None, :]
    x_ptr += row * x_stride
    wanted, real = row < rows, groups < hidden // GROUP
    if counts_ptr is not None:
        wanted &= row < tl.load(counts_ptr + expert)
    x = tl.load(x_ptr + columns, wanted & real, other=0.0, eviction_policy=policy).to(tl.float32)
    if SILU:
        x = x * tl.sigmoid(x) * tl.load(x_ptr + hidden + columns, wanted & real, other=0.0, eviction_policy=policy)
    top: tl.constexpr = 127.0 if codes_ptr.dtype.element_ty == tl.int8 else 448.0
    largest = tl.maximum(tl.max(tl.abs(x), 2, keep_dims=True), 1e-10)
    scales_ptr += row * scale_row_stride
    if scales_ptr.dtype.element_ty == tl.int32:
        # Only an exact division rounds up to the right power of two.
        exponent = (tl.div_rn(largest, top).to(tl.int32, bitcast=True) + 0x7FFFFF) >> 23
        scale = (exponent << 23).to(tl.float32, bitcast=True)
        byte_ptr = (scales_ptr + groups // 4 * scale_stride).to(tl.pointer_type(tl.uint8)) + groups % 4
        tl.store(byte_ptr, tl.where(real, exponent, 0), wanted & (groups // 4 * 4 < hidden // GROUP))
    else:
        scale = largest / top
        tl.store(scales_ptr + groups * scale_stride, scale, wanted & real)
    codes = x * (1 / scale)  # no clamp is needed: these exceed `top` by a rounding at most
    if top == 127:
        codes = libdevice.rint(codes)
    tl.store(codes_ptr + row * hidden + columns, codes, wanted & real)


def quantize(
    x: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    group: int,
    silu_and_mul: bool = False,
    counts: torch.Tensor | None = None,
) -> None:
    """Fill `codes` and `scales`. The scales may have any strides; as int32 they hold four ue8m0 exponents each.

    With `silu_and_mul`, a row of x is a gate and then its values. Only an expert's first `counts` rows are written.
    """
    assert x.stride(-1) == 1 and codes.is_contiguous(), "rows must be contiguous"
    experts, rows, hidden = codes.shape
    tuned = _tuned(x.device, triton.next_power_of_2(rows), hidden, group, silu_and_mul, x.dtype)
    together, groups = tuned.get("ROWS", 2), tuned.get("GROUPS", 1024 // group)
    _quantize[(triton.cdiv(rows, together) * triton.cdiv(hidden, groups * group), experts)](
        x, codes, scales, counts, *x.stride()[:2], *scales.stride(), rows, hidden, group, silu_and_mul,
        ROWS=together, GROUPS=groups, REVERSE=tuned.get("REVERSE", False), EVICT=tuned.get("EVICT", False),
        num_warps=tuned.get("num_warps", 4),
    )  # fmt: skip


# Written by `ako tune`: the fastest settings, by GPU model and by the shape given to _tuned.
_TUNED = {
    "NVIDIA H100 80GB HBM3": {
        (8192, 7168, 128, True, torch.bfloat16): {
            "ROWS": 1, "GROUPS": 4, "num_warps": 1, "REVERSE": True, "EVICT": False,
        },
        (128, 7168, 128, False, torch.bfloat16): {
            "ROWS": 4, "GROUPS": 4, "num_warps": 2, "REVERSE": False, "EVICT": True,
        },
        (8192, 7168, 128, False, torch.bfloat16): {
            "ROWS": 4, "GROUPS": 4, "num_warps": 4, "REVERSE": True, "EVICT": False,
        },
        (128, 7168, 128, True, torch.bfloat16): {
            "ROWS": 1, "GROUPS": 8, "num_warps": 2, "REVERSE": False, "EVICT": True,
        },
    },
}  # fmt: skip


@functools.cache
def _tuned(device, *shape):
    """Any other GPU or shape gets no settings, and so keeps the defaults."""
    gpu = torch.cuda.get_device_properties(device).name if device.type == "cuda" else device.type
    return _TUNED.get(gpu, {}).get(shape, {})
