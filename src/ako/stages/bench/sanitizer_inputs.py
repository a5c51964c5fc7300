"""Chooses the inputs that compute-sanitizer watches, from those that the solution has passed."""

import math
from collections import Counter
from statistics import median

from ako.common.records.cases import Case, is_size, volume
from ako.common.records.ids import VIEWS
from ako.common.records.inputs import ANY_KERNEL, InputSpec, Outcome
from ako.runner.jobs import JobResult

_MAX_INPUTS = 24
_MAX_PATHS = _MAX_LONG = 4
_MAX_LONG_US = 30  # of the call without the tool; racecheck makes seconds of that


def _sizes(case: Case) -> dict[str, int]:
    return {name: value for name, value in case.items() if is_size(value)}


def _raggedness(spec: InputSpec) -> tuple[bool, int, int]:
    sizes = _sizes(spec.case).values()
    return spec.origin != "case", -sum(size > 1 and size % 2 for size in sizes), sum(sizes)


def for_memcheck(result: JobResult) -> list[InputSpec]:
    """Choose the inputs with the most ragged sizes."""
    plain = [o.spec for o in result.outcomes.values() if not o.skip and o.spec.mutation in (None, *VIEWS)]
    return sorted(plain, key=_raggedness)[:_MAX_INPUTS]


def _cost(outcome: Outcome) -> int:
    """Rank inputs by size. One with a size under 3 comes late, since it leaves most threads idle."""
    return math.prod(size if size > 2 else 1 << 16 for size in _sizes(outcome.spec.case).values())


def _long(result: JobResult, cheapest_first: list[Outcome]) -> list[InputSpec]:
    """Choose for each size an input that has it as long as a case does, or as long as time allows.

    A barrier that is missing between two rounds of a loop shows only where the loop goes round twice.
    """
    timed = [timing for timing in result.timings.values() if volume(timing.case)]
    if not timed:
        return []
    largest = max(timed, key=lambda timing: volume(timing.case))
    limit = volume(largest.case) * _MAX_LONG_US / median(largest.samples["solution"])
    quick = [outcome.spec for outcome in cheapest_first if 0 < volume(outcome.spec.case) <= limit]
    longest: Counter[str] = Counter()
    for timing in timed:
        longest |= Counter(_sizes(timing.case))
    return [
        max(quick, key=lambda spec: min(_sizes(spec.case).get(name, 0), size))
        for name, size in longest.most_common(_MAX_LONG)
        if quick
    ]


def for_shared_memory(result: JobResult) -> list[InputSpec]:
    """Choose a small input for each path that uses shared memory, and long ones where the author places barriers."""
    plain = [o for o in result.outcomes.values() if o.shared_memory.get("solution") and not o.spec.mutation]
    plain.sort(key=_cost)
    small = list({outcome.path: outcome.spec for outcome in reversed(plain)}.values())[:_MAX_PATHS]
    long = _long(result, [outcome for outcome in plain if ANY_KERNEL in outcome.shared_memory["solution"]])
    return list({spec.key: spec for spec in small + long}.values())
