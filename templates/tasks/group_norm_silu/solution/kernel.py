import functools

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

UNSET = tl.constexpr(-1)  # no arithmetic gives these bits, not even for a NaN


@triton.jit
def _moments(x, inside, count):
    """The mean, and the sum of the squared distances from it."""
    mean = tl.sum(x.to(tl.float32)) / count
    centred = tl.where(inside, x - mean, 0.0)
    return mean, tl.sum(centred * centred)


@triton.jit
def _publish(slot_ptr, mean, squares):
    """Both numbers go in one word, so that whoever sees it set has them whole."""
    low, high = mean.to(tl.uint32, bitcast=True).to(tl.int64), squares.to(tl.uint32, bitcast=True).to(tl.int64)
    tl.atomic_xchg(slot_ptr, low | high << 32, sem="relaxed")


@triton.jit
def _gather(slots_ptr, size, BLOCK: tl.constexpr, SLOTS: tl.constexpr):
    """A group's moments from those of its blocks. Earlier programs write them, and wait for nothing before that."""
    slot = tl.arange(0, SLOTS)
    counts = tl.clamp((size - slot * BLOCK).to(tl.float32), 0.0, BLOCK)
    words = tl.load(slots_ptr + slot, counts > 0, other=0, volatile=True)
    while tl.max((words == UNSET).to(tl.int32)) > 0:
        words = tl.load(slots_ptr + slot, counts > 0, other=0, volatile=True)
    means, squares = words.to(tl.int32).to(tl.float32, bitcast=True), (words >> 32).to(tl.int32)
    mean = tl.sum(means * counts) / size
    return mean, tl.sum(squares.to(tl.float32, bitcast=True) + counts * (means - mean) * (means - mean))


@triton.jit
def _group_norm_silu(
    x_ptr, weight_ptr, bias_ptr, out_ptr, slots_ptr, size, positions, eps, lag,
    groups: tl.constexpr, width: tl.constexpr,
    BLOCK: tl.constexpr, SLOTS: tl.constexpr, LONG: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """A program measures a block of one group, and normalises one of the group `lag` before, which is still in L2."""
    block, blocks, ahead = tl.program_id(0), tl.num_programs(0), tl.program_id(1)
    group, first, at = ahead - lag, block * BLOCK, tl.arange(0, BLOCK)
    measures, normalises, inside = ahead < tl.num_programs(1) - lag, group >= 0, at < size - first
    if PDL:  # the next kernel may get ready while this one runs
        gdc_wait()
        gdc_launch_dependents()
    # All loads go out first, so that their latencies overlap.
    if slots_ptr is not None:
        fresh = tl.load(x_ptr + ahead.to(tl.int64) * size + first + at, inside & measures, other=0.0)
    start = group.to(tl.int64) * size + first
    x = tl.load(x_ptr + start + at, inside & normalises, other=0.0, eviction_policy="evict_first")
    # A block that is no longer than a channel meets two at most, so no element needs a division.
    channel = first // positions if LONG else (first + at) // positions
    known, index = normalises & (channel < width), group % groups * width + channel
    weight, bias = tl.load(weight_ptr + index, known), tl.load(bias_ptr + index, known)
    if LONG:
        known &= channel + 1 < width
        next_weight, next_bias = tl.load(weight_ptr + index + 1, known), tl.load(bias_ptr + index + 1, known)

    if slots_ptr is not None and measures:
        _publish(slots_ptr + ahead * blocks + block, *_moments(fresh, inside, tl.minimum(size - first, BLOCK)))
    if normalises:
        if slots_ptr is None:  # the group is one block
            mean, squares = _moments(x, inside, size)
        else:
            mean, squares = _gather(slots_ptr + group * blocks, size, BLOCK, SLOTS)
        scale = tl.rsqrt(squares / size + eps)
        y = (x - mean) * (scale * weight) + bias
        if LONG:
            y = tl.where(at < (channel + 1) * positions - first, y, (x - mean) * (scale * next_weight) + next_bias)
        silu = libdevice.fast_dividef(y, 1 + tl.exp2(y * -1.44269504))  # half the instructions of tl.sigmoid
        tl.store(out_ptr + start + at, silu, inside, eviction_policy="evict_first")


@triton.jit
def _unset(slots_ptr, count, PDL: tl.constexpr):
    if PDL:
        gdc_launch_dependents()  # first, so that the next kernel need not wait for this short one to begin
        gdc_wait()
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(slots_ptr + at, UNSET, at < count)


def group_norm_silu(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, groups: int, eps: float = 1e-5
) -> torch.Tensor:
    """x is [batch, channels, ...]."""
    x = x.contiguous()
    out = torch.empty_like(x)
    if not x.numel():
        return out
    batch, channels = x.shape[:2]
    positions, size = x.numel() // (batch * channels), x.numel() // (batch * groups)
    assert batch * groups < 2**15, "too many groups"
    tuned = _tuned(x.device, triton.next_power_of_2(positions), channels, groups, batch, x.dtype)
    block = tuned.get("BLOCK", min(32768, max(4096, triton.next_power_of_2(size) // 256)))  # few slots to poll
    warps, pdl = tuned.get("num_warps", block // 1024), tuned.get("PDL", False)
    blocks, slots, lag = triton.cdiv(size, block), None, 0
    if blocks > 1:
        slots, lag = torch.empty(batch * groups * blocks, device=x.device, dtype=torch.int64), tuned.get("LAG", 2)
        _unset[(triton.cdiv(len(slots), 1024),)](slots, len(slots), pdl, launch_pdl=pdl)
    polled = max(triton.next_power_of_2(blocks), 32 * warps)  # no two threads may poll one slot: they could disagree
    _group_norm_silu[(blocks, batch * groups + lag)](
        x, weight, bias, out, slots, size, positions, eps, lag, groups, channels // groups,
        BLOCK=block, SLOTS=polled, LONG=positions >= block, PDL=pdl,
        num_warps=warps, maxnreg=tuned.get("maxnreg", 64), launch_pdl=pdl,
    )  # fmt: skip
    return out


# Written by `ako tune`: the fastest settings, by compute capability and by the shape given to _tuned.
_TUNED = {
    (9, 0): {
        (8192, 6144, 32, 1, torch.bfloat16): {"BLOCK": 4096, "LAG": 2, "num_warps": 4, "maxnreg": 64, "PDL": True},
        (32, 3072, 32, 1, torch.bfloat16): {"BLOCK": 4096, "num_warps": 8, "maxnreg": 72, "PDL": True},
        (16384, 3072, 32, 1, torch.bfloat16): {"BLOCK": 4096, "LAG": 4, "num_warps": 4, "maxnreg": 64, "PDL": True},
        (8192, 3840, 32, 1, torch.bfloat16): {"BLOCK": 4096, "LAG": 4, "num_warps": 4, "maxnreg": 64, "PDL": True},
        (32768, 1536, 32, 1, torch.bfloat16): {"BLOCK": 4096, "LAG": 4, "num_warps": 4, "maxnreg": 64, "PDL": True},
        (32768, 3072, 32, 1, torch.bfloat16): {"BLOCK": 8192, "LAG": 2, "num_warps": 8, "maxnreg": 64, "PDL": True},
    },
}  # fmt: skip


@functools.cache
def _tuned(device, *shape):
    """Any other card or shape gets no settings, and so keeps the defaults."""
    card = torch.cuda.get_device_capability(device) if device.type == "cuda" and torch.version.cuda else device.type
    return _TUNED.get(card, {}).get(shape, {})
