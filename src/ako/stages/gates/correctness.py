"""Whether the checks passed on every case."""

from ako import words
from ako.records.bench import Bench
from ako.records.model import Gate, Status


def check(bench: Bench) -> Gate:
    if bench.error:
        status: Status = "failed" if bench.verdict == "wrong" else "skipped"
        return Gate("correctness", status, f"{bench.error.message} {bench.error.hint}".strip())
    if skipped := [case.skipped for case in bench.cases if case.skipped]:
        return Gate("correctness", "skipped", f"{words.count(len(skipped), 'case')} not checked: {skipped[0]}")
    return Gate("correctness", "passed", words.checked(bench))
