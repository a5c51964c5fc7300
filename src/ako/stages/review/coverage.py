"""Finds what a review's runs left unchecked."""

import re
from collections.abc import Iterator

from ako.common.records.bench import Bench
from ako.common.records.common import Problem
from ako.common.records.review import Reviewed
from ako.common.source.project import Name
from ako.stages.review.changes import Changes, Entry

_UNREACHED = re.compile(r"(?P<file>[^:]+)(?::(?P<names>[^(]+))?(?:\(lines? (?P<lines>[\d, ]+)\))?")


def _unreached(bench: Bench, places: dict[str, str]) -> dict[Name, set[int] | None]:
    """Return the definitions with changes that a run did not reach: their lines, or None for all of one."""
    found: dict[Name, set[int] | None] = {}
    for match in filter(None, map(_UNREACHED.fullmatch, bench.unreached)):
        place = places.get(match["file"], match["file"])
        lines = set(map(int, match["lines"].split(","))) if match["lines"] else None
        for scope in (match["names"] or "").split(", ") if place.endswith(".py") else [""]:
            name = place, scope.strip().partition(".")[0]
            earlier = found.get(name, set())
            found[name] = None if lines is None or earlier is None else lines | earlier
    return found


def not_reached(
    changes: Changes, runs: list[tuple[Entry, Reviewed, dict[str, str]]], problems: dict[Entry, Problem]
) -> Iterator[tuple[Name, str]]:
    """Yield the changes that no run reached, each with the reason."""
    for name in sorted(changes.to_reach()):
        covering = [(reviewed, places) for entry, reviewed, places in runs if name in entry.reached]
        if any(reviewed.verdict in ("wrong", "unchecked") for reviewed, _ in covering):
            continue  # it is reported already
        gaps = [_unreached(one.bench, places).get(name, set()) for one, places in covering if one.bench]
        if partial := [lines for lines in gaps if lines is not None]:
            if not (missed := sorted(set.intersection(*partial))):
                continue
            reason = f"No input ran the changes on {'lines' if missed[1:] else 'line'} {', '.join(map(str, missed))}."
        elif covering:
            reason = "No input ran the changes."
        elif tried := [entry for entry in problems if name in entry.reached]:
            nearest = min(tried, key=lambda entry: (entry.name[0] != name[0], -len(entry.reached)))
            reason = problems[nearest].message
        elif not name[1]:
            reason = "ako finds no function that names this file. Judge it in a task: ako init --base, then ako add."
        elif changes.is_new(name):
            reason = "It is new or has moved, and ako finds no caller that the base has too, to compare it through."
        elif changes.is_class(name):
            reason = "Its objects are made from their recorded attributes, so no input runs the code that makes them."
        else:
            reason = "ako finds no function that launches it, and that the base has with the same parameters."
        yield name, reason


def not_launched(entries: list[Entry], unjudged: dict[Entry, Problem], reported: dict[Name, str]) -> dict[Name, str]:
    """Return the unjudged launchers of changes that ran through another. Each may use a kernel in its own way."""
    found = {}
    for entry, problem in unjudged.items():
        shared = {name for other in entries if other != entry for name in other.launched & entry.launched}
        if entry.name not in reported and (names := sorted(name for _, name in shared - reported.keys())):
            found[entry.name] = f"{problem.message} What it launches changes with {', '.join(names)}."
    return found


def by_file(missed: dict[Name, str]) -> list[Reviewed]:
    groups: dict[tuple[str, str], list[str]] = {}
    for (place, name), reason in missed.items():
        groups.setdefault((place, reason), []).extend(filter(None, [name]))
    return [Reviewed(place, "unchecked", names, reason) for (place, reason), names in groups.items()]
