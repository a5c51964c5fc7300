"""Judges the kernel changes of a checkout against its merge base, in tasks that it makes by itself."""

import functools
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from ako import executors
from ako.common import files, secrets
from ako.common.errors import Refusal, SetupError
from ako.common.records.bench import Bench
from ako.common.records.codec import map_text
from ako.common.records.common import Problem, Progress
from ako.common.records.ids import Check
from ako.common.records.kernel import TIMEOUT
from ako.common.records.review import Review, Reviewed
from ako.common.source import signature
from ako.git.repo import Repo
from ako.reporting import formatting
from ako.stages import bench as bench_stage
from ako.stages import init, upstream
from ako.stages.bench import judge
from ako.stages.init import capture, hosted
from ako.stages.review import coverage, grid
from ako.stages.review.changes import Changes, Entry
from ako.system import resources
from ako.task import Task, load

_OF_VALUES = (Check.TOLERANCE, Check.ACCURACY, Check.BIAS, Check.CODES, Check.VALUE)
_ORDER = ("wrong", "slower", "unchecked")


def _merge_base(repo: Repo, url: str, base: str | None, progress: Progress) -> str:
    if not base:
        try:
            progress.step("Fetching upstream")
            base = f"upstream/{repo.upstream_branches(url)[0] or 'main'}"
            repo.fetch_upstream(url)
        except Refusal as refusal:
            if not (base := repo.upstream_main()):
                raise
            progress.warn(f"{refusal.message} Comparing with {base} as it was last fetched.")
    if not (found := repo.merge_base("HEAD", hosted.commit_of(repo, base))):
        fetch = repo.command("fetch --unshallow upstream")
        raise SetupError(f"HEAD and {base} have no commit in common.", f"If the clone is shallow: {fetch}")
    progress.say(f"Comparing with {found[:10]}, the merge base with {base}.")
    return found


def _bench(task: Task, progress: Progress, timeout: float) -> Bench:
    """Run the full check. The task holds all the branch's changes, so what it leaves unreached is judged later."""
    work = functools.partial(judge.judge, depth="full", timeout=timeout, require_reach=False)
    bench = executors.HERE.run(functools.partial(work, solution=task.solution()), task, progress)
    if bench.failure and bench.failure.probe and not bench.failure.interpreted:
        again = functools.partial(work, solution=task.baseline(), replay=bench.failure)
        if (itself := executors.HERE.run(again, task, progress)).failure:
            captured = grid.as_captured(task.kernel)
            if captured != task.kernel and bench.failure.probe.case not in task.kernel.cases:
                progress.say(f"The baseline of {task.name} fails at a size that was not captured, so no size varies.")
                return _bench(replace(task, kernel=captured), progress, timeout)
            reason = f"The baseline does not agree with itself: {itself.failure.message}."
            bench = replace(bench, verdict="unchecked", failure=None, error=Problem(reason))
    return bench_stage.keep(task, bench, progress)


def _judged(
    source: hosted.Source,
    captured: capture.Captured,
    folder: Path,
    is_fix: Callable[[], bool],
    progress: Progress,
    timeout: float,
) -> Reviewed:
    name = f"{source.places[0]}:{source.function}"
    captured = replace(captured, harness=grid.extended(captured.harness, source.sides()))
    try:
        tree = source.tree(folder, folder.name, signature.Signature([], by_position=False), captured, None)
        init.write(folder, folder.name, tree)
        progress.say(f"{name}: {captured.summary}")
        bench = _bench(load(folder), progress, timeout)
        bench.warnings.extend(captured.harness.warnings)
    except SetupError as error:
        return Reviewed(name, "unchecked", reason=error.message.partition("\n")[0], task=str(folder))
    reason = bench.error.message if bench.error else ""
    if bench.failure and bench.failure.probe:
        reason += f" Input: {bench.failure.probe.name}."
    found = Reviewed(name, bench.verdict, reason=reason, bench=bench, task=str(folder))
    if not (failure := bench.failure):
        return found
    if failure.check == Check.STRUCTURE and failure.probe and failure.probe.origin == "case":
        return replace(found, verdict="unchecked", reason=f"It cannot be compared with the base: {failure.message}.")
    if failure.check in _OF_VALUES:
        reason = f"It differs from the base: {reason.partition(': ')[2]}"
        if is_fix():
            reason += " The command passes here and fails on the base, so that may be a fix."
            return replace(found, verdict="unchecked", reason=reason)
    return replace(found, reason=reason)


def _differs_as_captured(one: Reviewed) -> bool:
    failure = one.bench.failure if one.bench else None
    return bool(failure and failure.check in _OF_VALUES and failure.probe and failure.probe.origin == "case")


def _with_partners(changes: Changes, entry: Entry, one: Reviewed, others: list[tuple[Entry, Reviewed]]) -> Reviewed:
    """Two stages of one function may both differ from the base, and still agree on what they hand each other."""
    partners = [
        other.function
        for other, theirs in others
        if other != entry and _differs_as_captured(theirs) and changes.share_a_caller(entry.name, other.name)
    ]
    if one.verdict != "wrong" or not _differs_as_captured(one) or not partners:
        return one
    reason = f"{one.reason} So does {partners[0]}, and one function calls both, so they may have changed together."
    return replace(one, verdict="unchecked", reason=f"{reason} Judge it in a task, with their buffers under `scratch`.")


def _comparable(entry: Entry, result: capture.Captured | Problem) -> capture.Captured | Problem:
    if isinstance(result, capture.Captured) and (new := result.arguments.intersection(entry.added or ())):
        return Problem(f"The command passes `{entry.function}` {', '.join(sorted(new))}, which the base does not take.")
    return result


def _reviewed(
    repo: Repo, url: str, base: str, command: str, folder: Path, progress: Progress, timeout: float
) -> Review:
    progress.step("Finding the changed kernels")
    changes = Changes(repo, base)
    entries = changes.entries()
    targets = [capture.Target(entry.name[0], entry.function) for entry in entries]
    task = hosted.before_it_exists(folder, repo, [target.place for target in targets])

    @functools.cache
    def fails_without(*places: str) -> bool:
        """Tell whether the command fails with these files as they are in the base."""
        tree = {place: data for place in places if (data := repo.content(base, repo.root / place)) is not None}
        return executors.HERE.run(functools.partial(capture.fails_with, command=command, tree=tree), task, progress)

    def is_gone(place: str) -> bool:
        return not (repo.root / place).exists()

    def is_fix(entry: Entry) -> bool:
        used = {place for place, _ in entry.reached}
        return not failure and fails_without(
            *(p for p in changes.places if p in used or hosted.is_data(p) or is_gone(p))
        )

    general = [Reviewed(place, "unchecked", reason="ako cannot parse it as Python.") for place in changes.invalid]
    recording = capture.each(task, targets, command, progress) if entries else capture.Recording([], [])
    if failure := recording.failure:
        progress.warn(f"{failure.message}\nThe calls that it made are judged all the same.")
        if not fails_without(*changes.places) and fails_without():  # the capture itself may have been the cause
            general.append(Reviewed("the command", "wrong", reason="It fails on this branch, and passes on the base."))
    found = {entry: _comparable(entry, one) for entry, one in zip(entries, recording.results, strict=True)}
    called = {entry: one for entry, one in found.items() if isinstance(one, capture.Captured)}
    # An entry is judged through its callers only if every call of it came from one that is judged.
    outer = [
        entry
        for entry, calls in zip(entries, recording.within, strict=True)
        if not calls or not all(any(entries[number] in called for number in others) for others in calls)
    ]
    runs = []
    for number, entry in enumerate(filter(called.__contains__, outer), 1):
        places = list(dict.fromkeys([entry.name[0], *changes.places]))
        source = hosted.Source(repo, url, places, entry.function, base)
        own = folder / f"{number}-{entry.function.strip('_')}"
        reviewed = _judged(source, called[entry], own, functools.partial(is_fix, entry), progress, timeout)
        kernels = sorted(name or place for place, name in changes.kernels() & entry.reached)
        runs.append((entry, replace(reviewed, kernels=kernels), source.names))
    if not failure:
        pairs = [(entry, one) for entry, one, _ in runs]
        runs = [(entry, _with_partners(changes, entry, one, pairs), names) for entry, one, names in runs]
    problems = {entry: one for entry, one in found.items() if isinstance(one, Problem)}
    missed = dict(coverage.not_reached(changes, runs, problems))
    missed |= coverage.not_launched(entries, {entry: problems[entry] for entry in outer if entry in problems}, missed)
    judged = [*general, *(reviewed for _, reviewed, _ in runs), *coverage.by_file(missed)]
    return Review(base, judged, command_failed=bool(failure))


def run(
    checkout: Path,
    command: str,
    progress: Progress,
    base: str | None = None,
    url: str | None = None,
    keep: Path | None = None,
    timeout: float = TIMEOUT,
) -> Review:
    repo = Repo(checkout)
    url = hosted.canonical_url(repo, url, progress)
    if not repo.remote_url("upstream"):
        upstream.verify(repo, url, progress)
    if keep and keep.exists() and (not keep.is_dir() or any(keep.iterdir())):
        raise SetupError(f"{keep} is not an empty folder.", "Give --keep a new one.")
    repo.require_settled()
    commit = _merge_base(repo, url, base, progress)
    with ExitStack() as stack:
        folder = (keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ako-review-")))).resolve()
        review = _reviewed(repo, url, commit, command, folder, progress, timeout)
    found = [map_text(one if keep else replace(one, task=None), secrets.redact) for one in review.kernels]
    found.sort(key=lambda one: (*_ORDER, one.verdict).index(one.verdict))
    review = replace(review, kernels=found)
    if failing := [one for one in found if one.fails]:
        hint = f"Look into one: ako bench --full {files.quoted(Path(failing[0].task))}" if failing[0].task else ""
        hint = hint or "To look into one, run this again with --keep DIR."
        if all(one.verdict == "unchecked" and not one.task and not one.bench for one in failing):
            hint = "Capture a command that reaches it, or else judge it in a task: ako init --base REF"
        named = ", ".join(dict.fromkeys(f"{one.name.rpartition('/')[2]} is {one.verdict}" for one in failing[:5]))
        review = replace(review, error=Problem(f"{len(failing)} of {len(found)} did not pass: {named}.", hint))
    markdown = resources.render("report/review.md.j2", review=review, md=formatting.markdown, words=formatting)
    return replace(review, markdown=markdown)
