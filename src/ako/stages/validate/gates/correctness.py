"""The correctness gate: the checks passed."""

from ako.common.records.bench import Bench
from ako.common.records.ids import SkipReason
from ako.common.records.model import Gate, Status
from ako.reporting import formatting


def check(bench: Bench, excused: bool) -> Gate:
    """`excused` tells whether the user has accepted changes that no input ran."""
    if bench.error:
        unreached = any(remark.id == SkipReason.UNREACHED for remark in bench.missing)
        status: Status = "failed" if bench.verdict == "wrong" or (unreached and not excused) else "skipped"
        return Gate("correctness", status, f"{bench.error.message} {bench.error.hint}".strip())
    return Gate("correctness", "passed", formatting.checked(bench))
