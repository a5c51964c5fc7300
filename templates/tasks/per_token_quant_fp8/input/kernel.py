import torch
import triton
import triton.language as tl


@triton.jit
def _quantize(x_ptr, codes_ptr, scales_ptr, row_stride, hidden, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * row_stride + columns, columns < hidden, other=0.0).to(tl.float32)
    scale = tl.max(tl.abs(x)) / 448
    codes = tl.clamp(tl.where(scale > 0, x / scale, 0.0), -448.0, 448.0)
    tl.store(codes_ptr + row * hidden + columns, codes, columns < hidden)
    tl.store(scales_ptr + row, scale)


def quantize(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    assert x.stride(1) == 1, "rows must be contiguous"
    rows, hidden = x.shape
    codes = torch.empty(rows, hidden, device=x.device, dtype=torch.float8_e4m3fn)
    scales = torch.empty(rows, 1, device=x.device, dtype=torch.float32)
    _quantize[(rows,)](x, codes, scales, x.stride(0), hidden, BLOCK=triton.next_power_of_2(hidden))
    return codes, scales
