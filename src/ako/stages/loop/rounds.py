"""The rounds of the loop: the agent edits solution/, and ako judges, logs, and keeps the edit or goes back."""

import functools
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ako import executors
from ako import task as tasks
from ako.common import files
from ako.common.errors import Refusal, SetupError
from ako.common.records.bench import Bench
from ako.common.records.cases import label
from ako.common.records.common import Entry, Problem, Progress
from ako.common.records.kernel import TIMEOUT
from ako.common.records.loop import Limits, Loop, State, Stop
from ako.common.records.profile import Profile
from ako.reporting import formatting
from ako.stages import bench, profile, upstream
from ako.stages.bench import logbook
from ako.stages.loop import agent
from ako.stages.loop.guard import Changes, Guard, undo_history
from ako.stages.loop.recovery import free_room, go_back, hold_room, in_round, roll_back_round
from ako.system import process, resources
from ako.task import Task, fingerprint, history, transaction
from ako.task.history import History

_MOST_FAILURES = 3  # of the agent's command, in a row
_HISTORY_SHOWN = 30


class _Rounds:
    def __init__(self, task: Task, command: str, limits: Limits, state: State, progress: Progress, timeout: float):
        self.task, self.command, self.limits, self.state = task, command, limits, state
        self.progress, self.timeout, self.store = progress, timeout, History(task.path)
        self._began = time.monotonic() - state.seconds
        self.profile: Profile | None = None
        self.last: Bench
        self.best: Bench  # of what solution/ holds between rounds
        self.guard: Guard

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def entries(self) -> list[Entry]:
        return [entry for entry in self.store.entries() if entry.iteration in self.state.iterations]

    def _judge(self, hypothesis: str) -> Bench:
        """Bench the agent's edit.

        An edit that looks like a gain must pass the full check and gain again, as all later ones build on it.
        """
        solution = self.task.solution()
        work = functools.partial(bench.judged, solution=solution, hypothesis=hypothesis, timeout=self.timeout)
        found = executors.HERE.run(functools.partial(work, depth="quick"), self.task, self.progress)
        if found.gain or found.verdict == "untimed":
            return executors.HERE.run(functools.partial(work, depth="full"), self.task, self.progress)
        return found

    def _unjudged(self, verdict: str, hypothesis: str, reason: str) -> Bench:
        with self.store.locked():
            self.store.snapshot(tree := files.read_tree(self.task.path / "solution"))
        known = fingerprint.gather(self.task, tree)
        return Bench(verdict, [], "quick", known, hypothesis=hypothesis, gain=False, error=Problem(reason))

    def _log(self, found: Bench) -> None:
        self.last = found = bench.keep(self.task, found, self.progress, "bench" if found.cases else "round")
        kept = found.gain or found.verdict == "untimed"
        self.best = found if kept else self.best
        outcome = ", ".join([found.verdict, *([formatting.ratio(found.speedup)] if found.speedup else [])])
        outcome += f"; {formatting.ratio(found.speedup_over_best)} against the best" if found.speedup_over_best else ""
        reason = f" {found.error.message}" if found.error else ""
        self.progress.say(
            f"Iteration {found.iteration}, {'kept' if kept else 'dropped'} ({outcome}): {found.hypothesis}.{reason}"
        )

    def _take_profile(self) -> None:
        try:
            self.profile = profile.taken(self.task, self.progress, timeout=self.timeout)
        except (SetupError, Refusal) as error:  # a profile explains a result, and decides nothing
            self.progress.warn(f"{error.message} {error.hint}")

    def begin(self) -> None:
        """Judge an edit that is there already, and start from the best."""
        task, solution = self.task, self.task.solution()
        logged = {entry.solution for entry in history.iterations(self.store.entries()) if entry.kind == "bench"}
        if solution != task.baseline() and files.tree_digest(solution) not in logged:
            self.best = self._judge("the edit that the loop found in solution/")
            self._log(self.best)
        go_back(self.task)
        tried = None
        while (solution := task.solution()) != tried:  # the best may have been so under another harness
            self.last = self.best = bench.kept(task, tried := solution, "quick", self.progress, self.timeout)
            go_back(self.task)
        if self.best.error:
            raise SetupError(f"The loop cannot judge edits here. {self.best.error.message}", self.best.error.hint)
        if self.best.verdict == "untimed":
            self.progress.warn("Nothing can be timed here, so every correct edit is kept. Run the loop on a GPU.")
        self.guard = Guard.of(task, self.best.evidence)
        self.profile = profile.fresh(task, self.best.evidence)
        if not self.profile and not self.stop():
            self._take_profile()

    def stop(self) -> Stop | None:
        limits, recent = self.limits, self.entries()[-_MOST_FAILURES:]
        if limits.target and (self.best.speedup or 0) >= limits.target:
            return "target"
        if [entry.verdict for entry in recent] == ["failed"] * min(_MOST_FAILURES, limits.iterations):
            return "agent"
        if len(self.state.iterations) >= limits.iterations:
            return "iterations"
        return "budget" if limits.budget and self.seconds >= limits.budget else None

    def _prompt(self) -> str:
        entries, folder = self.store.entries(), self.task.path
        launches = self.profile and self.profile.sides.get("solution")
        return resources.render(
            "prompt.md.j2",
            task=self.task,
            settings=(folder / tasks.TASK_FILE).read_text("utf-8", "replace").strip(),
            hints=(files.read(folder / "HINTS.md") or b"").decode(errors="replace").strip(),
            context=[path.name for path in sorted(folder.glob("context/[!.]*"))],
            iterations=history.iterations(entries)[-_HISTORY_SHOWN:],
            speedups=formatting.recorded_speedups(history.iterations(entries)),
            stalled=history.stalls(entries) >= history.STALLS_BEFORE_PROFILE,
            best=self.best,
            last=self.last,
            profile=self.profile,
            launch=formatting.main_launch(launches) if launches else None,
            target=self.limits.target,
            words=formatting,
            label=label,
        )

    def _outcome(self, turn: agent.Turn, before: files.Tree, index: bytes) -> Bench:
        changed = self._guarded()
        if undo_history(self.store, index):
            changed.undone.append(".ako/index.jsonl")
        self.store.snapshot(before)
        if not changed.undone:
            if turn.status != 0:
                reason = f"The agent {process.describe_exit(turn.status)}."
                return self._unjudged("timeout" if turn.status is None else "failed", turn.hypothesis, reason)
            try:
                solution = self.task.solution()
            except SetupError as error:
                return self._unjudged("refused", turn.hypothesis, error.message)
            if solution == before:
                return self._unjudged("unchanged", turn.hypothesis, "The agent changed none of the solution's files.")
            try:
                found = self._judge(turn.hypothesis)
            except SetupError:  # unless the solution broke the task while it ran
                if not (changed := self._guarded()).undone:
                    raise
            else:
                if not (changed := self._guarded() + self.guard.new_dependencies(found.evidence)).undone:
                    return found
        reason = f"It changed {', '.join(changed.undone)}, outside solution/.{changed.where_kept()}"
        return self._unjudged("refused", turn.hypothesis, reason)

    def _guarded(self) -> Changes:
        """Undo what may be undone. Any other change to what a verdict rests on ends the loop."""
        found = self.guard.undo()
        if found.committed:
            self.progress.warn(f"A commit changed {', '.join(found.committed)}. Both sides run on that from now on.")
        if found.left:
            raise Refusal(
                f"{', '.join(found.left)} changed during the round. That may be your work, so it stays, "
                f"and the loop stops.{found.where_kept()}",
                "If the agent did it, put it back. Then start the loop again.",
            )
        return found

    def round(self) -> None:
        number = logbook.next_iteration(self.task, self.store.entries())
        folder, before, index = self.store.folder(f"rounds/{number}"), self.task.solution(), self.store.index()
        guarded, originals = self.guard.store()
        self.store.save_loop(replace(self.state, seconds=self.seconds, guarded=guarded, originals=originals))
        left = self.limits.budget - self.seconds if self.limits.budget else self.limits.agent_timeout
        try:
            hold_room(self.store)
            self.progress.step(f"The agent is working on iteration {number}")
            turn = agent.turn(
                self.command, self.task.path, self._prompt(), folder, min(left, self.limits.agent_timeout)
            )
            self._log(self._outcome(turn, before, index))
            self.state = replace(self.state, iterations=[*self.state.iterations, self.last.iteration or number])
        finally:
            if (late := self.guard.undo()).undone:
                self.progress.warn(f"The round ended with {', '.join(late.undone)} changed.{late.where_kept()}")
            with suppress(SetupError):
                if said := go_back(self.task):
                    self.progress.warn(said)
            free_room(self.store)
            self.store.save_loop(replace(self.state, seconds=self.seconds))
        if self.last.stalls and not self.last.stalls % history.STALLS_BEFORE_PROFILE and not self.stop():
            self.progress.say(f"{self.last.stalls} iterations without a gain, so the best is profiled again.")
            self._take_profile()


def _resume(folder: Path, store: History, progress: Progress, fresh: bool) -> State:
    state = store.loop() or State()
    if said := roll_back_round(folder):
        progress.warn(said)
    if fresh or not (state.iterations or state.seconds):
        return State()
    progress.say(
        f"Going on with the loop that was interrupted after {formatting.count(len(state.iterations), 'round')}."
    )
    return State(state.iterations, state.seconds)


def run(
    folder: Path, command: str, limits: Limits, progress: Progress, fresh: bool = False, timeout: float = TIMEOUT
) -> Loop:
    """Run the loop. It takes the task's folder, since an interrupted round may have left ako.yaml broken."""
    if not command.strip():
        raise SetupError("--agent is empty.", f"Give a shell command, or one of: {', '.join(agent.PRESETS)}.")
    folder = tasks.task_folder(folder)
    transaction.settle(folder)
    store = History(folder)
    if not store.loop():
        tasks.load(folder)
    with store.apart_from_loops(loop=True), store.exclusive("round", progress.step):
        state, task = _resume(folder, store, progress, fresh), tasks.load(folder)
        store.save_loop(state)
        upstream.check(task, progress)
        rounds = _Rounds(task, command, limits, state, progress, timeout)
        with process.on_death(go_back.__module__, [str(folder)], lambda: in_round(store)):
            rounds.begin()
            while not (stop := rounds.stop()):
                rounds.round()
        store.save_loop(None)
    best, entries = history.kept(store.entries()), rounds.entries()
    following = task.command("port" if task.host else "report") if best else ""
    loop = Loop(
        entries,
        best.iteration if best else None,
        (rounds.best if rounds.best.evidence.solution == best.solution else best).speedup if best else None,
        stop,
        round(rounds.seconds, 1),
        following,
    )
    if stop == "agent":
        log = store.path / f"rounds/{entries[-1].iteration}/output.log"
        said = process.output_tail((files.read(log) or b"").decode(errors="replace"))
        problem = Problem(
            f"The agent keeps failing.\n{said}".strip(), f"Fix its command. Its output is in {files.shown(log)}."
        )
        return replace(loop, next="", error=problem)
    return loop
