"""Prints the result of a bench."""

from rich.console import Console

from ako.cli.output.tables import STYLES, indented, table
from ako.common.records.bench import Bench, CaseResult, Evaluation, Provisional, Remark
from ako.common.records.cases import label
from ako.common.records.inputs import Failure
from ako.reporting import formatting

_REMARKS_SHOWN = 3
_PARTICULARS = " (rtol"


def _kernels(console: Console, cases: list[CaseResult]) -> None:
    groups: dict[str, list[str]] = {}
    for case in (case for case in cases if any(case.kernels.values())):
        before, after = formatting.kernels(case)
        groups.setdefault(before if before == after else f"{before} -> {after}", []).append(label(case.case))
    for text, labels in groups.items():
        console.print(f"Kernels{'' if len(labels) == len(cases) else ' of ' + ', '.join(labels)}: {text}", style="dim")


def _peers(console: Console, cases: list[CaseResult]) -> None:
    rows, reasons = [], []
    for case, found in ((case, case.comparison) for case in cases if case.comparison):
        ranked = sorted(
            (peer for peer in found.peers if peer.status != "missing"), key=lambda peer: peer.speedup or 1e9
        )
        lines = [
            [
                peer.name,
                formatting.duration(peer.us),
                formatting.ratio(peer.speedup),
                formatting.interval(peer.interval),
                peer.status,
            ]
            for peer in ranked
        ]
        if found.copy_us and found.solution_us:
            lines.append(
                [
                    "a copy",
                    formatting.duration(found.copy_us),
                    formatting.ratio(found.copy_us / found.solution_us),
                    "",
                    "",
                ]
            )
        rows += [["" if index else label(case.case), *line] for index, line in enumerate(lines)]
        reasons += [
            f"{peer.name} is not installed: {peer.reason}"
            if peer.status == "missing"
            else f"{peer.name}, {peer.status}: {peer.reason}"
            for peer in found.peers
            if peer.reason
        ]
        reasons += [
            f"{p.name} cannot be captured, so CUPTI timed it." for p in ranked if p.method not in (None, case.method)
        ]
    if rows:
        console.print()
        header = ("case", "peer", "time", "solution's speedup", "95% interval", "check")
        table(console, header, rows, header[2:5])
    for reason in dict.fromkeys(reasons):
        console.print(reason, style="dim")


def _failure(console: Console, failure: Failure) -> None:
    lines = [f"check:  {failure.check}: {failure.message}"]
    lines += [f"input:  {failure.probe.name}; seed {failure.probe.seed}"] if failure.probe else []
    lines += [f"{title}:  {text}" for title, text in (("worst", failure.worst), ("where", failure.where)) if text]
    indented(console, "\n".join(lines))
    indented(console, failure.detail, "dim")


def _remarks(console: Console, title: str, remarks: list[Remark]) -> None:
    if remarks:
        console.print(title, style="dim")
    for remark in remarks[:_REMARKS_SHOWN]:
        indented(console, f"{remark.input}: {remark.reason.partition(_PARTICULARS)[0]}", "dim")
    if len(remarks) > _REMARKS_SHOWN:
        indented(console, f"and {len(remarks) - _REMARKS_SHOWN} more, which --json lists", "dim")


def _summary(bench: Bench) -> str:
    if bench.verdict in ("wrong", "unchecked"):
        return f"Verdict: {bench.verdict}."
    mean = f" Geometric mean {formatting.mean(bench)}." if bench.speedup else ""
    return f"Correct on {formatting.checked(bench)}.{mean} Verdict: {bench.verdict}."


def _iteration(bench: Bench) -> str:
    rival = f"iteration {bench.best}" if bench.best and not bench.gain else "the best before it"
    against = f" ({formatting.ratio(bench.speedup_over_best)} against {rival})" if bench.speedup_over_best else ""
    outcome = "" if bench.gain is None else f": {'a gain' if bench.gain else 'no gain'}{against}"
    return f"Logged as iteration {bench.iteration}{outcome}." + (
        f" Committed as {bench.commit[:10]}." if bench.commit else ""
    )


def _cases(console: Console, cases: list[CaseResult], verdicts: bool = True) -> None:
    cells = formatting.table_rows(cases)
    header = [title for title in cells[0] if verdicts or title != "verdict"]
    numeric = [title for title in header if title not in ("case", "checked as", "verdict")]
    rows = [[row[title] for title in header] for row in cells]
    table(console, header, rows, numeric, spare=("launch", "GB/s", "TFLOP/s", "of peak"))


def provisional(console: Console, record: Provisional) -> None:
    console.print("Provisional: only the cases have been checked so far.", style="yellow")
    _cases(console, record.cases, verdicts=False)


def _timing_notes(bench: Bench) -> list[str]:
    notes = [formatting.timing_note(bench)] if bench.speedup else []
    if uncounted := [label(case.case) for case in bench.cases if case.speedup and not case.bytes]:
        which = "" if len(uncounted) == len(bench.cases) else f" for {', '.join(uncounted)}"
        notes.append(
            f"No GB/s{which}: a call touches only part of its arguments. "
            "Name a `bytes` function in ako.yaml, or have `ako profile` measure it."
        )
    if bench.nearby:
        sizes = "; ".join(f"{label(case.case)} {formatting.ratio(case.speedup)}" for case in bench.nearby)
        notes.append(f"At other sizes: {sizes}.")
    return notes


def show(console: Console, bench: Bench) -> None:
    if any(case.correct is not None for case in bench.cases):
        _cases(console, bench.cases)
    _kernels(console, bench.cases)
    _peers(console, bench.cases)
    notes = [*_timing_notes(bench), *bench.notes]
    if any(case.checked_as for case in bench.cases):
        notes.append("There is no GPU, so Triton's interpreter checked the cases at smaller `vary` sizes.")
    if not bench.edited and not bench.error:
        notes.append("The solution's code is the baseline's.")
    for note in notes:
        console.print(note, style="dim")
    _remarks(console, "Findings about the baseline (these inputs do not count):", bench.findings)
    missed = [Remark(label(case.case), case.skipped) for case in bench.cases if case.skipped and not bench.failure]
    _remarks(console, "Skipped:", missed + bench.skipped)
    warnings = list(bench.warnings)
    if bench.unreached and not bench.error:
        remedy = "Add a case that reaches them" + (", or use a GPU if they need one" if bench.device == "cpu" else "")
        warnings.append(f"No input ran these changes: {', '.join(bench.unreached)}. {remedy}.")
    for warning in warnings:
        console.print(f"Warning: {warning}", style="yellow")
    if bench.failure:
        _failure(console, bench.failure)
    console.print(_summary(bench), style=STYLES.get(bench.verdict, ""))
    # A saving by itself has no interval, so it is shown only where the verdict says that it is not noise.
    if bench.prediction and (bench.prediction.speedup or bench.verdict in ("faster", "slower")):
        console.print(f"Predicted for the model: {formatting.prediction(bench.prediction)}.")
    if found := bench.in_model:
        text = f"In the model: {found.verdict}, {formatting.in_model(found)}."
        console.print(text, style=STYLES.get(found.verdict, ""))
    if bench.iteration:
        console.print(_iteration(bench))


def evaluation(console: Console, result: Evaluation, verbose: bool) -> None:
    """Print the five lines that scripts read, and then any details."""
    console.print(f"COMPILED: {result.compiled}\nCORRECT: {result.correct}")
    for title, value in (("RUNTIME", result.runtime_ms), ("REF_RUNTIME", result.ref_runtime_ms)):
        console.print(f"{title}: {value:.4f}" if value else f"{title}: -1")
    console.print(f"SPEEDUP: {result.speedup:.4f}x" if result.speedup else "SPEEDUP: -1")
    if result.bench and (verbose or result.bench.failure):
        console.print()
        show(console, result.bench)
    elif result.bench:
        for warning in result.bench.warnings:
            console.print(f"Warning: {warning}", style="yellow")
