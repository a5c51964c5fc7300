import functools

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

LOG2_E = tl.constexpr(1.4426950408889634)
UNSET = tl.constexpr(-1)  # no arithmetic gives these bits, not even for a NaN
LINE = tl.constexpr(16)  # slots in a cache line. A group has one line for its result, then a slot for each block.


@triton.jit
def _publish(slot_ptr, first, second):
    """Both numbers go in one word, so that whoever sees it set has them whole."""
    low, high = first.to(tl.uint32, bitcast=True).to(tl.int64), second.to(tl.uint32, bitcast=True).to(tl.int64)
    tl.atomic_xchg(slot_ptr, low | high << 32, sem="relaxed")


@triton.jit
def _unpack(words):
    return words.to(tl.int32).to(tl.float32, bitcast=True), (words >> 32).to(tl.int32).to(tl.float32, bitcast=True)


@triton.jit
def _moments(x_ptr, count, BLOCK: tl.constexpr):
    """The mean, and the sum of the squared distances from it. Distances from the first value give both in one pass."""
    at, pivot = tl.arange(0, BLOCK), tl.load(x_ptr).to(tl.float32)
    distances = tl.where(at < count, tl.load(x_ptr + at, at < count) - pivot, 0.0)
    total, squares = tl.sum(distances), tl.sum(distances * distances)
    return pivot + total / count, tl.maximum(squares - total * (total / count), 0.0)


@triton.jit
def _combine(slots_ptr, size, BLOCK: tl.constexpr, SLOTS: tl.constexpr):
    """A group's moments from those of its blocks, once all are there."""
    slot = tl.arange(0, SLOTS)
    counts = tl.clamp(size - slot.to(tl.int64) * BLOCK + 0.0, 0.0, BLOCK)
    words = tl.load(slots_ptr + slot, counts > 0, other=0, volatile=True)
    while tl.max((words == UNSET).to(tl.int32)) > 0:
        words = tl.load(slots_ptr + slot, counts > 0, other=0, volatile=True)
    means, squares = _unpack(words)
    mean = tl.sum(means * counts) / size
    return mean, tl.sum(squares + counts * (means - mean) * (means - mean))


@triton.jit
def _normalise(
    x_ptr, weight_ptr, bias_ptr, out_ptr, result_ptr, first, size, positions, eps,
    width: tl.constexpr, BLOCK: tl.constexpr, RUN: tl.constexpr,
):  # fmt: skip
    """The block that starts at `first` in its group. All loads go out before any is needed."""
    at = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, at < size - first, eviction_policy="evict_first")
    # A block that is no longer than a channel meets two at most, so no element needs a division.
    channel = first // positions if RUN else (first + at) // positions
    weight, bias = tl.load(weight_ptr + channel, channel < width), tl.load(bias_ptr + channel, channel < width)
    if RUN:
        more = channel + 1 < width
        next_weight, next_bias = tl.load(weight_ptr + channel + 1, more), tl.load(bias_ptr + channel + 1, more)
    if result_ptr is None:  # the group is this one block
        mean, squares = _moments(x_ptr, size, BLOCK)
    else:
        word = tl.load(result_ptr)  # nearly always set by now, and then in L1 for the SM's other programs
        while word == UNSET:
            word = tl.load(result_ptr, volatile=True)
        mean, squares = _unpack(word)
    scale = tl.rsqrt(squares / size + eps)
    weight, bias = weight * scale, bias.to(tl.float32)
    if RUN:  # so many neighbours always share their channel
        before = tl.arange(0, BLOCK // RUN)[:, None] * RUN < (channel + 1) * positions - first
        weight, bias = tl.where(before, weight, next_weight * scale), tl.where(before, bias, next_bias.to(tl.float32))
        x = x.reshape(BLOCK // RUN, RUN)
    y = ((x - mean) * weight + bias).reshape(BLOCK)
    # Half the instructions of tl.sigmoid. The GPU's tanh takes fewer still, but gives 0 for a channel with a low bias.
    silu = libdevice.fast_dividef(y, 1 + tl.exp2(y * -LOG2_E))
    tl.store(out_ptr + at, silu, at < size - first, eviction_policy="evict_first")


@triton.jit
def _group(step, lag, blocks: tl.constexpr, REVERSE: tl.constexpr):
    """The kernel before has left the last groups in L2, and the next one will want the first."""
    return (tl.num_programs(0) - lag - 1 - step if REVERSE else step) // blocks


@triton.jit
def _group_norm_silu(
    x_ptr, weight_ptr, bias_ptr, out_ptr, slots_ptr, size, positions, eps, lag,
    groups: tl.constexpr, width: tl.constexpr, blocks: tl.constexpr, stride: tl.constexpr,
    BLOCK: tl.constexpr, SLOTS: tl.constexpr, RUN: tl.constexpr, REVERSE: tl.constexpr,
):  # fmt: skip
    """A program measures one block, and normalises the one `lag` before, which is still in L2.

    It waits only for earlier programs, so the launch cannot deadlock.
    """
    step = tl.program_id(0)
    new_group, new_block = _group(step, lag, blocks, REVERSE).to(tl.int64), step % blocks
    new_ptr, count = x_ptr + new_group * size + new_block * BLOCK, size - new_block * BLOCK
    measures = step < tl.num_programs(0) - lag
    if step >= lag:
        group, first = _group(step - lag, lag, blocks, REVERSE), (step - lag) % blocks * BLOCK
        start, channel = group.to(tl.int64) * size + first, group % groups * width
        _normalise(
            x_ptr + start, weight_ptr + channel, bias_ptr + channel, out_ptr + start,
            None if slots_ptr is None else slots_ptr + group * stride,
            first, size, positions, eps, width, BLOCK, RUN,
        )  # fmt: skip
    if slots_ptr is not None and measures:
        result_ptr = slots_ptr + new_group * stride
        _publish(result_ptr + LINE + new_block, *_moments(new_ptr, tl.minimum(count, BLOCK), BLOCK))
        if new_block == blocks - 1:  # only one reads all the slots: if each did, L2 would be the bottleneck
            _publish(result_ptr, *_combine(result_ptr + LINE, size, BLOCK, SLOTS))


@triton.jit
def _unset(slots_ptr, count):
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
    assert size < 2**31, "a group is too large"
    tuned = _tuned(x.device, triton.next_power_of_2(positions), channels, groups, batch, x.dtype)
    block = tuned.get("BLOCK", min(32768, max(4096, triton.next_power_of_2(size) // 512)))  # few slots to combine
    warps = tuned.get("num_warps", block // 1024)
    blocks, slots, lag = triton.cdiv(size, block), None, 0
    steps, stride = batch * groups * blocks, LINE.value * (1 + triton.cdiv(blocks, LINE.value))
    if blocks > 1:
        slots = torch.empty(batch * groups * stride, device=x.device, dtype=torch.int64)
        _unset[(triton.cdiv(len(slots), 1024),)](slots, len(slots))
        lag = min(steps, blocks + tuned.get("LAG_MB", 10) * 2**20 // (block * x.itemsize))
    polled = max(triton.next_power_of_2(blocks), 32 * warps)  # no two threads may poll one slot: they could disagree
    _group_norm_silu[(steps + lag,)](
        x, weight, bias, out, slots, size, positions, eps, lag, groups, channels // groups, blocks, stride,
        BLOCK=block, SLOTS=polled, RUN=min(8, positions & -positions) if positions >= block else 0,
        REVERSE=tuned.get("REVERSE", False), num_warps=warps, maxnreg=tuned.get("maxnreg", 64),
    )  # fmt: skip
    return out


# Written by `ako tune`: the fastest settings, by GPU model and by the shape given to _tuned.
_TUNED = {
    "NVIDIA H100 80GB HBM3": {
        (8192, 3072, 32, 1, torch.bfloat16): {
            "BLOCK": 4096, "LAG_MB": 18, "num_warps": 4, "maxnreg": 48, "REVERSE": True,
        },
        (8192, 6144, 32, 1, torch.bfloat16): {
            "BLOCK": 4096, "LAG_MB": 14, "num_warps": 4, "maxnreg": 56, "REVERSE": True,
        },
        (32, 3072, 32, 1, torch.bfloat16): {"BLOCK": 4096, "num_warps": 16, "maxnreg": 56, "REVERSE": False},
        (16384, 3072, 32, 1, torch.bfloat16): {
            "BLOCK": 4096, "LAG_MB": 14, "num_warps": 4, "maxnreg": 56, "REVERSE": True,
        },
        (8192, 3840, 32, 1, torch.bfloat16): {
            "BLOCK": 4096, "LAG_MB": 18, "num_warps": 4, "maxnreg": 56, "REVERSE": True,
        },
        (32768, 1536, 32, 1, torch.bfloat16): {
            "BLOCK": 4096, "LAG_MB": 14, "num_warps": 4, "maxnreg": 56, "REVERSE": True,
        },
        (32768, 3072, 32, 1, torch.bfloat16): {
            "BLOCK": 4096, "LAG_MB": 14, "num_warps": 4, "maxnreg": 56, "REVERSE": True,
        },
    },
}  # fmt: skip


@functools.cache
def _tuned(device, *shape):
    """Any other GPU or shape gets no settings, and so keeps the defaults."""
    gpu = torch.cuda.get_device_properties(device).name if device.type == "cuda" else device.type
    return _TUNED.get(gpu, {}).get(shape, {})
