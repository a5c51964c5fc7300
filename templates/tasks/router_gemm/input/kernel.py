import torch
import triton
import triton.language as tl


@triton.jit
def _router(x_ptr, weight_ptr, out_ptr, x_stride, weight_stride, tokens, experts, hidden, BLOCK_K: tl.constexpr):
    token = tl.arange(0, 16)[:, None]
    expert = tl.program_id(0).to(tl.int64) * 16 + tl.arange(0, 16)[None, :]
    total = tl.zeros((16, 16), tl.float32)
    for start in range(0, hidden, BLOCK_K):
        inner = start + tl.arange(0, BLOCK_K)
        across, down = inner[None, :], inner[:, None]
        x = tl.load(x_ptr + token * x_stride + across, (token < tokens) & (across < hidden), other=0.0)
        weight = tl.load(weight_ptr + expert * weight_stride + down, (expert < experts) & (down < hidden), other=0.0)
        total = tl.dot(x, weight, total)
    tl.store(out_ptr + token * experts + expert, total, (token < tokens) & (expert < experts))


def router_gemm(x: torch.Tensor, weight: torch.Tensor, out_dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    (tokens, hidden), experts = x.shape, len(weight)
    assert tokens <= 16 and x.stride(1) == weight.stride(1) == 1, "at most 16 tokens, in contiguous rows"
    out = torch.empty(tokens, experts, device=x.device, dtype=out_dtype)
    grid = (triton.cdiv(experts, 16),)
    _router[grid](x, weight, out, x.stride(0), weight.stride(0), tokens, experts, hidden, BLOCK_K=512)
    return out
