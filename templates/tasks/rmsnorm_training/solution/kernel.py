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
def _backward(dy_ptr, x_ptr, weight_ptr, scales_ptr, dx_ptr, parts_ptr, rows, hidden, BLOCK: tl.constexpr):
    """A program takes many rows, and sums the weight's gradient over them in registers, without atomics."""
    program, columns = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    inside = columns < hidden
    weight = tl.load(weight_ptr + columns, inside, other=0.0).to(tl.float32)
    part = tl.zeros([BLOCK], tl.float32)
    for row in range(program, rows, tl.num_programs(0)):
        at = row.to(tl.int64) * hidden + columns
        scale = tl.load(scales_ptr + row)
        normed = tl.load(x_ptr + at, inside, other=0.0).to(tl.float32) * scale
        dy = tl.load(dy_ptr + at, inside, other=0.0).to(tl.float32)
        weighted = dy * weight
        tl.store(dx_ptr + at, scale * (weighted - normed * tl.sum(weighted * normed) / hidden), inside)
        part += dy * normed
    tl.store(parts_ptr + program * hidden + columns, part, inside)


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
        dx, parts = torch.empty_like(x), x.new_empty(programs, hidden, dtype=torch.float32)
        _backward[(programs,)](
            dy.contiguous(), x, weight, scales, dx, parts, rows, hidden,
            BLOCK=triton.next_power_of_2(hidden), num_warps=tuned.get("_backward.num_warps", 8),
        )  # fmt: skip
        return dx, parts.sum(0).to(weight.dtype), None


# Written by `ako tune`: the fastest settings, by GPU model and by the shape given to _tuned.
_TUNED = {
    "NVIDIA H100 80GB HBM3": {
        (4096, 4096, torch.bfloat16): {"PROGRAMS": 264, "_backward.num_warps": 8},
    },
}  # fmt: skip


@functools.cache
def _tuned(device, *shape):
    """Any other GPU or shape gets no settings, and so keeps the defaults."""
    gpu = torch.cuda.get_device_properties(device).name if device.type == "cuda" else device.type
    return _TUNED.get(gpu, {}).get(shape, {})
