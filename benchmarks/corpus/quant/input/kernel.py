import torch
import triton
import triton.language as tl


@triton.jit
def _kernel(x_ptr, codes_ptr, scales_ptr, scale_strides, hidden, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * hidden + columns, columns < hidden, other=0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(x)), 1e-10) / 448
    codes = (x / scale).to(tl.float8e4nv)
    tl.store(codes_ptr + row * hidden + columns, codes, columns < hidden)
    tl.store(scales_ptr + row * scale_strides[0] + tl.arange(0, 2) * scale_strides[1], scale)


def run(x):
    """FP8 codes, and each row's scale twice over in a column-major tensor."""
    x = x.contiguous()
    codes = torch.empty(x.shape, device=x.device, dtype=torch.float8_e4m3fn)
    scales = torch.empty(2, len(x), device=x.device).T
    _kernel[(len(x),)](x, codes, scales, scales.stride(), x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return codes, scales
