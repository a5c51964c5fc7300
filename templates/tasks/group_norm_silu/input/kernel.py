import torch
import triton
import triton.language as tl


@triton.jit
def _group_norm_silu(x_ptr, weight_ptr, bias_ptr, out_ptr, size, positions, groups, eps, BLOCK: tl.constexpr):
    """One program for each group, in three passes."""
    group = tl.program_id(0).to(tl.int64)
    x_ptr += group * size
    out_ptr += group * size
    sums = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, size, BLOCK):
        at = start + tl.arange(0, BLOCK)
        sums += tl.load(x_ptr + at, at < size, other=0.0)
    mean, sums = tl.sum(sums) / size, tl.zeros((BLOCK,), tl.float32)
    for start in range(0, size, BLOCK):
        at = start + tl.arange(0, BLOCK)
        centred = tl.where(at < size, tl.load(x_ptr + at, at < size) - mean, 0.0)
        sums += centred * centred
    scale = tl.rsqrt(tl.sum(sums) / size + eps)
    for start in range(0, size, BLOCK):
        at = start + tl.arange(0, BLOCK)
        channel = group % groups * (size // positions) + at // positions
        weight, bias = tl.load(weight_ptr + channel, at < size), tl.load(bias_ptr + channel, at < size)
        y = (tl.load(x_ptr + at, at < size) - mean) * scale * weight + bias
        tl.store(out_ptr + at, y * tl.sigmoid(y), at < size)


def group_norm_silu(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, groups: int, eps: float = 1e-5
) -> torch.Tensor:
    """x is [batch, channels, ...]."""
    x = x.contiguous()
    out = torch.empty_like(x)
    if not x.numel():
        return out
    batch, channels = x.shape[:2]
    positions, size = x.numel() // (batch * channels), x.numel() // (batch * groups)
    assert batch * groups < 2**15, "too many groups"
    _group_norm_silu[(batch * groups,)](x, weight, bias, out, size, positions, groups, eps, BLOCK=4096)
    return out
