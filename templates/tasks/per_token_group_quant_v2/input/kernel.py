import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def _quantize(
    x_ptr, codes_ptr, scales_ptr, counts_ptr, x_expert_stride, x_stride,
    scale_expert_stride, scale_row_stride, scale_stride, rows, hidden, GROUP: tl.constexpr, SILU: tl.constexpr,
):  # fmt: skip
    """One program for four groups, which is one int32 of ue8m0 scales."""
    expert = tl.program_id(1).to(tl.int64)
    x_ptr += expert * x_expert_stride
    codes_ptr += expert * rows * hidden
    scales_ptr += expert * scale_expert_stride
    fours = tl.cdiv(hidden, 4 * GROUP)
    row, four = tl.program_id(0).to(tl.int64) // fours, tl.program_id(0) % fours
    groups = four * 4 + tl.arange(0, 4)
    live = groups < hidden // GROUP
    if counts_ptr is not None:
        live &= row < tl.load(counts_ptr + expert)
    columns = groups[:, None] * GROUP + tl.arange(0, GROUP)
    x = tl.load(x_ptr + row * x_stride + columns, live[:, None], other=0.0).to(tl.float32)
    if SILU:
        x = x * tl.sigmoid(x) * tl.load(x_ptr + row * x_stride + hidden + columns, live[:, None], other=0.0)
    top: tl.constexpr = 127.0 if codes_ptr.dtype.element_ty == tl.int8 else 448.0
    scale = tl.div_rn(tl.maximum(tl.max(tl.abs(x), 1), 1e-10), top)
    scales_ptr += row * scale_row_stride
    if scales_ptr.dtype.element_ty == tl.int32:
        exponent = (scale.to(tl.int32, bitcast=True) + 0x7FFFFF) >> 23  # rounded up to a power of two
        scale = (exponent << 23).to(tl.float32, bitcast=True)
        packed = tl.sum(tl.where(live, exponent, 0) << 8 * tl.arange(0, 4))
        tl.store(scales_ptr + four * scale_stride, packed, tl.max(live.to(tl.int32)) > 0)
    else:
        tl.store(scales_ptr + groups * scale_stride, scale, live)
    codes = tl.clamp(x / scale[:, None], -top, top)
    if top == 127:
        codes = libdevice.rint(codes)
    tl.store(codes_ptr + row * hidden + columns, codes, live[:, None])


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
    grid = (rows * triton.cdiv(hidden, 4 * group), experts)
    _quantize[grid](x, codes, scales, counts, *x.stride()[:2], *scales.stride(), rows, hidden, group, silu_and_mul)
