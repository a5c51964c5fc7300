"""What FLUX does to q and k before attention, in one pass over memory: RMSNorm, concatenation, rotary embedding."""

import torch
import triton
import triton.language as tl


@triton.jit
def _norm_cat_rope_kernel(
    out_ptr, txt_ptr, img_ptr, txt_weight_ptr, img_weight_ptr, cos_ptr, sin_ptr,
    txt_stride_b, txt_stride_s, img_stride_b, img_stride_s, txt_len, seq_len, heads, dim, eps,
    BLOCK_H: tl.constexpr, BLOCK_D: tl.constexpr,
):  # fmt: skip
    # A program takes BLOCK_H heads of one output token. They share a weight and a row of cos and sin.
    token = tl.program_id(0).to(tl.int64)
    batch = tl.program_id(2).to(tl.int64)
    h = tl.program_id(1) * BLOCK_H + tl.arange(0, BLOCK_H)[:, None]
    # With the whole tile's shape, each thread loads its own weight, cos and sin, and none waits for shared memory.
    d = tl.broadcast_to(tl.arange(0, BLOCK_D)[None, :], (BLOCK_H, BLOCK_D))
    tile, mask = h * dim + d, (h < heads) & (d < dim)

    # The concatenation is only a choice of where to read: the text comes first.
    if token < txt_len:
        x = tl.load(txt_ptr + batch * txt_stride_b + token * txt_stride_s + tile, mask, other=0.0)
        weight = tl.load(txt_weight_ptr + d, d < dim, other=0.0)
    else:
        x = tl.load(img_ptr + batch * img_stride_b + (token - txt_len) * img_stride_s + tile, mask, other=0.0)
        weight = tl.load(img_weight_ptr + d, d < dim, other=0.0)

    # RMSNorm of each head. torch.compile passes `eps` as a float64, hence the cast.
    x = x.to(tl.float32)
    variance = tl.sum(x * x, axis=1, keep_dims=True) / dim
    x = x * tl.rsqrt((variance + eps).to(tl.float32)) * weight.to(tl.float32)
    x = x.to(out_ptr.dtype.element_ty).to(tl.float32)  # Round where the unfused code does.

    # The rotary embedding turns each pair of neighbours (real, imag) into (-imag, real), within registers.
    real, imag = tl.split(tl.reshape(x, (BLOCK_H, BLOCK_D // 2, 2)))
    cos = tl.load(cos_ptr + token * dim + d, d < dim)
    sin = tl.load(sin_ptr + token * dim + d, d < dim)
    x = x * cos + tl.interleave(-imag, real) * sin
    tl.store(out_ptr + (batch * seq_len + token) * heads * dim + tile, x, mask)


def norm_cat_rope(img, img_norm, rotary_emb, txt=None, txt_norm=None):
    """
    `apply_rotary_emb(cat([txt_norm(txt), img_norm(img)], dim=1), rotary_emb, sequence_dim=1)`, for `img` and `txt` of
    shape `(batch, tokens, heads, dim)`. Each token must be contiguous, as a projection's output or a chunk of it is.
    """
    batch, img_len, heads, dim = img.shape
    txt_len = 0 if txt is None else txt.shape[1]
    if txt is None:
        txt, txt_norm = img, img_norm  # Never read.
    seq_len = txt_len + img_len
    cos, sin = (table.to(img.device).expand(seq_len, dim).contiguous() for table in rotary_emb)
    out = img.new_empty(batch, seq_len, heads, dim)
    with torch.cuda.device(img.get_device()):
        _norm_cat_rope_kernel[(seq_len, triton.cdiv(heads, 8), batch)](
            out, txt, img, txt_norm.weight, img_norm.weight, cos, sin,
            *txt.stride()[:2], *img.stride()[:2], txt_len, seq_len, heads, dim, img_norm.eps,
            BLOCK_H=8, BLOCK_D=triton.next_power_of_2(dim),
        )  # fmt: skip
    return out


def can_fuse(attn, query, rotary_emb):
    """The kernel has no backward pass, and reads the norms' weights itself, so they must be in place."""
    if not query.is_cuda or query.dtype == torch.float64 or rotary_emb is None or torch.is_grad_enabled():
        return False
    norms = [attn.norm_q, attn.norm_k]
    if attn.added_kv_proj_dim is not None:
        norms += [attn.norm_added_q, attn.norm_added_k]
    return all(
        type(norm) is torch.nn.RMSNorm
        and norm.eps is not None
        and norm.eps == attn.norm_q.eps
        and norm.weight is not None
        and (norm.weight.device, norm.weight.dtype) == (query.device, query.dtype)
        for norm in norms
    )
