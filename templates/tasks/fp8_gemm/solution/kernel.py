import functools

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def _prefetch(pointers, mask):
    """Ask L2 for these addresses. Unlike a load, that is safe while the kernel before may still write them."""
    code: tl.constexpr = "{ .reg .pred p; setp.ne.b32 p, $2, 0; @p prefetch.global.L2 [$1]; mov.b32 $0, 0; }"
    tl.inline_asm_elementwise(code, "=r,l,r", [pointers.to(tl.int64), mask.to(tl.int32)], tl.int32, False, 1)


@triton.jit
def _finish(total, rows, columns, a_scales_ptr, b_scales_ptr, bias_ptr, out_ptr, m, n):
    total *= tl.load(a_scales_ptr + rows, rows < m) * tl.load(b_scales_ptr + columns, columns < n)
    if bias_ptr is not None:
        total += tl.load(bias_ptr + columns, columns < n)
    tl.store(out_ptr + rows.to(tl.int64) * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def _store(total, row, column, a_scales_ptr, b_scales_ptr, bias_ptr, out_ptr, parts, m, n):
    if parts is None:
        rows, columns = row + tl.arange(0, total.shape[0])[:, None], column + tl.arange(0, total.shape[1])[None, :]
        _finish(total, rows, columns, a_scales_ptr, b_scales_ptr, bias_ptr, out_ptr, m, n)
    else:
        parts.store([tl.program_id(1), row, column], total.reshape(1, total.shape[0], total.shape[1]))


@triton.jit
def _gemm(
    a_tiles, more_tiles, b_tiles, parts, more_parts,
    b_ptr, a_scales_ptr, b_scales_ptr, bias_ptr, out_ptr, m, n, k, span,
    BLOCK_M: tl.constexpr, MORE_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    PDL: tl.constexpr, PREFETCH: tl.constexpr,
):  # fmt: skip
    """A tile has BLOCK_M + MORE_M rows, so that 189 fit 128 + 64 and b is read once. It sums `span` of k."""
    down = tl.cdiv(m, BLOCK_M + MORE_M)
    row, column = tl.program_id(0) % down * (BLOCK_M + MORE_M), tl.program_id(0) // down * BLOCK_N
    first = tl.program_id(1) * span
    if PREFETCH:
        columns = column + tl.arange(0, BLOCK_N).to(tl.int64)[:, None]
        lines = first + tl.arange(0, PREFETCH // 64)[None, :] * 64
        _prefetch(b_ptr + columns * k + lines, (columns < n) & (lines < k))
    if PDL:  # all above overlaps with the kernel before, and the next one may get ready now
        gdc_wait()
        gdc_launch_dependents()
    total, more = tl.zeros((BLOCK_M, BLOCK_N), tl.float32), tl.zeros((64, BLOCK_N), tl.float32)
    for start in range(first, min(first + span, k), BLOCK_K):
        a, b = a_tiles.load([row, start]), b_tiles.load([column, start]).T
        # Hopper's FP8 tensor cores keep few bits of a sum, so it moves to float32 after every 128 products.
        if MORE_M:
            more = tl.dot(more_tiles.load([row + BLOCK_M, start]), b, more, max_num_imprecise_acc=128)
        total = tl.dot(a, b, total, max_num_imprecise_acc=128)
    _store(total, row, column, a_scales_ptr, b_scales_ptr, bias_ptr, out_ptr, parts, m, n)
    if MORE_M:
        _store(more, row + BLOCK_M, column, a_scales_ptr, b_scales_ptr, bias_ptr, out_ptr, more_parts, m, n)


@triton.jit
def _add_parts(
    parts_ptr, a_scales_ptr, b_scales_ptr, bias_ptr, out_ptr, m, n, stride, SPLITS: tl.constexpr, PDL: tl.constexpr
):
    row, columns = tl.program_id(0), tl.program_id(1) * 1024 + tl.arange(0, 1024)
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
    total = tl.zeros((1024,), tl.float32)
    for split in tl.static_range(SPLITS):
        total += tl.load(parts_ptr + (split * m + row) * stride + columns, columns < n)
    _finish(total, row, columns, a_scales_ptr, b_scales_ptr, bias_ptr, out_ptr, m, n)


def _dense(matrix: torch.Tensor) -> torch.Tensor:
    """TMA reads only from aligned rows."""
    ready = matrix.stride() == (matrix.shape[1], 1) and matrix.data_ptr() % 16 == 0
    return matrix if ready else matrix.new_empty(matrix.shape).copy_(matrix)


def _tiles(tensor: torch.Tensor | None, *shape: int) -> TensorDescriptor | None:
    return TensorDescriptor.from_tensor(tensor, list(shape)) if tensor is not None and all(shape) else None


def fp8_gemm(
    a: torch.Tensor, b: torch.Tensor, a_scales: torch.Tensor, b_scales: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    assert k > 0 and k % 16 == 0, "k must be a multiple of 16"
    out = torch.empty(m, n, device=a.device, dtype=torch.bfloat16)
    if not out.numel():
        return out
    tuned = _tuned(a.device, triton.next_power_of_2(m), triton.next_power_of_2(n), k)
    block_m, more_m = tuned.get("BLOCK_M", 64 if m <= 256 else 128), tuned.get("MORE_M", 0)
    block_n, block_k = tuned.get("BLOCK_N", 128), tuned.get("BLOCK_K", 128)
    count, pdl = triton.cdiv(m, block_m + more_m) * triton.cdiv(n, block_n), tuned.get("PDL", False)
    splits = tuned.get("SPLITS", max(1, min(4, 128 // count, k // 1024)))  # where the tiles are too few for the card
    parts = torch.empty(splits, m, n + -n % 4, device=a.device, dtype=torch.float32) if splits > 1 else None
    a, b = _dense(a), _dense(b.T)
    tiles = [_tiles(a, block_m, block_k), _tiles(a, more_m, block_k), _tiles(b, block_n, block_k)]
    tiles += [_tiles(parts, 1, block_m, block_n), _tiles(parts, 1, more_m, block_n)]
    _gemm[(count, splits)](
        *tiles, b, a_scales, b_scales, bias, out, m, n, k, triton.cdiv(k, splits * block_k) * block_k,
        block_m, more_m, block_n, block_k, PDL=pdl, PREFETCH=tuned.get("PREFETCH", 0),
        num_warps=tuned.get("num_warps", block_m // 16), num_stages=tuned.get("num_stages", 3), launch_pdl=pdl,
    )  # fmt: skip
    if splits > 1:
        grid = (m, triton.cdiv(n, 1024))
        _add_parts[grid](parts, a_scales, b_scales, bias, out, m, n, parts.shape[2], splits, pdl, launch_pdl=pdl)
    return out


# Written by `ako tune`: the fastest settings, by compute capability and by the shape given to _tuned.
_TUNED = {
    (9, 0): {
        (256, 8192, 8192): {
            "BLOCK_M": 64, "MORE_M": 0, "BLOCK_N": 128, "BLOCK_K": 256, "SPLITS": 1, "num_warps": 8, "num_stages": 4,
            "PDL": True, "PREFETCH": 0,
        },
    },
}  # fmt: skip


@functools.cache
def _tuned(device, *shape):
    """Any other card or shape gets no settings, and so keeps the defaults."""
    card = torch.cuda.get_device_capability(device) if device.type == "cuda" and torch.version.cuda else device.type
    return _TUNED.get(card, {}).get(shape, {})
