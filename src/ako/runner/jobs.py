"""Giving a job to a worker, and making sense of how it ended."""

import os
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ako.common import files
from ako.common.errors import AkoError, SetupError, full_disk, is_full_disk
from ako.common.records.bench import Comparison, Failure, Outcome, Timing
from ako.common.records.codec import from_data
from ako.common.records.common import Progress
from ako.common.records.job import BUILD_ALLOWANCE, PEER, TIMED, TIMEOUT, InputSpec, Job
from ako.common.records.model import Output
from ako.common.records.profile import Launch
from ako.common.source.edits import Trace
from ako.runner.connection import Event, converse
from ako.system import machine, process
from ako.task import Task
from ako.task.history import History

_MOST_RESTARTS = 12
_COMPLAINTS = ("failed", "outcome", "broken", "error", "exit", "tuned")


@dataclass
class JobResult:
    device: str = "cpu"
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # by origin and name
    timings: dict[int, Timing] = field(default_factory=dict)
    launches: dict[str, list[Launch]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    trace: Trace = field(default_factory=Trace)
    digests: dict[str, str] = field(default_factory=dict)
    failure: Failure | None = None
    unchecked: str | None = None
    output: str = ""
    comparisons: dict[int, Comparison] = field(default_factory=dict)
    lost_peers: dict[str, str] = field(default_factory=dict)  # name -> how it ended a worker
    trying: str = ""  # the tuner's configuration, while one runs
    tuned: Event | None = None
    outputs: list[Output] = field(default_factory=list)

    def add(self, outcome: Outcome) -> None:
        self.outcomes[f"{outcome.probe.origin} {outcome.probe.name}"] = outcome


def job(task: Task, kind: Any, sides: Mapping[str, files.Tree], **settings: Any) -> Job:
    """A job on snapshots, so that an edit made while it runs cannot mix into it."""
    history, host = History(task.path), task.host
    with history.locked():
        folders = {name: str(history.snapshot(tree)) for name, tree in sides.items()}
    return Job(
        kind,
        str(task.path),
        task.kernel,
        folders,
        str(history.folder("cache")),
        host=str(host.path) if host else "",
        roots=[str(root) for root in host.roots] if host else [],
        files={name: str(host.path / place) for name, place in host.files.items()} if host else {},
        **{"seed": random.SystemRandom().randrange(10**9), **settings},
    )


@dataclass
class _Attempt:
    """One worker's events, gathered into an answer."""

    task: Task
    result: JobResult
    progress: Progress
    timeout: float
    side: str = ""
    text: str = "starting"
    probe: InputSpec | None = None
    failure: Failure | None = None
    again: bool = False
    building: bool = False
    counts: bool = False  # the worker reports its own progress

    def take(self, event: Event) -> None:
        result = self.result
        if event["event"] in _COMPLAINTS and is_full_disk(repr(event)):  # which says nothing about the code
            raise full_disk(f"the worker could not write a file while {self.text}")
        match event["event"]:
            case "ready":
                result.device = event["device"]
            case "timing starts" if result.device == "cuda":
                result.warnings += machine.others_warning(machine.gpu(), working=True)
            case "doing":
                self.side, self.text, self.probe = event["side"], event["text"], from_data(InputSpec, event["probe"])
                if not self.counts:
                    self.progress.step(self.text[:1].upper() + self.text[1:])
            case "progress":
                self.counts = True
                self.progress.step(event["text"])
            case "trying":
                result.trying = event["name"]
            case "tuned":
                result.tuned = event
            case "outputs":
                result.outputs = [from_data(Output, output) for output in event["outputs"]]
            case "comparison":
                result.comparisons[event["index"]] = from_data(Comparison, event["comparison"])
            case "building" | "built":
                self.building = event["event"] == "building"
                self.progress.step(f"Building {event['name']}" if self.building else self.text.capitalize())
            case "waiting":
                self.progress.step(event["text"].capitalize())
            case "outcome":
                result.add(from_data(Outcome, event["outcome"]))
            case "timing":
                result.timings[event["timing"]["index"]] = from_data(Timing, event["timing"])
                result.warnings += machine.throttling_warning() if result.device == "cuda" else []
            case "launches":
                result.launches[event["side"]] = [from_data(Launch, launch) for launch in event["launches"]]
            case "note" | "warning":
                (result.notes if event["event"] == "note" else result.warnings).append(event["text"])
            case "trace":
                result.trace.imported.update(event["imported"])
                result.trace.lines.update(map(tuple, event["lines"]))
                result.trace.kernels.update(map(tuple, event["kernels"]))
                result.digests.update(event["digests"])
            case "unchecked":
                result.unchecked = event["reason"]
            case "again":
                self.again = True
            case "failed":
                failure = from_data(Failure, event["failure"])
                self.side, self.failure = event["side"], replace(failure, probe=failure.probe or self.probe)
            case "broken":
                unfilled = b"FILL IN" in (files.read(self.task.path / "harness.py") or b"")
                marked = "Fill in the places marked FILL IN in harness.py and ako.yaml. " * unfilled
                raise SetupError(event["message"], marked + event["hint"])
            case "error":
                if "CUDA error" not in event["summary"] and "AcceleratorError" not in event["summary"]:
                    raise AkoError(f"The worker failed while {self.text}.\n{event['traceback']}", "Please report this.")
                self.failure = Failure("crash", f"it faulted the GPU: {event['summary'].splitlines()[0]}", self.probe)
            case "done" | "exit" | "hung" | "forged":
                result.output = event["output"]
                self._end(event)

    def _end(self, event: Event) -> None:
        said = process.last_lines(event["output"], 8)
        if event["event"] == "done" or self.failure:
            return
        if event["event"] == "forged":
            self.side, self.failure = "solution", Failure("tampering", "it wrote into ako's own channel", self.probe)
        elif event["event"] == "hung" and self.building:
            limit = f"{BUILD_ALLOWANCE * self.timeout:g} s ({BUILD_ALLOWANCE} times --timeout)"
            self.failure = Failure("timeout", f"its build did not finish in {limit}", self.probe)
        elif event["event"] == "hung":
            self.failure = Failure("timeout", f"it did not finish in {self.timeout:g} s (--timeout)", self.probe)
        else:
            how = process.describe_exit(event.get("status"))
            self.failure = Failure("crash", f"its process {how} while {self.text}", self.probe, detail=said)


def _in_users_terms(value: Any, job: Job) -> Any:
    """An event with the snapshots' paths turned into the folders that the user edits."""
    if isinstance(value, dict):
        return {key: _in_users_terms(item, job) for key, item in value.items()}
    for side, folder in job.sides.items() if isinstance(value, str) else ():
        value = value.replace(folder, "input" if side == "baseline" else side)
    return value


def _next_job(job: Job, attempt: _Attempt) -> Job | None:
    """What is left to do after an attempt, if anything."""
    result, failure, side, probe = attempt.result, attempt.failure, attempt.side, attempt.probe
    if failure and side == "solution":
        result.failure = failure
    elif failure and side == "extra":
        result.notes.append(f"No result from {attempt.text}: {failure.message}.")
    elif failure and side.startswith(PEER):
        result.lost_peers[side.removeprefix(PEER)] = failure.message
        peers = {name: entry for name, entry in job.peers.items() if name not in result.lost_peers}
        return replace(job, peers=peers, skip=[job.probes[index].name for index in result.comparisons])
    elif failure and side == "best":
        result.warnings.append(f"The best iteration no longer runs, so only the baseline was timed: {failure.message}.")
        return replace(job, sides={name: folder for name, folder in job.sides.items() if name != "best"})
    elif failure and probe and probe.twist != TIMED and (probe.origin != "case" or job.kind == "sanitize"):
        result.add(Outcome(probe, "finding", f"the {side} fails: {failure.message}"))
        attempt.again = True
    elif failure and side:
        message = f"The task is broken. The {side} failed while {attempt.text}: {failure.message}.\n{failure.detail}"
        raise SetupError(message.strip(), "Fix the harness or the baseline, or give it more time with --timeout.")
    elif failure:
        hint = "It needs torch and triton. If the host has an environment of its own, name it as host.python."
        raise SetupError(
            f"The worker could not start: {process.last_lines(failure.detail, 1) or failure.message}", hint
        )
    return replace(job, skip=[outcome.probe.name for outcome in result.outcomes.values()]) if attempt.again else None


def run(
    task: Task,
    job: Job,
    progress: Progress,
    timeout: float = TIMEOUT,
    wrapper: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
) -> JobResult:
    """Run a job to its end, in a new worker each time that an input which does not count kills one."""
    result, env = JobResult(), {**os.environ, **(env or {})}
    if search := env.get("PYTHONPATH"):  # the worker runs in another folder
        env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, search.split(os.pathsep)))
    for restarts in range(_MOST_RESTARTS + 1 + len(job.peers)):
        progress.step("Starting a worker")
        attempt = _Attempt(task, result, progress, timeout)
        for event in converse(task.python, job, env, timeout, wrapper):
            attempt.take(event if event["event"] in ("doing", "trace", "tuned") else _in_users_terms(event, job))
        if not (following := _next_job(job, attempt)):
            break
        job = following
        if restarts == _MOST_RESTARTS - 1 and job.kind != "peers":
            result.warnings.append("The baseline crashes on so many inputs that the rest were left out. Narrow `vary`.")
            job = replace(job, depth="cases")
    return result
