import itertools

import torch
import triton
import triton.language as tl

CONFIGS = [
    triton.Config({"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k}, num_warps=warps, num_stages=stages)
    for m, n, k, warps, stages in itertools.product([64, 128], [32, 64, 128], [64, 128, 256], [4, 8], [3, 4, 5])
]


@triton.autotune(CONFIGS, key=["m", "n", "k"])
@triton.jit
def _gemm(a_ptr, b_ptr, out_ptr, m, n, k, scale, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, k, BLOCK_K):
        inner = start + tl.arange(0, BLOCK_K)
        a = tl.load(a_ptr + rows * k + inner[None, :], rows < m, other=0.0)
        b = tl.load(b_ptr + columns * k + inner[:, None], columns < n, other=0.0)
        total = tl.dot(a, b, total, max_num_imprecise_acc=min(BLOCK_K, 128))
    tl.store(out_ptr + rows * n + columns, total * scale, (rows < m) & (columns < n))


def gemm(a, b):
    (m, k), n = a.shape, len(b)
    assert k % 256 == 0
    out = torch.empty(m, n, device=a.device, dtype=torch.bfloat16)

    def grid(meta):
        return triton.cdiv(m, meta["BLOCK_M"]), triton.cdiv(n, meta["BLOCK_N"])

    _gemm[grid](a.contiguous(), b.contiguous(), out, m, n, k, k**-0.5)
    return out
