"""Formats figures and users' text for the terminal and for Markdown."""

import os
import re
from collections import Counter
from statistics import median

from ako.common import stats
from ako.common.records.batch import Result
from ako.common.records.bench import Bench, CaseResult, Prediction
from ako.common.records.cases import label
from ako.common.records.common import Entry
from ako.common.records.model import Comparison, Gate, InModel
from ako.common.records.profile import Floor, Launch, MachineCode
from ako.common.records.scan import plain_name
from ako.common.records.stages import Validation
from ako.common.records.tuning import Tuning

MODEL_HEADER = ("Without", "With", "Speedup", "95% interval", "Runs of each")
LINE_HEADER = ("line", "stalls", "mostly", "global traffic", "uncoalesced", "bank conflicts", "source")
_MARKUP = re.compile(r"([\\`*\[\]|~$]|(?<!\w)_|_(?!\w))")
_PERCENT = "{:.0f}%"
_KERNEL_WIDTH = 48
_ROLES = {"activation": "freshly written", "weight": "cold", "pool": "cold and indexed"}
# A row of a profile: its title, the field of Launch, and the field's format.
_PROFILE_ROWS = (
    ("duration under ncu", "duration_us", "{:.1f} µs"),
    ("memory throughput", "memory_pct", _PERCENT),
    ("DRAM throughput", "dram_pct", _PERCENT),
    ("read from DRAM", "dram_read_bytes", "{:,.0f} bytes"),
    ("written to DRAM", "dram_written_bytes", "{:,.0f} bytes"),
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
    """Escape `text` as one line of Markdown, which is safe in a table's cell too."""
    line = " ".join(str(text).split()).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return _MARKUP.sub(r"\\\1", line)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def durations(*microseconds: float | None) -> list[str]:
    """Format the times of one row in one unit, which suits the shortest of them."""
    least = min((value for value in microseconds if value is not None), default=0.0)
    scale, unit = (1e6, "s") if least >= 1e7 else (1e3, "ms") if least >= 1e4 else (1, "µs")
    values = (None if value is None else value / scale for value in microseconds)
    return ["-" if v is None else f"{v:,.{2 if v < 10 else 1 if v < 1000 else 0}f} {unit}" for v in values]


def duration(microseconds: float | None) -> str:
    return durations(microseconds)[0]


def shortened(titles: dict[str, str], width: int) -> dict[str, str]:
    """Cut each kernel's title to `width`. Titles that would then be equal show where their full names differ."""

    def cut(text: str, limit: int) -> str:
        return text if len(text) <= limit else f"{text[: limit - 1]}…"

    groups: dict[str, list[str]] = {}
    for name, title in titles.items():
        groups.setdefault(cut(title, width), []).append(name)
    result: dict[str, str] = {}
    for title, names in groups.items():
        start = len(re.sub(r"[A-Za-z\d]*$", "", os.path.commonprefix(names)))  # noqa: RUF071
        head = cut(title, width // 2).removesuffix("…")
        marked = [cut(f"{head}…{name[start:]}", width) for name in names]
        if len(set(marked)) < len(names):
            marked = [f"{cut(title, width - 4)} #{number}" for number in range(1, len(names) + 1)]
        result |= dict(zip(names, marked if names[1:] else [title], strict=True))
    return result


def ratio(speedup: float | None) -> str:
    return "-" if speedup is None else f"{speedup:.2f}x"


def interval(bounds: tuple[float, float] | None, fine: bool = False) -> str:
    if not bounds:
        return "-"
    digits = 3 if fine or (bounds[0] > 0.9 and bounds[1] < 1.1) else 2
    return f"{bounds[0]:.{digits}f} - {bounds[1]:.{digits}f}"


def gain(speedup: float, bounds: tuple[float, float] | None) -> str:
    """Format a model's speedup, which needs one more digit than a kernel's: `1.012x (1.011 - 1.013)`."""
    return f"{speedup:.3f}x ({interval(bounds, True)})"


def change(case: CaseResult) -> str:
    """Format a case's result: `rows=38 bf16: 3.10 µs to 2.05 µs, 1.51x (1.50 - 1.53)`."""
    times = " to ".join(durations(case.baseline_us, case.solution_us))
    return f"{label(case.case)}: {times}, {ratio(case.speedup)} ({interval(case.interval)})"


def size(bytes_: float) -> str:
    return f"{bytes_ / 2**30:.2f} GiB" if bytes_ >= 10 << 30 else f"{bytes_ / 2**20:,.{0 if bytes_ >= 1e8 else 1}f} MiB"


def mean(bench: Bench) -> str:
    return ratio(bench.speedup) + (", weighted by calls" if any(case.calls for case in bench.cases) else "")


def prediction(found: Prediction) -> str:
    """Format a prediction: `1.012x (1.011 - 1.013), as its 96 calls take 1,200 µs less, of 101 ms in all`."""
    difference = f"{duration(abs(found.saved_us))} {'less' if found.saved_us > 0 else 'more'}"
    change = f"its {count(found.calls, 'call')} {'takes' if found.calls == 1 else 'take'} {difference}"
    if not found.speedup:
        return f"{change}; its whole time on this device is not known"
    return f"{gain(found.speedup, found.interval)}, as {change}, of {duration(found.model_us)} in all"


def in_model(found: InModel) -> str:
    """Format a result: `1.012x (1.011 - 1.013), of 101 ms; each of 96 calls saves 12.50 µs (11.90 to 13.10), …`."""
    digits = 4 if found.interval[1] - found.interval[0] < 0.002 else 3
    speedup, low, high = (f"{value:.{digits}f}" for value in (found.speedup, *found.interval))
    text = f"{speedup}x ({low} - {high}), of {duration(found.model_ms * 1e3)}"
    if found.saved_us is None or not found.saved_interval:
        return f"{text}, over {found.pairs} pairs of runs"
    saved = "{:.2f} µs ({:.2f} to {:.2f})".format(found.saved_us, *found.saved_interval)
    return f"{text}; each of {found.calls:,} calls saves {saved}, launch included"


def kernels(case: CaseResult) -> tuple[str, str]:
    """List the baseline's and the solution's kernels, each with its count and its share of the call."""
    titles = shortened({name: name for names in case.kernels.values() for name in names}, _KERNEL_WIDTH)

    def listed(side: str) -> str:
        shares, parts = case.shares.get(side, {}), []
        for name, launches in Counter(case.kernels.get(side, [])).items():
            times = f" x{launches}" if launches > 1 else ""
            share = f" {shares[name]:.0%}" if name in shares else ""
            parts.append(titles[name] + times + share)
        return ", ".join(parts) or "none"

    return listed("baseline"), listed("solution")


def context(cases: list[CaseResult]) -> str:
    """Say how the arguments arrive: `freshly written: x; cold: weight`. A part of an argument goes by its name."""
    groups = []
    for role, title in _ROLES.items():
        names = [re.split(r"[.\[]", name)[0] for case in cases for name, found in case.roles.items() if found == role]
        if names:
            groups.append(f"{title}: {', '.join(dict.fromkeys(names))}")
    return "; ".join(groups) or "no input is a tensor"


def recorded_speedups(iterations: list[Entry]) -> dict[int, str]:
    """Format each iteration's speedup, by its run. Beside times in context, the isolated ones are marked."""
    mixed = any(entry.in_context for entry in iterations)
    return {
        entry.run: ratio(entry.speedup) + (" (isolated)" if mixed and entry.speedup and not entry.in_context else "")
        for entry in iterations
    }


def checked(bench: Bench) -> str:
    """Count what passed: `4 cases, 64 grid points and 37 generated inputs`."""
    counts = (sum(bool(case.correct) for case in bench.cases), bench.grid_passed, bench.generated_passed)
    parts = [count(n, noun) for n, noun in zip(counts, ("case", "grid point", "generated input"), strict=True) if n]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]])) or "that input"


def skipped(bench: Bench) -> str:
    """List the first inputs that were skipped, each with its reason."""
    first, rest = bench.skipped[:3], bench.skipped[3:]
    named = [f"{remark.input} ({remark.reason.removesuffix('.')})" for remark in first]
    return "; ".join(named) + (f"; and {len(rest):,} more" if rest else "")


def case_cells(case: CaseResult) -> dict[str, str]:
    """Return a case's row, by the titles of the columns."""
    baseline, solution, launch = durations(case.baseline_us, case.solution_us, case.launch_us.get("solution"))
    return {
        "case": label(case.case),
        "calls": "-" if case.calls is None else f"{case.calls:,}",
        "baseline": baseline,
        "solution": solution,
        "speedup": ratio(case.speedup),
        "95% interval": interval(case.interval),
        "vs best": ratio(case.speedup_over_best),
        "GB/s": f"{case.gbps:.{0 if case.gbps >= 10 else 1}f}" if case.gbps else "-",
        "of peak": f"{case.of_peak:.0%}" if case.of_peak else "-",
        "TFLOP/s": f"{case.tflops:.3g}" if case.tflops else "-",
        "launch": launch,
        "checked as": label(case.checked_as) if case.checked_as else "",
        "verdict": case.verdict or ("correct" if case.correct else "skipped"),
    }


def table_rows(cases: list[CaseResult]) -> list[dict[str, str]]:
    """Return each case's row, with one for each of its passes beneath."""
    rows = []
    for case in cases:
        rows.append(case_cells(case))
        rows += [case_cells(part) | {"case": f"  {name}"} for name, part in case.passes.items()]
    return rows


def case_rows(bench: Bench) -> tuple[list[str], list[list[str]]]:
    """Return the header and the rows of a report's table of cases, without the columns that would be empty."""
    rows = [{title: cell or "-" for title, cell in row.items()} for row in table_rows(bench.cases)]
    filled = [title for title in rows[0] if any(row[title] != "-" for row in rows)]
    titles = [title for title in filled if title not in ("vs best", "TFLOP/s", "launch")]
    return [title[0].upper() + title[1:] for title in titles], [[row[title] for title in titles] for row in rows]


def _method(bench: Bench) -> str:
    if bench.in_context:
        return f"Timed in context, between a producer and a consumer kernel ({context(bench.cases)})."
    if bench.device == "cpu":
        return "There is no GPU: these are CPU times, by the wall clock."
    return "Timed in isolation, back to back on cold inputs. In a model the gain can be smaller, or a loss."


def timing_note(bench: Bench) -> str:
    if bench.speedup:
        return _method(bench) + (" Both sides ran under torch.compile." if bench.compiled else "")
    if bench.verdict == "untimed":
        return "Not timed: there is no GPU, and Triton kernels ran in the interpreter."
    return "Not timed."


def model_row(comparison: Comparison) -> list[str]:
    times, estimate = (median(arm) for arm in (comparison.before_ms, comparison.after_ms)), comparison.estimate
    figures = [f"{estimate.speedup:.3f}x", interval((estimate.low, estimate.high), True), str(len(comparison.after_ms))]
    return [*(f"{time:,.1f} ms" if time >= 10 else f"{time:.3g} ms" for time in times), *figures]


def diffusion_threshold(total: Comparison | None) -> str:
    """Say whether a diffusion model's gain is enough for a pull request to SGLang, which goes by the whole request."""
    asked, least = "the 1.5% end to end that SGLang asks of a diffusion pull request", 1 / (1 - 0.015)
    if not total:
        return f"The perf dump has no total time to compare with {asked}."
    if total.estimate.low >= least:
        return f"The gain meets {asked}."
    if total.estimate.high < least:
        return f"It falls short of {asked}."
    return f"The interval leaves open whether the gain meets {asked}."


def machine(identity: dict[str, str]) -> str:
    device = f"{identity['gpu']}, driver {identity['driver']}" if "gpu" in identity else "No GPU"
    device += ", on another machine" if "remote" in identity else ""
    names = {"python": "Python", "torch": "torch", "triton": "Triton", "ako": "ako"}
    return f"{device}; " + ", ".join(f"{title} {identity.get(name, 'unknown')}" for name, title in names.items())


def gate_rows(validation: Validation, inner: str) -> list[tuple[str, Gate]]:
    """List the gates, then the model's checks that its own row does not show, titled by the format `inner`."""
    checks = validation.model.checks if validation.model else []
    told = validation.gates[-1].detail
    return [(gate.name, gate) for gate in validation.gates] + [
        (inner.format(check.name), check) for check in checks if not told.endswith(check.detail)
    ]


def _code_cells(code: MachineCode) -> dict[str, str]:
    loads, stores = (", ".join(f"{n} x {bits} bit" for bits, n in kind.items()) for kind in (code.loads, code.stores))
    counts = {"tensor-core instructions": code.tensor_core, "async copies": code.async_copies}
    counts |= {"pipeline stages": code.stages or 0, "barriers": code.barriers}
    cells = {"instructions in the code": f"{code.instructions:,}", "global loads": loads, "global stores": stores}
    return cells | {title: str(count or "") for title, count in counts.items()}


def floor(found: Floor) -> str:
    least, taken = durations(found.floor_us, found.solution_us)
    distance = ratio(found.solution_us / found.floor_us)
    return f"The case's {found.set_by} set a floor of {least}. The solution takes {taken}, {distance} the floor."


def _occupancy_limit(launch: Launch) -> str:
    if launch.occupancy_limit_pct is None or not launch.occupancy_limited_by:
        return ""
    return f"{launch.occupancy_limit_pct:.0f}%, by {' and '.join(launch.occupancy_limited_by)}"


def profile_rows(launches: list[Launch]) -> list[list[str]]:
    """Return a row for each thing that is known of any launch: its title, then a cell for each launch."""
    titles = shortened({launch.kernel: plain_name(launch.kernel) for launch in launches}, _KERNEL_WIDTH)
    rows = [["kernel", *(titles[launch.kernel] for launch in launches)]]
    for title, name, style in _PROFILE_ROWS:
        values = [getattr(launch, name) for launch in launches]
        rows.append([title, *("" if value is None else style.format(value) for value in values)])
    codes = [_code_cells(launch.code) if launch.code else {} for launch in launches]
    rows += [[title, *(code.get(title, "") for code in codes)] for title in max(codes, key=len, default={})]
    stalls = (", ".join(f"{name} {share:.0%}" for name, share in launch.stalls.items()) for launch in launches)
    rows.append(["occupancy at most", *map(_occupancy_limit, launches)])
    rows += [["main stalls", *stalls], ["bottleneck", *(launch.bottleneck for launch in launches)]]
    return [row for row in rows if any(row[1:])]


def line_rows(launch: Launch) -> list[list[str]]:
    """Return a row under LINE_HEADER for each line."""
    rows = []
    for line in launch.lines:
        shares = line.stalled, line.uncoalesced, line.conflicts
        stalled, uncoalesced, conflicts = (f"{share:.0%}" if share >= 0.01 else "" for share in shares)
        traffic = size(line.global_bytes) if line.global_bytes >= 1 << 20 else f"{line.global_bytes:,} bytes"
        cells = [stalled, stalled and line.stall, traffic if line.global_bytes else "", uncoalesced, conflicts]
        rows.append([f"{line.file}:{line.number}", *cells, line.text])
    return rows


def main_launch(launches: list[Launch]) -> Launch:
    return max(launches, key=lambda launch: launch.duration_us or 0)


def bottleneck(side: str, launches: list[Launch]) -> str:
    main = main_launch(launches)
    which = f" This is the longest of its {len(launches)} launches." if len(launches) > 1 else ""
    return f"The {side}'s bottleneck is {main.bottleneck}: {main.because}.{which}"


def speedup(result: Result | None) -> float | None:
    """Return one speedup for a task. For a search, it is over the settings that it began with."""
    if isinstance(result, Tuning):
        found = [choice.speedup for choice in result.choices if choice.speedup]
        return stats.geometric_mean(found) if found else None
    bench = result.bench if isinstance(result, Validation) else result
    return bench.speedup if bench else None
