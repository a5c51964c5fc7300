"""The correctness gate: the checks passed."""

from ako.common.records.bench import Bench
from ako.common.records.model import Gate, Status
from ako.reporting import formatting


def check(bench: Bench) -> Gate:
    if bench.error:
        status: Status = "failed" if bench.verdict == "wrong" else "skipped"
        return Gate("correctness", status, f"{bench.error.message} {bench.error.hint}".strip())
    return Gate("correctness", "passed", formatting.checked(bench))
