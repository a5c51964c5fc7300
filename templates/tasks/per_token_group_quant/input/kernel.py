import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def _quantize(
    x_ptr, codes_ptr, scales_ptr, x_stride, scale_row_stride, scale_stride,
    hidden, GROUP: tl.constexpr,
):  # fmt: skip
    """One program for four groups, which is one int32 of ue8m0 scales."""
    fours = tl.cdiv(hidden, 4 * GROUP)
    row, four = tl.program_id(0).to(tl.int64) // fours, tl.program_id(0) % fours
    groups = four * 4 + tl.arange(0, 4)
    live = groups < hidden // GROUP
    columns = groups[:, None] * GROUP + tl.arange(0, GROUP)
    x = tl.load(x_ptr + row * x_stride + columns, live[:, None], other=0.0).to(tl.float32)
    top: tl.constexpr = 127.0 if codes_ptr.dtype.element_ty == tl.int8 else 448.0
    scale = tl.div_rn(tl.maximum(tl.max(tl.abs(x), 1), 1e-10), top)
    scales_ptr += row * scale_row_stride
    if scales_ptr.dtype.element_ty == tl.int32:
        exponent = (scale.to(tl.int32, bitcast=True) + 0x7FFFFF) >> 23  # rounded up to a power of two
        scale = (exponent << 23).to(tl.float32, bitcast=True)
        packed = tl.sum(tl.where(live, exponent, 0) << 8 * tl.arange(0, 4))
        tl.store(scales_ptr + four * scale_stride, packed)
    else:
        tl.store(scales_ptr + groups * scale_stride, scale, live)
    codes = tl.clamp(x / scale[:, None], -top, top)
    if top == 127:
        codes = libdevice.rint(codes)
    tl.store(codes_ptr + row * hidden + columns, codes, live[:, None])


def quantize(x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor, group: int) -> None:
    """Fill `codes` and `scales`. The scales may have any strides; as int32 they hold four ue8m0 exponents each."""
    assert x.stride(-1) == 1 and codes.is_contiguous(), "rows must be contiguous"
    rows, hidden = codes.shape
    grid = (rows * triton.cdiv(hidden, 4 * group),)
    _quantize[grid](x, codes, scales, x.stride(0), *scales.stride(), hidden, group)
