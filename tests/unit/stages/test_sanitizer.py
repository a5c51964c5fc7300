from types import SimpleNamespace

import pytest

from ako.common.protocol.jobs import SanitizeJob
from ako.common.records.ids import Check
from ako.common.records.inputs import ANY_KERNEL, Failure, Outcome, case_input
from ako.runner import jobs
from ako.runner.jobs import JobResult
from ako.stages.bench.sanitizer import _against_baseline, interpret, kernel_filter

FAULT = "Invalid __global__ read of size 2 bytes\n    at _kernel+0x120"
WRITES = "Error: Race reported between Write access at _kernel+0x70 in k.py:8"
WRITES += "\n    and Write access at _kernel+0x70 in k.py:8 [4 hazards]" * 2
CUBLAS = "Error: Race reported between Read access at nvjet_sm90_tst_64x8+0xb30"
CUBLAS += "\n    and Write access at nvjet_sm90_tst_64x8+0x2f60 [384 hazards]"
DIED = "Error: process didn't terminate successfully"


@pytest.mark.parametrize(
    ("report", "failure", "complete", "expected"),
    [
        ("ERROR SUMMARY: 0 errors", None, True, None),
        (FAULT, Check.SANITIZER, False, "sanitizer"),
        ("Error: Race reported between Write access at _kernel+0x70", None, True, "sanitizer"),
        (f"{WRITES}\n\nRACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)", None, True, None),
        (f"{WRITES}\n    and Read access at _kernel+0x90 in k.py:9 [8 hazards]", None, True, "sanitizer"),
        (f"{WRITES}\n\n{WRITES.replace('Write', 'Read', 1)}", None, True, "sanitizer"),
        (WRITES.replace(".py", ".cu"), None, True, "sanitizer"),
        (CUBLAS, None, True, None),
        pytest.param(f"{CUBLAS}\n\n" * 100, None, True, "tool_failed", id="a full report"),
        (f"{CUBLAS}\n\n{WRITES.replace('Write', 'Read', 1)}", None, True, "sanitizer"),
        ("Barrier error detected. Divergent thread(s) in block.", None, True, "sanitizer"),
        (f"{FAULT}\n{DIED}", Check.CRASH, False, "sanitizer"),
        (f"{DIED}\n{FAULT}", None, True, "sanitizer"),
        ("Internal Sanitizer Error: The Sanitizer failed to handle a hardware exception.", None, True, "tool_failed"),
        (DIED, Check.CRASH, False, "tool_failed"),
        ("", Check.TIMEOUT, False, "tool_failed"),
        ("", None, False, "tool_failed"),
        ("Error: Device not supported. Please refer to the documentation", None, False, "tool_missing"),
    ],
)
def test_what_a_run_shows(report, failure, complete, expected):
    output = "".join(f"========= {line}\n" for line in f"COMPUTE-SANITIZER\n{report}".splitlines())
    run = JobResult(output=f"Invalid is a word that the kernel printed\n{output}", plan_complete=complete)
    run.failure = failure and Failure(failure, "it ended")
    run.add(Outcome(case_input({"rows": 3})))
    found = interpret(run)
    assert (found and (found.check if isinstance(found, Failure) else found.reason)) == expected


@pytest.mark.parametrize(
    ("kernels", "expected"),
    [
        ([["_sum"], [], ["_dot", "_sum"]], "--kernel-name kns=_dot --kernel-name kns=_sum"),
        ([["_sum"], [ANY_KERNEL]], ""),
    ],
)
def test_the_tools_watch_a_sides_own_kernels_if_all_their_names_are_known(kernels, expected):
    result = JobResult()
    for rows, names in enumerate(kernels):
        result.add(Outcome(case_input({"rows": rows}), shared_memory={"baseline": ["_old"], "solution": names}))
    assert kernel_filter(result, "solution") == expected.split()


@pytest.mark.parametrize(
    ("ending", "expected"), [(Check.CRASH, ["tool filter", "tool"]), (Check.TIMEOUT, ["tool filter"])]
)
def test_a_filtered_run_is_repeated_on_every_kernel_unless_it_ran_out_of_time(monkeypatch, ending, expected):
    commands = []

    def run(python, job, progress, timeout, command):
        commands.append(" ".join(command))
        return JobResult(failure=Failure(ending, "it ended"), output=f"========= {DIED}")

    monkeypatch.setattr(jobs, "run", run)
    job = SanitizeJob(task="t", kernel=None, sides={}, cache="", cwd="", seed=0)
    found = _against_baseline(SimpleNamespace(python="python"), job, ["tool"], {"solution": ["filter"]}, 1)
    assert commands == expected and found.reason == "tool_failed"


def test_a_fault_is_put_on_the_input_that_ran_before_its_report():
    specs = [case_input({"rows": rows}) for rows in (3, 30, 300)]
    first, second, third = (f"\n{SanitizeJob.MARK}{index}\n" for index in range(3))
    race = "========= Error: Race reported between Read access at _kernel+0x70\n"
    run = JobResult(output=first + second + race + third + race, plan={spec.key: spec for spec in specs})
    assert interpret(run).probe == specs[1]


def test_the_mark_of_an_input_does_not_split_a_report():
    first, *rest = (f"========= {line}\n" for line in WRITES.splitlines())
    assert interpret(JobResult(output=f"{first}\n{SanitizeJob.MARK}1\n{''.join(rest)}", plan_complete=True)) is None


def test_a_time_out_names_its_input():
    run = JobResult(failure=Failure(Check.TIMEOUT, "it did not finish", case_input({"rows": 300})))
    assert "5 times --timeout on rows=300" in interpret(run).message
