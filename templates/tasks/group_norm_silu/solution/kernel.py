import functools

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

UNSET = tl.constexpr(-1)  # no arithmetic gives these bits, not even for a NaN


@triton.jit
def _moments(x_ptr, count, CHUNK: tl.constexpr):
    """The mean of `count` values, and the sum of their squared distances from it."""
    inside = tl.arange(0, CHUNK) < count
    x = tl.load(x_ptr + tl.arange(0, CHUNK), inside, other=0.0).to(tl.float32)
    mean = tl.sum(x) / count
    centred = tl.where(inside, x - mean, 0.0)
    return mean, tl.sum(centred * centred)


@triton.jit
def _publish(slot_ptr, mean, squares):
    """Both numbers go in one word, so that whoever sees it set has them whole."""
    low, high = mean.to(tl.uint32, bitcast=True).to(tl.int64), squares.to(tl.uint32, bitcast=True).to(tl.int64)
    tl.atomic_xchg(slot_ptr, low | high << 32, sem="relaxed")


@triton.jit
def _gather(slots_ptr, chunks, size, CHUNK: tl.constexpr, SLOTS: tl.constexpr):
    """A group's moments from those of its chunks. Earlier programs write them, and those wait for nothing first."""
    slot = tl.arange(0, SLOTS)
    words = tl.load(slots_ptr + slot, slot < chunks, other=0, volatile=True)
    while tl.max((words == UNSET).to(tl.int32)) > 0:
        words = tl.load(slots_ptr + slot, slot < chunks, other=0, volatile=True)
    means, squares = words.to(tl.int32).to(tl.float32, bitcast=True), (words >> 32).to(tl.int32)
    counts = tl.where(slot < chunks, tl.minimum(size - slot * CHUNK, CHUNK), 0).to(tl.float32)
    mean = tl.sum(means * counts) / size
    return mean, tl.sum(squares.to(tl.float32, bitcast=True) + counts * (means - mean) * (means - mean))


@triton.jit
def _affine(weight_ptr, bias_ptr, channel, inside, scale):
    return tl.load(weight_ptr + channel, inside) * scale, tl.load(bias_ptr + channel, inside).to(tl.float32)


@triton.jit
def _group_norm_silu(
    x_ptr, weight_ptr, bias_ptr, out_ptr, slots_ptr, size, positions, eps, chunks, lag,
    groups: tl.constexpr, width: tl.constexpr,
    BLOCK: tl.constexpr, STEPS: tl.constexpr, SLOTS: tl.constexpr, LONG: tl.constexpr, PDL: tl.constexpr,
):  # fmt: skip
    """A program measures one chunk, and normalises the one `lag` before it, which is still in L2."""
    CHUNK: tl.constexpr = BLOCK * STEPS
    program = tl.program_id(0)
    if PDL:
        gdc_wait()
        gdc_launch_dependents()
    if slots_ptr is not None and program < tl.num_programs(0) - lag:
        ahead = program % chunks * CHUNK
        ahead_ptr = x_ptr + (program // chunks).to(tl.int64) * size + ahead
        _publish(slots_ptr + program, *_moments(ahead_ptr, tl.minimum(size - ahead, CHUNK), CHUNK))
    if program >= lag:
        group, start = (program - lag) // chunks, (program - lag) % chunks * CHUNK
        x_ptr += group.to(tl.int64) * size
        out_ptr += group.to(tl.int64) * size
        if slots_ptr is None:  # the group is one chunk
            mean, squares = _moments(x_ptr, size, CHUNK)
        else:
            mean, squares = _gather(slots_ptr + group * chunks, chunks, size, CHUNK, SLOTS)
        scale = tl.rsqrt(squares / size + eps)
        weight_ptr += group % groups * width
        bias_ptr += group % groups * width
        channel = start // positions
        for step in tl.static_range(STEPS):
            first = start + step * BLOCK
            at = first + tl.arange(0, BLOCK)
            x = tl.load(x_ptr + at, at < size, eviction_policy="evict_first")
            if LONG:  # the block meets two channels at most, so no element needs a division
                edge = (channel + 1) * positions
                gain, bias = _affine(weight_ptr, bias_ptr, channel, first < size, scale)
                next_gain, next_bias = _affine(weight_ptr, bias_ptr, channel + 1, edge < size, scale)
                y = tl.where(at < edge, (x - mean) * gain + bias, (x - mean) * next_gain + next_bias)
                channel += first + BLOCK >= edge
            else:
                gains, biases = _affine(weight_ptr, bias_ptr, at // positions, at < size, scale)
                y = (x - mean) * gains + biases
            silu = libdevice.fast_dividef(y, 1 + tl.exp2(y * -1.44269504))  # half the instructions of tl.sigmoid
            tl.store(out_ptr + at, silu, at < size, eviction_policy="evict_first")


@triton.jit
def _unset(slots_ptr, count, PDL: tl.constexpr):
    if PDL:
        gdc_launch_dependents()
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
    tuned = _tuned(x.device, triton.next_power_of_2(positions), channels, groups, batch, x.dtype)
    block, steps, pdl = tuned.get("BLOCK", 2048), tuned.get("STEPS", 4), tuned.get("PDL", False)
    chunks, warps = triton.cdiv(size, block * steps), tuned.get("num_warps", 8)
    polled = max(triton.next_power_of_2(chunks), 32 * warps)  # no two threads may poll one slot: they could disagree
    total, slots, lag = batch * groups * chunks, None, 0
    if chunks > 1:
        slots, lag = torch.empty(total, device=x.device, dtype=torch.int64), min(total, chunks + tuned.get("LAG", 512))
        _unset[(triton.cdiv(total, 1024),)](slots, total, pdl, launch_pdl=pdl)
    _group_norm_silu[(total + lag,)](
        x, weight, bias, out, slots, size, positions, eps, chunks, lag, groups, channels // groups,
        BLOCK=block, STEPS=steps, SLOTS=polled, LONG=positions >= block, PDL=pdl,
        num_warps=warps, launch_pdl=pdl,
    )  # fmt: skip
    return out


# Written by `ako tune`: the fastest settings, by compute capability and by the shape given to _tuned.
_TUNED = {}  # fmt: skip


@functools.cache
def _tuned(device, *shape):
    """Any other card or shape gets no settings, and so keeps the defaults."""
    card = torch.cuda.get_device_capability(device) if device.type == "cuda" and torch.version.cuda else device.type
    return _TUNED.get(card, {}).get(shape, {})
