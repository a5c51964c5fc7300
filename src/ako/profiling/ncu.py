"""Runs Nsight Compute, and parses its reports."""

import csv
import io
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ako.common.errors import SetupError
from ako.common.files import Tree
from ako.common.records.profile import Launch
from ako.profiling import source_lines
from ako.system import machine, process

_PEAK = ".avg.pct_of_peak_sustained_elapsed"
# A field of Launch -> its metric on the raw page, and its label on the details page.
_FIELDS = {
    "duration_us": ("gpu__time_duration.sum", "Duration"),
    "memory_pct": (f"gpu__compute_memory_throughput{_PEAK}", "Memory Throughput"),
    "dram_pct": (f"gpu__dram_throughput{_PEAK}", "DRAM Throughput"),
    "compute_pct": (f"sm__throughput{_PEAK}", "Compute (SM) Throughput"),
    "tensor_pct": (f"sm__pipe_tensor_cycles_active{_PEAK}", ""),
    "occupancy_pct": ("sm__warps_active.avg.pct_of_peak_sustained_active", "Achieved Occupancy"),
    "occupancy_limit_pct": ("sm__maximum_warps_per_active_cycle_pct", "Theoretical Occupancy"),
    "blocks": ("launch__grid_size", "Grid Size"),
    "threads": ("launch__block_size", "Block Size"),
    "multiprocessors": ("launch__sm_count", "# SMs"),
    "registers": ("launch__registers_per_thread", "Registers Per Thread"),
    "shared_bytes": ("launch__shared_mem_per_block_dynamic", "Dynamic Shared Memory Per Block"),
    "instructions": ("smsp__inst_executed.sum", "Executed Instructions"),
    "bytes_per_sector": ("smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.ratio", ""),
    "dram_read_bytes": ("dram__bytes_read.sum", ""),
    "dram_written_bytes": ("dram__bytes_write.sum", ""),
    "float64_pct": (f"sm__pipe_fp64_cycles_active{_PEAK}", ""),
}
# What bounds the blocks on a multiprocessor, likewise.
_BLOCK_LIMITS = {
    "registers": ("launch__occupancy_limit_registers", "Block Limit Registers"),
    "shared memory": ("launch__occupancy_limit_shared_mem", "Block Limit Shared Mem"),
    "barriers": ("launch__occupancy_limit_barriers", "Block Limit Barriers"),
    "the limit on blocks": ("launch__occupancy_limit_blocks", "Block Limit SM"),
    "the limit on warps": ("launch__occupancy_limit_warps", "Block Limit Warps"),
}
MAX_LAUNCHES = 64
_SECTORS, _LOCAL_SECTORS = "memory_l2_theoretical_sectors_global", "memory_l2_theoretical_sectors_local"
_SHARED = "memory_l1_wavefronts_shared"
_STATIC_SHARED = ("launch__shared_mem_per_block_static", "Static Shared Memory Per Block")
_SPILLS = ("smsp__sass_inst_executed_op_local_ld.sum", "smsp__sass_inst_executed_op_local_st.sum")
_SECTIONS = ("SpeedOfLight", "LaunchStats", "Occupancy", "WarpStateStats", "SourceCounters")
_EXTRA = (
    *_SPILLS,
    *(_FIELDS[name][0] for name in ("tensor_pct", "float64_pct", "instructions", "bytes_per_sector")),
    *(_FIELDS[name][0] for name in ("dram_read_bytes", "dram_written_bytes")),
)
_STALL = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
# The details page has no metric for the tensor cores, only this sentence.
_TENSOR_RULE = re.compile(r"(?=Tensor|.*dominated by its '?Tensor).*?highest-utilized pipeline \(([\d.]+)%")
_SCALES = {"ns": 1e-3, "nsecond": 1e-3, "ms": 1e3, "msecond": 1e3, "s": 1e6, "second": 1e6}
_SCALES |= {"Kbyte": 1e3, "Mbyte": 1e6, "Gbyte": 1e9}


def wrapper(ncu: str, report: Path) -> list[str]:
    """Return the ncu command line for a program that marks its launches with cudaProfilerStart and cudaProfilerStop."""
    sections = [word for section in _SECTIONS for word in ("--section", section)]
    options = ["--profile-from-start", "off", "--clock-control", "none", "--launch-count", str(MAX_LAUNCHES)]
    options += ["--import-source", "on", "--metrics", ",".join(_EXTRA)]
    options += ["--force-overwrite", "--export", str(report).replace("%", "%%")]
    return ["env", f"NVCC_APPEND_FLAGS={os.environ.get('NVCC_APPEND_FLAGS', '')} -lineinfo", ncu, *sections, *options]


def require_report(output: str, report: Path) -> None:
    """Explain why ncu wrote no report, if it wrote none. It exits with 0 in several such cases."""
    if "ERR_NVGPUCTRPERM" in output:
        raise SetupError(
            "Not profiled: ncu may not read the GPU's counters (ERR_NVGPUCTRPERM).", machine.NCU_PERMISSION_HINT
        )
    if errors := [line for line in output.splitlines() if line.startswith("==ERROR==")]:
        raise SetupError(f"Not profiled: {' '.join(errors)}", "Stop other profilers, and match ncu to the driver.")
    if not report.is_file():
        raise SetupError("Not profiled: the call launched no kernel.", "Choose another --case, or check `entry`.")


def read(path: Path, own: Tree | None = None) -> list[Launch]:
    """Return the launches in a .ncu-rep or .ncu-repz file, the longest with its lines, or those in a CSV export.

    `own` holds the files of the side that ran.
    """
    if not path.is_file():
        raise SetupError(f"There is no file {path}.", "Name a .ncu-rep or .ncu-repz file, or a CSV export of one.")
    if path.suffix not in (".ncu-rep", ".ncu-repz"):
        data = path.read_bytes()
        return parse(data.decode(json.detect_encoding(data), "replace"))
    launches = parse(_export(path, "--page", "raw"))
    longest = max(range(len(launches)), key=lambda index: launches[index].duration_us or 0)
    with suppress(SetupError):  # `missing_lines` says so
        page = _export(path, *source_lines.OPTIONS, "--launch-skip", str(longest), "--launch-count", "1")
        launches[longest] = replace(launches[longest], lines=source_lines.parse(page, own or {}))
    return launches


def _export(path: Path, *options: str) -> str:
    ncu = machine.tool("ncu")
    if not ncu:
        raise SetupError(
            f"Reading a {path.suffix} file needs ncu.", "Install Nsight Compute, or export the report as CSV."
        )
    words = ["--import", str(path.resolve()), "--csv", "--print-units", "base", *options]
    with tempfile.TemporaryDirectory() as folder:
        export = Path(folder, "export.csv")
        command = ["sh", "-c", 'exec "$@" > "$0"', str(export), ncu, *words]
        done = process.run(command, Path.cwd(), {**os.environ, "LC_ALL": "C"}, 120)
        if done.status != 0:
            said = process.last_lines(done.output + export.read_text(errors="replace"), 3)
            raise SetupError(f"ncu cannot read {path}: {said}", "Profile again, or use the ncu that wrote it.")
        return export.read_bytes().decode(errors="replace")


def missing_metrics(launches: list[Launch]) -> list[str]:
    """Say what cannot be diagnosed, because an export is old or partial or the chip does not report it."""
    notes = []
    for names, consequence in (
        (("memory_pct", "compute_pct"), "so no bottleneck is named. Profile again with --section SpeedOfLight"),
        (("dram_pct",), "so DRAM is not told apart from the caches. Chips with shared system memory do not report it"),
    ):
        if missing := [_FIELDS[name][0] for name in names if any(getattr(one, name) is None for one in launches)]:
            notes.append(f"The profile lacks {' and '.join(missing)}, {consequence}.")
    return notes[:1]


def missing_lines(launches: list[Launch]) -> list[str]:
    if any(launch.lines for launch in launches):
        return []
    return [
        "The longest launch has no figures by line. They need a .ncu-rep file with SourceCounters, "
        "and code built with -lineinfo, which a library's is not."
    ]


def parse(text: str) -> list[Launch]:
    """Return the launches in the CSV of ncu's raw or details page.

    Whatever the program printed around it is skipped.
    """
    start = re.search(r'^"?ID"?,.*Kernel Name', text, re.M)
    lines = io.StringIO(text[start.start() :] if start else "")
    rows = list(csv.DictReader(line for line in lines if not line.startswith("==")))
    launches = [_launch(kernel, metrics) for kernel, metrics in _metrics(rows)]
    if not launches:
        raise SetupError("The profile holds no kernel launch.", "Export it with: ncu --import FILE --csv --page raw")
    return launches


def _metrics(rows: list[dict[str, str]]) -> Iterator[tuple[str, dict[str, float]]]:
    units = rows[0] if rows and not rows[0]["ID"] else {}
    launches: dict[tuple[str, str], dict[str, float]] = {}
    for row in rows:
        if not row["ID"].isdigit() or not row.get("Kernel Name"):
            continue
        metrics = launches.setdefault((row["ID"], row["Kernel Name"]), {})
        cells = [(name, units.get(name), value) for name, value in row.items()]
        if "Metric Name" in row:
            cells = [(row["Metric Name"], row.get("Metric Unit"), row.get("Metric Value", ""))]
            if tensor := _TENSOR_RULE.match(row.get("Rule Description") or ""):
                cells = [(_FIELDS["tensor_pct"][0], "%", tensor[1])]
        for name, unit, value in cells:
            if name == "Memory Throughput" and unit != "%":  # another section gives bytes a second under this label
                continue
            if isinstance(value, str) and re.fullmatch(r"\d[\d,]*(\.\d+)?(e[-+]?\d+)?", value, re.I):
                scale = _SCALES.get(str(unit).partition("/")[0], 1)
                metrics.setdefault(name, float(value.replace(",", "")) * scale)
    return ((kernel, metrics) for (_, kernel), metrics in launches.items())


def _excess(metrics: dict[str, float], name: str) -> float | None:
    """Return the share of a count that is over the ideal one."""
    count, ideal = metrics.get(name), metrics.get(f"{name}_ideal")
    return 1 - ideal / count if count and ideal is not None else None


def _occupancy_limited_by(metrics: dict[str, float]) -> list[str]:
    limits = {name: metrics.get(raw, metrics.get(label)) for name, (raw, label) in _BLOCK_LIMITS.items()}
    least = min(filter(None, limits.values()), default=0)
    found = [name for name, blocks in limits.items() if blocks == least]
    if "the limit on warps" in found:  # then nothing else holds it back
        return []
    return ["the limit on blocks"] if "the limit on blocks" in found else found  # less of the others would not help


def _launch(kernel: str, metrics: dict[str, float]) -> Launch:
    fields: dict[str, Any] = {name: metrics.get(raw, metrics.get(label)) for name, (raw, label) in _FIELDS.items()}
    if fields["shared_bytes"] is not None:
        fields["shared_bytes"] += sum(metrics.get(name, 0) for name in _STATIC_SHARED)
    spills = [metrics[name] for name in _SPILLS if name in metrics]
    stalls = {match[1]: value for name, value in metrics.items() if (match := _STALL.fullmatch(str(name)))}
    stalls.pop("selected", None)  # a warp that issues is not stalled
    main = sorted((name for name in stalls if stalls[name]), key=stalls.__getitem__, reverse=True)[:3]
    local = metrics.get(_LOCAL_SECTORS)
    return Launch(
        kernel,
        **fields,
        spills=sum(spills) if spills else metrics.get("Local Memory Spilling Requests"),
        stalls={name: stalls[name] / sum(stalls.values()) for name in main},
        occupancy_limited_by=_occupancy_limited_by(metrics),
        uncoalesced=_excess(metrics, _SECTORS),
        conflicts=_excess(metrics, _SHARED),
        local_share=local and local / (local + metrics.get(_SECTORS, 0)),
    )
