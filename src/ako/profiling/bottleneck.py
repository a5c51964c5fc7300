"""Names a launch's bottleneck from its counters, and suggests what to try."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from ako.common.records.bench import CaseResult
from ako.common.records.profile import Architecture, Floor, Launch, Line

_BUSY_PCT = 60
_NEAR_FLOOR = 0.8
_MUCH = 0.4
_NEARLY_ALL = 0.9
_SPILLS = "Registers spill to local memory: use a smaller tile or more warps."
_FEWER_BYTES = "Only moving fewer bytes helps much: fuse with a neighbour, or read inputs once."
_LESS_WORK = "Little is left but less work: skipping masked tiles, or fusing the epilogue."
_STALL_ADVICE = {
    "long_scoreboard": "Warps wait for global memory: issue every load before the first use, and load more per thread.",
    "short_scoreboard": "Warps wait for shared memory or special functions: reduce across fewer warps.",
    "barrier": "Warps wait for each other: use fewer warps for each block, or fewer reductions.",
    "lg_throttle": "Too many narrow memory instructions: give each thread 16 contiguous bytes.",
    "mio_throttle": "The shared-memory queue is full: avoid layout conversions and transposes.",
    "math_pipe_throttle": "One arithmetic unit is saturated: replace divisions, and avoid 64-bit arithmetic.",
}


class _Limit(NamedTuple):
    name: str
    evidence: str
    remedy: str


def _on_line(launch: Launch, amount: Callable[[Line], float]) -> str:
    line = max(launch.lines, key=amount, default=None)
    return f", most on {line.file}:{line.number}" if line and amount(line) else ""


def _waste(launch: Launch) -> Iterator[_Limit]:
    """Yield the kinds of needless memory traffic that the launch has much of."""
    if (launch.local_share or 0) >= _MUCH:
        yield _Limit("register spills", f"{launch.local_share:.0%} of its traffic is to local memory", _SPILLS)
    if (launch.uncoalesced or 0) >= _MUCH:
        where = _on_line(launch, lambda line: line.uncoalesced * line.global_bytes)
        yield _Limit(
            "uncoalesced accesses",
            f"{launch.uncoalesced:.0%} of the sectors that it asks for are in excess{where}",
            "Make neighbouring threads touch neighbouring addresses, or go through shared memory.",
        )
    if (launch.conflicts or 0) >= _MUCH and {"mio_throttle", "short_scoreboard"} & set(launch.stalls):
        where = _on_line(launch, lambda line: line.conflicts)
        yield _Limit(
            "bank conflicts",
            f"they cause {launch.conflicts:.0%} of its shared-memory requests{where}",
            "Pad or swizzle the tile in shared memory. In Triton, avoid transposes and layout conversions.",
        )


def _busy_unit(launch: Launch, memory: float, compute: float) -> Iterator[_Limit]:
    dram = launch.dram_pct
    if compute > memory:
        if (launch.tensor_pct or 0) >= 0.8 * compute:
            yield _Limit("tensor cores", f"they are busy {launch.tensor_pct:.0f}% of the time", _LESS_WORK)
        if (launch.float64_pct or 0) >= 0.8 * compute:
            remedy = "Compute in float32. In C++, a literal such as 0.5 is a double."
            yield _Limit("float64 arithmetic", f"its units are busy {launch.float64_pct:.0f}% of the time", remedy)
        remedy = "Execute fewer instructions: hoist index arithmetic, multiply by reciprocals."
        yield _Limit("compute", f"the multiprocessors run at {compute:.0f}% of peak", remedy)
    if dram is not None and dram >= 0.8 * memory:
        yield from (limit for limit in _waste(launch) if limit.name == "register spills")
        yield _Limit("memory bandwidth", f"DRAM runs at {dram:.0f}% of peak", _FEWER_BYTES)
    yield from _waste(launch)
    if dram is None:
        remedy = "Move fewer bytes: fuse with a neighbour, or read inputs once."
        yield _Limit("memory", f"the busiest part of the memory system runs at {memory:.0f}% of peak", remedy)
    else:
        evidence = f"the caches run at {memory:.0f}% of peak and DRAM at {dram:.0f}%"
        yield _Limit("cache bandwidth", evidence, "Keep reused data in registers or in shared memory.")


def _idleness(launch: Launch, memory: float, compute: float) -> Iterator[_Limit]:
    blocks, processors = launch.blocks, launch.multiprocessors
    if blocks and processors and blocks < _NEARLY_ALL * processors:
        yield _Limit(
            "too few blocks",
            f"{blocks:.0f} blocks leave {1 - blocks / processors:.0%} of the {processors:.0f} multiprocessors idle",
            "Split the work over more programs, use more warps for each, or fuse it with a neighbour.",
        )
    if blocks and processors and launch.threads and blocks > 64 * processors and launch.threads <= 64:
        yield _Limit(
            "too many small blocks",
            f"{blocks:,.0f} blocks of {launch.threads:.0f} threads, with memory at {memory:.0f}% of peak",
            "Blocks end faster than they can be started: give each program more rows or a wider tile.",
        )
    yield from _waste(launch)
    has_waiting_blocks = not (blocks and processors) or blocks > processors
    if (launch.occupancy_limit_pct or 100) <= 25 and has_waiting_blocks:
        limits = " and ".join(launch.occupancy_limited_by) or "registers or shared memory"
        yield _Limit(
            "low occupancy",
            f"occupancy is capped at {launch.occupancy_limit_pct:.0f}% by {limits}",
            "Use smaller tiles or fewer stages, so that more blocks fit on a multiprocessor.",
        )
    for stall, share in list(launch.stalls.items())[:1]:
        where = _on_line(launch, lambda line: line.stalled)
        evidence = f"memory runs at {memory:.0f}% of peak and compute at {compute:.0f}%"
        yield _Limit(
            "latency", f"{evidence}; {share:.0%} of the stalls are {stall}{where}", _STALL_ADVICE.get(stall, "")
        )


def diagnose(launch: Launch, architecture: Architecture | None = None) -> Launch:
    """Add the bottleneck and advice. `architecture` is the one that a kernel was compiled for, and did not run on.

    The first rule that has its evidence applies. One whose metric is missing has none.
    """
    memory, compute = launch.memory_pct, launch.compute_pct
    advice = [_SPILLS] if (launch.spills or launch.spill_bytes) and (launch.local_share or 1) >= 0.05 else []
    if memory is None or compute is None:
        if architecture and (launch.shared_bytes or 0) > architecture.shared_bytes:
            room = f"{architecture.name}'s {architecture.shared_bytes >> 10} KiB"
            advice.append(f"It needs more shared memory than {room}: use smaller tiles or fewer stages.")
        return replace(launch, advice=advice)
    if 0 < (launch.bytes_per_sector or 0) < 16:
        advice.append(f"Loads use {launch.bytes_per_sector:.0f} of each sector's 32 bytes: make them contiguous.")
    rules = _busy_unit if max(memory, compute) >= _BUSY_PCT else _idleness
    if not (limit := next(rules(launch, memory, compute), None)):
        return replace(launch, advice=advice)
    if limit.name in ("low occupancy", "cache bandwidth"):
        advice += [_STALL_ADVICE.get(name, "") for name in list(launch.stalls)[:1]]
    advice = [text for text in dict.fromkeys([limit.remedy, *advice]) if text]
    return replace(launch, bottleneck=limit.name, because=limit.evidence, advice=advice)


def floor(case: CaseResult) -> Floor | None:
    """Return the floor of a timed case. Its bytes count only where a copy's rate bounds them, as in `of_peak`."""
    shares = {"bytes": case.of_peak, "FLOPs": case.tflops and case.peak_tflops and case.tflops / case.peak_tflops}
    share, set_by = max((share or 0, name) for name, share in shares.items())
    return Floor(case.solution_us * min(share, 1), case.solution_us, set_by) if share and case.solution_us else None


def beside_bench(launch: Launch, found: Floor) -> Launch:
    """Let the measured time overrule the counters. For one launch, ncu misses the stores that stay in L2."""
    if (share := found.floor_us / found.solution_us) < _NEAR_FLOOR:
        return launch
    name, peak, remedy = (
        ("memory bandwidth", "a copy's rate", _FEWER_BYTES)
        if found.set_by == "bytes"
        else ("tensor cores", "the peak FLOP/s", _LESS_WORK)
    )
    return replace(launch, bottleneck=name, because=f"ako bench measured {share:.0%} of {peak}", advice=[remedy])
