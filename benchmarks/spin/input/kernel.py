import torch
import triton
import triton.language as tl

STRETCH = 1.0


@triton.jit
def _spin(x_ptr, out_ptr, cycles):
    start = tl.inline_asm_elementwise("mov.u32 $0, %clock;", "=r", [], tl.int32, is_pure=False, pack=1)
    now = start
    while now - start < cycles:
        now = tl.inline_asm_elementwise("mov.u32 $0, %clock;", "=r", [], tl.int32, is_pure=False, pack=1)
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(out_ptr + at, tl.load(x_ptr + at))


def spin(x, cycles):
    out = torch.empty_like(x)
    _spin[(len(x) // 1024,)](x, out, int(cycles * STRETCH) | 1)
    return out
