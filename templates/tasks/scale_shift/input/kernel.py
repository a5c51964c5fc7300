import torch
import triton
import triton.language as tl


@triton.jit
def _scale_shift(x_ptr, scale_ptr, shift_ptr, out_ptr, sharing, hidden, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    inside = columns < hidden
    x = tl.load(x_ptr + row * hidden + columns, inside).to(tl.float32)
    scale = tl.load(scale_ptr + row // sharing * hidden + columns, inside).to(tl.float32)
    shift = tl.load(shift_ptr + row // sharing * hidden + columns, inside).to(tl.float32)
    tl.store(out_ptr + row * hidden + columns, x * (1 + scale) + shift, inside)


def scale_shift(x: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
    """x is [batch, tokens, hidden]; scale and shift have one row for each token, or one for all."""
    batch, tokens, hidden = x.shape
    x, scale, shift = x.contiguous(), scale.contiguous(), shift.contiguous()
    out = torch.empty_like(x)
    sharing = tokens if scale.shape[1] == 1 else 1  # rows of x for each row of scale
    _scale_shift[(batch * tokens,)](x, scale, shift, out, sharing, hidden, BLOCK=triton.next_power_of_2(hidden))
    return out
