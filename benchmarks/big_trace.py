"""The time and the peak memory of `ako scan --trace` on 1 GB of events like torch.profiler's, with stacks.

Target: under 500 MB.
"""

import json
import resource
import tempfile
import time
from pathlib import Path

from running import ako

SIZE = 10**9


def launch(number: int) -> str:
    start, tie = 100.0 * number, {"correlation": number}
    frames = [f"model/ops.py({number % 40}): launch_{number % 40}", "triton/runtime/jit.py(695): run"]
    events = [{"cat": "python_function", "name": name, "dur": 20 - depth} for depth, name in enumerate(frames)]
    events += [{"cat": "cuda_driver", "name": "cuLaunchKernelEx", "dur": 4, "args": tie}]
    events += [{"cat": "kernel", "name": f"kernel_{number % 40}", "dur": 9.5, "args": tie | {"grid": [132, 1, 1]}}]
    return "".join(f"{json.dumps({'ph': 'X', 'pid': 1, 'tid': 1, 'ts': start, **event})},\n" for event in events)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, launches = Path(folder, "trace.json"), 0
        with path.open("w") as trace:
            written = trace.write('{"traceEvents": [\n')
            while written < SIZE:
                written += trace.write(launch(launches))
                launches += 1
            trace.write("{}]}")
        start = time.monotonic()
        kernels = ako("scan", "--trace", path)["kernels"]
    assert sum(kernel["calls"] for kernel in kernels) == launches and all(kernel["launched_by"] for kernel in kernels)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print(f"{written / 1e9:.2f} GB, {launches:,} launches: {time.monotonic() - start:.0f} s, {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
