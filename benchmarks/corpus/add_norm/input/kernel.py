import triton
import triton.language as tl


@triton.jit
def _kernel(x_ptr, residual_ptr, w_ptr, x_stride, residual_stride, hidden, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    columns = tl.arange(0, BLOCK)
    inside = columns < hidden
    x_ptr += row * x_stride + columns
    residual_ptr += row * residual_stride + columns
    total = tl.load(x_ptr, inside, other=0.0).to(tl.float32) + tl.load(residual_ptr, inside, other=0.0)
    tl.store(residual_ptr, total, inside)
    w = tl.load(w_ptr + columns, inside)
    tl.store(x_ptr, total * tl.rsqrt(tl.sum(total * total) / hidden + 1e-6) * w, inside)


def run(x, residual, w):
    hidden = x.shape[1]
    _kernel[(len(x),)](x, residual, w, x.stride(0), residual.stride(0), hidden, BLOCK=triton.next_power_of_2(hidden))
