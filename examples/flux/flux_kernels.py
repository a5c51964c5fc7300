"""
Inference for `FluxTransformerBlock` with fewer passes over memory between its GEMMs and its attention.

Nothing here has a backward pass. A layer is bypassed only if it is plain: LoRA, quantisation, offloading and hooks
all need the layer to be called.
"""

from types import MethodType

import torch
import torch.nn as nn
import triton
import triton.language as tl

from ..activations import GELU
from ..attention import FeedForward
from ..normalization import AdaLayerNormZero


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


def norm_cat_rope(txt, img, txt_norm, img_norm, rotary_emb):
    """
    `apply_rotary_emb(cat([txt_norm(txt), img_norm(img)], dim=1), rotary_emb, sequence_dim=1)`, from projections of
    shape `(batch, tokens, heads * dim)` to `(batch, tokens, heads, dim)`. Each token must be contiguous.
    """
    (dim,) = img_norm.normalized_shape
    batch, txt_len, heads = img.shape[0], txt.shape[1], img.shape[2] // dim
    seq_len = txt_len + img.shape[1]
    cos, sin = (table.to(img.device).expand(seq_len, dim).contiguous() for table in rotary_emb)
    out = img.new_empty(batch, seq_len, heads, dim)
    with torch.cuda.device(img.get_device()):
        _norm_cat_rope_kernel[(seq_len, triton.cdiv(heads, 8), batch)](
            out, txt, img, txt_norm.weight, img_norm.weight, cos, sin,
            *txt.stride()[:2], *img.stride()[:2], txt_len, seq_len, heads, dim, img_norm.eps,
            BLOCK_H=8, BLOCK_D=triton.next_power_of_2(dim),
        )  # fmt: skip
    return out


def cat_tokens(txt, img):
    """`cat([txt, img], dim=1)`. Given the GEMMs' own 2D outputs, Inductor has them write in place, with no copy."""
    if img.shape[0] == 1:
        return torch.cat([txt.flatten(0, 1), img.flatten(0, 1)]).unsqueeze(0)
    return torch.cat([txt, img], dim=1)


@triton.jit
def _norm_modulate_row(x, scale_ptrs, shift_ptrs, mask, dim, eps):
    # The whole token is in registers, so its mean, its variance and the output need a single read.
    # The mean of a constant row must be exact, or its error would be normalised to 1. So `x` holds 16-bit values,
    # whose sum is exact, and the division is not Triton's approximate `/`.
    x = tl.where(mask, x - tl.div_rn(tl.sum(x, axis=0), tl.cast(dim, tl.float32)), 0.0)
    x *= tl.rsqrt((tl.sum(x * x, axis=0) / dim + eps).to(tl.float32))
    # Round where the unfused code does: the softmax amplifies any difference in q and k.
    scale, shift = tl.load(scale_ptrs, mask), tl.load(shift_ptrs, mask)
    # A plain product would be merged with the sum into one FMA, and lose its rounding.
    return tl.fma(x.to(scale.dtype), 1 + scale, tl.zeros_like(scale)) + shift


@triton.jit
def _norm_modulate_kernel(out_ptr, x_ptr, scale_ptr, shift_ptr, tokens, dim, eps, BLOCK: tl.constexpr):
    batch, d = tl.program_id(1).to(tl.int64), tl.arange(0, BLOCK)
    per_token, per_batch, mask = (batch * tokens + tl.program_id(0)) * dim + d, batch * dim + d, d < dim
    x = tl.load(x_ptr + per_token, mask, other=0.0).to(tl.float32)
    out = _norm_modulate_row(x, scale_ptr + per_batch, shift_ptr + per_batch, mask, dim, eps)
    tl.store(out_ptr + per_token, out, mask)


def norm_modulate(x, norm, scale, shift):
    """`norm(x) * (1 + scale) + shift`, for `x` of shape `(batch, tokens, dim)` and the others of `(batch, dim)`."""
    (dim,) = norm.normalized_shape
    batch, tokens, _ = x.shape
    out = x.new_empty(x.shape)
    with torch.cuda.device(x.get_device()):
        _norm_modulate_kernel[(tokens, batch)](
            out, x.contiguous(), scale.contiguous(), shift.contiguous(), tokens, dim, norm.eps,
            BLOCK=triton.next_power_of_2(dim),
        )  # fmt: skip
    return out


@triton.jit
def _add_norm_modulate_kernel(
    sum_ptr, out_ptr, x_ptr, gate_ptr, update_ptr, scale_ptr, shift_ptr, tokens, dim, eps, BLOCK: tl.constexpr
):
    batch, d = tl.program_id(1).to(tl.int64), tl.arange(0, BLOCK)
    per_token, per_batch, mask = (batch * tokens + tl.program_id(0)) * dim + d, batch * dim + d, d < dim
    update = tl.load(gate_ptr + per_batch, mask, other=0.0) * tl.load(update_ptr + per_token, mask, other=0.0)
    x = tl.load(x_ptr + per_token, mask, other=0.0) + update
    tl.store(sum_ptr + per_token, x, mask)
    out = _norm_modulate_row(x.to(tl.float32), scale_ptr + per_batch, shift_ptr + per_batch, mask, dim, eps)
    tl.store(out_ptr + per_token, out, mask)


def add_norm_modulate(x, gate, update, norm, scale, shift):
    """The residual `x + gate * update`, and `norm_modulate` of it."""
    (dim,) = norm.normalized_shape
    batch, tokens, _ = x.shape
    total, out = x.new_empty(x.shape), x.new_empty(x.shape)
    with torch.cuda.device(x.get_device()):
        _add_norm_modulate_kernel[(tokens, batch)](
            total, out, x.contiguous(), gate.contiguous(), update.expand_as(x).contiguous(),
            scale.contiguous(), shift.contiguous(), tokens, dim, norm.eps, BLOCK=triton.next_power_of_2(dim),
        )  # fmt: skip
    return total, out


def feed_forward(ff, x):
    """`ff(x)`, with the GELU as the epilogue of the first GEMM. On CUDA, that is the tanh approximation."""
    if not _can_fuse_gelu(ff, x):
        return ff(x)
    act, *layers = ff.net
    hidden = torch._addmm_activation(act.proj.bias, x.flatten(0, 1), act.proj.weight.t(), use_gelu=True)
    hidden = hidden.unflatten(0, x.shape[:2])
    for layer in layers:
        hidden = layer(hidden)
    return hidden


def _before_attention(x, temb, ada_norm):
    shift, scale, *modulation = ada_norm.linear(ada_norm.silu(temb)).chunk(6, dim=1)
    return norm_modulate(x, ada_norm.norm, scale, shift), modulation


def _after_attention(x, attn_output, modulation, norm, ff):
    attn_gate, shift, scale, ff_gate = modulation
    x, normed = add_norm_modulate(x, attn_gate, attn_output, norm, scale, shift)
    return x + ff_gate[:, None] * feed_forward(ff, normed)  # Inductor makes this a single pass.


def fused_block(block, img, txt, temb, rotary_emb, attention_kwargs):
    """`FluxTransformerBlock.forward`, where `can_fuse_block` allows it."""
    img_normed, img_modulation = _before_attention(img, temb, block.norm1)
    txt_normed, txt_modulation = _before_attention(txt, temb, block.norm1_context)
    img_attn, txt_attn, *ip_adapter = block.attn(
        hidden_states=img_normed,
        encoder_hidden_states=txt_normed,
        image_rotary_emb=rotary_emb,
        **(attention_kwargs or {}),
    )
    img = _after_attention(img, img_attn, img_modulation, block.norm2, block.ff)
    txt = _after_attention(txt, txt_attn, txt_modulation, block.norm2_context, block.ff_context)
    if ip_adapter:
        img = img + ip_adapter[0]
    if txt.dtype == torch.float16:
        txt = txt.clip(-65504, 65504)
    return txt, img


def _is_inference(x):
    return (
        x.is_cuda
        and x.dtype in (torch.bfloat16, torch.float16)
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled() or torch.jit.is_tracing())
    )


def _is_like(tensor, x):
    """An ordinary tensor (not quantised or sharded) with the device and type of `x`."""
    return type(tensor) in (torch.Tensor, nn.Parameter) and tensor.device == x.device and tensor.dtype == x.dtype


def _is_plain(module, kind):
    """Calling `module` runs `kind.forward` and nothing else. Offloading replaces `forward` on the instance."""
    return (
        type(module) is kind
        and isinstance(module.forward, MethodType)  # torch.compile guards this, but not a look into `__dict__`.
        and module.forward.__func__ is kind.forward
        and not (module._forward_hooks or module._forward_pre_hooks)
    )


def _can_fuse_gelu(ff, x):
    if not (_is_plain(ff, FeedForward) and _is_plain(ff.net[0], GELU) and ff.net[0].approximate == "tanh"):
        return False
    proj = ff.net[0].proj
    return _is_plain(proj, nn.Linear) and _is_like(proj.weight, x) and _is_like(proj.bias, x)


def can_fuse_qkv(attn, txt, img, rotary_emb):
    """Whether `norm_cat_rope` applies, given the two streams' queries."""
    if attn.added_kv_proj_dim is None or rotary_emb is None or not _is_inference(img):
        return False
    return all(_is_like(x, img) and x.shape[0] == img.shape[0] and x.stride(2) == 1 for x in (txt, img)) and all(
        _is_plain(norm, nn.RMSNorm) and _is_like(norm.weight, img) and norm.eps and norm.eps == attn.norm_q.eps
        for norm in (attn.norm_q, attn.norm_k, attn.norm_added_q, attn.norm_added_k)
    )


def can_fuse_block(block, img, txt, temb):
    return (
        _is_inference(img)
        and all(_is_like(x, img) and x.shape[0] == img.shape[0] for x in (img, txt, temb))
        and all(_is_plain(ada, AdaLayerNormZero) and ada.emb is None for ada in (block.norm1, block.norm1_context))
        and all(
            _is_plain(norm, nn.LayerNorm) and norm.weight is None and norm.normalized_shape == (x.shape[2],)
            for norm, x in (
                (block.norm1.norm, img),
                (block.norm2, img),
                (block.norm1_context.norm, txt),
                (block.norm2_context, txt),
            )
        )
    )
