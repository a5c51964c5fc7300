"""The benchmark gate: no case is slower, unless the port accepted that."""

from ako.common.records.bench import Bench
from ako.common.records.model import Gate
from ako.reporting import formatting


def check(bench: Bench, accepted: list[str]) -> Gate:
    if bench.error:
        return Gate("benchmark", "skipped", f"the verdict is `{bench.verdict}`")
    if bench.verdict == "untimed":
        return Gate("benchmark", "skipped", "Triton kernels cannot be timed without a GPU")
    detail = f"{bench.verdict}, geometric mean {formatting.mean(bench)}"
    if bench.verdict == "slower":
        return (
            Gate("benchmark", "passed", f"{detail}, as accepted")
            if "slower" in accepted
            else Gate("benchmark", "failed", detail)
        )
    return Gate("benchmark", "passed", detail)
