"""Checking other implementations of the operation, and timing them in the same rounds as the solution."""

import functools
from collections.abc import Callable
from dataclasses import replace
from statistics import median

import torch

from ako.common.errors import SetupError
from ako.common.records.bench import Comparison, PeerResult
from ako.common.records.job import PEER, Probe
from ako.worker import faults
from ako.worker.arguments import belongs
from ako.worker.checks.comparator import same_bits
from ako.worker.checks.trial import Trial
from ako.worker.devices import cuda
from ako.worker.faults import Uncheckable, Wrong
from ako.worker.languages.triton import launches
from ako.worker.loaded_task import Subject
from ako.worker.loading.sides import Side
from ako.worker.timers import eager, measure, sampling
from ako.worker.timers.graph import GraphTimer, NotCapturable
from ako.worker.timers.input_copies import traffic

_COPY = "copy"


def _check(trial: Trial, name: str, side: Side) -> PeerResult:
    subject, given = trial.subject, trial.arguments.cloned()
    subject.channel.doing(side.name, f"checking the {side.name} on {trial.probe.name}", trial.probe)
    try:
        with subject.running(side):
            side.entry = side.function(subject.job.peers[name])
            results = given.results(given.give(side.entry), subject.kernel.mutates)
            subject.synchronize()
    except Uncheckable as reason:
        causes = [cause for cause in faults.causes(reason) if isinstance(cause, ImportError)]
        return (
            PeerResult(name, "missing", faults.summary(causes[0]))
            if causes
            else PeerResult(name, "skipped", str(reason))
        )
    except Wrong as wrong:
        subject.require_context(wrong)  # the next worker goes on without it
        cause = wrong.__cause__
        if isinstance(cause, NotImplementedError):
            return PeerResult(name, "skipped", str(cause) or "it does not take this case")
        if isinstance(cause, ImportError):
            return PeerResult(name, "missing", str(cause))
        return PeerResult(name, "failed", cause.message if isinstance(cause, SetupError) else wrong.failure.message)
    after = given.tensors()
    for argument, tensor in trial.arguments.tensors().items():  # the timed calls of all sides share their inputs
        if not belongs(argument, subject.kernel.mutates) and not same_bits(tensor, after.get(argument, tensor)):
            return PeerResult(name, "failed", f"it changed {argument}, which `mutates` does not list")
    try:
        trial.hold(results)
    except Wrong as wrong:
        return PeerResult(name, "wrong", wrong.failure.message)
    return PeerResult(name, "correct")


def _rounds(timer: measure.Timer, sides: list[Side], cases: int) -> Comparison:
    trial = timer.sets.trial
    subject = trial.subject
    contenders: dict[str, Callable[[], float]] = {
        side.name: functools.partial(measure.block, timer, side) for side in (subject.solution, *sides)
    }
    if isinstance(timer, GraphTimer):
        timer.prepare_copy()
        contenders[_COPY] = timer.copy
    seconds = measure.BUDGET_SECONDS[subject.job.depth]
    blocks, estimates = sampling.paired(contenders, "solution", timer.method, subject.job.seed, cases, seconds)
    found = [(side.name.removeprefix(PEER), median(blocks[side.name]), estimates[side.name]) for side in sides]
    peers = [PeerResult(name, "correct", "", timer.method, us, e.speedup, (e.low, e.high)) for name, us, e in found]
    copy_us = median(blocks[_COPY]) if _COPY in blocks else None
    return Comparison(peers, median(blocks["solution"]), copy_us, sum(traffic(trial)))


def _time(trial: Trial, sides: list[Side], cases: int) -> Comparison:
    """A peer that cannot be captured is timed apart, with the solution, so that it changes no other's method."""
    timer, apart = measure.timer_for(trial, [trial.subject.solution]), []
    for side in sides if isinstance(timer, GraphTimer) else ():
        try:
            timer.pilot(side)  # type: ignore[union-attr]
        except NotCapturable:
            apart.append(side)
    if trial.subject.on_gpu:
        cuda.warm_up()
    together = _rounds(timer, [side for side in sides if side not in apart], cases)
    if not apart:
        return together
    timer = eager.CuptiTimer(trial, [trial.subject.solution, *apart])
    return replace(together, peers=together.peers + _rounds(timer, apart, cases).peers)


def _compare(subject: Subject, probe: Probe, sides: dict[str, Side]) -> Comparison:
    with subject.turn(alone=False):
        trial = measure.fresh_trial(subject, probe.case)
        checked = [_check(trial, name, side) for name, side in sides.items()]
    running = [sides[peer.name] for peer in checked if peer.status in ("correct", "wrong")]
    if launches.INTERPRETED and (trial.baseline.kernels or trial.call(subject.solution).kernels):
        return Comparison(checked)
    with subject.turn(alone=True), measure.blamed(trial), sampling.undisturbed():
        timed = _time(trial, running, len(subject.job.probes))
    found = {peer.name: peer for peer in timed.peers}
    return replace(timed, peers=[replace(found.get(p.name, p), status=p.status, reason=p.reason) for p in checked])


def compare(subject: Subject) -> None:
    sides = {name: subject.baseline.alias(PEER + name) for name in subject.job.peers}
    for index, probe in enumerate(subject.job.probes):
        if probe.name not in subject.job.skip:
            try:
                subject.channel.send("comparison", index=index, comparison=_compare(subject, probe, sides))
            except (Uncheckable, torch.OutOfMemoryError):
                subject.channel.note(f"The peers were left out on {probe.name}: they do not fit the GPU's memory.")
            subject.release()
