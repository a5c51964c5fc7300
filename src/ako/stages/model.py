"""The model gate: the host's own model, run again and again with the port and without it."""

import random
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from ako import files, gpulock, hostshell, machine, perfdump, process, stats, words
from ako.errors import SetupError
from ako.records.common import Progress
from ako.records.stages import Comparison, Gate, Gpu, ModelResult
from ako.task import Model, Task

_FIRST_LOOK = 3


class _Ended(Exception):
    def __init__(self, gate: Gate) -> None:
        self.gate = gate


@dataclass
class _Runner:
    task: Task
    model: Model
    arms: dict[str, files.Tree]
    gpu: Gpu | None

    def once(self, arm: str) -> perfdump.PerfDump:
        with tempfile.TemporaryDirectory() as folder, gpulock.turn(self.gpu.uuid, True) if self.gpu else nullcontext():
            dump = Path(folder, "perf.json")
            values = {"AKO_PERF_DUMP": str(dump), "SGLANG_DIFFUSION_SYNC_STAGE_PROFILING": "1"}
            ran = hostshell.run(self.task, self.model.command, self.model.timeout, self.arms[arm], values)
            said = process.last_lines(ran.output)
            if ran.status != 0:
                raise _Ended(
                    Gate("model", "failed", f"{arm} the port, the model {process.describe_exit(ran.status)}", said)
                )
            try:
                found = perfdump.read(dump)
            except SetupError as error:
                raise _Ended(
                    Gate("model", "failed", f"{error.message} {error.hint}".removesuffix("."), said)
                ) from error
        if ran.interpreted:
            raise _Ended(Gate("model", "skipped", "the model runs, but in Triton's interpreter, which cannot time it"))
        changed = {name for name, data in self.arms["with"].items() if self.arms["without"].get(name) != data}
        if arm == "with" and not changed & ran.loaded:
            raise _Ended(
                Gate("model", "skipped", f"the model never imported {', '.join(sorted(changed)) or 'the port'}")
            )
        return found


def _compare(dumps: dict[str, list[perfdump.PerfDump]], key: str, looks: int) -> Comparison | None:
    before, after = ([getattr(dump, key) for dump in dumps[arm]] for arm in ("without", "with"))
    if not all(before) or not all(after):
        return None
    return Comparison(before, after, stats.paired(before, after, stats.corrected_alpha(looks)))


def _judge(denoise: Comparison | None, total: Comparison | None, limit: float) -> tuple[Gate, ModelResult | None]:
    main = denoise or total
    if not main:
        return Gate("model", "failed", "the perf dumps do not all hold the same times"), None
    estimate, what = main.estimate, "denoise" if denoise else "end to end"
    bounds = words.interval((estimate.low, estimate.high))
    figure = f"{what} {estimate.speedup:.3f}x ({bounds}), {len(main.after_ms)} runs each"
    if total and total.estimate.high < 1 / (1 + limit) and stats.rules_out_regression(estimate, limit):
        label, passed = f"slower end to end, at {total.estimate.speedup:.3f}x", False
    elif stats.rules_out_regression(estimate, limit):
        label, passed = "faster in the model" if estimate.low > 1 else "microbenchmark only", True
    elif estimate.high < 1:
        label, passed = "slower in the model", False
    else:
        label, passed = f"a slowdown over {limit:.1%} is not ruled out; raise validate.model.runs", False
    return Gate("model", "passed" if passed else "failed", f"{label}: {figure}"), ModelResult(denoise, total, label)


def gate(task: Task, without: files.Tree, ported: files.Tree, progress: Progress) -> tuple[Gate, ModelResult | None]:
    model = task.validate.model
    if not model:
        return Gate("model", "skipped", "ako.yaml has no validate.model"), None
    runner = _Runner(task, model, {"with": ported, "without": without}, machine.gpu())
    dumps: dict[str, list[perfdump.PerfDump]] = {arm: [] for arm in runner.arms}
    looks = stats.doubling_looks(_FIRST_LOOK, model.runs)
    try:
        for arm in runner.arms:  # the first run compiles, and fills the page cache
            progress.step(f"Warming the model up, {arm} the port")
            runner.once(arm)
        for look in looks:
            while len(dumps["with"]) < look:
                for arm in random.sample(list(dumps), 2):
                    progress.step(f"Running the model {arm} the port, {len(dumps[arm]) + 1} of at most {model.runs}")
                    dumps[arm].append(runner.once(arm))
            denoise, total = (_compare(dumps, key, len(looks)) for key in ("denoise_ms", "total_ms"))
            if not (main := denoise or total) or stats.model_decided(main.estimate, model.max_regression):
                break
    except _Ended as ended:
        return ended.gate, None
    return _judge(denoise, total, model.max_regression)
