import functools

import torch
import triton
import triton.language as tl


@triton.jit
def _forward(x_ptr, weight_ptr, out_ptr, scales_ptr, hidden, eps, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    inside = columns < hidden
    x = tl.load(x_ptr + row * hidden + columns, inside, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x) / hidden + eps)
    weight = tl.load(weight_ptr + columns, inside).to(tl.float32)
    tl.store(scales_ptr + row, scale)
    tl.store(out_ptr + row * hidden + columns, x * scale * weight, inside)


@triton.jit
def _backward(
    dy_ptr, x_ptr, weight_ptr, scales_ptr, dx_ptr, parts_ptr, rows, hidden, BLOCK: tl.constexpr, STAGES: tl.constexpr
):
    """A program takes many rows, and sums the weight's gradient over them in registers, without atomics."""
    program, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    inside = columns < hidden
    weight = tl.load(weight_ptr + columns, inside, other=0.0).to(tl.float32)
    part = tl.zeros([BLOCK], tl.float32)
    for row in tl.range(program, rows, tl.num_programs(0), num_stages=STAGES):
        at = row.to(tl.int64) * hidden + columns
        scale = tl.load(scales_ptr + row)
        normed = tl.load(x_ptr + at, inside, other=0.0).to(tl.float32) * scale
        dy = tl.load(dy_ptr + at, inside, other=0.0).to(tl.float32)
        weighted = dy * weight
        tl.store(dx_ptr + at, scale * (weighted - normed * tl.sum(weighted * normed) / hidden), inside)
        part += dy * normed
    tl.store(parts_ptr + program * hidden + columns, part, inside)


@triton.jit
def _sum_parts(parts_ptr, out_ptr, parts, hidden, PARTS: tl.constexpr, BLOCK: tl.constexpr):
    """A program takes few columns, so that every SM has some."""
    part, columns = tl.arange(0, PARTS)[:, None], tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros([PARTS, BLOCK], tl.float32)
    for first in range(0, parts, PARTS):
        inside = (first + part < parts) & (columns < hidden)
        total += tl.load(parts_ptr + (first + part) * hidden + columns, inside, other=0.0)
    tl.store(out_ptr + columns, tl.sum(total, 0, keep_dims=True), columns < hidden)


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        x, weight, (rows, hidden) = x.contiguous(), weight.contiguous(), x.shape
        out, scales = torch.empty_like(x), x.new_empty(rows, dtype=torch.float32)
        _forward[(rows,)](x, weight, out, scales, hidden, eps, BLOCK=triton.next_power_of_2(hidden))
        ctx.save_for_backward(x, weight, scales)
        return out

    @staticmethod
    def backward(ctx, dy):
        x, weight, scales = ctx.saved_tensors
        rows, hidden = x.shape
        tuned = _tuned(x.device, triton.next_power_of_2(rows), hidden, x.dtype)
        programs = min(tuned.get("PROGRAMS", 528), triton.cdiv(rows, 2))
        dx, dweight = torch.empty_like(x), torch.empty_like(weight)
        parts = x.new_empty(programs, hidden, dtype=torch.float32)
        _backward[(programs,)](
            dy.contiguous(), x, weight, scales, dx, parts, rows, hidden,
            BLOCK=triton.next_power_of_2(hidden), STAGES=tuned.get("STAGES", 1),
            num_warps=tuned.get("_backward.num_warps", 8),
        )  # fmt: skip
        _sum_parts[(triton.cdiv(hidden, 16),)](parts, dweight, programs, hidden, PARTS=512, BLOCK=16, num_warps=8)
        return dx, dweight, None


# Written by `ako tune`: the fastest settings, by GPU model and by the shape given to _tuned.
_TUNED = {
    "NVIDIA H100 80GB HBM3": {
        (4096, 4096, torch.bfloat16): {"PROGRAMS": 264, "_backward.num_warps": 4, "STAGES": 3},
    },
}  # fmt: skip


@functools.cache
def _tuned(device, *shape):
    """Any other GPU or shape gets no settings, and so keeps the defaults."""
    gpu = torch.cuda.get_device_properties(device).name if device.type == "cuda" else device.type
    return _TUNED.get(gpu, {}).get(shape, {})
