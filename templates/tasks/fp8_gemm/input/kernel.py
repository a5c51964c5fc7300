import torch
import triton
import triton.language as tl


@triton.jit
def _gemm(
    a_ptr, b_ptr, a_scales_ptr, b_scales_ptr, bias_ptr, out_ptr, a_stride, b_stride, m, n, k,
    BLOCK: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    across = tl.cdiv(n, BLOCK)
    rows = (tl.program_id(0) // across).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = (tl.program_id(0) % across).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, k, BLOCK_K):
        inner = start + tl.arange(0, BLOCK_K)
        a = tl.load(a_ptr + rows * a_stride + inner[None, :], (rows < m) & (inner[None, :] < k), other=0.0)
        b = tl.load(b_ptr + columns * b_stride + inner[:, None], (columns < n) & (inner[:, None] < k), other=0.0)
        # Hopper's FP8 tensor cores keep few bits of a sum, so it moves to float32 after every 128 products.
        total = tl.dot(a, b, total, max_num_imprecise_acc=128)
    total *= tl.load(a_scales_ptr + rows, rows < m) * tl.load(b_scales_ptr + columns, columns < n)
    if bias_ptr is not None:
        total += tl.load(bias_ptr + columns, columns < n)
    tl.store(out_ptr + rows * n + columns, total, (rows < m) & (columns < n))


def fp8_gemm(
    a: torch.Tensor, b: torch.Tensor, a_scales: torch.Tensor, b_scales: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    assert k > 0 and k % 16 == 0, "k must be a multiple of 16"
    assert a.stride(1) == b.stride(0) == 1, "a must be row-major, and b column-major"
    out = torch.empty(m, n, device=a.device, dtype=torch.bfloat16)
    grid = (triton.cdiv(m, 64) * triton.cdiv(n, 64),)
    _gemm[grid](a, b, a_scales, b_scales, bias, out, a.stride(0), b.stride(1), m, n, k, BLOCK=64, BLOCK_K=128)
    return out
