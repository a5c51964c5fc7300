"""Decides the verdict from what was required and what was done. It starts no process and reads no file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ako.common import stats
from ako.common.records.bench import Remark
from ako.common.records.cases import Case
from ako.common.records.ids import Mutation, SkipReason
from ako.common.records.inputs import Failure, InputSpec, Outcome, Skip, case_input
from ako.common.source.edits import Reach
from ako.common.stats import Estimate

NOT_RUN = Skip(SkipReason.NOT_RUN, "environment", "the run ended before it")
# The limits of a machine. They excuse an input other than a case, unless only the solution meets them.
_LIMITS = (SkipReason.NEEDS_GPU, SkipReason.TOO_LARGE, SkipReason.OUT_OF_MEMORY, SkipReason.TOOL_MISSING)


@dataclass(frozen=True)
class Run:
    cases: Sequence[Case]  # empty for a replay, in which every planned input is required
    plan: Sequence[InputSpec]
    outcomes: Mapping[str, Outcome]  # by the input's key
    timings: Mapping[str, Estimate]  # the speedup over the baseline, by the case's repr
    full: bool = False
    plan_complete: bool = True
    stopped: Skip | None = None  # why the worker did not go on
    failure: Failure | None = None
    reach: Reach | None = None
    weights: Sequence[float] | None = None  # for each case


@dataclass(frozen=True)
class Decision:
    verdict: str
    missing: list[Remark] = field(default_factory=list)  # why it is `unchecked`
    mean: Estimate | None = None


def remark(spec: InputSpec, skip: Skip) -> Remark:
    return Remark(spec.name, skip.message, skip.reason, skip.cause, spec.mutation)


def _is_excused(run: Run, spec: InputSpec, skip: Skip) -> bool:
    if not run.cases or spec.origin == "case" or spec.mutation == Mutation.TIMED:
        return False
    if skip.reason in (SkipReason.FAILS, SkipReason.DECLINED, SkipReason.NOT_APPLICABLE):
        return True  # the baseline does not get the input right, so the solution need not
    if skip.reason == SkipReason.MEMORY_IN_USE:
        return not run.full and spec.origin != "grid"
    if skip.reason == SkipReason.TIME_BUDGET or (skip.cause == "solution" and spec.mutation != Mutation.PAST_INT32):
        return not run.full
    if skip.reason == SkipReason.OUT_OF_MEMORY and spec.origin == "grid":
        return skip.cause != "environment"  # both sides may fit, and only the check does not
    return skip.reason in _LIMITS


def _missing(run: Run) -> list[Remark]:
    missing, required = [], {spec.key: spec for spec in (*map(case_input, run.cases), *run.plan)}
    for key, spec in required.items():
        skip = run.outcomes[key].skip if key in run.outcomes else run.stopped or NOT_RUN
        if skip and not (key in run.outcomes and _is_excused(run, spec, skip)):
            missing.append(remark(spec, skip))
    if not missing and (run.stopped or not run.plan_complete or not required):
        skip = run.stopped or NOT_RUN
        missing.append(Remark("the rest of the plan", skip.message, skip.reason, skip.cause))
    if not missing and run.reach and (run.full or not run.reach.any_ran):
        missing += [Remark(name, "no input ran it", SkipReason.UNREACHED, "harness") for name in run.reach.unreached]
    return missing


def decide(run: Run) -> Decision:
    if run.failure:
        return Decision("wrong")
    if missing := _missing(run):
        return Decision("unchecked", missing)
    timed = [index for index, case in enumerate(run.cases) if repr(case) in run.timings]
    if not timed:
        return Decision("untimed")
    estimates = [run.timings[repr(run.cases[index])] for index in timed]
    weights = [run.weights[index] for index in timed] if run.weights else None
    verdict = stats.combine(estimates, weights)
    if len(timed) < len(run.cases) and verdict != "slower":  # the others ran in an interpreter, or were shrunk
        verdict = "untimed"
    return Decision(verdict, mean=stats.mean(estimates, weights))
