"""Prints the summary of several tasks, as a table or as JSON."""

from typing import Any

from rich.console import Console

from ako.cli.output.tables import indented, table
from ako.common.records.batch import Batch, Item
from ako.common.records.bench import Bench
from ako.common.records.codec import to_data
from ako.common.records.tuning import Tuning
from ako.reporting import formatting


def outcome(item: Item) -> str:
    if isinstance(item.result, Bench):
        return item.result.verdict
    if item.error or not item.result:
        return {1: "failed" if item.result else "refused", 2: "broken"}.get(item.status, "a bug")
    if isinstance(item.result, Tuning):
        return "tuned" if item.result.files else "unchanged"
    skipped = [gate.name for gate in item.result.gates if gate.status == "skipped"]
    return f"passed; skipped {', '.join(skipped)}" if skipped else "passed"


def _warnings(item: Item) -> list[str]:
    return [*item.warnings, *getattr(item.result, "warnings", [])]


def show(console: Console, batch: Batch) -> None:
    nodes = {item.place.node for item in batch.tasks if item.place}
    rows = [
        (
            item.task,
            outcome(item),
            formatting.ratio(formatting.speedup(item.result)),
            item.place.gpu or "" if item.place else "",
            item.place.node if item.place and len(nodes) > 1 else "",
            f"{item.seconds:.0f} s",
        )
        for item in batch.tasks
    ]
    table(console, ("task", "result", "speedup", "GPU", "node", "took"), rows, ("speedup", "took"), ("took", "node"))
    for item in (item for item in batch.tasks if item.error or _warnings(item)):
        console.print(f"{item.task}:")
        indented(console, "\n".join(f"Warning: {text}" for text in _warnings(item)), "yellow")
        indented(console, f"{item.error.message}\n{item.error.hint}" if item.error else "")
    for group in batch.by_gpu:
        where = f"On {group.gpu}" if group.gpu else "Without a GPU"
        tasks = formatting.count(group.tasks, "task")
        console.print(f"{where}: geometric mean {formatting.ratio(group.geometric_mean)} over {tasks}.")


def as_data(batch: Batch) -> dict[str, Any]:
    """Return the batch's JSON. Each task has the keys of its own command. With one task, so has the whole."""
    tasks, results = [], [to_data(item.result) or {} for item in batch.tasks]
    for item, result in zip(batch.tasks, results, strict=True):
        own = {key: to_data(value) for key, value in vars(item).items() if key not in ("result", "error", "seconds")}
        data = {"ok": not item.error, **result, **own, "warnings": _warnings(item)}
        data.pop("error", None)
        tasks.append({"seconds": item.seconds, **data, **({"error": to_data(item.error)} if item.error else {})})
    alone = results[0] if len(tasks) == 1 else {}
    return alone | {"tasks": tasks, "by_gpu": to_data(batch.by_gpu)}
