from typing import Optional, Tuple

import torch
import triton
import triton.language as tl


@triton.jit
def _load_lse(pointer, mask):
    lse = tl.load(pointer, mask, other=0.0)
    return tl.where(lse == float("inf"), float("-inf"), lse)


@triton.jit
def merge_state_kernel(
    out_ptr,
    lse_ptr,
    a_ptr,
    a_lse_ptr,
    b_ptr,
    b_lse_ptr,
    rows,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """A row is one head of one token. Each program takes enough of them to give every thread 16-byte loads."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, WIDTH)[None, :]
    at, inside = row * DIM + column, (row < rows) & (column < DIM)
    a, b = tl.load(a_ptr + at, inside), tl.load(b_ptr + at, inside)
    a_lse, b_lse = _load_lse(a_lse_ptr + row, row < rows), _load_lse(b_lse_ptr + row, row < rows)

    largest = tl.maximum(a_lse, b_lse)
    a_weight, b_weight = tl.exp(a_lse - largest), tl.exp(b_lse - largest)
    total = a_weight + b_weight
    tl.store(out_ptr + at, a * (a_weight / total) + b * (b_weight / total), inside)
    tl.store(lse_ptr + row, tl.log(total) + largest, row < rows)


def merge_state_triton(
    prefix_output: torch.Tensor,
    prefix_lse: torch.Tensor,
    suffix_output: torch.Tensor,
    suffix_lse: torch.Tensor,
    output: Optional[torch.Tensor] = None,
    output_lse: Optional[torch.Tensor] = None,
) -> Tuple[torch.Tensor, Optional[torch.Tensor]]:
    output = torch.empty_like(prefix_output) if output is None else output
    output_lse = torch.empty_like(prefix_lse) if output_lse is None else output_lse
    tokens, heads, dim = output.shape
    width = triton.next_power_of_2(dim)
    rows = max(1, 1024 // width)
    merge_state_kernel[(triton.cdiv(tokens * heads, rows),)](
        output, output_lse, prefix_output, prefix_lse, suffix_output, suffix_lse, tokens * heads, dim, rows, width
    )
    return output, output_lse
