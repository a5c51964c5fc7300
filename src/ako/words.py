"""Figures and users' text, as they are written in the terminal and in Markdown."""

import re

from ako.records.bench import Bench, CaseResult
from ako.records.cases import label
from ako.records.profile import Launch

_MARKUP = re.compile(r"([\\`*\[\]|~$]|(?<!\w)_|_(?!\w))")
_PERCENT = "{:.0f}%"
# A row of a profile: its title, the field of Launch, and the field's format.
_PROFILE_ROWS = (
    ("duration under ncu", "duration_us", "{:.1f} µs"),
    ("memory throughput", "memory_pct", _PERCENT),
    ("DRAM throughput", "dram_pct", _PERCENT),
    ("compute throughput", "compute_pct", _PERCENT),
    ("occupancy", "occupancy_pct", _PERCENT),
    ("blocks", "blocks", "{:,.0f}"),
    ("threads in a block", "threads", "{:.0f}"),
    ("registers", "registers", "{:.0f}"),
    ("spills", "spills", "{:,.0f}"),
    ("spills", "spill_bytes", "{:,.0f} bytes"),
    ("shared memory", "shared_bytes", "{:,.0f} bytes"),
)


def markdown(text: object) -> str:
    """One line that renders as `text`, in a table's cell too."""
    line = " ".join(str(text).split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP.sub(r"\\\1", line)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return "-"
    value, unit = (microseconds / 1000, "ms") if microseconds >= 10_000 else (microseconds, "µs")
    return f"{value:.{2 if value < 10 else 1 if value < 1000 else 0}f} {unit}"


def ratio(speedup: float | None) -> str:
    return "-" if speedup is None else f"{speedup:.2f}x"


def interval(bounds: tuple[float, float] | None) -> str:
    if not bounds:
        return "-"
    digits = 3 if bounds[0] > 0.9 and bounds[1] < 1.1 else 2
    return f"{bounds[0]:.{digits}f} - {bounds[1]:.{digits}f}"


def change(case: CaseResult) -> str:
    """`38 x 4096 bf16: 3.10 µs to 2.05 µs, 1.51x (1.50 - 1.53)`"""
    times = f"{duration(case.baseline_us)} to {duration(case.solution_us)}"
    return f"{label(case.case)}: {times}, {ratio(case.speedup)} ({interval(case.interval)})"


def kernels(names: list[str]) -> str:
    return (
        ", ".join(f"{name} x{n}" if (n := names.count(name)) > 1 else name for name in dict.fromkeys(names)) or "none"
    )


def checked(bench: Bench) -> str:
    """`4 cases, 64 grid points and 37 generated inputs`"""
    counts = (sum(bool(case.correct) for case in bench.cases), bench.grid_passed, bench.generated_passed)
    parts = [count(n, noun) for n, noun in zip(counts, ("case", "grid point", "generated input"), strict=True) if n]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]])) or "that input"


def profile_rows(launches: list[Launch]) -> list[list[str]]:
    """A row for each thing that is known of any launch: its title, then a cell for each launch."""
    rows = [["kernel", *(launch.kernel for launch in launches)]]
    for title, name, style in _PROFILE_ROWS:
        values = [getattr(launch, name) for launch in launches]
        rows.append([title, *("" if value is None else style.format(value) for value in values)])
    stalls = (", ".join(f"{name} {share:.0%}" for name, share in launch.stalls.items()) for launch in launches)
    rows += [["main stalls", *stalls], ["bottleneck", *(launch.bottleneck for launch in launches)]]
    return [row for row in rows if any(row[1:])]


def main_launch(launches: list[Launch]) -> Launch:
    return max(launches, key=lambda launch: launch.duration_us or 0)
