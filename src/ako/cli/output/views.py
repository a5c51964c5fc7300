"""Prints each kind of record. The suggested next command comes last."""

import json
from pathlib import Path

from rich.console import Console
from rich.text import Text

from ako.cli.output import batch, bench, profile, review, scan, tuning
from ako.cli.output.tables import indented, table
from ako.common import files
from ako.common.records.batch import Batch
from ako.common.records.bench import Bench, Evaluation
from ako.common.records.common import Entry
from ako.common.records.loop import Loop
from ako.common.records.profile import Profile
from ako.common.records.review import Review
from ako.common.records.scan import Scan
from ako.common.records.stages import (
    Added,
    Chain,
    Created,
    Log,
    Port,
    Preflight,
    Restored,
    Schema,
    Servers,
    Synced,
    Templates,
    Validation,
    Written,
)
from ako.common.records.tuning import Tuning
from ako.reporting import formatting
from ako.task.history import STALLS_BEFORE_PROFILE

_LOG_ROWS = 200
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_STOPS = {
    "iterations": "at the limit of --iterations",
    "budget": "at the time budget",
    "target": "at the target",
    "agent": "early",
}


def show(console: Console, record: object, last: bool, verbose: bool = False) -> None:
    if isinstance(record, Batch) and len(record.tasks) == 1:
        record = record.tasks[0].result
    match record:
        case Batch():
            batch.show(console, record)
        case Bench():
            bench.show(console, record)
        case Evaluation():
            bench.evaluation(console, record, verbose)
        case Tuning():
            tuning.show(console, record)
        case Scan():
            scan.show(console, record)
        case Preflight():
            _machine(console, record)
        case Profile():
            profile.show(console, record)
        case Created():
            _created(console, record)
        case Port():
            _port(console, record)
        case Log():
            _log(console, record)
        case Loop():
            _loop(console, record)
        case Validation():
            _gates(console, record)
        case Templates():
            table(console, ("template", "operation"), [(found.name, found.summary) for found in record.templates])
        case Added():
            console.print(
                f"Added {record.host_path} as {record.name}{', a new file of the host' if record.new else ''}."
            )
        case Synced(files=[], run=0):
            console.print("The baseline is the host's version already.")
        case Synced(files=[]):
            console.print("The baseline stays. The host's changes are your own, so they are merged into the solution.")
        case Synced():
            console.print(
                f"The baseline now has the host's {', '.join(record.files)}, and the solution is merged onto it."
            )
        case Review():
            review.show(console, record)
        case Restored():
            console.print(
                f"Restored {record.restored}." + (f" To get your edit back: {record.saved}" if record.saved else "")
            )
        case Written() if record.html:
            console.print(files.shown(Path(record.html)))
        case Written():
            console.file.write(record.markdown)
        case Schema():
            console.file.write(f"{json.dumps(record.json_schema, indent=2)}\n")
        case Chain():
            console.print(f"Ran {', '.join(record.stages)}. Verdict: {record.verdict}.")
        case Servers():
            console.print(f"{formatting.count(record.stopped, 'server')} stopped, {record.running} running.")
    if not last:
        console.print()
    elif following := getattr(record, "next", ""):
        console.print(f"Next: {following}", style="bold")


def _machine(console: Console, preflight: Preflight) -> None:
    machine, gpu = preflight.machine, preflight.machine.gpu
    others = formatting.count(len(gpu.processes), "other process").replace("processs", "processes") if gpu else ""
    permission = {True: "permitted", False: "not permitted", None: "permission unknown"}[machine.ncu_permitted]
    lines = {
        "GPU": f"{gpu.name}, {gpu.memory_mib / 1024:.0f} GiB, driver {gpu.driver}, {others}" if gpu else "none",
        "Python": machine.versions["python"],
        "torch": machine.versions.get("torch", "none"),
        "Triton": machine.versions.get("triton", "none"),
        "ncu": f"{machine.ncu}, {permission}" if machine.ncu else "none",
    }
    for title, text in lines.items():
        console.print(f"{title:8}{text}")
    for warning in machine.warnings:
        console.print(f"Warning: {warning}", style="yellow")


def _gates(console: Console, validation: Validation) -> None:
    rows = [(name, gate.status, gate.detail) for name, gate in formatting.gate_rows(validation, "  {}")]
    table(console, ("gate", "status", "detail"), rows)
    indented(console, "\n".join(gate.output for gate in validation.gates if gate.output), "dim")


def _created(console: Console, created: Created) -> None:
    module = f" for {created.module}" if created.module else ""
    console.print(f"Made the task {created.name}{module} in {files.shown(Path(created.task))}:")
    indented(console, "\n".join(created.files), "dim")
    if created.kept:
        console.print(f"Kept your own {', '.join(created.kept)}.")
    if created.commit:
        console.print(f"Committed the baseline as {created.commit[:10]} on {created.branch}.")


def _port(console: Console, port: Port) -> None:
    if port.commit:
        console.print(f"Ported {', '.join(port.files)} as {port.commit[:10]} on {port.branch}.")
    elif port.files:
        for line in port.diff.splitlines():
            console.print(Text(line), style=_DIFF_STYLES.get(line[:1], ""))
        console.print(f"A dry run, so the host is untouched. The port would write {', '.join(port.files)}.")
    else:
        console.print("The host already holds this solution, so nothing changed.")


def _iterations(console: Console, iterations: list[Entry], best: int | None) -> None:
    speedups = formatting.recorded_speedups(iterations)
    rows = [
        (
            str(entry.iteration),
            entry.verdict or "",
            speedups[entry.run],
            "best" if entry.iteration == best else "gain" if entry.gain else "",
            " ".join((entry.hypothesis or "").split()),
        )
        for entry in iterations
    ]
    table(console, ("iter", "verdict", "speedup", "kept", "hypothesis"), rows, ("iter", "speedup"))


def _loop(console: Console, loop: Loop) -> None:
    if loop.iterations:
        console.print()
        _iterations(console, loop.iterations, loop.best)
    speedup = f", at {formatting.ratio(loop.speedup)}" if loop.speedup else ""
    holds = f"iteration {loop.best}{speedup}" if loop.best else "the baseline: nothing was a gain"
    rounds = formatting.count(len(loop.iterations), "round")
    console.print(f"Stopped {_STOPS[loop.stopped]}, after {rounds} and {loop.seconds:,.0f} s. solution/ holds {holds}.")


def _log(console: Console, log: Log) -> None:
    if not log.iterations:
        console.print('No iteration yet. Log one: ako bench -m "HYPOTHESIS"')
        return
    shown = [entry for entry in log.iterations[:-_LOG_ROWS] if entry.iteration == log.best] + log.iterations[
        -_LOG_ROWS:
    ]
    if hidden := len(log.iterations) - len(shown):
        console.print(
            f"{formatting.count(hidden, 'earlier iteration')} left out; --json and ITERATIONS.md have all.", style="dim"
        )
    _iterations(console, shown, log.best)
    if log.stalls >= STALLS_BEFORE_PROFILE:
        console.print(f"{log.stalls} iterations without a gain: profile again and change direction.", style="yellow")
