"""The tuning job, from the solution as it is to the files that hold the winners."""

import base64
import hashlib
import itertools
import math
import time
from dataclasses import replace
from pathlib import Path

import triton

from ako.common.errors import SetupError
from ako.common.files import Tree
from ako.common.protocol import events
from ako.common.protocol.jobs import TuneJob
from ako.common.records.cases import describe
from ako.common.records.inputs import case_input
from ako.common.records.profile import HOPPER
from ako.common.records.tuning import Choice, Config, Dropped, Ranked, Search, Tuning, constraint, holds
from ako.common.source.csource import is_code
from ako.worker.checks.checker import Checker
from ako.worker.loaded_task import LoadedTask
from ako.worker.tuning import in_source, optimiser, rewrite, survey, table
from ako.worker.tuning.final import Final
from ako.worker.tuning.findings import Findings
from ako.worker.tuning.in_json import InJson, Lookups
from ako.worker.tuning.in_table import InTable
from ako.worker.tuning.journal import Journal, identity
from ako.worker.tuning.screening import Screening
from ako.worker.tuning.tunable import Group, Tunable

_SMALLEST_SHARED = 101_376  # of any GPU since Ampere
_FINAL_SECONDS = 1.5
_RANKED = 20


def _axes(search: Search, autotuned: list[list[Config]]) -> list[list[Config]]:
    listed = search.space.parameters
    axes = [[{n: value for n, value in config.items() if n not in listed} for config in axis] for axis in autotuned]
    return axes + [[{name: value} for value in values] for name, values in listed.items()]


def _candidates(search: Search, axes: list[list[Config]], group: Group) -> list[Config]:
    names = {name for axis in axes for config in axis for name in config}
    cases = [{key: value for key, value in case.items() if key not in names} for case in group.cases]

    def allowed(config: Config, is_whole: bool = False) -> bool:
        for text, case in itertools.product(search.space.constraints, cases):
            try:
                if not holds(text, case | config):
                    return False
            except ZeroDivisionError:
                return False
            except Exception as error:
                if not is_whole:  # it may need a parameter that is still to come
                    continue
                unknown = sorted(constraint(text)[1].difference(case | config))
                cause = f"there is no `{unknown[0]}`" if unknown else str(error)
                raise SetupError(f"The constraint `{text}` fails on {describe(case)}: {cause}.", "Fix it.") from error
        return True

    if not (found := [config for config in optimiser.candidates(axes, allowed) if allowed(config, is_whole=True)]):
        raise SetupError(
            f"No configuration meets the constraints on {group.name}.", "Loosen them, or list more values."
        )
    return found


def _with_results(screen: Screening, final: Final, choice: Choice) -> Choice:
    results = screen.results()
    out = {}
    for index, result in ((index, result) for index, result in results.items() if result.kind):
        config = {name: result.config[name] for name in screen.candidates[index] if name in result.config}
        out[identity("", config)] = Dropped(config, result.kind, result.reason)
    whole = not screen.left()
    choice = replace(choice, ranking=[Ranked(result.config, result.us or 0) for result in final.standing()[:_RANKED]])
    return replace(choice, tried=len(results), resumed=screen.resumed, complete=whole, dropped=list(out.values()))


def _default(finals: list[Final], choices: list[Choice]) -> Config | None:
    """Choose what replaces @triton.autotune on other shapes: right on every case, fast, and small if it can be."""
    times = [{identity("", result.config): result for result in final.standing()} for final in finals]

    def rank(name: str) -> tuple[bool, int, float]:
        found = [results[name] for results in times if name in results]
        won = any(choice.config == found[0].config for choice in choices)
        overall = sum(math.log(result.us or 1) for result in found) - 0.03 * won  # a winner is checked already
        return any(result.shared > _SMALLEST_SHARED for result in found), -len(found), overall

    results = {name: result for found in times for name, result in found.items()}
    for name in sorted(results, key=rank)[:12]:
        if all(final.passes_hard_inputs(results[name].config) for final in finals):
            return results[name].config
    return None


def _journal(search: Search, tunable: Tunable) -> Journal:
    side = tunable.task.solution
    imported = sorted(digest for path, digest in side.overlay.digests.items() if not side.file(path) and is_code(path))
    digest = hashlib.sha256(repr([tunable.code(), imported]).encode()).hexdigest()[:16]
    return Journal(f"{search.journal}-{digest}.jsonl", search.crashed)


def _tunable(
    task: LoadedTask, timeout: float, tree: Tree, names: list[str], found: Findings, lookups: Lookups, timed: bool
) -> Tunable:
    """Find where the parameters are set: in a config file, in Python functions, or else as constants."""
    in_json = InJson(task, timeout, tree, names, lookups) if lookups.paths and not found.autotuned else None
    if in_json and in_json.groups:
        return in_json
    if not any(in_source.is_compiled_in(tree, name) for name in names):
        try:
            return InTable(task, timeout, tree, names, found, timed)
        except rewrite.NoPlace as error:
            if not in_source.definitions(tree, error.name):
                if in_json:
                    return in_json
                raise
    return in_source.InSource(task, timeout, tree, names)


def _encoded(tree: Tree) -> dict[str, str]:
    return {name: base64.b64encode(data).decode() for name, data in tree.items()}


def tune(task: LoadedTask, job: TuneJob) -> None:
    search, started = job.search, time.monotonic()
    folder = Path(task.solution.folder)
    tree = {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()
    }
    survey.skip_autotuning()
    triton.knobs.compilation.disable_line_info = True  # only a profiler reads it, and it takes time to compile
    lookups = Lookups(task)
    found, launches = survey.survey(task)
    timed, decorated = task.device.is_gpu or not launches, rewrite.autotuned(found)
    autotuned = decorated or [axis for axis in search.autotuned if _still_read(axis, tree)]
    if not (axes := _axes(search, autotuned)):
        raise SetupError(
            "There is nothing to tune: ako.yaml has no `tune`, and no case runs a kernel with @triton.autotune.",
            "List the parameters and their values, as in: tune: {BLOCK: [256, 512, 1024], num_warps: [4, 8]}",
        )
    names = list(dict.fromkeys(name for axis in axes for name in axis[0]))
    tunable = _tunable(task, search.timeout, tree, names, found, lookups, timed)
    if not (groups := tunable.groups):
        first = tunable.left_out[0]
        raise SetupError(
            f"No case can be tuned. {describe(first.case)}: {first.reason}.",
            "Add a case that reaches the code that uses the parameters.",
        )
    journal = _journal(search, tunable)
    screens = [Screening(tunable, group, _candidates(search, axes, group), journal, timed) for group in groups]
    end = time.monotonic() + search.seconds
    deadline = end - min(search.seconds / 3, _FINAL_SECONDS * len(groups)) * timed
    while time.monotonic() < deadline and (unfinished := sorted(filter(Screening.left, screens), key=Screening.left)):
        for index, screen in enumerate(unfinished):  # each gets its share, and then what the others did not use
            screen.run(time.monotonic() + (deadline - time.monotonic()) / (len(unfinished) - index))
    searched = time.monotonic() - started
    finals, default, result = [Final(tunable, screen, journal) for screen in screens], None, tree
    choices = [Choice(screen.group.cases, len(screen.candidates), 0) for screen in screens]
    if timed:
        choices = [final.run(choice, not decorated, end) for final, choice in zip(finals, choices, strict=True)]
        choices = list(map(tunable.described, groups, choices))
        default = _default(finals, choices) if decorated else None
    if any(choice.config for choice in choices) and (default or not decorated):
        result = tunable.adopt(choices, default)
        for case in task.kernel.cases:  # what is written must itself be right
            Checker(task).check(case_input(case))
    tuning = Tuning(
        list(map(_with_results, screens, finals, choices)),
        task.device.architecture() if timed else HOPPER.name,
        autotuned,
        default,
        round(searched, 3),
        gpu=task.device.model(),
        in_context=job.in_context(task.device.name),
        left_out=tunable.left_out,
    )
    changed = {name: data for name, data in result.items() if data != tree.get(name)}
    task.channel.send(events.Tuned(tuning, _encoded(changed), timed, _encoded(tunable.host_files)))


def _still_read(axis: list[Config], tree: Tree) -> bool:
    return all(any(f'{table.LOCAL}.get("{name}"'.encode() in data for data in tree.values()) for name in axis[0])
