import triton
import triton.language as tl


@triton.jit
def _kernel(a_ptr, b_ptr, out_ptr, a_strides, b_strides, m, n, k, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, STEP):
        across, down = start + tl.arange(0, STEP)[None, :], start + tl.arange(0, STEP)[:, None]
        a = tl.load(a_ptr + rows * a_strides[0] + across * a_strides[1], (rows < m) & (across < k), other=0.0)
        b = tl.load(b_ptr + down * b_strides[0] + columns * b_strides[1], (down < k) & (columns < n), other=0.0)
        total += tl.dot(a, b, input_precision="ieee")
    tl.store(out_ptr + rows * n + columns, total, (rows < m) & (columns < n))


def run(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n)
    _kernel[triton.cdiv(m, 64), triton.cdiv(n, 64)](a, b, out, a.stride(), b.stride(), m, n, k, TILE=64, STEP=32)
    return out
