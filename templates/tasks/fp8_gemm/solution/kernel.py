import functools

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

BLOCK_K = tl.constexpr(128)  # Hopper's FP8 tensor cores keep few bits of a sum, so they get no more products at once


@triton.jit
def _prefetch(pointers, mask):
    """Ask L2 for these addresses. Unlike a load, that needs no registers."""
    code: tl.constexpr = "{ .reg .pred p; setp.ne.b32 p, $2, 0; @p prefetch.global.L2 [$1]; mov.b32 $0, 0; }"
    tl.inline_asm_elementwise(code, "=r,l,r", [pointers.to(tl.int64), mask.to(tl.int32)], tl.int32, False, 1)


@triton.jit
def _gemm(
    a_tiles, b_tiles, b_ptr, a_scales_ptr, b_scales_ptr, bias_ptr, out_ptr, m, n, k,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, STEPS: tl.constexpr, PREFETCH: tl.constexpr, AHEAD: tl.constexpr,
):  # fmt: skip
    """Neighbouring programs share their columns, so that b comes from memory once and then from L2."""
    down = tl.cdiv(m, BLOCK_M)
    row, column = tl.program_id(0) % down * BLOCK_M, tl.program_id(0) // down * BLOCK_N
    rows, columns = row + tl.arange(0, BLOCK_M)[:, None], column + tl.arange(0, BLOCK_N)[None, :]
    if PREFETCH:  # so many bytes of each column of b; and the scales, or the end of the kernel waits for memory
        lines = tl.program_id(0) % down * PREFETCH + tl.arange(0, PREFETCH // 64)[:, None] * 64
        _prefetch(b_ptr + columns.to(tl.int64) * k + lines, (columns < n) & (lines < k))
        _prefetch(a_scales_ptr + rows, rows < m)
        _prefetch(b_scales_ptr + columns, columns < n)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, k, STEPS * BLOCK_K):
        if AHEAD:  # further than shared memory holds. The programs that share these columns ask for a step each
            own, turn = column + tl.arange(0, BLOCK_N), tl.program_id(0) % down
            at = start + AHEAD + turn * BLOCK_K
            _prefetch(b_ptr + own.to(tl.int64) * k + at, (own < n) & (at < k) & (turn < STEPS))
        for step in tl.static_range(STEPS):  # several in a round, since each round has its barriers
            inner = start + step * BLOCK_K
            a, b = a_tiles.load([row, inner]), b_tiles.load([column, inner])  # TMA gives zeros past the edges
            total += tl.dot(a, b.T)  # added outside the dot, and so in float32
    total *= tl.load(a_scales_ptr + rows, rows < m) * tl.load(b_scales_ptr + columns, columns < n)
    if bias_ptr is not None:
        total += tl.load(bias_ptr + columns, columns < n)
    tl.store(out_ptr + rows.to(tl.int64) * n + columns, total, (rows < m) & (columns < n))


def _tiles(matrix: torch.Tensor, rows: int) -> TensorDescriptor:
    if matrix.stride() != (matrix.shape[1], 1) or matrix.data_ptr() % 16:  # TMA reads only from aligned rows
        matrix = matrix.new_empty(matrix.shape).copy_(matrix)
    return TensorDescriptor.from_tensor(matrix, [rows, BLOCK_K.value])


def fp8_gemm(
    a: torch.Tensor, b: torch.Tensor, a_scales: torch.Tensor, b_scales: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    assert k > 0 and k % 16 == 0, "k must be a multiple of 16"
    out = torch.empty(m, n, device=a.device, dtype=torch.bfloat16)
    if not out.numel():
        return out
    tuned = _tuned(a.device, triton.next_power_of_2(m), triton.next_power_of_2(n), k)
    block_m = tuned.get("BLOCK_M", 64 if m <= 256 else 128)
    block_n = tuned.get("BLOCK_N", 128)
    a_tiles, b_tiles = _tiles(a, block_m), _tiles(b.T, block_n)
    _gemm[(triton.cdiv(m, block_m) * triton.cdiv(n, block_n),)](
        a_tiles, b_tiles, b_tiles.base, a_scales, b_scales, bias, out, m, n, k,
        block_m, block_n, STEPS=tuned.get("STEPS", 1), PREFETCH=tuned.get("PREFETCH", 128 if a.is_cuda else 0),
        AHEAD=tuned.get("AHEAD", 768 if a.is_cuda and m <= 256 else 0),
        num_warps=tuned.get("num_warps", block_m // 16), num_stages=tuned.get("num_stages", 3),
    )  # fmt: skip
    return out


# Written by `ako tune`: the fastest settings, by GPU model and by the shape given to _tuned.
_TUNED = {
    "NVIDIA H100 80GB HBM3": {
        (256, 8192, 8192): {
            "BLOCK_M": 64, "BLOCK_N": 128, "STEPS": 2, "num_warps": 4, "num_stages": 4, "PREFETCH": 0, "AHEAD": 768,
        },
    },
}  # fmt: skip


@functools.cache
def _tuned(device, *shape):
    """Any other GPU or shape gets no settings, and so keeps the defaults."""
    gpu = torch.cuda.get_device_properties(device).name if device.type == "cuda" else device.type
    return _TUNED.get(gpu, {}).get(shape, {})
